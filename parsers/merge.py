"""Tables from several reports, files and passes as one, with no launch counted twice."""

import math
import re
from collections.abc import Hashable
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from profcollect.parsers.contents import DATABASE
from profcollect.parsers.grouping import grouped, run_of, stem_of
from profcollect.parsers.join import join
from profcollect.parsers.mapping import add_metrics
from profcollect.parsers.names import short_name
from profcollect.parsers.summarise import summarise
from profcollect.parsers.table import Column, Table, concat, encode

_PASS = re.compile(r"(?:pmc|pass)_\d+")
_ROUNDING = 0.005  # How far two printed totals of the same launches can differ.
_JOINED = ("rocprof", "nvprof")  # These take several passes, each of which sees every launch.
_REPRINTED = ("nsys", "rocprof")  # These can print the same launches twice in one layout.


def merge_tables(tables: list[Table], profiler: str, warnings: list[str]) -> Table:
    for table in tables:
        add_metrics(table, profiler, joined=table.layout == "merged passes")
    if profiler in _REPRINTED and len(tables) > 1:
        tables = _without_reprints(tables)
    if profiler not in _JOINED:
        return _in_sequence(_without_repeats(tables, warnings), profiler)

    _mark_serialised(tables)
    passes = []
    for of_pass in grouped(tables, _pass_of):
        # Tables with the same counters are further processes or runs; with others, the same launches.
        for alike in grouped(of_pass, lambda table: frozenset(table.raw)):
            passes.append(_in_sequence(_without_repeats(alike, warnings), profiler))
    if len(passes) < 2:
        return concat(passes)
    # The first pass with a duration gives it: counting slows kernels, so a timing pass goes first.
    passes.sort(key=lambda t: (t.layout != "merged passes", bool(t.raw), t.summarised))
    if any(table.summarised and table.raw for table in passes):
        # nvprof's counters are means per kernel and device, while its times are per kernel or launch.
        by_device = all(table.summarised and table.raw for table in passes)
        passes = passes if by_device else [summarise(table) for table in passes]
    elif any(not table.summarised for table in passes):
        passes = _without_summaries(passes, warnings)
    whole = passes[0]
    for table in passes[1:]:
        whole = join(whole, table, warnings)
    add_metrics(whole, profiler, joined=True)
    return whole


def _pass_of(table: Table) -> tuple[str, ...]:
    return tuple(filter(_PASS.fullmatch, PurePath(table.file).parts))


def _mark_serialised(tables: list[Table]) -> None:
    """A trace that was taken while counting, as its timestamps show, says nothing of overlap."""

    def spans(table: Table, start: str) -> Column:
        return table.extras[start] + 1j * table.metrics["duration_ns"]

    counting = [table for table in tables if "counted_at_ns" in table.extras]
    traces = [table for table in tables if "start_ns" in table.extras]
    if not (counting and traces):
        return
    counted = np.concatenate([spans(table, "counted_at_ns") for table in counting])
    for table in traces:
        if np.isin(spans(table, "start_ns"), counted).any():
            table.extras["counted_at_ns"] = table.extras.pop("start_ns")


def _in_sequence(tables: list[Table], profiler: str) -> Table:
    """Separate processes or runs as one table, in which each keeps its own streams and clock."""
    if len(tables) < 2:
        return concat(tables)
    # rocprof uses the machine's clock, and a folder for each machine. The others count from their own start.
    clocks, _ = encode(
        PurePath(table.file).parent if profiler == "rocprof" else at for at, table in enumerate(tables)
    )
    has_starts = any("start_ns" in table.extras for table in tables)
    apart, streams = [], 0.0
    for table, clock in zip(tables, clocks.tolist(), strict=True):
        extras = dict(table.extras)
        if "stream" in extras:
            extras["stream"] = extras["stream"] + streams
            streams = np.nanmax(extras["stream"], initial=streams) + 1
        if has_starts:
            extras["clock"] = np.broadcast_to(float(clock), len(table))
        apart.append(replace(table, extras=extras))
    return concat(apart)


