import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from profcollect import reports
from profcollect.parsers.model import Record
from profcollect.reports.printing import latex_report, markdown_report
from profcollect.reports.table import (
    escape_latex,
    escape_markdown,
    latex_table,
    markdown_table,
)
from profcollect.spec.report import ReportSettings

from .synthetic import (
    CPU,
    HOSTILE,
    MATMUL,
    OTHER_GPU,
    case,
    fft,
    hostile,
    hostile_names,
    matmul,
    printed,
    report,
    run,
)


def named(made, name):
    return next(table for table in made.tables() if table.name == name)


def texts(table):
    return [table.headers, *([cell.text for cell in row] for row in table.rows)]


def holes():
    cases = [
        case({"block": 8, "n": 1}, 2, noise=0.1),
        case({"block": 8, "n": 2}, 0.001, status="invalid", cause="differs from NumPy"),
        case({"block": 8, "n": 4}, metrics={"ipc": 1.0}),
        case({"block": 16, "n": 1}, 1.23456, noise=0.004),
        case({"block": 16, "n": 2}, 1234.56),
    ]
    return report(cases, x="n", series="block", metrics=[{"name": "duration_ns", "unit": "ms"}, "mips"])


def test_a_pivot_shows_spread_the_best_cell_and_each_kind_of_hole():
    assert (
        printed(holes())
        == """\
demo: run r1; 5 cases: 4 ok, 1 invalid

Time (ms)
Synthetic GPU, timed by the program
block           n=1      n=2  n=4
─────────────────────────────────
8      2.00  ±10%    invalid    -
16     1.23 ±0.4% *    1,235

Cases by status
Status   Cause               First case    Cases
────────────────────────────────────────────────
ok                                             4
invalid  differs from NumPy  block=8, n=2      1

Summary at n=1, the largest n shared
Synthetic GPU, timed by the program
block     Time (ms)
───────────────────
8      2.00  ±10%
16     1.23 ±0.4% *
* best at that n; ± 95% confidence interval; - not measured

Best at n=1: block=16 (1.23 ms).
The slowest, block=8, takes 1.62x as long.
1 invalid: block=8, n=2 (differs from NumPy).
No mips: no ok case has a value
"""
    )


def test_a_lopsided_spread_gives_both_of_its_sides():
    lopsided = case({}, 1, samples={"duration_ns": [0.9e6, 1e6, 4e6]})
    assert report([lopsided]).summary.table.rows[0][0].spread == "-10/+300%"


def test_a_spread_beyond_any_float_is_cut_short():
    garbled = case({}, 1e-306, samples={"duration_ns": [1e-300, 1e-300, 1e300]})
    assert report([garbled]).summary.table.rows[0][0].spread == "-0/>999%"


def test_a_table_in_markdown():
    assert (
        markdown_table(named(holes(), "duration_ns"))
        == r"""### Time (ms)

Synthetic GPU, timed by the program

| block | n=1 | n=2 | n=4 |
| --- | ---: | ---: | ---: |
| 8 | 2.00 ±10% | invalid | \- |
| 16 | **1.23** ±0.4% | 1,235 |  |

Bold: best at that n; ± 95% confidence interval; - not measured"""
    )


def test_a_table_in_latex():
    assert (
        latex_table(named(holes(), "duration_ns"))
        == r"""\begin{table}[!htbp]
\centering\small\setlength{\tabcolsep}{4pt}
\caption{Time (ms). Synthetic GPU, timed by the program. Bold: best at that n. $\pm$ 95\% confidence interval. - not measured.}
\label{tab:duration-ns}
\begin{tabular}{lrrr}
\toprule
block & n=1 & n=2 & n=4 \\
\midrule
8 & 2.00\,{\footnotesize $\pm$10\%} & invalid & - \\
16 & \textbf{1.23}\,{\footnotesize $\pm$0.4\%} & 1,235 &  \\
\bottomrule
\end{tabular}
\end{table}"""  # noqa: E501
    )


def test_exported_tables_are_unrounded_and_carry_their_labels():
    frames = reports.tables(matmul(), ReportSettings.model_validate(MATMUL))
    times = frames["naive-duration_ns"]
    assert times["width=256"].tolist() == pytest.approx(
        [2 * 256**3 / rate / 1e6 for rate in (1.5, 2, 2.5)], rel=1e-12
    )
    assert set(times["origin"]) == {"CPU: Synthetic processor, timed by the program"}
    assert set(frames["tiled-cgma_flops"]["origin"]) == {"simulated"}
    assert not any("ipc" in name for name in frames)


