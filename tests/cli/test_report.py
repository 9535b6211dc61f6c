"""`profcollect report` on real runs of a stand-in program, which prints synthetic times."""

import csv
import io
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys

import pytest

from profcollect.reports.status import repeat_command

SPEC = """\
name: demo
command: ["{python}", -ISc, "print('TIME', {n} * {k} / 3); raise SystemExit({n} * {k} == 6)"]
grid:
  k: [1, 2]
  n: [1, 2, 3]
capture:
  duration: {regex: 'TIME (\\S+)', unit: ms}
profilers: []
repeats: 1
report: {x: n, series: k}
"""


def profcollect(folder, *arguments, python=(), **options):
    command = [sys.executable, *python, "-c", "from profcollect.cli.app import main; main()", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    env = os.environ | {"COLUMNS": "80"}
    return subprocess.run(command, cwd=folder, encoding="utf-8", env=env, **options)


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    (folder / "demo.yaml").write_text(SPEC)
    done = profcollect(folder, "run", "demo.yaml", "--label", "first")
    assert done.returncode == 1, done.stderr
    return folder


@pytest.fixture
def folder(measured, tmp_path):
    return shutil.copytree(measured, tmp_path / "work")


def run_folder(folder):
    (found,) = (path for path in (folder / "results/demo").iterdir() if path.is_dir())
    return found


def test_the_summary_exits_0_despite_a_failure_writes_nothing_and_loads_no_chart_library(folder):
    before = files(folder)
    done = profcollect(folder, "report", "--summary", python=["-X", "importtime"])
    assert done.returncode == 0
    assert "Best at n=2: k=1 (0.667 ms" in done.stdout
    assert "1 failed: k=2, n=3" in done.stdout
    assert files(folder) == before
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"altair", "pandas"}


def test_json_goes_to_stdout_unrounded_and_writes_nothing(folder):
    before = files(folder)
    cases = json.loads(profcollect(folder, "report", "first", "--format", "json").stdout)["cases"]
    assert [each["status"] for each in cases] == ["ok"] * 5 + ["failed"]
    assert cases[0]["params"] == {"k": 1, "n": 1}
    assert cases[0]["metrics"]["duration_ns"] == pytest.approx(1e6 / 3, rel=1e-12)
    assert files(folder) == before


def test_a_plain_report_prints_the_tables_and_says_where_its_folder_is(folder):
    done = profcollect(folder, "report")
    assert "Cases by status" in done.stdout
    assert done.stderr.strip().endswith("index.html")
    assert (run_folder(folder) / "report/charts/duration_ns.svg").read_text("utf-8").startswith("<svg")


def test_a_folder_that_cannot_be_written_is_an_error_only_where_it_was_asked_for(folder):
    (run_folder(folder) / "report").write_text("in the way")
    done = profcollect(folder, "report", "--charts", "none")
    assert (done.returncode, "Time (ms)" in done.stdout, "--out" in done.stderr) == (0, True, True)
    done = profcollect(folder, "report", "--charts", "none", "--out", "demo.yaml")
    assert (done.returncode, "cannot write the report: demo.yaml" in done.stderr) == (2, True)


def test_a_full_disk_leaves_the_earlier_report_whole(folder):
    def contents():
        return {path: path.read_bytes() for path in files(folder / "out")}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    options = ["--out", "out", "--charts", "none"]
    profcollect(folder, "report", *options)
    before = contents()
    done = profcollect(folder, "report", "first", "first", *options, preexec_fn=limit_file_size)
    assert done.returncode == 2
    assert "cannot write the report: out/index.html: File too large" in done.stderr
    assert contents() == before


def test_a_link_in_the_run_folder_does_not_lead_the_report_elsewhere(folder):
    (folder / "elsewhere").mkdir()
    (run_folder(folder) / "report").symlink_to(folder / "elsewhere")
    done = profcollect(folder, "report", "--charts", "none")
    assert (done.returncode, "report is a link" in done.stderr) == (0, True)
    assert files(folder / "elsewhere") == []


@pytest.mark.parametrize("output_format", ["table", "json"])
def test_the_folder_is_written_though_nobody_reads_the_output(folder, output_format):
    reader, writer = os.pipe()
    os.close(reader)
    options = ["--format", output_format, "--out", "out", "--charts", "none"]
    done = profcollect(folder, "report", *options, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr.startswith("Wrote the report")) == (0, True)
    assert (folder / "out/index.html").is_file()


def test_reading_a_run_starts_none_of_its_programs_and_imports_none_of_its_code(tmp_path):
    (tmp_path / "work.py").write_text("open('ran', 'w')\ndef make():\n    return lambda: None\n")
    (tmp_path / "demo.yaml").write_text(
        """
        repeats: 1
        profilers: []
        device: cpu
        setup: [touch, ran]
        build: [touch, ran]
        targets:
          program: {command: [touch, ran], validate: {command: [touch, ran]}, requires: {modules: work}}
          function: {function: "work.py:make"}
        """
    )
    assert profcollect(tmp_path, "run", "demo.yaml", "--label", "a").returncode == 0
    (tmp_path / "ran").unlink()
    before = files(tmp_path)
    for command in (["report", "--out", "out", "--charts", "none"], ["compare", "a", "a"]):
        assert profcollect(tmp_path, *command, "--spec", "demo.yaml").returncode == 0
        assert profcollect(tmp_path, *command).returncode == 0
    assert sorted([*before, *files(tmp_path / "out")]) == files(tmp_path)


def test_an_edited_spec_redraws_overlaid_runs_with_a_new_formula(folder):
    edited = SPEC.replace("series: k}", "series: k, metrics: twice}") + "metrics: {twice: 2 * n}\n"
    (folder / "edited.yaml").write_text(edited)
    runs = ["first", str(run_folder(folder))]
    options = ["--spec", "edited.yaml", "--format", "csv", "--out", "both", "--charts", "json"]
    rows = list(csv.DictReader(io.StringIO(profcollect(folder, "report", *runs, *options).stdout)))
    assert len({row["run"] for row in rows}) == 2
    assert [float(row["twice"]) for row in rows[:3]] == [2, 4, 6]
    assert (folder / "both/charts/twice.vl.json").is_file()


def test_an_unknown_chart_format_is_bad_usage(tmp_path):
    done = profcollect(tmp_path, "report", "--charts", "gif")
    assert (done.returncode, "'gif' is not one of svg, png, json" in done.stderr) == (2, True)


def test_the_line_that_repeats_a_case_selects_just_that_case(project):
    project.run(
        "command: [echo, '{a}', '{n}', '{b}']\ngrid: {a: ['x,y', '1..2', \"it's\", x], n: [0.50, 2]}",
        "--set",
        "b=1",
    )
    data = project.load()
    for case in data.cases[::2]:
        words = shlex.split(repeat_command(data, case))
        assert project.cli(*words[1:], "--dry-run").stdout.splitlines()[-2:] == [
            f"  time x5: {shlex.join(case.passes[0].commands[0])}",
            "1 case",
        ]
