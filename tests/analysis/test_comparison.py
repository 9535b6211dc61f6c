"""`compare` on runs whose times and counts are synthetic, and on Oclgrind's real counts."""

import json
import os
import random
import re
from dataclasses import replace

import pytest

from profcollect import ProfcollectError
from profcollect.analysis.comparison import Side, compare_runs
from profcollect.model import CaseData, Device, RunData
from profcollect.reports.comparison import comparison_json, comparison_markdown, findings
from profcollect.reports.comparison_chart import draw_comparison
from profcollect.reports.gate import gate_lines

WOBBLE = (1, 1.004, 0.996, 1.002, 0.998)
GPU = Device("Synthetic GPU", "gpu", "cuda", driver="550")


def times(ms, wobble=WOBBLE):
    return " ".join(f"{ms * factor:.4f}" for factor in wobble)


def case(ms=10, k="a", clock="duration_ns", wobble=WOBBLE, **metrics):
    made = CaseData(k, "demo", {"k": k}, "ok", device=GPU, metrics={clock: ms * 1e6, **metrics})
    made.samples[clock] = [ms * 1e6 * factor for factor in wobble]
    made.timing = "program" if clock == "duration_ns" else None
    return made


def compared(base, new, **options):
    sides = (each if isinstance(each, list) else [each] for each in (base, new))
    return compare_runs(*(Side(RunData("demo", "r", cases, ["k"]), "r") for cases in sides), **options)


def test_the_command_gives_each_verdict_lists_strays_and_gates(timed, project):
    wild = times(10, (1, 1.5, 0.6, 1.3, 0.8))
    timed({"up": times(10), "down": times(10), "flat": times(10), "wild": wild, "gone": "1"}, label="old")
    timed({"up": times(11.8), "down": times(5), "flat": times(10), "wild": wild, "fresh": "1"}, label="now")
    project.env["COLUMNS"] = "100"
    done = project.cli("compare", "old", "now", "--fail-on-slowdown", "5", "--chart", "c.svg", status=1)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "k=up slower 10.0 11.8 +18% +17% to +19%" in lines
    assert lines[-8:] == [
        "k=up: 18% slower.",
        "k=down: 2.00x faster.",
        "Only in base: k=gone.",
        "Only in new: k=fresh.",
        "6 cases: 1 slower, 1 faster, 1 cannot tell, 1 same, 2 not compared",
        "Gate failed: 1 case slower by over 5% (k=up: by at least 17%); 1 case no longer ok (k=gone).",
        "1 case may or may not be over 5% worse (k=wild).",
        lines[-1],
    ]
    assert re.match(r"About [\d,]+ repeats would settle that", lines[-1])
    assert "k=wild" in (project.folder / "c.svg").read_text("utf-8")
    exported = json.loads(project.cli("compare", "old", "now", "--format", "json").stdout)
    assert [each["verdict"] for each in exported["cases"]] == ["slower", "faster", "same", "cannot tell"]
    assert exported["cases"][0]["change"] == pytest.approx(0.18)
    assert exported["gate"] is None


def test_a_gate_that_can_judge_no_case_does_not_pass(timed, project):
    timed({"a": "10"}, label="old")
    timed({"a": "100"}, label="now")
    gate = ["--fail-on-slowdown", "5", "--format", "json"]
    done = project.cli("compare", "old", "now", *gate, status=2)
    assert "cannot be judged, since one sample shows nothing of the noise.\nAbout 10 repeats" in done.stderr
    assert [json.loads(done.stdout)["gate"][key] for key in ("tripped", "judged")] == [False, 0]
    assert "+900%" in project.cli("compare", "old", "now").stdout


def test_a_gate_passes_only_if_every_case_is_shown_to_be_within_the_limit():
    wild = (1, 1.5, 0.6)
    assert compared(case(10), case(10), limit=0.05).outcome == "passed"
    assert compared(case(10, wobble=wild), case(10, wobble=wild), limit=0.05).outcome == "undecided"
    one_sample = [case(k="a"), case(k="b", wobble=[1])]
    assert compared(one_sample, one_sample, limit=0.05).outcome == "undecided"
    broken = [case(k="a"), replace(case(k="b"), status="failed", cause="no such file")]
    fixed = [case(k="a"), case(k="b")]
    assert gate_lines(compared(broken, fixed, limit=0.05)) == [
        "Gate undecided: 1 case did not work in r (k=b: no such file)."
    ]
    assert compared([case(k="a")], broken, limit=0.05).outcome == "failed"


