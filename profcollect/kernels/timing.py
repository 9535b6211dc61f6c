"""Warming a workload up and timing it, in one process."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from profcollect.kernels.clocks import Stamps, timer_fault
from profcollect.kernels.runtime import Launch

if TYPE_CHECKING:
    from profcollect.kernels.workloads import KernelWorkload, Workload

T = TypeVar("T")

# An idle GPU needs some milliseconds of work to raise its clocks.
WARM_UP_SECONDS = 0.02
# Without `iterations`, enough for a steady median without multiplying a slow kernel's cost.
TIMING_SECONDS, PATIENCE_SECONDS = 0.05, 1.0
LEAST_ITERATIONS, MOST_ITERATIONS = 3, 1000
# Queueing a launch or its timers from Python takes 10 to 100 µs, at most 1% of a launch this long.
LATENCY_MATTERS_NS = 10_000_000


def _warm_up(iterate: Callable[[], T], done_ns: float = 0) -> list[T]:
    iterations, start = [], time.monotonic() - done_ns / 1e9
    while time.monotonic() - start < WARM_UP_SECONDS:
        iterations.append(iterate())
    return iterations


def _series(iterate: Callable[[], T], count: int | None) -> list[T]:
    if count:
        return [iterate() for _ in range(count)]
    iterations: list[T] = []
    start = time.monotonic()
    while len(iterations) < MOST_ITERATIONS:
        iterations.append(iterate())
        allowed = TIMING_SECONDS if len(iterations) >= LEAST_ITERATIONS else PATIENCE_SECONDS
        if time.monotonic() - start > allowed:
            break
    return iterations


def time_workload(workload: "Workload", harness_input: dict[str, Any]) -> dict[str, Any]:
    from profcollect.kernels.workloads import KernelWorkload  # the harness decides when NumPy is loaded

    if isinstance(workload, KernelWorkload):
        return _time_kernels(workload, harness_input["launches"], harness_input["iterations"])
    workload.iterate()  # it may compile, so it is no warm-up
    _warm_up(workload.iterate)
    times = [iteration.host_ns for iteration in _series(workload.iterate, harness_input["iterations"])]
    return {"metrics": {"duration_ns": statistics.median(times)}, "iterations": len(times)}


def _time_kernels(workload: "KernelWorkload", launches: list[Launch], count: int | None) -> dict[str, Any]:
    first = workload.launch()
    # Only device time counts as warm-up: the rest of a first iteration may be compilation.
    warm_up = [first, *_warm_up(workload.launch, min(sum(first.launches_ns), first.host_ns))]

    def is_short(seen: list[Stamps]) -> bool:
        return min(sum(stamps.launches_ns) for stamps in seen) < LATENCY_MATTERS_NS * len(launches)

    will_be_held = workload.needs_holding and is_short(warm_up)
    on_host = on_device = [] if will_be_held else _series(workload.launch, count)
    seen = warm_up + on_device
    fault = timer_fault(seen, workload.launch)
    if workload.timers_slow_the_host and is_short(seen):
        on_host = _series(lambda: workload.launch(bare=True), count)
    if workload.needs_holding and is_short(seen) and not fault:
        workload.launch(held=True)  # finds how long to hold
        on_device = _series(lambda: workload.launch(held=True), count)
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
        "kernels": _kernels(launches, on_device),
    }


def _kernels(launches: list[Launch], iterations: list[Stamps]) -> list[dict[str, Any]]:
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
