"""What a reader returns: kernel launches as columns, so that a million of them cost a few arrays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from profcollect.parsers.model import with_reason

Column = NDArray[Any]
"""Floats where NaN is missing, or objects where None is."""
Shape = tuple[int, int, int]
GroupKey = Literal["kernel", "device", "process", "rank", "operator", "nvtx_range"]
ActivityKind = Literal["copies", "api_calls", "nvtx_ranges"]
DATABASE = "database"
"""The layout of a table that comes from SQLite, which is exact and complete."""

_BY_NAME = ("metrics", "raw", "text", "sources", "estimates", "withheld", "uncounted", "weights")
_TIMES = ("start_ns", "counted_at_ns", "min_ns", "max_ns")
_SINGLE = (*_TIMES, "counting_ns", "clock", "stream", "dispatch")


class Label(NamedTuple):
    """The description of a launch, which many launches share. `Record` explains the fields."""

    kernel: str
    grid: Shape | None = None
    block: Shape | None = None
    device: str | None = None
    ranges: tuple[str, ...] = ()
    process: int | None = None
    rank: int | None = None
    operator: str | None = None

    @property
    def nvtx_range(self) -> str | None:
        return self.ranges[-1] if self.ranges else None


@dataclass
class Table:
    """Row `i` is a launch of `labels[codes[i]]`, or a summary row where it has `calls`."""

    labels: list[Label]
    codes: Column
    layout: str = ""
    """The kind of report. Two layouts of one run repeat each other; two tables of one layout are two runs."""
    chip: str | None = None
    file: str = ""
    metrics: dict[str, Column] = field(default_factory=dict)
    raw: dict[str, Column] = field(default_factory=dict)
    text: dict[str, Column] = field(default_factory=dict)
    """Raw values that are not numbers."""
    sources: dict[str, Column] = field(default_factory=dict)
    estimates: dict[str, Column] = field(default_factory=dict)
    """1 where a metric is an estimate: see `mark_estimate`."""
    withheld: dict[str, Column] = field(default_factory=dict)
    """Why a row lacks a metric. It is ignored where the row has the metric, as it may after a join."""
    uncounted: dict[str, Column] = field(default_factory=dict)
    """`Record.uncounted`, as indexes into `UNCOUNTED`."""
    weights: dict[str, Column] = field(default_factory=dict)
    start_ns: Column | None = None
    """When each launch began in a trace."""
    counted_at_ns: Column | None = None
    """When it began in a counter pass, which runs kernels one at a time and so shows no overlap."""
    counting_ns: Column | None = None
    """Its duration in the pass that counted its DRAM bytes."""
    clock: Column | None = None
    """Equal for rows whose start times can be compared. None means that all can."""
    stream: Column | None = None
    """Equal for launches that cannot overlap."""
    dispatch: Column | None = None
    """rocprof's dispatch id, which identifies a launch across passes."""
    min_ns: Column | None = None
    max_ns: Column | None = None
    """The shortest and the longest launch of a summary row."""

    @classmethod
    def of(cls, labels: Iterable[Label], layout: str) -> "Table":
        """A table with one row for each label."""
        codes, distinct = encode(labels)
        return cls(distinct, codes, layout)

    def __len__(self) -> int:
        return len(self.codes)

    def or_nan(self, column: Column | None) -> Column:
        """The column, or NaN for each row in place of None."""
        return np.broadcast_to(np.nan, len(self)) if column is None else column

    def metric(self, name: str) -> Column:
        """NaN where the table lacks the metric."""
        return self.or_nan(self.metrics.get(name))

    def put(self, metric: str, values: ArrayLike, source: str) -> None:
        """Set a metric that the file states directly."""
        self.metrics[metric] = np.asarray(values, dtype=float)
        self.sources[metric] = np.broadcast_to(np.array(source, dtype=object), len(self))

    def is_estimate(self, metric: str) -> Column:
        return self.or_nan(self.estimates.get(metric)) > 0

    def mark_estimate(self, metric: str, rows: Column | bool, reason: str) -> None:
        """Make the metric an estimate in those of the chosen rows that have it, and say why in its source."""
        chosen = rows & ~np.isnan(self.metric(metric))
        if not chosen.any():
            return
        self.estimates[metric] = (chosen | self.is_estimate(metric)).astype(float)
        sources = self.sources[metric]
        if is_constant(sources) and chosen.all():
            self.put(metric, self.metrics[metric], with_reason(sources[0], reason))
            return
        self.sources[metric] = sources = sources.copy()
        for source in set(sources[chosen].tolist()):
            sources[chosen & (sources == source)] = np.array(with_reason(source, reason), dtype=object)

    def withhold(self, metric: str, rows: Column | bool, reason: str) -> None:
        """Remove a metric from the chosen rows, where its value would be wrong, and keep the reason."""
        chosen = np.broadcast_to(rows, len(self))
        if not chosen.any():
            return
        earlier = self.withheld.get(metric, np.array(None))
        self.withheld[metric] = np.where(chosen, np.array(reason, dtype=object), earlier)
        if metric in self.metrics:
            self.metrics[metric] = np.where(chosen, np.nan, self.metrics[metric])

    @property
    def summarised(self) -> bool:
        return "calls" in self.metrics

    def calls(self) -> Column:
        """The launches behind each row."""
        if self.summarised:
            return np.nan_to_num(self.metrics["calls"], nan=1)
        return np.broadcast_to(1.0, len(self))

    def group_by(self, *keys: GroupKey) -> tuple[Column, list[Any]]:
        """Each row's group as an index into the distinct values of the keys, in order of first launch."""
        of_label, values = encode(map(attrgetter(*keys), self.labels))
        codes = of_label[self.codes]
        first = first_rows(codes, len(values))
        order = np.argsort(first)[: np.count_nonzero(first < len(codes))]
        places = np.zeros(len(values), dtype=np.intp)
        places[order] = np.arange(len(order))
        return places[codes], [values[index] for index in order]

    def kernels(self) -> tuple[Column, list[str]]:
        return self.group_by("kernel")

    def columns(self) -> dict[tuple[str, str], Column]:
        """Every column, by its field and its name in that field. The name is empty for a single column."""
        named = {(part, name): column for part in _BY_NAME for name, column in getattr(self, part).items()}
        return named | {(part, ""): column for part in _SINGLE if (column := getattr(self, part)) is not None}

    def with_columns(self, columns: Mapping[tuple[str, str], Column]) -> "Table":
        """A copy that has these columns, keyed as in `columns`, in place of its own."""
        parts: dict[str, Any] = dict.fromkeys(_SINGLE) | {part: {} for part in _BY_NAME}
        for (part, name), column in columns.items():
            if part in _BY_NAME:
                parts[part][name] = column
            else:
                parts[part] = column
        return replace(self, **parts)

    def take(self, rows: Column | slice) -> "Table":
        codes = self.codes[rows]
        columns = {
            key: np.broadcast_to(column[:1], len(codes)) if is_constant(column) else column[rows]
            for key, column in self.columns().items()
        }
        return replace(self.with_columns(columns), codes=codes)

    def sorted_by(self, key: Column) -> "Table":
        return self.take(np.argsort(key, kind="stable")) if (key[1:] < key[:-1]).any() else self


