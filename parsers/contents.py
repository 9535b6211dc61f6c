"""What the readers found in one file, before files and passes are merged."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from profcollect.parsers.table import Column, Table

ActivityKind = Literal["copies", "api_calls", "nvtx_ranges"]
DATABASE = "database"
"""The layout of what comes from SQLite, which is exact and whole."""


class Tally(NamedTuple):
    """One table's figures for the copies, API calls or ranges of one name. NaN is unknown."""

    kind: ActivityKind
    layout: str
    name: str
    calls: float
    total_ns: float = math.nan
    total_bytes: float = math.nan


@dataclass
class Contents:
    name: str
    """The file, as messages name it."""
    path: Path | None = None
    profilers: set[str] = field(default_factory=set)
    tables: list[Table] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)

    def add(self, table: Table) -> None:
        table.file = self.name
        if len(table):
            self.forget_untimed(table)
            self.tables.append(table)

    def forget_untimed(self, table: Table, wrong: Column | bool = False) -> None:
        """Drop the times that cannot be true, and those of the further rows that `wrong` marks."""
        if "duration_ns" not in table.metrics:
            return
        table.metrics["duration_ns"] = times = self.true_times(table, table.metrics["duration_ns"], wrong)
        if (untimed := np.isnan(times)).any():
            for name in table.extras.keys() & {"start_ns", "counted_at_ns", "min_ns", "max_ns"}:
                table.extras[name] = np.where(untimed, np.nan, table.extras[name])

    def true_times(self, table: Table, times: Column, wrong: Column | bool = False) -> Column:
        """NaN for a time of 0 or less: no launch takes none, but profilers print 0 for lost timestamps."""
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
