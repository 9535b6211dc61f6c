"""One report out of the top-level `report` and the targets' own."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from profcollect.model import Value
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.spec.document import Sourced
from profcollect.spec.load import Spec
from profcollect.spec.model import Target
from profcollect.spec.report_settings import (
    ChartSettings,
    MetricSettings,
    ReportSettings,
    TableSettings,
    ViewSettings,
)

View = TypeVar("View", bound=ViewSettings)


def report_settings(spec: Spec, points: Iterable[Mapping[str, Value]] = ()) -> ReportSettings:
    """A target's own `report` adds views of that target's cases. `points` are the cases' parameters."""
    merged = top = spec.top.report or ReportSettings()
    for name, target in spec.targets.items():
        if (own := target.report) is None:
            continue
        tables, charts = _views(own, top)
        bars = [_narrowed(view, own, name) for view in own.bars or ()]
        update = {
            "tables": [*merged.tables, *(_narrowed(view, own, name) for view in tables)],
            "charts": [*merged.charts, *(_chart(view, own, name, target) for view in charts)],
            "bars": [*(merged.bars or ()), *bars] or merged.bars,
            # A run has one summary and one palette, so these join the top level's.
            "rank_within": list(dict.fromkeys([*merged.rank_within, *own.rank_within])),
            "summary": list({m.name: m for m in [*(merged.summary or ()), *(own.summary or ())]}.values()),
            "family": merged.family or own.family,
            "colors": own.colors | merged.colors,
        }
        merged = merged.model_copy(update=update | {"summary": update["summary"] or None})
    texts = {(name, value) for point in points for name, value in point.items() if isinstance(value, str)}
    views = {
        key: [_with_texts(view, texts) for view in listed]
        for key in ("tables", "charts", "bars")
        if (listed := getattr(merged, key))
    }
    return _with_texts(merged, texts).model_copy(update=views)


def _with_texts(view: View, texts: Collection[tuple[str, str]]) -> View:
    """In a filter, `3.10` is the text where some case has that, and otherwise the number."""

    def meant(name: str, value: Value) -> Value:
        return value.typed if isinstance(value, Sourced) and (name, value.typed) in texts else value

    filters = {
        key: {name: [meant(name, value) for value in values] for name, values in rule.items()}
        for key in ("where", "exclude")
        if (rule := getattr(view, key))
    }
    return view.model_copy(update=filters)


def _views(own: ReportSettings, top: ReportSettings) -> tuple[list[TableSettings], list[ChartSettings]]:
    """Those declared, and those that its `metrics` stand for. Axes alone redraw the top level's metrics."""
    metrics = own.metrics
    if metrics is None and not (own.tables or own.charts or own.bars):
        metrics = top.metrics or top.summary or [MetricSettings(name="duration_ns")]
    if not metrics:
        return own.tables, own.charts
    group = top.group if own.group is None else own.group
    taken = [own.x, *(own.series or ())]
    kept = group and [axis for axis in group if axis not in taken]
    charts = [ChartSettings(y=[metric], group=kept) for metric in metrics]
    return [*own.tables, TableSettings(metrics=metrics)], [*own.charts, *charts]


def _chart(view: ChartSettings, own: ReportSettings, name: str, target: Target) -> ChartSettings:
    """Without a title of its own, it is named after its target and what it draws."""
    described = {**(target.capture.quantities if target.capture else {}), **target.metrics, **CATALOGUE}
    labels = [
        metric.label or getattr(described.get(metric.name), "label", None) or metric.name for metric in view.y
    ]
    view = view.model_copy(
        update={
            "title": view.title or f"{own.title or name}: {', '.join(labels)}",
            "x_scale": view.x_scale or own.x_scale,
            "y_scale": view.y_scale or view.y[0].scale or own.y_scale,
            "labels": own.labels if view.labels is None and "labels" in own.model_fields_set else view.labels,
            "group": view.group or [],  # as at the top level, a chart does not inherit groups
        }
    )
    return _narrowed(view, own, name)


def _narrowed(view: View, own: ReportSettings, name: str) -> View:
    """The view over one target's cases, with the axes of the target's report where it names none."""
    facets = [getattr(view, "row", None), getattr(view, "column", None)]
    named = {view.x, *(view.series or ()), *(view.group or ()), *facets}
    update: dict[str, Any] = {
        "title": view.title or own.title or name,
        "caption": view.caption or own.caption,
        "where": own.where | view.where | {"target": [name]},
        "exclude": view.exclude or own.exclude,
        "x": view.x or (None if own.x in named else own.x),
    }
    for key in ("group", "series"):
        if getattr(view, key) is None and (inherited := getattr(own, key)) is not None:
            update[key] = [axis for axis in inherited if axis not in named]
    return view.model_copy(update=update)
