import pytest

import profcollect
from profcollect.analysis.comparison import Side, compare_runs

# Prints the next of its arguments at each start, whichever case starts it.
CYCLE = """#!/bin/sh
turn=$(cat turn 2>/dev/null || echo 0)
echo $((turn + 1)) > turn
shift $((turn % $#))
echo "$1"
"""


def test_setup_builds_and_validation_come_before_interleaved_repeats(measure, logger):
    cases = measure("""
        setup: ./log setup
        build: sh -c './log build {b}; echo {b} > "$0"/made' {build_dir}
        validate: {command: "./log check {b} {n}"}
        command: sh -c './log run $(cat "$0"/made) {n}' {build_dir}
        grid: {b: [x, y], n: [1, 2]}
        repeats: 2
        warmup: 1
    """)
    points = ["x 1", "x 2", "y 1", "y 2"]
    calls = logger()
    assert calls[:7] == ["setup", "build x", "build y", *(f"check {p}" for p in points)]
    rounds = [sorted(calls[start : start + 4]) for start in range(7, len(calls), 4)]
    assert rounds == [[f"run {p}" for p in points]] * 3
    assert [len(case.samples["wall_ns"]) for case in cases] == [2] * 4


def test_a_fixed_order_is_the_grids_in_every_round(measure, logger):
    measure("{command: './log {n}', grid: {n: [3, 1, 2]}, repeats: 4, order: fixed}")
    assert logger() == ["3", "1", "2"] * 4


def on_a_cycling_machine(project, times, sizes, repeats):
    project.write("cycle", CYCLE)
    spec = f"""
        command: ./cycle {" ".join(map(str, times))}
        env: {{CASE: "{{side}} {{n}}"}}
        capture: {{duration: {{regex: (.+), unit: ms}}}}
        grid: {{side: [old, new], n: {{from: 1, to: {sizes}}}}}
        repeats: {repeats}
        profilers: []
    """
    return profcollect.run(project.write("spec.yaml", spec), results=project.folder / "results").data


@pytest.mark.parametrize("sizes", [1, 2, 5])
def test_where_every_other_process_is_slow_each_case_gets_half_of_them(project, sizes):
    cases = on_a_cycling_machine(project, [4, 6], sizes, 6).cases
    assert [sorted(case.samples["duration_ns"]) for case in cases] == [[4e6] * 3 + [6e6] * 3] * 2 * sizes


def test_a_steady_drift_touches_all_cases_alike(project):
    cases = on_a_cycling_machine(project, range(1, 25), 3, 4).cases
    assert [sum(case.samples["duration_ns"]) for case in cases] == [50e6] * 6


@pytest.mark.parametrize(
    ("times", "sizes"), [([4, 6], 1), ([4, 4, 6], 3), ([4, 4, 6, 6], 2), ([4, 4, 4, 4, 6, 6, 6, 6], 4)]
)
def test_a_cycle_of_the_machine_does_not_trip_the_gate(project, times, sizes):
    run = on_a_cycling_machine(project, times, sizes, 10)
    old, new = (Side(run, run.id, [f"side={side}"]) for side in ("old", "new"))
    assert not compare_runs(old, new, limit=0).tripped and not compare_runs(new, old, limit=0).tripped


def test_a_variable_for_the_program_does_not_multiply_builds(measure, logger):
    measure("build: ./log build {build_dir}\ncommand: 'true'\nenv: {THREADS: '{n}'}\ngrid: {n: [1, 2]}")
    assert len(logger()) == 1


def test_a_variable_that_compilers_read_makes_builds_distinct(measure, project):
    project.write("make.sh", 'echo "$CFLAGS" > "$1/flags"')
    cases = measure("""
        build: sh make.sh {build_dir}
        command: cat {build_dir}/flags
        env: {CFLAGS: "-DN={n}"}
        grid: {n: [1, 2]}
        capture: {built: 'N=(.)'}
    """)
    assert [case.metrics["built"] for case in cases] == [1, 2]


def test_a_failed_build_fails_only_its_cases(measure):
    cases = measure(
        "build: sh -c 'echo oops; test {b} = 1' {build_dir}\ncommand: 'true {build_dir}'\ngrid: {b: [0, 1]}"
    )
    assert [(case.status, case.cause, case.output) for case in cases] == [
        ("failed", "build: exit status 1", "oops"),
        ("ok", "", ""),
    ]


