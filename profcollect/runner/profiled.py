"""A pass under a profiler, and what a failure of it means."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from profcollect.errors import ProfcollectError
from profcollect.kernels.protocol import profiled_iterations
from profcollect.model import Pass
from profcollect.parsers.combine import one_per_kernel
from profcollect.parsers.model import COLLECTIVE, Record, in_sequence
from profcollect.profilers.base import (
    Job,
    NoGpuWork,
    NoKernel,
    Profiler,
    ProfilerFailure,
    Reading,
    listed,
    name_pattern,
)
from profcollect.results.privacy import make_private_folder
from profcollect.runner.commands import needs_private_temp, pass_name, profiler_jobs, write_harness_input
from profcollect.runner.context import RunContext
from profcollect.runner.execution import KEPT_BYTES, Execution, PassError
from profcollect.runner.function_passes import read_function
from profcollect.runner.plan import PlannedCase
from profcollect.runner.ranks import invocations_of, rank_jobs, read_ranks
from profcollect.runner.row_kernels import row_choices, row_parts
from profcollect.spec.formulas import Scope
from profcollect.spec.profiling import KernelChoice

# nsys needs two or three seconds to end its agent and write its report, and ncu to release the GPU.
PROFILER_GRACE_SECONDS = 10.0


def profile(
    context: RunContext,
    planned: PlannedCase,
    profiler: Profiler[Any],
    execution: Execution,
    *,
    traced: bool,
    gives_time: bool,
) -> None:
    """Fill in the execution's result, or raise PassError. What `auto` can do without is `skipped`."""
    profilers, name, target = context.profilers, execution.result.name, planned.target
    auto = target.auto
    left = profilers.seconds_left(profiler) if auto else None
    start = time.monotonic()
    ending: PassError | None = None
    is_users_mistake = False
    try:
        if reason := profilers.why_unusable(profiler, context.note):
            if auto:
                profilers.drop(
                    [pass_name(profiler, role) for role in profiler.roles], None, reason, context.note
                )
            raise ProfilerFailure(reason, lasting=True)
        _measure(context, planned, profiler, execution, left, traced)
    except NoGpuWork as idle:
        if auto:
            profilers.drop([name], target.name, str(idle), context.note)
        else:
            execution.result.warnings.append(f"{profiler.name}: {idle}")
        raise PassError("skipped", f"{profiler.name}: {idle}") from None
    except ProfilerFailure as failure:
        ending = PassError("failed", f"{profiler.name}: {failure}")
        is_empty = isinstance(failure, NoKernel) and not failure.seen
        is_users_mistake = isinstance(failure, NoKernel) and not is_empty
        if auto and (failure.lasting or (is_empty and not profilers.has_worked(name, target.name))):
            profilers.drop([name], None if failure.lasting else target.name, str(failure), context.note)
    except PassError as ended:
        ending = PassError(ended.status, f"{profiler.name}: {ended.cause}")
    else:
        profilers.succeeded(name, target.name)
    if profiler.noise:
        execution.hidden = max(profiler.noise.findall(execution.output.text()), key=len, default="")
    profilers.spend(profiler, time.monotonic() - start)
    if auto and (left := profilers.seconds_left(profiler)) is not None and left <= 0:
        reason = (
            f"its budget of {profiler.budget:g} s is spent; --resume goes on, "
            "or set its `budget` under `profilers`"
        )
        profilers.drop([name], None, reason, context.note)
    if ending is None:
        return
    if not auto or (is_users_mistake and gives_time):
        raise ending
    if profilers.count_failure(name, target.name):
        profilers.drop([name], target.name, ending.cause, context.note)
    if profilers.is_dropped(name, target.name):
        raise PassError("skipped", ending.cause)
    if gives_time and profilers.has_worked(name, target.name):
        raise ending  # another clock's time would not compare with the other cases'
    execution.result.warnings.append(ending.cause)
    raise PassError("skipped", ending.cause)


