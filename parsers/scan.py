"""Finding tables among a text file's other lines: their headers, their rows, and what is neither."""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from profcollect.parsers.errors import ANY_FAILURE, LOSES_LAUNCHES, ParseError
from profcollect.parsers.numerals import Numerals
from profcollect.parsers.source import MAX_LINE, Lines
from profcollect.parsers.table import Column, Contents, Shape, Table
from profcollect.parsers.units import nanoseconds

DELIMITERS = (",", ";", "\t", "|")
ALIGNED, BOXED = "", "\u2502"
"""The delimiters of columns aligned with spaces, and of a table drawn with box characters."""
WIDE_GAP = re.compile(r"\s{2,}")
_UNIT = re.compile(r"\(([^()]{1,12})\)$|\[([^\[\]]{0,40})\]$")
_NOT_KEY = re.compile(r"[^a-z0-9%]")
_ONE_LAUNCH = re.compile(r'"?ID"?[,;\t]"?\d+"?\s*', re.IGNORECASE)  # The only header of two columns.
_DASHES = re.compile(r"-+")
RULE = re.compile(r"\s*--[- ]*$")
_MAX_COLUMNS = 200_000  # The UI's export has one for each launch; no other layout has ten thousand.
# The csv module's own limit of 128 KiB would lose the rows of kernels with longer names.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
_PROBLEM = re.compile(
    r"==(?:ERROR|WARNING)==|^=+\d*=+ (?:Error|Warning)|^SKIPPED:|^ERROR: (?:Report|Database)"
    r"|^Invalid (?:read|write) of size|^(?:Read|Write)-write data race|^OCLGRIND FATAL|^Work-group divergence"
)
_ROUTINE = re.compile(r"will be replayed|were profiled in this range")
_PROGRESS = re.compile(r'\s*"?(?:==\w*==|NOTICE:|Generating |Using |RPL:)')
# After a title, a header ends the table before it, even one that no reader knows.
_TITLE = re.compile(
    r"""\s*"?(?:(?:Processing|Exporting|Running) \[|\*\* .*:\s*$|\[\d+/\d+\] Executing '"""
    r"|[A-Z][\w ()-]{3,60} Statistics\b|==\d+== (?:API calls|NVTX result|.{0,30}(?:result|activities)):"
    r'|==\d+== +Range "|ROCPROFV3 .*SUMMARY:)'
)
_FILLER = ' \t,;|"\0'
_TOTALS = ("total", "totals", "sum")
_MAX_QUOTED = 20  # A profiler's messages quoted in the warnings; a simulator can print one per work-item.
_COUNT = re.compile(r"\s*\d[\d.,' \u00a0\u202f\u2019\u2009\u066b\u066c\ufffd]*+(?:[eE][-+]?\d+)?\s*$")


def split(line: str, delimiter: str) -> list[str] | None:
    """One line's cells; None where a quote is left open, which must not swallow the next line."""
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line.rstrip(" ")], delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        return None


def split_unit(label: str) -> tuple[str, str]:
    """`Avg (ns)` and `Avg [ns]` as `Avg` and `ns`."""
    label = label.strip()
    match = _UNIT.search(label)
    return (label[: match.start()].strip(), match[1] or match[2] or "") if match else (label, "")


def key_of(label: str) -> str:
    """A column's name in lower case, without spaces, punctuation or any unit but `%`, as in `time%`."""
    name, unit = split_unit(label)
    return _NOT_KEY.sub("", name.lower()) + ("%" if unit == "%" else "")


