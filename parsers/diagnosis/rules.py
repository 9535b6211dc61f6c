"""The rules of diagnosis. A rule applies only where all the signals that it needs have a value."""

from collections.abc import Callable
from dataclasses import dataclass

# From this share of a unit's peak on, that unit is the bottleneck. Nsight Compute uses the same value.
BUSY = 0.6
# Misaligned but contiguous accesses waste up to a quarter; twice the traffic takes a stride.
WASTEFUL = 2.0
# Half of the warps usually hide latency well enough.
LOW_OCCUPANCY = 0.5
# Data-centre GPUs run FP64 at half the FP32 rate, and consumer ones at a sixteenth or less.
WEAK_FP64 = 8
# FP64 is at fault where it is the busiest unit and this busy. Adds reach only half of the peak in FLOPs.
FP64_BUSY = 0.4
# Every program copies its data in and out; that is reported once it takes half as long as the kernels.
COPY_SHARE = 1 / 3
# A fault that can cost less than this share of the time is not reported.
MIN_WEIGHT = 0.1
# How busy a unit is assumed to be where no counter says.
_ASSUMED_BUSY = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """Several rules may share a name; the first of them whose signals are all there decides."""

    name: str
    title: str
    weight: Callable[..., float]
    """Roughly the share of the time lost, or 0. Its parameters name signals; a default makes one optional."""
    evidence: str
    """A template over those signals."""
    step: str


def _idle_share(memory_use: float, compute_use: float) -> float:
    """The busiest unit's idle share, which more warps could fill; 0 if it is already the bottleneck."""
    busiest = max(memory_use, compute_use)
    return 1 - busiest if busiest < BUSY else 0


def _occupancy_limit(name: str, title: str, weight: Callable[..., float], evidence: str, step: str) -> Rule:
    lead = "{achieved_occupancy:.0%} of the warp slots are in use, of at most {possible_occupancy:.0%}; "
    return Rule(f"occupancy_{name}", f"low occupancy, limited by {title}", weight, lead + evidence, step)


def _blocked_share(possible_occupancy: float, waves: float) -> float:
    """The share of warp slots that a resource limit keeps empty; 0 if the grid is too small to reach it."""
    return 1 - possible_occupancy if possible_occupancy <= LOW_OCCUPANCY and waves >= 1 else 0


_COALESCE = "make neighbouring threads touch neighbouring addresses, as with a structure of arrays"
_PAD = "pad the shared array's rows by one element, or change its indexing"
_MORE_BLOCKS = "launch more and smaller blocks, or give each launch more work"
_LESS_TRAFFIC = "move fewer bytes: reuse data on the chip, fuse kernels, or use narrower types"
_LESS_WORK = "do fewer or cheaper operations, or use lower precision or tensor cores"

FAULTS = (
    Rule(
        "uncoalesced", "uncoalesced global access",
        lambda excess_traffic, memory_busy=_ASSUMED_BUSY: (
            (excess_traffic >= WASTEFUL) * (1 - 1 / max(excess_traffic, 1)) * memory_busy
        ),
        "{excess_traffic:.1f}x the transactions that its data needs", _COALESCE,
    ),
    Rule(
        "uncoalesced", "uncoalesced global access",
        lambda sectors_per_request, least_excess_traffic, memory_busy=_ASSUMED_BUSY: (
            (1 - 1 / max(least_excess_traffic, 1)) * memory_busy
        ),
        "{sectors_per_request:.0f} sectors per warp's request, where coalesced floats take 4 and the "
        "widest type 16", _COALESCE,
    ),
    Rule(
        "bank_conflicts", "shared memory bank conflicts",
        lambda conflict_time: conflict_time,
        "they take about {conflict_time:.0%} of the cycles",
        _PAD,
    ),
    Rule(
        "bank_conflicts", "shared memory bank conflicts",
        lambda conflict_share: conflict_share * _ASSUMED_BUSY,
        "{conflict_share:.0%} of shared memory's work is wasted",
        _PAD,
    ),
    Rule(
        "fp64", "FP64 on a device weak at it",
        lambda fp64_busy, fp32_to_fp64, memory_use=0: (
            (fp32_to_fp64 >= WEAK_FP64 and fp64_busy >= max(FP64_BUSY, memory_use)) * fp64_busy
        ),
        "FP64 runs at {fp64_busy:.0%} of its peak, which is 1/{fp32_to_fp64:.0f} of FP32's",
        "use float where it is precise enough, and look for literals such as 1.0 in place of 1.0f",
    ),
    Rule(
        "small_grid", "too small a grid",
        lambda blocks, multiprocessors: 1 - blocks / max(multiprocessors, 1),
        "a grid of {blocks:,.0f} for {multiprocessors:.0f} multiprocessors leaves some of them idle",
        _MORE_BLOCKS,
    ),
    Rule(
        "small_grid", "too small a grid",
        lambda blocks, waves, blocks_per_multiprocessor: 1 - blocks_per_multiprocessor,
        "a grid of {blocks:,.0f} is {waves:.2f} of what the device holds at once, and leaves "
        "multiprocessors idle",
        _MORE_BLOCKS,
    ),
    _occupancy_limit(
        "registers", "registers",
        lambda achieved_occupancy, possible_occupancy, blocks_by_registers, blocks_per_sm,
        registers_per_thread, waves=1, memory_use=0, compute_use=0: (
            (blocks_by_registers == blocks_per_sm)
            * _blocked_share(possible_occupancy, waves) * _idle_share(memory_use, compute_use)
        ),
        "at {registers_per_thread:.0f} registers per thread, an SM holds {blocks_per_sm:.0f} of its blocks",
        "keep fewer values live, or cap registers with __launch_bounds__",
    ),
    _occupancy_limit(
        "shared_memory", "shared memory",
        lambda achieved_occupancy, possible_occupancy, blocks_by_shared_memory, blocks_by_count,
        blocks_per_sm, waves=1, memory_use=0, compute_use=0: (
            (blocks_by_count > blocks_by_shared_memory == blocks_per_sm)
            * _blocked_share(possible_occupancy, waves) * _idle_share(memory_use, compute_use)
        ),
        "an SM's shared memory holds {blocks_per_sm:.0f} of its blocks",
        "use smaller tiles, or more threads per tile",
    ),
    _occupancy_limit(
        "block_size", "small blocks",
        lambda achieved_occupancy, possible_occupancy, blocks_by_count, blocks_per_sm,
        waves=1, memory_use=0, compute_use=0: (
            (blocks_by_count == blocks_per_sm)
            * _blocked_share(possible_occupancy, waves) * _idle_share(memory_use, compute_use)
        ),
        "an SM takes no more than {blocks_per_sm:.0f} blocks, however small",
        "use 128 threads per block or more",
    ),
    Rule(
        "occupancy", "low occupancy, limited by too little work",
        lambda achieved_occupancy, possible_occupancy, waves=1, blocks_per_multiprocessor=1,
        memory_use=0, compute_use=0: (
            (achieved_occupancy < LOW_OCCUPANCY and blocks_per_multiprocessor >= 1)
            * (not _blocked_share(possible_occupancy, waves))
            * (possible_occupancy - achieved_occupancy) * _idle_share(memory_use, compute_use)
        ),
        "{achieved_occupancy:.0%} of the warp slots are in use, of at most {possible_occupancy:.0%}",
        "launch more blocks, and even out the work of blocks and of warps",
    ),
    Rule(
        "occupancy", "low occupancy",
        lambda achieved_occupancy, memory_use=0, compute_use=0, blocks_per_multiprocessor=1: (
            (achieved_occupancy < LOW_OCCUPANCY and blocks_per_multiprocessor >= 1)
            * (LOW_OCCUPANCY - achieved_occupancy) * _idle_share(memory_use, compute_use)
        ),
        "{achieved_occupancy:.0%} of the warp slots are in use, and no counter here says what limits it",
        "try more blocks, fewer registers or less shared memory",
    ),
)  # fmt: skip

