"""Confidence intervals across processes: of one case's median, and of the ratio of two cases' times."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from statistics import fmean, median, variance
from typing import NamedTuple

CONFIDENCE = 0.95
# Below six samples, even their whole range holds the median less than 95% of the time. Moving each end
# out by this share of the range makes it 95% for normal noise; tests/analysis checks the figures.
_PADDING = {2: 5.86, 3: 0.82, 4: 0.245, 5: 0.04}
# Yuen's customary share: it drops stray slow processes and costs little power.
TRIMMED = 0.2
# This many standard errors are beyond 99% even with two degrees of freedom, which three samples have.
PLAIN_ERRORS = 10
_LARGEST_EXPONENT = 700.0
# Pooling needs this many cases, and adds at most this many degrees of freedom, since real noise is not
# normal. A case whose variance is this far above or below the typical one is not pooled.
_FEWEST_POOLED, _MOST_BORROWED_FREEDOM, _NOISIER, _QUIETER = 3, 20, 3, 10
# The shares of a stake that are put on one side, from cautious to bold.
_BETS = (0.55, 0.65, 0.75, 0.85, 0.98)
FEWEST_PAIRS = 8
"""With fewer, a `PairedRatio` has no 95% interval."""


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """The 95% interval of the median; None for a single sample. Positive values are taken as logarithms."""
    count = len(samples)
    if count < 2:
        return None
    ordered = sorted(samples)
    low, high = ordered[0], ordered[-1]
    if count not in _PADDING:
        rank, inward = _order_statistics(count)
        low, high = ordered[rank - 1], ordered[-rank]
        return low + inward * (ordered[rank] - low), high + inward * (ordered[-rank - 1] - high)
    if low > 0:
        factor = bounded_exp(_PADDING[count] * math.log(high / low))
        return low / factor, high * factor
    margin = _PADDING[count] * (high - low)
    return low - margin, high + margin


@cache
def _order_statistics(count: int) -> tuple[int, float]:
    """The innermost rank that covers 95%, and how far towards the next one to move for exactly that.

    The sign test's interval, with Hettmansperger and Sheather's interpolation.
    """
    from scipy.special import bdtr

    coverage = (1 - 2 * bdtr(range(count // 2 + 1), count, 0.5)).tolist()
    rank = sum(covered >= CONFIDENCE for covered in coverage)
    excess = (coverage[rank - 1] - CONFIDENCE) / (coverage[rank - 1] - coverage[rank])
    return rank, (count - rank) * excess / (rank + (count - 2 * rank) * excess)


class _Shift(NamedTuple):
    """A difference of two mean logarithms, with its standard error and Welch's degrees of freedom."""

    size: float
    error: float
    freedom: float


class Ratio(NamedTuple):
    """One case's samples over another's."""

    value: float
    """The ratio of the medians, which is what reports show."""
    shifts: tuple[_Shift, ...] = ()
    """Empty where neither side has any noise."""
    samples: int = 0
    """The number of samples on the side that has fewer."""

    @property
    def is_noisy(self) -> bool:
        return bool(self.shifts)

    @property
    def error(self) -> float:
        """The standard error of its logarithm."""
        return min((shift.error for shift in self.shifts), default=0.0)

    @property
    def is_plainly_not_one(self) -> bool:
        """A stricter test than `interval`, which saves a summary the time that importing SciPy takes."""
        return any(abs(shift.size) > PLAIN_ERRORS * shift.error for shift in self.shifts)

    def interval(self, tail: float = (1 - CONFIDENCE) / 2) -> tuple[float, float]:
        """Each end is wrong with probability `tail` at most. It is widened, if need be, to hold `value`."""
        if not self.shifts:
            return self.value, self.value
        from scipy.special import stdtrit

        low, high = -math.inf, math.inf
        for size, error, freedom in self.shifts:
            # The tests share the risk, so the tighter one may be taken.
            margin = -float(stdtrit(freedom, tail / len(self.shifts))) * error
            low, high = max(low, size - margin), min(high, size + margin)
        return min(bounded_exp(min(low, high)), self.value), max(bounded_exp(max(low, high)), self.value)


def ratio(over: Sequence[float], under: Sequence[float], *, are_rates: bool = False) -> Ratio | None:
    """None unless both have two samples or more, all positive.

    Two tests are made on the logarithms: Welch's, of plain means, and Yuen's, of trimmed means, which a
    stray slow process does not blind. Only the slow end is trimmed, since other work never speeds a process
    up. Where a machine has a quick state and a slow one, trimming both ends can leave each side with one
    state alone, and the two then seem certain to differ.
    """
    fewest = min(len(over), len(under))
    if fewest < 2 or min(*over, *under) <= 0:
        return None
    sign = -1 if are_rates else 1
    logs = [sorted([sign * math.log(value) for value in samples]) for samples in (over, under)]
    are_apart = logs[0][0] > logs[1][-1] or logs[1][0] > logs[0][-1]
    shifts: list[_Shift] = []
    # The same share of both sides, or their trimmed means would differ for that reason alone.
    for share in dict.fromkeys([0, int(TRIMMED * fewest) / fewest]):
        top, bottom = (_trimmed(ordered, round(share * len(ordered))) for ordered in logs)
        top, bottom = top.no_steadier_than(bottom), bottom.no_steadier_than(top)
        variance, size = top.variance + bottom.variance, sign * (top.mean - bottom.mean)
        # A coarse timer can leave all that is kept equal, which is no proof that there is no noise. Where
        # the sides do not even touch, though, one stray sample must not hide the gap.
        if share and not (top.variance and bottom.variance) and not are_apart:
            continue
        if variance:
            freedom = 1 / sum((side.variance / variance) ** 2 / (side.kept - 1) for side in (top, bottom))
            shifts.append(_Shift(size, math.sqrt(variance), freedom))
        elif shifts:
            shifts.append(_Shift(size, 0, top.kept + bottom.kept - 2))
    return Ratio(median(over) / median(under), tuple(shifts), fewest)


