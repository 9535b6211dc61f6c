"""Axes: their scales, ticks and titles."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import altair as alt

from profcollect.reports.charts.points import Points, Row
from profcollect.reports.charts.titles import literal
from profcollect.spec.report import Scale

_BASES = {"log2": 2, "log10": 10}
MAX_TICKS = 12
# Vega's own format turns 1e-7 into 0.0000001, and rounds it to 0 on a log axis.
_NUMBER_LABEL = (
    "datum.value == 0 ? '0' : "
    "format(datum.value, abs(datum.value) < 1e-3 || abs(datum.value) >= 1e7 ? '.6~e' : ',.10~r')"
)
_POWER_LABEL = "'2^' + round(log(datum.value) / LN2)"


def suggest_scale(sizes: Sequence[float]) -> Scale:
    """Logarithmic where the sizes grow by factors, rather than by steps."""
    if len(sizes) < 3 or sizes[0] <= 0:
        return "linear"
    steps = [high - low for low, high in pairwise(sizes)]
    if math.isclose(min(steps), max(steps)):
        return "linear"
    if all(math.log2(size).is_integer() for size in sizes):
        return "log2"
    return "log10" if sizes[-1] / sizes[0] >= 100 else "linear"


def size_axis(rows: list[Row], title: str, scale: Scale | None) -> alt.X:
    """A number line with its ticks at the sizes that were measured, where they are few."""
    sizes = sorted({row["x"] for row in rows})
    scale = scale or suggest_scale(sizes)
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


def extent(found: Points) -> tuple[float, float]:
    """What the y axis has to cover: the fixed range, else the data and, if it is linear, zero."""
    metric = found.metric
    if metric.range:
        return metric.range
    values = [row[field] for row in found.rows for field in ("y", "low", "high") if field in row] or [1.0]
    low, high = min(values), max(values)
    if metric.scale != "linear":
        return low / 1.25, high * 1.25
    # Head room keeps the highest marker and its label inside.
    return min(low * 1.06, 0), max(high * 1.06, 0) or float(low == 0)


def metric_axis(found: Points, title: str) -> dict[str, Any]:
    """The options of a y channel. Every layer gets them, or an error bar's would replace the title."""
    metric, (low, high) = found.metric, extent(found)
    if metric.scale == "linear":
        scale = alt.Scale(domain=[low, high], nice=metric.range is None)
        axis = alt.Axis(labelExpr=_NUMBER_LABEL, tickCount=5)
    else:
        scale = alt.Scale(type="log", base=_BASES[metric.scale], domain=[low, high], nice=False)
        axis = alt.Axis(labelExpr=_NUMBER_LABEL, values=_log_ticks(low, high, metric.scale))
    return {"title": literal(title), "scale": scale, "axis": axis}


def _log_ticks(low: float, high: float, scale: Scale) -> list[float]:
    """Powers of the base, with steps between them where those are few."""
    base = _BASES[scale]
    exponents = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)
    for steps in ((1,), (1, 2, 5), range(1, 10)) if base == 10 else ((1,), (1, 1.25, 1.5, 1.75)):
        ticks = [step * float(base) ** exponent for exponent in exponents for step in steps]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) >= 3:
            break
    return ticks[:: math.ceil(len(ticks) / MAX_TICKS) or 1] or [low, high]
