"""The CSV of a program that sweeps by itself."""

import csv
import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from profcollect.model import Pass, Row, Value
from profcollect.results.journal import BOUND
from profcollect.runner.capture import read_quantity
from profcollect.runner.printed_units import Converter, expected_unit
from profcollect.runner.summary_rows import is_summary_line, summary_rows
from profcollect.spec.keys import Rows, metric_name
from profcollect.spec.problems import suggest
from profcollect.spec.values import as_typed, plain, read_values, show_params

if TYPE_CHECKING:  # reports import this module, and need no planner
    from profcollect.runner.study import PlannedCase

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

    def read(
        self, rows: Rows, planned: "PlannedCase", *, among_output: bool, warnings: list[str]
    ) -> list[Row]:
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


def record_bounds(result: Pass, bounds: Mapping[str, float]) -> None:
    """Rows become cases only on reading, so the pass keeps the bounds that they are judged by."""
    result.sources |= {f"{BOUND}{name}": repr(bound) for name, bound in bounds.items()}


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
    table: dict[int, dict[str, str]], rows: Rows, planned: "PlannedCase", warnings: list[str]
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
