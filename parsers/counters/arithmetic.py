"""Whether the FLOPs that were counted are all that a launch did.

For each kind of arithmetic without a count, other counters tell whether it ran. If it did, the kind is
withheld, and no total is made. If they show a trace of it or cannot tell, the total is an estimate.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from profcollect.parsers.counters import ncu, nvprof, rocprof
from profcollect.parsers.counters.columns import is_estimate, mark_estimate, metric_values
from profcollect.parsers.counters.formula import Sign
from profcollect.parsers.counters.reasons import OTHER_FLOPS, maybe_uncounted, not_counted, ran_uncounted
from profcollect.parsers.derived import FLOPS
from profcollect.parsers.table import Column, Label, Table, present

_FP16, _FP32, _FP64, _TENSOR = FLOPS
# How much of a kind of arithmetic ran. NaN stands for "nothing tells".
_NONE, _TRACE, _PLAIN = 0.0, 1.0, 2.0
# Conversions and constants keep a pipe up to this busy: an FP32 softmax of FP16 data on an H800 shows
# 5.4% on the FP16 pipe and 0.7% on the tensor pipe.
_TRACE_PERCENT = {_FP16: 10, _FP32: 10, _FP64: 10, _TENSOR: 5}
# The same for a count of instructions, as a share of the kernel's.
_TRACE_SHARE = 0.02
_PERCENT = re.compile(r"\.pct|%|^[^_]*$")  # The details page's labels have no underscore.
# How cuBLAS, cuDNN, CUTLASS and Tensile name the kernels that use tensor or matrix cores.
_TENSOR_KERNEL = re.compile(
    r"tensor\d+x\d+x\d+|tensorop|wmma|[sh](884|1688|16816)(gemm|cudnn|fprop|dgrad|wgrad)|^nvjet_|_MI\d+x\d+x"
)


def judge_flops(table: Table, profiler: str) -> None:
    """Withhold the kinds that ran uncounted, and set `extras["tensor"]` where tensor cores are one."""
    if _TENSOR in table.metrics:  # That some types did not run says nothing of the others.
        tensor = table.metrics[_TENSOR]
        table.metrics[_TENSOR] = np.where(is_estimate(table, _TENSOR) & (tensor == 0), np.nan, tensor)
    counts = {kind: metric_values(table, kind) for kind in FLOPS}
    largest = np.fmax.reduce(list(counts.values()))
    has_flops = ~np.isnan(largest)
    doubts = []
    # Without a count there is no total to judge, but tensor work still chooses the roof.
    for kind in FLOPS if has_flops.any() else (_TENSOR,):
        level = _activity(table, kind, _signs(profiler, table.chip), largest)
        uncounted = np.isnan(counts[kind])
        unknown = np.isnan(level) & uncounted & has_flops
        if profiler == "nvprof" and kind in nvprof.DEVICES_WITHOUT:
            unknown &= ~_is_on(table, nvprof.DEVICES_WITHOUT[kind])
        # A busy unit with a count of 0 ran a type that the count leaves out, such as BF16 or XF32.
        has_other_types = kind == _FP16 or (kind == _TENSOR and profiler == "rocprof")
        ran = (level == _PLAIN) & (uncounted | (has_other_types & (counts[kind] == 0)))
        if kind == _TENSOR:
            if unknown.any():
                ran |= unknown & _by_label(table, lambda label: _TENSOR_KERNEL.search(label.kernel))
            if ran.any() or "tensor" in table.extras:
                table.extras["tensor"] = ran.astype(float)
        trace = (level == _TRACE) & uncounted & has_flops
        _withhold(table, kind, ran, ran_uncounted(kind))
        # A total of 0 is no estimate of other work. Unseen FP64 or tensor work without any FP32 is rare.
        _withhold(table, kind, trace & (largest == 0), maybe_uncounted(kind))
        _withhold(table, kind, unknown & (largest == 0) & (kind in (_FP16, _FP32)), not_counted(kind))
        doubts += [(trace, maybe_uncounted(kind)), (unknown, OTHER_FLOPS)]
    has_total = np.ones(len(table), dtype=bool)
    for kind in table.withheld.keys() & FLOPS:
        has_total &= ~present(table.withheld[kind])
    for rows, reason in doubts:
        for kind in FLOPS:  # A total is an estimate if one of its terms is.
            mark_estimate(table, kind, rows & has_total & (counts[kind] == largest), reason)


def _signs(profiler: str, chip: str | None) -> Sequence[Sign]:
    return ncu.signs(chip) if profiler == "ncu" else nvprof.SIGNS if profiler == "nvprof" else rocprof.SIGNS


def _withhold(table: Table, kind: str, rows: Column, reason: str) -> None:
    """An earlier reason, such as a stuck counter, is the better one."""
    table.withhold(kind, rows & ~present(table.withheld.get(kind, np.array([None]))), reason)


def _by_label(table: Table, test: Callable[[Label], object]) -> Column:
    chosen: Column = np.array([bool(test(label)) for label in table.labels], dtype=bool)[table.codes]
    return chosen


def _is_on(table: Table, device: str) -> Column:
    return _by_label(table, lambda label: re.search(device, label.device or ""))


def _activity(table: Table, kind: str, signs: Sequence[Sign], flops: Column) -> Column:
    """For each row, how much of the kind ran."""
    certain = by_percent = by_count = np.full(len(table), np.nan)
    is_seen_whole = np.zeros(len(table), dtype=bool)
    work = np.nan_to_num(np.fmax(flops, 32 * metric_values(table, "instructions")))
    names = tuple(table.raw)
    for sign in (sign for sign in signs if sign.metric == kind):
        for name in _matching(sign.pattern, names):
            values = table.raw[name]
            is_seen_whole |= sign.whole & ~np.isnan(values)
            if sign.certain:
                certain = np.fmax(certain, _level(values, 0))
            elif name.endswith("_utilization"):  # nvprof's levels run from 0 to 10.
                by_percent = np.fmax(by_percent, _level(10 * values, _TRACE_PERCENT[kind]))
            elif _PERCENT.search(name):
                by_percent = np.fmax(by_percent, _level(values, _TRACE_PERCENT[kind]))
            else:
                by_count = np.fmax(by_count, _level(sign.threads * values, _TRACE_SHARE * work))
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


def _level(values: Column, most_for_a_trace: Column | float) -> Column:
    return np.select([values > most_for_a_trace, values > 0, values == 0], [_PLAIN, _TRACE, _NONE], np.nan)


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
