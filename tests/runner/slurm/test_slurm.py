"""Real Slurm, on the cluster of scripts/slurm-cluster. Its GPUs are stand-ins."""

import os
import re
import signal
import subprocess

import pytest
from runner import two_stages
from standins.gpu import environment

# Never a user's own cluster, even where sbatch works.
cluster = pytest.mark.skipif(
    not os.environ.get("PROFCOLLECT_TEST_CLUSTER"), reason="no test cluster: see scripts/slurm-cluster"
)

SPEC = """
    build: sh -c 'echo {b} >> builds.log; echo {b} > "$0/b"' {build_dir}
    command: ./work {n} {build_dir}
    grid: {b: [1, 2], n: {from: 1, to: 4}}
    capture: {value: 'V (\\S+)'}
    repeats: 2
    profilers: []
    ignore: [hold]
    slurm: {gres: "gpu:1", time: 10}
"""
WORK = """#!/bin/sh
    if [ "$1" = 3 ] && [ -e hold ]; then echo "$SLURM_JOB_ID" >> held; exec sleep 600; fi
    echo "$(cat "$2/b") $1" >> calls.log
    echo "$GREETING ${SLURM_RESTART_COUNT-}${SLURM_MEM_PER_CPU-}${HIP_VISIBLE_DEVICES-}" >> env.log
    echo V "$(cat "$2/b")$1"
"""
# Any one of these, passed on, would hide the jobs, keep them from being cancelled, or change how they run.
USERS_DEFAULTS = {
    "SQUEUE_PARTITION": "other",
    "SQUEUE_NAMES": "other",
    "SQUEUE_USERS": "nobody",
    "SCANCEL_NAME": "other",
    "SCANCEL_STATE": "suspended",
    "SBATCH_WAIT": "1",
    "SBATCH_ARRAY_INX": "0-1",
    "SBATCH_EXPORT": "NONE",
    "SBATCH_INPUT": "/nonexistent",
}
OUTER_JOB = {
    "SLURM_JOB_ID": "1",
    "SLURM_RESTART_COUNT": "1",
    "SLURM_MEM_PER_CPU": "1",
    "HIP_VISIBLE_DEVICES": "3",
}


@pytest.fixture(autouse=True)
def work(project):
    project.folder /= "100% a folder"
    project.write("work", WORK)
    project.env |= USERS_DEFAULTS


def outcome(project):
    return [(case.params, case.status, case.samples["value"]) for case in project.cases()]


def jobs_in(text):
    return re.search(r"job (\d+) to prepare, and array (\d+)", text).groups()


