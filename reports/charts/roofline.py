"""The roofline chart: each case's rate against its FLOPs per byte, under the device's peaks."""

from typing import Any

import altair as alt

from profcollect.analysis import axes
from profcollect.quantities import format_number
from profcollect.reports.charts.palette import Palette
from profcollect.reports.charts.theme import HEIGHT, INK, MUTED, THEME, WIDTH
from profcollect.reports.charts.titles import literal, wrapped
from profcollect.reports.roofline import RooflinePlan

# Room around the points and the ridge, as a factor on both log axes.
_MARGIN = 4
_SHAPES = {"counted": "circle", "declared": "diamond"}


def draw_roofline(plan: RooflinePlan, palette: Palette) -> alt.LayerChart:
    points = _points(plan)
    xs = [point["x"] for point in points] + [peak / plan.bandwidth for peak in plan.compute.values()]
    left, right = min(xs) / _MARGIN, max(xs) * _MARGIN
    ys = [point["y"] for point in points] + [*plan.compute.values(), left * plan.bandwidth]
    x = _channel(alt.X, "x", "Arithmetic intensity (FLOP/B)", left, right)
    y = _channel(alt.Y, "y", "GFLOP/s", min(ys) / 1.5, max(ys) * 2)
    roofs = [
        {"roof": precision, "x": at, "y": min(peak, at * plan.bandwidth)}
        for precision, peak in plan.compute.items()
        for at in (left, peak / plan.bandwidth, right)
    ]
    flat = [
        {"x": right, "y": peak, "text": f"{precision.upper()} {format_number(peak)}"}
        for precision, peak in plan.compute.items()
    ]
    slope = [{"x": left, "y": left * plan.bandwidth, "text": f"{format_number(plan.bandwidth)} GB/s"}]
    styles = {
        axes.key_name(plan.series, line, bare=True): style.color
        for line, style in palette.styles(plan.series).items()
    }
    present = {point["series"] for point in points}
    colors = {name: color for name, color in styles.items() if name in present}
    kinds = [kind for kind in _SHAPES if any(point["bytes"] == kind for point in points)]
    titles = {"case": "Case", "rate": "GFLOP/s", "intensity": "FLOP/B", "share": "Of peak", "bytes": "Bytes"}
    text: dict[str, Any] = {"fontSize": 11, "color": INK, "aria": False}
    chart = alt.layer(
        _over(roofs).mark_line(color=MUTED, strokeWidth=2, aria=False).encode(x, y, detail="roof:N"),
        _over(flat).mark_text(align="right", dy=-8, **text).encode(x, y, text="text:N"),
        _over(slope).mark_text(align="left", dx=16, dy=3, **text).encode(x, y, text="text:N"),
        _over(points).mark_point(filled=True, size=60, opacity=0.85).encode(
            x, y,
            alt.Color(
                "series:N", title=literal(", ".join(plan.series)),
                scale=alt.Scale(domain=list(colors), range=list(colors.values())),
                legend=alt.Legend() if plan.series else None,
            ),
            alt.Shape(
                "bytes:N", title="Bytes", scale=alt.Scale(domain=kinds, range=[_SHAPES[k] for k in kinds])
            ),
            tooltip=[alt.Tooltip(f"{field}:N", title=title) for field, title in titles.items()],
        ),
    )  # fmt: skip
    title = alt.Title("Roofline", subtitle=wrapped(plan.notes, WIDTH // 5))
    return alt.LayerChart(layer=chart.layer, width=WIDTH, height=HEIGHT, title=title, config=THEME)


def _points(plan: RooflinePlan) -> list[dict[str, Any]]:
    return [
        {
            "x": line.intensity,
            "y": case.metrics["gflops"],
            "series": axes.key_name(plan.series, axes.key(case, plan.series), bare=True),
            "case": axes.case_name(case, plan.names),
            "rate": format_number(case.metrics["gflops"]),
            "intensity": format_number(line.intensity),
            "share": f"{format_number(case.metrics['percent_of_peak'])}%",
            "bytes": line.bytes,
        }
        for case in plan.cases
        if (line := case.roofline) and line.intensity
    ]


def _over(rows: list[dict[str, Any]]) -> alt.Chart:
    return alt.Chart(alt.InlineData(values=rows))


def _channel(kind: Any, field: str, title: str, low: float, high: float) -> Any:
    decades = [10.0**power for power in range(-12, 13) if low <= 10.0**power <= high]
    axis = alt.Axis(format=",~g", values=decades) if len(decades) > 1 else alt.Axis(format=",~g")
    return kind(
        f"{field}:Q", title=title, scale=alt.Scale(type="log", domain=[low, high], nice=False), axis=axis
    )
