"""The reports of `nsys stats`, as CSV or as aligned columns."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..contents import ActivityKind, Tally
from ..header import RULE, Header
from ..numerals import Style
from ..scan import Scan, is_count
from ..sheet import Plan, read_sheet
from ..table import Column, Label, Table
from ..units import nanoseconds, scaled, to_base
from .traces import Trace, is_copy, read_kernels, tally

_CALLS = ("instances", "numcalls", "calls", "count", "operations", "kerninst")
_NAME = ("kernelname", "name", "operation", "range")
_MEAN = ("kavg", "avg", "average")
_PRINTED_STEP = 1e-4  # nsys rounds milliseconds and seconds to four decimals.
_FEW_STEPS = 50  # In a time of fewer steps, rounding can make over 1%.
_TITLE_UNIT = re.compile(r"\((?:by size in )?(\w+)\)")


def is_trace(header: Header) -> bool:
    return header.has("start", "duration", "grdx", "name")


def is_launch_trace(header: Header) -> bool:
    return header.has("kernelstart", "kerneldur", "kernelname")


def is_host_trace(header: Header) -> bool:
    """cuda_api_trace, nvtx_pushpop_trace and the like; nvprof's API trace has no unit in its header."""
    return header.has("start", "duration", "name", "tid") and bool(header.unit(header.index["duration"]))


def is_summary(header: Header) -> bool:
    figures = header.find("totaltime", "total", "kavg") is not None
    return figures and header.find(*_CALLS) is not None and header.find(*_NAME) is not None


def _prepare(scan: Scan, header: Header, name: int) -> None:
    scan.numerals.style = Style.GROUPED if _is_for_reading(header) else Style.MIXED
    header.name_last = bool(header.delimiter) and name == len(header.names) - 1


def align(scan: Scan, header: Header) -> bool:
    """For aligned columns, read the dashed rule that gives their extents."""
    for line in scan.lines if not header.delimiter else ():
        if RULE.match(line):
            header.align(line)
            break
        if line.strip():
            scan.lines.unread()
            break
    return bool(header.delimiter or header.spans)


def _time_factor(scan: Scan, header: Header, column: int, default: str = "ns") -> float:
    unit = header.unit(column) or default
    if (factor := nanoseconds(unit)) is None:
        raise scan.error(f"unknown unit of time in the column {header.names[column]!r}")
    return factor


def read_trace(scan: Scan, header: Header) -> None:
    _prepare(scan, header, header.index["name"])
    trace = Trace.of(header, ("grd", "blk"), "regtrd", ("stcsmem", "dymsmem"), "bytes")
    factors = {at: to_base(header.unit(at))[0] for at in range(len(header.names))}
    factors[trace.duration] = _time_factor(scan, header, trace.duration)
    _add(scan, header, read_kernels(scan, header, trace, factors), factors[trace.duration])


def read_launch_trace(scan: Scan, header: Header) -> None:
    """cuda_kern_exec_trace: each kernel beside the call that launched it."""
    start, duration, name = (header.index[key] for key in ("kernelstart", "kerneldur", "kernelname"))
    _prepare(scan, header, name)
    factor = _time_factor(scan, header, duration)
    shapes = [header.index[key] for key in ("gridxyz", "blockxyz") if key in header.index]
    varying = [at for key, at in header.index.items() if key.endswith(("start", "dur"))]
    plan = Plan(name, start, varying, {start: False, duration: factor == 1}, {"label": [name, *shapes]})
    sheet = read_sheet(scan, header, plan)
    codes, distinct = sheet.groups["label"]
    table = Table([_label(scan, *cells) for cells in distinct], codes, "launch trace")
    table.put("duration_ns", scaled(sheet.numbers[duration], factor), header.names[duration])
    _add(scan, header, table.sorted_by(sheet.numbers[start]), factor)


def read_host_trace(scan: Scan, header: Header) -> None:
    start, duration, name = (header.index[key] for key in ("start", "duration", "name"))
    _prepare(scan, header, name)
    factor = _time_factor(scan, header, duration)
    varying = [at for at in range(len(header.names)) if at != name]
    sheet = read_sheet(scan, header, Plan(name, start, varying, {duration: factor == 1}, {"name": [name]}))
    codes, names = sheet.groups["name"]
    kind: ActivityKind = "nvtx_ranges" if header.has("rangeid") else "api_calls"
    tally(
        scan, kind, [text.strip() for (text,) in names], codes, scaled(sheet.numbers[duration], factor), None
    )


def _label(scan: Scan, name: str, grid: str = "", block: str = "") -> Label:
    return Label(name.strip(), scan.shape(grid.split()), scan.shape(block.split()))


