import json
import os
import subprocess
import sys
from functools import cache

import pytest
from standins.gpu import environment

from profcollect.devices.discovery import Devices, NoDevice
from profcollect.kernels.protocol import RESULT_MARK, harness_command
from profcollect.kernels.runtime import KernelError, Program


@cache
def _device(runtime):
    try:
        return Devices().for_kernels([runtime])
    except NoDevice as error:
        return str(error)


@pytest.fixture
def device():
    """The real device of a runtime; without one, the test is skipped."""

    def find(runtime):
        if isinstance(found := _device(runtime), str):
            assert runtime != "webgpu" or "llvmpipe" not in found  # a fault of ours must not pass as a skip
            pytest.skip(found)
        return found

    return find


@pytest.fixture
def builder():
    """The `build` of the real NVRTC or hiprtc; without it, the test is skipped."""

    def find(runtime):
        pytest.importorskip({"cuda": "cupy", "hip": "hip"}[runtime])
        build = __import__(f"profcollect.kernels.{runtime}", fromlist=["build"]).build
        try:
            build(Program("", []), {"cuda": 90, "hip": "gfx90a"}[runtime])
        except KernelError as error:
            if "do not load" in str(error) or "NVRTC is missing" in str(error):
                pytest.skip(str(error))
            raise
        return build

    return find


@pytest.fixture
def gpu(project, tmp_path_factory):
    """Gives the project a synthetic GPU. Builds are shared between one worker's tests."""

    def plug_in(vendor, **options):
        project.env |= environment(vendor, tmp_path_factory.getbasetemp(), **options)
        project.env["STANDIN_LAUNCH_LOG"] = str(project.folder / "launches.jsonl")

    return plug_in


@pytest.fixture
def harness(project):
    """Runs one pass of a spec's first case, which is much quicker than a whole run."""
    from profcollect.model import Device
    from profcollect.results.folder import Options
    from profcollect.runner.plan import Machine, make_plan
    from profcollect.spec.load import read_spec

    class Given(Devices):
        gpus = ()

        def for_kernels(self, runtimes):
            return Device("given", "cpu")

    def run(spec, mode="validate", runtime="", selector="0", env=None):
        study = make_plan(
            read_spec(project.write("spec.yaml", spec)), Options([], [], ["none"]), Machine(Given())
        )
        harness_input = study.work[0].recipe.harness_input | {
            "folder": str(project.folder),
            "runtime": runtime,
            "selector": selector,
        }
        done = subprocess.run(
            harness_command(str(project.write("harness-input.json", json.dumps(harness_input))), mode),
            env=os.environ | project.env | (env or {}),
            capture_output=True,
            text=True,
        )
        assert RESULT_MARK in done.stdout, done.stderr
        sys.stderr.write(done.stderr)
        return json.loads(done.stdout.rpartition(RESULT_MARK)[2])

    return run