class ActivityRow(NamedTuple):
    """One report's totals for the copies, API calls or ranges of one name. NaN is unknown."""

    kind: ActivityKind
    layout: str
    name: str
    calls: float
    total_ns: float = math.nan
    total_bytes: float = math.nan


@dataclass
class Contents:
    """What the readers found in one file, before files and passes are merged."""

    name: str
    """The file, as messages name it."""
    path: Path | None = None
    profilers: set[str] = field(default_factory=set)
    tables: list[Table] = field(default_factory=list)
    activities: list[ActivityRow] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    world_size: int | None = None
    """The number of ranks in the job, where the file says."""

    def add(self, table: Table) -> None:
        table.file = self.name
        if len(table):
            self.forget_untimed(table)
            self.tables.append(table)

    def forget_untimed(self, table: Table, wrong: Column | bool = False) -> None:
        """Drop the times that are impossible, and also those of the rows that `wrong` marks."""
        if "duration_ns" not in table.metrics:
            return
        table.metrics["duration_ns"] = times = self.true_times(table, table.metrics["duration_ns"], wrong)
        if (untimed := np.isnan(times)).any():
            for name in _TIMES:
                if (column := getattr(table, name)) is not None:
                    setattr(table, name, np.where(untimed, np.nan, column))

    def true_times(self, table: Table, times: Column, wrong: Column | bool = False) -> Column:
        """The times, with NaN and a warning for any of 0 or less, as profilers print for a lost timestamp."""
        untimed = (times <= 0) | wrong
        if not untimed.any():
            return times
        self.warn(
            f"{table.calls()[untimed].sum():,.0f} of {table.calls().sum():,.0f} launches have impossible "
            "timestamps (never set, rounded to nothing, or in the wrong order), so no duration"
        )
        return np.where(untimed, np.nan, times)

    def lacks_launches(self, message: str, line: int | None = None) -> None:
        """Warn that launches were lost or hidden, so that no total is made of the rest."""
        self.warn(message, line)
        self.incomplete.append(self.warnings[-1])

    def warn(self, message: str, line: int | None = None) -> None:
        self.warnings.append(f"{self.name}{f', line {line}' if line else ''}: {message}")


