"""The `grid` key: the kinds of axis, and the values that each gives."""

import csv
import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, PlainValidator, PrivateAttr, Tag, model_validator

from profcollect.errors import LineError
from profcollect.model import Value
from profcollect.spec.fields import (
    SCALAR_SCHEMA,
    Formula,
    Model,
    Name,
    Scalar,
    Text,
    doc,
    line_of,
    names_in,
    one_or_more,
    to_parameter,
)
from profcollect.spec.formulas import Expression
from profcollect.spec.limits import MAX_CASES, is_stored, refuse_if_new
from profcollect.spec.values import UNUSABLE_CHARACTER, has_leading_zero, names_as_text, parse_value, plain

_POWERS = Expression("powers(start, to, factor)")
# Depending on the locale, such a cell is a decimal, a number with its thousands grouped, or a list.
_GROUPED_DIGITS = re.compile(r"[-+]?\d[\d.]*([,\s']\d[\d.]*)+([eE][-+]?\d+)?")
_DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")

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


class CsvFile(Model):
    csv: Text = doc("A CSV file with a column per parameter and a row per point.", ...)
    # Private, so that a search through the spec's models does not visit every cell.
    _columns: dict[str, list[Value]] = PrivateAttr({})

    @property
    def columns(self) -> dict[str, list[Value]]:
        return self._columns

    def with_columns(self, columns: dict[str, list[Value]]) -> "CsvFile":
        loaded = self.model_copy()
        loaded._columns = columns
        return loaded


def read_columns(text: str) -> dict[str, list[Value]]:
    """The values in each column of a CSV axis. Raises LineError, with a line of the CSV file."""
    if found := UNUSABLE_CHARACTER.search(text):
        raise LineError(text.count("\n", 0, found.start()) + 1, f"it holds the character {found[0]!a}")
    first = text.lstrip().partition("\n")[0]
    separator = next((mark for mark in ";\t" if mark in first), ",")  # no name has either
    stream = io.StringIO(text)
    if stated := re.match(r"sep=(.)\n", text):  # Excel's way to name the separator
        separator, stream = stated[1], io.StringIO(text[stated.end() - 1 :])
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        rows = {reader.line_num: cells for cells in reader if "".join(cells).strip()}  # noqa: B035
    except csv.Error as error:
        raise LineError(reader.line_num, str(error)) from None
    start = min(rows, default=1)
    header = rows.pop(start, [])
    rows = {line: cells for line, cells in rows.items() if cells != header}  # files that were joined
    if not rows:
        raise LineError(start, "it needs a row of parameter names, and a row of values under it")
    for line, cells in rows.items():
        if len(cells) != len(header):
            cause = f"this row has {len(cells)} cells, and the header on line {start} has {len(header)}"
            raise LineError(line, f"{cause}; a title or a note cannot stand in the file")
    columns: dict[str, list[Value]] = {}
    for name, texts in zip(map(str.strip, header), zip(*rows.values(), strict=True), strict=True):
        if name or "".join(texts).strip():
            _check_column_name(name, columns, start)
            values = {}
            for cell in dict.fromkeys(texts):
                try:
                    values[cell] = _read_cell(cell.strip(), separator)
                except ValueError as error:
                    raise LineError(list(rows)[texts.index(cell)], f"{name}: {error}") from None
            columns[name] = [values[cell] for cell in texts]
    return columns


def _check_column_name(name: str, earlier: Collection[str], line: int) -> None:
    if name in earlier:
        raise LineError(line, f"two columns are named '{name}'")
    if not name.isidentifier():
        cause = f"'{name}' is not a name" if name else "a column has no name"
        raise LineError(line, f"{cause}; the first row must name each parameter, in letters, digits and _")


def _read_cell(text: str, separator: str) -> Value:
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1]
    if not text:
        raise ValueError("a value is missing; write '' for empty text")
    is_dotted = separator == ";" and _DOTTED_THOUSANDS.fullmatch(text)
    if is_dotted or has_leading_zero(text) or _GROUPED_DIGITS.fullmatch(text):
        remedy = "separate the columns with commas" if is_dotted else "write a number as in 1024 or 0.5"
        refuse_if_new(f"{text} is ambiguous: {remedy}, or write '{text}' in single quotes for text")
    return parse_value(text)


def _axis_value(value: object) -> Value:
    if isinstance(value, str) and value.startswith(("range(", "powers(")) and not is_stored():
        raise LineError(line_of(value), f'this would be one value of text; write {{expr: "{value}"}}')
    return to_parameter(value)


def _same_keys(rows: Any) -> Any:
    if all(isinstance(row, dict) for row in rows) and any(row.keys() != rows[0].keys() for row in rows):
        raise ValueError("every mapping of a zipped axis needs the same keys")
    return rows


def _axis_kind(axis: object) -> str:
    if isinstance(axis, dict | Model):
        return next((f"<{key}>" for key in ("expr", "csv") if key in dict(axis)), "<span>")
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
    | Annotated[Computed, Tag("<expr>")]
    | Annotated[CsvFile, Tag("<csv>")],
    Discriminator(_axis_kind),
]
Grid = dict[Name, Axis]
Grids = Annotated[list[Grid], Field(min_length=1), one_or_more(Grid)]


def parameters_of(name: str, axis: Axis) -> list[str]:
    """The parameters that an axis sets: its own name, the keys that it zips, or its file's columns."""
    if isinstance(axis, CsvFile):
        return list(axis.columns)
    return list(axis[0]) if isinstance(axis, list) and isinstance(axis[0], dict) else [name]


def parameters(grid: Grid) -> list[str]:
    return [parameter for name, axis in grid.items() for parameter in parameters_of(name, axis)]


def listed_rows(name: str, axis: Axis) -> list[Row]:
    """The parameters that each item of an axis sets; none for an axis whose values are computed."""
    if isinstance(axis, CsvFile):
        names = list(axis.columns)
        return [dict(zip(names, row, strict=True)) for row in zip(*axis.columns.values(), strict=True)]
    return (
        [item if isinstance(item, dict) else {name: item} for item in axis] if isinstance(axis, list) else []
    )


def axis_with_names_as_text(name: str, axis: Axis, in_formulas: Collection[str]) -> Axis:
    """The axis, with the values that only look like numbers as text."""
    if isinstance(axis, Span | Computed) or not (columns := columns_of(name, axis, {})):
        return axis
    decided = {key: names_as_text(values, in_formulas=key in in_formulas) for key, values in columns.items()}
    if isinstance(axis, CsvFile):
        return axis.with_columns(decided)
    if not isinstance(axis[0], dict):
        return decided[name]
    return [dict(zip(decided, row, strict=True)) for row in zip(*decided.values(), strict=True)]


def columns_of(name: str, axis: Axis, scope: Mapping[str, Any]) -> Mapping[str, Sequence[Value]]:
    """The values of each parameter that an axis sets. Raises LineError."""
    if isinstance(axis, CsvFile):
        return axis.columns
    if isinstance(axis, Span | Computed):
        return {name: axis.values(scope)}
    rows = listed_rows(name, axis)
    return {key: [row[key] for row in rows] for key in rows[0]}
