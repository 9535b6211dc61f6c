"""A verdict for each pair of cases. Changes are fractions: 0.18 is 18% more than the base."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, get_args

from profcollect.analysis.causes import Move
from profcollect.analysis.drift import NO_DRIFT, Drift
from profcollect.analysis.figures import (
    SAY_ITERATIONS,
    clock,
    figure,
    follows_time,
    launches_differ,
    same_clock,
)
from profcollect.analysis.statistics import FEWEST_PAIRS, PairedRatio, Ratio, paired_ratio, pooled, ratio
from profcollect.analysis.totals import SLIGHT_OVERLAP
from profcollect.model import RATES, CaseData
from profcollect.parsers.catalogue import CATALOGUE, Metric
from profcollect.quantities import TIMES, stored_unit

# Times and rates are slower or faster; any other metric is worse or better.
Verdict = Literal["slower", "worse", "faster", "better", "cannot tell", "same"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)

# The chance that any case of unchanged code is called faster or slower, shared out among the cases.
VERDICT_RISK = 0.05
# The same for tripping a gate. It is half of the 1% promised, since real noise is not quite normal.
GATE_RISK = 0.005
# Traffic that caches may or may not absorb differs from one execution to the next.
_UNSTEADY = ("dram_read_bytes", "dram_write_bytes")
_FROM_COUNTS = ("cgma", "cgma_flops")
# Counts made from sums of rounded rates are equal only to about this.
_ROUNDING = 1e-6
# A case this many standard errors from the limit is decided four times in five.
_ERRORS_TO_PASS, _ERRORS_TO_FAIL = 3.1, 4.2
_USUAL_REPEATS, _MOST_REPEATS = 10, 10_000
_ONE_SAMPLE = "one sample shows nothing of the noise"
# With this many cases, the typical one shows how much the machine can have slowed.
_FEWEST_FOR_DRIFT = 4


@dataclass(slots=True)
class Pair:
    """A case that is `ok` on both sides."""

    name: str
    base: CaseData
    new: CaseData
    metric: Metric
    verdict: Verdict = "cannot tell"
    reason: str = ""
    """Why no test could be made."""
    change: float | None = None
    interval: tuple[float, float] | None = None
    """At 95%, for this case alone."""
    loss: float | None = None
    """How much worse it looks. For a rate, this is how much more time it takes."""
    least_loss: float | None = None
    """The lower confidence bound of `loss` that the gate uses, corrected for the number of cases."""
    most_loss: float | None = None
    """The upper confidence bound of `loss`."""
    drift: Drift = NO_DRIFT
    """What the bounds allow for, beyond the noise of the samples."""
    test: Ratio | PairedRatio | None = None
    moves: list[Move] = field(default_factory=list)

    @property
    def has_changed(self) -> bool:
        return self.verdict not in ("cannot tell", "same")

    def repeats_to_settle(self, limit: float) -> int | None:
        """About how many repeats would put it on one side of the limit; None if no number is likely to."""
        if self.test is None or self.loss is None:
            return _USUAL_REPEATS if self.reason == _ONE_SAMPLE else None
        distance = math.log1p(self.loss) - math.log1p(limit)
        room = distance - self.drift.slower if distance > 0 else -distance - self.drift.faster
        errors = _ERRORS_TO_FAIL if distance > 0 else _ERRORS_TO_PASS
        needed = self.test.samples * (errors * self.test.error / room) ** 2 if room > 0 else math.inf
        return (
            math.ceil(max(needed, 2 * self.test.samples, _USUAL_REPEATS)) if needed < _MOST_REPEATS else None
        )


def judge(
    pairs: Sequence[Pair],
    tolerance: float,
    drift_of: Callable[[Pair], Drift],
    *,
    paired: bool = False,
    are_two_runs: bool = True,
) -> None:
    """Fill in each pair's change and verdict. `paired` samples were taken side by side, round by round.

    If the pairs `are_two_runs`, they share one drift, so cases that did not slow down limit it.
    """
    for pair in pairs:
        pair.test = _test(pair, paired=paired)
    unpaired = [(pair, pair.test) for pair in pairs if isinstance(pair.test, Ratio) and pair.test.is_noisy]
    for (pair, _), own in zip(
        unpaired, pooled([test for _, test in unpaired]) if unpaired else (), strict=True
    ):
        pair.test = own
    tests = [(pair, pair.test) for pair in pairs if pair.test]
    # Bonferroni's correction. An exact count takes no share of the risk.
    noisy = max(sum(test.is_noisy for _, test in tests), 1)
    slowed = [
        max(_loss(pair.metric, end) for end in test.interval()) for pair, test in tests if test.is_noisy
    ]
    most_drift = (
        math.log1p(max(median(slowed), 0)) if are_two_runs and len(slowed) >= _FEWEST_FOR_DRIFT else math.inf
    )
    for pair, test in tests:
        is_time = stored_unit(pair.metric) in TIMES or pair.metric.name in (*RATES, "speedup")
        if is_time and test.is_noisy:
            pair.drift = drift_of(pair)
            pair.drift = pair.drift._replace(slower=min(pair.drift.slower, most_drift))
        low, high = _interval(pair, test, VERDICT_RISK / 2)
        pair.change, pair.interval = test.value - 1, (low - 1, high - 1)
        pair.loss, pair.most_loss = (
            _loss(pair.metric, test.value),
            max(_loss(pair.metric, low), _loss(pair.metric, high)),
        )
        pair.least_loss = min(_loss(pair.metric, end) for end in _interval(pair, test, GATE_RISK / noisy))
        least, most = sorted(
            _loss(pair.metric, end) for end in _interval(pair, test, VERDICT_RISK / 2 / noisy)
        )
        if least > 0:
            pair.verdict = "slower" if is_time else "worse"
        elif most < 0:
            pair.verdict = "faster" if is_time else "better"
        elif low - 1 >= -tolerance and high - 1 <= tolerance:
            pair.verdict = "same"


def _interval(pair: Pair, test: Ratio | PairedRatio, tail: float) -> tuple[float, float]:
    """Drift widens the interval and never moves it, so it cannot make a slowdown look like none."""
    low, high = test.interval(tail)
    down, up = pair.drift[:2][:: -1 if pair.metric.direction == "higher" else 1]
    return low / math.exp(down), high * math.exp(up)


def _loss(metric: Metric, factor: float) -> float:
    """How much worse new is, where it is `factor` times the base."""
    if metric.direction == "higher":
        factor = 1 / factor if factor else math.inf
    # Rounded, so that exactly 10% more does not exceed a limit of 10% by a float's last digit.
    return round(factor - 1, 12)


def _test(pair: Pair, *, paired: bool) -> Ratio | PairedRatio | None:
    """New over base; or None, with the pair's `reason` set."""
    name, base, new = pair.metric.name, pair.base, pair.new
    before, after = figure(base, name), figure(new, name)
    if before is None or after is None:
        lacking = "neither has" if before is after else f"{'base' if before is None else 'new'} has no"
        why = base.withheld.get(name) or new.withheld.get(name)
        pair.reason = f"{lacking} {name}" + (f" ({why})" if why else "")
    elif follows_time(base, name) and not same_clock(base, new):
        pair.reason = (
            f"base is {clock(base) or 'not timed'} and new is {clock(new) or 'not timed'}"
            if clock(base) != clock(new)
            else "one side is timed by the host, and the other may be timed by the device"
        )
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
        is_constant = all(len(set(each)) == 1 for each in samples)
        # Two samples of a coarse timer are often equal by chance.
        if paired and not (is_constant and min(map(len, samples)) >= FEWEST_PAIRS):
            if pairs := paired_ratio(*samples):
                return pairs
        elif test := ratio(*samples, are_rates=pair.metric.direction == "higher"):
            return test
        value = after / before if before else math.inf if after else 1.0
        is_repeated = min(map(len, samples)) > 1
        if is_constant and (is_repeated or _is_exact(base, name)):
            value = 1.0 if abs(value - 1) < _ROUNDING else value
            return Ratio(value)
        pair.change, pair.loss = value - 1, _loss(pair.metric, value)
        pair.reason = "a sample is zero or less" if is_repeated else _ONE_SAMPLE
    return None


def _hides_overlap(one: CaseData, other: CaseData) -> bool:
    """Whether `one` had to add its launches up, lacking start times, while those of `other` overlap."""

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
