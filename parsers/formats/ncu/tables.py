"""Nsight Compute's CSV: the details and summary pages, the raw page, and the UI's exports."""

import re
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profcollect.parsers.block import QUOTE, Block, integers
from profcollect.parsers.formats.ncu.launches import (
    Launches,
    Stream,
    add_launches,
    check_unit,
    hint_at_grouping,
    put_text,
    range_name,
    shape_of,
    warn_of_text,
    without_instances,
)
from profcollect.parsers.names import process_id
from profcollect.parsers.numerals import Style
from profcollect.parsers.scan import Header, Scan, is_count, key_of, split_unit
from profcollect.parsers.table import Column, Label, Table
from profcollect.parsers.units import scaled, to_base

_NAMES = ("kernelname", "demangledname", "functionname", "mangledname")
_LAUNCH = ("processid", "hostname", *_NAMES, "blocksize", "gridsize", "device", "context", "stream")
_NOT_METRICS = {*_LAUNCH, "id", "processname", "kerneltime", "devicename", "cc", "time", "process"}
_HEAD = 16  # Bytes that hold a row's launch and process ids.
_RULE = b'","' * 4
_QUOTED = '","'
_PENDING_CELLS = 1 << 15
# A range is `domain:name` and six more fields; the name may hold colons itself.
_RANGE = re.compile(r'"([^":]*):([^"]*?)(?::[^":]*){6}"')


def is_long(header: Header) -> bool:
    named = header.has("metricname") and header.find(*_NAMES) is not None
    return named and header.find("metricvalue", "average") is not None


def is_wide(header: Header) -> bool:
    named = header.find(*_NAMES) is not None and not header.has("metricname")
    return named and header.has("id") and any("__" in name or "[" in name for name in header.names)


def is_transposed(header: Header) -> bool:
    return len(header.names) > 1 and key_of(header.names[0]) == "id" and all(map(is_count, header.names[1:]))


class _Labeller:
    """A launch's label from the columns that describe it."""

    def __init__(self, scan: Scan, header: Header) -> None:
        self.scan = scan
        self.capabilities: set[str] = set()
        keys = (_NAMES, ["gridsize"], ["blocksize"], ["devicename", "device"], ["cc"], ["processid"])
        self._columns = [header.find(*key) for key in keys]
        self._columns += [at for at, name in enumerate(header.names) if "_range:" in name.lower()]
        self._numbered = [
            header.names[at or 0].lower().startswith("id:") for at in self._columns[len(keys) :]
        ]
        stream = ("hostname", "processid", "context", "stream") if header.has("stream") else ()
        self._stream = [header.index[key] for key in stream if key in header.index]
        self._known: dict[tuple[str, ...], Label] = {}

    def __call__(self, cells: Sequence[str]) -> Label:
        key = tuple(["" if at is None else cells[at] for at in self._columns])
        if key not in self._known:
            name, grid, block, device, capability, process, *nvtx = key
            # A started range has its id before its domain.
            nvtx = [
                re.sub(r'"\d+:', '"', c) if has_id else c
                for c, has_id in zip(nvtx, self._numbered, strict=True)
            ]
            shapes = shape_of(self.scan, grid), shape_of(self.scan, block)
            self._known[key] = Label(
                name.strip(), *shapes, device or None, _ranges_of(*nvtx), process_id(process)
            )
            self.capabilities.update([capability] if capability else [])
        return self._known[key]

    def stream(self, cells: Sequence[str]) -> Stream:
        return tuple([cells[at].strip() for at in self._stream])


def _expect_grouping(scan: Scan, header: Header) -> None:
    """ncu groups digits and never prints three decimals, so `1,234` in a comma-separated file is 1234."""
    scan.numerals.style = Style.GROUPED
    if header.delimiter == ",":
        scan.numerals.expect_groups(",")


class _Described(NamedTuple):
    identity: tuple[str, ...]
    """Together with the ID, this identifies a launch."""
    label: Label
    stream: Stream


def read_long(scan: Scan, header: Header) -> None:
    _expect_grouping(scan, header)
    _LongReader(scan, header).read()


