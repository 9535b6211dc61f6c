"""Which passes a case needs, and which of them it still lacks."""

import statistics
from typing import Any, NamedTuple

from profcollect.model import PROFILED, Pass, Role
from profcollect.profilers.base import Profiler
from profcollect.results.journal import CaseState
from profcollect.results.kernels import calls
from profcollect.runner.commands import has_validation_pass, pass_name
from profcollect.runner.roster import Roster
from profcollect.runner.study import PlannedCase


class Need(NamedTuple):
    """A pass that is to run `times` times."""

    name: str
    role: Role
    times: int
    profiler: Profiler[Any] | None = None
    gives_time: bool = False


WARM_UP = Need("warmup", "time", 1)
_VALIDATION = Need("validate", "validate", 1)


def needs_of(planned: PlannedCase, given_up: set[str], *, validate_only: bool) -> list[Need]:
    """A case's passes in order, without the profiler passes named in `given_up`."""
    if validate_only:
        return [_VALIDATION]
    recipe = planned.recipe
    profiled = _profiled_needs(planned, given_up) if planned.profilers else []
    is_timed = any(need.gives_time for need in profiled)
    # One unprofiled process always runs: only it shows the true exit status.
    times = 1 if is_timed and not planned.target.keys.capture else recipe.repeats
    unprofiled = Need("time", "time", times, None, not is_timed)
    return [_VALIDATION, unprofiled, *profiled] if has_validation_pass(planned) else [unprofiled, *profiled]


def _profiled_needs(planned: PlannedCase, given_up: set[str]) -> list[Need]:
    keys = planned.target.keys
    needs = [
        Need(name, role, 1, tool)
        for role in PROFILED
        for tool in planned.profilers
        if role in tool.roles and (name := pass_name(tool, role)) not in given_up
    ]
    has_timer = keys.in_harness or bool(keys.capture and "duration_ns" in keys.capture.quantities)
    clocks = (() if has_timer else ("trace", "counters")) if keys.timing == "auto" else (keys.timing,)
    if clock := next((need for need in needs if need.role in clocks), None):
        # Counter passes are slow, so they are repeated only on request.
        is_repeated = clock.role == "trace" or keys.repeats or keys.timing == "counters"
        times = planned.recipe.repeats if is_repeated else 1
        needs[needs.index(clock)] = clock._replace(times=times, gives_time=True)
    return needs


def estimate(planned: PlannedCase, *, validate_only: bool) -> int:
    """The passes that a case will take if all goes well."""
    needs = needs_of(planned, set(), validate_only=validate_only)
    return sum(need.times for need in needs) + (0 if validate_only else planned.recipe.warmup)


class Agenda:
    """What one case still lacks, given what its state holds."""

    def __init__(
        self, planned: PlannedCase, state: CaseState, roster: Roster, *, validate_only: bool
    ) -> None:
        self._planned, self._state, self._roster, self._validate_only = planned, state, roster, validate_only
        self._all = needs_of(planned, set(), validate_only=validate_only)
        self._lacking: list[Need] = []
        self._warm_ups = planned.recipe.warmup
        self._precise_count: int | None = None
        self.seconds: list[float] = []
        """How long each pass that gave a time took, with its profiler's own work."""

    def refresh(self) -> int:
        """How many passes remain. Another case's pass can change that, by dropping a profiler."""
        self._lacking = []
        ended: dict[str, str] = {}
        for name, results in self._state.passes.items():
            last = results[-1]
            if last.status != "ok":
                if last.role not in PROFILED:
                    return 0
                ended[name] = last.status
            elif last.role == "validate" and last.iterations == 0:
                return 0  # a function with nothing to time
        remaining = 0
        for need in self._wanted(ended) if self._planned.profilers else self._all:
            results = self._state.passes.get(need.name, [])
            missing = self._times(need, results) - len(results)
            if missing > 0 and need.name not in ended:
                self._lacking.append(need)
                remaining += missing
        return remaining + (self._warm_ups if self._warm_ups and self._lacks_time() else 0)

    def take_next(self) -> tuple[Need, int]:
        """The pass to run now, and its index among those of its name."""
        need = self._lacking[0]
        if self._warm_ups and need.role != "validate" and self._lacks_time():
            self._warm_ups -= 1
            return WARM_UP, self._planned.recipe.warmup - self._warm_ups - 1
        return need, len(self._state.passes.get(need.name, ()))

    def cost_if_rationed(self) -> float:
        """Orders a round so that a profiler with a time budget gets the quick cases first."""
        profiler = self._lacking[0].profiler if self._lacking else None
        return self._time_of(self._state.passes["time"][0]) if profiler and profiler.budget else 0

    def _lacks_time(self) -> bool:
        return any(need.gives_time for need in self._lacking)

    def _wanted(self, ended: dict[str, str]) -> list[Need]:
        planned = self._planned
        given_up = {name for name, status in ended.items() if status == "skipped"}
        if planned.target.auto:
            names = (pass_name(tool, role) for tool in planned.profilers for role in tool.roles)
            given_up |= {name for name in names if self._roster.is_dropped(name, planned.case.target)}
        return needs_of(planned, given_up, validate_only=self._validate_only) if given_up else self._all

    def _times(self, need: Need, results: list[Pass]) -> int:
        repeats = self._planned.target.keys.repeats
        if not (repeats and repeats.precision and need.gives_time and len(results) >= repeats.min):
            return need.times
        if self._precise_count is None:
            from profcollect.runner.repeats import count_for_precision

            pilot = [self._time_of(result) for result in results[: repeats.min]]
            walls = [result.metrics.get("wall_ns", 0) / 1e9 for result in self._state.passes.get("time", ())]
            seconds = statistics.median(walls if need.role == "time" else self.seconds or walls)
            self._precise_count = count_for_precision(repeats, pilot, seconds) if all(pilot) else need.times
        return self._precise_count

    def _time_of(self, result: Pass) -> float:
        if result.busy:
            return result.busy.total_ns
        if result.role != "time":
            return sum(record.metrics.get("duration_ns", 0) * calls(record) for record in result.kernels)
        by_wall = self._planned.target.keys.timing == "wall" or "duration_ns" not in result.metrics
        return result.metrics.get("wall_ns" if by_wall else "duration_ns", 0)
