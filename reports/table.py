"""A table of figures, and how it is written for a terminal, in Markdown and in LaTeX."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from profcollect.model import Value
from profcollect.parsers.catalogue import Number
from profcollect.quantities import Unit
from profcollect.text import joined, one_line, shorten

BEST = "*"
NOT_MEASURED = "-"

GAP = 2
# In a narrow terminal, labels wrap down to this width before the table is split into parts.
MIN_LABEL = 12
_RULE = box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")

# An underscore within a word is plain text. On GitHub, `@`, `#` and `://` would make links.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
CODE = re.compile(r"(?<!`)`([^`]+)`(?!`)")
"""How our messages mark a key or a command."""
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)]( |$))")

# The article class in \small holds about this many characters in a line, and rows on a page.
_LATEX_LINE, _LATEX_PAGE = 70, 36
# Headers and labels wrap at these lengths.
_LATEX_HEADER, _LATEX_LABEL = 14, 24
_LATEX_STYLE = r"\small\setlength{\tabcolsep}{4pt}"
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After `\\` or a rule, these would be read as the command's options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "µ": r"$\mu$",
        "…": r"\ldots{}",
        "\ufffd": "?",
    }
)
# TeX would set `--fast` with a dash.
_LIGATURE = re.compile(r"([-,'`])(?=\1)|[!?](?=`)")


@dataclass(slots=True)
class Cell:
    text: str = ""
    value: Value | None = None
    """The unrounded value for exports, in the header's unit."""
    spread: str = ""
    best: bool = False
    origin: str = ""
    """The device and the clock that measured it."""
    mark: str = ""
    """In a table with several origins, the letter of the footnote that gives this cell's."""


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    """Unique in a report, and safe as a file name."""
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    labels: int
    """How many columns, from the left, hold text rather than figures."""
    subtitle: str = ""
    notes: list[str] = field(default_factory=list)
    best: str = ""
    """What the marked cells are the best of, for the legend."""
    signs: list[str] = field(default_factory=list)
    """The rest of the legend. Tables printed together share one."""
    unit: str = ""
    """The unit of all the figures, if the headers do not name it."""

    @property
    def legend(self) -> list[str]:
        """For formats that set the best cells in bold."""
        return [f"Bold: {self.best}", *self.signs] if self.best else self.signs

    def unrounded(self) -> list[list[Value | None]]:
        """The header and the rows for export, which has no notes: the origin and the unit become columns."""
        header: list[Value | None] = [*self.headers]
        rows = [[cell.value for cell in row] for row in self.rows]
        if any(cell.origin for row in self.rows for cell in row):
            header.append("origin")
            rows = [[*values, self._origins(row)] for values, row in zip(rows, self.rows, strict=True)]
        if self.unit:
            header.append("unit")
            rows = [[*values, self.unit] for values in rows]
        return [header, *rows]

    def _origins(self, row: list[Cell]) -> str:
        columns: dict[str, list[str]] = {}
        for header, cell in zip(self.headers[self.labels :], row[self.labels :], strict=True):
            if cell.value is not None:
                columns.setdefault(cell.origin, []).append(header)
        if len(columns) < 2:
            return next(iter(columns), "")
        return "; ".join(
            f"{', '.join(headers)}: {origin or 'not recorded'}" for origin, headers in columns.items()
        )


def number_cell(value: Number | None, unit: Unit, origin: str = "") -> Cell:
    if value is None:
        return Cell(NOT_MEASURED)
    return Cell(unit.format(value), unit.convert(value), origin=origin)


def kernel_cells(names: Sequence[tuple[str, str]], length: int) -> list[Cell]:
    """A cell for each (short name, full name). Kernels that share a short name are numbered."""
    texts = {full: one_line(shorten(short, length)) for short, full in names}
    namesakes, seen = Counter(texts.values()), Counter[str]()
    for full, text in texts.items():
        seen[text] += 1
        texts[full] = f"{text} #{seen[text]}" if namesakes[text] > 1 else text
    return [Cell(texts[full], full) for _, full in names]