@dataclass
class Header:
    """A table's column names, and how its rows are split. Columns are looked up by `key_of`."""

    names: list[str]
    delimiter: str
    line: str = ""
    spans: list[tuple[int, int | None]] = field(default_factory=list)
    name_last: bool = False
    """Whether the last cell is the rest of the line, since nsys does not double the quotes in it."""
    bare_name: bool = False
    """The same, where a name with delimiters in it may also lack its quotes."""

    @classmethod
    def of(cls, line: str) -> "Header":
        line = line.lstrip("\ufeff")
        delimiter = max((*DELIMITERS, BOXED), key=line.count)
        marks = line.count(delimiter)
        if marks >= _MAX_COLUMNS:
            return cls([], delimiter, line)
        if marks < 2 and not _ONE_LAUNCH.fullmatch(line):
            return cls(WIDE_GAP.split(line.strip(), _MAX_COLUMNS), ALIGNED, line)
        names = [name.strip() for name in split(line, delimiter) or []]
        while names and not names[-1]:
            names.pop()
        return cls(names, delimiter, line)

    @cached_property
    def index(self) -> dict[str, int]:
        return {key_of(name): at for at, name in reversed(list(enumerate(self.names)))}

    def has(self, *keys: str) -> bool:
        return all(key in self.index for key in keys)

    def find(self, *keys: str) -> int | None:
        """The column of the first of these keys that the header has."""
        return next((self.index[key] for key in keys if key in self.index), None)

    def cells(self, rows: Sequence[Sequence[str]], *keys: str) -> list[str]:
        """These rows' cells in the first of these columns that the header has; blank if it has none."""
        at = self.find(*keys)
        return ["" if at is None else row[at].strip() for row in rows]

    def unit(self, column: int) -> str:
        return split_unit(self.names[column])[1]

    def align(self, rule: str) -> None:
        """Take the columns' extents from the line of dashes under the header."""
        starts = [match.start() for match in _DASHES.finditer(rule)]
        self.spans = list(zip([0, *starts[1:]], [*starts[1:], None], strict=True))
        self.names = [self.line[start:end].strip() for start, end in self.spans]
        self.__dict__.pop("index", None)

    def split(self, line: str, width: int | None = None) -> list[str] | None:
        """A row's cells, or the last `width` of them. Only empty cells may lie beyond the header."""
        width = width or len(self.names)
        if not self.delimiter:
            if any(line[start - 1 : start].strip() for start, _ in self.spans[1:]):
                # Misaligned, as after pasting. Gaps still separate the cells, if none is blank.
                gapped = WIDE_GAP.split(line.strip())
                return gapped if len(gapped) == width else None
            return [line[start:end].strip() for start, end in self.spans]
        cells = split(line, self.delimiter)
        if cells is not None and (len(cells) <= width or not "".join(cells[width:]).strip()):
            return cells[:width]
        return self._with_loose_name(line, width) if self.name_last or self.bare_name else None

    def _with_loose_name(self, line: str, width: int) -> list[str] | None:
        mark = re.escape(self.delimiter)
        lead = re.match(rf'(?:(?:"[^"]*"|[^"{mark}]*){mark}){{{width - 1}}}', line)
        cells = split(lead[0], self.delimiter) if lead else None
        if not lead or not cells:
            return None
        name = line[lead.end() :].rstrip(self.delimiter + " ")
        if name.startswith('"'):
            if len(name) < 2 or not name.endswith('"'):
                return None
            name = name[1:-1]
        elif self.delimiter in name and '"' not in name and not self.bare_name:
            return None  # nsys would have quoted it, so the row has a cell too many.
        return [*cells[:-1], name]


def is_count(cell: str) -> bool:
    """Whether a cell looks like an unsigned number, which tells a row from a line of other output."""
    return _COUNT.match(cell) is not None


def _is_header(line: str) -> bool:
    names = [name for name in Header.of(line).names if name]
    return len(names) > 2 and all(name[:1].isalpha() for name in names)


def _has_cells(line: str, header: Header) -> bool:
    """Whether a line looks like a damaged row: it has at least half the cells, and numbers among them."""
    cells = (
        line.split(header.delimiter, len(header.names)) if header.delimiter else WIDE_GAP.split(line.strip())
    )
    numbers = sum(cell.strip(' "')[:1].isdigit() for cell in cells)
    is_total = any(cell.strip(' "').lower() in _TOTALS for cell in cells)
    return 2 * len(cells) >= len(header.names) and numbers >= 2 and not is_total


