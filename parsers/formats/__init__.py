"""The registry of file formats, and the code that hands a file to the format that claims it.

To add a format, write a module here that defines `FORMAT`, and add its name to `_REGISTRY`.
"""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from profcollect.parsers.errors import (
    BENCHMARK_KEY,
    BenchmarkFileError,
    ParseError,
    ProfilerError,
    UnknownFormatError,
    explain_log,
)
from profcollect.parsers.formats.database import MAGIC, Database, open_database
from profcollect.parsers.numerals import AmbiguousNumberError, Numerals, Style
from profcollect.parsers.scan import DELIMITERS, Header, Scan
from profcollect.parsers.source import Lines, Source, open_source
from profcollect.parsers.table import Contents

# In the order in which they are asked. nsys's summaries have the least distinctive header.
_REGISTRY = ("ncu", "nvprof", "rocprof", "nsys", "oclgrind", "torch")
_SUPPORTED = "ncu, nsys, nvprof, rocprof, Oclgrind or PyTorch's profiler"
_NOT_READ_YET = {
    "Triton's Proton": re.compile(r'\A\s*\[\s*\{\s*"children"\s*:|"frame"\s*:\s*\{\s*"name"\s*:\s*"ROOT"'),
    "Intel's unitrace": re.compile("=== Device Timing Summary ==="),
}
# Spares most lines of a program's output the cost of being split as a header.
_MAYBE_HEADER = re.compile(r"name|kernel|operation|range|timestamp|^\W*id\W", re.IGNORECASE)
_NOT_READ = {
    b"PK\3\4": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xfd7zXZ\0": "an xz archive; unpack it",
    b"\x28\xb5\x2f\xfd": "a zstd archive; unpack it",
    b"\x7fELF": "a program, not its profile; run it under a profiler first",
}


class FileReader(NamedTuple):
    """Reads a whole file, such as JSON or a vendor's report, which it knows by `Source.start`."""

    claims: Callable[[Source], object]
    read: Callable[[Source], Contents]


class DatabaseReader(NamedTuple):
    """Reads an SQLite file. The last argument of `read` allows it to add up each kernel's launches."""

    claims: Callable[[Database], bool]
    read: Callable[[Database, Contents, bool], None]


class TableReader(NamedTuple):
    """Reads a table anywhere in a text file, which it knows by a header that `_MAYBE_HEADER` matches."""

    claims: Callable[[Header], bool]
    read: Callable[[Scan, Header], None]
    delimiters: Sequence[str] = DELIMITERS


class TextReader(NamedTuple):
    """Reads text without a header, from a first line that it recognises."""

    claims: Callable[[str], re.Match[str] | None]
    read: Callable[[Scan, re.Match[str]], None]


class Format(NamedTuple):
    """The readers of everything that one profiler writes. Most need only one kind."""

    profiler: str
    files: Sequence[FileReader] = ()
    databases: Sequence[DatabaseReader] = ()
    tables: Sequence[TableReader] = ()
    texts: Sequence[TextReader] = ()


@cache
def _formats() -> list[Format]:
    return [import_module(f"{__name__}.{name}").FORMAT for name in _REGISTRY]


def read_file(file: Path | IO[Any], name: str, decimal: str | None = None, summary: bool = False) -> Contents:
    with open_source(file, name, decimal, summary) as source:
        if source.start.startswith(MAGIC):
            with source.on_disk() as path:
                return read_database(path, Contents(name, source.path), summary)
        for known in _formats():
            for reader in known.files:
                if reader.claims(source):
                    found = reader.read(source)
                    found.profilers.add(known.profiler)
                    return found
        for magic, what in _NOT_READ.items():
            if source.start.startswith(magic):
                raise UnknownFormatError(f"{name}: {what}")
        if name.removesuffix(".gz").endswith(".xplane.pb"):
            raise UnknownFormatError(f"{name}: a trace by JAX or XLA, which is not read yet")
        for tool, pattern in _NOT_READ_YET.items():
            if pattern.search(source.start_text):
                raise UnknownFormatError(f"{name}: a profile by {tool}, which is not read yet")
        if BENCHMARK_KEY.search(source.start_text):
            raise BenchmarkFileError(f"{name}: a benchmark library's results; use `profcollect import`")
        return read_text(source)


