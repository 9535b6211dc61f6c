"""Tables in LaTeX, for the booktabs package."""

import math
import re
import textwrap
from collections.abc import Iterator

from profcollect.reports.tables.model import Cell, Table
from profcollect.text import one_line

# What the article class holds in \small: characters in a line, and rows on a page below a caption.
_LINE, _PAGE = 72, 36
# In characters: the space between columns, and the most that a label takes in a crowded table.
_GAP, _LABEL = 2, 24

_ESCAPES = str.maketrans(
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


def escape(text: str) -> str:
    return _LIGATURE.sub(r"\g<0>{}", one_line(text).translate(_ESCAPES))


def latex_table(table: Table) -> str:
    """A table too wide or too long for a page goes on in further floats, which repeat its labels."""
    legend = table.legend_in_bold()
    caption = ". ".join(
        part.rstrip(".") for part in (table.title, table.subtitle, *table.notes, *legend) if part
    )
    widths = _widths(table)
    kinds = [_column(table, index, width) for index, width in enumerate(widths)]
    headers = [_header(text, widths[index], index < table.labels) for index, text in enumerate(table.headers)]
    heading = [rf"\caption{{{escape(caption)}.}}", rf"\label{{tab:{table.name.replace('_', '-')}}}"]
    floats: list[str] = []
    for columns in _across(table, widths):
        for rows in _down(table, widths):
            floats.append("\n".join([
                r"\begin{table}[!htbp]",
                r"\centering\small\setlength{\tabcolsep}{4pt}",
                *([rf"{escape(table.title)}, continued\par\smallskip"] if floats else heading),
                rf"\begin{{tabular}}{{{''.join(kinds[index] for index in columns)}}}",
                r"\toprule",
                " & ".join(headers[index] for index in columns) + r" \\",
                r"\midrule",
                *(" & ".join(_cell(row[index]) for index in columns) + r" \\" for row in rows),
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
            ]))  # fmt: skip
    return "\n\n".join(floats)


def _length(cell: Cell) -> int:
    return len(cell.text) + len(cell.spread) + bool(cell.spread) + len(cell.mark)


def _widths(table: Table) -> list[int]:
    """In characters. Headers give way first, by breaking between words, and then long labels."""
    bodies = [
        max((_length(row[index]) for row in table.rows), default=0) for index in range(len(table.headers))
    ]
    widths = [max(body, len(header)) for body, header in zip(bodies, table.headers, strict=True)]
    if sum(widths) + _GAP * len(widths) <= _LINE:
        return widths
    words = (max(map(len, header.split()), default=0) for header in table.headers)
    widths = [max(pair) for pair in zip(bodies, words, strict=True)]
    return [min(width, _LABEL) if index < table.labels else width for index, width in enumerate(widths)]


def _across(table: Table, widths: list[int]) -> Iterator[list[int]]:
    columns = list(range(table.labels))
    for index in range(table.labels, len(widths)):
        if len(columns) > table.labels and sum(widths[each] + _GAP for each in (*columns, index)) > _LINE:
            yield columns
            columns = list(range(table.labels))
        columns.append(index)
    yield columns


def _down(table: Table, widths: list[int]) -> Iterator[list[list[Cell]]]:
    rows: list[list[Cell]] = []
    lines = 0
    for row in table.rows:
        labels = zip(row[: table.labels], widths, strict=False)
        height = max([1, *(math.ceil(len(cell.text) / max(width, 1)) for cell, width in labels)])
        if rows and lines + height > _PAGE:
            yield rows
            rows, lines = [], 0
        rows.append(row)
        lines += height
    yield rows


def _column(table: Table, index: int, width: int) -> str:
    if index >= table.labels:
        return "r"
    wraps = any(len(row[index].text) > width for row in table.rows)
    return rf"p{{{width / 2}em}}" if wraps else "l"


def _header(text: str, width: int, is_label: bool) -> str:
    if len(lines := textwrap.wrap(text, max(width, 1), break_long_words=False)) < 2:
        return escape(text)
    return rf"\shortstack[{'l' if is_label else 'r'}]{{" + r"\\".join(map(escape, lines)) + "}"


def _cell(cell: Cell) -> str:
    text = rf"\textbf{{{escape(cell.text)}}}" if cell.best else escape(cell.text)
    if cell.spread:
        text += rf"\,{{\footnotesize {escape(cell.spread)}}}"
    return text + (rf"\textsuperscript{{{cell.mark}}}" if cell.mark else "")
