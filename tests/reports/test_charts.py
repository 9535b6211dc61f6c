"""Charts are checked as Vega draws them, since a valid spec can still draw nothing."""

import itertools
from xml.etree import ElementTree

import pytest
import vl_convert

from profcollect import reports
from profcollect.errors import ReportError
from profcollect.parsers.catalogue import Metric
from profcollect.reports.chart_drawing import VEGA_LITE_VERSION, chart_files
from profcollect.spec.report import ReportSettings

from .synthetic import (
    CPU,
    HOSTILE,
    MATMUL,
    case,
    fft,
    hostile,
    hostile_names,
    matmul,
    primitives,
    report,
    run,
)

FFT = {"group": "target", "x": "size", "series": ["backend", "variant"], "family": "backend"}


def charts(data, **settings):
    return reports.charts(data, ReportSettings.model_validate(settings))


def marks(chart, kind, role="mark"):
    """The items that Vega drew for one type of mark. The spec is validated on the way."""

    def walk(node):
        if (node.get("marktype"), node.get("role")) == (kind, role):
            yield from node["items"]
        else:
            for child in node.get("items", ()):
                yield from walk(child)

    return list(walk(vl_convert.vegalite_to_scenegraph(chart.to_dict(), VEGA_LITE_VERSION)["scenegraph"]))


def words(chart, role="mark"):
    return [item["text"] for item in marks(chart, "text", role)]


def colors(chart):
    scale = chart.to_dict(validate=False)["layer"][0]["encoding"]["color"]["scale"]
    return dict(zip(scale["domain"], scale["range"], strict=True))


@pytest.fixture(scope="module")
def matmul_charts():
    return charts(matmul(), **MATMUL)


def test_a_line_chart_has_a_point_and_an_error_bar_per_case_on_an_axis_from_zero(matmul_charts):
    chart = matmul_charts["naive-duration_ns"]
    assert len(marks(chart, "symbol")) == len(marks(chart, "rule")) == 12
    assert set(words(chart, "axis-title")) == {"width", "Time (ms)"}
    assert {"0", "256", "1,024"} <= set(words(chart, "axis-label"))


def test_charts_hold_unrounded_values_and_say_what_is_cpu_or_simulated(matmul_charts):
    assert matmul_charts["naive-duration_ns"].data.values[0]["y"] == pytest.approx(
        2 * 256**3 / 1.5e6, rel=1e-12
    )
    assert "CPU: Synthetic processor, timed by the program" in matmul_charts["naive-gflops"].title.subtitle
    assert matmul_charts["naive-cgma_flops"].title.subtitle == ["simulated"]


def test_each_subset_of_bars_is_drawn_at_the_largest_size_that_it_shares(matmul_charts):
    everything, fast = matmul_charts["summary-gflops"], matmul_charts["summary-gflops-without-single_block"]
    assert (everything.title.text, len(marks(everything, "rect"))) == (["GFLOPS at width=256"], 8)
    assert (fast.title.text, len(marks(fast, "rect"))) == (["GFLOPS at width=1024"], 6)
    bars = sorted(marks(everything, "rect"), key=lambda bar: bar["x"])
    assert bars[5]["height"] / bars[2]["height"] == pytest.approx(10 / 1.5)


def test_a_series_keeps_its_colour_when_others_are_filtered_out(matmul_charts):
    lines = colors(matmul_charts["naive-gflops"])
    assert len(set(lines.values())) == 3
    assert colors(matmul_charts["summary-gflops"]) == {"8": lines["8"], "32": lines["32"]}


def test_a_family_has_one_hue_whichever_back_ends_were_skipped():
    data = fft()
    before = colors(charts(data, **FFT, colors={"vkfft": "#800000"})["convolution-bandwidth_gbs"])
    assert (before["cufft, fused"], before["cufft, naive"]) == ("#e69f00", "#edba47")
    assert (before["vkfft, fused"], before["vkfft, naive"]) == ("#800000", "#a44747")
    for each in data.cases:
        if each.params["backend"] == "numpy":
            each.status = "skipped"
    assert colors(charts(data, **FFT)["convolution-bandwidth_gbs"])["cufft, fused"] == "#e69f00"