def noisy_cases(generator, count, repeats, noise, first=10):
    def wobble():
        return [generator.lognormvariate(0, noise) for _ in range(repeats)]

    return [case(10 if number else first, k=str(number), wobble=wobble()) for number in range(count)]


def test_five_repeats_catch_a_slowdown_of_30_percent_among_many_cases():
    generator = random.Random(1)
    outcomes = [
        compared(
            noisy_cases(generator, 20, 5, 0.05), noisy_cases(generator, 20, 5, 0.05, 13), limit=0.05
        ).outcome
        for _ in range(40)
    ]
    assert outcomes.count("failed") >= 37
    assert "passed" not in outcomes


def test_pooling_does_not_make_one_noisy_case_among_quiet_ones_a_false_alarm():
    generator = random.Random(2)

    def cases():
        return [
            *noisy_cases(generator, 8, 5, 0.01),
            replace(noisy_cases(generator, 1, 5, 0.2)[0], params={"k": "x"}),
        ]

    assert sum(compared(cases(), cases(), limit=0).tripped for _ in range(200)) <= 2


def test_the_repeats_that_it_asks_for_do_settle_the_gate():
    generator = random.Random(3)
    first = compared(
        case(wobble=(1, 1.1, 0.9, 1.05, 0.95)), case(wobble=(1, 1.1, 0.9, 1.05, 0.95)), limit=0.05
    )
    count = first.pairs[0].repeats_to_settle(0.05)
    again = [compared(*(noisy_cases(generator, 1, count, 0.08) for _ in "ab"), limit=0.05) for _ in range(50)]
    assert (first.outcome, 30 < count < 80) == ("undecided", True)
    assert sum(each.outcome == "passed" for each in again) >= 35


@pytest.mark.parametrize("output_format", ["table", "md"])
def test_a_closed_pipe_leaves_the_gates_status_as_it_is(timed, project, output_format):
    timed({"a": times(10)}, label="old")
    timed({"a": times(20)}, label="now")
    reader, writer = os.pipe()
    os.close(reader)
    gate = ["--fail-on-slowdown", "5", "--format", output_format]
    statuses = [
        project.start("compare", *sides, *gate, stdout=writer, stderr=writer).wait()
        for sides in (("old", "now"), ("now", "old"))
    ]
    os.close(writer)
    assert statuses == [1, 0]


def test_a_label_is_found_beside_a_program_of_its_name(timed, project):
    timed({"a": times(10)}, label="timer")
    assert "1 case: 1 same" in project.cli("compare", "timer", "timer").stdout


def test_two_builds_are_compared_as_interleaved_targets_of_one_run(timed, project):
    more = f"""
        targets:
          old: {{command: "./timer old {times(10)}"}}
          new: {{command: "./timer new {times(12)}"}}
    """
    timed({"a": times(1)}, more, label="both")
    sides = ["--base", "target=old", "--new", "target=new"]
    done = project.cli("compare", "both", *sides, "--format", "md", "--fail-on-slowdown", "10%", status=1)
    assert done.stdout.startswith("**Gate failed: 1 case slower")
    assert "| old -\\> new | slower | 10.0 | 12.0 | +20% |" in done.stdout
    assert "Gate failed" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a"], "give NEW"),
        (["a", "b", "--fail-on-slowdown", "-1"], "'-1' is not a percentage"),
        (["a", "b", "--fail-on-slowdown", "nan"], "'nan' is not a percentage"),
        (["a", "b", "--chart", "c.gif"], "must end in .svg"),
        (["a", "b"], "'a' is neither a run's folder nor a label"),
    ],
)
def test_bad_usage_is_named(project, arguments, words):
    assert words in project.cli("compare", *arguments, status=2).stderr


def test_the_gate_needs_the_slowdown_shown_to_exceed_its_limit():
    noisy = (1, 1.05, 0.95, 1.02, 0.98)
    assert compared(case(10), case(12), limit=0.15).tripped
    assert not compared(case(10), case(12), limit=0.2).tripped
    assert not compared(case(12), case(10), limit=0).tripped
    hidden = compared(case(10, wobble=noisy), case(12, wobble=noisy), limit=0.15)
    assert (hidden.pairs[0].verdict, hidden.tripped) == ("slower", False)
    assert gate_lines(hidden)[0] == "Gate undecided: 1 case may or may not be over 15% worse (demo)."


