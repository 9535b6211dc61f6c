"""What the code that runs passes shares: the run's folders and state, a journal, and a process launcher."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from profcollect.model import Pass, Peaks
from profcollect.profilers.base import Profiler, ProfilerFailure
from profcollect.profilers.launcher import Probing
from profcollect.results.journal import Begin, CaseState, Done, Journal, Note, RunState
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.execution import Folders
from profcollect.runner.gpus import SensorWatcher, Slot
from profcollect.runner.harness_server import HarnessServer
from profcollect.runner.inputs import Inputs
from profcollect.runner.process import Guardian, Launcher, Stop, interrupt_on_termination

# Failures before any success, after which the fault is taken to lie with the profiler and not the cases.
MAX_FAILURES = 3

# About 1% of the time. Stored times are compared, so the workload must never change.
_REFERENCE_STEPS, _REFERENCE_TRIES, _REFERENCE_PAUSE_SECONDS = 3000, 3, 0.03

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


class Reference:
    """A fixed workload that is timed between passes, which shows `compare` how the CPU's speed drifted."""

    def __init__(self) -> None:
        self._due = 0.0

    def time_if_due(self) -> int | None:
        if time.monotonic() < self._due:
            return None
        taken = min(_time_workload() for _ in range(_REFERENCE_TRIES))  # the first has cold caches
        self._due = time.monotonic() + _REFERENCE_PAUSE_SECONDS
        return round(taken * _crowding())


def _time_workload() -> int:
    start, total = time.perf_counter_ns(), 0
    for number in range(_REFERENCE_STEPS):
        total += number * number
    return time.perf_counter_ns() - start


def _crowding() -> float:
    """Runnable threads per core, if over 1. The workload is too short to have to take turns with them."""
    with suppress(OSError):
        runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        return max(runnable / (os.cpu_count() or 1), 1)
    return 1


@dataclass
class RunContext:
    """What the passes on one device need. Copies share all but the journal, launchers and device."""

    attempt: Attempt
    state: RunState
    folders: Folders
    journal: Journal
    launcher: Launcher
    harness: HarnessServer
    inputs: Inputs
    progress: ProgressListener
    profilers: ProfilerStatus
    stop: Stop
    token: str
    """Marks every process that this run starts, so that none outlives it."""
    peaks: dict[object, Peaks] = field(default_factory=dict)
    prepared: set[str] = field(default_factory=set)
    """The ids of the setups and builds that this process has run."""
    device_id: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    """Environment that pins this worker's processes to its GPU."""
    sensors: SensorWatcher = field(default_factory=SensorWatcher)
    reference: Reference = field(default_factory=Reference)

    @property
    def validate_only(self) -> bool:
        return self.attempt.plan.options.validate_only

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

    @contextmanager
    def on_gpu(self, writer: str, slot: Slot) -> Iterator["RunContext"]:
        """A copy for the thread that measures on one of several GPUs."""
        with (
            closing(self.attempt.folder.journal(self.attempt.number, writer)) as journal,
            closing(HarnessServer(f"{self.token}.kernels.{writer}", self.stop)) as harness,
        ):
            launcher = Launcher(f"{self.token}.{writer}", self.stop)
            yield replace(
                self,
                journal=journal,
                launcher=launcher,
                harness=harness,
                device_id=slot.id,
                env=slot.env,
                sensors=SensorWatcher(),
            )


@contextmanager
def open_context(
    attempt: Attempt, progress: ProgressListener, inputs: Inputs, writer: str | None, rank: int = 0
) -> Iterator[RunContext]:
    """`writer` names the journal; with None, nothing is stored. On leaving, no child process is left."""
    folder = attempt.folder
    journal = folder.journal(attempt.number, writer, rank) if writer else Journal.discarding()
    with interrupt_on_termination(), closing(journal), closing(Stop()) as stop:
        guardian, may_have_children = Guardian(folder.attempt(attempt.number)), True
        harness = HarnessServer(f"{guardian.token}.kernels.{writer}", stop)
        try:
            context = RunContext(
                attempt,
                attempt.state,
                Folders(str(folder.path), str(attempt.plan.spec.folder)),
                journal,
                Launcher(f"{guardian.token}.{writer}", stop),
                harness,
                inputs,
                progress,
                ProfilerStatus(Probing(progress.warn, stop.wait)),
                stop,
                guardian.token,
            )
            yield context
            may_have_children = bool(context.prepared)  # only setups and builds may leave daemons
        finally:
            harness.close()
            guardian.dismiss(search=may_have_children)
