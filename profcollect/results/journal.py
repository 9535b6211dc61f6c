"""Append-only JSON Lines journals, one per writer, and the state that they add up to.

The entries' fields are the stored format: add fields with defaults, and rename none.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Discriminator, TypeAdapter, ValidationError

from profcollect.atomic import replace_files
from profcollect.model import Device, Pass
from profcollect.parsers.derived import without_derived

SETTINGS = "settings"
"""The entry of `Begin.keys` that holds the case's `Case.settings` at that time."""
_LINE_COUNT = ".lines"


@dataclass(slots=True)
class Begin:
    """A writer starts on a case. It records the passes' inputs, and which earlier results still hold."""

    type: Literal["begin"]
    case: str
    keys: dict[str, str]
    """For each pass by name, a digest of the spec's settings and the device that it depends on."""
    inputs: str = ""
    """The id of a snapshot of the files and the environment."""
    keep: dict[str, int] = field(default_factory=dict)
    """By the name of a pass, how many of its earlier results still hold."""
    device: Device | None = None
    device_id: str | None = None
    preparations: list[str] = field(default_factory=list)
    cpu: str = ""
    """The host's CPU, where the spec names no device. It replaces `device` if no pass used the GPU."""


@dataclass(slots=True)
class Done:
    """Marks a case as complete, where no pass with `last` set does."""

    type: Literal["done"]
    case: str


@dataclass(slots=True)
class Note:
    """Something about the whole run: a warning, a tool's version, or why a profiler was dropped."""

    type: Literal["note"]
    kind: Literal["warning", "tool", "dropped"]
    text: str
    subject: str = ""


@dataclass(slots=True)
class Watched:
    """The state of the run's input files, as one process last saw it. Stored in a `.watched` file."""

    current: list[str]
    """The ids of the snapshots that still match the files."""
    outputs: dict[str, str]
    """The files that cases write, each with its size and time."""
    products: list[str]
    """The files that setups and builds write outside {build_dir}."""
    is_final: bool
    """No pass has run since this was written."""


Entry = Begin | Pass | Done | Note


@cache
def _adapter() -> TypeAdapter[Entry]:
    return TypeAdapter(Annotated[Entry, Discriminator("type")])


@cache
def _writer(kind: type) -> Callable[..., bytes]:
    """One entry type's serialiser, which is twice as fast as the union's."""
    return TypeAdapter(kind).serializer.to_json


def _line(entry: Entry) -> bytes:
    if isinstance(entry, Pass) and entry.kernels:
        entry = _as_measured(entry)
    kind: type = type(entry)
    return _writer(kind)(entry, exclude_defaults=True) + b"\n"


def _as_measured(result: Pass) -> Pass:
    parts = {key: _as_measured(part) for key, part in result.parts.items()}
    return replace(result, kernels=[without_derived(record) for record in result.kernels], parts=parts)


class Journal:
    """A new file that this writer alone appends to. What `append` has returned from survives kill -9.

    A file beside it holds the least number of lines that it has, so that a reader can tell a journal that
    was deleted or cut short from one whose writer was interrupted.
    """

    def __init__(self, path: Path, flags: int = os.O_CREAT | os.O_EXCL) -> None:
        self.path, self._lines = path, 0
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o666)

    @classmethod
    def discarding(cls) -> "Journal":
        return cls(Path(os.devnull), 0)

    def append(self, *entries: Entry) -> None:
        data = b"".join([_line(entry) for entry in entries])
        try:
            while data:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        self._lines += len(entries)
        if self._lines == len(entries):  # the writer may be killed before it closes the file
            self._store_line_count()

    def close(self) -> None:
        os.close(self._file)
        self._store_line_count()

    def _store_line_count(self) -> None:
        if self._lines and self.path != Path(os.devnull):
            with suppress(OSError):  # on a full disk, the journal's own error is the one to report
                replace_files({self.path.with_suffix(_LINE_COUNT): b"%d\n" % self._lines})


