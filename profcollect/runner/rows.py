"""The CSV of a program that sweeps by itself."""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path

from profcollect.reports.data import Status
from profcollect.results.entries import BOUND, Pass, Row
from profcollect.runner.capture import read_number
from profcollect.spec.outputs import Rows, metric_name
from profcollect.spec.problems import suggest
from profcollect.spec.values import read_value, show_params

MAX_BYTES = 2**26
_MISSING = ("", "n/a", "na", "none", "null", "-")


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

    def read(self, rows: Rows, *, among_output: bool, warnings: list[str]) -> list[Row]:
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
            return _parse(data.decode("utf-8-sig", "replace"), rows, stale_lines, among_output, warnings)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{'the output' if among_output else self.path}: {error}") from None


def row_fault(row: Row, bounds: Mapping[str, float]) -> tuple[Status, str] | None:
    """Why a row cannot count, if it cannot. `bounds` are those of `validate.max` on its columns."""
    if not row.metrics:
        return "failed", "its row holds no number"
    for name, bound in bounds.items():
        value = row.metrics.get(metric_name(name))
        if value is None:
            return "invalid", f"its row has no finite {name}, which `validate.max` bounds"
        if abs(value) > bound:
            return "invalid", f"{name} is {value:g}, and may be at most {bound:g}"
    if row.metrics.get("duration_ns", 1) <= 0:
        return "failed", "its row has a time of zero or less"
    return None


def record_bounds(result: Pass, bounds: Mapping[str, float]) -> None:
    """Rows become cases only on reading, so the pass keeps the bounds that they are judged by."""
    result.sources |= {f"{BOUND}{name}": repr(bound) for name, bound in bounds.items()}


def recorded_bounds(result: Pass) -> dict[str, float]:
    sources = result.sources.items()
    return {key.removeprefix(BOUND): float(text) for key, text in sources if key.startswith(BOUND)}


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


def _parse(text: str, rows: Rows, stale_lines: int, among_output: bool, warnings: list[str]) -> list[Row]:
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None)]
    columns = [name for column in rows.metrics.values() for name in (column.column, column.deviation) if name]
    start, delimiter, header = _find_header(lines, [*rows.params.values(), *columns])
    found: dict[str, Row] = {}
    for number, line in list(enumerate(lines, 1))[max(start + 1, stale_lines) :]:
        cells = _cells(line, delimiter)
        if not any(cells) or cells == header:
            continue
        if len(cells) != len(header):
            if not among_output:
                raise ValueError(f"line {number} has {len(cells)} cells, and the header {len(header)}")
            if len(cells) > 1:
                warnings.append(
                    f"line {number} of the output was not taken for a row: it has {len(cells)} cells"
                )
            continue
        try:
            row = _row(dict(zip(header, cells, strict=True)), rows)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        if found.setdefault(show_params(row.params), row) is not row:
            raise ValueError(
                f"line {number} repeats {show_params(row.params)}; "
                "add the column that tells them apart to `params`"
            )
    if not found:
        raise ValueError("no rows under the header")
    return list(found.values())


def _row(cells: dict[str, str], rows: Rows) -> Row:
    row = Row({name: read_value(cells[column]) for name, column in rows.params.items()}, {})
    for name, column in rows.metrics.items():
        for header, values in ((column.column, row.metrics), (column.deviation, row.deviations)):
            if header and cells[header].lower() not in _MISSING:
                value = read_number(cells[header], column.unit) * column.scale
                if math.isfinite(value):
                    values[metric_name(name)] = value
    return row
