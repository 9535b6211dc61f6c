"""A result is reused only if nothing that could have reached it has changed."""

import os
import re
import shutil
import subprocess
import sys

import pytest

CAPTURE = "\nrepeats: 1\ncapture: {v: 'V (.+)'}\n"
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def values(cases):
    return [case.metrics.get("v") for case in cases]


def samples(cases):
    return [case.samples["wall_ns"] for case in cases]


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture
def sees(measure):
    """Whether a resume keeps the samples until `write(9)`, and then measures 9."""

    def sees(spec, write):
        write(1)
        first = measure(spec + CAPTURE)
        assert (values(first), samples(measure(resume=True))) == ([1], samples(first))
        write(9)
        return values(measure(resume=True)) == [9]

    return sees


@pytest.mark.parametrize(
    ("command", "file", "text"),
    [
        ("./wrapper", "deep/er/bench", "#!/bin/sh\necho V {}"),
        ("'{python} -B main.py'", "package/module.py", "print('V {}')"),
        ("sh -c 'cat data/*'", "data/table", "V {}"),
        ("sh -c 'cat .en?'", ".env", "V {}"),
        ("cat README.md", "README.md", "V {}"),
        ("sh -c 'cat $0/*' texts", "texts/one.md", "V {}"),
        ("sh -c 'cat *.lo?'\ninputs: '*.log'", "old.log", "V {}"),
    ],
)
def test_a_file_in_the_project_counts(project, sees, command, file, text):
    project.write("wrapper", "#!/bin/sh\nexec deep/*/b*\n")
    project.write("main.py", "import package.module")
    assert sees(f"command: {command}", lambda value: project.write(file, text.format(value)))


@pytest.mark.parametrize(
    ("spec", "script"),
    [
        ("command: ./wrapper", "exec OUTSIDE/bench"),
        ("command: ./wrapper", 'exec "$(dirname "$0")/RELATIVE/bench"'),
        ("command: ./wrapper", 'exec "$TOOLS"/bench'),
        ("command: ./wrapper\nenv: {PATH: 'OUTSIDE:/usr/bin:/bin'}", "bench"),
        ("command: ./wrapper --data=OUTSIDE", "${1#*=}/b*"),
        ("command: ./wrapper\nenv: {DATA: OUTSIDE}", "$(printenv DATA)/b*"),
        ("command: sh -c ./b*\ncwd: OUTSIDE", ""),
    ],
)
def test_a_file_outside_the_project_counts_if_anything_names_it(
    project, sees, outside, monkeypatch, spec, script
):
    def filled(text):
        return text.replace("OUTSIDE", str(outside)).replace(
            "RELATIVE", os.path.relpath(outside, project.folder)
        )

    monkeypatch.setenv("TOOLS", str(outside))
    project.write("wrapper", f"#!/bin/sh\n{filled(script)}\n")
    assert sees(filled(spec), lambda value: project.write(outside / "bench", f"#!/bin/sh\necho V {value}"))


def test_the_whole_checkout_around_a_spec_counts(project, sees):
    (project.folder / ".git").mkdir()
    top, project.folder = project.folder, project.folder / "benchmarks"
    project.write(
        "main.py", "import sys, pathlib\nsys.path += map(str, pathlib.Path.cwd().parents)\nimport lib"
    )
    assert sees(
        "command: '{python} -B main.py'", lambda value: (top / "lib.py").write_text(f"print('V {value}')")
    )


@needs_cc
@pytest.mark.parametrize("link", ["-lk -Wl,-rpath,{}", "-DLATER -ldl"])
def test_a_library_outside_the_project_counts(project, sees, outside, monkeypatch, link):
    def build(value):
        (outside / "k.c").write_text(f"int k(void) {{ return {value}; }}")
        subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "libk.so"], cwd=outside, check=True)

    build(1)
    project.write(
        "m.c",
        """
        #include <dlfcn.h>
        #include <stdio.h>
        #ifdef LATER
        #define k ((int (*)(void))dlsym(dlopen("libk.so", RTLD_NOW), "k"))
        #else
        int k(void);
        #endif
        int main(void) { printf("V %d", k()); }
        """,
    )
    if "LATER" in link:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(outside))
    subprocess.run(
        ["cc", "m.c", f"-L{outside}", *link.format(outside).split()], cwd=project.folder, check=True
    )
    project.write("wrapper", "#!/bin/sh\n./a.out\n")
    assert sees("command: ./wrapper", build)


