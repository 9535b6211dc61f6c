"""Profiling a function's measured calls, without its set-up, its first call or its `reset`.

A profiler tells them apart by an NVTX range or by its clock where it can. Otherwise the function is also
profiled without those calls, which shows how many launches to leave out.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profcollect.kernels import protocol
from profcollect.parsers.names import short_name
from profcollect.profilers.base import Job, NoKernel, Profiler, ProfilerFailure, Reading, listed

if TYPE_CHECKING:
    from profcollect.parsers.profile import Profile

Read = Callable[[Job], Reading]


def marked_job(job: Job, profiler: Profiler[Any]) -> Job:
    """The first attempt, in which the harness marks the calls in the way that the profiler can see."""
    if profiler.marks_calls_by == "range":
        return replace(job, own_range=protocol.NVTX_RANGE, measured=partial(_in_range, file=_calls_file(job)))
    if profiler.marks_calls_by == "clock":
        argv = [*job.argv, protocol.BY_CLOCK]
        return replace(job, argv=argv, measured=partial(_in_spans, file=_calls_file(job)))
    return job


def read_function(job: Job, profiler: Profiler[Any], iterations: int | None, read: Read) -> Reading:
    """`iterations` is the spec's."""
    if profiler.marks_calls_by == "step":
        return read(job)
    if profiler.marks_calls_by:
        try:
            reading = read(marked_job(job, profiler))
        except NoKernel:
            pass  # the launches may be a child process's, which no mark reaches
        else:
            noted = protocol.read_calls(_calls_file(job))
            is_marked = reading.isolated and all(each.in_range or each.spans for each in noted)
            is_alone = reading.processes <= max(len(noted), 1)
            if is_marked and (is_alone or _allow_for_workers(reading, job, iterations)):
                return reading
    return _by_difference(job, profiler, protocol.profiled_iterations(job.role, iterations)[1], read)


def _allow_for_workers(reading: Reading, job: Job, iterations: int | None) -> bool:
    """Whether a reading can stand although another process, which the range does not reach, used the GPU.

    In a trace, that process launched kernels. ncu tells only that it loaded CUDA, as PyTorch's compiling
    workers do, and to count without the range would replay all of the autotuning.
    """
    if job.role == "trace":
        return False
    if job.traced is None:
        reason = "another process used the GPU too, and its launches are not counted"
        reading.mark_estimates([record.kernel for record in reading.kernels], reason)
        return True
    traced = sum(record.calls for record in job.traced if record.kernel not in job.left_out)
    return (
        sum(record.calls for record in reading.kernels) * protocol.profiled_iterations("trace", iterations)[1]
        >= traced
    )


def _calls_file(job: Job) -> Path:
    return job.folder.with_name(protocol.CALLS_FILE)


def _in_range(profile: "Profile", file: Path) -> "Profile | None":
    """None unless the range is seen to hold the calls' launches."""
    inside = [protocol.NVTX_RANGE in record.nvtx_stack for record in profile.without_raw()]
    if not any(inside):
        return None
    # Only a `reset` launches between the calls. With none, a thread or a process did, for the calls.
    if not all(inside[inside.index(True) :]) and not any(
        each.has_reset for each in protocol.read_calls(file)
    ):
        return None
    return profile.take([row for row, is_inside in enumerate(inside) if is_inside])


def _in_spans(profile: "Profile", file: Path) -> "Profile | None":
    """None unless the profiler's clock is seen to agree with the harness's."""
    import numpy as np

    from profcollect.parsers.profile import launch_times

    edges = [edge for each in protocol.read_calls(file) for span in each.spans for edge in span]
    starts, ends = launch_times(profile)
    if not len(profile) or np.isnan(ends).any() or edges != sorted(edges):  # as from ranks that overlap
        return None
    places = np.searchsorted(edges, starts)
    inside = places % 2 == 1
    # No launch runs through a pause, and none follows the last call.
    if (places != np.searchsorted(edges, ends)).any() or not inside[starts.argmax()]:
        return None
    return profile.take(np.flatnonzero(inside).tolist())


