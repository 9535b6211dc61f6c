"""Which counters moved between two measurements of a case."""

import math

from profcollect.analysis.comparison import Move
from profcollect.analysis.figures import launches_differ
from profcollect.model import CaseData
from profcollect.parsers.catalogue import CATALOGUE, Number

# Hardware counts wander by a percent or two between runs; a simulator's do not wander at all.
LEAST_MOVE, LEAST_SIMULATED_MOVE = 0.05, 0.001
# Rates such as a hit rate, which run from 0 to 1, must move by this much of that range.
LEAST_RATE_MOVE = 0.05
# A few stray events can be a large multiple of next to nothing: these are weighed against a total.
_AMONG = {
    "dram_read_bytes": ("dram_read_bytes", "dram_write_bytes"),
    "dram_write_bytes": ("dram_read_bytes", "dram_write_bytes"),
    "shared_bank_conflicts": ("shared_bank_conflicts", "instructions"),
}
_RATES = ("achieved_occupancy", "l1_hit_rate", "l2_hit_rate")
# IPC, bandwidth and the like are left out: they follow from the time, so they explain nothing.
_CAUSES = [
    name
    for name, metric in CATALOGUE.items()
    if metric.kind in ("count", "resource") and metric.unit != "ns" and name != "transaction_bytes"
] + ["gpu_clock_mhz", "memory_clock_mhz"]


def moves(base: CaseData, new: CaseData) -> list[Move]:
    """Counts first, by the factor that they moved by, and then rates, which mostly follow from counts."""
    counts = [move for name in _CAUSES if (move := _move(base, new, name))]
    counts.sort(key=lambda move: -round(_distance(move.base, move.new), 3))
    found = counts + [move for name in _RATES if (move := _move(base, new, name))]
    if any(move.metric == "instructions" for move in found):
        return [move for move in found if move.metric != "thread_instructions"]
    return found


def _move(base: CaseData, new: CaseData, name: str) -> Move | None:
    before, after = base.metrics.get(name), new.metrics.get(name)
    is_simulated = name in base.simulated
    if before is None or after is None or before == after or is_simulated != (name in new.simulated):
        return None
    if name != "calls" and launches_differ((base, new), name):
        return None  # it moved with the launches, which are named
    if name in _RATES:
        least = LEAST_RATE_MOVE
    else:
        totals = (sum(case.metrics.get(part, 0) for part in _AMONG.get(name, [name])) for case in (base, new))
        least = (LEAST_SIMULATED_MOVE if is_simulated else LEAST_MOVE) * min(totals)
    return Move(name, before, after) if abs(after - before) >= least else None


def _distance(before: Number, after: Number) -> float:
    return abs(math.log(after / before)) if before > 0 and after > 0 else math.inf
