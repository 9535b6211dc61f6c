"""The reports of `nsys stats`, as CSV or as aligned columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from profcollect.parsers.columns import Plan, read_columns
from profcollect.parsers.formats import TableReader
from profcollect.parsers.formats.traces import (
    Trace,
    add_activities,
    check_shares,
    in_order,
    is_copy,
    mark_untimed_means,
    read_kernels,
    refine_means,
)
from profcollect.parsers.names import process_id
from profcollect.parsers.numerals import Style
from profcollect.parsers.scan import ALIGNED, DELIMITERS, RULE, Header, Scan
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Label, Table
from profcollect.parsers.units import nanoseconds, scaled, to_base

_CALLS = ("instances", "numcalls", "calls", "count", "operations", "kerninst")
_NAME = ("kernelname", "name", "operation", "range")
_LABEL = ("kernelname", "gridxyz", "blockxyz", "devid", "pid")
_MEAN = ("kavg", "avg", "average")
_PRINTED_STEP = 1e-4  # nsys rounds milliseconds and seconds to four decimals.
_FEW_STEPS = 50  # In a time of fewer steps, rounding can make over 1%.
_TITLE_UNIT = re.compile(r"\((?:by size in )?(\w+)\)")


def _is_trace(header: Header) -> bool:
    return header.has("start", "duration", "grdx", "name")


def _is_launch_trace(header: Header) -> bool:
    return header.has("kernelstart", "kerneldur", "kernelname")


def _is_host_trace(header: Header) -> bool:
    """cuda_api_trace, nvtx_pushpop_trace and the like; nvprof's API trace has no unit in its header."""
    return header.has("start", "duration", "name", "tid") and bool(header.unit(header.index["duration"]))


def _is_summary(header: Header) -> bool:
    figures = header.find("totaltime", "total", "kavg") is not None
    return figures and header.find(*_CALLS) is not None and header.find(*_NAME) is not None


def _prepare(scan: Scan, header: Header, name: int) -> None:
    scan.numerals.style = Style.GROUPED if _is_for_display(header) else Style.MIXED
    header.name_last = bool(header.delimiter) and name == len(header.names) - 1


def _reader(claims: Callable[[Header], bool], read: Callable[[Scan, Header], None]) -> TableReader:
    """For aligned columns, first read the line of dashes under the header, which gives their extents."""

    def read_aligned(scan: Scan, header: Header) -> None:
        for line in scan.lines if not header.delimiter else ():
            if RULE.match(line):
                header.align(line)
                break
            if line.strip():
                scan.lines.unread()
                break
        if (header.delimiter or header.spans) and claims(header):
            read(scan, header)
        else:
            scan.headers -= 1

    return TableReader(claims, read_aligned, (*DELIMITERS, ALIGNED))


def _read_trace(scan: Scan, header: Header) -> None:
    _prepare(scan, header, header.index["name"])
    trace = Trace.of(header, ("grd", "blk"), "regtrd", ("stcsmem", "dymsmem"), "bytes")
    factors = {at: to_base(header.unit(at))[0] for at in range(len(header.names))}
    factors |= {at: scan.unit_ns(header, at, "ns") for at in (trace.start, trace.duration)}
    # Old versions pair nanosecond durations with starts in seconds, of six decimals.
    old = (factors[trace.start], factors[trace.duration]) == (1e9, 1)
    step_ns = 1e3 if old else factors[trace.start] * _PRINTED_STEP
    _add(scan, header, read_kernels(scan, header, trace, factors, step_ns), factors[trace.duration])


def _read_launch_trace(scan: Scan, header: Header) -> None:
    """cuda_kern_exec_trace: each kernel beside the call that launched it."""
    start, duration, name = (header.index[key] for key in ("kernelstart", "kerneldur", "kernelname"))
    _prepare(scan, header, name)
    start_factor, factor = (scan.unit_ns(header, at, "ns") for at in (start, duration))
    keys = [key for key in _LABEL if key in header.index]
    varying = [at for key, at in header.index.items() if key.endswith(("start", "dur"))]
    numbers = {start: start_factor == 1, duration: factor == 1}
    groups = {"label": [header.index[key] for key in keys]}
    data = read_columns(scan, header, Plan(name, start, varying, numbers, groups))
    codes, distinct = data.groups["label"]
    rows = [dict(zip(keys, cells, strict=True)) for cells in distinct]
    table = Table(
        [_label(scan, *(row.get(key, "") for key in _LABEL)) for row in rows], codes, "launch trace"
    )
    table.put("duration_ns", scaled(data.numbers[duration], factor), header.names[duration])
    starts = scaled(data.numbers[start], start_factor)
    _add(scan, header, in_order(scan, table, starts, start_factor * _PRINTED_STEP), factor)


