"""`--devices`: which GPUs to use, and what keeps a process on one of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from profcollect.devices.discovery import (
    HIP_VARIABLES,
    OPENCL_VARIABLE,
    ROCR_VARIABLE,
    gpu_uuids,
    pinned_to,
    rocr_entry,
    visibility_variable,
)
from profcollect.errors import ProfcollectError
from profcollect.model import Device

VISIBILITY_VARIABLES = (*HIP_VARIABLES, ROCR_VARIABLE)
CHOOSING_VARIABLES = (*VISIBILITY_VARIABLES, OPENCL_VARIABLE, "CUDA_DEVICE_ORDER")
"""Environment variables that select a process's GPU."""
_MOST_DEVICES = 256


class Slot(NamedTuple):
    id: str
    """The value of the visibility variable."""
    env: dict[str, str]
    model: str
    physical: str
    """Its name on this machine, whatever subset a process sees."""


def physical_name(gpu: Device, env: Mapping[str, str]) -> str:
    return _physical_names([gpu], env)[0]


def _physical_names(gpus: Sequence[Device], env: Mapping[str, str]) -> list[str]:
    """UUIDs where there are any, since under Slurm's cgroups each job's first GPU has index 0."""
    uuids = gpu_uuids(env)
    return [
        uuids.get(gpu.selector)
        or (
            rocr_entry(gpu.selector, visibility_variable(gpu, env), env)
            if gpu.vendor == "amd"
            else gpu.selector
        )
        for gpu in gpus
    ]


def choose_slots(wanted: str, gpus: Sequence[Device], env: Mapping[str, str]) -> list[Slot]:
    """`wanted` counts from 0 within the GPUs that are already visible."""
    if gpus:
        variable = visibility_variable(gpus[0], env)
        visible = [
            Slot(gpu.selector, pinned_to(gpu, env), gpu.name, physical)
            for gpu, physical in zip(gpus, _physical_names(gpus, env), strict=True)
        ]
    else:
        # No vendor's tool is there to ask. HIP reads CUDA's variable too, so that one serves both.
        variable = next((name for name in VISIBILITY_VARIABLES if name in env), "CUDA_VISIBLE_DEVICES")
        if wanted == "all" and variable not in env:
            raise ProfcollectError("--devices all: neither nvidia-smi nor rocminfo lists a GPU")
        listed = env[variable].split(",") if variable in env else map(str, range(_MOST_DEVICES))
        tokens = [token.strip() for token in listed if token.strip()]
        visible = [Slot(token, {variable: token}, "", rocr_entry(token, variable, env)) for token in tokens]
    parts = (
        [str(index) for index in range(len(visible))]
        if wanted == "all"
        else wanted.replace(" ", "").split(",")
    )
    if not visible:
        raise ProfcollectError(f"--devices {wanted}: {variable} leaves no GPU visible")
    for part in parts:
        if not (part.isascii() and part.isdecimal()):
            raise ProfcollectError(f"--devices {wanted}: give numbers such as 0,1,2, or all")
        if int(part) >= len(visible):
            within = f" within {variable}={env[variable]}" if variable in env else ""
            raise ProfcollectError(
                f"--devices {wanted}: the visible GPUs are numbered 0 to {len(visible) - 1}{within}"
            )
    slots = [visible[int(part)] for part in parts]
    if len({slot.id for slot in slots}) < len(slots):
        raise ProfcollectError(f"--devices {wanted}: a GPU is named twice")
    return slots
