"""Only a function's measured calls count, under every profiler. The profilers are synthetic stand-ins."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from importlib.util import find_spec

import pytest

from profcollect.kernels.protocol import harness_command
from profcollect.parsers import parse
from profcollect.profilers import PROFILERS
from profcollect.profilers.base import Invocation, Profiler, Reading

# The first call tries a slow configuration many times, and `reset` shares a kernel with `run`.
WORK = """
import json, os, time
from pathlib import Path
{imports}

def launch(kernel, count=1, ns=1000, steps=1, **more):
    entry = dict(kernel=kernel, grid=[1, 1, 1], block=[64, 1, 1], duration_ns=ns, args=[steps], **more)
    with open(os.environ.get("STANDIN_LAUNCH_LOG", os.devnull), "a") as log:
        for _ in range(count):
            print(json.dumps(entry | {stamp}), file=log)

def make():
    with open("processes", "a") as log:
        print(file=log)
    launch("fill", 30, 5000, 9)
    first = [True]
    def run():
        if first and first.pop():
            launch("gemm", {tries}, 5000, 9)
        launch("gemm", 2)
        launch("backward", thread=2, nvtx="mine")
    return {{"run": run, "reset": lambda: (launch("gemm", 1, 5000, 9), launch("fill"))}}
"""
STAMP = '{"at": time.clock_gettime_ns(time.CLOCK_BOOTTIME)}'
UNSTEADY = '100 + len(Path("processes").read_text())'
SPEC = "function: work.py:make\niterations: 3\ntiming: trace\nreport: {metrics: [instructions, flops_fp32]}\n"
TORCH = """
import sys, types, cupy.cuda.nvtx as nvtx
del sys.modules["cupy"]
marks = types.SimpleNamespace(range_start=lambda name: nvtx.RangeStart(name, 0), range_end=nvtx.RangeEnd)
cuda = types.SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 1, synchronize=int, nvtx=marks)
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
"""


def write(lab, imports="", stamp="{}", tries="110"):
    lab.project.write("work.py", WORK.format(imports=imports, stamp=stamp, tries=tries))


def assert_three_launches(case, instructions=84):
    """A launch is two warps of 14 instructions each, or on AMD one wavefront."""
    assert (case.status, case.warnings) == ("ok", [])
    assert (case.metrics["duration_ns"], case.metrics["instructions"]) == (3000, instructions)
    assert case.metrics["flops_fp32"] == 384
    assert not {"duration_ns", "instructions"} & set(case.estimates)
    assert [kernel.short_name for kernel in case.kernels] == ["gemm", "backward"]


@pytest.mark.parametrize("imports", ["import cupy", TORCH], ids=["cupy", "torch"])
def test_a_range_holds_the_measured_calls_of_every_thread(nvidia, imports):
    write(nvidia, imports, tries=UNSTEADY)
    # The set-up's launches are an autotuning process's, which is no reason to do without the range.
    work = nvidia.folder / "work.py"
    work.write_text(work.read_text().replace("30, 5000, 9", "30, 5000, 9, process=7"))
    assert_three_launches(nvidia.case(SPEC))
    assert len(nvidia.calls("nsys", "--output")) == len(nvidia.calls("ncu", "--export")) == 1


def test_rocprofs_clock_finds_the_measured_calls_in_each_of_its_passes(amd):
    write(amd, stamp=STAMP, tries=UNSTEADY)
    assert_three_launches(amd.case(SPEC + "kernels: {nvtx: profcollect}"), instructions=42)
    assert not amd.calls("rocprofv3", "--stop-after")


@pytest.mark.parametrize(
    ("vendor", "tools", "arch"),
    [("nvidia", ["nsys", "ncu"], "sm_90"), ("nvidia", ["nvprof"], "sm_61"), ("amd", ["rocprofv3"], "gfx90a")],
)
def test_with_no_range_or_clock_a_run_without_the_calls_shows_what_to_leave_out(lab, vendor, tools, arch):
    lab.equip(vendor, *tools, arch=arch)
    write(lab)
    assert_three_launches(lab.case(SPEC), instructions=42 if vendor == "amd" else 84)


def test_a_set_up_that_varies_and_cannot_be_marked_gives_no_figures(lab):
    lab.equip("nvidia", "nvprof", arch="sm_61")
    write(lab, tries=UNSTEADY)
    case = lab.case("{function: work.py:make, report: {metrics: [instructions]}}")
    assert (case.status, case.kernels, "instructions" in case.metrics) == ("ok", [], False)
    assert "whose launches of gemm differ from process to process" in case.warnings[0]


def test_a_child_processs_launches_count_beside_the_functions_own(nvidia):
    write(nvidia, "import cupy")
    nvidia.project.write(
        "both.py",
        "import os, work\ndef make(): return lambda: (work.launch('own'), os.system('./app \"child 1\"'))",
    )
    case = nvidia.case("{function: both.py:make, iterations: 2, timing: trace, profilers: [nsys]}")
    assert (case.metrics["duration_ns"], bool(nvidia.calls("nsys", "--unmarked"))) == (2000, True)


WORKER = """
import cupy, work
def make():
    run = lambda: (work.launch("gemm", process=7), work.launch("gemm"))
    return {"run": run, "reset": lambda: work.launch("fill")}
