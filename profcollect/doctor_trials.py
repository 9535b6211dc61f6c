"""Trying each runtime, compiler and profiler on a tiny matrix product."""

import json
import re
import shutil
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from profcollect.api import run
from profcollect.devices.choosing import Devices, NoDevice
from profcollect.errors import ProfcollectError
from profcollect.kernels.runtime import PORTABLE, RUNTIMES
from profcollect.model import Device, Role
from profcollect.profilers.base import Context, Profiler, ProfilerFailure
from profcollect.profilers.registry import PROFILERS
from profcollect.profilers.vendor import VendorTool
from profcollect.results.folder import cpu_name
from profcollect.spec.locate import studies_folder
from profcollect.tools import NoAnswer, ask

State = Literal["works", "fails", "missing", "untried"]

_WIDTH, _BLOCK, _SECONDS = 32, 16, 120
_DISTRIBUTIONS = {"cupy": ("cupy-cuda13x", "cupy-cuda12x", "cupy"), "hip": ("hip-python",)}


class Compiler(NamedTuple):
    name: str
    arch_option: str


COMPILERS = {
    "cuda": Compiler("nvcc", "-arch={cuda_arch}"),
    "hip": Compiler("hipcc", "--offload-arch={hip_arch}"),
}


@dataclass
class Trial:
    """How one tool fared."""

    name: str
    state: State
    version: str = ""
    detail: str = ""
    """The device that it works on; else the cause and its remedy."""
    metrics: list[str] = field(default_factory=list)
    """All that its case gave, the unprofiled passes' included."""
    is_simulator: bool = False
    gpu_roles: tuple[Role, ...] = ()
    """For a profiler that suits this machine's GPU: its passes there."""


class Trials:
    """Try runtimes and compilers first: a profiler is tried on a target that one of them got to work."""

    def __init__(self, folder: Path, devices: Devices) -> None:
        self._folder, self._devices = folder, devices
        shutil.copytree(studies_folder() / "matmul", folder / "matmul", copy_function=shutil.copyfile)
        (folder / "matmul").chmod(0o700)  # the installed one may be read-only
        self._targets: list[tuple[Device, dict[str, Any]]] = []

    def runtime(self, name: str) -> Trial:
        """Finding a device launches a kernel on it, checks the answer and reads the device's timer."""
        version = _package_version(RUNTIMES[name].module)
        if name in COMPILERS:
            try:
                self._devices.named(name)
            except NoDevice as error:
                return Trial(name, "untried" if version else "missing", version, str(error))
        try:
            device = self._devices.for_kernels([name])
        except NoDevice as error:
            return Trial(name, "fails" if version else "missing", version, str(error))
        if name in PORTABLE:
            self._targets.append((device, _kernel_target(name)))
        return Trial(name, "works", version, f"{device.name} ({device.kind.upper()}, {device.driver})")

    def compiler(self, runtime: str) -> Trial:
        name = COMPILERS[runtime].name
        if not shutil.which(name):
            return Trial(name, "missing", detail="not on PATH; only specs that build with it need it")
        trial = Trial(name, "untried", _compiler_version(name))
        try:
            device = self._devices.named(runtime)
        except NoDevice as error:
            trial.detail = str(error)
            return trial
        self._measure(trial, device, _native_target(runtime), profilers=[])
        if trial.state == "works":
            self._targets.append((device, _native_target(runtime)))
        return trial

    def profiler(self, name: str) -> Trial:
        gpu = next(iter(self._devices.gpus), None)
        try:
            profiler = _with_defaults(name, gpu or Device(cpu_name(), "cpu"), is_kernel=False)
        except ProfcollectError as error:
            return Trial(name, "fails", detail=str(error))
        except ValidationError:
            return Trial(name, "untried", detail="it needs settings, which only a spec can give")
        trial = Trial(name, "untried", is_simulator="simulation" in profiler.roles)
        trial.gpu_roles = profiler.roles if gpu and profiler.suits() else ()
        try:
            trial.version = profiler.probe()
        except ProfilerFailure as failure:
            is_there = isinstance(profiler, VendorTool) and profiler.found
            trial.state, trial.detail = "fails" if is_there else "missing", str(failure)
            return trial
        for device, target in self._targets:
            if _with_defaults(name, device, is_kernel="kernel" in target).suits():
                self._measure(trial, device, target, profilers=[name])
                return trial
        if gpu and trial.gpu_roles:
            compiler, remedy = COMPILERS[gpu.runtime].name, RUNTIMES[gpu.runtime].remedy
            trial.detail = f"nothing here can launch a kernel for it: {remedy}, or put {compiler} on PATH"
        else:
            trial.detail = "no device here is one that it serves"
        return trial

    def _measure(self, trial: Trial, device: Device, target: dict[str, Any], profilers: list[str]) -> None:
        """Fill in the trial from a run of one case. A spec with no report asks for every metric."""
        work = {"flops": 2 * _WIDTH**3, "bytes": 12 * _WIDTH**2, "items": _WIDTH**2}
        spec = self._folder / f"{trial.name}.yaml"
        spec.write_text(json.dumps(target | {"work": work, "timeout": _SECONDS, "peaks": "never"}, indent=1))
        try:
            (case,) = run(spec, results=self._folder / "results", profilers=profilers, repeats=1).cases
        except ProfcollectError as error:
            trial.state, trial.detail = "fails", str(error)
            return
        if case.status == "ok":
            trial.state, trial.detail = "works", "on its simulator" if trial.is_simulator else device.name
        else:
            trial.state, trial.detail = "fails", case.cause.removeprefix(f"{trial.name}: ")
        # The other passes of a failed case still count: rocprof may trace and be denied its counters.
        has_a_pass = any(one.status == "ok" and one.name.startswith(trial.name) for one in case.passes)
        if case.status == "ok" or has_a_pass:
            trial.metrics = list(case.metrics)


