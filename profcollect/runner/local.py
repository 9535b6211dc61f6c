"""Measuring on this machine: on the default device, or with a worker for each of several GPUs."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from profcollect.devices.discovery import Devices
from profcollect.errors import ProfcollectError
from profcollect.results.folder import Manifest, Options
from profcollect.runner.attempt import Attempt, ProgressListener
from profcollect.runner.builds import prepare_all
from profcollect.runner.context import RunContext, open_context
from profcollect.runner.gpus import VISIBILITY_VARIABLES, GpuLocks, Slot, choose_slots, physical_name
from profcollect.runner.inputs import Inputs
from profcollect.runner.passes import CaseRun, estimate
from profcollect.runner.plan import Machine, Plan, PlannedCase, make_plan, refuse_shared_rows
from profcollect.runner.process import Stop
from profcollect.runner.scheduler import Worker, describe_reuse, measure_again_if_edited
from profcollect.spec.load import Spec


class Local:
    def __init__(self, devices: str | None = None) -> None:
        self._wanted = devices
        self._here = Devices()
        self._slots: list[Slot] = []
        self._work: dict[str, dict[str, PlannedCase]] = {}
        """By GPU model, since builds and counters depend on it, and then by case."""

    def plan(self, spec: Spec, options: Options, earlier: Manifest | None) -> Plan:
        if self._wanted is None:
            return make_plan(spec, options, Machine(self._here))
        self._slots = choose_slots(self._wanted, self._here.gpus, os.environ)
        if fixed := next(
            (name for t in spec.targets.values() for name in VISIBILITY_VARIABLES if name in t.env), None
        ):
            raise ProfcollectError(f"--devices chooses the GPUs, so {spec.file} must not set {fixed}")
        models = {slot.model: slot for slot in reversed(self._slots)}
        plans = {
            model: make_plan(spec, options, Machine(Devices(slot.env))) for model, slot in models.items()
        }
        self._work = {model: {p.case.id: p for p in plan.work} for model, plan in plans.items()}
        plan, names = plans[self._slots[0].model], " and ".join(sorted(models))
        if any(work.keys() != self._work[self._slots[0].model].keys() for work in self._work.values()):
            raise ProfcollectError(f"--devices: the spec has different cases on {names}; run each on its own")
        if len(self._slots) > 1:
            refuse_shared_rows(plan)
        if len(models) > 1:
            plan.warnings.append(
                f"the cases are spread over unlike GPUs, {names}, and do not compare across them"
            )
        if not self._here.gpus:
            effect = "has no effect: these cases run one at a time"
            if any(map(self._can_be_pinned, plan.work)):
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

    def execute(self, attempt: Attempt, progress: ProgressListener) -> bool:
        attempt.save()
        plan = attempt.plan
        with (
            open_context(attempt, progress, Inputs(attempt, "main"), "main") as context,
            ExitStack() as stack,
        ):
            variants = [planned for work in self._work.values() for planned in work.values()]
            gpus = [
                stack.enter_context(context.on_gpu(f"gpu{n}", slot)) for n, slot in enumerate(self._slots)
            ]

            def measure() -> None:
                # On a second try too, since the edit may have been to a build's source or its program.
                prepare_all(context, variants or plan.work)
                self._measure(context, gpus)

            measure_again_if_edited(context, measure)
        return True

    def _measure(self, context: RunContext, gpus: list[RunContext]) -> None:
        """`gpus` has a context for each slot; `context` takes the cases that cannot be pinned to one."""
        attempt, stop = context.attempt, context.stop
        plan, progress, validate_only = attempt.plan, context.progress, attempt.plan.options.validate_only
        own: dict[str | None, list[str]] = {slot.id: [] for slot in self._slots}
        shared: deque[str] = deque()
        rest = []
        for planned in plan.work:
            if self._slots and self._can_be_pinned(planned):
                begin = attempt.state.case(planned.case.id).begin
                own.get(begin.device_id if begin else None, shared).append(planned.case.id)
            else:
                rest.append(planned)
        pinned = []
        for slot, gpu_context in zip(self._slots, gpus, strict=True):
            worker = Worker(
                gpu_context,
                GpuLocks(slot.physical, stop, progress.warn, always=True),
                validate_only=validate_only,
            )
            work = self._work[slot.model]
            pinned.append((worker, worker.start(work[case] for case in own[slot.id]), _queue(shared, work)))
        uses_gpu = any(target.device and target.device.kind == "gpu" for target in plan.targets.values())
        gpu = next(iter(self._here.gpus), None) if uses_gpu else None
        locks = GpuLocks(physical_name(gpu, os.environ) if gpu else None, stop, progress.warn)
        last = Worker(context, locks, validate_only=validate_only, default_gpu=gpu.selector if gpu else None)
        unpinned = last.start(rest)
        runs = [*unpinned, *(run for _, taken, _ in pinned for run in taken)]
        if attempt.number > 1:
            progress.say(
                describe_reuse(
                    [run.reason for run in runs] + ["not yet measured on these GPUs"] * len(shared)
                )
            )
        if pinned:
            any_work = self._work[self._slots[0].model]
            progress.expect(sum(estimate(any_work[case], validate_only=validate_only) for case in shared))
            _measure_together(pinned, stop)
        last.measure(unpinned)
        if validate_only and any(run.superseded for run in runs):
            context.warn("cases had changed, so their times no longer count; --resume measures them again")

    def _can_be_pinned(self, planned: PlannedCase) -> bool:
        """CPU cases would slow each other, and WebGPU heeds no visibility variable: these run one by one."""
        device, keys = planned.target.device, planned.target.keys
        if not self._here.gpus:
            return keys.device == "auto" and not keys.kernel
        return device is not None and device.kind == "gpu" and device.runtime != "webgpu"


def _queue(shared: deque[str], work: dict[str, PlannedCase]) -> Iterator[PlannedCase]:
    with suppress(IndexError):
        while True:
            yield work[shared.popleft()]


def _measure_together(workers: list[tuple[Worker, list[CaseRun], Iterator[PlannedCase]]], stop: Stop) -> None:
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            futures = [pool.submit(worker.measure, own, queue) for worker, own, queue in workers]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            stop.set()
            raise
