"""Real Slurm, where a test needs the two nodes to itself. Each starts a cluster, in about a second."""

import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from standins.gpu import NAMES, environment

from profcollect.profilers import launcher
from profcollect.profilers.base import Context, ProfilerFailure
from profcollect.profilers.registry import PROFILERS
from profcollect.results.entries import Device

SCRIPT = Path(__file__).parents[2] / "scripts/slurm-cluster"
SPEC = """
    command: ./work {n}
    grid: {n: [1, 2, 3, 4]}
    capture: {value: 'V (\\S+)'}
    repeats: 2
    order: fixed
    profilers: []
    slurm: {gres: "gpu:2", tasks: 2}
"""
# A task takes both GPUs of a node. Each waits for the other, so they cannot share one.
WORK = """#!/bin/sh
    touch "logs/$(hostname).up"
    until [ -e logs/node1.up ] && [ -e logs/node2.up ]; do sleep 0.05; done
    if [ "$(hostname)" = node2 ] && [ "$(grep -c node2 logs/calls.log)" = 3 ]; then
        echo "$SLURM_JOB_ID" > logs/held.log; exec sleep 600
    fi
    echo "$1 $(hostname)" >> logs/calls.log
    echo V "$1"
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    if not os.environ.get("PROFCOLLECT_TEST_CLUSTER"):
        pytest.skip("no test cluster: see scripts/slurm-cluster")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        try:
            slurm(SCRIPT, "start", folder)
            monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
            yield Path(folder)
        finally:
            slurm(SCRIPT, "stop", folder)


@pytest.fixture
def named_nodes():
    if sorted(slurm("srun", "--nodes=2", "hostname").split()) != ["node1", "node2"]:
        pytest.skip("without namespaces the nodes share a host name")


def test_after_a_node_dies_its_cases_go_on_on_the_other_and_none_is_doubled(
    project, cluster, named_nodes, wait_until
):
    project.write("work", WORK)
    project.write("logs/calls.log", "")
    project.write("spec.yaml", SPEC.replace("tasks: 2", "tasks: 2, args: --no-requeue"))
    process = project.start("run", "spec.yaml", "--slurm")
    wait_until(lambda: project.lines("logs/held.log"))
    os.kill(int((cluster / "node2.started").read_text()), signal.SIGKILL)
    slurm("scontrol", "update", "nodename=node2", "state=down", "reason=dead")  # as SlurmdTimeout would
    _, errors = process.communicate()
    assert (process.returncode, "did not finish: it ended NODE_FAIL" in errors) == (1, True), errors
    assert {case.device_id for case in project.cases()} == {"node1:0,1", "node2:0,1"}
    assert "of 1 task\n" in project.run(None, "--slurm", "--resume").stderr
    assert [(case.status, case.samples["value"]) for case in project.cases()] == [
        ("ok", [n, n]) for n in (1, 2, 3, 4)
    ]
    calls = [line.split() for line in project.lines("logs/calls.log")]
    assert sorted(n for n, _ in calls) == list("11223344")
    assert [node for _, node in calls].count("node2") == 3


def test_a_task_that_slurm_requeues_from_a_dead_node_goes_on_where_it_stopped(
    project, cluster, named_nodes, wait_until
):
    project.write("work", WORK)
    project.write("logs/calls.log", "")
    project.write("spec.yaml", SPEC)
    process = project.start("run", "spec.yaml", "--slurm")
    wait_until(lambda: project.lines("logs/held.log"))
    os.kill(int((cluster / "node2.started").read_text()), signal.SIGKILL)
    slurm("scontrol", "update", "nodename=node2", "state=down", "reason=dead")
    # Slurm would hold it back for two minutes.
    job = slurm("squeue", "--noheader", "--states=pending", "--format=%i")
    slurm("scontrol", "update", f"jobid={job}", "starttime=now")
    _, errors = process.communicate()
    assert (process.returncode, "Slurm restarted task" in errors) == (0, True), errors
    assert [case.samples["value"] for case in project.cases()] == [[n, n] for n in (1, 2, 3, 4)]
    assert sorted(line[0] for line in project.lines("logs/calls.log")) == list("11223344")


def test_a_probe_on_a_busy_cluster_waits_in_the_queue_once_and_says_why(project, monkeypatch):
    def probe(timeout, warn):
        kind = PROFILERS["nsys"]
        settings = kind.Settings(path=str(tool), launcher=["srun", "--ntasks=2", "--job-name=probe"])
        nsys = kind(settings, Context(Device("", "cpu"), timeout=timeout))
        return nsys.probe_for_run(launcher.Probing(warn)), nsys.help

    def free_the_nodes(warning):
        said.append(warning)
        slurm("scancel", busy)

    tool, said = project.write("nsys", '#!/bin/sh\necho "Nsight Systems version 2025.1 $*"\n'), []
    busy = slurm("sbatch", "--parsable", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
    monkeypatch.setattr(launcher, "_PATIENCE_SECONDS", 0.3)
    with pytest.raises(
        ProfilerFailure, match=r"no answer in the spec's `timeout` of 0\.2 s.*`salloc`.*--slurm"
    ):
        probe(0.2, pytest.fail)
    assert probe(120, free_the_nodes) == ("2025.1", "Nsight Systems version 2025.1 profile --help\n")
    assert ["`timeout` of 120 s" in text and "`salloc`" in text for text in said] == [True]
    jobs = slurm("squeue", "--noheader", "--states=all", "--name=probe", "--sort=i", "--format=%T").split()
    assert jobs in (["CANCELLED", "COMPLETED"], ["CANCELLED", "COMPLETING"])
