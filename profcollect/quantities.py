"""Formats numbers for display: chooses a unit for their size, and rounds them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from profcollect.errors import ReportError
from profcollect.parsers.catalogue import Metric, Number
from profcollect.parsers.units import NANOSECONDS
from profcollect.text import one_line

# Timings rarely repeat to better than a part in a thousand.
DIGITS = 3
# With two samples, an interval can end over this many times its value. It is then printed as "or more".
_UNBOUNDED = 100

TIMES = {name: NANOSECONDS[name] for name in ("ns", "µs", "ms", "s")}
_BYTES = {"B": 1.0, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BINARY_BYTES = {"KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30}
_RATES = {"items/s": 1.0, "k items/s": 1e3, "M items/s": 1e6, "G items/s": 1e9}
_MULTIPLES = {"thousands": 1e3, "millions": 1e6, "billions": 1e9}
_CONVERTIBLE = (
    TIMES,
    _BYTES | _BINARY_BYTES,
    _RATES,
    {"MB/s": 1e6, "GB/s": 1e9, "TB/s": 1e12},
    {"MFLOP/s": 1e6, "GFLOP/s": 1e9, "TFLOP/s": 1e12},
)
_SUFFIXES = {"ns": "ns", "us": "µs", "ms": "ms", "bytes": "B"}


@dataclass(frozen=True, slots=True)
class Unit:
    """A unit for display. `size` is how many stored units make one of it."""

    name: str = ""
    size: float = 1.0

    def convert(self, value: Number) -> Number:
        return value if self.size == 1 else value / self.size

    def format(self, value: Number) -> str:
        """The number alone, for a cell under a header that names the unit."""
        return format_number(self.convert(value))

    def quantity(self, value: Number) -> str:
        """The number and its unit, for a sentence."""
        if self.name in _MULTIPLES:
            return f"{self.format(value)} {self.name.removesuffix('s')}"
        gap = "" if self.name in ("", "%", "x") else " "
        return f"{self.format(value)}{gap}{self.name}"

    def header(self, label: str) -> str:
        # "GFLOPS (GFLOP/s)" would say one thing twice.
        repeats = self.name.replace("/", "").lower() == label.lower()
        return f"{label} ({self.name})" if self.name and not repeats else label


def format_number(value: Number) -> str:
    """Three significant digits, every digit before the point, and never a small value as 0."""
    if isinstance(value, int) and abs(value) < 10**15:
        return f"{value:,}"
    if value == 0 or not math.isfinite(value):
        return "0" if value == 0 else str(value)
    scientific = f"{value:.{DIGITS - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if not -4 <= exponent < 9:
        return scientific
    return f"{value:,.{max(0, DIGITS - 1 - exponent)}f}"


def format_change(change: float) -> str:
    """A fraction as a signed percentage."""
    if math.isinf(change):
        return "from 0"
    size = abs(100 * change)
    # A tiny change of an exact count must not read as none.
    digits = ",.0f" if 9.95 <= size < 1e9 else ".1f" if 0.05 <= size < 9.95 else ".1g"
    return f"{100 * change:+{digits}}%" if change else "0%"


def format_interval(value: float, low: float, high: float, text: Callable[[float], str]) -> str:
    """The interval of a ratio, with its ends formatted by `text`."""
    return f"{text(low)} or more" if high > _UNBOUNDED * value > 0 else f"{text(low)} to {text(high)}"


def format_quantity(value: Number, metric: Metric) -> str:
    """One value in the unit that suits it, such as `1.25 ms`."""
    return choose_unit(metric, [value]).quantity(value)


def choose_unit(metric: Metric, values: Iterable[Number], wanted: str | None = None) -> Unit:
    """The unit `wanted`, or else the one that suits the geometric middle of `values`."""
    stored = stored_unit(metric)
    if wanted is not None:
        return _requested(metric.name, stored, wanted.replace("μ", "µ"))
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    if not sizes:
        return Unit(stored)
    middle = math.sqrt(min(sizes)) * math.sqrt(max(sizes))
    for ladder in (TIMES, _BYTES, _RATES):
        if stored in ladder:
            # A little below 1 reads better than the thousands that the next unit down would give.
            floor = 1.0 if min(sizes) == max(sizes) else 0.5
            fitting = [name for name, size in ladder.items() if middle * ladder[stored] >= size * floor]
            name = fitting[-1] if fitting else next(iter(ladder))
            return Unit(name, ladder[name] / ladder[stored])
    if not stored and max(sizes) >= 1e7:
        name = "billions" if middle >= 1e9 else "millions"
        return Unit(name, _MULTIPLES[name])
    return Unit(stored)


def stored_unit(metric: Metric) -> str:
    """A metric's own unit; a formula without one may state it in its name, as `overhead_ns` does."""
    if metric.unit:
        return "µs" if metric.unit == "us" else one_line(metric.unit)
    *stem, suffix = metric.name.split("_")
    # A name such as `items_per_ms` is a rate, not a time.
    return _SUFFIXES.get(suffix, "") if stem and stem[-1] != "per" else ""


def _requested(name: str, stored: str, wanted: str) -> Unit:
    wanted = "µs" if wanted == "us" else wanted
    if wanted == stored:
        return Unit(stored)
    if wanted in _MULTIPLES:
        return Unit(f"{wanted} of {stored}" if stored else wanted, _MULTIPLES[wanted])
    if wanted == "%" and not stored:
        return Unit("%", 0.01)
    for units in _CONVERTIBLE:
        if stored in units:
            if wanted in units:
                return Unit(wanted, units[wanted] / units[stored])
            raise ReportError(f"{name} cannot be shown in {wanted!r}; choose from {', '.join(units)}")
    if stored:
        raise ReportError(f"{name} is in {stored}, which does not convert to {wanted!r}")
    # Relabelling would pass nanoseconds off as milliseconds.
    raise ReportError(
        f"{name} has no unit to convert to {wanted!r} from; choose from {', '.join(_MULTIPLES)} and %, "
        "give the metric a unit where it is defined, or put the unit in `label`"
    )
