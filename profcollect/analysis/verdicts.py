"""Judging pairs of cases: faster, slower, the same, or too noisy to tell."""

import math
from collections.abc import Sequence

from profcollect.analysis.comparison import Pair
from profcollect.analysis.figures import SAY_ITERATIONS, clock, figure, follows_time, launches_differ
from profcollect.analysis.statistics import Ratio, ratio
from profcollect.analysis.totals import SLIGHT_OVERLAP
from profcollect.model import RATES, CaseData
from profcollect.parsers.catalogue import CATALOGUE, Metric
from profcollect.quantities import TIMES, stored_unit

# The chance that any case of unchanged code is called faster or slower, shared out among the cases.
VERDICT_RISK = 0.05
# The same for tripping a gate. It is half of the 1% promised, since real noise is not quite normal.
GATE_RISK = 0.005
# Traffic that caches may or may not absorb differs from one execution to the next.
_UNSTEADY = ("dram_read_bytes", "dram_write_bytes")
_FROM_COUNTS = ("cgma", "cgma_flops")
# Counts made from sums of rounded rates are equal only to about this.
_ROUNDING = 1e-6


def judge(pairs: Sequence[Pair], tolerance: float) -> None:
    """Fill in each pair's change and verdict."""
    tests = [(pair, test) for pair in pairs if (test := _test(pair))]
    # Bonferroni's correction. An exact count takes no share of the risk.
    noisy = max(sum(bool(test.shifts) for _, test in tests), 1)
    for pair, test in tests:
        low, high = test.interval()
        pair.change, pair.interval = test.value - 1, (low - 1, high - 1)
        pair.loss = _loss(pair.metric, test.value)
        pair.least_loss = min(_loss(pair.metric, end) for end in test.interval(GATE_RISK / noisy))
        least, most = sorted(_loss(pair.metric, end) for end in test.interval(VERDICT_RISK / 2 / noisy))
        is_time = stored_unit(pair.metric) in TIMES or pair.metric.name in (*RATES, "speedup")
        if least > 0:
            pair.verdict = "slower" if is_time else "worse"
        elif most < 0:
            pair.verdict = "faster" if is_time else "better"
        elif low - 1 >= -tolerance and high - 1 <= tolerance:
            pair.verdict = "same"


def _loss(metric: Metric, factor: float) -> float:
    """How much worse new is, where it is `factor` times the base."""
    if metric.direction == "higher":
        factor = 1 / factor if factor else math.inf
    # Rounded, so that exactly 10% more does not exceed a limit of 10% by a float's last digit.
    return round(factor - 1, 12)


def _test(pair: Pair) -> Ratio | None:
    """New over base; or None, with the pair's `reason` set."""
    name, base, new = pair.metric.name, pair.base, pair.new
    before, after = figure(base, name), figure(new, name)
    if before is None or after is None:
        lacking = "neither has" if before is after else f"{'base' if before is None else 'new'} has no"
        why = base.withheld.get(name) or new.withheld.get(name)
        pair.reason = f"{lacking} {name}" + (f" ({why})" if why else "")
    elif follows_time(base, name) and clock(base) != clock(new):
        pair.reason = f"base is {clock(base) or 'not timed'} and new is {clock(new) or 'not timed'}"
    elif follows_time(base, name) and _mixes_clocks(base, new):
        pair.reason = "one side is timed by the host, and the other may be timed by the device"
    elif follows_time(base, name) and (_hides_overlap(base, new) or _hides_overlap(new, base)):
        pair.reason = (
            "one side's launches overlap, and the other's are added up; "
            "profile both alike, or pass `--metric summed_duration_ns`"
        )
    elif name != "calls" and launches_differ((base, new), name):
        pair.reason = f"the sides are totals over different numbers of launches; {SAY_ITERATIONS}"
    elif (name in base.simulated) != (name in new.simulated):
        pair.reason = "one side was simulated and the other was not"
    elif min(before, after) < 0:
        pair.reason = "a negative value has no relative change"
    else:
        samples = [case.samples.get(name, [value]) for case, value in ((new, after), (base, before))]
        if test := ratio(*samples, are_rates=pair.metric.direction == "higher"):
            return test
        value = after / before if before else math.inf if after else 1.0
        is_repeated = min(map(len, samples)) > 1
        if all(len(set(each)) == 1 for each in samples) and (is_repeated or _is_exact(base, name)):
            value = 1.0 if abs(value - 1) < _ROUNDING else value
            return Ratio(value)
        pair.change, pair.loss = value - 1, _loss(pair.metric, value)
        pair.reason = "a sample is zero or less" if is_repeated else "one sample shows nothing of the noise"
    return None


def _mixes_clocks(base: CaseData, new: CaseData) -> bool:
    """Two programs that print one time each have chosen what to time, and are taken at their word."""
    return base.by_host != new.by_host and any("host_duration_ns" in case.metrics for case in (base, new))


def _hides_overlap(one: CaseData, other: CaseData) -> bool:
    """Whether one's time is a plain sum for want of start times, and the other's shows that this matters."""

    def overlaps(case: CaseData) -> bool:
        return case.metrics.get("duration_ns", 0) < case.metrics.get("summed_duration_ns", 0) * SLIGHT_OVERLAP

    is_profiled = one.timing in ("trace", "counters")
    return is_profiled and "duration_ns" in one.estimates and not overlaps(one) and overlaps(other)


def _is_exact(case: CaseData, name: str) -> bool:
    if follows_time(case, name) or name in _UNSTEADY or name in case.samples:
        return False
    known = CATALOGUE.get(name)
    is_count = known is not None and known.kind in ("count", "resource") and known.unit != "ns"
    return is_count or name in _FROM_COUNTS or name in case.simulated
