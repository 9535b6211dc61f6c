"""`profcollect parse`: one profiler file or folder, in the common metrics."""

import io
import shutil
import sys
from enum import StrEnum
from typing import Annotated

import typer

from profcollect.errors import ProfcollectError


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def parse(
    path: Annotated[str, typer.Argument(help="A profiler's file, a folder of them, or - for stdin.")],
    summary: Annotated[bool, typer.Option("--summary", help="One row per kernel, not per launch.")] = False,
    format: Annotated[Format, typer.Option(help="JSON also holds raw counters and sources.")] = Format.table,
    kernel: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Keep these kernels.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="REGEX", help="Drop these kernels.")] = None,
    nvtx: Annotated[str | None, typer.Option(metavar="RANGE", help="Keep only this NVTX range.")] = None,
    skip: Annotated[int, typer.Option(min=0, metavar="N", help="Drop each kernel's first N launches.")] = 0,
    raw: Annotated[bool, typer.Option("--raw", help="Add the vendor's counters to CSV.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say what limits each kernel, and what to try next.")
    ] = False,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, where the file is ambiguous.")
    ] = None,
) -> None:
    """Read the output of ncu, nsys, nvprof, rocprof or Oclgrind into the common metrics.

    \b
      profcollect parse report.nsys-rep --summary --format csv
      profcollect parse ncu.csv --kernel matmul --explain
    """
    from profcollect import parsers
    from profcollect.cli.output import terminal, warn
    from profcollect.parsers import diagnosis
    from profcollect.reports.parsed_profile import explanation, profile_csv, profile_json, profile_tables

    if explain and format is Format.csv:
        raise ProfcollectError("--explain does not work with CSV; leave out --format, or use --format json")
    if format is not Format.table and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    selected = bool(kernel or exclude or nvtx or skip)
    profile = parsers.parse(path, summary=summary and not selected, decimal=decimal)
    warnings = list(profile.warnings)
    if selected:
        found, profile = len(profile), profile.select(kernel or (), exclude or (), nvtx, skip)
        if found and not len(profile):
            warnings.append(f"{path}: none of its {found} records is selected")
        profile = profile.summary() if summary else profile
    for warning in warnings:
        warn(warning)
    kernels, process = diagnosis.explain(profile) if explain else ([], [])
    # With some kernels left out, copies and launch overhead would seem a larger share of the time.
    process = [] if selected else process
    if format is Format.json:
        findings = [*(finding for _, found in kernels for finding in found), *process]
        sys.stdout.writelines(profile_json(profile, warnings, findings if explain else None))
    elif explain:
        lines = explanation(kernels, process, max(min(shutil.get_terminal_size().columns, 110), 40))
        typer.echo("\n".join(lines).rstrip())
    elif format is Format.csv:
        sys.stdout.writelines(profile_csv(profile if raw else profile.without_raw()))
    else:
        from profcollect.reports.table import print_table

        with terminal() as console:
            for table in profile_tables(profile.without_raw()):
                print_table(console, table)
                console.print()
