"""Several reports, files and passes merged into one profile, with nothing counted twice.

A table that repeats another's launches is dropped. Passes over the same launches are joined column by
column, and further runs or processes are appended.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple, TypeVar

import numpy as np

from profcollect.parsers.counters.mapping import add_metrics
from profcollect.parsers.model import BEGIN_CAPTURE_CALL, GRAPH_LAUNCH_CALL, KERNEL_LAUNCH_CALL, Activity
from profcollect.parsers.names import model_of, short_name
from profcollect.parsers.profile import Profile
from profcollect.parsers.summary import summarise
from profcollect.parsers.table import (
    DATABASE,
    ActivityKind,
    ActivityRow,
    Column,
    Contents,
    Label,
    Table,
    blank,
    concat,
    encode,
    ordinals,
    present,
)

T = TypeVar("T")

_FORMAT = re.compile(r"(?:\.(?:csv|tsv|txt|json|log|out|db|sqlite|nsys-rep|qdrep|ncu-rep))?(?:\.gz)?$")
_REPORT = re.compile(
    r"[._](?:cuda_(?:gpu|api|kern)_[\w-]+"  # nsys
    r"|(?:gpu|cudaapi|kernexec|nvtx|osrt)[a-z_]*(?:sum|trace)(?:_base|_mangled)?"
    r"|(?:kernel|domain|(?:memory_)?copy|hip|hsa|roctx|[a-z]+_api)_(?:stats|trace)"  # rocprof
    r"|counter_collection|stats|summary|results)$"
)
_PASS = re.compile(r"(?:pmc|pass)_\d+")
_ROUNDING = 0.005  # How far two printed totals of the same launches can differ.
_MULTI_PASS = ("rocprof", "nvprof")  # These take several passes, each of which sees every launch.
_DUPLICATING = ("nsys", "rocprof")  # These can print the same launches twice in one layout.
_COPY_ENDS = re.compile(r"\b([HDAP])[a-z]+-to-([HDAP])[a-z]+")
_MOST_EXACT = {DATABASE: 0, "trace": 1}


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def stem_of(file: str) -> str:
    """A file's name without its format: the same for a report and its export, or a file and its archive."""
    return _FORMAT.sub("", file, count=1)


def run_of(file: str) -> str:
    """A file's name without its format and report type: the same for all the reports of one run."""
    return _REPORT.sub("", stem_of(file))


def merge_tables(tables: list[Table], profiler: str, warnings: list[str]) -> Table:
    """All the tables of a file or folder as one, with the metrics that their counters give."""
    for table in tables:
        add_metrics(table, profiler, joined=table.layout == "merged passes")
    if profiler in _DUPLICATING and len(tables) > 1:
        tables = _without_duplicates(tables)
    if profiler not in _MULTI_PASS:
        return _in_sequence(_without_other_views(tables, warnings), profiler)

    _mark_serialised(tables)
    passes = []
    for of_pass in _grouped(tables, _pass_of):
        # Tables with the same counters are further processes or runs. Other counters mean another pass.
        for alike in _grouped(of_pass, lambda table: frozenset(table.raw)):
            passes.append(_in_sequence(_without_other_views(alike, warnings), profiler))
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


def join_passes(passes: Sequence[Profile]) -> Profile:
    """What `parse` would give for a folder of these passes. A caller can select launches in each first."""
    warnings = [warning for profile in passes for warning in profile.warnings]
    with np.errstate(all="ignore"):
        table = merge_tables([profile._table for profile in passes], passes[0].profiler, warnings)
    incomplete = [reason for profile in passes for reason in profile.incomplete]
    return replace(passes[0], _table=table, warnings=list(dict.fromkeys(warnings)), incomplete=incomplete)


def _pass_of(table: Table) -> tuple[str, ...]:
    return tuple(filter(_PASS.fullmatch, PurePath(table.file).parts))


def _mark_serialised(tables: list[Table]) -> None:
    """Find the traces that share timestamps with a counter pass: their kernels ran one at a time."""
    # A complex number holds a start and a duration, so that NumPy can look up the pair.
    counted = [t.counted_at_ns + 1j * t.metrics["duration_ns"] for t in tables if t.counted_at_ns is not None]
    if not counted:
        return
    spans = np.concatenate(counted)
    for table in tables:
        if table.start_ns is None:
            continue
        if np.isin(table.start_ns + 1j * table.metrics["duration_ns"], spans).any():
            table.counted_at_ns, table.start_ns = table.start_ns, None


