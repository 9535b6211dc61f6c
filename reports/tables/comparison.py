"""A comparison's table: a row per case."""

from collections.abc import Sequence

from profcollect.analysis.comparison import Comparison, Pair, most_telling
from profcollect.analysis.figures import figure, origin
from profcollect.parsers.catalogue import Metric, Number
from profcollect.quantities import choose_unit, format_change, format_interval
from profcollect.reports.tables.model import NOT_MEASURED, Cell, Table
from profcollect.text import counted, listing, one_line

# More than this would bury the verdict on a screen or in a pull request; JSON has everything.
MAX_ROWS = 100


def origins(pairs: Sequence[Pair]) -> str:
    cases = ((case, pair.metric.name) for pair in pairs for case in (pair.base, pair.new))
    found = dict.fromkeys(origin(case, name) for case, name in cases if figure(case, name) is not None)
    return listing(list(filter(None, found)), 3, "; ")


def comparison_tables(comparison: Comparison) -> list[Table]:
    """One for each metric compared: cases without a time of their own are compared by the wall clock."""
    groups: dict[Metric, list[Pair]] = {}
    for pair in comparison.pairs:
        groups.setdefault(pair.metric, []).append(pair)
    return [_table(metric, pairs, comparison.tolerance) for metric, pairs in groups.items()]


def _table(metric: Metric, pairs: list[Pair], tolerance: float) -> Table:
    shown = most_telling(pairs, MAX_ROWS)
    values = [[figure(case, metric.name) for case in (pair.base, pair.new)] for pair in shown]
    unit = choose_unit(metric, [value for both in values for value in both if value is not None])
    has_intervals = any(pair.interval and pair.interval[0] < pair.interval[1] for pair in shown)

    def cell(value: Number | None) -> Cell:
        return Cell(NOT_MEASURED) if value is None else Cell(unit.format(value), unit.convert(value))

    rows = []
    for pair, both in zip(shown, values, strict=True):
        change = Cell(NOT_MEASURED) if pair.change is None else Cell(format_change(pair.change), pair.change)
        rows.append([Cell(pair.name, pair.name), Cell(pair.verdict), *map(cell, both), change])
        if has_intervals:
            rows[-1].append(Cell(_interval(pair), pair.interval and pair.interval[0]))
    headers, notes = ["Case", "Verdict", "Base", "New", "Change"], []
    if has_intervals:
        headers.append("95% interval")
        notes.append(
            f"A change is called only where chance cannot explain it among {counted(len(pairs), 'case')}; "
            f"same means within ±{100 * tolerance:g}%."
        )
    if len(shown) < len(pairs):
        notes.append(f"The {len(shown)} most telling of {len(pairs):,} cases; --format json has them all.")
    return Table(metric.name, one_line(unit.header(metric.label)), headers, rows, 2, origins(pairs), notes)


def _interval(pair: Pair) -> str:
    if pair.interval is None or pair.change is None:
        return NOT_MEASURED
    low, high = pair.interval
    return format_interval(1 + pair.change, 1 + low, 1 + high, lambda ratio: format_change(ratio - 1))
