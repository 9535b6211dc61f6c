"""Finding the unit that a program prints with a number, and converting from it."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from profcollect.parsers.catalogue import CATALOGUE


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
