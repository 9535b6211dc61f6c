"""Tries each runtime, compiler and profiler on a tiny matrix product, to learn which metrics this machine
can deliver and what would unlock the rest.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from profcollect.analysis.noise import NO_SENSORS, SENSED
from profcollect.analysis.roofline import SHARES
from profcollect.api import run
from profcollect.devices.discovery import Devices, NoDevice
from profcollect.devices.sensors import open_sensors
from profcollect.errors import ProfcollectError
from profcollect.kernels.runtime import PORTABLE, RUNTIMES
from profcollect.model import Device, Role
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import inputs_of
from profcollect.profilers import PROFILERS
from profcollect.profilers.base import Context, Profiler, ProfilerFailure
from profcollect.profilers.counting import TRACED_METRICS
from profcollect.profilers.vendor import VendorTool
from profcollect.results.folder import cpu_name
from profcollect.spec.load import studies_folder
from profcollect.tools import NoAnswer, ask

_FROM_THE_SPEC = ("speedup", "baseline_duration_ns")
_TIMED = ("duration_ns", "wall_ns", "gflops", "bandwidth_gbs", "items_per_s")
_FROM_A_RUNTIME = (*_TIMED, "host_duration_ns", *SHARES)
_HARDWARE = "run on an NVIDIA GPU with nsys and ncu, or an AMD GPU with rocprof"

State = Literal["works", "fails", "missing", "untried"]

_WIDTH, _BLOCK, _SECONDS = 32, 16, 120
# By runtime: its compiler, and the option that names the GPU's architecture.
_COMPILERS = {"cuda": ("nvcc", "-arch={cuda_arch}"), "hip": ("hipcc", "--offload-arch={hip_arch}")}
_DISTRIBUTIONS = {"cupy": ("cupy-cuda13x", "cupy-cuda12x", "cupy"), "hip": ("hip-python",)}


@dataclass
class Tool:
    """The result of trying a runtime, a compiler or a profiler."""

    name: str
    state: State
    version: str = ""
    detail: str = ""
    """The device that it works on; else the cause and its remedy."""
    metrics: list[str] = field(default_factory=list)
    """The metrics that it gives."""


@dataclass
class Availability:
    by: list[str] = field(default_factory=list)
    unlock: str = ""
    """How to get the metric, or how to get it from a GPU if it is only simulated."""


@dataclass
class Examination:
    """Its fields, and theirs, are the keys of `doctor --format json`."""

    devices: list[dict[str, str]]
    runtimes: list[Tool]
    compilers: list[Tool]
    profilers: list[Tool]
    metrics: dict[str, Availability]


def examine(announce: Callable[[str], None]) -> Examination:
    """Try every tool. `announce` is called with each one's name first."""

    def tried(trial: Callable[[str], Tool], names: Iterable[str]) -> list[Tool]:
        tools = []
        for name in names:
            announce(name)
            tools.append(trial(name))
        return tools

    devices = Devices()
    with tempfile.TemporaryDirectory(prefix="profcollect-doctor-") as folder:
        trials = _Trials(Path(folder), devices)
        found = Examination(
            [_described(device) for device in (*devices.gpus, Device(cpu_name(), "cpu"))],
            tried(trials.runtime, RUNTIMES),
            tried(trials.compiler, _COMPILERS),
            tried(trials.profiler, PROFILERS),
            {},
        )
    sensed = _sensed(devices.gpus)
    for name in CATALOGUE:
        if name in SENSED:
            found.metrics[name] = sensed.get(name, Availability(unlock=NO_SENSORS))
        elif name not in _FROM_THE_SPEC:
            found.metrics[name] = _availability(name, found, trials)
    return found


def _described(device: Device) -> dict[str, str]:
    return {key: getattr(device, key) for key in ("name", "kind", "vendor", "arch", "driver")}


def _sensed(gpus: Sequence[Device]) -> dict[str, Availability]:
    """The sensors are asked directly, since a trial may end before the first reading."""
    if not (gpus and (sensors := open_sensors(gpus[0], os.environ))):
        return {}
    values = sensors.read()._asdict() | {"energy_j": sensors.joules()}
    return {name: Availability([sensors.name]) for name in SENSED if values.get(name) is not None}


def _availability(name: str, found: Examination, trials: "_Trials") -> Availability:
    tools, simulators = (*found.runtimes, *found.compilers, *found.profilers), trials.simulators
    sources = [tool.name for tool in tools if name in tool.metrics]
    by = [f"{source} (simulated)" if source in simulators else source for source in sources]
    if not simulators.issuperset(sources):
        return Availability(by)
    if name == "wall_ns":
        return Availability(["any program"])
    if name in _TIMED:
        return Availability(["a program's own timer"])
    if name == "host_duration_ns":
        return Availability(unlock="a working runtime, or a program that prints it")
    if name in SHARES:
        return Availability(unlock="a working runtime to measure the peaks, or figures under `peaks`")
    if not trials.devices.gpus:
        return Availability(by, _HARDWARE)
    role = "trace" if set(inputs_of(name) or [name]) <= TRACED_METRICS else "counters"
    asked = [tool for tool in found.profilers if role in trials.gpu_roles.get(tool.name, ())]
    if blocked := next((tool for tool in asked if tool.state != "works"), None):
        return Availability(by, f"{blocked.name}: {blocked.detail}")
    names = " and ".join(tool.name for tool in asked) or "no profiler"
    return Availability(by, f"{names} gave none for this GPU; docs/metrics.md says which chips have it")


