"""Vendor units as factors to base units: nanoseconds, bytes, and per second."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profcollect.parsers.table import Column

NANOSECONDS = {
    prefix + name: factor
    for prefixes, factor in (
        (("n", "nano"), 1.0),
        (("u", "\u00b5", "\u03bc", "micro"), 1e3),
        (("m", "milli"), 1e6),
        (("",), 1e9),
    )
    for prefix in prefixes
    for name in ("s", "sec", "second", "seconds")
}
"""Every spelling of a unit of time, and how many nanoseconds it is."""
_PREFIXED = re.compile(r"([kmgtp]?)(i?)(bytes?|b|hz|cycle|inst|sector|request|op|flop)")


def nanoseconds(unit: str) -> float | None:
    """Nanoseconds in a unit of time; None for any other unit."""
    return NANOSECONDS.get(unit.strip().lower())


@lru_cache(maxsize=1024)
def to_base(unit: str, kilo: int = 1000) -> tuple[float, str]:
    """The factor to the base unit, and that unit. nvprof's `kilo` for bytes is 1024."""
    over, _, under = unit.strip().lower().replace("bps", "b/s").partition("/")
    factor = 1.0
    if over in NANOSECONDS:
        factor, over = NANOSECONDS[over], "ns"
    elif match := _PREFIXED.fullmatch(over):
        prefix, binary, over = match.groups()
        over = "byte" if over.startswith("b") else over
        step = 1024 if binary else kilo if over == "byte" else 1000
        factor = float(step ** ("kmgtp".index(prefix) + 1)) if prefix else 1.0
    if under in NANOSECONDS:
        factor, under = factor * (1e9 / NANOSECONDS[under]), "s"
    return factor, f"{over}/{under}" if under else over


def scaled(values: "Column", factor: "float | Column") -> "Column":
    """The product, without the last-digit noise that turns 94.91 us into 94909.99999999999 ns."""
    import numpy as np  # Here, because specs use the units above and load no NumPy.

    if isinstance(factor, float) and factor == 1:
        return values
    product = values * factor
    whole = np.rint(product)
    return np.where(np.abs(product - whole) <= np.abs(whole) * 4e-16, whole, product)
