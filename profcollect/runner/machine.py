"""What a machine offers a target: its device, or the reason to skip it, and the facts that formulas read."""

import shutil
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from profcollect.devices.discovery import Devices, NoDevice, runtimes_for
from profcollect.model import Device, Value
from profcollect.results.folder import TargetInfo
from profcollect.spec.keys import Requirements, Target


class Machine:
    """This one."""

    def __init__(self, devices: Devices | None = None) -> None:
        self.devices = devices or Devices()

    def device_of(self, name: str, target: Target, folder: Path) -> Device:
        """Raises NoDevice."""
        if target.requires and (reasons := self._unmet(target.requires, folder)):
            raise NoDevice("; ".join(filter(None, [*reasons, target.requires.hint])))
        if not target.kernel:
            return self.devices.named(target.device)
        runtime = target.kernel.runtime
        return self.devices.for_kernels(
            runtimes_for(target.kernel.source.text) if runtime == "auto" else [runtime]
        )

    def facts(self, name: str, device: Device | None) -> dict[str, Value]:
        gpu = next(iter(self.devices.gpus), None)
        arch = {"cuda_arch" if gpu.vendor == "nvidia" else "hip_arch": gpu.arch} if gpu and gpu.arch else {}
        return _device_facts(device) | arch

    def remarks(self, devices: list[Device]) -> list[str]:
        reasons = self.devices.passed_over() if any(device.runtime == "opencl" for device in devices) else []
        return [f"using OpenCL, whose kernels the GPU's profilers cannot see: {reason}" for reason in reasons]

    def _unmet(self, needs: Requirements, folder: Path) -> list[str]:
        programs = [
            name for name in needs.programs if not shutil.which(folder / name if "/" in name else name)
        ]
        missing = [f"the program {name}" for name in programs]
        missing += [f"the Python module {name}" for name in needs.modules if not _is_installed(name)]
        reasons = [f"it needs {' and '.join(missing)}"] if missing else []
        for name in needs.devices:
            try:
                self.devices.named(name)
            except NoDevice as error:
                reasons.append(str(error))
        return reasons


class AssumedMachine(Machine):
    """A compute node as a login node must imagine it, to check a spec and size a job array.

    It is what an earlier attempt found, or else a guess. Nothing planned on it is stored as fact or run.
    """

    def __init__(self, found: Mapping[str, TargetInfo], *, has_gpu: bool, skips: bool) -> None:
        self._found, self._has_gpu, self._skips = found, has_gpu, skips

    def device_of(self, name: str, target: Target, folder: Path) -> Device:
        info = self._found.get(name, TargetInfo())
        if info.skipped or (self._skips and not info.device and (target.requires or target.kernel)):
            raise NoDevice(info.skipped or "assumed")
        return info.device or Device("", "gpu" if self._has_gpu and target.device != "cpu" else "cpu")

    def facts(self, name: str, device: Device | None) -> dict[str, Value]:
        found = self._found.get(name, TargetInfo()).facts
        return {"cuda_arch": "sm_90", "hip_arch": "gfx90a", **_device_facts(device), **found}

    def remarks(self, devices: list[Device]) -> list[str]:
        return []


def _device_facts(device: Device | None) -> dict[str, Value]:
    is_gpu = device is not None and device.kind == "gpu"
    return {"python": sys.executable, "gpu": is_gpu, "vendor": device.vendor if device else "none"}


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except (ImportError, ValueError):
        return False
