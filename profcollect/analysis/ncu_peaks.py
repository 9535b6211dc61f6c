"""A device's peaks as ncu's roofline sections record them. They hold at the clocks of that launch."""

from profcollect.model import CacheRoof, CaseData, Peak

_SM_CLOCK = "sm__cycles_elapsed.avg.per_second"
# By peak: its amount per cycle, the FLOPs or bytes in each of those, and the clock.
_PEAKS = {
    "fp32_gflops": ("sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained", 2, _SM_CLOCK),
    "fp64_gflops": ("sm__sass_thread_inst_executed_op_dfma_pred_on.sum.peak_sustained", 2, _SM_CLOCK),
    "bandwidth_gbs": ("dram__bytes.sum.peak_sustained", 1, "dram__cycles_elapsed.avg.per_second"),
}
# By cache: the counters of its busy cycles on various chips, its bytes per cycle, and its clock.
_CACHES = {
    "L1": (
        (
            "l1tex__lsu_writeback_active_mem_lg",
            "l1tex__lsu_writeback_active_mem_lgds",
            "l1tex__lsu_writeback_active",
        ),
        128,
        "l1tex__cycles_elapsed.avg.per_second",
    ),
    "L2": (("lts__lts2xbar_cycles_active",), 32, "lts__cycles_elapsed.avg.per_second"),
}
_OTHER_CLOCK = "the peak is for ncu's launch, and the time is from another, whose clock may differ"


def _giga(case: CaseData, factor: float, *counters: str) -> float:
    """The counters' product in billions; 0 if one is missing."""
    for value in map(case.raw.get, counters):
        factor *= value if isinstance(value, int | float) else 0
    return factor / 1e9


def ncu_peaks(case: CaseData) -> dict[str, Peak]:
    peaks = {}
    for name, (per_cycle, factor, clock) in _PEAKS.items():
        if (value := _giga(case, factor, per_cycle, clock)) > 0:
            # Counted bytes are always divided by ncu's own duration.
            is_paired = case.timing == "counters" or (
                name == "bandwidth_gbs" and "dram_bandwidth_gbs" in case.metrics
            )
            peaks[name] = Peak(value, "ncu", estimate="" if is_paired else _OTHER_CLOCK)
    return peaks


def cache_roofs(case: CaseData) -> tuple[CacheRoof, ...]:
    """They are rates in ncu's launch, so a case that is timed otherwise has none."""
    roofs = {}
    for level, (counters, size, clock) in _CACHES.items() if case.timing == "counters" else ():
        for counter in reversed(counters):
            peak = _giga(case, size, f"{counter}.sum.peak_sustained", clock)
            if peak > 0 and (rate := _giga(case, size, f"{counter}.sum.per_second")) > 0:
                roofs[level] = CacheRoof(level, peak, rate)
    return tuple(roofs.values())
