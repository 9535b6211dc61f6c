"""A whole report, or its summary, as text: for a terminal, in Markdown or in LaTeX."""

from rich.console import Console
from rich.text import Text

from profcollect.analysis.figures import device_name
from profcollect.reports.report import Report
from profcollect.reports.status import case_warnings, devices, measurement_warning_lines
from profcollect.reports.table import (
    BEST,
    Table,
    escape_markdown,
    latex_table,
    markdown_list,
    markdown_table,
    print_line,
    print_table,
)
from profcollect.text import joined, one_line

# A summary with more rows is printed without blank lines, so that it fits on one screen.
ROOMY_ROWS = 9


def print_report(console: Console, report: Report, *, summary: bool = False) -> None:
    """The summary and the findings come last, so that they stay on the screen."""
    console.print(Text.assemble((report.title, "bold"), f": {report.byline}"))
    for line in _introduction(report, summary):
        print_line(console, line)
    tables = sorted(_tables(report, summary), key=lambda table: table is report.summary.table)
    is_roomy = not summary or sum(len(table.rows) for table in tables) <= ROOMY_ROWS
    for table in tables:
        if is_roomy:
            console.print()
        print_table(console, table)
    if legend := _shared_legend(tables):
        print_line(console, legend, "dim")
    lines = [(line.text, "bold" if line.kind == "verdict" else "") for line in report.summary.lines]
    lines += [(line, "yellow") for line in report.problems] + [(line, "dim") for line in report.notes]
    if lines and is_roomy:
        console.print()
    for line, style in lines:
        print_line(console, line, style)


def _shared_legend(tables: list[Table]) -> str:
    """One legend for all the tables."""
    # A bare "best" is covered by any table's "best at that n".
    best = dict.fromkeys(table.best for table in tables if table.best)
    meanings = [f"{BEST} {meaning}" for meaning in best if meaning != "best" or len(best) == 1]
    return "; ".join(dict.fromkeys([*meanings, *(sign for table in tables for sign in table.signs)]))


def markdown_report(report: Report, *, summary: bool = False) -> str:
    tables = _tables(report, summary)
    about_cases = [*measurement_warning_lines(report.data), *case_warnings(report.data, 3)]
    warnings = [f"Warning: {line}" for line in (*report.warnings, *about_cases)]
    points = [*report.summary.findings, *report.problems, *report.notes, *warnings]
    blocks = [
        f"## {escape_markdown(report.title)}",
        *map(escape_markdown, [report.byline, *_introduction(report, summary)]),
        markdown_list(points),
        *map(markdown_table, tables),
    ]
    return joined("\n\n", *blocks) + "\n"


def latex_report(report: Report, *, summary: bool = False) -> str:
    """Tables for a document to `\\input`. The findings and notes are LaTeX comments."""
    remarks = [f"{report.title}: {report.byline}", *report.summary.findings, *report.problems, *report.notes]
    comments = "\n".join(
        f"% {one_line(line)}" for line in [*remarks, r"Needs \usepackage{booktabs,graphicx,longtable}."]
    )
    return "\n\n".join([comments, *map(latex_table, _tables(report, summary))]) + "\n"


def _tables(report: Report, summary: bool) -> list[Table]:
    if summary:
        return [report.summary.table] if report.summary.table else []
    return report.tables()


def _introduction(report: Report, summary: bool) -> list[str]:
    """The caption, and a line for any devices that the tables do not name."""
    said = " ".join(text for table in _tables(report, summary) for text in (table.subtitle, *table.notes))
    names = [name for name in map(device_name, devices(report.data)) if name not in said]
    caption = one_line(report.settings.caption or "")
    return [line for line in (caption, names and f"Run on {'; '.join(dict.fromkeys(names))}") if line]