class _LongReader:
    """One row per launch and metric, or per kernel and metric in a summary."""

    def __init__(self, scan: Scan, header: Header) -> None:
        self.scan, self.header = scan, header
        index = header.index
        self.summary = not header.has("metricvalue")
        self.launches = Launches(scan, "summary" if self.summary else "details")
        self.label = _Labeller(scan, header)
        self.launches.capabilities = self.label.capabilities
        self.metric, self.unit = index["metricname"], index.get("metricunit")
        self.sections = [index[key] for key in ("sectionname", "bodyitemlabel") if key in index]
        keys = ("minimum", "maximum", "average") if self.summary else ("metricvalue",)
        self.values = [index.get(key, index[keys[-1]]) for key in keys]
        self.name = next(index[key] for key in _NAMES if key in index)
        self.anchor = header.find("id", "invocations", "processid")
        self.identity = [index[key] for key in (*_LAUNCH, "invocations") if key in index]
        self.needed = max(self.metric, self.unit or 0, *self.values, *self.identity, *self.sections) + 1
        self.needed = max(self.needed, (self.anchor or 0) + 1)
        self.known: dict[tuple[str, tuple[str, ...]], int] = {}
        # As ncu writes it, all that describes the launch comes before the section, metric, unit and value.
        self.lead = self.metric - len(self.sections)
        tail = [*self.sections, self.metric, self.unit, *self.values]
        self.regular = tail == list(range(self.lead, self.needed)) and not self.summary
        self.regular = self.regular and header.delimiter == "," and index.get("id") == 0
        self.regular = self.regular and max(self.identity) < self.lead
        self.described: dict[bytes, _Described | None] = {}
        self.slots: dict[bytes, int] = {}

    def read(self) -> None:
        self.scan.recent.clear()
        for line in self.scan.lines.in_blocks(self.take_block):
            if cells := self.scan.row(line, self.header, self.is_row):
                self.take(cells)
            elif self.scan.ends_table(line, self.header):
                break
        self.launches.finish()

    def take_block(self, block: Block) -> bool:
        """Read a block whose lines are all rows as ncu writes them, parsing each launch's prefix once."""
        if not self.regular:
            return False
        # Launch and process ids tell where a prefix should change; the comparison below makes sure.
        heads = block.windows(block.starts, _HEAD).view(np.uint64)
        firsts = np.ones(len(block), dtype=bool)
        firsts[1:] = (heads[1:, 0] != heads[:-1, 0]) | (heads[1:, 1] != heads[:-1, 1])
        prefixes = [self.prefix(line) for line in block.slices(block.starts[firsts], block.ends[firsts])]
        runs = np.cumsum(firsts) - 1
        tails = block.starts + np.array([size for size, _, _ in prefixes])[runs]
        if any(cells is None for _, _, cells in prefixes) or (tails > block.ends).any():
            return False
        if (block.changes(block.starts, tails) & ~firsts).any():
            return False
        # A rule's row has a section, but no metric, unit or value. Only a metric's row ends in a comma.
        trailing = block.bytes.take(block.ends - 1) == ord(",")
        full = np.flatnonzero(~trailing)
        (section_ends,) = block.marks(QUOTE, 1, tails[full], block.ends[full])
        rules = block.windows(section_ends, len(_RULE)).view(f"S{len(_RULE)}").ravel() == _RULE
        rows = np.delete(np.arange(len(block)), full[rules & (len(self.sections) == 1)])
        tails, line_ends = tails[rows], block.ends[rows] - trailing[rows]
        opening, closing = block.marks(QUOTE, 2, tails, line_ends, last=True)
        if not len(rows) or (opening < tails).any() or (closing + 1 != line_ends).any():
            return False
        # What lies between the prefix and the value: the section, the metric and the unit.
        samples, codes = block.distinct(tails, opening)
        keys = block.slices(tails[samples], opening[samples])
        slots = [self.slots.get(key, -1) for key in keys]
        for at in [at for at, slot in enumerate(slots) if slot < 0]:
            slots[at] = self.new_slot(keys[at], block.data[opening[samples[at]] + 1 : closing[samples[at]]])
            if slots[at] < 0:
                return False
        launches = np.array([self.launch(*prefix[1:]) for prefix in prefixes])
        self.launches.add_block(block, launches[runs[rows]], np.array(slots)[codes], opening + 1, closing)
        return True

    def prefix(self, line: bytes) -> tuple[int, str, _Described | None]:
        """The length of what describes a row's launch, its id, and the rest, which is parsed only once."""
        pieces = line.split(b'","', self.lead)
        number, size = pieces[0], len(line) - len(pieces[-1])
        if len(pieces) <= self.lead or not number.startswith(b'"') or not number[1:].isdigit():
            return 0, "", None
        rest = line[len(number) : size]
        if rest not in self.described:
            cells = self.header.split(f'"0{rest.decode(errors="replace")}"') or []
            whole = len(cells) == self.lead + 1 and cells[self.name]
            self.described[rest] = self.describe(cells) if whole else None
        return size, number[1:].decode(), self.described[rest]

    def new_slot(self, key: bytes, cell: bytes) -> int:
        if key not in self.slots:
            cells = key.decode(errors="replace").removesuffix('",').split(_QUOTED)
            closed = key.endswith(b'",') and key.count(b'"') == 2 * len(cells) - 1
            if len(cells) != len(self.sections) + 2 or not cells[-2] or not closed:
                return -1
            self.slots[key] = self.launches.slot(
                " ".join(cells[:-2]), cells[-2], cells[-1], cell.decode(errors="replace")
            )
        return self.slots[key]

    def is_row(self, cells: list[str]) -> bool:
        if len(cells) < self.needed or not cells[self.name]:
            return False
        return (
            is_count(cells[self.anchor])
            if self.anchor is not None
            else key_of(cells[self.metric]) != "metricname"
        )

    def describe(self, cells: list[str]) -> _Described:
        return _Described(
            tuple([cells[at].strip() for at in self.identity]), self.label(cells), self.label.stream(cells)
        )

    def launch(self, number: str, described: _Described | None) -> int:
        assert described is not None
        if (launch := self.known.get((number, described.identity))) is None:
            launch = self.known[number, described.identity] = self.launches.start(
                described.label, described.stream
            )
        return launch

    def take(self, cells: list[str]) -> None:
        number = cells[self.header.index["id"]].strip() if "id" in self.header.index else ""
        self.launches.current = self.launch(number, self.describe(cells))
        if self.summary and self.launches.current == len(self.launches.invocations):
            at = self.header.find("invocations")
            calls = 1 if at is None else self.scan.number(cells[at], "Invocations", whole=True)
            self.launches.invocations.append(calls)
        if cells[self.metric].strip():
            section = " ".join([cells[at] for at in self.sections])
            unit = "" if self.unit is None else cells[self.unit]
            add = self.launches.add_summary if self.summary else self.launches.add
            add(section, cells[self.metric], unit, *[cells[at] for at in self.values])


