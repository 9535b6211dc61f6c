"""The counter tables applied to a table's raw columns."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from .counters import ncu, nvprof, rocprof
from .counters.formula import Formula, evaluate, names_in
from .derived import DRAM_BYTES
from .table import Column, Table


class _Vendor(NamedTuple):
    formulas: Sequence[Formula]
    canonical: Callable[[str], str]
    tensor_activity: re.Pattern[str]


_VENDORS = {
    "ncu": _Vendor(ncu.FORMULAS, ncu.canonical, ncu.TENSOR_ACTIVITY),
    "nvprof": _Vendor(nvprof.FORMULAS, str, nvprof.TENSOR_ACTIVITY),
    "rocprof": _Vendor(rocprof.FORMULAS, str, rocprof.TENSOR_ACTIVITY),
}


@cache
def _names(expression: str) -> frozenset[str]:
    return frozenset(map(_key, names_in(expression)))


def _key(counter: str) -> str:
    """The same for `FETCH_SIZE`, `FetchSize` and a header retyped as `Fetch Size`."""
    return counter.lower().replace("_", "").replace(" ", "")


def add_metrics(table: Table, profiler: str, joined: bool = False) -> None:
    """Fill in each metric, row by row, from the first formula that has its counters.

    Counters that were `joined` from several passes give no occupancy, since cycle counts can differ
    sixfold between passes, and their other ratios are estimates.
    """
    if profiler not in _VENDORS:
        return
    vendor = _VENDORS[profiler]
    columns: dict[str, Column] = {}
    for name, values in table.raw.items():
        key = _key(vendor.canonical(name.lower()))
        columns[key] = np.where(np.isnan(columns[key]), values, columns[key]) if key in columns else values
    for name in rocprof.WRONG_ON.get(table.chip or "", ()):
        columns.pop(_key(name), None)

    with np.errstate(all="ignore"):
        for formula in vendor.formulas:
            if "duration_ns" in table.metrics:
                columns[_key("duration_ns")] = table.metrics["duration_ns"]
            if formula.metric == "dram_bandwidth_gbs":
                _add_bandwidth(table, joined)
            crosses = joined and bool(formula.weight)
            if not (crosses and formula.metric == "achieved_occupancy"):
                _apply(table, formula, columns, crosses)
        _add_bandwidth(table, joined)
    if activity := [
        values for name, values in table.raw.items() if vendor.tensor_activity.search(name.lower())
    ]:
        table.extras["tensor"] = (np.fmax.reduce(activity) > 0).astype(float)


def _apply(table: Table, formula: Formula, columns: dict[str, Column], crosses: bool) -> None:
    if formula.only_there and not formula.asked_on(table.chip):
        return
    if not _names(formula.expression) <= columns.keys():
        return

    def value_of(name: str) -> Column:
        return columns[_key(name)]

    values = np.broadcast_to(evaluate(formula.expression, value_of), len(table))
    if formula.needs:
        values = np.where(np.isnan(table.metrics.get(formula.needs, np.nan)), np.nan, values)
    weighted = formula.weight and _names(formula.weight) <= columns.keys()
    # However a count is scaled, none is none.
    rough = (values != 0) if formula.estimate or crosses else False
    weights = evaluate(formula.weight, value_of) if weighted else None
    _fill(table, formula.metric, values, formula.expression, rough, weights)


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
    table: Table, metric: str, values: Column, source: str, rough: Column | bool, weights: Column | None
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