def _in_sequence(tables: list[Table], profiler: str) -> Table:
    """Separate processes or runs as one table, in which each keeps its own streams and clock."""
    if len(tables) < 2:
        return concat(tables)
    # rocprof uses the machine's clock, and a folder for each machine. The others count from their own start.
    clocks, _ = encode(
        PurePath(table.file).parent if profiler == "rocprof" else at for at, table in enumerate(tables)
    )
    has_starts = any(table.start_ns is not None for table in tables)
    apart, streams = [], 0.0
    for table, clock in zip(tables, clocks.tolist(), strict=True):
        apart.append(own := replace(table))
        if table.stream is not None:
            own.stream = table.stream + streams
            streams = np.nanmax(own.stream, initial=streams) + 1
        if has_starts:
            own.clock = np.broadcast_to(float(clock), len(table))
    return concat(apart)


def _totals(table: Table) -> tuple[float, float]:
    """The number of launches, and their summed time."""
    calls = table.calls()
    return float(calls.sum()), float(np.nansum(table.metric("duration_ns") * calls))


def _differ_only_in_format(one: Table, other: Table) -> bool:
    return one.file != other.file and stem_of(one.file) == stem_of(other.file)


def _without_duplicates(tables: list[Table]) -> list[Table]:
    """Of tables that show the same launches in one layout, the one with the fullest names.

    nsys prints a report again by base or mangled names, and rocprofv3 its summary for each domain.
    """
    kept: list[Table] = []
    for alike in _grouped(tables, lambda table: (table.layout, bool(table.raw), _fingerprint(table))):
        distinct: list[Table] = []
        for table in sorted(alike, key=_name_detail, reverse=True):
            if table.raw or not any(_is_duplicate(table, other) for other in distinct):
                distinct.append(table)
        kept += distinct
    order = {id(table): at for at, table in enumerate(tables)}
    return sorted(kept, key=lambda table: order[id(table)])


def _fingerprint(table: Table) -> Hashable:
    """What a duplicate keeps under other names: the launches' number, extremes, start, GPUs and ranks."""
    times = table.metrics.get("duration_ns", np.zeros(1))
    least, most = (times if column is None else column for column in (table.min_ns, table.max_ns))
    return (
        table.calls().sum(),
        np.nanmin(least, initial=np.inf),
        np.nanmax(most, initial=0),
        np.nanmin(0.0 if table.start_ns is None else table.start_ns, initial=np.inf),
        frozenset((label.device, label.rank) for label in table.labels),
    )


def _name_detail(table: Table) -> tuple[int, int, int]:
    """A sort key that prefers full names to base names, mangled names and those prefixed with a range."""
    names = table.kernels()[1]
    plain = [name for name in names if not name.startswith("_Z") and "/" not in name.partition("<")[0]]
    return sum("(" in name for name in plain), len(plain), sum(map(len, names))


def _is_duplicate(table: Table, other: Table) -> bool:
    names, other_names = set(table.kernels()[1]), set(other.kernels()[1])
    of_one_run = run_of(table.file) == run_of(other.file)
    if names == other_names:
        return of_one_run and _totals(table) == _totals(other)
    related = of_one_run or names == set(map(short_name, other_names))
    return related and math.isclose(_totals(table)[1], _totals(other)[1], rel_tol=_ROUNDING)


def _without_other_views(tables: list[Table], warnings: list[str]) -> list[Table]:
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
        others = [
            other for other in kept if other.layout != table.layout or _differ_only_in_format(other, table)
        ]
        equal = [
            other
            for other in others
            if totals[id(other)][0] == calls and math.isclose(totals[id(other)][1], time, rel_tol=_ROUNDING)
        ]
        of_run = [other for other in others if run_of(other.file) == run_of(table.file)]
        if not equal and not of_run:
            kept.append(table)
        elif not any(other is same for other in equal for same in of_run):
            warnings.append(
                f"{table.file}: a table of {calls:g} launches was left out, as another view of those in "
                f"{(equal or of_run)[0].file}; parse it alone if it is a separate run"
            )
    return [table for table in tables if any(table is other for other in kept)]


