"""Reading the numbers that a program prints, and converting the units that it prints with them."""

import json
import math
import re
import statistics
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.runner.execution import Watch
from profcollect.spec.keys import Capture


class Unit(NamedTuple):
    kind: str
    size: float


_TIME = "time"
_TIMES = {
    1e-3: "ps picoseconds?",
    1.0: "ns nsecs? nanos nanosecs? nanoseconds?",
    1e3: "[uμ]s [uμ]secs? micros microsecs? microseconds?",
    1e6: "ms msecs? millis millisecs? milliseconds?",
    1e9: "(?-i:s) secs? seconds?",
    6e10: "mins? minutes?",
    3.6e12: "(?-i:h) hrs? hours?",
}
_TIME_NAMES = {size: re.compile(names.replace(" ", "|"), re.IGNORECASE) for size, names in _TIMES.items()}
_PREFIXES = ("", "k", "m", "g", "t", "p")
_BINARY = {1024.0**power for power in range(1, len(_PREFIXES))}
_LONG_PREFIXES = ("", "kilo", "mega", "giga", "tera", "peta")
_PREFIXED = re.compile(
    rf"(?P<prefix>{'|'.join(_LONG_PREFIXES[1:])}|[kmgtp]?)(?P<binary>i?)"
    r"(?P<base>bytes?|bits?|b|flops?|ops?|hz)(?P<rate>/s(?:ec(?:ond)?)?|ps)?",
    re.IGNORECASE,
)
_ELECTRIC = re.compile(r"([umk]?)([WJ])")
_RATE = re.compile(r"(?P<prefix>[kKMGT]?)(?P<thing>[A-Za-z]+)/s(?:ec(?:ond)?)?")

_SPACE = r"[^\S\n]*"
_FIGURE = r"[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?"
_WORD = r"(?i:(?:nano|micro|milli)[- ](?=sec))?[^\W\d_]+(?:/[^\W\d_]+)?"
_IN_BRACKETS = rf"[(\[]{_SPACE}(?:in )?(?P<inside>{_WORD})(?:[,;][^)\]\n]{{0,40}})?{_SPACE}[)\]]"
# In `5 ± 0.1 us` and `4/5/6 us`, one unit serves all the numbers.
_AFTER = re.compile(
    rf"(?:{_SPACE}(?:±|\+/?-|/){_SPACE}{_FIGURE}){{0,4}}(?P<gap>{_SPACE})(?:{_IN_BRACKETS}"
    rf"|\"?[,;|]{_SPACE}\"?(?P<cell>{_WORD})(?=\"?{_SPACE}(?:[,;|\n]|$))"
    rf"|(?P<bare>{_WORD})(?!\w|-\w|\.\w\.))"
)
# What follows `ns` where it names the next figure: `ns=4`, `ns: 4`, or `s 128 d 64`.
_VALUE_OF_A_LABEL = re.compile(rf"{_SPACE}(?:=|:{_SPACE}{_FIGURE})|(?<= \w) \d+ [A-Za-z] \d+\b(?!\.)")
# As often the name of a size, a stride or a precision as a unit.
_ALSO_NAMES = ("s", "ns")
_NEXT_FIGURE = re.compile(rf"{_SPACE}{_FIGURE}{_SPACE}(?P<word>{_WORD})?(?P<labels>{_SPACE}{_FIGURE})?")
_LAST_WORD = re.compile(rf"\d{_SPACE}({_WORD}){_SPACE}$")
# As often a statistic, an ordinal, a height, a batch or a page size as a unit.
_ALSO_WORDS = ("min", "second", "h", "b", "ps")
_MORE_WORDS = re.compile(rf"{_SPACE}(?!per\b)[\w(]")
STATISTICS = re.compile(r"\b(?:max|avg|average|mean|median|best)", re.IGNORECASE)
# `time (us)`, `time_us`, `timeUs` and `time in us`; but not `items_per_s` or `items/s`.
_ENDS_A_NAME = re.compile(
    rf"(?:{_IN_BRACKETS}"
    rf"|(?:(?<![pP][eE][rR])[_ ]|^|(?<=[a-z])(?<!Per)(?=[A-Z][a-z]))(?P<bare>{_WORD}))[\"']?$"
)
_ENDS_IN_A_NUMBER = re.compile(rf"(?<![\w.]){_FIGURE}{_SPACE}$")
# Right after any other word, `(s)` is a plural, and `_s` a variant such as `yolo_s`.
_NAMES_A_TIME = re.compile(
    r"(?:time|duration|elapsed|latency|wall|real|total|mean|avg|average|median|min|max|dev|\bt|_t|\W)$",
    re.IGNORECASE,
)
_BEFORE_A_VALUE = ' \t:="'
_LONGEST_LABEL = 60


