"""One pass over a text file: its lines, its numbers, and an account of what was not a row."""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from profcollect.parsers.errors import ParseError
from profcollect.parsers.failures import ANY_FAILURE, LOSES_LAUNCHES
from profcollect.parsers.header import RULE, WIDE_GAP, Header
from profcollect.parsers.lines import Lines
from profcollect.parsers.numerals import Numerals
from profcollect.parsers.table import Column, Contents, Shape, Table

_COMPLAINT = re.compile(
    r"==(?:ERROR|WARNING)==|^=+\d*=+ (?:Error|Warning)|^SKIPPED:|^ERROR: (?:Report|Database)"
    r"|^Invalid (?:read|write) of size|^(?:Read|Write)-write data race|^OCLGRIND FATAL|^Work-group divergence"
)
_ROUTINE = re.compile(r"will be replayed|were profiled in this range")
_CHATTER = re.compile(r'\s*"?(?:==\w*==|NOTICE:|Generating |Using |RPL:)')
# After a title, a header ends the table before it, even one that no reader knows.
_TITLE = re.compile(
    r"""\s*"?(?:(?:Processing|Exporting|Running) \[|\*\* .*:\s*$|\[\d+/\d+\] Executing '"""
    r"|[A-Z][\w ()-]{3,60} Statistics\b|==\d+== (?:API calls|NVTX result|.{0,30}(?:result|activities)):"
    r'|==\d+== +Range "|ROCPROFV3 .*SUMMARY:)'
)
_FILLER = ' \t,;|"\0'
_TOTALS = ("total", "totals", "sum")
_MAX_QUOTED = 20  # Complaints repeated in the warnings; a simulator can print one per work-item.
_COUNT = re.compile(r"\s*\d[\d.,' \u00a0\u202f\u2019\u2009\u066b\u066c\ufffd]*+(?:[eE][-+]?\d+)?\s*$")


def is_count(cell: str) -> bool:
    """Whether a cell looks like an unsigned number, which tells a row from a line of other output."""
    return _COUNT.match(cell) is not None


def _is_header(line: str) -> bool:
    names = [name for name in Header.of(line).names if name]
    return len(names) > 2 and all(name[:1].isalpha() for name in names)


def _has_cells(line: str, header: Header) -> bool:
    """Whether a line has half a row's cells or more, with numbers among them, as other output seldom does."""
    cells = (
        line.split(header.delimiter, len(header.names)) if header.delimiter else WIDE_GAP.split(line.strip())
    )
    numbers = sum(cell.strip(' "')[:1].isdigit() for cell in cells)
    is_total = any(cell.strip(' "').lower() in _TOTALS for cell in cells)
    return 2 * len(cells) >= len(header.names) and numbers >= 2 and not is_total