class _Summary:
    """The rows of one summary, by column."""

    def __init__(self, scan: Scan, header: Header) -> None:
        self.scan, self.header = scan, header
        name, calls = header.find(*_NAME), header.find("kerninst", *_CALLS)
        assert name is not None and calls is not None
        _prepare(scan, header, name)
        self.title, width = scan.take_title(), len(header.names)
        self.rows = list(
            scan.rows(header, lambda row: len(row) == width and is_count(row[calls]) and bool(row[name]))
        )
        self.names = [row[name].strip() for row in self.rows]
        self.calls_column = header.names[calls]
        self.calls = scan.numbers([row[calls] for row in self.rows], self.calls_column, whole=True)
        titled = _TITLE_UNIT.search(self.title)
        self.title_unit = titled[1] if titled else ""

    def cells(self, *keys: str) -> list[str]:
        at = self.header.find(*keys)
        return ["" if at is None else row[at].strip() for row in self.rows]

    def unit_ns(self, column: int) -> float:
        """Old versions give the unit only for the total, or only in the title."""
        total = self.header.find("totaltime")
        default = "" if total is None else self.header.unit(total)
        default = default or (self.title_unit if nanoseconds(self.title_unit) else "ns")
        return _time_factor(self.scan, self.header, column, default)

    def times(self, *keys: str, whole: bool = False) -> Column:
        if (at := self.header.find(*keys)) is None:
            return np.full(len(self.rows), np.nan)
        factor = self.unit_ns(at)
        return scaled(
            self.scan.numbers(self.cells(*keys), self.header.names[at], whole and factor == 1), factor
        )


def read_summary(scan: Scan, header: Header) -> None:
    summary = _Summary(scan, header)
    names, counts = summary.names, summary.calls.tolist()
    if header.has("total"):
        unit = header.unit(header.index["total"]) or summary.title_unit or "KiB"
        sizes = scaled(scan.numbers(summary.cells("total"), "Total"), to_base(unit)[0])
        for name, count, size in zip(names, counts, sizes.tolist(), strict=True):
            scan.found.tallies.append(Tally("copies", "sizes", name, count, total_bytes=size))
        return

    totals = summary.times("totaltime", whole=True)
    kinds = [_kind(header, summary.title, *row) for row in zip(names, summary.cells("category"), strict=True)]
    layout = "summary of " + ",".join(header.index)
    for kind, name, count, total in zip(kinds, names, counts, totals.tolist(), strict=True):
        if kind != "kernels":
            scan.found.tallies.append(Tally(kind, layout, name, count, total))
    if "kernels" in kinds:
        table, unit_ns = _kernels_of(summary, totals, layout)
        kernels = np.array([kind == "kernels" for kind in kinds])
        _add(scan, header, table.take(kernels), unit_ns[kernels])


def _kernels_of(summary: _Summary, totals: Column, layout: str) -> tuple[Table, Column]:
    """Every row as a kernel, and the unit in which each one's mean time was in effect printed."""
    scan, header = summary.scan, summary.header
    shapes = zip(summary.names, summary.cells("gridxyz"), summary.cells("blockxyz"), strict=True)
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
    table.extras["min_ns"] = summary.times("kmin", "min", "minimum", whole=True)
    table.extras["max_ns"] = summary.times("kmax", "max", "maximum", whole=True)
    if header.has("nvtxrange"):
        scan.found.warn("nvtx_kern_sum lists a launch once for each range around it; select one range")
    return table, unit_ns


def _add(scan: Scan, header: Header, table: Table, unit_ns: Column | float) -> None:
    """Hand in kernels whose times were printed in this unit, and say what the printing has lost."""
    step_ns = unit_ns * _PRINTED_STEP
    if np.any(step_ns > 1) and (rough := table.metrics["duration_ns"] < _FEW_STEPS * step_ns).any():
        table.estimates["duration_ns"] = rough.astype(float)
        scan.found.warn(
            "nsys rounded some times by over 1%, which are marked as estimates; use --timeunit ns"
        )
    if _is_for_reading(header) and any(name.endswith(("\u2026", "...")) for name in table.kernels()[1]):
        scan.found.warn("nsys cut long kernel names, so different kernels can look alike; use --format csv")
    scan.found.add(table)


def _is_for_reading(header: Header) -> bool:
    """The `column` and `table` formats, which group digits and cut long cells."""
    return header.delimiter in ("", "|")


def _in_ranges(labels: list[Label], ranges: Sequence[str]) -> list[Label]:
    return [
        label._replace(ranges=(name.removeprefix(":"),) if name else ())
        for label, name in zip(labels, ranges, strict=True)
    ]


def _kind(header: Header, title: str, name: str, category: str) -> ActivityKind | Literal["kernels"]:
    """What a summary's row stands for. Only kernels are counted in `Instances` under `Name`."""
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
