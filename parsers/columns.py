"""Reads a long CSV table into columns, quickly.

Most of a row repeats an earlier row: the kernel's name, and the columns beside it. That middle part is
cut out whole and looked up, so it is parsed once, and only the columns at either end are split per row.
A block with anything unusual in it is read line by line instead.
"""

import math
import re
import unicodedata
from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count, pairwise, repeat
from typing import NamedTuple

import numpy as np

from profcollect.parsers.block import QUOTE, Block, decimals, integers
from profcollect.parsers.scan import Header, Scan, is_count, split
from profcollect.parsers.table import Column

_MAX_MIDDLES = 20_000  # Copies differ in size and speed, so there is no end to their distinct middles.
_RECENT_ROWS = 8
_TIMESTAMP = re.compile(
    r"(?P<whole>\d{1,3}(?P<group>\D)\d{2,3}(?:(?P=group)\d{2,3}){1,9}|\d{4,24})(?:[.,](?P<fraction>\d{1,9}))?",
    re.ASCII,
)
_Places = tuple[Column, Column]


@dataclass
class Plan:
    """What to keep of a table, by column position."""

    name: int
    anchor: int
    """A column that holds a number in every row, and in no other line."""
    varying: Collection[int]
    """Columns that differ from launch to launch. This decides only the speed."""
    numbers: Mapping[int, bool]
    """Columns to read as numbers, and whether they hold only integers."""
    groups: Mapping[str, Sequence[int]]
    """Columns to keep as text, in combinations of which few are distinct."""
    span: tuple[int, int] | None = None
    """Start and end timestamps, to subtract exactly."""
    long: bool = False
    """Whether a launch takes several rows. This too decides only the speed."""


@dataclass
class Columns:
    """What a `Plan` asked for. A group is a code for each row, and the cells that each code stands for."""

    size: int = 0
    numbers: dict[int, Column] = field(default_factory=dict)
    groups: dict[str, tuple[Column, list[tuple[str, ...]]]] = field(default_factory=dict)
    starts: Column | None = None
    elapsed: Column | None = None


class _Cut(NamedTuple):
    """Where a block's cells start and end. Up to the middle's end, a run of like rows has one entry."""

    cells: dict[int, _Places]
    middles: _Places
    runs: Column | slice
    """Each row's run."""


def read_columns(scan: Scan, header: Header, plan: Plan) -> Columns:
    """The rows up to the next table or the end of the file."""
    return _Reader(scan, header, plan).read()


def _joined(pieces: list[Column]) -> Column:
    whole = np.concatenate(pieces)
    pieces.clear()
    return whole