def _split_columns(widths: Sequence[int], labels: int, room: int) -> Iterator[list[int]]:
    """Splits a table's columns into parts that fit `room`. Every part repeats the first `labels` columns."""
    part = list(range(labels))
    for column in range(labels, len(widths)):
        if len(part) > labels and sum(widths[index] + GAP for index in part) + widths[column] > room:
            yield part
            part = list(range(labels))
        part.append(column)
    yield part


def _text(text: str, style: str = "") -> Text:
    """Rich ignores markup in a `Text` but would pass escape codes to the terminal, so they are removed."""
    return Text(one_line(text), style)


def print_line(console: Console, line: str, style: str = "") -> None:
    console.print(_text(line, style))


def print_table(console: Console, table: Table) -> None:
    """Never cuts a figure short: the columns that do not fit continue in a further part below."""
    print_line(console, table.title, "bold")
    if table.subtitle:
        print_line(console, table.subtitle, "dim")
    cells = list(zip(*table.rows, strict=True))
    columns = [[_text(cell.text) for cell in column] for column in cells[: table.labels]]
    columns += [_aligned_figures(column) for column in cells[table.labels :]]
    for number, part in enumerate(_terminal_parts(table, columns, console.width)):
        if number:
            console.print()
        grid = RichTable(
            box=_RULE, show_edge=False, pad_edge=False, padding=(0, 0, 0, GAP - 1), header_style=""
        )
        for index, width in part.items():
            justify: JustifyMethod = "left" if index < table.labels else "right"
            grid.add_column(_text(table.headers[index]), justify=justify, width=width, overflow="fold")
            if index >= table.labels:
                # Rich would drop a figure's trailing blanks before aligning it.
                for text in columns[index]:
                    text.align("right", width)
                    text.justify = "left"
        for row in zip(*(columns[index] for index in part), strict=True):
            grid.add_row(*row)
        console.print(grid)
    for note in table.notes:
        print_line(console, note, "dim")


def _aligned_figures(cells: tuple[Cell, ...]) -> list[Text]:
    """A column of figures, padded so that the numbers line up, and the spreads and marks after them too."""
    spread = max(len(cell.spread) for cell in cells)
    marks = [(BEST if cell.best else "") + (f"[{cell.mark}]" if cell.mark else "") for cell in cells]
    mark = max(map(len, marks))
    figure = max((len(cell.text) for cell in cells if cell.value is not None), default=0)
    texts = []
    for cell, signs in zip(cells, marks, strict=True):
        if cell.value is None and len(cell.text) > figure:
            texts.append(Text(cell.text, "dim" if cell.text in ("skipped", "unsupported") else "red"))
            continue
        text = Text(cell.text, "bold green" if cell.best else "")
        if spread:
            text.append(f" {cell.spread:>{spread}}", "not bold dim")
        if mark:
            text.append(f" {signs:<{mark}}")
        texts.append(text)
    return texts


def _terminal_parts(table: Table, columns: list[list[Text]], room: int) -> Iterator[dict[int, int]]:
    """For each part of a table that is printed separately: its columns, and their widths."""
    bodies = [max(text.cell_len for text in column) for column in columns]
    unwrapped = [max(body, cell_len(header)) for body, header in zip(bodies, table.headers, strict=True)]
    if sum(unwrapped) + GAP * (len(unwrapped) - 1) <= room:
        yield dict(enumerate(unwrapped))
        return
    widths = [
        max(body, min(max(map(cell_len, header.split()), default=1), 2 * MIN_LABEL))
        for body, header in zip(bodies, table.headers, strict=True)
    ]
    labels, figures = widths[: table.labels], widths[table.labels :]
    needed = sum(figures) + GAP * (len(widths) - 1)
    # Wrap long labels if that keeps the table in one part. Otherwise they get half the width.
    fits = sum(min(width, MIN_LABEL) for width in labels) + needed <= room
    allowed = room - needed if fits else room // 2
    while sum(labels) > allowed and max(labels) > (MIN_LABEL if fits else 4):
        labels[labels.index(max(labels))] -= 1
    widths = labels + figures
    for indices in _split_columns(widths, table.labels, room):
        # Any spare width goes to the wrapped columns, from the left.
        spare = max(room - sum(widths[index] for index in indices) - GAP * (len(indices) - 1), 0)
        part = {}
        for index in indices:
            part[index] = min(unwrapped[index], widths[index] + spare)
            spare -= part[index] - widths[index]
        yield part


