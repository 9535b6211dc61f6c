"""Reading the numbers that a program prints."""

import json
import math
import re
import statistics
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from profcollect.runner.printed_units import STATISTICS, Converter, expected_unit, line_around
from profcollect.spec.keys import Capture

MAX_MATCHES = 10_000_000
_LARGEST = 1e100  # far above any real figure, and safe to square

_DIGITS = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}|nan|inf(?:inity)?)", re.IGNORECASE | re.ASCII)
# A minus after a letter or a digit is a hyphen.
_NUMBER_IN_TEXT = re.compile(rf"(?:(?<![\w-])-)?{_DIGITS}", re.ASCII)
# With a decimal point or two commas, the commas can only separate thousands.
_GROUPED = re.compile(r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})")
_DOTTED = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")
_CONTINUED = re.compile(r"([,:'\u2019]\d+)+(\.\d+)?|[dD][-+]\d+")
_PRECEDED = re.compile(r"(?<![\w.])(\d+[,:'\u2019])+$|(?<![\w.])\d+\.\d*[dD][-+]?$")
_PART_AFTER = re.compile(r"[hms]\d|min ?\d")
_PART_BEFORE = re.compile(r"(?<![\w.])0*[1-9]\d*([hms]|min ?)$")
_SPACED_PARTS = re.compile(r"(?<![\w.=])(?:\d\d? h \d\d? min|\d\d? min \d\d?(?:\.\d+)? ?s(?:ec)?)\b")
_NUMBER_AND_UNIT = re.compile(r"(.*[\d.])\s*[(\[]?([^\W\d_]+(?:/[^\W\d_]+)?)[)\]]?")
_JSON_LINE = re.compile(r"^[ \t]*(\{.*\})[ \t]*$", re.MULTILINE)
_TAKE: dict[str, Callable[[Sequence[float]], float]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
    "largest": lambda values: max(values, key=abs),
    "sum": sum,
    "mean": statistics.fmean,
    "median": statistics.median,
}


def read_number(text: str, unit: str | None = None) -> float:
    """Raises ValueError with the cause."""
    bare = text.strip().rstrip(",;.").removesuffix(unit or "").strip()
    bare = re.sub(r"(?<=[\d.])[dD](?=[-+]\d+$)", "e", bare)  # Fortran's exponent
    if _GROUPED.fullmatch(bare):
        bare = bare.replace(",", "")
    if _NUMBER.fullmatch(bare):
        return float(bare)
    if re.fullmatch(r"[-+]?\d[\d.]*,\d+", bare):
        raise ValueError(
            f"'{text}' may have a decimal or a thousands comma; print it plainly, or set LC_ALL=C"
        )
    raise ValueError(f"'{text[:60]}' is not a number")


def whole_number(match: re.Match[str], group: int | str = 1) -> tuple[int, int]:
    r"""The group's span, widened to the whole number: `([\d.]+)` must not take 9.5 from 9.5e-05."""
    text, (start, end) = match.string, match.span(group)
    if not re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d*)?", match[group]):
        return start, end
    for number in _NUMBER_IN_TEXT.finditer(text, max(start - 40, 0), end + 40):
        if number.start() <= start and end <= number.end():
            # A dash that the regex spells out is the user's punctuation, and no sign.
            is_dash = number.start() == start - 1 >= match.start() and text[start - 1] == "-"
            start, end = start if is_dash else number.start(), number.end()
            break
    # Digits beyond a mark that the regex does not mention may belong to the number too.
    if end >= match.end() and (after := _CONTINUED.match(text, end, end + 40)):
        is_next_cell = (
            after[0][0] == "," and "." in text[start:end] and not _DOTTED.fullmatch(text[start:end])
        )
        end = end if is_next_cell else after.end()
    if start <= match.start() and (before := _PRECEDED.search(text[max(start - 40, 0) : start])):
        start -= len(before[0])
    return start, end


def read_quantity(text: str, converter: Converter, unit: str | None) -> tuple[float, str | None]:
    """A number, and the unit that is written with it. `unit` is the spec's. Raises ValueError."""
    number = _NUMBER_AND_UNIT.fullmatch(text.strip().rstrip(",;."))
    if number and (printed := converter.bearing(number[2], certain=True)):
        return read_number(number[1]), printed
    return read_number(text, unit), None


def _is_part_of_a_time(text: str, start: int, end: int) -> bool:
    """As in `1m5s` and `2 min 5 s`; but not in `avg 5 min 4 s`."""
    first = max(start - 20, 0)
    if _PART_AFTER.match(text, end) or _PART_BEFORE.search(text[first:start]):
        return True
    is_inside = any(
        time.start() <= start < time.end() for time in _SPACED_PARTS.finditer(text, first, end + 20)
    )
    return is_inside and not STATISTICS.search(line_around(text, start, end))


