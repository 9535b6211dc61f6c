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
from profcollect.spec.locate import studies_folder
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
    name: str
    state: State
    version: str
    detail: str
    metrics: list[str]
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


@dataclass
class _Trial:
    """The result of trying one tool."""

    name: str
    state: State
    version: str = ""
    detail: str = ""
    """The device that it works on; else the cause and its remedy."""
    metrics: list[str] = field(default_factory=list)
    """Every metric of its case, including those of the unprofiled passes."""
    is_simulator: bool = False
    gpu_roles: tuple[Role, ...] = ()
    """For a profiler that suits this machine's GPU: its passes there."""


def examine(announce: Callable[[str], None]) -> Examination:
    """Try every tool. `announce` is called with each one's name first."""

    def tried(trial: Callable[[str], _Trial], names: Iterable[str]) -> list[_Trial]:
        trials = []
        for name in names:
            announce(name)
            trials.append(trial(name))
        return trials

    devices = Devices()
    with tempfile.TemporaryDirectory(prefix="profcollect-doctor-") as folder:
        trials = _Trials(Path(folder), devices)
        runtimes = tried(trials.runtime, RUNTIMES)
        compilers = tried(trials.compiler, _COMPILERS)
        profilers = tried(trials.profiler, PROFILERS)
    found = Examination(
        [_described(device) for device in (*devices.gpus, Device(cpu_name(), "cpu"))],
        [_tool(trial, _FROM_A_RUNTIME if trial.state == "works" else ()) for trial in runtimes],
        [_tool(trial, _own_metrics(trial, SENSED)) for trial in compilers],
        [_tool(trial, _own_metrics(trial, (*_FROM_A_RUNTIME, *SENSED))) for trial in profilers],
        {},
    )
    sensed = _sensed(devices.gpus)
    for name in CATALOGUE:
        if name in SENSED:
            found.metrics[name] = sensed.get(name, Availability(unlock=NO_SENSORS))
        elif name not in _FROM_THE_SPEC:
            found.metrics[name] = _availability(name, found, profilers, has_gpu=bool(devices.gpus))
    return found


def _described(device: Device) -> dict[str, str]:
    return {key: getattr(device, key) for key in ("name", "kind", "vendor", "arch", "driver")}


def _tool(trial: _Trial, metrics: Iterable[str]) -> Tool:
    return Tool(trial.name, trial.state, trial.version, trial.detail, list(metrics))


def _own_metrics(trial: _Trial, others: Sequence[str]) -> list[str]:
    """The metrics of its trial, less the `others` that would be there without this tool."""
    return [name for name in CATALOGUE if name in trial.metrics and name not in others]


def _sensed(gpus: Sequence[Device]) -> dict[str, Availability]:
    """The sensors are asked directly, since a trial may end before the first reading."""
    if not (gpus and (sensors := open_sensors(gpus[0], os.environ))):
        return {}
    values = sensors.read()._asdict() | {"energy_j": sensors.joules()}
    return {name: Availability([sensors.name]) for name in SENSED if values.get(name) is not None}


def _availability(name: str, found: Examination, profilers: list[_Trial], *, has_gpu: bool) -> Availability:
    simulators = {trial.name for trial in profilers if trial.is_simulator}
    tools = (*found.runtimes, *found.compilers, *found.profilers)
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
    return Availability(by, _why_the_gpu_gave_none(name, profilers) if has_gpu else _HARDWARE)


def _why_the_gpu_gave_none(name: str, profilers: list[_Trial]) -> str:
    role = "trace" if set(inputs_of(name) or [name]) <= TRACED_METRICS else "counters"
    asked = [trial for trial in profilers if role in trial.gpu_roles]
    if blocked := next((trial for trial in asked if trial.state != "works"), None):
        return f"{blocked.name}: {blocked.detail}"
    names = " and ".join(trial.name for trial in asked) or "no profiler"
    return f"{names} gave none for this GPU; docs/metrics.md says which chips have it"


class _Trials:
    """Try runtimes and compilers first: a profiler is tried on a target that one of them got to work."""

    def __init__(self, folder: Path, devices: Devices) -> None:
        self._folder, self._devices = folder, devices
        shutil.copytree(studies_folder() / "matmul", folder / "matmul", copy_function=shutil.copyfile)
        (folder / "matmul").chmod(0o700)  # the installed one may be read-only
        self._targets: list[tuple[Device, dict[str, Any]]] = []

    def runtime(self, name: str) -> _Trial:
        """Finding a device launches a kernel on it, checks the answer and reads the device's timer."""
        version = _package_version(RUNTIMES[name].module)
        if name in _COMPILERS:
            try:
                self._devices.named(name)
            except NoDevice as error:
                return _Trial(name, "untried" if version else "missing", version, str(error))
        try:
            device = self._devices.for_kernels([name])
        except NoDevice as error:
            return _Trial(name, "fails" if version else "missing", version, str(error))
        if name in PORTABLE:
            self._targets.append((device, _kernel_target(name)))
        return _Trial(name, "works", version, f"{device.name} ({device.kind.upper()}, {device.driver})")

    def compiler(self, runtime: str) -> _Trial:
        name = _COMPILERS[runtime][0]
        if not shutil.which(name):
            return _Trial(name, "missing", detail="not on PATH; only specs that build with it need it")
        trial = _Trial(name, "untried", _compiler_version(name))
        try:
            device = self._devices.named(runtime)
        except NoDevice as error:
            trial.detail = str(error)
            return trial
        self._measure(trial, device, _native_target(runtime), profilers=[])
        if trial.state == "works":
            self._targets.append((device, _native_target(runtime)))
        return trial

    def profiler(self, name: str) -> _Trial:
        gpu = next(iter(self._devices.gpus), None)
        try:
            profiler = _with_defaults(name, gpu or Device(cpu_name(), "cpu"), is_kernel=False)
        except ProfcollectError as error:
            return _Trial(name, "fails", detail=str(error))
        except ValidationError:
            return _Trial(name, "untried", detail="it needs settings, which only a spec can give")
        trial = _Trial(name, "untried", is_simulator="simulation" in profiler.roles)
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
            compiler, remedy = _COMPILERS[gpu.runtime][0], RUNTIMES[gpu.runtime].remedy
            trial.detail = f"nothing here can launch a kernel for it: {remedy}, or put {compiler} on PATH"
        else:
            trial.detail = "no device here is one that it serves"
        return trial

    def _measure(self, trial: _Trial, device: Device, target: dict[str, Any], profilers: list[str]) -> None:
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
