"""What was measured of a case: its status, its passes' metrics merged, its device, clock and rows."""

import statistics
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import cache

from profcollect.analysis.totals import (
    TIMES,
    Iterations,
    is_sum,
    merge_kernels,
    totals,
    with_sampling_marked,
    without_set_up,
)
from profcollect.errors import LineError
from profcollect.model import PROFILED, CaseData, Device, DeviceKind, Pass, Timing
from profcollect.parsers.catalogue import Number
from profcollect.parsers.combine import by_kernel, mean_launch
from profcollect.parsers.model import Record, most_uncounted
from profcollect.parsers.names import model_of
from profcollect.parsers.resources import RESOURCES
from profcollect.results.journal import CaseState
from profcollect.spec.keys import Target

_WORST_FIRST = ("invalid", "unsupported", "timeout", "failed")
_UNKNOWN_DEVICE = (
    "nothing shows whether it used the GPU, so it names no device; set `device: gpu` or `device: cpu`"
)


def _median(values: Sequence[Number]) -> Number:
    middle = values[0] if len(values) == 1 else statistics.median(values)
    return (
        int(middle) if isinstance(middle, float) and middle.is_integer() and abs(middle) < 2**53 else middle
    )


def add_samples(case: CaseData, name: str, values: Sequence[Number], source: str) -> None:
    """Record a metric as the median of its value in each process."""
    case.samples[name] = list(values)
    case.metrics[name] = _median(values)
    case.sources[name] = source if len(values) == 1 else f"{source}; median of {len(values)} processes"


def inherit_labels(case: CaseData, name: str, inputs: Iterable[str]) -> None:
    """A metric is an estimate, or simulated, if any that it is computed from is."""
    for labels in (case.estimates, case.simulated):
        if labels and any(used in labels for used in inputs):
            labels.append(name)


def fill_measured(
    case: CaseData, state: CaseState, target: Target, iterations: Iterations | LineError
) -> None:
    """Set the case's status and measured metrics."""
    if not isinstance(iterations, LineError):
        _fill(case, state, target, iterations)
        return
    # The count is unknown, so keep only the figures that do not depend on it: those equal at 1 and at 2.
    other = deepcopy(case)
    _fill(other, state, target, 2)
    _fill(case, state, target, 1)
    for name in [name for name, value in case.metrics.items() if other.metrics.get(name) != value]:
        del case.metrics[name], case.sources[name]
        case.samples.pop(name, None)
        case.withheld[name] = f"`iterations` has no value: {iterations}; give it with --iterations"
    case.timing = case.timing if "duration_ns" in case.metrics else None


def _fill(case: CaseData, state: CaseState, target: Target, iterations: Iterations) -> None:
    results = list(state.results())
    case.warnings += dict.fromkeys(warning for result in results for warning in result.warnings)
    faults = [result for result in results if result.status in _WORST_FIRST]
    if faults:
        fault = min(faults, key=lambda result: _WORST_FIRST.index(result.status))
        case.status, case.cause, case.output = fault.status, fault.cause, fault.output
        if any(result.role not in PROFILED for result in faults):
            return  # the program itself went wrong, so none of its figures can be trusted
    if compiled := state.passes.get("compile"):
        _add_resources(case, compiled[0].kernels)
        return
    groups = [
        good
        for passes in state.passes.values()
        if (good := [result for result in passes if result.status == "ok"])
    ]
    divisor = iterations if isinstance(iterations, int) else None
    for group in groups:
        if group[0].role not in PROFILED:
            _add_unprofiled(case, group, target, divisor)
    _choose_unprofiled_time(case, target, divisor)
    profiled = sorted(
        (group for group in groups if group[0].role in PROFILED),
        key=lambda group: PROFILED.index(group[0].role),
    )
    trace = next((group[0] for group in profiled if group[0].role == "trace"), None)
    if target.function:
        profiled = [
            [
                without_set_up(each, trace) if each.role == "counters" and not each.isolated else each
                for each in group
            ]
            for group in profiled
        ]
    for group in profiled:
        _add_profiled(case, group, target, iterations, trace)
    timed = [group for group in groups if group[0].role == "time" and group[0].kernels]
    if timed or profiled:
        case.kernels = merge_kernels([_kernels_of(group, trace) for group in (*timed, *profiled)])
    case.withheld = {name: why for name, why in case.withheld.items() if name not in case.metrics}
    case.warnings = list(dict.fromkeys(case.warnings))


