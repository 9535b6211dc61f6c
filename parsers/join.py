"""Two passes over the same launches as one table."""

import math
import re
from collections.abc import Callable, Hashable

import numpy as np

from profcollect.parsers.table import GROUPS, Column, Label, Table, blank, concat, encode, ordinals, present

_DEVICE_NUMBER = re.compile(r"(?:.* \(|Agent )?(\d+)\)?")
_OF_THE_TIME = ("start_ns", "clock", "stream")  # These hold only for the pass that gave the duration.


def join(base: Table, other: Table, warnings: list[str]) -> Table:
    """`base`, with its gaps filled from the same launches in `other`, and then the launches it lacks."""
    rows = _partners(base, other, warnings)
    matched = rows >= 0
    further = _further_launches(base, other, rows)
    if strays := np.count_nonzero(~matched & ~further):
        warnings.append(
            f"{other.file}: {strays} launches were left out, since no launch in {base.file} has their "
            "kernel, grid and GPU; the program did not launch alike in the two passes"
        )
    whole = concat([base, other.take(further)]) if further.any() else base.mapped(lambda column: column)
    targets = rows[matched]
    had = {name: present(column)[targets] for name, column in whole.metrics.items()}
    for group in GROUPS:
        columns = getattr(whole, group)
        for name, column in getattr(other, group).items():
            merged = columns[name].copy() if name in columns else blank(column, len(whole))
            # A metric's source, weight and flag travel with its value.
            follows = group in ("sources", "estimates", "weights") and name in had
            gaps = ~(had[name] if follows else present(merged)[targets])
            if group == "extras" and name in _OF_THE_TIME and "duration_ns" in had:
                gaps &= name == "stream" and name not in columns
            merged[targets[gaps]] = column[matched][gaps]
            columns[name] = merged
    whole.chip = base.chip or other.chip
    return whole


def _device(label: Label) -> Hashable:
    """The GPU's number, which is the same whether or not a pass also tells its name."""
    number = _DEVICE_NUMBER.fullmatch((label.device or "").strip())
    return number and number[1]


def _size(label: Label) -> Hashable:
    """rocprof's counter files give only the products of the sizes that its traces give by axis."""
    return label.grid and label.block and (math.prod(label.grid), math.prod(label.block))


def _codes(base: Table, other: Table, *parts: Callable[[Label], Hashable]) -> tuple[Column, Column, int]:
    """For the rows of each table, a number for the kernel and those parts that all rows of both have."""
    used = [table.labels[code] for table in (base, other) for code in np.unique(table.codes).tolist()]
    known = [part for part in parts if all(map(part, used))]
    keys, distinct = encode(
        (label.kernel, *(part(label) for part in known)) for label in base.labels + other.labels
    )
    return keys[base.codes], keys[len(base.labels) :][other.codes], len(distinct)


def _partners(base: Table, other: Table, warnings: list[str]) -> Column:
    """For each of the other rows, the row of the same launch in `base`, or -1."""
    ours, theirs, size = _codes(base, other, _device, _size)
    rows = _match(ours, ordinals(ours), theirs, ordinals(theirs))
    counts, other_counts = np.bincount(ours, minlength=size), np.bincount(theirs, minlength=size)
    if not ((counts != other_counts) & (counts > 0) & (other_counts > 0)).any():
        return rows
    # One pass counted only some launches. Dispatch ids say which, if the runs dispatched alike.
    if "dispatch" in base.extras and "dispatch" in other.extras:
        by_id = _match(ours, base.extras["dispatch"], theirs, other.extras["dispatch"])
        if len(np.unique(by_id[by_id >= 0])) == np.count_nonzero(rows >= 0):
            return by_id
    warnings.append(
        f"{other.file}: its launch counts differ from those of {base.file}; "
        "each kernel's launches were matched in order from the first"
    )
    return rows


def _further_launches(base: Table, other: Table, rows: Column) -> Column:
    """The other rows that `base` did not record: none, of a kernel for which it has unmatched launches."""
    ours, theirs, size = _codes(base, other)
    spare = np.bincount(ours, minlength=size) > np.bincount(theirs[rows >= 0], minlength=size)
    further: Column = (rows < 0) & ~spare[theirs]
    return further


def _match(keys: Column, numbers: Column, other_keys: Column, other_numbers: Column) -> Column:
    """For each of the other rows, the row with the same key and number, or -1."""
    pairs, wanted = keys + 1j * numbers, other_keys + 1j * other_numbers
    order = np.argsort(pairs, kind="stable")
    rows = order[np.searchsorted(pairs[order], wanted).clip(max=len(pairs) - 1)]
    return np.where(pairs[rows] == wanted, rows, -1)
