"""Device state, from synthetic stand-ins for pynvml and amdsmi that have only the calls that read."""

import os
import sys
from dataclasses import replace
from enum import Enum
from itertools import count
from types import SimpleNamespace

import pytest
from standins.gpu import NAMES, environment

import profcollect
from profcollect.devices.sensors import open_sensors
from profcollect.model import Device

NVIDIA = Device(NAMES["nvidia"], "gpu", "cuda", "nvidia", selector="0")
AMD = Device(NAMES["amd"], "gpu", "hip", "amd", selector="0")
AMD_OPENCL = replace(AMD, runtime="opencl", selector="AMD|2.1|0")
SPEC = r"""
command: echo T 10.02
capture: {duration: {regex: 'T (\S+)', unit: ms}}
repeats: 3
profilers: []
device: gpu
env: {CUDA_VISIBLE_DEVICES: 1}
"""


def field(value, status=0):
    return SimpleNamespace(nvmlReturn=status, valueType=1, value=SimpleNamespace(uiVal=value))


def synthetic_nvml(throttled=(), shared=(), **replaced):
    """GPU i runs at 1000 + i MHz, and uses 5 J between two looks at its counter."""
    energy = count(0, 5000)
    calls = {
        "NVMLError": RuntimeError,
        "NVML_CLOCK_SM": 1,
        "NVML_CLOCK_MEM": 2,
        "NVML_TEMPERATURE_GPU": 0,
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-a{gpu}5e",
        "nvmlDeviceGetName": lambda gpu: NAMES["nvidia"],
        "nvmlDeviceGetClockInfo": lambda gpu, kind: 1000 * kind + gpu,
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 60,
        "nvmlDeviceGetPowerUsage": lambda gpu: 90_000,
        "nvmlDeviceGetFieldValues": lambda gpu, fields: [field({186: 250_000}[one]) for one in fields],
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=90),
        "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: next(energy),
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: 0x20 if gpu in throttled else 0x1 | 0x2,
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=4242)] * (gpu in shared),
    }
    return SimpleNamespace(**calls | replaced)


def synthetic_amdsmi():
    """Three GPUs, listed in the reverse of ROCm's order. ROCm's GPU i runs at 1000 + i MHz."""
    limited = count()
    return SimpleNamespace(
        AmdSmiException=RuntimeError,
        AmdSmiClkType=Enum("Clock", "GFX MEM"),
        AmdSmiTemperatureType=Enum("Sensor", "EDGE HOTSPOT"),
        AmdSmiTemperatureMetric=Enum("Metric", "CURRENT"),
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: [2, 1, 0],
        amdsmi_get_gpu_kfd_info=lambda gpu: {"node_id": gpu + 2},
        amdsmi_get_gpu_enumeration_info=lambda gpu: {"hip_uuid": f"GPU-a{gpu}5e"},
        amdsmi_get_clock_info=lambda gpu, kind: {"clk": 1000 * kind.value + gpu},
        amdsmi_get_temp_metric=lambda gpu, sensor, metric: 55,
        amdsmi_get_power_info=lambda gpu: {"current_socket_power": "N/A", "average_socket_power": 180},
        amdsmi_get_gpu_activity=lambda gpu: {"gfx_activity": 100},
        amdsmi_get_energy_count=lambda gpu: {"energy_accumulator": 2 * 10**6, "counter_resolution": 15.3},
        amdsmi_get_gpu_metrics_info=lambda gpu: {
            "throttle_status": "N/A",
            "ppt_residency_acc": next(limited),
        },
        amdsmi_get_gpu_process_list=lambda gpu: [
            {"pid": pid, "memory_usage": {"vram_mem": size}}
            for pid, size in ((7, 9), (8, 0), (os.getpid(), 9))
        ],
    )


@pytest.fixture
def on_second_gpu(project, monkeypatch):
    def measure(nvml):
        for name, value in environment("nvidia", project.folder, 3).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        return profcollect.run(project.write("spec.yaml", SPEC), results=project.folder / "results")

    return measure


def test_each_timed_process_is_stored_with_the_state_of_the_gpu_that_it_used(on_second_gpu, project):
    on_second_gpu(synthetic_nvml(throttled=[0], shared=[0, 2]))
    (case,) = project.cases()
    assert case.samples["gpu_clock_mhz"] == [1001] * 3
    names = ("memory_clock_mhz", "temperature_c", "power_w", "energy_j")
    assert [case.metrics[name] for name in names] == pytest.approx([2001, 60, 250, 5])
    assert "whole process" in case.sources["energy_j"]
    assert case.measurement_warnings == []


def test_throttling_and_another_process_are_warned_of(on_second_gpu):
    throttled, shared = on_second_gpu(synthetic_nvml(throttled=[1], shared=[1])).cases[0].measurement_warnings
    assert "throttled by its temperature in 3 of 3 timed processes" in throttled.text
    assert "1,001 MHz" in throttled.text
    assert "another process (pid 4242)" in shared.text


