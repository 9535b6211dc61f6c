"""Start times, streams and checks of printed times, which all readers of text share."""

from collections.abc import Hashable, Iterable

import numpy as np

from profcollect.parsers.table import Column, Contents, Table, encode

_TOLERANCE = 0.01  # The share of a time that rounded starts may turn into overlap, or hide of it.
_PRINTED_DIGITS = 1e-3  # How far rounded totals may fall short of their true sum.


def put_streams(table: Table, streams: Iterable[Hashable], codes: Column | None = None) -> None:
    """`streams` has an entry for each row, or for each of `codes`. Launches of one stream cannot overlap."""
    numbers, distinct = encode(streams)
    if len(distinct) == 1:
        table.extras["stream"] = np.broadcast_to(0.0, len(table))
    else:
        table.extras["stream"] = numbers.astype(float)[slice(None) if codes is None else codes]


def put_starts(table: Table, starts: Column, step_ns: Column | float) -> None:
    """Keep the start times, which were printed to `step_ns`, where they are fine enough to show overlap."""
    if np.any(step_ns > 1):
        times = table.metrics["duration_ns"]
        unclear = _is_near_another(starts, times, step_ns)
        streams = table.extras.get("stream")
        if unclear.any() and streams is not None and streams.min() == streams.max():
            return  # On one stream, all overlap would come from the rounding.
        unclear &= step_ns > _TOLERANCE * times
        if times[unclear].sum() > _TOLERANCE * np.nansum(times):
            return
        starts = np.where(unclear, np.nan, starts)
    table.extras["start_ns"] = starts


def _is_near_another(starts: Column, times: Column, step_ns: Column | float) -> Column:
    """Whether each launch overlaps another, or would with other rounding."""
    order = np.argsort(starts, kind="stable")
    begins, ends = (starts - step_ns / 2)[order], (starts + times + step_ns / 2)[order]
    near = np.zeros(len(starts), dtype=bool)
    near[order[1:]] = begins[1:] < np.fmax.accumulate(ends)[:-1]
    near[order[:-1]] |= begins[1:] < ends[:-1]
    return near


def refine_means(table: Table, totals: Column, step_ns: float, source: str) -> None:
    """A mean that was cut to `step_ns` gets its lost digits from the total, so that the two agree."""
    means, exact = table.metrics["duration_ns"], totals / np.where(table.calls() > 0, table.calls(), np.nan)
    finer = (exact != means) & (np.abs(exact - means) < step_ns)
    table.metrics["duration_ns"] = np.where(finer, exact, means)
    table.sources["duration_ns"] = np.where(finer, source, table.sources["duration_ns"])


def doubt_means(found: Contents, table: Table) -> None:
    """A summary's mean includes any launch without a time, which shows in its minimum."""
    found.forget_untimed(table, table.extras["min_ns"] < 0)
    mark_estimates(table, table.extras["min_ns"] == 0, "some of the launches have a time of 0")


def mark_estimates(table: Table, rows: Column, reason: str) -> None:
    """List these rows' durations as estimates, with the reason."""
    if rows.any():
        table.estimates["duration_ns"] = np.fmax(table.estimates.get("duration_ns", 0.0), rows)
        sources = table.sources["duration_ns"]
        table.sources["duration_ns"] = np.where(rows, sources + f" ({reason})", sources)


def check_shares(found: Contents, totals: Column, percents: Column, least_rows: int = 2) -> None:
    """Each row's share tells a summary's whole time, which shows whether rows were cut off."""
    if len(totals) < least_rows or not (totals >= 0).all() or not (percents >= 0).all():
        return
    step = 1.0 if (percents == np.rint(percents)).all() else 0.1  # Some locales lose the decimals.
    least = (100 * totals / (percents + step)).max()
    most = (100 * totals / np.maximum(percents - step, 0))[percents > step].min(initial=np.inf)
    if totals.sum() < least * (1 - _PRINTED_DIGITS) and least <= most:
        found.lacks_launches(
            f"the summary's rows make up only {percents.sum():.4g}% of its time; the rest are cut off"
        )
