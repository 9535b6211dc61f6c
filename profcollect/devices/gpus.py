"""The machine's NVIDIA and AMD GPUs, as the vendors' own tools list them."""

import csv
import re
import shutil
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from profcollect.model import Device
from profcollect.parsers.tools import find_tool
from profcollect.tools import NoAnswer, ask

# On AMD, ROCR's variable hides GPUs from every runtime. Each runtime's own then counts within the rest.
ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
OPENCL_VARIABLE = "GPU_DEVICE_ORDINAL"
_SECONDS = 60
_NVIDIA_FIELDS = ("index", "uuid", "name", "driver_version", "mig.mode.current", "compute_cap")


class _NvidiaRow(NamedTuple):
    """One value of each of _NVIDIA_FIELDS."""

    number: str
    uuid: str
    name: str
    driver: str
    mig_mode: str
    capability: str


class _Gpu(NamedTuple):
    device: Device
    uuid: str


def visible_gpus(env: Mapping[str, str]) -> list[Device]:
    """The GPUs that a program started with `env` sees, in its order.

    A device's `selector` is the value of its vendor's visibility variable that leaves only that device.
    """
    return [gpu.device for gpu in _nvidia(env) or _amd(env)]


def gpu_uuids(env: Mapping[str, str]) -> dict[str, str]:
    """By selector, the UUID of each visible GPU that has one of its own."""
    gpus = _nvidia(env) or _amd(env)
    # AMD GPUs without a serial number all say GPU-XX, and the partitions of one may share theirs.
    uuids = [gpu.uuid for gpu in gpus]
    return {
        device.selector: uuid
        for device, uuid in gpus
        if re.match(r"(GPU|MIG)-(?!XX$).", uuid) and uuids.count(uuid) == 1
    }


def visibility_variable(device: Device, env: Mapping[str, str]) -> str:
    if device.vendor == "nvidia":
        return "CUDA_VISIBLE_DEVICES"
    return next((name for name in HIP_VARIABLES if name in env), ROCR_VARIABLE)


def rocr_entry(token: str, variable: str, env: Mapping[str, str]) -> str:
    """What ROCR's variable would call the AMD GPU that `variable` calls `token`."""
    outer = visibility_entries(env.get(ROCR_VARIABLE, "")) if variable != ROCR_VARIABLE else []
    return outer[int(token)] if token.isdecimal() and int(token) < len(outer) else token


def pinned_to(gpu: Device, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that leave a process only this visible GPU, in CUDA, HIP and OpenCL alike."""
    variable = visibility_variable(gpu, env)
    if gpu.vendor == "nvidia":
        return {variable: gpu.selector}
    inner = {name: "0" for name in (*HIP_VARIABLES, OPENCL_VARIABLE) if name in env}
    return {ROCR_VARIABLE: rocr_entry(gpu.selector, variable, env), **inner}


def opencl_following(gpu: Device, env: Mapping[str, str]) -> dict[str, str]:
    """What makes OpenCL use the first visible GPU, which is the one that gets locked and named."""
    is_passed_over = gpu.vendor == "amd" and visibility_variable(gpu, env) != ROCR_VARIABLE
    needed = is_passed_over and gpu.selector != "0" and not env.get(OPENCL_VARIABLE)
    return {OPENCL_VARIABLE: gpu.selector} if needed else {}


def visibility_entries(text: str) -> list[str]:
    """The indices or UUIDs in a visibility variable."""
    return [part.strip() for part in text.split(",") if part.strip()]


def _output(argv: list[str], env: Mapping[str, str]) -> str:
    """Empty if the tool fails, as it does without a driver."""
    try:
        answer = ask(argv, _SECONDS, env)
    except NoAnswer:
        return ""
    return answer.output if answer.ok else ""


def _nvidia_rows(tool: str, env: Mapping[str, str]) -> list[list[str]]:
    def query(*fields: str) -> list[list[str]]:
        text = _output([tool, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"], env)
        table = csv.reader(text.splitlines(), skipinitialspace=True)
        return [row for row in table if len(row) == len(fields)]

    if rows := query(*_NVIDIA_FIELDS):
        return rows
    # A driver refuses a whole query for one field that it does not know: compute_cap came with 510.
    rows = [[str(index)] for index in range(len(query("name")))]
    for field in _NVIDIA_FIELDS[1:] if rows else ():
        column = query(field)
        for index, row in enumerate(rows):
            row += column[index] if len(column) == len(rows) else [""]
    return rows


def _nvidia(env: Mapping[str, str]) -> list[_Gpu]:
    if not (tool := shutil.which("nvidia-smi", path=env.get("PATH"))):
        return []
    rows = [_NvidiaRow(*values) for values in _nvidia_rows(tool, env)]
    # CUDA numbers the fastest GPU first and nvidia-smi by bus; with unlike GPUs a label would be wrong.
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if len({row.name for row in rows}) > 1 else {}
    gpus = []
    everything = ",".join(row.number for row in rows)
    for token in visibility_entries(env.get("CUDA_VISIBLE_DEVICES", everything)):
        if token.startswith("MIG-"):
            matches = [row for row in rows if row.mig_mode == "Enabled"][:1]
        elif re.match("GPU-.", token):  # a UUID, or the start of one
            matches = [row for row in rows if row.uuid.startswith(token)]
        else:
            matches = [row for row in rows if row.number == token]
        if len(matches) != 1:
            break  # as CUDA does at the first entry that it does not know
        _, uuid, name, driver, mig, capability = matches[0]
        is_slice = mig == "Enabled"
        arch = f"sm_{capability.replace('.', '')}" if re.fullmatch(r"\d+\.\d", capability) else ""
        device = Device(name + " (MIG slice)" * is_slice, "gpu", "cuda", "nvidia", arch, driver, token, order)
        gpus.append(_Gpu(device, token if token.startswith("MIG-") else uuid))
    return gpus


def _amd(env: Mapping[str, str]) -> list[_Gpu]:
    if not (tool := shutil.which("rocminfo", path=env.get("PATH")) or find_tool("rocminfo")):
        return []
    text = _output([str(tool)], env)  # it lists only what ROCR_VISIBLE_DEVICES leaves
    driver = re.search(r"ROCk module version (\S+)", text)
    agents = [
        (name[1].strip() or arch[1], arch[1], uuid[1] if (uuid := re.search(r"Uuid:\s+(\S+)", agent)) else "")
        for agent in re.split(r"^Agent \d+\s*$", text, flags=re.MULTILINE)[1:]
        if (arch := re.search(r"^\s*Name:\s+(gfx\w+)", agent, re.MULTILINE))
        and (name := re.search(r"Marketing Name:(.*)", agent))
    ]
    everything = ",".join(map(str, range(len(agents))))
    variable = visibility_variable(Device("", "gpu", vendor="amd"), env)
    tokens = visibility_entries(env.get(variable, everything))
    if variable == ROCR_VARIABLE:
        chosen = list(zip(tokens, agents, strict=False))
    else:
        known = {key: agent for index, agent in enumerate(agents) for key in (str(index), agent[2])}
        chosen = [(token, known[token]) for token in takewhile(known.__contains__, tokens)]
    return [
        _Gpu(Device(name, "gpu", "hip", "amd", arch, driver[1] if driver else "", token), uuid)
        for token, (name, arch, uuid) in chosen
    ]
