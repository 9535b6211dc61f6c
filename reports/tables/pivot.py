"""One metric as a table of series by x."""

from dataclasses import replace

from profcollect.analysis import axes
from profcollect.model import CaseData
from profcollect.reports.layout import Panel
from profcollect.reports.metrics import Shown
from profcollect.reports.tables.cells import Figures, label_cell
from profcollect.reports.tables.model import Cell, Table
from profcollect.reports.tables.side_by_side import side_by_side
from profcollect.text import format_value

# More sizes than this read better down the page than across it.
MAX_ACROSS = 8
# Series that each have sizes of their own leave a table nearly empty, and it grows as the square of them.
MAX_CELLS_PER_CASE = 16


def pivot(panel: Panel, metric: Shown, name: str) -> Table | None:
    """None where no case of the panel has the metric."""
    x = [panel.x] if panel.x else []
    sizes = list(axes.split(panel.cases, x))
    lines = axes.split(panel.cases, panel.series)
    title = ": ".join(filter(None, [panel.title, metric.header]))
    within = list(dict.fromkeys([*x, *axes.varying(panel.cases, panel.rank_within)]))
    if len(lines) * len(sizes) > MAX_CELLS_PER_CASE * len(panel.cases):
        listed = side_by_side(panel.cases, [metric], [*panel.series, *x], within, name, title)
        return listed and replace(listed, subtitle="; ".join(filter(None, [panel.context, listed.subtitle])))
    figures = Figures()
    grid = []
    contests: dict[axes.Key, list[tuple[CaseData, Cell]]] = {}
    for members in lines.values():
        at = {axes.key(case, x): case for case in members}
        grid.append([figures.cell(at.get(size), metric) for size in sizes])
        for size, cell in zip(sizes, grid[-1], strict=True):
            if size in at:
                contests.setdefault(axes.key(at[size], within), []).append((at[size], cell))
    by_size = [list(cells) for cells in zip(*grid, strict=True)]
    for cells in contests.values():
        figures.mark_best(cells, metric)

    if x and (not panel.series or len(sizes) > max(MAX_ACROSS, len(lines))):
        labels = x
        headers = [axes.key_name(panel.series, line) or metric.header for line in lines]
        rows = [[label_cell(size[0]), *cells] for size, cells in zip(sizes, by_size, strict=True)]
    else:
        labels = list(panel.series)
        headers = [f"{panel.x}={format_value(size[0])}" if x else metric.header for size in sizes]
        rows = [[*map(label_cell, line), *cells] for line, cells in zip(lines, grid, strict=True)]
    best = f"best at that {', '.join(within)}" if within else "best"
    table = figures.table(name, title, panel.context, [*labels, *headers], rows, len(labels), best)
    return table if table is None or metric.header in headers else replace(table, unit=metric.unit.name)
