"""A run's folder: its manifest, finding it by name, and claiming it for writing.

    manifest.json
    attempts/0001/    one per start or resume: owner.json, plan.json, and each writer's journal and line count
    inputs/           snapshots of the files and the environment, as digests
    builds/ID/        each build's {build_dir}
    passes/CASE/      each pass's {out_dir}, long logs and native profiler files
    commits/NAME/     in a run of several commits: a whole run for each, in place of all but the manifest

Nothing here takes a lock, since these folders live on NFS and Lustre. An attempt is claimed by a rename,
which is atomic even there.
"""

import json
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cache
from itertools import count, pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from profcollect.atomic import replace_files
from profcollect.errors import ProfcollectError
from profcollect.model import Case, Commit, Device, SearchInfo, Value
from profcollect.results.journal import Journal, RunState, Watched, read_journals
from profcollect.results.privacy import protect_earlier_passes
from profcollect.spec.values import UNUSABLE_CHARACTER
from profcollect.text import slug, suggest
from profcollect.tools import NoAnswer, ask

FORMAT_VERSION = 1
LEDGER = ".profcollect-report.json"
"""In a report's folder: the list of the files that profcollect wrote there."""
_OWNER, _ENDED = "owner.json", "ended.json"
_START_SLACK_SECONDS = 2  # how exact the system's record of a process's start is


@dataclass
class Options:
    """What the command line changed in the spec."""

    only: list[str] = field(default_factory=list)
    set: list[str] = field(default_factory=list)
    profilers: list[str] = field(default_factory=list)
    repeats: int | None = None
    validate_only: bool = False
    iterations: str | None = None
    search: int | None = None
    compile_only: bool = False

    @property
    def flags(self) -> list[str]:
        """Those that decide how a case is measured, as the command line has them."""
        pairs = [*(("--set", pair) for pair in self.set), *(("--profiler", name) for name in self.profilers)]
        pairs += [("--repeats", str(self.repeats))] * bool(self.repeats)
        return [word for pair in pairs for word in pair] + ["--compile-only"] * self.compile_only

    @property
    def settings(self) -> dict[str, str]:
        """Each NAME=VALUE of --set, by its name."""
        return {pair.partition("=")[0].strip(): pair for pair in self.set}


@dataclass
class TargetInfo:
    """What planning found out about a target on the machine that ran it."""

    device: Device | None = None
    facts: dict[str, Value] = field(default_factory=dict)
    """Built-in names such as `gpu` and `cuda_arch`, for formulas that are computed on reading."""
    skipped: str | None = None
    profilers: list[str] = field(default_factory=list)


@dataclass
class Manifest:
    """What a run is: the spec as it was run, and the machine that ran it."""

    format_version: int
    name: str
    spec_file: str
    spec: str
    started: str
    """ISO 8601 in UTC, as is `updated`."""
    updated: str
    attempt: int = 1
    """Which start of the run wrote this; its folder holds the plan."""
    label: str | None = None
    imported: bool = False
    options: Options = field(default_factory=Options)
    targets: dict[str, TargetInfo] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    warnings: list[str] = field(default_factory=list)
    csv_files: dict[str, str] = field(default_factory=dict)
    """The text of each CSV axis's file, by its name in the spec."""
    search: SearchInfo | None = None
    commits: list[Commit] = field(default_factory=list)


def check_label(label: str | None) -> None:
    if label is not None and not (isinstance(label, str) and label.strip() and label.isprintable()):
        raise ProfcollectError("a label must be one line of text")


def check_storable(*names: object) -> None:
    """A path or an argument may be any bytes, and a run is stored as UTF-8."""
    for text in map(str, names):
        if UNUSABLE_CHARACTER.search(text):
            raise ProfcollectError(f"{text!a} is not UTF-8 text, so a run cannot store it")


def check_new_run(spec: Path, options: Options, results: Path, label: str | None) -> None:
    check_label(label)
    check_storable(spec, results.absolute(), *options.set, *options.only)


