"""Many lines of CSV as one array of bytes, cut into cells and numbers without a Python object for each."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from profcollect.parsers.table import Column

QUOTE = ord('"')
_NEWLINE = ord("\n")
_WORD = 8  # Bytes are compared and hashed this many at a time.
_REACH = 64  # Bytes searched at a time, one for each bit of a word.
_MASKED = 96  # Cells up to this long fit one masked window, and so make one batch.
_HASH_BITS = 16
_PIECE = 1 << 17  # Bytes whose flags leave the block in the processor's cache.
_ZERO = ord("0")
_LONGEST = 19  # Digits that always fit in 64 bits.
_EXACT = 2**53  # Below this, digits over a power of ten round as parsing the text would.
_POWERS = 10 ** np.arange(_LONGEST + 1, dtype=np.uint64)
_EVERY_FOURTH = np.uint64(0x88888888)
_ONE = np.uint64(1)


@lru_cache(maxsize=16)
def _last(width: int) -> Column:
    """Row `n` has all bits set in its last `n` bytes."""
    return np.ascontiguousarray(np.tri(width + 1, width, -1, dtype=np.uint8)[:, ::-1] * np.uint8(255))


@lru_cache(maxsize=64)
def _multipliers(count: int) -> Column:
    """Odd numbers with well mixed bits: the powers of 2^64 over the golden ratio."""
    return np.cumprod(np.full(count, 0x9E3779B97F4A7C15, dtype=np.uint64))


def bits(flags: Column, from_end: bool) -> Column:
    """Each row of 8, 16, 32 or 64 flags as one integer, whose lowest bit is the first flag or the last."""
    packed = np.packbits(flags, bitorder="big" if from_end else "little")
    return packed.view(f"{'>' if from_end else '<'}u{flags.shape[1] // 8}").astype(np.uint64)


def _newlines(data: Column) -> Column:
    """They are rare, so looking among eight packed flags at a time takes half as long."""
    pieces = range(0, len(data), _PIECE)
    packed = np.concatenate([np.packbits(data[at : at + _PIECE] == _NEWLINE) for at in pieces])
    octets = np.flatnonzero(packed != 0)
    within = np.flatnonzero(np.unpackbits(packed[octets]).view(bool))
    places: Column = octets[within >> 3] << 3 | within & 7
    return places


def _unequal_rows(left: Column, right: Column) -> Column:
    """The rows in which two matrices differ, perhaps more than once each."""
    rows: Column = np.flatnonzero(left != right) // left.shape[1]
    return rows


class Block:
    """Lines of UTF-8, up to the last newline. Positions count bytes; ends are exclusive."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.bytes = np.frombuffer(data, dtype=np.uint8)
        self.ends = _newlines(self.bytes)
        self.starts = np.concatenate([[0], self.ends[:-1] + 1])

    def __len__(self) -> int:
        return len(self.ends)

    def line(self, row: int) -> str:
        return self.data[self.starts[row] : self.ends[row]].decode(errors="replace")

    def slices(self, starts: Column, ends: Column) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def texts(self, starts: Column, ends: Column) -> tuple[Column, list[str]]:
        """The cells at these places, as codes into a short list of texts."""
        rows, codes = self.distinct(starts, ends)
        return codes, [cell.decode(errors="replace") for cell in self.slices(starts[rows], ends[rows])]

    def windows(self, starts: Column, width: int) -> Column:
        """`width` bytes from each of these positions, with zeros beyond the block."""
        last = len(self.data) - width
        # Seen as unsigned, a position before the block is beyond it too.
        outside = np.flatnonzero(starts.view(np.uintp) > last) if last >= 0 else np.arange(len(starts))
        rows: Column
        if last < 0:
            rows = np.zeros((len(starts), width), dtype=np.uint8)
        else:
            # As one wide item per position, a window is copied in one step.
            items = np.ndarray(last + 1, f"V{width}", self.data, strides=(1,))
            inside = np.maximum(np.minimum(starts, last), 0) if len(outside) else starts
            rows = items[inside].view(np.uint8).reshape(-1, width)
        for row in outside.tolist():
            start = int(starts[row])
            piece = bytes(max(-start, 0)) + self.data[max(start, 0) : max(start + width, 0)]
            rows[row] = np.frombuffer(piece.ljust(width, b"\0")[:width], dtype=np.uint8)
        return rows

    def right_aligned(self, starts: Column, ends: Column, width: int, flip: int = 0) -> Column:
        """The last `width` bytes of each cell, each XORed with `flip`, after zeros where it is shorter."""
        rows = self.windows(ends - width, width)
        rows ^= flip
        rows &= _last(width).take(ends - starts, axis=0, mode="clip")
        return rows

    def marks(self, mark: int, count: int, starts: Column, ends: Column, last: bool = False) -> Column:
        """Where the first or last `count` marks in each range are, in ascending order.

        A range with too few has a position outside it.
        """
        step, origins, room = (-1, ends - 1, ends - starts) if last else (1, starts, ends - starts)

        def search(origins: Column) -> Column:
            return bits(self.windows(origins - last * (_REACH - 1), _REACH) == mark, from_end=last)

        found = np.empty((count, len(starts)), dtype=np.intp)
        hits, searched = search(origins), np.zeros(len(starts), dtype=np.intp)
        for places in found[::step]:
            while len(rows := np.flatnonzero((hits == 0) & (searched < room))):
                searched[rows] += _REACH
                hits[rows] = search(origins[rows] + step * searched[rows])
            below = hits - np.uint64(1)
            places[:] = origins + step * (searched + np.bitwise_count(below & ~hits))
            hits &= below
        return found

    def changes(self, starts: Column, ends: Column) -> Column:
        """Whether each cell differs from the one before it."""
        changed = np.ones(len(starts), dtype=bool)
        changed[1:] = np.diff(ends - starts) != 0
        for rows, words in self._words(starts, ends):
            changed[rows[_unequal_rows(words[1:], words[:-1]) + 1]] = True
        return changed

    def distinct(self, starts: Column, ends: Column) -> tuple[Column, Column]:
        """A few of the cells, in order, and for every cell the index among those of an equal one.

        A hash proposes the equal cell and the bytes confirm it, so a collision only costs a duplicate.
        """
        twins, lengths = np.arange(len(starts)), ends - starts
        slots = np.empty(1 << _HASH_BITS, dtype=np.int32)
        for rows, words in self._words(starts, ends):
            hashes = np.einsum("ij,j->i", words, _multipliers(words.shape[1]))
            hashes = (hashes ^ (hashes >> np.uint64(32))) * _multipliers(1) >> np.uint64(64 - _HASH_BITS)
            hashes, own = hashes.view(np.int64), np.arange(len(rows))
            slots[hashes[::-1]] = own[::-1]
            proposed = slots[hashes]
            wrong = _unequal_rows(words, words.take(proposed, axis=0))
            proposed[wrong] = wrong
            twins[rows] = rows[proposed]
        own = np.arange(len(starts))
        twins = np.where(lengths[twins] == lengths, twins, own)
        kept = np.zeros(len(starts), dtype=bool)
        kept[twins] = True
        return np.flatnonzero(kept), (np.cumsum(kept) - 1)[twins]

    def _words(self, starts: Column, ends: Column) -> Iterator[tuple[Column, Column]]:
        """The cells in batches of like length: their rows, and a matrix that holds all their bytes.

        A long one is covered by two windows, one at either end, which overlap so that nothing needs masking.
        """
        rows = np.arange(len(starts))
        while len(rows):
            lengths = ends - starts
            half = -(-int(lengths.max()) // (2 * _WORD)) * _WORD
            if half <= _MASKED // 2:
                yield rows, self.right_aligned(starts, ends, max(2 * half, _WORD)).view(np.uint64)
                return
            long = lengths >= half
            batch = slice(None) if long.all() else long
            both = np.column_stack([starts[batch], ends[batch] - half])
            yield rows[batch], self.windows(both.ravel(), half).view(np.uint64).reshape(len(both), -1)
            rest = np.flatnonzero(~long)
            rows, starts, ends = rows[rest], starts[rest], ends[rest]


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


def _number(digits: Column) -> Column:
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
    values = _number(digits).view(np.int64)
    return values if values.min(initial=0) >= 0 else None


def decimals(block: Block, starts: Column, ends: Column, point: str, group: str) -> Decimals:
    """The cells spelt like `1234`, `1234.5` or `1,234.5`, with these two marks.

    Cells are aligned right in a matrix. The positions of their marks become a bit mask per cell, so that
    the spelling is checked by integer arithmetic. Whatever fails the check is left to the caller.
    """
    digits, plain = _aligned(block, starts, ends)
    lengths = (ends - starts).view(np.uint64)
    is_digit = digits <= 9
    if is_digit.all():
        return Decimals(_number(digits).astype(float), plain, np.zeros(len(plain), np.uint8), plain & False)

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
    whole, fraction = np.divmod(_number(digits), _POWERS.take(places + pointed))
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
