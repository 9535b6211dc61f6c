"""What the code that runs passes shares: the run's folders and state, a journal, and a process launcher."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from profcollect.model import Pass, Peaks
from profcollect.profilers.base import Profiler, ProfilerFailure
from profcollect.profilers.launcher import Probing
from profcollect.results.journal import Begin, CaseState, Done, Journal, Note, RunState
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.execution import Folders
from profcollect.runner.gpus import SensorWatcher
from profcollect.runner.inputs import Inputs
from profcollect.runner.process import Guardian, Launcher, Stop, interrupt_on_termination

# Failures before any success, after which the fault is taken to lie with the profiler and not the cases.
MAX_FAILURES = 3

Announce = Callable[[Note], None]


class ProfilerStatus:
    def __init__(self, probing: Probing) -> None:
        self._probing = probing
        self._lock = threading.Lock()
        self._unusable: dict[Profiler[Any], str | None] = {}
        self._versions: set[tuple[str, str]] = set()
        self._dropped: set[tuple[str, str | None]] = set()
        self._worked: set[tuple[str, str]] = set()
        self._failures: Counter[tuple[str, str]] = Counter()
        self._spent: dict[str, float] = {}

    def why_unusable(self, profiler: Profiler[Any], announce: Announce) -> str | None:
        """Probes the tool once for each target, whose profiler thereby learns what the tool can do."""
        with self._lock:
            if profiler not in self._unusable:
                try:
                    version = profiler.probe_for_run(self._probing)
                except ProfilerFailure as failure:
                    self._unusable[profiler] = str(failure)
                else:
                    self._unusable[profiler] = None
                    if (profiler.name, version) not in self._versions:
                        self._versions.add((profiler.name, version))
                        announce(Note("note", "tool", version, profiler.name))
            return self._unusable[profiler]

    def is_dropped(self, name: str, target: str) -> bool:
        return (name, None) in self._dropped or (name, target) in self._dropped

    def drop(self, names: Sequence[str], target: str | None, reason: str, announce: Announce) -> None:
        """Stop running these passes for one target, or with None, for all."""
        with self._lock:
            if fresh := [name for name in names if (name, target) not in self._dropped]:
                self._dropped.update((name, target) for name in fresh)
                scope = f" for {target}" if target else ""
                text = f"going on without {' and '.join(fresh)}{scope}: {reason}"
                announce(Note("note", "dropped", text, " ".join(fresh)))

    def succeeded(self, name: str, target: str) -> None:
        self._worked.add((name, target))

    def has_worked(self, name: str, target: str) -> bool:
        return (name, target) in self._worked

    def count_failure(self, name: str, target: str) -> bool:
        """Count a failure; true once there have been too many."""
        self._failures[name, target] += 1
        return self._failures[name, target] >= MAX_FAILURES and not self.has_worked(name, target)

    def spend(self, profiler: Profiler[Any], seconds: float) -> None:
        with self._lock:
            self._spent[profiler.name] = self._spent.get(profiler.name, 0) + seconds

    def seconds_left(self, profiler: Profiler[Any]) -> float | None:
        return None if profiler.budget is None else profiler.budget - self._spent.get(profiler.name, 0)


@dataclass
class Workbench:
    folders: Folders
    attempt: int
    state: RunState
    journal: Journal
    launcher: Launcher
    inputs: Inputs
    profilers: ProfilerStatus
    progress: ProgressListener
    peaks: dict[object, Peaks]
    """Shared by a run's workbenches, so that it measures each device once."""
    is_order_fixed: bool
    device_id: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    """What keeps its processes on its device."""
    prepared: set[str] = field(default_factory=set)
    sensors: SensorWatcher = field(default_factory=SensorWatcher)

    def record(self, state: CaseState, entry: Begin | Pass | Done) -> None:
        self.journal.append(entry)
        state.apply(entry)

    def warn(self, text: str) -> None:
        self.note(Note("note", "warning", text))

    def note(self, note: Note) -> None:
        self.journal.append(note)
        self.state.notes.append(note)
        if note.kind != "tool":
            self.progress.warn(note.text)


class Workshop:
    """Hands out workbenches that share one run, and cleans up after them all."""

    def __init__(
        self, attempt: Attempt, progress: ProgressListener, inputs: Inputs, stack: ExitStack, token: str
    ) -> None:
        self._attempt, self._progress, self._stack, self._token = attempt, progress, stack, token
        self._inputs = inputs
        self._peaks: dict[object, Peaks] = {}
        self.stop = stack.enter_context(closing(Stop()))
        self._profilers = ProfilerStatus(Probing(progress.warn, self.stop.wait))
        self.may_have_daemons = True

    def context(self, writer: str | None, rank: int = 0) -> Workbench:
        """Without a writer's name, nothing that it records is stored."""
        attempt = self._attempt
        journal = attempt.folder.journal(attempt.number, writer, rank) if writer else Journal.discarding()
        return Workbench(
            Folders(str(attempt.folder.path), str(attempt.plan.spec.folder)),
            attempt.number,
            attempt.state,
            self._stack.enter_context(closing(journal)),
            Launcher(f"{self._token}.{writer}", self.stop),
            self._inputs,
            self._profilers,
            self._progress,
            self._peaks,
            is_order_fixed=attempt.plan.spec.top.order == "fixed",
        )

    def for_preparing(self, context: Workbench) -> Workbench:
        """A setup may start a server for the cases, and a build a compiler's cache."""
        return replace(context, launcher=Launcher(f"{self._token}.prepare", self.stop, keeps_daemons=True))


@contextmanager
def workshop(attempt: Attempt, progress: ProgressListener, inputs: Inputs) -> Iterator[Workshop]:
    with interrupt_on_termination(), ExitStack() as stack:
        guardian, shop = Guardian(attempt.folder.attempt(attempt.number)), None
        try:
            shop = Workshop(attempt, progress, inputs, stack, guardian.token)
            yield shop
        except BaseException:
            shop = None
            raise
        finally:
            guardian.dismiss(search=shop is None or shop.may_have_daemons)