def convert_report(command: Sequence[str | Path], output: Path, name: str) -> None:
    """Run a tool that reads the report `name` and writes `output`, in that file's otherwise empty folder."""
    # ncu would obey a config.ncu-cfg in its working folder. The C locale keeps numbers plain.
    done = subprocess.run(
        command,
        cwd=output.parent,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    log = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode or not output.exists() or "Exportation error" in log:
        if output.suffix == ".csv" and output.exists():
            log += output.read_text(errors="replace")[:2000]
        cause, said = explain_log(log) or ("bad_report", log.strip()[-300:])
        raise ProfilerError(f"{name}: {Path(command[0]).name} could not read the report: {said}", cause)


def read_database(path: Path, found: Contents, summary: bool) -> Contents:
    with open_database(path, found.name) as database:
        for known in _formats():
            for reader in known.databases:
                if reader.claims(database):
                    found.profilers.add(known.profiler)
                    reader.read(database, found, summary)
                    return found
        if "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL" in database.tables:
            raise ParseError(
                f"{found.name}: parse the output of `nvprof --import-profile FILE --csv` instead"
            )
        if "KERN" in database.tables:
            raise UnknownFormatError(
                f"{found.name}: rocprof v1's working database; parse the CSV of this name"
            )
    raise UnknownFormatError(f"{found.name}: an SQLite database, but neither an nsys export nor rocpd")


def read_text(source: Source) -> Contents:
    """Every table in a text file."""
    numerals = Numerals(source.decimal)
    try:
        while True:
            found = _read_once(source, numerals)
            if not numerals.needs_rereading():
                return found
    except AmbiguousNumberError as error:
        line = _line_of(str(error), source.lines())
        raise ParseError(
            f"{source.name}, line {line}: {error} is ambiguous, since the file does not show whether its "
            "mark is a decimal point or groups thousands. Say which mark is the decimal one with --decimal "
            "(in Python, decimal=)."
        ) from None


def _line_of(cell: str, lines: Lines) -> int:
    """Cells are converted in batches, long after their lines were read, so the line is looked for anew."""
    alone = re.compile(rf"(?<![\w.]){re.escape(cell)}(?![\d.])")
    return next((lines.number for line in lines if alone.search(line)), lines.number)


def _read_once(source: Source, numerals: Numerals) -> Contents:
    found = Contents(source.name, source.path)
    scan = Scan(found, source.lines(), numerals, lambda line: _table_reader(line) is not None)
    first = ""
    for line in scan.lines:
        first = first or line.strip()
        _read_from(scan, line)
    if not found.tables and not found.activities:
        _explain_nothing(scan, first)
    if source.truncated:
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
    found = scan.found
    tables, activities = len(found.tables), len(found.activities)
    if text := _text_reader(line):
        profiler, text_reader, match = text
        text_reader.read(scan, match)
    elif table := _table_reader(line):
        profiler, table_reader, header = table
        scan.numerals.style = Style.PLAIN
        scan.headers += 1
        table_reader.read(scan, header)
    else:
        scan.note(line)
        return
    has_kernels, has_activities = len(found.tables) > tables, len(found.activities) > activities
    scan.close_table(of_kernels=has_kernels or not has_activities)
    if has_kernels or has_activities:
        found.profilers.add(profiler)


def _text_reader(line: str) -> tuple[str, TextReader, re.Match[str]] | None:
    for known in _formats():
        for reader in known.texts:
            if match := reader.claims(line):
                return known.profiler, reader, match
    return None


def _table_reader(line: str) -> tuple[str, TableReader, Header] | None:
    if not _MAYBE_HEADER.search(line):
        return None
    header = Header.of(line)
    for known in _formats():
        for reader in known.tables:
            if header.delimiter in reader.delimiters and reader.claims(header):
                return known.profiler, reader, header
    return None


def _explain_nothing(scan: Scan, first: str) -> NoReturn:
    """Say why a file gave no rows. `first` is its first line that is not blank."""
    name = scan.found.name
    if diagnosis := explain_log("\n".join(scan.problems)):
        raise ProfilerError(f"{name}: no kernel data. The profiler said: {diagnosis[1]}", diagnosis[0])
    if scan.problems:
        raise ProfilerError(f"{name}: no kernel data. The profiler said: {next(iter(scan.problems))}")
    if scan.headers:
        scan.finish()
        if not scan.found.warnings:
            raise ProfilerError(f"{name}: the table has a header but no rows, so no kernel", "no_kernels")
        raise ParseError(f"{scan.found.warnings[0]}; no whole row is left")
    if not first:
        raise UnknownFormatError(f"{name}: the file is empty")
    if scan.found.warnings:
        raise ParseError(scan.found.warnings[0])
    if scan.ncu_launches:
        raise UnknownFormatError(
            f"{name}: holds ncu's progress but no results; parse the report that --export wrote, if any"
        )
    # The file's own text is never quoted: it may be a secret.
    if first.startswith(("{", "[{")) or first == "[":
        raise UnknownFormatError(f"{name}: JSON, but not that of nsys, rocprofv3 or PyTorch's profiler")
    if first.lower().startswith(("<!doctype html", "<html", "<table")):
        raise UnknownFormatError(f"{name}: HTML, which is not read; have the profiler write CSV")
    if first.startswith("version https://git-lfs"):
        raise UnknownFormatError(f"{name}: a Git LFS pointer; fetch the file itself with `git lfs pull`")
    raise UnknownFormatError(f"{name}: found no output of {_SUPPORTED}")
