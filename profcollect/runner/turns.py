"""The order in which cases take their turns.

A fixed order ties each case to whatever repeats on the machine. Where processes land on a quick core and a
slow one in turn, an even number of cases would each keep one core, and differ with tight intervals.
"""

import random
from typing import TypeVar

T = TypeVar("T")


class Turns:
    """Rounds come in pairs: an order, then its reverse. The first order is the plan's.

    A pair gives each case one odd and one even turn and cancels a steady drift. Shuffling between pairs
    breaks longer cycles.
    """

    def __init__(self) -> None:
        self._random = random.Random(0)  # seeded, so that a failure that depends on the order comes again
        self._is_pair_open = True

    def after(self, last_round: list[T]) -> list[T]:
        order = last_round[::-1]
        if not self._is_pair_open:
            self._random.shuffle(order)
        self._is_pair_open = not self._is_pair_open
        return order