def _totals(table: Table) -> tuple[float, float]:
    calls = table.calls()
    return float(calls.sum()), float(np.nansum(table.metrics.get("duration_ns", np.nan) * calls))


def _are_twins(one: Table, other: Table) -> bool:
    return one.file != other.file and stem_of(one.file) == stem_of(other.file)


def _without_reprints(tables: list[Table]) -> list[Table]:
    """Of tables that show the same launches in one layout, the one with the fullest names.

    nsys prints a report again by base or mangled names, and rocprofv3 its summary for each domain.
    """
    kept: list[Table] = []
    for alike in grouped(tables, lambda table: (table.layout, bool(table.raw), _fingerprint(table))):
        distinct: list[Table] = []
        for table in sorted(alike, key=_fullness, reverse=True):
            if table.raw or not any(_is_reprint(table, other) for other in distinct):
                distinct.append(table)
        kept += distinct
    order = {id(table): at for at, table in enumerate(tables)}
    return sorted(kept, key=lambda table: order[id(table)])


def _fingerprint(table: Table) -> Hashable:
    """What naming the launches otherwise cannot change: their number, extremes, first start and GPUs."""
    times = table.metrics.get("duration_ns", np.zeros(1))
    least, most = (table.extras.get(name, times) for name in ("min_ns", "max_ns"))
    return (
        table.calls().sum(),
        np.nanmin(least, initial=np.inf),
        np.nanmax(most, initial=0),
        np.nanmin(table.extras.get("start_ns", 0.0), initial=np.inf),
        frozenset(label.device for label in table.labels),
    )


def _fullness(table: Table) -> tuple[int, int, int]:
    """Full names rank over base names, mangled ones, and those with an NVTX range before them."""
    names = table.kernels()[1]
    plain = [name for name in names if not name.startswith("_Z") and "/" not in name.partition("<")[0]]
    return sum("(" in name for name in plain), len(plain), sum(map(len, names))


def _is_reprint(table: Table, other: Table) -> bool:
    names, other_names = set(table.kernels()[1]), set(other.kernels()[1])
    of_one_run = run_of(table.file) == run_of(other.file)
    if names == other_names:
        return of_one_run and _totals(table) == _totals(other)
    related = of_one_run or names == set(map(short_name, other_names))
    return related and math.isclose(_totals(table)[1], _totals(other)[1], rel_tol=_ROUNDING)


def _without_repeats(tables: list[Table], warnings: list[str]) -> list[Table]:
    """Drop each table that shows, in another layout or format, the launches of a more detailed one."""
    files = {table.file for table in tables}
    if len({table.layout for table in tables}) < 2 and len(set(map(stem_of, files))) == len(files):
        return tables
    kept: list[Table] = []
    totals = {id(table): _totals(table) for table in tables}
    for table in sorted(
        tables,
        key=lambda t: (t.summarised, "nvtx" in t.layout, -len(t.raw), t.layout != DATABASE, -len(t.metrics)),
    ):
        calls, time = totals[id(table)]
        others = [other for other in kept if other.layout != table.layout or _are_twins(other, table)]
        equal = [
            other
            for other in others
            if totals[id(other)][0] == calls and math.isclose(totals[id(other)][1], time, rel_tol=_ROUNDING)
        ]
        of_run = [other for other in others if run_of(other.file) == run_of(table.file)]
        if not equal and not of_run:
            kept.append(table)
        elif not any(other is twin for other in equal for twin in of_run):
            warnings.append(
                f"{table.file}: a table of {calls:g} launches was left out, as another view of those in "
                f"{(equal or of_run)[0].file}; parse it alone if it is a separate run"
            )
    return [table for table in tables if any(table is other for other in kept)]


def _without_summaries(passes: list[Table], warnings: list[str]) -> list[Table]:
    detailed = [table for table in passes if not table.summarised]
    if not any("duration_ns" in table.metrics for table in detailed):
        return [summarise(table) for table in passes] if len(detailed) < len(passes) else passes
    for table in passes:
        if table.summarised and all(_totals(table)[0] != len(other) for other in detailed):
            warnings.append(f"{table.file}: this summary was left out in favour of the launches beside it")
    return detailed
