"""Figures computed on reading: the standard rates, speedups, and the spec's own formulas."""

import math
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from profcollect.analysis.figures import comparable_times
from profcollect.analysis.measured import inherit_labels
from profcollect.analysis.statistics import ratio
from profcollect.errors import LineError, UnknownValueError
from profcollect.model import CaseData, Device
from profcollect.parsers.catalogue import Number
from profcollect.parsers.derived import Derived, derive, with_dependents
from profcollect.spec.formulas import Expression, Scope
from profcollect.spec.keys import Target
from profcollect.spec.limits import STEPS_PER_CASE, budget
from profcollect.spec.selection import Baselines, Point
from profcollect.spec.values import show_params

_NEEDS_ITERATIONS = "a kernel ran more than once, and no `iterations` says how often the work was done"


def _number(case: CaseData, name: str, formula: Expression, scope: Scope) -> Number | None:
    try:
        value = formula.number(scope)
    except UnknownValueError:
        return None  # an input was not measured; the run says why
    except LineError as error:
        case.warnings.append(f"{name} has no value: {error}")
        return None
    return int(value) if isinstance(value, bool) else value


def add_derived(case: CaseData, target: Target, scope: Scope) -> None:
    """Add the catalogue's derived metrics, such as `gflops`, from the measured ones and declared `work`."""
    budget.steps += STEPS_PER_CASE
    work = {
        name: value
        for name, formula in (vars(target.work).items() if target.work else ())
        if formula and (value := _number(case, f"work.{name}", formula, scope)) is not None
    }
    if not work and "wall_ns" in case.metrics and len(case.metrics) == 1:
        return
    times = case.samples.get("duration_ns", ())
    uncounted_tensor_work = case.uncounted.get("flops_tensor") == "much"
    for name, found in derive(case.metrics, work, uncounted_tensor_work, case.withheld).items():
        if name in case.metrics:
            continue  # the program reported it
        if case.launch_counts and not _covers_the_same_work(case, found):
            case.withheld[name], case.needs_iterations = _NEEDS_ITERATIONS, True
            continue
        case.metrics[name], case.sources[name] = found.value, found.formula
        inherit_labels(case, name, found.inputs)
        if "duration_ns" in found.inputs:
            amount = found.value * case.metrics["duration_ns"]
            if times:
                case.samples[name] = [amount / time for time in times]
            if deviation := case.deviations.get("duration_ns"):
                case.deviations[name] = found.value * deviation / case.metrics["duration_ns"]
    case.withheld = with_dependents(case.withheld, case.metrics, work)


def _covers_the_same_work(case: CaseData, quotient: Derived) -> bool:
    """A whole process's total may be divided by another, but not mixed with a figure for one iteration."""
    whole = [
        name in case.launch_counts or (name == "duration_ns" and case.timing == "wall")
        for name in quotient.inputs
    ]
    return not any(whole) or (all(whole) and not quotient.formula.startswith("work."))


def formula_order(target: Target) -> list[str]:
    """The spec's metrics, each after those that it reads."""
    graph = {name: metric.expr.names & target.metrics.keys() for name, metric in target.metrics.items()}
    return list(TopologicalSorter(graph).static_order())


def add_spec_metrics(case: CaseData, target: Target, order: list[str], scope: Scope) -> None:
    """Evaluate the spec's `metrics`, in the order that `formula_order` gives."""
    values = scope.including({**case.raw, **case.metrics, **case.params})
    for name in order:
        formula = target.metrics[name].expr
        if (value := _number(case, name, formula, values)) is None:
            if lacking := sorted(formula.names & case.withheld.keys()):
                case.withheld[name] = case.withheld[lacking[0]]
            continue
        sums = sorted(formula.names & case.launch_counts.keys())
        if sums and not math.isclose(doubled := _with_doubled(formula, sums, values), value):
            # A formula that reads a parameter, or falls with more launches, assumes an amount of work.
            if formula.names & case.params.keys() or abs(doubled) < abs(value):
                case.withheld[name], case.needs_iterations = _NEEDS_ITERATIONS, True
                continue
            case.launch_counts[name] = case.launch_counts[sums[0]]
        case.metrics[name] = values[name] = value
        case.sources[name] = formula.text
        inherit_labels(case, name, formula.names)
        if samples := _per_process(formula, case.samples, values):
            case.samples[name] = samples


def _with_doubled(formula: Expression, sums: list[str], values: Scope) -> Number:
    """The formula's value had there been twice the launches. A ratio of two totals does not change."""
    try:
        return formula.number(values.including({name: 2 * values[name] for name in sums}))
    except LineError:
        return math.nan


