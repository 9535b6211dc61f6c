"""A device's peaks for the roofline: from the user's cache, else measured before its first case is timed."""

import json
import os
import platform
import sys
import threading
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

from pydantic import TypeAdapter

from profcollect.atomic import replace_files
from profcollect.devices.discovery import Devices, NoDevice
from profcollect.kernels.protocol import python_command, read_result
from profcollect.kernels.runtime import RUNTIMES
from profcollect.model import Device, Peaks
from profcollect.results.folder import now
from profcollect.runner.commands import case_env
from profcollect.runner.context import RunContext
from profcollect.runner.gpus import CHOOSING_VARIABLES
from profcollect.runner.plan import PlannedCase
from profcollect.runner.process import STDERR, STDOUT
from profcollect.spec.plan import digest
from profcollect.tools import cache_folder

# Raise it when the kernels or their timing change, so that cached figures are measured again.
_VERSION = 3
_SECONDS = 120
# A CPU is busy if other work takes this much of it over a moment; the system's own chores take less.
_BUSY_PERCENT, _LOOK_SECONDS = 25, 0.2
_MEASURED = {"bandwidth_gbs", "fp32_gflops", "fp64_gflops"}
# Variables that choose the device, or how much of a CPU a runtime takes.
_CHOOSING = (
    *CHOOSING_VARIABLES,
    *("OCL_ICD_VENDORS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "LP_NUM_THREADS"),
)
_lock = threading.Lock()


def wants_peaks(planned: PlannedCase) -> bool:
    """Only where the case can have a rate to set against them, and the spec does not give them all."""
    keys, device = planned.target.keys, planned.target.device
    measuring = keys.peaks.measure if keys.peaks else "auto"
    if device is None or measuring == "never" or (keys.peaks and keys.peaks.given.keys() >= _MEASURED):
        return False
    is_declared = keys.work and (keys.work.flops or keys.work.bytes)
    has_rate = is_declared or any("counters" in tool.roles for tool in planned.profilers)
    return measuring == "always" or bool(has_rate and (device.kind == "gpu" or keys.kernel))


def peaks_of(context: RunContext, planned: PlannedCase) -> Peaks:
    device, keys = planned.target.device, planned.target.keys
    assert device
    given = context.folders.env(case_env(planned, context.env))
    env = device.env | {name: given[name] for name in _CHOOSING if name in given}
    is_fresh = bool(keys.peaks and keys.peaks.measure == "always")
    key = (device.model, device.selector, tuple(env.items()), is_fresh)
    # One at a time: devices that share a bus or a power supply would slow each other.
    with _lock:
        known = context.peaks
        if key not in known:
            try:
                usable = device if keys.kernel else _with_runtime(device, env)
                known[key] = _recall_or_measure(context, usable, usable.env | env, is_fresh=is_fresh)
            except NoDevice as error:
                known[key] = Peaks(failure=str(error))
        return known[key]


def _with_runtime(device: Device, env: dict[str, str]) -> Device:
    """A command's device, as a kernel runtime finds it. Raises NoDevice."""
    if device.runtime in ("cuda", "hip"):
        info = RUNTIMES[device.runtime]
        if find_spec(info.module) is None:
            raise NoDevice(f"{info.module} is not installed: {info.remedy}")
        return replace(device, selector="0")
    if device.runtime:
        return device
    found = Devices(env).for_kernels(["opencl"])
    if found.kind != device.kind:
        raise NoDevice(f"OpenCL runs kernels on {found.name} here, and not on the CPU")
    return found


def _recall_or_measure(context: RunContext, device: Device, env: dict[str, str], *, is_fresh: bool) -> Peaks:
    path = _cache_file(device, env)
    kept = None if is_fresh else _recall(path)
    if kept and not kept.busy:
        return kept
    # Peaks from a busy device serve only until a run finds it idle.
    was_busy = _is_busy(device, env)
    if kept and was_busy:
        return kept
    command = python_command("profcollect.devices.peak_kernels", device.runtime, device.selector, device.kind)
    context.progress.preparing("Measuring the device's peaks", [device.runtime])
    output = {STDOUT: bytearray(), STDERR: bytearray()}
    ended = context.launcher.run(
        command, env, context.folders.run, _SECONDS, lambda stream, data: output[stream].extend(data)
    )
    rates = read_result(output[STDOUT].decode(errors="replace")) if ended.ok else None
    if rates is None:
        said = output[STDERR].decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise NoDevice(f"no answer in {_SECONDS} s" if ended.timed_out else said or ended.describe())
    estimate = rates.pop("estimate", "")
    peaks = Peaks(rates, now().partition("T")[0], was_busy or _is_busy(device, env), estimate=estimate)
    if path:
        with suppress(OSError):  # without a cache, the next run only measures again
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_files({path: json.dumps(asdict(peaks) | {"device": device.name}).encode()})
    return peaks


def _recall(path: Path | None) -> Peaks | None:
    try:
        kept = TypeAdapter(Peaks).validate_json(path.read_bytes()) if path else Peaks()
    except (OSError, ValueError):
        return None
    return kept if kept.rates and all(0 < rate < float("inf") for rate in kept.rates.values()) else None


def _is_busy(device: Device, env: dict[str, str]) -> bool:
    if device.kind == "gpu":
        from profcollect.devices.sensors import open_sensors

        sensors = open_sensors(device, {**os.environ, **env})
        return bool(sensors and sensors.processes())
    import psutil

    return psutil.cpu_percent(_LOOK_SECONDS) > _BUSY_PERCENT


def _cache_file(device: Device, env: dict[str, str]) -> Path | None:
    if (root := cache_folder()) is None:
        return None
    # A home folder may serve many machines, and a job may be given only some of a CPU's cores.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    identity = digest(
        _VERSION,
        platform.node(),
        [device.name, device.runtime, device.driver, device.selector],
        cores if device.kind == "cpu" else None,
        [env.get(name, os.environ.get(name)) for name in _CHOOSING],
    )
    return root / "peaks" / f"{identity}.json"