def escape_markdown(text: str) -> str:
    # Leading blanks would make a block of code.
    return _LIST_NUMBER.sub(r"\1\\", _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text).lstrip()))


def markdown_sentence(text: str) -> str:
    """Like `escape_markdown`, but what is in backticks becomes code, in which nothing is markup."""
    parts = CODE.split(one_line(text).lstrip())
    escaped = (_MARKDOWN_SPECIAL.sub(r"\\\g<0>", part) for part in parts)
    pieces = (
        f"`{part}`" if index % 2 else plain
        for index, (part, plain) in enumerate(zip(parts, escaped, strict=True))
    )
    return _LIST_NUMBER.sub(r"\1\\", "".join(pieces))


def markdown_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_sentence(item)}" for item in items)


def markdown_table(table: Table) -> str:
    rule = ["---" if index < table.labels else "---:" for index in range(len(table.headers))]
    rows = [
        [escape_markdown(header) for header in table.headers],
        rule,
        *([_markdown_cell(c) for c in row] for row in table.rows),
    ]
    blocks = [
        f"### {escape_markdown(table.title)}",
        escape_markdown(table.subtitle),
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        markdown_sentence(
            joined(" ", *(f"{note.rstrip('.')}." for note in table.notes), "; ".join(table.legend))
        ),
    ]
    return joined("\n\n", *blocks)


def _markdown_cell(cell: Cell) -> str:
    text = cell.text if isinstance(cell.value, int | float) else escape_markdown(cell.text)
    mark = f"\\[{cell.mark}\\]" if cell.mark else ""
    return joined(" ", f"**{text}**" if cell.best else text, cell.spread, mark)


def escape_latex(text: str) -> str:
    return _LIGATURE.sub(r"\g<0>{}", one_line(text).translate(_LATEX_ESCAPES))


def latex_table(table: Table) -> str:
    """A float, scaled down if it is too wide; or a longtable, which LaTeX breaks across pages."""
    sentences = (table.title, table.subtitle, *table.notes, *table.legend)
    caption = escape_latex(". ".join(sentence.rstrip(".") for sentence in sentences if sentence))
    heading = [rf"\caption{{{caption}.}}", rf"\label{{tab:{table.name.replace('_', '-')}}}"]
    headers = [textwrap.wrap(header, _LATEX_HEADER, break_long_words=False) for header in table.headers]
    columns, length = "", 0
    for index, lines in enumerate(headers):
        texts = [*lines, *(row[index].text + row[index].spread for row in table.rows)]
        width = max(map(len, texts), default=0)
        wraps = index < table.labels and width > _LATEX_LABEL
        columns += f"p{{{_LATEX_LABEL // 2}em}}" if wraps else "l" if index < table.labels else "r"
        length += GAP + (_LATEX_LABEL if wraps else width)
    head = [r"\toprule", " & ".join(map(_latex_header, headers)) + r" \\", r"\midrule"]
    body = [*(" & ".join(map(_latex_cell, row)) + r" \\" for row in table.rows), r"\bottomrule"]
    if len(table.rows) > _LATEX_PAGE:
        opening = [rf"{{{_LATEX_STYLE}", rf"\begin{{longtable}}{{{columns}}}", *heading, r"\\"]
        return "\n".join([*opening, *head, r"\endfirsthead", *head, r"\endhead", *body, r"\end{longtable}}"])
    tabular = "\n".join([rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}"])
    if length > _LATEX_LINE:
        tabular = rf"\resizebox{{\linewidth}}{{!}}{{{tabular}}}"
    opening = [r"\begin{table}[!htbp]", rf"\centering{_LATEX_STYLE}", *heading]
    return "\n".join([*opening, tabular, r"\end{table}"])


def _latex_header(lines: list[str]) -> str:
    text = r"\\".join(map(escape_latex, lines))
    return rf"\shortstack{{{text}}}" if len(lines) > 1 else text


def _latex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{escape_latex(cell.text)}}}" if cell.best else escape_latex(cell.text)
    if cell.spread:
        text += rf"\,{{\footnotesize {escape_latex(cell.spread)}}}"
    return text + (rf"\textsuperscript{{{cell.mark}}}" if cell.mark else "")