"""


def test_a_workers_launches_count_beside_the_functions_own_and_without_its_reset(nvidia):
    write(nvidia)
    nvidia.project.write("both.py", WORKER)
    case = nvidia.case(SPEC.replace("work.py", "both.py"))
    assert case.metrics["duration_ns"] == 2000
    assert case.metrics["instructions"] == 56
    assert not {"duration_ns", "instructions"} & set(case.estimates)


def test_ncu_alone_gives_estimates_where_a_worker_may_have_launched(nvidia):
    write(nvidia)
    nvidia.project.write("both.py", WORKER)
    assert "instructions" in nvidia.case("{function: both.py:make, profilers: [ncu]}").estimates


def test_launches_between_the_calls_count_where_there_is_no_reset(nvidia):
    write(nvidia, "import cupy")
    nvidia.project.write(
        "both.py",
        """
        import cupy, work
        def run():
            work.launch("own")
            cupy.cuda.nvtx._note(None)  # as from a thread that launches after the call has returned
            work.launch("late")
        def make(): return run
        """,
    )
    case = nvidia.case("{function: both.py:make, iterations: 2, timing: trace, profilers: [nsys]}")
    assert case.metrics["duration_ns"] == 2000


def test_ncu_alone_counts_a_function_with_caches_that_its_first_call_warmed(nvidia):
    write(nvidia, "import cupy")
    case = nvidia.case("{function: work.py:make, profilers: {ncu: {cache: warm}}}")
    assert (case.metrics["instructions"], case.warnings) == (84, [])
    assert case.metrics["l2_hit_rate"] == pytest.approx(0.99)


def test_a_users_range_narrows_the_measured_calls(nvidia):
    write(nvidia, "import cupy")
    case = nvidia.case("{function: work.py:make, kernels: {nvtx: mine}, profilers: [ncu]}")
    assert [(kernel.short_name, kernel.metrics["calls"]) for kernel in case.kernels] == [("backward", 1)]


def test_a_profiler_that_gives_only_means_gives_estimates_of_a_shared_kernel(lab, monkeypatch):
    class Means(Profiler):
        name, roles = "means", ("trace",)

        def probe(self):
            return "1"

        def commands(self, job):
            return [Invocation(["nvprof", "--log-file", str(job.folder / "t.csv"), *job.argv])]

        def read(self, job, output):
            return Reading.of(parse(job.folder / "t.csv", summary=True), job)

    lab.equip("nvidia", "nvprof", arch="sm_61")
    monkeypatch.setattr(type(PROFILERS), "__getitem__", lambda *_: Means)
    write(lab)
    case = lab.case("{function: work.py:make, iterations: 2, timing: trace, profilers: [nsys]}")
    assert {kernel.short_name: kernel.metrics["calls"] for kernel in case.kernels} == {
        "gemm": 4,
        "backward": 2,
    }
    assert "duration_ns" in case.estimates


@pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not on PATH")
@pytest.mark.parametrize("library", ["cupy", "nvtx"])
def test_the_real_nsys_records_a_started_range_for_each_measured_call(project, library):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    project.write("work.py", f"import {library}\ndef make(): return int")
    harness_input = (
        f'{{"function": "work.py:make", "params": {{}}, "iterations": 3, "folder": "{project.folder}"}}'
    )
    harness = harness_command(str(project.write("harness-input.json", harness_input)), "trace")
    options = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite", "--output=report"]
    subprocess.run(["nsys", "profile", *options, *harness], cwd=project.folder, check=True)
    export = project.folder / "report.sqlite"
    assert [(each.name, each.calls) for each in parse(export).nvtx_ranges] == [("profcollect", 3)]
    with closing(sqlite3.connect(export)) as database:
        assert database.execute("SELECT COUNT(*) FROM NVTX_EVENTS WHERE eventType = 60").fetchone() == (3,)
