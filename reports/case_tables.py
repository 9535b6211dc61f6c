"""Builds the tables: one metric by series and x, metrics side by side, kernels, diagnosis and status."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import ascii_lowercase

from profcollect.analysis import axes
from profcollect.analysis.figures import (
    Spread,
    any_has,
    describe_spreads,
    device_name,
    figure,
    origin,
    origins_by_name,
    spread,
)
from profcollect.analysis.ranking import rank, rank_kernels
from profcollect.model import CaseData, RunData, Value
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.diagnosis import Finding
from profcollect.parsers.model import Record
from profcollect.quantities import Unit, choose_unit
from profcollect.reports.layout import Panel, ShownMetric
from profcollect.reports.status import CAUSE_LENGTH, MAX_CAUSES, by_cause, status_counts
from profcollect.reports.table import NOT_MEASURED, Cell, Table, kernel_cells, number_cell
from profcollect.text import Slugs, assignments, counted, format_value, joined, one_line, shorten

# More sizes than this read better down the page than across it.
MAX_ACROSS = 8
# Series that share few sizes would give a huge, nearly empty grid. Beyond this, each case gets a row.
MAX_CELLS_PER_CASE = 16

# How many characters of a kernel's name the kernel table and the diagnosis table show.
NAME_LENGTH, DIAGNOSIS_NAME_LENGTH = 60, 40
MAX_OPERATOR_TABLES, MAX_OPERATORS = 8, 10


def _label_cell(value: Value | None) -> Cell:
    return Cell(format_value(value), value)


class _TableBuilder:
    """Makes the cells of one table, and then the table, with the notes and legend that those cells need."""

    def __init__(self) -> None:
        self._origins: dict[str, None] = {}
        self._spreads: set[str] = set()
        self._missing = False
        self._ranked_apart = False

    def cell(self, case: CaseData | None, metric: ShownMetric) -> Cell:
        if case is None:
            return Cell()
        if case.status != "ok":
            return Cell(case.status)
        value = figure(case, metric.name)
        if value is None:
            self._missing = True
            return Cell(NOT_MEASURED)
        cell = number_cell(value, metric.unit, origin(case, metric.name))
        if value and (found := spread(case, metric.name)):
            cell.spread = _relative_spread(value, found)
            if cell.spread:
                self._spreads.add(found.kind)
        self._origins[cell.origin] = None
        return cell

    def mark_best(self, competing: Sequence[tuple[CaseData, Cell]], metric: ShownMetric) -> None:
        """Marks the best cell among each set of cases that were measured the same way."""
        cells = {id(case): cell for case, cell in competing}
        rankings = rank([case for case, _ in competing], metric.name, metric.direction)
        self._ranked_apart |= len(rankings) > 1
        for ranking in rankings:
            for case in ranking.winners():
                cells[id(case)].best = True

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
        """The finished table, or None if it has no figure. `best` is the legend's text for the best cells."""
        if not self._origins:
            return None
        notes = self._explain_origins(headers, rows, labels) if len(self._origins) > 1 else []
        best += ", among those measured alike" * self._ranked_apart
        best = best if any(cell.best for row in rows for cell in row) else ""
        signs = [f"± {describe_spreads(self._spreads)}"] if self._spreads else []
        signs += [f"{NOT_MEASURED} not measured"] * self._missing
        subtitle = joined("; ", context, "" if notes else next(iter(self._origins)))
        return Table(name, title, headers, rows, labels, subtitle, notes, best, signs)

    def _explain_origins(self, headers: list[str], rows: list[list[Cell]], labels: int) -> list[str]:
        """Notes on the figures' origins: by column or row label if possible, else by a letter per cell."""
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


def _relative_spread(value: float, found: Spread) -> str:
    """`±3%` for the longer side; from 100% on, both sides, such as `-60/+150%`."""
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


