"""Reading the CSV table of a program that runs its own sweep, without its totals and averages."""

import csv
import io
import math
import re
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from profcollect.model import Row, Value
from profcollect.runner.capture import Converter, expected_unit, read_quantity
from profcollect.runner.plan import PlannedCase
from profcollect.spec.keys import Rows, metric_name
from profcollect.spec.values import as_typed, plain, read_values, show_params
from profcollect.text import suggest

MAX_BYTES = 2**26
_MISSING = ("", "n/a", "na", "none", "null", "-")
_RULE = re.compile(r"[-=_+*~#:|\s\u2500-\u257f]*")


class RowsFile:
    """Notes the file before the program runs, so that an earlier run's rows are never taken for new."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp, self._before = self._look()

    def _look(self) -> tuple[tuple[int, int] | None, bytes]:
        try:
            with self.path.open("rb") as file:
                stat = self.path.stat()
                return (stat.st_mtime_ns, stat.st_ino), file.read(MAX_BYTES + 1)
        except OSError:
            return None, b""

    def read(self, rows: Rows, planned: PlannedCase, *, among_output: bool, warnings: list[str]) -> list[Row]:
        """Raises ValueError, naming the line."""
        stamp, data = self._look()
        if stamp is None or (stamp, data) == (self._stamp, self._before):
            raise ValueError(
                f"the program did not write {self.path}" + ("; the one there is stale" if stamp else "")
            )
        if len(data) > MAX_BYTES:
            raise ValueError(f"{self.path} has more than {MAX_BYTES:,} bytes")
        appended = len(data) > len(self._before) and data.startswith(self._before)
        stale_lines = self._before.count(b"\n") if appended else 0
        if stale_lines > 1:
            warnings.append(f"the program appended to {self.path}, so its earlier rows are left out")
        try:
            table = _table(data.decode("utf-8-sig", "replace"), rows, stale_lines, among_output, warnings)
            return _rows(table, rows, planned, warnings)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{'the output' if among_output else self.path}: {error}") from None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _find_header(lines: list[str], wanted: list[str]) -> tuple[int, str, list[str]]:
    best: list[str] = []
    for index, line in enumerate(lines):
        for delimiter in ",;\t" if any(name in line for name in wanted) else "":
            cells = _cells(line, delimiter)
            if set(wanted) <= set(cells):
                return index, delimiter, cells
            best = max(best, cells, key=lambda cells: len(set(wanted) & set(cells)))
    missing = next(name for name in wanted if name not in best)
    raise ValueError(f"no header has the column '{missing}'{suggest(missing, best)}")


def _table(
    text: str, rows: Rows, stale_lines: int, among_output: bool, warnings: list[str]
) -> dict[int, dict[str, str]]:
    """The cells of each row that is a case, by the number of its line."""
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
    columns = [name for column in rows.metrics.values() for name in (column.column, column.deviation) if name]
    start, delimiter, header = _find_header(lines, [*rows.params.values(), *columns])
    table, titles = {}, [*map(str.lower, header)]
    for number, line in list(enumerate(lines, 1))[max(start + 1, stale_lines) :]:
        cells = _cells(line, delimiter)
        if _RULE.fullmatch("".join(cells)) or [*map(str.lower, cells)] == titles:
            continue
        if len(cells) == len(header):
            table[number] = dict(zip(header, cells, strict=True))
        elif is_summary_line(cells):
            continue
        elif not among_output:
            raise ValueError(f"line {number} has {len(cells)} cells, and the header {len(header)}")
        elif len(cells) > 1:
            warnings.append(f"line {number} of the output was not taken for a row: it has {len(cells)} cells")
    return table


def _rows(
    table: dict[int, dict[str, str]], rows: Rows, planned: PlannedCase, warnings: list[str]
) -> list[Row]:
    given, in_formulas = planned.case.params, planned.target.keys.formula_names
    # A value that the program was given is no summary, whatever it looks like.
    own = [header for name, header in rows.params.items() if not is_summary_line([str(given.get(name, ""))])]
    summaries = summary_rows(
        [*table.values()], own, [column.column for column in rows.metrics.values()], warnings
    )
    table = {number: cells for index, (number, cells) in enumerate(table.items()) if index not in summaries}
    if not table:
        raise ValueError("no rows under the header")
    params: list[dict[str, Value]] = [{} for _ in table]
    for name, header in rows.params.items():
        texts = [cells[header] for cells in table.values()]
        known = {as_typed(given[name]): given[name]} if name in given else {}
        values = read_values(texts, in_formulas=name in in_formulas)
        for each, text, value in zip(params, texts, values, strict=True):
            each[name] = plain(known.get(text, value))
    found: dict[str, Row] = {}
    for (number, cells), each in zip(table.items(), params, strict=True):
        try:
            row = _row(each, cells, rows)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        if found.setdefault(show_params(row.params), row) is not row:
            raise ValueError(
                f"line {number} repeats {show_params(row.params)}; "
                "add the column that tells them apart to `params`"
            )
    return list(found.values())


def _row(params: dict[str, Value], cells: dict[str, str], rows: Rows) -> Row:
    row = Row(params, {})
    for name, column in rows.metrics.items():
        converter, unit = Converter(expected_unit(metric_name(name), column.unit), column.scale), None
        for header, values in ((column.column, row.metrics), (column.deviation, row.deviations)):
            if header and cells[header].lower() not in _MISSING:
                number, printed = read_quantity(cells[header], converter, column.unit)
                # A deviation with no unit of its own is in its mean's.
                unit = printed or converter.in_name(header) or unit or converter.in_record(cells, header)
                if math.isfinite(value := converter.stored(number, unit)):
                    values[metric_name(name)] = value
    return row


Cells = Mapping[str, str]

_TOTAL = re.compile(r"(grand |sub-? ?)?totals?|overall|summary|geo(metric|\.)?[-_ ]?mean|gmean|harmonic mean")
_STATISTIC = re.compile(r"sum|average|avg|mean|median|min(imum)?|max(imum)?|std\.?[_ ]?dev|all")
_TRIMMINGS = re.compile(r"^\W+|( time| ?\(.*\)| of .*)?\W*$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_COMPUTED: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,
    **dict.fromkeys(("average", "avg", "mean"), statistics.fmean),
    "median": statistics.median,
    "min": min,
    "max": max,
}
_ADDED_UP = ("sum", "average", "avg", "mean")
_MOST_FOOTERS = 10
_BLANK = ("", "-", "n/a", "*")


def _label(cell: str) -> str:
    """The word, if the cell is one that may head a summary."""
    word = _TRIMMINGS.sub("", cell.lower()) if len(cell) < 80 and not cell.isdecimal() else ""
    return word if _TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word) else ""


def is_summary_line(cells: Sequence[str]) -> bool:
    """For a line that does not fit the header, such as `Total: 5 ms`."""
    return bool(_label(next(filter(None, cells), "").partition(":")[0]))


def summary_rows(
    rows: Sequence[Cells], params: Collection[str], figures: Collection[str], warnings: list[str]
) -> set[int]:
    """The indexes of the summaries. `params` and `figures` are headers.

    `sum`, `mean` and `max` are also operations that programs time, so the table must bear them out.
    """
    found: set[int] = set()
    for column in rows[0].keys() - set(figures) if rows else ():
        words = {cell: _label(cell) for cell in {row[column] for row in rows}}
        labels = {index: word for index, row in enumerate(rows) if (word := words[row[column]])}
        others = [row for index, row in enumerate(rows) if index not in labels]
        if not (labels and others):
            continue
        named = [row for row in others if any(row[name].lower() not in _BLANK for name in params)]
        filled = [name for name in params if all(row[name].lower() not in _BLANK for row in named)]
        lacking = {index for index in labels if any(rows[index][name].lower() in _BLANK for name in filled)}
        if column not in params:
            found |= lacking
            continue
        is_numeric = all(_NUMBER.fullmatch(row[column]) for row in named)
        odd = {index for index, word in labels.items() if index in lacking or (is_numeric and word != "all")}
        # In lower case, these may be an operation that has no such parameter, or a number of threads.
        plausible = ("min", "max") if is_numeric else _COMPUTED
        certain = {index for index, word in labels.items() if _TOTAL.fullmatch(word)}
        certain |= {index for index in odd if rows[index][column] not in plausible}
        computed = _computed_rows(rows, labels, figures)
        signs = {index for index in computed if index in odd or labels[index] in _ADDED_UP}
        # Where one `sum` does not follow from its rows, the others do so by chance.
        operations = {labels[index] for index in labels.keys() - computed - certain}
        likely = {index for index in signs - certain if labels[index] not in operations}
        uncertain = sorted({f"'{rows[index][column]}'" for index in likely - odd})
        warnings += [f"the row {name} was left out as a summary of the rows above it" for name in uncertain]
        found |= certain | likely
        last = max(index for index in range(len(rows)) if index not in labels)
        for index in labels:  # what follows a summary is one too, unless it starts the next group
            closes = index > last and rows[index][column].startswith(("Average", "AVERAGE"))
            if closes or (index - 1 in found and (index > last or index in computed)):
                found.add(index)
    return found


def _computed_rows(rows: Sequence[Cells], labels: Mapping[int, str], figures: Collection[str]) -> set[int]:
    """The labelled rows with a figure that follows from the block of rows above them."""
    found: set[int] = set()
    start = end = 0
    for index, word in labels.items():
        if index - 1 not in labels:
            start, end = max((at + 1 for at in range(end, index) if at in labels), default=start), index
        if index - end < _MOST_FOOTERS and any(
            _is_computed(word, rows[index][name], [row[name] for row in rows[start:stop]])
            for name in figures
            for stop in {end, index}  # the labelled rows just above may be operations
        ):
            found.add(index)
    return found


def _is_computed(word: str, cell: str, above: Sequence[str]) -> bool:
    """Whether the cell is that statistic of those above, as nearly as their digits can tell."""
    texts = [number[0] for text in (cell, *above) if (number := _NUMBER.match(text))]
    if word not in _COMPUTED or len(above) < 2 or len(texts) <= len(above):
        return False
    (value, *values), compute = map(float, texts), _COMPUTED[word]
    own, *errors = (0.5 * float(Decimal(1).scaleb(int(Decimal(text).as_tuple().exponent))) for text in texts)
    if not all(0 < number < 1e100 for number in (value, *values)):
        return False
    if word != "sum" and max(values) - min(values) <= 10 * own:
        return False  # among figures that are all alike, any is their mean
    # Small whole numbers are taken as exact, or rounding would let 4 pass for the sum of 1 and 2.
    slack = own + (compute(errors) if value >= 100 or any("." in text for text in texts) else 0)
    return abs(compute(values) - value) <= slack
