"""Parameter values that look like numbers and may be names: commit hashes, versions and shapes.

A value never reaches a program in a spelling that could mean something else to it. Only notations that
are used for nothing but numbers, such as 1e3, 2.0, 0x10 and 3_000, are written out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from profcollect.model import Value
from profcollect.spec.values import plain, read_scalar, show

# Git shortens a hash to seven characters, and nobody writes a number as 01e3 or 12e45.
_HASH = re.compile(r"(?=.{7})\d+e\d+|0\d+e\d+|\d{2,}e[2-9]\d+")
_LONG_NUMBER = re.compile(r"[1-9]\d*e(\d|1[0-5])")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(_\d{3})+")
# 1.50 and 0.10 are quantities far more often than they are versions.
_VERSION = re.compile(r"[1-9]\d*\.[1-4]0")
_PADDED = re.compile(r"[-+]?(\d*\.\d+0|\d\.0\d+)")


class Spelt:
    """A number that was typed otherwise than it prints. Formulas get the number, and programs the text."""

    typed: str


class _Int(Spelt, int): ...


class _Float(Spelt, float): ...


def as_typed(value: Value) -> str:
    """A value as it appears in a command."""
    return value.typed if isinstance(value, Spelt) else show(value)


def has_leading_zero(text: str) -> bool:
    """`010` may mean ten, eight or the text itself."""
    return re.fullmatch(r"[-+]?0[0-9]+", text) is not None


def _is_shape(text: str) -> bool:
    """`128_256` names a tile; `1_500`, `16_000` and `32_768` are numbers."""
    sides = [int(side) for side in text.split("_")]
    return int(text).bit_count() > 1 and all(side and side % 16 == 0 for side in sides)


def spelt(text: str) -> Value:
    """A value on its own, before `settle` has set it beside its parameter's others."""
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


def settle(values: Sequence[Value], *, in_formulas: bool = False) -> list[Value]:
    """One parameter's values, with those that are names as text. `in_formulas` if any formula reads it."""
    if not any(isinstance(value, Spelt) for value in values):
        return list(values)
    spellings = {as_typed(value): value for value in values}
    alike = Counter(spellings.values())
    has_text = any(
        isinstance(value, str) or (_HASH.fullmatch(text) and not _LONG_NUMBER.fullmatch(text))
        for text, value in spellings.items()
    )
    has_sizes = any(
        not isinstance(value, Spelt | str) and (value < 1e6 or value % 1000 == 0) for value in values
    )
    # A program or a person that pads quantities pads them all: 1.05, 1.10, 1.50.
    is_padded = any(_PADDED.fullmatch(text) and not _VERSION.fullmatch(text) for text in spellings)

    def settled(value: Value) -> Value:
        if not isinstance(value, Spelt):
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

    return [settled(value) for value in values]


def read_values(texts: Iterable[str], *, in_formulas: bool = False) -> list[Value]:
    """One parameter's values from a command line or a table's column."""
    return settle([spelt(text) for text in texts], in_formulas=in_formulas)


def read_value(text: str, *, in_formulas: bool = False) -> Value:
    return read_values([text], in_formulas=in_formulas)[0]
