"""Listing the machine's NVIDIA and AMD GPUs, and choosing the device that a target runs on."""

import csv
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from profcollect.kernels.protocol import python_command, read_result
from profcollect.kernels.runtime import PORTABLE, RUNTIMES
from profcollect.model import Device
from profcollect.results.folder import cpu_name
from profcollect.tools import NoAnswer, ask, find_tool

_PROBE_SECONDS = 120
VENDOR_OF = {"cuda": "nvidia", "hip": "amd"}
_NO_GPU = {
    "nvidia": "no NVIDIA GPU (nvidia-smi lists none)",
    "amd": "no AMD GPU (rocminfo lists none)",
    None: "no NVIDIA or AMD GPU",
}

# On AMD, ROCR_VISIBLE_DEVICES hides GPUs from every runtime. The others index into the GPUs that it leaves.
ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
OPENCL_VARIABLE = "GPU_DEVICE_ORDINAL"
_LISTING_SECONDS = 60
_NVIDIA_FIELDS = ("index", "uuid", "name", "driver_version", "mig.mode.current", "compute_cap")


class NoDevice(Exception):
    """No suitable device was found. The message says why, and how to get one."""


def runtimes_for(source: str) -> list[str]:
    """The runtimes that can compile a source file, going by its suffix."""
    suffix = Path(source).suffix
    claimed = [name for name, info in RUNTIMES.items() if suffix in info.suffixes]
    return claimed or list(PORTABLE)


class Devices:
    """The devices that a process sees with `env` set. Each lookup is done once and remembered."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._env = {**os.environ, **(env or {})}
        self._found: dict[str, Device | str] = {}

    @cached_property
    def gpus(self) -> list[Device]:
        return visible_gpus(self._env)

    def named(self, name: str) -> Device:
        """The device for a name in a spec: `auto`, `cpu` or a runtime's. Raises NoDevice."""
        if name in RUNTIMES and name not in VENDOR_OF:
            return self.for_kernels([name])
        if name == "cpu" or (name == "auto" and not self.gpus):
            return Device(cpu_name(), "cpu")
        vendor = VENDOR_OF.get(name)
        if self.gpus and vendor in (None, self.gpus[0].vendor):
            return self.gpus[0]
        raise NoDevice(_NO_GPU[vendor])

    def for_kernels(self, runtimes: Sequence[str]) -> Device:
        """The first of these runtimes' devices on which a kernel really runs. Raises NoDevice."""
        reasons = []
        for name in runtimes:
            vendor = VENDOR_OF.get(name)
            if len(runtimes) > 1 and vendor and not (self.gpus and self.gpus[0].vendor == vendor):
                continue
            if name not in self._found:
                self._found[name] = self._search(name)
            if isinstance(found := self._found[name], Device):
                return found
            reasons.append(found)
        raise NoDevice("; ".join(reasons) or _NO_GPU[None])

    def passed_over(self) -> list[str]:
        """Why the runtime made for this machine's GPU could not be used."""
        found = (self._found.get(name) for name in VENDOR_OF)
        return [reason for reason in found if isinstance(reason, str)] if self.gpus else []

    def _search(self, name: str) -> Device | str:
        """A runtime's best working device, or why it has none."""
        info = RUNTIMES[name]
        if find_spec(info.module) is None:
            return f"{info.module} is not installed: {info.remedy}"
        faults, candidates = [], []
        chosen = _opencl_selection(self.gpus[0], self._env) if name == "opencl" and self.gpus else {}
        for env in (chosen | driver for driver in _driver_choices(name, self._env)):
            try:
                candidates += [Device(**fields, runtime=name, env=env) for fields in self._probe(env, name)]
            except NoDevice as error:
                faults.append(str(error))
        for device in sorted(candidates, key=lambda device: device.kind != "gpu"):
            try:
                self._probe(device.env, name, device.selector)
            except NoDevice as error:
                faults.append(f"{device.name}: {error}")
            else:
                return self._with_gpu_details(device)
        causes = f" ({'; '.join(faults)})" if faults else ""
        return f"no {name} device works{causes}: {info.remedy}"

    def _with_gpu_details(self, device: Device) -> Device:
        same = next((gpu for gpu in self.gpus if gpu.vendor == device.vendor), None)
        if same is None:
            return device
        # nvidia-smi's driver version says more than the runtime's, which is only the newest CUDA supported.
        driver = same.driver if device.runtime == "cuda" else device.driver
        return replace(device, arch=device.arch or same.arch, driver=driver, env=same.env | device.env)

    def _probe(self, env: Mapping[str, str], *arguments: str) -> list[dict[str, Any]]:
        command = python_command("profcollect.devices.probe", *arguments)
        order = self.gpus[0].env if self.gpus else {}
        try:
            answer = ask(command, _PROBE_SECONDS, {**self._env, **order, **env})
        except NoAnswer as error:
            raise NoDevice(str(error)) from None
        devices: list[dict[str, Any]] | None = read_result(answer.output) if answer.ok else None
        if devices is None:
            last_line = answer.errors.strip().rpartition("\n")[2][:300]
            raise NoDevice(last_line or f"the test process ended with status {answer.status}")
        return devices