@pytest.mark.parametrize("kind", ["named", "installed", "editable"])
def test_a_python_package_counts(project, sees, outside, kind):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / ".venv"], check=True)
    (site,) = project.folder.glob(".venv/lib/*/site-packages")
    project.write("main.py", "import inner" if kind == "named" else "import outer")
    project.write(site / "outer/__init__.py", "import inner")
    if kind == "editable":
        project.write(site / "inner.pth", str(outside))
        project.write(
            site / "inner-1.dist-info/direct_url.json",
            f'{{"url": "{outside.as_uri()}", "dir_info": {{"editable": true}}}}',
        )

    def install(value):
        project.write((outside if kind == "editable" else site) / "inner/__init__.py", f"print('V {value}')")
        if kind == "installed":
            project.write(site / f"inner-{value}.dist-info/RECORD", "inner/__init__.py")

    assert sees("command: .venv/bin/python -B main.py", install)


def test_an_edit_that_keeps_the_size_and_the_time_counts(project, sees):
    assert sees("command: cat data", lambda value: os.utime(project.write("data", f"V {value}"), (1, 1)))


def test_a_variable_counts_and_only_its_digest_is_stored(project, sees, monkeypatch):
    monkeypatch.setenv("API_KEY", "made-up-4711")
    assert sees("command: sh -c 'echo V $THREADS'", lambda value: monkeypatch.setenv("THREADS", str(value)))
    stored = [path for path in project.folder.glob("results/**/*") if path.is_file()]
    assert not any(b"made-up-4711" in path.read_bytes() for path in stored)
    assert {path.stat().st_mode & 0o77 for path in stored if b"API_KEY" in path.read_bytes()} == {0}


@pytest.mark.parametrize("writer", ["setup", "command"])
def test_a_file_that_the_sweep_wrote_counts_once_somebody_else_changes_it(project, sees, writer):
    project.write("make", "#!/bin/sh\ntest -e cached || echo V 1 > cached\ncat cached\n")
    spec = "command: ./make" + "\nsetup: ./make" * (writer == "setup")
    assert sees(spec, lambda value: value == 9 and project.write("cached", "V 9"))


def test_a_setup_runs_again_when_its_variables_change(measure):
    spec = "setup: sh -c 'echo V $N > data'\ncommand: cat data\nenv: {N: %d}" + CAPTURE
    assert [values(measure(spec % value, resume=True)) for value in (1, 2)] == [[1], [2]]


WRITER = "command: sh -c 'echo {n} >> calls; date +%N > out-{n}.csv'\ngrid: {n: [1, 2, 3]}\nrepeats: 2\n"


def test_what_is_plainly_no_input_costs_no_result(project, measure, monkeypatch):
    before = samples(measure(WRITER + "ignore: [plots, '*.png', $TICKET_*]\nenv: {THREADS: 2}"))
    for name in ("notes.md", "TODO.txt", "build.log", ".git/index", "a.c~", "plots/a.py", "old/b.png"):
        project.write(name, "text")
    for name in ("SSH_TTY", "SLURM_JOB_ID", "TMUX", "OLDPWD", "TICKET_ID", "THREADS"):
        monkeypatch.setenv(name, "77")
    project.write("export.json", project.cli("report", "--format", "json").stdout)
    project.cli("report", "--out", "pages", "--charts", "json")
    (project.folder / "out-1.csv").unlink()
    assert (samples(measure(resume=True)), len(project.lines("calls"))) == (before, 6)


def test_outputs_that_are_there_before_the_run_are_still_no_inputs(project, measure):
    for name in ("calls", "out-1.csv", "out-2.csv", "out-3.csv"):
        project.write(name, "")
    measure(WRITER.replace("sh -c '", "sh -c 'sleep 0.1; "))
    measure(WRITER, repeats=1)
    measure(resume=True)
    assert (len(project.lines("calls")), project.load().warnings) == (6 + 3, [])


def test_the_runs_own_messages_may_go_to_a_file_in_the_project(project):
    project.write("spec.yaml", WRITER)
    line = f"{sys.executable} -m profcollect run spec.yaml --resume"
    for ending in ("2>&1 | tee said.txt", "> out.txt 2> errors.txt", ""):
        subprocess.run(f"{line} {ending}", shell=True, cwd=project.folder, check=True, capture_output=True)
    assert len(project.lines("calls")) == 6


def test_the_output_of_a_pass_that_was_killed_is_no_input(project, wait_until):
    project.write(
        "spec.yaml",
        "command: sh -c 'echo >> calls; sleep 0.05; touch out-{n}; test -e go.md -o {n} = 1 || sleep 60'\n"
        "grid: {n: [1, 2]}\nrepeats: 1\nignore: go.md",
    )
    process = project.start("run", "spec.yaml")
    wait_until((project.folder / "out-2").exists)
    process.kill()
    process.communicate()
    (attempt,) = project.folder.glob("results/*/*/attempts/0001")
    wait_until(lambda: attempt.stat().st_mtime_ns >= (project.folder / "out-2").stat().st_ctime_ns)
    project.write("go.md", "")
    assert "Reusing 1 of 2 cases" in project.run(None, "--resume").stderr


