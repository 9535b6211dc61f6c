"""Measuring on this machine: on the default device, or with a worker for each of several GPUs."""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from profcollect.devices.discovery import Devices
from profcollect.errors import ProfcollectError
from profcollect.results.folder import Manifest, Options
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.batches import SWEEP, Batch, Source, measure_batches
from profcollect.runner.builds import prepare_all
from profcollect.runner.context import RunContext, open_context
from profcollect.runner.gpus import VISIBILITY_VARIABLES, GpuLocks, Slot, choose_slots
from profcollect.runner.inputs import Inputs
from profcollect.runner.passes import CaseRun, expected_passes
from profcollect.runner.plan import Machine, Plan, PlannedCase, make_plan, refuse_shared_rows
from profcollect.runner.process import in_threads
from profcollect.runner.scheduler import Worker, describe_reuse, measure_again_if_edited, take_all
from profcollect.spec.limits import MAX_CASES
from profcollect.spec.load import Spec


class Local:
    def __init__(self, devices: str | None = None) -> None:
        self._wanted = devices
        self._here = Devices()
        self._slots: list[Slot] = []
        self._plans: dict[str, Plan] = {}
        """With --devices, a plan for each GPU model, since builds and counters depend on it."""

    def width(self, plan: Plan) -> int:
        """How many cases can be measured at once."""
        return len(self._slots) or 1

    def plan(self, spec: Spec, options: Options, earlier: Manifest | None, most: int = MAX_CASES) -> Plan:
        if options.compile_only:
            from profcollect.runner.compile_only import CompilingMachine

            return make_plan(spec, options, CompilingMachine(self._here), most)
        if self._wanted is None:
            return make_plan(spec, options, Machine(self._here), most)
        self._slots = choose_slots(self._wanted, self._here.gpus, os.environ)
        if fixed := next(
            (name for t in spec.targets.values() for name in VISIBILITY_VARIABLES if name in t.env), None
        ):
            raise ProfcollectError(f"--devices chooses the GPUs, so {spec.file} must not set {fixed}")
        models = {slot.model: slot for slot in reversed(self._slots)}
        self._plans = {
            model: make_plan(spec, options, Machine(Devices(slot.env)), most)
            for model, slot in models.items()
        }
        plan, names = self._plans[self._slots[0].model], " and ".join(sorted(models))
        if len({frozenset(planned.case.id for planned in each.work) for each in self._plans.values()}) > 1:
            raise ProfcollectError(f"--devices: the spec has different cases on {names}; run each on its own")
        if len(self._slots) > 1:
            refuse_shared_rows(plan)
        if len(models) > 1:
            plan.warnings.append(
                f"the cases are spread over unlike GPUs, {names}, and do not compare across them"
            )
        if not self._here.gpus:
            effect = "has no effect: these cases run one at a time"
            if any(map(self._can_be_pinned, plan.work)) or plan.is_partial:
                effect = f"only runs commands side by side and sets {next(iter(self._slots[0].env))}"
            plan.warnings.append(f"no GPU was found, so --devices {effect}")
        return plan

    def describe(self, plan: Plan, results: Path) -> Iterable[str]:
        from profcollect.runner.dry_run import describe

        workers = [
            f"worker: {name}={value} {slot.model}".strip()
            for slot in self._slots
            for name, value in slot.env.items()
        ]
        return [*workers, *describe(plan, results)]

    def execute(self, attempt: Attempt, source: Source, progress: ProgressListener) -> bool:
        if saved := len(attempt.plan.selected):
            attempt.save()
        plans = [*self._plans.values()] or [attempt.plan]
        with (
            open_context(attempt, progress, Inputs(attempt, "main"), "main") as context,
            ExitStack() as stack,
        ):
            gpus = [
                stack.enter_context(context.on_gpu(f"gpu{n}", slot)) for n, slot in enumerate(self._slots)
            ]

            def build_and_measure(batch: Batch) -> None:
                prepare_all(context, [planned for plan in plans for planned in batch.work(plan)])
                self._measure(batch, context, gpus)

            def measure(batch: Batch) -> bool:
                nonlocal saved
                for plan in plans:
                    plan.add(batch.cases or [])
                if len(attempt.plan.selected) > saved:
                    saved = len(attempt.plan.selected)
                    if len(gpus) > 1:
                        refuse_shared_rows(attempt.plan)
                    attempt.save()
                    inputs = Inputs(attempt, "main")  # the new cases may read other files
                    for each in (context, *gpus):
                        each.inputs = inputs
                measure_again_if_edited(context, lambda: build_and_measure(batch))
                return True

            return measure_batches(source, attempt, measure, progress)

    def _measure(self, batch: Batch, context: RunContext, gpus: list[RunContext]) -> None:
        """`gpus` has a context for each slot; `context` takes the cases that cannot be pinned to one."""
        plan, progress, stop = context.attempt.plan, context.progress, context.stop
        # A case that was begun on a GPU stays there. The others go to whichever worker is free.
        begun: dict[str | None, list[PlannedCase]] = {slot.id: [] for slot in self._slots}
        queue: deque[PlannedCase] = deque()
        unpinned = []
        for planned in batch.work(plan):
            if self._slots and self._can_be_pinned(planned):
                begin = context.state.case(planned.case.id).begin
                begun.get(begin.device_id if begin else None, queue).append(planned)
            else:
                unpinned.append(planned)
        runs: list[CaseRun] = []
        threads = []
        for slot, gpu_context in zip(self._slots, gpus, strict=True):
            worker = Worker(gpu_context, batch, GpuLocks(slot.physical, stop, progress.warn, always=True))
            for_model = {planned.case.id: planned for planned in batch.work(self._plans[slot.model])}
            own = worker.start(for_model[planned.case.id] for planned in begun[slot.id])
            threads.append(
                partial(
                    worker.measure,
                    own,
                    map(for_model.__getitem__, (each.case.id for each in take_all(queue))),
                )
            )
            runs += own
        worker = Worker.on_default_device(context, batch, self._here)
        own = worker.start(unpinned)
        runs = own + runs
        if context.attempt.number > 1 and batch == SWEEP:
            reasons = [run.reason for run in runs] + ["not yet measured on these GPUs"] * len(queue)
            progress.say(describe_reuse(reasons))
        if threads:
            progress.expect(
                sum(expected_passes(p, batch, validate_only=context.validate_only) for p in queue)
            )
            in_threads(threads, stop, len(threads))
        worker.measure(own)
        if context.validate_only and any(run.superseded for run in runs):
            context.warn("cases had changed, so their times no longer count; --resume measures them again")

    def _can_be_pinned(self, planned: PlannedCase) -> bool:
        """Not CPU cases, which would slow each other, nor WebGPU, which ignores visibility variables."""
        device, keys = planned.target.device, planned.target.keys
        if not self._here.gpus:
            return keys.device == "auto" and not keys.kernel
        return device is not None and device.kind == "gpu" and device.runtime != "webgpu"
