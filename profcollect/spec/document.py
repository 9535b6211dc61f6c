"""From YAML text to validated models. Each value remembers its line, for the messages about mistakes."""

import math
import re
import typing
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, create_model
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionStartEvent, Event
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from profcollect.errors import LineError, Problem
from profcollect.spec.limits import budget, is_stored
from profcollect.spec.values import UNUSABLE_CHARACTER, read_scalar
from profcollect.text import suggest

_LEAST_SIZE = 4  # the characters that even the shortest value counts as, since each takes memory
QUOTE_HINT = "YAML reads an unquoted {name} as a mapping: put the whole value in quotes"

NO_BREAK_SPACE = "\xa0"
SPACE_HINT = "a no-break space, as in text copied from a web page, is not a space to YAML: type it again"

KeyPath = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

# Words that people bring from other tools, too far from ours for a spelling match.
_SYNONYMS = {
    "pattern": ("regex", "include"),
    "patterns": ("include",),
    "cmd": ("command",),
    "run": ("command",),
    "params": ("grid",),
    "parameters": ("grid",),
    "matrix": ("grid",),
    "runs": ("repeats",),
    "start": ("from",),
    "stop": ("to",),
    "end": ("to",),
    "environment": ("env",),
}
_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class YamlScalar:
    """A scalar with its line and its text as typed: `1.10` is a number, and still `1.10` in a command."""

    line: int
    typed: str
    is_quoted = False


class YamlText(YamlScalar, str): ...


class _Int(YamlScalar, int): ...


class _Float(YamlScalar, float): ...


@dataclass
class Document:
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)
    """The top-level keys of a stored spec that are too large to read."""

    def existing(self, path: KeyPath) -> KeyPath:
        """The parts of `path` that are in the file. Expanding a shorthand adds parts that are not."""
        found: KeyPath = ()
        for part in path:
            if (*found, part) in self.lines:
                found = (*found, part)
        return found

    def line(self, path: KeyPath) -> int:
        return self.lines.get(self.existing(path), 1)


