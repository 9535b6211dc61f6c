import json
import os
import random
import shutil
import time

import pytest

SPEC = "command: ./log {n} data.txt\ngrid: {n: [1, 2]}\nrepeats: 2\ninputs: [more]\n"
EVERYTHING = ["1 data.txt", "2 data.txt", "2 data.txt", "1 data.txt"]


@pytest.fixture
def finished(project, measure, logger):
    project.write("data.txt", "a")
    project.write("more/table.bin", "a")
    measure(SPEC)
    assert logger() == EVERYTHING


def journals(project):
    return sorted(project.folder.glob("results/*/*/attempts/*/*.jsonl"))


@pytest.mark.usefixtures("finished")
class TestAfterAWholeRun:
    def test_run_starts_anew_and_resume_measures_nothing(self, project, measure, logger):
        (project.folder / "data.txt").touch()
        measure(SPEC + "timeout: 9\nwork: {items: n}\nreport: {x: n}", resume=True)
        assert logger() == []
        measure()
        assert (logger(), len(list(project.folder.glob("results/spec/*")))) == (EVERYTHING, 2)

    def test_only_new_cases_and_further_repeats_are_measured(self, measure, logger):
        cases = measure(SPEC.replace("[1, 2]", "[2, 3]").replace("repeats: 2", "repeats: 3"), resume=True)
        assert sorted(logger()) == ["2 data.txt"] + ["3 data.txt"] * 3
        assert [(case.params["n"], len(case.samples["wall_ns"])) for case in cases] == [(2, 3), (3, 3)]

    @pytest.mark.parametrize("file", ["log", "data.txt", "more/table.bin", "more/new.bin"])
    def test_a_changed_file_supersedes_the_samples(self, project, measure, logger, file):
        before = project.cases()[0].samples["wall_ns"]
        with (project.folder / file).open("a") as stream:
            stream.write("# edited\n")
        after = measure(resume=True)[0].samples["wall_ns"]
        assert (logger(), len(after), set(before) & set(after)) == (EVERYTHING, 2, set())

    @pytest.mark.parametrize(
        "key", ["env: {A: b}", "capture: {x: {regex: (.), optional: true}}", "validate: {exit_code: 3}"]
    )
    def test_a_changed_key_supersedes_the_samples(self, measure, logger, key):
        cases = measure(SPEC + key, resume=True)
        assert (logger(), len(cases[0].samples["wall_ns"])) == (EVERYTHING, 2)

    def test_a_moved_project_has_not_changed(self, project, measure, logger):
        moved = project.folder.with_name(f"{project.folder.name} moved")
        project.folder = project.folder.rename(moved)
        assert [case.status for case in measure(resume=True)] == ["ok", "ok"]
        assert logger() == []

    @pytest.mark.parametrize(("model", "calls"), [(None, []), ("Another CPU", EVERYTHING)])
    def test_a_copy_from_another_machine_opens_and_resumes(
        self, project, measure, logger, monkeypatch, model, calls
    ):
        """It was copied in mid-run, by a process whose id is in use here, from paths that are not."""
        (folder,) = project.folder.glob("results/*/*")
        (folder / "attempts/0001/ended.json").unlink()
        owner = {"host": "elsewhere", "pid": os.getpid(), "since": time.time(), "folder": str(folder)}
        (folder / "attempts/0001/owner.json").write_text(json.dumps(owner))
        for file in (folder / "manifest.json", *journals(project)):
            file.write_text(file.read_text().replace(str(project.folder), "/gone"))
        assert "2 ok" in project.cli("report", "--summary").stdout
        if model:
            monkeypatch.setattr("profcollect.devices.discovery.cpu_name", lambda: model)
        assert [len(case.samples["wall_ns"]) for case in measure(resume=True)] == [2, 2]
        assert logger() == calls

    def test_cases_that_leave_the_grid_are_named_and_can_return(self, project, measure, logger):
        measure(resume=True, set={"n": 2})
        assert project.load().warnings[0].startswith("the run no longer lists 1 case, such as spec n=1;")
        assert (len(measure(resume=True, set={"n": [1, 2]})), logger(), project.load().warnings) == (
            2,
            [],
            [],
        )

    def test_validating_a_changed_program_says_that_its_times_are_gone(self, project, measure):
        project.write("data.txt", "b")
        measure(resume=True, validate_only=True)
        assert "their times no longer count" in project.load().warnings[0]
        assert "2 ok, only validated" in project.cli("list").stdout

    def test_another_spec_of_the_same_name_does_not_take_the_run_over(self, project):
        project.write("other/spec.yaml", "command: 'true'")
        assert "so this is a new one" in project.cli("run", "other/spec.yaml", "--resume").stderr
        assert [line.split()[1:] for line in project.cli("list").stdout.splitlines()[1:]] == [
            ["2", "ok"],
            ["1", "ok"],
        ]
        project.write("spec.yaml", SPEC + "timeout: 9")
        project.run(None, "--resume")
        assert len(list(project.folder.glob("results/spec/*"))) == 2

    def test_a_copied_and_edited_project_resumes_its_own_copy(self, project, measure, logger):
        project.folder = shutil.copytree(
            project.folder, project.folder.with_name(f"{project.folder.name} copy")
        )
        assert (len(measure(SPEC + "timeout: 9", resume=True)), project.lines("calls.log")) == (2, [])

    def test_resumes_started_together_count_no_sample_twice(self, project, measure, logger):
        racing = [project.start("run", "spec.yaml", "--resume", "--repeats", "20") for _ in range(4)]
        for process in racing:
            errors = process.communicate()[1]
            assert process.returncode == 0 or "being measured by" in errors or "has just resumed" in errors, (
                errors
            )
        assert ([len(case.samples["wall_ns"]) for case in project.cases()], len(logger())) == ([20, 20], 36)

    def test_a_torn_last_line_loses_one_sample(self, project, measure, logger):
        (journal,) = journals(project)
        journal.write_bytes(journal.read_bytes()[:-20])
        assert not any("damaged" in warning for warning in project.load().warnings)
        measure(resume=True)
        assert logger() == ["1 data.txt"]

    @pytest.mark.parametrize("line", range(6))
    def test_a_damaged_line_is_reported_and_measured_again(self, project, measure, line):
        (journal,) = journals(project)
        lines = journal.read_bytes().splitlines(keepends=True)
        lines[line] = b"\xff\x00 garbage\n"
        journal.write_bytes(b"".join(lines))
        assert f"{journal}:{line + 1}: damaged" in project.load().warnings[0]
        assert [len(case.samples["wall_ns"]) for case in measure(resume=True)] == [2, 2]

    @pytest.mark.parametrize("attempts", [1, 2])
    @pytest.mark.parametrize("lines_left", [None, 0, 4])
    def test_a_deleted_or_shortened_journal_is_reported(self, project, measure, attempts, lines_left):
        (journal,) = journals(project)
        if attempts == 2:
            measure(resume=True)  # which has nothing to write
            assert project.load().warnings == []
        if lines_left is None:
            journal.unlink()
        else:
            journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:lines_left]))
        cause = "this journal is gone" if lines_left is None else f"with {lines_left} of its 6 lines left"
        warning = project.load().warnings[0]
        assert (warning.startswith(f"{journal}: "), cause in warning) == (True, True)
        assert [len(case.samples["wall_ns"]) for case in measure(resume=True)] == [2, 2]

    def test_a_deleted_attempt_is_reported(self, project, measure):
        measure(resume=True)
        shutil.rmtree(journals(project)[0].parent)
        assert "0001: the run is damaged, as this attempt is gone" in project.load().warnings[0]

    def test_a_newer_format_is_refused_and_left_alone(self, project):
        (path,) = project.folder.glob("results/*/*/manifest.json")
        text = json.dumps(json.loads(path.read_text()) | {"format_version": 99})
        path.write_text(text)
        for command in (["report"], ["run", "spec.yaml", "--resume"]):
            assert "upgrade profcollect" in project.cli(*command, status=2).stderr
        assert path.read_text() == text


