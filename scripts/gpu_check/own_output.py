"""The profilers' own figures, read with none of profcollect's parsers, so that a fault in those shows."""

import csv
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from gpu_check.checker import Checker
from profcollect.tools import find_tool

KERNEL = "matmul_"
# Our metric, and the one counter that it must equal.
_COUNTERS = {
    "smsp__inst_executed.sum": ("instructions", 1),
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": ("global_load_transactions", 1),
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": ("global_store_transactions", 1),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("achieved_occupancy", 0.01),
    "gpu__time_duration.sum": ("duration_ns", 1),
    "SQ_INSTS": ("instructions", 1),
    "TCP_TCC_READ_REQ_sum": ("global_load_transactions", 1),
    "TCP_TCC_WRITE_REQ_sum": ("global_store_transactions", 1),
}
_NVPROF_UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}
_TIMESTAMPS = (("Start_Timestamp", "End_Timestamp"), ("BeginNs", "EndNs"))
Launches = dict[str, list[float]]
"""Each metric's value for every launch of the kernel, in order."""


def read(checker: Checker, profiler: str, folder: Path) -> tuple[Launches, str]:
    """The values, and where they come from."""
    if profiler == "nsys":
        return _nsys(checker, folder)
    if profiler == "ncu":
        return _ncu(checker, folder), "ncu --import"
    if profiler.startswith("nvprof"):
        return _nvprof(folder), "its CSV"
    return _rocprof(folder, timed=profiler.endswith("trace")), "its CSV"


def spans(profiler: str, folder: Path, kernel: str) -> list[tuple[int, int]]:
    """When each launch of the kernel began and ended in a trace, in nanoseconds and in order."""
    if profiler == "nsys":
        with closing(sqlite3.connect(next(folder.rglob("*.sqlite")))) as database:
            return database.execute(
                'SELECT k.start, k."end" FROM CUPTI_ACTIVITY_KIND_KERNEL k '
                "JOIN StringIds s ON s.id = k.demangledName WHERE instr(s.value, ?) ORDER BY k.start",
                [kernel],
            ).fetchall()
    found = set()  # a tool may write the same launches to two files
    for path in (path for path in folder.rglob("*") if path.suffix in (".csv", ".log")):
        rows = _table(path.read_text(errors="replace"), '"Duration"', "Kernel_Name", "KernelName")
        for row in rows:
            if kernel not in row.get("Kernel_Name", row.get("KernelName", row.get("Name", ""))):
                continue
            found |= {(int(row[start]), int(row[end])) for start, end in _TIMESTAMPS if row.get(start)}
            if "Duration" in row:  # nvprof, whose first row holds the units
                start, time = (float(row[key]) * _NVPROF_UNITS[rows[0][key]] for key in ("Start", "Duration"))
                found.add((round(start), round(start + time)))
    return sorted(found)


def _table(text: str, *marks: str) -> list[dict[str, str]]:
    lines = text.splitlines()
    start = next((at for at, line in enumerate(lines) if any(mark in line for mark in marks)), len(lines))
    return list(csv.DictReader(lines[start:], restval=""))


def _nsys(checker: Checker, folder: Path) -> tuple[Launches, str]:
    export = next(folder.rglob("*.sqlite"))
    report = ["stats", "--report", "cuda_gpu_trace", "--format", "csv", str(export)]
    printed = checker.command(["env", "LC_ALL=C", str(find_tool("nsys")), *report], 30).output
    if rows := [row for row in _table(printed, "Duration (ns)") if KERNEL in row["Name"]]:
        return {"duration_ns": [float(row["Duration (ns)"]) for row in rows]}, "nsys stats"
    times = [float(end - start) for start, end in spans("nsys", folder, KERNEL)]
    return {"duration_ns": times}, "its SQLite export, since nsys stats gave nothing"


def _ncu(checker: Checker, folder: Path) -> Launches:
    report = next(folder.rglob("*.ncu-rep"))
    options = ["--import", str(report), "--csv", "--page", "raw", "--print-units", "base"]
    page = checker.work / "page.csv"
    page.write_text("")
    checker.command(["env", "LC_ALL=C", str(find_tool("ncu")), *options, "--log-file", str(page)], 30)
    found: Launches = defaultdict(list)
    for row in _table(page.read_text(errors="replace"), '"Kernel Name"'):
        for counter, (metric, scale) in _COUNTERS.items():
            if KERNEL in row["Kernel Name"] and row.get(counter, "")[:1].isdigit():
                found[metric].append(float(row[counter].replace(",", "")) * scale)
    return found


def _nvprof(folder: Path) -> Launches:
    found: Launches = defaultdict(list)
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".csv", ".log")):
        units, *rows = _table(path.read_text(errors="replace"), '"Duration"', '"Kernel"') or [{}]
        for row in rows:
            if KERNEL in row.get("Name", "") and units.get("Duration") in _NVPROF_UNITS:
                found["duration_ns"].append(float(row["Duration"]) * _NVPROF_UNITS[units["Duration"]])
            if KERNEL in row.get("Kernel", "") and row.get("inst_executed"):
                found["instructions"].append(float(row["inst_executed"]))
    return found


def _rocprof(folder: Path, *, timed: bool) -> Launches:
    found: Launches = {}
    for path in sorted(folder.rglob("*.csv")):
        own: Launches = defaultdict(list)
        rows = _table(path.read_text(errors="replace"), "Kernel_Name", "KernelName")
        rows.sort(key=lambda row: float(row.get("Start_Timestamp") or row.get("BeginNs") or 0))
        for row in rows:
            if KERNEL not in row.get("Kernel_Name", row.get("KernelName", "")):
                continue
            values = {row["Counter_Name"]: row["Counter_Value"]} if "Counter_Name" in row else row
            for counter in values.keys() & _COUNTERS.keys():
                own[_COUNTERS[counter][0]].append(float(values[counter]))
            for start, end in _TIMESTAMPS:
                if timed and row.get(start):
                    own["duration_ns"].append(int(row[end]) - int(row[start]))
        found = own | found
    return found
