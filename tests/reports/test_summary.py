import pytest

from profcollect.analysis.history import overlay
from profcollect.errors import ReportError
from profcollect.parsers.catalogue import Metric

from .synthetic import CPU, GPU, MATMUL, OTHER_GPU, case, fft, large, matmul, printed, report, run


def test_the_matmul_summary_is_one_screen_with_the_device_the_best_case_and_what_is_missing():
    assert (
        printed(report(matmul(), **MATMUL), summary=True)
        == """\
matmul: run r1; 48 cases: 48 ok
Summary at width=256, the largest width shared
CPU: Synthetic processor, timed by the program
algorithm     block   Time (ms)   GFLOPS
────────────────────────────────────────
single_block  8      89.5 ±3%    0.375
single_block  16     67.1 ±3%    0.500
single_block  32     53.7 ±3%    0.625
naive         8      22.4 ±3%     1.50
naive         16     16.8 ±3%     2.00
naive         32     13.4 ±3%     2.50
tiled         8      5.59 ±3%     6.00
tiled         16     4.19 ±3%     8.00
tiled         32     3.36 ±3%     10.0
prefetch      8      5.46 ±3%     6.15
prefetch      16     4.09 ±3%     8.20
prefetch      32     3.27 ±3% *   10.2 *
* best; ± 95% confidence interval
Best at width=256: algorithm=prefetch, block=32 (3.27 ms, 10.2 GFLOP/s, CPU).
It cannot be told apart from algorithm=tiled, block=32: their 95% intervals
overlap.
The slowest, algorithm=single_block, block=8, takes 27.3x as long.
No ipc, achieved_occupancy: needs a GPU with ncu or rocprof
"""
    )


@pytest.mark.parametrize("status", ["invalid", "failed", "timeout", "unsupported", "skipped"])
def test_a_case_that_is_not_ok_gets_no_rank_and_no_figure_however_fast(status):
    made = report([case({"k": "a"}, 2), case({"k": "b"}, 3), case({"k": "c"}, 1, status=status)])
    assert [each.params["k"] for each in made.summary.rankings[0].cases] == ["a", "b"]
    assert [cell.text for cell in made.summary.table.rows[2]] == ["c", status]


@pytest.mark.parametrize("other", [{"timing": "trace"}, {"device": CPU}, {"by_host": True, "device": CPU}])
def test_unlike_measurements_are_ranked_apart_and_the_summary_says_so(other):
    cases = [
        case({"k": "a"}, 4),
        case({"k": "b"}, 3),
        case({"k": "c"}, 2, **other),
        case({"k": "d"}, 1, **other),
    ]
    summary = report(cases).summary
    assert [[each.params["k"] for each in ranking.cases] for ranking in summary.rankings] == [
        ["b", "a"],
        ["d", "c"],
    ]
    assert "Cases on different devices, or measured differently, are ranked apart." in summary.findings


def test_cases_whose_intervals_are_apart_are_not_called_a_tie():
    summary = report([case({"k": "a"}, 1, noise=0.1), case({"k": "b"}, 1.3, noise=0.1)]).summary
    assert summary.findings == ["Best: k=a (1.00 ms).", "The slowest, k=b, takes 1.30x as long."]


def test_a_win_on_one_sample_is_said_to_be_possibly_noise():
    assert "may be noise" in report([case({"k": "a"}, 1), case({"k": "b"}, 2)]).summary.findings[1]


def test_a_programs_own_deviations_tell_whether_its_rates_differ():
    cases = [
        case({"k": k}, 100 / rate, metrics={"bandwidth_gbs": rate}, deviations={"bandwidth_gbs": 3})
        for k, rate in (("a", 100), ("b", 98))
    ]
    assert (
        report(cases).summary.findings[1]
        == "It cannot be told apart from k=b: their standard deviations overlap."
    )


def test_the_shared_size_is_one_at_which_every_group_succeeded():
    cases = [
        case({"k": k, "n": n}, n, status="timeout" if (k, n) == ("b", 3) else "ok")
        for k in "ab"
        for n in (1, 2, 3)
    ]
    assert report(cases, group="k", x="n").summary.table.title == "Summary at n=2, the largest n shared"