def _measure(
    context: RunContext,
    planned: PlannedCase,
    profiler: Profiler[Any],
    execution: Execution,
    left: float | None,
    traced: bool,
) -> None:
    result, keys = execution.result, planned.target.keys
    timeout = (keys.command and keys.command.timeout) or keys.timeout
    execution.folder()
    write_harness_input(planned, execution)
    trace = _whole_trace(context, planned) if traced and result.role == "counters" else None
    jobs = profiler_jobs(
        planned, profiler, result.role, execution.folders, traced=trace, device_env=context.env
    )
    jobs = [_without_traced_collectives(job, profiler, is_function=bool(keys.function)) for job in jobs]
    collectives = [record.kernel for record in trace or () if COLLECTIVE.search(record.kernel)]
    if collectives and jobs[0].ranks and not profiler.can_leave_out_kernels():
        raise _skipped(result, f"it cannot leave out collectives, which would hang: {listed(collectives)}")
    if trace and len(jobs[0].left_out) == len(trace):
        raise _only_collectives(result, jobs[0].left_out)
    iterations = planned.recipe.iterations
    read = partial(_read, profiler=profiler, execution=execution, timeout=min(timeout, left or timeout))
    readings, nothing, counted = [], [], []
    for job in jobs:
        try:
            readings.append(read_function(job, profiler, iterations, read) if keys.function else read(job))
            counted.append((job, readings[-1]))
        except NoKernel as empty:
            nothing.append(empty)  # one step of several may well launch none
    kernels = one_per_kernel([record for reading in readings for record in reading.kernels])
    if keys.kernel and keys.kernels:  # for a profiler that makes its readings without `Reading.of`
        own = re.compile("|".join({name_pattern(launch["name"]) for launch in jobs[0].launches}))
        kernels = [record for record in kernels if own.search(record.kernel)]
        nothing.append(NoKernel())
    if not kernels and result.left_out:
        raise _only_collectives(result, result.left_out)
    if not kernels:
        seen = dict.fromkeys(name for empty in nothing for name in empty.seen)
        raise NoKernel(list(seen), nothing[-1].detail)
    if result.role != "simulation" and any("duration_ns" in record.metrics for record in kernels):
        if not any(record.metrics.get("duration_ns") for record in kernels):
            raise ProfilerFailure("every kernel has a time of zero")
    elif result.role == "trace":
        raise ProfilerFailure("the trace holds no times")
    _fill(result, kernels, readings)
    if result.role == "counters" and not keys.rows:
        from profcollect.runner.source_lines import add_source_lines

        for job, reading in counted:
            add_source_lines(context, profiler, execution, job, reading, timeout)
    if keys.rows:
        _add_rows(context, planned, profiler, execution, jobs)
    for reading in readings:
        result.warnings += [f"{profiler.name}: {warning}" for warning in reading.warnings]
        for name, value in reading.metrics.items():
            result.metrics[name] = result.metrics.get(name, 0) + value
    if planned.recipe.harness_input:
        result.iterations, result.isolated = profiled_iterations(result.role, iterations)[1], True


def _fill(result: Pass, kernels: list[Record], readings: list[Reading]) -> None:
    result.kernels, result.capped = kernels, any(reading.capped for reading in readings)
    result.busy = in_sequence([reading.busy for reading in readings])
    result.operators = [each for reading in readings for each in reading.operators]
    result.incomplete = "; ".join(reading.incomplete for reading in readings if reading.incomplete)


def _add_rows(
    context: RunContext, planned: PlannedCase, profiler: Profiler[Any], execution: Execution, jobs: list[Job]
) -> None:
    """Read the same files again for each row that the program printed, with that row's kernels."""
    result, target, output = execution.result, planned.target, execution.output.text()

    def read(part: Pass, choice: KernelChoice) -> None:
        readings = []
        for job in jobs:
            # The counter pass left out the collectives, and so must the choice.
            own = choice.model_copy(update={"exclude": [*choice.exclude, *job.kernels.exclude]})
            with suppress(NoKernel):
                readings.append(read_ranks(replace(job, kernels=own), profiler, output))
        readings = [reading for reading in readings if reading.kernels]
        _fill(part, one_per_kernel([record for reading in readings for record in reading.kernels]), readings)

    rows = [row for each in context.state.case(planned.case.id).passes.get("time", ()) for row in each.rows]
    try:
        choices = row_choices(rows, target.keys, Scope(planned.case.params, target.keys.let, target.facts))
        result.parts = row_parts(result, choices, read)
    except (ProfcollectError, ValueError) as error:
        raise ProfilerFailure(f"kernels: {error}") from None


