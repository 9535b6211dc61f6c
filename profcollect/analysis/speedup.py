"""Each case's time against its baseline's."""

from collections.abc import Mapping, Sequence

from profcollect.reports.data import CaseData
from profcollect.reports.intervals import ratio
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
            if not baselines.exist(case.target):
                missing = f"no case measured has the baseline's {show_params(wanted)}"
                warnings[case.target, "none"] = f"no speedup: {missing}"
        elif base.timing != case.timing:
            clocks = f"its time is from `{case.timing}` and its baseline's from `{base.timing}`"
            text = f"no speedup for {case.target}: {clocks}; give both the same `timing`"
            warnings[case.target, "clocks"] = text
        else:
            _compare(case, base, axes)
            if case.device and base.device and case.device.name != base.device.name:
                ours, theirs = (f"{on.name} ({on.kind.upper()})" for on in (case.device, base.device))
                text = f"the speedup of {case.target} compares {ours} with {theirs}"
                warnings[case.target, "devices"] = text
    return list(dict.fromkeys(warnings.values()))


def _compare(case: CaseData, base: CaseData, axes: Sequence[str]) -> None:
    point = {name: base.params[name] for name in axes if name in base.params}
    named = f"{base.target} {show_params(point)}".strip()
    case.metrics["baseline_duration_ns"] = base.metrics["duration_ns"]
    case.metrics["speedup"] = base.metrics["duration_ns"] / case.metrics["duration_ns"]
    case.sources["baseline_duration_ns"] = f"duration_ns of {named}"
    case.sources["speedup"] = "baseline_duration_ns / duration_ns"
    samples = (each.samples.get("duration_ns", ()) for each in (base, case))
    if case is not base and (found := ratio(*samples)):
        case.intervals["speedup"] = found.interval()
