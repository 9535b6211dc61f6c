import pytest

from profcollect.runner.rows import RowReader
from profcollect.spec.keys import Rows


@pytest.fixture
def table(project, measure):
    """The cases of a program that prints these lines."""

    def table(lines, params="{op: op}", column="{column: t, unit: ms}", more=""):
        project.write("lines", lines.replace(" / ", "\n") + "\n")
        rows = f"{{params: {params}, metrics: {{duration: {column}}}}}"
        return measure(f"command: cat lines\nrepeats: 1\ncapture: {{rows: {rows}}}\n{more}")

    return table


@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        ("copy,1 / add,2 / Total,3.5", "copy add"),
        ("TOTAL:,9 / copy,1 / add,2 / Geo. mean,1.4 / Max,2", "copy add"),
        ("copy,1 / add,2 / average,7", "copy add average"),
        ("copy,0.012 / add,0.013 / mean,0.012", "copy add mean"),
        ("1,8.0 / 2,4.0 / max,2.0", "1 2 max"),
        ("1,8.0 / 2,4.0 / min,4.0 / max,8.0 / mean,5", "1 2"),
        ("Total,9 / sum,4 / copy,5", "sum copy"),
        ("copy,1 / add,2 / Average,7", "copy add"),
        ("8,1 / 16,2 / Median,9 / Total (2 sizes),3", "8 16"),
        ("---,--- / copy,1 / ===== / OP,T / op,t / add,2 / Total: 3 ms", "copy add"),
        ("copy,1 / add,2 / sum,4", "copy add sum"),
        ("sum,1.0 / copy,1.0 / add,1.0 / mean,1.0", "sum copy add mean"),
        ("copy,1 / add,2 / max,2 / total_variation,5", "copy add max total_variation"),
        ("copy,1 / add,2 / sum,7 / Total,10 / Mean,3.3", "copy add sum"),
        ("total,5", "total"),
    ],
)
def test_summaries_and_rules_are_no_cases_and_operations_are(table, lines, kept):
    cases = table(f"op,t / {lines}")
    assert [(str(case.params["op"]), case.warnings) for case in cases] == [(op, []) for op in kept.split()]


@pytest.mark.parametrize("lines", ["mean,1.80", "Sum,3.6 / Max,2.4"])
def test_a_row_that_only_its_figure_shows_to_be_a_summary_is_named(table, lines):
    cases = table(f"op,t / copy,1.20 / add,2.40 / {lines}")
    assert [case.params["op"] for case in cases] == ["copy", "add"]
    assert f"the row '{lines.partition(',')[0]}' was left out" in cases[0].warnings[0]


def test_an_operation_is_kept_beside_a_constant_figure_and_without_a_parameter(table):
    lines = "op,tile,t,b / gemm,32,1,4096 / conv,16,2,4096 / mean,-,9,4096"
    cases = table(lines, "{op: op, tile: tile}", "{column: t, unit: ms}, size: b")
    assert [case.params["op"] for case in cases] == ["gemm", "conv", "mean"]


def test_a_summary_is_known_by_the_parameters_that_it_lacks(table):
    cases = table("note,op,n,t / ,sum,8,1 / ,max,8,2 / ,add,8,2 / ,Sum,,9 / Mean,,,4", "{op: op, n: n}")
    assert [case.params for case in cases] == [{"op": op, "n": 8} for op in ("sum", "max", "add")]


@pytest.mark.parametrize(
    ("lines", "column"),
    [
        ("op,t,d / a,5 us,1", "t"),
        ("op,t,d / a,5us,1000ns", "t"),
        ("op,t (us),d / a,5,1", "t (us)"),
        ("op,t_us,d / a,5,1", "t_us"),
        ("op,t,d,Unit / a,5,1,us", "t"),
        ("op,t,d,Unit / a,0.005,0.001,GB", "t"),
    ],
)
def test_a_unit_in_a_cell_a_header_or_a_column_wins(table, lines, column):
    (case,) = table(lines, column=f"{{column: {column}, deviation: d, unit: ms}}")
    assert (case.metrics["duration_ns"], case.deviations["duration_ns"]) == (5000, 1000)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        ("01224e7 1234e56 128_256", ["01224e7", "1234e56", "128_256"]),
        ("3.9 3.10", [3.9, "3.10"]),
        ("1.00 1.10 1.50 1e3", [1, 1.1, 1.5, 1000]),
    ],
)
def test_a_name_in_a_row_is_not_a_number(table, texts, values):
    cases = table(" / ".join(["op,t", *(f"{text},1" for text in texts.split())]))
    assert [case.params["op"] for case in cases] == values


def rows_of(text, **keys):
    reader = RowReader(Rows.model_validate(keys), {}, ())
    return [(*row.params.values(), *row.metrics.values()) for row in reader.read(text)], reader.warnings


TIME = {"params": {"op": "Op"}, "metrics": {"duration": {"column": "Time", "unit": "us"}}}


@pytest.mark.parametrize(
    "text",
    [
        "Results\nOP      TIME   Note\ncopy    1      fast\nfma 2   3 ms   slow\nAll tests passed\n",
        "op time\ncopy 1\nfma 2   3000\n",
        "| Op | Time |\n|---|---|\n| copy | 1 |\n| fma 2 | 3000 |\n",
        "Op      Note   Time\ncopy           1\nfma 2   slow   3000\nTotal          3001\n",
        "\x1b[1mOp      Time\x1b[0m\r\ncopy    1\r\n\r\nfma 2   3000\r\n",
    ],
)
def test_aligned_and_drawn_tables_read_alike(text):
    assert rows_of(text, **TIME) == ([("copy", 1000), ("fma 2", 3e6)], [])


def test_a_pattern_takes_the_whole_number_in_the_unit_that_was_printed():
    text = "copy took 1.5e+03 us\nnoise\nadd took 2 ms\n"
    assert rows_of(text, regex=r"(?P<op>\w+) took (?P<time>[\d.]+)", **TIME)[0] == [
        ("copy", 1.5e6),
        ("add", 2e6),
    ]


def test_a_unit_column_converts_each_row_and_must_hold_a_unit():
    keys = {"params": {"n": "n"}, "metrics": {"duration": {"column": "t", "unit_column": "in"}}}
    assert rows_of('n,t,in\n8,2,ms\n"1,024",3,ns\n', **keys)[0] == [(8, 2e6), (1024, 3)]
    with pytest.raises(ValueError, match="line 2: 'cycles' under in is no unit"):
        rows_of("n,t,in\n8,2,cycles\n", **keys)
