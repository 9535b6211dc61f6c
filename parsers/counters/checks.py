"""Counts that cannot be taken at face value: stuck counters, known chip bugs, and uncounted FLOPs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from profcollect.parsers.catalogue import CATALOGUE, kind_of
from profcollect.parsers.counters import Indicator, counter_key, ncu, nvprof, rocprof
from profcollect.parsers.counters.rocprof import CLOCK, NOT_COUNTED
from profcollect.parsers.derived import DRAM_BYTES, FLOPS, OTHER_FLOPS, why_uncounted
from profcollect.parsers.model import LITTLE, MUCH, UNCOUNTED, UNKNOWN
from profcollect.parsers.table import Column, Label, Table, blank, present

# At their default power level, these chips stop the counters' clock in some blocks.
_GATED_CHIPS = ("gfx11", "gfx1151", "gfx12")
# The patterns below match the `counter_key` of a counter.
_BLOCK = re.compile(
    "(?P<GRBM>grbm)|(?P<SQ>sq|occupancypercent)|(?P<L2>gl2c|tcc|fetchsize|writesize|l2cachehit)"
    "|(?P<TCP>tcp)|(?P<TA>ta|memunitbusy)"
)
# Every launch runs a wavefront and takes some cycles.
_NEVER_ZERO = re.compile("grbm(count|guiactive)|sq(waves|insts|instsall|busy(cu)?cycles|wavecycles)(sum)?")
_OFTEN_ZERO = re.compile("write|wrreq|store|atomic|stall|conflict")

_READ, _WRITE = DRAM_BYTES
_BANDWIDTH = "dram_bandwidth_gbs"
_SHARES = ("achieved_occupancy", "l1_hit_rate", "l2_hit_rate")
_SMALLEST_TRANSACTION = 32
# No GPU has a larger L2 cache, so no more than this can wait there to be written.
_LARGEST_L2_BYTES = 2**27
# DRAM writes are an estimate where the missing bytes exceed both these shares.
_OF_WRITES, _OF_TRAFFIC = 0.2, 0.01
# Few kernels write less than this share of what they read.
_OF_READS = 0.05

_FP16, _FP32, _FP64, _TENSOR = FLOPS
# How much of a kind of arithmetic ran is `_NONE`, `LITTLE`, `MUCH`, or NaN where no counter tells.
_NONE = LITTLE - 1
# Conversions and constants keep a pipe up to this busy: an FP32 softmax of FP16 data on an H800 shows
# 5.4% on the FP16 pipe and 0.7% on the tensor pipe.
_LITTLE_PERCENT = {_FP16: 10, _FP32: 10, _FP64: 10, _TENSOR: 5}
# The same for a count of instructions, as a share of the kernel's.
_LITTLE_SHARE = 0.02
_PERCENT = re.compile(r"\.pct|%|^[^_]*$")  # The details page's labels have no underscore.
# How cuBLAS, cuDNN, CUTLASS and Tensile name the kernels that use tensor or matrix cores.
_TENSOR_KERNEL = re.compile(
    r"tensor\d+x\d+x\d+|tensorop|wmma|[sh](884|1688|16816)(gemm|cudnn|fprop|dgrad|wgrad)|^nvjet_|_MI\d+x\d+x"
)


def _counter(table: Table, name: str) -> Column:
    """NaN where the table lacks the counter."""
    key = counter_key(name)
    return table.or_nan(
        next((values for other, values in table.raw.items() if counter_key(other) == key), None)
    )


def drop_stuck_counters(table: Table) -> dict[str, Column]:
    """Find AMD counters that read 0 because their clock was stopped, in a whole pass or one hardware block.

    Their values become `NOT_COUNTED`. Returns the rows in which each is stuck, by its `counter_key`.
    """
    counters = {name: values for name, values in table.raw.items() if kind_of(name) != "resource"}
    if not counters:
        return {}
    blocks: dict[str, list[str]] = defaultdict(list)
    for name in counters:
        found = _BLOCK.match(counter_key(name))
        blocks[(found and found.lastgroup) or ""].append(name)
    stopped = {block: _stopped_rows(table, block, names) for block, names in blocks.items()}
    whole_pass = _counter(table, CLOCK) == 0
    is_suspect = table.chip in _GATED_CHIPS and not any((values > 0).any() for values in counters.values())
    if is_suspect or any(rows.any() for rows in stopped.values()):
        silent = ~np.logical_or.reduce([values > 0 for values in counters.values()])
        whole_pass |= silent & (is_suspect | np.logical_or.reduce(list(stopped.values())))

    stuck = {}
    for block, names in blocks.items():
        is_affected = whole_pass.any() or stopped[block].any()
        for name in names if is_affected else filter(table.text.__contains__, names):
            values = counters[name]
            rows = (whole_pass & ~np.isnan(values)) | (stopped[block] & (values == 0)) | _marked(table, name)
            if rows.any():
                stuck[counter_key(name)] = rows
                table.raw[name] = np.where(rows, np.nan, values)
                mark = np.array(NOT_COUNTED, dtype=object)
                table.text[name] = np.where(rows, mark, table.text.get(name, blank(mark, len(table))))
    return stuck


def _marked(table: Table, name: str) -> Column:
    """The rows in which the counter was found stuck before the passes were joined."""
    return np.broadcast_to(table.text.get(name, "") == NOT_COUNTED, len(table))


def _stopped_rows(table: Table, block: str, names: list[str]) -> Column:
    """The rows in which this block's clock was stopped, so that its zeros mean nothing."""
    rows = np.zeros(len(table), dtype=bool)
    for name in names:
        if _NEVER_ZERO.fullmatch(counter_key(name)):
            rows |= table.raw[name] == 0
    if block == "SQ":
        rows |= _counter(table, "SQ_WAVE32_INSTS") + _counter(table, "SQ_WAVE64_INSTS") == 0
    if not any((table.raw[name] > 0).any() for name in names):
        counted = (name for name in names if (table.raw[name] == 0).any() or _marked(table, name).any())
        rows |= any(_is_used_by_every_program(table.chip, block, name) for name in counted)
    return rows


