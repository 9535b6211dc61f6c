"""What all of ncu's layouts share: collecting each launch's metrics, in base units, into a table."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from profcollect.parsers.block import Block
from profcollect.parsers.counters.ncu import chip_of
from profcollect.parsers.formats.traces import put_streams
from profcollect.parsers.scan import Scan
from profcollect.parsers.table import Column, Contents, Label, Shape, Table, encode, present
from profcollect.parsers.units import nanoseconds, scaled, to_base

Stream = tuple[str, ...]
"""The process, the context and the stream; empty where the file does not give them."""
_ONE_SIZE = re.compile(r"\d+(?:[^\d,]\d{2,4})*|\d{1,4}(?:,\d{2,4})?,\d{3,4}")
_INSTANCES = re.compile(r"(?:\{\d+\}|(?<=\d) \(.*[);])$")
_NAMED = re.compile(r".* \((\w+__[\w.]+)\)")
_WHOLE_UNITS = ("ns", "byte", "inst", "sector", "request", "thread", "byte/block", "cycle")
_ACTIVE = ("gpu__time_active.sum", "gpu__time_active.avg")
_PENDING_CELLS = 8192


def shape_of(scan: Scan, cell: str) -> Shape | None:
    """From `(32, 8, 1)`, or from the product alone, which is all that old versions give."""
    if _ONE_SIZE.fullmatch(cell.strip()):
        return scan.shape([cell, "1", "1"])
    return scan.shape(re.split(r",\s+" if ", " in cell else ",", cell.strip("() ")))


def range_name(domain: str, name: str) -> str:
    return name if domain == "<default domain>" else f"{domain}:{name}"


def without_instances(scan: Scan, values: Column, other: dict[int, str]) -> tuple[Column, dict[int, str]]:
    """Also read the cells in `other` that are a number followed by its instances, as in `5104 {929}`."""
    for at, cell in list(other.items()):
        if (
            cell.endswith(("}", ")", ";"))
            and (number := scan.numerals.read(_INSTANCES.sub("", cell))) is not None
        ):
            values[at] = number
            del other[at]
    return values, other


def hint_at_grouping(scan: Scan, unit: str, cell: str) -> None:
    """In a unit that comes only whole, as in 65.536 bytes, the mark must group digits."""
    if unit.lower().replace("nsecond", "ns") in _WHOLE_UNITS and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        scan.numerals.expect_groups(cell[-4])


def _is_duration(metric: str) -> bool:
    return metric.strip().lower() in ("duration", "gpu__time_duration.sum") or metric.endswith(_ACTIVE)


def check_unit(scan: Scan, metric: str, unit: str, cell: str) -> None:
    """A time is never guessed to be in nanoseconds."""
    if _is_duration(metric) and cell[:1].isdigit() and nanoseconds(unit) is None:
        raise scan.error(f"{metric} has the unit {unit!r}, which is no unit of time")


def put_text(table: Table, name: str, row: int, text: str) -> None:
    if name not in table.text:
        table.text[name] = np.full(len(table), None, dtype=object)
    table.text[name][row] = text


def add_launches(found: Contents, table: Table, capabilities: set[str], streams: Sequence[Stream]) -> None:
    """Add the table to `found`, with the devices, streams, grids and blocks that its metrics give."""
    raw = {name.lower(): values for name, values in table.raw.items()}
    major, minor = (raw.get(f"device__attribute_compute_capability_{part}") for part in ("major", "minor"))
    if not capabilities and major is not None and minor is not None:
        capabilities = {f"{a:g}.{b:g}" for a, b in set(zip(major.tolist(), minor.tolist(), strict=True))}
    chips = {chip_of(capability) for capability in capabilities}
    table.chip = chips.pop() if len(chips) == 1 else None

    labels = _on_devices(table, raw, [table.labels[code] for code in table.codes.tolist()])
    shapes = zip(labels, _shapes(raw, "grid", len(table)), _shapes(raw, "block", len(table)), strict=True)
    table.codes, table.labels = encode(
        label
        if label.grid and label.block
        else label._replace(grid=label.grid or grid, block=label.block or block)
        for label, grid, block in shapes
    )
    ids = [raw[name] for name in ("launch__context_id", "launch__stream_id") if name in raw]
    if any(streams):
        put_streams(table, streams[: len(table)])
    elif len(ids) == 2:
        put_streams(table, zip(ids[0].tolist(), ids[1].tolist(), strict=True))

    for name in filter(_is_duration, table.raw):
        table.raw[name] = found.true_times(table, table.raw[name])
    _warn_of_empty_launches(found, table)
    found.add(table)


def _on_devices(table: Table, raw: dict[str, Column], labels: list[Label]) -> list[Label]:
    """The labels with their GPU's name, and with its number unless only the first GPU was used."""
    names = table.text.get("device__attribute_display_name")
    indexes = raw.get("device__attribute_device_index", raw.get("launch__device_id"))
    if names is None and indexes is None:
        return labels
    numbers = [label.device or "" for label in labels]
    if indexes is not None:
        pairs = zip(numbers, indexes.tolist(), strict=True)
        numbers = [own if own.isdecimal() or math.isnan(index) else f"{index:g}" for own, index in pairs]
    numbered = any(number.isdecimal() and int(number) for number in numbers)

    def device(label: Label, name: str | None, number: str) -> str | None:
        name = name or (None if label.device == number else label.device)
        return f"{name} ({number})" if name and numbered and number.isdecimal() else name or number or None

    rows = zip(labels, [None] * len(labels) if names is None else names, numbers, strict=True)
    return [row[0]._replace(device=device(*row)) for row in rows]


