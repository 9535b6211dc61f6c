"""Measuring one case: which passes it needs, which stored ones still hold, and running the next."""

import math
import os
import resource
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from profcollect.model import FAULTS, PROFILED, Pass, Peaks, Role, Status
from profcollect.profilers.base import Profiler
from profcollect.results.folder import cpu_name
from profcollect.results.journal import SETTINGS, Begin, CaseState, Done
from profcollect.runner import builds
from profcollect.runner.batches import SWEEP, Batch
from profcollect.runner.commands import case_env, has_validation_pass, pass_name
from profcollect.runner.compile_only import built_kernels
from profcollect.runner.context import RunContext
from profcollect.runner.execution import Execution, PassError
from profcollect.runner.fingerprint import Fingerprints, still_valid, why_measured
from profcollect.runner.gpus import GpuFileWatcher
from profcollect.runner.peaks import peaks_of, wants_peaks
from profcollect.runner.plan import PlannedCase
from profcollect.runner.profiled import profile
from profcollect.runner.timed import UnprofiledPass
from profcollect.spec.formulas import with_placeholders
from profcollect.spec.keys import Repeats

# For normal noise, the median needs this many times the samples of the mean for the same interval.
_MEDIAN_COST = math.pi / 2


def count_for_precision(repeats: Repeats, pilot: Sequence[float], seconds_each: float) -> int:
    """Stein's two-stage rule: the pilot's spread fixes the count once.

    Stopping whenever the interval happens to look narrow would favour samples that agree by chance.
    """
    from scipy.special import stdtrit

    assert repeats.precision
    spread = statistics.stdev(math.log(value) for value in pilot)
    needed = (
        _MEDIAN_COST * (float(stdtrit(len(pilot) - 1, 0.975)) * spread / math.log1p(repeats.precision)) ** 2
    )
    affordable = repeats.max_time / seconds_each if seconds_each > 0 else repeats.max
    return max(repeats.min, min(math.ceil(needed), repeats.max, int(affordable)))


class RequiredPass(NamedTuple):
    """A pass that is to run `times` times."""

    name: str
    role: Role
    times: int
    profiler: Profiler[Any] | None = None
    gives_time: bool = False


WARM_UP = RequiredPass("warmup", "time", 1)
_VALIDATION = RequiredPass("validate", "validate", 1)


def required_passes(
    planned: PlannedCase, given_up: set[str], *, validate_only: bool, batch: Batch = SWEEP
) -> list[RequiredPass]:
    """A case's passes in order, without the profiler passes named in `given_up`."""
    if planned.target.compile_only:
        return [RequiredPass("compile", "compile", 1)]
    if validate_only:
        return [_VALIDATION]
    samples = batch.samples or planned.recipe.repeats
    profiled = _profiled_passes(planned, given_up, batch) if planned.profilers else []
    is_timed = any(need.gives_time for need in profiled)
    # One unprofiled process always runs: only it shows the true exit status.
    times = 1 if is_timed and not planned.target.keys.capture else samples
    unprofiled = RequiredPass("time", "time", times, None, not is_timed)
    return [_VALIDATION, unprofiled, *profiled] if has_validation_pass(planned) else [unprofiled, *profiled]


def _profiled_passes(planned: PlannedCase, given_up: set[str], batch: Batch) -> list[RequiredPass]:
    keys = planned.target.keys
    needs = [
        RequiredPass(name, role, 1, tool)
        for role in PROFILED
        for tool in planned.profilers
        if role in tool.roles and (name := pass_name(tool, role)) not in given_up
    ]
    if planned.target.auto and sum(need.role == "trace" for need in needs) > 1:
        needs = [need for need in needs if not (need.profiler and need.profiler.is_fallback)]
    has_timer = keys.in_harness or bool(keys.capture and "duration_ns" in keys.capture.quantities)
    clocks = (() if has_timer else ("trace", "counters")) if keys.timing == "auto" else (keys.timing,)
    if clock := next((need for need in needs if need.role in clocks), None):
        # Counter passes are slow, so they are repeated only on request.
        is_repeated = clock.role == "trace" or keys.repeats or keys.timing == "counters"
        times = batch.samples or (planned.recipe.repeats if is_repeated else 1)
        needs[needs.index(clock)] = clock._replace(times=times, gives_time=True)
    return [need for need in needs if batch.profiled or need.gives_time]


def expected_passes(planned: PlannedCase, batch: Batch, *, validate_only: bool) -> int:
    """How many passes a new case takes if all goes well."""
    needs = required_passes(planned, set(), validate_only=validate_only, batch=batch)
    return sum(need.times for need in needs) + (0 if validate_only else planned.recipe.warmup)