def test_groups_that_share_no_size_are_shown_but_not_ranked():
    cases = [case({"k": k, "n": n}, n) for k, n in (("a", 1), ("a", 2), ("b", 3), ("b", 4))]
    summary = report(cases, group="k", x="n").summary
    assert [each.params for each in summary.cases] == [{"k": "a", "n": 2}, {"k": "b", "n": 4}]
    assert summary.findings == ["No two cases were measured alike at one n, so none is ranked."]


def test_one_series_along_a_size_is_judged_by_its_peak_rate():
    rates = {1: 2.0, 2: 5.0, 4: 4.0}
    cases = [case({"n": n}, n / rate, metrics={"gflops": rate}) for n, rate in rates.items()]
    assert report(cases).summary.findings == ["Best: n=2 (0.400 ms, 5.00 GFLOP/s)."]


def test_a_tuning_sweep_of_equal_work_names_the_best_of_the_whole_grid():
    times = {(x, y): 1 + abs(x - 8) + abs(y - 2) for x in (4, 8, 16) for y in (1, 2, 4)}
    cases = [case({"bx": x, "by": y}, ms, metrics={"gflops": 6 / ms}) for (x, y), ms in times.items()]
    assert report(cases).summary.findings[0] == "Best: bx=8, by=2 (1.00 ms, 6.00 GFLOP/s)."


def test_the_fastest_of_unequal_jobs_is_not_passed_off_as_the_most_efficient():
    cases = [
        case({"op": "copy"}, 1, metrics={"bandwidth_gbs": 8.0}),
        case({"op": "cat"}, 2, metrics={"bandwidth_gbs": 12.0}),
    ]
    assert (
        report(cases).summary.findings[-1]
        == "These cases differ in work; the highest rate is 12.0 GB/s, for op=cat."
    )


def test_each_job_gets_its_own_best_case_even_by_a_metric_that_is_not_a_time():
    made = report(
        fft(), group="target", x="size", rank_within="target",
        metrics=["bandwidth_gbs", {"name": "error.max[0]", "label": "Error", "better": "lower"}],
    )  # fmt: skip
    assert [line for line in made.summary.findings if line.startswith("Best")] == [
        "Best at target=convolution, size=4096: backend=vkfft, variant=fused (2.26 ms, 443 GB/s).",
        "Best at target=accuracy, size=4096: backend=numpy (Error 4.50e-07).",
    ]


def test_the_range_of_speedups_is_a_finding():
    cases = [case({"k": k}, 4 / gain, metrics={"speedup": gain}) for k, gain in (("a", 1.0), ("b", 4.0))]
    assert report(cases).summary.findings[-1] == "Speedup over the baseline: 1.00x to 4.00x (k=b)."


def test_a_lone_case_with_only_a_wall_time_is_labelled_as_that():
    assert (
        printed(report([case({}, metrics={"wall_ns": 2e6}, device=None)]), summary=True)
        == """\
demo: run r1; 1 case: 1 ok

Summary
whole process by the wall clock
Wall time (ms)
──────────────
          2.00
"""
    )


def test_a_run_in_which_nothing_succeeded_gives_its_causes_and_no_table_of_figures():
    data = run([case({"n": n}, status="failed", cause="exit status 3") for n in (1, 2)], pending=1)
    assert (
        printed(report(data), summary=True)
        == """\
demo: run r1; 3 cases: 2 failed, 1 not measured yet
Run on Synthetic GPU

2 failed, such as n=1 (exit status 3).
"""
    )


def test_a_target_that_was_skipped_for_its_fallback_takes_no_rows():
    cases = [case({"k": k}, target="device", status="skipped", cause="no OpenCL") for k in "ab"]
    made = report(cases + [case({"k": k}, ms, target="host", device=CPU) for k, ms in (("a", 1), ("b", 2))])
    assert [row[0].text for row in made.summary.table.rows] == ["a", "b"]
    assert made.summary.table.subtitle.startswith("target=host; CPU")
    assert made.problems == ["2 skipped, such as target=device, k=a (no OpenCL)."]


