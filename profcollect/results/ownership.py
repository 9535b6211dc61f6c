"""Which process is at work on a run. An attempt is claimed by a rename, which is atomic even on NFS."""

import json
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from profcollect.errors import ProfcollectError
from profcollect.results.folder import RunFolder
from profcollect.results.privacy import protect_earlier_passes

_OWNER, _ENDED = "owner.json", "ended.json"
_START_SLACK_SECONDS = 2  # a process's recorded start is no more exact


class Owner(NamedTuple):
    host: str
    pid: int
    since: float
    folder: str
    """Where the run was, so that a copy is not taken for the one being measured."""


def owner_file(folder: RunFolder) -> Path:
    """Present from the start of the last attempt until it ends, or for ever if it was killed."""
    return folder.attempt(folder.last_attempt()) / _OWNER


def owner_of(folder: RunFolder) -> Owner | None:
    return _read(owner_file(folder))


def started_in(folder: RunFolder) -> str | None:
    """Where the run was when its last attempt started."""
    owner = owner_of(folder) or _read(owner_file(folder).with_name(_ENDED))
    return owner.folder if owner else None


def _read(file: Path) -> Owner | None:
    try:
        record = json.loads(file.read_bytes())
        return Owner(str(record["host"]), int(record["pid"]), float(record["since"]), str(record["folder"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def running_pid(folder: RunFolder) -> int | None:
    """The process on this machine that is still at work on the run."""
    owner = owner_of(folder)
    if owner is None or (owner.host, owner.folder) != (platform.node(), str(folder.path.resolve())):
        return None
    import psutil

    try:
        process = psutil.Process(owner.pid)
        is_same = process.create_time() <= owner.since + _START_SLACK_SECONDS  # else the id has been reused
        return process.pid if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    except (psutil.Error, ValueError):
        return None


def claim(folder: RunFolder) -> int:
    """Start an attempt and return its number. Refused while a process on this machine has one."""
    last = folder.last_attempt()
    if pid := running_pid(folder):
        raise ProfcollectError(f"{folder.path} is being measured by process {pid}; wait for it, or end it")
    staging = folder.path / "attempts" / f".{os.urandom(8).hex()}"
    staging.mkdir(parents=True)
    owner = Owner(platform.node(), os.getpid(), time.time(), str(folder.path.resolve()))
    try:
        (staging / _OWNER).write_text(json.dumps(owner._asdict()))
        staging.rename(folder.attempt(last + 1))
    except OSError:
        shutil.rmtree(staging, ignore_errors=True)
        if folder.attempt(last + 1).exists():
            raise ProfcollectError(f"another process has just resumed {folder.path}") from None
        raise
    return last + 1


def release(folder: RunFolder, attempt: int) -> None:
    with suppress(OSError):  # left in place, it names a process that has ended
        (folder.attempt(attempt) / _OWNER).rename(folder.attempt(attempt) / _ENDED)


@contextmanager
def writing(results: Path, name: str, resumed: RunFolder | None = None) -> Iterator[tuple[RunFolder, int]]:
    """An attempt at a new run, or at `resumed`. A new run that gets no manifest leaves nothing behind."""
    folder, attempt = resumed, None
    try:
        folder = folder or RunFolder.create(results, name)
        attempt = claim(folder)
        protect_earlier_passes(folder, attempt)
        yield folder, attempt
    except OSError as error:
        advice = "; choose a folder with --results"
        if attempt and folder and folder.exists():
            advice = ". What was measured is kept; --resume goes on from there"
        place = error.filename or (folder.path if folder else results)
        raise ProfcollectError(f"cannot write to {place}: {error.strerror}{advice}") from None
    finally:
        if folder and not (resumed or folder.exists()):
            shutil.rmtree(folder.path, ignore_errors=True)
        elif folder and attempt:
            release(folder, attempt)
