"""The counters that differ between two cases, as likely causes of a difference in time."""

import math
from dataclasses import dataclass

from profcollect.analysis.figures import launches_differ
from profcollect.model import CaseData
from profcollect.parsers.catalogue import CATALOGUE, Number

# Hardware counts vary by a percent or two between runs; a simulator's are exact.
LEAST_MOVE, LEAST_SIMULATED_MOVE = 0.05, 0.001
# Fractions such as a hit rate, which run from 0 to 1, must move by this much of that range.
LEAST_FRACTION_MOVE = 0.05
# These can be near 0, where a few events are a large factor, so their change is set against a total.
_AMONG = {
    "dram_read_bytes": ("dram_read_bytes", "dram_write_bytes"),
    "dram_write_bytes": ("dram_read_bytes", "dram_write_bytes"),
    "shared_bank_conflicts": ("shared_bank_conflicts", "instructions"),
}
_FRACTIONS = ("achieved_occupancy", "theoretical_occupancy", "l1_hit_rate", "l2_hit_rate")
# IPC, bandwidth and the like are left out: they follow from the time, so they explain nothing.
_CAUSES = [
    name
    for name, metric in CATALOGUE.items()
    if metric.kind in ("count", "resource")
    and metric.unit != "ns"
    and name not in ("transaction_bytes", *_FRACTIONS)
] + ["gpu_clock_mhz", "memory_clock_mhz"]


@dataclass(frozen=True, slots=True)
class Move:
    """A counter that differs between the two sides."""

    metric: str
    base: Number
    new: Number


def moved_counters(base: CaseData, new: CaseData) -> list[Move]:
    """The counters that changed: counts first, by the largest factor, then fractions such as hit rates."""
    counts = [move for name in _CAUSES if (move := _move(base, new, name))]
    counts.sort(key=lambda move: -round(_distance(move.base, move.new), 3))
    found = counts + [move for name in _FRACTIONS if (move := _move(base, new, name))]
    if any(move.metric == "instructions" for move in found):
        return [move for move in found if move.metric != "thread_instructions"]
    return found


def _move(base: CaseData, new: CaseData, name: str) -> Move | None:
    before, after = base.metrics.get(name), new.metrics.get(name)
    is_simulated = name in base.simulated
    if before is None or after is None or before == after or is_simulated != (name in new.simulated):
        return None
    if name != "calls" and launches_differ((base, new), name):
        return None  # it changed with the number of launches, and `calls` is listed
    if name in _FRACTIONS:
        least = LEAST_FRACTION_MOVE
    else:
        totals = (sum(case.metrics.get(part, 0) for part in _AMONG.get(name, [name])) for case in (base, new))
        least = (LEAST_SIMULATED_MOVE if is_simulated else LEAST_MOVE) * min(totals)
    return Move(name, before, after) if abs(after - before) >= least else None


def _distance(before: Number, after: Number) -> float:
    return abs(math.log(after / before)) if before > 0 and after > 0 else math.inf
