"""Every limit on a spec's size and on the work that its formulas do.

A spec that is about to run gets the `NEW` limits. The copy in a stored run gets the looser `STORED` ones and
skips the checks for likely mistakes, so that a stricter later version still opens old runs.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

MAX_CASES = 1_000_000
MOST_LISTED = 5000  # --dry-run shows a larger plan by its first cases
MAX_TESTED = 5_000_000  # combinations that `where` is tested on, at any one axis
MAX_CSV_BYTES = 2**25
MAX_LAUNCHES = 10_000  # per iteration of a kernel
MAX_INHERITED = 5_000_000  # values that a stored spec's targets take from its top level, all together
STEPS_PER_CASE = 50_000  # added to a stored run's `steps`, since a large run has more to compute
_ITEMS_PER_STEP = 20  # handling this many list items takes about as long as one step


@dataclass
class Limits:
    size: int
    """A file's bytes, or a stored text's characters."""
    depth: int
    expanded: int
    """Characters, with YAML aliases expanded."""
    targets: int
    grids: int
    """The grids in all the targets' unions."""
    axes: int
    formulas: int
    """A target's `let` values, or its `metrics`."""
    formula_length: int
    formula_depth: int
    bits: int
    """An integer's size. It is below a float's range, so that every result converts to a float."""
    items: int
    """The items of all the lists, ranges and texts that one evaluation makes or reads."""
    steps: float
    """The syntax nodes that all formulas together may evaluate in loops."""


NEW = Limits(
    size=1_000_000, depth=40, expanded=2_000_000, targets=500, grids=100_000, axes=200, formulas=1000,
    formula_length=2000, formula_depth=60, bits=1000, items=1_000_000, steps=math.inf,
)  # fmt: skip
# These only stop someone else's run from using all time and memory. Lowering one would lock out stored runs.
STORED = Limits(
    size=4_000_000, depth=100, expanded=4_000_000, targets=5000, grids=100_000, axes=200, formulas=5000,
    formula_length=20_000, formula_depth=200, bits=1000, items=2_000_000, steps=5_000_000,
)  # fmt: skip


class _Budget(threading.local):
    """The limits that apply in this thread, and how much of them formulas have used."""

    limits = NEW
    steps = math.inf
    """The steps that are left."""
    items = 0
    """The items that the evaluation in progress has used."""

    def use_steps(self, steps: int) -> None:
        if self.steps < steps:
            raise ValueError("the run's formulas take too long to compute")
        self.steps -= steps

    def use_items(self, items: int) -> None:
        self.items += items
        if self.items > self.limits.items:
            raise ValueError(f"the result has more than {self.limits.items:,} items")
        self.use_steps(items // _ITEMS_PER_STEP)

    def use_nested_items(self, value: object) -> None:
        """Count a list with all that it holds, since a few lists that each repeat the last would be vast."""
        if isinstance(value, list | tuple | dict | range | str):
            self.use_items(len(value))
        if isinstance(value, list | tuple | dict):
            self.use_steps(len(value))
            for item in value.items() if isinstance(value, dict) else value:
                self.use_nested_items(item)


budget = _Budget()


@contextmanager
def using_limits(limits: Limits) -> Iterator[None]:
    outer = budget.limits, budget.steps
    budget.limits, budget.steps = limits, limits.steps
    try:
        yield
    finally:
        budget.limits, budget.steps = outer


def is_stored() -> bool:
    """Whether the spec being read is that of a stored run."""
    return budget.limits is STORED


def refuse_if_new(message: str) -> None:
    """Raise for a likely mistake, unless the spec is a stored run's, which was measured as it is written."""
    if not is_stored():
        raise ValueError(message)
