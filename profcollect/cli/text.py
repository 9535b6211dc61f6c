"""Plain text that several commands print."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from profcollect.analysis import axes
from profcollect.cli.options import RESULTS
from profcollect.errors import ProfcollectError
from profcollect.model import FAULTS, RunData, Status
from profcollect.reports.doubts import doubt_lines
from profcollect.reports.tables.tally import MAX_CAUSES, by_cause
from profcollect.text import counted, format_value, one_line

_WARNINGS_SHOWN = 6
_QA_WORDS: dict[Status, str] = {
    "ok": "passed",
    "invalid": "wrong",
    "failed": "failed",
    "timeout": "timed out",
    "unsupported": "unsupported",
}


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(indent + line.rstrip() for line in lines)


def tally(data: RunData) -> str:
    counts = Counter(case.status for case in data.cases)
    parts = [f"{counts[status]:,} {status}" for status in get_args(Status) if counts[status]]
    return ", ".join(parts + [f"{data.pending:,} not measured"] * bool(data.pending))


def stored_tally(folder: Path) -> str:
    from profcollect.api import load

    try:
        run = load(folder)
        return tally(run.data) + ", only validated" * run.manifest.options.validate_only
    except (ProfcollectError, OSError) as error:
        return f"unreadable: {error}"


def qa_tally(data: RunData) -> list[str]:
    """Statuses by target and by the first named axis, then what was declined apart from what went wrong."""
    tried = [case for case in data.cases if case.status != "skipped"]
    if not tried:
        return []
    named = [axis for axis in axes.varying(tried, data.axes) if not axes.numeric(axes.values(tried, axis))]
    by = [*axes.varying(tried, [axes.TARGET]), *named[:1]] or [axes.TARGET]
    present = {case.status for case in tried}
    shown = [status for status in _QA_WORDS if status in ("ok", "invalid", *present)]
    rows = [[*by, *(_QA_WORDS[status] for status in shown)]]
    for place, cases in axes.split(tried, by).items():
        counts = Counter(case.status for case in cases)
        labels = ("" if value is None else format_value(value) for value in place)
        rows.append([*labels, *(f"{counts[status]:,}" for status in shown)])
    checked = [case.status for case in tried if case.status != "unsupported"]
    passed = f"QA: {checked.count('ok'):,} of {counted(len(checked), 'supported case')} passed"
    return ["", columns(rows), "", *_causes(data), passed]


def _causes(data: RunData) -> list[str]:
    """Why cases did not end ok: what was declined, then what went wrong."""
    lines: list[str] = []
    tried = [case for case in data.cases if case.status != "skipped"]
    for status in ("unsupported", "timeout", "failed", "invalid"):
        if not (causes := by_cause(tried, status)):
            continue
        lines.append(f"{_QA_WORDS[status].capitalize()}:")
        varying = axes.varying(tried, axes.all_axes(data))
        for cause, cases in causes[:MAX_CAUSES]:
            others = f" and {len(cases) - 1:,} more" * (len(cases) > 1)
            lines.append(f"  {axes.case_name(cases[0], varying)}{others}: {cause}")
        if rest := causes[MAX_CAUSES:]:
            lines.append(f"  and {counted(sum(len(cases) for _, cases in rest), 'other case')}")
    return lines


def conclusion(data: RunData, results: Path | None) -> list[str]:
    """The last lines of a command that made a run.

    `results` is where to send the reader for a report; a run that only validated has none, and a tally.
    """
    warnings = Counter(warning for case in data.cases for warning in case.warnings)
    lines = [
        f"warning: {text} ({counted(count, 'case')})" for text, count in warnings.most_common(_WARNINGS_SHOWN)
    ]
    if len(warnings) > _WARNINGS_SHOWN:
        lines.append(f"warning: {len(warnings) - _WARNINGS_SHOWN} more; the report has them all")
    lines += [f"warning: {text}" for text in doubt_lines(data)]
    lines += qa_tally(data) if results is None else _causes(data)
    lines.append(f"{counted(len(data.cases) + data.pending, 'case')}: {tally(data)}")
    if not any(case.status == "ok" for case in data.cases):
        has_figures = any(case.metrics for case in data.cases)
        lines.append(
            "`profcollect show` has the figures that were kept." if has_figures else "Nothing was measured."
        )
    elif results:
        where = "" if results == RESULTS else f" --results {shlex.quote(str(results))}"
        lines.append(f"Next: profcollect report --summary{where}")
    return lines


def exit_status(data: RunData) -> int:
    statuses = {case.status for case in data.cases}
    return int("ok" not in statuses or not statuses.isdisjoint(FAULTS) or data.pending > 0)
