"""`profcollect doctor`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from profcollect.doctor import Examination


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def doctor(
    style: Annotated[Format, typer.Option("--format", help="How to print the findings.")] = Format.TABLE,
) -> None:
    """Try each runtime and profiler on a tiny kernel, and say which metrics this machine can deliver.

    \b
      profcollect doctor
      profcollect doctor --format json
    """
    import json
    from dataclasses import asdict

    from profcollect.api import require_posix
    from profcollect.doctor import examine

    require_posix()
    from profcollect.runner.process import interrupt_on_termination

    def announce(name: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[KTrying {name}" if name else "\r\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        with interrupt_on_termination():
            found = examine(announce)
    finally:
        announce("")
    print(json.dumps(asdict(found), indent=1) if style is Format.JSON else "\n".join(_lines(found)))


def _lines(found: "Examination") -> list[str]:
    import shutil
    import textwrap

    from profcollect.cli.output import columns

    width = max(shutil.get_terminal_size((110, 0)).columns, 60)

    def wrapped(text: str, first: str, rest: str) -> str:
        return textwrap.fill(
            text, width, initial_indent=first, subsequent_indent=rest, break_long_words=False,
            break_on_hyphens=False,
        )  # fmt: skip

    rows = [[one["kind"].upper(), one["name"], one["arch"], one["driver"]] for one in found.devices]
    lines = ["Devices", columns(rows, "  ")]
    groups = {"Runtimes": found.runtimes, "Compilers": found.compilers, "Profilers": found.profilers}
    for title, tools in groups.items():
        lines += ["", title]
        for tool in tools:
            text = ": ".join(filter(None, (tool.version, tool.detail)))
            lines.append(wrapped(text or "-", f"  {tool.name:<9} {tool.state:<8} ", " " * 21))
    given: dict[str, list[str]] = {}
    locked: dict[str, list[str]] = {}
    for name, metric in found.metrics.items():
        if metric.by:
            given.setdefault(f"From {', '.join(metric.by)}", []).append(name)
        if metric.unlock:
            locked.setdefault(metric.unlock, []).append(name)
    for title, sets in (("Metrics available", given), ("To measure the rest", locked)):
        lines += ["", title] if sets else []
        for heading, names in sets.items():
            lines += [wrapped(heading, "  ", "  "), wrapped(", ".join(names), "      ", "      ")]
    return lines