def test_a_failed_case_is_measured_again_and_a_declined_one_is_not(project, measure, logger):
    spec = (
        "command: sh -c './log {n}; test -e mended/* || exit {n}'\ngrid: {n: [0, 1, 77]}\nrepeats: "
        "1\nunsupported: {exit_code: 77}\nignore: mended"
    )
    assert [case.status for case in measure(spec)] == ["ok", "failed", "unsupported"]
    logger()
    project.write("mended/yes", "")
    assert [case.status for case in measure(resume=True)] == ["ok", "ok", "unsupported"]
    assert logger() == ["1"]


def test_a_file_that_the_program_writes_is_not_taken_for_an_input(project, measure, logger):
    project.write("out.txt", "")
    measure("command: sh -c './log {n}; echo {n} >> $0' out.txt\ngrid: {n: [1, 2]}")
    logger()
    measure(resume=True)
    assert logger() == []


def test_set_carries_over_to_a_resume_and_only_does_not(measure, logger):
    measure("command: ./log {n}\ngrid: {n: [1]}\nrepeats: 1", set={"n": [5, 6, 7]}, only={"n": 5})
    assert [case.params["n"] for case in measure(resume=True, only={"n": 6})] == [5, 6]
    measure(resume=True)
    assert logger() == ["5", "6", "7"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_build_is_reused_until_its_source_or_a_header_changes(project, measure, logger):
    project.write("value.h", "#define VALUE 1\n")
    project.write(
        "a.c", '#include <stdio.h>\n#include "value.h"\nint main(void) { printf("V %d", VALUE); }\n'
    )
    measure("""
        build: {steps: [./log built, "cc a.c -o {build_dir}/a"]}
        command: "{build_dir}/a"
        capture: {value: 'V (.)'}
    """)
    first = measure(resume=True)[0].samples
    assert (logger(), first["value"]) == (["built"], [1] * 5)
    project.write("value.h", "#define VALUE 2\n")
    assert (measure(resume=True)[0].samples["value"], logger()) == ([2] * 5, ["built"])
    shutil.rmtree(next(project.folder.glob("results/*/*/builds")))
    assert (measure(resume=True)[0].status, logger()) == ("ok", ["built"])


def test_a_program_edited_during_the_run_is_measured_again(project, measure):
    project.write("prog", "#!/bin/sh\necho V 1\n")
    project.write("edit", "#!/bin/sh\ngrep -q 22 prog || printf '#!/bin/sh\\necho V 22\\n' > prog\n")
    cases = measure(
        "repeats: 3\ntargets:\n  a: {command: ./prog, capture: {v: 'V (.+)'}}\n  b: {command: ./edit}"
    )
    assert cases[0].samples["v"] == [22, 22, 22]
    assert "prog changed during the run" in project.load().warnings[0]


def test_kills_at_random_moments_lose_and_repeat_nothing_that_finished(project, logger, wait_until):
    project.write(
        "spec.yaml",
        "command: sh -c './log {n}; sleep 0.01; echo N {n}'\ngrid: "
        "{n: {from: 1, to: 40}}\nrepeats: 3\ncapture: {seen: 'N (.+)'}",
    )
    generator, kills = random.Random(1), 5
    for _ in range(kills):
        calls = len(project.lines("calls.log"))
        process = project.start("run", "spec.yaml", "--resume")
        wait_until(lambda: len(project.lines("calls.log")) > calls or process.poll() is not None)  # noqa: B023
        time.sleep(generator.uniform(0, 0.15))
        process.kill()
        process.communicate()
    project.run(None, "--resume")
    assert [case.samples["seen"] for case in project.cases()] == [[n] * 3 for n in range(1, 41)]
    assert 120 <= len(logger()) <= 120 + kills


def test_a_second_resume_of_a_running_run_is_refused(project, wait_until):
    project.write(
        "spec.yaml", "command: sh -c 'touch started; until test -e go; do sleep 0.05; done'\nrepeats: 1"
    )
    first = project.start("run", "spec.yaml")
    wait_until((project.folder / "started").exists)
    try:
        assert f"being measured by process {first.pid}" in project.run(None, "--resume", status=2).stderr
    finally:
        project.write("go", "")
        first.communicate()
    assert [case.status for case in project.cases()] == ["ok"]


def test_runs_started_together_get_folders_of_their_own(project):
    project.write("spec.yaml", "command: 'true'")
    processes = [project.start("run", "spec.yaml") for _ in range(3)]
    assert [(process.communicate() and process.returncode) for process in processes] == [0, 0, 0]
    assert project.cli("list").stdout.count("1 ok") == 3


SHOW = "#!/bin/sh\necho V {}\n"
CAPTURE = "\nrepeats: 1\ncapture: {v: 'V (.+)'}"


@pytest.mark.parametrize(
    ("spec", "file"),
    [
        ("command: sh -c './show 3 | cat'", "show"),
        ("command: env ./show", "show"),
        ("command: env show\nenv: {PATH: '{spec_dir}:/usr/bin:/bin'}", "show"),
        ("command: sh -c 'sh later.txt || echo V 1'", "later.txt"),
        ("build: sh -c 'cp show {build_dir}/a'\ncommand: '{build_dir}/a'", "show"),
        ("build: sh make.sh {build_dir}\ncommand: sh -c 'cd {build_dir}; sh code'", "source.c"),
        ("build: make -s TO={build_dir}\ncommand: sh -c 'cd {build_dir}; sh lib*'", "source.c"),
        ("setup: cp show made\ncommand: sh -c 'sh mad?'", "show"),
    ],
)
def test_a_change_is_seen_through_wrappers_shells_and_scripts(project, measure, spec, file):
    for name in ("show", "source.c"):
        project.write(name, SHOW.format(1))
    project.write("make.sh", 'cp source.c "$1/code"')
    (project.folder / "Makefile").write_text("$(TO)/lib.so: source.c\n\tcp source.c $@\n")
    first = measure(spec + CAPTURE)[0]
    assert measure(resume=True)[0].metrics == first.metrics
    project.write(file, SHOW.format(22))
    assert (first.metrics["v"], measure(resume=True)[0].metrics["v"]) == (1, 22)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_header_on_the_include_path_and_a_deleted_product_cause_a_rebuild(project, measure):
    project.write("a.c", '#include <stdio.h>\n#include "k.h"\nint main(void) { printf("V %d", K); }\n')
    project.write("inc/k.h", "#define K 1\n")
    build = "build: {steps: ['mkdir -p {build_dir}/bin', 'cc -Iinc a.c -o {build_dir}/bin/a']}"
    measure(build + "\ncommand: '{build_dir}/bin/a'" + CAPTURE)
    project.write("inc/k.h", "#define K 2\n")
    assert measure(resume=True)[0].metrics["v"] == 2
    next(project.folder.glob("results/*/*/builds/*/bin/a")).unlink()
    assert measure(resume=True)[0].status == "ok"


def test_an_input_edited_during_one_pass_is_still_an_input(project, measure):
    project.write("data", "V 1")
    project.write("show", '#!/bin/sh\ncat "$1"\n[ "$2" != 2 ] || grep -q 99 data || echo V 99 > data\n')
    cases = measure("command: ./show data {n}\ngrid: {n: [1, 2, 3]}" + CAPTURE)
    assert [case.metrics["v"] for case in cases] == [99] * 3
    assert [case.samples for case in measure(resume=True)] == [case.samples for case in cases]


def test_a_resume_starts_the_setups_server_again(project, measure):
    project.write("serve", "#!/bin/sh\nsleep 600 >/dev/null 2>&1 &\necho $! > pid\n")
    project.write("ask", '#!/bin/sh\nps -o stat= -p "$(cat pid)" | grep -qv Z\n')
    spec = "setup: ./serve\ncommand: ./ask\ngrid: {n: [1, 2]}"
    first = measure(spec, only={"n": 1})
    cases = measure(resume=True)
    assert ([case.status for case in cases], cases[0].samples) == (["ok", "ok"], first[0].samples)


def test_a_server_is_started_again_after_an_edit_in_mid_run(project, measure):
    """The server reads its settings once, and the first one must be gone before the second starts."""
    project.write("settings", "1")
    project.write(
        "serve",
        '#!/bin/sh\nps -o stat= -p "$(cat pid.log)" | grep -qv Z && exit 1\n'
        "cp settings loaded.log\nsleep 600 >/dev/null 2>&1 &\necho $! > pid.log\n",
    )
    project.write("ask", "#!/bin/sh\necho V $(cat load*)\ngrep -q 9 settings || echo 9 > settings\n")
    assert measure("setup: ./serve\ncommand: ./ask" + CAPTURE)[0].metrics["v"] == 9


def test_a_setting_of_a_parameter_that_is_gone_does_not_block_a_resume(measure):
    measure("command: echo {old}\ngrid: {old: [1]}", set={"old": 2})
    assert [case.params for case in measure("command: echo {new}\ngrid: {new: [1]}", resume=True)] == [
        {"new": 1}
    ]


def test_old_measurements_never_stand_beside_new_parameters(project, measure):
    measure("command: echo V {t}\ngrid: {n: [1, 2]}\nlet: {k: 1, t: n * k}" + CAPTURE)
    cases = measure(resume=True, set={"k": 100}, only={"n": 2})
    assert ([(case.params["k"], case.metrics["v"]) for case in cases], project.load().pending) == (
        [(100, 200)],
        1,
    )
