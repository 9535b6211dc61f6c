"""`profcollect parse`: one profiler file or folder, in the common metrics."""

import io
import shutil
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from profcollect.errors import ProfcollectError

if TYPE_CHECKING:
    from profcollect.parsers import Record
    from profcollect.parsers.diagnosis import Finding


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


class By(StrEnum):
    kernel = "kernel"
    operator = "operator"
    range = "range"
    rank = "rank"


def parse(
    path: Annotated[str, typer.Argument(help="A profiler's file, a folder of them, or - for stdin.")],
    summary: Annotated[
        bool, typer.Option("--summary", help="Say where the time goes: a row per kernel, slowest first.")
    ] = False,
    by: Annotated[By | None, typer.Option(help="What each row of the summary adds up.")] = None,
    format: Annotated[Format, typer.Option(help="JSON also holds raw counters and sources.")] = Format.table,
    kernel: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Keep these kernels.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Drop these kernels.")] = None,
    nvtx: Annotated[str | None, typer.Option(metavar="RANGE", help="Keep only this NVTX range.")] = None,
    skip: Annotated[int, typer.Option(min=0, metavar="N", help="Drop each kernel's first N launches.")] = 0,
    raw: Annotated[bool, typer.Option("--raw", help="Add the vendor's counters to CSV.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what limits each kernel, and what to try next.")
    ] = False,
    lines: Annotated[
        bool, typer.Option("--lines", help="Show the counters of each source line in an .ncu-rep file.")
    ] = False,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, where the file is ambiguous.")
    ] = None,
) -> None:
    """Read the output of ncu, nsys, nvprof, rocprof, Oclgrind or torch.profiler.

    \b
      profcollect parse report.nsys-rep --summary --format csv
      profcollect parse trace.json.gz --summary --by operator
      profcollect parse ncu.csv --kernel matmul --explain
      profcollect parse report.ncu-rep --lines
    """
    from profcollect import parsers
    from profcollect.cli.output import terminal, warn
    from profcollect.parsers import diagnosis
    from profcollect.parsers.formats.ncu.source import source_lines
    from profcollect.reports import time_breakdown
    from profcollect.reports.parsed_profile import explanation, profile_csv, profile_json, profile_tables

    if explain and format is Format.csv:
        raise ProfcollectError("--explain does not work with CSV; leave out --format, or use --format json")
    if format is not Format.table and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    selected, summary, key = (
        bool(kernel or exclude or nvtx or skip),
        summary or bool(by),
        (by or By.kernel).value,
    )
    # A database can add up its launches itself, if nothing else is asked of them.
    only_sums = summary and format is Format.csv and key == "kernel" and not selected
    profile = launches = parsers.parse(path, summary=only_sums, decimal=decimal)
    warnings = list(profile.warnings)
    if selected:
        found, launches = len(profile), profile.select(kernel or (), exclude or (), nvtx, skip)
        if found and not len(launches):
            warnings.append(f"{path}: none of its {found} records is selected")
    for warning in warnings:
        warn(warning)
    profile = launches.summary().slowest_first() if summary else launches
    groups = time_breakdown.groups_by(profile if key == "kernel" else launches, key, path) if summary else []
    total = sum(group.total_ns for group in groups)
    source = source_lines(Path(path)) if (explain or lines) and profile.profiler == "ncu" else {}
    kernels, process = diagnosis.explain(profile, source) if explain or lines else ([], [])
    located = [(record, record.lines) for record, _ in kernels if record.lines]
    if lines and not located:
        raise ProfcollectError(
            f"{path} has no source lines; build with -lineinfo, and give an .ncu-rep file "
            "made with `ncu --section SourceCounters --import-source on`"
        )
    # With some kernels left out, copies and launch overhead would seem a larger share of the time.
    process = [] if selected else process
    if format is Format.json:
        more: dict[str, object] = {}
        if summary:
            more = {
                "groups": groups,
                "timelines": [] if selected or launches.incomplete else launches.timelines(),
            }
        if explain:
            more["findings"] = [*(finding for _, found in kernels for finding in found), *process]
        if lines:
            more["lines"] = [{"kernel": each.kernel, **asdict(line)} for each, own in located for line in own]
        sys.stdout.writelines(profile_json(profile, warnings, more))
    elif explain or lines:
        if explain:
            text = explanation(kernels, process, max(min(shutil.get_terminal_size().columns, 110), 40))
            typer.echo("\n".join(text).rstrip() + "\n" * lines)
        if lines:
            _print_lines(kernels, format)
    elif format is Format.csv and key != "kernel":
        sys.stdout.write(time_breakdown.groups_csv(groups, key))
    elif format is Format.csv:
        sys.stdout.writelines(profile_csv(profile if raw else profile.without_raw(), total))
    else:
        from profcollect.reports.table import print_line, print_table

        by_kernel = profile_tables(profile.without_raw(), total)
        tables = (
            by_kernel if key == "kernel" else [time_breakdown.groups_table(groups, key, profile.profiler)]
        )
        with terminal() as console:
            # With some kernels left out, the device would seem idle while they ran.
            if summary and not selected and (overview := list(time_breakdown.overview(launches))):
                for line in (*overview, ""):
                    print_line(console, line)
            for table in tables:
                print_table(console, table)
                console.print()


def _print_lines(kernels: "list[tuple[Record, list[Finding]]]", format: Format) -> None:
    from profcollect.cli.output import terminal, warn
    from profcollect.reports.source_lines import lines_csv, lines_table
    from profcollect.reports.table import print_table
    from profcollect.text import listing

    if lacking := [record.name for record, _ in kernels if not record.lines]:
        warn(f"no source lines for {listing(lacking, 3)}; build with -lineinfo")
    if format is Format.csv:
        sys.stdout.write(lines_csv([(record, record.lines or []) for record, _ in kernels]))
        return
    with terminal() as console:
        for record, findings in kernels:
            if record.lines:
                print_table(console, lines_table(record, record.lines, findings))
                console.print()
