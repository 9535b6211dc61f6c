"""The `report` key of a spec: which tables and charts to draw, and how each target's own is merged in."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from profcollect.errors import ReportError
from profcollect.model import Value
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.quantities import choose_unit
from profcollect.spec.document import KeyPath, YamlScalar
from profcollect.spec.fields import Model, doc, one_or_more, shorthand

if TYPE_CHECKING:
    from profcollect.spec.keys import Target
    from profcollect.spec.load import Spec

Scale = Literal["linear", "log2", "log10"]
Reference = tuple[KeyPath, Literal["parameter", "metric"], str]

# Axes of every report, which no grid declares.
BUILT_IN_AXES = ("target", "run")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _values(value: Any) -> list[Value]:
    values = list(_listed(value))
    if not values or not all(isinstance(item, Value) for item in values):
        raise ValueError("give a value or a list of values")
    return values


def _check_log_range(bounds: tuple[float, float] | None, scale: Scale | None) -> None:
    if bounds and scale in ("log2", "log10") and bounds[0] <= 0:
        raise ValueError("the range of a log axis starts above zero")


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if not float("-inf") < bounds[0] < bounds[1] < float("inf"):
        raise ValueError("a range is [low, high], with low below high")
    return bounds


Names = Annotated[list[str], one_or_more(str)]
Filter = dict[
    str, Annotated[list[Value], PlainValidator(_values, json_schema_input_type=Value | list[Value])]
]
Range = Annotated[tuple[float, float], AfterValidator(_ascending)]
Color = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]


class MetricSettings(Model):
    """A metric and how to show it. A bare name is short for `{name: ...}`."""

    name: str = doc("A catalogue metric, one of the spec's own, or a raw counter.", ...)
    label: str | None = doc("Its name in headers and on axes.")
    unit: str | None = doc(
        "The unit to convert to, such as ms, MiB, TFLOP/s, millions or %. "
        "By default, one that suits the values."
    )
    scale: Scale | None = doc("The scale of its axis; linear, from zero, by default.")
    range: Range | None = doc("A fixed [low, high] for its axis, in the unit shown.")
    better: Literal["lower", "higher", "none"] | None = doc(
        "Whether a lower or a higher value is better; by default, as for the metric itself."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.unit is not None and self.name in CATALOGUE:
            try:
                choose_unit(CATALOGUE[self.name], [], self.unit)
            except ReportError as error:
                raise ValueError(str(error)) from None
        _check_log_range(self.range, self.scale)
        return self


_Metric = Annotated[MetricSettings, shorthand("name", str | MetricSettings)]
Metrics = Annotated[list[_Metric], one_or_more(str | MetricSettings)]


class ViewSettings(Model):
    """The keys that the report, its tables and its charts have in common."""

    title: str | None = doc("A heading.")
    caption: str | None = doc("A sentence under the heading.")
    group: Names | None = doc("Parameters whose every value gets tables and charts of its own; [] for none.")
    x: str | None = doc("The parameter along the x axis, usually a size.")
    series: Names | None = doc("Parameters that tell lines, bars and rows apart.")
    where: Filter = doc("Keep only the cases whose parameters have these values.", {})
    exclude: Filter = doc("Leave out the cases that match all of these.", {})

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        roles: dict[str, str] = {}
        for key in ("group", "x", "series", "row", "column"):
            for _, name in _places(key, getattr(self, key, None)):
                if name in roles:
                    raise ValueError(f"{name} is both {roles[name]} and {key}")
                roles[name] = key
        return self

    def references(self) -> Iterator[Reference]:
        """Each parameter and metric named: its place under this key, its kind and its name.

        `target` and `run` are left out, since they need no declaring.
        """
        for key in ("group", "x", "series", "rank_within", "family", "row", "column", "tooltip"):
            for place, name in _places(key, getattr(self, key, None)):
                if name not in BUILT_IN_AXES:
                    yield place, "parameter", name
        for key in ("where", "exclude"):
            for name in getattr(self, key):
                if name not in BUILT_IN_AXES:
                    yield (key, name), "parameter", name
        for key in ("metrics", "y", "summary"):
            for place, metric in _places(key, getattr(self, key, None)):
                yield place, "metric", metric.name
        for key in ("tables", "bars", "charts"):
            for index, view in enumerate(getattr(self, key, None) or ()):
                for place, kind, name in view.references():
                    yield (key, index, *place), kind, name


def _places(key: str, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    items = [] if value is None else _listed(value)
    for index, item in enumerate(items):
        # A list of one may have been written bare, and then its index is not in the file.
        yield ((key, index) if len(items) > 1 else (key,)), item


class TableSettings(ViewSettings):
    """Several metrics side by side, a row per case. Axes left unset are the report's."""

    metrics: Metrics = doc("The columns.", ..., min_length=1)