def _read_host_trace(scan: Scan, header: Header) -> None:
    start, duration, name = (header.index[key] for key in ("start", "duration", "name"))
    _prepare(scan, header, name)
    factor = scan.unit_ns(header, duration, "ns")
    varying = [at for at in range(len(header.names)) if at != name]
    ids = [header.index[key] for key in ("corrid", "tid") if header.has("corrid")]
    numbers = {duration: factor == 1} | dict.fromkeys(ids, True)
    data = read_columns(scan, header, Plan(name, start, varying, numbers, {"name": [name]}))
    codes, names = data.groups["name"]
    rows = _own_calls(*(data.numbers[at] for at in ids)) if ids else slice(None)
    kind: ActivityKind = "nvtx_ranges" if header.has("rangeid") else "api_calls"
    times = scaled(data.numbers[duration][rows], factor)
    add_activities(scan, kind, [text.strip() for (text,) in names], codes[rows], times, None)


def _own_calls(ids: Column, threads: Column) -> Column:
    """With --cudabacktrace, a later row of the same id repeats a call under the driver's name."""
    own: Column = ~(ids > 0)
    own[np.unique(ids + 1j * threads, return_index=True)[1]] = True
    return own


def _label(scan: Scan, name: str, grid: str, block: str, device: str, process: str = "") -> Label:
    shapes = scan.shape(grid.split()), scan.shape(block.split())
    return Label(name.strip(), *shapes, device.strip() or None, process=process_id(process))


class _Summary:
    """The rows of one summary, by column."""

    def __init__(self, scan: Scan, header: Header) -> None:
        self.scan, self.header = scan, header
        name, calls = header.find(*_NAME), header.find("kerninst", *_CALLS)
        assert name is not None and calls is not None
        _prepare(scan, header, name)
        self.title = scan.take_title()
        self.rows = scan.without_total(list(scan.counted_rows(header, calls, name)), name, calls)
        self.names = [row[name].strip() for row in self.rows]
        self.calls_column = header.names[calls]
        self.calls = scan.numbers([row[calls] for row in self.rows], self.calls_column, whole=True)
        titled = _TITLE_UNIT.search(self.title)
        self.title_unit = titled[1] if titled else ""

    def cells(self, *keys: str) -> list[str]:
        return self.header.cells(self.rows, *keys)

    def unit_ns(self, column: int) -> float:
        """Old versions give the unit only for the total, or only in the title."""
        total = self.header.find("totaltime")
        default = "" if total is None else self.header.unit(total)
        default = default or (self.title_unit if nanoseconds(self.title_unit) else "ns")
        return self.scan.unit_ns(self.header, column, default)

    def times(self, *keys: str, whole: bool = False) -> Column:
        if (at := self.header.find(*keys)) is None:
            return np.full(len(self.rows), np.nan)
        factor = self.unit_ns(at)
        return scaled(self.scan.column(self.header, self.rows, *keys, whole=whole and factor == 1), factor)


def _read_summary(scan: Scan, header: Header) -> None:
    summary = _Summary(scan, header)
    names, counts = summary.names, summary.calls.tolist()
    if header.has("total"):
        unit = header.unit(header.index["total"]) or summary.title_unit or "KiB"
        sizes = scaled(scan.numbers(summary.cells("total"), "Total"), to_base(unit)[0])
        for name, count, size in zip(names, counts, sizes.tolist(), strict=True):
            scan.found.activities.append(ActivityRow("copies", "sizes", name, count, total_bytes=size))
        return

    totals = summary.times("totaltime", whole=True)
    kinds = [_kind(header, summary.title, *row) for row in zip(names, summary.cells("category"), strict=True)]
    layout = "summary of " + ",".join(header.index)
    for kind, name, count, total in zip(kinds, names, counts, totals.tolist(), strict=True):
        if kind != "kernels":
            scan.found.activities.append(ActivityRow(kind, layout, name, count, total))
    if "kernels" in kinds:
        table, unit_ns = _kernels_of(summary, totals, layout)
        kernels = np.array([kind == "kernels" for kind in kinds])
        if "time%" in header.index:
            check_shares(scan.found, totals, scan.numbers(summary.cells("time%"), "Time (%)"))
        table = table.take(kernels)
        mark_untimed_means(scan.found, table)
        _add(scan, header, table, unit_ns[kernels])