def pooled(ratios: Sequence[Ratio]) -> list[Ratio]:
    """The same ratios, with what the others show of the noise added to each (Smyth's moderated t-test).

    The more alike the cases' noise is, the more it counts. A case that plainly differs keeps its own.
    """
    from scipy.special import digamma, polygamma

    results = list(ratios)
    for kind in range(2):
        known = {
            index: (shift, shift.error**2 * ratio.samples)
            for index, ratio in enumerate(ratios)
            if len(ratio.shifts) > kind and (shift := ratio.shifts[kind]).error
        }
        if len(known) < _FEWEST_POOLED:
            continue
        halves = [shift.freedom / 2 for shift, _ in known.values()]
        biases = (digamma(halves) - [math.log(half) for half in halves]).tolist()
        logs = [math.log(spread) - bias for (_, spread), bias in zip(known.values(), biases, strict=True)]
        # What chance does not explain of the differences in noise. The trigamma function is about 1/x.
        unexplained = variance(logs) - float(polygamma(1, halves).mean())
        weight = min(2 / max(unexplained, 1e-9), sum(halves), _MOST_BORROWED_FREEDOM)
        typical = math.exp(fmean(logs))
        for index, (shift, own) in known.items():
            if typical / _QUIETER <= own <= typical * _NOISIER:
                spread = (weight * typical + shift.freedom * own) / (weight + shift.freedom)
                shifts = list(results[index].shifts)
                shifts[kind] = _Shift(
                    shift.size, math.sqrt(spread / ratios[index].samples), shift.freedom + weight
                )
                results[index] = results[index]._replace(shifts=tuple(shifts))
    return results


class PairedRatio(NamedTuple):
    """The median ratio of samples that were taken in pairs, in a random order within each pair.

    Its interval assumes nothing of the noise, and holds however often it is looked at while pairs are added.
    """

    ratios: list[float]
    """In ascending order."""

    @property
    def value(self) -> float:
        return median(self.ratios)

    @property
    def samples(self) -> int:
        return len(self.ratios)

    @property
    def is_noisy(self) -> bool:
        return True

    @property
    def error(self) -> float:
        """The standard error of its logarithm, from the quartiles, and enlarged as looking often requires."""
        spread = math.log(self.ratios[3 * self.samples // 4] / self.ratios[(self.samples - 1) // 4])
        return 1.5 * spread / math.sqrt(self.samples)

    def interval(self, tail: float = (1 - CONFIDENCE) / 2) -> tuple[float, float]:
        beyond = _convincing_majority(self.samples, tail)
        return (self.ratios[-beyond], self.ratios[beyond - 1]) if beyond <= self.samples else (0, math.inf)


def paired_ratio(over: Sequence[float], under: Sequence[float]) -> PairedRatio | None:
    """None unless there are two pairs or more, all positive."""
    if min(len(over), len(under)) < 2 or min(*over, *under) <= 0:
        return None
    return PairedRatio(sorted(top / bottom for top, bottom in zip(over, under, strict=False)))


@cache
def _convincing_majority(count: int, tail: float) -> int:
    """How many of `count` pairs must lie on one side of a value to show that the median does too.

    Someone who bets on that side in every pair gains nothing on average if the value is the median. By
    Ville's inequality, the chance of their ever multiplying their stake by 1/tail is then at most `tail`.
    """

    def gain(won: int) -> float:
        logs = (won * math.log(2 * bet) + (count - won) * math.log(2 - 2 * bet) for bet in _BETS)
        return fmean(map(bounded_exp, logs))

    least = count // 2 + 1
    return least + bisect_left(range(least, count + 1), 1 / tail, key=gain)


class _Trimmed(NamedTuple):
    mean: float
    variance: float
    """The variance of that mean, from the winsorised values."""
    kept: int

    def no_steadier_than(self, other: "_Trimmed") -> "_Trimmed":
        """Assume at least the noise of the side with more samples, since a few can miss it by chance."""
        if self.kept >= other.kept:
            return self
        return self._replace(variance=max(self.variance, other.variance * other.kept / self.kept))


def _trimmed(ordered: list[float], cut: int) -> _Trimmed:
    inner = ordered[: len(ordered) - cut]
    pulled_in = inner + [inner[-1]] * cut
    middle, kept = sum(pulled_in) / len(ordered), len(inner)
    squares = sum([(value - middle) ** 2 for value in pulled_in]) if inner[0] != inner[-1] else 0.0
    return _Trimmed(sum(inner) / kept, squares / (kept * (kept - 1)), kept)


def bounded_exp(exponent: float) -> float:
    return math.exp(max(min(exponent, _LARGEST_EXPONENT), -_LARGEST_EXPONENT))
