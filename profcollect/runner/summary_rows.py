"""Telling the totals and averages in a program's table from the rows that are cases."""

import math
import re
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal

Cells = Mapping[str, str]

_TOTAL = re.compile(r"(grand |sub-? ?)?totals?|overall|summary|geo(metric|\.)?[-_ ]?mean|gmean|harmonic mean")
_STATISTIC = re.compile(r"sum|average|avg|mean|median|min(imum)?|max(imum)?|std\.?[_ ]?dev|all")
_TRIMMINGS = re.compile(r"^\W+|( time| ?\(.*\)| of .*)?\W*$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_COMPUTED: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": math.fsum,
    **dict.fromkeys(("average", "avg", "mean"), statistics.fmean),
    "median": statistics.median,
    "min": min,
    "max": max,
}
_ADDED_UP = ("sum", "average", "avg", "mean")
_MOST_FOOTERS = 10
_BLANK = ("", "-", "n/a", "*")


def _label(cell: str) -> str:
    """The word, if the cell is one that may head a summary."""
    word = _TRIMMINGS.sub("", cell.lower()) if len(cell) < 80 and not cell.isdecimal() else ""
    return word if _TOTAL.fullmatch(word) or _STATISTIC.fullmatch(word) else ""


def is_summary_line(cells: Sequence[str]) -> bool:
    """For a line that does not fit the header, such as `Total: 5 ms`."""
    return bool(_label(next(filter(None, cells), "").partition(":")[0]))


def summary_rows(
    rows: Sequence[Cells], params: Collection[str], figures: Collection[str], warnings: list[str]
) -> set[int]:
    """The indexes of the summaries. `params` and `figures` are headers.

    `sum`, `mean` and `max` are also operations that programs time, so the table must bear them out.
    """
    found: set[int] = set()
    for column in rows[0].keys() - set(figures) if rows else ():
        words = {cell: _label(cell) for cell in {row[column] for row in rows}}
        labels = {index: word for index, row in enumerate(rows) if (word := words[row[column]])}
        others = [row for index, row in enumerate(rows) if index not in labels]
        if not (labels and others):
            continue
        named = [row for row in others if any(row[name].lower() not in _BLANK for name in params)]
        filled = [name for name in params if all(row[name].lower() not in _BLANK for row in named)]
        lacking = {index for index in labels if any(rows[index][name].lower() in _BLANK for name in filled)}
        if column not in params:
            found |= lacking
            continue
        is_numeric = all(_NUMBER.fullmatch(row[column]) for row in named)
        odd = {index for index, word in labels.items() if index in lacking or (is_numeric and word != "all")}
        # In lower case, these may be an operation that has no such parameter, or a number of threads.
        plausible = ("min", "max") if is_numeric else _COMPUTED
        certain = {index for index, word in labels.items() if _TOTAL.fullmatch(word)}
        certain |= {index for index in odd if rows[index][column] not in plausible}
        computed = _computed_rows(rows, labels, figures)
        signs = {index for index in computed if index in odd or labels[index] in _ADDED_UP}
        # Where one `sum` does not follow from its rows, the others do so by chance.
        operations = {labels[index] for index in labels.keys() - computed - certain}
        likely = {index for index in signs - certain if labels[index] not in operations}
        uncertain = sorted({f"'{rows[index][column]}'" for index in likely - odd})
        warnings += [f"the row {name} was left out as a summary of the rows above it" for name in uncertain]
        found |= certain | likely
        last = max(index for index in range(len(rows)) if index not in labels)
        for index in labels:  # what follows a summary is one too, unless it starts the next group
            closes = index > last and rows[index][column].startswith(("Average", "AVERAGE"))
            if closes or (index - 1 in found and (index > last or index in computed)):
                found.add(index)
    return found


def _computed_rows(rows: Sequence[Cells], labels: Mapping[int, str], figures: Collection[str]) -> set[int]:
    """The labelled rows with a figure that follows from the block of rows above them."""
    found: set[int] = set()
    start = end = 0
    for index, word in labels.items():
        if index - 1 not in labels:
            start, end = max((at + 1 for at in range(end, index) if at in labels), default=start), index
        if index - end < _MOST_FOOTERS and any(
            _is_computed(word, rows[index][name], [row[name] for row in rows[start:stop]])
            for name in figures
            for stop in {end, index}  # the labelled rows just above may be operations
        ):
            found.add(index)
    return found


def _is_computed(word: str, cell: str, above: Sequence[str]) -> bool:
    """Whether the cell is that statistic of those above, as nearly as their digits can tell."""
    texts = [number[0] for text in (cell, *above) if (number := _NUMBER.match(text))]
    if word not in _COMPUTED or len(above) < 2 or len(texts) <= len(above):
        return False
    (value, *values), compute = map(float, texts), _COMPUTED[word]
    own, *errors = (0.5 * float(Decimal(1).scaleb(int(Decimal(text).as_tuple().exponent))) for text in texts)
    if not all(0 < number < 1e100 for number in (value, *values)):
        return False
    if word != "sum" and max(values) - min(values) <= 10 * own:
        return False  # among figures that are all alike, any is their mean
    # Small whole numbers are taken as exact, or rounding would let 4 pass for the sum of 1 and 2.
    slack = own + (compute(errors) if value >= 100 or any("." in text for text in texts) else 0)
    return abs(compute(values) - value) <= slack
