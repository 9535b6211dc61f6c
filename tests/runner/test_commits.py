"""`gate` and `run --commits` in real git repositories. The program prints a synthetic time."""

import json
import os
import re
import signal
import subprocess

import pytest

import profcollect

SPEC = """
    build: cp time.txt {build_dir}/time.txt
    command: [sh, prog.sh, "{build_dir}/time.txt", "{n}"]
    grid: {n: [1, 2]}
    capture: {duration: {regex: 'T (\\S+)', unit: us}}
    device: cpu
"""
# The last digit varies from process to process, by less than 1%.
PROGRAM = 'echo "T $(($(cat "$1") * $2 * 1000 + $$ % 7))"\n'


class Repository:
    def __init__(self, project):
        self.project, self.folder, self.write = project, project.folder, project.write
        self.git("init", "--quiet", "--initial-branch=main")
        self.first = self.commit("First", {"spec.yaml": SPEC, "prog.sh": PROGRAM, "time.txt": "10"})

    def git(self, *words, folder=None):
        settings = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "protocol.file.allow=always",
        ]
        done = subprocess.run(
            ["git", *settings, *words], cwd=folder or self.folder, capture_output=True, text=True, check=True
        )
        return done.stdout.strip()

    def commit(self, message, files):
        for name, text in files.items():
            self.write(name, text)
        self.git("add", *files)
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "--short", "HEAD")

    def gate(self, *arguments, against="HEAD", status=0):
        done = self.project.cli("gate", "spec.yaml", "--against", against, *arguments, status=status)
        return " ".join((done.stdout + done.stderr).split())

    def files(self):
        kept = (path for path in self.folder.rglob("*") if path.is_file() and "results" not in path.parts)
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in kept}


