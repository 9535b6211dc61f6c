"""A GPU's clocks, temperature, power and other users, through NVML or AMD SMI. Nothing here sets anything."""

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from profcollect.devices.discovery import OPENCL_VARIABLE, visibility_entries
from profcollect.model import Device

# NVML's throttle reasons, except for an idle GPU and for clocks that were set on purpose.
_NVML_REASONS = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "the power supply's brake",
}
# NVML_FI_DEV_POWER_INSTANT, in mW, which older releases of pynvml do not name.
_NVML_POWER_NOW = 186
# The members of a field's value, by its valueType.
_NVML_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
# RDNA 3 and 4 set this bit of indep_throttle_status, TEMP_HOTSPOT, even when they are idle.
_AMD_HOTSPOT, _ALWAYS_HOT = 1 << 36, ("gfx11", "gfx12")
# On MI300 and later, each of these counts up while its limit holds the clocks down.
_AMD_RESIDENCIES = {
    "ppt_residency_acc": "its power limit",
    "prochot_residency_acc": "its temperature",
    "socket_thm_residency_acc": "its temperature",
    "vr_thm_residency_acc": "its temperature",
    "hbm_thm_residency_acc": "its temperature",
}


class Reading(NamedTuple):
    """One reading of a GPU's sensors. A value is None if this GPU does not report it."""

    gpu_clock_mhz: float | None
    memory_clock_mhz: float | None
    temperature_c: float | None
    power_w: float | None
    is_busy: bool
    throttled: list[str]


class Sensors(Protocol):
    name: str
    estimates: Mapping[str, str]
    """Readings that are only approximate on this GPU, with the reason."""

    def read(self) -> Reading: ...

    def joules(self) -> float | None:
        """The energy used since the driver was loaded."""

    def processes(self) -> set[int]: ...


def open_sensors(device: Device, env: Mapping[str, str]) -> Sensors | None:
    """The sensors of the GPU that a process with `env` uses; None without the library, or if ambiguous."""
    try:
        if device.vendor == "nvidia":
            return Nvml(import_module("pynvml"), device, env)
        return AmdSmi(import_module("amdsmi"), device, env) if device.vendor == "amd" else None
    except Exception:  # a missing driver raises anything from KeyError to the library's own errors
        return None


def _number(function: Callable[[], Any], scale: float = 1) -> float | None:
    try:
        value = function()
    except Exception:  # not supported by this GPU, or by this version of the library
        return None
    return value * scale if isinstance(value, int | float) else None


def _visible_index(device: Device, count: int) -> int:
    """The device's index among the visible GPUs."""
    if device.runtime == "webgpu" and count > 1:
        raise LookupError("Vulkan has an order of its own")
    return int(device.selector.rpartition("|")[2]) if device.runtime == "opencl" else 0


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class Nvml:
    name = "NVML"

    def __init__(self, nvml: Any, device: Device, env: Mapping[str, str]) -> None:
        self._nvml = nvml
        nvml.nvmlInit()
        gpus = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
        position = _visible_index(device, len(gpus))
        visible = env.get("CUDA_VISIBLE_DEVICES")
        token = str(position) if visible is None else visibility_entries(visible)[position]
        if token.startswith("MIG-"):
            raise LookupError("a slice shares its sensors with the others")
        if token.isdecimal():
            self._gpu = gpus[int(token)]
        else:
            (self._gpu,) = (gpu for gpu in gpus if _text(nvml.nvmlDeviceGetUUID(gpu)).startswith(token))
        name = _text(nvml.nvmlDeviceGetName(self._gpu))
        if name not in device.name and device.name not in name:
            raise LookupError(f"{name} is not the device that the results name")
        self._has_power_now = _number(self._milliwatts_now) is not None
        capability = device.arch.removeprefix("sm_")
        # The plain reading is a mean on Ampere and later, except for the A100.
        is_mean = not (self._has_power_now or (capability.isdecimal() and int(capability) <= 80))
        self.estimates: Mapping[str, str] = (
            {"power_w": "this driver gives only a mean over the last second"} if is_mean else {}
        )

    def _milliwatts_now(self) -> Any:
        (field,) = self._nvml.nvmlDeviceGetFieldValues(self._gpu, [_NVML_POWER_NOW])
        return None if field.nvmlReturn else getattr(field.value, _NVML_MEMBERS[field.valueType])

    def read(self) -> Reading:
        nvml, gpu = self._nvml, self._gpu
        reasons = _number(lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu))
        if reasons is None:
            reasons = _number(lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu))
        power = self._milliwatts_now if self._has_power_now else lambda: nvml.nvmlDeviceGetPowerUsage(gpu)
        return Reading(
            _number(lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)),
            _number(lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM)),
            _number(lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU)),
            _number(power, 1e-3),
            bool(_number(lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu)),
            [reason for bit, reason in _NVML_REASONS.items() if int(reasons or 0) & bit],
        )

    def joules(self) -> float | None:
        return _number(lambda: self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._gpu), 1e-3)

    def processes(self) -> set[int]:
        try:
            return {process.pid for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._gpu)}
        except self._nvml.NVMLError:
            return set()