class _Reader:
    def __init__(self, scan: Scan, header: Header, plan: Plan) -> None:
        self.scan, self.header, self.plan = scan, header, plan
        self.width = len(header.names)
        varying = {*plan.varying, plan.anchor, *(plan.span or ())}
        self.left = max((at + 1 for at in varying if at < plan.name), default=0)
        self.right = min((at for at in varying if at > plan.name), default=self.width)
        self.size = 0
        self.numbers = {at: [np.zeros(0)] for at in plan.numbers}
        self.codes = {name: [np.zeros(0, np.int32)] for name in plan.groups}
        self.distinct: dict[str, dict[tuple[str, ...], int]] = {name: {} for name in plan.groups}
        self.starts, self.elapsed = [np.zeros(0)], [np.zeros(0)]
        self.rows: list[list[str]] = []
        self.middles: dict[bytes, int] = {}
        self.middle_cells: list[tuple[str, ...]] = []  # For groups that reach beyond the middle.
        # What is known of each middle, for the numbers and the groups that lie wholly within it.
        self.middle_numbers = {at: array("d") for at in plan.numbers if self.inside(at)}
        self.middle_codes = {name: array("i") for name, ats in plan.groups.items() if self.inside(*ats)}

    def inside(self, *columns: int) -> bool:
        return all(self.left <= at < self.right for at in columns)

    def read(self) -> Columns:
        scan, rows = self.scan, self.rows
        scan.recent.clear()
        for line in scan.lines.in_blocks(self.take_block):
            if cells := scan.row(line, self.header, self.is_row):
                rows.append(cells)
            elif scan.ends_table(line, self.header):
                break
        self.store_rows()
        return Columns(
            self.size,
            {at: _joined(pieces) for at, pieces in self.numbers.items()},
            {name: (_joined(self.codes[name]), list(seen)) for name, seen in self.distinct.items()},
            _joined(self.starts) if self.plan.span else None,
            _joined(self.elapsed) if self.plan.span else None,
        )

    def is_row(self, cells: list[str]) -> bool:
        return len(cells) == self.width and is_count(cells[self.plan.anchor]) and bool(cells[self.plan.name])

    def store_rows(self) -> None:
        if not self.rows:
            return
        cells = list(zip(*self.rows, strict=True))
        for at, values in self.numbers.items():
            values.append(self.convert(at, cells[at]))
        for name, codes in self.codes.items():
            codes.append(self.encode(name, [cells[at] for at in self.plan.groups[name]]))
        if self.plan.span:
            self.subtract(*(cells[at] for at in self.plan.span))
        self.size += len(self.rows)
        self.rows.clear()

    def take_block(self, block: Block) -> bool:
        """Read a block if every line of it is a row."""
        self.store_rows()
        cut = self.cut(block) if self.header.delimiter else None
        if cut is None:
            return False
        anchors = integers(block, *cut.cells[self.plan.anchor])
        if anchors is None and not decimals(block, *cut.cells[self.plan.anchor], ".", ",").plain.all():
            return False
        starts, ends = cut.middles
        rows, codes = block.distinct(starts, ends)
        middles = self.look_up(block.slices(starts[rows], ends[rows]))
        if middles is None:
            return False
        self.store_block(block, cut, middles[codes][cut.runs], anchors)
        self.scan.recent.extend(map(block.line, range(len(block))[-_RECENT_ROWS:]))
        return True

    def cut(self, block: Block) -> _Cut | None:
        """None if a line has too few cells, or a delimiter within quotes at either end."""
        mark, starts = ord(self.header.delimiter), block.starts
        right = [*block.marks(mark, self.width - self.right, starts, block.ends, last=True), block.ends]
        ends = right[0]
        if (ends <= starts).any():
            return None
        runs: Column | slice = slice(None)
        if self.plan.long:
            changed = block.changes(starts, ends)
            starts, ends, runs = starts[changed], ends[changed], np.cumsum(changed) - 1
        left = [starts - 1, *block.marks(mark, self.left, starts, ends)]
        if (left[-1] >= ends).any():
            return None
        cells = {}
        for at, (before, after) in (*enumerate(pairwise(left)), *enumerate(pairwise(right), self.right)):
            first = before + 1
            quoted, closed = block.bytes.take(first) == QUOTE, block.bytes.take(after - 1) == QUOTE
            if quoted.any() or closed.any():
                first += quoted
                if (quoted != (closed & (after > first))).any():
                    return None
                after = after - quoted
            cells[at] = (first, after)
        return _Cut(cells, (left[-1] + 1, ends), runs)

    def look_up(self, middles: list[bytes]) -> Column | None:
        """Each middle's index, after parsing the new ones; None if one of them is no part of a row."""
        if len(self.middles) > _MAX_MIDDLES:
            self.middles, self.middle_cells = {}, []
            self.middle_numbers = {at: array("d") for at in self.middle_numbers}
            self.middle_codes = {name: array("i") for name in self.middle_codes}
        codes = np.fromiter(map(self.middles.get, middles, repeat(-1)), np.intp, len(middles))
        new = np.flatnonzero(codes < 0).tolist()
        if not new:
            return codes
        width, delimiter = self.right - self.left, self.header.delimiter
        fresh = {}
        for middle in dict.fromkeys([middles[row] for row in new]):
            text = middle.decode(errors="replace")
            cells = split(text, delimiter) if self.right < self.width else self.header.split(text, width)
            if cells is None or len(cells) != width or not cells[self.plan.name - self.left]:
                return None
            fresh[middle] = cells
        self.middles.update(zip(fresh, count(len(self.middles))))
        if len(self.middle_codes) < len(self.codes):
            self.middle_cells += map(tuple, fresh.values())
        columns = dict(enumerate(zip(*fresh.values(), strict=True), self.left))
        for at, values in self.middle_numbers.items():
            values.frombytes(self.convert(at, columns[at]).tobytes())
        for name, group in self.middle_codes.items():
            group.frombytes(self.encode(name, [columns[at] for at in self.plan.groups[name]]).tobytes())
        codes[new] = [self.middles[middles[row]] for row in new]
        return codes

    def store_block(self, block: Block, cut: _Cut, middles: Column, anchors: Column | None) -> None:
        def per_row(at: int, values: Column) -> Column:
            return values[cut.runs] if at < self.left else values

        def column(at: int) -> list[str]:
            if at not in cut.cells:
                return [self.middle_cells[middle][at - self.left] for middle in middles.tolist()]
            codes, texts = block.texts(*cut.cells[at])
            return [texts[code] for code in per_row(at, codes).tolist()]

        self.size += len(block)
        for at, values in self.numbers.items():
            if at in self.middle_numbers:
                numbers = np.frombuffer(self.middle_numbers[at], dtype=float)[middles]
            elif at == self.plan.anchor and anchors is not None:
                numbers = per_row(at, anchors.astype(float))
            else:
                numbers, other = self.scan.numerals.cells(block, *cut.cells[at], self.plan.numbers[at])
                numbers = per_row(at, numbers)
                if other:
                    self.scan.unreadable(self.header.names[at], next(iter(other.values())))
            values.append(numbers)
        for name, codes in self.codes.items():
            if name in self.middle_codes:
                codes.append(np.frombuffer(self.middle_codes[name], dtype=np.int32)[middles])
            elif len(ats := self.plan.groups[name]) == 1:
                which, texts = block.texts(*cut.cells[ats[0]])
                codes.append(per_row(ats[0], self.encode(name, [texts])[which]))
            else:
                codes.append(self.encode(name, [column(at) for at in ats]))
        if self.plan.span:
            start, end = self.plan.span
            per_run = self.plan.long and min(start, end) < self.left
            if per_run or not self.store_spans(block, cut.cells[start], cut.cells[end]):
                self.subtract(column(start), column(end))

    def store_spans(self, block: Block, start: _Places, end: _Places) -> bool:
        """Keep the start, and end less start, if both are plain integers."""
        rows: Column | slice = slice(None)
        runs: Column | slice = slice(None)
        if self.plan.long:
            # A launch's rows repeat its timestamps, which need reading only once.
            changed = block.changes(np.minimum(start[0], end[0]), np.maximum(start[1], end[1]))
            rows, runs = np.flatnonzero(changed), np.cumsum(changed) - 1
        starts, ends = (integers(block, first[rows], last[rows]) for first, last in (start, end))
        if starts is None or ends is None:
            return False
        self.starts.append(starts.astype(float)[runs])
        self.elapsed.append((ends - starts).astype(float)[runs])
        return True

    def convert(self, at: int, cells: Sequence[str]) -> Column:
        return self.scan.numbers(cells, self.header.names[at], self.plan.numbers[at])

    def encode(self, group: str, columns: Sequence[Sequence[str]]) -> Column:
        seen = self.distinct[group]
        return np.array([seen.setdefault(key, len(seen)) for key in zip(*columns, strict=True)], np.int32)

    def subtract(self, starts: Sequence[str], ends: Sequence[str]) -> None:
        """Timestamps can exceed what a float holds exactly."""
        stamps = list(map(self.stamp, starts))
        self.starts.append(np.array(stamps, dtype=float))
        self.elapsed.append(np.array([float(self.stamp(b) - a) for a, b in zip(stamps, ends, strict=True)]))

    def stamp(self, cell: str) -> Decimal:
        text = unicodedata.normalize("NFKC", cell).strip()
        if exact := _TIMESTAMP.fullmatch(text):
            return Decimal(f"{re.sub('[^0-9]', '', exact['whole'])}.{exact['fraction'] or 0}")
        if "e" in text.lower():
            self.scan.unreadable("a timestamp, which a spreadsheet has rounded,", cell)
            return Decimal(math.nan)
        return Decimal(self.scan.number(cell, "a timestamp", whole=True))