def pivot(panel: Panel, metric: ShownMetric, name: str) -> Table | None:
    """One metric as a table of series by x. None if no case of the panel has the metric."""
    x = [panel.x] if panel.x else []
    sizes = list(axes.split(panel.cases, x))
    lines = axes.split(panel.cases, panel.series)
    title = joined(": ", panel.title, metric.header)
    within = list(dict.fromkeys([*x, *axes.varying(panel.cases, panel.rank_within)]))
    if len(lines) * len(sizes) > MAX_CELLS_PER_CASE * len(panel.cases):
        listed = side_by_side(panel.cases, [metric], [*panel.series, *x], within, name, title)
        return listed and replace(listed, subtitle=joined("; ", panel.context, listed.subtitle))
    builder = _TableBuilder()
    grid = []
    competing: dict[axes.Key, list[tuple[CaseData, Cell]]] = {}
    for members in lines.values():
        at = {axes.key(case, x): case for case in members}
        grid.append([builder.cell(at.get(size), metric) for size in sizes])
        for size, cell in zip(sizes, grid[-1], strict=True):
            if size in at:
                competing.setdefault(axes.key(at[size], within), []).append((at[size], cell))
    by_size = [list(cells) for cells in zip(*grid, strict=True)]
    for cells in competing.values():
        builder.mark_best(cells, metric)

    if x and (not panel.series or len(sizes) > max(MAX_ACROSS, len(lines))):
        labels = x
        headers = [axes.key_name(panel.series, line) or metric.header for line in lines]
        rows = [[_label_cell(size[0]), *cells] for size, cells in zip(sizes, by_size, strict=True)]
    else:
        labels = list(panel.series)
        headers = [f"{panel.x}={format_value(size[0])}" if x else metric.header for size in sizes]
        rows = [[*map(_label_cell, line), *cells] for line, cells in zip(lines, grid, strict=True)]
    best = f"best at that {', '.join(within)}" if within else "best"
    table = builder.table(name, title, panel.context, [*labels, *headers], rows, len(labels), best)
    return table if table is None or metric.header in headers else replace(table, unit=metric.unit.name)


def side_by_side(
    cases: Sequence[CaseData],
    metrics: Sequence[ShownMetric],
    label_axes: Sequence[str],
    within: Sequence[str],
    name: str,
    title: str,
) -> Table | None:
    """A row per case and a column per metric, after a column for each of `label_axes` that varies.

    The best cell is marked among the rows that agree on the axes `within`.
    """
    metrics = [metric for metric in metrics if any_has(cases, metric.name)]
    labels = axes.varying(cases, label_axes)
    labels += axes.distinguishing(cases, labels, [])
    builder = _TableBuilder()
    cells = {id(case): [builder.cell(case, metric) for metric in metrics] for case in cases}
    competing = axes.split(cases, within).values()
    for members in competing:
        for column, metric in enumerate(metrics):
            builder.mark_best([(case, cells[id(case)][column]) for case in members], metric)
    rows = [[*map(_label_cell, axes.key(case, labels)), *cells[id(case)]] for case in cases]
    in_title = [word.rstrip(",:") for word in title.split()]
    fixed = (assignments({axis: value}) for axis, value in axes.constant(cases, label_axes).items())
    context = ", ".join(text for text in fixed if text not in in_title)
    best = f"best for that {', '.join(axes.varying(cases, within))}" if len(competing) > 1 else "best"
    headers = [*labels, *(metric.header for metric in metrics)]
    return builder.table(name, title, context, headers, rows, len(labels), best)


def kernel_tables(
    cases: Sequence[CaseData], run_axis: str | None, slugs: Slugs, unit: str | None, place: str
) -> Iterator[Table]:
    """Each kernel's time over all cases. Runs, devices and timing sources each get their own table."""
    groups: dict[tuple[str, str, str], list[tuple[CaseData, Record]]] = {}
    for case in cases:
        for record in case.kernels:
            if case.status == "ok" and record.metrics.get("duration_ns") and record.calls:
                run = axes.case_name(case, [run_axis]) if run_axis else ""
                key = (run, device_name(case.device), record.sources.get("duration_ns", ""))
                groups.setdefault(key, []).append((case, record))
    for (run, device, source), members in groups.items():
        count = counted(len({id(case) for case, _ in members}), "case")
        title = joined(": ", run, f"{joined(' at ', 'Kernels', place)}, over {count}")
        subtitle = one_line(joined(", ", device, source and f"times from {source}"))
        kernels = rank_kernels(record for _, record in members)
        yield _kernel_table(slugs("kernels", run), title, subtitle, kernels, unit)


