"""One run's folder.

    manifest.json
    attempts/0001/    one per start or resume: owner.json, plan.json and a journal per writer
    inputs/           snapshots of the files and the environment, as digests
    builds/ID/        each build's {build_dir}
    passes/CASE/      each pass's {out_dir}, long logs and native profiler files

Nothing here takes a lock, since these folders live on NFS and Lustre.
"""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from profcollect.atomic import replace_files
from profcollect.errors import ProfcollectError
from profcollect.model import Case
from profcollect.results.entries import Watched
from profcollect.results.journal import Journal, RunState, read_journals
from profcollect.results.manifest import FORMAT_VERSION, Manifest


@cache
def _manifests() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


@cache
def _plans() -> TypeAdapter[list[Case]]:
    return TypeAdapter(Annotated[list[Case], Field(min_length=1)])


@cache
def _watched() -> TypeAdapter[Watched]:
    return TypeAdapter(Watched)


def _modified(path: Path) -> int:
    with suppress(OSError):  # a draft that has been renamed since
        return path.lstat().st_mtime_ns
    return 0


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    @classmethod
    def create(cls, results: Path, name: str) -> "RunFolder":
        parent, stamp = results / name, time.strftime("%Y%m%d-%H%M%S")
        parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = parent / (stamp if number == 1 else f"{stamp}-{number}")
            try:
                path.mkdir()
                break
            except FileExistsError:
                continue
        return cls(path)

    @property
    def id(self) -> str:
        return self.path.name

    def exists(self) -> bool:
        return (self.path / "manifest.json").is_file()

    def manifest(self) -> Manifest:
        path = self.path / "manifest.json"
        text = _read(path)
        try:
            version = json.loads(text)["format_version"]
            if version > FORMAT_VERSION:
                raise ProfcollectError(
                    f"{path} has format version {version}, and this profcollect reads up to "
                    f"{FORMAT_VERSION}; upgrade profcollect"
                )
            return _manifests().validate_json(text)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ProfcollectError(f"{path} is damaged: {_cause(error)}") from None

    def plan(self, manifest: Manifest) -> list[Case]:
        path = self.attempt(manifest.attempt) / "plan.json"
        try:
            cases = _plans().validate_json(_read(path))
            if unknown := {case.target for case in cases} - manifest.targets.keys():
                raise ValueError(f"the manifest has no target '{min(unknown)}'")
            return cases
        except ValueError as error:
            raise ProfcollectError(f"{path} is damaged: {_cause(error)}; --resume writes it anew") from None

    def save(self, manifest: Manifest, cases: list[Case]) -> None:
        """The manifest goes last, so that it always names a plan that is whole."""
        replace_files(
            {self.attempt(manifest.attempt) / "plan.json": _plans().dump_json(cases, exclude_none=True)}
        )
        replace_files({self.path / "manifest.json": _manifests().dump_json(manifest, indent=2)})

    def attempt(self, number: int) -> Path:
        return self.path / "attempts" / f"{number:04}"

    def _attempts(self) -> list[int]:
        return sorted({int(path.name) for path in self.path.glob("attempts/*") if path.name.isdecimal()})

    def last_attempt(self) -> int:
        return max(self._attempts(), default=0)

    def journal(self, attempt: int, writer: str, rank: int = 0) -> Journal:
        """A new journal, read after those of lower rank. Clocks cannot order them, since nodes' differ."""
        return Journal(self.attempt(attempt) / f"{rank:04}-{writer}-{os.urandom(3).hex()}.jsonl")

    def record_jobs(self, attempt: int, jobs: list[str]) -> None:
        record = {"jobs": jobs, "folder": str(self.path.resolve())}
        replace_files({self.attempt(attempt) / "jobs.json": json.dumps(record).encode()})

    def jobs(self) -> list[str]:
        """The last attempt's Slurm jobs, as `ID` or `ID;CLUSTER`. A copied folder has none."""
        try:
            record = json.loads((self.attempt(self.last_attempt()) / "jobs.json").read_bytes())
            jobs = record["jobs"] if record["folder"] == str(self.path.resolve()) else []
            return [job for job in jobs if job.partition(";")[0].isdecimal()]
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return []

    def record_watched(self, attempt: int, writer: str, watched: Watched) -> None:
        replace_files({self.attempt(attempt) / f"{writer}.watched": json.dumps(asdict(watched)).encode()})

    def watched(self) -> tuple[list[Watched], int]:
        """Those of the last attempt that has any, and when it last wrote a file, in nanoseconds."""
        for home in map(self.attempt, reversed(self._attempts())):
            found = []
            for path in home.glob("*.watched"):
                with suppress(ProfcollectError, ValueError):
                    found.append(_watched().validate_json(_read(path)))
            if found:
                return found, max(_modified(path) for path in (home, *home.iterdir()))
        return [], 0

    def state(self) -> RunState:
        state = RunState()
        if watched := self.watched()[0]:
            state.current = {snapshot for each in watched for snapshot in each.current}
        for number in self._attempts():
            state.start_attempt()
            read_journals(sorted(filter(Path.is_file, self.attempt(number).glob("*.jsonl"))), state)
        return state


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device may never end
            raise ProfcollectError(f"cannot read {path}: it is not a plain file")
        return path.read_bytes()
    except OSError as error:
        raise ProfcollectError(f"cannot read {path}: {error.strerror}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


LEDGER = ".profcollect-report.json"
