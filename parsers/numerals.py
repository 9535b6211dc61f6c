"""Numbers in any locale's spelling, with the ambiguous ones decided once per file.

`0,28`, `1.420.832` and `1,345.89` can be read only one way, and each tells how the file spells numbers.
`65.536` can be read two ways, as can `8,9728` where digits may be grouped in fours. Each gets the
reading that the file so far suggests; if the whole file then says otherwise, it is read again with all
that is known.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from profcollect.parsers.block import Block, decimals
from profcollect.parsers.table import Column

MISSING = frozenset(
    {"", "n/a", "na", "#n/a", "nan", "-nan", "(!) nan", "(!) n/a", "none", "null", "-", "inf", "-inf"}
    | {"<overflow>", "<invalid>", "no data"}
)
_OTHER = {".": ",", ",": "."}
_SPACED = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009\u066c\ufffd]+(?=\d{2,4}(?!\d))")
_PLAIN = re.compile(r"[-+]?(?:\d+|(?=[.,]\d))(?:([.,])(\d*))?([eE][-+]?\d{1,3})?", re.ASCII)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)([.,])(\d*))?", re.ASCII)
_AMBIGUOUS_FOURS = re.compile(r"[-+]?[1-9]\d{0,3}(,)\d{4}", re.ASCII)
_FOURS = re.compile(r"[-+]?[1-9]\d{0,3}(,)(?:\d{4},)*\d{4}(?:(\.)(\d*))?", re.ASCII)
_FIXED_DECIMALS = 6  # ncu prints these with a dot in every locale; rocprof prints no fewer.
_MAX_DIGITS = 64
_FEW = 50  # Cells that are read faster one by one than in arrays.
_BATCH = 1 << 14  # Cells whose arrays stay in the processor's cache.


class Style(Enum):
    """How the profiler prints numbers in the current table, whatever a spreadsheet has made of them since."""

    PLAIN = auto()
    """No grouping, and a decimal point."""
    GROUPED = auto()
    """Grouped by the locale, as in ncu's output and nsys's columns."""
    MIXED = auto()
    """No grouping, and both marks can be decimal in one file, as in nsys's CSV under a German locale."""
    COUNTERS = auto()
    """No grouping, and never three decimals, so that `12.800` among rocprof's counters was edited."""


class AmbiguousNumberError(Exception):
    """A cell has two readings, and the file does not say which."""


