"""Parameter values: how they are read from text, compared and printed.

Commit hashes, versions and tile shapes can look like numbers; docs/spec.md has the table of which stay text.
A program gets a value as it was typed, unless the notation can only be a number, as 1e3, 2.0 and 3_000 are.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from profcollect.model import Value

# A program's arguments cannot hold a NUL, nor a stored run half of a surrogate pair.
UNUSABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")

_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_PREFIXED = re.compile(r"0x[0-9a-fA-F]{1,64}|0o[0-7]{1,64}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_LONGEST_NUMBER = 300
# Above this a whole float no longer stands for one integer, and 1e30 would print as digits nobody typed.
_LARGEST_EXACT_FLOAT = 2**53

# Git shortens a hash to seven characters, and nobody writes a number as 01e3 or 12e45.
_HASH = re.compile(r"(?=.{7})\d+e\d+|0\d+e\d+|\d{2,}e[2-9]\d+")
_LONG_NUMBER = re.compile(r"[1-9]\d*e(\d|1[0-5])")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(_\d{3})+")
# 1.50 and 0.10 are quantities far more often than they are versions.
_VERSION = re.compile(r"[1-9]\d*\.[1-4]0")
_PADDED = re.compile(r"[-+]?(\d*\.\d+0|\d\.0\d+)")


def read_scalar(text: str) -> Value:
    """A truth value, a number or text, as in YAML 1.2: `1e3` is a number and `no` is text.

    It also reads --set, CSV cells and file names, so that a value means the same everywhere.
    ruamel.yaml would turn `0b11`, `1_0.5` and dates into other values, and fail on an argument such as `-_`.
    """
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PREFIXED.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text


def plain(value: object) -> Value:
    """A built-in scalar, with whole floats as integers. Raises ValueError for anything else."""
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT else float(value)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # one of NumPy's scalars
        return plain(value.item())
    raise ValueError(f"expected a number, text, true or false, not {str(value)[:60]}")


def show(value: Value) -> str:
    """A value as it appears in a case's name."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


def show_params(params: Mapping[str, Value]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in params.items())


def show_case(target: str, params: Mapping[str, Value]) -> str:
    return f"{target} {show_params(params)}".rstrip()


class NumberAsTyped:
    """A number such as 0.50, which prints differently. Formulas get the number, and programs the text."""

    typed: str


class _Int(NumberAsTyped, int): ...


class _Float(NumberAsTyped, float): ...


def as_typed(value: Value) -> str:
    """A value as it appears in a command."""
    return value.typed if isinstance(value, NumberAsTyped) else show(value)


def has_leading_zero(text: str) -> bool:
    """`010` may mean ten, eight or the text itself."""
    return re.fullmatch(r"[-+]?0[0-9]+", text) is not None


def _is_shape(text: str) -> bool:
    """`128_256` names a tile; `1_500`, `16_000` and `32_768` are numbers."""
    sides = [int(side) for side in text.split("_")]
    return int(text).bit_count() > 1 and all(side and side % 16 == 0 for side in sides)


def parse_value(text: str) -> Value:
    """One value. Whether a NumberAsTyped is really a name depends on the others: see `names_as_text`."""
    scalar = text if has_leading_zero(text) else read_scalar(text)
    value = plain(scalar)
    if isinstance(value, bool | str) or show(value) == text:
        return value
    is_notation = isinstance(scalar, float) and (isinstance(value, int) or "e" in text.lower())
    is_grouped = _THOUSANDS.fullmatch(text) and not _is_shape(text)
    if is_grouped or text.startswith(("0x", "0o")) or (is_notation and not _HASH.fullmatch(text)):
        return value
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.typed = text
    return number


def names_as_text(values: Sequence[Value], *, in_formulas: bool = False) -> list[Value]:
    """One parameter's values, with hashes, versions and shapes as text. `in_formulas`: a formula reads it."""
    if not any(isinstance(value, NumberAsTyped) for value in values):
        return list(values)
    spellings = {as_typed(value): value for value in values}
    alike = Counter(spellings.values())
    has_text = any(
        isinstance(value, str) or (_HASH.fullmatch(text) and not _LONG_NUMBER.fullmatch(text))
        for text, value in spellings.items()
    )
    has_sizes = any(
        not isinstance(value, NumberAsTyped | str) and (value < 1e6 or value % 1000 == 0) for value in values
    )
    # Beside a padded quantity such as 1.05 or 1.50, the value 1.10 is a quantity too, and not a version.
    is_padded = any(_PADDED.fullmatch(text) and not _VERSION.fullmatch(text) for text in spellings)

    def decided(value: Value) -> Value:
        if not isinstance(value, NumberAsTyped):
            return value
        text = value.typed
        if _HASH.fullmatch(text):
            return (
                plain(value)
                if (in_formulas or has_sizes) and _LONG_NUMBER.fullmatch(text) and not has_text
                else text
            )
        if "_" in text:
            return plain(value) if in_formulas else text
        is_version = _VERSION.fullmatch(text) and not (in_formulas or is_padded)
        return text if is_version or alike[value] > 1 else value

    return [decided(value) for value in values]


def read_values(texts: Iterable[str], *, in_formulas: bool = False) -> list[Value]:
    """One parameter's values from a command line or a table's column."""
    return names_as_text([parse_value(text) for text in texts], in_formulas=in_formulas)


def read_value(text: str, *, in_formulas: bool = False) -> Value:
    return read_values([text], in_formulas=in_formulas)[0]
