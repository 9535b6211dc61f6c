"""From a file, a folder or a stream to a profile."""

import os
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np

from profcollect.parsers.detect import read_file
from profcollect.parsers.errors import ParseError
from profcollect.parsers.folder import read_folder
from profcollect.parsers.merge import merge_activities, merge_tables, missing_launches
from profcollect.parsers.profile import Profile
from profcollect.parsers.table import DATABASE, Contents, Table

Source = str | os.PathLike[str] | IO[str] | IO[bytes]


def parse(source: Source, *, summary: bool = False, decimal: str | None = None) -> Profile:
    """Read a profiler's output from a file, a folder, an open file, or stdin given as `-`.

    `summary=True` equals `parse(source).summary()`, and lets a database do the adding up. `decimal`,
    `.` or `,`, settles numbers such as 1.234 in a file that does not show which it uses.
    Raises `ParseError`, or its subclass `ProfilerError` where the file holds only a profiler's complaint.
    """
    if decimal not in (None, ".", ","):
        raise ParseError(f"the decimal mark is '.' or ',', not {decimal!r}")
    # Overflow and 0/0 from a file's values become missing values, and are not for printing.
    with np.errstate(all="ignore"):
        name, files, warnings = _read(source, decimal, summary)
        profilers = sorted(set().union(*(found.profilers for found in files)))
        if len(profilers) > 1:
            raise ParseError(f"{name}: holds the output of {' and '.join(profilers)}; parse each on its own")
        table = merge_tables([table for found in files for table in found.tables], profilers[0], warnings)
        warnings += _doubts(name, table, files)
        api_calls = merge_activities(files, "api_calls")
        incomplete = [reason for found in files for reason in found.incomplete]
        is_printed_trace = len(table) and table.layout != DATABASE and not table.raw
        if is_printed_trace and (missing := missing_launches(table.calls().sum(), api_calls)):
            incomplete.append(f"{name}: {missing}")
        profile = Profile(
            profilers[0],
            table,
            list(dict.fromkeys([*warnings, *incomplete])),
            copies=merge_activities(files, "copies"),
            api_calls=api_calls,
            nvtx_ranges=merge_activities(files, "nvtx_ranges"),
            incomplete=incomplete,
        )
    return profile.summary() if summary else profile


def _read(source: Source, decimal: str | None, summary: bool) -> tuple[str, list[Contents], list[str]]:
    file: Path | IO[Any]
    if source == "-":
        if sys.stdin is None:
            raise ParseError("stdin: it is closed")
        name, file = "stdin", getattr(sys.stdin, "buffer", sys.stdin)
    elif isinstance(source, str | os.PathLike):
        name, file = os.fspath(source), Path(source)
        if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            return name, *read_folder(file, decimal)
    else:
        name, file = str(getattr(source, "name", "the stream")), source
    found = read_file(file, name, decimal, summary)
    return name, [found], list(found.warnings)


def _doubts(name: str, table: Table, files: list[Contents]) -> list[str]:
    """What the figures may not show."""
    doubts = []
    said = " ".join(warning for found in files for warning in found.warnings)
    if not len(table) and "no CUDA kernel" not in said:
        doubts.append("there is no kernel here, only copies, API calls or ranges")
    return [f"{name}: {doubt}" for doubt in doubts]
