"""`Profile`, which `parse` returns: a table of launches, seen as records."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import QUOTIENTS, derive, with_derived
from profcollect.parsers.errors import SelectionError
from profcollect.parsers.model import (
    AMD_COPY_KERNEL,
    ANY_LAUNCH_CALL,
    MUCH,
    UNCOUNTED,
    Activity,
    Busy,
    KernelTime,
    Record,
)
from profcollect.parsers.names import short_name
from profcollect.parsers.summary import summarise
from profcollect.parsers.table import Column, GroupKey, Shape, Table, ordinals, present, rows_by
from profcollect.parsers.timeline import Timeline, busy_time, timelines

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_CELLS = 1 << 16  # Values turned into Python objects at a time.
_EXACT = 2.0**53  # Beyond this, a float cannot hold every whole number.
_RECORD_COLUMNS = ("start_ns", "min_ns", "max_ns")


class Records(Sequence[Record]):
    """A profile's records, each made when it is asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return list(Records(self._table.take(index)))
        row = range(len(self))[index]
        return self[row : row + 1][0]

    def __iter__(self) -> Iterator[Record]:
        rows = 1 + _BLOCK_CELLS // (len(self._table.raw) + 4 * len(CATALOGUE))
        for start in range(0, len(self), rows):
            yield from _records(self._table.take(slice(start, start + rows)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} records>"


@dataclass(frozen=True, eq=False)
class Profile:
    """Kernel records in launch order, with copies, API calls and NVTX ranges apart."""

    profiler: str
    _table: Table = field(repr=False)
    warnings: list[str] = field(default_factory=list)
    copies: list[Activity] = field(default_factory=list)
    api_calls: list[Activity] = field(default_factory=list)
    nvtx_ranges: list[Activity] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    """Why launches are missing from it, so that its totals would be short."""

    @property
    def simulated(self) -> bool:
        """Whether the counts come from a simulator, which has no time to report."""
        return self.profiler == "oclgrind"

    @property
    def records(self) -> Records:
        return Records(self._table)

    @property
    def metric_names(self) -> list[str]:
        """The metrics that some record has, in the catalogue's order."""
        columns = self._table.metrics | _derived_columns(self._table)
        return [name for name in CATALOGUE if name in columns and present(columns[name]).any()]

    @property
    def counter_names(self) -> list[str]:
        """The keys that some record has in `raw`."""
        columns = (*self._table.raw.items(), *self._table.text.items())
        return list(dict.fromkeys(name for name, column in columns if present(column).any()))

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def summary(self) -> "Profile":
        """One record per kernel: per-launch means, `calls`, and the shortest and longest launch."""
        return replace(self, _table=summarise(self._table))

    def busy(self) -> Busy | None:
        """How long the device was busy with these launches; None if they have no times."""
        return busy_time(self._table)

    def timelines(self) -> list[Timeline]:
        """The busy, idle and communication time of each device and rank, the busiest first."""
        return timelines(self._table)

    def time_by(self, *keys: GroupKey) -> list[tuple[Any, float, float]]:
        """Each value of the keys with its launches and their summed time, the longest first."""
        table = self._table
        codes, values = table.group_by(*keys)
        calls = np.bincount(codes, table.calls())
        # As in a summary, a launch with no time counts as its kernel's mean.
        kernels, each = table.kernels()[0], table.metric("duration_ns")
        if (untimed := np.isnan(each)).any():
            each = np.where(untimed, summarise(replace(table, raw={})).metric("duration_ns")[kernels], each)
        totals = np.bincount(codes, np.nan_to_num(each) * table.calls())
        return sorted(zip(values, calls.tolist(), totals.tolist(), strict=True), key=lambda group: -group[2])

    def operator_times(self) -> list[KernelTime]:
        """The time of each kernel under each operator. Empty if the file names no operator."""
        if not any(label.operator for label in self._table.labels):
            return []
        groups = self.time_by("operator", "kernel")
        return [KernelTime(operator or "", kernel, *figures) for (operator, kernel), *figures in groups]

    def slowest_first(self) -> "Profile":
        """The records in order of their summed time."""
        totals = self._table.metric("duration_ns") * self._table.calls()
        return replace(self, _table=self._table.sorted_by(-np.nan_to_num(totals)))

    def process_totals(self) -> dict[str, float]:
        """The time in all kernels, in all copies and in all launch calls. Empty if launches are missing."""
        if self.incomplete:
            return {}
        times: dict[str, list[float | None]] = {
            "kernel_ns": [],
            "copy_ns": [copy.total_ns for copy in self.copies],
            "launch_ns": [call.total_ns for call in self.api_calls if ANY_LAUNCH_CALL.match(call.name)],
        }
        for record in self.without_raw().summary():
            times["copy_ns" if AMD_COPY_KERNEL.match(record.kernel) else "kernel_ns"].append(record.total_ns)
        return {
            name: sum(filter(None, parts)) for name, parts in times.items() if parts and None not in parts
        }

    def group_by(self, key: GroupKey) -> "dict[Any, Profile]":
        """The launches of each kernel, device, process, rank, operator or range, in order of first launch."""
        codes, values = self._table.group_by(key)
        groups = zip(values, rows_by(codes), strict=False)
        return {value: replace(self, _table=self._table.take(rows)) for value, rows in groups}

    def take(self, rows: Sequence[int] | slice) -> "Profile":
        """The records at these positions."""
        chosen = rows if isinstance(rows, slice) else np.asarray(rows, dtype=np.intp)
        return replace(self, _table=self._table.take(chosen))

    def without_first(self, counts: Mapping[str, int]) -> "Profile":
        """The records without the first `counts[kernel]` launches of each kernel."""
        codes, names = self._table.kernels()
        skips = np.array([counts.get(name, 0) for name in names], dtype=np.intp)
        if skips.any() and self._table.summarised:
            raise SelectionError(
                f"cannot skip the first {skips.max()} launches: this {self.profiler} profile is a summary, "
                "which holds only means. Use a trace."
            )
        return replace(self, _table=self._table.take(ordinals(codes) >= skips[codes]))

    def without_raw(self) -> "Profile":
        """The same records without the vendor's counters, which take most of the time to make them."""
        return replace(self, _table=replace(self._table, raw={}, text={}))

    def select(
        self,
        patterns: Sequence[str] = (),
        exclude: Sequence[str] = (),
        nvtx: str | None = None,
        skip: int = 0,
        grid: Sequence[int] = (),
    ) -> "Profile":
        """The launches of kernels that match any of `patterns` and none of `exclude` (regex search).

        `nvtx` keeps those inside a range of that name, at any depth. `grid` keeps those with that many
        blocks, in all or along each axis. `skip` then drops the first launches of each kernel.
        """
        table = self._table
        wanted, unwanted = _compiled(patterns), _compiled(exclude)
        if nvtx is not None and len(table) and not any(label.ranges for label in table.labels):
            raise SelectionError(
                f"cannot select the NVTX range {nvtx!r}: this {self.profiler} profile puts no kernel in "
                "any range. Use an nsys SQLite export with --trace=cuda,nvtx, or ncu with --nvtx."
            )
        if grid and len(table) and not any(label.grid for label in table.labels):
            raise SelectionError(
                f"cannot select by grid size: this {self.profiler} profile has none. Use a trace."
            )
        keep = [
            (not wanted or any(pattern.search(label.kernel) for pattern in wanted))
            and not any(pattern.search(label.kernel) for pattern in unwanted)
            and (nvtx is None or any(name == nvtx or name.endswith(f":{nvtx}") for name in label.ranges))
            and (not grid or self._has_grid(label.grid, grid))
            for label in table.labels
        ]
        chosen = replace(self, _table=table.take(np.array(keep, dtype=bool)[table.codes]))
        if skip < 0:
            raise SelectionError(f"cannot skip {skip} launches: the number must be 0 or more")
        skips = {label.kernel: min(skip, 2**62) for label in table.labels}
        return chosen.without_first(skips) if skip else chosen

    def _has_grid(self, found: Shape | None, wanted: Sequence[int]) -> bool:
        if found is None or math.prod(found) != math.prod(wanted):
            return False
        is_product = self.profiler == "rocprof" and found[1:] == (1, 1)  # Most of its tables give only that.
        return len(wanted) == 1 or is_product or found == (*wanted, 1)[:3]

    def to_frame(self, raw: bool = False) -> "pd.DataFrame":
        """A row per record and a column per metric; with `raw`, also a `raw:NAME` column per counter."""
        import pandas as pd

        table = self._table
        columns: dict[str, Any] = {}
        described: dict[str, list[Any]] = {
            "kernel": [label.kernel for label in table.labels],
            "short_name": [short_name(label.kernel) for label in table.labels],
            "device": [label.device for label in table.labels],
            "nvtx_range": [label.nvtx_range for label in table.labels],
            "operator": [label.operator for label in table.labels],
            "rank": [label.rank for label in table.labels],
            "grid": [label.grid and "x".join(map(str, label.grid)) for label in table.labels],
            "block": [label.block and "x".join(map(str, label.block)) for label in table.labels],
        }
        for name, values in described.items():
            if name == "kernel" or any(value not in (None, "") for value in values):
                columns[name] = pd.Categorical(values)[table.codes].remove_unused_categories()
        metrics = table.metrics | _derived_columns(table)
        numbers = {name: metrics[name] for name in CATALOGUE if name in metrics}
        numbers["min_duration_ns"] = table.or_nan(table.min_ns)
        numbers["max_duration_ns"] = table.or_nan(table.max_ns)
        if raw:
            numbers |= {f"raw:{name}": values for name, values in (table.text | table.raw).items()}
        return pd.DataFrame(columns | {name: v for name, v in numbers.items() if pd.notna(v).any()})


def launch_times(profile: Profile) -> tuple[Column, Column]:
    """When each launch began and ended, in a trace or a counter pass; NaN where unknown."""
    table = profile._table
    starts = table.or_nan(table.counted_at_ns if table.start_ns is None else table.start_ns)
    return starts, starts + table.metric("duration_ns")


def _compiled(patterns: Sequence[str]) -> list[re.Pattern[str]]:
    compiled = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        try:
            compiled.append(re.compile(pattern))
        except (re.error, OverflowError, RecursionError) as error:
            raise SelectionError(f"{pattern!r} is not a regular expression: {error}") from None
    return compiled


def _rows(columns: dict[str, Column], size: int) -> list[dict[str, Any]]:
    """Each row's values, without the missing ones, and whole numbers as integers."""
    if not columns:
        return [{} for _ in range(size)]
    block = np.array(list(columns.values())).T
    if block.dtype != object:
        numbers, block = block, block.astype(object)
        whole = (np.abs(numbers) < _EXACT) & (numbers == np.rint(numbers))
        block[whole] = numbers[whole].astype(np.int64)
        block[~np.isfinite(numbers)] = None
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in block.tolist()
    ]