def _driver_choices(runtime: str, env: Mapping[str, str]) -> list[dict[str, str]]:
    """The system's drivers, then Intel's CPU runtime, whose wheel does not register itself."""
    library = Path(sys.prefix, "lib", "libintelocl.so")
    if runtime == "opencl" and library.exists() and not env.get("OCL_ICD_VENDORS", "").endswith(".so"):
        return [{}, {"OCL_ICD_VENDORS": str(library)}]
    return [{}]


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
    return [gpu.device for gpu in _nvidia_gpus(env) or _amd_gpus(env)]


def gpu_uuids(env: Mapping[str, str]) -> dict[str, str]:
    """By selector, the UUID of each visible GPU that has one of its own."""
    gpus = _nvidia_gpus(env) or _amd_gpus(env)
    # AMD GPUs without a serial number all say GPU-XX, and the partitions of one may share theirs.
    uuids = [gpu.uuid for gpu in gpus]
    return {
        device.selector: uuid
        for device, uuid in gpus
        if re.match(r"(GPU|MIG)-(?!XX$).", uuid) and uuids.count(uuid) == 1
    }


def visibility_variable(device: Device, env: Mapping[str, str]) -> str:
    """The environment variable that selects among this vendor's GPUs."""
    if device.vendor == "nvidia":
        return "CUDA_VISIBLE_DEVICES"
    return next((name for name in HIP_VARIABLES if name in env), ROCR_VARIABLE)


def rocr_entry(token: str, variable: str, env: Mapping[str, str]) -> str:
    """Translate `token`, an entry of `variable`, to the same GPU's entry in ROCR_VISIBLE_DEVICES."""
    outer = visibility_entries(env.get(ROCR_VARIABLE, "")) if variable != ROCR_VARIABLE else []
    return outer[int(token)] if token.isdecimal() and int(token) < len(outer) else token


def pinned_to(gpu: Device, env: Mapping[str, str]) -> dict[str, str]:
    """Environment that pins a process to this visible GPU, in CUDA, HIP and OpenCL alike."""
    variable = visibility_variable(gpu, env)
    if gpu.vendor == "nvidia":
        return {variable: gpu.selector}
    inner = {name: "0" for name in (*HIP_VARIABLES, OPENCL_VARIABLE) if name in env}
    return {ROCR_VARIABLE: rocr_entry(gpu.selector, variable, env), **inner}


def _opencl_selection(gpu: Device, env: Mapping[str, str]) -> dict[str, str]:
    """Environment that makes AMD's OpenCL use the first visible GPU, as it ignores HIP_VISIBLE_DEVICES."""
    is_chosen_by_hip = gpu.vendor == "amd" and visibility_variable(gpu, env) != ROCR_VARIABLE
    needed = is_chosen_by_hip and gpu.selector != "0" and not env.get(OPENCL_VARIABLE)
    return {OPENCL_VARIABLE: gpu.selector} if needed else {}


def visibility_entries(text: str) -> list[str]:
    """The indices or UUIDs in a visibility variable."""
    return [part.strip() for part in text.split(",") if part.strip()]


def _output(argv: list[str], env: Mapping[str, str]) -> str:
    """A tool's output. Empty if the tool fails, as it does without a driver."""
    try:
        answer = ask(argv, _LISTING_SECONDS, env)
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


def _nvidia_gpus(env: Mapping[str, str]) -> list[_Gpu]:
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


def _amd_gpus(env: Mapping[str, str]) -> list[_Gpu]:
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