def _is_used_by_every_program(chip: str | None, block: str, name: str) -> bool:
    """Whether the counter, which can be 0 in one launch, shows a fault when its block is 0 in them all."""
    key = counter_key(name)
    if key == "occupancypercent":  # Some releases round it down to a whole number.
        return True
    if _OFTEN_ZERO.search(key) or (key, chip) == ("fetchsize", "gfx12"):  # See `_check_amd_traffic`.
        return False
    if chip is None:
        return block == "L2" and not key.startswith("tcc")  # TCC is the L2 of chips that are not gated.
    return chip in _GATED_CHIPS and block in ("L2", "TCP", "TA")


def check_counts(table: Table, profiler: str) -> None:
    """Withhold counts that are known to be wrong, and mark those that may be too low as estimates."""
    if profiler == "rocprof":
        _check_amd_traffic(table)
    else:
        _check_idle_launches(table)
    _check_writes(table)
    for metric in _SHARES:
        reason = "it exceeds 100%, so the launch differed between the passes that counted it"
        table.mark_estimate(metric, table.metric(metric) > 1, reason)
    for metric in DRAM_BYTES:
        table.mark_estimate(_BANDWIDTH, table.is_estimate(metric), "the DRAM bytes may be too low")
        _set_uncounted(table, _BANDWIDTH, table.is_estimate(metric), UNKNOWN)
        if metric in table.withheld:
            reasons = table.withheld[metric]
            lacking = present(reasons) & np.isnan(table.metric(metric))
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


def _check_amd_traffic(table: Table) -> None:
    """No file names its ROCm release, so a bug that only some releases have is assumed to be there."""
    fetched = _made_from(table, _READ, "FETCH_SIZE")
    if table.chip == "gfx950":
        had = present(_counter(table, "FETCH_SIZE")) | present(_counter(table, "TCC_BUBBLE_sum"))
        reason = (
            "on gfx950, FETCH_SIZE and TCC_BUBBLE_sum miss half of each 128-byte read; "
            "count TCC_EA0_RDREQ_32B_sum, TCC_EA0_RDREQ_64B_sum and TCC_EA0_RDREQ_128B_sum"
        )
        table.withhold(_READ, had & np.isnan(table.metric(_READ)), reason)
    elif table.chip == "gfx1151":
        reason = "on gfx1151, ROCm builds before February 2026 count only half of the L2 cache"
        table.mark_estimate(_READ, fetched, reason)
        table.mark_estimate(_WRITE, _made_from(table, _WRITE, "WRITE_SIZE"), reason)
    elif table.chip == "gfx12":
        reason = "on gfx12, FETCH_SIZE misses reads in ROCm builds before July 2026"
        table.withhold(_READ, fetched & (table.metric(_READ) == 0), reason)
        table.mark_estimate(_READ, fetched, reason)
    elif table.chip is None:
        # Only rocprof v1 and v2 print the wave size, and the 64-lane chips that they support count right.
        is_older = _counter(table, "Wave_Size") == 64
        reason = "no agent_info.csv names the chip, and FETCH_SIZE reads too low on gfx950, gfx1151 and gfx12"
        table.mark_estimate(_READ, fetched & ~is_older, reason)


