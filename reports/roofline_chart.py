"""Draws a roofline with Altair."""

from typing import Any

import altair as alt

from profcollect.analysis import axes
from profcollect.quantities import format_number
from profcollect.reports.chart_data import Palette, Row, literal, wrapped
from profcollect.reports.chart_drawing import HEIGHT, INK, MUTED, THEME, WIDTH, chart_of, page_data, scale_of
from profcollect.reports.roofline import RooflinePlan

# Room around the points and the ridge, as a factor on both log axes.
_ROOFLINE_MARGIN = 4
_ROOFLINE_SHAPES = {"counted": "circle", "declared": "diamond", "L2": "square", "L1": "triangle-up"}


def draw_roofline(plan: RooflinePlan, palette: Palette) -> alt.LayerChart:
    """Each case's GFLOP/s against its FLOPs per byte, under the device's peaks."""
    rows = _roofline_points(plan)
    caches = sorted(
        (roof for case in plan.cases if case.roofline for roof in case.roofline.caches),
        key=lambda roof: roof.peak_gbs,
    )
    slopes = {"DRAM " * bool(caches): plan.bandwidth} | {f"{roof.level} ": roof.peak_gbs for roof in caches}
    xs = [row["x"] for row in rows] + [
        peak / slope for peak in plan.compute.values() for slope in slopes.values()
    ]
    left, right = min(xs) / _ROOFLINE_MARGIN, max(xs) * _ROOFLINE_MARGIN
    ys = [row["y"] for row in rows] + [*plan.compute.values(), left * plan.bandwidth]
    x = alt.X("x:Q", title="Arithmetic intensity (FLOP/B)", **_log_axis(left, right))
    y = alt.Y("y:Q", title="GFLOP/s", **_log_axis(min(ys) / 1.5, max(ys) * 2))
    roofs: list[Row] = []
    flat_labels: list[Row] = []
    for precision, peak in plan.compute.items():
        for level, slope in slopes.items():
            corners = (left, peak / slope, right)
            roofs += [{"roof": level + precision, "x": at, "y": min(peak, at * slope)} for at in corners]
        flat_labels.append({"x": right, "y": peak, "text": f"{precision.upper()} {format_number(peak)}"})
    slope_labels = [
        {"x": left, "y": left * slope, "text": f"{level}{format_number(slope)} GB/s"}
        for level, slope in slopes.items()
    ]

    present = {row["series"] for row in rows}
    styles = palette.styles(plan.series).items()
    named = {axes.key_name(plan.series, line, bare=True): style.color for line, style in styles}
    colors = {name: color for name, color in named.items() if name in present}
    legend = alt.Legend() if plan.series else None
    color = alt.Color(
        "series:N", title=literal(", ".join(plan.series)), scale=scale_of(colors), legend=legend
    )
    shapes = {
        kind: shape for kind, shape in _ROOFLINE_SHAPES.items() if any(r["bytes"] == kind for r in rows)
    }
    shape = alt.Shape("bytes:N", title="Bytes", scale=scale_of(shapes))
    titles = {"case": "Case", "rate": "GFLOP/s", "intensity": "FLOP/B", "share": "Of peak", "bytes": "Bytes"}
    tooltips = [alt.Tooltip(f"{field}:N", title=title) for field, title in titles.items()]
    text: dict[str, Any] = {"fontSize": 11, "color": INK, "aria": False}
    chart = alt.layer(
        chart_of(roofs).mark_line(color=MUTED, strokeWidth=2, aria=False).encode(x, y, detail="roof:N"),
        chart_of(flat_labels).mark_text(align="right", dy=-8, **text).encode(x, y, text="text:N"),
        chart_of(slope_labels).mark_text(align="left", dx=16, dy=3, **text).encode(x, y, text="text:N"),
        chart_of(rows)
        .mark_point(filled=True, size=60, opacity=0.85)
        .encode(x, y, color, shape, tooltip=tooltips),
    )
    title = alt.Title("Roofline", subtitle=wrapped(plan.notes, WIDTH // 5))
    usermeta = page_data(rows, {"case": "Case", "bytes": "Bytes", "x": "FLOP/B", "y": "GFLOP/s"})
    return alt.LayerChart(
        layer=chart.layer, width=WIDTH, height=HEIGHT, title=title, config=THEME, usermeta=usermeta
    )


def _roofline_points(plan: RooflinePlan) -> list[dict[str, Any]]:
    return [
        {
            "x": intensity,
            "y": case.metrics["gflops"],
            "series": axes.key_name(plan.series, axes.key(case, plan.series), bare=True),
            "case": axes.case_name(case, plan.names),
            "rate": format_number(case.metrics["gflops"]),
            "intensity": format_number(intensity),
            "share": "" if share is None else f"{format_number(share)}%",
            "bytes": level,
        }
        for case in plan.cases
        if (line := case.roofline) and line.intensity
        for level, intensity, share in (
            (line.bytes, line.intensity, case.metrics.get("percent_of_peak")),
            *(
                (
                    each.level,
                    case.metrics["gflops"] / each.bandwidth_gbs,
                    100 * each.bandwidth_gbs / each.peak_gbs,
                )
                for each in line.caches
            ),
        )
    ]


def _log_axis(low: float, high: float) -> dict[str, Any]:
    decades = [10.0**power for power in range(-12, 13) if low <= 10.0**power <= high]
    axis = alt.Axis(format=",~g", values=decades) if len(decades) > 1 else alt.Axis(format=",~g")
    return {"scale": alt.Scale(type="log", domain=[low, high], nice=False), "axis": axis}
