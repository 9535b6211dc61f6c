"""Every profiler file in a folder, and an account of the files that are left out."""

import re
from pathlib import Path

from profcollect.parsers.detect import read_file
from profcollect.parsers.errors import DeviceFileError, ParseError, ProfilerError, UnknownFormatError
from profcollect.parsers.merge import run_of
from profcollect.parsers.table import Contents

_NAMED_FILES = 5


def read_folder(folder: Path, decimal: str | None) -> tuple[list[Contents], list[str]]:
    try:
        paths = _files_in(folder)
    except OSError as error:
        raise ParseError(f"{error.filename or folder}: {error.strerror}") from None
    files, foreign = [], []
    failures: dict[str, ParseError] = {}
    for path in paths:
        try:
            files.append(read_file(path, str(path), decimal, summary=False))
        except DeviceFileError:
            continue  # Read along with the files that it describes.
        except UnknownFormatError:
            foreign.append(str(path.relative_to(folder)))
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
    warnings = [warning for found in files for warning in found.warnings]
    runs = {run_of(found.name) for found in files if found.tables}
    for name, failure in failures.items():
        warnings.append(f"{failure} (this file was left out)")
        if _had_launches(failure, name, runs):
            files[0].incomplete.append(warnings[-1])
    if foreign:
        more = f" and {len(foreign) - _NAMED_FILES} more" if len(foreign) > _NAMED_FILES else ""
        warnings.append(
            f"{folder}: not read, being no profiler's table: {', '.join(foreign[:_NAMED_FILES])}{more}"
        )
    return files, warnings


def _had_launches(failure: ParseError, name: str, runs: set[str]) -> bool:
    """Not if it is another view of one of the `runs` that were read, or a log of mere warnings."""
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