def test_the_same_evidence_counts_for_less_among_many_cases():
    others = [case(k=str(number)) for number in range(200)]
    assert compared(case(10), case(10.1), limit=0).tripped
    assert not compared([case(10), *others], [case(10.1), *others], limit=0).tripped


@pytest.mark.parametrize("status", ["failed", "invalid", "timeout", "unsupported", "skipped"])
def test_only_a_case_that_was_ok_trips_the_gate_by_its_status(status):
    good, bad = [case(k="a"), case(k="b")], [case(k="a"), replace(case(k="b"), status=status, cause="why")]
    assert findings(compared(good, bad)) == [f"Was ok, now {status}: k=b (why)."]
    assert [compared(*sides, limit=0).tripped for sides in ((good, bad), (bad, good), (bad, bad))] == [
        True,
        False,
        False,
    ]
    assert compared(good, [], limit=0).tripped
    assert not compared(good, bad).tripped


def test_counters_that_moved_are_named_and_stray_events_are_not():
    steady = {"instructions": 10**6, "dram_read_bytes": 10**8}
    base = case(10, global_load_transactions=100, dram_write_bytes=10, shared_bank_conflicts=0, **steady)
    new = case(11.8, global_load_transactions=400, dram_write_bytes=90, shared_bank_conflicts=9, **steady)
    assert findings(compared(base, new)) == ["demo: 18% slower; global load transactions x4.00."]


def test_times_from_different_clocks_are_not_compared_and_a_changed_device_is_listed():
    new = replace(case(20), timing="trace", device=replace(GPU, name="Other GPU", driver="560"))
    found = compared(case(10), new, limit=0)
    assert (found.pairs[0].change, found.tripped) == (None, False)
    assert gate_lines(found)[0] == (
        "Gate undecided: 1 case cannot be judged, since "
        "base is timed by the program and new is timed by a trace."
    )
    assert found.differences == [
        "The device differs: Synthetic GPU -> Other GPU.",
        "The driver differs: 550 -> 560.",
        "The timing source differs: timed by the program -> timed by a trace.",
    ]
    assert compared(case(10, clock="wall_ns"), case(20)).pairs[0].reason == "base has no duration_ns"


def test_times_by_the_hosts_clock_compare_across_devices_and_not_with_a_devices_clock():
    on_gpu = replace(case(10, host_duration_ns=10e6), by_host=True)
    on_cpu = replace(case(20), by_host=True, device=Device("Synthetic CPU", "cpu"))
    assert compared(on_gpu, on_cpu).pairs[0].verdict == "slower"
    (pair,) = compared(on_gpu, case(20)).pairs
    assert (pair.change, pair.reason) == (None, "base is timed by the host and new is timed by the program")


def test_an_estimate_beside_a_count_is_pointed_out():
    estimated = replace(case(global_loads=3200), estimates=["global_loads"])
    found = compared(case(global_loads=1000), estimated, metric="global_loads")
    assert found.differences == ["global_loads is an estimate on one side only, as for demo."]


def test_a_changed_let_is_listed_since_the_work_may_differ():
    base, new = (replace(case(), params={"k": "a", "size": size}) for size in (1, 2))
    assert compared(base, new).differences == [
        "The runs differ in parameters, as for demo: size=1 -> size=2."
    ]


def test_cases_with_only_a_wall_time_are_compared_by_it():
    (pair,) = compared(case(10, clock="wall_ns"), case(20, clock="wall_ns")).pairs
    assert (pair.metric.name, pair.verdict) == ("wall_ns", "slower")


def test_a_single_sample_gives_a_change_and_no_verdict():
    (pair,) = compared(case(10, wobble=[1]), case(20), limit=0).pairs
    assert (pair.change, pair.verdict, pair.least_loss) == (1, "cannot tell", None)


