import json
import os
from collections import Counter

import pytest

# x=6 y=3 is the best. x=1 does not build, x=2 crashes, and x=3 is quick and wrong.
PROGRAM = """#!/bin/sh
    echo "$1 $2 $3" >> calls.log
    [ $1 != 2 ] || exit 9
    [ $1 != 3 ] || { echo T 1 wrong; exit; }
    echo T $((${3:-1} * (100 + 10 * ($1 - 6) * ($1 - 6) + 20 * ($2 - 3) * ($2 - 3)))) right
"""
SPEC = """
    build: sh -c 'echo {x} >> builds.log; test {x} != 1 && touch "$0"/made' {build_dir}
    command: ./program {x} {y} 1 {build_dir}
    capture: {duration: {regex: 'T (\\d+)', unit: us}}
    validate: {regex: right}
    grid: {x: {from: 1, to: 12}, y: {from: 1, to: 8}}
    where: x != 3
    search: {budget: 24, seed: 1}
"""


@pytest.fixture(autouse=True)
def program(project):
    project.write("program", PROGRAM)


def calls(project):
    return Counter(tuple(map(int, line.split())) for line in project.lines("calls.log"))


def best(project):
    return json.loads(project.cli("report", "--best", "json").stdout)


def test_a_search_keeps_to_its_budget_and_confirms_its_winner(project):
    project.run(SPEC)
    cases = project.cases()
    assert (len(cases), best(project)["params"]) == (24, {"x": 6, "y": 3})
    assert "failed" in {case.status for case in cases}
    assert sorted(map(int, project.lines("builds.log"))) == sorted({case.params["x"] for case in cases})
    # The winner has five new samples, and the four clear losers three.
    assert sorted(calls(project).values())[-6:] == [1, 4, 4, 4, 4, 6]
    assert best(project)["samples"] == [100_000] * 5
    assert project.cli("report", "--best", "flags").stdout == "-Dx=6 -Dy=3\n"
    summary = project.cli("report", "--summary").stdout
    assert "Best found: x=6, y=3 (100 µs)." in summary and "Tried 24 of 88" in summary
    assert len(summary.splitlines()) <= 30


def test_a_lucky_trial_is_left_out_and_does_not_win(project):
    project.write(
        "program", "#!/bin/sh\ngrep -qx $1 seen.log && echo T 2$1 || echo T $((9 - $1))\necho $1 >> seen.log"
    )
    project.run(
        "command: ./program {x}\ncapture: {duration: {regex: 'T (.+)', unit: ns}}\n"
        "grid: {x: [1, 2, 3]}\nsearch: 9"
    )
    assert (best(project)["params"], best(project)["value"]) == ({"x": 1}, 21)
    assert {case.params["x"]: case.trial["duration_ns"] for case in project.cases()} == {1: 8, 2: 7, 3: 6}


def test_a_wrong_answer_fails_the_run_and_never_wins(project):
    project.run(SPEC.replace("x != 3", "y == 3"), status=1)
    assert best(project)["params"] == {"x": 6, "y": 3}
    assert [case.params["x"] for case in project.cases() if case.status == "invalid"] == [3]


def test_a_resume_repeats_nothing_and_a_larger_budget_goes_on(project):
    project.run(SPEC.replace("x != 3", "x > 3"), "--search", "12")
    first, before = [case.id for case in project.cases()], calls(project)
    project.run(None, "--resume", "--search", "12")
    assert calls(project) == before
    project.run(None, "--resume", "--search", "30")
    cases = project.cases()
    assert ([case.id for case in cases[:12]], len(cases), len(calls(project))) == (first, 30, 30)
    assert sum(bool(case.trial) for case in cases) == 5  # the earlier final is void


def test_each_value_of_per_has_its_own_search_and_winner(project):
    spec = SPEC.replace("{y} 1", "{y} {n}").replace("grid: {", "work: {items: n}\n    grid: {n: [1, 5], ")
    assert "n changes the `work`" in project.run(spec, status=2).stderr
    project.run(spec.replace("seed: 1", "per: n"))
    assert Counter(case.params["n"] for case in project.cases()) == {1: 24, 5: 24}
    assert [(each["params"]["n"], each["value"]) for each in best(project)] == [(1, 100e3), (5, 500e3)]


def test_a_metric_where_higher_is_better(project):
    project.run(
        SPEC.replace("seed: 1", "metric: slow") + "    metrics: {slow: {expr: duration_ns, better: higher}}"
    )
    assert best(project)["params"] == {"x": 12, "y": 8}


def test_several_devices_share_the_trials(project):
    project.run(SPEC, "--devices", "0,1")
    cases = project.cases()
    assert (len(cases), {case.device_id for case in cases if case.status == "ok"}) == (24, {"0", "1"})
    assert best(project)["params"] == {"x": 6, "y": 3}


@pytest.mark.skipif(not os.environ.get("PROFCOLLECT_TEST_CLUSTER"), reason="no test cluster")
def test_a_search_through_slurm(project):
    project.run(SPEC.replace("x != 3", "x > 3 and y == 3"), "--slurm", "--tasks", "2", "--search", "9")
    assert (best(project)["params"], len(best(project)["samples"])) == ({"x": 6, "y": 3}, 5)


def test_a_sweep_of_many_axes_gets_a_leaderboard_for_each_size(project):
    project.run("""
        command: sh -c 'echo T $(({n} * (1 + {flag}) * (8 / {tile}) * 10 + {a} + {b}))'
        capture: {duration: {regex: 'T (.+)', unit: us}}
        grid: {n: [10, 100], tile: [1, 2, 4], a: [0, 1], b: [0, 1], flag: [0, 1]}
        repeats: 1
    """)
    summary = project.cli("report", "--summary").stdout
    assert "Best at n=100: tile=4, a=0, b=0, flag=0 (2.00 ms)." in summary
    assert "What matters most: tile (4.00x), flag (2.00x)" in summary
    assert "Best at n=10: tile=4" in summary


def test_variants_are_built_side_by_side_only_if_they_share_no_file(project):
    def most_at_once(scratch):
        steps = f"echo + >> builds.log; {scratch}; sleep 0.2; echo {{x}} > $0/made; echo - >> builds.log"
        project.write("builds.log", "")
        project.run(
            f"build: sh -c '{steps}' {{build_dir}}\ncommand: cat {{build_dir}}/made\ngrid: {{x: [1, 2, 3]}}"
        )
        marks = project.lines("builds.log")
        return max(marks[:at].count("+") - marks[:at].count("-") for at in range(len(marks)))

    assert most_at_once("true") == min(2, len(os.sched_getaffinity(0)))
    assert most_at_once("touch a.o; rm a.o") == 1
