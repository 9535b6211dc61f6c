"""The `grid` key: its axes, and the points that they span."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, PlainValidator, Tag, model_validator

from profcollect.errors import LineError
from profcollect.model import Value
from profcollect.spec.fields import (
    SCALAR_SCHEMA,
    Formula,
    Model,
    Name,
    Scalar,
    doc,
    line_of,
    names_in,
    one_or_more,
    to_parameter,
)
from profcollect.spec.formulas import Expression, Scope, with_dependencies
from profcollect.spec.limits import MAX_CASES, is_stored, refuse_if_new
from profcollect.spec.values import names_as_text, plain

_POWERS = Expression("powers(start, to, factor)")

Row = dict[str, Value]


class Span(Model):
    """Values from one number to another, both ends included."""

    start: Formula = Field(alias="from", description="The first value.")
    to: Formula = doc("The last value, if the steps land on it.", ...)
    step: Formula | None = doc("What is added each time; 1 by default.")
    factor: Formula | None = doc("What each value is multiplied by.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step and self.factor:
            refuse_if_new("give `step` or `factor`, not both")
        return self

    def values(self, scope: Mapping[str, Any]) -> Sequence[Value]:
        start, to = self.start.number(scope), self.to.number(scope)
        try:
            if self.factor:
                values: Sequence[Value] = _POWERS.evaluate(
                    {"start": start, "to": to, "factor": self.factor.number(scope)}
                )
            else:
                values = _stepped(start, to, self.step.number(scope) if self.step else 1)
        except LineError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise LineError(self.start.line, f"from {start} to {to}: {error}") from None
        if not values and not names_in(self):  # an axis that depends on others may be empty for some
            raise LineError(self.start.line, f"from {start} to {to} gives no values")
        return values


def _stepped(start: float, to: float, step: float) -> Sequence[Value]:
    if step == 0:
        raise ValueError("the step is 0")
    # In decimal, so that 0.1 + 0.1 + 0.1 is the 0.3 that was meant.
    first, last, stride = (Decimal(str(number)) for number in (start, to, step))
    count = math.floor((last - first) / stride) + 1
    if count > MAX_CASES:
        raise ValueError(f"{count:,} values, and a grid may have {MAX_CASES:,} cases")
    if isinstance(start, int) and isinstance(step, int):
        return range(start, start + count * step, step)
    return [plain(float(first + index * stride)) for index in range(count)]


class Computed(Model):
    expr: Formula = doc("A formula over earlier axes that gives a list of values.", ...)

    def values(self, scope: Mapping[str, Any]) -> Sequence[Value]:
        result = self.expr(scope)
        if isinstance(result, range):
            return result
        try:
            return [plain(item) for item in (result if isinstance(result, list | tuple) else [result])]
        except ValueError as error:
            raise self.expr.error(str(error), scope) from None


def _axis_value(value: object) -> Value:
    if isinstance(value, str) and value.startswith(("range(", "powers(")) and not is_stored():
        raise LineError(line_of(value), f'this would be one value of text; write {{expr: "{value}"}}')
    return to_parameter(value)


def _same_keys(rows: Any) -> Any:
    if all(isinstance(row, dict) for row in rows) and any(row.keys() != rows[0].keys() for row in rows):
        raise ValueError("every mapping of a zipped axis needs the same keys")
    return rows


def _axis_kind(axis: object) -> str:
    if isinstance(axis, dict | Span | Computed):
        return "<expr>" if isinstance(axis, Computed) or "expr" in dict(axis) else "<span>"
    return "<zip>" if isinstance(axis, list) and axis and isinstance(axis[0], dict) else "<list>"


def _bare_list(value: object) -> object:
    if isinstance(value, str) and "," in value:
        refuse_if_new(f"write [{value}] for several values, or ['{value}'] for one")
    return value if isinstance(value, list) else [value]


_AxisValue = Annotated[Value, PlainValidator(_axis_value), SCALAR_SCHEMA]
_Listed = Annotated[
    list[_AxisValue],
    Field(min_length=1),
    BeforeValidator(_bare_list, json_schema_input_type=Scalar | list[Scalar]),
]
Axis = Annotated[
    Annotated[_Listed, Tag("<list>")]
    | Annotated[list[dict[Name, Scalar]], BeforeValidator(_same_keys), Tag("<zip>")]
    | Annotated[Span, Tag("<span>")]
    | Annotated[Computed, Tag("<expr>")],
    Discriminator(_axis_kind),
]
Grid = dict[Name, Axis]
Grids = Annotated[list[Grid], Field(min_length=1), one_or_more(Grid)]


def parameters_of(name: str, axis: Axis) -> list[str]:
    """The parameters that an axis sets: its own name, or the keys that it zips."""
    return list(axis[0]) if isinstance(axis, list) and isinstance(axis[0], dict) else [name]


def parameters(grid: Grid) -> list[str]:
    return [parameter for name, axis in grid.items() for parameter in parameters_of(name, axis)]


def axis_with_names_as_text(name: str, axis: Axis, in_formulas: Collection[str]) -> Axis:
    """The axis, with the values that only look like numbers as text."""
    if not isinstance(axis, list):
        return axis
    rows, names = [row_of(name, item) for item in axis], parameters_of(name, axis)
    columns = [names_as_text([row[key] for row in rows], in_formulas=key in in_formulas) for key in names]
    if not isinstance(axis[0], dict):
        return columns[0]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)] if names else axis


def _items(axis: Axis, scope: Scope) -> Sequence[Value | Row]:
    return axis if isinstance(axis, list) else axis.values(scope)


def row_of(name: str, item: Value | Row) -> Row:
    """The parameters that one item of an axis sets."""
    return item if isinstance(item, dict) else {name: item}


def points(grid: Grid, scope: Scope) -> Iterator[Scope]:
    """Each point of the grid, last axis fastest."""
    axes = list(grid.items())

    def extend(level: int, point: Scope) -> Iterator[Scope]:
        if level == len(axes):
            yield point
            return
        name, axis = axes[level]
        for item in _items(axis, point):
            yield from extend(level + 1, point.including(row_of(name, item)))

    return extend(0, scope)


def count(grid: Grid, scope: Scope) -> int:
    """The number of points, or some number above MAX_CASES; only axes that others read are walked."""
    axes = list(grid.items())
    read_later = [
        with_dependencies(names_in([axis for _, axis in axes[level + 1 :]]), scope.lets)
        for level in range(len(axes))
    ]
    total = empty = 0

    def add(level: int, point: Scope, alike: int) -> None:
        """`point` stands for `alike` points, which differ only in axes that no other reads."""
        nonlocal total, empty
        if level == len(axes) or alike > MAX_CASES:
            total += alike
            return
        name, axis = axes[level]
        items = _items(axis, point)
        if not items:
            empty += alike
        elif read_later[level].isdisjoint(parameters_of(name, axis)):
            add(level + 1, point, alike * len(items))
        else:
            for item in items:
                if total > MAX_CASES or empty > MAX_CASES:
                    return
                add(level + 1, point.including(row_of(name, item)), alike)

    add(0, scope, 1)
    # Points under which a later axis has no values take time to expand too.
    return total if empty <= MAX_CASES else MAX_CASES + 1
