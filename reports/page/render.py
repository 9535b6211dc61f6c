"""The report as one HTML page that needs no network and no other file."""

from dataclasses import replace
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from profcollect.reports.charts.draw import draw
from profcollect.reports.charts.files import VegaLite
from profcollect.reports.charts.palette import Palette
from profcollect.reports.charts.plan import ChartPlan
from profcollect.reports.doubts import doubt_lines
from profcollect.reports.facts import case_warnings, facts
from profcollect.reports.page.bundle import vega_bundle
from profcollect.reports.page.cases import case_list
from profcollect.reports.report import CLOSING_SECTIONS, Item, Report, Section
from profcollect.reports.tables.tally import status_counts
from profcollect.text import printable

# More tables than this make a page that nobody reads and a browser lays out slowly.
MAX_ITEMS = 200
MAX_ROWS = 200
# What half the page holds: characters of a table, pixels of a plot.
HALF_TABLE, HALF_CHART = 78, 560


def page_sections(report: Report) -> list[Section]:
    """The sections that fit on the page. Those that sum the run up always do."""
    kept, room = [], MAX_ITEMS
    for section in report.sections:
        if section.title in CLOSING_SECTIONS:
            kept.append(replace(section, items=section.items[:MAX_ITEMS]))
        elif room > 0:
            kept.append(replace(section, items=section.items[:room]))
            room -= len(section.items)
    return kept


def page_charts(report: Report) -> dict[str, VegaLite]:
    plans = [item.chart for section in page_sections(report) for item in section.items if item.chart]
    palette = Palette(report.data, report.settings)
    return {plan.name: draw(plan, palette).to_dict(validate=False) for plan in plans}


def render_page(report: Report, charts: dict[str, VegaLite]) -> tuple[str, str]:
    """The page, and why it has no charts if they are lost. `charts` is from `page_charts`."""
    bundle, failure = vega_bundle() if charts else ("", "")
    folder = files(__package__)
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    template = environment.from_string((folder / "page.html.j2").read_text("utf-8"))
    sections = page_sections(report)
    left_out = sum(len(s.items) for s in report.sections) - sum(len(s.items) for s in sections)
    if failure:
        charts, sections = {}, _without_charts(sections)
    data = report.data
    page = template.render(
        report=report,
        sections=sections,
        left_out=left_out,
        is_wide=_is_wide,
        max_rows=MAX_ROWS,
        runs={name: facts(run) for name, run in (data.parts or {"": data}).items()},
        statuses=status_counts(data.cases),
        warnings=[*report.warnings, *doubt_lines(data), *case_warnings(data, 5)],
        charts=charts,
        cases=case_list(report),
        style=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        bundle=bundle,
        failure=failure,
    )
    return page, failure


def _without_charts(sections: list[Section]) -> list[Section]:
    tables = ([replace(item, chart=None) for item in section.items if item.table] for section in sections)
    return [replace(section, items=items) for section, items in zip(sections, tables, strict=True) if items]


def _is_wide(item: Item, charts: dict[str, VegaLite]) -> bool:
    if isinstance(item.chart, ChartPlan) and (
        item.chart.column or charts[item.chart.name].get("width", 0) > HALF_CHART
    ):
        return True
    if not item.table:
        return False
    columns = zip(item.table.headers, *item.table.rows[:MAX_ROWS], strict=True)
    widths = [max(len(header), *(len(c.text + c.spread) for c in cells)) + 2 for header, *cells in columns]
    return sum(widths) > HALF_TABLE
