"""Finding the case that a speedup compares with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from profcollect.model import Value
from profcollect.spec.grid import parameters_of
from profcollect.spec.model import Target
from profcollect.spec.scope import names_behind
from profcollect.spec.spelling import Spelt
from profcollect.spec.values import show, show_case


class Point(NamedTuple):
    id: str
    target: str
    params: Mapping[str, Value]
    runs: bool
    """False for a skipped target's case."""


_Index = dict[tuple[str, ...], dict[tuple[str, ...], list[Point]]]


class Baselines:
    """A baseline has the values that `baseline` names, and agrees on the other axes that both cases have."""

    def __init__(
        self, points: Sequence[Point], targets: Mapping[str, Target], axes: Sequence[str] = ()
    ) -> None:
        """`axes` are those of a stored run, which its spec may not list."""
        self._points, self._targets = points, targets
        self._axes = {
            name: list(
                dict.fromkeys([*target.axes, *target.row_params, *(a for a in axes if a not in target.let)])
            )
            for name, target in targets.items()
        }
        self._candidates: dict[str, list[Point]] = {}
        self._indexes: dict[tuple[str, tuple[str, ...]], _Index] = {}

    def exist(self, target: str) -> bool:
        return bool(self._candidates_for(target))

    def of(self, point: Point) -> Point | None:
        """Raises ValueError where there are several."""
        own = tuple(point.params)
        if (point.target, own) not in self._indexes:
            self._indexes[point.target, own] = self._index(point.target, own)
        matches = [
            match
            for shared, by_values in self._indexes[point.target, own].items()
            for match in by_values.get(tuple(show(point.params[name]) for name in shared), ())
        ]
        if len(matches) > 1:
            first, second = ({**match.params, "target": match.target} for match in matches[:2])
            differing = [name for name in first | second if first.get(name) != second.get(name)]
            raise ValueError(
                f"{len(matches)} cases could be the baseline of {show_case(point.target, point.params)}; "
                f"add {' or '.join(differing)} to choose one"
            )
        return matches[0] if matches else None

    def _candidates_for(self, name: str) -> list[Point]:
        if name not in self._candidates:
            wanted = self._wanted(name)
            target = wanted.pop("target", None)
            found = [
                point
                for point in self._points
                if (target is None or self._stands_for(point.target, str(target)))
                and all(
                    key in point.params and show(point.params[key]) == show(wanted[key]) for key in wanted
                )
            ]
            if running := [point for point in found if point.runs]:
                found = running
            elif target is not None:
                # A skipped target and its skipped fallback are one missing baseline, not two.
                found = [point for point in found if point.target == found[0].target]
            self._candidates[name] = [p for p in found if target is None and p.target == name] or found
        return self._candidates[name]

    def _wanted(self, name: str) -> dict[str, Value]:
        """`1.10` is the text where some case has that, and otherwise the number."""
        wanted = dict(self._targets[name].baseline)
        for key, value in wanted.items():
            if isinstance(value, Spelt) and any(
                point.params.get(key) == value.typed for point in self._points
            ):
                wanted[key] = value.typed
        return wanted

    def _stands_for(self, name: str | None, wanted: str) -> bool:
        """A fallback serves as the baseline in place of the target that it replaces."""
        seen = set()
        while name is not None and name not in seen:  # a stored spec is not checked for cycles
            seen.add(name)
            name = self._targets[name].fallback_for if name in self._targets else None
        return wanted in seen

    def _index(self, name: str, own: tuple[str, ...]) -> _Index:
        fixed = self._fixed(name)
        index: _Index = defaultdict(lambda: defaultdict(list))
        for point in self._candidates_for(name):
            # A `let` of one case still has to agree with an axis of the other.
            axes = {*self._axes[name], *self._axes[point.target]}
            shared = tuple(key for key in own if key in axes and key not in fixed and key in point.params)
            index[shared][tuple(show(point.params[key]) for key in shared)].append(point)
        return index

    def _fixed(self, name: str) -> set[str]:
        """What the baseline names or is computed from, and what goes with that in a zipped axis."""
        wanted = self._wanted(name)
        fixed = names_behind(wanted, self._targets[name].let)
        for grid in self._targets[name].grid:
            for key, axis in grid.items():
                names = parameters_of(key, axis)
                if len(names) > 1 and isinstance(axis, list) and not wanted.keys().isdisjoint(names):
                    rows = [row for row in axis if isinstance(row, dict)]
                    rows = [row for row in rows if all(row[n] == wanted.get(n, row[n]) for n in names)]
                    fixed |= {partner for partner in names if len({row[partner] for row in rows}) == 1}
        return fixed
