"""How many cases ended in each status, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from profcollect.analysis import axes
from profcollect.model import CaseData, RunData, Status
from profcollect.reports.tables.model import Cell, Table
from profcollect.text import counted, one_line, shorten

STATUSES: tuple[Status, ...] = get_args(Status)
# Causes that quote a figure can all differ.
MAX_CAUSES = 10
CAUSE_LENGTH = 200


def status_counts(cases: Sequence[CaseData]) -> dict[Status, int]:
    counts = Counter(case.status for case in cases)
    return {status: counts[status] for status in STATUSES if counts[status]}


def tally_line(data: RunData) -> str:
    """`48 cases: 46 ok, 2 failed`."""
    parts = [f"{count:,} {status}" for status, count in status_counts(data.cases).items()]
    if data.pending:
        parts.append(f"{data.pending:,} not measured yet")
    return ": ".join(filter(None, [counted(len(data.cases) + data.pending, "case"), ", ".join(parts)]))


def by_cause(cases: Sequence[CaseData], status: Status) -> list[tuple[str, list[CaseData]]]:
    """The cases of one status, the commonest cause first."""
    causes: dict[str, list[CaseData]] = {}
    for case in cases:
        if case.status == status:
            causes.setdefault("" if status == "ok" else case.cause, []).append(case)
    return sorted(causes.items(), key=lambda item: -len(item[1]))


def problem_lines(data: RunData) -> list[str]:
    """A sentence per status other than `ok`, with one case and its cause."""
    names = axes.all_axes(data)
    lines = []
    for status, count in status_counts(data.cases).items():
        if status != "ok":
            cause, cases = by_cause(data.cases, status)[0]
            which = f"{', such as' if count > 1 else ':'} {axes.case_name(cases[0], names)}"
            why = f" ({shorten(one_line(cause), CAUSE_LENGTH)})" if cause else ""
            lines.append(f"{count:,} {status}{which}{why}.")
    return lines


def tally_table(data: RunData, name: str) -> Table:
    names = axes.all_axes(data)
    rows = []
    for status in status_counts(data.cases):
        causes = by_cause(data.cases, status)
        if rest := causes[MAX_CAUSES:]:
            others = [case for _, cases in rest for case in cases]
            causes[MAX_CAUSES:] = [(counted(len(rest), "other cause"), others)]
        for cause, cases in causes:
            first = "" if status == "ok" else axes.case_name(cases[0], names)
            rows.append([
                Cell(status, status),
                Cell(shorten(one_line(cause), CAUSE_LENGTH), cause),
                Cell(first, first),
                Cell(f"{len(cases):,}", len(cases)),
            ])  # fmt: skip
    return Table(name, "Cases by status", ["Status", "Cause", "First case", "Cases"], rows, 3)
