"""What `profcollect parse` prints: a profile as JSON, CSV or tables, and the findings of `--explain`."""

import json
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain, islice

from profcollect.parsers import CATALOGUE, Activity, Profile, Record
from profcollect.parsers.diagnosis import Finding
from profcollect.quantities import choose_unit, format_quantity
from profcollect.text import counted, csv_text, one_line, withheld_lines

ACTIVITIES = {"copies": "Copies", "api_calls": "API calls", "nvtx_ranges": "NVTX ranges"}
_CSV_DETAILS = ("min_duration_ns", "max_duration_ns", "grid", "block", "nvtx_range", "device", "estimates")

_TERMINAL_ROWS = 200
_ACTIVITY_ROWS = 10

MAX_KERNELS = 20
_NO_FINDING_CAVEAT = (
    "Each check needs certain counters, so a problem may have gone unseen. Most of them come from "
    "`ncu --set full`, or from rocprof's VALUBusy, MemUnitBusy, LDSBankConflict and OccupancyPercent."
)


def profile_json(profile: Profile, warnings: list[str], findings: list[Finding] | None) -> Iterator[str]:
    """Yields the JSON a record at a time, so that a million launches need little memory."""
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

    header: list[object] = ["kernel", "short_name", *metrics, *_CSV_DETAILS]
    header += [f"raw:{name}" for name in counters]
    rows = chain([header], map(row, profile))
    while block := list(islice(rows, 1024)):
        yield csv_text(block)


def print_profile(profile: Profile) -> None:
    records = profile.records[:_TERMINAL_ROWS]
    columns = []
    for name in profile.metric_names:
        values = [record.metrics.get(name) for record in records]
        unit = choose_unit(CATALOGUE[name], [value for value in values if value is not None])
        cells = [
            "-" if value is None else "~" * (name in record.estimates) + unit.format(value)
            for record, value in zip(records, values, strict=True)
        ]
        columns.append((unit.header(CATALOGUE[name].label), cells))
    if records:
        title = f"{profile.profiler}{' (simulated)' if profile.simulated else ''}: kernels"
        _print_table(title, _distinct_names(records), columns)
    if any(record.estimates for record in records):
        print("~ marks an estimate.")
    for line in withheld_lines(record.withheld for record in records):
        print(textwrap.fill(one_line(line), shutil.get_terminal_size().columns, break_on_hyphens=False))
    if len(profile) > len(records):
        print(f"The first {len(records)} of {len(profile):,} records; --format csv or json gives all.")
    for name, title in ACTIVITIES.items():
        _print_activities(title, getattr(profile, name))


def _distinct_names(records: list[Record]) -> list[str]:
    """Short names, numbered where several kernels share one."""
    kernels: dict[str, dict[str, int]] = {}
    for record in records:
        namesakes = kernels.setdefault(record.short_name, {})
        namesakes.setdefault(record.kernel, len(namesakes) + 1)
    names = []
    for record in records:
        namesakes = kernels[record.short_name]
        names.append(record.short_name + (f" #{namesakes[record.kernel]}" if len(namesakes) > 1 else ""))
    return names


def _print_activities(title: str, activities: list[Activity]) -> None:
    shown = activities[:_ACTIVITY_ROWS]
    columns = [("Calls", [f"{activity.calls:,}" for activity in shown])]
    for label, metric, values in (
        ("Total time", "duration_ns", [activity.total_ns for activity in shown]),
        ("Total size", "dram_read_bytes", [activity.total_bytes for activity in shown]),
    ):
        if any(values):
            columns.append(
                (label, ["-" if v is None else format_quantity(v, CATALOGUE[metric]) for v in values])
            )
    if shown:
        longest = f" (the longest {len(shown)} of {len(activities)})" if len(shown) < len(activities) else ""
        _print_table(title + longest, [activity.name for activity in shown], columns)


def _print_table(title: str, names: list[str], columns: list[tuple[str, list[str]]]) -> None:
    """Columns that do not fit the terminal continue in a further table, so that no number is cut."""
    from rich import box, console, table, text  # imported here, since JSON and CSV do not need it

    from profcollect.reports.table import split_columns

    terminal = console.Console(highlight=False)
    most = max(terminal.width * 2 // 5, 12)
    names = [one_line(name if len(name) <= most else f"{name[: most - 9]}...{name[-6:]}") for name in names]
    columns = [("Name", names), *columns]
    widths = [max(map(len, [*header.split(), *cells])) for header, cells in columns]
    terminal.print(text.Text(title, style="bold"))
    for part in split_columns(widths, 1, terminal.width, gap=3):
        grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        grid.add_column("Name", width=widths[0], no_wrap=True)
        for index in part[1:]:
            grid.add_column(text.Text(columns[index][0]), justify="right", width=widths[index])
        for row in zip(*(columns[index][1] for index in part), strict=True):
            grid.add_row(*map(text.Text, row))
        terminal.print(grid)
        terminal.print()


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
        yield wrapped("", f"Next: {finding.step}.")
    yield ""