def _records(table: Table) -> Iterator[Record]:
    ordered = {name: table.metrics[name] for name in CATALOGUE if name in table.metrics}
    others = {part: column for (part, name), column in table.columns().items() if part in _RECORD_COLUMNS}
    parts = (ordered, table.raw, table.text, table.sources, table.estimates, table.withheld, table.uncounted)
    rows = (_rows(columns, len(table)) for columns in (*parts, table.weights, others))
    for code, metrics, raw, text, sources, flags, reasons, amounts, weights, other in zip(
        table.codes.tolist(), *rows, strict=True
    ):
        label = table.labels[code]
        record = Record(
            kernel=label.kernel,
            short_name=short_name(label.kernel),
            metrics=metrics,
            raw=raw | text,
            sources={name: sources[name] for name in metrics if name in sources},
            estimates=tuple(name for name in metrics if flags.get(name)),
            withheld=reasons,
            weights={name: weight for name, weight in weights.items() if name in metrics},
            uncounted={name: UNCOUNTED[amount] for name, amount in amounts.items()},
            uncounted_tensor_work=amounts.get("flops_tensor") == MUCH and "flops_tensor" not in metrics,
            start_ns=other.get("start_ns"),
            min_duration_ns=other.get("min_ns"),
            max_duration_ns=other.get("max_ns"),
            grid=label.grid,
            block=label.block,
            nvtx_range=label.nvtx_range,
            nvtx_stack=label.ranges,
            device=label.device,
            process=label.process,
            rank=label.rank,
            operator=label.operator,
        )
        yield with_derived(record)


def _derived_columns(table: Table) -> dict[str, Column]:
    if not derive(dict.fromkeys(table.metrics, 1)):
        return {}  # A trace has nothing to derive, and may have millions of rows.
    rows = [record.metrics for record in Records(replace(table, raw={}, text={}))]
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in QUOTIENTS}