def encode(values: Iterable[Any]) -> tuple[Column, list[Any]]:
    """Codes for the values, and the distinct values in order of appearance."""
    index: dict[Any, int] = {}
    return np.array([index.setdefault(value, len(index)) for value in values], dtype=np.int32), list(index)


def first_rows(codes: Column, size: int) -> Column:
    """The first row that has each code, or `len(codes)` where none has."""
    first = np.full(size, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first


def ordinals(codes: Column) -> Column:
    """For each row, how many earlier rows have its code."""
    order = np.argsort(codes, kind="stable")
    ranked = codes[order]
    result = np.empty(len(codes), dtype=np.intp)
    result[order] = np.arange(len(codes)) - np.searchsorted(ranked, ranked)
    return result


def rows_by(codes: Column) -> list[Column]:
    """The rows that have each distinct code, from the lowest code up."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


def blank(like: Column, size: int) -> Column:
    """A column of missing values, of the same type as `like`."""
    return np.full(size, None if like.dtype == object else np.nan, dtype=like.dtype)


def present(column: Column) -> Column:
    mask: Column = column != np.array(None) if column.dtype == object else ~np.isnan(column)
    return mask


def is_constant(column: Column) -> bool:
    """Whether it is one value broadcast to every row, which takes no memory."""
    return len(column) > 0 and not column.strides[0]


def concat(tables: Sequence[Table]) -> Table:
    """The rows of several tables, one after another."""
    if len(tables) < 2:
        return tables[0] if tables else Table.of([], "")
    labels: list[Label] = []
    codes: list[Column] = []
    columns: dict[tuple[str, str], Column] = {}
    size, at = sum(map(len, tables)), 0
    for table in tables:
        codes.append(table.codes + len(labels))
        labels += table.labels
        for key, column in table.columns().items():
            if key not in columns:
                columns[key] = blank(column, size)
            columns[key][at : at + len(table)] = column
        at += len(table)
    chip = tables[0].chip if len({table.chip for table in tables}) == 1 else None
    return Table(labels, np.concatenate(codes), tables[0].layout, chip, tables[0].file).with_columns(columns)
