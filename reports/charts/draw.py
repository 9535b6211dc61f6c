"""Lines, bars and heat maps in Altair."""

import math
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from profcollect.analysis import axes
from profcollect.reports.charts.palette import Palette
from profcollect.reports.charts.plan import ChartPlan
from profcollect.reports.charts.points import Points, Row, points, series_name
from profcollect.reports.charts.roofline import draw_roofline
from profcollect.reports.charts.scales import extent, metric_axis, size_axis
from profcollect.reports.charts.theme import HEIGHT, INK, THEME, WIDTH
from profcollect.reports.charts.titles import literal, wrapped
from profcollect.reports.roofline import RooflinePlan
from profcollect.text import shorten

Chart = alt.LayerChart | alt.FacetChart
Layers = list[alt.Chart]

PANEL_WIDTH, PANEL_HEIGHT = 280, 180
MAX_WIDTH = 900
LABEL_HEIGHT = 13
BAR_STEP = 30
CELL_WIDTH, CELL_HEIGHT = 54, 32
# In pixels: a character of a subtitle or a label, and the axis and legend beside a plot.
CHARACTER, MARGINS = 6, 110
# Beyond these, markers merge into a band and figures no longer fit their bars or cells.
MAX_MARKERS = 40
MAX_FIGURES = 200

_DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3]]


