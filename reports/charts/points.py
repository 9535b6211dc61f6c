"""A chart's data rows, and what its subtitle has to admit about them.

Rows have fixed field names, so no name from a spec or a profiler is ever read as a Vega-Lite field path.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from profcollect.analysis import axes
from profcollect.analysis.figures import describe_spreads, figure, method, origin, origins_by_name, spread
from profcollect.model import CaseData
from profcollect.reports.charts.plan import ChartPlan
from profcollect.reports.charts.titles import unreserved
from profcollect.reports.metrics import Shown
from profcollect.spec.report import Scale
from profcollect.text import assignments, counted, format_value, one_line

Row = dict[str, Any]
MAX_ORIGINS = 6
# An interval from two or three noisy samples can span decades, and would flatten every line.
ERROR_BAR_REACH = 2


@dataclass(frozen=True, slots=True)
class Points:
    rows: list[Row]
    metric: Shown
    """The y axis. It and `x_scale` are the plan's, or linear where a log scale could show nothing."""
    x_scale: Scale | None
    continuous: bool
    """Whether x is a number line, rather than categories."""
    categories: list[str]
    tooltips: dict[str, str]
    """Field to title."""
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
    for shared, shown, members in _lines(plan):
        previous = None
        for case in members:
            at = axes.key(case, plan.x)
            x = float(at[0] or 0) if continuous else axes.key_name(plan.x, at, bare=True)
            if why := _why_absent(case, shown, log_y) or (log_x and _why_off_axis(float(x), log=True)):
                absent[why] += 1
                previous = None
                continue
            # A line breaks at a hole and where the method changes: nothing is known between.
            if (how := method(case, shown.name)) != previous:
                segment, previous = segment + 1, how
            values = {field: format_value(axes.coordinate(case, axis)) for field, axis in params.items()}
            place = {"x": x, "segment": segment, "origin": origin(case, shown.name)}
            rows.append(shared | _figures(case, shown, log_y) | values | place)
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


def _lines(plan: ChartPlan) -> Iterator[tuple[Row, Shown, list[CaseData]]]:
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


def _figures(case: CaseData, metric: Shown, log: bool) -> Row:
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
        row["spread"] = f"{unit.format(found.low)} to {unit.quantity(found.high)} ({found.kind})"
    return row


def _shorten_error_bars(rows: list[Row], log: bool) -> int:
    """Keep them within reach of the values, and return how many were cut. Tooltips keep the true ends."""
    ceiling = ERROR_BAR_REACH * max(abs(row["y"]) for row in rows) or math.inf
    floor = min(row["y"] for row in rows) / ERROR_BAR_REACH if log else -ceiling
    long = [row for row in rows if "low" in row and not floor <= row["low"] <= row["high"] <= ceiling]
    for row in long:
        row["low"], row["high"] = max(row["low"], floor), min(row["high"], ceiling)
        row["top"] = max(row["y"], row["high"])
    return len(long)


def _why_absent(case: CaseData, metric: Shown, log: bool) -> str:
    if case.status != "ok":
        return case.status
    value = figure(case, metric.name)
    return "not measured" if value is None else _why_off_axis(value, log=log)


def _why_off_axis(value: float, *, log: bool) -> str:
    if log and value <= 0:
        return "at or below zero on a log axis"
    is_extreme = abs(value) >= axes.LARGEST_DRAWN or (log and value <= 1 / axes.LARGEST_DRAWN)
    return "beyond any axis" if is_extreme else ""


def _origins(rows: list[Row], fields: dict[str, str]) -> list[str]:
    """One origin is simply named; of several, each with the first of `fields` that settles it."""
    origins = list(dict.fromkeys(row["origin"] for row in rows))
    if len(origins) < 2:
        return origins
    namings = [[(f"{prefix}{row[field]}", row["origin"]) for row in rows] for field, prefix in fields.items()]
    lines = next(filter(None, map(origins_by_name, namings)), None)
    lines = lines or ["Points differ in origin:", *(source or "device not recorded" for source in origins)]
    return lines if len(lines) <= MAX_ORIGINS else [*lines[:MAX_ORIGINS], "and more: see the tooltips"]
