"""A history as sentences, a table and a chart per case, and a run's figures for services that track them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from profcollect.analysis import axes
from profcollect.analysis.figures import figure, spread
from profcollect.analysis.history import Step, series, steps
from profcollect.errors import ReportError
from profcollect.model import CaseData, RunData
from profcollect.parsers.catalogue import Metric
from profcollect.quantities import format_change
from profcollect.reports.case_tables import pivot
from profcollect.reports.chart_plans import ChartPlan
from profcollect.reports.comparison import describe, move_text
from profcollect.reports.layout import MetricChoice, Panel
from profcollect.reports.summary import MAX_ROWS, Line, Summary
from profcollect.reports.table import Table
from profcollect.text import Slugs, counted, joined, one_line, shorten

MAX_STEPS, MAX_CHARTS = 10, 40
_SUBJECT_LENGTH = 50


class History:
    """The cases of several commits, or of several runs of one spec, by the summary's first metric."""

    def __init__(self, data: RunData, cases: Sequence[CaseData], choice: MetricChoice) -> None:
        self._data, self._cases, self._axis = data, list(cases), data.run_axis or ""
        self._choice, self._wanted = choice, choice.summary()[0]
        self._metric = choice.show(self._wanted, cases)
        self.steps = steps(
            data, cases, replace(data.metric(self._metric.name), direction=self._metric.direction)
        )
        self._series = series(data, cases)

    def _changed_first(self) -> list[str]:
        return list(dict.fromkeys([*(step.pair.name for step in self.steps), *self._series]))

    def summary(self) -> Summary:
        lines = [Line(self._sentence(step), "verdict") for step in self.steps[-MAX_STEPS:]]
        if len(self.steps) > MAX_STEPS:
            lines.insert(
                0, Line(f"{counted(len(self.steps) - MAX_STEPS, 'earlier step')}; --format json has all.")
            )
        if not self.steps:
            count = counted(len(self._data.parts), self._axis)
            lines = [Line(f"No step in {count}: no change is larger than noise can explain.", "verdict")]
        shown = [case for name in self._changed_first()[:MAX_ROWS] for case in self._series[name]]
        return Summary(self._cases, [], self.table("summary", shown), lines)

    def _sentence(self, step: Step) -> str:
        subject = shorten(self._data.parts[step.at].subject, _SUBJECT_LENGTH)
        place = joined(" ", f"Step at {step.at}", subject and f"({subject})")
        return one_line(f"{place}: {step.pair.name}: {describe(step.pair)}.")

    def table(self, name: str, cases: Sequence[CaseData] | None = None) -> Table | None:
        kept = set(map(id, self._cases if cases is None else cases))
        members = [case for case in self._cases if id(case) in kept]
        own = axes.varying(members, [axis for axis in axes.all_axes(self._data) if axis != self._axis])
        return pivot(
            Panel(members, {}, self._axis, tuple(own), ""), replace(self._metric, direction="none"), name
        )

    @property
    def is_cut(self) -> bool:
        """The summary's table lacks some cases."""
        return len(self._series) > MAX_ROWS

    def charts(self, slugs: Slugs) -> Iterator[ChartPlan]:
        for name in self._changed_first()[:MAX_CHARTS]:
            members = self._series[name]
            if sum(figure(case, self._metric.name) is not None for case in members) < 2:
                continue
            own = [step for step in self.steps if step.pair.name == name]
            causes = (
                f"At {step.at}: {move_text(move, step.pair.new)}."
                for step in own[-3:]
                for move in [move for move in step.pair.moves if move.metric != self._metric.name][:1]
            )
            yield ChartPlan(
                slugs("history", name), "line", f"{name}: {self._metric.label}", tuple(causes), members,
                (self._choice.show(self._wanted, members),), (self._axis,), (),
                marks={step.pair.new.id: format_change(step.pair.change or 0) for step in own},
            )  # fmt: skip


def _tracked(data: RunData, choice: MetricChoice) -> Iterator[tuple[str, CaseData, Metric]]:
    """Each figure, under a name that stays the same from commit to commit. A history gives its last entry."""
    run = [*data.parts.values()][-1] if data.history else data
    for case in run.cases:
        params = axes.case_name(case, run.axes) if any(axis in case.params for axis in run.axes) else ""
        name = joined(" ", "/".join(dict.fromkeys([run.name, case.target])), params)
        for metric in choice.summary():
            if figure(case, metric.name) is not None:
                yield one_line(name), case, run.metric(metric.name)


def bencher_json(data: RunData, choice: MetricChoice) -> str:
    """Bencher Metric Format. Its built-in measure `latency` is in nanoseconds, as our times are."""
    found: dict[str, dict[str, dict[str, float]]] = {}
    for name, case, metric in _tracked(data, choice):
        measures = found.setdefault(name, {})
        measure = (
            "latency" if metric.unit == "ns" and "latency" not in measures else metric.name.replace("_", "-")
        )
        measures[measure] = {"value": float(figure(case, metric.name) or 0)}
        if bounds := spread(case, metric.name):
            measures[measure] |= {"lower_value": float(bounds.low), "upper_value": float(bounds.high)}
    return _checked(found)


def action_json(data: RunData, choice: MetricChoice) -> str:
    """For github-action-benchmark's `customSmallerIsBetter`, so figures that should be high are left out."""
    entries, named = [], set[str]()
    for name, case, metric in _tracked(data, choice):
        if metric.direction != "higher":
            entry = {
                "name": f"{name} {metric.name}" if name in named else name,
                "unit": metric.unit or metric.name,
            }
            value, bounds = figure(case, metric.name) or 0, spread(case, metric.name)
            around = {"range": f"± {max(bounds.high - value, value - bounds.low):.4g}"} if bounds else {}
            entries.append({**entry, "value": value, **around})
            named.add(name)
    return _checked(entries)


def _checked(content: object) -> str:
    if not content:
        raise ReportError("no case is ok and has a figure for this format")
    return json.dumps(content, indent=2) + "\n"
