"""The GPU trace that nsys and nvprof both print: kernels and copies, row by row."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from profcollect.parsers.formats.timing import put_starts, put_streams
from profcollect.parsers.header import Header
from profcollect.parsers.names import clean_name
from profcollect.parsers.numerals import MISSING
from profcollect.parsers.scan import Scan
from profcollect.parsers.sheet import Plan, read_sheet
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Label, Table, encode
from profcollect.parsers.units import scaled

_COPY = re.compile(r"\[(?:CUDA |Unified Memory)", re.IGNORECASE)
_GRAPH = re.compile(r"\bgraph\b", re.IGNORECASE)  # Not a call such as cudaGraphLaunch.
_STREAM = ("device", "ctx", "context", "greenctx", "strm", "stream")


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
        """Given the keys of the columns that nsys and nvprof name differently."""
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
    """The kernels, with the other rows tallied. `factors` take each column to its base unit."""
    described = [*trace.shape, trace.registers, trace.device, *trace.shared]
    columns = [trace.name, *(at for at in described if at is not None)]
    # nsys prints whole nanoseconds, so a mark in them can only group digits.
    numbers = {at: header.unit(at) in ("ns", "nsec") for at in (trace.start, trace.duration)}
    if trace.size is not None:
        numbers[trace.size] = False
    varying = [trace.duration, *trace.varying]
    groups = {"label": columns, "stream": trace.stream} if trace.stream else {"label": columns}
    sheet = read_sheet(scan, header, Plan(trace.name, trace.start, varying, numbers, groups))
    codes, distinct = sheet.groups["label"]
    rows: list[dict[int | None, str]] = [dict(zip(columns, cells, strict=True)) for cells in distinct]
    durations = scaled(sheet.numbers.pop(trace.duration), factors[trace.duration])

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
        sizes = None if trace.size is None else scaled(sheet.numbers[trace.size][which], factors[trace.size])
        tally(scan, kind, names, codes[which], durations[which], sizes)
    if any(_GRAPH.search(name) for name, other in zip(names, api | copies, strict=True) if other):
        scan.found.lacks_launches(
            "kernels inside CUDA graphs are hidden; profile with --cuda-graph-trace=node"
        )

    kernels = ~(copies | api)[codes]
    table = Table(labels, codes[kernels], "trace")
    table.put("duration_ns", durations[kernels], header.names[trace.duration])
    starts = scaled(sheet.numbers[trace.start][kernels], factors[trace.start])
    sheet.numbers.clear()
    if trace.stream:
        of_row, streams = sheet.groups.pop("stream")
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
            table.estimates["shared_memory_bytes"] = np.broadcast_to(1.0, len(table))
    return table


def in_order(scan: Scan, table: Table, starts: Column, step_ns: Column | float) -> Table:
    """A trace's kernels in order of their starts, which were printed to `step_ns`."""
    scan.found.forget_untimed(table, _lost_their_start(table, starts))
    put_starts(table, np.where(np.isnan(table.metrics["duration_ns"]), np.nan, starts), step_ns)
    return table.sorted_by(starts)


def _lost_their_start(table: Table, starts: Column) -> Column:
    """A start of 0 can be true, but not where the launch would then span others of its own stream."""
    lost: Column = starts == 0
    if "stream" not in table.extras:
        return np.zeros_like(lost)
    streams, times = table.extras["stream"], table.metrics["duration_ns"]
    for stream in np.unique(streams[lost]):
        own = streams == stream
        lost[own] &= times[own] > np.nanmin((starts + times)[own & (starts > 0)], initial=np.inf)
    return lost


def tally(
    scan: Scan, kind: ActivityKind, names: Sequence[str], codes: Column, times: Column, sizes: Column | None
) -> None:
    """Add up the rows of a trace of copies, calls or ranges by name."""
    of_code, distinct = encode(names)
    codes, size = of_code[codes], len(distinct)
    calls, total = np.bincount(codes, minlength=size), np.bincount(codes, times, size)
    moved = np.full(size, np.nan) if sizes is None else np.bincount(codes, sizes, size)
    for at in np.flatnonzero(calls):
        scan.found.tallies.append(ActivityRow(kind, "trace", distinct[at], calls[at], total[at], moved[at]))
