"""The best configurations of a search or of a grid with many axes, and how much each parameter matters."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from profcollect.analysis import axes
from profcollect.analysis.figures import any_has, figure, method
from profcollect.analysis.ranking import Ranking, same_work_within
from profcollect.model import CaseData, RunData, Value
from profcollect.parsers.catalogue import CATALOGUE, Metric

# A sweep that tunes this many axes, over this many cases, is too large to read as tables.
LEAST_AXES, LEAST_CASES = 4, 32
_TUNING_NAME = re.compile(
    r"til(e|ing)|block|unroll|vec|simd|warp|wave|thread|local|group|stage|split|pad|prefetch|cache|^use"
    r"|^(b|t|w|v|r)[mnkxyz]$|^[mnk]w[gi]$|^[mn]dim|^vw|^wg|^wpt",
    re.IGNORECASE,
)
_SIZE_NAME = re.compile(
    r"[mnk]|(\w*_)?(size|width|height|length|len|rows|cols|columns|elements|bytes|batch|dim)", re.IGNORECASE
)
# In a search, this shrinks the effect of a value that few trials had. A sweep needs only enough to solve.
_RIDGE, _SWEEP_RIDGE = 0.5, 1e-6


@dataclass(frozen=True, slots=True)
class Effect:
    """How much one parameter matters, with the others allowed for."""

    axis: str
    factor: float
    """The metric at its worst value over that at its best, or the inverse; at least 1."""
    best: Value | None


@dataclass(frozen=True, slots=True)
class Leaderboard:
    """Configurations that do the same job on one device."""

    metric: Metric
    place: dict[str, Value | None]
    """What its cases share, such as the problem size."""
    tuned: list[str]
    cases: list[CaseData]
    """Whatever their status, in the order in which they were tried."""
    ranking: Ranking
    """Best first. In a search, the finalists come before all the others."""
    finalists: int
    """How many of the first are ranked by new samples; 0 for a sweep."""

    @property
    def winner(self) -> CaseData:
        return self.ranking.cases[0]

    def ties(self) -> list[CaseData]:
        rivals = self.ranking.cases[: self.finalists or None]
        return Ranking(self.metric.name, self.place, self.ranking.origin, rivals).ties()

    def trial(self, case: CaseData) -> float | None:
        """The figure by which the search chose it, which a finalist's own figures leave out."""
        value = figure(case, self.metric.name)
        return None if value is None else case.trial.get(self.metric.name, value)

    def best_so_far(self) -> list[float | None]:
        """After each trial."""
        pick = max if self.metric.direction == "higher" else min

        def better(best: float | None, value: float | None) -> float | None:
            return best if value is None else value if best is None else pick(best, value)

        return list(accumulate(map(self.trial, self.cases), better))

    def effects(self) -> list[Effect]:
        """The largest first, by a least-squares fit to the metric's logarithm with a term per value."""
        import numpy as np

        timed = [(case, value) for case in self.ranking.cases if (value := self.trial(case)) and value > 0]
        timed = timed[:: 1 + len(timed) // 5000]
        cases, sign = [case for case, _ in timed], -1 if self.metric.direction == "higher" else 1
        levels = {axis: axes.values(cases, axis) for axis in self.tuned}
        # A parameter with nearly as many values as trials would only fit the noise.
        levels = {
            axis: values for axis, values in levels.items() if 1 < len(values) <= min(len(cases) / 3, 50)
        }
        if not levels:
            return []
        terms = [(axis, value) for axis, values in levels.items() for value in values]
        keys = np.array([axes.key(case, levels) for case in cases], object)
        design = np.array([keys[:, list(levels).index(axis)] == value for axis, value in terms], float).T
        design -= design.mean(axis=0)
        logs = sign * np.log([value for _, value in timed])
        ridge = (_RIDGE if self.finalists else _SWEEP_RIDGE) * np.eye(len(terms))
        fitted = np.linalg.solve(design.T @ design + ridge, design.T @ logs)
        weights = dict(zip(terms, fitted.tolist(), strict=True))
        found = []
        for axis, values in levels.items():
            own = [weights[axis, value] for value in values]
            found.append(Effect(axis, math.exp(max(own) - min(own)), values[own.index(min(own))]))
        return sorted(found, key=lambda effect: -effect.factor)


def objective(data: RunData, name: str | None) -> Metric:
    """The metric to improve. By default it is the time, or the wall time if nothing else was timed."""
    if name:
        return data.metric(name)
    is_timed = any("duration_ns" in (*case.metrics, *case.withheld) for case in data.cases)
    return CATALOGUE["duration_ns" if is_timed or not any_has(data.cases, "wall_ns") else "wall_ns"]


def is_tuning_parameter(cases: Sequence[CaseData], axis: str) -> bool:
    """Whether it is a flag, or is named like a tile or a block size. Such an axis is no problem size."""
    return set(axes.values(cases, axis)) <= {0, 1} or bool(_TUNING_NAME.search(axis))


def size_axes(cases: Sequence[CaseData], names: Sequence[str]) -> list[str]:
    """The axes that change the work. If no rate shows the work, those that are named like a size."""
    if same_work_within(cases, names) is None:
        return [name for name in names if _SIZE_NAME.fullmatch(name) and not is_tuning_parameter(cases, name)]
    sizes = list(names)
    for name in sorted(names, key=lambda name: bool(_SIZE_NAME.fullmatch(name))):
        if same_work_within(cases, fewer := [other for other in sizes if other != name]):
            sizes = fewer
    return sizes


def leaderboards(
    data: RunData, cases: Sequence[CaseData], jobs: Sequence[str], *, always: bool = False
) -> list[Leaderboard]:
    """One for each problem size and device. None for a sweep that tunes few axes, unless `always`.

    `jobs` are the axes that the spec says are not tuned.
    """
    names = [name for name in axes.all_axes(data) if name not in (*jobs, data.run_axis)]
    if data.search:
        within = [*axes.varying(cases, [axes.TARGET]), *data.search.per]
    elif always or (len(cases) >= LEAST_CASES and len(names) >= LEAST_AXES):
        within = [*jobs, *size_axes(cases, axes.varying(cases, names))]
    else:
        return []
    within = list(dict.fromkeys([*within, *filter(None, [data.run_axis])]))
    tuned = axes.varying(cases, [name for name in axes.all_axes(data) if name not in within])
    if len(tuned) < LEAST_AXES and not (data.search or always):
        return []
    metric, boards = objective(data, data.search.metric if data.search else None), []
    sign = -1 if metric.direction == "higher" else 1
    for key, members in axes.split(cases, within).items():
        place, by_method = dict(zip(within, key, strict=True)), dict[str, list[CaseData]]()
        for case in members:
            if figure(case, metric.name) is not None:
                by_method.setdefault(method(case, metric.name), []).append(case)
        for origin, ranked in by_method.items():
            ranked.sort(key=lambda case: (not case.trial, sign * case.metrics.get(metric.name, 0)))
            own = set(map(id, ranked))
            tried = [case for case in members if id(case) in own or case.status != "ok"]
            finalists = sum(bool(case.trial) for case in ranked)
            boards.append(
                Leaderboard(
                    metric, place, tuned, tried, Ranking(metric.name, place, origin, ranked), finalists
                )
            )
    return boards
