"""Intervals and warnings of runs whose times are synthetic."""

import json

import pytest

from profcollect.reports.report import Report
from profcollect.reports.status import measurement_warning_lines

STEADY = "10.01 10.03 9.98 10.02 9.97"


def kinds(case):
    return [warning.kind for warning in case.measurement_warnings]


@pytest.mark.parametrize(
    ("times", "kind", "words"),
    [
        ("10.1 13.3 7.9 12.2 8.6", "spread", ["22% of their mean (limit 10%)", "`repeats`"]),
        ("10.01 10.03 30.06 10.02 9.97", "outliers", ["1 of 5 samples", "3.00x", "`repeats`"]),
        ("40.04 10.03 9.98 10.02 9.97", "slow_first", ["4.0x", "`warmup: 1`"]),
        ("0.012 0.013 0.012 0.012 0.012", "resolution", ["12.0 µs", "about 1.00 µs", "`iterations`"]),
        ("10.01 6.9e-310 9.98 10.02 9.97", "outliers", ["1 of 5 samples"]),
        ("3 3 3", "resolution", ["3.00 ms", "about 1.00 ms"]),
    ],
)
def test_each_kind_of_noise_gets_one_warning_with_its_figure_and_what_to_try(timed, times, kind, words):
    steady, noisy = timed({"steady": STEADY, "noisy": times}, "repeats: 5").cases
    assert (kinds(steady), kinds(noisy)) == ([], [kind])
    assert [word for word in words if word not in noisy.measurement_warnings[0].text] == []


def test_a_precision_cut_short_by_its_limit_says_so(timed):
    (case,) = timed({"a": "10.1 10.9 9.3 10.6 9.5"}, "repeats: {precision: 1%, max: 8}").cases
    assert kinds(case) == ["precision"]
    assert "8 samples" in case.measurement_warnings[0].text
    assert "short of the 1% asked for; raise `repeats.max`" in case.measurement_warnings[0].text


def test_many_noisy_cases_make_one_line_and_each_keeps_its_own_figure(timed, project):
    run = timed({f"c{n}": f"10.1 {14 + n}.3 7.9" for n in range(6)})
    (line,) = measurement_warning_lines(run.data)
    assert line.startswith("high spread in 6 cases, at worst k=c5: the samples' standard deviation is 49%")
    assert project.cli("report", "--summary").stderr.splitlines() == [
        "warning: high spread in 6 cases; `profcollect report` has the figures"
    ]
    shown = project.cli("show", "k=c0").stdout
    assert "standard deviation is 30%" in shown
    assert "95% interval" in shown
    exported = json.loads(project.cli("report", "--format", "json").stdout)
    assert len({case["warnings"][0] for case in exported["cases"]}) == 6
    assert exported["warnings"] == [line]


def test_a_plain_difference_is_told_even_where_the_intervals_of_two_samples_overlap(timed):
    run = timed({"quick": "1.01 1.31", "slow": "20.01 26.02"})
    quick, slow = (case.intervals["duration_ns"] for case in run.cases)
    assert quick[1] > slow[0]
    assert Report(run.data).summary.rankings[0].ties() == []


def test_rates_and_speedups_carry_intervals_and_close_cases_are_not_told_apart(timed):
    times = {"slow": "20.1 20.3 19.8 20.2 19.7", "quick": STEADY, "close": "10.02 10.06 9.99 10.04 10.01"}
    run = timed(times, "baseline: {k: slow}\nwork: {flops: 10**7}")
    slow, quick, _ = run.cases
    assert quick.samples["duration_ns"] == pytest.approx([10.01e6, 10.03e6, 9.98e6, 10.02e6, 9.97e6])
    assert quick.intervals["gflops"] == pytest.approx((0.99677, 1.00325), abs=1e-5)
    assert (
        1.9 < quick.intervals["speedup"][0] < quick.metrics["speedup"] < quick.intervals["speedup"][1] < 2.1
    )
    assert "speedup" not in slow.intervals
    findings = Report(run.data).summary.findings
    assert "It cannot be told apart from k=close: their 95% intervals overlap." in findings
    assert "95% interval 1.9" in findings[-1]


def test_each_target_whose_clock_is_not_its_baselines_is_named(timed):
    more = """
        baseline: {target: base}
        targets: {base: {}, one: {timing: wall}, two: {timing: wall}}
    """
    data = timed({"a": "10"}, more).data
    assert ["speedup" in case.metrics for case in data.cases] == [True, False, False]
    assert [line.partition(":")[0] for line in data.warnings] == ["no speedup for one", "no speedup for two"]
