"""Arithmetic on the per-kernel summaries that passes store."""

from collections.abc import Sequence

from profcollect.parsers.combine import combine
from profcollect.parsers.model import Busy, Record


def calls(record: Record) -> float:
    return record.metrics.get("calls", 1)


def mean_launch(summaries: Sequence[Record]) -> Record:
    """One summary of all the launches behind several summaries of one kernel."""
    total = sum(map(calls, summaries))
    mean = combine(summaries, [calls(record) / total for record in summaries])
    shortest = [record.min_duration_ns for record in summaries if record.min_duration_ns is not None]
    longest = [record.max_duration_ns for record in summaries if record.max_duration_ns is not None]
    return mean.model_copy(
        update={
            "metrics": mean.metrics | {"calls": total},
            "min_duration_ns": min(shortest, default=None),
            "max_duration_ns": max(longest, default=None),
        }
    )


def in_sequence(steps: Sequence[Busy | None]) -> Busy | None:
    """The busy time of processes that ran one after another; None if any of them is unknown."""
    known = [step for step in steps if step]
    if not known or len(known) < len(steps):
        return None
    return Busy(
        sum(step.total_ns for step in known),
        sum(step.once_ns for step in known),
        sum(step.means_ns for step in known),
        "; ".join(dict.fromkeys(step.doubt for step in known if step.doubt)),
    )
