"""The order in which one device measures a batch: interleaved rounds, with one pass per case in each."""

import os
import random
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from profcollect.devices.discovery import Devices
from profcollect.results.journal import Begin
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.batches import Batch
from profcollect.runner.builds import is_reusable
from profcollect.runner.context import RunContext, open_context
from profcollect.runner.dependencies import usable_cores
from profcollect.runner.fingerprint import Fingerprints
from profcollect.runner.gpus import GpuLocks, physical_name
from profcollect.runner.harness_server import HarnessServer
from profcollect.runner.inputs import Inputs
from profcollect.runner.passes import CaseRun, expected_passes
from profcollect.runner.plan import PlannedCase
from profcollect.runner.process import in_threads
from profcollect.text import counted, listing

T = TypeVar("T")
_MOST_SIMULATORS = 8  # each holds a copy of its case's buffers


def take_all(queue: deque[T]) -> Iterator[T]:
    """The items that this thread gets from a queue that it shares with others."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


class RoundOrder:
    """Rounds come in pairs: an order, then its reverse. The first order is the plan's.

    A pair puts each case once at an odd and once at an even position, and cancels a steady drift.
    Shuffling between pairs keeps longer cycles of the machine from favouring any case.
    """

    def __init__(self) -> None:
        self._random = random.Random(0)  # seeded, so that an order-dependent failure can be reproduced
        self._is_pair_open = True

    def after(self, last_round: list[T]) -> list[T]:
        order = last_round[::-1]
        if not self._is_pair_open:
            self._random.shuffle(order)
        self._is_pair_open = not self._is_pair_open
        return order


class Worker:
    """Measures cases of one batch on one device."""

    def __init__(
        self, context: RunContext, batch: Batch, locks: GpuLocks | None = None, default_gpu: str | None = None
    ) -> None:
        """There are no `locks` under Slurm, which picks the GPU and may move a case to a similar one.

        `default_gpu` is the id of the GPU that programs use if the context pins none.
        """
        self._context, self._batch, self._locks = context, batch, locks
        self._gpu_context = replace(context, device_id=context.device_id or default_gpu)
        self._fingerprints: dict[str, Fingerprints] = {}

    @classmethod
    def on_default_device(cls, context: RunContext, batch: Batch, devices: Devices) -> "Worker":
        targets = context.attempt.plan.targets.values()
        uses_gpu = any(t.device and t.device.kind == "gpu" and not t.compile_only for t in targets)
        gpu = next(iter(devices.gpus), None) if uses_gpu else None
        locks = GpuLocks(physical_name(gpu, os.environ) if gpu else None, context.stop, context.progress.warn)
        return cls(context, batch, locks, gpu.selector if gpu else None)

    def start(self, work: Iterable[PlannedCase]) -> list[CaseRun]:
        """Decide which stored results of each case still hold, and measure nothing.

        This comes before any pass, so that an interrupted resume never shows old results beside new ones.
        """
        return [self._start(planned) for planned in work]

    def measure(self, runs: Iterable[CaseRun], queue: Iterable[PlannedCase] = ()) -> None:
        """Finish `runs`, and whichever cases this worker takes from a `queue` that several workers share.

        Whoever fills the queue has told the progress display to expect each case's `expected_passes`.
        """
        context, active = self._context, [run for run in runs if run.remaining]
        for run in active:
            self.advance(run)
        for planned in queue:
            run = self._start(
                planned, expected_passes(planned, self._batch, validate_only=context.validate_only)
            )
            if run.remaining:
                active.append(run)
                self.advance(run)
        order = RoundOrder()
        while active := [run for run in active if run.remaining]:
            if context.attempt.plan.spec.top.order != "fixed":
                active = order.after(active)
            active.sort(key=lambda run: run.pending.budgeted_cost())
            if self._may_use_every_core and all(run.pending.next_is_simulation for run in active):
                self._simulate(deque(active))
                continue
            for run in active:
                self.advance(run)

    @property
    def _may_use_every_core(self) -> bool:
        """Not beside other workers, which may be timing."""
        return self._locks is not None and not self._context.env

    def _simulate(self, runs: deque[CaseRun]) -> None:
        """A simulator only counts, and needs no GPU, so cases can run side by side."""
        context = self._context

        def work(number: int) -> None:
            with closing(HarnessServer(f"{context.token}.simulator{number}", context.stop)) as harness:
                for run in take_all(runs):
                    run.harness, usual = harness, run.harness
                    self.advance(run, needs_gpu=False)
                    run.harness = usual

        context.harness.close()
        width = min(usable_cores(), len(runs), _MOST_SIMULATORS)
        in_threads([partial(work, number) for number in range(width)], context.stop, width)

    def _start(self, planned: PlannedCase, announced: int = 0) -> CaseRun:
        target = planned.target
        if (fingerprints := self._fingerprints.get(target.name)) is None:
            fingerprints = self._fingerprints[target.name] = Fingerprints(target)
        context = self._gpu_context if target.device and target.device.kind == "gpu" else self._context
        run = CaseRun(context, planned, self._batch)
        run.remaining, state = announced, run.state
        moved = self._locks and state.begin and state.begin.device_id != context.device_id
        remaining = run.start(fingerprints)
        if moved and remaining and state.passes:  # a case's samples stay on one device
            self._context.record(state, Begin("begin", planned.case.id, {}))
            remaining, run.reason = run.start(fingerprints), "begun on another GPU"
        self._expect(run, remaining)
        return run

    def advance(self, run: CaseRun, *, needs_gpu: bool = True) -> None:
        if run.planned.profilers and not self._expect(run, run.pending.refresh()):
            run.conclude()
            return
        device = run.planned.target.device
        if needs_gpu and self._locks and self._locks.is_needed(device):
            with self._locks.held(device):
                remaining = run.advance()
        else:
            remaining = run.advance()
        self._context.inputs.after_pass(run.planned.case.target, run.planned.case.id, run.last_pass)
        run.remaining -= 1
        self._context.progress.ran()
        self._expect(run, remaining)

    def cut_short(self, run: CaseRun) -> None:
        """Take the case as finished with the samples that it has."""
        self._expect(run, 0)
        run.conclude()

    def _expect(self, run: CaseRun, remaining: int) -> int:
        if remaining != run.remaining:
            self._context.progress.expect(remaining - run.remaining)
            run.remaining = remaining
        return remaining


def describe_reuse(reasons: Iterable[str]) -> str:
    """Takes each case's reason for being measured, which is empty if it is reused."""
    counts = Counter(reasons)
    total, reused = counts.total(), counts.pop("", 0)
    lines = [f"  {counted(count, 'case')}: {reason}" for reason, count in counts.most_common()]
    return "\n".join([f"Reusing {reused:,} of {counted(total, 'case')}{'; the rest:' * bool(lines)}", *lines])


def reasons_to_measure(attempt: Attempt, batch: Batch, *, with_environment: bool) -> list[str]:
    """Why each case would be measured, or "" if it would be reused. Nothing is built or stored."""
    inputs, work = Inputs(attempt, None, with_environment=with_environment), batch.work(attempt.plan)
    with open_context(attempt, ProgressListener(), inputs, None) as context:
        setups = {each.id: planned.recipe.setup for planned in work if (each := planned.recipe.build)}
        needed = {each.id: each for planned in work for each in planned.recipe.preparations}
        stale = {each.id for each in needed.values() if not is_reusable(context, each, setups.get(each.id))}
        runs = Worker(context, batch).start(work)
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
