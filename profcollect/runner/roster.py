"""Which profilers are still in use. `auto` gives one up, saying so once, when it is futile."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from profcollect.profilers.base import Profiler, ProfilerFailure
from profcollect.profilers.launcher import Probing
from profcollect.results.journal import Note

# Failures before any success, after which the fault is taken to lie with the profiler and not the cases.
STRIKES = 3

Announce = Callable[[Note], None]


class Roster:
    def __init__(self, probing: Probing) -> None:
        self._probing = probing
        self._lock = threading.Lock()
        self._unusable: dict[Profiler[Any], str | None] = {}
        self._versions: set[tuple[str, str]] = set()
        self._dropped: set[tuple[str, str | None]] = set()
        self._worked: set[tuple[str, str]] = set()
        self._strikes: Counter[tuple[str, str]] = Counter()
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

    def strike(self, name: str, target: str) -> bool:
        """Count a failure; true once there have been too many."""
        self._strikes[name, target] += 1
        return self._strikes[name, target] >= STRIKES and not self.has_worked(name, target)

    def spend(self, profiler: Profiler[Any], seconds: float) -> None:
        with self._lock:
            self._spent[profiler.name] = self._spent.get(profiler.name, 0) + seconds

    def seconds_left(self, profiler: Profiler[Any]) -> float | None:
        return None if profiler.budget is None else profiler.budget - self._spent.get(profiler.name, 0)
