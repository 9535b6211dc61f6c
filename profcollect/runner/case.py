"""Measuring one case, a pass at a time. Every executor goes through here."""

import os
import time
from dataclasses import replace

from profcollect.model import FAULTS, Pass, Peaks, Status
from profcollect.results.folder import cpu_name
from profcollect.results.journal import SETTINGS, Begin, Done
from profcollect.runner import builds
from profcollect.runner.commands import case_env
from profcollect.runner.execution import Execution, NotOk
from profcollect.runner.fingerprint import Fingerprints, still_valid, why_measured
from profcollect.runner.needs import WARM_UP, Agenda, Need
from profcollect.runner.peaks import peaks_of, wants_peaks
from profcollect.runner.posix.gpu_files import GpuFileWatcher
from profcollect.runner.profiled import profile
from profcollect.runner.study import PlannedCase
from profcollect.runner.unprofiled import Unprofiled
from profcollect.runner.workbench import Workbench
from profcollect.spec.formulas import with_placeholders


class CaseRun:
    def __init__(self, bench: Workbench, planned: PlannedCase, *, validate_only: bool) -> None:
        self.planned, self._bench, self._validate_only = planned, bench, validate_only
        self.state = bench.state.case(planned.case.id)
        self.agenda = Agenda(planned, self.state, bench.roster, validate_only=validate_only)
        self.reason = ""
        """Why it is measured; empty if all its results still hold."""
        self.superseded, self.last_pass = False, ""
        self._places = bench.places.of_build(planned.recipe.build)
        self._may_lack_peaks = not validate_only and wants_peaks(planned)
        self._peaks: Peaks | None = None
        self._unstored: Begin | None = None

    def take_up(self, fingerprints: Fingerprints) -> int:
        """Work out what still holds of earlier attempts, and return how many passes remain."""
        bench, planned, state = self._bench, self.planned, self.state
        prepared = builds.outcomes(bench, planned.recipe.preparations)
        if obstacle := self._obstacle(prepared):
            self._suspend(obstacle)
            self.reason = "cannot run"
            return 0
        earlier, begin = state.begin, self._begin(fingerprints, prepared)
        before = replace(state)
        was_whole = (
            state.done
            and bench.state.is_current(earlier)
            and state.is_of(planned.case.settings)
            and bool((earlier or begin).cpu) == bool(begin.cpu)
            and begin.keep == {name: len(results) for name, results in state.passes.items()}
        )
        state.apply(begin)
        if not (remaining := self.agenda.refresh()):
            state.done, begin.device_id = was_whole, (earlier or begin).device_id
            if was_whole:
                return 0
        # Superseded results must not outlive a kill. Those with other inputs are hidden already, and stay
        # until the case's turn, so that Ctrl-C and `ignore` can still save them.
        if remaining and not bench.state.is_current(earlier):
            self._unstored = begin
        else:
            bench.journal.append(begin)
        if not remaining:
            self.conclude()
        else:
            changed = bench.inputs.snapshots.since(earlier.inputs) if earlier else None
            self.reason = why_measured(before, begin, changed, planned.recipe.env)
            self.superseded = "time" in before.passes and "time" not in begin.keep
        return remaining

    def _store_begin(self) -> None:
        if self._unstored:
            self._bench.journal.append(self._unstored)
            self._unstored = None

    def _begin(self, fingerprints: Fingerprints, prepared: list[Pass]) -> Begin:
        bench, planned, earlier = self._bench, self.planned, self.state.begin
        keys = fingerprints(planned, builds.products(prepared))
        keep = still_valid(self.state, keys) if earlier and bench.state.is_current(earlier) else {}
        preparations = [preparation.id for preparation in planned.recipe.preparations]
        inputs, device = bench.inputs.snapshots.id, planned.target.device
        begin = Begin("begin", planned.case.id, keys, inputs, keep, device, bench.device_id, preparations)
        # Samples that were taken with no watch on the GPU keep the device that they were given.
        is_unwatched = earlier and "time" in keep and not earlier.cpu
        if planned.target.only_assumes_gpu and not is_unwatched:
            begin.cpu = earlier.cpu if earlier and "time" in keep else cpu_name()
        return begin

    def _suspend(self, obstacle: Pass) -> None:
        """Fail a case that cannot run. Its results stay stored, for when the fault is undone."""
        bench, planned, state = self._bench, self.planned, self.state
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
        bench.record(state, begin)
        self.conclude()

    def _obstacle(self, prepared: list[Pass]) -> Pass | None:
        """A failed setup or build, or a missing input."""
        for result in prepared:
            if result.status != "ok":
                return self._unprepared(result.status, result.cause, result.output)
            if names := self._bench.inputs.overwritten.intersection(result.files):
                return self._unprepared("failed", f"{min(names)} was replaced after the {result.name}")
        for pattern in self.planned.recipe.inputs:
            if not self._bench.inputs.exists(self._places.real(pattern)):
                return self._unprepared(
                    "failed", f"no file matches '{with_placeholders(pattern)}' of `inputs`"
                )
        return None

    def _unprepared(self, status: Status, cause: str, output: str = "") -> Pass:
        return Pass("pass", self.planned.case.id, "prepare", "prepare", 0, status, cause, output=output)

    def advance(self) -> int:
        """Run the next pass, and return how many then remain."""
        self._store_begin()
        need, index = self.agenda.take_next()
        # Here and not on taking up, which a cluster's login node does too, and without the GPU's lock.
        if self._may_lack_peaks and self._uses_its_device():
            self._find_peaks()
        self._bench.observer.running(self.planned.case, need.name)
        result = self._execute(need, index)
        self.last_pass = need.name
        if need is WARM_UP and result.status == "ok":
            return self.agenda.refresh()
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
            self._peaks = peaks_of(self._bench, self.planned)
        self._may_lack_peaks = False

    def _execute(self, need: Need, index: int) -> Pass:
        bench, planned, device = self._bench, self.planned, self.planned.target.device
        # The random part keeps {out_dir} fresh where a killed or superseded pass left its own.
        places = self._places.of_pass(planned.case.id, f"{need.name}-{index + 1}-{os.urandom(3).hex()}")
        result, env = Pass("pass", planned.case.id, need.name, need.role, index), case_env(planned, bench.env)
        execution = Execution(bench.launcher, result, places, env, planned.recipe.cwd)
        start, ending = time.monotonic(), None
        try:
            if need.gives_time and device and device.kind == "gpu":
                with bench.sensors.watching(planned.target, env, result):
                    self._run(need, execution)
            else:
                self._run(need, execution)
        except NotOk as failure:
            ending = failure
        if need.gives_time:
            self.agenda.seconds.append(time.monotonic() - start)
        return execution.finish(ending)

    def _run(self, need: Need, execution: Execution) -> None:
        bench, planned, state = self._bench, self.planned, self.state
        if need.profiler:
            traced = any(other.role == "trace" and other.status == "ok" for other in state.results())
            profile(bench, planned, need.profiler, execution, traced=traced, gives_time=need.gives_time)
        elif need.role == "validate":
            Unprofiled(planned, execution).validate()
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
        Unprofiled(self.planned, execution).time(validation[0].metrics if validation else ())

    def _record(self, result: Pass) -> int:
        self.state.apply(result)
        remaining = self.agenda.refresh()
        # Saying so on the last pass spares most cases a line of their own for it.
        result.last = self.state.done = not (remaining or self._lacks_its_clock())
        self._bench.journal.append(result)
        if result.status in FAULTS:
            self._bench.observer.fault(self.planned.case, result)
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
            self._bench.record(self.state, Done("done", case.id))

    def _lacks_its_clock(self) -> bool:
        """Nothing failed, and yet no pass of the kind that `timing` names has worked."""
        timing = self.planned.target.keys.timing
        if timing not in ("trace", "counters") or self._validate_only:
            return False
        return all(
            result.status == "skipped" or (result.status == "ok" and result.role != timing)
            for result in self.state.results()
        )
