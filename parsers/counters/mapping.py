"""A table's metrics, made from its raw counters by the vendor's formulas."""

from functools import cache

import numpy as np

from profcollect.parsers.counters import Formula, as_function, counter_key, names_in, ncu, nvprof, rocprof
from profcollect.parsers.counters.checks import check_counts, check_flops, drop_stuck_counters
from profcollect.parsers.counters.rocprof import STUCK
from profcollect.parsers.derived import DRAM_BYTES, FLOPS
from profcollect.parsers.table import Column, Table

_FORMULAS = {"ncu": ncu.FORMULAS, "nvprof": nvprof.FORMULAS, "rocprof": rocprof.FORMULAS}
_MIXED_PASSES = "its counters come from different passes"


@cache
def _names(expression: str) -> frozenset[str]:
    return frozenset(map(counter_key, names_in(expression)))


def add_metrics(table: Table, profiler: str, joined: bool = False) -> None:
    """Fill in each metric, row by row, from the first formula that has its counters.

    Counters that were `joined` from several passes give no occupancy, since cycle counts can differ
    sixfold between passes, and their other ratios are estimates.
    """
    if profiler not in _FORMULAS or not table.raw:
        return
    formulas = _FORMULAS[profiler]
    stuck = drop_stuck_counters(table) if profiler == "rocprof" else {}
    columns: dict[str, Column] = {}
    for name, values in table.raw.items():
        key = counter_key(ncu.canonical(name.lower()) if profiler == "ncu" else name)
        columns[key] = np.where(np.isnan(columns[key]), values, columns[key]) if key in columns else values
    for name in rocprof.WRONG_ON.get(table.chip or "", ()):
        columns.pop(counter_key(name), None)
    for name in FLOPS if joined else ():
        # Each pass checked its FLOPs against only its own few counters, so they are made again.
        for part in (table.metrics, table.sources, table.estimates, table.withheld, table.uncounted):
            part.pop(name, None)

    with np.errstate(all="ignore"):
        for formula in formulas:
            if "duration_ns" in table.metrics:
                columns[counter_key("duration_ns")] = table.metrics["duration_ns"]
            if formula.metric == "dram_bandwidth_gbs":
                _add_bandwidth(table, joined)
            mixes_passes = joined and bool(formula.weight)
            if not (mixes_passes and formula.metric == "achieved_occupancy"):
                _apply(table, formula, columns, mixes_passes)
        if profiler == "ncu" and (
            tensor := ncu.tensor_formula(table.chip, lambda text: _names(text) <= columns.keys())
        ):
            _apply(table, tensor, columns, False)
        for formula in formulas if stuck else ():
            _withhold_stuck(table, formula, columns, stuck)
        _add_bandwidth(table, joined)
        check_counts(table, profiler)
        check_flops(table, profiler)


def _apply(table: Table, formula: Formula, columns: dict[str, Column], mixes_passes: bool) -> None:
    if not (formula.holds_on(table.chip) and _names(formula.expression) <= columns.keys()):
        return
    values = np.broadcast_to(as_function(formula.expression)(columns), len(table))
    if formula.needs:
        values = np.where(np.isnan(table.metric(formula.needs)), np.nan, values)
    weighted = formula.weight and _names(formula.weight) <= columns.keys()
    weights = as_function(formula.weight)(columns) if weighted else None
    filled = _fill(table, formula.metric, values, formula.expression, weights)
    for reason in filter(None, (formula.estimate, _MIXED_PASSES * mixes_passes)):
        # A count of 0 is exact however it is scaled, unless the formula leaves some work out.
        table.mark_estimate(formula.metric, filled & (formula.partial | (values != 0)), reason)


def _withhold_stuck(
    table: Table, formula: Formula, columns: dict[str, Column], stuck: dict[str, Column]
) -> None:
    names = _names(formula.expression)
    if formula.holds_on(table.chip) and names <= columns.keys():
        # Another pass or formula may have given a valid value.
        lacking = ~(table.metric(formula.metric) > 0)
        for name in names & stuck.keys():
            table.withhold(formula.metric, stuck[name] & lacking, STUCK)


def _add_bandwidth(table: Table, joined: bool) -> None:
    """DRAM bytes over the duration in the pass that counted them, even where a timing pass gives another."""
    if not joined and "duration_ns" in table.metrics and DRAM_BYTES[0] in table.metrics:
        table.counting_ns = table.metrics["duration_ns"]
    if table.counting_ns is not None and all(name in table.metrics for name in DRAM_BYTES):
        time = table.counting_ns
        values = (table.metrics[DRAM_BYTES[0]] + table.metrics[DRAM_BYTES[1]]) / time
        source = f"({' + '.join(DRAM_BYTES)}) / duration of the counting pass"
        _fill(table, "dram_bandwidth_gbs", values, source, time)


def _fill(table: Table, metric: str, values: Column, source: str, weights: Column | None) -> Column:
    """Give the metric to the rows that lack it and have a valid value. Returns those rows."""
    fresh: Column = np.isfinite(values) & (values >= 0) & np.isnan(table.metric(metric))

    def merge(part: dict[str, Column], new: Column, missing: float | None = np.nan) -> None:
        everywhere = np.broadcast_to(new, len(table))
        old = part.get(metric, np.array(missing))
        part[metric] = everywhere if fresh.all() else np.where(fresh, everywhere, old)

    if fresh.any():
        merge(table.metrics, values.astype(float, copy=False))
        merge(table.sources, np.array(source, dtype=object), None)
        if weights is not None:
            merge(table.weights, weights)
    return fresh
