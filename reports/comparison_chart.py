"""The chart of `compare --chart`: each case's change and its interval, around a line at no change."""

import math
from typing import Any

import altair as alt

from profcollect.analysis.comparison import Comparison, most_telling
from profcollect.analysis.verdicts import VERDICTS
from profcollect.quantities import format_change
from profcollect.reports.chart_data import literal, wrapped
from profcollect.reports.chart_drawing import GRID, MUTED, THEME, WIDTH, chart_of, scale_of
from profcollect.reports.comparison import origins, title, verdict_counts
from profcollect.text import shorten

MAX_CASES = 60
ROW_HEIGHT = 18
_NAME_LENGTH = 60
# Intervals are cut at this factor beyond the changes, so that one noisy case does not flatten the others.
_REACH = 3.0
_STYLES = {
    "slower": ("#d55e00", "triangle-right"),
    "worse": ("#d55e00", "triangle-right"),
    "faster": ("#009e73", "triangle-left"),
    "better": ("#009e73", "triangle-left"),
    "cannot tell": ("#8c959f", "diamond"),
    "same": ("#0072b2", "circle"),
}
_FACTORS = (1.01, 1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 100, 1000)


def draw_comparison(comparison: Comparison) -> alt.LayerChart | None:
    """The axis is logarithmic, so that 2x and 0.5x are equally far from 1. None if no case has a ratio."""
    drawable = [pair for pair in comparison.pairs if pair.change is not None and -1 < pair.change < math.inf]
    if not (pairs := most_telling(drawable, MAX_CASES)):
        return None
    band = [max(1 - comparison.tolerance, 1 / _REACH), 1 + comparison.tolerance]
    ratios = [1 + (pair.change or 0) for pair in pairs] + band
    ends = [1 + end for pair in pairs for end in pair.interval or ()] + ratios
    low, high = max(min(ends), min(ratios) / _REACH), min(max(ends), max(ratios) * _REACH)
    room = max((high / low) ** 0.04, 1.001)
    low, high = low / room, high * room
    names = [shorten(pair.name, _NAME_LENGTH) for pair in pairs]
    if len(set(names)) < len(names):
        names = [pair.name for pair in pairs]
    rows: list[dict[str, Any]] = []
    for pair, name in zip(pairs, names, strict=True):
        change = pair.change or 0
        left, right = pair.interval or (change, change)
        rows.append({
            "name": name, "case": pair.name, "verdict": pair.verdict, "change": format_change(change),
            "x": 1 + change, "left": max(1 + left, low), "right": min(1 + right, high),
        })  # fmt: skip
    labels = ", ".join(dict.fromkeys(pair.metric.label for pair in comparison.pairs))
    across: dict[str, Any] = {
        "title": literal(f"{labels or 'Time'}, new over base"),
        "scale": alt.Scale(type="log", domain=[low, high], nice=False),
        "axis": alt.Axis(values=_ticks(low, high), labelExpr="format(datum.value, '.3~g') + 'x'"),
    }
    y = alt.Y("name:N", title=None, scale=alt.Scale(domain=names), axis=alt.Axis(labelLimit=400))
    present: list[str] = [verdict for verdict in VERDICTS if any(pair.verdict == verdict for pair in pairs)]
    color = alt.Color("verdict:N", title=None, scale=scale_of({name: _STYLES[name][0] for name in present}))
    shape = alt.Shape("verdict:N", title=None, scale=scale_of({name: _STYLES[name][1] for name in present}))
    cases = chart_of(rows)
    guide = chart_of([{"left": band[0], "x": 1, "right": band[1]}])
    span = alt.X("left:Q", **across), alt.X2("right")
    chart = alt.layer(
        guide.mark_rect(color=GRID, opacity=0.7, aria=False).encode(*span),
        guide.mark_rule(color=MUTED, aria=False).encode(alt.X("x:Q", **across)),
        cases.mark_rule(strokeWidth=1.5, aria=False).encode(*span, y, color),
        cases.mark_point(filled=True, size=70, opacity=1).encode(
            alt.X("x:Q", **across), y, color, shape, tooltip=["case:N", "verdict:N", "change:N"]
        ),
    )
    notes = [
        verdict_counts(comparison)
        + (f"; {len(pairs):,} are drawn" if len(pairs) < len(comparison.pairs) else ""),
        origins(pairs),
        f"Lines are 95% intervals; the band is ±{100 * comparison.tolerance:g}%",
    ]
    heading = alt.Title(wrapped([title(comparison)], WIDTH // 5), subtitle=wrapped(notes, WIDTH // 4))
    height = ROW_HEIGHT * max(len(pairs), 2)
    return alt.LayerChart(layer=chart.layer, width=WIDTH, height=height, title=heading, config=THEME)


def _ticks(low: float, high: float) -> list[float]:
    """Round factors on either side of 1, no two closer than a tenth of the axis."""
    gap, ticks = (high / low) ** 0.1, [1.0]
    for side in (_FACTORS, (0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.2, 0.1, 0.01, 0.001)):
        last = 1.0
        for tick in side:
            if low <= tick <= high and max(tick / last, last / tick) >= gap:
                ticks.append(last := tick)
    return sorted(ticks)
