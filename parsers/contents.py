"""What the readers found in one file, before files and passes are merged."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from .table import Table

ActivityKind = Literal["copies", "api_calls", "nvtx_ranges"]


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

    def add(self, table: Table) -> None:
        table.file = self.name
        if len(table):
            self.tables.append(table)

    def warn(self, message: str, line: int | None = None) -> None:
        self.warnings.append(f"{self.name}{f', line {line}' if line else ''}: {message}")
