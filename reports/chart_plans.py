"""Decides which cases, metrics and titles each chart has. It does not load Altair, which is slow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from profcollect.analysis import axes
from profcollect.analysis.figures import figure
from profcollect.errors import ReportError
from profcollect.model import CaseData
from profcollect.reports.layout import (
    Layout,
    MetricChoice,
    Panel,
    ShownMetric,
    describe_hidden,
    largest_shared_x,
    panels,
)
from profcollect.spec.report import (
    BarSettings,
    ChartSettings,
    MetricSettings,
    ReportSettings,
    Scale,
    ViewSettings,
)
from profcollect.text import Slugs, format_value, joined

# A chart with more series is unreadable, so only the table is shown.
MAX_SERIES = 100


@dataclass(frozen=True, slots=True)
class ChartPlan:
    """What one chart shows. `x`, `series`, `row`, `column` and `tooltip` name axes of the grid."""

    name: str
    kind: Literal["line", "bar", "heatmap"]
    title: str
    notes: tuple[str, ...]
    cases: list[CaseData]
    metrics: tuple[ShownMetric, ...]
    x: tuple[str, ...]
    """One axis for a line; bars and heat maps take any number."""
    series: tuple[str, ...]
    row: str | None = None
    column: str | None = None
    x_scale: Scale | None = None
    labels: bool = False
    tooltip: tuple[str, ...] = ()
    marks: Mapping[str, str] = field(default_factory=dict)
    """By a case's id, a label for a point that is ringed."""


def panel_chart(panel: Panel, metric: ShownMetric, settings: ReportSettings, name: str) -> ChartPlan | None:
    """The chart beside a pivot table: lines if x is numeric, otherwise bars. None for a single figure."""
    drawn = _drawn(panel.cases, [metric])
    if len(drawn) < 2 or len({axes.key(case, panel.series) for case in drawn}) > MAX_SERIES:
        return None
    sizes = axes.values(panel.cases, panel.x) if panel.x else []
    return ChartPlan(
        name=name,
        kind="line" if len(sizes) > 1 and axes.numeric(sizes) else "bar",
        title=joined(": ", panel.title, metric.label),
        notes=(panel.context,),
        cases=panel.cases,
        metrics=(metric,),
        x=(panel.x,) if panel.x else (),
        series=panel.series,
        x_scale=settings.x_scale,
        labels=settings.labels,
    )


def summary_bars(
    view: BarSettings,
    cases: Sequence[CaseData],
    layout: Layout,
    metric: MetricSettings,
    choice: MetricChoice,
    slugs: Slugs,
) -> ChartPlan | None:
    """Bars of the groups at the largest x that they share; None if they share none."""
    layout = layout.for_view(view, layout.group)
    x, at = layout.x, ""
    if x and axes.numeric(axes.values(cases, x)):
        size = largest_shared_x(cases, layout, x, metric.name)
        if size is None:
            return None
        cases = [case for case in cases if axes.coordinate(case, x) == size]
        at = f" at {x}={format_value(size)}"
    shown = choice.show(metric, cases)
    # Leave no gap for a group that succeeded without this metric, such as an accuracy test among timings.
    groups = axes.split(cases, layout.group).values()
    cases = [
        c for part in groups if _drawn(part, [shown]) or all(c.status != "ok" for c in part) for c in part
    ]
    if not _drawn(cases, [shown]):
        return None
    across = axes.varying(cases, layout.group)
    series = axes.varying(cases, [*filter(None, [layout.run_axis]), *(layout.series or ())])
    series = [axis for axis in dict.fromkeys(series) if axis not in across]
    rest = axes.distinguishing(cases, [*across, *series], layout.axes)
    across, series = (across + rest, series) if series else (across, rest)
    hidden = [axis for axis in layout.axes if axis not in (*across, *series, x if at else None)]
    return ChartPlan(
        name=slugs("summary", view.title or "", metric.name, *_exclusions(view)),
        kind="bar",
        title=joined(": ", view.title, shown.label + at),
        notes=_notes(view, layout, describe_hidden(cases, hidden)),
        cases=list(cases),
        metrics=(shown,),
        x=tuple(across),
        series=tuple(series),
    )


def declared_charts(
    view: ChartSettings,
    cases: Sequence[CaseData],
    layout: Layout,
    choice: MetricChoice,
    settings: ReportSettings,
    slugs: Slugs,
) -> Iterator[ChartPlan]:
    """The charts of one entry of `charts`: one for each value of the axes that the entry does not show."""
    facets = [axis for axis in (view.row, view.column) if axis]
    for panel in panels(cases, layout.for_view(view), facets):
        metrics = choice.show_together(view.y, panel.cases)
        metrics = [metric for metric in metrics if _drawn(panel.cases, [metric])]
        if not metrics:
            continue
        first = metrics[0]
        _check_units(view, [choice.stored_unit(metric.name) for metric in metrics], metrics)
        unit = first.unit
        if view.range and not any(metric.unit for metric in view.y):
            unit = choice.show(view.y[0].model_copy(update={"range": view.range}), panel.cases).unit
        scale, bounds = view.y_scale or first.scale, view.range or first.range
        title = view.title or ", ".join(metric.label for metric in metrics)
        yield ChartPlan(
            name=slugs(view.title or f"{view.kind}-{first.name}", *map(format_value, panel.place.values())),
            kind=view.kind if panel.x or view.kind == "heatmap" else "bar",
            title=joined(": ", panel.title, title),
            notes=_notes(view, layout, panel.context),
            cases=panel.cases,
            metrics=tuple(replace(metric, unit=unit, scale=scale, range=bounds) for metric in metrics),
            x=(panel.x,) if panel.x else (),
            series=panel.series,
            row=view.row,
            column=view.column,
            x_scale=view.x_scale or (settings.x_scale if panel.x == layout.x else None),
            labels=settings.labels if view.labels is None else view.labels,
            tooltip=tuple(view.tooltip),
        )


def _notes(view: ViewSettings, layout: Layout, hidden_axes: str) -> tuple[str, str]:
    return view.caption or "", joined("; ", axes.describe_filter(view, layout.axes), hidden_axes)


def _check_units(view: ChartSettings, units: list[str], metrics: list[ShownMetric]) -> None:
    # A formula without a unit may share an axis with another metric only if that one is not rescaled.
    if len(set(units) - {""}) > 1 or (len(set(units)) > 1 and metrics[0].unit.size != 1):
        names = ", ".join(f"{m.name} ({unit or 'no unit'})" for m, unit in zip(metrics, units, strict=True))
        raise ReportError(f"report.charts: {view.title or 'a chart'} cannot draw {names} on one axis")


def _exclusions(view: BarSettings) -> list[str]:
    left_out = [format_value(value) for wanted in view.exclude.values() for value in wanted]
    return ["without", *left_out] if left_out else []


def _drawn(cases: Sequence[CaseData], metrics: Sequence[ShownMetric]) -> list[CaseData]:
    return [case for case in cases if any(figure(case, metric.name) is not None for metric in metrics)]
