"""Draws line charts, bar charts and heat maps with Altair, and turns charts into files."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from profcollect.analysis import axes
from profcollect.reports.chart_data import Palette, Points, Row, literal, points, series_name, wrapped
from profcollect.reports.chart_plans import ChartPlan
from profcollect.reports.renderer import render
from profcollect.reports.roofline import RooflinePlan
from profcollect.spec.report import Scale
from profcollect.text import shorten

WIDTH, HEIGHT = 410, 240
INK, MUTED, GRID, STEP = "#1f2328", "#59636e", "#e6e8eb", "#d55e00"
_TEXT = {
    "labelColor": INK,
    "labelFontSize": 11,
    "titleColor": INK,
    "titleFontSize": 12,
    "titleFontWeight": 400,
}
THEME = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "padding": 12,
    "view": {"stroke": None},
    "axis": _TEXT | {"gridColor": GRID, "domainColor": MUTED, "tickColor": MUTED, "titlePadding": 8},
    "axisY": {"domain": False, "ticks": False, "labelPadding": 6},
    "legend": _TEXT | {"labelLimit": 260, "titleLimit": 260, "symbolLimit": 42},
    "header": {"labelColor": INK, "labelFontSize": 12},
    "title": {
        "anchor": "start", "color": INK, "fontSize": 14, "offset": 12,
        "subtitleColor": MUTED, "subtitleFontSize": 11, "subtitlePadding": 5, "subtitleLineHeight": 14,
    },
}  # fmt: skip

Chart = alt.LayerChart | alt.FacetChart
Layers = list[alt.Chart]

PANEL_WIDTH, PANEL_HEIGHT = 280, 180
MAX_WIDTH = 900
LABEL_HEIGHT = 13
BAR_STEP = 30
DODGE_STEP, DODGE_WIDTH = 3, 24
CELL_WIDTH, CELL_HEIGHT = 54, 32
# Widths in pixels: of one character of a subtitle, and of the axis and the legend together.
CHARACTER, MARGINS = 6, 110
# Beyond these, markers merge into a band and figures no longer fit their bars or cells.
MAX_MARKERS = 40
MAX_FIGURES = 200

_DASHES = [[1, 0], [6, 3], [2, 2], [8, 3, 2, 3]]

_BASES = {"log2": 2, "log10": 10}
MAX_TICKS = 12
# Vega's own format turns 1e-7 into 0.0000001, and rounds it to 0 on a log axis.
_NUMBER_LABEL = (
    "datum.value == 0 ? '0' : "
    "format(datum.value, abs(datum.value) < 1e-3 || abs(datum.value) >= 1e7 ? '.6~e' : ',.10~r')"
)
_POWER_LABEL = "'2^' + round(log(datum.value) / LN2)"

VegaLite = dict[str, Any]

VEGA_LITE_VERSION = ".".join(alt.SCHEMA_VERSION.removeprefix("v").split(".")[:2])
# Sharp in print at the width of a paper's column.
PNG_SCALE = 3


def draw(plan: ChartPlan | RooflinePlan, palette: Palette) -> Chart:
    if isinstance(plan, RooflinePlan):
        from profcollect.reports.roofline_chart import draw_roofline

        return draw_roofline(plan, palette)
    data = points(plan)
    width, height = _plot_size(plan, data)
    # Altair checks each object against the schema as it is made, and the whole chart again when saved.
    with debug_mode(False):
        if plan.kind == "heatmap":
            layers = _heatmap(plan, data, width)
        elif plan.kind == "bar":
            layers = _bars(plan, data, palette, width)
        else:
            layers = _lines(plan, data, palette, height)
        layered = alt.LayerChart(data=alt.InlineData(values=data.rows), width=width, height=height)
        # The constructor would copy each layer twice, which is slow.
        layered.layer = [*layers]
        facets = _facets(plan)
        chart: Chart = layered.facet(**facets) if facets else layered
        across = len({row.get("column") for row in data.rows}) or 1
        room = max(width * across + MARGINS, WIDTH) // CHARACTER
        subtitle = wrapped(data.notes, room) or alt.Undefined
        chart.title = alt.Title(wrapped([plan.title], room * 3 // 4), subtitle=subtitle)
        chart.config = THEME
        chart.usermeta = page_data(data.rows, _columns(data))
    return chart


def page_data(rows: list[Row], columns: Mapping[str, str]) -> dict[str, Any]:
    """What the page needs: the series that a legend can choose, and the columns of a download."""
    return {"series": list(dict.fromkeys(row["series"] for row in rows)), "columns": dict(columns)}


def _columns(data: Points) -> dict[str, str]:
    names = {field: title for field, title in data.tooltips.items() if field not in ("value", "spread")}
    return names | {"y": data.metric.unit.header(data.tooltips["value"]), "from": "Low", "to": "High"}


def _plot_size(plan: ChartPlan, data: Points) -> tuple[int, int]:
    width, height = (PANEL_WIDTH, PANEL_HEIGHT) if plan.row or plan.column else (WIDTH, HEIGHT)
    if plan.kind == "heatmap":
        lines = len({axes.key(case, plan.series) for case in plan.cases})
        return min(CELL_WIDTH * len(data.categories), MAX_WIDTH), min(CELL_HEIGHT * lines, MAX_WIDTH)
    if plan.kind == "bar":
        slots = len(data.categories) * (len({row["series"] for row in data.rows}) + 0.5)
        width = min(max(round(slots * BAR_STEP), min(width, round(slots * 2 * BAR_STEP))), MAX_WIDTH)
    return width, height


def _lines(plan: ChartPlan, data: Points, palette: Palette, height: int) -> Layers:
    if data.continuous:
        x = _size_axis(data.rows, plan.x[0], data.x_scale)
    else:
        x = _band("x", data.categories, plan.x, WIDTH)
    several = len(plan.metrics) > 1
    y = _metric_axis(data, data.metric.unit.header(", ".join(metric.label for metric in plan.metrics)))
    low, high = _extent(data)
    clip = any(not low <= row["y"] <= high for row in data.rows)
    labelled = plan.labels and bool(plan.series)
    color, shape = _styles(plan, data, palette, legend=not labelled)
    dash: dict[str, Any] = {}
    if several:
        scale = alt.Scale(domain=[metric.label for metric in plan.metrics], range=_DASHES)
        legend = alt.Legend(symbolType="stroke", symbolStrokeColor=INK, symbolSize=400)
        dash["strokeDash"] = alt.StrokeDash(
            "metric:N", scale=scale, title=None, legend=None if labelled else legend
        )
    dense = len(data.categories) > MAX_MARKERS
    dodge = {} if dense else _dodge(data)
    layers = [
        _layer(
            {"type": "line", "strokeWidth": 2, "clip": clip, "aria": False, **dodge},
            x=x, y=alt.Y("y:Q", **y), color=color, detail=alt.Detail("segment:N"), **dash,
        ),
        *_error_bars(data, y, dodge, x=x, color=color),
        _layer(
            {"type": "point", "filled": True, "size": 8 if dense else 55, "opacity": 1, "clip": clip} | dodge,
            x=x, y=alt.Y("y:Q", **y), color=color, shape=shape, tooltip=_tooltips(data),
        ),
    ]  # fmt: skip
    if plan.marks:
        ring = {"type": "point", "size": 300, "strokeWidth": 2, "color": STEP, "opacity": 1, "aria": False}
        text = {"type": "text", "align": "right", "dx": -13, "dy": -8, "fontWeight": "bold", "color": STEP}
        layers += [
            _layer(ring, "mark", x=x, y=alt.Y("y:Q", **y)),
            _layer(text, "mark", x=x, y=alt.Y("y:Q", **y), text=alt.Text("mark:N")),
        ]
    if labelled:
        _place_labels(data, height)
        mark = {"type": "text", "align": "left", "dx": 9, "fontSize": 11, "fontWeight": "bold", "aria": False}
        layers.append(
            _layer(mark, "label_y", x=x, y=alt.Y("label_y:Q", **y), text=alt.Text("label:N"), color=color)
        )
    return layers


def _bars(plan: ChartPlan, data: Points, palette: Palette, width: int) -> Layers:
    y = _metric_axis(data, data.metric.header)
    color, _ = _styles(plan, data, palette, legend=bool(plan.x))
    names = list(_series(plan, data, palette))
    place: dict[str, Any]
    if plan.x:
        place = {"x": _band("x", data.categories, plan.x, width)}
        if plan.series:
            place["xOffset"] = alt.XOffset(
                "series:N", scale=alt.Scale(type="band", domain=names, paddingInner=0.08)
            )
    else:
        place = {"x": _band("series", names, plan.series, width)}
    # A bar's length means nothing on a log axis, which has no zero to start from.
    mark: dict[str, Any] = {"type": "bar", "clip": data.metric.range is not None}
    if data.metric.scale != "linear":
        mark |= {"type": "point", "filled": True, "size": 110, "opacity": 1}
    layers = [
        _layer(mark, y=alt.Y("y:Q", stack=None, **y), color=color, tooltip=_tooltips(data), **place),
        *_error_bars(data, y, {}, color=alt.value(INK), **place),
    ]
    if len(data.categories) * max(len(names), 1) * BAR_STEP <= MAX_WIDTH:
        low, high = _extent(data)
        for row in data.rows:
            row["top"] = min(max(row["top"], low, 0), high)
        lift = -4 if data.metric.scale == "linear" else -8
        text = {"type": "text", "baseline": "bottom", "dy": lift, "fontSize": 10, "color": INK, "aria": False}
        layers.append(_layer(text, y=alt.Y("top:Q", **y), text=alt.Text("text:N"), **place))
    return layers


def _heatmap(plan: ChartPlan, data: Points, width: int) -> Layers:
    metric = data.metric
    lines = [series_name(plan, line) for line in axes.split(plan.cases, plan.series)]
    place: dict[str, Any] = {
        "x": _band("x", data.categories, plan.x, width, padding=0.04),
        "y": alt.Y(
            "series:N",
            title=literal(", ".join(plan.series)) or None,
            scale=alt.Scale(domain=lines, paddingInner=0.06, paddingOuter=0),
            axis=alt.Axis(labelOverlap=True),
        ),
    }
    values = [row["y"] for row in data.rows] or [1]
    low, high = metric.range or (min(values), max(values))
    log = metric.scale != "linear"
    # The bright end of the scheme is the better one.
    reverse = metric.direction == "lower"
    scale = alt.Scale(
        scheme="viridis", reverse=reverse, domain=[low, high], clamp=True, type="log" if log else "linear"
    )
    legend = alt.Legend(gradientLength=110, format=",.3~r")
    color = alt.Color("y:Q", title=literal(metric.header), scale=scale, legend=legend)
    layers = [_layer({"type": "rect"}, color=color, tooltip=_tooltips(data), **place)]
    if len(data.categories) * len(lines) <= MAX_FIGURES and CELL_WIDTH * len(data.categories) <= MAX_WIDTH:
        for row in data.rows:
            position = _position(row["y"], low, high, log)
            brightness = 1 - position if reverse else position
            row["ink"] = "black" if brightness > 0.55 or low == high else "white"
        text = {"type": "text", "fontSize": 11, "aria": False}
        ink = alt.Fill("ink:N", scale=None)
        layers.append(_layer(text, text=alt.Text("text:N"), fill=ink, tooltip=_tooltips(data), **place))
    return layers


def _layer(mark: dict[str, Any], needs: str | None = None, **channels: Any) -> alt.Chart:
    """One layer over the shared rows, or over those that have the field `needs`."""
    chart = alt.Chart(mark=alt.MarkDef(**mark), encoding=alt.FacetedEncoding(**channels))
    if needs:
        chart.transform = [alt.FilterTransform(filter=f"isValid(datum.{needs})")]
    return chart


def _dodge(data: Points) -> dict[str, Any]:
    """Mark options that move each series a few pixels sideways, so that error bars do not overlap."""
    names = {name: place for place, name in enumerate(dict.fromkeys(row["series"] for row in data.rows))}
    if len(names) < 2 or not any("low" in row for row in data.rows):
        return {}
    step = min(DODGE_STEP, DODGE_WIDTH / (len(names) - 1))
    for row in data.rows:
        row["dodge"] = round(step * (names[row["series"]] - (len(names) - 1) / 2), 2)
    return {"xOffset": alt.ExprRef("datum.dodge")}


def _error_bars(data: Points, y: dict[str, Any], options: dict[str, Any], **channels: Any) -> Layers:
    if not any("low" in row for row in data.rows):
        return []
    mark = {"type": "rule", "strokeWidth": 1.2, "clip": True, "aria": False, **options}
    return [
        _layer(mark, "low", y=alt.Y("low:Q", **y), y2=alt.Y2("high"), tooltip=_tooltips(data), **channels)
    ]


def _series(plan: ChartPlan, data: Points, palette: Palette) -> dict[str, tuple[str, str]]:
    """The colour and the marker of each series that has a point in this chart."""
    present = {axes.key(case, plan.series) for case in plan.cases}
    drawn = {row["series"] for row in data.rows}
    styles = palette.styles(plan.series)
    named = {series_name(plan, line): style for line, style in styles.items() if line in present}
    return {name: style for name, style in named.items() if name in drawn}


def _styles(plan: ChartPlan, data: Points, palette: Palette, *, legend: bool) -> tuple[alt.Color, alt.Shape]:
    styles = _series(plan, data, palette)
    shared: dict[str, Any] = {"title": literal(", ".join(plan.series))}
    if not (legend and plan.series):
        shared["legend"] = None
    colors = scale_of({name: color for name, (color, _) in styles.items()})
    shapes = scale_of({name: shape for name, (_, shape) in styles.items()})
    return alt.Color("series:N", scale=colors, **shared), alt.Shape("series:N", scale=shapes, **shared)


def _band(field: str, names: list[str], title: Sequence[str], width: int, padding: float = 0.2) -> alt.X:
    """An x axis of categories. Its labels are tilted if they would overlap."""
    crowded = max(map(len, names), default=0) * 6.2 > width / max(len(names), 1)
    axis = alt.Axis(
        labelAngle=-35 if crowded else 0, labelLimit=200, labelOverlap=len(names) > 50, ticks=False
    )
    scale = alt.Scale(type="band", domain=names, paddingInner=padding, paddingOuter=padding / 2)
    return alt.X(f"{field}:N", title=literal(", ".join(title)) or None, scale=scale, axis=axis)


def _tooltips(data: Points) -> list[alt.Tooltip]:
    tooltips, used = [], {"title", "image"}
    for field, title in data.tooltips.items():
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


def _place_labels(data: Points, height: int) -> None:
    """Name each line beside its last point, moving names apart where they would overlap."""
    low, high = _extent(data)
    log = data.metric.scale != "linear"
    several = len({row["metric"] for row in data.rows}) > 1
    ends = {(row.get("row"), row.get("column"), row["series"], row["metric"]): row for row in data.rows}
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


def _suggest_scale(sizes: Sequence[float]) -> Scale:
    """Logarithmic where the sizes grow by factors, rather than by steps."""
    if len(sizes) < 3 or sizes[0] <= 0:
        return "linear"
    steps = [high - low for low, high in pairwise(sizes)]
    if math.isclose(min(steps), max(steps)):
        return "linear"
    if all(math.log2(size).is_integer() for size in sizes):
        return "log2"
    return "log10" if sizes[-1] / sizes[0] >= 100 else "linear"


def _size_axis(rows: list[Row], title: str, scale: Scale | None) -> alt.X:
    """A numeric x axis. If there are few sizes, its ticks are at the sizes measured."""
    sizes = sorted({row["x"] for row in rows})
    scale = scale or _suggest_scale(sizes)
    axis: dict[str, Any] = {"labelExpr": _NUMBER_LABEL, "labelOverlap": "greedy", "labelSeparation": 6}
    powers = scale == "log2" and all(math.log2(size).is_integer() for size in sizes)
    if powers and sizes and sizes[-1] > 2**16:
        axis["labelExpr"] = _POWER_LABEL
    if len(sizes) <= MAX_TICKS or powers:
        axis["values"] = sizes
    elif scale != "linear":
        axis["values"] = _log_ticks(sizes[0], sizes[-1], scale)
    spacing: dict[str, Any] = {"nice": False, "padding": 14}
    spacing |= {"zero": False} if scale == "linear" else {"type": "log", "base": _BASES[scale]}
    return alt.X("x:Q", title=literal(title), scale=alt.Scale(**spacing), axis=alt.Axis(grid=False, **axis))


def _extent(data: Points) -> tuple[float, float]:
    """What the y axis has to cover: the fixed range, else the data and, if it is linear, zero."""
    metric = data.metric
    if metric.range:
        return metric.range
    values = [row[field] for row in data.rows for field in ("y", "low", "high") if field in row] or [1.0]
    low, high = min(values), max(values)
    if metric.scale != "linear":
        return low / 1.25, high * 1.25
    # Head room keeps the highest marker and its label inside.
    return min(low * 1.06, 0), max(high * 1.06, 0) or float(low == 0)


def _metric_axis(data: Points, title: str) -> dict[str, Any]:
    """The options of a y channel. Every layer gets them, or an error bar's would replace the title."""
    metric, (low, high) = data.metric, _extent(data)
    if metric.scale == "linear":
        scale = alt.Scale(domain=[low, high], nice=metric.range is None)
        axis = alt.Axis(labelExpr=_NUMBER_LABEL, tickCount=5)
    else:
        scale = alt.Scale(type="log", base=_BASES[metric.scale], domain=[low, high], nice=False)
        axis = alt.Axis(labelExpr=_NUMBER_LABEL, values=_log_ticks(low, high, metric.scale))
    return {"title": literal(title), "scale": scale, "axis": axis}


