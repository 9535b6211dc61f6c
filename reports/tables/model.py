"""A table, apart from how it is printed."""

from dataclasses import dataclass, field

from profcollect.model import Value

BEST = "*"
NOT_MEASURED = "-"


@dataclass(slots=True)
class Cell:
    text: str = ""
    value: Value | None = None
    """What exports hold: unrounded, in the header's unit."""
    spread: str = ""
    best: bool = False
    origin: str = ""
    mark: str = ""
    """The letter of the note that gives the origin, in a table that has several."""


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    """Unique in a report, and safe as a file name."""
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    labels: int
    """How many columns, from the left, hold text rather than figures."""
    subtitle: str = ""
    notes: list[str] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)
    """What the signs mean. Tables printed together share one legend."""
    unit: str = ""
    """That of all the figures, where only the title names it."""

    def legend_in_bold(self) -> list[str]:
        """The legend for formats that set the best cell in bold."""
        return [line.replace(BEST, "Bold:", 1) if line.startswith(BEST) else line for line in self.legend]

    def unrounded(self) -> list[list[Value | None]]:
        """The header and the rows. An export has no title or notes, so further columns say what those do."""
        header: list[Value | None] = [*self.headers]
        rows = [[cell.value for cell in row] for row in self.rows]
        if any(cell.origin for row in self.rows for cell in row):
            header.append("origin")
            rows = [[*values, self._origins(row)] for values, row in zip(rows, self.rows, strict=True)]
        if self.unit:
            header.append("unit")
            rows = [[*values, self.unit] for values in rows]
        return [header, *rows]

    def _origins(self, row: list[Cell]) -> str:
        columns: dict[str, list[str]] = {}
        for header, cell in zip(self.headers[self.labels :], row[self.labels :], strict=True):
            if cell.value is not None:
                columns.setdefault(cell.origin, []).append(header)
        if len(columns) < 2:
            return next(iter(columns), "")
        return "; ".join(
            f"{', '.join(headers)}: {origin or 'not recorded'}" for origin, headers in columns.items()
        )