def test_a_resume_says_what_it_reuses_and_why_it_measures_the_rest(project):
    def resume(*options):
        lines = project.run(
            None, "--resume", *options, status=int("--dry-run" not in options)
        ).stderr.splitlines()
        return [line.strip() for line in lines if re.match(r"Reusing|  \d", line)]

    spec = "command: test {n} != 3\ngrid: {n: [1, 2, 3, 4]}\nrepeats: 1\n"
    project.run(spec, "--only", "n=1,2,3", status=1)
    expected = ["Reusing 2 of 4 cases; the rest:", "1 case: failed before", "1 case: not measured yet"]
    assert resume("--dry-run") == resume() == expected
    project.write("lib/k.py", "")
    project.env["OMP_NUM_THREADS"] = "3"
    assert resume() == ["Reusing 0 of 4 cases; the rest:", "4 cases: $OMP_NUM_THREADS, lib/k.py changed"]
    project.write("spec.yaml", spec + "env: {MODE: a}")
    assert resume()[1] == "4 cases: MODE changed in the spec's `env`"


def test_results_outside_only_are_hidden_while_their_inputs_differ(project, measure, monkeypatch):
    monkeypatch.setenv("THREADS", "1")
    first = measure("command: sh -c 'echo V $THREADS' {n}\ngrid: {n: [1, 2]}" + CAPTURE)
    monkeypatch.setenv("THREADS", "8")
    assert (values(measure(resume=True, only={"n": 2})), project.load().pending) == ([8], 1)
    monkeypatch.setenv("THREADS", "1")
    cases = measure(resume=True)
    assert (values(cases), cases[0].samples) == ([1, 1], first[0].samples)


def test_ignoring_a_file_after_an_interrupt_saves_the_cases_not_yet_measured_again(project, measure):
    spec = "command: sh -c 'test ! -e stop || kill -INT $PPID'\ngrid: {n: [1, 2, 3]}\nrepeats: 1\n"
    before = samples(project.run(spec) and project.cases())
    project.write("stop", "")
    project.run(None, "--resume", status=130)
    project.run(spec + "ignore: stop", "--resume", "--only", "n=3", status=1)
    assert samples(project.cases())[-1] == before[-1]


FLAKY = "#!/bin/sh\necho >> count; [ $(wc -l < count) = 2 ] && echo WRONG || echo PASSED\n"


def test_a_wrong_answer_stays_until_the_program_changes(project, measure):
    project.write("prog", FLAKY)
    spec = "command: ./prog\nvalidate: {regex: PASSED}\n"
    for more in ("", "", "repeats: 9", "capture: {x: {regex: x(.), optional: true}}"):
        assert [case.status for case in measure(spec + more, resume=True)] == ["invalid"]
    assert len(project.lines("count")) == 2
    project.write("prog", FLAKY + "# mended")
    assert [case.status for case in measure(resume=True)] == ["ok"]


def test_damage_to_a_middle_attempt_is_reported_and_brings_no_old_result_back(project, measure):
    for value in (1, 9, 9):
        project.write("data", f"V {value}")
        measure("command: cat data" + CAPTURE, resume=True)
    (journal,) = project.folder.glob("results/*/*/attempts/0002/*.jsonl")
    journal.write_text(journal.read_text().replace("{", "#"))
    assert (project.cases(), f"{journal}:1 and 1 more: damaged" in project.load().warnings[0]) == ([], True)
    assert (values(measure(resume=True)), "damaged" in project.load().warnings[0]) == ([9], True)


def test_a_file_that_keeps_changing_costs_one_more_try_and_no_result(project, measure):
    project.write("plot.py", "")
    cases = measure("command: sh -c 'echo >> calls; for f in pl*; do echo >> $f; done'\nrepeats: 2")
    assert (len(samples(cases)[0]), len(project.lines("calls"))) == (2, 4)
    assert "plot.py changed while the cases ran" in project.load().warnings[1]


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("./wrapper", 'sh "OUTSIDE/my tools/bench"'),
        ("./wrapper '--run=OUTSIDE/my tools/bench'", 'sh "${1#*=}"'),
        ("./wrapper", 'sh "$(printenv "TOOLS")"/b*'),
        ("./wrapper", "launch"),
        ("./link", ""),
    ],
)
def test_a_file_counts_behind_spaces_variables_and_links(
    project, sees, outside, monkeypatch, command, script
):
    tools = outside / "my tools"
    monkeypatch.setenv("TOOLS", str(tools))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{outside}/bin")
    project.write(outside / "bin/launch", f"#!/bin/sh\nsh '{tools}/bench'")
    project.write(tools / "start", '#!/bin/sh\ncd "$(dirname "$(readlink "$0")")"; sh bench')
    (project.folder / "link").symlink_to(tools / "start")
    project.write("wrapper", f"#!/bin/sh\n{script}\n".replace("OUTSIDE", str(outside)))
    spec = f"command: {command}".replace("OUTSIDE", str(outside))
    assert sees(spec, lambda value: project.write(tools / "bench", f"echo V {value}"))


