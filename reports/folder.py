"""Writes the report folder: the page, the cases, each table and each chart.

Either all files are written or none is, and a file that the user added or edited is never overwritten.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from profcollect.atomic import replace_files
from profcollect.errors import FolderError
from profcollect.reports.chart_drawing import chart_files
from profcollect.reports.exports import tidy_csv
from profcollect.reports.page import page_charts, render_page
from profcollect.reports.report import Report
from profcollect.results.folder import LEDGER
from profcollect.text import counted, csv_text, utf8

PAGE = "index.html"

# The list of written files may come from someone else's folder, so only names of this form are trusted.
_OUR_NAME = re.compile(r"((tables|charts)/)?[a-z0-9_][a-z0-9_-]*(\.[a-z]+)+")


@dataclass(frozen=True, slots=True)
class Written:
    paths: dict[str, Path]
    """Where each file went. It gets another name if one of the user's files has its own."""
    warnings: list[str]


def write_report(
    report: Report, folder: Path, kinds: Sequence[str] = ("svg",), extra: Mapping[str, bytes] | None = None
) -> Written:
    """`kinds` are the chart formats: svg, png, json. `extra` holds further files by name."""
    charts = page_charts(report)
    page, no_charts = render_page(report, charts)
    files = {
        PAGE: utf8(page),
        "cases.csv": utf8(tidy_csv(report.data, report.data.cases)),
    }
    for table in report.tables():
        files[f"tables/{table.name}.csv"] = utf8(csv_text(table.unrounded()))
    drawn, no_images = chart_files(charts, kinds)
    files |= {f"charts/{name}": content for name, content in drawn.items()}
    written = write_files(folder, files | dict(extra or {}))
    lost = f"{counted(len(charts) * len(kinds) - len(drawn), 'chart image')} not written"
    if no_charts:
        written.warnings.append(
            f"{f'{lost}, and ' * bool(no_images)}the page has no charts, since {no_charts}"
        )
    elif no_images:
        written.warnings.append(
            f"{lost}, since {no_images}. The page has the charts, with a menu to save each"
        )
    if (total := len(report.charts())) > len(charts):
        written.warnings.append(
            f"drew the first {len(charts):,} of {total:,} charts; narrow the report with `where` or `metrics`"
        )
    return written


def write_files(folder: Path, files: Mapping[str, bytes]) -> Written:
    """Writes `files`, and removes an earlier report's other files unless they were edited."""
    try:
        return _write(folder, files)
    except OSError as error:
        raise _unwritable(f"{error.filename or folder}: {error.strerror}") from None


def _unwritable(cause: str) -> FolderError:
    return FolderError(f"cannot write the report: {cause}; choose a folder with --out")


def refuse_link(path: Path) -> None:
    """Someone else's run folder could hold a link that points anywhere."""
    if path.is_symlink():
        raise _unwritable(f"{path} is a link")


def _write(folder: Path, files: Mapping[str, bytes]) -> Written:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("tables", "charts", LEDGER):
        refuse_link(folder / name)
    ours = _unchanged(folder)
    places = {name: _free_place(folder, name, ours) for name in files}
    contents = {places[name]: content for name, content in files.items()}
    new = {place: _digest(content) for place, content in contents.items()}
    changed = {folder / place: contents[place] for place in new if ours.get(place) != new[place]}
    for path in changed:
        path.parent.mkdir(parents=True, exist_ok=True)
    # List the old and the new checksums first, so that both are recognised after an interruption.
    replace_files({folder / LEDGER: _file_list([*ours.items(), *new.items()]), **changed})
    for name in ours.keys() - new.keys():
        (folder / name).unlink(missing_ok=True)
    replace_files({folder / LEDGER: _file_list(list(new.items()))})
    warnings = [
        f"kept {folder / name}, which was edited or not written by a report; the new file is {place}"
        for name, place in places.items()
        if place != name
    ]
    return Written({name: folder / place for name, place in places.items()}, warnings)


def _free_place(folder: Path, name: str, ours: Mapping[str, str]) -> str:
    stem, _, suffix = name.partition(".")
    candidates = chain([name], (f"{stem}--new{number}.{suffix}" for number in count(1)))
    return next(place for place in candidates if place in ours or not os.path.lexists(folder / place))


def _unchanged(folder: Path) -> dict[str, str]:
    """The files that an earlier report wrote and nobody has edited since, with their checksums."""
    if not (folder / LEDGER).is_file():
        return {}
    try:
        entries = [(str(name), str(digest)) for name, digest in json.loads((folder / LEDGER).read_bytes())]
    except (ValueError, TypeError, RecursionError):
        return {}
    return {
        name: digest
        for name, digest in entries
        if _OUR_NAME.fullmatch(name)
        and (path := folder / name).is_file()
        and not path.is_symlink()
        and _digest(path.read_bytes()) == digest
    }


def _file_list(entries: list[tuple[str, str]]) -> bytes:
    return json.dumps(entries, indent=0).encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