class _Found:
    def __init__(self, name: str, capture: Capture) -> None:
        self.capture = capture
        self.converter = Converter(expected_unit(name, capture.unit), capture.scale)
        self.values = array("d")
        """In the stored unit."""
        self.units: dict[str, None] = {}
        self.fault: str | None = None

    def _add(self, text: str, unit_nearby: Callable[[], str | None]) -> None:
        try:
            if len(self.values) >= MAX_MATCHES:
                raise ValueError(f"more than {MAX_MATCHES:,} matches")
            number, printed = read_quantity(text, self.converter, self.capture.unit)
            if printed := printed or unit_nearby():
                self.units[printed] = None
            self.values.append(self.converter.stored(number, printed))
        except ValueError as error:
            self.fault = self.fault or str(error)

    def on_match(self, match: re.Match[str]) -> None:
        if match[1] is not None:
            start, end = whole_number(match)
            self._add(match.string[start:end], lambda: self._unit_around(match, start, end))

    def _unit_around(self, match: re.Match[str], start: int, end: int) -> str | None:
        """A program may choose its unit by the size of the figure, unnoticed by a regex for digits."""
        text = match.string
        if self.converter.is_time and _is_part_of_a_time(text, start, end):
            raise ValueError(f"{text[start:end]} is part of a time in several units; print it in one")
        return self.converter.around(text, start, end, match.end())

    def on_json(self, line: dict[str, Any]) -> None:
        key = self.capture.key or ""
        *outer, last = [key] if key in line else key.split(".")
        records = [line]
        for part in outer:
            inner = records[0].get(part)
            records.insert(0, inner if isinstance(inner, dict) else {})
        if (found := records[0].get(last)) is None:
            return

        def unit_nearby() -> str | None:
            fields = zip(records, [last, *reversed(outer)], strict=True)
            return next(filter(None, starmap(self.converter.in_record, fields)), None)

        for value in found if isinstance(found, list) else [found]:
            self._add(str(value), unit_nearby)


class Watch(NamedTuple):
    regex: re.Pattern[str]
    on_match: Callable[[re.Match[str]], None]


class Figure(NamedTuple):
    value: float
    """In the stored unit."""
    source: str
    estimate: str = ""
    """Why it is only an estimate, if it is."""


class Captured:
    """Watches one pass for a target's captures."""

    def __init__(self, captures: Mapping[str, Capture]) -> None:
        self._found = {name: _Found(name, capture) for name, capture in captures.items()}
        self._from_json = [found for found in self._found.values() if found.capture.key is not None]
        self.watches = [Watch(f.capture.regex, f.on_match) for f in self._found.values() if f.capture.regex]
        if self._from_json:
            self.watches.append(Watch(_JSON_LINE, self._on_line))

    def _on_line(self, match: re.Match[str]) -> None:
        try:
            line = json.loads(match[1])
        except (ValueError, RecursionError):
            return  # other output in braces; a capture that finds nothing is reported
        for found in self._from_json:
            found.on_json(line)

    def worst(self, name: str) -> float | None:
        """The match furthest from zero, in the spec's unit, which is what a bound must hold for."""
        found = self._found.get(name)
        if not (found and found.values):
            return None
        capture = found.capture
        values = [_TAKE[capture.take](found.values)] if capture.take else found.values
        return math.nan if any(map(math.isnan, values)) else max(values, key=abs) / capture.scale

    def read(self, name: str, *, is_bounded: bool = False, ranks: int = 0) -> Figure | None:
        """None if nothing matched. `is_bounded` by `validate.max`, as an error is. Raises ValueError."""
        found = self._found[name]
        capture, values = found.capture, found.values
        if found.fault:
            raise ValueError(found.fault)
        if not values:
            return None
        if not all(map(math.isfinite, values)):
            raise ValueError(
                f"the program printed {next(value for value in values if not math.isfinite(value))}"
            )
        take = capture.take or ("largest" if is_bounded and not found.converter.is_time else "median")
        if not capture.take and found.converter.is_time and len(values) == ranks > 1:
            take = "max"  # each rank printed its own time
        source, estimate = f"the program's output, by {describe(capture)}", ""
        if found.units.keys() - {capture.unit}:
            source += f", printed in {' and '.join(found.units)}"
        if len(values) > 1:
            source += f" ({take} of {len(values)})"
        if take == "median" and not capture.take and min(values) != max(values):
            estimate = "the median of several different values that the program printed; choose with `take`"
        value = _TAKE[take](values)
        if abs(value) > _LARGEST:
            raise ValueError(f"{value:g} is too large to be a measurement")
        return Figure(value, source, estimate)


def describe(capture: Capture) -> str:
    return f"the regex '{capture.regex.pattern}'" if capture.regex else f"the JSON key '{capture.key}'"
