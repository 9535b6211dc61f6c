"""Choosing old runs, and deleting them."""

import errno
import os
import platform
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from profcollect.errors import ProfcollectError
from profcollect.results.folder import Listed, RunFolder, list_runs, owner_file, owner_of, running_pid
from profcollect.text import suggest

_DAY_SECONDS = 86_400
_RUN_ID = re.compile(r"\d{8}-\d{6}(-\d+)?")
_FIRST_FILES = ("manifest.json", ".gitignore")
_DELETING = ".purged-"

AreActive = Callable[[list[str]], bool | None]
"""Whether any of these Slurm jobs is queued or running; None where Slurm does not answer."""


class Candidate(NamedTuple):
    """A run that the conditions of `purge` select."""

    run: Listed
    attempt: int
    """The run's last attempt when it was selected, so that a later resume is noticed."""
    spared: str | None
    """Why it will not be deleted, if it will not."""

    @property
    def name(self) -> str:
        return _full_name(self.run)


def choose(
    results: Path, names: Sequence[str], keep: int | None, days: float | None, are_active: AreActive
) -> list[Candidate]:
    """The runs that meet every condition given, oldest first. A name is a study, a label or a run."""
    leftovers = {run.folder.path: run for run in _leftovers(results)}
    runs = [run for run in list_runs(results) if run.folder.path not in leftovers]
    runs = sorted([*runs, *leftovers.values()], key=lambda run: (run.started, run.folder.id))
    known = [name for run in runs for name in (_study(run), *_own_names(run))]
    for name in names:
        if name not in known:
            raise ProfcollectError(
                f"'{name}' is not a study, a label or a run in {results}{suggest(name, known)}"
            )
    faults = {run.folder: _not_ours(run.folder, run.folder.path in leftovers) for run in runs}
    newest, counts = set(), Counter[str]()
    for run in reversed(runs):
        # Unreadable and empty runs do not count towards --keep.
        is_whole = not faults[run.folder] and run.folder.path not in leftovers
        if is_whole and counts[_study(run)] < (keep or 0):
            newest.add(run)
            counts[_study(run)] += any(path.lstat().st_size for path in _journals(run))
    chosen = []
    for run in runs:
        is_named = not set(names).isdisjoint(_own_names(run))
        if (names and not is_named and _study(run) not in names) or run in newest:
            continue
        attempt = run.folder.last_attempt()  # read first, so that a resume during the checks is noticed
        if fault := faults[run.folder]:
            chosen.append(Candidate(run, attempt, fault))
        elif days is None or _age_in_days(run) >= days:
            labelled = "it has a label; name it to delete it" if run.label and not is_named else None
            spared = _in_use(run.folder, are_active) or labelled or _private(run.folder)
            chosen.append(Candidate(run, attempt, spared))
    return chosen


def size_of(folder: RunFolder) -> int:
    """In bytes. Links count as themselves, since deleting does not follow them."""
    files = (Path(parent, name) for parent, _, names in os.walk(folder.path) for name in names)
    return sum(file.lstat().st_size for file in files)


def delete(candidate: Candidate) -> None:
    """Needs no free space. Raises ProfcollectError if the run has been resumed since it was chosen."""
    folder = renamed = candidate.run.folder
    resumed = ProfcollectError(f"{folder.path} has just been resumed, so it stays")
    if folder.last_attempt() != candidate.attempt:
        raise resumed
    try:
        # Under another name, a resume cannot start writing into what is half deleted.
        renamed = RunFolder(
            folder.path.rename(folder.path.with_name(_DELETING + folder.id.removeprefix(_DELETING)))
        )
    except OSError as error:
        # On some file systems even a new name takes space.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise ProfcollectError(f"cannot delete {folder.path}: {error.strerror}") from None
    if renamed.last_attempt() != candidate.attempt:
        renamed.path.rename(folder.path)
        raise resumed
    try:
        (renamed.path / "manifest.json").unlink(missing_ok=True)
        shutil.rmtree(renamed.path)
    except OSError as error:
        raise ProfcollectError(f"part of {renamed.path} is left: {error}") from None


def _leftovers(results: Path) -> list[Listed]:
    """What a full disk or an interrupted purge left of runs: folders whose manifest is missing or empty."""
    found = []
    for path in results.glob("*/*"):
        with suppress(OSError):
            inside = {entry.name: entry.lstat().st_size for entry in path.iterdir()}
            is_run = _RUN_ID.fullmatch(path.name) and (
                (path / "attempts").is_dir() or all(name in _FIRST_FILES for name in inside)
            )
            if path.name.startswith(_DELETING) or (is_run and not inside.get("manifest.json")):
                changed = datetime.fromtimestamp(path.lstat().st_mtime, UTC).isoformat()
                found.append(Listed(RunFolder(path), changed, changed, None))
    return found


def _study(run: Listed) -> str:
    return run.folder.path.parent.name


def _full_name(run: Listed) -> str:
    return f"{_study(run)}/{run.folder.id}"


def _own_names(run: Listed) -> list[str]:
    return [run.folder.id, _full_name(run), *([run.label] if run.label else [])]


def _journals(run: Listed) -> Iterator[Path]:
    return (path for home in ("", "commits/*/") for path in run.folder.path.glob(f"{home}attempts/*/*.jsonl"))


def _age_in_days(run: Listed) -> float:
    """Since it was last measured: a run can go on for days after it starts."""
    written = [path.lstat().st_mtime for path in _journals(run)]
    last = max([datetime.fromisoformat(run.updated).timestamp(), *written])
    return (datetime.now(UTC).timestamp() - last) / _DAY_SECONDS


def _not_ours(folder: RunFolder, is_leftovers: bool) -> str | None:
    if folder.path.is_symlink() or folder.path.parent.is_symlink():
        return "it is a link to another place"
    if is_leftovers:
        return None
    try:
        datetime.fromisoformat(folder.manifest().updated)
    except (ProfcollectError, ValueError):
        return "its manifest.json is not one that this profcollect wrote"
    is_ours = folder.last_attempt() or _RUN_ID.fullmatch(folder.id)
    return None if is_ours else "it holds no attempt that profcollect wrote"


def _private(folder: RunFolder) -> str | None:
    is_open = all(os.access(path, os.R_OK) for path in folder.path.glob("passes/*/*/*/"))
    return None if is_open else "it holds another user's private profiler files"


def _in_use(folder: RunFolder, are_active: AreActive) -> str | None:
    if pid := running_pid(folder):
        return f"process {pid} is measuring it"
    if (jobs := folder.jobs()) and (active := are_active(jobs)) is not False:
        return "Slurm is at work on it" if active else "Slurm does not say whether its jobs have ended"
    owner, file = owner_of(folder), owner_file(folder)
    # An owner file is complete before it is renamed into place, so an empty one names no process.
    if file.exists() and file.stat().st_size and not (owner and owner.host == platform.node()):
        return f"another machine may be measuring it; if none is, delete {file}"
    return None
