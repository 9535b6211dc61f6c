"""The sentences in which a gate gives its result, and says what would settle an open one."""

import math
from collections import Counter
from collections.abc import Iterator

from profcollect.analysis.comparison import Comparison, gravest_first
from profcollect.quantities import format_change
from profcollect.text import counted, listing, one_line, shorten

CAUSE_LENGTH = 120
NOTABLE_DRIFT = 0.01


def gate_lines(comparison: Comparison) -> list[str]:
    """The result of `--fail-on-slowdown`, and then what is left open. Empty without that option."""
    if (limit := comparison.limit) is None:
        return []
    allowed = f"{100 * limit:g}%"
    if comparison.outcome == "passed":
        return [f"Gate passed: every case is shown to be at most {allowed} worse."]
    gaps = list(_open_questions(comparison, limit, allowed))
    if comparison.tripped:
        return [one_line(line) for line in (f"Gate failed: {_gate_failures(comparison, allowed)}.", *gaps)]
    first, *rest = gaps or ["No case has the metric on both sides."]
    return [one_line(line) for line in (f"Gate undecided: {first[0].lower()}{first[1:]}", *rest)]


def _open_questions(comparison: Comparison, limit: float, allowed: str) -> Iterator[str]:
    undecided = comparison.undecided
    if noisy := [pair for pair in undecided if pair.test]:
        names = listing([pair.name for pair in gravest_first(noisy)], 3, "; ")
        yield f"{counted(len(noisy), 'case')} may or may not be over {allowed} worse ({names})."
    if reasons := Counter(pair.reason for pair in undecided if not pair.test):
        yield f"{counted(reasons.total(), 'case')} cannot be judged, since {listing(list(reasons), 2, '; ')}."
    needed = [pair.repeats_to_settle(limit) for pair in undecided]
    how = "raise --time-limit" if comparison.is_gate else "measure both sides with `--repeats`"
    if most := max(filter(None, needed), default=0):
        yield f"About {most:,} repeats would settle {'that' if all(needed) else 'some of them'}; {how}."
    if stuck := [pair for pair, count in zip(undecided, needed, strict=True) if pair.test and not count]:
        if any(max(pair.drift.slower, pair.drift.faster) >= NOTABLE_DRIFT for pair in stuck):
            yield (
                "No number of repeats settles what the machine's drift between two runs can explain; "
                "`profcollect gate` measures both sides together."
            )
        else:
            yield f"No number of repeats is likely to settle a change this close to {allowed}."
    if broken := [case for case in comparison.unpaired if case.lacks_base and case.base]:
        cause = shorten(broken[0].base.cause if broken[0].base else "", CAUSE_LENGTH)
        side = comparison.names[0] or "the base"
        yield f"{counted(len(broken), 'case')} did not work in {side} ({broken[0].name}: {cause})."
    if pending := comparison.base.pending:
        yield f"The base has {counted(pending, 'case')} that it has not measured yet."


def _gate_failures(comparison: Comparison, allowed: str) -> str:
    faults = []
    if over := comparison.over_limit:
        worst = max(over, key=lambda pair: pair.least_loss or 0)
        least = worst.least_loss or 0
        size = "up from 0" if math.isinf(least) else f"by at least {format_change(least).lstrip('+')}"
        faults.append(
            f"{counted(len(over), 'case')} {worst.verdict} by over {allowed} ({worst.name}: {size})"
        )
    if lost := [case.name for case in comparison.lost]:
        where = f" in {comparison.names[1]}" * comparison.is_gate
        faults.append(f"{counted(len(lost), 'case')} no longer ok{where} ({listing(lost, 3, '; ')})")
    return "; ".join(faults)
