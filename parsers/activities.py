"""Copies, API calls and NVTX ranges from several tables and files as totals, with none counted twice."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profcollect.parsers.contents import DATABASE, ActivityKind, Contents, Tally
from profcollect.parsers.grouping import grouped, run_of, stem_of
from profcollect.parsers.record import Activity

_COPY_ENDS = re.compile(r"\b([HDAP])[a-z]+-to-([HDAP])[a-z]+")
_MOST_EXACT = {DATABASE: 0, "trace": 1}


class _Entry(NamedTuple):
    file: str
    tally: Tally


def merge_tallies(files: Sequence[Contents], kind: ActivityKind) -> list[Activity]:
    """Activities by name, the longest first. Separate runs add up."""
    entries = [_Entry(found.name, tally) for found in files for tally in found.tallies if tally.kind == kind]
    runs = {found.name: run_of(found.name) for found in files}
    activities = []
    for named in grouped(entries, lambda entry: _key(entry.tally)):
        of_runs = _without_views(grouped(named, lambda entry: runs[entry.file]))
        calls, time, size = np.sum(of_runs, axis=0).tolist()
        activities.append(
            Activity(
                name=_name(named[0].tally),
                calls=int(calls) if math.isfinite(calls) else 0,
                total_ns=time if math.isfinite(time) else None,
                total_bytes=size if math.isfinite(size) else None,
            )
        )
    return sorted(activities, key=lambda activity: -(activity.total_ns or 0))


def _name(tally: Tally) -> str:
    """nsys's reports put a colon before a range of the default domain."""
    return tally.name.removeprefix(":") if tally.kind == "nvtx_ranges" else tally.name


def _key(tally: Tally) -> str:
    """The same for `HtoD` and `Host-to-Device`, as different versions of nsys call one copy."""
    return _COPY_ENDS.sub(r"\1to\2", tally.name) if tally.kind == "copies" else _name(tally)


def _without_views(runs: list[list[_Entry]]) -> list[list[float]]:
    """Each run's figures. Those that another layout repeats to the nanosecond are no run of their own."""
    layouts: dict[tuple[float, float], set[str]] = {}
    kept = []
    for entries in runs:
        figures, own = _of_one_run(entries), {entry.tally.layout for entry in entries}
        if layouts.setdefault((figures[0], figures[1]), own) & own:
            kept.append(figures)
    return kept


def _of_one_run(entries: list[_Entry]) -> list[float]:
    """Calls, time and size, each from the most exact of the run's views that has it."""
    entries = sorted(entries, key=lambda entry: _MOST_EXACT.get(entry.tally.layout, len(_MOST_EXACT)))
    views = []
    for of_layout in grouped(entries, lambda entry: entry.tally.layout):
        # Of files that differ only in format, one is enough.
        firsts = {stem_of(file): file for file in dict.fromkeys(entry.file for entry in reversed(of_layout))}
        files = set(firsts.values())
        rows = [(t.calls, t.total_ns, t.total_bytes) for file, t in of_layout if file in files]
        if of_layout[0].tally.layout != DATABASE:
            # nsys lists the same copies again in a report by base names. Only their times can show that.
            rows = list({at if math.isnan(row[1]) else row[:2]: row for at, row in enumerate(rows)}.values())
        views.append(np.sum(rows, axis=0).tolist())
    return [
        next((value for value in values if not math.isnan(value)), math.nan)
        for values in zip(*views, strict=True)
    ]