class PendingPasses:
    """The passes that one case still lacks, given its stored results."""

    def __init__(self, context: RunContext, planned: PlannedCase, state: CaseState, batch: Batch) -> None:
        self._context, self._planned, self._state, self._batch = context, planned, state, batch
        self._all = required_passes(planned, set(), validate_only=context.validate_only, batch=batch)
        self._lacking: list[RequiredPass] = []
        self._warm_ups = planned.recipe.warmup
        self._precise_count: int | None = None
        self.seconds: list[float] = []
        """How long each pass that gave a time took, including its profiler's overhead."""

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

    def take_next(self) -> tuple[RequiredPass, int]:
        """The pass to run now, and its index among those of its name."""
        need = self._lacking[0]
        if self._warm_ups and need.role != "validate" and self._lacks_time():
            self._warm_ups -= 1
            return WARM_UP, self._planned.recipe.warmup - self._warm_ups - 1
        return need, len(self._state.passes.get(need.name, ()))

    @property
    def next_is_simulation(self) -> bool:
        profiler = self._lacking[0].profiler if self._lacking else None
        return bool(profiler and profiler.can_share_a_process and self._planned.target.keys.kernel)

    def budgeted_cost(self) -> float:
        """Orders a round so that a profiler with a time budget gets the quick cases first."""
        profiler = self._lacking[0].profiler if self._lacking else None
        return self._time_of(self._state.passes["time"][0]) if profiler and profiler.budget else 0

    def _lacks_time(self) -> bool:
        return any(need.gives_time for need in self._lacking)

    def _wanted(self, ended: dict[str, str]) -> list[RequiredPass]:
        context, planned = self._context, self._planned
        given_up = {name for name, status in ended.items() if status == "skipped"}
        if planned.target.auto:
            names = (pass_name(tool, role) for tool in planned.profilers for role in tool.roles)
            given_up |= {name for name in names if context.profilers.is_dropped(name, planned.case.target)}
        if not given_up:
            return self._all
        return required_passes(planned, given_up, validate_only=context.validate_only, batch=self._batch)

    def _times(self, need: RequiredPass, results: list[Pass]) -> int:
        repeats = None if self._batch.samples else self._planned.target.keys.repeats
        if not (repeats and repeats.precision and need.gives_time and len(results) >= repeats.min):
            return need.times
        if self._precise_count is None:
            pilot = [self._time_of(result) for result in results[: repeats.min]]
            walls = [result.metrics.get("wall_ns", 0) / 1e9 for result in self._state.passes.get("time", ())]
            seconds = statistics.median(walls if need.role == "time" else self.seconds or walls)
            self._precise_count = count_for_precision(repeats, pilot, seconds) if all(pilot) else need.times
        return self._precise_count

    def _time_of(self, result: Pass) -> float:
        if result.busy:
            return result.busy.total_ns
        if result.role != "time":
            return sum(record.metrics.get("duration_ns", 0) * record.calls for record in result.kernels)
        by_wall = self._planned.target.keys.timing == "wall" or "duration_ns" not in result.metrics
        return result.metrics.get("wall_ns" if by_wall else "duration_ns", 0)


def _childrens_cpu_ns() -> int:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(1e9 * (usage.ru_utime + usage.ru_stime))