@dataclass(slots=True)
class CaseState:
    """A case's current passes, by name. Results that were superseded are removed."""

    begin: Begin | None = None
    passes: dict[str, list[Pass]] = field(default_factory=dict)
    done: bool = False

    def apply(self, entry: Begin | Pass | Done) -> None:
        if isinstance(entry, Begin):
            kept = {name: self.passes.get(name, [])[:count] for name, count in entry.keep.items()}
            self.passes = {name: results for name, results in kept.items() if results}
            self.begin, self.done = entry, False
        elif isinstance(entry, Pass):
            # Replacing by index means that no sample counts twice, whatever wrote it.
            results = self.passes.setdefault(entry.name, [])
            del results[entry.index :]
            results.append(entry)
            self.done = entry.last
        else:
            self.done = True

    def is_of(self, settings: str | None) -> bool:
        """Whether the results are for these settings. After an edit, false until the case is run again."""
        return self.begin is None or self.begin.keys.get(SETTINGS, settings) == settings

    def results(self) -> Iterator[Pass]:
        return (result for results in self.passes.values() for result in results)


@dataclass
class RunState:
    """What all the journals of a run add up to."""

    cases: dict[str, CaseState] = field(default_factory=dict)
    """By the id of a case, a setup or a build."""
    notes: list[Note] = field(default_factory=list)
    """Tool versions from every attempt, and the other notes of the last."""
    damage: list[str] = field(default_factory=list)
    current: set[str] | None = None
    """The snapshots that still held at the last attempt; None for a run that has none."""

    def is_current(self, begin: Begin | None) -> bool:
        return begin is None or self.current is None or begin.inputs in self.current

    def snapshots(self) -> set[str]:
        return {case.begin.inputs for case in self.cases.values() if case.begin}

    def case(self, identity: str) -> CaseState:
        if (state := self.cases.get(identity)) is None:
            state = self.cases[identity] = CaseState()
        return state

    def start_attempt(self) -> None:
        self.notes = [note for note in self.notes if note.kind == "tool"]


def read_journals(attempt: Path, state: RunState) -> None:
    """Add an attempt's journals to the state. A torn last line is dropped; other damage is reported."""
    load, advice = _adapter().validator.validate_json, "--resume measures what is missing"
    written = _line_counts(attempt)  # before the journals, which may still be growing
    for path in sorted({*written, *filter(Path.is_file, attempt.glob("*.jsonl"))}):
        if not path.is_file():
            state.damage.append(f"{path}: the run is damaged, as this journal is gone; {advice}")
            continue
        damaged, number = list[int](), 0
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    entry = load(line)
                    if isinstance(entry, Pass) and (entry.rows or entry.role == "prepare"):
                        _migrate(entry)
                except ValueError:  # pydantic's error is one
                    if line.endswith(b"\n") and line.strip():
                        damaged.append(number)
                    continue
                if isinstance(entry, Note):
                    state.notes.append(entry)
                    continue
                case = state.case(entry.case)
                # If an earlier sample's line was lost, the case is incomplete whatever this pass says.
                gap = isinstance(entry, Pass) and entry.index > len(case.passes.get(entry.name, ()))
                case.apply(entry)
                if gap and isinstance(entry, Pass):
                    case.done = False
        if damaged:
            more = f" and {len(damaged) - 1} more" if len(damaged) > 1 else ""
            state.damage.append(f"{path}:{damaged[0]}{more}: damaged and left out; {advice}")
        elif number < written.get(path, 0):
            state.damage.append(
                f"{path}: damaged, with {number:,} of its {written[path]:,} lines left; {advice}"
            )


def _line_counts(attempt: Path) -> dict[Path, int]:
    counts = {}
    for path in filter(Path.is_file, attempt.glob(f"*{_LINE_COUNT}")):
        with suppress(OSError, ValueError):
            counts[path.with_suffix(".jsonl")] = int(path.read_bytes())
    return counts


def _migrate(result: Pass) -> None:
    """Move what release 0.1.0 kept under special keys of `sources` and `files` to the fields for it."""
    for key in [key for key in result.sources if key.startswith("bound:")]:
        result.bounds[key.removeprefix("bound:")] = float(result.sources.pop(key))
    if result.role == "prepare" and result.sources:
        result.code_digest = result.sources.pop("inputs", None)
        result.left_daemons = bool(result.sources.pop("daemons", ""))
        for key in [key for key in result.files if key.startswith("made:")]:
            result.build_dir_files[key.removeprefix("made:")] = result.files.pop(key)


class Follower:
    """Reads what the writers of one attempt have added since it last looked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets: dict[Path, int] = {}

    def news(self) -> Iterator[Entry]:
        for path in sorted(self._folder.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._offsets.setdefault(path, 0))
                lines = [line for line in file if line.endswith(b"\n")]
            self._offsets[path] += sum(map(len, lines))
            for line in lines:
                with suppress(ValidationError):  # reported when the run is read whole
                    yield _adapter().validate_json(line)
