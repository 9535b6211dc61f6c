"""Which metrics this machine can deliver, going by a trial of each tool, and what would unlock the rest."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from profcollect.analysis.noise import NO_SENSORS, SENSED
from profcollect.analysis.roofline import SHARES
from profcollect.devices.choosing import Devices
from profcollect.devices.sensors import open_sensors
from profcollect.doctor_trials import COMPILERS, State, Trial, Trials
from profcollect.kernels.runtime import RUNTIMES
from profcollect.model import Device
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import inputs_of
from profcollect.profilers.counting import TRACED_METRICS
from profcollect.profilers.registry import PROFILERS
from profcollect.results.folder import cpu_name

_FROM_THE_SPEC = ("speedup", "baseline_duration_ns")
_TIMED = ("duration_ns", "wall_ns", "gflops", "bandwidth_gbs", "items_per_s")
_FROM_A_RUNTIME = (*_TIMED, "host_duration_ns", *SHARES)
_HARDWARE = "run on an NVIDIA GPU with nsys and ncu, or an AMD GPU with rocprof"


@dataclass
class Tool:
    name: str
    state: State
    version: str
    detail: str
    metrics: list[str]
    """Those that it gives."""


@dataclass
class Availability:
    by: list[str] = field(default_factory=list)
    unlock: str = ""
    """What would give it, or would count it on a GPU where it is only simulated."""


@dataclass
class Examination:
    """Its fields, and theirs, are the keys of `doctor --format json`."""

    devices: list[dict[str, str]]
    runtimes: list[Tool]
    compilers: list[Tool]
    profilers: list[Tool]
    metrics: dict[str, Availability]


def examine(announce: Callable[[str], None]) -> Examination:
    """`announce` is told each name before its trial."""

    def tried(trial: Callable[[str], Trial], names: Iterable[str]) -> list[Trial]:
        trials = []
        for name in names:
            announce(name)
            trials.append(trial(name))
        return trials

    devices = Devices()
    with tempfile.TemporaryDirectory(prefix="profcollect-doctor-") as folder:
        trials = Trials(Path(folder), devices)
        runtimes = tried(trials.runtime, RUNTIMES)
        compilers = tried(trials.compiler, COMPILERS)
        profilers = tried(trials.profiler, PROFILERS)
    examination = Examination(
        [_described(device) for device in (*devices.gpus, Device(cpu_name(), "cpu"))],
        [_tool(trial, _FROM_A_RUNTIME if trial.state == "works" else ()) for trial in runtimes],
        [_tool(trial, _own_metrics(trial, SENSED)) for trial in compilers],
        [_tool(trial, _own_metrics(trial, (*_FROM_A_RUNTIME, *SENSED))) for trial in profilers],
        {},
    )
    sensed = _sensed(devices.gpus)
    for name in CATALOGUE:
        if name in SENSED:
            examination.metrics[name] = sensed.get(name, Availability(unlock=NO_SENSORS))
        elif name not in _FROM_THE_SPEC:
            examination.metrics[name] = _availability(
                name, examination, profilers, has_gpu=bool(devices.gpus)
            )
    return examination


def _described(device: Device) -> dict[str, str]:
    return {key: getattr(device, key) for key in ("name", "kind", "vendor", "arch", "driver")}


def _tool(trial: Trial, metrics: Iterable[str]) -> Tool:
    return Tool(trial.name, trial.state, trial.version, trial.detail, list(metrics))


def _own_metrics(trial: Trial, others: Sequence[str]) -> list[str]:
    """What its case gave, less what would be there without this tool."""
    return [name for name in CATALOGUE if name in trial.metrics and name not in others]


def _sensed(gpus: Sequence[Device]) -> dict[str, Availability]:
    """The sensors are asked directly, since a trial may end before the first reading."""
    if not (gpus and (sensors := open_sensors(gpus[0], os.environ))):
        return {}
    values = sensors.read()._asdict() | {"energy_j": sensors.joules()}
    return {name: Availability([sensors.name]) for name in SENSED if values.get(name) is not None}


def _availability(name: str, found: Examination, profilers: list[Trial], *, has_gpu: bool) -> Availability:
    simulators = {trial.name for trial in profilers if trial.is_simulator}
    tools = (*found.runtimes, *found.compilers, *found.profilers)
    givers = [tool.name for tool in tools if name in tool.metrics]
    by = [f"{giver} (simulated)" if giver in simulators else giver for giver in givers]
    if not simulators.issuperset(givers):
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


def _why_the_gpu_gave_none(name: str, profilers: list[Trial]) -> str:
    role = "trace" if set(inputs_of(name) or [name]) <= TRACED_METRICS else "counters"
    asked = [trial for trial in profilers if role in trial.gpu_roles]
    if blocked := next((trial for trial in asked if trial.state != "works"), None):
        return f"{blocked.name}: {blocked.detail}"
    names = " and ".join(trial.name for trial in asked) or "no profiler"
    return f"{names} gave none for this GPU; docs/metrics.md says which chips have it"
