"""Warming a workload up and timing it in one process, and checking the device's timer against the host's.

The check is needed: Apple's OpenCL, for one, counts in ticks of 125/3 ns and calls them nanoseconds.
"""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from profcollect.kernels.runtime import Launch, Stamps

if TYPE_CHECKING:
    from profcollect.kernels.kernel_target import KernelWorkload

T = TypeVar("T")

# An idle GPU needs some milliseconds of work to raise its clocks.
_WARM_UP_SECONDS = 0.02
# One that has just timed another case is warm already, and only its caches need filling.
_STILL_WARM_SECONDS, _SHORT_WARM_UP_SECONDS = 0.05, 0.005
_last_timed = -math.inf
# Without `iterations`, time enough for a steady median. The longer limit holds until the minimum is reached.
_TIMING_SECONDS, _SLOW_TIMING_SECONDS = 0.05, 1.0
# A short kernel's median is steady sooner.
_SHORT_TIMING_SECONDS, _AMPLE_ITERATIONS = 0.015, 15
_MIN_ITERATIONS, _MAX_ITERATIONS = 3, 1000
# Queueing a launch or its timers from Python takes 10 to 100 µs, at most 1% of a launch this long.
_LATENCY_MATTERS_NS = 10_000_000

# Two correct clocks differ by less than this factor, plus the coarsest timers' resolution.
_DRIFT, _RESOLUTION_NS = 1.1, 100_000
# The host waits longer than the device works, but not by this factor and this delay in every iteration.
_MAX_WAIT_FACTOR, _WAKE_UP_NS = 8, 2_000_000
# A loaded machine delays some iterations, so a long wait counts only if it lasts through this many.
_TRIES, _RETRY_SECONDS = 50, 1.0
# A timer that runs fast or slow shows only when whole iterations lie between the first and the last.
_MIN_FOR_A_RATE = 4


def _warm_up(iterate: Callable[[], T], done_ns: float = 0) -> list[T]:
    iterations, start = [], time.monotonic() - done_ns / 1e9
    while time.monotonic() - start < _WARM_UP_SECONDS:
        iterations.append(iterate())
    return iterations


def _series(iterate: Callable[[], T], count: int | None, ample: float = math.inf) -> list[T]:
    if count:
        return [iterate() for _ in range(count)]
    iterations: list[T] = []
    start = time.monotonic()
    while len(iterations) < _MAX_ITERATIONS:
        iterations.append(iterate())
        allowed = _TIMING_SECONDS if len(iterations) >= _MIN_ITERATIONS else _SLOW_TIMING_SECONDS
        if time.monotonic() - start > (_SHORT_TIMING_SECONDS if len(iterations) >= ample else allowed):
            break
    return iterations


def time_function(iterate: Callable[[], int], count: int | None) -> dict[str, Any]:
    """The harness's result for a function. `iterate` calls it once and returns the time in ns."""
    iterate()  # the first call may compile, so it does not count as warm-up
    _warm_up(iterate)
    times = _series(iterate, count)
    return {"metrics": {"duration_ns": statistics.median(times)}, "iterations": len(times)}


def time_kernels(workload: "KernelWorkload", launches: list[Launch], count: int | None) -> dict[str, Any]:
    """The harness's result for a kernel: its time by the device's clock and by the host's."""
    global _last_timed
    first = workload.iterate()
    # Only device time counts as warm-up: the rest of a first iteration may be compilation.
    done_ns: float = min(sum(first.launches_ns), first.host_ns)
    if time.monotonic() - done_ns / 1e9 - _last_timed < _STILL_WARM_SECONDS:
        done_ns += (_WARM_UP_SECONDS - _SHORT_WARM_UP_SECONDS) * 1e9
    warm_up = [first, *_warm_up(workload.iterate, done_ns)]

    def is_short(seen: list[Stamps]) -> bool:
        return min(sum(stamps.launches_ns) for stamps in seen) < _LATENCY_MATTERS_NS * len(launches)

    will_be_held = workload.needs_holding and is_short(warm_up)
    on_host = on_device = [] if will_be_held else _series(workload.iterate, count, _AMPLE_ITERATIONS)
    seen = warm_up + on_device
    fault = timer_fault(seen, workload.iterate)
    if workload.timers_slow_the_host and is_short(seen):
        on_host = _series(lambda: workload.iterate(bare=True), count, _AMPLE_ITERATIONS)
    if workload.needs_holding and is_short(seen) and not fault:
        workload.iterate(held=True)  # finds how long to hold
        on_device = _series(lambda: workload.iterate(held=True), count, _AMPLE_ITERATIONS)
    _last_timed = time.monotonic()
    host_ns = statistics.median(stamps.host_ns for stamps in on_host)
    if fault:
        return {
            "metrics": {"duration_ns": host_ns, "host_duration_ns": host_ns},
            "iterations": len(on_host),
            "sources": {"duration_ns": f"the host's clock, queueing and waiting included, since {fault}"},
            "estimates": {"duration_ns": fault},
            "warnings": ["the device's timer disagrees with the host's clock, so the time is the host's"],
        }
    device_ns = statistics.median(sum(stamps.launches_ns) for stamps in on_device)
    return {
        "metrics": {"duration_ns": device_ns, "host_duration_ns": host_ns},
        "iterations": len(on_device),
        "kernels": _kernel_summaries(launches, on_device),
    }


