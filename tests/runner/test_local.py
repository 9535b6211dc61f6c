"""The GPUs here are stand-ins: only the vendors' listing tools and the visibility variables take part."""

import os
import signal

import pytest
from standins.gpu import environment

# Fails if another case is on its GPU; waits until `workers` cases have started, so they must overlap.
WORK = """#!/bin/sh
    gpu=$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES
    mkdir "busy-$gpu" || exit 9
    echo "$1 $gpu" >> calls.log
    until [ "$(wc -l < calls.log)" -ge "$2" ]; do sleep 0.02; done
    sleep 0.02
    rmdir "busy-$gpu"
"""
SPEC = """
    build: sh -c 'echo $0 >> builds.log' {arch} {build_dir}
    command: ./work {n} {workers} {build_dir}
    let: {workers: 2, arch: "'any'"}
    grid: {n: {from: 1, to: 6}}
    repeats: 3
    profilers: []
"""


def gpus_by_case(project):
    found = {}
    for line in project.lines("calls.log"):
        case, gpu = line.split()
        found.setdefault(int(case), []).append(gpu)
    return found


@pytest.fixture(autouse=True)
def work(project):
    project.write("work", WORK)


@pytest.mark.parametrize(
    ("vendor", "visible", "devices", "used"),
    [
        ("nvidia", {}, "all", {"0", "1", "2"}),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "2,1"}, "0,1", {"1", "2"}),
        ("amd", {"ROCR_VISIBLE_DEVICES": "1,2"}, "all", {"1", "2"}),
        (None, {"CUDA_VISIBLE_DEVICES": "4,5,6"}, "0,2", {"4", "6"}),
    ],
)
def test_cases_run_side_by_side_and_each_stays_on_one_gpu(project, vendor, visible, devices, used):
    project.env |= (environment(vendor, project.folder / "gpu", count=3) if vendor else {}) | visible
    project.run(SPEC, "--devices", devices, "--set", f"workers={len(used)}")
    found = gpus_by_case(project)
    assert {case.params["n"]: [case.device_id] * 3 for case in project.cases()} == found
    assert ({gpus[0] for gpus in found.values()}, len(project.lines("builds.log"))) == (used, 1)


@pytest.mark.parametrize(
    ("device", "effect", "is_pinned"),
    [("auto", "only runs commands side by side", True), ("cpu", "has no effect", False)],
)
def test_without_a_gpu_the_warning_says_what_devices_does(project, device, effect, is_pinned):
    project.write("bin/nvidia-smi", "#!/bin/sh\n")
    project.write("bin/rocminfo", "#!/bin/sh\n")
    project.env["PATH"] = f"{project.folder / 'bin'}:{os.environ['PATH']}"
    done = project.run(f"{{command: echo, device: {device}, repeats: 1}}", "--devices", "0")
    assert f"no GPU was found, so --devices {effect}" in done.stderr
    assert (project.cases()[0].device_id is not None) == is_pinned


def test_unlike_gpus_get_their_own_builds_and_are_named(project):
    project.write(
        "bin/nvidia-smi",
        "#!/bin/sh\necho '0, GPU-aaaa, Old, 570.1, N/A, 7.0'; echo '1, GPU-bbbb, New, 570.1, N/A, 9.0'\n",
    )
    project.env["PATH"] = f"{project.folder}/bin:/usr/bin:/bin"
    done = project.run(SPEC.replace("{arch}", "{cuda_arch}") + "    device: gpu", "--devices", "all")
    assert "unlike GPUs" in done.stderr
    assert sorted(project.lines("builds.log")) == ["sm_70", "sm_90"]
    assert {(case.device_id, case.device.name) for case in project.cases()} == {("0", "Old"), ("1", "New")}


def test_a_resume_adds_samples_on_the_same_gpu_or_starts_the_case_again(project):
    project.run(SPEC, "--devices", "0,1", "--repeats", "1")
    project.run(None, "--devices", "1,0", "--repeats", "2", "--resume")
    assert all(len(gpus) == 2 and len(set(gpus)) == 1 for gpus in gpus_by_case(project).values())
    project.run(None, "--devices", "1", "--repeats", "3", "--resume")
    assert {tuple(gpus) for gpus in gpus_by_case(project).values()} == {("1",) * 3, ("0", "0", "1", "1", "1")}
    assert {len(case.samples["wall_ns"]) for case in project.cases()} == {3}


def test_two_processes_never_time_on_one_gpu_at_once(project):
    project.env |= environment("nvidia", project.folder / "gpu", count=2) | {"CUDA_VISIBLE_DEVICES": "1"}
    project.write("spec.yaml", SPEC.replace("workers: 2", "workers: 0").replace("to: 6", "to: 15"))
    processes = [project.start("run", "spec.yaml"), project.start("run", "spec.yaml", "--devices", "0")]
    assert [(process.communicate() and process.returncode) for process in processes] == [0, 0]
    assert len(project.lines("calls.log")) == 90


def test_an_interrupt_ends_every_workers_program(project, alive, wait_until):
    project.write("spec.yaml", "command: sh -c 'echo $$ >> pids; exec sleep 600' {n}\ngrid: {n: [1, 2, 3]}")
    process = project.start("run", "spec.yaml", "--devices", "0,1")
    wait_until(lambda: len(project.lines("pids")) == 2)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert (process.returncode, [alive(pid) for pid in project.lines("pids")]) == (130, [False, False])


@pytest.mark.parametrize(
    ("devices", "cause"), [("0,2", "numbered 0 to 1 within"), ("1,1", "twice"), ("first", "give numbers")]
)
def test_a_wrong_list_of_devices_is_refused(project, devices, cause):
    project.env["CUDA_VISIBLE_DEVICES"] = "4,5"
    assert cause in project.run(SPEC, "--devices", devices, status=2).stderr


def test_samples_of_the_default_gpu_are_not_pooled_with_anothers(project):
    project.env |= environment("nvidia", project.folder / "gpu", count=2)
    project.run(
        "command: sh -c 'echo G 1$CUDA_VISIBLE_DEVICES'\ncapture: {g: 'G (.+)'}\nprofilers: []",
        "--repeats",
        "1",
    )
    project.run(None, "--resume", "--repeats", "2", "--devices", "1")
    assert [(case.device_id, case.samples["g"]) for case in project.cases()] == [("1", [11, 11])]


def test_cases_side_by_side_may_not_share_a_csv(project):
    spec = (
        "command: echo {k}\ngrid: {k: [1, 2]}\ncapture: "
        "{rows: {file: o.csv, params: {n: N}, metrics: {t: T}}}"
    )
    assert "put it in {out_dir}" in project.run(spec, "--devices", "0,1", status=2).stderr
