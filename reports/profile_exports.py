"""A parsed profile as JSON or CSV, in pieces."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain, islice

from profcollect.parsers import Profile, Record
from profcollect.parsers.diagnosis import Finding
from profcollect.reports.spreadsheet import csv_text

ACTIVITIES = {"copies": "Copies", "api_calls": "API calls", "nvtx_ranges": "NVTX ranges"}
_DESCRIBED = ("min_duration_ns", "max_duration_ns", "grid", "block", "nvtx_range", "device", "estimates")


def profile_json(profile: Profile, warnings: list[str], findings: list[Finding] | None) -> Iterator[str]:
    """One record per line, so that a million launches need no memory."""
    yield f'{{"profiler": {json.dumps(profile.profiler)}, "simulated": {json.dumps(profile.simulated)}'
    yield ',\n"records": ['
    for number, record in enumerate(profile):
        yield (",\n" if number else "\n") + record.model_dump_json(exclude_none=True)
    yield "\n]"
    for name in ACTIVITIES:
        activities = [activity.model_dump(exclude_none=True) for activity in getattr(profile, name)]
        yield f',\n"{name}": {json.dumps(activities)}'
    if findings is not None:
        yield f',\n"findings": {json.dumps([asdict(finding) for finding in findings])}'
    yield f',\n"warnings": {json.dumps(warnings)}}}\n'


def profile_csv(profile: Profile) -> Iterator[str]:
    metrics, counters = profile.metric_names, profile.counter_names

    def row(record: Record) -> list[object]:
        shapes = ("x".join(map(str, shape or ())) for shape in (record.grid, record.block))
        return [
            *(record.kernel, record.short_name, *map(record.metrics.get, metrics)),
            *(record.min_duration_ns, record.max_duration_ns, *shapes, record.nvtx_range, record.device),
            *(" ".join(record.estimates), *map(record.raw.get, counters)),
        ]

    header: list[object] = ["kernel", "short_name", *metrics, *_DESCRIBED]
    header += [f"raw:{name}" for name in counters]
    rows = chain([header], map(row, profile))
    while block := list(islice(rows, 1024)):
        yield csv_text(block)
