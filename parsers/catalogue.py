"""Every metric that profcollect knows, and what kind of quantity a vendor's raw counter is."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Number = int | float
Direction = Literal["lower", "higher", "none"]
# How the values of several launches become one: added, averaged by weight, the largest, or computed anew.
Kind = Literal["count", "ratio", "resource", "derived"]


@dataclass(frozen=True, slots=True)
class Metric:
    """A metric's label, unit and meaning. `direction` says whether lower or higher is better."""

    name: str
    label: str
    unit: str = ""
    direction: Direction = "none"
    kind: Kind = "derived"
    description: str = ""


_METRICS = (
    Metric("duration_ns", "Time", "ns", "lower", "count",
           "A launch's device time. For a case, how long the device was busy, divided by `iterations`."),
    Metric("calls", "Launches", "", "none", "count",
           "Launches behind a summary row, or behind a case's time."),
    Metric("mean_launch_ns", "Mean launch", "ns", "none", "derived",
           "A case's `summed_duration_ns` over its `calls`."),
    Metric("summed_duration_ns", "Summed time", "ns", "lower", "derived",
           "The plain sum of a case's launches, with no allowance for overlap or for several devices."),
    Metric("imbalance", "Imbalance", "x", "lower", "derived",
           "The slowest rank's busy time over the mean of all ranks; 1 is even."),
    Metric("host_duration_ns", "Host time", "ns", "lower", "count",
           "The same work as `duration_ns`, by the host's clock."),
    Metric("wall_ns", "Wall time", "ns", "lower", "count",
           "The whole process, start-up included."),
    Metric("ipc", "IPC", "", "higher", "ratio",
           "Warp or wavefront instructions per active cycle, per SM or CU."),
    Metric("achieved_occupancy", "Achieved occupancy", "", "higher", "ratio",
           "Resident warps or wavefronts over the most that fit, 0 to 1."),
    Metric("instructions", "Instructions", "", "lower", "count",
           "Instructions executed, counted once per warp or wavefront."),
    Metric("thread_instructions", "Thread instructions", "", "lower", "count",
           "Instructions executed, counted once per thread."),
    Metric("global_load_transactions", "Global load transactions", "", "lower", "count",
           "The vendor's memory transactions for global loads."),
    Metric("global_store_transactions", "Global store transactions", "", "lower", "count",
           "The vendor's memory transactions for global stores."),
    Metric("transaction_bytes", "Transaction size", "B", "none", "resource",
           "The size of one transaction, where it is fixed and known."),
    Metric("global_loads", "Global loads", "", "lower", "count",
           "Loads from global memory, counted per thread."),
    Metric("global_stores", "Global stores", "", "lower", "count",
           "Stores to global memory, counted per thread."),
    Metric("dram_read_bytes", "DRAM read", "B", "lower", "count",
           "Bytes read from device memory."),
    Metric("dram_write_bytes", "DRAM written", "B", "lower", "count",
           "Bytes written to device memory."),
    Metric("l1_hit_rate", "L1 hit rate", "", "higher", "ratio",
           "First-level cache hits over accesses, 0 to 1."),
    Metric("l2_hit_rate", "L2 hit rate", "", "higher", "ratio",
           "Second-level cache hits over accesses, 0 to 1."),
    Metric("shared_bank_conflicts", "Shared bank conflicts", "", "lower", "count",
           "Bank conflicts in shared memory or LDS."),
    Metric("flops_fp16", "FP16 FLOPs", "", "none", "count",
           "Half-precision operations outside tensor cores; a fused multiply-add is two."),
    Metric("flops_fp32", "FP32 FLOPs", "", "none", "count",
           "Single-precision operations outside tensor cores; a fused multiply-add is two."),
    Metric("flops_fp64", "FP64 FLOPs", "", "none", "count",
           "Double-precision operations outside tensor cores; a fused multiply-add is two."),
    Metric("flops_tensor", "Tensor FLOPs", "", "none", "count",
           "Floating-point operations on tensor or matrix cores."),
    Metric("registers_per_thread", "Registers per thread", "", "none", "resource",
           "Vector registers allocated to each thread."),
    Metric("shared_memory_bytes", "Shared memory", "B", "none", "resource",
           "Static and dynamic shared memory or LDS per block."),
    Metric("local_memory_bytes", "Local memory", "B", "lower", "resource",
           "Each thread's stack frame or scratch memory, spills included. From `run --compile-only`."),
    Metric("spill_bytes", "Spills", "B", "lower", "resource",
           "Bytes that each thread stores because registers ran out. From `run --compile-only`."),
    Metric("theoretical_occupancy", "Theoretical occupancy", "", "higher", "resource",
           "The warps or wavefronts that can be resident over the most that fit. From `run --compile-only`."),
    Metric("gflops", "GFLOPS", "GFLOP/s", "higher", "derived",
           "Declared `work.flops` over the time, else the counted FLOPs if every kind that ran was counted."),
    Metric("bandwidth_gbs", "Bandwidth", "GB/s", "higher", "derived",
           "Declared `work.bytes` over the time."),
    Metric("items_per_s", "Throughput", "items/s", "higher", "derived",
           "Declared `work.items` over the time."),
    Metric("dram_bandwidth_gbs", "DRAM bandwidth", "GB/s", "higher", "ratio",
           "Counted DRAM bytes over the duration of the pass that counted them."),
    Metric("mips", "MIPS", "", "higher", "derived",
           "Millions of `instructions` per second."),
    Metric("cgma", "CGMA", "", "higher", "derived",
           "`instructions` per global load transaction; not comparable across architectures."),
    Metric("cgma_flops", "FLOPs per global access", "", "higher", "derived",
           "The textbook CGMA: FLOPs over global loads and stores."),
    Metric("arithmetic_intensity", "Arithmetic intensity", "FLOP/B", "higher", "derived",
           "FLOPs per DRAM byte."),
    Metric("speedup", "Speedup", "x", "higher", "derived",
           "The baseline's time over this time."),
    Metric("baseline_duration_ns", "Baseline time", "ns", "none", "derived",
           "The time of the case that `speedup` compares with."),
    Metric("percent_of_peak", "Of peak", "%", "higher", "derived",
           "The greater of the next two: how near the case is to its roof."),
    Metric("percent_of_peak_flops", "Of peak FLOPs", "%", "higher", "derived",
           "`gflops` over the device's peak for that precision."),
    Metric("percent_of_peak_bandwidth", "Of peak bandwidth", "%", "higher", "derived",
           "`dram_bandwidth_gbs`, else `bandwidth_gbs`, over the device's peak bandwidth."),
    Metric("kernel_ns", "Kernel time", "ns", "lower", "derived",
           "Device time in all the kernels of a traced process."),
    Metric("copy_ns", "Copy time", "ns", "lower", "derived",
           "Device time in all the copies of a traced process."),
    Metric("launch_ns", "Launch time", "ns", "lower", "derived",
           "Host time in all the launch calls of a traced process."),
    Metric("gpu_clock_mhz", "GPU clock", "MHz", "none", "derived",
           "The clock of the SMs or CUs while a timed process ran."),
    Metric("memory_clock_mhz", "Memory clock", "MHz", "none", "derived",
           "The clock of the device's memory while a timed process ran."),
    Metric("temperature_c", "Temperature", "°C", "none", "derived",
           "The GPU's temperature while a timed process ran."),
    Metric("power_w", "Power", "W", "lower", "derived",
           "The GPU's power draw while a timed process ran."),
    Metric("energy_j", "Energy, whole process", "J", "lower", "derived",
           "What the whole GPU used during the whole process, start-up and idle power included."),
)  # fmt: skip

