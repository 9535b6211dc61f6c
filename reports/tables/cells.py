"""The cells of a table of figures, and the notes that explain them."""

import math
from collections.abc import Iterable
from string import ascii_lowercase

from profcollect.analysis.figures import Spread, describe_spreads, figure, origin, origins_by_name, spread
from profcollect.model import CaseData, Value
from profcollect.reports.metrics import Shown
from profcollect.reports.ranking import rank
from profcollect.reports.tables.model import BEST, NOT_MEASURED, Cell, Table
from profcollect.text import format_value


def label_cell(value: Value | None) -> Cell:
    return Cell(format_value(value), value)


class Figures:
    """Makes one table's cells and remembers what its notes have to say."""

    def __init__(self) -> None:
        self._origins: dict[str, None] = {}
        self._spreads: set[str] = set()
        self._missing = False
        self._ranked_apart = False

    def cell(self, case: CaseData | None, metric: Shown) -> Cell:
        if case is None:
            return Cell()
        if case.status != "ok":
            return Cell(case.status)
        value = figure(case, metric.name)
        if value is None:
            self._missing = True
            return Cell(NOT_MEASURED)
        cell = Cell(metric.unit.format(value), metric.unit.convert(value), origin=origin(case, metric.name))
        if value and (found := spread(case, metric.name)):
            cell.spread = _relative(value, found)
            if cell.spread:
                self._spreads.add(found.kind)
        self._origins[cell.origin] = None
        return cell

    def mark_best(self, rivals: Iterable[tuple[CaseData, Cell]], metric: Shown) -> None:
        """Mark the best of those measured alike, unless there is nothing worse to prefer it to."""
        cells = {id(case): (case, cell) for case, cell in rivals}
        rankings = (
            rank([case for case, _ in cells.values()], metric, ()) if metric.direction != "none" else []
        )
        self._ranked_apart |= len(rankings) > 1
        for ranking in (ranking for ranking in rankings if ranking.is_fair):
            values = [figure(case, metric.name) or 0 for case in ranking.cases]
            for case, value in zip(ranking.cases, values, strict=True):
                is_best = math.isclose(value, values[0]) and not math.isclose(values[0], values[-1])
                cells[id(case)][1].best = is_best

    def table(
        self,
        name: str,
        title: str,
        context: str,
        headers: list[str],
        rows: list[list[Cell]],
        labels: int,
        best: str,
    ) -> Table | None:
        """The finished table, or None if it has no figure. `best` says what a best cell is best of."""
        if not self._origins:
            return None
        notes = self._explain_origins(headers, rows, labels) if len(self._origins) > 1 else []
        legend = []
        if any(cell.best for row in rows for cell in row):
            legend.append(f"{BEST} {best}" + (", among those measured alike" if self._ranked_apart else ""))
        if self._spreads:
            legend.append(f"± {describe_spreads(self._spreads)}")
        if self._missing:
            legend.append(f"{NOT_MEASURED} not measured")
        subtitle = "; ".join(filter(None, [context, "" if notes else next(iter(self._origins))]))
        return Table(name, title, headers, rows, labels, subtitle, notes, legend)

    def _explain_origins(self, headers: list[str], rows: list[list[Cell]], labels: int) -> list[str]:
        """By column or by a row's label where that settles it, else by a letter in each cell."""
        figures = [
            (row, header, cell)
            for row in rows
            for header, cell in zip(headers[labels:], row[labels:], strict=True)
            if cell.value is not None
        ]
        namings = [[(header, cell.origin) for _, header, cell in figures]]
        for index, label in enumerate(headers[:labels]):
            namings.append([(f"{label}={row[index].text}", cell.origin) for row, _, cell in figures])
        if lines := next(filter(None, map(origins_by_name, namings)), None):
            return lines
        marks = {source: _letters(index) for index, source in enumerate(self._origins)}
        for _, _, cell in figures:
            cell.mark = marks[cell.origin]
        return [f"[{mark}] {source or 'device not recorded'}" for source, mark in marks.items()]


def _relative(value: float, found: Spread) -> str:
    below, above = (100 * gap / abs(value) for gap in (value - found.low, found.high - value))
    longer = max(below, above)
    if longer <= 0:
        return ""
    # "±300%" would suggest that a time can be negative.
    if longer >= 100 and f"{below:.0f}" != f"{above:.0f}":
        # Two samples can put an end millions of percent away.
        down = "<-999" if below >= 999.5 else f"{-below:+.0f}"
        return f"{down}/>999%" if above >= 999.5 else f"{down}/{above:+.0f}%"
    if longer >= 999.5:
        return "±>999%"
    return f"±{max(longer, 0.1):.1f}%" if longer < 0.95 else f"±{longer:.0f}%"


def _letters(index: int) -> str:
    rounds, letter = divmod(index, len(ascii_lowercase))
    return ascii_lowercase[letter] + (str(rounds) if rounds else "")
