"""Real Slurm, where a test needs the two nodes to itself. Each starts a cluster, in about a second."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from profcollect.model import Device
from profcollect.profilers import PROFILERS, launcher
from profcollect.profilers.base import Context, ProfilerFailure

SCRIPT = Path(__file__).parents[3] / "scripts/slurm-cluster"
SPEC = """
    command: ./work {n}
    grid: {n: [1, 2, 3, 4]}
    capture: {value: 'V (\\S+)'}
    repeats: 2
    order: fixed
    profilers: []
    slurm: {gres: "gpu:2", tasks: 2}
"""
# A task takes both GPUs of a node, and waits until both nodes are at work. The task that started on node2
# hangs after as many calls as logs/limit.log says.
WORK = """#!/bin/sh
    node=$(hostname) task=$SLURM_ARRAY_JOB_ID.$SLURM_ARRAY_TASK_ID
    echo "$task" > "logs/$node.log"
    until [ -e logs/node1.log ] && [ -e logs/node2.log ]; do sleep 0.05; done
    if grep -qx "$task" logs/node2.log && [ "$(grep -c " $task" logs/calls.log)" = "$(cat logs/limit.log)" ]
    then echo "$node" >> logs/held.log; exec sleep 600
    fi
    echo "$1 $node $task" >> logs/calls.log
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


def test_cases_of_a_dead_node_go_on_on_the_other_by_requeue_and_by_resume(
    project, cluster, named_nodes, wait_until
):
    project.write("work", WORK)
    project.write("logs/calls.log", "")
    project.write("logs/limit.log", "2")
    project.write("spec.yaml", SPEC)
    process = project.start("run", "spec.yaml", "--slurm")
    wait_until(lambda: project.lines("logs/held.log") == ["node2"])
    wait_until(lambda: {case.device_id for case in project.cases()} == {"node1:0,1", "node2:0,1"})

    project.write("logs/limit.log", "3")
    os.kill(int((cluster / "node2.started").read_text()), signal.SIGKILL)
    # Left alone, Slurm would notice after five minutes, and hold the task back for two more.
    slurm("scontrol", "update", "nodename=node2", "state=down", "reason=dead")
    job = project.lines("logs/node2.log")[0].replace(".", "_")
    slurm("scontrol", "update", f"jobid={job}", "starttime=now")
    wait_until(lambda: project.lines("logs/held.log") == ["node2", "node1"])

    slurm("scancel", "--signal=KILL", "--full", job)
    _, errors = process.communicate()
    assert process.returncode == 1
    for text in (f"Slurm restarted task {job[-1]}", f"task {job[-1]} of job", "1 case left unfinished"):
        assert text in errors
    assert "of 1 task\n" in project.run(None, "--slurm", "--resume").stderr
    assert [(case.status, case.samples["value"]) for case in project.cases()] == [
        ("ok", [n, n]) for n in (1, 2, 3, 4)
    ]
    calls = [line.split() for line in project.lines("logs/calls.log")]
    nodes = sorted([node for n, node, _ in calls if n == case] for case in "1234")
    assert nodes == [["node1", "node1"]] * 2 + [["node2", "node1"]] * 2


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
    monkeypatch.setattr(launcher, "_WARN_AFTER_SECONDS", 0.3)
    with pytest.raises(
        ProfilerFailure, match=r"no answer in the spec's `timeout` of 0\.2 s.*`salloc`.*--slurm"
    ):
        probe(0.2, pytest.fail)
    assert probe(120, free_the_nodes) == ("2025.1", "Nsight Systems version 2025.1 profile --help\n")
    assert ["`timeout` of 120 s" in text and "`salloc`" in text for text in said] == [True]
    jobs = slurm("squeue", "--noheader", "--states=all", "--name=probe", "--sort=i", "--format=%T").split()
    assert jobs in (["CANCELLED", "COMPLETED"], ["CANCELLED", "COMPLETING"])
