"""AMD counters that read 0 because their clock stood still, in a whole pass or in one hardware block."""

import re
from collections import defaultdict

import numpy as np

from profcollect.parsers.counters.columns import counter_values, key_of
from profcollect.parsers.counters.kinds import kind_of
from profcollect.parsers.counters.reasons import NOT_COUNTED
from profcollect.parsers.counters.rocprof import CLOCK
from profcollect.parsers.table import Column, Table, blank

# At their default power level, these stop the counters' clock in some blocks.
_GATED_CHIPS = ("gfx11", "gfx1151", "gfx12")
# The patterns below match the `key_of` a counter.
_BLOCK = re.compile(
    "(?P<GRBM>grbm)|(?P<SQ>sq|occupancypercent)|(?P<L2>gl2c|tcc|fetchsize|writesize|l2cachehit)"
    "|(?P<TCP>tcp)|(?P<TA>ta|memunitbusy)"
)
# Every launch runs a wavefront and takes some cycles.
_NEVER_ZERO = re.compile("grbm(count|guiactive)|sq(waves|insts|instsall|busy(cu)?cycles|wavecycles)(sum)?")
_OFTEN_ZERO = re.compile("write|wrreq|store|atomic|stall|conflict")


def drop_stuck_counters(table: Table) -> dict[str, Column]:
    """Replace stuck values with `NOT_COUNTED`. Returns the rows in which each is stuck, by its `key_of`."""
    counters = {name: values for name, values in table.raw.items() if kind_of(name) != "resource"}
    if not counters:
        return {}
    blocks: dict[str, list[str]] = defaultdict(list)
    for name in counters:
        found = _BLOCK.match(key_of(name))
        blocks[(found and found.lastgroup) or ""].append(name)
    stopped = {block: _stopped_rows(table, block, names) for block, names in blocks.items()}
    whole_pass = counter_values(table, CLOCK) == 0
    is_suspect = table.chip in _GATED_CHIPS and not any((values > 0).any() for values in counters.values())
    if is_suspect or any(rows.any() for rows in stopped.values()):
        silent = ~np.logical_or.reduce([values > 0 for values in counters.values()])
        whole_pass |= silent & (is_suspect | np.logical_or.reduce(list(stopped.values())))

    stuck = {}
    for block, names in blocks.items():
        is_affected = whole_pass.any() or stopped[block].any()
        for name in names if is_affected else filter(table.text.__contains__, names):
            values = counters[name]
            rows = (whole_pass & ~np.isnan(values)) | (stopped[block] & (values == 0)) | _marked(table, name)
            if rows.any():
                stuck[key_of(name)] = rows
                table.raw[name] = np.where(rows, np.nan, values)
                mark = np.array(NOT_COUNTED, dtype=object)
                table.text[name] = np.where(rows, mark, table.text.get(name, blank(mark, len(table))))
    return stuck


def _marked(table: Table, name: str) -> Column:
    """The rows in which the counter was found stuck before the passes were joined."""
    return np.broadcast_to(table.text.get(name, "") == NOT_COUNTED, len(table))


def _stopped_rows(table: Table, block: str, names: list[str]) -> Column:
    """The rows in which a 0 from this block is no count."""
    rows = np.zeros(len(table), dtype=bool)
    for name in names:
        if _NEVER_ZERO.fullmatch(key_of(name)):
            rows |= table.raw[name] == 0
    if block == "SQ":
        rows |= counter_values(table, "SQ_WAVE32_INSTS") + counter_values(table, "SQ_WAVE64_INSTS") == 0
    if not any((table.raw[name] > 0).any() for name in names):
        counted = (name for name in names if (table.raw[name] == 0).any() or _marked(table, name).any())
        rows |= any(_is_used_by_every_program(table.chip, block, name) for name in counted)
    return rows


def _is_used_by_every_program(chip: str | None, block: str, name: str) -> bool:
    """Whether the counter, which can be 0 in one launch, shows a fault when its block is 0 in them all."""
    key = key_of(name)
    if key == "occupancypercent":  # Some releases round it down to a whole number.
        return True
    if _OFTEN_ZERO.search(key) or (key, chip) == ("fetchsize", "gfx12"):  # See `faults`.
        return False
    if chip is None:
        return block == "L2" and not key.startswith("tcc")  # TCC is the L2 of chips that are not gated.
    return chip in _GATED_CHIPS and block in ("L2", "TCP", "TA")
