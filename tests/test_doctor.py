"""`profcollect doctor`, without a GPU and with a synthetic one."""

import json
import os

import pytest
from standins.gpu import environment
from standins.profilers import with_profilers

NO_GPU = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "-1")


@pytest.fixture
def machine(project, tmp_path_factory):
    """A synthetic GPU and its profilers. The other runtimes are hidden, since trying them takes seconds."""

    def make(vendor, *tools, hidden=()):
        project.env |= environment(vendor, tmp_path_factory.getbasetemp())
        project.env = with_profilers(project.env, project.folder, *tools)
        for module in ("pyopencl", "wgpu", *hidden):
            project.write(f"hidden/{module}.py", "raise ImportError('hidden by the test')")
        project.env["PYTHONPATH"] = f"{project.folder / 'hidden'}{os.pathsep}{project.env['PYTHONPATH']}"

    return make


def examined(project):
    found = json.loads(project.cli("doctor", "--format", "json").stdout)
    tools = {tool["name"]: tool for key in ("runtimes", "compilers", "profilers") for tool in found[key]}
    return found["devices"], tools, found["metrics"]


def test_without_a_gpu_simulated_counts_are_labelled_and_the_rest_say_what_they_need(project, oclgrind):
    project.write("wgpu/wgpu.py", "raise ImportError('hidden by the test, to save time')")
    project.env |= NO_GPU | {"PYTHONPATH": str(project.folder / "wgpu")}
    text = " ".join(project.cli("doctor").stdout.split())
    available, _, locked = text.partition("Metrics available")[2].partition("To measure the rest")
    assert "opencl works" in text and "oclgrind works" in text
    assert "global_loads" in available.partition("oclgrind (simulated)")[2]
    assert "ipc" not in available and "ipc" in locked and "run on an NVIDIA GPU" in locked


def test_denied_counters_show_with_their_remedy_even_without_cupy(project, machine):
    machine("nvidia", "nsys", "ncu", hidden=["cupy"])
    project.env["STANDIN_FAULT"] = "denied"
    devices, tools, metrics = examined(project)
    assert (devices[0]["arch"], devices[-1]["kind"]) == ("sm_90", "cpu")
    assert [tools[name]["state"] for name in ("nvcc", "nsys", "ncu")] == ["works", "works", "fails"]
    assert tools["cuda"]["state"] != "works"
    assert metrics["registers_per_thread"] == {"by": ["nsys"], "unlock": ""}
    assert metrics["ipc"]["by"] == [] and "ERR_NVGPUCTRPERM" in metrics["ipc"]["unlock"]


def test_on_amd_the_counters_come_from_rocprof(project, machine):
    machine("amd", "rocprofv3")
    _, tools, metrics = examined(project)
    assert (tools["hip"]["state"], tools["rocprof"]["state"]) == ("works", "works")
    assert metrics["ipc"] == {"by": ["rocprof"], "unlock": ""}
    assert all(metric["by"] or metric["unlock"] for metric in metrics.values())


PLUG_INS = """
from profcollect.profilers.base import Profiler
from profcollect.spec.profiling import ProfilerSettings

class Unfinished(Profiler):
    name = "unfinished"
    probe = commands = str

class Needy(Unfinished):
    name, roles, read = "needy", ("trace",), str
    class Settings(ProfilerSettings):
        licence: str
"""


def test_another_packages_broken_profiler_is_a_finding_and_stops_nothing(project):
    points = "unfinished = mine:Unfinished\nneedy = mine:Needy [extra]\nmodule = mine\nraising = raising:Tool"
    project.write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    project.write("site/mine-1.dist-info/entry_points.txt", f"[profcollect.profilers]\n{points}")
    project.write("site/mine.py", PLUG_INS)
    for module in ("raising", "pyopencl", "wgpu"):
        project.write(f"site/{module}.py", "raise RuntimeError('no licence server')")
    project.env |= NO_GPU | {"PYTHONPATH": str(project.folder / "site")}
    _, tools, _ = examined(project)
    found = {name: (tool["state"], tool["detail"].rpartition(": ")[2]) for name, tool in tools.items()}
    assert found["unfinished"] == ("fails", "it lacks read, roles")
    assert found["needy"] == ("untried", "it needs settings, which only a spec can give")
    assert found["module"] == ("fails", "it is no subclass of profcollect.profilers.base.Profiler")
    assert found["raising"] == ("fails", "no licence server")


def test_a_system_that_cannot_run_specs_is_told_so(project):
    project.write("site/sitecustomize.py", "import subprocess, sys\nsys.modules['fcntl'] = None")
    project.env["PYTHONPATH"] = str(project.folder / "site")
    assert "POSIX" in project.cli("doctor", status=2).stderr