def _kernel_summaries(launches: list[Launch], iterations: list[Stamps]) -> list[dict[str, Any]]:
    times = defaultdict(list)
    for iteration in iterations:
        for launch, duration in zip(launches, iteration.launches_ns, strict=True):
            times[launch["name"]].append(duration)
    return [
        {
            "kernel": name,
            "short_name": name,
            "metrics": {"duration_ns": statistics.fmean(durations), "calls": len(durations)},
            "min_duration_ns": min(durations),
            "max_duration_ns": max(durations),
            "grid": _common(launches, name, "blocks"),
            "block": _common(launches, name, "threads"),
        }
        for name, durations in times.items()
    ]


def _common(launches: list[Launch], name: str, key: str) -> list[int] | None:
    """A kernel's blocks or threads; None if its launches differ in them, as in a profiler's summary."""
    first, *others = (launch[key] for launch in launches if launch["name"] == name)
    return first if all(other == first for other in others) else None


def timer_fault(iterations: Sequence[Stamps], iterate: Callable[[], Stamps]) -> str | None:
    """What is wrong with the device's timer, if anything. Calls `iterate` if it needs more samples."""
    seen = list(iterations)
    while len(seen) < _MIN_FOR_A_RATE and not any(map(_agrees, seen)):
        seen.append(iterate())
    if statistics.median(sum(one.launches_ns) for one in seen) <= 0:
        return "the device's timer gives a time of zero or less"
    if 2 * sum(map(_exceeds_host, seen)) > len(seen):
        factor = statistics.median(sum(one.launches_ns) / one.host_ns for one in seen)
        return f"the device's timer gives {factor:,.1f} times as long as the host waited"
    if any(map(_agrees, seen)):
        return None
    if fault := _wrong_rate(seen):
        return fault
    deadline = time.monotonic() + _RETRY_SECONDS
    while all(map(_waited_far_longer, seen)):
        if len(seen) >= _TRIES or time.monotonic() > deadline:
            best = min(seen, key=lambda one: one.host_ns)
            counted, waited = sum(best.launches_ns) / 1e6, best.host_ns / 1e6
            return f"the device's timer gives {counted:.3g} ms where the host waited {waited:.3g} ms"
        seen.append(iterate())
    return None


def _exceeds_host(one: Stamps) -> bool:
    return sum(one.launches_ns) > _DRIFT * one.host_ns + _RESOLUTION_NS


def _agrees(one: Stamps) -> bool:
    """Whether this one iteration proves the timer right: it is long, and the two clocks agree on it."""
    return one.host_ns > _WAKE_UP_NS and 1 / _DRIFT < sum(one.launches_ns) / one.host_ns < _DRIFT


def _waited_far_longer(one: Stamps) -> bool:
    """Queueing and the gaps between launches are left out: with many short launches they are most of it."""
    return one.finished - one.queued > _MAX_WAIT_FACTOR * (one.end - one.start) + _WAKE_UP_NS


def _wrong_rate(seen: Sequence[Stamps]) -> str | None:
    """Detects a timer that runs fast or slow, from the first iteration's start to the last one's end.

    Host timestamps bracket both moments, so a loaded machine causes no false alarm. The time between
    iterations counts too, so the kernel may be short.
    """
    if any(later.start < earlier.start for earlier, later in pairwise(seen)):
        return None  # the counter was reset, or it wrapped
    first, last = seen[0], seen[-1]
    counted = last.end - first.start
    least, most = last.began - first.finished, last.finished - first.began
    if least / _DRIFT - _RESOLUTION_NS <= counted <= most * _DRIFT + _RESOLUTION_NS:
        return None
    passed = least if counted < least else most
    return f"the device's timer counted {counted / 1e6:.3g} ms while {passed / 1e6:.3g} ms passed"