class Scan:
    def __init__(
        self, found: Contents, lines: Lines, numerals: Numerals, starts_table: Callable[[str], bool]
    ) -> None:
        self.found, self.lines, self.numerals = found, lines, numerals
        self.title = ""
        """The latest title line, which can hold a table's unit or tell API calls from kernels."""
        self.complaints: dict[str, int] = {}
        self.truncated = False
        self.headers = 0
        self.ncu_launches = 0
        """How many launches ncu's lines of progress have announced."""
        self.recent: deque[str] = deque(maxlen=200)
        """The latest rows, to judge a last line by."""
        self.starts_table = starts_table
        self._titled = False
        self._strays: list[int] = []
        self._first_stray = ""
        self._foreign = False  # Whether the lines in hand follow the header of a table that no reader knows.
        self._cut_at = 0
        self._damaged = False  # Whether the table in hand has lost a row.
        self._lost = False  # Whether a table of kernels has.
        self._unreadable: dict[str, str] = {}

    def error(self, cause: str) -> ParseError:
        return ParseError(f"{self.found.name}, line {self.lines.number}: {cause}")

    def take_title(self) -> str:
        """The title of the table that begins here, which says nothing of any later one."""
        title, self.title = self.title, ""
        return title

    def note(self, line: str) -> None:
        """Take in a line that is outside any table."""
        self.ncu_launches += line.startswith("==PROF== Profiling")
        if _TITLE.match(line):
            self.title = line
        elif len(self.complaints) < _MAX_QUOTED:
            if self._complains(line[:1000]):
                self.complaints.setdefault(line.strip(_FILLER)[:400], self.lines.number)
        elif len(self.complaints) == _MAX_QUOTED and LOSES_LAUNCHES.search(line[:400]):
            self.complaints.setdefault(line.strip(_FILLER)[:400], self.lines.number)

    @staticmethod
    def _complains(line: str) -> bool:
        return bool(_COMPLAINT.search(line) or ANY_FAILURE.search(line)) and not _ROUTINE.search(line)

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
        elif not _CHATTER.match(line):
            # Other output has no business in the warnings, but a damaged row does.
            row_like = header.delimiter in line if header.delimiter else line.lstrip()[:1].isdigit()
            if self.lines.unfinished and (row_like or re.fullmatch(r'"?[\d.]*"?|"\w*"?', line.strip())):
                self.cut_short()
            elif row_like:
                self._foreign |= _is_header(line)
                self.skip(line, was_row=not self._foreign and _has_cells(line, header))
        return False

    def skip(self, line: str, was_row: bool = False) -> None:
        self._damaged |= was_row
        self._first_stray = self._first_stray or line.strip()[:60]
        self._strays.append(self.lines.number)

    def cut_short(self) -> None:
        self.truncated = self._damaged = True
        self._cut_at = self.lines.number

    def close_table(self, of_kernels: bool) -> None:
        """A row that a table of copies or API calls has lost leaves the kernels whole."""
        self._lost |= self._damaged and of_kernels
        self._damaged = self._foreign = False

    def row(self, line: str, header: Header, accept: Callable[[list[str]], bool]) -> list[str] | None:
        """The cells of a line that is a whole row."""
        cells = header.split(line)
        if cells is None or not accept(cells):
            return None
        if self.lines.unfinished and not self.is_whole(line, header.delimiter or "  "):
            return None
        self._titled = self._foreign = False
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

    def without_total(self, rows: list[list[str]], name: int, calls: int) -> list[list[str]]:
        """A summary's rows, less a last one that someone added to total the others."""
        if len(rows) > 1 and rows[-1][name].strip().lower() in ("", *_TOTALS):
            counts = self.numbers([row[calls] for row in rows], "Calls", whole=True)
            if counts[-1] == counts[:-1].sum():
                self.found.warn(
                    f"the last row, {rows[-1][name]!r}, is the total of the others and was left out"
                )
                return rows[:-1]
        return rows

    def is_whole(self, line: str, delimiter: str) -> bool:
        """Judge a last line that has no line end by how the rows before it end."""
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

    def shape(self, cells: Sequence[str]) -> Shape | None:
        """A grid or a block from its three sizes."""
        sizes = [self.numerals.read(cell, whole=True) for cell in cells]
        known = [int(size) for size in sizes if size is not None and size > 0]
        return (known[0], known[1], known[2]) if len(known) == len(sizes) == 3 else None

    def unreadable(self, what: str, cell: str) -> None:
        self._unreadable.setdefault(what, cell.strip()[:40])

    def finish(self) -> None:
        """Turn the account into warnings."""
        warn = self.found.lacks_launches if self._lost else self.found.warn
        if self.truncated:
            warn("the file is truncated in the middle of a row, which is left out", self._cut_at)
        for complaint, line in self.complaints.items():
            say = self.found.lacks_launches if LOSES_LAUNCHES.search(complaint) else self.found.warn
            say(f"the profiler said: {complaint}", line)
        if self._strays:
            more = f", as were {len(self._strays) - 1} more such lines" if len(self._strays) > 1 else ""
            message = f"{self._first_stray!r} is not a whole row of the table and was skipped{more}"
            warn(message, self._strays[0])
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