def test_a_line_breaks_at_a_failed_case_and_powers_of_two_are_evenly_spaced():
    chart = charts(fft(), **FFT)["convolution-bandwidth_gbs"]
    segments = {row["segment"] for row in chart.data.values if row["series"] == "vkfft, fused"}
    assert len(segments) == 2
    assert chart.title.subtitle[-1] == "Error bars: standard deviation. Not drawn: 1 failed, 20 skipped."
    (shift,) = {row["dodge"] for row in chart.data.values if row["series"] == "vkfft, fused"}
    places = sorted({point["x"] for point in marks(chart, "symbol")})
    series = len({row["dodge"] for row in chart.data.values})
    assert abs(shift) <= 12
    assert len({round(b - a, 3) for a, b in itertools.pairwise(places[: 3 * series : series])}) == 1


def test_a_line_does_not_join_figures_from_different_devices():
    cases = [case({"n": 1}, 1), case({"n": 2}, 2), case({"n": 3}, 3, device=CPU)]
    chart = charts(run(cases))["duration_ns"]
    assert [row["segment"] for row in chart.data.values] == [1, 1, 2]
    assert chart.title.subtitle == [
        "n=1; n=2: Synthetic GPU, timed by the program",
        "n=3: CPU: Synthetic processor, timed by the program",
    ]


def test_zeros_on_a_log_axis_are_left_out_and_counted_and_a_dotted_name_still_draws():
    chart = charts(fft(), **FFT, metrics={"name": "error.max[0]", "scale": "log10"})["accuracy-error-max-0"]
    heights = [point["y"] for point in marks(chart, "symbol")]
    assert len(heights) == 27
    assert max(heights) - min(heights) > 150
    assert chart.title.subtitle[-1] == "Not drawn: 3 at or below zero on a log axis."
    assert "1e-7" in words(chart, "axis-label")


def test_a_log_axis_that_could_show_nothing_becomes_linear():
    cases = [case({"n": n}, raw={"sm__x.sum": 0}) for n in (0, 1, 2)]
    assert len(marks(charts(run(cases), metrics="sm__x.sum", y_scale="log2")["sm__x-sum"], "symbol")) == 3


def test_a_fixed_range_is_kept_and_what_it_cuts_off_is_counted():
    cases = [case({"n": n}, metrics={"achieved_occupancy": value}) for n, value in ((1, 0.25), (2, 1.5))]
    chart = charts(run(cases), metrics={"name": "achieved_occupancy", "range": [0, 1]})["achieved_occupancy"]
    assert marks(chart, "symbol")[0]["y"] == 0.75 * chart.height
    assert chart.title.subtitle[-1] == "1 value outside the fixed range."


def test_a_declared_chart_has_facets_a_caption_and_labels_that_do_not_overlap():
    declared = {
        "y": "bandwidth_gbs",
        "row": "dtype",
        "column": "operation",
        "y_scale": "log10",
        "labels": True,
    }
    made = charts(
        primitives(), x="length", series="workgroup", charts=[declared | {"title": "T", "caption": "C"}]
    )
    chart = made["t"]
    assert chart.title.subtitle[0] == "C"
    assert len(marks(chart, "symbol")) == 96
    assert words(chart, "title-text")[:-1] == ["dtype=u32", "dtype=f32", "operation=reduce", "operation=scan"]
    labels = marks(chart, "text")
    assert [label["text"] for label in labels] == ["workgroup=64", "workgroup=128", "workgroup=256"] * 4
    assert labels[0]["y"] - labels[1]["y"] >= labels[0]["fontSize"]


def test_a_declared_chart_is_split_by_the_axes_that_it_does_not_show():
    made = charts(primitives(), x="length", series="workgroup", charts=[{"y": "bandwidth_gbs", "title": "T"}])
    assert [name for name in made if name.startswith("t-")] == [
        "t-reduce-u32",
        "t-reduce-f32",
        "t-scan-u32",
        "t-scan-f32",
    ]


