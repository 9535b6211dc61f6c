"""Finding GPUs from what the vendors' tools print. All of the output here is synthetic."""

import os

import pytest
from standins.gpu import environment

from profcollect.devices.discovery import Devices, NoDevice, runtimes_for, visibility_variable, visible_gpus
from profcollect.runner.gpus import choose_slots, physical_name

VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
CLEAN = {name: value for name, value in os.environ.items() if name not in VARIABLES}


@pytest.mark.parametrize(
    ("vendor", "variables", "selectors"),
    [
        ("nvidia", {}, ["0", "1", "2"]),
        ("nvidia", {"CUDA": "2,0"}, ["2", "0"]),
        ("nvidia", {"CUDA": "1,7,0"}, ["1"]),
        ("nvidia", {"CUDA": "GPU-a1"}, ["GPU-a1"]),
        ("nvidia", {"CUDA": "GPU-a"}, []),
        ("nvidia", {"CUDA": ""}, []),
        ("nvidia", {"CUDA": "-1"}, []),
        ("amd", {}, ["0", "1", "2"]),
        ("amd", {"ROCR": "2,1"}, ["2", "1"]),
        ("amd", {"ROCR": "2,1", "HIP": "1"}, ["1"]),
        ("amd", {"ROCR": "2", "CUDA": "2"}, []),
        ("amd", {"HIP": "1,9,0"}, ["1"]),
        ("amd", {"HIP": "GPU-a25e7b1c0000cafe"}, ["GPU-a25e7b1c0000cafe"]),
    ],
)
def test_the_visibility_variables_are_followed_as_the_runtimes_do(tmp_path, vendor, variables, selectors):
    given = {f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()}
    env = CLEAN | environment(vendor, tmp_path, 3) | given
    gpus = [gpu for gpu in visible_gpus(env) if gpu.vendor == vendor]
    assert [gpu.selector for gpu in gpus] == selectors
    facts = {"nvidia": ("sm_90", "580.65.06"), "amd": ("gfx90a", "6.10.5")}[vendor]
    for gpu in gpus[:1]:
        assert (gpu.arch, gpu.driver) == facts
        assert len(visible_gpus(env | {visibility_variable(gpu, env): gpu.selector})) == 1


def seen_on_amd(env, *own):
    """The machine's GPUs that a runtime is left with, when `own` are the variables that it reads."""
    gpus = [0, 1, 2, 3]
    for text in (env.get("ROCR_VISIBLE_DEVICES"), next((env[name] for name in own if name in env), None)):
        gpus = gpus if text is None else [gpus[int(index)] for index in text.split(",")]
    return gpus


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "3,1"}, [3, 1]),
        ({"ROCR_VISIBLE_DEVICES": "1,2,3", "CUDA_VISIBLE_DEVICES": "2,0"}, [3, 1]),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "0,1", "GPU_DEVICE_ORDINAL": "0,1"}, [2, 3]),
    ],
)
def test_each_worker_gets_its_own_amd_gpu_in_opencl_as_in_hip(tmp_path, given, expected):
    env = CLEAN | environment("amd", tmp_path, 4) | given
    workers = [env | slot.env for slot in choose_slots("all", visible_gpus(env), env)]
    for own in (["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"], ["GPU_DEVICE_ORDINAL"]):
        assert [seen_on_amd(worker, *own) for worker in workers] == [[gpu] for gpu in expected]


def test_opencl_is_sent_to_the_gpu_that_hips_variable_chooses(tmp_path, opencl):
    env = environment("amd", tmp_path, 4) | {"ROCR_VISIBLE_DEVICES": "1,3", "HIP_VISIBLE_DEVICES": "1"}
    assert seen_on_amd(env | Devices(env).for_kernels(["opencl"]).env, "GPU_DEVICE_ORDINAL") == [3]


def listed_by(project, tool, script, **variables):
    project.write(f"bin/{tool}", f"#!/bin/sh\n{script}\n")
    return visible_gpus(CLEAN | {"PATH": str(project.folder / "bin")} | variables)


