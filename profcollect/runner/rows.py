"""Reading the rows of a program that sweeps by itself: a table, a pattern, or a library's JSON."""

import csv
import io
import math
import re
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from profcollect.model import Row, Value
from profcollect.parsers.benchmarks import Benchmark, read_benchmarks
from profcollect.runner.capture import read_quantity, whole_number
from profcollect.runner.printed_units import Converter, expected_unit
from profcollect.runner.summary_rows import is_summary_line, summary_rows
from profcollect.spec.keys import Column, Rows
from profcollect.spec.values import as_typed, plain, read_values, show_params
from profcollect.text import ESCAPE_SEQUENCE, suggest

MAX_BYTES = 2**26
_MISSING = ("", "n/a", "na", "none", "null", "-")
_RULE = re.compile(r"[-=_+*~#:|\s\u2500-\u257f]*")
# Aligned columns are separated by wide gaps if a header has a space in it, and otherwise by any.
_WIDE_GAPS, _ANY_GAPS = "  ", " "
_DELIMITERS = (",", ";", "\t", "|", "\u2502", _WIDE_GAPS, _ANY_GAPS)
_ALIGNED_CELL = re.compile(r"\S+(?: \S+)*")
_STARTS_A_NUMBER = re.compile(r"[-+]?(\.?\d|nan$|inf$)", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")

Table = list[tuple[int, dict[str, str]]]
"""Each row's line number and cells."""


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

    def read(self, reader: "RowReader", *, among_output: bool) -> list[Row]:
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
            reader.warnings.append(f"the program appended to {self.path}, so its earlier rows are left out")
        try:
            return reader.read(data.decode("utf-8-sig", "replace"), stale_lines, among_output=among_output)
        except ValueError as error:
            raise ValueError(f"{'the output' if among_output else self.path}: {error}") from None


@dataclass
class RowReader:
    """Its methods raise ValueError."""

    rows: Rows
    given: Mapping[str, Value]
    """The parameters that the program was given."""
    in_formulas: Collection[str]
    warnings: list[str] = field(default_factory=list)

    def read(self, text: str, stale_lines: int = 0, *, among_output: bool = True) -> list[Row]:
        lines = [line.rstrip("\n") for line in io.StringIO(ESCAPE_SEQUENCE.sub("", text), newline=None)]
        fresh = "\n" * stale_lines + "\n".join(lines[stale_lines:])
        if self.rows.regex:
            return self._from_table(self._matches(self.rows.regex, fresh))
        if benchmarks := read_benchmarks(fresh):
            return self._from_benchmarks(benchmarks)
        if not self.rows.metrics:
            raise ValueError(
                "no JSON of Google Benchmark (--benchmark_format=json) or NVBench (--json FILE); "
                "for a table, give `params` and `metrics`"
            )
        try:
            return self._from_table(self._table(lines, stale_lines, among_output))
        except csv.Error as error:
            raise ValueError(str(error)) from None

    def _matches(self, regex: re.Pattern[str], text: str) -> Table:
        names = dict(zip(_as_wanted([*regex.groupindex], self.rows.headers), regex.groupindex, strict=True))
        found, line, at = [], 1, 0
        for match in regex.finditer(text):
            line, at = line + text.count("\n", at, match.start()), match.start()
            cells = {name: (match[group] or "").strip() for name, group in names.items()}
            for name, column in self.rows.columns.items():
                if cells[column.column]:  # as for a capture, the whole number and its printed unit count
                    start, end = whole_number(match, names[column.column])
                    unit = _converter(name, column).around(text, start, end, match.end())
                    cells[column.column] = f"{text[start:end]} {unit or ''}".strip()
            found.append((line, cells))
        if not found:
            raise ValueError(f"nothing matches the regex '{regex.pattern}'")
        return found

    def _table(self, lines: list[str], stale_lines: int, among_output: bool) -> Table:
        start, delimiter, header = _find_header(lines, self.rows.headers)
        table, titles = [], [*map(str.casefold, header)]
        figures = [header.index(column.column) for column in self.rows.columns.values()]
        for number, line in list(enumerate(lines, 1))[max(start + 1, stale_lines) :]:
            cells = _cells(line, delimiter)
            if _RULE.fullmatch("".join(cells)) or [*map(str.casefold, cells)] == titles:
                continue
            if is_aligned := delimiter in (_WIDE_GAPS, _ANY_GAPS):
                cells = _aligned_cells(line, lines[start], delimiter)
            # Among aligned columns, a sentence may have just as many words.
            is_row = len(cells) == len(header) and (
                not is_aligned
                or any(_STARTS_A_NUMBER.match(cells[at]) for at in figures)
                or all(cells[at].lower() in _MISSING[1:] for at in figures)
            )
            if is_row:
                table.append((number, dict(zip(header, cells, strict=True))))
            elif is_summary_line(cells):
                continue
            elif not (among_output or is_aligned):
                raise ValueError(f"line {number} has {len(cells)} cells, and the header {len(header)}")
            elif len(_ALIGNED_CELL.findall(line) if is_aligned else cells) > 1:
                self.warnings.append(
                    f"line {number} of the output was not taken for a row: it has {len(cells)} cells"
                    + " and no figure" * (len(cells) == len(header))
                )
        return table

    def _from_table(self, table: Table) -> list[Row]:
        rows = self.rows
        # A value that the program was given is no summary, whatever it looks like.
        own = [
            header
            for name, header in rows.params.items()
            if not is_summary_line([str(self.given.get(name, ""))])
        ]
        figures = [column.column for column in rows.columns.values()]
        summaries = summary_rows([cells for _, cells in table], own, figures, self.warnings)
        table = [entry for index, entry in enumerate(table) if index not in summaries]
        if not table:
            raise ValueError("no rows under the header")
        texts = [{name: cells[header] for name, header in rows.params.items()} for _, cells in table]
        found = []
        for (number, cells), params in zip(table, self._params(texts), strict=True):
            try:
                found.append(self._row(params, cells))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
        _refuse_repeats(found, [f"line {number}" for number, _ in table])
        return found

    def _params(self, texts: list[dict[str, str]]) -> list[dict[str, Value]]:
        """Each parameter's values are read together, so that they are all numbers or all names."""
        params: list[dict[str, Value]] = [{} for _ in texts]
        for name in {name: None for row in texts for name in row}:
            having = [(row[name], each) for row, each in zip(texts, params, strict=True) if name in row]
            cells = [text for text, _ in having]
            if all(text.isdecimal() or _GROUPED.fullmatch(text) for text in cells):
                cells = [text.replace(",", "") for text in cells]
            known = {as_typed(self.given[name]): self.given[name]} if name in self.given else {}
            values = read_values(cells, in_formulas=name in self.in_formulas)
            for (text, each), value in zip(having, values, strict=True):
                each[name] = plain(known.get(text, value))
        return params

    def _row(self, params: dict[str, Value], cells: Mapping[str, str]) -> Row:
        row = Row(params, {})
        for name, column in self.rows.columns.items():
            converter, unit = _converter(name, column), None
            for header, values in ((column.column, row.metrics), (column.deviation, row.deviations)):
                if header and cells[header].lower() not in _MISSING:
                    number, printed = read_quantity(cells[header], converter, column.unit)
                    if column.unit_column:
                        printed = printed or _unit_in(cells[column.unit_column], converter, column, name)
                    # A deviation with no unit of its own is in its mean's.
                    unit = printed or converter.in_name(header) or unit or converter.in_record(cells, header)
                    if math.isfinite(value := converter.stored(number, unit)):
                        values[name] = value
        return row

    def _from_benchmarks(self, benchmarks: list[Benchmark]) -> list[Row]:
        """`params` renames arguments. With `metrics`, the spec chooses among the library's own fields."""
        rows, renamed = self.rows, {theirs.casefold(): ours for ours, theirs in self.rows.params.items()}
        texts = []
        for each in benchmarks:
            fields = each.fields[0] if each.fields else {}
            named = {renamed.get(key.casefold(), key): text for key, text in each.params.items()}
            texts.append(named | {ours: fields[key] for ours, key in rows.params.items() if key in fields})
        if absent := [key for ours, key in rows.params.items() if not any(ours in each for each in texts)]:
            known = {name: None for each in benchmarks for name in each.params}
            raise ValueError(f"no benchmark has the argument '{absent[0]}'{suggest(absent[0], known)}")
        found = []
        for each, params in zip(benchmarks, self._params(texts), strict=True):
            repetitions = each.repetitions
            if rows.metrics:
                blank = dict.fromkeys(rows.headers, "")
                repetitions = [{**self._row(params, blank | fields).metrics} for fields in each.fields]
            names = {name: None for metrics in repetitions for name in metrics}
            medians = {name: statistics.median(m[name] for m in repetitions if name in m) for name in names}
            row = Row(params, medians, {}, repetitions * (len(repetitions) > 1), each.status, each.cause)
            row.source, row.gpu, row.by_host = each.source, each.gpu, each.by_host
            if rows.metrics:
                row.source = (
                    f"the field '{getattr(rows.columns.get('duration_ns'), 'column', '')}' of the JSON"
                )
            elif each.deviation_ns:
                row.deviations["duration_ns"] = each.deviation_ns
            found.append(row)
        _refuse_repeats(found, ["a benchmark"] * len(found))
        return found


def _converter(name: str, column: Column) -> Converter:
    return Converter(expected_unit(name, column.unit), column.scale)


def _unit_in(cell: str, converter: Converter, column: Column, name: str) -> str:
    if cell != column.unit and not converter.bearing(cell, certain=True):
        raise ValueError(f"'{cell[:40]}' under {column.unit_column} is no unit of {name}")
    return cell


def _refuse_repeats(rows: list[Row], places: list[str]) -> None:
    seen: dict[str, Row] = {}
    for row, place in zip(rows, places, strict=True):
        if seen.setdefault(show_params(row.params), row) is not row:
            raise ValueError(
                f"{place} repeats {show_params(row.params)}; add the column that tells them apart to `params`"
            )


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter in (_WIDE_GAPS, _ANY_GAPS):
        return _ALIGNED_CELL.findall(line) if delimiter == _WIDE_GAPS else line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _aligned_cells(line: str, header: str, delimiter: str) -> list[str]:
    """By wide gaps; or where cells are blank, by the headers that the others stand under; or by words."""
    titles = list(re.finditer(_ALIGNED_CELL if delimiter == _WIDE_GAPS else r"\S+", header))
    cells = list(_ALIGNED_CELL.finditer(line))
    under = [
        [at for at, title in enumerate(titles) if cell.start() < title.end() and title.start() < cell.end()]
        for cell in cells
    ]
    placed = {ats[0]: cell[0] for ats, cell in zip(under, cells, strict=True) if len(ats) == 1}
    if 1 < len(placed) == len(cells) < len(titles):
        return [placed.get(at, "") for at in range(len(titles))]
    return [cell[0] for cell in cells] if len(cells) == len(titles) else line.split()


def _as_wanted(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The header, with the spec's spelling for a column that differs from it only in letter case."""
    folded = [name.casefold() for name in header]
    spellings = {name.casefold(): name for name in wanted if name not in header}
    return [
        spellings.get(key, name) if folded.count(key) == 1 and name not in wanted else name
        for name, key in zip(header, folded, strict=True)
    ]


def _find_header(lines: list[str], wanted: list[str]) -> tuple[int, str, list[str]]:
    best: list[str] = []
    folded = [name.casefold() for name in wanted]
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS if any(name in line.casefold() for name in folded) else ():
            cells = _as_wanted(_cells(line, delimiter), wanted)
            if set(wanted) <= set(cells):
                return index, delimiter, cells
            best = max(best, cells, key=lambda cells: len(set(wanted) & set(cells)))
    missing = next(name for name in wanted if name not in best)
    raise ValueError(f"no header has the column '{missing}'{suggest(missing, best)}")
