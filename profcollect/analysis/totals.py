"""From a profiler's per-kernel summaries to one case's figures, as `iterations` says to add them up."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from profcollect.analysis.launches import counterparts, function_of, mismatch, names
from profcollect.model import Pass
from profcollect.parsers.catalogue import CATALOGUE, Number
from profcollect.parsers.combine import combine
from profcollect.parsers.counters.kinds import kind_of
from profcollect.parsers.names import short_name
from profcollect.parsers.record import Record
from profcollect.results.kernels import calls

Iterations = int | Literal["launches"] | None
"""Divide by a number; take each kernel at its mean launch; or give the whole process's total."""

TIMES = ("duration_ns", "summed_duration_ns", "mean_launch_ns")
_NO_STARTS = "the run was stored without start times, so launches that overlap are added up"
# Less overlap than this between kernels is the tail of one running into the next.
SLIGHT_OVERLAP = 0.99


@dataclass(slots=True)
class Totals:
    """One pass's figures for a case."""

    metrics: dict[str, Number] = field(default_factory=dict)
    raw: dict[str, Number | str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    estimates: set[str] = field(default_factory=set)
    withheld: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    time_doubts: list[str] = field(default_factory=list)
    """Warnings that matter only if the case takes its time from this pass."""
    shares: dict[str, float] = field(default_factory=dict)
    """Each function's part of the summed time."""
    launch_counts: tuple[float, ...] = ()
    """Each kernel's launches, where some repeat and nothing says how many make an iteration."""
    uncounted_tensor_work: bool = False

    def doubt(self, metrics: Sequence[str], reason: str) -> None:
        """List figures as estimates."""
        for name in metrics:
            self.estimates.add(name)
            self.sources[name] = "; ".join(filter(None, [self.sources.get(name), reason]))

    def withhold(self, metrics: Sequence[str], reason: str) -> None:
        for name in metrics:
            if self.metrics.pop(name, None) is not None:
                self.withheld[name] = reason
            self.raw.pop(name, None)

    @property
    def measured(self) -> list[str]:
        """The figures that differ from launch to launch."""
        return [name for name in (*self.metrics, *self.raw) if _kind(name) != "resource" and name != "calls"]

    @property
    def sums(self) -> list[str]:
        """The figures that grow with the number of launches."""
        return [name for name in (*self.metrics, *self.raw) if is_sum(name)]


def _kind(name: str) -> str:
    return CATALOGUE[name].kind if name in CATALOGUE else kind_of(name)


def is_sum(name: str) -> bool:
    return _kind(name) == "count" or name == "summed_duration_ns"


def totals(result: Pass, iterations: Iterations, trace: Pass | None, *, serial: bool = False) -> Totals:
    """`trace` tells a counter pass how often each kernel ran. `serial` launches are known not to overlap."""
    iterations = result.iterations or iterations
    if result.role != "counters" or (trace and trace.incomplete):
        trace = None
    twins = counterparts(result.kernels, trace.kernels if trace else ())
    kernels = [_weighted_by_time(*pair) for pair in zip(result.kernels, twins, strict=True)]
    # Counted like the trace's launches, counters and time describe the same work.
    repeats = (result.iterations or 1) / (trace.iterations or result.iterations or 1) if trace else 1
    launches = [
        calls(twin) * repeats if twin else calls(own) for own, twin in zip(kernels, twins, strict=True)
    ]
    divisor = _divisor(iterations)
    counts = [1 if iterations == "launches" else count / divisor for count in launches]

    whole = combine(kernels, counts)
    found = Totals(
        metrics=dict(whole.metrics),
        raw=dict(whole.raw),
        sources=dict(whole.sources),
        estimates=set(whole.estimates),
        withheld=dict(whole.withheld),
        uncounted_tensor_work=whole.uncounted_tensor_work,
    )
    if iterations is None and max(launches) > 1:
        found.launch_counts = tuple(sorted(launches))
    if "duration_ns" in found.metrics:
        _add_times(found, result, counts, launches, iterations, serial)
    elif any("duration_ns" in record.metrics for record in kernels):
        untimed = [record for record in kernels if "duration_ns" not in record.metrics]
        found.withheld["duration_ns"] = f"{result.name} has no valid time for {names(untimed)}"

    if result.left_out:
        skipped = ", ".join(dict.fromkeys(map(short_name, result.left_out)))
        reason = f"without {skipped}, which cannot be replayed"
        found.withhold(TIMES, f"{result.name} would give a time {reason}; add a tracing profiler")
        found.doubt(found.measured, reason)
    if trace and (differing := mismatch(result, trace, twins)):
        reason = f"{differing}, so its counters are given per kernel only"
        found.withhold([*found.metrics, *found.raw], reason)
        found.warnings.append(reason)
    elif unseen := _why_launches_are_unseen(result, twins):
        _allow_for_unseen_launches(found, unseen, iterations)
    elif sampled := [own for own, count in zip(kernels, launches, strict=True) if count != calls(own)]:
        counted = f"{sum(map(calls, kernels)):,g} launches were counted and {sum(launches):,g} traced"
        found.doubt(found.measured, counted)
        if not result.capped:
            found.warnings.append(
                f"{names(sampled)} ran a different number of times under {result.name}; "
                "its counters are scaled to the traced launches"
            )
    elif not result.iterations and sum(launches) < divisor:
        few = f"{result.name} saw fewer launches than `iterations`, by which they are divided"
        found.warnings.append(few)
        if result.role == "counters" and not trace:  # whoever made the file may have counted only the first
            found.doubt(found.sums, few)
    return found


def _divisor(iterations: Iterations) -> int:
    return iterations if isinstance(iterations, int) else 1


def _weighted_by_time(record: Record, twin: Record | None) -> Record:
    """nvprof's counters come without a time, by which ratios are otherwise weighted."""
    if twin is None or "duration_ns" in record.metrics or not (time := twin.metrics.get("duration_ns")):
        return record
    ratios = [name for name in record.metrics if _kind(name) == "ratio"]
    return record.model_copy(update={"weights": dict.fromkeys(ratios, time) | record.weights})


def _add_times(
    found: Totals,
    result: Pass,
    counts: Sequence[float],
    launches: Sequence[float],
    iterations: Iterations,
    serial: bool,
) -> None:
    """Replace the plain sum in `duration_ns` by the time for which the device was busy."""
    kernels, busy = result.kernels, result.busy
    means = [record.metrics["duration_ns"] for record in kernels]

    def sum_of(numbers: Sequence[float]) -> float:
        return sum(mean * number for mean, number in zip(means, numbers, strict=True))

    summed = found.metrics["duration_ns"]
    found.metrics |= {"summed_duration_ns": summed, "mean_launch_ns": summed / sum(counts)}
    found.sources["summed_duration_ns"] = found.sources.get("duration_ns", "")
    found.sources["mean_launch_ns"] = "summed_duration_ns / calls"
    if "duration_ns" in found.estimates:
        found.estimates.update(TIMES)
    if not summed:
        return
    shares: Counter[str] = Counter()
    for record, mean, count in zip(kernels, means, counts, strict=True):
        shares.update({function_of(record): mean * count / summed})
    found.shares = dict(shares.most_common())

    could_overlap = len(kernels) > 1 if iterations == "launches" else sum(launches) > 1
    doubt = busy.doubt if busy else "" if serial else _NO_STARTS
    if busy and iterations == "launches":
        overlap = busy.once_ns / busy.means_ns
        found.metrics["duration_ns"] = summed * overlap
        if overlap < SLIGHT_OVERLAP and len(set(launches)) > 1:
            doubt = doubt or "kernels that ran unequally often overlap, so one launch of each is a rough sum"
    elif busy:
        scale = sum_of(launches) / sum_of([calls(record) for record in kernels])
        found.metrics["duration_ns"] = busy.total_ns * scale / _divisor(iterations)
    # A mean times its count brings back the total, but for a float's last digits.
    found.metrics |= {name: float(f"{found.metrics[name]:.14g}") for name in TIMES}
    if not math.isclose(found.metrics["duration_ns"], summed, rel_tol=1 - SLIGHT_OVERLAP):
        found.sources["duration_ns"] = "the busiest device's time, with overlapping launches counted once"
    if doubt and could_overlap:
        found.doubt(["duration_ns"], doubt)
        found.time_doubts.append(f"its time is an estimate: {doubt}")


def _why_launches_are_unseen(result: Pass, twins: Sequence[Record | None]) -> str:
    """Why a pass may not have seen every launch, where no trace makes up for that."""
    if None not in twins:
        return ""
    if result.capped and not result.incomplete:
        return (
            f"{result.name} counted only some launches, and no trace tells how many there are; "
            "add a tracing profiler, or set `launches: all`"
        )
    return result.incomplete


def _allow_for_unseen_launches(found: Totals, reason: str, iterations: Iterations) -> None:
    """A total would be short. Means and ratios still stand for the launches that were seen."""
    if iterations != "launches":
        found.withhold([*found.sums, *TIMES], reason)
        found.shares = {}
    found.doubt(found.measured, reason)
