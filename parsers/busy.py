"""How long a device was busy with a set of launches."""

import numpy as np

from profcollect.parsers.record import Busy
from profcollect.parsers.table import Column, Table, encode

_NO_STARTS = "the profiler's file has no start times, so launches that overlap are added up"
_SERIALISED = "the launches are on several streams, and any that overlap are added up"
_CLOCKS = "the files have separate clocks, so their times are added up"
_COARSE = "the launches are too short, beside such large timestamps, to show exactly how they overlap"
_FINE_ENOUGH = 0.01  # Of the mean launch.


def busy_time(table: Table) -> Busy | None:
    """Overlapping launches count once, and the slowest device decides. None where no launch has a time."""
    if "duration_ns" not in table.metrics or np.isnan(table.metrics["duration_ns"]).all():
        return None
    kernels, names = table.kernels()
    devices = encode(label.device for label in table.labels)[0][table.codes]
    times, untimed = _times(table, kernels, len(names))
    starts = table.extras.get("start_ns", np.full(len(table), np.nan))
    clocks = np.nan_to_num(table.extras.get("clock", np.zeros(len(table))))
    streams = table.extras.get("stream", np.full(len(table), np.nan))
    calls = table.calls()

    def means(rows: Column | slice) -> Column:
        launches = np.bincount(kernels[rows], calls[rows])
        each: Column = np.bincount(kernels[rows], times[rows]) / np.maximum(launches, 1)
        return each

    total, once, doubts = 0.0, 0.0, [untimed]
    for on_device in _groups(devices):
        busy = by_kernel = 0.0
        timelines = _groups(clocks[on_device])
        for rows in (on_device[group] for group in timelines):
            busy += _covered(starts[rows], times[rows])
            for same in (rows[group] for group in _groups(kernels[rows])):
                by_kernel += _covered(starts[same], times[same])
            if np.isnan(starts[rows]).all() and calls[rows].sum() > 1:
                doubts.append(_why_overlap_is_hidden(streams[rows]))
            elif len(rows) > 1 and _step(starts[rows]) > _FINE_ENOUGH * times[rows].mean():
                doubts.append(_COARSE if _why_overlap_is_hidden(streams[rows]) else "")
        doubts.append(_CLOCKS * (len(timelines) > 1))
        # Taken once each, a kernel's own launches no longer meet, but different kernels still do.
        own = means(on_device)
        once = max(once, own.max(), own.sum() * (busy / by_kernel) if by_kernel else 0)
        total = max(total, busy)
    doubt = "; ".join(dict.fromkeys(filter(None, doubts)))
    return Busy(total, float(once), float(means(slice(None)).sum()), doubt)


def _times(table: Table, kernels: Column, size: int) -> tuple[Column, str]:
    """Each row's total time. A launch without one is given its kernel's mean, and the text says so."""
    calls, each = table.calls(), table.metrics["duration_ns"]
    timed = ~np.isnan(each)
    if timed.all():
        return each * calls, ""
    totals = np.bincount(kernels[timed], (each * calls)[timed], size)
    means = totals / np.maximum(np.bincount(kernels[timed], calls[timed], size), 1)
    doubt = f"{calls[~timed].sum():,.0f} of {calls.sum():,.0f} launches have no time, and count as the mean"
    return np.where(timed, each, means[kernels]) * calls, doubt


def _groups(keys: Column) -> list[Column]:
    """The rows of each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _covered(starts: Column, times: Column) -> float:
    """The length of the union of the launches. One with no start is taken to overlap none."""
    placed = np.flatnonzero(~np.isnan(starts))
    if len(placed) < 2:
        return float(times.sum())
    placed = placed[np.argsort(starts[placed], kind="stable")]
    begins, lengths = starts[placed] - starts[placed[0]], times[placed]
    overlaps = np.minimum(np.maximum.accumulate(begins + lengths)[:-1] - begins[1:], lengths[1:])
    return float(times.sum() - overlaps[overlaps > _step(starts)].sum())


def _step(starts: Column) -> float:
    """Timestamps since 1970 lose their last digits as floats; less than this must not pass for overlap."""
    return float(2 * np.spacing(np.nanmax(np.abs(starts))))


def _why_overlap_is_hidden(streams: Column) -> str:
    """Empty where all launches are on one stream, and so ran one after another."""
    if np.isnan(streams).any():
        return _NO_STARTS
    return _SERIALISED if streams.min() < streams.max() else ""
