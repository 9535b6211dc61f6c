"""Tells a database, a vendor's report and text apart by their first bytes, and hands each to its reader."""

import tempfile
from pathlib import Path
from typing import IO, Any

from .contents import Contents
from .errors import ParseError, UnknownFormatError
from .readers import database, native, nsys_sqlite, rocpd
from .source import head, on_disk, opened
from .text import read_text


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
    if start.startswith(b"PK\3\4"):
        raise UnknownFormatError(f"{name}: a zip archive or a workbook; unpack it, or save the sheet as CSV")
    return read_text(file, name, path, decimal)


def _read_database(path: Path, found: Contents, summary: bool) -> Contents:
    with database.open_database(path, found.name) as opened_database:
        for profiler, reader in (("rocprof", rocpd), ("nsys", nsys_sqlite)):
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
