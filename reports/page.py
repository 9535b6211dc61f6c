"""The report as one HTML page that needs no network and no other file."""

from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from profcollect.atomic import replace_files
from profcollect.reports.chart_data import Palette
from profcollect.reports.chart_drawing import VEGA_LITE_VERSION, VegaLite, draw
from profcollect.reports.chart_plans import ChartPlan
from profcollect.reports.page_cases import case_list
from profcollect.reports.renderer import NOT_INSTALLED, render
from profcollect.reports.report import CLOSING_SECTIONS, Item, Report, Section
from profcollect.reports.status import (
    case_warnings,
    measurement_warning_lines,
    run_details,
    status_counts,
)
from profcollect.reports.table import CODE, Table
from profcollect.text import Slugs, csv_text, printable
from profcollect.tools import cache_folder

# The most tables and charts on the page, and rows in a table. A browser lays out more only slowly.
MAX_ITEMS = 200
MAX_ROWS = 200
# A table wider than this in characters, or a plot in pixels, gets the full width of the page.
HALF_TABLE, HALF_CHART = 78, 560

# Given a snippet, vl-convert bundles without starting its JavaScript engine, so this works under `ulimit -v`.
_SNIPPET = "window.vegaEmbed = vegaEmbed; window.vegaLite = vegaLite; window.vega = vega;"


def _page_sections(report: Report) -> list[Section]:
    """The sections, cut to MAX_ITEMS in all. The kernel and status tables are always kept."""
    kept, room = [], MAX_ITEMS
    for section in report.sections:
        if section.title in CLOSING_SECTIONS:
            kept.append(replace(section, items=section.items[:MAX_ITEMS]))
        elif room > 0:
            kept.append(replace(section, items=section.items[:room]))
            room -= len(section.items)
    return kept


def page_charts(report: Report) -> dict[str, VegaLite]:
    plans = [item.chart for section in _page_sections(report) for item in section.items if item.chart]
    palette = Palette(report.data, report.settings)
    return {plan.name: draw(plan, palette).to_dict(validate=False) for plan in plans}


def render_page(report: Report, charts: dict[str, VegaLite]) -> tuple[str, str]:
    """The HTML, and the reason if it could not include the charts. `charts` is from `page_charts`."""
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
    environment.filters["sentence"] = _sentence
    template = environment.from_string((folder / "page.html.j2").read_text("utf-8"))
    sections = _page_sections(report)
    left_out = sum(len(s.items) for s in report.sections) - sum(len(s.items) for s in sections)
    if failure:
        charts, sections = {}, _without_charts(sections)
    data, anchors = report.data, Slugs()
    page = template.render(
        report=report,
        sections=[(anchors("section", section.title), section) for section in sections],
        tables={item.table.name: _csv(item.table) for each in sections for item in each.items if item.table},
        left_out=left_out,
        is_wide=_is_wide,
        max_rows=MAX_ROWS,
        runs={
            name: run_details(run)
            for name, run in (data.parts if data.parts and not data.history else {"": data}).items()
        },
        statuses=status_counts(data.cases),
        warnings=[*report.warnings, *measurement_warning_lines(data), *case_warnings(data, 5)],
        charts=charts,
        cases=case_list(report),
        style=(folder / "page.css").read_text("utf-8"),
        script="".join((folder / f"page{part}.js").read_text("utf-8") for part in ("", "_charts", "_cases")),
        bundle=bundle,
        failure=failure,
    )
    return page, failure


def _sentence(text: str) -> Markup:
    """HTML in which what our messages put in backticks is code, and all else is plain text."""
    parts = CODE.split(printable(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def _csv(table: Table) -> str:
    return csv_text(table.unrounded()[: 1 + MAX_ROWS])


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


def vega_bundle() -> tuple[str, str]:
    """Vega, Vega-Lite and vega-embed as one script; or no script, and the reason.

    It takes seconds to build, so it is cached, after a line with its checksum.
    """
    try:
        name = f"vega-lite-{VEGA_LITE_VERSION}-{version('vl-convert-python')}.js"
    except PackageNotFoundError:
        return "", NOT_INSTALLED
    if cache := cache_folder():
        with suppress(OSError, ValueError):
            checksum, _, script = (cache / name).read_bytes().decode().partition("\n")
            if checksum == sha256(script.encode()).hexdigest():
                return script, ""
    options = {"snippet": _SNIPPET, "vl_version": VEGA_LITE_VERSION}
    (built,), failure = render([("javascript_bundle", options)])
    if not built:
        return "", failure
    # Inside a <script> element, these two sequences are markup even within a string.
    script = built.decode().replace("</script", r"<\/script").replace("<!--", r"\x3c!--")
    if cache:
        with suppress(OSError):  # without a cache, the next page is only slower
            cache.mkdir(parents=True, exist_ok=True)
            replace_files({cache / name: f"{sha256(script.encode()).hexdigest()}\n{script}".encode()})
    return script, ""
