"""One row per kernel, holding per-launch means."""

import numpy as np

from profcollect.parsers.catalogue import CATALOGUE, Kind
from profcollect.parsers.counters.kinds import kind_of
from profcollect.parsers.counters.reasons import NO_FLOPS_SEEN
from profcollect.parsers.derived import FLOPS
from profcollect.parsers.names import model_of
from profcollect.parsers.table import Column, Label, Table, first_rows, present


class _Kernels:
    """Reduces columns by kernel. A launch that lacks a value takes no part in that value's mean."""

    def __init__(self, table: Table) -> None:
        self.codes, self.names = table.kernels()
        self.size = len(self.names)
        self.calls = table.calls() if table.summarised else None
        self.launches = np.bincount(self.codes, self.calls, self.size)
        self.time = self.per_row(table.metrics.get("duration_ns"))

    def per_row(self, per_launch: Column | None) -> Column | None:
        return per_launch if per_launch is None or self.calls is None else per_launch * self.calls

    def mean(self, values: Column, weights: Column | None) -> Column:
        """NaN for a kernel where a value has no weight, or where all weights are 0."""
        codes, known = self.codes, ~np.isnan(values)
        if not known.all():
            codes, values, weights = codes[known], values[known], None if weights is None else weights[known]
        totals = np.bincount(codes, values if weights is None else values * weights, self.size)
        whole = codes is self.codes and weights is self.calls
        means: Column = totals / (self.launches if whole else np.bincount(codes, weights, self.size))
        return means

    def extreme(self, values: Column, pick: np.ufunc = np.fmax) -> Column:
        result = np.full(self.size, np.nan)
        pick.at(result, self.codes, values)
        return result

    def reduce(self, kind: Kind, values: Column, own: Column | None = None) -> Column:
        values = np.ascontiguousarray(values)  # A raw page's columns are strided, and slow to read twice.
        if kind == "count":
            return self.mean(values, self.calls)
        highest = self.extreme(values)
        if kind == "resource":
            return highest
        result = self.mean(values, self.calls)
        for weights in (self.time, self.per_row(own)):
            if weights is not None:
                weighted = self.mean(values, weights)
                result = np.where(np.isnan(weighted), result, weighted)
        # Equal values keep their digits, which weighting would round.
        return np.where(highest == self.extreme(values, np.fmin), highest, result)

    def first(self, values: Column) -> Column:
        if len(values) and not values.strides[0]:
            return np.broadcast_to(values[:1], self.size)
        known = present(values)
        rows = first_rows(self.codes[known], self.size)
        firsts: Column = np.append(values[known], np.array([None]))[rows]
        return firsts

    def shared(self, values: Column) -> Column:
        result = self.first(values).copy()
        result[self.codes[present(values) & (values != result[self.codes])]] = None
        return result


@np.errstate(all="ignore")  # 0/0 and overflow give missing values.
def summarise(table: Table) -> Table:
    """Counts become means, ratios are weighted by denominator or duration, resources take the maximum."""
    kernels = _Kernels(table)
    result = Table(_shared_labels(table, kernels.names), np.arange(kernels.size), table.layout, table.chip)
    result.file = table.file
    for name, values in table.metrics.items():
        result.metrics[name] = kernels.reduce(CATALOGUE[name].kind, values, table.weights.get(name))
    result.raw = {name: kernels.reduce(kind_of(name), values) for name, values in table.raw.items()}
    for name, values in table.weights.items():
        lacking = present(table.metrics[name]) & np.isnan(values)
        result.weights[name] = np.where(
            kernels.extreme(lacking.astype(float)) > 0, np.nan, kernels.reduce("count", values)
        )
    if "counting_ns" in table.extras:
        result.extras["counting_ns"] = kernels.reduce("count", table.extras["counting_ns"])
    result.text = {name: kernels.shared(values) for name, values in table.text.items()}
    result.sources = {name: kernels.first(values) for name, values in table.sources.items()}
    result.estimates = {name: kernels.extreme(values) for name, values in table.estimates.items()}
    has_flops = np.zeros(kernels.size, dtype=bool)
    for name in result.metrics.keys() & FLOPS:
        has_flops |= result.metrics[name] > 0
    for name, reasons in table.withheld.items():
        lacking = np.isnan(table.metrics.get(name, np.nan))
        if name in FLOPS:  # A launch that did nothing takes no count from its kernel's other launches.
            is_empty = np.isin(reasons, np.array(list(NO_FLOPS_SEEN), dtype=object))
            lacking = lacking & ~(is_empty & has_flops[kernels.codes])
        result.withheld[name] = kernels.first(np.where(lacking, reasons, np.array(None)))
        if name in result.metrics:  # the mean of the other launches would pass for the kernel's
            result.metrics[name] = np.where(present(result.withheld[name]), np.nan, result.metrics[name])
    if "tensor" in table.extras:
        result.extras["tensor"] = kernels.extreme(table.extras["tensor"])
    if "duration_ns" in table.metrics:
        for name, pick in (("min_ns", np.fmin), ("max_ns", np.fmax)):
            result.extras[name] = _bound(table, kernels, name, pick)
    result.put("calls", kernels.launches, "launches counted")
    return result


def _bound(table: Table, kernels: _Kernels, name: str, pick: np.ufunc) -> Column:
    duration = table.metrics["duration_ns"]
    if not table.summarised:
        return kernels.extreme(duration, pick)
    # The mean of several launches is no bound, and one unknown bound hides the kernel's.
    bounds = np.where(table.calls() == 1, duration, table.extras.get(name, np.nan))
    unknown = kernels.extreme((np.isnan(bounds) & present(duration)).astype(float))
    return np.where(unknown > 0, np.nan, kernels.extreme(bounds, pick))


def _shared_labels(table: Table, names: list[str]) -> list[Label]:
    """For each kernel, the parts of its labels on which all launches agree."""
    shared: dict[str, Label] = {}
    for code in np.flatnonzero(np.bincount(table.codes)):
        label = table.labels[code]
        seen = shared.setdefault(label.kernel, label)
        if seen != label:
            depth = 0
            while depth < len(seen.ranges) and seen.ranges[: depth + 1] == label.ranges[: depth + 1]:
                depth += 1
            shared[label.kernel] = Label(
                label.kernel,
                seen.grid if seen.grid == label.grid else None,
                seen.block if seen.block == label.block else None,
                _shared_device(seen.device, label.device),
                seen.ranges[:depth],
            )
    return [shared[name] for name in names]


def _shared_device(one: str | None, other: str | None) -> str | None:
    if one == other:
        return one
    return model_of(one) or None if model_of(one) == model_of(other) else None