def _per_process(formula: Expression, samples: Mapping[str, list[float]], values: Scope) -> list[float]:
    """The formula for each process, where all of its repeated inputs have a value for each."""
    used = {name: samples[name] for name in formula.names if name in samples}
    if len({len(series) for series in used.values()}) != 1:
        return []
    rows: Iterable[Any] = zip(*used.values(), strict=True)
    try:
        results = [float(formula.number(values.including(dict(zip(used, row, strict=True))))) for row in rows]
    except LineError:
        return []
    return results if all(map(math.isfinite, results)) else []


def add_speedups(
    cases: Sequence[CaseData],
    targets: Mapping[str, Target],
    axes: Sequence[str],
    planned: Mapping[str, Device | None],
) -> list[str]:
    """Add each case's `speedup`, and return warnings about the run. `planned` is each target's device."""
    if not any(target.baseline for target in targets.values()):
        return []
    points = [Point(case.id, case.target, case.params, case.status != "skipped") for case in cases]
    baselines, by_id = Baselines(points, targets, axes), {case.id: case for case in cases}
    # By target and kind, so that each is given once.
    warnings: dict[tuple[str, str], str] = {}
    for case, point in zip(cases, points, strict=True):
        wanted = targets[case.target].baseline
        if not wanted or case.status != "ok" or "duration_ns" not in case.metrics:
            continue
        try:
            match = baselines.of(point)
        except ValueError as error:
            warnings.setdefault((case.target, "several"), f"no speedup: {error}")
            continue
        base = by_id[match.id] if match else None
        if base is None or base.status != "ok" or "duration_ns" not in base.metrics:
            if base and "duration_ns" in base.withheld:
                case.withheld["speedup"] = f"its baseline has no time: {base.withheld['duration_ns']}"
            if not baselines.exist(case.target):
                missing = f"no case measured has the baseline's {show_params(wanted)}"
                warnings[case.target, "none"] = f"no speedup: {missing}"
        elif (times := comparable_times(case, base)) is None:
            case.withheld["speedup"] = reason = _why_two_clocks(case, base)
            warnings[case.target, "clocks"] = f"no speedup for {case.target}: {reason}"
        elif gpus := _unlike_gpus(case, base, planned):
            case.withheld["speedup"] = reason = (
                f"it and its baseline ran on different GPU models ({gpus}); give --devices GPUs of one model"
            )
            warnings[case.target, "gpus"] = f"no speedup for some cases of {case.target}: {reason}"
        elif case.launch_counts.get(times[0]) != base.launch_counts.get(times[1]):
            case.withheld["speedup"] = "its launch counts differ from its baseline's, with no `iterations`"
            case.needs_iterations = True
        else:
            _add_speedup(case, base, times, axes)
            if case.device and base.device and case.device.name != base.device.name:
                ours, theirs = (f"{on.name} ({on.kind.upper()})" for on in (case.device, base.device))
                text = f"the speedup of {case.target} compares {ours} with {theirs}"
                warnings[case.target, "devices"] = text
    return list(dict.fromkeys(warnings.values()))


def _unlike_gpus(case: CaseData, base: CaseData, planned: Mapping[str, Device | None]) -> str:
    """The two GPU models, if the cases ran on different ones only because --devices placed them there.

    Targets that were planned on different devices, and imported files, are compared on purpose.
    """
    models, was_moved = set(), False
    for side in (case, base):
        if side.device and side.device.kind == "gpu":
            models.add(side.device.name)
            own = planned[side.target]
            was_moved |= bool(own and own.runtime and own.name != side.device.name)
    return " and ".join(sorted(models)) if was_moved and len(models) > 1 else ""


def _why_two_clocks(case: CaseData, base: CaseData) -> str:
    if case.timing != base.timing:
        return (
            f"its time is from `{case.timing}` and its baseline's from `{base.timing}`; "
            "give both the same `timing`"
        )
    program = base if case.by_host else case
    return (
        f"one side is timed by the host's clock, and {program.target} may be timed by the device's; "
        "capture its time by the host's clock as `host_duration`"
    )


def _add_speedup(case: CaseData, base: CaseData, times: tuple[str, str], axes: Sequence[str]) -> None:
    ours, theirs = times
    point = {name: base.params[name] for name in axes if name in base.params}
    named = f"{base.target} {show_params(point)}".strip()
    if not case.metrics[ours] > 0:
        return
    case.metrics["baseline_duration_ns"] = base.metrics[theirs]
    case.metrics["speedup"] = base.metrics[theirs] / case.metrics[ours]
    case.sources["baseline_duration_ns"] = f"{theirs} of {named}"
    case.sources["speedup"] = f"baseline_duration_ns / {ours}"
    if theirs in base.estimates:
        case.mark_estimate("baseline_duration_ns")
    if case is not base:
        inherit_labels(case, "speedup", [ours, "baseline_duration_ns"])
        if found := ratio(base.samples.get(theirs, ()), case.samples.get(ours, ())):
            case.intervals["speedup"] = found.interval()
