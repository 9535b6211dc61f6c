"""The types of value that a spec's keys take: text, formulas, templates, commands and search patterns."""

import re
import shlex
import string
from collections.abc import Collection, Iterator, Mapping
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

from profcollect.errors import UnknownValueError
from profcollect.model import Value
from profcollect.spec.document import QUOTE_HINT, YamlScalar, YamlText, is_unquoted_placeholder
from profcollect.spec.formulas import Constant, Expression, read_formula
from profcollect.spec.limits import refuse_if_new
from profcollect.spec.values import NumberAsTyped, as_typed, has_leading_zero, parse_value, plain, show

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
SCALAR_SCHEMA = WithJsonSchema({"type": ["string", "number", "boolean"]})
AS_TYPED = PlainSerializer(lambda source: source.text)

_BRACE_HINT = "write {{ and }} for a literal brace"
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|[012&]?>>?(&[12]|[\w./{].*)?|<")
# In a search pattern, `{name}` is a parameter and `{1,3}` is a repeat count.
# Escapes are matched too, so that `\{name}` and `\N{name}` keep their meaning.
_IN_PATTERN = re.compile(r"\\N\{[^{}]*\}|\\.|\{([^\W\d]\w*)\}", re.DOTALL)
_QUANTIFIER = re.compile(r"[*+?]|\{[\d,]+\}")
_PATTERN_KEYS = ("regex", "key", "include", "exclude", "nvtx")


class Template:
    """Text with `{name}` placeholders."""

    def __init__(self, text: str, line: int = 1) -> None:
        self.text, self.line = text, line
        try:
            parsed = list(string.Formatter().parse(text))
        except ValueError:
            raise ValueError(f"'{text}' has an unmatched brace; {_BRACE_HINT}") from None
        for _, name, form, conversion in parsed:
            if name is not None and (form or conversion or not name.isidentifier()):
                raise ValueError(
                    f"'{text}': a placeholder is one name, as in {{width}}; "
                    f"compute values under `let`, or {_BRACE_HINT}"
                )
        self._parts = [(literal, name) for literal, name, _, _ in parsed]
        self.names = frozenset(name for _, name in self._parts if name)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def __call__(self, values: Mapping[str, Any]) -> str:
        try:
            return "".join([text + as_typed(values[name]) if name else text for text, name in self._parts])
        except KeyError as error:
            raise UnknownValueError(self.line, f"'{self.text}': {error} has no value here") from None


def _split_command(text: str) -> list[str]:
    """Split as a shell would, and refuse what only a shell could carry out."""
    try:
        words = shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise ValueError(f"cannot split the command into arguments: {str(error).lower()}") from None
    unquoted = re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "q", text.replace("\\\n", " "))
    if re.search(r"\S *\n+[^-\s]", unquoted):
        refuse_if_new("these lines would be one command; use {steps: [...]}, or indent a line that goes on")
    if operator := next((word for word in unquoted.split() if _SHELL_OPERATOR.fullmatch(word)), None):
        refuse_if_new(
            f"no shell reads a command, so '{operator}' would be an argument; "
            "use {steps: [...]} or sh -c '...', or quote it if it is one"
        )
    if words and re.match(r"[A-Za-z_]\w*=", words[0]):
        refuse_if_new(f"no shell reads a command; set {words[0].partition('=')[0]} under `env`")
    return words


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def typed_text(value: object) -> str:
    """A scalar as it stands in the file, so that `1.10` does not become 1.1."""
    if isinstance(value, YamlScalar):
        return value.typed
    if isinstance(value, Value):
        return show(value)
    if is_unquoted_placeholder(value):
        raise ValueError(QUOTE_HINT)
    raise ValueError("expected text; write '' for none" if value is None else "expected text")


def line_of(value: object) -> int:
    return value.line if isinstance(value, YamlScalar) else 1


def located_text(value: object, line: int | None = None) -> str:
    """The value as typed, as a string that remembers the value's line or the one given."""
    text = YamlText(typed_text(value))
    text.line, text.typed = line or line_of(value), str(text)
    return text


def _to_template(value: object) -> Template:
    return Template(typed_text(value), line_of(value))


def _to_expression(value: object) -> Expression:
    if is_unquoted_placeholder(value):
        raise ValueError("a formula names parameters without braces")
    if isinstance(value, list | dict) or value is None:
        raise ValueError("expected a number or a formula")
    return read_formula(str(value) if isinstance(value, str) else show(_to_value(value)), line_of(value))