def read_wide(scan: Scan, header: Header) -> None:
    """One row per launch, with the units in a row of their own or in the header."""
    _expect_grouping(scan, header)
    width, anchor = len(header.names), header.index["id"]
    names, units = (list(column) for column in zip(*map(_name_and_unit, header.names), strict=True))
    skipped = {
        at for at, name in enumerate(names) if key_of(name) in _NOT_METRICS or "_range:" in name.lower()
    }
    label, cells = _Labeller(scan, header), _WideCells(scan, width, skipped)
    labels: list[Label] = []
    streams: list[Stream] = []
    has_units = any(units)
    scan.recent.clear()

    def take_block(block: Block) -> bool:
        rows = cells.add_block(block, anchor) if labels else None
        labels.extend(map(label, rows or ()))
        streams.extend(map(label.stream, rows or ()))
        return rows is not None

    for line in scan.lines.in_blocks(take_block):
        row = line[1:-1].split(_QUOTED)
        if len(row) != width or line[-1] != '"' or line.count('"') != 2 * width:
            row = scan.row(line, header, lambda row: len(row) == width) or []
        if row and is_count(row[anchor]) and label(row).kernel:
            if not labels:
                if not has_units and any(name.lower().startswith(("gpu__time", "dram__b")) for name in names):
                    raise scan.error("the raw page has lost its row of units, so it cannot be read")
                for name, unit, cell in zip(names, units, row, strict=True):
                    check_unit(scan, name, unit, cell)
                    hint_at_grouping(scan, unit, cell)
            labels.append(label(row))
            streams.append(label.stream(row))
            cells.add(row)
        elif row and not row[anchor].strip() and not labels and not has_units and any(row):
            units, has_units = row, True
        elif scan.ends_table(line, header):
            break
    table = Table.of(labels, "raw")
    values = cells.finish()
    for at, name in enumerate(names):
        if at not in skipped:
            if (factor := to_base(units[at])[0]) != 1:
                values[:, at] = scaled(values[:, at], factor)
            table.raw[name] = values[:, at]
    for (row_number, at), text in cells.texts.items():
        put_text(table, names[at], row_number, text)
    warn_of_text(scan, table)
    add_launches(scan.found, table, label.capabilities, streams)