def test_a_run_without_cases_still_reports():
    assert printed(report([])) == "demo: run r1; 0 cases\n"


def test_a_large_summary_keeps_the_best_cases_and_says_how_many_it_left_out():
    made = report(large(1000))
    assert len(made.summary.table.rows) == 24
    assert made.summary.table.notes == [
        "The best 24 of the 100 cases compared here; each metric's own table has them all."
    ]
    assert min(row[2].value for row in made.summary.table.rows) == 10


def test_where_nothing_is_ranked_a_cut_summary_shows_every_group_and_calls_nothing_best():
    cases = [case({"op": op, "mask": str(mask)}, 1 + mask) for op in "abc" for mask in range(20)]
    summary = report(cases, group="op", rank_within=["op", "mask"]).summary
    assert "".join(row[0].text for row in summary.table.rows) == "a" * 8 + "b" * 8 + "c" * 8
    assert summary.table.notes == ["24 of the 60 cases compared here; each metric's own table has them all."]
    assert summary.findings == ["No two measured cases do the same job (`rank_within`), so none is ranked."]


def test_the_best_at_any_size_is_labelled_where_a_cpu_ran_it():
    cases = [case({"k": k, "n": n}, ms * n, device=CPU) for k, ms in (("a", 1), ("b", 2)) for n in (1, 2)]
    assert "Best at any n: k=a, n=1 (1.00 ms, CPU)." in report(cases).summary.findings


def test_each_of_seven_suites_names_its_best_case_and_not_the_target_behind_it():
    cases = [
        case({"suite": suite, "backend": name}, ms, target=f"{name}_host", noise=0.01)
        for suite in "abcdefg"
        for name, ms in (("quick", 1), ("slow", 2))
    ]
    findings = report(cases, rank_within="suite").summary.findings
    assert findings[::2] == [f"Best at suite={suite}: backend=quick (1.00 ms)." for suite in "abcdefg"]


def test_overlaid_runs_become_series_and_keep_their_own_best_case():
    both = report(overlay([matmul(GPU, label="a"), matmul(OTHER_GPU, 2, label="b")]), **MATMUL)
    table = next(table for table in both.tables() if table.name == "naive-duration_ns")
    assert table.headers[:3] == ["run", "block", "width=256"]
    assert table.rows[3][2].value == pytest.approx(2 * table.rows[0][2].value)
    assert table.notes == [
        "run=a: Synthetic GPU, timed by the program",
        "run=b: Other GPU, timed by the program",
    ]
    assert [ranking.cases[0].params["run"] for ranking in both.summary.rankings] == ["a", "b"]


def test_overlaid_runs_stay_apart_under_one_label_and_beside_a_parameter_named_run():
    both = overlay([run([case({"run": 1}, 1)], label="x"), run([case({"run": 1}, 2)], label="x")])
    assert [each.params for each in both.cases] == [
        {"run_": "x r1 #1", "run": 1},
        {"run_": "x r1 #2", "run": 1},
    ]


def test_runs_that_define_one_metric_differently_are_not_overlaid():
    runs = [run([], id=unit, custom_metrics={"lag": Metric("lag", "lag", unit)}) for unit in ("ns", "B")]
    with pytest.raises(ReportError, match="B: the metric lag is defined differently"):
        overlay(runs)


def test_work_declared_by_one_case_alone_does_not_make_all_sizes_rivals():
    cases = [case({"k": k, "n": n}, n * ms) for k, ms in (("a", 1), ("b", 2)) for n in (1, 1000)]
    cases[0].metrics["gflops"] = 5.0
    findings = report(cases).summary.findings
    assert findings[0] == "Best at n=1000: k=a (1.00 s)."
    assert "The slowest, k=b, takes 2.00x as long." in findings


def test_unequal_jobs_are_called_so_where_the_summary_shows_another_rate_than_theirs():
    copies = [case({"op": "copy", "k": k}, 1, metrics={"bandwidth_gbs": k}) for k in (1.0, 2.0)]
    product = case({"op": "product", "k": 1.0}, 1, metrics={"gflops": 1.0})
    made = report([*copies, product], group="k", rank_within="op")
    assert made.summary.findings[-1] == "These cases differ in work."