def _without_summaries(passes: list[Table], warnings: list[str]) -> list[Table]:
    """The tables of single launches, or all as summaries if only the summaries have times."""
    detailed = [table for table in passes if not table.summarised]
    if not any("duration_ns" in table.metrics for table in detailed):
        return [summarise(table) for table in passes] if len(detailed) < len(passes) else passes
    for table in passes:
        if table.summarised and all(_totals(table)[0] != len(other) for other in detailed):
            warnings.append(f"{table.file}: this summary was left out in favour of the launches beside it")
    return detailed


def _join(base: Table, other: Table, warnings: list[str]) -> Table:
    """Two passes as one: `base` with its gaps filled from `other`, then the launches that it lacks."""
    rows = _matching_rows(base, other, warnings)
    matched = rows >= 0
    extra = _extra_launches(base, other, rows)
    if unmatched := np.count_nonzero(~matched & ~extra):
        warnings.append(
            f"{other.file}: {unmatched} launches were left out, since no launch in {base.file} has their "
            "kernel, grid and GPU; the program made different launches in the two passes"
        )
    whole = concat([base, other.take(extra)]) if extra.any() else base
    targets = rows[matched]
    had = {name: present(column)[targets] for name, column in whole.metrics.items()}
    columns = whole.columns()
    for key, column in other.columns().items():
        part, name = key
        merged = columns[key].copy() if key in columns else blank(column, len(whole))
        # A metric's source, weight and estimate flag come from the pass that gave its value.
        follows = part in ("sources", "estimates", "uncounted", "weights") and name in had
        gaps = ~(had[name] if follows else present(merged)[targets])
        if part in ("start_ns", "clock", "stream") and "duration_ns" in had:
            # These come from the pass that gave the duration, except that it may borrow missing streams.
            gaps &= part == "stream" and key not in columns
        merged[targets[gaps]] = column[matched][gaps]
        columns[key] = merged
    return replace(whole.with_columns(columns), chip=base.chip or other.chip)


def _gpu_number(label: Label) -> Hashable:
    """The GPU's number, which is the same whether or not a pass also tells its name."""
    device = (label.device or "").strip()
    return "".join(filter(str.isdigit, device.removeprefix(model_of(device))))


def _size(label: Label) -> Hashable:
    """rocprof's counter files give only the products of the sizes that its traces give by axis."""
    return label.grid and label.block and (math.prod(label.grid), math.prod(label.block))


def _codes(base: Table, other: Table, *parts: Callable[[Label], Hashable]) -> tuple[Column, Column, int]:
    """Codes for the rows of each table, equal where the kernel and `parts` are, and the number of codes.

    A part that some row lacks is ignored.
    """
    used = [table.labels[code] for table in (base, other) for code in np.unique(table.codes).tolist()]
    known = [part for part in parts if all(map(part, used))]
    keys, distinct = encode(
        (label.kernel, *(part(label) for part in known)) for label in base.labels + other.labels
    )
    return keys[base.codes], keys[len(base.labels) :][other.codes], len(distinct)


def _matching_rows(base: Table, other: Table, warnings: list[str]) -> Column:
    """For each of the other rows, the row of the same launch in `base`, or -1."""
    ours, theirs, size = _codes(base, other, _gpu_number, _size)
    rows = _match(ours, ordinals(ours), theirs, ordinals(theirs))
    counts, other_counts = np.bincount(ours, minlength=size), np.bincount(theirs, minlength=size)
    if not ((counts != other_counts) & (counts > 0) & (other_counts > 0)).any():
        return rows
    # One pass counted only some launches. Dispatch ids say which, if both runs have the same ids.
    if base.dispatch is not None and other.dispatch is not None:
        by_id = _match(ours, base.dispatch, theirs, other.dispatch)
        if len(np.unique(by_id[by_id >= 0])) == np.count_nonzero(rows >= 0):
            return by_id
    warnings.append(
        f"{other.file}: its launch counts differ from those of {base.file}; "
        "each kernel's launches were matched in order from the first"
    )
    return rows


def _extra_launches(base: Table, other: Table, rows: Column) -> Column:
    """The unmatched other rows that are extra launches, since `base` has none of their kernel left over."""
    ours, theirs, size = _codes(base, other)
    spare = np.bincount(ours, minlength=size) > np.bincount(theirs[rows >= 0], minlength=size)
    extra: Column = (rows < 0) & ~spare[theirs]
    return extra


