"""How many processes a precision needs."""

import math
import statistics
from collections.abc import Sequence

from profcollect.spec.keys import Repeats

# For normal noise, the median needs this many times the samples of the mean for the same interval.
_MEDIAN_COST = math.pi / 2


def count_for_precision(repeats: Repeats, pilot: Sequence[float], seconds_each: float) -> int:
    """Stein's two-stage rule: the pilot's spread fixes the count once.

    Stopping whenever the interval happens to look narrow would favour samples that agree by chance.
    """
    from scipy.special import stdtrit

    assert repeats.precision
    spread = statistics.stdev(math.log(value) for value in pilot)
    needed = (
        _MEDIAN_COST * (float(stdtrit(len(pilot) - 1, 0.975)) * spread / math.log1p(repeats.precision)) ** 2
    )
    affordable = repeats.max_time / seconds_each if seconds_each > 0 else repeats.max
    return max(repeats.min, min(math.ceil(needed), repeats.max, int(affordable)))