class AmdSmi:
    name = "AMD SMI"

    def __init__(self, smi: Any, device: Device, env: Mapping[str, str]) -> None:
        self._smi, self._is_always_hot = smi, device.arch.startswith(_ALWAYS_HOT)
        self.estimates: Mapping[str, str] = {}
        smi.amdsmi_init()
        gpus = list(smi.amdsmi_get_processor_handles())
        position = _visible_index(device, len(gpus))
        if len(gpus) > 1:
            # The library lists GPUs by bus address, and ROCm numbers them by their node in the driver.
            gpus.sort(key=lambda gpu: int(smi.amdsmi_get_gpu_kfd_info(gpu)["node_id"]))
            inner = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
            if device.runtime == "opencl":
                inner = env.get(OPENCL_VARIABLE) or None
            for visible in (env.get("ROCR_VISIBLE_DEVICES"), inner):
                if visible is not None:
                    gpus = [self._named(token, gpus) for token in visibility_entries(visible)]
        self._gpu = gpus[position]
        self._residencies: dict[str, Any] = {}

    def _named(self, token: str, gpus: list[Any]) -> Any:
        if token.isdecimal():
            return gpus[int(token)]
        describe = self._smi.amdsmi_get_gpu_enumeration_info
        (found,) = (gpu for gpu in gpus if describe(gpu)["hip_uuid"].startswith(token))
        return found

    def read(self) -> Reading:
        smi, gpu = self._smi, self._gpu

        def clock(kind: str) -> float | None:
            return _number(lambda: smi.amdsmi_get_clock_info(gpu, smi.AmdSmiClkType[kind])["clk"])

        def temperature(sensor: str) -> float | None:
            kind, metric = smi.AmdSmiTemperatureType, smi.AmdSmiTemperatureMetric
            return _number(lambda: smi.amdsmi_get_temp_metric(gpu, kind[sensor], metric.CURRENT))

        def power(kind: str) -> float | None:
            return _number(lambda: smi.amdsmi_get_power_info(gpu)[f"{kind}_socket_power"])

        return Reading(
            clock("GFX"),
            clock("MEM"),
            temperature("HOTSPOT") or temperature("EDGE"),
            power("current") or power("average"),
            bool(_number(lambda: smi.amdsmi_get_gpu_activity(gpu)["gfx_activity"])),
            self._throttled(),
        )

    def _throttled(self) -> list[str]:
        try:
            now = self._smi.amdsmi_get_gpu_metrics_info(self._gpu)
        except self._smi.AmdSmiException:
            return []
        counts = {name: now[name] for name in _AMD_RESIDENCIES if isinstance(now.get(name), int)}
        before, self._residencies = self._residencies, counts
        if counts:
            return [
                _AMD_RESIDENCIES[name] for name in counts if counts[name] > before.get(name, counts[name])
            ]
        status = now.get("throttle_status")
        if self._is_always_hot:
            # Some releases of the library reduce the bits to a boolean, which then says nothing.
            bits = now.get("indep_throttle_status")
            status = bits & ~_AMD_HOTSPOT if type(bits) is int else None
        return ["a power or temperature limit"] if isinstance(status, int) and status else []

    def joules(self) -> float | None:
        def microjoules() -> Any:
            count = self._smi.amdsmi_get_energy_count(self._gpu)
            return count.get("energy_accumulator", count.get("power")) * count["counter_resolution"]

        return _number(microjoules, 1e-6)

    def processes(self) -> set[int]:
        try:
            listed = self._smi.amdsmi_get_gpu_process_list(self._gpu)
            # Every ROCm process is listed for every GPU that it can see; it uses those where it has memory.
            return {one["pid"] for one in listed if one["memory_usage"]["vram_mem"]} - {os.getpid()}
        except (self._smi.AmdSmiException, KeyError, TypeError):
            return set()