def _log_ticks(low: float, high: float, scale: Scale) -> list[float]:
    """Ticks at the powers of the base, and between them if that gives fewer than three."""
    base = _BASES[scale]
    exponents = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)
    for steps in ((1,), (1, 2, 5), range(1, 10)) if base == 10 else ((1,), (1, 1.25, 1.5, 1.75)):
        ticks = [step * float(base) ** exponent for exponent in exponents for step in steps]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) >= 3:
            break
    return ticks[:: math.ceil(len(ticks) / MAX_TICKS) or 1] or [low, high]


def chart_of(rows: list[dict[str, Any]]) -> alt.Chart:
    return alt.Chart(alt.InlineData(values=rows))


def scale_of(styles: Mapping[str, str]) -> alt.Scale:
    """A scale that gives each name its colour or shape."""
    return alt.Scale(domain=list(styles), range=list(styles.values()))


def chart_files(charts: Mapping[str, VegaLite], kinds: Sequence[str]) -> tuple[dict[str, bytes], str]:
    """Renders charts as svg, png or json. Returns the files by name, and the reason if any is missing."""
    # A chart holds its own data, so the renderer may fetch nothing.
    options: dict[str, Any] = {"vl_version": VEGA_LITE_VERSION, "allowed_base_urls": []}
    images = {"svg": options, "png": options | {"scale": PNG_SCALE}}
    calls = {
        f"{name}.{kind}": (f"vegalite_to_{kind}", {"vl_spec": chart, **images[kind]})
        for kind in kinds
        if kind in images
        for name, chart in charts.items()
    }
    contents, failure = render(list(calls.values()))
    files = {name: content for name, content in zip(calls, contents, strict=True) if content}
    if "json" in kinds:
        files |= {f"{name}.vl.json": json.dumps(chart, indent=1).encode() for name, chart in charts.items()}
    return files, failure
