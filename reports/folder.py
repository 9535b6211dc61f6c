"""The report folder: the page, the cases, each table and each chart. It is safe to share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from profcollect.reports.charts.files import chart_file
from profcollect.reports.exports import tidy_csv
from profcollect.reports.page.render import page_charts, render_page
from profcollect.reports.report import Report
from profcollect.reports.spreadsheet import csv_text
from profcollect.reports.text import utf8
from profcollect.reports.writer import Written, write_files

PAGE = "index.html"


def write_report(
    report: Report, folder: Path, kinds: Sequence[str] = ("svg",), extra: Mapping[str, bytes] | None = None
) -> Written:
    """`kinds` are the chart formats: svg, png, json. `extra` holds further files by name."""
    charts = page_charts(report)
    files = {
        PAGE: utf8(render_page(report, charts)),
        "cases.csv": utf8(tidy_csv(report.data, report.data.cases)),
    }
    for table in report.tables():
        files[f"tables/{table.name}.csv"] = utf8(csv_text(table.unrounded()))
    for kind in kinds:
        for name, chart in charts.items():
            file, content = chart_file(name, chart, kind)
            files[f"charts/{file}"] = content
    written = write_files(folder, files | dict(extra or {}))
    if (total := len(report.charts())) > len(charts):
        written.warnings.append(
            f"drew the first {len(charts):,} of {total:,} charts; narrow the report with `where` or `metrics`"
        )
    return written