@lru_cache(maxsize=1024)
def _unit(word: str) -> Unit | None:
    for size, names in _TIME_NAMES.items():
        if names.fullmatch(word.replace("-", "").replace(" ", "")):
            return Unit(_TIME, size)
    if found := _PREFIXED.fullmatch(word):
        prefix, base = found["prefix"].lower(), found["base"].lower()
        power = _PREFIXES.index(prefix[:1])
        is_bits = base.startswith("bit") or (found["base"] == "b" and found["prefix"].isupper())
        kind = "bits" if is_bits else "bytes" if base.startswith("b") else base.removesuffix("s")
        # GFLOPs may be a count or a rate, so only their prefixes are compared.
        is_rate = found["rate"] or kind in ("flop", "op")
        return Unit(f"{kind}/s" if is_rate else kind, (1024.0 if found["binary"] else 1000.0) ** power)
    if found := _ELECTRIC.fullmatch(word):
        return Unit(found[2], {"u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3}[found[1]])
    if found := _RATE.fullmatch(word):
        return Unit(f"{found['thing'].lower()}/s", 1000.0 ** _PREFIXES.index(found["prefix"].lower()))
    return _unit(word.partition("/")[0]) if _is_time_per_something(word) else None


def _is_time_per_something(word: str) -> bool:
    """`us/step` is one, and neither `min/max` nor `s/w`."""
    time, _, thing = word.partition("/")
    is_time = any(names.fullmatch(time) for names in _TIME_NAMES.values())
    return is_time and len(thing) > 1 and time.lower() not in _ALSO_WORDS


def line_around(text: str, start: int, end: int) -> str:
    before = text[max(start - _LONGEST_LABEL, 0) : start].rpartition("\n")[2]
    return before + text[start : end + _LONGEST_LABEL].partition("\n")[0]


def _units_follow_numbers(text: str, start: int, following: re.Match[str]) -> bool:
    """Whether a figure next to this one has its unit or its name behind it, as in `5 ns 4 ns 1000`."""
    earlier = _LAST_WORD.search(text[max(start - _LONGEST_LABEL, 0) : start])
    word = following["word"]
    return bool((earlier and _unit(earlier[1])) or (word and (_unit(word) or not following["labels"])))


def expected_unit(metric: str, declared: str | None) -> str | None:
    """The spec's `unit`, or else the one that the metric's name stands for."""
    if declared or metric in CATALOGUE:
        return declared or CATALOGUE[metric].unit
    return metric[-2:] if metric.endswith(("_ns", "_us", "_ms")) else None


class Converter:
    """For one capture. Its methods find a printed unit that bears on it, or None, and raise ValueError."""

    def __init__(self, expected: str | None, scale: float) -> None:
        """`scale` takes a number in the expected unit to the stored one."""
        self._name, self._scale = expected, scale
        self._expected = _unit(expected) if expected else None

    @property
    def is_time(self) -> bool:
        return self._expected is not None and self._expected.kind == _TIME

    def stored(self, number: float, printed: str | None) -> float:
        unit = _unit(printed) if printed else None
        if unit is None or self._expected is None:
            return number * self._scale
        # Many programs, and Linux, print kB for 1024 bytes. A spec that says KiB knows so.
        power = round(math.log10(unit.size) / 3)
        is_binary = self._expected.size in _BINARY and unit.size not in _BINARY
        return number * ((1024.0**power if is_binary else unit.size) * self._scale / self._expected.size)

    def bearing(self, word: str | None, *, certain: bool = False) -> str | None:
        """`word`, if it is a unit of the expected kind. `certain` says that it can be nothing else."""
        unit, expected = _unit(word) if word else None, self._expected
        if unit is None or expected is None:
            return None
        if unit.kind == expected.kind:
            return word
        kinds = {unit.kind.removesuffix("/s"), expected.kind.removesuffix("/s")}
        if kinds == {"bits", "bytes"}:
            raise ValueError(
                f"'{word}' is printed and {self._name} expected, and b may mean bits or bytes; "
                f"give the capture `unit: {word}`, under a name of your own"
            )
        if certain and self.is_time != (unit.kind == _TIME) and "/s" in unit.kind + expected.kind:
            raise ValueError(f"'{word}' is printed, which cannot be converted to {self._name}")
        return None

    def around(self, text: str, start: int, end: int, matched: int) -> str | None:
        """The unit of the number from `start` to `end`, in a match that ends at `matched`."""
        if self._expected is None:
            return None
        found = _AFTER.match(text, end)
        return (found and self._after(found, start, matched)) or self._before(text, start)

    def _after(self, found: re.Match[str], start: int, matched: int) -> str | None:
        text, stop = found.string, found.end()
        word, is_bare = found["inside"] or found["cell"] or found["bare"], bool(found["bare"])
        if word.lower() == "min" and STATISTICS.search(line_around(text, start, stop)):
            return None
        if (is_bare and not found["gap"]) or matched == stop:  # attached, or the regex ends with it
            return self.bearing(word, certain=True)
        if is_bare and _VALUE_OF_A_LABEL.match(text, stop):
            return None
        has_more = _MORE_WORDS.match(text, stop)
        if word.lower() in _ALSO_WORDS and (has_more or not is_bare):
            return None
        if word.lower() in _ALSO_NAMES and self.bearing(word) and _unit(word) != self._expected:
            following = _NEXT_FIGURE.match(text, stop) if is_bare else None
            if (following and not _units_follow_numbers(text, start, following)) or found["cell"] == "s":
                if matched > stop or self._before(text, start):
                    return None
                raise ValueError(
                    f"in '{text[start:stop]}', '{word}' may be a unit or belong to what follows; "
                    "if it is a unit, end the regex with it, and if not, continue the regex past it"
                )
        return self.bearing(word, certain=is_bare and not has_more)

    def _before(self, text: str, start: int) -> str | None:
        """The unit that ends the label of a number which starts at `start`."""
        line = text[max(start - _LONGEST_LABEL, 0) : start].rpartition("\n")[2].rstrip()
        found = _ENDS_A_NAME.search(line)
        # In `3 (us) 5`, with no colon between, the unit is the earlier number's.
        if found and _ENDS_IN_A_NUMBER.search(line[: found.start()]):
            return None
        return self.in_name(line.rstrip(_BEFORE_A_VALUE))

    def in_name(self, name: str) -> str | None:
        """The unit that ends a label, a header or a JSON key."""
        found = _ENDS_A_NAME.search(name) if self._expected else None
        while found and not (found["inside"] or _unit(found["bare"])):  # `timeUs` is first found whole
            found = _ENDS_A_NAME.search(name, found.start() + 1)
        if not found or (word := found["inside"] or found["bare"]).lower() in _ALSO_WORDS:
            return None
        rest = name[: found.start()]
        is_no_unit = (
            found[0].startswith(("(s)", "[s]", "_s")) and word == "s" and not _NAMES_A_TIME.search(rest)
        )
        is_another_numbers = found["bare"] and _ENDS_IN_A_NUMBER.search(rest)  # as in `time after 10 s`
        return None if is_no_unit or is_another_numbers or found[0] in ("s", " s") else self.bearing(word)

    def in_record(self, record: Mapping[str, object], key: str) -> str | None:
        """The unit of one field of a JSON object or a row: in the field's name, or in a field beside it."""
        if self._expected is None:
            return None
        fields = {re.sub(r"[\W_]|s$", "", name.lower()): value for name, value in record.items()}
        names = (re.sub(r"[\W_]", "", key.lower()) + "unit", "timeunit", "unit")
        beside = (self.bearing(str(fields[name]).strip()) for name in names if name in fields)
        return self.in_name(key) or next(filter(None, beside), None)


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
            start, end = _whole_number(match)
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

    def read(self, name: str, *, is_bounded: bool = False) -> Figure | None:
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