# A bound describes a kernel, and a fault is something to fix, so faults come first.
BOUNDS = (
    Rule(
        "memory_bound", "bound by memory",
        lambda memory_busy, dram_busy, compute_busy: (memory_busy >= max(BUSY, compute_busy)) * memory_busy,
        "the memory system runs at {memory_busy:.0%} of its peak (DRAM {dram_busy:.0%}) and compute at "
        "{compute_busy:.0%}", _LESS_TRAFFIC,
    ),
    Rule(
        "memory_bound", "bound by memory",
        lambda memory_busy, compute_busy: (memory_busy >= max(BUSY, compute_busy)) * memory_busy,
        "the memory system runs at {memory_busy:.0%} of its peak and compute at {compute_busy:.0%}",
        _LESS_TRAFFIC,
    ),
    Rule(
        "memory_bound", "bound by memory",
        lambda bandwidth_share, flops_share=0: (bandwidth_share >= max(BUSY, flops_share)) * bandwidth_share,
        "it moves data at {bandwidth_share:.0%} of the device's peak bandwidth", _LESS_TRAFFIC,
    ),
    Rule(
        "compute_bound", "bound by compute",
        lambda memory_busy, compute_busy: (BUSY <= compute_busy > memory_busy) * compute_busy,
        "compute runs at {compute_busy:.0%} of its peak and the memory system at {memory_busy:.0%}",
        _LESS_WORK,
    ),
    Rule(
        "compute_bound", "bound by compute",
        lambda flops_share, bandwidth_share=0: (BUSY <= flops_share > bandwidth_share) * flops_share,
        "it computes at {flops_share:.0%} of the device's peak", _LESS_WORK,
    ),
    Rule(
        "latency_bound", "bound by latency",
        lambda memory_busy, compute_busy: _idle_share(memory_busy, compute_busy),
        "the memory system runs at only {memory_busy:.0%} of its peak and compute at {compute_busy:.0%}",
        "keep more warps or more independent loads in flight, and synchronise less",
    ),
    Rule(
        "latency_bound", "bound by latency or on-chip traffic",
        lambda dram_bandwidth_gbs, bandwidth_share, flops_share: _idle_share(bandwidth_share, flops_share),
        "it reaches only {bandwidth_share:.0%} of the peak bandwidth and {flops_share:.0%} of the peak FLOPs",
        "tell which with ncu's `sections: SpeedOfLight`, or rocprof's `counters: [VALUBusy, MemUnitBusy]`",
    ),
)  # fmt: skip

# These are about a whole process.
PROCESS = (
    Rule(
        "copies", "time lost to copies",
        lambda copy_share: (copy_share >= COPY_SHARE) * copy_share,
        "copies take {copy_share:.0%} of the summed time of the process's copies and kernels",
        "keep data on the device, pin host memory, or overlap copies with kernels where they do not yet",
    ),
    Rule(
        "launches", "time lost to launches",
        lambda launch_share: (launch_share >= 1) * (launch_share / (1 + launch_share)),
        "launch calls take at least {launch_share:.1f}x as long as the kernels run",
        "fuse or batch kernels, or use a graph",
    ),
)  # fmt: skip
