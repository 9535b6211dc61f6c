"""A chart's data rows, its subtitle and the colours of its series.

Rows have fixed field names, so Vega-Lite never reads a name from a spec or a profiler as a field path.
"""

import colorsys
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from profcollect.analysis import axes
from profcollect.analysis.axes import Key
from profcollect.analysis.figures import describe_spreads, figure, method, origin, origins_by_name, spread
from profcollect.model import CaseData, RunData, Value
from profcollect.reports.chart_plans import ChartPlan
from profcollect.reports.layout import ShownMetric
from profcollect.spec.report import ReportSettings, Scale
from profcollect.text import assignments, counted, format_value, one_line

Row = dict[str, Any]
MAX_ORIGINS = 6
# Error bars are cut at this factor beyond the values. An interval from two or three noisy samples can
# span orders of magnitude, and would flatten every line.
ERROR_BAR_REACH = 2

# Okabe and Ito's palette for colour-blind readers, without the yellow, which is faint on white.
HUES = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333")
# Further series take these, and then hues that step round the colour wheel.
_MORE_HUES = ("#7b3fe4", "#8c564b", "#9aa800", "#e7298a", "#00b8b0")
_GOLDEN_TURN = 0.382
# The markers also work in a greyscale print.
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
# Each series of a `family` is lighter than the one before by SHADE, up to LIGHTEST in total.
SHADE, LIGHTEST = 0.4, 0.56