def _add_resources(case: CaseData, kernels: list[Record]) -> None:
    """A case needs what its most demanding kernel needs."""
    case.kernels = kernels
    for name in RESOURCES:
        if lacking := [kernel for kernel in kernels if name not in kernel.metrics]:
            case.withheld |= lacking[0].withheld
            continue
        worst = (min if name == "theoretical_occupancy" else max)(
            kernels, key=lambda each: each.metrics[name]
        )
        case.metrics[name] = worst.metrics[name]
        case.sources[name] = worst.sources[name] + f", for {worst.name}" * (len(kernels) > 1)
        if name in worst.estimates:
            case.mark_estimate(name)


def _add_unprofiled(case: CaseData, group: list[Pass], target: Target, iterations: int | None) -> None:
    captures = target.capture.values if target.capture else {}
    for name in {name: None for result in group for name in result.metrics}:
        having = [result for result in group if name in result.metrics]
        values: list[Number] = [result.metrics[name] for result in having]
        source = having[0].sources.get(name, "the wall clock around the whole process")
        if name in captures and captures[name].total:
            if not iterations:
                case.withheld[name] = "its capture has `total`, which needs `iterations` as a number"
                continue
            values = [value / iterations for value in values]
            source += f", over {iterations} iterations"
        add_samples(case, name, values, source)
        if reasons := [result.estimates[name] for result in having if name in result.estimates]:
            case.mark_estimate(name, *reasons)


def _choose_unprofiled_time(case: CaseData, target: Target, iterations: int | None) -> None:
    if "duration_ns" in case.metrics:
        if target.timing in ("auto", "program"):
            case.timing = "program"
        else:
            del case.metrics["duration_ns"], case.samples["duration_ns"], case.sources["duration_ns"]
            case.estimates = [name for name in case.estimates if name != "duration_ns"]
    if target.timing == "wall" and "wall_ns" in case.samples:
        count = 1 if target.in_harness else iterations or 1
        source = "the wall clock around the whole process" + f", over {count} iterations" * (count > 1)
        add_samples(case, "duration_ns", [value / count for value in case.samples["wall_ns"]], source)
        case.timing = "wall"
        if "wall_ns" in case.estimates:
            case.mark_estimate("duration_ns", "see wall_ns for the reason")