@dataclass(frozen=True)
class _Unmeasured:
    """By kernel, the launches before the first measured `reset`, and those of each `reset`."""

    before: Counter[str]
    reset: Counter[str]
    iterations: int

    def remaining(self, kernel: str, launches: int) -> int:
        return launches - self.before[kernel] - self.iterations * self.reset[kernel]

    def __call__(self, profile: "Profile") -> "Profile | None":
        records = list(profile.without_raw())
        if any("calls" in record.metrics for record in records):
            return None  # a summary has no single launches
        launches, seen, rows = Counter(record.kernel for record in records), Counter[str](), []
        for row, kernel in enumerate(record.kernel for record in records):
            number, per_iteration = seen[kernel] - self.before[kernel], launches[kernel] - self.before[kernel]
            seen[kernel] += 1
            if number >= 0 and number % max(per_iteration // self.iterations, 1) >= self.reset[kernel]:
                rows.append(row)
        return profile.take(rows)


def _by_difference(job: Job, profiler: Profiler[Any], iterations: int, read: Read) -> Reading:
    def variant(name: str, flag: str) -> Job:
        return replace(job, argv=[*job.argv, flag], folder=job.folder.with_name(f"{job.folder.name}-{name}"))

    def launches(name: str, flag: str) -> Counter[str]:
        try:
            reading = read(variant(name, flag))
        except NoKernel:
            return Counter()
        if reading.incomplete:
            raise ProfilerFailure(f"it cannot tell the measured calls from the set-up: {reading.incomplete}")
        return Counter({record.kernel: int(record.calls) for record in reading.kernels})

    before = launches("set-up", protocol.STOP_AFTER_WARM_UP)
    if before:  # autotuning may launch as often as fits in some time
        _require_equal(before, launches("set-up-again", protocol.STOP_AFTER_WARM_UP), profiler)
    reset: Counter[str] = Counter()
    if before and any(each.has_reset for each in protocol.read_calls(_calls_file(job))):
        with_reset = launches("reset", protocol.STOP_AFTER_RESET)
        reset = with_reset - before
        _require_equal(before + reset, with_reset, profiler)
    unmeasured = _Unmeasured(before, reset, iterations)
    try:
        reading = read(replace(variant("calls", protocol.UNMARKED), measured=unmeasured))
    except NoKernel:
        if not before:
            raise
        reading = Reading([], isolated=True)
    if not reading.isolated:
        _subtract(reading, unmeasured)
    if not reading.kernels:
        raise NoKernel(detail=f"Only its set-up, first call or `reset` did: {listed(list(before))}")
    uneven = [record.kernel for record in reading.kernels if record.calls % iterations]
    reading.mark_estimates(
        [kernel for kernel in uneven if before[kernel]],
        "its launches differ from call to call, so some may be those of the set-up or `reset`",
    )
    return reading


def _require_equal(one: Mapping[str, int], other: Mapping[str, int], profiler: Profiler[Any]) -> None:
    if unsteady := [
        short_name(kernel) for kernel in {**one, **other} if one.get(kernel) != other.get(kernel)
    ]:
        remedy = "make the set-up repeatable, or leave these kernels out with `kernels.exclude`"
        if profiler.marks_calls_by == "range":
            remedy = f"install the `nvtx` package and launch from the function's own process, or {remedy}"
        raise ProfilerFailure(
            f"it cannot tell the measured calls from the set-up, whose launches of {listed(unsteady)} "
            f"differ from process to process; {remedy}"
        )


def _subtract(reading: Reading, unmeasured: _Unmeasured) -> None:
    """From a profiler that gives only means, the counts can be put right, and the means cannot."""
    kept, mixed = [], []
    for record in reading.kernels:
        if (count := unmeasured.remaining(record.kernel, int(record.calls))) > 0:
            kept.append(record.model_copy(update={"metrics": record.metrics | {"calls": count}}))
            mixed += [record.kernel] * (count != record.calls)
    reading.kernels, reading.busy = kept, None
    reading.mark_estimates(mixed, "its mean includes launches of the set-up, the first call or `reset`")
