"""Confidence intervals across processes: of one case's median, and of the ratio of two cases' times."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median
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
    return Ratio(median(over) / median(under), tuple(shifts))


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
