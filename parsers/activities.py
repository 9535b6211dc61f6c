"""Copies, API calls and NVTX ranges from several tables and files as totals, with none counted twice."""

import math
from collections.abc import Sequence

import numpy as np

from .contents import ActivityKind, Contents, Tally
from .grouping import grouped, run_of
from .record import Activity


def merge_tallies(files: Sequence[Contents], kind: ActivityKind) -> list[Activity]:
    """Activities by name. A run's layouts repeat or complete each other; its trace is believed first."""
    entries = [
        (run_of(found.name), tally) for found in files for tally in found.tallies if tally.kind == kind
    ]
    activities = []
    for named in grouped(entries, lambda entry: entry[1].name):
        calls, time, size = np.sum(
            [_of_one_run([tally for _, tally in run]) for run in grouped(named, lambda entry: entry[0])],
            axis=0,
        ).tolist()
        name = named[0][1].name
        activities.append(
            Activity(
                name=name.removeprefix(":") if kind == "nvtx_ranges" else name,
                calls=int(calls) if math.isfinite(calls) else 0,
                total_ns=time if math.isfinite(time) else None,
                total_bytes=size if math.isfinite(size) else None,
            )
        )
    return sorted(activities, key=lambda activity: -(activity.total_ns or 0))


def _of_one_run(tallies: list[Tally]) -> list[float]:
    layouts = grouped(sorted(tallies, key=lambda tally: tally.layout != "trace"), lambda tally: tally.layout)
    sums = np.array([np.sum([tally[3:] for tally in layout], axis=0) for layout in layouts]).T.tolist()
    return [next((value for value in values if not math.isnan(value)), math.nan) for values in sums]
