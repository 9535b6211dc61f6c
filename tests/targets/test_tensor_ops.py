import os
import shutil
import subprocess
from importlib.util import find_spec

import pytest

from profcollect.results.folder import Options
from profcollect.runner.plan import Machine, make_plan
from profcollect.spec.load import locate, read_spec
from profcollect.spec.selection import Baselines, Point

pytestmark = pytest.mark.skipif(
    not (shutil.which("make") and shutil.which("c++")), reason="needs make and c++"
)

N = 70  # no multiple of a tile
BYTES = {"copy": 8 * N**2, "transpose": 8 * N**2, "concat": 24 * N**2, "where": 13 * N**2}
BYTES["topk"] = 4 * N**2 + 8 * 4 * N


@pytest.fixture
def fake_ops(edit, project):
    """The study, with a script in place of the built program."""

    def install(script):
        edit("tensor-ops", "tensor-ops.yaml", "make -C tensor-ops OUT={build_dir}", "cp ops {build_dir}/ops")
        project.write("ops", f"#!/bin/sh\n{script}\n")

    return install


def test_each_operation_is_checked_and_tabled_against_a_baseline_on_its_own_device(study):
    run = study("tensor-ops", set={"n": N})
    measured = [case for case in run.cases if case.status != "skipped"]
    assert [case.status for case in measured] == ["ok"] * 10
    ours, theirs = measured[:5], measured[5:]
    for case, base in zip(ours, theirs, strict=True):
        metrics, moved = case.metrics, BYTES[case.params["op"]]
        assert (case.target, base.target in ("torch", "numpy"), case.device) == ("cpu", True, base.device)
        assert metrics["bandwidth_gbs"] == pytest.approx(moved / metrics["duration_ns"])
        assert metrics["baseline_gbs"] == pytest.approx(moved / base.metrics["duration_ns"])
        assert metrics["speedup"] == pytest.approx(base.metrics["duration_ns"] / metrics["duration_ns"])
        assert metrics["total_ns"] >= metrics["duration_ns"]
    headers = [header.partition(" (")[0] for header in run.tables()["topk-against-the-baseline"].columns]
    assert headers[-9:-1] == [
        *("Kernel time", "Total time", "Host time", "Baseline time"),
        *("Bandwidth", "Bandwidth by host time", "Baseline bandwidth", "Speedup"),
    ]
    assert any("speedup" in name for name in run.charts())


def test_a_wrong_operation_is_invalid_and_the_others_are_measured(study, edit):
    edit("tensor-ops", "tensor-ops/cpu.cpp", "t.a[column * n + row]", "t.a[row * n + column]")
    edit("tensor-ops", "tensor-ops/Makefile", "-O3", "-O0")
    cases = study("tensor-ops", set={"n": N}, only={"target": "cpu"}).cases
    assert [case.status for case in cases] == ["ok", "invalid", "ok", "ok", "ok"]
    assert (cases[1].metrics, "wrong in row 0" in cases[1].output) == ({}, True)


def test_a_time_with_an_exponent_is_read_whole_and_from_several_processes(study, fake_ops):
    fake_ops(
        "echo CHECK: passed; echo TIME_KERNEL_MS: 9.5e-05; echo TIME_HOST_MS: 1; echo TIME_TOTAL_MS: 1e+01"
    )
    (case,) = study("tensor-ops", repeats=None, only={"target": "cpu", "op": "copy", "n": 128}).cases
    assert (case.samples["duration_ns"], case.metrics["total_ns"]) == (pytest.approx([95] * 3), 1e7)


def test_a_failure_shows_the_raw_output_lets_the_sweep_go_on_and_exits_1(study, fake_ops, project):
    fake_ops(
        '[ $1 = copy ] && echo "the heap is corrupt" && exit 1\n'
        "echo CHECK: passed; echo TIME_KERNEL_MS: 1; echo TIME_HOST_MS: 1; echo TIME_TOTAL_MS: 2"
    )
    done = project.cli("run", "tensor-ops.yaml", "--only", "target=cpu", "--only", "n=128", status=1)
    assert "| the heap is corrupt" in done.stderr
    assert "5 cases: 4 ok, 1 failed" in done.stderr


def test_on_a_gpu_machine_no_program_is_compared_with_another_devices_baseline(study, standin_gpu):
    standin_gpu("nvidia")
    planned = make_plan(read_spec(locate("tensor-ops")), Options(profilers=["none"]), Machine())
    targets = planned.targets
    points = [Point(c.id, c.target, c.params, not targets[c.target].skipped) for c in planned.every]
    baselines = Baselines(points, planned.spec.targets)
    kinds = {
        (targets[point.target].device.kind, targets[baselines.of(point).target].device.kind)
        for point in points
        if point.runs and point.target in ("cpu", "cuda")
    }
    assert ("cpu", "cpu") in kinds and kinds <= {("cpu", "cpu"), ("gpu", "gpu")}
    assert (
        sorted({p.params["n"] for p in points if p.target == "torch_cuda" or p.target == "cupy"})[-1] == 8192
    )


def test_the_gpu_programs_speedup_sets_its_host_time_against_the_baselines(study, edit, project, standin_gpu):
    standin_gpu("nvidia")
    edit("tensor-ops", "tensor-ops.yaml", "cmake --build {build_dir}", "cp ops {build_dir}/ops")
    edit("tensor-ops", "tensor-ops.yaml", "cmake -S", "echo -S")
    edit("tensor-ops", "tensor-ops.yaml", "[cmake, nvcc]", "[nvcc]")
    times = "TIME_KERNEL_MS: 0.002 TIME_HOST_MS: 0.01 TIME_TOTAL_MS: 1"
    project.write("ops", f"#!/bin/sh\necho CHECK: passed {times}\n")
    project.write("tensor-ops/baselines.py", "def cupy_cuda(): return list\ntorch_cuda = cupy_cuda\n")
    baseline = "torch_cuda" if find_spec("torch") else "cupy"
    cases = study("tensor-ops", only={"target": ["cuda", baseline], "op": "copy", "n": 128}).cases
    ours, theirs = (case.metrics for case in cases if case.status == "ok")
    assert (ours["duration_ns"], ours["speedup"]) == pytest.approx((2000, theirs["duration_ns"] / 10_000))


def test_the_cuda_kernels_give_right_answers_on_a_stand_in_gpu(standin_gpu, project):
    from profcollect.spec.load import studies_folder

    standin_gpu("nvidia")
    sources = [studies_folder() / "tensor-ops" / name for name in ("main.cpp", "cuda.cu")]
    subprocess.run(["nvcc", *sources, "-o", "ops"], check=True)
    for op in BYTES:
        done = subprocess.run(["./ops", op, "300", "4", "1"], capture_output=True, text=True)
        assert (done.returncode, done.stdout.splitlines()[0]) == (0, "CHECK: passed")
        assert float(done.stdout.partition("TIME_HOST_MS:")[2].split()[0]) > 0


@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and cmake")
def test_the_cuda_build_compiles_and_without_a_device_prints_no_time(build_as_written):
    program = build_as_written("tensor-ops", "cuda", cuda_cc=90) / "ops"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([program, "copy", "64", "4", "1"], capture_output=True, text=True, env=hidden)
    assert (done.returncode, done.stdout, "cudaMalloc" in done.stderr) == (1, "", True)
