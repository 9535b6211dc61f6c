"""What a trace's devices did over time: how long each was busy, idle, or only communicating."""

from dataclasses import dataclass

import numpy as np

from profcollect.parsers.model import COLLECTIVE, Busy
from profcollect.parsers.table import Column, Table, encode, rows_by

# Why a busy time is only an estimate.
_NO_STARTS = "the profiler's file has no start times, so launches that overlap are added up"
_SERIALISED = "the launches are on several streams, and any that overlap are added up"
_CLOCKS = "the files have separate clocks, so their times are added up"
_COARSE = "the timestamps are too coarse, for launches this short, to show exactly how they overlap"
# Timestamps show overlap if their resolution is within this share of the mean launch.
_FINE_ENOUGH = 0.01


@dataclass(frozen=True, slots=True)
class Timeline:
    """One device of one rank, from the start of its first kernel to the end of its last."""

    device: str | None
    rank: int | None
    busy_ns: float
    idle_ns: float
    """The time in which no kernel ran. Copies may have."""
    communication_ns: float
    """The time in which a collective, such as NCCL's all-reduce, ran."""
    exposed_communication_ns: float
    """The part of that in which no other kernel ran."""


def timelines(table: Table) -> list[Timeline]:
    """The busiest first. Empty unless the launches have start times."""
    if table.start_ns is None or np.isnan(table.start_ns).all():
        return []
    times, starts = table.metric("duration_ns"), table.start_ns
    if table.summarised or np.isnan(times).any():
        kernels, names = table.kernels()
        times = _row_times(table, kernels, len(names))[0]
    communicates = np.array([bool(COLLECTIVE.search(label.kernel)) for label in table.labels])[table.codes]
    of_label, owners = encode((label.device, label.rank) for label in table.labels)
    totals: dict[int, Column] = {}
    clocks = 0 if table.clock is None else np.nan_to_num(table.clock).astype(np.int64)
    keys = of_label[table.codes] + len(owners) * clocks
    # A trace of one device, which may have millions of launches, is not copied.
    for rows in rows_by(keys) if keys.min() < keys.max() else [slice(None)]:
        begins, lengths, chosen = starts[rows], times[rows], communicates[rows]
        busy = _covered(begins, lengths)
        span = np.nanmax(begins - np.nanmin(begins, initial=np.inf) + lengths, initial=busy)
        compute = _covered(begins[~chosen], lengths[~chosen]) if chosen.any() else busy
        figures = [busy, span - busy, _covered(begins[chosen], lengths[chosen]), max(busy - compute, 0)]
        owner = int(keys[rows][0]) % len(owners)
        totals[owner] = totals.get(owner, 0) + np.array(figures)
    found = [Timeline(*owners[owner], *figures.tolist()) for owner, figures in totals.items()]
    return sorted(found, key=lambda each: -each.busy_ns)


def busy_time(table: Table) -> Busy | None:
    """Overlapping launches count once, and the slowest device or rank decides. None without any time."""
    if np.isnan(table.metric("duration_ns")).all():
        return None
    kernels, names = table.kernels()
    times, untimed = _row_times(table, kernels, len(names))
    starts, streams = table.or_nan(table.start_ns), table.or_nan(table.stream)
    clocks = np.nan_to_num(table.or_nan(table.clock))
    calls = table.calls()

    def mean_launches(rows: Column | slice) -> Column:
        launches = np.bincount(kernels[rows], calls[rows])
        each: Column = np.bincount(kernels[rows], times[rows]) / np.maximum(launches, 1)
        return each

    total, once, reasons = 0.0, 0.0, [untimed]
    codes, owners = table.group_by("device", "rank")
    by_rank: dict[int, float] = {}
    for (_, rank), on_device in zip(owners, rows_by(codes), strict=True):
        busy = by_kernel = 0.0
        by_clock = rows_by(clocks[on_device])
        for rows in (on_device[group] for group in by_clock):
            busy += _covered(starts[rows], times[rows])
            for same in (rows[group] for group in rows_by(kernels[rows])):
                by_kernel += _covered(starts[same], times[same])
            if np.isnan(starts[rows]).all() and calls[rows].sum() > 1:
                reasons.append(_why_overlap_is_hidden(streams[rows]))
            elif len(rows) > 1 and _resolution(starts[rows]) > _FINE_ENOUGH * times[rows].mean():
                reasons.append(_COARSE if _why_overlap_is_hidden(streams[rows]) else "")
        reasons.append(_CLOCKS * (len(by_clock) > 1))
        # With one launch of each kernel, a kernel no longer overlaps itself, but different kernels still do.
        means = mean_launches(on_device)
        once = max(once, means.max(), means.sum() * (busy / by_kernel) if by_kernel else 0)
        total = max(total, busy)
        if rank is not None:
            by_rank[rank] = max(busy, by_rank.get(rank, 0))
    reason = "; ".join(dict.fromkeys(filter(None, reasons)))
    ranks = tuple(by_rank[rank] for rank in sorted(by_rank)) if len(by_rank) > 1 else ()
    return Busy(total, float(once), float(mean_launches(slice(None)).sum()), reason, ranks)


def _row_times(table: Table, kernels: Column, size: int) -> tuple[Column, str]:
    """Each row's total time. A launch without one is given its kernel's mean, and the text says so."""
    calls, each = table.calls(), table.metrics["duration_ns"]
    timed = ~np.isnan(each)
    if timed.all():
        return each * calls, ""
    totals = np.bincount(kernels[timed], (each * calls)[timed], size)
    means = totals / np.maximum(np.bincount(kernels[timed], calls[timed], size), 1)
    reason = f"{calls[~timed].sum():,.0f} of {calls.sum():,.0f} launches have no time, and count as the mean"
    return np.where(timed, each, means[kernels]) * calls, reason


def _covered(starts: Column, times: Column) -> float:
    """The length of the union of the launches. One with no start is taken to overlap none."""
    if np.count_nonzero(~np.isnan(starts)) < 2:
        return float(times.sum())
    placed: Column | slice = slice(None)
    if not (starts[1:] >= starts[:-1]).all():
        placed = np.argsort(starts, kind="stable")[: np.count_nonzero(~np.isnan(starts))]
    begins, lengths = starts[placed] - np.nanmin(starts), times[placed]
    overlaps = np.minimum(np.maximum.accumulate(begins + lengths)[:-1] - begins[1:], lengths[1:])
    return float(times.sum() - overlaps[overlaps > _resolution(starts)].sum())


def _resolution(starts: Column) -> float:
    """As floats, timestamps since 1970 lose their last digits. An overlap below this is only rounding."""
    return float(2 * np.spacing(np.nanmax(np.abs(starts))))


def _why_overlap_is_hidden(streams: Column) -> str:
    """Empty where all launches are on one stream, and so ran one after another."""
    if np.isnan(streams).any():
        return _NO_STARTS
    return _SERIALISED if streams.min() < streams.max() else ""
