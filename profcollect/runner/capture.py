"""Reading the numbers that a program prints."""

import json
import math
import re
import statistics
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from profcollect.runner.output import Watch
from profcollect.spec.outputs import NANOSECONDS, Capture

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
_SPELLINGS = NANOSECONDS | {
    f"{prefix}{word}{plural}": NANOSECONDS[f"{short}s"]
    for short, long in (("n", "nano"), ("u", "micro"), ("m", "milli"), ("", ""))
    for prefix, word in ((short, "sec"), (long, "second"))
    for plural in ("", "s")
}
_UNIT = re.compile(rf"( ?)({'|'.join(_SPELLINGS)})\b(?!=)")
_PART_AFTER = re.compile(r"[hms]\d|min ?\d")
_PART_BEFORE = re.compile(r"(?<![\w.])0*[1-9]\d*([hms]|min ?)$")
_JSON_LINE = re.compile(r"^[ \t]*(\{.*\})[ \t]*$", re.MULTILINE)
_TAKE: dict[str, Callable[[Sequence[float]], float]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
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


def _whole_number(match: re.Match[str]) -> tuple[int, int]:
    r"""The group's span, widened to the whole number: `([\d.]+)` must not take 9.5 from 9.5e-05."""
    text, (start, end) = match.string, match.span(1)
    if not re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d*)?", match[1]):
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


class _Found:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.values = array("d")
        self.fault: str | None = None
        self.doubt: str | None = None

    def add(self, text: str) -> None:
        try:
            if len(self.values) >= MAX_MATCHES:
                raise ValueError(f"more than {MAX_MATCHES:,} matches")
            self.values.append(read_number(text, self.capture.unit))
        except ValueError as error:
            self.fault = self.fault or str(error)

    def on_match(self, match: re.Match[str]) -> None:
        if match[1] is not None:
            start, end = _whole_number(match)
            self.add(match.string[start:end])
            if self.capture.unit in NANOSECONDS:
                self._check_unit(match.string, start, end)

    def _check_unit(self, text: str, start: int, end: int) -> None:
        """A program may choose its unit by the size of the time, unnoticed by a regex for digits."""
        printed = _UNIT.match(text, end)
        if _PART_AFTER.match(text, end) or _PART_BEFORE.search(text[max(start - 20, 0) : start]):
            self.fault = (
                self.fault or f"{text[start:end]} is part of a time in several units; print it in one"
            )
        elif printed and _SPELLINGS[printed[2]] != self.capture.scale:
            cause = f"'{text[start : printed.end()]}' is printed, and `unit` is {self.capture.unit}"
            if printed[1]:  # after a space, it may be the label of the next figure
                self.doubt = self.doubt or cause
            else:
                self.fault = self.fault or cause

    def on_json(self, line: Any) -> None:
        key = self.capture.key or ""
        for part in [key] if key in line else key.split("."):
            line = line.get(part) if isinstance(line, dict) else None
        for value in line if isinstance(line, list) else () if line is None else [line]:
            self.add(str(value))


class Captured:
    """Watches one pass for a target's captures."""

    def __init__(self, captures: Mapping[str, Capture]) -> None:
        self._found = {name: _Found(capture) for name, capture in captures.items()}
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
        """The match furthest from zero, which is what a bound must hold for."""
        found = self._found.get(name)
        if not (found and found.values):
            return None
        capture = found.capture
        values = [_TAKE[capture.take](found.values)] if capture.take else found.values
        return math.nan if any(map(math.isnan, values)) else max(values, key=abs)

    def read(self, name: str, warnings: list[str]) -> tuple[float, str] | None:
        """The value in base units and its source, or None if nothing matched. Raises ValueError."""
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
        if found.doubt:
            warnings.append(f"the capture of {name}: {re.sub(_DIGITS, '...', found.doubt)}")
        source = f"the program's output, by {describe(capture)}"
        if len(values) > 1:
            source += f" ({capture.take or 'median'} of {len(values)})"
            if not capture.take and min(values) != max(values):
                warnings.append(
                    f"the capture of {name} matched several values, so their median counts; "
                    "choose with `take`"
                )
        value = _TAKE[capture.take or "median"](values) * capture.scale
        if abs(value) > _LARGEST:
            raise ValueError(f"{value:g} is too large to be a measurement")
        return value, source


def describe(capture: Capture) -> str:
    return f"the regex '{capture.regex.pattern}'" if capture.regex else f"the JSON key '{capture.key}'"
