"""Choosing cases by their parameters' values: `--set`, `--only` and a spec's `baseline`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from profcollect.errors import ProfcollectError
from profcollect.model import Value
from profcollect.spec.fields import names_in
from profcollect.spec.formulas import DEVICE_NAMES, FOLDER_NAMES, Constant, Expression, with_dependencies
from profcollect.spec.grid import CsvFile, Grid, Span, listed_rows, parameters_of
from profcollect.spec.keys import Target
from profcollect.spec.load import Spec
from profcollect.spec.values import (
    NumberAsTyped,
    as_typed,
    parse_value,
    read_value,
    read_values,
    show,
    show_case,
)
from profcollect.text import suggest


def split_pairs(flag: str, pairs: Iterable[str]) -> list[tuple[str, str]]:
    split = [pair.partition("=") for pair in pairs]
    for name, equals, text in split:
        if not (name.strip() and equals):
            raise ProfcollectError(f"{flag} {name}{equals}{text}: write it as NAME=VALUE")
    return [(name.strip(), text) for name, _, text in split]


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]


def _values(flag: str, name: str, text: str) -> list[str]:
    if _is_quoted(text):
        return [text]
    parts = [part.strip() for part in text.removeprefix("[").removesuffix("]").split(",")]
    if "" in parts:
        raise ProfcollectError(f"{flag} {name}={text}: a value is missing; write \"''\" for empty text")
    return parts


def _value(text: str, *, in_formulas: bool = False) -> Value:
    return text[1:-1] if _is_quoted(text) else read_value(text, in_formulas=in_formulas)


def _is_text(text: str) -> bool:
    """Whether it cannot be read as a number or a truth value."""
    return isinstance(parse_value(text), str)


def apply_settings(spec: Spec, pairs: Sequence[str]) -> dict[str, Value]:
    """Replace axes and `let` values in the spec's targets. Returns the built-in names that were set."""
    built_in: dict[str, Value] = {}
    errors: list[str] = []
    seen: set[str] = set()
    for name, text in split_pairs("--set", pairs):
        if name in seen:
            errors.append(f"--set {name} is given twice; list several values with commas")
        seen.add(name)
        known = [*DEVICE_NAMES, "python", "spec_dir"]
        if name in known:
            built_in[name] = _value(text)
        for key, target in spec.targets.items():
            placeholders = names_in([target.command, target.build, target.setup, target.env, target.cwd])
            free = placeholders.difference(known, FOLDER_NAMES, ["target"])
            if name in (*target.axes, *target.let, *free):
                spec.targets[key] = _set(target, name, text)
            known += [*target.axes, *target.let, *free]
        if name not in known and not any(spec.broken.values()):
            hint = "; use --repeats" if name == "repeats" else suggest(name, reversed(known))
            errors.append(f"--set {name}={text}: no axis, `let` or placeholder is called '{name}'{hint}")
    if errors:
        raise ProfcollectError("\n".join(errors))
    return built_in


def _set(target: Target, name: str, text: str) -> Target:
    in_formulas = name in target.formula_names
    if name in target.axes:
        parts = _values("--set", name, text)
        grids = [_replace(grid, name, parts, in_formulas=in_formulas) for grid in target.grid]
        return target.model_copy(update={"grid": grids})
    if "," in text and not any(_is_text(part.strip()) for part in text.split(",")):
        raise ProfcollectError(f"--set {name}={text}: only an axis takes a list; write \"'{text}'\" for text")
    try:
        formula = _as_formula(target, name, text) or Constant(_value(text, in_formulas=in_formulas))
    except ValueError as error:
        raise ProfcollectError(f"--set {name}: {error}") from None
    return target.model_copy(update={"let": target.let | {name: formula}})


def _as_formula(target: Target, name: str, text: str) -> Expression | None:
    """The text as a formula, where it replaces a numeric `let`: a program would read `2**20` as 2."""
    replaced = target.let.get(name)
    if replaced is None or _is_quoted(text) or not _is_text(text):
        return None
    looks_numeric = isinstance(replaced, Constant) and not _is_text(as_typed(replaced.given))  # such as 1.20
    if replaced.gives_text(target.let) and not looks_numeric:
        return None
    try:
        formula = Expression(text, replaced.line)
    except ValueError:
        if "^" in text:
            raise
        return None
    # 0-3 and 1/2 are as likely a range and a ratio, for the program to read.
    reads_parameters = formula.names and formula.names <= {*target.axes, *target.let}
    return formula if reads_parameters or "*" in text or "<<" in text else None


