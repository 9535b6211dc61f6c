"""Tells databases, reports, JSON and text apart by their first bytes, and hands each to its reader."""

import re
import tempfile
from pathlib import Path
from typing import IO, Any

from profcollect.parsers.errors import ParseError, UnknownFormatError
from profcollect.parsers.formats import database, native, nsys_json
from profcollect.parsers.formats.nsys import sqlite
from profcollect.parsers.formats.rocprof import json, rocpd
from profcollect.parsers.json_stream import TRUNCATED
from profcollect.parsers.lines import encoding_of
from profcollect.parsers.source import head, on_disk, opened
from profcollect.parsers.table import Contents
from profcollect.parsers.text import read_text

_LOOK_AHEAD = 1 << 16  # Bytes in which JSON must begin; nsys prints a few lines before it.
_CHROME_TRACE = re.compile(r'\s*\{.*"traceEvents"', re.DOTALL)
_NOT_READ = {
    b"PK\3\4": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xfd7zXZ\0": "an xz archive; unpack it",
    b"\x28\xb5\x2f\xfd": "a zstd archive; unpack it",
    b"\x7fELF": "a program, not its profile; run it under a profiler first",
}


def read_file(source: Path | IO[Any], name: str, decimal: str | None, summary: bool) -> Contents:
    try:
        with opened(source) as file:
            return _read(file, source, name, decimal, summary)
    except OSError as error:
        raise ParseError(f"{name}: {error.strerror or error}") from None


def _read(file: IO[bytes], source: Path | IO[Any], name: str, decimal: str | None, summary: bool) -> Contents:
    start = head(file, 64)
    path = source if isinstance(source, Path) else None
    if start.startswith(database.MAGIC):
        with on_disk(file, source, "") as copy:
            return _read_database(copy, Contents(name, path), summary)
    if start.startswith((native.NCU_MAGIC, native.NSYS_MAGIC)):
        ncu = start.startswith(native.NCU_MAGIC)
        suffix = ".ncu-rep" if ncu else ".qdrep" if name.endswith(".qdrep") else ".nsys-rep"
        with (
            on_disk(file, source, suffix) as report,
            tempfile.TemporaryDirectory(prefix="profcollect-") as folder,
        ):
            converted = (native.convert_ncu if ncu else native.convert_nsys)(report, Path(folder), name)
            return read_file(converted, name, ".", summary)
    if name.endswith(".qdstrm"):
        raise ParseError(
            f"{name}: a raw nsys stream; convert it with `QdstrmImporter -i` of the same version"
        )
    for magic, what in _NOT_READ.items():
        if start.startswith(magic):
            raise UnknownFormatError(f"{name}: {what}")
    return _read_json(file, Contents(name, path), decimal, summary) or read_text(file, name, path, decimal)


def _read_json(file: IO[bytes], found: Contents, decimal: str | None, summary: bool) -> Contents | None:
    """None for a file that is no JSON of a profiler's."""
    start = head(file, _LOOK_AHEAD).decode(encoding_of(file), "replace")
    if json.START.match(start):
        json.read(file, found)
        return found
    if _CHROME_TRACE.match(start):
        raise UnknownFormatError(f"{found.name}: a Chrome trace, which is not read; use the profiler's CSV")
    is_export = nsys_json.EXPORT.match(start)
    if not is_export and not nsys_json.STATS.search(start):
        return None
    with tempfile.TemporaryDirectory(prefix="profcollect-") as folder:
        converted = Path(folder, "converted")
        if is_export:
            nsys_json.write_database(file, found, converted)
            return _read_database(converted, found, summary)
        is_whole = nsys_json.write_csv(file, found.name, converted)
        with converted.open("rb") as text:
            found = read_text(text, found.name, found.path, decimal)
    if not is_whole:
        found.lacks_launches(TRUNCATED)
    return found


def _read_database(path: Path, found: Contents, summary: bool) -> Contents:
    with database.open_database(path, found.name) as opened_database:
        for profiler, reader in (("rocprof", rocpd), ("nsys", sqlite)):
            if reader.claims(opened_database):
                found.profilers.add(profiler)
                reader.read(opened_database, found, summary)
                return found
        if "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL" in opened_database.tables:
            raise ParseError(
                f"{found.name}: parse the output of `nvprof --import-profile FILE --csv` instead"
            )
        if "KERN" in opened_database.tables:
            raise UnknownFormatError(
                f"{found.name}: rocprof v1's working database; parse the CSV of this name"
            )
    raise UnknownFormatError(f"{found.name}: an SQLite database, but neither an nsys export nor rocpd")
