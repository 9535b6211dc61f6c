"""Two runs on a machine whose speed changes. All times are synthetic."""

import random

from profcollect.analysis.comparison import Side, compare_runs
from profcollect.analysis.statistics import FEWEST_PAIRS, paired_ratio
from profcollect.model import CaseData, Device, RunData
from profcollect.reports.gate import gate_lines

WOBBLE = (1, 1.02, 0.98, 1.01, 0.99)
CPU, GPU = Device("Synthetic CPU", "cpu"), Device("Synthetic GPU", "gpu", "cuda")


def run(*times, machine=1.0, device=CPU, wobble=WOBBLE, label=None, **metrics):
    cases = []
    for number, time in enumerate(times):
        case = CaseData(str(number), "demo", {"k": number}, "ok", device=device, timing="program")
        case.metrics, case.samples = (
            {"duration_ns": time, **metrics},
            {"duration_ns": [time * w for w in wobble]},
        )
        cases.append(case)
    reference = [round(1e5 * machine * factor) for factor in WOBBLE]
    return RunData("demo", "r", cases, ["k"], label, reference_ns=reference)


def gate(base, new, earlier=()):
    return compare_runs(Side(base, "old"), Side(new, "new"), limit=0.1, earlier=earlier)


def test_a_slower_machine_does_not_fail_the_gate_or_pass_it():
    found = gate(run(10, 20), run(14, 28, machine=1.4))
    assert found.outcome == "undecided"
    assert "`profcollect gate` measures both sides together" in gate_lines(found)[-1]


def test_a_slowdown_of_every_case_on_a_steady_machine_fails():
    assert gate(run(10, 20, 30, 40), run(14, 28, 42, 56)).outcome == "failed"
    assert gate(run(10, 20, 30, 40), run(10, 20, 30, 40)).outcome == "passed"


def test_a_faster_machine_does_not_hide_a_slowdown():
    assert gate(run(10, 20, 30, 40, machine=1.4), run(10, 20, 30, 40)).outcome == "undecided"


def test_cases_that_kept_their_time_show_that_the_machine_is_not_the_cause():
    found = gate(run(10, 20, 30, 40, 50), run(14, 20, 30, 40, 50, machine=1.4))
    assert [pair.name for pair in found.over_limit] == ["k=0"]


def test_a_gpu_drifts_with_its_own_clock_and_not_with_the_cpu():
    base = run(10, device=GPU, gpu_clock_mhz=1400)
    assert gate(base, run(14, device=GPU, machine=1.4, gpu_clock_mhz=1400)).outcome == "failed"
    assert gate(base, run(14, device=GPU, gpu_clock_mhz=1000)).outcome == "undecided"


def test_earlier_runs_under_one_label_show_how_much_runs_differ():
    sides = run(10, device=GPU), run(13, device=GPU)
    wild, steady = (
        [run(time, label="main") for time in times] for times in ([10, 13, 9, 12], [10, 10, 15, 15])
    )
    assert [gate(*sides, earlier).outcome for earlier in (wild, steady)] == ["undecided", "failed"]


def test_the_paired_interval_holds_however_often_it_is_looked_at():
    generator, misses = random.Random(4), 0
    for _ in range(200):
        one, other = (
            [generator.choice([1, 1, 1.6]) * generator.uniform(1, 1.1) for _ in range(120)] for _ in "ab"
        )
        misses += any(paired_ratio(one[:count], other[:count]).interval()[0] > 1 for count in range(2, 121))
    assert misses <= 5


def test_the_fewest_pairs_give_an_interval_and_ten_can_fail_a_gate():
    assert paired_ratio([2] * FEWEST_PAIRS, [1] * FEWEST_PAIRS).interval() == (2, 2)
    assert [paired_ratio([2] * count, [1] * count).interval(0.005)[0] for count in (9, 11)] == [0, 2]