@pytest.fixture
def repository(project, tmp_path_factory):
    project.env |= {"TMPDIR": str(tmp_path_factory.mktemp("scratch"))}
    project.env["PROFCOLLECT_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))
    return Repository(project)


def test_unchanged_code_passes_and_the_repository_is_left_as_it_was(repository):
    repository.commit("Build among the sources", {"spec.yaml": SPEC + "    setup: touch made.o\n"})
    repository.write("prog.sh", PROGRAM + "# an edit that is not staged\n")
    before = repository.files()
    assert "Gate passed: every case is shown to be at most 5% worse." in repository.gate()
    assert repository.files() == before
    assert repository.git("status", "--short") == "M prog.sh"
    assert os.listdir(repository.project.env["TMPDIR"]) == []  # noqa: PTH208


def test_a_slower_working_tree_fails_and_its_run_is_stored(repository):
    repository.write("time.txt", "12")
    assert "Gate failed: 2 cases slower by over 5%" in repository.gate(status=1)
    assert "Gate passed" in repository.gate("--fail-on-slowdown", "25")
    data = repository.project.load()
    times = {(c.params["commit"], c.params["n"]): round(c.metrics["duration_ns"] / 1e6) for c in data.cases}
    assert times == {
        (repository.first, 1): 10,
        (repository.first, 2): 20,
        ("working-tree", 1): 12,
        ("working-tree", 2): 24,
    }
    assert [run.git_commit.endswith("-dirty") for run in data.parts.values()] == [False, True]


def test_each_side_is_measured_by_its_own_spec(repository):
    repository.write("slow.txt", "15")
    repository.write("spec.yaml", SPEC.replace("cp time.txt", "cp slow.txt"))
    assert "n=1: 50% slower" in repository.gate(status=1)


def test_only_the_undecided_case_gets_more_repeats_until_the_time_is_up(repository):
    wild = 'noise=$(od -An -N2 -tu2 /dev/urandom); echo "T $((1000 + $$ % 7 + ($2 - 1) * $noise))"'
    repository.commit("Be noisy", {"prog.sh": wild})
    text = repository.gate("--time-limit", "1.5", "--fail-on-slowdown", "1", status=2)
    assert "Gate undecided: 1 case may or may not be over 1% worse (n=2)." in text
    steady, noisy, *_ = (len(case.samples["duration_ns"]) for case in repository.project.cases())
    assert steady == 8 < noisy


def test_a_bad_commit_a_missing_spec_and_a_broken_build_name_their_side(repository):
    assert "--against: 'mian' is not a commit" in repository.gate(against="mian", status=2)
    repository.git("mv", "time.txt", "moved.txt")
    text = repository.gate(status=1)
    assert "2 cases no longer ok in the working tree" in text
    assert "build: " in text.partition("now failed")[2]
    broken = repository.commit("Break the build", {"prog.sh": PROGRAM})
    repository.write("time.txt", "10")
    assert (
        f"error: the base, {broken}: no case is ok, so there is nothing to compare with (build: "
        in repository.gate(status=2)
    )
    repository.git("rm", "--quiet", "--cached", "spec.yaml")
    bare = repository.commit("Drop the spec", {"time.txt": "10"})
    assert f"the base, {bare}, has no spec.yaml" in repository.gate(status=2)


def test_a_killed_gate_leaves_no_copy_and_no_worktree(repository, wait_until):
    repository.write("prog.sh", "touch $TMPDIR/../started-$PPID; sleep 100")
    scratch = repository.folder / repository.project.env["TMPDIR"]
    process = repository.project.start("gate", "spec.yaml", "--against", "HEAD")
    wait_until((scratch.parent / f"started-{process.pid}").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    wait_until(lambda: not any(scratch.iterdir()))
    assert len(repository.git("worktree", "list").splitlines()) == 1


def test_the_base_never_runs_the_working_trees_program(repository, tmp_path_factory):
    repository.commit(
        "Use a full path", {"spec.yaml": SPEC.replace("prog.sh", str(repository.folder / "prog.sh"))}
    )
    repository.write("prog.sh", PROGRAM.replace("1000", "2000"))
    assert "prog.sh from the working tree, and not its own" in repository.gate(status=2)
    shared = tmp_path_factory.mktemp("shared") / "prog.sh"
    repository.commit(
        "Build into one place", {"spec.yaml": f"build: cp prog.sh {shared}\ncommand: sh {shared}\n"}
    )
    assert f"every commit builds {shared}" in repository.gate(status=2)


def test_python_imports_follow_the_commit(repository):
    spec = (
        SPEC.partition("command")[0]
        + "command: ['{python}', -S, -c, 'import mine']"
        + SPEC.partition('"]')[2]
    )
    repository.commit("Use a package", {"spec.yaml": spec, "src/mine.py": "print('T 10')"})
    repository.write("src/mine.py", "print('T 20')")
    repository.project.env["PYTHONPATH"] = str(repository.folder / "src")
    assert "2.00x slower" in repository.gate(status=1)


def test_submodules_export_ignored_files_and_ignored_inputs_reach_the_base(repository, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    (library / "part.txt").write_text("1")
    for words in (["init"], ["add", "."], ["commit", "--message=Part"]):
        repository.git(*words, folder=library)
    repository.git("submodule", "add", str(library), "lib")
    repository.write("data/1.bin", "x")
    repository.write("data/2.bin", "x")
    files = {".gitattributes": "time.txt export-ignore", ".gitignore": "data"}
    files |= {
        "spec.yaml": SPEC + "    inputs: data/{n}.bin\n",
        "prog.sh": f"cat lib/part.txt data/$2.bin && {PROGRAM}",
    }
    repository.commit("Read more", files)
    assert "Gate passed" in repository.gate()


def test_counters_can_be_the_metric_and_are_otherwise_taken_only_for_what_changed(repository, oclgrind):
    kernel = """
        __kernel void add(__global float *a) {
            float sum = 0;
            for (int i = 0; i < (SLOW ? STEPS : 64); i++)
                sum += ((volatile __global float *)a)[i % 64] * sum + 1;
            a[64 + get_global_id(0)] = sum;
        }
    """
    spec = """
        kernel:
          {source: add.cl, name: add, defines: {SLOW: slow}, blocks: 1, threads: 32,
           args: [a], buffers: {a: {shape: 128}}}
        grid: {slow: [0, 1]}
        profilers: [oclgrind]
        iterations: 3
    """
    repository.commit("Add a kernel", {"spec.yaml": spec, "add.cl": kernel.replace("STEPS", "64")})
    repository.write("add.cl", kernel.replace("STEPS", "128"))
    text = repository.gate("--metric", "global_loads", "--fail-on-slowdown", "0", status=1)
    assert "slow=1: global loads +100% (worse)" in text
    repository.write("add.cl", kernel.replace("STEPS", "8192"))
    text = repository.gate("--fail-on-slowdown", "100", status=1)
    assert re.search(r"slow=1: [\d.]+x slower; .*global loads x128", text)
    assert ["global_loads" in case.metrics for case in repository.project.cases()] == [False, True] * 2


def test_a_range_of_commits_shows_where_the_step_is(repository):
    same = repository.commit("Tidy", {"prog.sh": PROGRAM + "\n"})
    slow = repository.commit("Use <b>more</b>", {"time.txt": "13"})
    last = repository.commit("Tidy again", {"prog.sh": PROGRAM})
    project = repository.project
    project.run(None, "--commits", f"{repository.first}..main")
    report = project.report()
    assert [case["params"] for case in report["cases"]][::2] == [
        {"commit": each, "n": 1} for each in (same, slow, last)
    ]
    assert [(step["before"], step["at"], round(step["change"], 2)) for step in report["steps"]] == [
        (same, slow, 0.3)
    ] * 2
    assert (
        f"Step at {slow} (Use <b>more</b>): n=1: 30% slower."
        in project.cli("report", "--charts", "json").stdout
    )
    (chart,) = project.folder.glob("results/*/*/report/charts/history-n-1.vl.json")
    assert [row.get("mark") for row in json.loads(chart.read_text())["datasets"].popitem()[1]] == [
        None,
        "+30%",
        None,
    ]
    assert "duration_ns" in project.cli("show", f"commit={slow}", "n=2").stdout
    bencher = json.loads(project.cli("report", "--format", "bencher").stdout)
    assert bencher["spec n=1"]["latency"]["value"] == pytest.approx(13e6, rel=0.01)
    action = json.loads(project.cli("report", "--format", "github-action-benchmark").stdout)
    assert [(each["name"], each["unit"], round(each["value"] / 1e6)) for each in action] == [
        ("spec n=1", "ns", 13),
        ("spec n=2", "ns", 26),
    ]


def test_a_run_of_commits_resumes_with_more_of_them(repository):
    second = repository.commit("Second", {"time.txt": "20"})
    spec, results = repository.folder / "spec.yaml", repository.folder / "results"
    one = profcollect.run(spec, results=results, commits=second, repeats=2)
    both = profcollect.run(spec, results=results, commits=f"{repository.first},{second}", resume=True)
    assert (both.folder, len(both.cases)) == (one.folder, 4)
    assert [case.samples for case in both.cases[2:]] == [case.samples for case in one.cases]
    assert profcollect.run(spec, results=results, resume=True).folder != one.folder


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--commits", "HEAD..HEAD"], "has 0 commits; a range is written OLDER..NEWER"),
        (["--commits", "--output=x"], "'--output=x' is not a commit"),
        (["--commits", "HEAD", "--slurm"], "leave out --devices and --slurm"),
        (["--commits", "HEAD", "--search", "3"], "use a spec without `search`"),
    ],
)
def test_commits_that_cannot_be_measured_are_refused(repository, arguments, words):
    assert words in repository.project.run(None, *arguments, status=2).stderr
    assert not (repository.folder / "results").exists()


def test_the_stored_runs_of_a_spec_are_a_history_too(repository):
    project = repository.project
    project.run()
    project.run(None, "--set", "n=7")
    repository.write("time.txt", "40")
    project.run()
    report = project.report("--history")
    assert [(name, run["git_dirty"]) for name, run in report["runs"].items()] == [
        (repository.first, False),
        (f"{repository.first}-dirty", True),
    ]
    assert [round(step["change"]) for step in report["steps"]] == [3, 3]
