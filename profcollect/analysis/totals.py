"""One profiler pass's kernels as one case's figures: matched with the trace, and added up."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import fmean
from typing import Literal

from profcollect.model import Figures, Pass
from profcollect.parsers.catalogue import CATALOGUE, kind_of
from profcollect.parsers.combine import combine
from profcollect.parsers.derived import with_derived
from profcollect.parsers.model import KernelTime, Record, most_uncounted
from profcollect.parsers.names import short_name
from profcollect.text import listing

# Tools demangle differently: `k<(int)16>(const float *)`, `k<int=16>(float const *)`, `k<16>`.
_DECORATION = re.compile(
    r"^void |\((?:unsigned )?\w+\)(?=[\d-])|\b(?:unsigned )?\w+=|\bconst\b|\s"
    r"|\(anonymous namespace\)::|<?unnamed>::"
)
Iterations = int | Literal["launches"] | None
"""Divide by a number; take each kernel at its mean launch; or give the whole process's total."""

TIMES = ("duration_ns", "summed_duration_ns", "mean_launch_ns")
_NO_STARTS = "the run was stored without start times, so launches that overlap are added up"
_UNEQUAL_OVERLAP = "kernels with different launch counts overlap, so the time for one of each is approximate"
# Busy time over summed time. Above this, the overlap is only one kernel's tail running into the next.
SLIGHT_OVERLAP = 0.99


@lru_cache(maxsize=4096)
def _spellings(kernel: str, short_name: str) -> tuple[str, ...]:
    """A kernel's name in four forms, from the exact one to the bare function name."""
    bare = _DECORATION.sub("", kernel).replace("true", "1").replace("false", "0")
    return kernel, bare, bare.partition("(")[0], short_name or kernel


def _match_kernels(records: Sequence[Record], others: Sequence[Record]) -> list[Record | None]:
    """For each record, the same kernel among `others`. A loose match counts only if it is the only one."""
    found: list[Record | None] = [None] * len(records)
    free = list(others)
    for level in range(4):
        ours: dict[str, list[int]] = {}
        theirs: dict[str, list[Record]] = {}
        for index, record in enumerate(records):
            if found[index] is None:
                ours.setdefault(_spellings(record.kernel, record.short_name)[level], []).append(index)
        for other in free:
            theirs.setdefault(_spellings(other.kernel, other.short_name)[level], []).append(other)
        for name, indexes in ours.items():
            if len(indexes) == 1 == len(theirs.get(name, ())):
                found[indexes[0]] = theirs.pop(name)[0]
        free = [other for same in theirs.values() for other in same]
    return found


def _names(records: Sequence[Record]) -> str:
    return listing([record.name for record in records], 3)


def _mismatch(result: Pass, trace: Pass, matches: Sequence[Record | None]) -> str | None:
    """How the two passes' kernels differ, if their totals cannot be of the same work."""
    paired = {id(match) for match in matches}
    absent = [record for record in trace.kernels if id(record) not in paired]
    absent = [record for record in absent if record.kernel not in result.left_out]
    extra = [record for record, match in zip(result.kernels, matches, strict=True) if match is None]
    # A template's instances may fail to match one by one, and still be the same set of kernels.
    if sorted(record.name for record in absent) == sorted(record.name for record in extra):
        return None
    if absent:
        return f"{result.name} did not see {_names(absent)}"
    return f"{result.name} also saw {_names(extra)}, which {trace.name} did not"


def with_sampling_marked(result: Pass, trace: Pass | None) -> list[Record]:
    """A pass's kernels, marked as estimates where it may not have seen all their launches."""
    if result.incomplete or (result.capped and trace is None):
        return [_estimated(record, "from only some launches") for record in result.kernels]
    if trace is None or result.role != "counters" or result.iterations:
        return result.kernels
    return [
        _estimated(record, f"from {record.calls:,g} of {match.calls:,g} launches")
        if match and record.calls < match.calls
        else record
        for record, match in zip(result.kernels, _match_kernels(result.kernels, trace.kernels), strict=True)
    ]


def _estimated(record: Record, reason: str) -> Record:
    varying = [name for name in record.metrics if _kind(name) != "resource"]
    return record.as_estimate(varying, reason)