class BarSettings(ViewSettings):
    """Bars that compare the groups at the largest x that they share, coloured by series."""

    metrics: Metrics | None = doc("A chart for each; by default, the summary's metrics.")


class ChartSettings(ViewSettings):
    """One chart. Its x and series default to the report's; it has groups only if it names them."""

    y: Metrics = doc("The metric drawn, or several that have one unit.", ..., min_length=1)
    kind: Literal["line", "bar", "heatmap"] = doc(
        "A heat map has x across, series down, and y as its colour.", "line"
    )
    row: str | None = doc("A parameter with a row of panels per value.")
    column: str | None = doc("A parameter with a column of panels per value.")
    x_scale: Scale | None = doc("The scale of the x axis.")
    y_scale: Scale | None = doc("The scale of the y axis.")
    range: Range | None = doc("A fixed [low, high] for the y axis, in the unit shown.")
    labels: bool | None = doc("Name each line at its end, in place of a legend.")
    tooltip: Names = doc("More parameters to show in tooltips.", [])

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind != "line" and len(self.y) > 1:
            raise ValueError(f"a {self.kind} chart draws one metric")
        _check_log_range(self.range, self.y_scale)
        return self


class ReportSettings(ViewSettings):
    """Which tables and charts to draw. The grid suggests whatever is left out."""

    metrics: Metrics | None = doc("Each gets a table and a line chart per group; [] for none.")
    summary: Metrics | None = doc(
        "The metrics of `--summary`; the first ranks the cases. By default, time and a rate."
    )
    diagnosis: bool | None = doc(
        "Also collect the counters for a diagnosis; by default, only if `metrics` is left out."
    )
    rank_within: Names = doc(
        "Parameters whose values do different jobs: the summary names a best case for each.", []
    )
    x_scale: Scale | None = doc("The scale of x axes; by default, what fits the values.")
    y_scale: Scale | None = doc("The scale of y axes; linear, from zero, by default.")
    labels: bool = doc("Name each line at its end, in place of a legend.", False)
    family: str | None = doc("Series that share this parameter's value share a hue.")
    colors: dict[str, Color] = doc("A fixed '#rrggbb' for a series or a family, by name.", {})
    tables: list[TableSettings] = doc("Tables of several metrics side by side.", [])
    bars: list[BarSettings] | None = doc(
        "Summary bars, one entry per subset of the cases; by default, one of them all."
    )
    charts: list[ChartSettings] = doc("More charts: lines, bars and heat maps.", [])


View = TypeVar("View", bound=ViewSettings)


def report_settings(spec: "Spec", points: Iterable[Mapping[str, Value]] = ()) -> ReportSettings:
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
        key: [_with_text_filters(view, texts) for view in listed]
        for key in ("tables", "charts", "bars")
        if (listed := getattr(merged, key))
    }
    return _with_text_filters(merged, texts).model_copy(update=views)


def _with_text_filters(view: View, texts: Collection[tuple[str, str]]) -> View:
    """In a filter, `3.10` is the text where some case has that, and otherwise the number."""

    def meant(name: str, value: Value) -> Value:
        return value.typed if isinstance(value, YamlScalar) and (name, value.typed) in texts else value

    filters = {
        key: {name: [meant(name, value) for value in values] for name, values in rule.items()}
        for key in ("where", "exclude")
        if (rule := getattr(view, key))
    }
    return view.model_copy(update=filters)


def _views(own: ReportSettings, top: ReportSettings) -> tuple[list[TableSettings], list[ChartSettings]]:
    """A target's tables and charts. If its `report` names only axes, they show the top level's metrics."""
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


def _chart(view: ChartSettings, own: ReportSettings, name: str, target: "Target") -> ChartSettings:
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