def test_a_module_beside_the_specs_folder_counts(project, sees, outside):
    path = f"str(pathlib.Path(__file__).resolve().parents[1] / '{outside.name}')"
    project.write("main.py", f"import pathlib, sys\nsys.path.append({path})\nimport lib")
    assert sees(
        "command: '{python} -B main.py'", lambda v: project.write(outside / "lib.py", f"print('V {v}')")
    )


PRINTS_K = '#include <stdio.h>\nint k(void);\nint main() { printf("V %d\\n", k()); }'


@needs_cc
@pytest.mark.parametrize("spec", ["command: bin/m", "build: cc m.c -lstatic -o m\ncommand: ./m"])
def test_a_library_counts_behind_a_link_and_on_the_linkers_path(project, sees, outside, monkeypatch, spec):
    def write(value):
        project.write(outside / "k.c", f"int k(void) {{ return {value}; }}")
        steps = "mkdir -p bin lib; cc -fPIC -c k.c; cc -shared k.o -o lib/libk.so; ar rcs lib/libstatic.a k.o"
        link = f"cc {project.folder}/m.c -lk -Wl,-rpath,'$ORIGIN/../lib' -o bin/m"
        subprocess.run(f"{steps}; [ -e bin/m ] || {link}", shell=True, cwd=outside, check=True)

    monkeypatch.setenv("LIBRARY_PATH", f"{outside}/lib")
    project.write("m.c", PRINTS_K)
    (project.folder / "bin").symlink_to(outside / "bin")
    assert sees(spec, write)


@needs_cc
def test_a_header_counts_where_the_compiler_writes_its_own_list(project, sees, outside):
    project.write("m.c", f"#include <k.h>\n{PRINTS_K}")
    project.write("flags", f"-I{outside}")
    spec = "build: cc -MMD @flags m.c -o m\ncommand: ./m"
    assert sees(spec, lambda value: project.write(outside / "k.h", f"int k(void) {{ return {value}; }}"))


@needs_cc
def test_a_setups_make_compiles_again_with_new_flags(project, sees, monkeypatch):
    project.write("m.c", f"{PRINTS_K} int k(void) {{ return K; }}")
    assert sees("setup: make m\ncommand: ./m", lambda value: monkeypatch.setenv("CFLAGS", f"-DK={value}"))


def test_builds_run_without_ccache(measure):
    spec = "build: sh -c 'echo V $CCACHE_DISABLE > made'\ncommand: cat made"
    assert values(measure(spec + CAPTURE)) == [1]


@pytest.mark.parametrize("name", ["HISTOGRAM_BINS", "TERMS", "NUM_SESSIONS"])
def test_a_variable_counts_that_only_resembles_a_logins(sees, monkeypatch, name):
    assert sees(f"command: sh -c 'echo V ${name}'", lambda value: monkeypatch.setenv(name, str(value)))


def test_a_program_that_is_replaced_in_mid_run_is_built_again(project, measure):
    project.write("source", "#!/bin/sh\necho V 1")
    project.write("go", "#!/bin/sh\n[ -e once.log ] || sed -i s/1/9/ app; touch once.log; ./app")
    assert values(measure("build: cp source app\ncommand: ./go" + CAPTURE)) == [1]


def test_data_that_a_setup_makes_anew_is_not_mixed_with_the_old(project, measure):
    spec = "setup: sh -c 'echo V $$ > data'\ngrid: {n: [1, 2]}\ncommand: sh -c 'cat data' {n}" + CAPTURE
    measure(spec, only=["n=1"])
    (project.folder / "data").unlink()
    first, second = values(measure(resume=True))
    assert first == second


@pytest.mark.parametrize("is_lost", [False, True])
def test_old_results_stay_hidden_with_odd_names_and_without_the_watch_record(project, measure, is_lost):
    project.write("go", "#!/bin/sh\necho >> \"$(printf 'out\\377')\"; cat data")
    project.write("data", "V 1")
    measure("command: ./go {n}\ngrid: {n: [1, 2]}" + CAPTURE)
    project.write("data", "V 9")
    assert values(measure(resume=True, only=["n=1"])) == [9]
    if is_lost:
        next(project.folder.glob("results/*/*/attempts/0002/*.watched")).unlink()
    assert values(project.cases()) == [9]
