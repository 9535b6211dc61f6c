import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SPEC = "command: ./log {n}\ngrid: {n: {from: 1, to: 30}}\nrepeats: 1\n"


def test_a_file_size_quota_ends_with_a_message_and_a_resume_finishes(project, logger):
    project.run(SPEC)
    logger()
    room = next(project.folder.glob("results/*/*/attempts/*/*.jsonl")).stat().st_size * 9 // 10
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    process = project.start(
        "run", "spec.yaml", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (2, False)
    assert ".jsonl: File too large. What was measured is kept" in errors
    kept = {case.id: case.samples for case in project.cases()}
    assert 0 < len(kept) < 30
    project.run(None, "--resume")
    assert kept.items() <= {case.id: case.samples for case in project.cases()}.items()
    assert (len(project.cases()), len(logger())) == (30, 31)


@pytest.fixture
def small_disk(project):
    """Runs a shell script with `results` on a file system of 200 KiB, and copies what it left to `kept`."""
    (project.folder / "results").mkdir()

    def run(script):
        mount = "mount -t tmpfs -o size=200k none results"
        steps = f'profcollect() {{ "$0" -m profcollect "$@"; echo "exit $?"; }}\n{mount} || exit\n{script}'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", steps, sys.executable]
        return subprocess.run(command, cwd=project.folder, env=os.environ, capture_output=True, text=True)

    if not shutil.which("unshare") or run("").returncode:
        pytest.skip("needs unshare and the right to mount a tmpfs")
    return run


def test_a_disk_that_fills_during_a_run_keeps_what_finished(project, logger, small_disk):
    project.write(
        "log", '#!/bin/sh\necho "$@" >> calls.log\n[ $1 != 5 ] || head -c 1M /dev/zero > results/ballast\n:'
    )
    project.write("spec.yaml", SPEC.replace("30", "60"))
    done = small_disk("profcollect run spec.yaml; rm results/ballast; cp -r results kept")
    assert (done.stdout, "No space left on device. What was measured is kept" in done.stderr) == (
        "exit 2\n",
        True,
    )
    measured = len(project.report("--results", "kept")["cases"])
    assert 5 <= measured < 59 and len(logger()) - measured in (0, 1)
    project.run(None, "--resume", "--results", "kept")
    assert logger() == [str(n) for n in range(measured + 1, 61)]


@pytest.mark.parametrize("free_pages", [0, 1, 2])
def test_a_full_disk_leaves_earlier_runs_whole_and_no_half_of_a_new_one(
    project, logger, small_disk, free_pages
):
    project.write("spec.yaml", SPEC)
    file = Path(__file__).parents[1] / "parsers" / "synthetic" / "ncu_raw.csv"
    done = small_disk(f"""
        profcollect run spec.yaml
        head -c {4096 * free_pages} /dev/zero > results/room
        head -c 1M /dev/zero > results/ballast; rm results/room
        profcollect run spec.yaml
        profcollect import '{file}'
        profcollect run spec.yaml --resume --repeats 2
        cp -r results kept
    """)
    assert (done.stdout.split()[1::2], "Traceback" in done.stderr) == (["0", "2", "2", "2"], False)
    assert done.stderr.count("No space left on device; choose a folder with --results") >= 2
    assert len(list(project.folder.glob("kept/*/*"))) == 1
    assert [case["status"] for case in project.report("--results", "kept")["cases"]] == ["ok"] * 30


def test_a_read_only_results_folder_refuses_runs_and_still_reports(project, logger):
    project.run(SPEC)
    # Root may write anywhere until it gives that up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be refused a write")
    folders = [project.folder / "results", *project.folder.glob("results/**/")]
    for folder in folders:
        folder.chmod(0o555)

    def cli(*arguments):
        command = [*prefix, sys.executable, "-m", "profcollect", *arguments]
        return subprocess.run(command, cwd=project.folder, env=os.environ, capture_output=True, text=True)

    try:
        for done in (cli("run", "spec.yaml"), cli("run", "spec.yaml", "--resume")):
            assert (done.returncode, "Permission denied; choose a folder" in done.stderr) == (2, True)
        done = cli("report", "--summary")
        assert (done.returncode, "30 ok" in done.stdout) == (0, True)
    finally:
        for folder in folders:
            folder.chmod(0o755)


@pytest.mark.parametrize(
    "command",
    [
        ["run", "spec.yaml", "--dry-run"],
        ["report", "--format", "json"],
        ["report", "--summary"],
        ["show"],
        ["schema"],
    ],
)
def test_a_closed_stdout_ends_quietly(project, logger, command):
    project.run(SPEC)
    readable, writable = os.pipe()
    os.close(readable)
    process = project.start(*command, stdout=writable)
    os.close(writable)
    _, errors = process.communicate()
    assert (process.returncode in (0, 141), "Error" in errors) == (True, False)


@pytest.mark.parametrize("file", ["manifest.json", "attempts/0001/plan.json"])
@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 1}', "[1]", '[{"id": "1", "target": "other", "params": {}}]']
)
def test_a_damaged_manifest_or_plan_is_named(project, measure, file, text):
    measure("command: 'true'")
    (path,) = project.folder.glob(f"results/*/*/{file}")
    path.write_text(text)
    assert f"{file} is damaged" in project.cli("report", "--summary", status=2).stderr


def test_reading_a_run_executes_nothing_in_it(project, logger):
    project.write("work.py", "open('calls.log', 'a').write('imported\\n')\ndef make():\n    return int\n")
    project.run(
        "setup: ./log setup\nrepeats: 1\ntargets: {a: {command: ./log a}, b: {function: 'work.py:make'}}"
    )
    logger()
    (folder,) = project.folder.glob("results/*/*")
    for command in (
        ["report", "--charts", "none"],
        ["list"],
        ["show", "target=a"],
        ["report", "--summary", "--spec", "spec.yaml"],
        ["compare", folder, folder],
    ):
        project.cli(*command)
    assert logger() == []


def test_a_name_that_is_not_utf8_is_refused(project):
    odd = os.fsdecode(b"caf\xe9")
    project.write(f"{odd}/spec.yaml", "command: echo {n}")
    project.write("spec.yaml", "command: echo {n}")
    for arguments in (
        [f"{odd}/spec.yaml"],
        ["spec.yaml", "--set", f"n={odd}"],
        ["spec.yaml", "--results", odd],
    ):
        assert "caf\\udce9" in project.cli("run", *arguments, status=2).stderr
    assert "caf\\udce9" in project.cli("import", odd, status=2).stderr
