"""The counter tables applied to a table's raw columns."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from profcollect.parsers.counters import ncu, nvprof, rocprof
from profcollect.parsers.counters.arithmetic import judge_flops
from profcollect.parsers.counters.columns import forget, key_of
from profcollect.parsers.counters.faults import judge_counts
from profcollect.parsers.counters.formula import Formula, evaluate, names_in
from profcollect.parsers.counters.reasons import ESTIMATE, STUCK
from profcollect.parsers.counters.stuck import drop_stuck_counters
from profcollect.parsers.derived import DRAM_BYTES, FLOPS
from profcollect.parsers.table import Column, Table


class _Vendor(NamedTuple):
    formulas: Sequence[Formula]
    canonical: Callable[[str], str]


_VENDORS = {
    "ncu": _Vendor(ncu.FORMULAS, ncu.canonical),
    "nvprof": _Vendor(nvprof.FORMULAS, str),
    "rocprof": _Vendor(rocprof.FORMULAS, str),
}
_CROSSES = "its counters come from different passes"


@cache
def _names(expression: str) -> frozenset[str]:
    return frozenset(map(key_of, names_in(expression)))


def add_metrics(table: Table, profiler: str, joined: bool = False) -> None:
    """Fill in each metric, row by row, from the first formula that has its counters.

    Counters that were `joined` from several passes give no occupancy, since cycle counts can differ
    sixfold between passes, and their other ratios are estimates.
    """
    if profiler not in _VENDORS or not table.raw:
        return
    vendor = _VENDORS[profiler]
    stuck = drop_stuck_counters(table) if profiler == "rocprof" else {}
    columns: dict[str, Column] = {}
    for name, values in table.raw.items():
        key = key_of(vendor.canonical(name.lower()))
        columns[key] = np.where(np.isnan(columns[key]), values, columns[key]) if key in columns else values
    for name in rocprof.WRONG_ON.get(table.chip or "", ()):
        columns.pop(key_of(name), None)
    for name in FLOPS if joined else ():
        forget(table, name)  # Each pass judged them by its own few counters.

    with np.errstate(all="ignore"):
        for formula in vendor.formulas:
            if "duration_ns" in table.metrics:
                columns[key_of("duration_ns")] = table.metrics["duration_ns"]
            if formula.metric == "dram_bandwidth_gbs":
                _add_bandwidth(table, joined)
            crosses = joined and bool(formula.weight)
            if not (crosses and formula.metric == "achieved_occupancy"):
                _apply(table, formula, columns, crosses)
        if profiler == "ncu" and (
            tensor := ncu.tensor_formula(table.chip, lambda text: _names(text) <= columns.keys())
        ):
            _apply(table, tensor, columns, False)
        for formula in vendor.formulas if stuck else ():
            _withhold_stuck(table, formula, columns, stuck)
        _add_bandwidth(table, joined)
        judge_counts(table, profiler)
        judge_flops(table, profiler)


def _apply(table: Table, formula: Formula, columns: dict[str, Column], crosses: bool) -> None:
    if not (formula.holds_on(table.chip) and _names(formula.expression) <= columns.keys()):
        return

    def value_of(name: str) -> Column:
        return columns[key_of(name)]

    values = np.broadcast_to(evaluate(formula.expression, value_of), len(table))
    if formula.needs:
        values = np.where(np.isnan(table.metrics.get(formula.needs, np.nan)), np.nan, values)
    weighted = formula.weight and _names(formula.weight) <= columns.keys()
    weights = evaluate(formula.weight, value_of) if weighted else None
    reasons = "".join(ESTIMATE + reason for reason in (formula.estimate, _CROSSES * crosses) if reason)
    # However a count is scaled, none is none.
    rough = bool(reasons) and (formula.partial or values != 0)
    plain, explained = (np.array(formula.expression + more, dtype=object) for more in ("", reasons))
    _fill(table, formula.metric, values, np.where(rough, explained, plain), rough, weights)


def _withhold_stuck(
    table: Table, formula: Formula, columns: dict[str, Column], stuck: dict[str, Column]
) -> None:
    names = _names(formula.expression)
    if formula.holds_on(table.chip) and names <= columns.keys():
        # Another pass or formula may have given a sound value.
        lacking = ~(np.asarray(table.metrics.get(formula.metric, np.nan)) > 0)
        for name in names & stuck.keys():
            table.withhold(formula.metric, stuck[name] & lacking, STUCK)


def _add_bandwidth(table: Table, joined: bool) -> None:
    """Bytes over the time of the pass that counted them, which a timing pass's may not replace."""
    if not joined and "duration_ns" in table.metrics and DRAM_BYTES[0] in table.metrics:
        table.extras["counting_ns"] = table.metrics["duration_ns"]
    if "counting_ns" in table.extras and all(name in table.metrics for name in DRAM_BYTES):
        time = table.extras["counting_ns"]
        values = (table.metrics[DRAM_BYTES[0]] + table.metrics[DRAM_BYTES[1]]) / time
        source = f"({' + '.join(DRAM_BYTES)}) / duration of the counting pass"
        _fill(table, "dram_bandwidth_gbs", values, source, False, time)


def _fill(
    table: Table,
    metric: str,
    values: Column,
    source: Column | str,
    rough: Column | bool,
    weights: Column | None,
) -> None:
    fresh = np.isfinite(values) & (values >= 0) & np.isnan(table.metrics.get(metric, np.nan))
    if not fresh.any():
        return

    def merge(group: dict[str, Column], new: Column, missing: float | None = np.nan) -> None:
        everywhere = np.broadcast_to(new, len(table))
        old = group.get(metric, np.array(missing))
        group[metric] = everywhere if fresh.all() else np.where(fresh, everywhere, old)

    merge(table.metrics, values.astype(float, copy=False))
    merge(table.sources, np.array(source, dtype=object), None)
    if np.any(rough):
        merge(table.estimates, np.asarray(rough, dtype=float))
    if weights is not None:
        merge(table.weights, weights)
