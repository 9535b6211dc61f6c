"""The keys that say what a program's output means: `capture`, `validate` and `unsupported`."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from profcollect.spec.fields import (
    Filled,
    Formula,
    Model,
    Name,
    Regex,
    Steps,
    Text,
    doc,
    one_or_more,
    shorthand,
)
from profcollect.spec.limits import refuse

NANOSECONDS = {"ns": 1.0, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}
_TIMES = {"duration": "duration_ns", "host_duration": "host_duration_ns"}

ExitCodes = Annotated[list[Annotated[int, Field(ge=1, le=255)]], one_or_more(int)]


def metric_name(capture: str) -> str:
    return _TIMES.get(capture, capture)


class Quantity(Model):
    unit: Text | None = doc("The unit of a number printed with none. Times (ns, us, ms, s) are stored in ns.")
    label: Text | None = doc("The metric's name in reports.")
    better: Literal["lower", "higher"] | None = doc("Which end is marked as best.")

    @property
    def scale(self) -> float:
        return NANOSECONDS.get(self.unit or "", 1.0)


class Capture(Quantity):
    """A number in the program's output."""

    regex: Regex | None = doc("A regular expression whose group holds the number.")
    key: Text | None = Field(None, alias="json", description="A key of a JSON line; dots reach nested keys.")
    take: Literal["first", "last", "min", "max", "sum", "mean", "median"] | None = doc(
        "What to make of several matches. By default the median, as an estimate if they differ."
    )
    total: bool = doc("The number covers all `iterations`, so divide it by them.", False)
    optional: bool = doc("Finding nothing does not fail the case.", False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.regex is None) == (self.key is None):
            refuse("give either `regex` or `json`")
        if self.regex and self.regex.groups != 1:
            refuse(
                f"the regex needs one (group) around the number and has {self.regex.groups}; "
                "write other groups as (?:...)"
            )
        return self


class Column(Quantity):
    column: Text = doc("The column's header.", ...)
    deviation: Text | None = doc("The header of the column with its standard deviation.")


class Rows(Model):
    """The CSV of a program that sweeps by itself: each row becomes a case."""

    file: Filled | None = doc("The file, best put in {out_dir}. By default, the standard output.")
    params: Annotated[dict[Name, Text], Field(min_length=1)] = doc("Parameter names to column headers.", ...)
    metrics: Annotated[
        dict[Name, Annotated[Column, shorthand("column", Text | Column)]], Field(min_length=1)
    ] = doc("Metric names to columns.", ...)


class Captures(Model):
    """Metric names to captures; `duration` feeds `duration_ns`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Annotated[Capture, shorthand("regex", Text | Capture)]]

    rows: Rows | None = doc("A CSV with a case per row.")

    @property
    def values(self) -> dict[str, Capture]:
        return {metric_name(name): capture for name, capture in self.__pydantic_extra__.items()}

    @property
    def quantities(self) -> dict[str, Quantity]:
        columns = self.rows.metrics if self.rows else {}
        return {**self.values, **{metric_name(name): column for name, column in columns.items()}}


class Validation(Model):
    """How to tell a right answer. All that is given must hold."""

    command: Steps | None = doc("Must exit 0. It runs before the case is timed.")
    after_command: bool | None = doc(
        "Run the target's command first, to check what it writes. By default, when both name {out_dir}."
    )
    regex: Regex | None = doc(
        "Must occur in the output of `command`, or without one, of every timed process."
    )
    exit_code: ExitCodes = doc("Exit codes by which the program says that its answer is wrong.", [])
    max: dict[Name, Formula] = doc("Upper bounds on the size of captured values, such as an error.", {})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.command or self.regex or self.exit_code or self.max):
            refuse("give `command`, `regex`, `exit_code` or `max`")
        return self


class Unsupported(Model):
    """How a program declines a variant. Either sign is enough."""

    exit_code: ExitCodes = doc("Exit codes that mean so.", [])
    regex: Regex | None = doc("Output that means so.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.exit_code or self.regex):
            refuse("give `exit_code` or `regex`")
        return self
