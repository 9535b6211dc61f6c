"""Several metrics side by side, a row per case."""

from collections.abc import Sequence

from profcollect.analysis import axes
from profcollect.analysis.figures import any_has
from profcollect.model import CaseData
from profcollect.reports.metrics import Shown
from profcollect.reports.tables.cells import Figures, label_cell
from profcollect.reports.tables.model import Table
from profcollect.text import assignments


def side_by_side(
    cases: Sequence[CaseData],
    metrics: Sequence[Shown],
    every: Sequence[str],
    within: Sequence[str],
    name: str,
    title: str,
) -> Table | None:
    """Each of `every` that varies is a column. Rows compete where they agree on `within`."""
    metrics = [metric for metric in metrics if any_has(cases, metric.name)]
    labels = axes.varying(cases, every)
    labels += axes.distinguishing(cases, labels, [])
    figures = Figures()
    cells = {id(case): [figures.cell(case, metric) for metric in metrics] for case in cases}
    contests = axes.split(cases, within).values()
    for members in contests:
        for column, metric in enumerate(metrics):
            figures.mark_best(((case, cells[id(case)][column]) for case in members), metric)
    rows = [[*map(label_cell, axes.key(case, labels)), *cells[id(case)]] for case in cases]
    fixed = axes.constant(cases, every)
    context = assignments(
        {axis: value for axis, value in fixed.items() if assignments({axis: value}) not in _words(title)}
    )
    best = f"best for that {', '.join(axes.varying(cases, within))}" if len(contests) > 1 else "best"
    headers = [*labels, *(metric.header for metric in metrics)]
    return figures.table(name, title, context, headers, rows, len(labels), best)


def _words(title: str) -> list[str]:
    return [word.rstrip(",:") for word in title.split()]
