"""Counts that are known to be wrong or short: on some chips, or going by the counters beside them."""

import numpy as np

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.counters.columns import counter_values, is_estimate, mark_estimate, metric_values
from profcollect.parsers.counters.reasons import LOW_TRAFFIC
from profcollect.parsers.derived import DRAM_BYTES
from profcollect.parsers.table import Column, Table, present

_READ, _WRITE = DRAM_BYTES
_BANDWIDTH = "dram_bandwidth_gbs"
_SHARES = ("achieved_occupancy", "l1_hit_rate", "l2_hit_rate")
_SMALLEST_TRANSACTION = 32
# No GPU has a larger L2 cache, so no more than this can wait there to be written.
_LARGEST_L2_BYTES = 2**27
# Writes are short where this much of them is missing, unless that is nothing beside the whole traffic.
_OF_WRITES, _OF_TRAFFIC = 0.2, 0.01
# Few kernels write less than this share of what they read.
_OF_READS = 0.05


def judge_counts(table: Table, profiler: str) -> None:
    """Withhold what is wrong, and mark what is doubtful as an estimate."""
    if profiler == "rocprof":
        _judge_amd_traffic(table)
    else:
        _judge_idle_launches(table)
    _judge_writes(table)
    for metric in _SHARES:
        reason = "it exceeds 100%, so the launch differed between the passes that counted it"
        mark_estimate(table, metric, metric_values(table, metric) > 1, reason)
    for metric in DRAM_BYTES:
        mark_estimate(table, _BANDWIDTH, is_estimate(table, metric), LOW_TRAFFIC)
        if metric in table.withheld:
            reasons = table.withheld[metric]
            lacking = present(reasons) & np.isnan(metric_values(table, metric))
            for reason in set(reasons[lacking].tolist()):
                table.withhold(_BANDWIDTH, lacking & (reasons == reason), reason)


def _made_from(table: Table, metric: str, name: str) -> Column:
    """The rows whose metric came from the named counter."""
    sources = table.sources.get(metric, np.array([None]))
    rows = np.zeros(len(table), dtype=bool)
    for source in set(sources.tolist()):
        if source and source.startswith(f"1024 * {name}"):
            rows |= sources == source
    return rows


def _judge_amd_traffic(table: Table) -> None:
    """No file tells the ROCm release, so a fault that a release mends is taken to be there."""
    fetched = _made_from(table, _READ, "FETCH_SIZE")
    if table.chip == "gfx950":
        had = present(counter_values(table, "FETCH_SIZE")) | present(counter_values(table, "TCC_BUBBLE_sum"))
        reason = (
            "on gfx950, FETCH_SIZE and TCC_BUBBLE_sum miss half of each 128-byte read; "
            "count TCC_EA0_RDREQ_32B_sum, TCC_EA0_RDREQ_64B_sum and TCC_EA0_RDREQ_128B_sum"
        )
        table.withhold(_READ, had & np.isnan(metric_values(table, _READ)), reason)
    elif table.chip == "gfx1151":
        reason = "on gfx1151, ROCm builds before February 2026 count only half of the L2 cache"
        mark_estimate(table, _READ, fetched, reason)
        mark_estimate(table, _WRITE, _made_from(table, _WRITE, "WRITE_SIZE"), reason)
    elif table.chip == "gfx12":
        reason = "on gfx12, FETCH_SIZE misses reads in ROCm builds before July 2026"
        table.withhold(_READ, fetched & (metric_values(table, _READ) == 0), reason)
        mark_estimate(table, _READ, fetched, reason)
    elif table.chip is None:
        # Only rocprof v1 and v2 give the size beside the counters, and their 64-lane chips are sound.
        is_older = counter_values(table, "Wave_Size") == 64
        reason = "no agent_info.csv names the chip, and FETCH_SIZE reads too low on gfx950, gfx1151 and gfx12"
        mark_estimate(table, _READ, fetched & ~is_older, reason)


def _judge_idle_launches(table: Table) -> None:
    """Every launch executes instructions. Where none were counted, its other zeros are no counts either."""
    idle = np.fmin(metric_values(table, "instructions"), metric_values(table, "thread_instructions")) == 0
    for metric in list(table.metrics) if idle.any() else ():
        if CATALOGUE[metric].kind != "resource" and metric not in ("duration_ns", "calls"):
            reason = "its counters stayed at zero, even that of instructions; profile the kernel again"
            table.withhold(metric, idle & (table.metrics[metric] == 0), reason)


def _judge_writes(table: Table) -> None:
    """L2 writes data back only when it needs the room, which can be after the kernel has ended."""
    if _WRITE not in table.metrics:
        return
    read, written = metric_values(table, _READ), table.metrics[_WRITE]
    stored = _SMALLEST_TRANSACTION * metric_values(table, "global_store_transactions")
    cache = np.fmin(counter_values(table, "device__attribute_l2_cache_size"), _LARGEST_L2_BYTES)
    missing = np.minimum(stored - written, cache)
    traffic = written + missing + np.nan_to_num(read)
    short = (missing > _OF_WRITES * (written + missing)) & (missing > _OF_TRAFFIC * traffic)
    left_out = "and what stays in the L2 cache is not counted"
    mark_estimate(table, _WRITE, short, f"far less was written than stored, {left_out}")
    suspect = np.isnan(stored) & (written < _OF_READS * read) & (read < cache)
    mark_estimate(table, _WRITE, suspect, f"far less was written than read, {left_out}")