@cache
def cpu_name() -> str:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as file:
            return next(line.partition(":")[2].strip() for line in file if line.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()


def describe_machine() -> dict[str, str]:
    return {
        "host": platform.node(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": str(os.cpu_count()),
        "python": platform.python_version(),
    }


def git_commit(folder: Path) -> str | None:
    """The commit of the checkout that holds the spec, with `-dirty` if tracked files differ."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    # Unlike `git describe --dirty`, this leaves the index alone.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = ask(command, 10, cwd=folder).output.splitlines()
    except NoAnswer:
        return None
    head = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    return None if head == "(initial)" else head + "-dirty" * any(line[0] != "#" for line in lines)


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
    """Reads and writes the files of one run."""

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
        self.save_manifest(manifest)

    def save_manifest(self, manifest: Manifest) -> None:
        replace_files({self.path / "manifest.json": _manifests().dump_json(manifest, indent=2)})

    def of_commit(self, commit: Commit) -> "RunFolder":
        return RunFolder(self.path / "commits" / slug(commit.name))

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
        """The `Watched` records of the last attempt that has any, and when it last wrote, in ns."""
        for home in map(self.attempt, reversed(self._attempts())):
            if found := _watched_in(home):
                return found, max(_modified(path) for path in (home, *home.iterdir()))
        return [], 0

    def state(self) -> RunState:
        state, numbers = RunState(), self._attempts()
        state.damage = [
            f"{self.attempt(before + 1)}: the run is damaged, as this attempt is gone; "
            "--resume measures what is missing"
            for before, number in pairwise([0, *numbers])
            if number > before + 1
        ]
        for home in map(self.attempt, numbers):
            state.start_attempt()
            watched = _watched_in(home)
            known = set() if watched else state.snapshots()
            read_journals(home, state)
            if watched:
                state.current = {snapshot for each in watched for snapshot in each.current}
            elif new := state.snapshots() - known:  # no .watched file, but the inputs changed
                state.current = new
        return state


def _watched_in(attempt: Path) -> list[Watched]:
    found = []
    for path in attempt.glob("*.watched"):
        with suppress(ProfcollectError, ValueError):  # pydantic's own parser refuses names that are not UTF-8
            found.append(_watched().validate_python(json.loads(_read(path))))
    return found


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


class Listed(NamedTuple):
    """A run as `list_runs` finds it, without reading its journals."""

    folder: RunFolder
    started: str
    updated: str
    label: str | None
    imported: bool = False


def list_runs(folder: Path, pattern: str = "*/*") -> list[Listed]:
    """Oldest first. An unreadable run is listed too, so that an older one is not mistaken for the latest."""
    runs = []
    for path in folder.glob(f"{pattern}/manifest.json"):
        try:
            data = json.loads(path.read_bytes() if path.is_file() else b"")  # a pipe or a device never ends
            times = str(data["started"]), str(data["updated"])
            label = None if data.get("label") is None else str(data["label"])
            runs.append(Listed(RunFolder(path.parent), *times, label, data.get("imported", False)))
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            changed = datetime.fromtimestamp(path.lstat().st_mtime, UTC).isoformat()
            runs.append(Listed(RunFolder(path.parent), changed, changed, None))
    return sorted(runs, key=lambda run: run.started)


def find_run(run: str | Path | None, results: Path) -> RunFolder:
    """A run by its folder, label, id or spec name; by default the one last written to."""
    if run is not None and RunFolder(Path(run)).exists():
        return RunFolder(Path(run))
    runs = list_runs(results)
    if run is not None:
        name = str(run)
        every = runs
        runs = (
            [found for found in every if found.label == name]
            or [
                found
                for found in every
                if name in (found.folder.id, f"{found.folder.path.parent.name}/{found.folder.id}")
            ]
            or [found for found in every if found.folder.path.parent.name == name]
            or list_runs(Path(run), "*")
            or list_runs(Path(run))
        )
        if not runs:
            names = [text for found in reversed(every) for text in (found.label, found.folder.id) if text]
            raise ProfcollectError(
                f"'{name}' is neither a run's folder nor a label in {results}{suggest(name, names)}"
            )
    if not runs:
        raise ProfcollectError(
            f"no runs in {results}; start one with `profcollect run SPEC`, or give --results"
        )
    return max(runs, key=lambda found: found.updated).folder


class Owner(NamedTuple):
    """The process that is writing to a run."""

    host: str
    pid: int
    since: float
    folder: str
    """The run's path at that time, which tells a copied folder from the one being measured."""


def owner_file(folder: RunFolder) -> Path:
    """Present from the start of the last attempt until it ends, or for ever if it was killed."""
    return folder.attempt(folder.last_attempt()) / _OWNER


def owner_of(folder: RunFolder) -> Owner | None:
    return _read_owner(owner_file(folder))


def started_in(folder: RunFolder) -> str | None:
    """Where the run was when its last attempt started."""
    owner = owner_of(folder) or _read_owner(owner_file(folder).with_name(_ENDED))
    return owner.folder if owner else None


def _read_owner(file: Path) -> Owner | None:
    try:
        record = json.loads(file.read_bytes())
        return Owner(str(record["host"]), int(record["pid"]), float(record["since"]), str(record["folder"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def running_pid(folder: RunFolder) -> int | None:
    """The id of the process on this machine that is still writing to the run, if any."""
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
    with suppress(OSError):  # harmless if it stays, since the process that it names will have ended
        (folder.attempt(attempt) / _OWNER).rename(folder.attempt(attempt) / _ENDED)


@contextmanager
def writing(results: Path, name: str, resumed: RunFolder | None = None) -> Iterator[tuple[RunFolder, int]]:
    """An attempt at a new run, or at `resumed`. A new run that gets no manifest leaves nothing behind."""
    folder, attempt = resumed, None
    try:
        folder = folder or RunFolder.create(results, name)
        attempt = claim(folder)
        protect_earlier_passes(folder.path / "passes", folder.attempt(attempt - 1), folder.attempt(attempt))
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
