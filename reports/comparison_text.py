"""A comparison in sentences: what changed, what could not be compared, and what the gate says."""

import math
from collections import Counter

from profcollect.analysis.comparison import VERDICTS, Comparison, Move, Pair, Unpaired, gravest_first
from profcollect.analysis.figures import caveats
from profcollect.model import CaseData
from profcollect.parsers.catalogue import CATALOGUE, Metric
from profcollect.quantities import choose_unit, format_change, format_number
from profcollect.reports.doubts import doubt_lines
from profcollect.text import counted, listing, one_line, shorten

# More lines or names than these would bury the verdict; JSON has everything.
MAX_NAMED, MAX_MOVES = 10, 3
_CAUSE_LENGTH = 120


def title(comparison: Comparison) -> str:
    return f"{comparison.names[1]} against {comparison.names[0]}"


def warnings(comparison: Comparison) -> list[str]:
    """What either run warns of, since it may explain a change."""
    runs = {"base: ": comparison.base, "new: ": comparison.new}
    if comparison.base is comparison.new:
        runs = {"": comparison.base}
    return [
        one_line(side + line)
        for side, data in runs.items()
        for line in (*data.warnings, *doubt_lines(data, brief=True))
    ]


def tally(comparison: Comparison) -> str:
    counts = Counter(pair.verdict for pair in comparison.pairs)
    parts = [f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict]]
    if comparison.unpaired:
        parts.append(f"{len(comparison.unpaired):,} not compared")
    return f"{counted(len(comparison.pairs) + len(comparison.unpaired), 'case')}: {', '.join(parts)}"


def findings(comparison: Comparison) -> list[str]:
    """What changed and which counters moved with it, and then what could not be compared."""
    telling = gravest_first([pair for pair in comparison.pairs if pair.has_changed or _other_moves(pair)])
    changed = sum(pair.has_changed for pair in telling)
    # Counters that moved under no verdict get fewer lines.
    named = telling[: min(max(changed, MAX_MOVES), MAX_NAMED)]
    lines = [f"{pair.name}: {describe(pair)}." for pair in named]
    if rest := len(telling) - len(named):
        lines.append(f"{counted(rest, 'more case')} changed, or had counters move; see --format json.")
    groups: dict[str, list[str]] = {}
    for pair in comparison.pairs:
        if pair.reason:
            groups.setdefault(f"Cannot tell, since {pair.reason}", []).append(pair.name)
    for case in comparison.unpaired:
        state, cause = _unpaired(case)
        groups.setdefault(state, []).append(case.name + (f" ({cause})" if cause else ""))
    lines += [f"{what}: {listing(names, MAX_NAMED, '; ')}." for what, names in groups.items()]
    return [one_line(line) for line in (*lines, *comparison.differences)]


def describe(pair: Pair) -> str:
    """`18% slower; global load transactions x4.00`."""
    text: str = pair.verdict
    if pair.loss is not None and pair.verdict in ("slower", "faster"):
        text = f"{_size(pair.loss)} {pair.verdict}"
    elif pair.change is not None and pair.verdict != "same":
        text = f"{_label(pair.metric)} {format_change(pair.change)} ({pair.verdict})"
    moved = [_moved(move, pair.new) for move in _other_moves(pair)[:MAX_MOVES]]
    return "; ".join(filter(None, [text, ", ".join(moved)]))


def _size(loss: float) -> str:
    """A percentage, or from twofold on a factor."""
    factor = max(1 + loss, 1 / (1 + loss)) if loss > -1 else math.inf
    return f"{format_number(factor)}x" if factor >= 2 else format_change(loss).lstrip("+-")


def _other_moves(pair: Pair) -> list[Move]:
    return [move for move in pair.moves if move.metric != pair.metric.name]


def _label(metric: Metric) -> str:
    """For the middle of a sentence; an abbreviation keeps its capitals."""
    label = metric.label
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def _moved(move: Move, case: CaseData) -> str:
    metric = CATALOGUE[move.metric]
    if metric.kind == "count" and move.base > 0 and move.new > 0:
        factor = move.new / move.base
        size = format_change(factor - 1) if 0.5 < factor < 1.5 else f"x{format_number(factor)}"
    else:
        unit = choose_unit(metric, [move.base, move.new])
        size = " -> ".join(unit.quantity(value) if value else "0" for value in (move.base, move.new))
    words = ", ".join(caveats(case, move.metric))
    return f"{_label(metric)} {size}" + (f" ({words})" if words else "")


def _unpaired(case: Unpaired) -> tuple[str, str]:
    """Its state, and the cause of it."""
    base, new = case.base, case.new
    if base is None or new is None:
        only = base or new
        assert only
        return f"Only in {'base' if base else 'new'}", "" if only.status == "ok" else only.status
    cause = shorten(one_line(new.cause or base.cause), _CAUSE_LENGTH)
    if base.status == new.status:
        return f"{base.status.capitalize()} in both", ""
    return f"Was {base.status}, now {new.status}", cause


def gate_lines(comparison: Comparison) -> list[str]:
    """The gate's verdict first."""
    limit, judged = comparison.limit, comparison.judged
    if limit is None:
        return []
    if comparison.is_blind:
        reasons = listing(list(dict.fromkeys(pair.reason for pair in comparison.pairs)), 2, "; ")
        return [
            one_line(f"Gate undecided, since it could judge no case: {reasons}."),
            "It needs both sides measured alike with `repeats` of 2 or more, or a count as --metric.",
        ]
    allowed = f"{100 * limit:g}%"
    if comparison.tripped:
        lines = [one_line(f"Gate failed: {_faults(comparison, allowed)}.")]
    else:
        lines = [f"Gate passed: no case is shown to be over {allowed} worse."]
    if unjudged := len(comparison.pairs) - len(judged):
        lines.append(f"The gate could not judge {counted(unjudged, 'case')} of {len(comparison.pairs):,}.")
    unproven = (pair for pair in judged if (pair.least_loss or 0) <= limit)
    if suspects := sum((pair.loss or 0) > max(limit, comparison.tolerance) for pair in unproven):
        lines.append(f"{counted(suspects, 'case')} may be over it, but noise hides that; raise `repeats`.")
    return lines


def _faults(comparison: Comparison, allowed: str) -> str:
    faults = []
    if over := comparison.over_limit:
        worst = max(over, key=lambda pair: pair.least_loss or 0)
        least = worst.least_loss or 0
        size = "up from 0" if math.isinf(least) else f"by at least {format_change(least).lstrip('+')}"
        faults.append(
            f"{counted(len(over), 'case')} {worst.verdict} by over {allowed} ({worst.name}: {size})"
        )
    if lost := [case.name for case in comparison.lost]:
        faults.append(f"{counted(len(lost), 'case')} no longer ok ({listing(lost, 3, '; ')})")
    return "; ".join(faults)