@pytest.mark.parametrize("before", [WOBBLE, [1] * 5], ids=["noisy", "constant"])
@pytest.mark.parametrize(
    "after",
    [WOBBLE, [1] * 5, (1, 1.01, 0.99, 1, 9), (1, 1, 1, 1, 9)],
    ids=["noisy", "constant", "stray", "constant but for a stray"],
)
def test_five_repeats_show_a_doubled_time_among_fifty_cases(before, after):
    others = [case(k=str(number)) for number in range(49)]
    found = compared([case(10, wobble=before), *others], [case(20, wobble=after), *others], limit=0.5)
    assert [pair.name for pair in found.over_limit] == ["k=a"]


def test_an_interval_without_a_useful_upper_end_gives_only_its_lower_one():
    text = comparison_markdown(compared(case(10, wobble=[1, 1]), case(10, wobble=[0.5, 1.5])))
    assert "| -100% or more |" in text


def test_a_falling_rate_is_a_slowdown():
    base, new = case(gflops=100), case(gflops=50)
    for each in (base, new):
        each.samples["gflops"] = [each.metrics["gflops"] * factor for factor in WOBBLE]
    found = compared(base, new, metric="gflops", limit=0.9)
    assert (found.pairs[0].verdict, found.tripped) == ("slower", True)


@pytest.mark.parametrize(
    ("before", "after", "limit", "verdict", "tripped"),
    [
        (1000, 1001, 0, "worse", True),
        (1000, 1100, 0.1, "worse", False),
        (1000, 1000, 0, "same", False),
        (1000, 0, 0, "better", False),
        (0, 0, 0, "same", False),
        (0, 5, 9, "worse", True),
    ],
)
def test_a_count_is_exact(before, after, limit, verdict, tripped):
    found = compared(case(global_loads=before), case(global_loads=after), metric="global_loads", limit=limit)
    assert (found.pairs[0].verdict, found.tripped) == (verdict, tripped)
    assert json.loads(comparison_json(found))["cases"][0]["trips_gate"] == tripped
    assert verdict in comparison_markdown(found)


def test_a_gate_on_a_metric_that_a_run_lacks_is_an_error_and_never_a_pass():
    with pytest.raises(ProfcollectError, match="no case of the new run has 'global_loads'"):
        compared(case(global_loads=1), case(), metric="global_loads", limit=0)


def test_a_comparison_without_any_change_has_no_chart():
    assert draw_comparison(compared(case(), [])) is None


def test_a_parameters_text_stays_text_in_markdown():
    sides = [[case(k="a"), case(ms, k="<b>|@all")] for ms in (10, 20)]
    text = comparison_markdown(compared(*sides))
    assert text.count("k=\\<b\\>\\|\\@all") == 2


def test_oclgrind_gates_a_kernel_that_loads_twice_as_much(project, oclgrind):
    project.write(
        "spec.yaml",
        """
        kernel: {source: k.cl, name: k, buffers: {a: {shape: 64}, b: {shape: 64}}, threads: 8, blocks: 4}
        profilers: [oclgrind]
        repeats: 1
        """,
    )
    for label, value in (("lean", "a[i]"), ("greedy", "a[i] + a[i + 32]")):
        body = f"int i = get_global_id(0); b[i] = {value};"
        project.write("k.cl", f"__kernel void k(__global float *a, __global float *b) {{ {body} }}")
        project.run(None, "--label", label)
    gate = ["--metric", "global_loads", "--fail-on-slowdown", "0"]
    assert "k: global loads +100% (worse)" in project.cli("compare", "lean", "greedy", *gate, status=1).stdout


def test_the_comment_leads_with_the_verdict_and_each_cause_and_folds_the_rest():
    wild = (1, 1.5, 0.6)
    base = [case(10, "a", global_load_transactions=100), case(10, "b"), case(10, "c", wobble=wild)]
    new = [case(15, "a", global_load_transactions=400), case(5, "b"), case(9, "c", wobble=wild)]
    text = comparison_markdown(compared(base, new, limit=0.05))
    shown, _, folded = text.partition("<details>")
    assert shown.startswith("**Gate failed: 1 case slower by over 5%")
    assert "\n- k=a: 50% slower; global load transactions x4.00.\n" in shown
    assert ("k=b" in shown, "k=b: 2.00x faster" in folded, folded.endswith("</details>\n")) == (
        False,
        True,
        True,
    )
    assert ("`--repeats`" in shown, "\\`" in text) == (True, False)
