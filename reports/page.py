"""The report as one HTML page that needs no network and no other file."""

import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from profcollect.analysis import axes
from profcollect.analysis.figures import caveats, figure, origin
from profcollect.atomic import replace_files
from profcollect.model import CaseData, Pass, RunData
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.quantities import choose_unit, format_number, format_quantity
from profcollect.reports.chart_data import Palette
from profcollect.reports.chart_drawing import VEGA_LITE_VERSION, VegaLite, draw
from profcollect.reports.chart_plans import ChartPlan
from profcollect.reports.layout import ShownMetric
from profcollect.reports.renderer import NOT_INSTALLED, render
from profcollect.reports.report import CLOSING_SECTIONS, Item, Report, Section
from profcollect.reports.status import (
    all_warnings,
    case_warnings,
    measurement_warning_lines,
    run_details,
    status_counts,
)
from profcollect.text import assignments, format_value, joined, one_line, printable, withheld_lines
from profcollect.tools import cache_folder

# The most tables and charts on the page, and rows in a table. A browser lays out more only slowly.
MAX_ITEMS = 200
MAX_ROWS = 200
# A table wider than this in characters, or a plot in pixels, gets the full width of the page.
HALF_TABLE, HALF_CHART = 78, 560

# A case takes up to 2 kB, and a browser opens some tens of megabytes without a wait.
MAX_CASES = 20_000
MAX_METRICS = 6
OUTPUT_LENGTH = 4_000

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
    template = environment.from_string((folder / "page.html.j2").read_text("utf-8"))
    sections = _page_sections(report)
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
        runs={
            name: run_details(run)
            for name, run in (data.parts if data.parts and not data.history else {"": data}).items()
        },
        statuses=status_counts(data.cases),
        warnings=[*report.warnings, *measurement_warning_lines(data), *case_warnings(data, 5)],
        charts=charts,
        cases=_case_list(report),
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


def _case_list(report: Report) -> dict[str, Any]:
    """The data of the page's list of cases, which page.js filters, sorts and lays out."""
    data = report.data
    cases = data.cases
    if len(cases) > MAX_CASES:
        cases = sorted(cases, key=lambda case: case.status == "ok")[:MAX_CASES]
    names = axes.all_axes(data) or [axes.TARGET]
    wanted = {metric.name: metric for metric in (*report.choice.summary(), *report.choice.per_group())}
    shown = [
        report.choice.show(metric, cases) for metric in wanted.values() if report.choice.has(metric.name)
    ]
    shown = shown[:MAX_METRICS]
    origins = [{origin(case, m.name) for case in cases if figure(case, m.name) is not None} for m in shown]
    columns: list[dict[str, Any]] = [
        {"title": name, "numeric": axes.numeric(axes.values(cases, name))} for name in names
    ]
    columns.append({"title": "Status", "numeric": False})
    for metric, sources in zip(shown, origins, strict=True):
        drawn = [case for case in cases if figure(case, metric.name) is not None]
        words = {word for case in drawn for word in caveats(case, metric.name)}
        if "simulated" not in words and all(case.device and case.device.kind == "cpu" for case in drawn):
            words.add("CPU")
        caveat = ", ".join(sorted(words)) if len(sources) == 1 else "mixed origins"
        columns.append(
            {"title": metric.header, "numeric": True, "origins": sorted(sources), "caveat": caveat}
        )
    # Sorting can put figures from different devices or clocks side by side, so each row names its own.
    mixed = next((metric for metric, sources in zip(shown, origins, strict=True) if len(sources) > 1), None)
    if mixed:
        columns.append({"title": "Origin", "numeric": False})
    texts = _Texts()
    return {
        "columns": columns,
        "cases": [_case(data, case, names, shown, mixed, texts) for case in cases],
        "texts": list(texts),
        "total": len(data.cases),
    }


class _Texts(dict[str, int]):
    """Numbers each distinct text. Labels and sources repeat in every case, so cases hold only the numbers."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def _case(
    data: RunData,
    case: CaseData,
    names: Sequence[str],
    shown: Sequence[ShownMetric],
    mixed: ShownMetric | None,
    texts: _Texts,
) -> dict[str, Any]:
    place = axes.key(case, names)
    figures = [figure(case, metric.name) for metric in shown]
    cells = [*map(format_value, place), case.status]
    for metric, value in zip(shown, figures, strict=True):
        cells.append("" if value is None else metric.unit.format(value))
    keys = [*place, case.status, *figures]
    if mixed:
        cells.append(origin(case, mixed.name) if figure(case, mixed.name) is not None else "")
        keys.append(cells[-1] or None)
    details = {
        "cause": one_line(case.cause),
        "output": _tail(case.output),
        "notes": [
            one_line(line)
            for line in (*map(str, case.findings), *withheld_lines([case.withheld]), *all_warnings(case))
        ],
        "params": assignments(case.params),
        "metrics": [_metric(data, case, name, texts) for name, v in case.metrics.items() if math.isfinite(v)],
        "kernels": _kernels(case, texts),
        "passes": [_pass(step, case) for step in case.passes],
    }
    row = {"id": case.id, "status": case.status, "cells": cells, "keys": keys}
    return row | {name: value for name, value in details.items() if value}


def _metric(data: RunData, case: CaseData, name: str, texts: _Texts) -> list[int | str]:
    metric, value = data.metric(name), case.metrics[name]
    unit = choose_unit(metric, [value])
    source = joined("; ", origin(case, name), case.sources.get(name))
    samples = ", ".join(unit.format(sample) for sample in case.samples.get(name, ()))
    quantity = " ".join([unit.quantity(value), *(f"({word})" for word in caveats(case, name))])
    if (interval := case.intervals.get(name)) and interval[0] < interval[1]:
        quantity += f" (95%: {' to '.join(map(unit.format, interval))})"
    return [texts[one_line(metric.label)], quantity, samples, texts[one_line(source)]]


def _kernels(case: CaseData, texts: _Texts) -> list[list[int | str]]:
    rows: list[list[int | str]] = []
    for record in case.kernels:
        calls = record.metrics.get("calls")
        times = (record.metrics.get("duration_ns"), record.min_duration_ns, record.max_duration_ns)
        launch = " / ".join("x".join(map(str, size)) for size in (record.grid, record.block) if size)
        rows.append([
            texts[one_line(record.name)],
            texts[one_line(record.kernel)],
            "" if calls is None else format_number(round(calls) if calls % 1 == 0 else calls),
            *("" if time is None else format_quantity(time, CATALOGUE["duration_ns"]) for time in times),
            launch,
        ])  # fmt: skip
    return rows


def _pass(step: Pass, case: CaseData) -> list[str]:
    commands = printable("\n".join(map(shlex.join, step.commands)))
    output = _tail(step.output) if step.status != "ok" and step.output != case.output else ""
    return [step.name, step.status, commands, one_line(step.cause), output]


def _tail(output: str) -> str:
    return printable(output[-OUTPUT_LENGTH:])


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