def _check_idle_launches(table: Table) -> None:
    """Every launch executes instructions. Where none were counted, its other zeros are wrong too."""
    idle = np.fmin(table.metric("instructions"), table.metric("thread_instructions")) == 0
    for metric in list(table.metrics) if idle.any() else ():
        if CATALOGUE[metric].kind != "resource" and metric not in ("duration_ns", "calls"):
            reason = "its counters stayed at zero, even that of instructions; profile the kernel again"
            table.withhold(metric, idle & (table.metrics[metric] == 0), reason)


def _check_writes(table: Table) -> None:
    """L2 writes data back only when it needs the room, which can be after the kernel has ended."""
    if _WRITE not in table.metrics:
        return
    read, written = table.metric(_READ), table.metrics[_WRITE]
    stored = _SMALLEST_TRANSACTION * table.metric("global_store_transactions")
    cache = np.fmin(_counter(table, "device__attribute_l2_cache_size"), _LARGEST_L2_BYTES)
    missing = np.minimum(stored - written, cache)
    traffic = written + missing + np.nan_to_num(read)
    short = (missing > _OF_WRITES * (written + missing)) & (missing > _OF_TRAFFIC * traffic)
    left_out = "and what stays in the L2 cache is not counted"
    table.mark_estimate(_WRITE, short, f"far less was written than stored, {left_out}")
    suspect = np.isnan(stored) & (written < _OF_READS * read) & (read < cache)
    table.mark_estimate(_WRITE, suspect, f"far less was written than read, {left_out}")


def check_flops(table: Table, profiler: str) -> None:
    """Check that the counted FLOPs are all that each launch did.

    For each kind of arithmetic without a count, other counters tell whether it ran. If it did, the kind is
    withheld, so no total is made. If they show only a little of it, or cannot tell, the total is an estimate.
    """
    if _TENSOR in table.metrics:  # A 0 from only some of the tensor types does not show that none ran.
        tensor = table.metrics[_TENSOR]
        table.metrics[_TENSOR] = np.where(table.is_estimate(_TENSOR) & (tensor == 0), np.nan, tensor)
    counts = {kind: table.metric(kind) for kind in FLOPS}
    largest = np.fmax.reduce(list(counts.values()))
    has_flops = ~np.isnan(largest)
    estimated = []
    # Without a count there is no total to check, but tensor work still selects the roofline's peak.
    for kind in FLOPS if has_flops.any() else (_TENSOR,):
        level = _activity(table, kind, _indicators(profiler, table.chip), largest)
        uncounted = np.isnan(counts[kind])
        unknown = np.isnan(level) & uncounted & has_flops
        if profiler == "nvprof" and kind in nvprof.DEVICES_WITHOUT:
            unknown &= ~_is_on(table, nvprof.DEVICES_WITHOUT[kind])
        # A busy unit with a count of 0 ran a type that the count leaves out, such as BF16 or XF32.
        has_other_types = kind == _FP16 or (kind == _TENSOR and profiler == "rocprof")
        ran = (level == MUCH) & (uncounted | (has_other_types & (counts[kind] == 0)))
        if kind == _TENSOR and unknown.any():
            ran |= unknown & _by_label(table, lambda label: _TENSOR_KERNEL.search(label.kernel))
        little = (level == LITTLE) & uncounted & has_flops
        # A total of 0 cannot stand for uncounted work. FP64 or tensor work without any FP32 is rare, though.
        has_no_total = ran | ((largest == 0) & (little | (unknown & (kind in (_FP16, _FP32)))))
        # An earlier reason, such as a stuck counter, is the one to keep.
        is_new = ~present(table.withheld.get(kind, np.array([None])))
        for amount, rows in ((LITTLE, little), (UNKNOWN, unknown & ~ran), (MUCH, ran)):
            _set_uncounted(table, kind, rows & (is_new | ran), amount)
            table.withhold(kind, rows & is_new & has_no_total, why_uncounted(kind, UNCOUNTED[amount]))
        estimated += [(little, why_uncounted(kind, "little")), (unknown, OTHER_FLOPS)]
    has_total = np.ones(len(table), dtype=bool)
    for kind in table.withheld.keys() & FLOPS:
        has_total &= ~present(table.withheld[kind])
    for rows, reason in estimated:
        for kind in FLOPS:  # A total is an estimate if one of its terms is.
            table.mark_estimate(kind, rows & has_total & (counts[kind] == largest), reason)


