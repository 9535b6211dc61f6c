"""The gate: rounds of the base and the working tree, until each case is decided or the time is up."""

import math
import time
from dataclasses import replace

from profcollect.analysis.comparison import Comparison, Side, compare_runs
from profcollect.analysis.statistics import FEWEST_PAIRS
from profcollect.analysis.verdicts import Pair
from profcollect.runner.attempt import ProgressListener
from profcollect.runner.batches import Batch
from profcollect.runner.commits import Checkout, Interleaved
from profcollect.runner.search import needs_profilers

# Each further batch adds this share of the samples so far, since reading them all again takes time.
_GROWTH = 0.3
MOST_SAMPLES = 2000


def decide(
    runs: Interleaved,
    checkouts: list[Checkout],
    metric: str | None,
    limit: float,
    seconds: float,
    progress: ProgressListener,
) -> Comparison:
    """`checkouts` are the base and the working tree. `seconds` does not include the counters."""
    names = (f"the base, {checkouts[0].commit.name}", "the working tree")

    def compared() -> Comparison:
        base, new = (Side(data, name) for data, name in zip(runs.read(), names, strict=True))
        return replace(compare_runs(base, new, metric=metric, limit=limit, paired=True), is_gate=True)

    deadline, plans = time.monotonic() + seconds, [checkout.plan for checkout in checkouts]
    profiled = any(needs_profilers(plan.spec, metric) for plan in plans)
    samples = 1 if profiled else 2
    runs.measure(Batch(samples=samples, profiled=profiled))
    comparison = compared()
    least = max(FEWEST_PAIRS, plans[-1].options.repeats or 0)
    while time.monotonic() < deadline and samples < MOST_SAMPLES:
        wanted = comparison.pairs if samples < least else comparison.undecided
        # A figure that has gained no sample from a batch never will.
        if not (growing := [pair for pair in wanted if _samples(pair) >= samples]):
            break
        samples = min(max(least, math.ceil(samples * (1 + _GROWTH))), MOST_SAMPLES)
        runs.measure(Batch(samples=samples, profiled=False), _ids(growing), deadline)
        comparison = compared()
    over = set(map(id, comparison.over_limit))
    changed = [
        pair
        for pair in comparison.pairs
        if id(pair) in over or (pair.has_changed and abs(pair.loss or 0) > comparison.tolerance)
    ]
    if changed and not profiled and any(target.profilers for target in plans[-1].targets.values()):
        progress.say("Taking counters for the cases that changed.")
        runs.measure(Batch(samples=1), _ids(changed))
        comparison = compared()
    return comparison


def _samples(pair: Pair) -> int:
    return min(len(case.samples.get(pair.metric.name, ())) for case in (pair.base, pair.new))


def _ids(pairs: list[Pair]) -> set[str]:
    return {case.planned_id for pair in pairs for case in (pair.base, pair.new)}
