"""From a file, a folder or a stream to a profile."""

import os
import re
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np

from profcollect.parsers.errors import DeviceFileError, ParseError, ProfilerError, UnknownFormatError
from profcollect.parsers.formats import read_file
from profcollect.parsers.merge import merge_activities, merge_tables, missing_launches, run_of
from profcollect.parsers.profile import Profile
from profcollect.parsers.table import DATABASE, Contents
from profcollect.text import listing

_NAMED_FILES = 5
_RANK = re.compile(r"(?<![a-z])rank[-_.]?(\d{1,7})(?!\d)", re.IGNORECASE)


def parse(
    source: str | os.PathLike[str] | IO[Any], *, summary: bool = False, decimal: str | None = None
) -> Profile:
    """Read a profiler's output from a file, a folder, an open file, or stdin given as `-`.

    `summary=True` equals `parse(source).summary()`, and lets a database do the adding up. `decimal`,
    `.` or `,`, settles numbers such as 1.234 in a file that does not show which it uses.
    Raises `ParseError`, or its subclass `ProfilerError` where the file holds only a profiler's error.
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
        if not len(table) and not any("no CUDA kernel" in warning for warning in warnings):
            warnings.append(f"{name}: there is no kernel here, only copies, API calls or ranges")
        api_calls = merge_activities(files, "api_calls")
        incomplete = [reason for found in files for reason in found.incomplete]
        is_printed_trace = (
            len(table) and table.layout != DATABASE and not table.raw and profilers != ["torch"]
        )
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


def _read(
    source: str | os.PathLike[str] | IO[Any], decimal: str | None, summary: bool
) -> tuple[str, list[Contents], list[str]]:
    file: Path | IO[Any]
    if source == "-":
        if sys.stdin is None:
            raise ParseError("stdin: it is closed")
        name, file = "stdin", getattr(sys.stdin, "buffer", sys.stdin)
    elif isinstance(source, str | os.PathLike):
        name, file = os.fspath(source), Path(source)
        if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            return name, *_read_folder(file, decimal)
    else:
        name, file = str(getattr(source, "name", "the stream")), source
    found = read_file(file, name, decimal, summary)
    return name, [found], list(found.warnings)


def _read_folder(folder: Path, decimal: str | None) -> tuple[list[Contents], list[str]]:
    """Every profiler file in a folder, and warnings that name the files left out."""
    try:
        paths = _files_in(folder)
    except OSError as error:
        raise ParseError(f"{error.filename or folder}: {error.strerror}") from None
    files, unknown = [], []
    failures: dict[str, ParseError] = {}
    for path in paths:
        try:
            files.append(read_file(path, str(path), decimal, summary=False))
        except DeviceFileError:
            continue  # Read along with the files that it describes.
        except UnknownFormatError:
            unknown.append(str(path.relative_to(folder)))
        except ParseError as error:
            failures[str(path)] = error
    if not files:
        errors = list(failures.values())
        explained = [error for error in errors if isinstance(error, ProfilerError)] or errors
        raise (
            explained[0]
            if explained
            else UnknownFormatError(f"{folder}: no profiler's output in this folder")
        )
    for found in files:
        _take_rank_from_name(found, folder)
    warnings = [warning for found in files for warning in found.warnings]
    runs = {run_of(found.name) for found in files if found.tables}
    for name, failure in failures.items():
        warnings.append(f"{failure} (this file was left out)")
        if _had_launches(failure, name, runs):
            files[0].incomplete.append(warnings[-1])
    ranks = {label.rank for found in files for table in found.tables for label in table.labels}
    if len(ranks) < (size := max(found.world_size or 0 for found in files)):
        warnings.append(f"{folder}: has the kernels of only {len(ranks)} of the job's {size} ranks")
    if unknown:
        warnings.append(f"{folder}: not read, being no profiler's table: {listing(unknown, _NAMED_FILES)}")
    return files, warnings


def _take_rank_from_name(found: Contents, folder: Path) -> None:
    """Most profilers do not record the rank, but a file or folder such as `report_rank3` gives it."""
    if named := _RANK.search(os.path.relpath(found.name, folder)):
        for table in found.tables:
            if all(label.rank is None for label in table.labels):
                table.labels = [label._replace(rank=int(named[1])) for label in table.labels]


def _had_launches(failure: ParseError, name: str, runs: set[str]) -> bool:
    """Whether launches were lost with a file: not if it repeats one of the `runs`, or holds only warnings."""
    if not isinstance(failure, ProfilerError) or failure.cause == "bad_report":
        return run_of(name) not in runs
    if failure.cause == "unknown":
        return bool(re.search("ERROR==|Error:|failed", str(failure).removeprefix(name)))
    return failure.cause != "no_kernels"


def _files_in(folder: Path) -> list[Path]:
    """In natural order, and each once: hidden folders hold editors' copies, and links repeat a file."""
    paths = [
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts) and path.is_file()
    ]
    distinct = {path.resolve(): path for path in sorted(paths, key=Path.is_symlink, reverse=True)}
    return sorted((path for path in distinct.values() if not _exported(path)), key=_natural)


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _exported(path: Path) -> bool:
    """Whether this is an nsys report with an up-to-date export beside it, which needs no nsys to read."""
    export = path.with_suffix(".sqlite")
    return (
        path.suffix in (".nsys-rep", ".qdrep")
        and export.exists()
        and export.stat().st_mtime >= path.stat().st_mtime
    )
