"""The reports of `nsys stats`, as CSV or as aligned columns."""

import math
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
from .traces import Trace, add_trace, is_copy, tally

_CALLS = ("instances", "numcalls", "calls", "count", "operations", "kerninst")
_NAME = ("kernelname", "name", "operation", "range")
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
    index = header.index
    _prepare(scan, header, index["name"])
    trace = Trace(
        name=index["name"],
        start=index["start"],
        duration=index["duration"],
        shape=[index.get(part + axis) for part in ("grd", "blk") for axis in "xyz"],
        registers=index.get("regtrd"),
        shared=[index[key] for key in ("stcsmem", "dymsmem") if key in index],
        size=index.get("bytes"),
        device=index.get("device"),
        varying=[index[key] for key in ("corrid",) if key in index],
    )
    factors = {at: to_base(header.unit(at))[0] for at in range(len(header.names))}
    factors[trace.duration] = _time_factor(scan, header, trace.duration)
    add_trace(scan, header, trace, factors)
    _warn_of_cut_names(scan, header)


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
    scan.found.add(table.sorted_by(sheet.numbers[start]))
    _warn_of_cut_names(scan, header)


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


def read_summary(scan: Scan, header: Header) -> None:
    name, calls = header.find(*_NAME), header.find("kerninst", *_CALLS)
    assert name is not None and calls is not None
    _prepare(scan, header, name)
    title, width = scan.take_title(), len(header.names)
    rows = list(scan.rows(header, lambda row: len(row) == width and is_count(row[calls]) and bool(row[name])))
    titled = _TITLE_UNIT.search(title)

    def cells(*keys: str) -> list[str]:
        at = header.find(*keys)
        return ["" if at is None else row[at].strip() for row in rows]

    total_at = header.find("totaltime")
    default = header.unit(total_at) if total_at is not None else ""
    default = default or (titled[1] if titled and nanoseconds(titled[1]) else "ns")

    def times(*keys: str, whole: bool = False) -> Column:
        if (at := header.find(*keys)) is None:
            return np.full(len(rows), np.nan)
        factor = _time_factor(scan, header, at, default)
        return scaled(scan.numbers(cells(*keys), header.names[at], whole and factor == 1), factor)

    names = [row[name].strip() for row in rows]
    counts = scan.numbers([row[calls] for row in rows], header.names[calls], whole=True)
    if header.has("total"):
        unit = header.unit(header.index["total"]) or (titled[1] if titled else "KiB")
        sizes = scaled(scan.numbers(cells("total"), "Total"), to_base(unit)[0])
        for row in zip(names, counts.tolist(), sizes.tolist(), strict=True):
            scan.found.tallies.append(Tally("copies", "sizes", row[0], row[1], math.nan, row[2]))
        return

    totals = times("totaltime", whole=True)
    kinds = [_kind(header, title, *row) for row in zip(names, cells("category"), strict=True)]
    layout = "summary of " + ",".join(header.index)
    for kind, text, count, total in zip(kinds, names, counts.tolist(), totals.tolist(), strict=True):
        if kind != "kernels":
            scan.found.tallies.append(Tally(kind, layout, text, count, total))
    if "kernels" not in kinds:
        return
    labels = [_label(scan, *row) for row in zip(names, cells("gridxyz"), cells("blockxyz"), strict=True)]
    table = Table.of(_in_ranges(labels, cells("nvtxrange")), layout)
    mean_at = header.find("kavg", "avg", "average")
    if mean_at is None or _time_factor(scan, header, mean_at, default) > 1e3:
        # Three decimals of a millisecond are too few for one launch.
        table.put("duration_ns", totals / np.where(counts > 0, counts, np.nan), "Total Time / Instances")
    else:
        table.put("duration_ns", times("kavg", "avg", "average"), header.names[mean_at])
    table.put("calls", counts, header.names[calls])
    table.extras["min_ns"] = times("kmin", "min", "minimum", whole=True)
    table.extras["max_ns"] = times("kmax", "max", "maximum", whole=True)
    if header.has("nvtxrange"):
        scan.found.warn("nvtx_kern_sum lists a launch once for each range around it; select one range")
    scan.found.add(table.take(np.array([kind == "kernels" for kind in kinds])))
    _warn_of_cut_names(scan, header)


def _warn_of_cut_names(scan: Scan, header: Header) -> None:
    if _is_for_reading(header) and scan.found.tables:
        table = scan.found.tables[-1]
        if any(name.endswith(("\u2026", "...")) for name in table.kernels()[1]):
            scan.found.warn(
                "nsys cut long kernel names, so different kernels can look alike; use --format csv"
            )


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
