"""A search, as a source of batches: trials that an optimiser chooses, and then the finalists again."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from profcollect.analysis.figures import figure
from profcollect.analysis.leaderboard import objective
from profcollect.errors import ProfcollectError
from profcollect.model import Case, CaseData, RunData
from profcollect.parsers.derived import inputs_of
from profcollect.runner.batches import Batch, Results
from profcollect.runner.plan import MEASURED, Plan
from profcollect.spec.formulas import with_dependencies
from profcollect.spec.load import Spec
from profcollect.spec.plan import Point
from profcollect.tools import resting_threads

FINALISTS = 5
# Finalists get this many new samples, and those that are not then clearly beaten get more.
_FIRST_SAMPLES, _LEAST_SAMPLES = 3, 5
# A finalist is clearly beaten if all of its samples are worse than all of the leader's, by this much.
_CLEAR_LOSS = 0.05


@dataclass
class _Group:
    """The points of one target at one value of the axes `per`. Each group has a search of its own."""

    target: str
    points: list[Point] = field(default_factory=list)
    tried: dict[int, Case] = field(default_factory=dict)
    """By index into `points`."""
    costs: dict[str, float] = field(default_factory=dict)
    """By case id, for the trials that worked. Lower is better."""


class Search:
    """`width` is how many trials can run at once."""

    def __init__(self, plan: Plan, earlier: list[Case], width: int) -> None:
        """`earlier` are a resumed run's cases. Those still in the grid count towards the budget."""
        assert plan.spec.top.search
        self._plan, self._settings, self._width = plan, plan.spec.top.search, width
        self._profiled = needs_profilers(plan.spec, self._settings.metric)
        self._groups: list[_Group] = []
        places: dict[tuple[str, Point], tuple[_Group, int]] = {}
        for name, target in plan.targets.items():
            if target.skipped:
                plan.add_points(name, target.points[:1])  # so that reports say why
                continue
            axes = target.space.axes
            fixed = [axes.index(axis) for axis in self._settings.per if axis in axes]
            groups: dict[tuple[object, ...], _Group] = {}
            for point in target.points:
                key = tuple([point[at] for at in fixed])
                (groups.get(key) or groups.setdefault(key, _Group(name))).points.append(point)
            self._groups += groups.values()
            if earlier:
                places |= {(name, p): (g, row) for g in groups.values() for row, p in enumerate(g.points)}
        for case in earlier:
            axes = plan.targets[case.target].space.axes if case.target in plan.targets else []
            if place := places.get((case.target, tuple(map(case.params.get, axes)))):
                self._take(*place)

    def _take(self, group: _Group, row: int) -> Case:
        (group.tried[row],) = self._plan.add_points(group.target, [group.points[row]])
        return group.tried[row]

    def __call__(self, plan: Plan, results: Results) -> Iterator[Batch]:
        if not self._groups:
            yield Batch(plan.selected)
            return
        yield from self._trials(results)
        yield from self._confirm(results)

    def _trials(self, results: Results) -> Iterator[Batch]:
        with resting_threads():
            from profcollect.analysis.optimiser import RANDOM_START, Optimiser

        budget, profiled = self._settings.budget, self._profiled
        optimisers = [Optimiser(group.points, self._settings.seed) for group in self._groups]
        news = [list(group.tried) for group in self._groups]
        goes_on = any(len(group.tried) < min(budget, len(group.points)) for group in self._groups)
        while True:
            cases = [group.tried[row] for group, rows in zip(self._groups, news, strict=True) for row in rows]
            if cases:
                # Finalists must be measured side by side, so an earlier final is void if the search goes on.
                yield Batch(cases, samples=1, profiled=profiled, drops_extra=goes_on)
                costs = self._costs(results.read(cases))
                for group, optimiser, rows in zip(self._groups, optimisers, news, strict=True):
                    for row in rows:
                        optimiser.tell(row, cost := costs.get(identity := group.tried[row].id))
                        group.costs |= {} if cost is None else {identity: cost}
            news = []
            for group, optimiser in zip(self._groups, optimisers, strict=True):
                count = max(-(-self._width // len(self._groups)), RANDOM_START - len(group.tried))
                news.append(optimiser.ask(min(count, budget - len(group.tried))))
                for row in news[-1]:
                    self._take(group, row)
            if not any(news):
                return

    def _costs(self, data: RunData) -> dict[str, float]:
        return {case.id: median(samples) for case in data.cases if (samples := self._samples(data, case))}

    def _samples(self, data: RunData, case: CaseData) -> list[float]:
        """As costs, so that lower is better."""
        metric = objective(data, self._settings.metric)
        if case.status != "ok":
            return []
        if (value := figure(case, metric.name)) is None:
            why = case.withheld.get(metric.name) or data.unavailable.get(metric.name) or "it has no value"
            if not any(group.costs for group in self._groups) and metric.name in data.unavailable:
                raise ProfcollectError(f"search: the trials have no {metric.name} to compare: {why}")
            return []
        values = case.samples.get(metric.name, [value])
        if metric.direction != "higher":
            return list(values)
        return [1 / each if each > 0 else 1e300 * (1 - each / 1e100) for each in values]

    def _confirm(self, results: Results) -> Iterator[Batch]:
        """The lowest of many noisy times is partly luck, so the best few are measured anew, interleaved."""
        by_id = {case.id: case for group in self._groups for case in group.tried.values()}
        waiting = [sorted(group.costs, key=group.costs.__getitem__) for group in self._groups]
        while any(waiting):
            finalists = [[by_id[identity] for identity in ids[:FINALISTS]] for ids in waiting]
            every = [case for cases in finalists for case in cases]
            yield Batch(every, samples=1 + _FIRST_SAMPLES, profiled=self._profiled)
            data = results.read(every)
            samples = {case.id: own for case in data.cases if (own := self._samples(data, case))}
            contenders = [case for cases in finalists for case in _contenders(cases, samples)]
            repeats = max((each.recipe.repeats for each in Batch(contenders).work(self._plan)), default=0)
            yield Batch(contenders, samples=1 + max(repeats, _LEAST_SAMPLES), profiled=False)
            yield Batch(every, samples=1 + _FIRST_SAMPLES)  # for their counters
            # If every finalist of a group has failed since its trial, the next best take their place.
            ok = {case.id for case in results.read(every).cases if case.status == "ok"}
            waiting = [ids[FINALISTS:] if ok.isdisjoint(ids) else [] for ids in waiting]


def needs_profilers(spec: Spec, metric: str | None) -> bool:
    """Whether the metric is made from counters, which every case must then collect."""
    for target in spec.targets.values():
        formulas = {name: each.expr for name, each in target.metrics.items()}
        names = with_dependencies([metric or "duration_ns"], formulas)
        needed = names.union(*map(inputs_of, names - {"gflops"} if target.work else names))
        counters = any(formulas[name].counters for name in names & formulas.keys())
        captured = target.capture.quantities if target.capture else {}
        if counters or needed & MEASURED - {"duration_ns", *captured}:
            return True
    return False


def _contenders(finalists: list[Case], samples: dict[str, list[float]]) -> list[Case]:
    measured = [case for case in finalists if case.id in samples]
    bound = min((max(samples[case.id]) for case in measured), default=0)
    return [case for case in measured if min(samples[case.id]) <= bound + _CLEAR_LOSS * abs(bound)]
