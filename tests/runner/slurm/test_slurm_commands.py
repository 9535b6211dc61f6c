"""What is asked of Slurm and made of its answers. The commands are synthetic: --clusters needs accounting."""

import json
import os

import pytest

from profcollect.results.folder import RunFolder
from profcollect.runner.slurm import client

SPEC = "command: echo {n}\ngrid: {n: {from: 1, to: 9}}\nrepeats: 1\nprofilers: []\n"
ANSWERS = {
    "sbatch": 'case "$*" in *--array*) echo "8;far";; *) echo "Welcome"; echo "7;far";; esac',
    "scontrol": 'case "$*" in *=far*) echo "MaxArraySize = 3";; *) echo "MaxArraySize = 2";; esac',
    "squeue": 'case "$*" in *--clusters=far*=8) echo "8_0 RUNNING None";; esac',
    "scancel": "",
}


@pytest.fixture
def answer(project, monkeypatch):
    def answer(name, script):
        log = f'echo {name} "$*" "$SLURM_CLUSTERS" >> "{project.folder}/bin/log"'
        project.write(f"bin/{name}", f"#!/bin/sh\n{log}\n{script}\n")

    for name, script in ANSWERS.items():
        answer(name, script)
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return answer


def test_every_later_command_goes_to_the_cluster_that_took_the_first_job(project, answer, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "near,far")
    submitted = project.run(SPEC, "--slurm", "--detach").stderr
    assert "job 7 to prepare, and array 8 of 3 tasks, on cluster far" in submitted
    first, _, second = project.lines("bin/log")
    assert ("--clusters" in first, first.endswith(" near,far")) == (False, True)
    assert "--array=0-2 --kill-on-invalid-dep=yes --dependency=afterok:7 --clusters=far " in second
    assert "`scancel --clusters=far 7 8`" in project.run(None, "--slurm", "--resume", status=2).stderr
    assert "Slurm is at work on it" in project.cli("purge", "--keep", "0", "--yes").stderr
    assert client.cancel(["7;far", "8;far"]) == "Cancelled jobs 7 and 8"
    assert project.lines("bin/log")[-1] == "scancel --clusters=far 7 8 "


def test_jobs_recorded_with_no_cluster_are_sought_on_the_local_one(project, answer, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "far")
    record = {"jobs": ["7", "8"], "folder": str(project.folder.resolve())}  # as the first release wrote it
    project.write("attempts/0001/jobs.json", json.dumps(record))
    answer("squeue", 'echo "Welcome to the cluster"; echo "8_0 PENDING ReqNodeNotAvail, May be reserved"')
    assert client.states(RunFolder(project.folder).jobs()) == {
        "8_0": ("PENDING", "ReqNodeNotAvail, May be reserved")
    }
    assert [line.partition("%r ")[2] for line in project.lines("bin/log")] == ["--jobs=7 ", "--jobs=8 "]


@pytest.mark.parametrize(
    ("script", "listed"),
    [
        ("echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1", {}),
        ("echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2; exit 1", None),
        ("echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2", None),
        ("echo 7 COMPLETED None; kill -KILL $$", None),
    ],
)
def test_only_a_job_that_slurm_has_forgotten_is_taken_to_have_ended(answer, script, listed):
    answer("squeue", script)
    assert client.queue(["7"]) == listed


def test_while_squeue_fails_a_run_is_followed_and_neither_resumed_nor_purged(project, answer):
    answer("squeue", "echo 'error: Unable to contact slurm controller' >&2; exit 1")
    answer("scancel", "echo 'error: no controller' >&2; exit 1")
    project.write("spec.yaml", SPEC)
    with project.start("run", "spec.yaml", "--slurm") as process:
        assert any("Waiting for Slurm to answer; squeue failed: error" in line for line in process.stderr)
        process.terminate()
        assert "may go on, since `scancel --clusters=far 7 8` failed" in process.stderr.read()
    refusal = project.run(None, "--slurm", "--resume", status=2).stderr
    assert ("Unable to contact" in refusal, "jobs.json" in refusal) == (True, True)
    assert "does not say whether" in project.cli("purge", "--keep", "0", "--yes").stderr
    assert sum(line.startswith("sbatch") for line in project.lines("bin/log")) == 2
