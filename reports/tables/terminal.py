"""Tables for a terminal. A figure is never cut short: a table too wide goes on below."""

from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from profcollect.reports.tables.model import BEST, Cell, Table
from profcollect.text import one_line

GAP = 2
# Text wraps down to this width before figures are moved to a further part.
MIN_LABEL = 12
_RULE = box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")


def _text(text: str, style: str = "") -> Text:
    """Rich reads no markup in a `Text`, but passes escape codes on."""
    return Text(one_line(text), style)


def print_line(console: Console, line: str, style: str = "") -> None:
    console.print(_text(line, style))


def print_table(console: Console, table: Table) -> None:
    print_line(console, table.title, "bold")
    if table.subtitle:
        print_line(console, table.subtitle, "dim")
    cells = list(zip(*table.rows, strict=True))
    columns = [[_text(cell.text) for cell in column] for column in cells[: table.labels]]
    columns += [_aligned(column) for column in cells[table.labels :]]
    for part in _parts(table, columns, console.width):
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


def _aligned(cells: tuple[Cell, ...]) -> list[Text]:
    """Figures end in one place, with their spreads and marks after them."""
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


def _parts(table: Table, columns: list[list[Text]], room: int) -> Iterator[dict[int, int]]:
    """The columns of each part and their widths. The label columns are repeated in every part."""
    bodies = [max(text.cell_len for text in column) for column in columns]
    roomy = [max(body, cell_len(header)) for body, header in zip(bodies, table.headers, strict=True)]
    if sum(roomy) + GAP * (len(roomy) - 1) <= room:
        yield dict(enumerate(roomy))
        return
    widths = [
        max(body, min(max(map(cell_len, header.split()), default=1), 2 * MIN_LABEL))
        for body, header in zip(bodies, table.headers, strict=True)
    ]
    labels, figures = widths[: table.labels], widths[table.labels :]
    needed = sum(figures) + GAP * (len(widths) - 1)
    # Wrap long text if that keeps the table in one part; if nothing does, it gets half the room.
    fits = sum(min(width, MIN_LABEL) for width in labels) + needed <= room
    allowed = room - needed if fits else room // 2
    while sum(labels) > allowed and max(labels) > (MIN_LABEL if fits else 4):
        labels[labels.index(max(labels))] -= 1
    part = dict(enumerate(labels))
    for index, width in enumerate(figures, table.labels):
        if len(part) > table.labels and sum(part.values()) + GAP * len(part) + width > room:
            yield _widened(part, roomy, room)
            part = dict(enumerate(labels))
        part[index] = width
    yield _widened(part, roomy, room)


def _widened(part: dict[int, int], roomy: list[int], room: int) -> dict[int, int]:
    """Room that is left over goes to the columns that wrap, from the left."""
    spare = max(room - sum(part.values()) - GAP * (len(part) - 1), 0)
    widths = {}
    for index, width in part.items():
        widths[index] = min(roomy[index], width + spare)
        spare -= widths[index] - width
    return widths