# Even in quotes, Vega reads `if` and the names that every JavaScript object has as keywords.
_KEYWORD = re.compile(
    r"if|constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)


@dataclass(frozen=True, slots=True)
class Points:
    """The data of one chart."""

    rows: list[Row]
    metric: ShownMetric
    """The y axis. Its scale and `x_scale` become linear if no value can be drawn on a log scale."""
    x_scale: Scale | None
    continuous: bool
    """Whether x is a number line, rather than categories."""
    categories: list[str]
    tooltips: dict[str, str]
    """The title of each field that a tooltip shows."""
    notes: list[str]


def points(plan: ChartPlan) -> Points:
    metric = plan.metrics[0]
    log_y = metric.scale != "linear"
    if log_y and metric.range and metric.range[0] <= 0:
        metric = replace(metric, range=None)
    continuous = plan.kind == "line" and axes.numeric(axes.values(plan.cases, plan.x[0]))
    log_x = continuous and plan.x_scale in ("log2", "log10")
    facets = filter(None, [plan.row, plan.column])
    named = list(dict.fromkeys([*facets, *plan.series, *plan.x, *plan.tooltip]))
    params = {f"p{index}": axis for index, axis in enumerate(named)}

    rows: list[Row] = []
    absent: Counter[str] = Counter()
    segment = 0
    for shared, shown, members in _series_cases(plan):
        previous = None
        for case in members:
            at = axes.key(case, plan.x)
            x = float(at[0] or 0) if continuous else axes.key_name(plan.x, at, bare=True)
            if why := _why_absent(case, shown, log_y) or (log_x and _why_off_axis(float(x), log=True)):
                absent[why] += 1
                previous = None
                continue
            # A line breaks at a missing case, and where the device or the clock changes.
            if (how := method(case, shown.name)) != previous:
                segment, previous = segment + 1, how
            values = {field: format_value(axes.coordinate(case, axis)) for field, axis in params.items()}
            place = {"x": x, "segment": segment, "origin": origin(case, shown.name)}
            mark = {"mark": plan.marks[case.id]} if case.id in plan.marks else {}
            rows.append(shared | _figures(case, shown, log_y) | values | place | mark)
    if not rows and (log_x or log_y):
        linear = tuple(replace(shown, scale="linear") for shown in plan.metrics)
        return points(replace(plan, metrics=linear, x_scale="linear"))

    spreads = {row.pop("spread_kind") for row in rows if "low" in row}
    tooltips = dict(params)
    tooltips |= {"metric": "Metric", "value": "Value"} if len(plan.metrics) > 1 else {"value": metric.label}
    if spreads:
        tooltips["spread"] = "Spread"
    if any(row["origin"] for row in rows):
        tooltips["origin"] = "Origin"
    remarks = []
    if spreads and plan.kind != "heatmap":
        remarks.append(f"Error bars: {describe_spreads(spreads)}.")
        if cut := _shorten_error_bars(rows, log_y):
            remarks.append(f"{counted(cut, 'bar')} cut short to fit.")
    if absent:
        remarks.append(f"Not drawn: {', '.join(f'{count:,} {why}' for why, count in absent.items())}.")
    if metric.range and (beyond := sum(not metric.range[0] <= row["y"] <= metric.range[1] for row in rows)):
        remarks.append(f"{counted(beyond, 'value')} outside the fixed range.")
    prefixes = {"metric": "", **{field: f"{axis}=" for field, axis in params.items()}, "name": ""}
    notes = [note for note in (*plan.notes, *_origins(rows, prefixes), " ".join(remarks)) if note]
    categories = dict.fromkeys(axes.key_name(plan.x, at, bare=True) for at in axes.split(plan.cases, plan.x))
    return Points(rows, metric, plan.x_scale, continuous, list(categories), tooltips, notes)


def series_name(plan: ChartPlan, line: axes.Key) -> str:
    return unreserved(axes.key_name(plan.series, line, bare=True))


def _series_cases(plan: ChartPlan) -> Iterator[tuple[Row, ShownMetric, list[CaseData]]]:
    """For each panel, series and metric: the fields that its rows share, and its cases along x."""
    order = {place: index for index, place in enumerate(axes.split(plan.cases, plan.x))}
    for place, facet in _facets(plan):
        for line, members in axes.split(facet, plan.series).items():
            members.sort(key=lambda case: order[axes.key(case, plan.x)])
            names = {"series": series_name(plan, line), "name": axes.key_name(plan.series, line)}
            for shown in plan.metrics:
                yield place | names | {"metric": shown.label}, shown, members


def _facets(plan: ChartPlan) -> list[tuple[Row, list[CaseData]]]:
    """Each panel's cases, with the fields that name and order the panel."""
    facets = {field: axis for field, axis in (("row", plan.row), ("column", plan.column)) if axis}
    ranks = {
        axis: {value: rank for rank, (value,) in enumerate(axes.split(plan.cases, [axis]))}
        for axis in facets.values()
    }
    panels = []
    for found, members in axes.split(plan.cases, list(facets.values())).items():
        place: Row = {}
        for (field, axis), value in zip(facets.items(), found, strict=True):
            place[field] = assignments({axis: value}) or one_line(f"no {axis}")
            place[f"{field}_order"] = ranks[axis][value]
        panels.append((place, members))
    return panels


def _figures(case: CaseData, metric: ShownMetric, log: bool) -> Row:
    value, unit = figure(case, metric.name) or 0, metric.unit
    # As a float, since the renderer refuses an integer of more than 64 bits.
    row: Row = {"y": float(unit.convert(value)), "text": unit.format(value), "value": unit.quantity(value)}
    row["top"], row["spread"] = row["y"], "none"
    if (found := spread(case, metric.name)) and found.low < found.high:
        row["spread_kind"] = found.kind
        # A bar that reaches zero has no end on a log axis; its upper half is still drawn.
        row["low"] = float(unit.convert(value if log and found.low <= 0 else found.low))
        row["high"] = float(unit.convert(found.high))
        row["top"] = max(row["y"], row["high"])
        row["from"], row["to"] = float(unit.convert(found.low)), row["high"]  # the drawn ends may be cut
        row["spread"] = f"{unit.format(found.low)} to {unit.quantity(found.high)} ({found.kind})"
    return row


def _shorten_error_bars(rows: list[Row], log: bool) -> int:
    """Cuts overlong error bars and returns how many. Their tooltips keep the true ends."""
    ceiling = ERROR_BAR_REACH * max(abs(row["y"]) for row in rows) or math.inf
    floor = min(row["y"] for row in rows) / ERROR_BAR_REACH if log else -ceiling
    long = [row for row in rows if "low" in row and not floor <= row["low"] <= row["high"] <= ceiling]
    for row in long:
        row["low"], row["high"] = max(row["low"], floor), min(row["high"], ceiling)
        row["top"] = max(row["y"], row["high"])
    return len(long)


def _why_absent(case: CaseData, metric: ShownMetric, log: bool) -> str:
    if case.status != "ok":
        return case.status
    value = figure(case, metric.name)
    return "not measured" if value is None else _why_off_axis(value, log=log)


def _why_off_axis(value: float, *, log: bool) -> str:
    if log and value <= 0:
        return "at or below zero on a log axis"
    is_extreme = abs(value) >= axes.LARGEST_DRAWN or (log and value <= 1 / axes.LARGEST_DRAWN)
    return "too large or small to draw" if is_extreme else ""


def _origins(rows: list[Row], fields: dict[str, str]) -> list[str]:
    """Subtitle lines that give the points' origins, by the first of `fields` that determines the origin."""
    origins = list(dict.fromkeys(row["origin"] for row in rows))
    if len(origins) < 2:
        return origins
    namings = [[(f"{prefix}{row[field]}", row["origin"]) for row in rows] for field, prefix in fields.items()]
    lines = next(filter(None, map(origins_by_name, namings)), None)
    lines = lines or ["Points differ in origin:", *(source or "device not recorded" for source in origins)]
    return lines if len(lines) <= MAX_ORIGINS else [*lines[:MAX_ORIGINS], "and more: see the tooltips"]


class Style(NamedTuple):
    color: str
    shape: str


class Palette:
    """A colour and a marker for each series, the same in every chart of a run.

    They are assigned over all the cases, even skipped ones, so a filter or a missing back end changes none.
    """

    def __init__(self, data: RunData, settings: ReportSettings) -> None:
        self._cases = data.cases
        self._family = settings.family or data.run_axis
        self._colors = settings.colors
        self._known: dict[tuple[str, ...], dict[Key, Style]] = {}

    def styles(self, series: Sequence[str]) -> dict[Key, Style]:
        """Every series of the run on these axes, in legend order."""
        if tuple(series) not in self._known:
            self._known[tuple(series)] = self._assign(series)
        return self._known[tuple(series)]

    def _assign(self, series: Sequence[str]) -> dict[Key, Style]:
        lines = axes.split(self._cases, series)
        families: dict[tuple[Value | None, Key], list[Key]] = {}
        for line, cases in lines.items():
            own = axes.values(cases, self._family) if self._family else []
            # A series that spans several families, or has none, gets a hue of its own.
            families.setdefault((own[0], ()) if len(own) == 1 else (None, line), []).append(line)
        styles = {}
        for index, ((family, _), members) in enumerate(families.items()):
            hue = self._colors.get(format_value(family), _hue(index))
            for position, line in enumerate(members):
                shade = _lighten(hue, position * min(SHADE, LIGHTEST / max(len(members) - 1, 1)))
                color = self._colors.get(axes.key_name(series, line, bare=True), shade)
                marker = index if family is None else position + index // len(HUES)
                styles[line] = Style(color, SHAPES[marker % len(SHAPES)])
        return styles


def _hue(index: int) -> str:
    if index < len(named := (*HUES, *_MORE_HUES)):
        return named[index]
    channels = colorsys.hls_to_rgb(index * _GOLDEN_TURN % 1, 0.35 + 0.1 * (index % 3), 0.6)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _lighten(color: str, amount: float) -> str:
    channels = (int(color[start : start + 2], 16) for start in (1, 3, 5))
    return "#" + "".join(f"{round(channel + (255 - channel) * amount):02x}" for channel in channels)


def literal(text: str) -> str:
    """Makes text safe for an axis or legend title, which Vega-Lite pastes into an expression.

    A backslash would start an escape there, so it is replaced by a character that looks the same.
    """
    return unreserved(one_line(text).replace("\\", "\u2216"))


def wrapped(lines: Iterable[str], length: int) -> list[str]:
    """Wraps the lines of a chart's title, which Vega does not do."""
    return [unreserved(part) for line in lines for part in textwrap.wrap(one_line(line), length)]


def unreserved(text: str) -> str:
    return f"{text} " if _KEYWORD.fullmatch(text) else text
