"""How the values of several launches become one, and several records one record. It loads no NumPy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Generic, TypeVar

from profcollect.parsers.catalogue import CATALOGUE, Kind, Number, kind_of
from profcollect.parsers.derived import FLOPS, NO_FLOPS_SEEN, OTHER_FLOPS
from profcollect.parsers.model import Record

T = TypeVar("T")
Values = TypeVar("Values")
Result = TypeVar("Result")


class Reduction(ABC, Generic[Values, Result]):
    """The rule for reducing a metric over rows of launches. Subclasses supply only the arithmetic.

    `combine` does it in plain Python, so that reports load no NumPy, and `summary.summarise` on arrays.
    """

    calls: Values
    """The number of launches in each row."""
    durations: Values | None
    """Their summed time, where it is known."""

    def reduce(self, kind: Kind, values: Values, denominators: Values | None = None) -> Result:
        """Counts add up, resources take the maximum, and ratios are weighted by the best weights known."""
        if kind == "count":
            return self.count(values)
        if kind == "resource":
            return self.highest(values)
        result = self.common(values)  # Equal values keep their digits, which weighting would round.
        for weights in (denominators, self.durations, self.calls):
            if weights is not None:
                result = self.fill_with_mean(result, values, weights)
        return result

    @abstractmethod
    def count(self, values: Values) -> Result: ...

    @abstractmethod
    def highest(self, values: Values) -> Result: ...

    @abstractmethod
    def common(self, values: Values) -> Result:
        """The value that all rows have, or NaN."""

    @abstractmethod
    def fill_with_mean(self, result: Result, values: Values, weights: Values) -> Result:
        """`result`, with the weighted mean of the values where it is NaN."""


class _Total(Reduction[Sequence[Number], Number]):
    """Reduces one value of each record to the total of `calls` launches of each."""

    def __init__(self, records: Sequence[Record], calls: Sequence[float]) -> None:
        self.calls = calls
        self.durations = self.weights([record.metrics.get("duration_ns") for record in records])

    def weights(self, per_launch: Sequence[float | None]) -> list[float] | None:
        """Each record's weight; None unless all have one, and some are above 0."""
        totals = [
            each * calls for each, calls in zip(per_launch, self.calls, strict=True) if each is not None
        ]
        return totals if len(totals) == len(self.calls) and sum(totals) > 0 else None

    def count(self, values: Sequence[Number]) -> Number:
        return sum(value * calls for value, calls in zip(values, self.calls, strict=True))

    def highest(self, values: Sequence[Number]) -> Number:
        return max(values)

    def common(self, values: Sequence[Number]) -> Number:
        return values[0] if min(values) == max(values) else math.nan

    def fill_with_mean(self, result: Number, values: Sequence[Number], weights: Sequence[Number]) -> Number:
        if not math.isnan(result):
            return result
        return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def combine(records: Sequence[Record], counts: Sequence[float]) -> Record:
    """The total of `counts[i]` launches of each `records[i]`.

    Counts add up, ratios are weighted by their denominator, else by duration, and resources take the
    maximum. What some of the kernels lack is left out, and so are derived metrics: see `derive`.
    `calls`, where the records have it, becomes the number of launches counted.
    """
    counted = [(record, count) for record, count in zip(records, counts, strict=True) if count]
    if not counted:
        raise ValueError("there is no launch to combine")
    records, counts = [record for record, _ in counted], [count for _, count in counted]
    total = _Total(records, counts)

    metrics: dict[str, Number] = {}
    weights: dict[str, float] = {}
    for name in records[0].metrics:
        kind = CATALOGUE[name].kind if name in CATALOGUE else "count"
        values = [record.metrics[name] for record in records if name in record.metrics]
        if kind == "derived" or len(values) < len(records):
            continue
        denominators = total.weights([record.weights.get(name) for record in records])
        metrics[name] = sum(counts) if name == "calls" else total.reduce(kind, values, denominators)
        if denominators:
            weights[name] = sum(denominators)

    raw: dict[str, Number | str] = {}
    for name in records[0].raw:
        cells = [record.raw.get(name) for record in records]
        numbers = [cell for cell in cells if isinstance(cell, int | float)]
        if len(numbers) == len(records):
            raw[name] = total.reduce(kind_of(name), numbers)
        elif (shared := _shared(cells)) is not None:
            raw[name] = shared

    sources = {name: _joined(record.sources.get(name) for record in records) for name in metrics}
    estimates = {name for record in records for name in record.estimates}
    withheld = [pair for record in records for pair in record.withheld.items() if pair[0] not in metrics]
    flops = [name for name in FLOPS if metrics.get(name)]
    # Kernels in which no FLOPs were seen make the total an estimate; over half of the time, they prevent it.
    keeps_flops = flops and 0 < _share_without_flops(records, total.durations or counts) <= 0.5
    if keeps_flops:
        withheld = [(name, reason) for name, reason in withheld if reason not in NO_FLOPS_SEEN]
    is_single = counts == [1]  # The shortest and longest launch say nothing of a total.
    whole = Record(
        kernel=_joined((record.kernel for record in records), " + "),
        short_name=_joined((record.short_name for record in records), " + "),
        metrics=metrics,
        raw=raw,
        sources={name: source for name, source in sources.items() if source},
        estimates=tuple(name for name in metrics if name in estimates),
        withheld=dict(withheld),
        weights=weights,
        uncounted_tensor_work=any(
            record.uncounted_tensor_work
            # One kernel's tensor FLOPs are lost when another kernel has no such count.
            or ("flops_tensor" not in metrics and record.metrics.get("flops_tensor", 0) > 0)
            for record in records
        ),
        min_duration_ns=records[0].min_duration_ns if is_single else None,
        max_duration_ns=records[0].max_duration_ns if is_single else None,
        grid=_shared([record.grid for record in records]),
        block=_shared([record.block for record in records]),
        nvtx_range=_shared([record.nvtx_range for record in records]),
        nvtx_stack=_shared([record.nvtx_stack for record in records]) or (),
        device=_shared([record.device for record in records]),
        rank=_shared([record.rank for record in records]),
        operator=_shared([record.operator for record in records]),
    )
    if keeps_flops:
        return whole.as_estimate([name for name in flops if name not in estimates], OTHER_FLOPS)
    return whole


def mean_launch(summaries: Sequence[Record]) -> Record:
    """One summary of all the launches behind several summaries of one kernel."""
    calls = sum(record.calls for record in summaries)
    mean = combine(summaries, [record.calls / calls for record in summaries])
    shortest = [record.min_duration_ns for record in summaries if record.min_duration_ns is not None]
    longest = [record.max_duration_ns for record in summaries if record.max_duration_ns is not None]
    return mean.model_copy(
        update={
            "metrics": mean.metrics | {"calls": calls},
            "min_duration_ns": min(shortest, default=None),
            "max_duration_ns": max(longest, default=None),
        }
    )


def _share_without_flops(records: Sequence[Record], times: Sequence[float]) -> float:
    """The share of the time in kernels whose FLOP total was withheld because none were seen."""
    unseen = [not NO_FLOPS_SEEN.isdisjoint(record.withheld.values()) for record in records]
    return sum(compress(times, unseen)) / sum(times)


def _shared(values: Sequence[T]) -> T | None:
    return values[0] if all(value == values[0] for value in values) else None


def _joined(texts: Iterable[str | None], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(text for text in texts if text))