class CaseRun:
    """One case while a batch is measured."""

    def __init__(self, context: RunContext, planned: PlannedCase, batch: Batch) -> None:
        self.planned, self._context, self._batch = planned, context, batch
        self.state = context.state.case(planned.case.id)
        self.pending = PendingPasses(context, planned, self.state, batch)
        self.remaining = 0
        """How many passes the progress display has been told to expect of it."""
        self.reason = ""
        """Why it is measured; empty if all its results still hold."""
        self.superseded, self.last_pass = False, ""
        self.harness = context.harness
        self._folders = context.folders.of_build(planned.recipe.build)
        self._may_lack_peaks = not (context.validate_only or planned.target.compile_only) and wants_peaks(
            planned
        )
        self._peaks: Peaks | None = None
        self._unstored: Begin | None = None

    def start(self, fingerprints: Fingerprints) -> int:
        """Work out what still holds of earlier attempts, and return how many passes remain."""
        context, planned, state = self._context, self.planned, self.state
        prepared = builds.outcomes(context, planned.recipe.preparations)
        if obstacle := self._obstacle(prepared):
            self._suspend(obstacle)
            self.reason = "cannot run"
            return 0
        earlier, begin = state.begin, self._begin(fingerprints, prepared)
        before = replace(state)
        was_whole = (
            state.done
            and context.state.is_current(earlier)
            and state.is_of(planned.case.settings)
            and bool((earlier or begin).cpu) == bool(begin.cpu)
            and begin.keep == {name: len(results) for name, results in state.passes.items()}
        )
        state.apply(begin)
        if not (remaining := self.pending.refresh()):
            state.done, begin.device_id = was_whole, (earlier or begin).device_id
            if was_whole:
                state.begin = earlier  # as in the journal, which gets no new line
                return 0
        # Superseded results must not outlive a kill. Those with other inputs are hidden already, and stay
        # until the case's turn, so that Ctrl-C and `ignore` can still save them.
        if remaining and not context.state.is_current(earlier):
            self._unstored = begin
        else:
            context.journal.append(begin)
        if not remaining:
            self.conclude()
        else:
            changed = context.inputs.snapshots.since(earlier.inputs) if earlier else None
            self.reason = why_measured(before, begin, changed, planned.recipe.env)
            self.superseded = "time" in before.passes and "time" not in begin.keep
        return remaining

    def _store_begin(self) -> None:
        if self._unstored:
            self._context.journal.append(self._unstored)
            self._unstored = None

    def _begin(self, fingerprints: Fingerprints, prepared: list[Pass]) -> Begin:
        context, planned, earlier = self._context, self.planned, self.state.begin
        keys = fingerprints(planned, builds.products(prepared))
        keep = still_valid(self.state, keys) if earlier and context.state.is_current(earlier) else {}
        if self._batch.drops_extra:
            keep = {name: min(count, self._batch.samples or count) for name, count in keep.items()}
        preparations = [preparation.id for preparation in planned.recipe.preparations]
        inputs, device = context.inputs.snapshots.id, planned.target.device
        begin = Begin("begin", planned.case.id, keys, inputs, keep, device, context.device_id, preparations)
        # Samples that were taken with no watch on the GPU keep the device that they were given.
        is_unwatched = earlier and "time" in keep and not earlier.cpu
        if planned.target.only_assumes_gpu and not is_unwatched:
            begin.cpu = earlier.cpu if earlier and "time" in keep else cpu_name()
        return begin

    def _suspend(self, obstacle: Pass) -> None:
        """Fail a case that cannot run. Its results stay stored, for when the fault is undone."""
        context, planned, state = self._context, self.planned, self.state
        keep = still_valid(state, state.begin.keys) if state.begin else {}
        earlier = state.begin or Begin("begin", planned.case.id, {}, device=planned.target.device)
        # The failure goes first, so that a kill cannot leave those results standing under new settings.
        self._record(obstacle)
        begin = replace(
            earlier,
            keys=earlier.keys | {SETTINGS: planned.case.settings or ""},
            keep=keep | {obstacle.name: 1},
            preparations=[preparation.id for preparation in planned.recipe.preparations],
        )
        context.record(state, begin)
        self.conclude()

    def _obstacle(self, prepared: list[Pass]) -> Pass | None:
        """A failed setup or build, or a missing input."""
        for result in prepared:
            if result.status != "ok":
                return self._unprepared(result.status, result.cause, result.output)
            if names := self._context.inputs.overwritten.intersection(result.files):
                return self._unprepared("failed", f"{min(names)} was replaced after the {result.name}")
        for pattern in self.planned.recipe.inputs:
            if not self._context.inputs.exists(self._folders.real(pattern)):
                return self._unprepared(
                    "failed", f"no file matches '{with_placeholders(pattern)}' of `inputs`"
                )
        return None

    def _unprepared(self, status: Status, cause: str, output: str = "") -> Pass:
        return Pass("pass", self.planned.case.id, "prepare", "prepare", 0, status, cause, output=output)

    def advance(self) -> int:
        """Run the next pass, and return how many then remain."""
        self._store_begin()
        need, index = self.pending.take_next()
        # Not in `start`, which runs without the GPU's lock, and on a cluster's login node too.
        if self._may_lack_peaks and self._uses_its_device():
            self._find_peaks()
        self._context.progress.running(self.planned.case, need.name)
        result = self._execute(need, index)
        self.last_pass = need.name
        if need is WARM_UP and result.status == "ok":
            return self.pending.refresh()
        if not self._uses_its_device(result):
            result.device_state = None
        elif self._may_lack_peaks:
            self._find_peaks()
        result.peaks, self._peaks = self._peaks, None
        return self._record(result)

    def _uses_its_device(self, *latest: Pass) -> bool:
        """A GPU's sensors and peaks say nothing about a program that has left it alone."""
        return not self.planned.target.only_assumes_gpu or any(
            result.used_gpu or (result.kernels and result.role in ("trace", "counters"))
            for result in (*latest, *self.state.results())
        )

    def _find_peaks(self) -> None:
        if not any(done.peaks and done.peaks.rates for done in self.state.results()):
            self._peaks = peaks_of(self._context, self.planned)
        self._may_lack_peaks = False

    def _execute(self, need: RequiredPass, index: int) -> Pass:
        context, planned, device = self._context, self.planned, self.planned.target.device
        # The random part keeps {out_dir} fresh where a killed or superseded pass left its own.
        folders = self._folders.of_pass(planned.case.id, f"{need.name}-{index + 1}-{os.urandom(3).hex()}")
        result, env = (
            Pass("pass", planned.case.id, need.name, need.role, index),
            case_env(planned, context.env),
        )
        keys = planned.target.keys
        is_served = (
            keys.kernel is not None
            and (keys.timing != "wall" or need.role == "simulation")
            and (not need.profiler or need.profiler.can_share_a_process)
        )
        if not is_served:
            self.harness.close()
        launcher = self.harness if is_served else context.launcher
        execution = Execution(launcher, result, folders, env, planned.recipe.cwd)
        if need.role == "time":
            result.reference_ns = context.reference.time_if_due()
        start, cpu_start, ending = time.monotonic(), _childrens_cpu_ns(), None
        try:
            if need.gives_time and device and device.kind == "gpu":
                with context.sensors.watching(planned.target, env, result, self.harness.pid):
                    self._run(need, execution)
            else:
                self._run(need, execution)
        except PassError as failure:
            ending = failure
            if need.profiler:  # Oclgrind reports only the first errors of a process
                self.harness.close()
        if need.role == "time" and not is_served:
            result.cpu_ns = _childrens_cpu_ns() - cpu_start
        if is_served and "wall_ns" in result.metrics:
            result.sources["wall_ns"] = "the wall clock around its turn in a process that times many cases"
        if need.gives_time:
            self.pending.seconds.append(time.monotonic() - start)
        return execution.finish(ending)

    def _run(self, need: RequiredPass, execution: Execution) -> None:
        context, planned, state = self._context, self.planned, self.state
        if need.profiler:
            traced = any(other.role == "trace" and other.status == "ok" for other in state.results())
            profile(context, planned, need.profiler, execution, traced=traced, gives_time=need.gives_time)
        elif need.role == "compile" and planned.target.keys.kernel:
            UnprofiledPass(planned, execution).compile()
        elif need.role == "compile":
            execution.result.kernels = built_kernels(
                planned, builds.outcomes(context, planned.recipe.preparations)
            )
        elif need.role == "validate":
            UnprofiledPass(planned, execution).validate()
        elif planned.target.only_assumes_gpu:
            watcher = GpuFileWatcher()
            execution.on_lasting = watcher.watch
            try:
                self._time(execution)
            finally:
                execution.result.used_gpu = watcher.finish()
        else:
            self._time(execution)

    def _time(self, execution: Execution) -> None:
        validation = self.state.passes.get("validate") if self.planned.recipe.validate else None
        UnprofiledPass(self.planned, execution).time(validation[0].metrics if validation else ())

    def _record(self, result: Pass) -> int:
        self.state.apply(result)
        remaining = self.pending.refresh()
        # Saying so on the last pass spares most cases a line of their own for it.
        result.last = self.state.done = not (remaining or self._lacks_its_clock())
        self._context.journal.append(result)
        if result.status in FAULTS:
            self._context.progress.fault(self.planned.case, result)
        if not remaining:
            self.conclude()
        return remaining

    def conclude(self) -> None:
        """Mark a case that needs nothing more."""
        if self.state.done:
            return
        self._store_begin()
        case, timing = self.planned.case, self.planned.target.keys.timing
        if timing in ("trace", "counters") and self._lacks_its_clock():
            cause = f"`timing: {timing}` needs a profiler that works here"
            self._record(Pass("pass", case.id, "timing", timing, 0, "failed", cause))
        else:
            self._context.record(self.state, Done("done", case.id))

    def _lacks_its_clock(self) -> bool:
        """Nothing failed, and yet no pass of the kind that `timing` names has worked."""
        timing = self.planned.target.keys.timing
        if (
            timing not in ("trace", "counters")
            or self._context.validate_only
            or self.planned.target.compile_only
        ):
            return False
        return all(
            result.status == "skipped" or (result.status == "ok" and result.role != timing)
            for result in self.state.results()
        )
