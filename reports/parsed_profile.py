"""What `profcollect parse` prints: a profile as JSON, CSV or tables, and the findings of `--explain`."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, islice
from typing import TYPE_CHECKING

from profcollect.parsers import CATALOGUE, Activity, Profile, Record
from profcollect.parsers.diagnosis import Finding
from profcollect.parsers.table import GroupKey
from profcollect.quantities import choose_unit, format_quantity
from profcollect.text import counted, csv_text, one_line, shorten, withheld_lines

if TYPE_CHECKING:
    from profcollect.reports.table import Table

ACTIVITIES = {"copies": "Copies", "api_calls": "API calls", "nvtx_ranges": "NVTX ranges"}
_CSV_DETAILS = ("min_duration_ns", "max_duration_ns", "grid", "block", "nvtx_range", "device", "estimates")
_WHERE_KNOWN: tuple[GroupKey, ...] = ("operator", "rank")

_TERMINAL_ROWS = 200
_ACTIVITY_ROWS = 10
_NAME_LENGTH = 60

MAX_KERNELS = 20
_NO_FINDING_CAVEAT = (
    "Each check needs certain counters, so a problem may have gone unseen. Most of them come from "
    "`ncu --set full`, or from rocprof's VALUBusy, MemUnitBusy, LDSBankConflict and OccupancyPercent."
)


def profile_json(profile: Profile, warnings: list[str], more: Mapping[str, object]) -> Iterator[str]:
    """Yields the JSON a record at a time, so that a million launches need little memory."""
    yield f'{{"profiler": {json.dumps(profile.profiler)}, "simulated": {json.dumps(profile.simulated)}'
    yield ',\n"records": ['
    for number, record in enumerate(profile):
        yield (",\n" if number else "\n") + record.model_dump_json(exclude_none=True)
    yield "\n]"
    for name in ACTIVITIES:
        activities = [activity.model_dump(exclude_none=True) for activity in getattr(profile, name)]
        yield f',\n"{name}": {json.dumps(activities)}'
    for name, value in more.items():
        yield f',\n"{name}": {json.dumps(value, default=asdict)}'
    yield f',\n"warnings": {json.dumps(warnings)}}}\n'


def profile_csv(profile: Profile, total_ns: float = 0) -> Iterator[str]:
    """With the time of all kernels, each record also gets its share of that."""
    metrics, counters = profile.metric_names, profile.counter_names
    known = [key for key in _WHERE_KNOWN if any(value is not None for value, _, _ in profile.time_by(key))]

    def row(record: Record) -> list[object]:
        shapes = ("x".join(map(str, shape or ())) for shape in (record.grid, record.block))
        return [
            *(record.kernel, record.short_name, *map(record.metrics.get, metrics)),
            *(record.min_duration_ns, record.max_duration_ns, *shapes, record.nvtx_range, record.device),
            *(" ".join(record.estimates), *(getattr(record, key) for key in known)),
            *([_share(record, total_ns)] if total_ns else []),
            *map(record.raw.get, counters),
        ]

    header: list[object] = [
        "kernel",
        "short_name",
        *metrics,
        *_CSV_DETAILS,
        *known,
        *["share"] * bool(total_ns),
    ]
    header += [f"raw:{name}" for name in counters]
    rows = chain([header], map(row, profile))
    while block := list(islice(rows, 1024)):
        yield csv_text(block)


def _share(record: Record, total_ns: float) -> float | None:
    return None if record.total_ns is None else record.total_ns / total_ns


def profile_tables(profile: Profile, total_ns: float = 0) -> Iterator["Table"]:
    """The kernels, and then the copies, API calls and NVTX ranges. `total_ns` is as for `profile_csv`."""
    from profcollect.reports.table import Table, kernel_cells, number_cell  # JSON and CSV need no Rich
    from profcollect.reports.time_breakdown import share_cell

    records = profile.records[:_TERMINAL_ROWS]
    rows = [[cell] for cell in kernel_cells([(r.name, r.kernel) for r in records], _NAME_LENGTH)]
    headers = ["Name"]
    if total_ns:
        unit = choose_unit(CATALOGUE["duration_ns"], [r.total_ns for r in records if r.total_ns])
        headers += ["Share", unit.header("Total")]
        for row, record in zip(rows, records, strict=True):
            row += [share_cell(_share(record, total_ns)), number_cell(record.total_ns, unit)]
    for name in profile.metric_names:
        unit = choose_unit(CATALOGUE[name], [r.metrics[name] for r in records if name in r.metrics])
        headers.append(unit.header("Mean" if total_ns and name == "duration_ns" else CATALOGUE[name].label))
        for row, record in zip(rows, records, strict=True):
            row.append(cell := number_cell(record.metrics.get(name), unit))
            cell.text = "~" * (name in record.estimates) + cell.text
    notes = ["~ marks an estimate."] * any(record.estimates for record in records)
    notes += withheld_lines(record.withheld for record in records)
    if len(profile) > len(records):
        notes.append(f"The first {len(records)} of {len(profile):,} records; --format csv or json gives all.")
    if records:
        title = f"{profile.profiler}{' (simulated)' if profile.simulated else ''}: kernels"
        yield Table("kernels", title, headers, rows, 1, notes=notes)
    for name, title in ACTIVITIES.items():
        if activities := getattr(profile, name):
            yield _activity_table(
                name, "Ranges" if (profile.profiler, name) == ("torch", "nvtx_ranges") else title, activities
            )


def _activity_table(name: str, title: str, activities: list[Activity]) -> "Table":
    from profcollect.reports.table import NOT_MEASURED, Cell, Table

    shown = activities[:_ACTIVITY_ROWS]
    headers = ["Name", "Calls"]
    rows = [[Cell(shorten(one.name, _NAME_LENGTH)), Cell(f"{one.calls:,}", one.calls)] for one in shown]
    for label, metric, values in (
        ("Total time", "duration_ns", [activity.total_ns for activity in shown]),
        ("Total size", "dram_read_bytes", [activity.total_bytes for activity in shown]),
    ):
        if any(values):
            headers.append(label)
            for row, value in zip(rows, values, strict=True):
                text = NOT_MEASURED if value is None else format_quantity(value, CATALOGUE[metric])
                row.append(Cell(text, value))
    longest = f" (the longest {len(shown)} of {len(activities)})" if len(shown) < len(activities) else ""
    return Table(name, title + longest, headers, rows, 1)


def explanation(
    kernels: Sequence[tuple[Record, list[Finding]]], process: list[Finding], width: int
) -> Iterator[str]:
    """The lines of `--explain`. `kernels` must be sorted by time, longest first."""
    explained = [(record, findings) for record, findings in kernels if findings]
    for record, findings in explained[:MAX_KERNELS]:
        yield _heading(record)
        yield from _numbered(findings, width)
    if process:
        yield "The whole process"
        yield from _numbered(process, width)
    if len(explained) > MAX_KERNELS:
        yield f"The {MAX_KERNELS} longest of {len(explained):,} kernels; --format json has them all."
    if not explained:
        yield textwrap.fill(f"No finding{' about a kernel' if process else ''}. {_NO_FINDING_CAVEAT}", width)
    elif silent := len(kernels) - len(explained):
        yield f"No rule applies to {counted(silent, 'other kernel')}."


def _heading(record: Record) -> str:
    calls, time = round(record.calls), record.total_ns
    about = [f"{calls:,} launches"] if calls > 1 else []
    about += [format_quantity(time, CATALOGUE["duration_ns"])] if time else []
    return one_line(record.name) + (f" ({', '.join(about)})" if about else "")


def _numbered(findings: list[Finding], width: int) -> Iterator[str]:
    def wrapped(lead: str, text: str) -> str:
        return textwrap.fill(one_line(text), width, initial_indent=f"{lead:>5}", subsequent_indent=" " * 5)

    for number, finding in enumerate(findings, 1):
        yield wrapped(f"{number}. ", f"{finding.title[0].upper()}{finding.title[1:]}: {finding.evidence}.")
        for place, code in finding.line_texts():
            yield wrapped("", place)
            yield from [f"{'':9}{shorten(one_line(code), width - 9)}"] * bool(code)
        yield wrapped("", f"Next: {finding.step}.")
    yield ""
