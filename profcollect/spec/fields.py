"""The building blocks of the spec's models: text, formulas, commands and their shorthands."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from profcollect.model import Value
from profcollect.spec.document import QUOTE_HINT, Sourced
from profcollect.spec.expressions import Expression, read_formula
from profcollect.spec.limits import refuse
from profcollect.spec.spelling import Spelt, has_leading_zero, spelt
from profcollect.spec.templates import Template, split_command
from profcollect.spec.values import plain, show

T = TypeVar("T")
SCALAR_SCHEMA = WithJsonSchema({"type": ["string", "number", "boolean"]})
AS_TYPED = PlainSerializer(lambda source: source.text)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def is_unquoted_placeholder(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and None in value.values()


def typed_text(value: object) -> str:
    if isinstance(value, Sourced):
        return value.typed
    if isinstance(value, Value):
        return show(value)
    if is_unquoted_placeholder(value):
        raise ValueError(QUOTE_HINT)
    raise ValueError("expected text; write '' for none" if value is None else "expected text")


def line_of(value: object) -> int:
    return value.line if isinstance(value, Sourced) else 1


def to_template(value: object) -> Template:
    return Template(typed_text(value), line_of(value))


def to_expression(value: object) -> Expression:
    if is_unquoted_placeholder(value):
        raise ValueError("a formula names parameters without braces")
    if isinstance(value, list | dict) or value is None:
        raise ValueError("expected a number or a formula")
    return read_formula(str(value) if isinstance(value, str) else show(to_value(value)), line_of(value))


def to_value(value: object) -> Value:
    if isinstance(value, Sourced) and isinstance(value, int) and has_leading_zero(value.typed):
        refuse(f"{value.typed} is ambiguous: write {int(value)} for the number, or quote it as text")
    if is_unquoted_placeholder(value):
        raise ValueError(QUOTE_HINT)
    if value is None:
        raise ValueError("a value is missing; write '' for empty text")
    return plain(value)


def to_parameter(value: object) -> Value:
    """A parameter's value, which remembers how a number was typed."""
    checked = to_value(value)
    return spelt(value.typed) if isinstance(value, Sourced) and not isinstance(value, str) else checked


class Constant(Expression):
    """A `let` that is one value, in the spelling that it was given."""

    __slots__ = ("given",)

    def __init__(self, given: Value, line: int = 1) -> None:
        super().__init__(repr(given), line)
        self.given = given

    def value(self, values: Mapping[str, Any]) -> Value:
        return self.given


def _to_let(value: object) -> Expression:
    formula = to_expression(value)
    return Constant(given, formula.line) if isinstance(given := to_parameter(value), Spelt) else formula


def _to_regex(value: object) -> re.Pattern[str]:
    try:
        return re.compile(typed_text(value), re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        refuse(f"'{value}' is not a regular expression: {error}")
        return re.compile("")  # reading a run searches nothing


def _check_name(name: str) -> str:
    if not name.isidentifier():
        refuse(f"'{name}' is not a name: use letters, digits and _, and start with a letter")
    return name


def _split(value: object) -> object:
    if not isinstance(value, str):
        return [value] if isinstance(value, Value) else value
    words = [type(value)(word) for word in split_command(value)]
    for word in words:
        if isinstance(word, Sourced):
            word.line, word.typed = line_of(value), str(word)
    return words


def one_or_more(input_type: Any) -> BeforeValidator:
    """Let a single item stand for a list of one."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=input_type | list[input_type],
    )


def shorthand(key: str, input_type: Any) -> BeforeValidator:
    """Let anything but a mapping stand for the mapping `{key: it}`."""

    def expand(value: object) -> object:
        return value if isinstance(value, dict) and not is_unquoted_placeholder(value) else {key: value}

    return BeforeValidator(expand, json_schema_input_type=input_type)


def doc(description: str, default: Any = None) -> Any:
    """A field with the description that editors show. A default of `...` makes it required."""
    return Field(default, description=description)


def walk(value: object, kind: type[T]) -> Iterator[T]:
    """Every instance of `kind` inside models, lists and mappings."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, BaseModel | dict | list | tuple):
        fields = vars(value) if isinstance(value, BaseModel) else value
        for child in fields.values() if isinstance(fields, dict) else fields:
            yield from walk(child, kind)


def names_in(value: object) -> frozenset[str]:
    """Every name that the templates and formulas inside `value` read."""
    sources: list[Template | Expression] = [*walk(value, Template), *walk(value, Expression)]
    return frozenset().union(*(source.names for source in sources))


Text = Annotated[str, PlainValidator(typed_text), SCALAR_SCHEMA]
Name = Annotated[str, AfterValidator(_check_name)]
Scalar = Annotated[Value, PlainValidator(to_parameter), SCALAR_SCHEMA]
Filled = Annotated[Template, PlainValidator(to_template), SCALAR_SCHEMA, AS_TYPED]
Formula = Annotated[Expression, PlainValidator(to_expression), SCALAR_SCHEMA, AS_TYPED]
Let = Annotated[Expression, PlainValidator(_to_let), SCALAR_SCHEMA, AS_TYPED]
Regex = Annotated[
    re.Pattern[str], PlainValidator(_to_regex), SCALAR_SCHEMA, PlainSerializer(lambda regex: regex.pattern)
]
Seconds = Annotated[float, Field(gt=0, le=1e6)]
Texts = Annotated[list[Text], one_or_more(Text)]
Formulas = Annotated[list[Formula], one_or_more(Formula)]
Regexes = Annotated[list[Regex], one_or_more(Regex)]
Words = Annotated[list[Text], BeforeValidator(_split, json_schema_input_type=str | list[Text])]
Step = Annotated[
    list[Filled], Field(min_length=1), BeforeValidator(_split, json_schema_input_type=str | list[Text])
]


class StepList(Model):
    steps: Annotated[list[Step], Field(min_length=1)] = doc("Commands run in order.", ...)
    timeout: Seconds | None = doc("Seconds per step, in place of the target's `timeout`.")


def _to_steps(value: object) -> object:
    return value if isinstance(value, dict) and not is_unquoted_placeholder(value) else {"steps": [value]}


Steps = Annotated[StepList, BeforeValidator(_to_steps, json_schema_input_type=str | list[Text] | StepList)]
