"""Where a case's figures come from: its device, and the clock behind its time."""

from functools import cache

from profcollect.analysis.formulas import inherit_labels
from profcollect.analysis.measured import add_samples
from profcollect.model import CaseData, Device, DeviceKind
from profcollect.parsers.names import model_of
from profcollect.results.journal import CaseState
from profcollect.spec.model import Target

_OUT_OF_SIGHT = (
    "nothing shows whether it used the GPU, so it names no device; set `device: gpu` or `device: cpu`"
)


@cache
def _device(name: str, kind: DeviceKind, runtime: str = "", driver: str = "", arch: str = "") -> Device:
    return Device(name, kind, runtime, arch=arch, driver=driver)


def name_device(case: CaseData, stored: CaseState) -> None:
    """A profiler that saw kernels knows better than our finding no GPU, and a GPU needs a sign of its use."""
    begin = stored.begin
    device = begin.device if begin else None
    case.device_id = begin.device_id if begin else None
    profiled = (result for result in stored.results() if result.role in ("trace", "counters"))
    seen = [record for result in profiled for record in result.kernels]
    if seen and not (device and device.runtime):
        # GPUs of one model are one device here, so that their cases are ranked together.
        models = sorted({model_of(record.device) for record in seen} - {""})
        case.device = _device(" + ".join(models) or "GPU", "gpu")
    elif begin and begin.cpu and not seen and not any(each.used_gpu for each in stored.results()):
        signs = {result.used_gpu for result in stored.passes.get("time", ())}
        if signs == {False}:
            case.device = _device(begin.cpu, "cpu")
        elif signs and case.status == "ok":
            case.warnings.append(_OUT_OF_SIGHT)
    elif device:
        case.device = _device(device.name, device.kind, device.runtime, device.driver, device.arch)


def name_clock(case: CaseData, target: Target) -> None:
    """A function is timed by the host's clock, and so is a program on a plain CPU."""
    if case.timing != "program":
        return
    on_cpu = case.device is not None and not case.device.runtime and case.device.kind == "cpu"
    # The harness falls back on the host's clock where the device's timer is broken, and says so.
    fell_back = target.kernel is not None and "duration_ns" in case.estimates
    case.by_host = bool(target.function) or on_cpu or fell_back
    if target.function:
        add_host_time(case)


def add_host_time(case: CaseData) -> None:
    """Where the time is by the host's clock, give it under that name too, to stand beside a kernel's."""
    if case.by_host and "duration_ns" in case.samples and "host_duration_ns" not in case.metrics:
        add_samples(case, "host_duration_ns", case.samples["duration_ns"], "")
        case.sources["host_duration_ns"] = case.sources["duration_ns"]
        inherit_labels(case, "host_duration_ns", ["duration_ns"])
