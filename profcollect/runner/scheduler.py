"""Which case runs when: batches of cases, each measured in interleaved rounds."""

import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from profcollect.results.journal import Begin
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.builds import is_reusable
from profcollect.runner.context import RunContext, open_context
from profcollect.runner.fingerprint import Fingerprints
from profcollect.runner.gpus import GpuLocks
from profcollect.runner.inputs import Inputs
from profcollect.runner.passes import CaseRun, estimate
from profcollect.runner.plan import PlannedCase
from profcollect.text import counted, listing

T = TypeVar("T")


class RoundOrder:
    """Rounds come in pairs: an order, then its reverse. The first order is the plan's.

    A pair gives each case one odd and one even turn and cancels a steady drift. Shuffling between pairs
    breaks longer cycles.
    """

    def __init__(self) -> None:
        self._random = random.Random(0)  # seeded, so that a failure that depends on the order comes again
        self._is_pair_open = True

    def after(self, last_round: list[T]) -> list[T]:
        order = last_round[::-1]
        if not self._is_pair_open:
            self._random.shuffle(order)
        self._is_pair_open = not self._is_pair_open
        return order


class Worker:
    """Measures on one device."""

    def __init__(
        self,
        context: RunContext,
        locks: GpuLocks | None,
        *,
        validate_only: bool,
        default_gpu: str | None = None,
    ) -> None:
        """Without `locks`, a scheduler has given us the GPU, and may give a case another of its model.

        `default_gpu` is the id of the GPU that programs pick where the context pins none.
        """
        self._on_gpu = replace(context, device_id=context.device_id or default_gpu)
        self._context, self._locks, self._validate_only = context, locks, validate_only
        self._fingerprints: dict[str, Fingerprints] = {}
        self._expected: dict[CaseRun, int] = {}

    def start(self, work: Iterable[PlannedCase]) -> list[CaseRun]:
        """Judge what still holds of each case, and measure none.

        This comes before any pass, so that an interrupted resume never shows old results beside new ones.
        """
        return [self._start(planned) for planned in work]

    def unfinished(self, runs: Iterable[CaseRun]) -> list[CaseRun]:
        return [run for run in runs if self._expected[run]]

    def measure(self, own: Iterable[CaseRun], shared: Iterable[PlannedCase] = ()) -> None:
        """`shared` is a queue from which several workers each take a case whenever they are free.

        Whoever fills it has told the progress to expect each case's `estimate`.
        """
        measured = self.unfinished(own)
        for run in measured:
            self._advance(run)
        for planned in shared:
            run = self._start(planned, estimate(planned, validate_only=self._validate_only))
            if self._expected[run]:
                measured.append(run)
                self._advance(run)
        active, order = measured, RoundOrder()
        while active := [run for run in active if self._expected[run]]:
            if self._context.attempt.plan.spec.top.order != "fixed":
                active = order.after(active)
            active.sort(key=lambda run: run.pending.budgeted_cost())
            for run in active:
                self._advance(run)

    def _start(self, planned: PlannedCase, announced: int = 0) -> CaseRun:
        target = planned.target
        if (fingerprints := self._fingerprints.get(target.name)) is None:
            fingerprints = self._fingerprints[target.name] = Fingerprints(target)
        context = self._on_gpu if target.device and target.device.kind == "gpu" else self._context
        run = CaseRun(context, planned, validate_only=self._validate_only)
        self._expected[run] = announced
        state = run.state
        moved = self._locks and state.begin and state.begin.device_id != context.device_id
        remaining = run.start(fingerprints)
        if moved and remaining and state.passes:  # a case's samples stay on one device
            self._context.record(state, Begin("begin", planned.case.id, {}))
            remaining, run.reason = run.start(fingerprints), "begun on another GPU"
        self._expect(run, remaining)
        return run

    def _advance(self, run: CaseRun) -> None:
        if run.planned.profilers and not self._expect(run, run.pending.refresh()):
            run.conclude()
            return
        device = run.planned.target.device
        if self._locks and self._locks.is_needed(device):
            with self._locks.held(device):
                remaining = run.advance()
        else:
            remaining = run.advance()
        self._context.inputs.after_pass(run.planned.case.target, run.planned.case.id, run.last_pass)
        self._expected[run] -= 1
        self._context.progress.ran()
        self._expect(run, remaining)

    def _expect(self, run: CaseRun, remaining: int) -> int:
        if remaining != self._expected[run]:
            self._context.progress.expect(remaining - self._expected[run])
            self._expected[run] = remaining
        return remaining


def describe_reuse(reasons: Iterable[str]) -> str:
    """Takes each case's reason for being measured, which is empty if it is reused."""
    counts = Counter(reasons)
    total, reused = counts.total(), counts.pop("", 0)
    lines = [f"  {counted(count, 'case')}: {reason}" for reason, count in counts.most_common()]
    return "\n".join([f"Reusing {reused:,} of {counted(total, 'case')}{'; the rest:' * bool(lines)}", *lines])


def reasons_to_measure(attempt: Attempt, *, with_environment: bool = True) -> list[str]:
    """What a resume would find, with nothing built or stored."""
    inputs, plan = Inputs(attempt, None, with_environment=with_environment), attempt.plan
    with open_context(attempt, ProgressListener(), inputs, None) as context:
        setups = {each.id: planned.recipe.setup for planned in plan.work if (each := planned.recipe.build)}
        stale = {
            each.id for each in plan.preparations() if not is_reusable(context, each, setups.get(each.id))
        }
        runs = Worker(context, None, validate_only=plan.options.validate_only).start(plan.work)
    unsure = "kept only if a setup or build that must run again makes the same code"
    return [
        run.reason or unsure * any(each.id in stale for each in run.planned.recipe.preparations)
        for run in runs
    ]


def measure_again_if_edited(context: RunContext, measure: Callable[[], None]) -> None:
    """Measure, and once more if an input was edited meanwhile."""
    advice = "If it cannot affect a result, list it under `ignore`"
    measure()
    edited, left = context.inputs.finish()
    if edited:
        context.warn(
            f"{listing(edited, 3)} changed during the run, so the cases are measured again. {advice}"
        )
        measure()
        edited, left = context.inputs.finish(is_last=True)
    if edited:
        context.warn(
            f"{listing(edited, 3)} changed again, so the samples are left out; --resume measures anew"
        )
    elif left:
        context.warn(
            f"{listing(left, 3)} changed while the cases ran, so --resume would measure them anew. {advice}"
        )