def test_a_wrong_answer_is_never_timed(project, logger):
    project.run(
        "command: ./log {n}\nvalidate: {command: 'test {n} = 1'}\ngrid: {n: [1, 2]}\nrepeats: 1", status=1
    )
    assert logger() == ["1"]
    assert [(case.status, bool(case.metrics)) for case in project.cases()] == [
        ("ok", True),
        ("invalid", False),
    ]


def test_a_validation_can_check_what_the_program_wrote(measure):
    cases = measure("""
        command: sh -c 'test ! -e "$0" && echo {n} > "$0"' {out_dir}/result
        validate: {command: "grep -q 1 {out_dir}/result"}
        grid: {n: [1, 2]}
    """)
    assert [case.status for case in cases] == ["ok", "invalid"]


def test_validate_only_times_nothing_and_a_resume_then_does(measure, logger):
    spec = "command: ./log run\nvalidate: {command: ./log check}\nrepeats: 1"
    (case,) = measure(spec, validate_only=True)
    assert (case.status, case.metrics, logger()) == ("ok", {}, ["check"])
    (case,) = measure(resume=True)
    assert (list(case.metrics), logger()) == (["wall_ns"], ["run"])


def test_steps_run_in_order_in_cwd_with_env(measure, project):
    (project.folder / "sub dir").mkdir()
    measure("""
        command: {steps: ["sh -c 'echo $WORD > a'", "cp a b"]}
        cwd: sub dir
        env: {WORD: hello}
        repeats: 1
    """)
    assert project.lines("sub dir/b") == ["hello"]


def test_a_target_that_lacks_something_is_skipped_and_its_fallback_runs(project):
    project.run("""
        command: 'true'
        repeats: 1
        targets:
          fancy: {requires: {programs: no-such-program, modules: no_such_module, hint: pip install fancy}}
          plain: {fallback_for: fancy}
          unused: {fallback_for: plain}
    """)
    assert [(case.target, case.status, case.cause) for case in project.cases()] == [
        (
            "fancy",
            "skipped",
            "it needs the program no-such-program and the Python module no_such_module; pip install fancy",
        ),
        ("plain", "ok", ""),
    ]


def test_a_run_that_measures_nothing_exits_1(project):
    assert (
        "Nothing was measured"
        in project.run("command: a\nrequires: {programs: no-such-program}", status=1).stderr
    )


def test_a_precision_takes_more_repeats_of_a_noisy_case(measure, project):
    project.write("timer", '#!/bin/sh\necho >> "$1.n"\necho "T $((1000 + $1 * ($(wc -l < "$1.n") % 2)))"\n')
    steady, noisy, wild = measure("""
        command: ./timer {noise}
        grid: {noise: [0, 50, 900]}
        capture: {duration: {regex: 'T (\\S+)', unit: us}}
        repeats: {precision: 2%, min: 6, max: 40}
    """)
    # pi/2 * (2.571 * 0.02672 / ln 1.02)^2 = 18.9
    assert [len(case.samples["duration_ns"]) for case in (steady, noisy, wild)] == [6, 19, 40]


def test_a_validation_never_judges_a_stale_file(measure, project):
    project.write("out.txt", "good\n")
    cases = measure(
        "command: sh -c 'echo {word} > out.txt'\nvalidate: "
        "{command: grep -q good out.txt}\ngrid: {word: [bad, good]}"
    )
    assert [case.status for case in cases] == ["invalid", "ok"]


def test_a_variable_that_the_makefile_reads_makes_builds_distinct_in_their_own_folders(measure, project):
    (project.folder / "Makefile").write_text("BLOCK ?= 1\nall:\n\techo B $(BLOCK) > made\n")
    cases = measure("""
        build: make -f {spec_dir}/Makefile
        cwd: "{build_dir}"
        command: cat made
        env: {BLOCK: "{block}"}
        grid: {block: [8, 16]}
        capture: {built: 'B (.+)'}
    """)
    assert [case.metrics["built"] for case in cases] == [8, 16]
