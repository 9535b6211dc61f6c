"""Each case's time against its baseline's."""

from collections.abc import Mapping, Sequence

from profcollect.analysis.figures import SAY_ITERATIONS
from profcollect.analysis.formulas import inherit_labels
from profcollect.analysis.statistics import ratio
from profcollect.model import CaseData
from profcollect.spec.baseline import Baselines, Point
from profcollect.spec.model import Target
from profcollect.spec.values import show_params


def add_speedups(cases: Sequence[CaseData], targets: Mapping[str, Target], axes: Sequence[str]) -> list[str]:
    """Returns warnings about the whole run."""
    if not any(target.baseline for target in targets.values()):
        return []
    points = [Point(case.id, case.target, case.params, case.status != "skipped") for case in cases]
    baselines, by_id = Baselines(points, targets, axes), {case.id: case for case in cases}
    # One of each kind for a target, however many of its cases give it.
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
        elif (times := _one_clock(case, base, targets)) is None:
            case.withheld["speedup"] = reason = _why_two_clocks(case, base)
            warnings[case.target, "clocks"] = f"no speedup for {case.target}: {reason}"
        elif case.launch_counts.get(times[0]) != base.launch_counts.get(times[1]):
            case.withheld["speedup"] = f"its launch counts differ from its baseline's; {SAY_ITERATIONS}"
        else:
            _compare(case, base, times, axes)
            if case.device and base.device and case.device.name != base.device.name:
                ours, theirs = (f"{on.name} ({on.kind.upper()})" for on in (case.device, base.device))
                text = f"the speedup of {case.target} compares {ours} with {theirs}"
                warnings[case.target, "devices"] = text
    return list(dict.fromkeys(warnings.values()))


def _one_clock(case: CaseData, base: CaseData, targets: Mapping[str, Target]) -> tuple[str, str] | None:
    """For each side, the metric that holds its time by a clock that both have."""
    sides = (case, base)
    if case.timing == base.timing and case.by_host == base.by_host:
        return "duration_ns", "duration_ns"
    ours, theirs = ("duration_ns" if side.by_host else "host_duration_ns" for side in sides)
    if (case.by_host or base.by_host) and ours in case.metrics and theirs in base.metrics:
        return ours, theirs
    # Two programs that print their own times have each chosen what to time.
    if case.timing == base.timing and not any(targets[side.target].in_harness for side in sides):
        return "duration_ns", "duration_ns"
    return None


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


def _compare(case: CaseData, base: CaseData, times: tuple[str, str], axes: Sequence[str]) -> None:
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
        case.estimates.append("baseline_duration_ns")
    if case is not base:
        inherit_labels(case, "speedup", [ours, "baseline_duration_ns"])
        if found := ratio(base.samples.get(theirs, ()), case.samples.get(ours, ())):
            case.intervals["speedup"] = found.interval()