def _indicators(profiler: str, chip: str | None) -> Sequence[Indicator]:
    if profiler == "ncu":
        return ncu.indicators(chip)
    return nvprof.INDICATORS if profiler == "nvprof" else rocprof.INDICATORS


def _set_uncounted(table: Table, metric: str, rows: Column, amount: int) -> None:
    if rows.any():
        table.uncounted[metric] = np.where(rows, amount, table.or_nan(table.uncounted.get(metric)))


def _by_label(table: Table, test: Callable[[Label], object]) -> Column:
    chosen: Column = np.array([bool(test(label)) for label in table.labels], dtype=bool)[table.codes]
    return chosen


def _is_on(table: Table, device: str) -> Column:
    return _by_label(table, lambda label: re.search(device, label.device or ""))


def _activity(table: Table, kind: str, indicators: Sequence[Indicator], flops: Column) -> Column:
    """For each row, how much of the kind ran."""
    certain = by_percent = by_count = np.full(len(table), np.nan)
    is_seen_whole = np.zeros(len(table), dtype=bool)
    work = np.nan_to_num(np.fmax(flops, 32 * table.metric("instructions")))
    names = tuple(table.raw)
    for indicator in (each for each in indicators if each.metric == kind):
        for name in _matching(indicator.pattern, names):
            values = table.raw[name]
            is_seen_whole |= indicator.whole & ~np.isnan(values)
            if indicator.certain:
                certain = np.fmax(certain, _level(values, 0))
            elif name.endswith("_utilization"):  # nvprof's levels run from 0 to 10.
                by_percent = np.fmax(by_percent, _level(10 * values, _LITTLE_PERCENT[kind]))
            elif _PERCENT.search(name):
                by_percent = np.fmax(by_percent, _level(values, _LITTLE_PERCENT[kind]))
            else:
                by_count = np.fmax(by_count, _level(indicator.threads * values, _LITTLE_SHARE * work))
    rough: Column = np.where(np.isnan(by_percent), by_count, by_percent)
    if kind == _TENSOR:
        exact = _tensor_less_fp16(table.raw)
        rough = np.where(np.isnan(exact), rough, exact)
    level = np.fmax(certain, rough)
    return np.where((level == _NONE) & ~is_seen_whole, np.nan, level)


@lru_cache(maxsize=256)  # The files of a sweep have the same counters, often thousands.
def _matching(pattern: str, names: tuple[str, ...]) -> list[str]:
    search = re.compile(pattern, re.IGNORECASE).search
    return [name for name in filter(search, names) if ".peak_sustained" not in name]


def _level(values: Column, threshold: Column | float) -> Column:
    return np.select([values > threshold, values > 0, values == 0], [MUCH, LITTLE, _NONE], np.nan)


def _tensor_less_fp16(raw: dict[str, Column]) -> Column | float:
    """The level of the tensor pipe without the FP16 instructions on it, where ncu counted those apart."""
    for whole in (ncu.TENSOR_INSTRUCTIONS, f"{ncu.TENSOR_INSTRUCTIONS}_op_hmma"):
        for suffix in (
            ".sum",
            ".avg",
            ".avg.pct_of_peak_sustained_active",
            ".avg.pct_of_peak_sustained_elapsed",
        ):
            if {whole + suffix, ncu.FP16_AS_TENSOR + suffix} <= raw.keys():
                return _level(np.maximum(raw[whole + suffix] - raw[ncu.FP16_AS_TENSOR + suffix], 0), 0)
    return np.nan
