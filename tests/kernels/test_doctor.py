"""`profcollect doctor` and scripts/gpu-check, without a GPU and with a synthetic one."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from standins.profilers import with_profilers

SCRIPTS = Path(__file__).parents[2] / "scripts"
NO_GPU = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "-1")


@pytest.fixture
def machine(project, gpu):
    """A synthetic GPU and its profilers. The other runtimes are hidden, since trying them takes seconds."""

    def make(vendor, *tools, hidden=()):
        gpu(vendor)
        del project.env["STANDIN_LAUNCH_LOG"]
        project.env = with_profilers(project.env, project.folder, *tools)
        for module in ("pyopencl", "wgpu", *hidden):
            project.write(f"hidden/{module}.py", "raise ImportError('hidden by the test')")
        project.env["PYTHONPATH"] = f"{project.folder / 'hidden'}{os.pathsep}{project.env['PYTHONPATH']}"

    return make


def examined(project):
    found = json.loads(project.cli("doctor", "--format", "json").stdout)
    tools = {tool["name"]: tool for key in ("runtimes", "compilers", "profilers") for tool in found[key]}
    return found["devices"], tools, found["metrics"]


def gpu_check(project, *arguments):
    command = [sys.executable, SCRIPTS / "gpu-check", "--out", "out", *arguments]
    return subprocess.run(
        command, cwd=project.folder, env=os.environ | project.env, capture_output=True, text=True
    )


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


def test_gpu_check_says_that_there_is_no_gpu(project):
    project.env |= NO_GPU
    done = gpu_check(project)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("No GPU")
    assert not (project.folder / "out").exists()


def test_gpu_check_makes_every_comparison_and_saves_clean_captures(project, machine):
    machine("nvidia", "nsys", "ncu")
    # The stand-in knows no sets of sections.
    real = project.folder / "standin-profilers/ncu"
    project.write("sets/ncu", f'#!/bin/sh\n[ "$1" = --set ] && exit 0\nexec "{real}" "$@"\n')
    project.env |= {"PATH": f"{project.folder / 'sets'}{os.pathsep}{project.env['PATH']}", "TOKEN": "hunter2"}
    done = gpu_check(project, "--width", "16", "--seconds", "3000", "--studies")
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads((project.folder / "out/findings.json").read_text())["findings"]
    verdicts = {finding["check"]: finding["verdict"] for finding in findings}
    checks = ["runs", "has nine tables", "counts 2 x width^3 FLOPs", "events agree with the trace"]
    checks += [f"{check} {tool}" for check in ("agrees with", "capture of") for tool in ("nsys", "ncu")]
    assert {verdicts[f"{study} {check}"] for study in ("matmul", "matmul-native") for check in checks} == {
        "pass"
    }
    assert verdicts["the sweep beats a loop of ncu --set full"] in ("pass", "missed")
    saved = b"".join(path.read_bytes() for path in (project.folder / "out").rglob("*") if path.is_file())
    assert not any(
        os.fsencode(secret) in saved for secret in ("hunter2", project.folder, sys.prefix, "gpu-check-")
    )


def test_a_capture_keeps_kernels_and_loses_the_environment_host_and_paths(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.example")
    from gpu_check import captures

    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.csv").write_text(
        '"node7","/scratch/group/someone/app","Gbyte/s","GPU-0123456789abcdef"'
    )
    (tmp_path / "raw/a.ncu-rep").write_text("hunter2")
    with closing(sqlite3.connect(tmp_path / "raw/a.sqlite")) as database:
        database.executescript(
            """
            CREATE TABLE StringIds (id, value);
            INSERT INTO StringIds VALUES (1, 'matmul'), (2, 'TOKEN=hunter2');
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (shortName);
            INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (1);
            CREATE TABLE TARGET_INFO_SYSTEM_ENV (value);
            INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('hunter2');
            """
        )
    table, export = captures.save(tmp_path / "raw", tmp_path / "out", tmp_path)
    assert table.read_text() == '"host","/path/app","Gbyte/s","GPU-0"'
    assert b"matmul" in export.read_bytes() and b"hunter2" not in export.read_bytes()
