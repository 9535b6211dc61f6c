"""Which cases are compared with each other, and which of them is best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from profcollect.analysis import axes
from profcollect.analysis.figures import figure, launches_differ, method, spread
from profcollect.analysis.statistics import ratio
from profcollect.model import RATES, CaseData, Value
from profcollect.reports.layout import Layout
from profcollect.reports.metrics import Shown


@dataclass(frozen=True, slots=True)
class Ranking:
    """Cases that do the same job and were measured the same way, best first."""

    metric: Shown
    place: dict[str, Value | None]
    origin: str
    cases: list[CaseData]

    @property
    def is_fair(self) -> bool:
        """False where its figures are totals over unlike launches, so that the order shows no winner."""
        return not launches_differ(self.cases, self.metric.name)

    def deciding_metric(self) -> str:
        """The metric whose spread tells the cases apart. A program may report one only for its rate."""
        name, best = self.metric.name, self.cases[0]
        if name == "duration_ns" and not spread(best, name) and same_work(self.cases):
            return next((rate for rate in RATES if spread(best, rate)), name)
        return name

    def ties(self) -> list[CaseData]:
        """The cases that cannot be told apart from the best."""
        name, best = self.deciding_metric(), self.cases[0]
        return [
            case for case in self.cases[1:] if _overlap(best, case, name) and not _differ(best, case, name)
        ]


def rank(cases: Sequence[CaseData], metric: Shown, within: Sequence[str]) -> list[Ranking]:
    rankings = []
    for found, members in axes.split(cases, within).items():
        alike: dict[str, list[tuple[float, CaseData]]] = {}
        for case in members:
            if (value := figure(case, metric.name)) is not None:
                alike.setdefault(method(case, metric.name), []).append((metric.score(value), case))
        for source, scored in alike.items():
            ordered = [case for _, case in sorted(scored, key=lambda pair: pair[0])]
            rankings.append(Ranking(metric, dict(zip(within, found, strict=True)), source, ordered))
    return rankings


def rivals(cases: Sequence[CaseData], layout: Layout, x: str) -> list[str]:
    """The axes that tell apart what is compared along x: the groups; with one group, the series."""
    if groups := axes.varying(cases, layout.group):
        return groups
    declared = layout.series or ()
    others = axes.varying(cases, [axis for axis in dict.fromkeys((*declared, *layout.axes)) if axis != x])
    # A number that merely follows x, such as a batch size, is no rival.
    return axes.distinguishing(cases, [x], others) or [
        axis for axis in others if axis in declared or not axes.numeric(axes.values(cases, axis))
    ]


def largest_shared(cases: Sequence[CaseData], layout: Layout, name: str) -> Value | None:
    """The largest x, if any, at which every group has a figure; with one group, every series."""
    x = layout.x
    drawn = [case for case in cases if x and figure(case, name) is not None]
    drawn = [case for case in drawn if x and axes.coordinate(case, x) is not None]
    if not x or not axes.numeric(sizes := axes.values(drawn, x)):
        return None
    shared = set(sizes)
    for members in axes.split(drawn, [*rivals(drawn, layout, x), *filter(None, [layout.run_axis])]).values():
        shared &= set(axes.values(members, x))
    return max(shared, key=float, default=None)


def same_work(cases: Sequence[CaseData]) -> bool | None:
    """Whether the timed cases all do the same amount of work; None where no rate tells."""
    timed = [(case, time) for case in cases if (time := figure(case, "duration_ns"))]
    for rate in RATES:
        amounts = [speed * time for case, time in timed if (speed := figure(case, rate))]
        # A median rate times a median time is not exactly the work.
        if amounts and not math.isclose(min(amounts), max(amounts), rel_tol=0.02):
            return False
        if amounts and len(amounts) == len(timed):
            return True
    return None


def _differ(one: CaseData, other: CaseData, name: str) -> bool:
    """The intervals of a few samples are so wide that they overlap even where a direct test has no doubt."""
    test = ratio(one.samples.get(name, ()), other.samples.get(name, ()), are_rates=name in RATES)
    return test is not None and test.is_plainly_not_one


def _overlap(one: CaseData, other: CaseData, name: str) -> bool:
    bounds = []
    for case in (one, other):
        value, found = figure(case, name) or 0, spread(case, name)
        bounds.append(found[:2] if found else (value, value))
    return bounds[0][0] <= bounds[1][1] and bounds[1][0] <= bounds[0][1]
