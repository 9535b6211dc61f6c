"""A table's header: finding it among other lines, and splitting rows as it dictates."""

import csv
import re
from dataclasses import dataclass, field
from functools import cached_property

from profcollect.parsers.lines import MAX_LINE

_DELIMITERS = ",;\t|"
WIDE_GAP = re.compile(r"\s{2,}")
_UNIT = re.compile(r"\(([^()]{1,12})\)$|\[([^\[\]]{0,40})\]$")
_NOT_KEY = re.compile(r"[^a-z0-9%]")
_ONE_LAUNCH = re.compile(r'"?ID"?[,;\t]"?\d+"?\s*', re.IGNORECASE)  # The only header of two columns.
_DASHES = re.compile(r"-+")
RULE = re.compile(r"\s*--[- ]*$")
_MAX_COLUMNS = 200_000  # The UI's export has one for each launch; no other layout has ten thousand.

# The csv module's own limit of 128 KiB would lose the rows of kernels with longer names.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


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
    """A column's name whatever its letter case, spacing and unit: `Time (%)` alone keeps the last."""
    name, unit = split_unit(label)
    return _NOT_KEY.sub("", name.lower()) + ("%" if unit == "%" else "")


@dataclass
class Header:
    names: list[str]
    delimiter: str
    """Empty for columns aligned with spaces."""
    line: str = ""
    spans: list[tuple[int, int | None]] = field(default_factory=list)
    name_last: bool = False
    """Whether the last cell is the rest of the line, since nsys does not double the quotes in it."""
    bare_name: bool = False
    """The same, where a name with delimiters in it may also lack its quotes."""

    @classmethod
    def of(cls, line: str) -> "Header":
        line = line.lstrip("\ufeff")
        delimiter = max(_DELIMITERS, key=line.count)
        marks = line.count(delimiter)
        if marks >= _MAX_COLUMNS:
            return cls([], delimiter, line)
        if marks < 2 and not _ONE_LAUNCH.fullmatch(line):
            return cls(WIDE_GAP.split(line.strip(), _MAX_COLUMNS), "", line)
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

    def unit(self, column: int) -> str:
        return split_unit(self.names[column])[1]

    def align(self, rule: str) -> None:
        """Take the columns' extents from the dashed rule under the header."""
        starts = [match.start() for match in _DASHES.finditer(rule)]
        self.spans = list(zip([0, *starts[1:]], [*starts[1:], None], strict=True))
        self.names = [self.line[start:end].strip() for start, end in self.spans]
        self.__dict__.pop("index", None)

    def split(self, line: str, width: int | None = None) -> list[str] | None:
        """A row's cells, or the last `width` of them. Only empty cells may lie beyond the header."""
        width = width or len(self.names)
        if not self.delimiter:
            if any(line[start - 1 : start].strip() for start, _ in self.spans[1:]):
                # Out of line with the rule, as after pasting: the gaps tell, if no cell is blank.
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