def _whole_trace(context: RunContext, planned: PlannedCase) -> list[Record] | None:
    """The kernels of the case's trace, unless it lost launches."""
    results = context.state.case(planned.case.id).results()
    trace = next((result for result in results if result.role == "trace" and result.status == "ok"), None)
    return trace.kernels if trace and not trace.incomplete else None


def _without_traced_collectives(job: Job, profiler: Profiler[Any], *, is_function: bool) -> Job:
    if not (job.traced and job.may_drop_collectives and profiler.can_leave_out_kernels()):
        return job
    spared = job.without_collectives([record.kernel for record in job.traced])
    # A function's set-up may hold collectives that its trace leaves out.
    return spared if spared.left_out or is_function else job


def _only_collectives(result: Pass, kernels: Sequence[str]) -> PassError:
    return _skipped(result, f"only collectives ran, which hang when they are counted: {listed(kernels)}")


def _skipped(result: Pass, cause: str) -> PassError:
    result.warnings.append(f"{result.name}: {cause}")
    return PassError("skipped", cause)


def _read(job: Job, profiler: Profiler[Any], execution: Execution, timeout: float) -> Reading:
    """A reading with at least one kernel."""
    before = len(execution.output.text())

    def output() -> str:
        """This step's, as far as the output is kept whole."""
        return execution.output.text()[before if before < KEPT_BYTES else 0 :]

    def retry() -> Job | None:
        """With no trace, a collective shows itself only when the profiler gets stuck on it."""
        if not (job.may_drop_collectives and profiler.can_leave_out_kernels()):
            return None
        begun = list(dict.fromkeys(profiler.kernels_begun(output())))
        return job.without_collectives(begun) if any(map(COLLECTIVE.search, begun)) else None

    def explained() -> ProfilerFailure | None:
        return next(filter(None, (profiler.explain(each, output()) for each in rank_jobs(job))), None)

    execution.result.left_out = list(dict.fromkeys([*execution.result.left_out, *job.left_out]))
    make_private_folder(job.folder)
    invocations = invocations_of(job, profiler)
    for invocation in invocations:
        invocation.write_files()
        try:
            with _private_temp(job, profiler, execution) as temp:
                ended = execution.run(
                    invocation.argv,
                    timeout,
                    env=invocation.env | temp,
                    stdout=invocation.stdout,
                    grace=PROFILER_GRACE_SECONDS,
                    fatal=profiler.fatal(job),
                )
        except PassError as stopped:
            if stopped.status == "timeout" and (again := retry()):
                return _read(again, profiler, execution, timeout)
            if stopped.status == "timeout" and (known := profiler.explain_hang(job, output())):
                raise PassError("timeout", f"{stopped.cause}. {known}") from None
            raise
        if not ended.ok:
            if again := retry():
                return _read(again, profiler, execution, timeout)
            profiler.adapt(output())
            if invocation is invocations[0] and invocations_of(job, profiler) != invocations:
                return _read(job, profiler, execution, timeout)
            raise explained() or ProfilerFailure(ended.describe())
    try:
        reading = read_ranks(job, profiler, output())
    except ProfcollectError as error:
        raise explained() or ProfilerFailure(" ".join(str(error).split())) from None
    if not reading.kernels:
        raise (None if reading.seen else explained()) or NoKernel(reading.seen)
    return reading


@contextmanager
def _private_temp(job: Job, profiler: Profiler[Any], execution: Execution) -> Iterator[dict[str, str]]:
    """Variables that give the profiler, if it needs one, a temporary folder that others cannot read."""
    if job.ranks or not needs_private_temp(profiler):
        yield {}
        return
    # A local disk disturbs a trace least, but a launcher may lead where only the results folder is seen.
    wanted = str(job.folder) if profiler.launcher else execution.folders.real(execution.env.get("TMPDIR", ""))
    parent = wanted if wanted.startswith("/") and os.access(wanted, os.W_OK) else None
    with TemporaryDirectory(prefix="profcollect-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield {"TMPDIR": folder}