def _kernel_table(name: str, title: str, origin: str, kernels: list[Record], unit: str | None) -> Table:
    totals = [kernel.total_ns or 0 for kernel in kernels]
    all_kernels = sum(totals)
    total = choose_unit(CATALOGUE["duration_ns"], totals, unit)
    launch = choose_unit(CATALOGUE["duration_ns"], [each.metrics["duration_ns"] for each in kernels], unit)
    rows = []
    names = kernel_cells([(kernel.name, kernel.kernel) for kernel in kernels], NAME_LENGTH)
    for label, kernel, summed in zip(names, kernels, totals, strict=True):
        launches = (kernel.metrics["duration_ns"], kernel.min_duration_ns, kernel.max_duration_ns)
        rows.append([
            label,
            number_cell(round(kernel.calls) if kernel.calls % 1 == 0 else kernel.calls, Unit(), origin),
            number_cell(summed, total, origin),
            *(number_cell(time, launch, origin) for time in launches),
            number_cell(100 * summed / all_kernels, Unit(), origin),
        ])  # fmt: skip
    times = [total.header("Total"), *map(launch.header, ("Mean", "Min", "Max"))]
    has_namesakes = len({kernel.name for kernel in kernels}) < len(kernels)
    notes = ["Kernels that share a short name are numbered; the CSV has their full names."] * has_namesakes
    return Table(name, title, ["Kernel", "Calls", *times, "Share (%)"], rows, 1, origin, notes)


def operator_tables(cases: Sequence[CaseData], names: Sequence[str], slugs: Slugs) -> Iterator[Table]:
    """Where a case's time goes, for the first few cases whose trace names a framework's operators."""
    traced = [case for case in cases if case.status == "ok" and any(part.operator for part in case.breakdown)]
    for case in traced[:MAX_OPERATOR_TABLES]:
        times = Counter[str]()
        for part in case.breakdown:
            times.update({part.operator or "(no operator)": part.total_ns})
        longest = times.most_common(MAX_OPERATORS)
        if rest := len(times) - len(longest):
            longest.append((counted(rest, "other"), times.total() - sum(time for _, time in longest)))
        unit = choose_unit(CATALOGUE["duration_ns"], [time for _, time in longest])
        rows = [
            [
                Cell(shorten(one_line(name), NAME_LENGTH), name),
                number_cell(time, unit),
                number_cell(100 * time / times.total(), Unit()),
            ]
            for name, time in longest
        ]
        name = axes.case_name(case, axes.varying(cases, names))
        headers = ["Operator", unit.header("Kernel time"), "Share (%)"]
        yield Table(slugs("operators", name), f"Where the time goes: {name}", headers, rows, 1)


def diagnosis_table(cases: Sequence[CaseData], names: Sequence[str], slugs: Slugs) -> Table | None:
    """A row per kernel and finding, with the evidence from the case in which it is strongest."""
    found: dict[tuple[str, str], list[tuple[Finding, CaseData]]] = {}
    for case in cases:
        for finding in case.findings:
            found.setdefault((finding.kernel or case.target, finding.title), []).append((finding, case))
    if not found:
        return None
    names = axes.varying(cases, names)
    order = {kernel: place for place, kernel in enumerate(dict.fromkeys(kernel for kernel, _ in found))}
    rows, steps = [], {}
    for (kernel, title), pairs in sorted(found.items(), key=lambda item: order[item[0][0]]):
        finding, case = max(pairs, key=lambda pair: pair[0].weight)
        evidence = f"{axes.case_name(case, names)}: {finding.evidence}" if names else finding.evidence
        steps[title] = f"For {title}: {finding.step}."
        rows.append([
            Cell(shorten(one_line(kernel), DIAGNOSIS_NAME_LENGTH), kernel),
            Cell(title, title),
            Cell(evidence, evidence),
            Cell(f"{len(pairs):,}", len(pairs)),
        ])  # fmt: skip
    unplaced = (finding for pairs in found.values() for finding, _ in pairs if not finding.lines)
    steps |= {text: text for finding in unplaced for text, _ in finding.line_texts()}
    headers = ["Kernel", "Finding", "Evidence, where strongest", "Cases"]
    return Table(slugs("diagnosis"), "What limits each kernel", headers, rows, 3, notes=list(steps.values()))


def status_table(data: RunData, name: str) -> Table:
    names = axes.all_axes(data)
    rows = []
    for status in status_counts(data.cases):
        causes = by_cause(data.cases, status)
        if rest := causes[MAX_CAUSES:]:
            others = [case for _, cases in rest for case in cases]
            causes[MAX_CAUSES:] = [(counted(len(rest), "other cause"), others)]
        for cause, cases in causes:
            first = "" if status == "ok" else axes.case_name(cases[0], names)
            rows.append([
                Cell(status, status),
                Cell(shorten(one_line(cause), CAUSE_LENGTH), cause),
                Cell(first, first),
                Cell(f"{len(cases):,}", len(cases)),
            ])  # fmt: skip
    return Table(name, "Cases by status", ["Status", "Cause", "First case", "Cases"], rows, 3)
