"""How the values of several launches become one, and several records one record. It loads no NumPy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Generic, TypeVar

from profcollect.parsers.catalogue import CATALOGUE, Kind, Number, kind_of
from profcollect.parsers.derived import FLOPS, OTHER_FLOPS, QUOTIENTS
from profcollect.parsers.model import Record, most_uncounted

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
    flops = [name for name in FLOPS if metrics.get(name)]
    # Kernels with no FLOP total, such as copies, make the sum an estimate, unless they take over half of
    # the time. Then it is withheld.
    unproven = [_unproven_kinds(record) for record in records]
    times = total.durations or counts
    keeps_flops = flops and 0 < sum(compress(times, unproven)) <= sum(times) / 2
    withheld = {
        name: reason
        for record, kinds in zip(records, unproven, strict=True)
        for name, reason in record.withheld.items()
        if name not in metrics and not (keeps_flops and (name in kinds or name in QUOTIENTS))
    }
    is_single = counts == [1]  # The shortest and longest launch say nothing of a total.
    whole = Record(
        kernel=_joined((record.kernel for record in records), " + "),
        short_name=_joined((record.short_name for record in records), " + "),
        metrics=metrics,
        raw=raw,
        sources={name: source for name, source in sources.items() if source},
        estimates=tuple(name for name in metrics if name in estimates),
        withheld=withheld,
        weights=weights,
        uncounted=most_uncounted(record.uncounted for record in records),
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


def by_kernel(records: Iterable[Record]) -> list[list[Record]]:
    """The records of each kernel, in order of first appearance."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.kernel, []).append(record)
    return list(groups.values())


def one_per_kernel(records: Iterable[Record]) -> list[Record]:
    """A summary of each kernel, where several processes launched the same one."""
    return [same[0] if len(same) == 1 else mean_launch(same) for same in by_kernel(records)]


def mean_launch(records: Sequence[Record]) -> Record:
    """One summary of all the launches behind several records of one kernel."""
    calls = sum(record.calls for record in records)
    mean = combine(records, [record.calls / calls for record in records])
    ends = [
        (record.total_ns,) * 2 if record.calls == 1 else (record.min_duration_ns, record.max_duration_ns)
        for record in records
    ]
    # A record that holds only the mean of several launches leaves the extremes unknown.
    known = [end for pair in ends for end in pair if end is not None]
    extremes = known if len(known) == 2 * len(records) else []
    return mean.model_copy(
        update={
            "metrics": mean.metrics | {"calls": calls},
            "lines": next((record.lines for record in records if record.lines is not None), None),
            "min_duration_ns": min(extremes, default=None),
            "max_duration_ns": max(extremes, default=None),
        }
    )


def _unproven_kinds(record: Record) -> list[str]:
    """The kinds of FLOPs that were withheld only because nothing shows that none of them ran."""
    return [
        kind for kind in FLOPS if kind in record.withheld and record.uncounted.get(kind, "much") != "much"
    ]


def _shared(values: Sequence[T]) -> T | None:
    return values[0] if all(value == values[0] for value in values) else None


def _joined(texts: Iterable[str | None], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(text for text in texts if text))