def _add_profiled(
    case: CaseData, group: list[Pass], target: Target, iterations: Iterations, trace: Pass | None
) -> None:
    name, role = group[0].name, group[0].role
    for metric in [key for key in group[0].metrics if key not in case.metrics]:
        add_samples(
            case, metric, [result.metrics[metric] for result in group if metric in result.metrics], name
        )
    every = [totals(result, iterations, trace, serial=target.kernel is not None) for result in group]
    clock: Timing | None = "trace" if role == "trace" else "counters" if role == "counters" else None
    gives_time = clock is not None and target.timing in ("auto", clock) and case.timing is None
    for metric in {metric: None for found in every for metric in found.metrics if metric not in case.metrics}:
        if metric == "duration_ns" and not gives_time:
            continue
        having = [found for found in every if metric in found.metrics]
        estimated = [found for found in having if metric in found.estimates]
        source = ": ".join(filter(None, [name, (estimated or having)[0].sources.get(metric)]))
        add_samples(case, metric, [found.metrics[metric] for found in having], source)
        if metric == "duration_ns":
            case.timing = clock
            case.warnings += [warning for found in having for warning in found.time_warnings]
        elif len(having) == 1:
            del case.samples[metric]
        if estimated:
            case.mark_estimate(metric)
        if role == "simulation" and metric != "calls":
            case.simulated.append(metric)
        if is_sum(metric) and having[0].launch_counts:
            case.launch_counts[metric] = having[0].launch_counts
    first = every[0]
    case.launch_counts |= {
        key: first.launch_counts for key in first.raw if first.launch_counts and is_sum(key)
    }
    case.estimates += sorted((first.raw.keys() & first.estimates) - case.raw.keys())
    case.raw = first.raw | case.raw
    case.shares = case.shares or first.shares
    middle = sorted(every, key=lambda found: found.metrics.get("summed_duration_ns", 0))[len(every) // 2]
    case.breakdown = case.breakdown or middle.breakdown
    for found in every:
        case.warnings += found.warnings
        withheld = {key: why for key, why in found.withheld.items() if gives_time or key not in TIMES}
        case.withheld = withheld | case.withheld
        case.uncounted = most_uncounted([case.uncounted, found.uncounted])


def _kernels_of(group: list[Pass], trace: Pass | None) -> list[Record]:
    """Each kernel over a pass's processes, with the launches of one process as its `calls`."""
    if len(group) == 1:
        return with_sampling_marked(group[0], trace)
    summaries = []
    for records in by_kernel(record for result in group for record in with_sampling_marked(result, trace)):
        mean = mean_launch(records)
        launches = statistics.median_low(record.calls for record in records)
        summaries.append(mean.model_copy(update={"metrics": mean.metrics | {"calls": launches}}))
    return summaries


@cache
def _device(name: str, kind: DeviceKind, runtime: str = "", driver: str = "", arch: str = "") -> Device:
    """One object for all the cases on a device, without the settings that select it."""
    return Device(name, kind, runtime, arch=arch, driver=driver)


def set_device(case: CaseData, stored: CaseState) -> None:
    """Set the case's device. Kernels that a profiler saw prove a GPU, even where the runner found none."""
    begin = stored.begin
    device = begin.device if begin else None
    case.device_id = begin.device_id if begin else None
    profiled = (result for result in stored.results() if result.role in ("trace", "counters"))
    seen = [record for result in profiled for record in result.kernels]
    if compiled := [record for result in stored.passes.get("compile", ()) for record in result.kernels]:
        archs = " + ".join(sorted({record.device or "" for record in compiled}))
        case.device = _device(f"{archs}, compiled only", "gpu", arch=archs)
    elif seen and not (device and device.runtime):
        # GPUs of one model are one device here, so that their cases are ranked together.
        models = sorted({model_of(record.device) for record in seen} - {""})
        case.device = _device(" + ".join(models) or "GPU", "gpu")
    elif begin and begin.cpu and not seen and not any(each.used_gpu for each in stored.results()):
        signs = {result.used_gpu for result in stored.passes.get("time", ())}
        if signs == {False}:
            case.device = _device(begin.cpu, "cpu")
        elif signs and case.status == "ok":
            case.warnings.append(_UNKNOWN_DEVICE)
    elif device:
        case.device = _device(device.name, device.kind, device.runtime, device.driver, device.arch)


def set_clock(case: CaseData, target: Target) -> None:
    """Set `by_host`. A function is timed by the host's clock, and so is a program on a plain CPU."""
    if case.timing != "program":
        return
    on_cpu = case.device is not None and not case.device.runtime and case.device.kind == "cpu"
    # The harness falls back on the host's clock where the device's timer is broken, and says so.
    fell_back = target.kernel is not None and "duration_ns" in case.estimates
    case.by_host |= bool(target.function) or on_cpu or fell_back
    if target.function:
        add_host_time(case)


def add_host_time(case: CaseData) -> None:
    """Copy a time by the host's clock to `host_duration_ns`, where it can be compared with a kernel's."""
    if case.by_host and "duration_ns" in case.samples and "host_duration_ns" not in case.metrics:
        add_samples(case, "host_duration_ns", case.samples["duration_ns"], "")
        case.sources["host_duration_ns"] = case.sources["duration_ns"]
        inherit_labels(case, "host_duration_ns", ["duration_ns"])