def test_an_exported_table_names_its_unit_where_its_headers_do_not():
    frames = reports.tables(run(case({"k": k, "n": n}, n / 100) for k in "ab" for n in (1, 2)))
    assert frames["duration_ns"].loc[0, ["n=1", "unit"]].tolist() == [10, "µs"]
    assert list(frames["summary"]) == ["k", "Time (µs)", "origin"]


def test_series_with_sizes_of_their_own_get_a_row_per_case_and_no_grid_of_holes():
    cases = [case({"k": k, "n": 2 * k + n}, 1 + k) for k in range(40) for n in (0, 1)]
    table = named(report(cases, x="n", series="k"), "duration_ns")
    assert (len(table.rows), texts(table)[0], texts(table)[-1]) == (
        80,
        ["k", "n", "Time (ms)"],
        ["39", "79", "40.0"],
    )


def test_the_grid_suggests_the_layout_that_a_person_would_declare():
    layout = report(matmul()).layout
    assert (layout.group, layout.x) == (("algorithm",), "width")
    assert texts(named(report(matmul()), "naive-gflops"))[:2] == [
        ["block", "width=256", "width=512", "width=768", "width=1024"],
        ["8", "1.50", "1.26", "1.14", "1.06"],
    ]


def test_an_axis_that_a_table_does_not_show_is_split_off_or_named():
    grid = itertools.product(("f16", "f32"), (8, 16), (1, 2))
    cases = [case({"op": "sum", "dtype": d, "block": b, "n": n, "m": 2 * n}, n) for d, b, n in grid]
    tables = report(cases, group=[], x="n", series="block").tables()[1:-1]
    assert [(table.title, table.subtitle) for table in tables] == [
        (f"dtype={dtype}: Time (ms)", "op=sum; m also varies; Synthetic GPU, timed by the program")
        for dtype in ("f16", "f32")
    ]


VALUES = st.sampled_from([0, 1, 2.5, True, "a", "1", ""])
POINTS = st.lists(
    st.tuples(st.sampled_from("st"), st.dictionaries(st.sampled_from("pqr"), VALUES)), min_size=1, max_size=12
)
LAYOUTS = st.sampled_from(
    [{}, {"x": "p"}, {"x": "p", "series": "q"}, {"group": "r", "series": []}, {"x": "target"}]
)


@given(POINTS, LAYOUTS)
@settings(deadline=None, max_examples=150)
def test_whatever_the_grid_every_case_has_exactly_one_cell_and_one_point(grid, layout):
    from profcollect.reports.chart_data import points

    cases = [case(params, index + 1, target=target) for index, (target, params) in enumerate(grid)]
    for index, each in enumerate(cases):
        each.id = str(index)
    made = report(cases, metrics=[{"name": "duration_ns", "unit": "ms"}], **layout)
    items = [item for part in made.sections if part.title not in ("Summary", "Status") for item in part.items]
    shown = []
    for item in items:
        cells = [cell.value for row in item.table.rows for cell in row[item.table.labels :] if cell.value]
        shown += cells
        if item.chart:
            assert sorted(row["y"] for row in points(item.chart).rows) == sorted(cells)
    assert sorted(shown) == list(range(1, len(cases) + 1))
    assert all(len(line) <= 80 for line in printed(made).splitlines())


def test_targets_with_different_axes_each_get_their_own():
    cases = [case({"n": n}, n, target="copy") for n in (1, 2)] + [
        case({"k": k}, k, target="top") for k in (3, 4)
    ]
    made = report(cases)
    assert texts(named(made, "copy-duration_ns")) == [["n", "Time (ms)"], ["1", "1.00"], ["2", "2.00"]]
    assert texts(named(made, "top-duration_ns")) == [["k", "Time (ms)"], ["3", "3.00"], ["4", "4.00"]]


def test_scattered_origins_get_a_letter_in_each_cell():
    cases = [
        case({"k": k, "n": n}, n, device=CPU if (k, n) == ("a", 2) else OTHER_GPU)
        for k in "ab"
        for n in (1, 2)
    ]
    table = named(report(cases), "duration_ns")
    assert [[cell.mark for cell in row[1:]] for row in table.rows] == [["a", "b"], ["a", "a"]]
    assert table.notes == [
        "[a] Other GPU, timed by the program",
        "[b] CPU: Synthetic processor, timed by the program",
    ]