def _to_value(value: object) -> Value:
    if isinstance(value, YamlScalar) and isinstance(value, int) and has_leading_zero(value.typed):
        refuse_if_new(f"{value.typed} is ambiguous: write {int(value)} for the number, or quote it as text")
    if is_unquoted_placeholder(value):
        raise ValueError(QUOTE_HINT)
    if value is None:
        raise ValueError("a value is missing; write '' for empty text")
    return plain(value)


def to_parameter(value: object) -> Value:
    """A parameter's value, which remembers how a number was typed."""
    checked = _to_value(value)
    is_number = isinstance(value, YamlScalar) and not isinstance(value, str)
    return parse_value(typed_text(value)) if is_number else checked


def _to_let(value: object) -> Expression:
    formula, given = _to_expression(value), to_parameter(value)
    return Constant(given, formula.line) if isinstance(given, NumberAsTyped) else formula


def _to_regex(value: object) -> re.Pattern[str]:
    try:
        return re.compile(typed_text(value), re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        refuse_if_new(f"'{value}' is not a regular expression: {error}")
        return re.compile("")  # a stored run's patterns are never used


def _check_name(name: str) -> str:
    if not name.isidentifier():
        refuse_if_new(f"'{name}' is not a name: use letters, digits and _, and start with a letter")
    return name


def _split(value: object) -> object:
    if not isinstance(value, str):
        return [value] if isinstance(value, Value) else value
    return [located_text(word, line_of(value)) for word in _split_command(value)]


def one_or_more(input_type: Any) -> BeforeValidator:
    """Let a single item stand for a list of one."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=input_type | list[input_type],
    )


def shorthand(key: str, input_type: Any) -> BeforeValidator:
    """Let anything but a mapping stand for the mapping `{key: it}`."""

    def expand(value: object) -> object:
        is_mapping = isinstance(value, dict | BaseModel) and not is_unquoted_placeholder(value)
        return value if is_mapping else {key: value}

    return BeforeValidator(expand, json_schema_input_type=input_type)


def doc(description: str, default: Any = None, **options: Any) -> Any:
    """A field with the description that editors show. A default of `...` makes it required."""
    return Field(default, description=description, **options)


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
TemplateText = Annotated[Template, PlainValidator(_to_template), SCALAR_SCHEMA, AS_TYPED]
Formula = Annotated[Expression, PlainValidator(_to_expression), SCALAR_SCHEMA, AS_TYPED]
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
    list[TemplateText], Field(min_length=1), BeforeValidator(_split, json_schema_input_type=str | list[Text])
]


class StepList(Model):
    steps: Annotated[list[Step], Field(min_length=1)] = doc("Commands run in order.", ...)
    timeout: Seconds | None = doc("Seconds per step, in place of the target's `timeout`.")


def _to_steps(value: object) -> object:
    return value if isinstance(value, dict) and not is_unquoted_placeholder(value) else {"steps": [value]}


Steps = Annotated[StepList, BeforeValidator(_to_steps, json_schema_input_type=str | list[Text] | StepList)]


def pattern_placeholders(model: BaseModel) -> set[str]:
    """The names in braces in a model's search patterns, whether or not they are parameters."""
    terms: list[Any] = [getattr(model, field, None) for field in _PATTERN_KEYS]
    terms = [term for each in terms for term in (each if isinstance(each, list) else [each]) if term]
    texts = (getattr(term, "pattern", term) for term in terms)
    return {name for text in texts for name in _IN_PATTERN.findall(text) if name}


def fill_patterns(model: M, names: Collection[str], scope: Mapping[str, Any]) -> M:
    """The model with the values of `names` in its search patterns. Raises ValueError."""
    if not (used := pattern_placeholders(model).intersection(names)):
        return model
    try:
        values = {name: as_typed(scope[name]) for name in used}
    except KeyError as error:
        raise ValueError(f"a pattern needs {error}, which has no value here") from None
    fields = {field: getattr(model, field) for field in _PATTERN_KEYS if getattr(model, field, None)}
    return model.model_copy(update={field: _fill(term, values) for field, term in fields.items()})


def _fill(term: Any, values: Mapping[str, str]) -> Any:
    if isinstance(term, list):
        return [_fill(each, values) for each in term]
    if isinstance(term, str):
        return _IN_PATTERN.sub(lambda match: values.get(match[1], match[0]), term)

    def escaped(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        text = re.escape(values[match[1]])
        return f"(?:{text})" if _QUANTIFIER.match(match.string, match.end()) else text

    pattern = _IN_PATTERN.sub(escaped, term.pattern)
    try:
        return re.compile(pattern, term.flags)
    except (re.error, OverflowError) as error:
        raise ValueError(f"'{term.pattern}' becomes '{pattern}', which is no regex: {error}") from None
