"""Several kernels' per-launch means as one record."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from profcollect.parsers.catalogue import CATALOGUE, Kind, Number
from profcollect.parsers.counters.kinds import kind_of
from profcollect.parsers.counters.reasons import ESTIMATE, NO_FLOPS_SEEN, OTHER_FLOPS
from profcollect.parsers.derived import FLOPS
from profcollect.parsers.record import Record

T = TypeVar("T")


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
    by_time = _weights([record.metrics.get("duration_ns") for record in records], counts) or counts

    metrics: dict[str, Number] = {}
    weights: dict[str, float] = {}
    for name in records[0].metrics:
        kind = CATALOGUE[name].kind if name in CATALOGUE else "count"
        values = [record.metrics[name] for record in records if name in record.metrics]
        if kind == "derived" or len(values) < len(records):
            continue
        own = _weights([record.weights.get(name) for record in records], counts)
        metrics[name] = sum(counts) if name == "calls" else _merge(kind, values, counts, own or by_time)
        if own:
            weights[name] = sum(own)

    raw: dict[str, Number | str] = {}
    for name in records[0].raw:
        cells = [record.raw.get(name) for record in records]
        numbers = [cell for cell in cells if isinstance(cell, int | float)]
        if len(numbers) == len(records):
            raw[name] = _merge(kind_of(name), numbers, counts, by_time)
        elif (shared := _shared(cells)) is not None:
            raw[name] = shared

    sources = {name: _joined(record.sources.get(name) for record in records) for name in metrics}
    estimates = {name for record in records for name in record.estimates}
    withheld = [pair for record in records for pair in record.withheld.items() if pair[0] not in metrics]
    unsure = sum(
        time
        for record, time in zip(records, by_time, strict=True)
        if not NO_FLOPS_SEEN.isdisjoint(record.withheld.values())
    )
    # Kernels in which no FLOPs were seen leave the others' total standing, unless they take most of the time.
    if 0 < unsure <= sum(by_time) / 2 and (kinds := [name for name in FLOPS if metrics.get(name)]):
        withheld = [(name, reason) for name, reason in withheld if reason not in NO_FLOPS_SEEN]
        sources |= {name: sources[name] + ESTIMATE + OTHER_FLOPS for name in kinds if name not in estimates}
        estimates.update(kinds)
    # The extremes of single launches say nothing of a total.
    single = records[0] if counts == [1] else Record(kernel="")
    return Record(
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
        min_duration_ns=single.min_duration_ns,
        max_duration_ns=single.max_duration_ns,
        grid=_shared([record.grid for record in records]),
        block=_shared([record.block for record in records]),
        nvtx_range=_shared([record.nvtx_range for record in records]),
        nvtx_stack=_shared([record.nvtx_stack for record in records]) or (),
        device=_shared([record.device for record in records]),
    )


def _weights(per_launch: Sequence[float | None], counts: Sequence[float]) -> list[float] | None:
    totals = [weight * count for weight, count in zip(per_launch, counts, strict=True) if weight is not None]
    return totals if len(totals) == len(counts) and sum(totals) > 0 else None


def _merge(kind: Kind, values: Sequence[Number], counts: Sequence[float], weights: Sequence[float]) -> Number:
    if kind == "count":
        return sum(value * count for value, count in zip(values, counts, strict=True))
    if kind == "resource" or min(values) == max(values):
        return max(values)
    return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def _shared(values: Sequence[T]) -> T | None:
    return values[0] if all(value == values[0] for value in values) else None


def _joined(texts: Iterable[str | None], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(text for text in texts if text))