def test_metrics_side_by_side_share_a_unit_of_time_and_leave_out_what_nobody_measured():
    metrics = {"baseline_duration_ns": 9e8, "bandwidth_gbs": 4.0, "speedup": 1800.0}
    cases = [case({"op": op, "n": n}, 0.5, metrics=metrics) for op in ("copy", "where") for n in (1, 2)]
    made = report(
        cases, group="op", x="n", metrics=[], tables=[{"metrics": ["duration_ns", "ipc", *metrics]}]
    )
    assert texts(named(made, "copy-table")) == [
        ["n", "Time (µs)", "Baseline time (µs)", "Bandwidth (GB/s)", "Speedup (x)"],
        ["1", "500", "900,000", "4.00", "1,800"],
        ["2", "500", "900,000", "4.00", "1,800"],
    ]
    assert made.notes == ["No ipc: no ok case has a value"]


def test_a_filter_that_matches_nothing_is_a_warning():
    made = report(matmul(), charts=[{"y": "gflops", "where": {"algorithm": "nave"}}])
    assert all(section.title != "Charts" for section in made.sections)
    assert made.warnings == ["report.charts[0]: no case matches algorithm=nave"]


def test_the_reports_own_filter_is_stated():
    made = report(matmul(), where={"block": 8.0}, exclude={"algorithm": "naive"})
    assert made.notes[0] == "Tables and charts show 12 of 48 cases: block=8, without algorithm=naive."


def kernel(name, calls, mean, low=None, high=None, short="", source="trace"):
    return Record(
        kernel=name,
        short_name=short,
        metrics={"calls": calls, "duration_ns": mean * 1e6},
        sources={"duration_ns": source},
        min_duration_ns=low and low * 1e6,
        max_duration_ns=high and high * 1e6,
    )


def test_the_kernel_table_weights_by_calls_and_keeps_templates_of_one_name_apart():
    cases = [
        case(
            {"k": "a"}, 1, kernels=[kernel("f<int>", 3, 1, 0.5, 2, "f"), kernel("f<char>", 2, 4, short="f")]
        ),
        case({"k": "b"}, 1, kernels=[kernel("f<int>", 1, 9, short="f")]),
        case({"k": "c"}, 1, status="invalid", kernels=[kernel("f<int>", 1, 1000)]),
    ]
    table = named(report(cases), "kernels")
    assert texts(table) == [
        ["Kernel", "Calls", "Total (ms)", "Mean (ms)", "Min (ms)", "Max (ms)", "Share (%)"],
        ["f #1", "4", "12.0", "3.00", "0.500", "9.00", "60.0"],
        ["f #2", "2", "8.00", "4.00", "-", "-", "40.0"],
    ]
    assert [row[0] for row in table.unrounded()] == ["Kernel", "f<int>", "f<char>"]


def test_the_kernel_table_takes_the_unit_that_the_report_gives_to_time():
    cases = [case({"n": 1}, 1, kernels=[kernel("f", 4, 0.002)])]
    table = named(report(cases, metrics=[{"name": "duration_ns", "unit": "ms"}]), "kernels")
    assert [row[2:4] for row in texts(table)] == [["Total (ms)", "Mean (ms)"], ["0.00800", "0.00200"]]


def test_an_axis_that_some_cases_lack_is_not_said_to_vary():
    cases = [case({"k": "sort", "n": 1}, 1), case({"k": "scan", "n": 1, "op": "add"}, 2)]
    table = named(report(cases, x="n", series="k", group=[]), "duration_ns")
    assert "op=add where it applies" in table.subtitle and "varies" not in table.subtitle


def test_a_spread_of_millions_of_percent_is_cut_short():
    wild = case({"n": 1}, 1)
    wild.intervals["duration_ns"] = (2e4, 1e12)
    assert report([wild]).summary.table.rows[0][-1].spread == "-98/>999%"