CATALOGUE: dict[str, Metric] = {metric.name: metric for metric in _METRICS}
FROM_COMPILER = ("local_memory_bytes", "spill_bytes", "theoretical_occupancy")
"""Only `run --compile-only` gives these."""

_RESOURCE = re.compile(
    r"^(launch|device|profiler|numa|nvlink|c2clink)__|\.peak_sustained|^block limit|^theoretical "
    r"|^(grid|block) |^threads$|^# |per (thread|block)$|^waves per sm|(configuration|stack) size$"
    r"|^(cu_count|max_waves_per_cu|num_xcc|(max_)?wave_size|se_num|simd_num|cu_num)$|smem$|gpr(_count)?$|^scratch"
)
_RATE = re.compile(
    r"pct|percent|%|/s|(^|[ ._])(per|ratio|rate|ipc|sol|avg(?=\. |_))([ ._]|$)"
    r"|_(efficiency|overhead)"
    r"|throughput(?!_)|utili[sz]ation|occupancy|frequency|^stall_|average|^mean|latency$|bandwidth"
    # rocprof's derived counters, which are percentages or means per wavefront, have no underscore.
    r"|^[a-z0-9]+(insts|busy|stalled|cachehit|bylds|bankconflict|util|rate|wait)$"
    r"|_(util|activity)$|^avgnum|^wave(exec|duration|_(dep|issue)_wait)$"
)
# The labels on Nsight Compute's details page are mostly rates. These are the counts among them.
_COUNTED_LABEL = re.compile(r"^duration$|(cycles|instructions|requests|sectors|branches)$")


@lru_cache(maxsize=16384)
def kind_of(counter: str) -> Kind:
    """Whether a vendor's counter is a `count`, a `ratio` or a `resource`, going by its name."""
    name = counter.lower()
    if name.startswith("inst:"):  # Oclgrind's counts are named after whatever the kernel calls.
        return "count"
    if _RESOURCE.search(name):
        return "resource"
    if "__" in name and name.endswith(".sum"):
        return "count"
    if _RATE.search(name) or (" " in name and not _COUNTED_LABEL.search(name)):
        return "ratio"
    return "count"


def is_whole(counter: str) -> bool:
    """Whether a counter of nvprof or rocprof counts events. Their derived ones can be fractions."""
    return "_" in counter and kind_of(counter) == "count" and not counter.upper().endswith("_SIZE")