class Scan:
    """One reading of a text file. Readers take their rows from it, and it records every other line."""

    def __init__(
        self, found: Contents, lines: Lines, numerals: Numerals, starts_table: Callable[[str], bool]
    ) -> None:
        self.found, self.lines, self.numerals = found, lines, numerals
        self.title = ""
        """The latest title line, which can hold a table's unit or tell API calls from kernels."""
        self.problems: dict[str, int] = {}
        """The profiler's warnings and errors, and their lines."""
        self.truncated = False
        self.headers = 0
        """How many tables have begun, with rows or without."""
        self.ncu_launches = 0
        """How many launches ncu's lines of progress have announced."""
        self.recent: deque[str] = deque(maxlen=200)
        """The latest rows, with which a last line that may be cut short is compared."""
        self.starts_table = starts_table
        self._titled = False
        self._skipped: list[int] = []
        self._first_skipped = ""
        self._in_unknown_table = False
        self._cut_at = 0
        self._damaged = False  # Whether the current table has lost a row.
        self._lost_launches = False  # Whether any table of kernels has.
        self._unreadable: dict[str, str] = {}

    def error(self, cause: str) -> ParseError:
        return ParseError(f"{self.found.name}, line {self.lines.number}: {cause}")

    def take_title(self) -> str:
        """The title of the table that begins here, which says nothing of any later one."""
        title, self.title = self.title, ""
        return title

    def note(self, line: str) -> None:
        """Look for a title or a warning in a line that is outside any table."""
        self.ncu_launches += line.startswith("==PROF== Profiling")
        if _TITLE.match(line):
            self.title = line
        elif len(self.problems) < _MAX_QUOTED:
            if self._reports_problem(line[:1000]):
                self.problems.setdefault(line.strip(_FILLER)[:400], self.lines.number)
        elif len(self.problems) == _MAX_QUOTED and LOSES_LAUNCHES.search(line[:400]):
            self.problems.setdefault(line.strip(_FILLER)[:400], self.lines.number)

    @staticmethod
    def _reports_problem(line: str) -> bool:
        return bool(_PROBLEM.search(line) or ANY_FAILURE.search(line)) and not _ROUTINE.search(line)

    def ends_table(self, line: str, header: Header) -> bool:
        """Deal with a line that is not a row. If it opens another table, put it back."""
        if not line.strip(_FILLER) or RULE.match(line):
            return False
        if self.starts_table(line) or (self._titled and _is_header(line)):
            self._titled = False
            self.lines.unread()
            return True
        self.note(line)
        if _TITLE.match(line):
            self._titled = True
        elif not _PROGRESS.match(line):
            # A damaged row is warned of; the program's own output is not.
            row_like = header.delimiter in line if header.delimiter else line.lstrip()[:1].isdigit()
            if self.lines.unfinished and (row_like or re.fullmatch(r'"?[\d.]*"?|"\w*"?', line.strip())):
                self.cut_short()
            elif row_like:
                self._in_unknown_table |= _is_header(line)
                self.skip(line, was_row=not self._in_unknown_table and _has_cells(line, header))
        return False

    def skip(self, line: str, was_row: bool = False) -> None:
        self._damaged |= was_row
        self._first_skipped = self._first_skipped or line.strip()[:60]
        self._skipped.append(self.lines.number)

    def cut_short(self) -> None:
        self.truncated = self._damaged = True
        self._cut_at = self.lines.number

    def close_table(self, of_kernels: bool) -> None:
        """A row that a table of copies or API calls has lost leaves the kernels whole."""
        self._lost_launches |= self._damaged and of_kernels
        self._damaged = self._in_unknown_table = False

    def row(self, line: str, header: Header, accept: Callable[[list[str]], bool]) -> list[str] | None:
        """The cells of a line that is a whole row."""
        cells = header.split(line)
        if cells is None or not accept(cells):
            return None
        if self.lines.unfinished and not self.is_whole(line, header.delimiter or "  "):
            return None
        self._titled = self._in_unknown_table = False
        self.recent.append(line)
        return cells

    def rows(self, header: Header, accept: Callable[[list[str]], bool]) -> Iterator[list[str]]:
        """The rows up to the next table or the end of the file."""
        self.recent.clear()
        for line in self.lines:
            if cells := self.row(line, header, accept):
                yield cells
            elif self.ends_table(line, header):
                return

    def counted_rows(self, header: Header, count: int, name: int | None = None) -> Iterator[list[str]]:
        """The rows that have every cell, a number in the column `count`, and text in the column `name`."""
        width = len(header.names)
        return self.rows(
            header,
            lambda row: len(row) == width and is_count(row[count]) and (name is None or bool(row[name])),
        )

    def without_total(self, rows: list[list[str]], name: int, calls: int) -> list[list[str]]:
        """A summary's rows, without a last one that someone added to total the others."""
        if len(rows) > 1 and rows[-1][name].strip().lower() in ("", *_TOTALS):
            counts = self.numbers([row[calls] for row in rows], "Calls", whole=True)
            if counts[-1] == counts[:-1].sum():
                self.found.warn(
                    f"the last row, {rows[-1][name]!r}, is the total of the others and was left out"
                )
                return rows[:-1]
        return rows

    def is_whole(self, line: str, delimiter: str) -> bool:
        """Whether a last line without a line end is a whole row, judging by how earlier rows end."""
        if line.rstrip(delimiter).endswith('"'):
            return True
        last = line.rstrip(" ").rpartition(delimiter)[2].strip()
        earlier = {row.rstrip(" ").rpartition(delimiter)[2].strip() for row in self.recent}
        if not is_count(last) and (last in earlier or line.endswith(("]", ")", "  "))):
            return True
        if is_count(last):
            decimals = {len(cell.partition(".")[2]) for cell in earlier}
            if len(decimals) == 1 and len(last.partition(".")[2]) < min(decimals) >= 6:
                return False
            if earlier and len(last) + 3 < min(map(len, earlier)) >= 12:
                return False
        elif any(cell.startswith(last) for cell in earlier):
            return False
        self.found.warn(
            f"the file has no final line end; if it is truncated, so is its last value, {last[-40:]!r}",
            self.lines.number,
        )
        return True

    def number(self, cell: str, what: str, whole: bool = False) -> float:
        """A cell that should hold a number; NaN, with a warning where it holds other text."""
        value = self.numerals.read(cell, whole)
        if value is None:
            self.unreadable(what, cell)
        return math.nan if value is None else value

    def numbers(self, cells: Sequence[str], what: str, whole: bool = False) -> Column:
        values, other = self.numerals.column(cells, whole)
        if other:
            self.unreadable(what, next(iter(other.values())))
        return values

    def column(self, header: Header, rows: list[list[str]], *keys: str, whole: bool = False) -> Column:
        """The numbers in the first of these columns that the header has; NaN if it has none."""
        return self.numbers(header.cells(rows, *keys), header.names[header.find(*keys) or 0], whole)

    def unit_ns(self, header: Header, column: int, default: str = "") -> float:
        """Nanoseconds in the unit that a column's name gives."""
        if (factor := nanoseconds(header.unit(column) or default)) is None:
            raise self.error(f"unknown unit of time in the column {header.names[column]!r}")
        return factor

    def shape(self, cells: Sequence[str]) -> Shape | None:
        """A grid or a block from its three sizes."""
        sizes = [self.numerals.read(cell, whole=True) for cell in cells]
        known = [int(size) for size in sizes if size is not None and size > 0]
        return (known[0], known[1], known[2]) if len(known) == len(sizes) == 3 else None

    def unreadable(self, what: str, cell: str) -> None:
        self._unreadable.setdefault(what, cell.strip()[:40])

    def finish(self) -> None:
        """Warn of everything that was skipped or could not be read."""
        warn = self.found.lacks_launches if self._lost_launches else self.found.warn
        if self.truncated:
            warn("the file is truncated in the middle of a row, which is left out", self._cut_at)
        for problem, line in self.problems.items():
            say = self.found.lacks_launches if LOSES_LAUNCHES.search(problem) else self.found.warn
            say(f"the profiler said: {problem}", line)
        if self._skipped:
            more = f", as were {len(self._skipped) - 1} more such lines" if len(self._skipped) > 1 else ""
            message = f"{self._first_skipped!r} is not a whole row of the table and was skipped{more}"
            warn(message, self._skipped[0])
        for what, cell in list(self._unreadable.items())[:_MAX_QUOTED]:
            self.found.warn(f"{cell!r} under {what} is not a number, so that value is missing")

    def ends_early(self, sign: str, launches: float) -> None:
        """A cut between two lines loses launches, unless all that ncu announced are here."""
        say = self.found.warn if 0 < self.ncu_launches <= launches else self.found.lacks_launches
        say(f"{sign}: is the file truncated?")

    def without_cut_launch(self, table: Table, cells: Column) -> Table:
        """Where a launch takes many rows, a truncated file can end within one. `cells` counts its rows."""
        if len(table) < 2 or self.lines.buffered or cells[-1] >= cells[:-1].min():
            return table
        kernel = table.labels[table.codes[-1]].kernel[:60]
        if not self.truncated:
            self.ends_early(
                f"the last launch, of {kernel}, has fewer rows than any other", table.calls().sum()
            )
            return table
        self.found.warn(f"the last launch, of {kernel}, is incomplete and left out, as the file is truncated")
        return table.take(slice(-1))