@pytest.mark.parametrize(("series", "wrapper"), [(12, r"\resizebox"), (40, r"\begin{longtable}")])
def test_latex_scales_a_wide_table_down_and_leaves_a_long_one_to_longtable(series, wrapper):
    grid = [(k, n) for k in range(series) for n in range(12)]
    cases = [case({"k": f"k{k}", "n": n}, 100 + 12 * k + n, noise=0.1) for k, n in grid]
    text = latex_table(named(report(cases, x="n", series="k"), "duration_ns"))
    rows = [line.split(" & ") for line in text.splitlines() if line.startswith("k") and "n=" not in line]
    assert text.count(wrapper) == 1
    assert [len(row) for row in rows] == [13] * series


def test_kernel_times_from_different_devices_or_sources_are_not_pooled():
    cases = [
        case({"k": "k1"}, 1, kernels=[kernel("f", 1, 1)]),
        case({"k": "k2"}, 1, kernels=[kernel("f", 1, 1)], device=OTHER_GPU),
        case({"k": "k3"}, 1, kernels=[kernel("f", 1, 1, source="counters")]),
    ]
    assert [table.subtitle for table in report(cases).tables() if table.name.startswith("kernels")] == [
        "Synthetic GPU, times from trace",
        "Other GPU, times from trace",
        "Synthetic GPU, times from counters",
    ]


def test_the_kernel_table_of_a_size_sweep_compares_at_one_size():
    sizes = {"fast": (1, 2, 64), "slow": (1, 2)}
    times = {(k, n): n * (1 if k == "fast" else 3) for k in sizes for n in sizes[k]}
    cases = [case({"k": k, "n": n}, time, kernels=[kernel(k, 1, time)]) for (k, n), time in times.items()]
    table = named(report(cases), "kernels")
    assert table.title == "Kernels at n=2, over 2 cases"
    assert [(row[0], row[2]) for row in texts(table)[1:]] == [("slow", "6.00"), ("fast", "2.00")]


def test_the_status_table_keeps_statuses_and_causes_apart():
    ends = [
        ("ok", ""),
        ("skipped", "no GPU"),
        ("failed", "exit 1"),
        ("failed", "signal"),
        ("failed", "signal"),
        ("invalid", "wrong"),
        ("unsupported", "declined"),
    ]
    made = report([case({"n": n}, status=status, cause=cause) for n, (status, cause) in enumerate(ends)])
    assert texts(named(made, "status"))[1:] == [
        ["ok", "", "", "1"],
        ["failed", "signal", "n=3", "2"],
        ["failed", "exit 1", "n=2", "1"],
        ["invalid", "wrong", "n=5", "1"],
        ["unsupported", "declined", "n=6", "1"],
        ["skipped", "no GPU", "n=1", "1"],
    ]


@pytest.mark.parametrize("width", [50, 80])
def test_a_wide_table_fits_the_terminal_without_losing_a_figure(width):
    made = report(fft(), group="target", x="size", series=["backend", "variant"])
    text = printed(made, width=width)
    assert max(map(len, text.splitlines())) <= width
    words = set(text.split())
    assert all(
        cell.text in words for t in made.tables() for row in t.rows for cell in row[t.labels :] if cell.text
    )


def test_names_stay_text_in_a_terminal():
    text = printed(report(hostile()), width=200)
    assert "[bold red]a[/]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("render", [printed, markdown_report, latex_report])
def test_escape_codes_in_the_name_of_an_axis_or_a_unit_are_not_printed(render):
    text = render(report(hostile_names()))
    assert "0;title" in text
    assert not {"\x1b", "\x07"} & set(text)


@pytest.mark.parametrize("text", ["12. item", "1) item", "    code", "- item", "# title"])
def test_text_at_the_start_of_a_line_makes_no_markdown_block(text):
    assert MarkdownIt().render(escape_markdown(text)) == f"<p>{text.strip()}</p>\n"


def test_a_flag_keeps_both_its_hyphens_in_latex():
    assert escape_latex("--fast") == "-{}-fast"


def test_names_stay_text_in_markdown():
    tokens = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown_report(report(hostile())))
    )
    spans = [child for token in tokens for child in token.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    assert {text.replace("\x1b[2J", "") for text in HOSTILE} <= {span.content for span in spans}


def test_names_stay_text_in_latex():
    escaped = r"a\textbar{}b{*}c\_ `d` \$e\$ \textbackslash{}input\{f\} 100\%"
    lines = [line for line in latex_report(report(hostile())).splitlines() if not line.startswith("%")]
    assert any(line.startswith(escaped + " & ") for line in lines)
    assert not any("\\input" in line for line in lines)
