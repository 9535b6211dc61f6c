"""The synthetic kernel that every launch runs. Its figures are invented.

Each thread takes a number of steps, of two loads and one FP32 multiply-add each, and then stores once. It
executes 10 instructions, and 4 more per step. It reads 128 bytes from DRAM and writes 64.

Each stand-in lists what its vendor's counters read for this kernel, as literal values worked out from the
vendor's definitions. Nothing here knows a formula of profcollect's.
"""

import math

REGISTERS, SHARED_BYTES = 32, 2048
COPY_NS, LAUNCH_CALL_NS = 5000, 3000
# Counting slows a kernel, which shows where a time came from.
SLOWDOWN = 2


def totals(table, launch, lanes=1):
    """A launch's counters, from what a group of `lanes` threads adds to each: (once, per step).

    The launch's last scalar argument is its number of steps.
    """
    groups = math.ceil(math.prod(launch["grid"] + launch["block"]) / lanes)
    steps = int([1, *launch.get("args", ())][-1])
    return {name: groups * (once + per_step * steps) for name, (once, per_step) in table.items()}