def _name_and_unit(label: str) -> tuple[str, str]:
    """The UI can put a column's total after its unit, and gives one label to a rate and a percentage."""
    label = re.sub(r"(?<=\]) \([^()]*\)$", "", label)
    name, unit = split_unit(label) if label.endswith("]") else (label, "")
    return f"{name} [{to_base(unit)[1]}]" if name.lower() == "memory throughput" and unit else name, unit


def read_transposed(scan: Scan, header: Header) -> None:
    """The UI's export: one row per metric, one column per launch."""
    _expect_grouping(scan, header)
    width = len(header.names)
    rows = list(scan.rows(header, lambda row: len(row) == width and key_of(row[0]) != "id" and any(row)))
    described = Header([row[0] for row in rows], header.delimiter)
    if described.find(*_NAMES) is None:
        scan.headers -= 1  # Some other table with numbered columns.
        return
    label = _Labeller(scan, described)
    launches = Launches(scan, "ui")
    metrics = [(*_name_and_unit(row[0]), row) for row in rows if "_" in row[0] and ":" not in row[0][:10]]
    for at in range(1, width):
        cells = [row[at] for row in rows]
        launches.start(label(cells), label.stream(cells))
        for name, unit, row in metrics:
            launches.add("", name, unit, row[at])
    launches.finish()


class _WideCells:
    """The numbers of the raw page, converted many rows at once. `skipped` columns are not read."""

    def __init__(self, scan: Scan, width: int, skipped: set[int]) -> None:
        self.scan, self.width, self.skipped = scan, width, sorted(skipped)
        self.texts: dict[tuple[int, int], str] = {}
        self._pending: list[str] = []
        self._values = array("d")

    def add_block(self, block: Block, anchor: int) -> list[list[str]] | None:
        """Take lines that are all rows as ncu writes them, and return their leading, describing cells."""
        quotes = np.flatnonzero(block.bytes[: block.ends[-1]] == QUOTE)
        if len(quotes) != 2 * self.width * len(block):
            return None
        starts, ends = (quotes[0::2] + 1).reshape(-1, self.width), quotes[1::2].reshape(-1, self.width).copy()
        regular = (starts[:, 0] == block.starts + 1).all() and (ends[:, -1] == block.ends - 1).all()
        regular = regular and (starts[:, 1:] - ends[:, :-1] == len(_QUOTED)).all()
        regular = regular and (block.bytes.take(ends[:, :-1] + 1) == ord(",")).all()
        if not regular or integers(block, starts[:, anchor], ends[:, anchor]) is None:
            return None
        leads = block.slices(starts[:, 0], ends[:, self.skipped[-1]])
        starts[:, self.skipped], ends[:, self.skipped] = starts[:, [anchor]], ends[:, [anchor]]
        self._convert()
        self._store(*self.scan.numerals.cells(block, starts.ravel(), ends.ravel()))
        return [lead.decode(errors="replace").split(_QUOTED) for lead in leads]

    def add(self, row: list[str]) -> None:
        self._pending += row
        if len(self._pending) > _PENDING_CELLS:
            self._convert()

    def _convert(self) -> None:
        for at in self.skipped:
            self._pending[at :: self.width] = ["0"] * (len(self._pending) // self.width)
        self._store(*self.scan.numerals.column(self._pending))
        self._pending.clear()

    def _store(self, values: Column, other: dict[int, str]) -> None:
        values, texts = without_instances(self.scan, values, other)
        self.texts.update({divmod(len(self._values) + at, self.width): text for at, text in texts.items()})
        self._values.frombytes(values.tobytes())

    def finish(self) -> Column:
        self._convert()
        return np.frombuffer(self._values, dtype=float).reshape(-1, self.width)


def _ranges_of(*cells: str) -> tuple[str, ...]:
    found = (match for cell in cells for match in _RANGE.findall(cell))
    return tuple(range_name(domain, name) for domain, name in found)