def read_document(text: str) -> Document:
    """Raises LineError where the text is not YAML or is over a limit."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _LimitedComposer
    try:
        with warnings.catch_warnings(action="ignore"):  # YAML allows an anchor's name to be used again
            root = yaml.compose(text)
    except MarkedYAMLError as error:
        raise _explain(error, text) from None
    except LineError:
        raise
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise LineError(line, f"not valid YAML: {str(error).partition(chr(10))[0]}") from None
    document = Document()
    if root is not None:
        if is_stored() and isinstance(root, MappingNode):
            _drop_oversized_keys(root, document)
        _size(root, {}, 0)
        try:
            document.data = _build(root, (), document)
        except RecursionError:
            raise LineError(1, "mappings are merged into each other too deeply") from None
    return document


class _LimitedComposer(Composer):
    """Stops at the limits while it reads, before it recurses too deeply or fills the memory."""

    _level = _nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, limits = self.parser.peek_event(), budget.limits
        self._level, self._nodes = self._level + 1, self._nodes + 1
        if self._level > limits.depth and isinstance(event, CollectionStartEvent):
            raise LineError(_line(event), f"nested more than {limits.depth} levels deep")
        if self._nodes > (most := limits.expanded // _LEAST_SIZE):
            raise LineError(_line(event), f"more than {most:,} values")
        node = super().compose_node(parent, index)
        self._level -= 1
        return node


def _drop_oversized_keys(root: MappingNode, document: Document) -> None:
    """Keep the smallest top-level keys that fit the limits together, so that a stored run still opens."""
    sizes: dict[int, int] = {}
    room = budget.limits.expanded - _LEAST_SIZE

    def size(pair: tuple[Node, Node]) -> float:
        try:
            return sum(_size(node, sizes, 1) for node in pair)
        except LineError:
            return math.inf

    for key, child in sorted(root.value, key=size):
        if (needed := size((key, child))) <= room:
            room -= int(needed)
        elif isinstance(key, ScalarNode) and key.value not in ("<<", "targets"):
            document.dropped.add(key.value)
            document.problems.append(Problem(_line(key), f"{key.value}: too large once aliases are expanded"))
    root.value = [
        (key, child)
        for key, child in root.value
        if not (isinstance(key, ScalarNode) and key.value in document.dropped)
    ]


def _size(node: Node, sizes: dict[int, int], depth: int) -> int:
    """The characters with aliases expanded, counted without expanding them."""
    deepest, most = budget.limits.depth, budget.limits.expanded
    if depth > deepest or sizes.get(id(node)) == 0:
        raise LineError(_line(node), f"aliases nest more than {deepest} levels deep, or contain themselves")
    if isinstance(node, ScalarNode):
        return max(len(node.value), _LEAST_SIZE)
    if id(node) not in sizes:
        children = (
            [part for pair in node.value for part in pair] if isinstance(node, MappingNode) else node.value
        )
        sizes[id(node)] = 0  # marks a node that is being counted, to notice one that holds itself
        sizes[id(node)] = _LEAST_SIZE + sum(_size(child, sizes, depth + 1) for child in children)
    if sizes[id(node)] > most:
        raise LineError(_line(node), f"more than {most:,} characters once aliases are expanded")
    return sizes[id(node)]


def _explain(error: MarkedYAMLError, text: str) -> LineError:
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    source = "".join(text.split("\n")[number : number + 1])
    message = f"not valid YAML: {error.problem}"
    if "\\t" in str(error.problem) or re.match(r" *\t", source):
        message = "YAML does not allow a tab here: use spaces"
    elif NO_BREAK_SPACE in "".join(text.split("\n")[max(number - 1, 0) : number + 1]):
        message = SPACE_HINT
    elif "escape" in str(error.problem):
        message += "; put a regex or a Windows path in single quotes"
    elif re.search(r"\{\w+\}", source):
        message += f"; {QUOTE_HINT}"
    elif "mapping values are not allowed" in message:
        message += "; check the indentation, and put a value that holds ': ' in quotes"
    elif error.context_mark and error.context_mark.line != number:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return LineError(number + 1, message)


def _line(node: Node | Event) -> int:
    return int(node.start_mark.line) + 1


def _build(node: Node, path: KeyPath, document: Document) -> Any:
    if len(path) > (deepest := budget.limits.depth):
        raise LineError(_line(node), f"aliases nest more than {deepest} levels deep")
    document.lines.setdefault(path, _line(node))
    if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
        document.problems.append(Problem(_line(node), f"the YAML tag {node.tag} means nothing in a spec"))
    if isinstance(node, ScalarNode):
        return _scalar(node)
    if isinstance(node, MappingNode):
        return _mapping(node, path, document)
    return [_build(child, (*path, index), document) for index, child in enumerate(node.value)]


def _mapping(node: MappingNode, path: KeyPath, document: Document) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, child in node.value:
        if not isinstance(key, ScalarNode):
            document.problems.append(Problem(_line(key), f"a key must be text; {QUOTE_HINT}"))
        elif key.value == "<<" and key.style is None:
            for base in [child] if isinstance(child, ScalarNode | MappingNode) else child.value:
                if not isinstance(base, MappingNode):
                    raise LineError(_line(key), "<< merges mappings only")
                merged = _mapping(base, path, document) | merged
        elif key.value in own:
            first = document.lines[*path, key.value]
            document.problems.append(
                Problem(_line(key), f"'{key.value}' is given twice, first on line {first}")
            )
        else:
            _check_characters(key)
            document.lines[*path, key.value] = _line(key)
            own[key.value] = _build(child, (*path, key.value), document)
    return merged | own


def _check_characters(node: ScalarNode) -> None:
    if found := UNUSABLE_CHARACTER.search(node.value):
        raise LineError(_line(node), f"text cannot hold the character {found[0]!a}")


def _scalar(node: ScalarNode) -> Any:
    tag = str(node.tag)
    _check_characters(node)
    if tag.endswith(":null"):
        return None
    value = node.value if node.style is not None or tag.endswith(":str") else read_scalar(node.value)
    if isinstance(value, bool):
        return value
    scalar: YamlScalar = {str: YamlText, int: _Int, float: _Float}[type(value)](value)
    scalar.line, scalar.typed, scalar.is_quoted = _line(node), node.value, bool(node.style)
    return scalar


def is_unquoted_placeholder(value: object) -> bool:
    """YAML reads an unquoted `{name}` as a mapping whose one key has no value."""
    return isinstance(value, dict) and len(value) == 1 and None in value.values()


def validate(
    model: type[M],
    data: dict[str, Any],
    path: KeyPath,
    document: Document,
    whole: type[BaseModel] | None = None,
) -> tuple[M, set[str]]:
    """A model of the valid keys, and the names of the invalid ones.

    Problems go to the document. Keeping the good keys lets later checks report their mistakes too.
    """
    broken: set[str] = set()
    while True:
        try:
            return model.model_validate({key: data[key] for key in data if key not in broken}), broken
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        document.problems.extend(_problem(error, whole or model, path, document) for error in errors)
        keys = {str(error["loc"][0]) for error in errors if error["loc"]} & data.keys()
        if keys <= broken:
            return model.model_construct(), set(data)
        broken |= keys


def validate_written(
    model: type[M], data: dict[str, Any], path: KeyPath, document: Document
) -> tuple[M, set[str]]:
    """`validate` for a model whose keys are independent. It starts faster, as unused keys are not built."""
    written = tuple(name for name, field in model.model_fields.items() if (field.alias or name) in data)
    part, broken = validate(_part_of(model, written), data, path, document, whole=model)
    values = {name: getattr(part, name) for name in part.model_fields_set}
    return model.model_construct().model_copy(update=values), broken


@cache
def _part_of(model: type[BaseModel], names: tuple[str, ...]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: (model.model_fields[name].annotation, model.model_fields[name]) for name in names
    }
    return create_model(model.__name__, __config__=model.model_config, **fields)


def _problem(error: ErrorDetails, model: type[BaseModel], path: KeyPath, document: Document) -> Problem:
    location, kind, given = error["loc"], error["type"], error["input"]
    place = document.existing((*path, *location))
    line = document.line(place)
    if kind == "extra_forbidden":
        place, message = place[:-1], _unknown_key(str(location[-1]), model, location[:-1])
    elif kind == "missing":
        message = f"`{location[-1]}` is missing"
    elif is_unquoted_placeholder(given) and kind.endswith("_type"):
        message = QUOTE_HINT
    elif kind == "value_error":
        message = str(error["ctx"]["error"])
    elif kind == "literal_error":
        choices = str(error["ctx"]["expected"]).replace(" or ", ", ").replace("'", "").split(", ")
        message = f"'{_short(given)}' is not a choice{suggest(_short(given), choices)}"
    elif kind in _EXPECTED:
        message = f"expected {_EXPECTED[kind]}, not {_short(given)}"
    elif kind == "too_short" and not given:
        message = "it is empty"
    else:
        message = error["msg"].replace("Input should be", "must be").replace(" after validation", "")
    keys = ".".join(str(part) for part in place if isinstance(part, str))
    return Problem(line, f"{keys}: {message}" if keys else message)


def _short(value: object) -> str:
    names: dict[type, str] = {dict: "a mapping", list: "a list", type(None): "nothing"}
    return names.get(type(value)) or str(value)[:60]


def _unknown_key(key: str, model: type[BaseModel], location: KeyPath) -> str:
    keys = [
        field.alias or name
        for owner in _models_at(model, location)
        for name, field in owner.model_fields.items()
    ]
    meant = next((word for word in _SYNONYMS.get(key, ()) if word in keys), key)
    return f"unknown key '{key}'{suggest(meant, keys)}"


def _models_at(model: type[BaseModel], location: KeyPath) -> list[type[BaseModel]]:
    """The models that may stand at `location`; its parts are fields, indexes, names and union tags."""
    models = [model]
    for part in location:
        inner = [
            found
            for owner in models
            for name, field in owner.model_fields.items()
            if part == (field.alias or name)
            for found in _models_in(field.annotation)
        ]
        extras = [owner.__annotations__.get("__pydantic_extra__") for owner in models]
        models = inner or [found for extra in extras for found in _models_in(extra)] or models
    return models


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
