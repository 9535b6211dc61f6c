"""A table's launches summed up: one row of per-launch means for each kernel."""

from itertools import takewhile

import numpy as np

from profcollect.parsers.catalogue import CATALOGUE, kind_of
from profcollect.parsers.combine import Reduction
from profcollect.parsers.derived import FLOPS
from profcollect.parsers.model import MUCH
from profcollect.parsers.names import model_of
from profcollect.parsers.table import Column, Label, Table, first_rows, is_constant, present


class _MeansByKernel(Reduction[Column, Column]):
    """Reduces a column to one mean launch of each kernel. A launch that lacks a value is not in its mean."""

    def __init__(self, table: Table) -> None:
        self.codes, self.names = table.kernels()
        self.size = len(self.names)
        self.calls, self._summarised = table.calls(), table.summarised
        self.launches = self._sums(self.codes, self.calls)
        self.durations = self.weights(table.metrics.get("duration_ns"))

    def weights(self, per_launch: Column | None) -> Column | None:
        return per_launch * self.calls if per_launch is not None and self._summarised else per_launch

    def count(self, values: Column) -> Column:
        return self._mean(values, self.calls)

    def highest(self, values: Column) -> Column:
        return self.extreme(values, np.fmax)

    def common(self, values: Column) -> Column:
        highest = self.highest(values)
        return np.where(highest == self.extreme(values, np.fmin), highest, np.nan)

    def fill_with_mean(self, result: Column, values: Column, weights: Column) -> Column:
        gaps = np.isnan(result)
        return np.where(gaps, self._mean(values, weights), result) if gaps.any() else result

    def extreme(self, values: Column, pick: np.ufunc) -> Column:
        result = np.full(self.size, np.nan)
        pick.at(result, self.codes, values)
        return result

    def any(self, rows: Column) -> Column:
        return np.bincount(self.codes[rows], minlength=self.size) > 0

    def first_text(self, texts: Column) -> Column:
        if is_constant(texts):
            return np.broadcast_to(texts[:1], self.size)
        known = present(texts)
        firsts: Column = np.append(texts[known], np.array([None]))[first_rows(self.codes[known], self.size)]
        return firsts

    def common_text(self, texts: Column) -> Column:
        result = self.first_text(texts).copy()
        result[self.codes[present(texts) & (texts != result[self.codes])]] = None
        return result

    def _mean(self, values: Column, weights: Column) -> Column:
        """NaN for a kernel where a value has no weight, or where all weights are 0."""
        known = ~np.isnan(values)
        if known.all():
            codes = self.codes
            whole = self.launches if weights is self.calls else self._sums(codes, weights)
        else:
            codes, values, weights = self.codes[known], values[known], weights[known]
            whole = self._sums(codes, weights)
        means: Column = self._sums(codes, values * weights) / whole
        return means

    def _sums(self, codes: Column, values: Column) -> Column:
        return np.bincount(codes, values, self.size)


@np.errstate(all="ignore")  # 0/0 and overflow give missing values.
def summarise(table: Table) -> Table:
    """One row per kernel. Counts become means per launch; see `Reduction` for the other metrics."""
    kernels = _MeansByKernel(table)
    labels = _shared_labels(table, kernels.names)
    result = Table(labels, np.arange(kernels.size), table.layout, table.chip, table.file)
    for name, values in table.metrics.items():
        denominators = kernels.weights(table.weights.get(name))
        result.metrics[name] = kernels.reduce(CATALOGUE[name].kind, values, denominators)
    for name, values in table.raw.items():
        # The columns of ncu's raw page are strided, and slow to read more than once.
        result.raw[name] = kernels.reduce(kind_of(name), np.ascontiguousarray(values))
    for name, values in table.weights.items():
        lacking = kernels.any(present(table.metrics[name]) & np.isnan(values))
        result.weights[name] = np.where(lacking, np.nan, kernels.count(values))
    result.text = {name: kernels.common_text(texts) for name, texts in table.text.items()}
    result.sources = {name: kernels.first_text(texts) for name, texts in table.sources.items()}
    for name, flags in table.estimates.items():
        result.estimates[name] = kernels.highest(flags)
        # The source of a launch that is an estimate, since only that gives the reason.
        explained = kernels.first_text(np.where(flags > 0, table.sources[name], np.array(None)))
        result.sources[name] = np.where(present(explained), explained, result.sources[name])
    _withhold_partial_means(table, kernels, result)
    if table.counting_ns is not None:
        result.counting_ns = kernels.count(table.counting_ns)
    result.uncounted = {name: kernels.highest(amounts) for name, amounts in table.uncounted.items()}
    if "duration_ns" in table.metrics:
        result.min_ns = _extreme_duration(table, kernels, table.min_ns, np.fmin)
        result.max_ns = _extreme_duration(table, kernels, table.max_ns, np.fmax)
    result.put("calls", kernels.launches, "launches counted")
    return result


def _withhold_partial_means(table: Table, kernels: _MeansByKernel, result: Table) -> None:
    """A metric withheld from one launch is withheld from its kernel: the others' mean would mislead."""
    has_flops = np.logical_or.reduce([result.metric(name) > 0 for name in FLOPS])
    for name, reasons in table.withheld.items():
        lacking = np.isnan(table.metric(name))
        if name in FLOPS:  # One launch with no FLOPs must not hide those that the others counted.
            is_empty = table.or_nan(table.uncounted.get(name)) < MUCH
            lacking &= ~(is_empty & has_flops[kernels.codes])
        result.withheld[name] = kernels.first_text(np.where(lacking, reasons, np.array(None)))
        if name in result.metrics:
            result.metrics[name] = np.where(present(result.withheld[name]), np.nan, result.metrics[name])


def _extreme_duration(
    table: Table, kernels: _MeansByKernel, of_rows: Column | None, pick: np.ufunc
) -> Column:
    """Each kernel's shortest or longest launch. It is unknown if one of its summary rows does not say."""
    durations = table.metrics["duration_ns"]
    if not table.summarised:
        return kernels.extreme(durations, pick)
    bounds = np.where(table.calls() == 1, durations, table.or_nan(of_rows))
    return np.where(kernels.any(np.isnan(bounds) & present(durations)), np.nan, kernels.extreme(bounds, pick))


def _shared_labels(table: Table, names: list[str]) -> list[Label]:
    """For each kernel, the parts of its labels on which all launches agree, but never the process id."""
    shared: dict[str, Label] = {}
    for code in np.flatnonzero(np.bincount(table.codes)):
        label = table.labels[code]
        seen = shared.setdefault(label.kernel, label)
        if seen != label:
            pairs = takewhile(lambda pair: pair[0] == pair[1], zip(seen.ranges, label.ranges, strict=False))
            shared[label.kernel] = Label(
                label.kernel,
                seen.grid if seen.grid == label.grid else None,
                seen.block if seen.block == label.block else None,
                _shared_device(seen.device, label.device),
                tuple(name for name, _ in pairs),
                rank=seen.rank if seen.rank == label.rank else None,
                operator=seen.operator if seen.operator == label.operator else None,
            )
    return [shared[name]._replace(process=None) for name in names]


def _shared_device(one: str | None, other: str | None) -> str | None:
    """Of two GPUs of one model, the model's name."""
    if one == other:
        return one
    return model_of(one) or None if model_of(one) == model_of(other) else None
