"""Tables from several reports, files and passes as one, with no launch counted twice."""

import math
import re
from pathlib import PurePath

import numpy as np

from .grouping import grouped, run_of, stem_of
from .mapping import add_metrics
from .summarise import summarise
from .table import GROUPS, Column, Table, blank, concat, ordinals, present

_PASS = re.compile(r"(?:pmc|pass)_\d+")
_ROUNDING = 0.005  # How far two printed totals of the same launches can differ.
_JOINED = ("rocprof", "nvprof")  # These take several passes, each of which sees every launch.


def merge_tables(tables: list[Table], profiler: str, warnings: list[str]) -> Table:
    for table in tables:
        add_metrics(table, profiler, joined=table.layout == "merged passes")
    if profiler not in _JOINED:
        return concat(_without_repeats(tables, warnings))

    passes = []
    for of_pass in grouped(tables, lambda t: tuple(filter(_PASS.fullmatch, PurePath(t.file).parts))):
        # Tables with the same counters are further processes or runs; with others, the same launches.
        for alike in grouped(of_pass, lambda table: frozenset(table.raw)):
            passes.append(concat(_without_repeats(alike, warnings)))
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
        whole = _join(whole, table, warnings)
    add_metrics(whole, profiler, joined=True)
    return whole


def _totals(table: Table) -> tuple[float, float]:
    calls = table.calls()
    return float(calls.sum()), float(np.nansum(table.metrics.get("duration_ns", np.nan) * calls))


def _are_twins(one: Table, other: Table) -> bool:
    return one.file != other.file and stem_of(one.file) == stem_of(other.file)


def _without_repeats(tables: list[Table], warnings: list[str]) -> list[Table]:
    """Drop each table that shows, in another layout or format, the launches of a more detailed one."""
    files = {table.file for table in tables}
    if len({table.layout for table in tables}) < 2 and len(set(map(stem_of, files))) == len(files):
        return tables
    kept: list[Table] = []
    totals = {id(table): _totals(table) for table in tables}
    for table in sorted(
        tables, key=lambda t: (t.summarised, "nvtx" in t.layout, -len(t.raw), -len(t.metrics))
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


def _join(base: Table, other: Table, warnings: list[str]) -> Table:
    """`base`, with its gaps filled from the same launches in `other`, and then the launches it lacks."""
    both = concat([Table(table.labels, table.codes) for table in (base, other)])
    kernels = both.kernels()[0].astype(np.int64)
    ours, theirs = kernels[: len(base)], kernels[len(base) :]
    rows = _match(ours, ordinals(ours), theirs, ordinals(theirs))
    size = int(kernels.max()) + 1
    counts, other_counts = np.bincount(ours, minlength=size), np.bincount(theirs, minlength=size)
    if ((counts != other_counts) & (counts > 0) & (other_counts > 0)).any():
        # One pass counted only some launches. Dispatch ids say which, if the runs dispatched alike.
        by_id = None
        if "dispatch" in base.extras and "dispatch" in other.extras:
            by_id = _match(ours, base.extras["dispatch"], theirs, other.extras["dispatch"])
        if by_id is not None and len(np.unique(by_id[by_id >= 0])) == np.count_nonzero(rows >= 0):
            rows = by_id
        else:
            warnings.append(
                f"{other.file}: its launch counts differ from those of {base.file}; "
                "each kernel's launches were matched in order from the first"
            )
    matched = rows >= 0
    whole = base.mapped(lambda column: column) if matched.all() else concat([base, other.take(~matched)])
    targets = rows[matched]
    had = {name: present(column)[targets] for name, column in whole.metrics.items()}
    for group in GROUPS:
        columns = getattr(whole, group)
        for name, column in getattr(other, group).items():
            merged = columns[name].copy() if name in columns else blank(column, len(whole))
            # A metric's source, weight and flag travel with its value.
            follows = group in ("sources", "estimates", "weights") and name in had
            gaps = ~(had[name] if follows else present(merged)[targets])
            merged[targets[gaps]] = column[matched][gaps]
            columns[name] = merged
    whole.chip = base.chip or other.chip
    return whole


def _match(kernels: Column, numbers: Column, other_kernels: Column, other_numbers: Column) -> Column:
    """For each of the other rows, the row with the same kernel and number, or -1."""
    keys, wanted = kernels + 1j * numbers, other_kernels + 1j * other_numbers
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)