def without_set_up(result: Pass, trace: Pass | None) -> Pass:
    """A `function` target's counter pass without the kernels of its set-up, which the trace leaves out."""
    if trace is None:
        # Among several launches, nothing tells the function's from the set-up's.
        return replace(result, capped=sum(record.calls for record in result.kernels) > 1)
    matches = _match_kernels(result.kernels, trace.kernels)
    own = [record for record, match in zip(result.kernels, matches, strict=True) if match]
    return replace(result, kernels=own or result.kernels)


def merge_kernels(passes: Sequence[Sequence[Record]]) -> list[Record]:
    """One record per kernel, with its derived metrics. Of two passes' values, the earlier wins."""
    merged = list(passes[0]) if passes else []
    for records in passes[1:]:
        places = {id(record): index for index, record in enumerate(merged)}
        for record, same in zip(records, _match_kernels(records, merged), strict=True):
            if same is None:
                merged.append(record)
            else:
                merged[places[id(same)]] = _merged(same, record)
    return [with_derived(record) for record in merged]


def _merged(first: Record, second: Record) -> Record:
    # Rates are left out, to be derived from the first pass's time.
    metrics = {
        name: value for name, value in (second.metrics | first.metrics).items() if _kind(name) != "derived"
    }
    estimates = [*first.estimates, *(name for name in second.estimates if name not in first.metrics)]
    return first.model_copy(
        update={
            "metrics": metrics,
            "raw": second.raw | first.raw,
            "sources": second.sources | first.sources,
            "estimates": tuple(name for name in dict.fromkeys(estimates) if name in metrics),
            "withheld": second.withheld | first.withheld,
            "weights": second.weights | first.weights,
            "uncounted": most_uncounted([first.uncounted, second.uncounted]),
            "uncounted_tensor_work": first.uncounted_tensor_work or second.uncounted_tensor_work,
            "lines": second.lines if first.lines is None else first.lines,
            "grid": first.grid or second.grid,
            "block": first.block or second.block,
            "device": first.device or second.device,
        }
    )


@dataclass(slots=True)
class Totals(Figures):
    """One pass's figures for a case."""

    time_warnings: list[str] = field(default_factory=list)
    """Warnings that matter only if the case takes its time from this pass."""
    launch_counts: tuple[float, ...] = ()
    """Each kernel's launches, where some repeat and nothing says how many make an iteration."""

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
    """Add up a pass's kernels as `iterations` says.

    `trace` tells a counter pass how often each kernel ran. `serial` launches are known not to overlap.
    """
    iterations = result.iterations or iterations
    if result.role != "counters" or (trace and trace.incomplete):
        trace = None
    matches = _match_kernels(result.kernels, trace.kernels if trace else ())
    kernels = [_weighted_by_time(*pair) for pair in zip(result.kernels, matches, strict=True)]
    # Counters are scaled to the traced launch counts, so that they describe the same work as the time.
    repeats = (result.iterations or 1) / (trace.iterations or result.iterations or 1) if trace else 1
    launches = [
        match.calls * repeats if match else own.calls for own, match in zip(kernels, matches, strict=True)
    ]
    divisor = iterations if isinstance(iterations, int) else 1
    counts = [1 if iterations == "launches" else count / divisor for count in launches]

    whole = combine(kernels, counts)
    found = Totals(
        metrics=dict(whole.metrics),
        raw=dict(whole.raw),
        sources=dict(whole.sources),
        estimates=list(whole.estimates),
        withheld=dict(whole.withheld),
        uncounted=dict(whole.uncounted),
    )
    if whole.uncounted_tensor_work:
        found.uncounted["flops_tensor"] = "much"
    if iterations is None and max(launches) > 1:
        found.launch_counts = tuple(sorted(launches))
    if "duration_ns" in found.metrics:
        _add_times(found, result, counts, launches, iterations, serial)
    elif any("duration_ns" in record.metrics for record in kernels):
        untimed = [record for record in kernels if "duration_ns" not in record.metrics]
        found.withheld["duration_ns"] = f"{result.name} has no valid time for {_names(untimed)}"

    if result.left_out:
        skipped = ", ".join(dict.fromkeys(map(short_name, result.left_out)))
        reason = f"without {skipped}, which cannot be replayed"
        found.withhold(TIMES, f"{result.name} would give a time {reason}; add a tracing profiler")
        found.mark_estimates(found.measured, reason)
    if trace and (differing := _mismatch(result, trace, matches)):
        reason = f"{differing}, so its counters are given per kernel only"
        found.withhold([*found.metrics, *found.raw], reason)
        found.warnings.append(reason)
    elif unseen := _why_launches_are_unseen(result, matches):
        _allow_for_unseen_launches(found, unseen, iterations)
    elif sampled := [own for own, count in zip(kernels, launches, strict=True) if count != own.calls]:
        counted = sum(record.calls for record in kernels)
        reason = f"{counted:,g} launches were counted and {sum(launches):,g} traced"
        found.mark_estimates(found.measured, reason)
        if not result.capped:
            found.warnings.append(
                f"{_names(sampled)} ran a different number of times under {result.name}; "
                "its counters are scaled to the traced launches"
            )
    elif not result.iterations and sum(launches) < divisor:
        few = f"{result.name} saw fewer launches than `iterations`, by which they are divided"
        found.warnings.append(few)
        if result.role == "counters" and not trace:  # whoever made the file may have counted only the first
            found.mark_estimates(found.sums, few)
    return found