def unsupported(*arguments):
    raise RuntimeError("Not Supported")


def test_a_sensor_that_the_gpu_lacks_is_absent_and_the_others_are_kept(on_second_gpu):
    lacking = ["nvmlDeviceGetTotalEnergyConsumption", "nvmlDeviceGetComputeRunningProcesses"]
    (case,) = on_second_gpu(synthetic_nvml(**dict.fromkeys(lacking, unsupported))).cases
    assert ("energy_j" in case.metrics, case.metrics["power_w"]) == (False, 250)


@pytest.mark.parametrize("nvml", [None, synthetic_nvml(nvmlInit=unsupported)])
def test_without_the_library_or_its_driver_the_run_goes_on_and_says_what_would_give_it(on_second_gpu, nvml):
    run = on_second_gpu(nvml)
    assert run.cases[0].status == "ok"
    assert "nvidia-ml-py" in run.data.unavailable["gpu_clock_mhz"]


@pytest.mark.parametrize(
    ("device", "env", "index"),
    [
        (NVIDIA, {}, 0),
        (NVIDIA, {"CUDA_VISIBLE_DEVICES": "2,0"}, 2),
        (NVIDIA, {"CUDA_VISIBLE_DEVICES": "GPU-a1"}, 1),
        (NVIDIA, {"CUDA_VISIBLE_DEVICES": "MIG-1234"}, None),
        (NVIDIA, {"CUDA_VISIBLE_DEVICES": ""}, None),
        (Device("Another GPU", "gpu", "cuda", "nvidia"), {}, None),
        (Device(NAMES["nvidia"], "gpu", "opencl", "nvidia", selector="NVIDIA CUDA|3.0|1"), {}, 1),
        (Device(NAMES["nvidia"], "gpu", "webgpu", "nvidia"), {}, None),
        (AMD, {}, 0),
        (AMD_OPENCL, {"HIP_VISIBLE_DEVICES": "1"}, 0),
        (AMD_OPENCL, {"ROCR_VISIBLE_DEVICES": "1,2", "GPU_DEVICE_ORDINAL": "1"}, 2),
        (AMD, {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, 2),
        (AMD, {"ROCR_VISIBLE_DEVICES": "GPU-a15e"}, 1),
    ],
)
def test_the_gpu_in_use_is_found_and_never_guessed(monkeypatch, device, env, index):
    monkeypatch.setitem(sys.modules, "pynvml", synthetic_nvml())
    monkeypatch.setitem(sys.modules, "amdsmi", synthetic_amdsmi())
    sensors = open_sensors(device, env)
    assert (sensors and sensors.read().gpu_clock_mhz - 1000) == index


def test_amds_readings_come_in_our_units_and_throttling_is_a_counter_that_rose(monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", synthetic_amdsmi())
    sensors = open_sensors(AMD, {})
    assert sensors.read() == (1000, 2000, 55, 180, True, [])
    assert sensors.read().throttled == ["its power limit"]
    assert (sensors.joules(), sensors.processes()) == (pytest.approx(30.6), {7})


@pytest.mark.parametrize(("arch", "is_mean"), [("sm_75", False), ("sm_80", False), ("sm_90", True)])
@pytest.mark.parametrize("answer", [unsupported, lambda gpu, fields: [field(0, status=3)]])
def test_without_instant_power_the_plain_reading_is_an_estimate_where_it_is_a_mean(
    monkeypatch, answer, arch, is_mean
):
    monkeypatch.setitem(sys.modules, "pynvml", synthetic_nvml(nvmlDeviceGetFieldValues=answer))
    sensors = open_sensors(replace(NVIDIA, arch=arch), {})
    assert (sensors.read().power_w, "power_w" in sensors.estimates) == (90, is_mean)


HOTSPOT, POWER_LIMIT = 1 << 36, 1


@pytest.mark.parametrize(
    ("arch", "status", "bits", "is_throttled"),
    [
        ("gfx1100", 2, HOTSPOT, False),
        ("gfx1201", True, True, False),
        ("gfx1201", 2, "N/A", False),
        ("gfx1100", 3, HOTSPOT | POWER_LIMIT, True),
        ("gfx1030", 2, HOTSPOT, True),
        ("gfx90a", True, True, True),
    ],
)
def test_the_hotspot_flag_that_rdna_3_and_4_always_raise_is_no_throttling(
    monkeypatch, arch, status, bits, is_throttled
):
    smi = synthetic_amdsmi()
    smi.amdsmi_get_gpu_metrics_info = lambda gpu: {"throttle_status": status, "indep_throttle_status": bits}
    monkeypatch.setitem(sys.modules, "amdsmi", smi)
    assert bool(open_sensors(replace(AMD, arch=arch), {}).read().throttled) == is_throttled
