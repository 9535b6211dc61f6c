"""Finding the device that a target will run on."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from profcollect.devices.gpus import opencl_following, visible_gpus
from profcollect.kernels.protocol import python_command, read_result
from profcollect.kernels.runtime import PORTABLE, RUNTIMES
from profcollect.model import Device
from profcollect.results.folder import cpu_name
from profcollect.tools import NoAnswer, ask

_PROBE_SECONDS = 120
_VENDOR_OF = {"cuda": "nvidia", "hip": "amd"}
_NO_GPU = {
    "nvidia": "no NVIDIA GPU (nvidia-smi lists none)",
    "amd": "no AMD GPU (rocminfo lists none)",
    None: "no NVIDIA or AMD GPU",
}


class NoDevice(Exception):
    """Why there is none, and how to get one."""


def runtimes_for(source: str) -> list[str]:
    suffix = Path(source).suffix
    claimed = [name for name, info in RUNTIMES.items() if suffix in info.suffixes]
    return claimed or list(PORTABLE)


class Devices:
    """The devices that a process sees with `env` set. Each question is put to the machine once."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._env = {**os.environ, **(env or {})}
        self._found: dict[str, Device | str] = {}

    @cached_property
    def gpus(self) -> list[Device]:
        return visible_gpus(self._env)

    def named(self, name: str) -> Device:
        """The device of a command or a function, or one that a target requires. Raises NoDevice."""
        if name in RUNTIMES and name not in _VENDOR_OF:
            return self.for_kernels([name])
        if name == "cpu" or (name == "auto" and not self.gpus):
            return Device(cpu_name(), "cpu")
        vendor = _VENDOR_OF.get(name)
        if self.gpus and vendor in (None, self.gpus[0].vendor):
            return self.gpus[0]
        raise NoDevice(_NO_GPU[vendor])

    def for_kernels(self, runtimes: Sequence[str]) -> Device:
        """The first of these runtimes' devices on which a kernel really runs. Raises NoDevice."""
        reasons = []
        for name in runtimes:
            vendor = _VENDOR_OF.get(name)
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
        found = (self._found.get(name) for name in _VENDOR_OF)
        return [reason for reason in found if isinstance(reason, str)] if self.gpus else []

    def _search(self, name: str) -> Device | str:
        """A runtime's best working device, or why it has none."""
        info = RUNTIMES[name]
        if find_spec(info.module) is None:
            return f"{info.module} is not installed: {info.remedy}"
        faults, candidates = [], []
        chosen = opencl_following(self.gpus[0], self._env) if name == "opencl" and self.gpus else {}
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
                return self._with_vendor_facts(device)
        causes = f" ({'; '.join(faults)})" if faults else ""
        return f"no {name} device works{causes}: {info.remedy}"

    def _with_vendor_facts(self, device: Device) -> Device:
        same = next((gpu for gpu in self.gpus if gpu.vendor == device.vendor), None)
        if same is None:
            return device
        # The kernel driver's own version says more than the newest CUDA that it serves.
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