def test_two_times_share_an_axis_and_a_time_and_a_rate_do_not():
    where = {"operation": "scan", "dtype": "u32", "workgroup": 64}
    chart = charts(primitives(), charts=[{"y": ["duration_ns", "host_duration_ns"], "where": where}])[
        "line-duration_ns"
    ]
    device, host = chart.data.values[0], chart.data.values[8]
    assert (host["y"] - device["y"], len(marks(chart, "symbol"))) == (pytest.approx(80), 16)
    with pytest.raises(ReportError, match=r"duration_ns \(ns\), bandwidth_gbs \(GB/s\) on one axis"):
        charts(primitives(), charts=[{"y": ["duration_ns", "bandwidth_gbs"]}])


def test_a_unit_that_cannot_apply_to_a_specs_own_metric_names_the_way_out():
    data = run([case({}, metrics={"lag": 1.0})], custom_metrics={"lag": Metric("lag", "lag", "B")})
    with pytest.raises(ReportError, match=r"lag cannot be shown in 'ms'.*--spec"):
        report(data, metrics={"name": "lag", "unit": "ms"}).tables()


def test_a_heat_map_leaves_a_hole_empty():
    cases = [case({"bx": x, "by": y}, x * y) for x in (1, 2, 4) for y in (1, 2)]
    cases[-1].status = "unsupported"
    declared = {"kind": "heatmap", "x": "bx", "series": "by", "y": "duration_ns"}
    chart = charts(run(cases), charts=[declared])["heatmap-duration_ns"]
    assert len(marks(chart, "rect")) == 5
    assert words(chart) == ["1.00", "2.00", "4.00", "2.00", "4.00"]


def test_names_stay_text_in_every_chart():
    for name, chart in charts(hostile()).items():
        svg = ElementTree.fromstring(chart_files({name: chart.to_dict()}, ["svg"])[0][f"{name}.svg"])
        assert HOSTILE[0] in " ".join(svg.itertext())
        assert {node.tag.rpartition("}")[2] for node in svg.iter()} <= {
            "svg", "g", "path", "rect", "line", "text", "tspan", "defs", "clipPath",
        }  # fmt: skip


def svg_text(chart):
    svg = chart_files({"chart": chart.to_dict()}, ["svg"])[0]["chart.svg"]
    return [text.strip() for text in ElementTree.fromstring(svg).itertext()]


def test_escape_codes_in_the_name_of_an_axis_or_a_unit_do_not_reach_the_renderer():
    data = hostile_names()
    chart = charts(data, charts=[{"y": "own", "row": data.axes[0], "labels": True}])["line-own"]
    assert "Own\ufffd]0;title\ufffd (u\ufffd]0;title\ufffd)" in svg_text(chart)


@pytest.mark.parametrize("name", ["if", "constructor"])
def test_a_name_that_vega_reserves_is_a_title_like_any_other(name):
    data = run(case({name: n}, n) for n in (1, 2))
    chart = charts(data, charts=[{"y": "duration_ns", "title": name}])[name]
    assert svg_text(chart).count(name) == 2


@pytest.mark.parametrize("kind", ["line", "bar", "heatmap"])
def test_a_name_that_vega_reserves_is_a_series_like_any_other(kind):
    data = run(case({"k": k, "n": n}, n) for k in ("if", "constructor") for n in (1, 2))
    chart = charts(data, charts=[{"y": "duration_ns", "kind": kind}])[f"{kind}-duration_ns"]
    assert {"if", "constructor"} <= set(svg_text(chart))


def test_a_chart_of_too_many_points_is_left_out_with_a_warning_and_its_table_is_kept(monkeypatch):
    monkeypatch.setattr("profcollect.reports.report.MAX_CHART_POINTS", 2)
    made = report([case({"n": n}, n) for n in (1, 2, 3)])
    assert (made.charts(), len(made.tables()[1].rows)) == ([], 3)
    assert made.warnings == ["no chart duration_ns: it has 3 points (limit 2); narrow it with `where`"]


def test_huge_integers_are_drawn_and_garbled_figures_are_counted():
    figures = {2**70: 2**80, 2**71: 2**81, 2**72: 1.7e308}
    chart = charts(run(case({"n": n}, metrics={"own": value}) for n, value in figures.items()))["own"]
    assert len(marks(chart, "symbol")) == 2
    assert "Not drawn: 1 too large or small to draw." in svg_text(chart)