def _shapes(raw: dict[str, Column], part: str, size: int) -> list[Shape | None]:
    """Each launch's grid or block by its metrics: from three sizes, or else from their product."""
    sizes = np.full((size, 3), np.nan)
    for names in (
        [f"{part} size"],
        [f"launch__{part}_size"],
        [f"launch__{part}_dim_{axis}" for axis in "xyz"],
    ):
        if all(name in raw for name in names):
            given = np.column_stack([raw[name] for name in names] + [np.ones(size)] * (3 - len(names)))
            valid = ((given >= 1) & (given < 2**53) & (given == np.rint(given))).all(axis=1)
            sizes[valid] = given[valid]
    return [(x, y, z) if x else None for x, y, z in np.nan_to_num(sizes).astype(np.int64).tolist()]


def warn_of_text(scan: Scan, table: Table) -> None:
    """Some metrics are text, but text among a metric's numbers is damage."""
    for name, texts in table.text.items():
        text = next(filter(None, texts), "")
        # A spreadsheet writes #### or #VALUE! for what it cannot show.
        meant_as_number = text.startswith(tuple("#0123456789")) or present(table.raw[name]).any()
        if text and meant_as_number and "__attribute" not in name:
            scan.unreadable(name, text)


def _warn_of_empty_launches(found: Contents, table: Table) -> None:
    measured = np.zeros(len(table), dtype=bool)
    for name, values in table.raw.items():
        if not name.lower().startswith(("launch__", "device__")) and not measured.all():
            measured |= ~np.isnan(values)
    if measured.any() and not measured.all():
        first = table.labels[table.codes[np.argmin(measured)]].kernel[:60]
        count = np.count_nonzero(~measured)
        found.warn(f"no counter has a value for {count} of {len(table)} launches, the first of {first}")


def _fill_gaps(grid: Column, places: Column, values: Column) -> Column:
    """Give each empty place in the grid its first value. Returns which values then disagree with it."""
    known = ~np.isnan(values)
    fresh = np.flatnonzero(known & np.isnan(grid.take(places)))[::-1]
    grid.put(places[fresh], values[fresh])
    contradicted: Column = known & (grid.take(places) != values)
    return contradicted