def _kernels_of(summary: _Summary, totals: Column, layout: str) -> tuple[Table, Column]:
    """Every row as a kernel, and the unit whose rounding limits the precision of its mean time."""
    scan, header = summary.scan, summary.header
    shapes = zip(summary.names, *map(summary.cells, _LABEL[1:-1]), strict=True)
    table = Table.of(_in_ranges([_label(scan, *row) for row in shapes], summary.cells("nvtxrange")), layout)
    mean, total = header.find(*_MEAN), header.find("totaltime")
    if mean is not None and (total is None or summary.unit_ns(mean) <= 1e3):
        table.put("duration_ns", summary.times(*_MEAN), header.names[mean])
        unit_ns = np.full(len(table), summary.unit_ns(mean))
    else:
        # Four decimals of a millisecond are too few for one launch.
        launches = np.where(summary.calls > 0, summary.calls, np.nan)
        table.put("duration_ns", totals / launches, "Total Time / Instances")
        unit_ns = summary.unit_ns(header.index["totaltime"]) / launches
    table.put("calls", summary.calls, summary.calls_column)
    refine_means(table, totals, 1, "Total Time / Instances")
    table.min_ns = summary.times("kmin", "min", "minimum", whole=True)
    table.max_ns = summary.times("kmax", "max", "maximum", whole=True)
    if (least := header.find("kmin", "min", "minimum")) is not None and summary.unit_ns(least) > 1e6:
        # In seconds, any short launch is printed as 0.
        table.min_ns = np.where(table.min_ns == 0, np.nan, table.min_ns)
    if header.has("nvtxrange"):
        scan.found.warn("nvtx_kern_sum lists a launch once for each range around it; select one range")
        pairs = {(label.kernel, label.ranges) for label in table.labels if label.ranges}
        ranges = Counter(kernel for kernel, _ in pairs)
        repeated = np.array([ranges[label.kernel] > 1 for label in table.labels])[table.codes]
        table.mark_estimate("duration_ns", repeated, "a launch in nested NVTX ranges is listed under each")
    return table, unit_ns


def _add(scan: Scan, header: Header, table: Table, unit_ns: Column | float) -> None:
    """Add kernels whose times were printed in this unit, and warn of rounded times and shortened names."""
    step_ns = unit_ns * _PRINTED_STEP
    if np.any(step_ns > 1) and (rough := table.metrics["duration_ns"] < _FEW_STEPS * step_ns).any():
        table.mark_estimate("duration_ns", rough, "rounded by over 1%")
        scan.found.warn(
            "nsys rounded some times by over 1%, which are marked as estimates; use --timeunit ns"
        )
    if _is_for_display(header) and any(name.endswith(("\u2026", "...")) for name in table.kernels()[1]):
        scan.found.warn("nsys cut long kernel names, so different kernels can look alike; use --format csv")
    scan.found.add(table)


def _is_for_display(header: Header) -> bool:
    """The `column` and `table` formats, which group digits and cut long cells."""
    return header.delimiter in ("", "|")


def _in_ranges(labels: list[Label], ranges: Sequence[str]) -> list[Label]:
    return [
        label._replace(ranges=(name.removeprefix(":"),) if name else ())
        for label, name in zip(labels, ranges, strict=True)
    ]


def _kind(header: Header, title: str, name: str, category: str) -> ActivityKind | Literal["kernels"]:
    """What a summary's row lists. Without a better sign, the columns `Instances` and `Name` mean kernels."""
    if category:
        if category.lower() == "cuda_kernel":
            return "kernels"
        return "copies" if category.lower() == "memory_oper" else "api_calls"
    if header.has("kernelname"):
        return "kernels"
    if header.has("range"):
        return "nvtx_ranges"
    if is_copy(name) or header.has("operation"):
        return "copies"
    other = re.search(
        r"nvtx|openmp|openacc|mpi_|vulkan|opengl|khr_|dx1|ucx|syscall", title.rpartition("/")[2].lower()
    )
    return "kernels" if header.has("instances") and (not other or "kern" in title.lower()) else "api_calls"


READERS = [
    _reader(_is_trace, _read_trace),
    _reader(_is_launch_trace, _read_launch_trace),
    _reader(_is_host_trace, _read_host_trace),
    _reader(_is_summary, _read_summary),
]
