"""Judging a device's timer. The stamps are synthetic, so no test here depends on the machine's speed."""

import json
from itertools import chain, repeat

import pytest

from profcollect.kernels.runtime import Stamps
from profcollect.kernels.timing import timer_fault

US, MS = 1000, 1_000_000
MACH_TICK = 3 / 125


def device(work_ns, delays=(), *, launches=1, gap_ns=0, rate=1, share=1, queueing_ns=10 * US):
    """Its clock runs at `rate` and stamps `share` of each launch. The host wakes late by each of `delays`."""
    now = 0
    for delay in chain(delays, repeat(20 * US)):
        began, queued = now, now + queueing_ns
        starts = [queued + index * (work_ns + gap_ns) for index in range(launches)]
        now = starts[-1] + work_ns + delay
        yield Stamps(began, queued, now, [(rate * at, rate * (at + share * work_ns)) for at in starts])
        now += 50 * US


def judged(iterations, count=1):
    return timer_fault([next(iterations) for _ in range(count)], lambda: next(iterations))


@pytest.mark.parametrize(
    "iterations",
    [
        device(5 * US),
        device(5 * MS),
        device(5 * US, [2000 * MS]),  # the first launch compiles
        device(5 * US, [4 * MS, 30 * MS] * 15),  # a loaded machine
        device(20 * MS, repeat(15 * MS)),
        device(1 * US, launches=1000, gap_ns=100 * US),
        device(1 * US, queueing_ns=50 * MS),
    ],
)
def test_a_sound_timer_passes_however_late_the_host_is(iterations):
    assert judged(iterations) is None


@pytest.mark.parametrize(
    ("iterations", "count", "fault"),
    [
        (device(10 * MS, rate=MACH_TICK), 1, "counted 0.966 ms while 20.2 ms passed"),
        (device(5 * US, rate=MACH_TICK), 200, "counted"),
        (device(5 * US, rate=0.5), 200, "counted"),
        (device(5 * US, rate=2), 200, "counted"),
        (device(10 * MS, rate=1.5), 3, "1.5 times as long as the host waited"),
        (device(10 * MS, share=0.01), 3, "gives 0.1 ms where the host waited 10 ms"),
        (device(5 * US, rate=0), 3, "zero"),
        (device(5 * US, share=-1), 3, "zero or less"),
    ],
)
def test_a_broken_timer_is_found_with_long_kernels_and_short(iterations, count, fault):
    assert fault in judged(iterations, count)


def test_a_long_kernel_is_not_launched_again_to_prove_a_sound_timer():
    assert timer_fault([next(device(5000 * MS))], lambda: pytest.fail("launched again")) is None


def test_a_counter_that_is_reset_once_is_not_a_slow_one():
    before, after = device(5 * US), device(5 * US)
    seen = [next(before) for _ in range(200)]
    seen[-1] = seen[-1]._replace(launches=next(after).launches)
    assert timer_fault(seen, lambda: next(before)) is None


def test_launches_that_overlap_count_once():
    assert Stamps(0, 0, 0, [(0, 10), (4, 12), (5, 6), (20, 23)]).launches_ns == [10, 2, 0, 3]


# Synthetic: a real OpenCL driver whose events count in Mach ticks, as Apple's do.
MACH_TICKS = """
import sys, types
if "profcollect.kernels.harness" in sys.orig_argv or "profcollect.devices.peak_kernels" in sys.orig_argv:
    import pyopencl as cl
    def profile(event):
        start, end = (event.get_profiling_info(getattr(cl.profiling_info, at)) for at in ("START", "END"))
        return types.SimpleNamespace(start=start * 3 // 125, end=end * 3 // 125)
    cl.Event.profile = property(profile)
"""


def test_opencl_events_in_mach_ticks_give_the_hosts_time_as_an_estimate(project, opencl):
    project.write("patch/sitecustomize.py", MACH_TICKS)
    project.env["PYTHONPATH"] = str(project.folder / "patch")
    project.write("k.cl", "__kernel void k(__global float *x) { x[get_global_id(0)] = 1; }")
    kernel = {"source": "k.cl", "name": "k", "buffers": {"x": {"shape": 64}}, "threads": 64, "blocks": 1}
    project.run(json.dumps({"kernel": kernel, "repeats": 1, "profilers": [], "peaks": "never"}))
    (case,) = project.cases()
    assert case.metrics["duration_ns"] == case.metrics["host_duration_ns"]
    assert "the host's clock, queueing and waiting included, since" in case.sources["duration_ns"]