def _with_defaults(name: str, device: Device, *, is_kernel: bool) -> Profiler[Any]:
    kind = PROFILERS[name]
    return kind(kind.Settings(), Context(device, in_harness=is_kernel, is_kernel=is_kernel))


def _kernel_target(runtime: str) -> dict[str, Any]:
    matrix = {"shape": [_WIDTH, _WIDTH]}
    return {
        "kernel": {
            "source": "matmul/kernels.h",
            "runtime": runtime,
            "name": "matmul_tiled",
            "defines": {"BLOCK": _BLOCK},
            "buffers": {"a": matrix, "b": matrix, "c": matrix | {"fill": "poison"}},
            "args": ["a", "b", "c", _WIDTH],
            "threads": [_BLOCK] * 2,
            "blocks": [_WIDTH // _BLOCK] * 2,
            "reference": {"c": "a @ b"},
        }
    }


def _native_target(runtime: str) -> dict[str, Any]:
    return {
        "device": runtime,
        "env": {"HIP_PLATFORM": "amd"},
        "build": f"{' '.join(COMPILERS[runtime])} -DBLOCK={_BLOCK} matmul/native.cu -o {{build_dir}}/matmul",
        "command": f"{{build_dir}}/matmul tiled {_WIDTH} 2",
        "iterations": 2,
        "capture": {"duration": {"regex": r"TIME_MS: (\S+)", "unit": "ms"}},
    }


def _package_version(module: str) -> str:
    """The package and its version, without importing it."""
    for name in _DISTRIBUTIONS.get(module, (module,)):
        try:
            return f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            continue
    return ""


def _compiler_version(name: str) -> str:
    try:
        banner = ask([name, "--version"], _SECONDS).output
    except NoAnswer:
        return ""
    found = re.search(r"(?:, V|HIP version: )(\d[\d.]*)", banner)
    return found[1] if found else ""
