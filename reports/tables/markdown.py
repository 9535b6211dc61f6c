"""Tables in GitHub's Markdown."""

import re
from collections.abc import Iterable

from profcollect.reports.tables.model import Cell, Table
from profcollect.text import one_line

# An underscore within a word is plain text. `@`, `#` and `://` would mention, cite and link.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)]( |$))")


def escape(text: str) -> str:
    # Leading blanks would make a block of code.
    return _LIST_NUMBER.sub(r"\1\\", _SPECIAL.sub(r"\\\g<0>", one_line(text).lstrip()))


def bullets(points: Iterable[str]) -> str:
    return "\n".join(f"- {escape(point)}" for point in points)


def paragraphs(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def markdown_table(table: Table) -> str:
    rule = ["---" if index < table.labels else "---:" for index in range(len(table.headers))]
    rows = [
        [escape(header) for header in table.headers],
        rule,
        *([_cell(c) for c in row] for row in table.rows),
    ]
    blocks = [
        f"### {escape(table.title)}",
        escape(table.subtitle),
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        escape("; ".join([*table.notes, *table.legend_in_bold()])),
    ]
    return paragraphs(blocks)


def _cell(cell: Cell) -> str:
    text = cell.text if isinstance(cell.value, int | float) else escape(cell.text)
    mark = f"\\[{cell.mark}\\]" if cell.mark else ""
    return " ".join(filter(None, [f"**{text}**" if cell.best else text, cell.spread, mark]))