@pytest.mark.parametrize(("known", "arch"), [("compute_cap", "sm_37"), ("mig.mode.current", "")])
def test_a_field_that_the_driver_does_not_know_costs_no_other(project, known, arch):
    answers = {"name": "Tesla K80", "driver_version": "470.82.01", known: "3.7"}
    script = "".join(f"--query-gpu={field}) echo {text};; " for field, text in answers.items())
    (gpu,) = listed_by(project, "nvidia-smi", f"case $1 in {script} *) exit 2;; esac")
    assert (gpu.name, gpu.driver, gpu.arch, gpu.selector) == ("Tesla K80", "470.82.01", arch, "0")


def lock_names(project, tool, script, **variables):
    gpus = listed_by(project, tool, script, **variables)
    env = CLEAN | {"PATH": str(project.folder / "bin")} | variables
    names = [slot.physical for slot in choose_slots("all", gpus, env)]
    assert physical_name(gpus[0], env) == names[0]
    return names


@pytest.mark.parametrize(
    ("visible", "names"),
    [("0", ["GPU-aa11"]), ("GPU-bb,0", ["GPU-bb22", "GPU-aa11"]), ("MIG-1,MIG-2", ["MIG-1", "MIG-2"])],
)
def test_a_gpu_is_locked_by_its_uuid_however_it_was_chosen(project, visible, names):
    script = "echo '0, GPU-aa11, H100, 550.1, Disabled, 9.0'; echo '1, GPU-bb22, H100, 550.1, Enabled, 9.0'"
    assert lock_names(project, "nvidia-smi", script, CUDA_VISIBLE_DEVICES=visible) == names


@pytest.mark.parametrize(
    ("uuids", "names"),
    [
        ("GPU-a1 GPU-b2", ["GPU-a1", "GPU-b2"]),
        ("GPU-XX GPU-b2", ["4", "GPU-b2"]),
        ("GPU-a1 GPU-a1", ["4", "5"]),
    ],
)
def test_an_amd_gpu_without_a_uuid_of_its_own_is_locked_by_its_index(project, uuids, names):
    script = rf"printf 'Agent 1\n Name: gfx942\n Uuid: %s\n Marketing Name: MI300X\n' {uuids}"
    assert lock_names(project, "rocminfo", script, ROCR_VISIBLE_DEVICES="4,5") == names


def test_unlike_gpus_are_put_in_the_order_that_labels_them(project):
    script = "echo '0, GPU-aa11, Quadro P400, 550.1, [N/A], 6.1';"
    script += "echo '1, GPU-bb22, NVIDIA B200, 550.1, Enabled, 10.0'"
    small, large = listed_by(project, "nvidia-smi", script)
    assert (small.arch, small.env) == ("sm_61", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    assert (large.name, large.arch) == ("NVIDIA B200 (MIG slice)", "sm_100")
    (part,) = listed_by(project, "nvidia-smi", script, CUDA_VISIBLE_DEVICES="MIG-1234")
    assert part.name == large.name


def test_a_tool_that_cannot_reach_its_driver_means_no_gpu(project):
    assert (
        listed_by(
            project, "nvidia-smi", "echo 'NVIDIA-SMI has failed, because, it, could, not, talk'; exit 9"
        )
        == []
    )


def test_an_amd_gpu_without_a_marketing_name_goes_by_its_architecture(project):
    script = r"printf 'Agent 1  \n  Name:   gfx942\n  Marketing Name:   \n  Vendor Name: AMD\n'"
    assert [gpu.name for gpu in listed_by(project, "rocminfo", script)] == ["gfx942"]


def test_a_gpu_whose_runtime_is_broken_is_passed_over_with_the_cause(project):
    env = environment("nvidia", project.folder)
    project.write("broken/cupy.py", "raise ImportError('libcudart is missing')")
    devices = Devices(env | {"PYTHONPATH": str(project.folder / "broken")})
    with pytest.raises(NoDevice, match="cuda12"):
        devices.for_kernels(["cuda"])
    assert "cuda12" in devices.passed_over()[0]


def test_a_sources_suffix_chooses_the_runtimes():
    assert [runtimes_for(f"k.{suffix}") for suffix in ("cu", "hip", "cl", "wgsl", "h")] == [
        ["cuda", "hip"], ["hip"], ["opencl"], ["webgpu"], ["cuda", "hip", "opencl"],
    ]  # fmt: skip
