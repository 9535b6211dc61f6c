"""Ranks cases by a metric and finds ties with the best; ranks kernels by their total time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from profcollect.analysis import axes
from profcollect.analysis.figures import any_has, figure, launches_differ, method, spread
from profcollect.analysis.statistics import ratio
from profcollect.model import RATES, CaseData, Value
from profcollect.parsers.catalogue import Direction
from profcollect.parsers.combine import by_kernel, mean_launch
from profcollect.parsers.model import Record


@dataclass(frozen=True, slots=True)
class Ranking:
    """Cases that do the same job and were measured the same way, best first."""

    metric: str
    place: dict[str, Value | None]
    """The parameter values that its cases share, such as the size."""
    origin: str
    """The device and the clock."""
    cases: list[CaseData]

    @property
    def is_fair(self) -> bool:
        """False if the figures are totals over different numbers of launches, which cannot be compared."""
        return not launches_differ(self.cases, self.metric)

    @property
    def span(self) -> float:
        """The last figure over the first; 1 if the first is zero."""
        first, last = (figure(case, self.metric) or 0 for case in (self.cases[0], self.cases[-1]))
        return last / first if first else 1

    def winners(self) -> list[CaseData]:
        """The cases that share the best value; none if all do, or if the ranking is not fair."""
        values = [figure(case, self.metric) or 0 for case in self.cases]
        if not self.is_fair or math.isclose(values[0], values[-1]):
            return []
        return [
            case for case, value in zip(self.cases, values, strict=True) if math.isclose(value, values[0])
        ]

    def deciding_metric(self) -> str:
        """The metric whose spread decides ties. Some programs report a spread only for their rate."""
        name, best = self.metric, self.cases[0]
        if name == "duration_ns" and not spread(best, name) and same_work(self.cases):
            return next((rate for rate in RATES if spread(best, rate)), name)
        return name

    def ties(self) -> list[CaseData]:
        """The cases that cannot be told apart from the best."""
        name, best = self.deciding_metric(), self.cases[0]
        return [
            case for case in self.cases[1:] if _overlap(best, case, name) and not _differ(best, case, name)
        ]


def rank(
    cases: Sequence[CaseData], metric: str, direction: Direction, within: Sequence[str] = ()
) -> list[Ranking]:
    """One ranking for each value of the axes `within` and each way of measuring; none without a direction."""
    if direction == "none":
        return []
    rankings = []
    for values, members in axes.split(cases, within).items():
        by_method: dict[str, list[CaseData]] = {}
        for case in members:
            if figure(case, metric) is not None:
                by_method.setdefault(method(case, metric), []).append(case)
        for origin, ranked in by_method.items():
            ranked.sort(key=lambda case: figure(case, metric) or 0, reverse=direction == "higher")
            rankings.append(Ranking(metric, dict(zip(within, values, strict=True)), origin, ranked))
    return rankings


def same_work(cases: Sequence[CaseData]) -> bool | None:
    """Whether the timed cases all do the same work, judging by rate times time; None without a rate."""
    timed = [(case, time) for case in cases if (time := figure(case, "duration_ns"))]
    for rate in RATES:
        amounts = [speed * time for case, time in timed if (speed := figure(case, rate))]
        # A median rate times a median time is not exactly the work.
        if amounts and not math.isclose(min(amounts), max(amounts), rel_tol=0.02):
            return False
        if amounts and len(amounts) == len(timed):
            return True
    return None


def same_work_within(cases: Sequence[CaseData], within: Sequence[str]) -> bool | None:
    """Like `same_work`, but the work may differ between values of the axes `within`."""
    answers = {
        same_work(members)
        for members in axes.split(cases, within).values()
        if any_has(members, "duration_ns")
    }
    return False if False in answers else True if answers == {True} else None


def _differ(one: CaseData, other: CaseData, name: str) -> bool:
    """Tests the ratio directly: with few samples, intervals overlap even for clearly different cases."""
    test = ratio(one.samples.get(name, ()), other.samples.get(name, ()), are_rates=name in RATES)
    return test is not None and test.is_plainly_not_one


def _overlap(one: CaseData, other: CaseData, name: str) -> bool:
    bounds = []
    for case in (one, other):
        value, found = figure(case, name) or 0, spread(case, name)
        bounds.append(found[:2] if found else (value, value))
    return bounds[0][0] <= bounds[1][1] and bounds[1][0] <= bounds[0][1]


def rank_kernels(records: Iterable[Record]) -> list[Record]:
    """A summary of the times of each kernel among these records. The one with the most time comes first."""
    times = (
        record.model_copy(
            update={
                "raw": {},
                "metrics": {"duration_ns": record.metrics["duration_ns"], "calls": record.calls},
            }
        )
        for record in records
    )
    return sorted(map(mean_launch, by_kernel(times)), key=lambda kernel: -(kernel.total_ns or 0))