def queued(jobs):
    command = ["squeue", "--noheader", f"--jobs={','.join(jobs)}"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@cluster
def test_a_sweep_through_slurm_equals_a_local_one(project):
    project.env |= OUTER_JOB | {"GREETING": "hello"}
    done = project.run(SPEC, "--slurm", "--concurrency", "3")
    assert set(project.lines("env.log")) == {"hello "}
    assert "of 5 tasks" in done.stderr  # the cluster's limit
    assert (sorted(project.lines("builds.log")), len(project.lines("calls.log"))) == (["1", "2"], 16)
    assert {case.device_id.partition(":")[2] for case in project.cases()} <= {"0", "1"}
    through_slurm = outcome(project)
    project.run()
    assert through_slurm == outcome(project)


@cluster
def test_after_scancel_a_resume_ends_with_every_case_exactly_once(project, wait_until):
    project.write("hold", "")
    jobs = jobs_in(project.run(SPEC, "--slurm", "--detach", "--tasks", "2", "--concurrency", "1").stderr)
    wait_until(lambda: project.lines("held"))
    report = project.report()
    assert [case["params"] for case in report["cases"]] == [{"b": 1, "n": 1}]
    assert "still at work" in project.run(None, "--slurm", "--resume", status=2).stderr
    subprocess.run(["scancel", *jobs], check=True)
    (project.folder / "hold").unlink()
    project.run(None, "--slurm", "--resume", "--tasks", "2")
    assert sorted(project.lines("calls.log")) == [
        f"{b} {n}" for b in (1, 2) for n in (1, 2, 3, 4) for _ in "ab"
    ]
    assert outcome(project) == [
        ({"b": b, "n": n}, "ok", [10 * b + n] * 2) for b in (1, 2) for n in (1, 2, 3, 4)
    ]
    assert len(project.lines("builds.log")) == 2


@cluster
def test_an_interrupt_cancels_the_jobs(project, wait_until):
    project.write("hold", "")
    project.write("spec.yaml", SPEC)
    process = project.start("run", "spec.yaml", "--slurm", "--only", "n=3", "--tasks", "1")
    wait_until(lambda: project.lines("held"))
    process.send_signal(signal.SIGTERM)
    _, errors = process.communicate()
    assert process.returncode == 130
    wait_until(lambda: not queued(jobs_in(errors)))


@cluster
def test_the_architecture_is_found_on_the_compute_node(project):
    path = environment("nvidia", project.folder.parent / "gpu", count=2)["PATH"]
    spec = "command: echo {cuda_cc}\ncapture: {cc: (.+)}\nrepeats: 1\nprofilers: []"
    assert "no NVIDIA GPU" in project.run(spec, status=2).stderr
    assert "no NVIDIA GPU" in project.run(None, "--slurm", status=2).stderr
    project.env |= {
        name: value
        for name, value in environment("nvidia", project.folder.parent / "gpu2", count=2).items()
        if name != "PATH"
    }
    project.run(None, "--slurm", "--gres", "gpu:1", "--preamble", f"export PATH='{path}'")
    (case,) = project.cases()
    assert (case.metrics["cc"], case.device.kind) == (90, "cpu")  # echo leaves the GPU alone


@cluster
def test_a_rejected_submission_shows_slurms_reason_and_leaves_no_run(project):
    assert "invalid partition" in project.run(SPEC, "--slurm", "--partition", "none", status=2).stderr.lower()
    project.env["SBATCH_PARTITION"] = "none"  # a site's default still counts
    assert "invalid partition" in project.run(None, "--slurm", status=2).stderr.lower()
    assert "no runs" in project.cli("list").stderr


def test_dry_run_prints_the_batch_scripts_and_writes_nothing(project):
    arguments = ["--account", "lab", "--time", "1:00:00", "--tasks", "3", "--concurrency", "2"]
    printed = project.run(SPEC, "--slurm", "--dry-run", *arguments, "--preamble", "module load cuda").stdout
    array = printed.split("#!/bin/bash\n")[2].splitlines()
    assert array[3:-2] == [
        "#SBATCH --account=lab",
        "#SBATCH --gres=gpu:1",
        "#SBATCH --time=1:00:00",
        "#SBATCH --array=0-2%2",
        "#SBATCH --kill-on-invalid-dep=yes",
        "set -e",
        "module load cuda",
    ]
    assert not (project.folder / "results").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--gres", "gpu:1"], "--gres needs --slurm"),
        (["--slurm", "--devices", "0"], "do not combine"),
        (["--slurm", "--account", "a\n#SBATCH b"], "--account: expected one word"),
        (["--slurm", "--only", "n=9"], "no case has n=9"),
        (["--slurm"], "cannot run sbatch"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_submitted(project, arguments, cause):
    project.env["PATH"] = str(project.folder)
    assert cause in project.run(SPEC, *arguments, status=2).stderr


@cluster
def test_each_batch_is_a_submission_and_a_resume_skips_those_that_are_whole(project, logger):
    project.write("spec.yaml", two_stages.SPEC)
    for submissions, calls in ((3, 11), (5, 1)):
        source = two_stages.TwoStages()
        assert two_stages.run_source(project, source, resume=True, slurm={"tasks": 2})
        assert (source.seen, len(logger())) == (two_stages.SEEN, calls)
        assert len([*project.folder.glob("results/*/*/attempts/*/jobs.json")]) == submissions
        assert two_stages.outcome(project.cases()) == two_stages.SEEN[-1]