class _Trials:
    """Try runtimes and compilers first: a profiler is tried on a target that one of them got to work."""

    def __init__(self, folder: Path, devices: Devices) -> None:
        self._folder, self.devices = folder, devices
        shutil.copytree(studies_folder() / "matmul", folder / "matmul", copy_function=shutil.copyfile)
        (folder / "matmul").chmod(0o700)  # the installed one may be read-only
        self._targets: list[tuple[Device, dict[str, Any]]] = []
        self.simulators: set[str] = set()
        self.gpu_roles: dict[str, tuple[Role, ...]] = {}
        """The passes of each profiler that suits this machine's GPU."""

    def runtime(self, name: str) -> Tool:
        """Finding a device launches a kernel on it, checks the answer and reads the device's timer."""
        version = _package_version(RUNTIMES[name].module)
        if name in _COMPILERS:
            try:
                self.devices.named(name)
            except NoDevice as error:
                return Tool(name, "untried" if version else "missing", version, str(error))
        try:
            device = self.devices.for_kernels([name])
        except NoDevice as error:
            return Tool(name, "fails" if version else "missing", version, str(error))
        if name in PORTABLE:
            self._targets.append((device, _kernel_target(name)))
        detail = f"{device.name} ({device.kind.upper()}, {device.driver})"
        return Tool(name, "works", version, detail, list(_FROM_A_RUNTIME))

    def compiler(self, runtime: str) -> Tool:
        name = _COMPILERS[runtime][0]
        if not shutil.which(name):
            return Tool(name, "missing", detail="not on PATH; only specs that build with it need it")
        tool = Tool(name, "untried", _compiler_version(name))
        try:
            device = self.devices.named(runtime)
        except NoDevice as error:
            tool.detail = str(error)
            return tool
        self._measure(tool, device, _native_target(runtime), profilers=[])
        if tool.state == "works":
            self._targets.append((device, _native_target(runtime)))
        return tool

    def profiler(self, name: str) -> Tool:
        gpu = next(iter(self.devices.gpus), None)
        try:
            profiler = _with_defaults(name, gpu or Device(cpu_name(), "cpu"), is_kernel=False)
        except ProfcollectError as error:
            return Tool(name, "fails", detail=str(error))
        except ValidationError:
            return Tool(name, "untried", detail="it needs settings, which only a spec can give")
        tool = Tool(name, "untried")
        if "simulation" in profiler.roles:
            self.simulators.add(name)
        if gpu and profiler.suits():
            self.gpu_roles[name] = profiler.roles
        try:
            tool.version = profiler.probe()
        except ProfilerFailure as failure:
            is_there = isinstance(profiler, VendorTool) and profiler.found
            tool.state, tool.detail = "fails" if is_there else "missing", str(failure)
            return tool
        for device, target in self._targets:
            if _with_defaults(name, device, is_kernel="kernel" in target).suits():
                self._measure(tool, device, target, profilers=[name])
                return tool
        if gpu and name in self.gpu_roles:
            compiler, remedy = _COMPILERS[gpu.runtime][0], RUNTIMES[gpu.runtime].remedy
            tool.detail = f"nothing here can launch a kernel for it: {remedy}, or put {compiler} on PATH"
        else:
            tool.detail = "it supports none of the devices here"
        return tool

    def _measure(self, tool: Tool, device: Device, target: dict[str, Any], profilers: list[str]) -> None:
        """Fill in the trial from a run of one case. A spec with no report asks for every metric."""
        work = {"flops": 2 * _WIDTH**3, "bytes": 12 * _WIDTH**2, "items": _WIDTH**2}
        spec = self._folder / f"{tool.name}.yaml"
        spec.write_text(json.dumps(target | {"work": work, "timeout": _SECONDS, "peaks": "never"}, indent=1))
        try:
            (case,) = run(spec, results=self._folder / "results", profilers=profilers, repeats=1).cases
        except ProfcollectError as error:
            tool.state, tool.detail = "fails", str(error)
            return
        if case.status == "ok":
            tool.state = "works"
            tool.detail = "on its simulator" if tool.name in self.simulators else device.name
        else:
            tool.state, tool.detail = "fails", case.cause.removeprefix(f"{tool.name}: ")
        # The other passes of a failed case still count: rocprof may trace and be denied its counters.
        has_a_pass = any(one.status == "ok" and one.name.startswith(tool.name) for one in case.passes)
        if case.status == "ok" or has_a_pass:
            there_anyway = (*SENSED, *(_FROM_A_RUNTIME if profilers else ()))
            tool.metrics = [name for name in CATALOGUE if name in case.metrics and name not in there_anyway]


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
        "build": f"{' '.join(_COMPILERS[runtime])} -DBLOCK={_BLOCK} matmul/native.cu -o {{build_dir}}/matmul",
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
