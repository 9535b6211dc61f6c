"""Several runs as one: side by side, or as a history with the steps at which a case changed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from profcollect.analysis import axes
from profcollect.analysis.causes import moved_counters
from profcollect.analysis.comparison import DEFAULT_TOLERANCE
from profcollect.analysis.drift import NO_DRIFT, Drift, Evidence
from profcollect.analysis.figures import figure
from profcollect.analysis.verdicts import Pair, judge
from profcollect.errors import ReportError
from profcollect.model import COMMIT, CaseData, Commit, RunData
from profcollect.parsers.catalogue import Metric

_SHORT_ID = 7


def overlay(runs: Sequence[RunData]) -> RunData:
    """Several runs as one, with the run as a further axis. Cases from different runs are never merged."""
    return runs[0] if len(runs) == 1 else _joined(dict(zip(_run_names(runs), runs, strict=True)), "run")


def history_of_runs(runs: Sequence[RunData]) -> RunData:
    """`runs` are those of one spec, oldest first. Each is named by its commit, if that tells them apart."""
    commits = [run.git_commit or "" for run in runs]
    short = [commit[:_SHORT_ID] + "-dirty" * commit.endswith("-dirty") for commit in commits]
    names = short if all(short) and len(set(short)) == len(runs) else _run_names(runs)
    return replace(_joined(dict(zip(names, runs, strict=True)), "run"), history="runs", id="history")


def history_of_commits(whole: RunData, runs: Mapping[Commit, RunData]) -> RunData:
    """`whole` has the name, id, label and start of the run that measured the commits."""
    parts = {commit.name: replace(run, id=whole.id, subject=commit.subject) for commit, run in runs.items()}
    last = [*parts.values()][-1]
    return replace(
        _joined(parts, COMMIT),
        name=whole.name, id=whole.id, label=whole.label, started=whole.started, history="commits",
        machine=last.machine, tools=last.tools, git_commit=last.git_commit,
    )  # fmt: skip


def _joined(named: dict[str, RunData], axis: str) -> RunData:
    runs = named.values()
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
        imported=all(run.imported for run in runs),
        compile_only=all(run.compile_only for run in runs),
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
                    f"{name}: the metric {metric.name} is defined differently in an earlier run; "
                    "pass --spec to use one definition for all the runs"
                )
    measured = {name for case in merged.cases for name in case.metrics}
    merged.unavailable = {name: why for name, why in merged.unavailable.items() if name not in measured}
    return merged


def _run_names(runs: Sequence[RunData]) -> list[str]:
    """The shortest way of naming the runs that tells them apart."""
    for names in (
        [run.label or run.id for run in runs],
        [f"{run.label or run.name} {run.id}" for run in runs],
    ):
        if max(Counter(names).values()) == 1:
            return names
    return [f"{name} #{number}" for number, name in enumerate(names, 1)]


class Step(NamedTuple):
    """A change of one case from one commit or run to the next that has it."""

    before: str
    at: str
    pair: Pair


def series(data: RunData, cases: Sequence[CaseData]) -> dict[str, list[CaseData]]:
    """Each case of a history over time, by its name."""
    own = [axis for axis in axes.all_axes(data) if axis != data.run_axis]
    names = axes.varying(cases, own)
    return {axes.case_name(members[0], names): members for members in axes.split(cases, own).values()}


def steps(data: RunData, cases: Sequence[CaseData], metric: Metric) -> list[Step]:
    """The changes beyond the tolerance that neither noise nor drift explains, oldest first."""
    axis, found = data.run_axis or "", []
    for name, members in series(data, cases).items():
        for old, new in pairwise(case for case in members if figure(case, metric.name) is not None):
            found.append(Step(str(old.params[axis]), str(new.params[axis]), Pair(name, old, new, metric)))
    evidence = {
        (before, at): Evidence(data.parts[before], data.parts[at])
        for before, at in {step[:2] for step in found}
        if data.history == "runs"
    }

    def drift_of(pair: Pair) -> Drift:
        known = evidence.get((str(pair.base.params[axis]), str(pair.new.params[axis])))
        return known.drift(pair.base, pair.new, metric.name) if known else NO_DRIFT

    judge([step.pair for step in found], DEFAULT_TOLERANCE, drift_of, are_two_runs=False)
    changed = [
        step
        for step in found
        if step.pair.has_changed and (abs(step.pair.loss or 0) > DEFAULT_TOLERANCE or data.compile_only)
    ]
    for step in changed:
        step.pair.moves = moved_counters(step.pair.base, step.pair.new)
    order = {name: place for place, name in enumerate(data.parts)}
    return sorted(changed, key=lambda step: (order[step.at], -abs(step.pair.loss or 0)))