def draw(plan: ChartPlan | RooflinePlan, palette: Palette) -> Chart:
    if isinstance(plan, RooflinePlan):
        return draw_roofline(plan, palette)
    found = points(plan)
    width, height = _size(plan, found)
    # Altair checks each object against the schema as it is made, and the whole chart again when saved.
    with debug_mode(False):
        if plan.kind == "heatmap":
            layers = _heatmap(plan, found)
        elif plan.kind == "bar":
            layers = _bars(plan, found, palette, width)
        else:
            layers = _lines(plan, found, palette, height)
        layered = alt.LayerChart(data=alt.InlineData(values=found.rows), width=width, height=height)
        # Given to the constructor, each layer would be copied twice over.
        layered.layer = [*layers]
        facets = _facets(plan)
        chart: Chart = layered.facet(**facets) if facets else layered
        across = len({row.get("column") for row in found.rows}) or 1
        room = max(width * across + MARGINS, WIDTH) // CHARACTER
        subtitle = wrapped(found.notes, room) or alt.Undefined
        chart.title = alt.Title(wrapped([plan.title], room * 3 // 4), subtitle=subtitle)
        chart.config = THEME
    return chart


def _size(plan: ChartPlan, found: Points) -> tuple[int, int]:
    width, height = (PANEL_WIDTH, PANEL_HEIGHT) if plan.row or plan.column else (WIDTH, HEIGHT)
    if plan.kind == "heatmap":
        lines = len({axes.key(case, plan.series) for case in plan.cases})
        return min(CELL_WIDTH * len(found.categories), MAX_WIDTH), min(CELL_HEIGHT * lines, MAX_WIDTH)
    if plan.kind == "bar":
        slots = len(found.categories) * (len({row["series"] for row in found.rows}) + 0.5)
        width = min(max(round(slots * BAR_STEP), min(width, round(slots * 2 * BAR_STEP))), MAX_WIDTH)
    return width, height


def _lines(plan: ChartPlan, found: Points, palette: Palette, height: int) -> Layers:
    x = (
        size_axis(found.rows, plan.x[0], found.x_scale)
        if found.continuous
        else _categories(plan, found, WIDTH)
    )
    several = len(plan.metrics) > 1
    y = metric_axis(found, found.metric.unit.header(", ".join(metric.label for metric in plan.metrics)))
    low, high = extent(found)
    clip = any(not low <= row["y"] <= high for row in found.rows)
    labelled = plan.labels and bool(plan.series)
    color, shape = _styles(plan, found, palette, legend=not labelled)
    dash: dict[str, Any] = {}
    if several:
        scale = alt.Scale(domain=[metric.label for metric in plan.metrics], range=_DASHES)
        legend = alt.Legend(symbolType="stroke", symbolStrokeColor=INK, symbolSize=400)
        dash["strokeDash"] = alt.StrokeDash(
            "metric:N", scale=scale, title=None, legend=None if labelled else legend
        )
    dense = len(found.categories) > MAX_MARKERS
    layers = [
        _layer(
            {"type": "line", "strokeWidth": 2, "clip": clip, "aria": False},
            x=x, y=alt.Y("y:Q", **y), color=color, detail=alt.Detail("segment:N"), **dash,
        ),
        *_error_bars(found, y, x=x, color=color),
        _layer(
            {"type": "point", "filled": True, "size": 8 if dense else 55, "opacity": 1, "clip": clip},
            x=x, y=alt.Y("y:Q", **y), color=color, shape=shape, tooltip=_tooltips(found),
        ),
    ]  # fmt: skip
    if labelled:
        _place_labels(found, height)
        mark = {"type": "text", "align": "left", "dx": 9, "fontSize": 11, "fontWeight": "bold", "aria": False}
        layers.append(
            _layer(mark, "label_y", x=x, y=alt.Y("label_y:Q", **y), text=alt.Text("label:N"), color=color)
        )
    return layers


def _bars(plan: ChartPlan, found: Points, palette: Palette, width: int) -> Layers:
    y = metric_axis(found, found.metric.header)
    color, _ = _styles(plan, found, palette, legend=bool(plan.x))
    names = list(_series(plan, found, palette))
    place: dict[str, Any]
    if plan.x:
        place = {"x": _categories(plan, found, width)}
        if plan.series:
            place["xOffset"] = alt.XOffset(
                "series:N", scale=alt.Scale(type="band", domain=names, paddingInner=0.08)
            )
    else:
        place = {"x": _band("series", names, ", ".join(plan.series), width)}
    # A bar's length means nothing on a log axis, which has no zero to start from.
    mark: dict[str, Any] = {"type": "bar", "clip": found.metric.range is not None}
    if found.metric.scale != "linear":
        mark |= {"type": "point", "filled": True, "size": 110, "opacity": 1}
    layers = [
        _layer(mark, y=alt.Y("y:Q", stack=None, **y), color=color, tooltip=_tooltips(found), **place),
        *_error_bars(found, y, color=alt.value(INK), **place),
    ]
    if len(found.categories) * max(len(names), 1) * BAR_STEP <= MAX_WIDTH:
        low, high = extent(found)
        for row in found.rows:
            row["top"] = min(max(row["top"], low, 0), high)
        lift = -4 if found.metric.scale == "linear" else -8
        text = {"type": "text", "baseline": "bottom", "dy": lift, "fontSize": 10, "color": INK, "aria": False}
        layers.append(_layer(text, y=alt.Y("top:Q", **y), text=alt.Text("text:N"), **place))
    return layers


def _heatmap(plan: ChartPlan, found: Points) -> Layers:
    metric = found.metric
    lines = [series_name(plan, line) for line in axes.split(plan.cases, plan.series)]
    place: dict[str, Any] = {
        "x": _band("x", found.categories, ", ".join(plan.x), _size(plan, found)[0], padding=0.04),
        "y": alt.Y(
            "series:N",
            title=literal(", ".join(plan.series)) or None,
            scale=alt.Scale(domain=lines, paddingInner=0.06, paddingOuter=0),
            axis=alt.Axis(labelOverlap=True),
        ),
    }
    values = [row["y"] for row in found.rows] or [1]
    low, high = metric.range or (min(values), max(values))
    log = metric.scale != "linear"
    # The bright end of the scheme is the better one.
    reverse = metric.direction == "lower"
    scale = alt.Scale(
        scheme="viridis", reverse=reverse, domain=[low, high], clamp=True, type="log" if log else "linear"
    )
    color = alt.Color(
        "y:Q",
        title=literal(metric.header),
        scale=scale,
        legend=alt.Legend(gradientLength=110, format=",.3~r"),
    )
    layers = [_layer({"type": "rect"}, color=color, tooltip=_tooltips(found), **place)]
    if len(found.categories) * len(lines) <= MAX_FIGURES and CELL_WIDTH * len(found.categories) <= MAX_WIDTH:
        for row in found.rows:
            position = _position(row["y"], low, high, log)
            brightness = 1 - position if reverse else position
            row["ink"] = "black" if brightness > 0.55 or low == high else "white"
        text = {"type": "text", "fontSize": 11, "aria": False}
        ink = alt.Fill("ink:N", scale=None)
        layers.append(_layer(text, text=alt.Text("text:N"), fill=ink, tooltip=_tooltips(found), **place))
    return layers


def _layer(mark: dict[str, Any], needs: str | None = None, **channels: Any) -> alt.Chart:
    """One layer over the shared rows, or over those that have the field `needs`."""
    chart = alt.Chart(mark=alt.MarkDef(**mark), encoding=alt.FacetedEncoding(**channels))
    if needs:
        chart.transform = [alt.FilterTransform(filter=f"isValid(datum.{needs})")]
    return chart


def _error_bars(found: Points, y: dict[str, Any], **channels: Any) -> Layers:
    if not any("low" in row for row in found.rows):
        return []
    mark = {"type": "rule", "strokeWidth": 1.2, "clip": True, "aria": False}
    return [
        _layer(mark, "low", y=alt.Y("low:Q", **y), y2=alt.Y2("high"), tooltip=_tooltips(found), **channels)
    ]


def _series(plan: ChartPlan, found: Points, palette: Palette) -> dict[str, tuple[str, str]]:
    present = {axes.key(case, plan.series) for case in plan.cases}
    drawn = {row["series"] for row in found.rows}
    named = {
        series_name(plan, line): style
        for line, style in palette.styles(plan.series).items()
        if line in present
    }
    return {name: style for name, style in named.items() if name in drawn}


def _styles(plan: ChartPlan, found: Points, palette: Palette, *, legend: bool) -> tuple[alt.Color, alt.Shape]:
    styles = _series(plan, found, palette)
    shared: dict[str, Any] = {"title": literal(", ".join(plan.series))}
    if not (legend and plan.series):
        shared["legend"] = None
    colors = alt.Scale(domain=list(styles), range=[color for color, _ in styles.values()])
    shapes = alt.Scale(domain=list(styles), range=[shape for _, shape in styles.values()])
    return alt.Color("series:N", scale=colors, **shared), alt.Shape("series:N", scale=shapes, **shared)


def _categories(plan: ChartPlan, found: Points, width: int) -> alt.X:
    return _band("x", found.categories, ", ".join(plan.x), width)


def _band(field: str, names: list[str], title: str, width: int, padding: float = 0.2) -> alt.X:
    crowded = max(map(len, names), default=0) * 6.2 > width / max(len(names), 1)
    axis = alt.Axis(
        labelAngle=-35 if crowded else 0, labelLimit=200, labelOverlap=len(names) > 50, ticks=False
    )
    scale = alt.Scale(type="band", domain=names, paddingInner=padding, paddingOuter=padding / 2)
    return alt.X(f"{field}:N", title=literal(title) or None, scale=scale, axis=axis)


def _tooltips(found: Points) -> list[alt.Tooltip]:
    tooltips, used = [], {"title", "image"}
    for field, title in found.tooltips.items():
        title = literal(title)
        # Equal titles would hide each other, and Vega shows `image` as a picture fetched from its value.
        while title in used:
            title += " "
        used.add(title)
        tooltips.append(alt.Tooltip(f"{field}:N", title=title))
    return tooltips


def _facets(plan: ChartPlan) -> dict[str, Any]:
    channels = {"row": (plan.row, alt.Row), "column": (plan.column, alt.Column)}
    return {
        field: channel(f"{field}:N", title=None, sort=alt.EncodingSortField(f"{field}_order", op="min"))
        for field, (axis, channel) in channels.items()
        if axis
    }


def _place_labels(found: Points, height: int) -> None:
    """Name each line beside its last point, moving names apart where they would overlap."""
    low, high = extent(found)
    log = found.metric.scale != "linear"
    several = len({row["metric"] for row in found.rows}) > 1
    ends = {(row.get("row"), row.get("column"), row["series"], row["metric"]): row for row in found.rows}
    stacks: dict[tuple[Any, ...], list[Row]] = {}
    for (row_name, column_name, *_), row in ends.items():
        stacks.setdefault((row_name, column_name, row["x"]), []).append(row)
    gap = LABEL_HEIGHT / height
    for stack in stacks.values():
        stack.sort(key=lambda row: row["y"])
        places: list[float] = []
        for row in stack:
            places.append(max(_position(row["y"], low, high, log), places[-1] + gap if places else 0))
        ceiling = 1.0
        for row, place in zip(reversed(stack), reversed(places), strict=True):
            place = min(place, ceiling)
            ceiling = place - gap
            row["label_y"] = low * (high / low) ** place if log else low + (high - low) * place
            row["label"] = shorten(f"{row['name']} ({row['metric']})" if several else row["name"], 40)


def _position(value: float, low: float, high: float, log: bool) -> float:
    """How far along a scale `value` lies, from 0 to 1."""
    if low == high:
        return 0.5
    value = min(max(value, low), high)
    return math.log(value / low) / math.log(high / low) if log else (value - low) / (high - low)
