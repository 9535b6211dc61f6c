"""Several runs as one, with the run as one more axis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from profcollect.errors import ReportError
from profcollect.model import RunData


def overlay(runs: Sequence[RunData]) -> RunData:
    """One run is returned as it is. Cases are never merged, so nothing is pooled across runs."""
    if len(runs) == 1:
        return runs[0]
    named = dict(zip(_names(runs), runs, strict=True))
    axis = "run"
    while any(axis in case.params for run in runs for case in run.cases):
        axis += "_"
    merged = RunData(
        name=", ".join(dict.fromkeys(run.name for run in runs)),
        id=" + ".join(named),
        cases=[],
        axes=list(dict.fromkeys([axis, *(name for run in runs for name in run.axes)])),
        run_axis=axis,
        parts=named,
        cpu_only=all(run.cpu_only for run in runs),
    )
    for name, run in named.items():
        merged.cases += [
            replace(case, id=f"{name}/{case.id}", params={axis: name, **case.params}) for case in run.cases
        ]
        merged.pending += run.pending
        merged.warnings += [f"{name}: {warning}" for warning in run.warnings]
        merged.unavailable = run.unavailable | merged.unavailable
        for metric in run.custom_metrics.values():
            first = merged.custom_metrics.setdefault(metric.name, metric)
            if (first.unit, first.description) != (metric.unit, metric.description):
                raise ReportError(
                    f"{name}: the metric {metric.name} is defined otherwise than in the runs before it; "
                    "pass --spec to compute it one way for all"
                )
    measured = {name for case in merged.cases for name in case.metrics}
    merged.unavailable = {name: why for name, why in merged.unavailable.items() if name not in measured}
    return merged


def _names(runs: Sequence[RunData]) -> list[str]:
    """The shortest way of naming the runs that tells them apart."""
    for names in (
        [run.label or run.id for run in runs],
        [f"{run.label or run.name} {run.id}" for run in runs],
    ):
        if max(Counter(names).values()) == 1:
            return names
    return [f"{name} #{number}" for number, name in enumerate(names, 1)]
