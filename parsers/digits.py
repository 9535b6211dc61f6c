"""Plain numbers read straight from a block's bytes, many at a time.

Cells are aligned right in a matrix. Where their marks stand becomes a bit mask per cell, so that the
spelling is checked by integer arithmetic. Whatever fails the check is left to the caller.
"""

from typing import NamedTuple

import numpy as np

from profcollect.parsers.block import Block, bits
from profcollect.parsers.table import Column

_ZERO = ord("0")
_LONGEST = 19  # Digits that always fit in 64 bits.
_EXACT = 2**53  # Below this, digits over a power of ten round as parsing the text would.
_POWERS = 10 ** np.arange(_LONGEST + 1, dtype=np.uint64)
_EVERY_FOURTH = np.uint64(0x88888888)
_ONE = np.uint64(1)


class Decimals(NamedTuple):
    values: Column
    plain: Column
    """Which cells were read."""
    places: Column
    """Digits after the point, 0 where there is none."""
    grouped: Column


def _aligned(block: Block, starts: Column, ends: Column) -> tuple[Column, Column]:
    """A matrix in which digits are 0 to 9 and other bytes more, and the cells that fit in it."""
    lengths = ends - starts
    fits = (lengths > 0) & (lengths <= _LONGEST)
    longest = (lengths * fits).max(initial=0)
    return block.right_aligned(starts, ends, 8 if longest <= 8 else 16 if longest <= 16 else 32, _ZERO), fits


def _value(digits: Column) -> Column:
    """Each row of digits as one number, by joining neighbours into pairs, fours and eights."""
    pairs = digits.view("<u2") * np.uint16(10 << 8 | 1) >> np.uint16(8)
    fours = pairs.view("<u4") * np.uint32(100 << 16 | 1) >> np.uint32(16)
    eights = fours.view("<u8") * np.uint64(10_000 << 32 | 1) >> np.uint64(32)
    value: Column = eights[:, 0]
    for lower in eights.T[1:]:
        value = value * _POWERS[8] + lower
    return value


def integers(block: Block, starts: Column, ends: Column) -> Column | None:
    """The cells exactly, if each is a run of digits that a signed 64-bit integer holds."""
    digits, fits = _aligned(block, starts, ends)
    if not fits.all() or digits.max(initial=0) > 9:
        return None
    values = _value(digits).view(np.int64)
    return values if values.min(initial=0) >= 0 else None


def decimals(block: Block, starts: Column, ends: Column, point: str, group: str) -> Decimals:
    """The cells spelt like `1234`, `1234.5` or `1,234.5`, with these two marks."""
    digits, plain = _aligned(block, starts, ends)
    lengths = (ends - starts).view(np.uint64)
    is_digit = digits <= 9
    if is_digit.all():
        return Decimals(_value(digits).astype(float), plain, np.zeros(len(plain), np.uint8), plain & False)

    # Bit k stands for the k-th byte from the cell's end.
    points, groups = (bits(digits == ord(mark) ^ _ZERO, from_end=True) for mark in (point, group))
    marks, pointed, grouped = points | groups, points != 0, groups != 0
    first = _ONE << (lengths - _ONE)
    plain &= (bits(~is_digit, from_end=True) == marks) & (marks & (first | _ONE) == 0)
    plain &= points & (points - _ONE) == 0
    places = np.bitwise_count(points - pointed) * plain
    digits *= is_digit.view(np.uint8)

    # A mark now counts as a digit 0, which is taken out again.
    scale = _POWERS.take(places)
    whole, fraction = np.divmod(_value(digits), _POWERS.take(places + pointed))
    if grouped.any():
        in_threes = groups == (_EVERY_FOURTH << (places + pointed)) & (first + first - _ONE)
        plain &= ~grouped | (in_threes & (block.bytes.take(starts) != _ZERO))
        rest, weight = whole * grouped, 1
        while (rest := rest // _POWERS[4]).any():
            whole -= rest * np.uint64(9000 * weight)
            weight *= 1000
    mantissa = whole * scale + fraction
    # Zeros after the point are common, and need no digits of the float.
    exact = fraction == 0
    values = np.where(exact, whole.view(np.int64), mantissa.view(np.int64) / scale.view(np.int64))
    return Decimals(values, plain & (exact | (mantissa < _EXACT)), places, grouped)
