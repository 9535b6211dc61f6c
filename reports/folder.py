"""The report folder: the page, the cases, each table and each chart. It is safe to share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from profcollect.reports.charts.files import chart_files
from profcollect.reports.exports import tidy_csv
from profcollect.reports.page.render import page_charts, render_page
from profcollect.reports.report import Report
from profcollect.reports.spreadsheet import csv_text
from profcollect.reports.writer import Written, write_files
from profcollect.text import counted, utf8

PAGE = "index.html"


def write_report(
    report: Report, folder: Path, kinds: Sequence[str] = ("svg",), extra: Mapping[str, bytes] | None = None
) -> Written:
    """`kinds` are the chart formats: svg, png, json. `extra` holds further files by name."""
    charts = page_charts(report)
    page, no_charts = render_page(report, charts)
    files = {
        PAGE: utf8(page),
        "cases.csv": utf8(tidy_csv(report.data, report.data.cases)),
    }
    for table in report.tables():
        files[f"tables/{table.name}.csv"] = utf8(csv_text(table.unrounded()))
    drawn, no_images = chart_files(charts, kinds)
    files |= {f"charts/{name}": content for name, content in drawn.items()}
    written = write_files(folder, files | dict(extra or {}))
    lost = f"{counted(len(charts) * len(kinds) - len(drawn), 'chart image')} not written"
    if no_charts:
        written.warnings.append(
            f"{f'{lost}, and ' * bool(no_images)}the page has no charts, since {no_charts}"
        )
    elif no_images:
        written.warnings.append(
            f"{lost}, since {no_images}. The page has the charts, with a menu to save each"
        )
    if (total := len(report.charts())) > len(charts):
        written.warnings.append(
            f"drew the first {len(charts):,} of {total:,} charts; narrow the report with `where` or `metrics`"
        )
    return written