class Launches:
    """Gathers the cells of a layout that gives one metric per line, each with a unit of its own."""

    def __init__(self, scan: Scan, layout: str) -> None:
        self.scan, self.layout = scan, layout
        self.labels: list[Label] = []
        self.streams: list[Stream] = []
        self.capabilities: set[str] = set()
        self.invocations: list[float] = []
        self.bounds: dict[int, tuple[float, float]] = {}
        self.current = -1
        """The launch that `add` adds to."""
        self._pending: list[tuple[int, int, str]] = []
        self._batches: list[tuple[Column, Column, Column]] = []
        """Cells as their launches, their slots and their values."""
        self._texts: list[tuple[int, int, str]] = []
        self._slots: dict[tuple[str, str, str], int] = {}
        self._names: dict[tuple[str, str, str], str] = {}
        self._slot_names: list[str] = []
        self._factors: list[float] = []

    def start(self, label: Label, stream: Stream) -> int:
        self.labels.append(label)
        self.streams.append(stream)
        self.current = len(self.labels) - 1
        return self.current

    def slot(self, section: str, metric: str, unit: str, cell: str) -> int:
        """A small integer that stands for a section, a metric and a unit."""
        key = (section, metric, unit)
        if key not in self._slots:
            check_unit(self.scan, metric, unit, cell)
            factor, base = to_base(unit)
            self._slots[key] = len(self._slots)
            self._slot_names.append(self._name(section.strip(), metric.strip(), base))
            self._factors.append(factor)
        if cell[-4:-3] == ".":
            hint_at_grouping(self.scan, unit, cell)
        return self._slots[key]

    def _name(self, section: str, metric: str, base: str) -> str:
        """A label as printed, with its unit or section where it stands for more than one thing."""
        if named := _NAMED.fullmatch(metric):
            metric = named[1]
        if "_" in metric:
            return metric
        key = (section, metric, base)
        if key not in self._names:
            choices = [metric, f"{metric} [{base}]", f"{section}/{metric}"]
            if metric.lower() == "memory throughput":
                del choices[0]  # Always ambiguous, so the name does not depend on the sections collected.
            taken = set(self._names.values())
            same = [name for (s, m, b), name in self._names.items() if (s, m) == key[:2] and "" in (b, base)]
            self._names[key] = same[0] if same else next((c for c in choices if c not in taken), choices[-1])
        return self._names[key]

    def add(self, section: str, metric: str, unit: str, cell: str) -> None:
        self._pending.append((self.current, self.slot(section, metric, unit, cell), cell))
        if len(self._pending) > _PENDING_CELLS:
            self._convert()

    def add_block(self, block: Block, rows: Column, slots: Column, starts: Column, ends: Column) -> None:
        """Add the cells at these places in a block."""
        self._convert()
        self._store(rows, slots, *self.scan.numerals.cells(block, starts, ends))

    def _store(self, rows: ArrayLike, slots: ArrayLike, values: Column, other: dict[int, str]) -> None:
        values, texts = without_instances(self.scan, values, other)
        rows, slots = np.asarray(rows, dtype=np.int32), np.asarray(slots, dtype=np.int32)
        self._texts += zip(
            rows[list(texts)].tolist(), slots[list(texts)].tolist(), texts.values(), strict=True
        )
        self._batches.append((rows, slots, scaled(values, np.array(self._factors).take(slots))))

    def add_summary(self, section: str, metric: str, unit: str, low: str, high: str, mean: str) -> None:
        # Text and attributes can fill only one of the three columns.
        self.add(section, metric, unit, mean or high or low)
        if metric.lower().startswith(("duration", "gpu__time_duration.sum")):
            bounds = scaled(self.scan.numbers([low, high], metric), to_base(unit)[0])
            self.bounds[self.current] = (bounds[0], bounds[1])

    def _convert(self) -> None:
        if self._pending:
            rows, slots, cells = zip(*self._pending, strict=True)
            self._store(rows, slots, *self.scan.numerals.column(cells))
            self._pending.clear()

    def finish(self) -> None:
        self._convert()
        table = Table.of(self.labels, self.layout)
        if not len(table):
            return
        column_of_slot, names = encode(self._slot_names)
        grid = np.full((len(names), len(table)), np.nan)
        offsets, cells = column_of_slot.astype(np.intp) * len(table), np.zeros(len(table), dtype=np.intp)
        clashes: list[int] = []
        for rows, slots, values in self._batches:
            np.add.at(cells, rows, 1)
            clashes += slots[_fill_gaps(grid, offsets.take(slots) + rows, values)][:1].tolist()
        if clashes:
            name = self._slot_names[clashes[0]]
            self.scan.found.warn(f"{name} has two different values for one launch; the first is kept")
        table.raw = dict(zip(names, grid, strict=True))
        for row, slot, text in self._texts:
            put_text(table, self._slot_names[slot], row, text)
        if self.invocations:
            table.put("calls", self.invocations, "Invocations")
            bounds = np.array([self.bounds.get(row, (np.nan, np.nan)) for row in range(len(table))])
            table.min_ns, table.max_ns = bounds.T
        table = self.scan.without_cut_launch(table, cells)
        warn_of_text(self.scan, table)
        add_launches(self.scan.found, table, self.capabilities, self.streams)
