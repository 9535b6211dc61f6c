import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profcollect.errors import ReportError
from profcollect.parsers.catalogue import CATALOGUE, Metric
from profcollect.quantities import choose_unit, format_number, format_quantity
from profcollect.text import Slugs, csv_cell, csv_text


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (1.0, "1.00"), (9.996, "10.0"), (1234.5, "1,234"), (33554432, "33,554,432"),
     (0.00012345, "0.000123"), (9.5e-05, "9.50e-05"), (-2.5e12, "-2.50e+12")],
)  # fmt: skip
def test_a_number_gets_the_digits_that_suit_it(value, text):
    assert format_number(value) == text


@given(st.floats(min_value=-1e300, max_value=1e300))
def test_a_printed_number_is_within_half_a_percent_of_its_value(value):
    assert abs(float(format_number(value).replace(",", "")) - value) <= abs(value) * 0.00501


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [("duration_ns", 950, "950 ns"), ("duration_ns", 1_250_000, "1.25 ms"), ("speedup", 2.0, "2.00x"),
     ("dram_read_bytes", 3e9, "3.00 GB"), ("global_loads", 2**25, "33.6 million")],
)  # fmt: skip
def test_a_quantity_gets_the_unit_that_suits_it(name, value, text):
    assert format_quantity(value, CATALOGUE[name]) == text


@pytest.mark.parametrize(
    ("metric", "unit", "value", "shown"),
    [(CATALOGUE["duration_ns"], "us", 1500, 1.5), (CATALOGUE["gflops"], "TFLOP/s", 1500, 1.5),
     (CATALOGUE["dram_read_bytes"], "MiB", 2**21, 2), (CATALOGUE["l2_hit_rate"], "%", 0.5, 50),
     (Metric("overhead_ns", "Overhead"), "ms", 3e6, 3), (Metric("mine", "Mine"), "millions", 3e6, 3)],
)  # fmt: skip
def test_a_unit_that_is_asked_for_converts_the_value(metric, unit, value, shown):
    assert choose_unit(metric, [], unit).convert(value) == pytest.approx(shown)


def test_a_metric_without_a_unit_is_not_relabelled_with_one():
    with pytest.raises(ReportError, match="overhead has no unit to convert to 'ms' from"):
        choose_unit(Metric("overhead", "Overhead"), [1], "ms")


def test_text_that_a_spreadsheet_would_run_is_quoted_and_numbers_are_not():
    cells = ["=1+1", " @SUM(A1)", "-x", "+cmd", "\tx", "-1.5e3", -0.1 - 0.2, "a=b", True, None, float("nan")]
    assert [csv_cell(cell) for cell in cells] == [
        "'=1+1", "' @SUM(A1)", "'-x", "'+cmd", "'\tx", "-1.5e3", "-0.30000000000000004",
        "a=b", "true", "", "",
    ]  # fmt: skip


def test_a_carriage_return_cannot_start_a_new_row():
    assert list(csv.reader(io.StringIO(csv_text([["a\r=1", "b"]]), newline=""))) == [["a\r=1", "b"]]


def test_file_names_are_plain_and_never_repeat():
    slugs = Slugs()
    names = [slugs(text) for text in ("../../a", "A", "a--2", "con", "日本", "x" * 300)]
    assert names == ["a", "a--2", "a-2", "con_", "_", "x" * 80]


@pytest.mark.parametrize(("name", "text"), [("lag_ms", "5.00 s"), ("items_per_ms", "5,000"), ("ms", "5,000")])
def test_a_formulas_name_gives_its_unit_unless_it_is_a_rate(name, text):
    assert format_quantity(5000, Metric(name, name)) == text
