"""Finding the points of a grid that meet `where`, without visiting the whole product of its axes.

Points grow one axis at a time. Each condition is tested as soon as the axes that it reads are bound, and is
evaluated once for each combination of their values.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import TypeVar

from profcollect.errors import LineError
from profcollect.model import Value
from profcollect.spec.fields import names_in
from profcollect.spec.formulas import Expression, Scope, with_dependencies
from profcollect.spec.grid import Axis, Grid, columns_of, parameters, parameters_of
from profcollect.spec.limits import MAX_CASES, MAX_TESTED

T = TypeVar("T")
Values = tuple[Value, ...]
"""A point's values, in the order of the grid's parameters."""

_MOST_PROBED = 20_000  # combinations on which a condition is tried alone, to see whether it can fail


class TooManyPoints(Exception):
    """More points than the limit meet the conditions."""


class TooManyToTest(TooManyPoints):
    """The axes up to the one named have too many combinations to test the remaining conditions on."""


class _ConditionFailed(Exception):
    def __init__(self, index: int, error: LineError) -> None:
        self.index, self.error = index, error


def valid_points(grid: Grid, scope: Scope, where: Sequence[Expression], most: int) -> list[Values]:
    """The points that meet `where`, last axis fastest. Raises LineError or TooManyPoints.

    The outcome is that of testing the conditions in order at every point, where one may protect the next, as
    in `b > 0 and a % b == 0`. So one that fails when tested early, and all after it, wait for the last axis.
    """
    tests = [[operand] for condition in where for operand in condition.operands()]
    early, error = _first_that_may_fail(grid, scope, tests)
    while True:
        try:
            return _expand(grid, scope, tests[:early], most, at_end=where if early < len(tests) else ())
        except _ConditionFailed as failure:
            if failure.index == early:
                raise failure.error from None
            early, error = failure.index, failure.error
        except TooManyToTest:
            if error:  # the likelier cause, since it is what stopped the pruning
                raise error from None
            raise


def _first_that_may_fail(
    grid: Grid, scope: Scope, tests: list[list[Expression]]
) -> tuple[int, LineError | None]:
    """The first test with an error that a later test's pruning could hide, and that error."""
    read = [_names_read(test, scope) for test in tests]
    levels = [_level(grid, names) for names in read]
    for index, names in enumerate(read):
        if all(level >= levels[index] for level in levels[index:]):
            continue
        own: Grid = {}
        for name, axis in reversed(grid.items()):
            if not names.isdisjoint(parameters_of(name, axis)):
                own, names = {name: axis} | own, names | _names_read(axis, scope)
        others = set(parameters(grid)).difference(parameters(own))
        usable = [
            test for test, used in zip(tests[: index + 1], read, strict=False) if others.isdisjoint(used)
        ]
        try:
            with suppress(TooManyPoints, LineError):
                _expand(own, scope, usable, _MOST_PROBED, most_tested=_MOST_PROBED)
        except _ConditionFailed as failure:
            return index, failure.error
    return len(tests), None


def _names_read(formulas: object, scope: Scope) -> set[str]:
    return with_dependencies(names_in(formulas), scope.lets)


def _level(grid: Grid, names: set[str]) -> int:
    """How many axes must be bound before these names have their values."""
    setting = (names.intersection(parameters_of(name, axis)) for name, axis in grid.items())
    return max((level for level, found in enumerate(setting, 1) if found), default=0)


def _expand(
    grid: Grid,
    scope: Scope,
    tests: list[list[Expression]],
    most: int,
    *,
    at_end: Sequence[Expression] = (),
    most_tested: int = MAX_TESTED,
) -> list[Values]:
    """Each test is conditions that must all hold. `at_end` is one more, which waits for the last axis."""
    levels = [_level(grid, _names_read(test, scope)) for test in tests]
    if at_end:
        tests, levels = [*tests, list(at_end)], [*levels, len(grid)]
    points, axes = _Points(scope), list(grid.items())
    for level in range(len(axes) + 1):
        is_filtered = level <= max(levels, default=-1)
        room = most_tested if is_filtered else MAX_CASES
        if level:
            points.extend(*axes[level - 1], room)
        if points.count > room:
            raise TooManyToTest(axes[level - 1][0]) if is_filtered else TooManyPoints
        if due := [(index, test) for index, test in enumerate(tests) if levels[index] == level]:
            if any(points.combinations(test) > MAX_CASES for _, test in due):
                raise TooManyToTest(axes[level - 1][0])
            points.keep(due)
            if points.count > MAX_CASES:
                raise TooManyToTest(axes[level - 1][0]) if level < max(levels) else TooManyPoints
    if points.count > most:
        raise TooManyPoints
    return list(points.values)


class _Points:
    """The points over the axes so far. They are counted first, and made only when something reads them."""

    def __init__(self, scope: Scope) -> None:
        self.values: Iterable[Values] = [()]
        self.count = 1
        self._scope = scope
        self._names: list[str] = []
        self._axes: list[tuple[list[str], int]] = []
        """Each axis's parameters, and the most rows that it has for any point."""

    def extend(self, name: str, axis: Axis, most: int) -> None:
        """Add an axis. If that makes more than `most` points, only `count` is left valid."""

        def rows_for(scope: Scope) -> tuple[int, Callable[[], Iterator[Values]]]:
            columns = list(columns_of(name, axis, scope).values())
            return (len(columns[0]), partial(zip, *columns)) if columns else (1, lambda: iter([()]))

        if _names_read(axis, self._scope).isdisjoint(self._names):
            size, rows = rows_for(self._scope)
            self.count *= size
            self.values = (point + row for point in self.values for row in rows()) if size else []
        else:
            rows_at, found, size, self.count = self._cached(axis, rows_for), [], 0, 0
            for point in self.values:
                length, own_rows = rows_at(point)
                size, self.count = max(size, length), self.count + length
                if self.count > most:
                    return
                found += [(point, own_rows)] * bool(length)
            self.values = (point + row for point, own_rows in found for row in own_rows())
        self._names = [*self._names, *parameters_of(name, axis)]
        self._axes.append((parameters_of(name, axis), size))

    def combinations(self, test: list[Expression]) -> int:
        """At most how often the test has to be evaluated."""
        read = _names_read(test, self._scope)
        return min(self.count, math.prod(size for names, size in self._axes if not read.isdisjoint(names)))

    def keep(self, tests: list[tuple[int, list[Expression]]]) -> None:
        """Keep the points that pass the tests, and stop at one more than MAX_CASES."""
        for index, test in tests:
            self.values = filter(self._cached(test, partial(_holds, index, test)), self.values)
        self.values = list(islice(self.values, MAX_CASES + 1))
        self.count = len(self.values)

    def _cached(self, formulas: object, compute: Callable[[Scope], T]) -> Callable[[Values], T]:
        """`compute` for a point, called once for each combination of the values that the formulas read."""
        read = _names_read(formulas, self._scope)
        places = {name: place for place, name in enumerate(self._names) if name in read}
        pick = itemgetter(*places.values()) if places else len
        results: dict[str, T] = {}

        def at(point: Values) -> T:
            key = repr(pick(point))  # as values, 1 and true would be one key
            if key not in results:
                results[key] = compute(self._scope.including({name: point[i] for name, i in places.items()}))
            return results[key]

        return at


def _holds(index: int, test: list[Expression], scope: Scope) -> bool:
    try:
        return all(condition.holds(scope) for condition in test)
    except LineError as error:
        raise _ConditionFailed(index, error) from None