def _weighted_by_time(record: Record, match: Record | None) -> Record:
    """nvprof's counters come without a time, by which ratios are otherwise weighted."""
    if match is None or "duration_ns" in record.metrics or not (time := match.metrics.get("duration_ns")):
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
        found.estimates += TIMES[1:]
    if not summed:
        return
    shares: Counter[str] = Counter()
    for record, mean, count in zip(kernels, means, counts, strict=True):
        shares.update({record.name: mean * count / summed})
    found.shares = dict(shares.most_common())
    found.breakdown = _breakdown(result, counts)
    if busy and busy.ranks_ns and result.role == "trace":
        found.metrics["imbalance"] = max(busy.ranks_ns) / fmean(busy.ranks_ns)
        found.sources["imbalance"] = f"the slowest of {len(busy.ranks_ns)} ranks over their mean"

    could_overlap = len(kernels) > 1 if iterations == "launches" else sum(launches) > 1
    reason = busy.estimate if busy else "" if serial else _NO_STARTS
    if busy and iterations == "launches":
        overlap = busy.once_ns / busy.means_ns
        found.metrics["duration_ns"] = summed * overlap
        if overlap < SLIGHT_OVERLAP and len(set(launches)) > 1:
            reason = reason or _UNEQUAL_OVERLAP
    elif busy:
        scale = sum_of(launches) / sum_of([record.calls for record in kernels])
        found.metrics["duration_ns"] = (
            busy.total_ns * scale / (iterations if isinstance(iterations, int) else 1)
        )
    # Round away the error of multiplying a mean by its count.
    found.metrics |= {name: float(f"{found.metrics[name]:.14g}") for name in TIMES}
    if not math.isclose(found.metrics["duration_ns"], summed, rel_tol=1 - SLIGHT_OVERLAP):
        found.sources["duration_ns"] = "the busiest device's time, with overlapping launches counted once"
    if reason and could_overlap:
        found.mark_estimate("duration_ns", reason)
        found.time_warnings.append(f"its time is an estimate: {reason}")


def _breakdown(result: Pass, counts: Sequence[float]) -> list[KernelTime]:
    scales = {
        record.kernel: count / record.calls for record, count in zip(result.kernels, counts, strict=True)
    }
    parts = result.operators or [KernelTime("", k.kernel, k.calls, k.total_ns or 0) for k in result.kernels]
    return [
        KernelTime(operator, short_name(kernel), calls * scales[kernel], time * scales[kernel])
        for operator, kernel, calls, time in parts
        if kernel in scales
    ]


def _why_launches_are_unseen(result: Pass, matches: Sequence[Record | None]) -> str:
    """Why a pass may not have seen every launch, where no trace makes up for that."""
    if None not in matches:
        return ""
    if result.capped and not result.incomplete:
        return (
            f"{result.name} counted only some launches, and no trace tells how many there are; "
            "add a tracing profiler, or set `launches: all`"
        )
    return result.incomplete


def _allow_for_unseen_launches(found: Totals, reason: str, iterations: Iterations) -> None:
    """Withhold the totals, which would be too low. Means and ratios become estimates."""
    if iterations != "launches":
        found.withhold([*found.sums, *TIMES, "imbalance"], reason)
        found.shares, found.breakdown = {}, []
    found.mark_estimates(found.measured, reason)
