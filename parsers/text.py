"""Finds the tables in a text file, and hands each to the reader for its layout."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from profcollect.parsers.errors import DeviceFileError, ParseError, ProfilerError, UnknownFormatError
from profcollect.parsers.failures import explain_log
from profcollect.parsers.formats import (
    ncu_text,
    nvprof,
    oclgrind,
    rocprof_reports,
    rocprof_summaries,
    rocprof_text,
)
from profcollect.parsers.formats.ncu import tables as ncu_csv
from profcollect.parsers.formats.nsys import tables as nsys_text
from profcollect.parsers.formats.rocprof import dispatches as rocprof_dispatches
from profcollect.parsers.formats.rocprof_agents import is_agents
from profcollect.parsers.header import Header
from profcollect.parsers.lines import Lines
from profcollect.parsers.numerals import AmbiguousNumberError, Numerals, Style
from profcollect.parsers.scan import Scan
from profcollect.parsers.source import was_cut
from profcollect.parsers.table import Contents


class Layout(NamedTuple):
    profiler: str
    claims: Callable[[Header], bool]
    read: Callable[[Scan, Header], None]


_TOP_KERNELS = Layout("rocprof", rocprof_reports.is_top_kernels, rocprof_reports.read_top_kernels)
_LAYOUTS = (
    Layout("ncu", ncu_csv.is_long, ncu_csv.read_long),
    Layout("ncu", ncu_csv.is_wide, ncu_csv.read_wide),
    Layout("ncu", ncu_csv.is_transposed, ncu_csv.read_transposed),
    Layout("nsys", nsys_text.is_trace, nsys_text.read_trace),
    Layout("nsys", nsys_text.is_launch_trace, nsys_text.read_launch_trace),
    Layout("nsys", nsys_text.is_host_trace, nsys_text.read_host_trace),
    Layout("nvprof", nvprof.is_summary, nvprof.read_summary),
    Layout("nvprof", nvprof.is_trace, nvprof.read_trace),
    Layout("nvprof", nvprof.is_counters, nvprof.read_counters),
    Layout("nvprof", nvprof.is_launch_counters, nvprof.read_launch_counters),
    Layout("rocprof", rocprof_dispatches.is_dispatches, rocprof_dispatches.read_dispatches),
    Layout("rocprof", rocprof_summaries.is_summary, rocprof_summaries.read_summary),
    Layout("rocprof", rocprof_summaries.is_activity_trace, rocprof_summaries.read_activity_trace),
    Layout("rocprof", rocprof_reports.is_domain_summary, rocprof_reports.read_domain_summary),
    _TOP_KERNELS,
    Layout("nsys", nsys_text.is_summary, nsys_text.read_summary),
)
# Spares most lines of a program's output the cost of being split as a header.
_MAYBE_HEADER = re.compile(r"name|kernel|operation|range|timestamp|^\W*id\W", re.IGNORECASE)
_SUPPORTED = "ncu, nsys, nvprof, rocprof or Oclgrind"


def _layout_of(line: str) -> tuple[Layout, Header] | None:
    if not _MAYBE_HEADER.search(line):
        return None
    if boxed := rocprof_reports.box_header(line):
        return _TOP_KERNELS, boxed
    header = Header.of(line)
    for layout in _LAYOUTS:
        aligned = layout.profiler in ("nsys", "nvprof")
        if (header.delimiter or aligned) and layout.claims(header):
            return layout, header
    return None


def _starts_table(line: str) -> bool:
    return _layout_of(line) is not None


def read_text(file: IO[bytes], name: str, path: Path | None, decimal: str | None) -> Contents:
    numerals = Numerals(decimal)
    try:
        while True:
            found = _read_once(file, Contents(name, path), numerals)
            if not numerals.needs_rereading():
                return found
    except AmbiguousNumberError as error:
        line = _line_of(str(error), Lines(file, name))
        raise ParseError(
            f"{name}, line {line}: {error} is ambiguous, since the file does not show whether its mark is a "
            "decimal point or groups thousands. Say which mark is the decimal one with --decimal (in Python, "
            "decimal=)."
        ) from None


def _line_of(cell: str, lines: Lines) -> int:
    """Cells are converted in batches, long after their lines were read, so the line is looked for anew."""
    alone = re.compile(rf"(?<![\w.]){re.escape(cell)}(?![\d.])")
    return next((lines.number for line in lines if alone.search(line)), lines.number)


def _read_once(file: IO[bytes], found: Contents, numerals: Numerals) -> Contents:
    scan = Scan(found, Lines(file, found.name), numerals, _starts_table)
    first = ""
    for line in scan.lines:
        first = first or line.strip()
        _read_from(scan, line)
    if not found.tables and not found.tallies:
        _explain_nothing(scan, first)
    if was_cut(file):
        found.lacks_launches("the gzip archive is truncated; the rows before the cut were read")
    if numerals.regrouped:
        raise ParseError(
            f"{found.name}: the profiler groups no digits, so {numerals.regrouped} may be a fraction whose "
            "decimal point a spreadsheet took for grouping; parse the original, or pass --decimal , if it is "
            "a whole number"
        )
    scan.finish()
    return found


def _read_from(scan: Scan, line: str) -> None:
    """Read the table that this line opens, if it opens one."""
    before = len(scan.found.tables), len(scan.found.tallies)
    if not rocprof_text.DISPATCH.search(line) and (claimed := _layout_of(line)):
        (profiler, claims, read), header = claimed
        if profiler == "nsys" and not (nsys_text.align(scan, header) and claims(header)):
            return
        scan.numerals.style = Style.PLAIN
        read(scan, header)
        scan.headers += profiler != "ncu" or not ncu_csv.is_transposed(header)
    elif opener := oclgrind.OPENER.search(line):
        profiler = "oclgrind"
        oclgrind.read(scan, opener)
        scan.headers += 1
    elif opener := ncu_text.opener(line):
        profiler = "ncu"
        ncu_text.read(scan, opener)
    elif rocprof_text.DISPATCH.search(line):
        profiler = "rocprof"
        rocprof_text.read(scan)
    else:
        if ncu_text.SECTION.match(line):
            scan.found.lacks_launches("a section of ncu's has no line that names its kernel, and is left out")
        scan.note(line)
        return
    scan.close_table(of_kernels=len(scan.found.tables) > before[0] or len(scan.found.tallies) == before[1])
    if before != (len(scan.found.tables), len(scan.found.tallies)):
        scan.found.profilers.add(profiler)


def _explain_nothing(scan: Scan, first: str) -> None:
    name = scan.found.name
    if diagnosis := explain_log("\n".join(scan.complaints)):
        raise ProfilerError(f"{name}: no kernel data. The profiler said: {diagnosis[1]}", diagnosis[0])
    if scan.complaints:
        raise ProfilerError(f"{name}: no kernel data. The profiler said: {next(iter(scan.complaints))}")
    if scan.headers:
        scan.finish()
        if not scan.found.warnings:
            raise ProfilerError(f"{name}: the table has a header but no rows, so no kernel", "no_kernels")
        raise ParseError(f"{scan.found.warnings[0]}; no whole row is left")
    if not first:
        raise UnknownFormatError(f"{name}: the file is empty")
    if is_agents(Header.of(first)):
        raise DeviceFileError(f"{name}: describes the GPU and holds no kernel; parse its folder")
    if scan.found.warnings:
        raise ParseError(scan.found.warnings[0])
    if scan.ncu_launches:
        raise UnknownFormatError(
            f"{name}: holds ncu's progress but no results; parse the report that --export wrote, if any"
        )
    # The file's own text is never quoted: it may be a secret.
    if first.startswith(("{", "[{")) or first == "[":
        raise UnknownFormatError(f"{name}: JSON, but not that of nsys or rocprofv3")
    if first.lower().startswith(("<!doctype html", "<html", "<table")):
        raise UnknownFormatError(f"{name}: HTML, which is not read; have the profiler write CSV")
    if first.startswith("version https://git-lfs"):
        raise UnknownFormatError(f"{name}: a Git LFS pointer; fetch the file itself with `git lfs pull`")
    raise UnknownFormatError(f"{name}: found no output of {_SUPPORTED}")
