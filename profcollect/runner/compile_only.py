"""`run --compile-only`: choosing what to compile for, and reading each kernel's resources."""

import mmap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from profcollect.devices.discovery import VENDOR_OF, Devices, NoDevice, runtimes_for
from profcollect.kernels.runtime import RUNTIMES
from profcollect.model import Device, Pass, Value
from profcollect.parsers.model import Record
from profcollect.parsers.resources import read_code_objects
from profcollect.runner.execution import PassError
from profcollect.runner.plan import ASSUMED_ARCHITECTURES, Machine, PlannedCase
from profcollect.spec.formulas import BuiltIns
from profcollect.spec.keys import Target
from profcollect.tools import NoAnswer, ask

_NAMES_AT_ONCE, _SECONDS = 50, 60


class CompilingMachine(Machine):
    """It counts as having the GPU that a target needs."""

    def __init__(self, devices: Devices) -> None:
        super().__init__(devices)
        self._facts = ASSUMED_ARCHITECTURES | super().facts("", None)

    def device_of(self, name: str, target: Target, folder: Path, given: Mapping[str, Value]) -> Device:
        if target.requires:
            needs = target.requires.model_copy(update={"devices": []})
            if reasons := self.unmet(target, needs, folder, given):
                raise NoDevice("; ".join(filter(None, [*reasons, needs.hint])))
        if not (target.kernel or target.build or target.setup):
            raise NoDevice("it has no `kernel`, `build` or `setup` to compile")
        # An architecture that --set names decides between the two vendors.
        order = ["hip", "cuda"] if "hip_arch" in given else ["cuda", "hip"]
        if target.kernel:
            kernel = target.kernel
            able = runtimes_for(kernel.source.text) if kernel.runtime == "auto" else [kernel.runtime]
            if not (order := [runtime for runtime in order if runtime in able]):
                raise NoDevice("only CUDA and HIP kernels can be compiled without their device")
            if not (installed := [runtime for runtime in order if find_spec(RUNTIMES[runtime].module)]):
                raise NoDevice(f"{RUNTIMES[order[0]].module} is not installed: {RUNTIMES[order[0]].remedy}")
            order = installed
        else:
            named = [target.device, *(target.requires.devices if target.requires else ())]
            order = [runtime for runtime in order if runtime in named] or order
        runtime = order[0]
        arch = str(BuiltIns(name, self._facts, given, lambda _: 1)(f"{runtime}_arch"))
        return Device(f"{arch}, compiled only", "gpu", runtime, VENDOR_OF[runtime], arch, selector=arch)

    def facts(self, name: str, device: Device | None) -> dict[str, Value]:
        return ASSUMED_ARCHITECTURES | super().facts(name, device)


def amd_kernels(files: Iterable[Path]) -> list[Record]:
    """The kernels in the files that a build has made."""
    records = []
    for path in files:
        with (
            suppress(OSError, ValueError),  # an empty file cannot be mapped
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            records += read_code_objects(data)
    return records


def demangled(records: list[Record]) -> list[Record]:
    """Each distinct kernel once, under its name in the source where c++filt is installed."""
    distinct = list({(each.kernel, each.device, str(each.metrics)): each for each in records}.values())
    names = [record.kernel for record in distinct]
    with suppress(NoAnswer):
        for start in range(0, len(names), _NAMES_AT_ONCE):
            some = names[start : start + _NAMES_AT_ONCE]
            if len(lines := ask(["c++filt", *some], _SECONDS).output.splitlines()) == len(some):
                names[start : start + _NAMES_AT_ONCE] = lines
    return [record.model_copy(update={"kernel": name}) for record, name in zip(distinct, names, strict=True)]


def built_kernels(planned: PlannedCase, prepared: list[Pass]) -> list[Record]:
    """Those of its build, or else of its setup, that `kernels` selects. Raises PassError."""
    if cause := next((result.incomplete for result in prepared if result.incomplete), None):
        raise PassError("failed", cause)
    built = next((result.kernels for result in reversed(prepared) if result.kernels), [])
    if not built:
        raise PassError(
            "failed",
            "the build shows no CUDA or HIP kernel; nvcc must compile for an sm_ target "
            "with its messages visible, and HIP code must be uncompressed",
        )
    choice = planned.recipe.patterns.kernels
    chosen = [
        record
        for record in built
        if (
            not choice.include
            or any(p.search(n) for p in choice.include for n in (record.kernel, record.name))
        )
        and not any(p.search(n) for p in choice.exclude for n in (record.kernel, record.name))
    ]
    if not chosen:
        raise PassError("failed", f"`kernels` selects none of the build's kernels, such as {built[0].name}")
    return chosen
