"""What formats share: the GPU trace of nsys and nvprof, streams, start times, and checks of summaries."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from profcollect.parsers.columns import Plan, read_columns
from profcollect.parsers.names import clean_name
from profcollect.parsers.numerals import MISSING
from profcollect.parsers.scan import Header, Scan
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Contents, Label, Table, encode
from profcollect.parsers.units import scaled

_COPY = re.compile(r"\[(?:CUDA |Unified Memory)", re.IGNORECASE)
_GRAPH = re.compile(r"\bgraph\b", re.IGNORECASE)  # Not a call such as cudaGraphLaunch.
_STREAM = ("device", "ctx", "context", "greenctx", "strm", "stream")
_TOLERANCE = 0.01  # The share of a time that rounded starts may turn into overlap, or hide of it.
_PRINTED_DIGITS = 1e-3  # How far rounded totals may fall short of their true sum.


class Trace(NamedTuple):
    """Where a trace's columns are."""

    name: int
    start: int
    duration: int
    shape: Sequence[int | None]
    registers: int | None
    shared: Sequence[int]
    size: int | None
    device: int | None
    stream: Sequence[int]
    """The columns that together name a stream."""
    varying: Sequence[int]

    @classmethod
    def of(
        cls, header: Header, shape: Sequence[str], registers: str, shared: Sequence[str], size: str
    ) -> "Trace":
        """The arguments are the keys of the columns that nsys and nvprof name differently."""
        index = header.index
        return cls(
            name=index["name"],
            start=index["start"],
            duration=index["duration"],
            shape=[index.get(part + axis) for part in shape for axis in "xyz"],
            registers=index.get(registers),
            shared=[index[key] for key in shared if key in index],
            size=index.get(size),
            device=index.get("device"),
            stream=[index[key] for key in _STREAM if key in index and index.keys() & {"strm", "stream"}],
            varying=[index[key] for key in ("corrid", "correlationid") if key in index],
        )


def is_copy(name: str) -> bool:
    return _COPY.match(name) is not None


def read_kernels(
    scan: Scan, header: Header, trace: Trace, factors: Mapping[int, float], start_step_ns: float
) -> Table:
    """The kernels; other rows are added up as activities. `factors` take each column to its base unit."""
    described = [*trace.shape, trace.registers, trace.device, *trace.shared]
    columns = [trace.name, *(at for at in described if at is not None)]
    # nsys prints whole nanoseconds, so a mark in them can only group digits.
    numbers = {at: header.unit(at) in ("ns", "nsec") for at in (trace.start, trace.duration)}
    if trace.size is not None:
        numbers[trace.size] = False
    varying = [trace.duration, *trace.varying]
    groups = {"label": columns, "stream": trace.stream} if trace.stream else {"label": columns}
    data = read_columns(scan, header, Plan(trace.name, trace.start, varying, numbers, groups))
    codes, distinct = data.groups["label"]
    rows: list[dict[int | None, str]] = [dict(zip(columns, cells, strict=True)) for cells in distinct]
    durations = scaled(data.numbers.pop(trace.duration), factors[trace.duration])

    names = [clean_name(row[trace.name]) for row in rows]
    shapes = [[row.get(at, "") for at in trace.shape] for row in rows]
    labels = [
        Label(name, scan.shape(shape[:3]), scan.shape(shape[3:]), row.get(trace.device, "").strip() or None)
        for name, shape, row in zip(names, shapes, rows, strict=True)
    ]
    copies = np.array([is_copy(name) for name in names], dtype=bool)
    # Any grid marks a kernel, even one that nsys has cut to fit its column.
    api = np.array([shape[0].strip().lower() in MISSING for shape in shapes], dtype=bool)
    api &= ~copies & (None not in trace.shape)
    kinds: dict[ActivityKind, Column] = {"copies": copies, "api_calls": api}
    for kind, chosen in kinds.items():
        which = np.flatnonzero(chosen[codes])
        sizes = None if trace.size is None else scaled(data.numbers[trace.size][which], factors[trace.size])
        add_activities(scan, kind, names, codes[which], durations[which], sizes)
    if any(_GRAPH.search(name) for name, other in zip(names, api | copies, strict=True) if other):
        scan.found.lacks_launches(
            "kernels inside CUDA graphs are hidden; profile with --cuda-graph-trace=node"
        )

    kernels = ~(copies | api)[codes]
    table = Table(labels, codes[kernels], "trace")
    table.put("duration_ns", durations[kernels], header.names[trace.duration])
    starts = scaled(data.numbers[trace.start][kernels], factors[trace.start])
    data.numbers.clear()
    if trace.stream:
        of_row, streams = data.groups.pop("stream")
        put_streams(table, [tuple(map(str.strip, cells)) for cells in streams], of_row[kernels])
    table = in_order(scan, table, starts, start_step_ns)

    def per_label(at: int) -> Column:
        cells = [row[at] if kernel else "" for row, kernel in zip(rows, ~(copies | api), strict=True)]
        return scaled(scan.numbers(cells, header.names[at]), factors[at])

    if trace.registers is not None:
        table.put(
            "registers_per_thread", per_label(trace.registers)[table.codes], header.names[trace.registers]
        )
    if trace.shared:
        shared = np.rint(np.sum([per_label(at) for at in trace.shared], axis=0))
        table.put(
            "shared_memory_bytes", shared[table.codes], " + ".join(header.names[at] for at in trace.shared)
        )
        if any(factors[at] == 1e6 for at in trace.shared):
            # nsys prints megabytes with three decimals.
            table.mark_estimate("shared_memory_bytes", True, "rounded to 1,000 bytes")
    return table


