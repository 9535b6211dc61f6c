"""`profcollect parse`: one profiler file or folder, in the common metrics."""

import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import typer

from profcollect.parsers.errors import ProfcollectError

if TYPE_CHECKING:
    from profcollect.parsers import Activity, Profile, Record
    from profcollect.parsers.diagnosis import Finding

_TERMINAL_ROWS = 200
_ACTIVITY_ROWS = 10
_ACTIVITIES = {"copies": "Copies", "api_calls": "API calls", "nvtx_ranges": "NVTX ranges"}
_DESCRIBED = ("min_duration_ns", "max_duration_ns", "grid", "block", "nvtx_range", "device", "estimates")


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def parse(
    path: Annotated[str, typer.Argument(help="A profiler's file, a folder of them, or - for stdin.")],
    summary: Annotated[bool, typer.Option("--summary", help="One row per kernel: means and calls.")] = False,
    format: Annotated[Format, typer.Option(help="JSON also holds raw counters and sources.")] = Format.table,
    kernel: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Keep these kernels.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Drop these kernels.")] = None,
    nvtx: Annotated[str | None, typer.Option(metavar="RANGE", help="Keep launches in this range.")] = None,
    skip: Annotated[int, typer.Option(min=0, metavar="N", help="Drop each kernel's first launches.")] = 0,
    raw: Annotated[bool, typer.Option("--raw", help="Add the vendor's counters to CSV.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what limits each kernel, and what to try next.")
    ] = False,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, where the file is ambiguous.")
    ] = None,
) -> None:
    """Read the output of ncu, nsys, nvprof, rocprof or Oclgrind into the common metrics.

    Example: profcollect parse report.nsys-rep --summary --format csv
    """
    from profcollect import parsers
    from profcollect.parsers import diagnosis

    if explain and format is Format.csv:
        raise ProfcollectError("--explain prints text, or with --format json, adds `findings`; CSV has none")
    selected = bool(kernel or exclude or nvtx or skip)
    profile = parsers.parse(path, summary=summary and not selected, decimal=decimal)
    warnings = list(profile.warnings)
    if selected:
        found, profile = len(profile), profile.select(kernel or (), exclude or (), nvtx, skip)
        if found and not len(profile):
            warnings.append(f"{path}: none of its {found} records is selected")
        profile = profile.summary() if summary else profile
    if warnings:
        _print_warnings(warnings)
    # With some kernels left out, copies and launches would seem to take more of the time than they do.
    kernels, process = diagnosis.explain(profile) if explain else ([], [])
    process = [] if selected else process
    if format is Format.json:
        findings = [*(finding for _, found in kernels for finding in found), *process]
        sys.stdout.writelines(_json(profile, warnings, findings if explain else None))
    elif explain:
        from profcollect.reports.explanation import explanation

        lines = explanation(kernels, process, max(min(shutil.get_terminal_size().columns, 110), 40))
        typer.echo("\n".join(lines).rstrip())
    elif format is Format.csv:
        sys.stdout.writelines(_csv(profile if raw else profile.without_raw()))
    else:
        _print_tables(profile.without_raw())


def _json(profile: "Profile", warnings: list[str], findings: "list[Finding] | None") -> Iterator[str]:
    """One record per line, so that a million launches need no memory."""
    yield f'{{"profiler": {json.dumps(profile.profiler)}, "simulated": {json.dumps(profile.simulated)}'
    yield ',\n"records": ['
    for number, record in enumerate(profile):
        yield (",\n" if number else "\n") + record.model_dump_json(exclude_none=True)
    yield "\n]"
    for name in _ACTIVITIES:
        activities = [activity.model_dump(exclude_none=True) for activity in getattr(profile, name)]
        yield f',\n"{name}": {json.dumps(activities)}'
    if findings is not None:
        yield f',\n"findings": {json.dumps([asdict(finding) for finding in findings])}'
    yield f',\n"warnings": {json.dumps(warnings)}}}\n'


def _csv(profile: "Profile") -> Iterator[str]:
    from profcollect.reports.spreadsheet import csv_text

    metrics, counters = profile.metric_names, profile.counter_names

    def row(record: "Record") -> list[object]:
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


def _print_warnings(warnings: list[str]) -> None:
    from profcollect.reports.text import one_line

    for warning in warnings:
        typer.echo(f"warning: {one_line(warning)}", err=True)


def _print_tables(profile: "Profile") -> None:
    from profcollect.parsers import CATALOGUE
    from profcollect.reports.numbers import choose_unit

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
        typer.echo("~ marks an estimate.")
    if len(profile) > len(records):
        typer.echo(f"The first {len(records)} of {len(profile):,} records; --format csv or json gives all.")
    for name, title in _ACTIVITIES.items():
        _print_activities(title, getattr(profile, name))


def _distinct_names(records: list["Record"]) -> list[str]:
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


def _print_activities(title: str, activities: list["Activity"]) -> None:
    from profcollect.parsers import CATALOGUE
    from profcollect.reports.numbers import format_quantity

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
    """Columns that do not fit the terminal go on in a further table, so that no number is cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from profcollect.reports.text import one_line

    console = Console(highlight=False)
    most = max(console.width * 2 // 5, 12)
    names = [one_line(name if len(name) <= most else f"{name[: most - 9]}...{name[-6:]}") for name in names]
    name_width = max(4, *map(len, names))
    pages: list[list[tuple[str, list[str], int]]] = [[]]
    for header, cells in columns:
        width = max(map(len, [*header.split(), *cells]))
        if pages[-1] and name_width + sum(w + 3 for *_, w in pages[-1]) + width + 3 > console.width:
            pages.append([])
        pages[-1].append((header, cells, width))
    console.print(Text(title, style="bold"))
    for page in pages:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("Name", width=name_width, no_wrap=True)
        for header, _, width in page:
            table.add_column(Text(header), justify="right", width=width)
        for row in zip(names, *(cells for _, cells, _ in page), strict=True):
            table.add_row(*map(Text, row))
        console.print(table)
        console.print()