class Numerals:
    def __init__(self, decimal: str | None = None) -> None:
        self.style = Style.PLAIN
        self.fractions: dict[float, str] = {}
        """The ambiguous counter cells that were taken for fractions, by value."""
        self._given = decimal
        self._evidence: tuple[frozenset[str], frozenset[str]] | None = None  # As of the last whole reading.
        self._unsettled = False
        self._guesses: set[tuple[str, Style, bool]] = set()
        self._regrouped = ""
        # The marks that some cell shows to be decimal, or to group digits.
        self._points: set[str] = set()
        self._groups: set[str] = set()
        self._likely_groups: set[str] = set()
        self._short_points: set[str] = set()  # With fewer decimals than a profiler prints.
        self._padded: set[str] = set()  # In a whole number, as in 1500.000.

    def needs_rereading(self) -> bool:
        """At the end of the file: whether a later number has changed how an earlier one should be read."""
        evidence = frozenset(self._points), frozenset(self._groups)
        if self._evidence is None:
            guessed_wrong = any(self._is_group(mark, style) != guess for mark, style, guess in self._guesses)
            needed = guessed_wrong or self._unsettled or bool(self._padded & self._groups)
        else:
            # Cells that were read in bulk tell nothing until an ambiguous cell has them read one by one.
            needed = evidence != self._evidence
        self._evidence = evidence
        return needed

    @property
    def regrouped(self) -> str:
        """A cell such as 2.500.000 that may have been 2.500000 until a German spreadsheet opened it."""
        return "" if "," in self._points or self._given == "," else self._regrouped

    def _is_group(self, mark: str, style: Style) -> bool | None:
        """Whether the mark groups digits; None where the file does not tell."""
        other = _OTHER[mark]
        if self._given:
            return mark != self._given
        if mark in self._groups or mark in self._points:
            return None if mark in self._groups and mark in self._points else mark in self._groups
        if other in self._groups or style is Style.MIXED:
            return False
        if other in self._points or mark in self._likely_groups:
            return True
        return None if style is Style.GROUPED or mark == "," else False

    def expect_groups(self, mark: str) -> None:
        """Take `mark` to group digits, unless a number in the file says otherwise."""
        self._likely_groups.add(mark)

    def refuse(self, cell: str) -> None:
        """Reject an ambiguous cell, but only on the second reading: the rest of the file may settle it."""
        if self._evidence is not None:
            raise AmbiguousNumberError(cell.strip())
        self._unsettled = True

    def read(self, cell: str, whole: bool = False) -> float | None:
        """The number; NaN for a cell that says it has none; None for other text.

        `whole` is for columns that can hold only integers.
        """
        text = cell.strip()
        if text.isdecimal() and len(text) <= _MAX_DIGITS:
            return float(text)
        if text.lower() in MISSING:
            return math.nan
        if len(text) > _MAX_DIGITS:
            return None
        if not text.isascii():
            text = unicodedata.normalize("NFKC", text)
        text = _SPACED.sub("", text.replace("\u2212", "-").replace("\u066b", "."))
        localised = self.style is Style.GROUPED
        if match := _AMBIGUOUS.fullmatch(text) or (_AMBIGUOUS_FOURS.fullmatch(text) if localised else None):
            return self._ambiguous_whole(text, match[1]) if whole else self._ambiguous(text, match[1], cell)
        if match := _PLAIN.fullmatch(text):
            if match[1]:
                self._note_point(match[1], match[2], whole)
            value = float(text.replace(",", "."))
            return value if math.isfinite(value) else math.nan
        if match := _GROUPED.fullmatch(text) or _FOURS.fullmatch(text):
            self._groups.add(match[1])
            if match[2]:
                self._note_point(match[2], match[3], whole)
            elif match[1] == "." and not whole and self.style is not Style.GROUPED:
                self._regrouped = self._regrouped or text
            return float(text.replace(match[1], "").replace(",", "."))
        return None

    def _note_point(self, mark: str, decimals: str, whole: bool) -> None:
        if mark == "," or self.style is not Style.GROUPED or len(decimals) != _FIXED_DECIMALS:
            self._points.add(mark)
        if mark == "," or len(decimals) < _FIXED_DECIMALS:
            self._short_points.add(mark)
        if whole and decimals == "000":
            self._padded.add(mark)

    def _ambiguous_whole(self, text: str, mark: str) -> float:
        """The mark groups digits, unless the file's writer gave whole numbers three decimals."""
        if text.endswith("000") and (mark == self._given or mark in self._padded):
            return float(text.replace(mark, "."))
        self._groups.add(mark)
        return float(text.replace(mark, ""))

    def _ambiguous(self, text: str, mark: str, cell: str) -> float:
        group = self._is_group(mark, self.style)
        if group is None:
            self.refuse(cell)
            group = mark == ","
        self._guesses.add((mark, self.style, group))
        value = float(text.replace(mark, "" if group else "."))
        if self.style is Style.COUNTERS and not (group or self._given or _OTHER[mark] in self._groups):
            # A spreadsheet that wrote this as a fraction would have shortened other cells, and this one too
            # if it ends in 0.
            if mark not in self._short_points or text.endswith("0"):
                self.refuse(cell)
            self.fractions[value] = cell
        return value

    def cells(
        self, block: Block, starts: Column, ends: Column, whole: bool = False
    ) -> tuple[Column, dict[int, str]]:
        """As `column`, for the cells at these places in a block."""
        values, plain = np.empty(len(starts)), np.empty(len(starts), dtype=bool)
        for at in range(0, len(starts), _BATCH):
            batch = slice(at, at + _BATCH)
            values[batch], plain[batch] = self._plain(block, starts[batch], ends[batch], whole)
        rows = np.flatnonzero(~plain)
        if not len(rows):
            return values, {}
        codes, texts = block.texts(starts[rows], ends[rows])
        numbers, other = self._each(texts, whole)
        values[rows] = numbers[codes]
        pairs = zip(rows.tolist(), codes.tolist(), strict=True) if other else ()
        return values, {row: other[code] for row, code in pairs if code in other}

    def _plain(self, block: Block, starts: Column, ends: Column, whole: bool) -> tuple[Column, Column]:
        """The values, and which cells they hold for: those that can tell nothing new about the marks."""
        known = self._given or next((mark for mark in ".," if mark in self._points - self._groups), None)
        point = known or "."
        group = _OTHER[point]
        values, plain, places, grouped = decimals(block, starts, ends, point, group)
        if self.style is Style.COUNTERS:
            plain &= (
                places != 3 if point in self._short_points else (places == 0) | (places >= _FIXED_DECIMALS)
            )
        if whole or not known:
            fixed = self.style is Style.GROUPED and point == "."
            plain &= (places == 0) | ((places == _FIXED_DECIMALS) & ~grouped & fixed)
        elif (places * plain).any():
            self._guesses.add((point, self.style, False))
        if whole or not self._is_group(group, self.style) or not (known or group in self._groups):
            plain &= ~grouped
        elif (grouped & plain).any():
            self._guesses.add((group, self.style, True))
        return values, plain

    def column(self, cells: Sequence[str], whole: bool = False) -> tuple[Column, dict[int, str]]:
        """The cells as numbers, and by position those that hold other text."""
        if len(cells) > _FEW:
            block = Block("\n".join([*cells, ""]).encode(errors="replace"))
            if len(block) == len(cells):
                return self.cells(block, block.starts, block.ends, whole)
        return self._each(cells, whole)

    def _each(self, cells: Sequence[str], whole: bool) -> tuple[Column, dict[int, str]]:
        known = {cell: self.read(cell, whole) for cell in dict.fromkeys(cells)}
        numbers = [known[cell] for cell in cells]
        other = {row: cells[row].strip() for row, number in enumerate(numbers) if number is None}
        return np.array(numbers, dtype=float), other
