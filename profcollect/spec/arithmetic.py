"""The operators and functions of formulas, each bounded in what it may make."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

import simpleeval

from profcollect.model import Value
from profcollect.spec.limits import in_force
from profcollect.spec.values import plain, show

_ITEMS_PER_STEP = 20  # about as many as take the time of one step
_MOST_DIGITS = 1000  # rounding to more changes nothing, and takes long


def take_steps(steps: int) -> None:
    if in_force.steps < steps:
        raise ValueError("the run's formulas take too long to compute")
    in_force.steps -= steps


def spend(items: int) -> None:
    in_force.items += items
    if in_force.items > in_force.limits.items:
        raise ValueError(f"the result has more than {in_force.limits.items:,} items")
    take_steps(items // _ITEMS_PER_STEP)


def spend_all(value: object) -> None:
    """Count a list with all that it holds: a few lists that each repeat the last would be vast."""
    if isinstance(value, list | tuple | dict | range | str):
        spend(len(value))
    if isinstance(value, list | tuple | dict):
        take_steps(len(value))
        for item in value.items() if isinstance(value, dict) else value:
            spend_all(item)


def _arithmetic(function: Callable[[Any, Any], Any], bits: Callable[[Any, Any], float] | None = None) -> Any:
    def apply(left: Any, right: Any) -> Any:
        # Python would repeat '128' * 2 and format '%d' % 2.
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise ValueError(f"arithmetic needs numbers, not {str(left)[:40]!r} and {str(right)[:40]!r}")
        if bits and left and right and bits(left, right) > in_force.limits.bits:
            raise ValueError(f"the result is larger than 2**{in_force.limits.bits}")
        result = function(left, right)
        if isinstance(result, complex):
            raise ValueError("the result is not a real number")
        return result

    return apply


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, int | float):
        return left + right
    spend(len(left) + len(right))
    return left + right if isinstance(left, str) else [*left, *right]


def _range(*limits: float) -> range:
    values = range(*(operator.index(plain(limit)) for limit in limits))  # type: ignore[arg-type]
    spend(len(values))
    return values


def _powers(low: float, high: float, factor: float = 2) -> list[Value]:
    if low <= 0 or factor <= 1:
        raise ValueError("needs a start above 0 and a factor above 1")
    high = float(high)  # so that no power is longer than a float's range
    count = math.floor((math.log(high) - math.log(low)) / math.log(factor) + 1e-9) + 1 if high > 0 else 0
    spend(max(count, 0))
    take_steps(max(count, 0))
    values = (low * factor**index for index in range(count))
    return [plain(value if isinstance(value, int) else float(f"{value:.15g}")) for value in values]


def _over_items(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        spend(sum(len(value) for value in values if isinstance(value, list | range)))
        return function(*values)

    return apply


def _round(value: float, digits: int = 0) -> float:
    return round(value, max(-_MOST_DIGITS, min(digits, _MOST_DIGITS)))


_multiply = _arithmetic(operator.mul, lambda a, b: math.log2(abs(a)) + math.log2(abs(b)))


def _sum(*values: Any) -> Any:
    if len(values) != 1:
        raise ValueError("sum takes one list")
    return sum(values[0])


def _product(values: Any) -> Any:
    result = 1
    for value in values:
        take_steps(1)
        result = _multiply(result, value)
    return result


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "float": float,
    "floor": math.floor,
    "int": int,
    "len": len,
    "list": _over_items(list),
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "max": _over_items(max),
    "min": _over_items(min),
    "powers": _powers,
    "prod": _over_items(_product),
    "range": _range,
    "round": _round,
    "sqrt": math.sqrt,
    "str": lambda value: show(plain(value)),
    "sum": _over_items(_sum),
}
OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: _add,
    ast.Mult: _multiply,
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(operator.pow, lambda a, b: math.log2(abs(a)) * b),
    ast.LShift: _arithmetic(operator.lshift, lambda a, b: math.log2(abs(a)) + b),
}