def in_order(scan: Scan, table: Table, starts: Column, step_ns: Column | float) -> Table:
    """A trace's kernels in order of their starts, which were printed to `step_ns`."""
    scan.found.forget_untimed(table, _lost_their_start(table, starts))
    _put_starts(table, np.where(np.isnan(table.metrics["duration_ns"]), np.nan, starts), step_ns)
    return table.sorted_by(starts)


def _lost_their_start(table: Table, starts: Column) -> Column:
    """A start of 0 can be true, but not where the launch would then span others of its own stream."""
    lost: Column = starts == 0
    if table.stream is None:
        return np.zeros_like(lost)
    streams, times = table.stream, table.metrics["duration_ns"]
    for stream in np.unique(streams[lost]):
        own = streams == stream
        lost[own] &= times[own] > np.nanmin((starts + times)[own & (starts > 0)], initial=np.inf)
    return lost


def add_activities(
    scan: Scan, kind: ActivityKind, names: Sequence[str], codes: Column, times: Column, sizes: Column | None
) -> None:
    """Add up the rows of a trace of copies, calls or ranges by name."""
    of_code, distinct = encode(names)
    codes, size = of_code[codes], len(distinct)
    calls, total = np.bincount(codes, minlength=size), np.bincount(codes, times, size)
    moved = np.full(size, np.nan) if sizes is None else np.bincount(codes, sizes, size)
    for at in np.flatnonzero(calls):
        scan.found.activities.append(
            ActivityRow(kind, "trace", distinct[at], calls[at], total[at], moved[at])
        )


def put_streams(table: Table, streams: Iterable[Hashable], codes: Column | None = None) -> None:
    """`streams` has an entry for each row, or for each of `codes`. Launches of one stream cannot overlap."""
    numbers, distinct = encode(streams)
    if len(distinct) == 1:
        table.stream = np.broadcast_to(0.0, len(table))
    else:
        table.stream = numbers.astype(float)[slice(None) if codes is None else codes]


def _put_starts(table: Table, starts: Column, step_ns: Column | float) -> None:
    """Keep the start times, which were printed to `step_ns`, where they are fine enough to show overlap."""
    if np.any(step_ns > 1):
        times = table.metrics["duration_ns"]
        unclear = _is_near_another(starts, times, step_ns)
        streams = table.stream
        if unclear.any() and streams is not None and streams.min() == streams.max():
            return  # On one stream, all overlap would come from the rounding.
        unclear &= step_ns > _TOLERANCE * times
        if times[unclear].sum() > _TOLERANCE * np.nansum(times):
            return
        starts = np.where(unclear, np.nan, starts)
    table.start_ns = starts


def _is_near_another(starts: Column, times: Column, step_ns: Column | float) -> Column:
    """Whether each launch overlaps another, or would with other rounding."""
    order = np.argsort(starts, kind="stable")
    begins, ends = (starts - step_ns / 2)[order], (starts + times + step_ns / 2)[order]
    near = np.zeros(len(starts), dtype=bool)
    near[order[1:]] = begins[1:] < np.fmax.accumulate(ends)[:-1]
    near[order[:-1]] |= begins[1:] < ends[:-1]
    return near


def refine_means(table: Table, totals: Column, step_ns: float, source: str) -> None:
    """A mean that was cut to `step_ns` gets its lost digits from the total, so that the two agree."""
    means, exact = table.metrics["duration_ns"], totals / np.where(table.calls() > 0, table.calls(), np.nan)
    finer = (exact != means) & (np.abs(exact - means) < step_ns)
    table.metrics["duration_ns"] = np.where(finer, exact, means)
    table.sources["duration_ns"] = np.where(finer, source, table.sources["duration_ns"])


def mark_untimed_means(found: Contents, table: Table) -> None:
    """A summary's mean is too small if it includes launches without a time, which its minimum reveals."""
    if table.min_ns is not None:
        found.forget_untimed(table, table.min_ns < 0)
        table.mark_estimate("duration_ns", table.min_ns == 0, "some of the launches have a time of 0")


def check_shares(found: Contents, totals: Column, percents: Column, least_rows: int = 2) -> None:
    """Detect a summary that has lost rows: each row's percentage implies the total of all of them."""
    if len(totals) < least_rows or not (totals >= 0).all() or not (percents >= 0).all():
        return
    step = 1.0 if (percents == np.rint(percents)).all() else 0.1  # Some locales lose the decimals.
    least = (100 * totals / (percents + step)).max()
    most = (100 * totals / np.maximum(percents - step, 0))[percents > step].min(initial=np.inf)
    if totals.sum() < least * (1 - _PRINTED_DIGITS) and least <= most:
        found.lacks_launches(
            f"the summary's rows make up only {percents.sum():.4g}% of its time; the rest are cut off"
        )
