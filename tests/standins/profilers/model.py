"""What the synthetic GPU does for a launch. Every figure is invented, by rules that tests can restate."""

import math
from types import SimpleNamespace

IPC, OCCUPANCY, L1_HITS, L2_HITS = 1.283302, 0.71234567, 0.5, 0.75
# A launch finds what an earlier one of its kernel left in the cache, unless the profiler flushes it.
WARM_L2_HITS = 0.99
REGISTERS, SHARED_BYTES = 32, 2048
COPY_NS, LAUNCH_CALL_NS = 5000, 3000
# Counting slows a kernel, which shows where a time came from.
SLOWDOWN = 2


def counts(threads, steps, lanes=32):
    """Each thread takes `steps` steps of two loads and a multiply-add, then stores once."""
    warps = math.ceil(threads / lanes)
    return SimpleNamespace(
        warps=warps,
        instructions=warps * (10 + 4 * steps),
        thread_instructions=threads * (10 + 4 * steps),
        loads=warps * 2 * steps,
        stores=warps,
        load_transactions=warps * 5 * steps,
        store_transactions=warps * 4,
        fma=threads * steps,
        read_bytes=threads * 128,
        written_bytes=threads * 64,
    )


def of_launch(launch, lanes=32):
    """The launch's last scalar argument is its number of steps."""
    return counts(math.prod(launch["grid"] + launch["block"]), int([1, *launch.get("args", ())][-1]), lanes)