def _replace(grid: Grid, name: str, parts: list[str], *, in_formulas: bool) -> Grid:
    replaced: Grid = {}
    for key, axis in grid.items():
        if name not in parameters_of(key, axis):
            replaced[key] = axis
            continue
        rows = listed_rows(key, axis)
        # A value that the spec has, such as the text "1.10", stays what it is there.
        written = {
            as_typed(row[name]): row[name] for row in rows if isinstance(row[name], str | NumberAsTyped)
        }
        read = read_values(parts, in_formulas=in_formulas or isinstance(axis, Span))
        values = [
            written.get(part, part[1:-1] if _is_quoted(part) else value)
            for part, value in zip(parts, read, strict=True)
        ]
        odd = [part for part in parts if _is_text(part) and not _is_quoted(part)]
        has_text = any(isinstance(value, str) for value in written.values())
        if odd and (isinstance(axis, Span) or (rows and not has_text)):
            raise ProfcollectError(
                f"--set {name}: '{odd[0]}' is text and the axis has none; quote it if meant"
            )
        if rows and len(rows[0]) > 1:
            # In a zipped axis, a value of the spec's keeps its rows. A new one is paired with every row.
            kept = [row for value in values for row in rows if row[name] == value]
            if not all(any(row[name] == value for row in rows) for value in values):
                kept = [row | {name: value} for row in rows for value in values]
            replaced[key] = kept
            if isinstance(axis, CsvFile):
                replaced[key] = axis.with_columns(
                    {column: [row[column] for row in kept] for column in rows[0]}
                )
        else:
            replaced[name] = values
    return replaced


@dataclass
class CaseFilter:
    """The values to keep, by parameter. A case must match every parameter named."""

    wanted: dict[str, set[str]]

    def keeps(self, values: Mapping[str, Value]) -> bool:
        return all(name in values and show(values[name]) in kept for name, kept in self.wanted.items())


def known_values(cases: Iterable[Mapping[str, Value]]) -> dict[str, dict[str, Value]]:
    """Each parameter's values in order of first use, by their text."""
    known: dict[str, dict[str, Value]] = {}
    for values in cases:
        for name, value in values.items():
            known.setdefault(name, {})[show(value)] = value
    return known


def parse_filter(
    pairs: Sequence[str], known: Mapping[str, dict[str, Value]], flag: str = "--only"
) -> CaseFilter:
    """Resolve `--only` against the values that the cases have: names, lists and `first..last` ranges."""
    wanted: dict[str, set[str]] = {}
    errors: list[str] = []
    for name, text in split_pairs(flag, pairs):
        if name not in known:
            errors.append(f"{flag} {name}={text}: no parameter is called '{name}'{suggest(name, known)}")
            continue
        values = known[name]
        for part in _values(flag, name, text):
            matches = _matches(part, values)
            if not matches:
                errors.append(f"{flag} {name}={text}: no case has {name}={part}{suggest(part, values)}")
            wanted.setdefault(name, set()).update(matches)
    if errors:
        raise ProfcollectError("\n".join(errors))
    return CaseFilter(wanted)


def _matches(part: str, values: dict[str, Value]) -> list[str]:
    texts = {as_typed(value): text for text, value in values.items()} | {text: text for text in values}
    # 1e3 finds 1000, but 1.10 may be another version than 1.1.
    for text in (part, show(_value(part, in_formulas="." not in part))):
        if text in texts:
            return [texts[text]]
    first, dots, last = part.partition("..")
    if not dots:
        return []
    order = list(values)
    start, end = texts.get(first) if first else order[0], texts.get(last) if last else order[-1]
    low, high = parse_value(first or "-1e300"), parse_value(last or "1e300")
    # Versions and hashes have the order of the grid, whatever they are as numbers.
    has_names = any(
        isinstance(value, str) and isinstance(parse_value(value), NumberAsTyped) for value in values.values()
    )
    is_numeric = not (isinstance(low, str) or isinstance(high, str))
    if start is not None and end is not None and (has_names or not is_numeric):
        return order[order.index(start) : order.index(end) + 1]
    if isinstance(low, str) or isinstance(high, str):
        return []
    numbers = {text: parse_value(text) if has_names else value for text, value in values.items()}
    return [text for text, value in numbers.items() if not isinstance(value, str) and low <= value <= high]


class Point(NamedTuple):
    """What `Baselines` needs to know of a case."""

    id: str
    target: str
    params: Mapping[str, Value]
    runs: bool
    """False for a skipped target's case."""


_Index = dict[tuple[str, ...], dict[tuple[str, ...], list[Point]]]
"""Candidates by the names of the parameters that must agree, then by those parameters' values."""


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
            if isinstance(value, NumberAsTyped) and any(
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
        """The parameters that `baseline` pins: those it names, their inputs, and those zipped with them."""
        wanted = self._wanted(name)
        fixed = with_dependencies(wanted, self._targets[name].let)
        for grid in self._targets[name].grid:
            for key, axis in grid.items():
                names = parameters_of(key, axis)
                if len(names) > 1 and not wanted.keys().isdisjoint(names):
                    rows = listed_rows(key, axis)
                    rows = [row for row in rows if all(row[n] == wanted.get(n, row[n]) for n in names)]
                    fixed |= {partner for partner in names if len({row[partner] for row in rows}) == 1}
        return fixed
