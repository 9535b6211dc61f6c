"""Measuring cases in rounds, so that their repeats are interleaved and drift touches them all alike."""

from collections.abc import Iterable
from dataclasses import replace

from profcollect.results.journal import Begin
from profcollect.runner.case import CaseRun
from profcollect.runner.fingerprint import Fingerprints
from profcollect.runner.needs import estimate
from profcollect.runner.posix.gpu_lock import GpuLocks
from profcollect.runner.study import PlannedCase
from profcollect.runner.turns import Turns
from profcollect.runner.workbench import Workbench


class Worker:
    """Measures on one device."""

    def __init__(
        self, bench: Workbench, locks: GpuLocks | None, *, validate_only: bool, default_gpu: str | None = None
    ) -> None:
        """Without `locks`, a scheduler has given us the GPU, and may give a case another of its model.

        `default_gpu` is the id of the GPU that programs pick where the bench pins none.
        """
        self._on_gpu = replace(bench, device_id=bench.device_id or default_gpu)
        self._bench, self._locks, self._validate_only = bench, locks, validate_only
        self._fingerprints: dict[str, Fingerprints] = {}
        self._expected: dict[CaseRun, int] = {}

    def take_up(self, work: Iterable[PlannedCase]) -> list[CaseRun]:
        """Judge what still holds of each case, and measure none.

        This comes before any pass, so that an interrupted resume never shows old results beside new ones.
        """
        return [self._take_up(planned) for planned in work]

    def unfinished(self, runs: Iterable[CaseRun]) -> list[CaseRun]:
        return [run for run in runs if self._expected[run]]

    def measure(self, own: Iterable[CaseRun], shared: Iterable[PlannedCase] = ()) -> None:
        """`shared` is a queue from which several workers each take a case whenever they are free.

        Whoever fills it has told the observer to expect each case's `estimate`.
        """
        measured = self.unfinished(own)
        for run in measured:
            self._advance(run)
        for planned in shared:
            run = self._take_up(planned, estimate(planned, validate_only=self._validate_only))
            if self._expected[run]:
                measured.append(run)
                self._advance(run)
        active, turns = measured, Turns()
        while active := [run for run in active if self._expected[run]]:
            if not self._bench.is_order_fixed:
                active = turns.after(active)
            active.sort(key=lambda run: run.agenda.cost_if_rationed())
            for run in active:
                self._advance(run)

    def _take_up(self, planned: PlannedCase, announced: int = 0) -> CaseRun:
        target = planned.target
        if (fingerprints := self._fingerprints.get(target.name)) is None:
            fingerprints = self._fingerprints[target.name] = Fingerprints(target)
        bench = self._on_gpu if target.device and target.device.kind == "gpu" else self._bench
        run = CaseRun(bench, planned, validate_only=self._validate_only)
        self._expected[run] = announced
        state = run.state
        moved = self._locks and state.begin and state.begin.device_id != bench.device_id
        remaining = run.take_up(fingerprints)
        if moved and remaining and state.passes:  # a case's samples stay on one device
            self._bench.record(state, Begin("begin", planned.case.id, {}))
            remaining, run.reason = run.take_up(fingerprints), "begun on another GPU"
        self._expect(run, remaining)
        return run

    def _advance(self, run: CaseRun) -> None:
        if run.planned.profilers and not self._expect(run, run.agenda.refresh()):
            run.conclude()
            return
        device = run.planned.target.device
        if self._locks and self._locks.is_needed(device):
            with self._locks.held(device):
                remaining = run.advance()
        else:
            remaining = run.advance()
        self._bench.inputs.after_pass(run.planned.case.target, run.planned.case.id, run.last_pass)
        self._expected[run] -= 1
        self._bench.observer.ran()
        self._expect(run, remaining)

    def _expect(self, run: CaseRun, remaining: int) -> int:
        if remaining != self._expected[run]:
            self._bench.observer.expect(remaining - self._expected[run])
            self._expected[run] = remaining
        return remaining
