"""What is asked of a new spec, and the far less that is asked of the one in a stored run."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Limits:
    size: int
    """A file's bytes, or a stored text's characters."""
    depth: int
    expanded: int
    """Characters, with aliases expanded."""
    targets: int
    grids: int
    """In unions, over all the targets."""
    axes: int
    formulas: int
    """A target's `let` values, or its `metrics`."""
    formula_length: int
    formula_depth: int
    bits: int
    """Of an integer. Under the range of a float, so that every result converts to one."""
    items: int
    """Over all the lists, ranges and texts that one evaluation makes or reads."""
    steps: float
    """Of all formulas together."""


NEW = Limits(
    size=1_000_000, depth=40, expanded=2_000_000, targets=500, grids=100_000, axes=200, formulas=1000,
    formula_length=2000, formula_depth=60, bits=1000, items=1_000_000, steps=math.inf,
)  # fmt: skip
# These only keep a stranger's run from taking all time and memory. Never lower one: stored runs rely on them.
STORED = Limits(
    size=4_000_000, depth=100, expanded=4_000_000, targets=5000, grids=100_000, axes=200, formulas=5000,
    formula_length=20_000, formula_depth=200, bits=1000, items=2_000_000, steps=5_000_000,
)  # fmt: skip
STEPS_PER_CASE = 50_000  # on top of `steps`, since a large run has more to compute


class _InForce(threading.local):
    limits = NEW
    steps = math.inf
    """Those that are left."""
    items = 0
    """What the evaluation in progress has used."""


in_force = _InForce()


@contextmanager
def using_limits(limits: Limits) -> Iterator[None]:
    outer = in_force.limits, in_force.steps
    in_force.limits, in_force.steps = limits, limits.steps
    try:
        yield
    finally:
        in_force.limits, in_force.steps = outer


def is_stored() -> bool:
    return in_force.limits is STORED


def refuse_if_new(message: str) -> None:
    """For a check that spares authors a mistake. A stored run was measured as it is written, so it passes."""
    if not is_stored():
        raise ValueError(message)