def _match(keys: Column, numbers: Column, other_keys: Column, other_numbers: Column) -> Column:
    """For each of the other rows, the row with the same key and number, or -1."""
    pairs, wanted = keys + 1j * numbers, other_keys + 1j * other_numbers
    order = np.argsort(pairs, kind="stable")
    rows = order[np.searchsorted(pairs[order], wanted).clip(max=len(pairs) - 1)]
    return np.where(pairs[rows] == wanted, rows, -1)


class _Entry(NamedTuple):
    file: str
    row: ActivityRow


def merge_activities(files: Sequence[Contents], kind: ActivityKind) -> list[Activity]:
    """Copies, API calls or ranges by name, the longest first. Runs add up, and repeats count once."""
    entries = [_Entry(found.name, row) for found in files for row in found.activities if row.kind == kind]
    runs = {found.name: run_of(found.name) for found in files}
    activities = []
    for named in _grouped(entries, lambda entry: _activity_key(entry.row)):
        of_runs = _of_distinct_runs(_grouped(named, lambda entry: runs[entry.file]))
        calls, time, size = np.sum(of_runs, axis=0).tolist()
        activities.append(
            Activity(
                name=_activity_name(named[0].row),
                calls=int(calls) if math.isfinite(calls) else 0,
                total_ns=time if math.isfinite(time) else None,
                total_bytes=size if math.isfinite(size) else None,
            )
        )
    return sorted(activities, key=lambda activity: -(activity.total_ns or 0))


def _activity_name(row: ActivityRow) -> str:
    """nsys's reports put a colon before a range of the default domain."""
    return row.name.removeprefix(":") if row.kind == "nvtx_ranges" else row.name


def _activity_key(row: ActivityRow) -> str:
    """The same for `HtoD` and `Host-to-Device`, as different versions of nsys call one copy."""
    return _COPY_ENDS.sub(r"\1to\2", row.name) if row.kind == "copies" else _activity_name(row)


def _of_distinct_runs(runs: list[list[_Entry]]) -> list[list[float]]:
    """Each run's figures. Figures that equal those of another layout to the nanosecond are a repeat."""
    layouts: dict[tuple[float, float], set[str]] = {}
    kept = []
    for entries in runs:
        figures, own = _of_one_run(entries), {entry.row.layout for entry in entries}
        if layouts.setdefault((figures[0], figures[1]), own) & own:
            kept.append(figures)
    return kept


def _of_one_run(entries: list[_Entry]) -> list[float]:
    """Calls, time and size, each from the most exact of the run's reports that has it."""
    entries = sorted(entries, key=lambda entry: _MOST_EXACT.get(entry.row.layout, len(_MOST_EXACT)))
    views = []
    for of_layout in _grouped(entries, lambda entry: entry.row.layout):
        # Of files that differ only in format, one is enough.
        firsts = {stem_of(file): file for file in dict.fromkeys(entry.file for entry in reversed(of_layout))}
        files = set(firsts.values())
        rows = [(t.calls, t.total_ns, t.total_bytes) for file, t in of_layout if file in files]
        if of_layout[0].row.layout != DATABASE:
            # nsys lists the same copies again in a report by base names. Only their times can show that.
            rows = list({at if math.isnan(row[1]) else row[:2]: row for at, row in enumerate(rows)}.values())
        views.append(np.sum(rows, axis=0).tolist())
    return [
        next((value for value in values if not math.isnan(value)), math.nan)
        for values in zip(*views, strict=True)
    ]


def missing_launches(launches: float, api_calls: Sequence[Activity]) -> str | None:
    """A reason to think that kernels are missing, if a printed report has more launch calls than launches."""
    made = [call.calls for call in api_calls if KERNEL_LAUNCH_CALL.match(call.name)]
    # Calls that a graph captures launch nothing until the graph does.
    captures = any(BEGIN_CAPTURE_CALL.match(call.name) for call in api_calls)
    if any(GRAPH_LAUNCH_CALL.match(call.name) for call in api_calls):
        if launches < sum(made) + (not captures):
            return "the kernels inside its CUDA graphs are hidden; profile with --cuda-graph-trace=node"
    # Not the sum, since one launch can be listed under a runtime call and a driver call.
    elif launches < max(made, default=0) and not captures:
        return f"it lists {launches:,.0f} kernel launches for {max(made):,} launch calls, so some are missing"
    return None
