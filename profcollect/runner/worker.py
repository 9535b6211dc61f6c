"""Measuring cases in rounds, so that their repeats are interleaved and drift touches them all alike."""

from collections.abc import Iterable
from dataclasses import replace

from profcollect.results.entries import Begin
from profcollect.runner.case import CaseRun
from profcollect.runner.changes import Fingerprints, changed_files, dependencies, outputs_among_files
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
        self.superseded = 0

    def measure(self, own: Iterable[PlannedCase], shared: Iterable[PlannedCase] = ()) -> None:
        """`shared` is a queue from which several workers each take a case whenever they are free.

        Whoever fills it has told the observer to expect each case's `estimate`.
        """
        edited = self._edited(self._rounds(own, shared))
        if not edited:
            return
        files = ", ".join(sorted({name for _, names in edited for name in names}))
        self._bench.warn(
            f"{files} changed during the run, so the cases that depend on it were measured again"
        )
        if self._edited(self._rounds((planned for planned, _ in edited), ())):
            self._bench.warn(f"{files} changed again, so samples of different versions may be pooled")

    def _edited(self, runs: list[CaseRun]) -> list[tuple[PlannedCase, list[str]]]:
        """The cases whose programs, sources or inputs changed while they were measured, and those files."""
        bench = self._bench
        bench.files.look_again()
        outputs = bench.outputs | outputs_among_files([run.state for run in runs])
        changed = []
        for run in runs:
            state, now, recipe = run.state, run.files, run.planned.recipe
            if recipe.inputs:  # a folder may have gained a file
                now = dependencies(run.planned, bench.files, bench.places.of_build(recipe.build))
            if state.begin and (
                names := changed_files(state.begin, now, bench.files, outputs, certain_only=True)
            ):
                changed.append((run.planned, names))
        return changed

    def outstanding(self, work: Iterable[PlannedCase]) -> list[PlannedCase]:
        """The cases that need measuring, with none measured."""
        return [run.planned for run in map(self._take_up, work) if self._expected[run]]

    def _rounds(self, own: Iterable[PlannedCase], shared: Iterable[PlannedCase]) -> list[CaseRun]:
        """Returns the cases that had work to do."""
        # All are taken up first, so that an interrupted resume never shows old results beside new ones.
        measured = [run for run in map(self._take_up, own) if self._expected[run]]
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
        return measured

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
            remaining = run.take_up(fingerprints)
        self._expect(run, remaining)
        self.superseded += run.superseded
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
        self._expected[run] -= 1
        self._bench.observer.ran()
        self._expect(run, remaining)

    def _expect(self, run: CaseRun, remaining: int) -> int:
        if remaining != self._expected[run]:
            self._bench.observer.expect(remaining - self._expected[run])
            self._expected[run] = remaining
        return remaining
