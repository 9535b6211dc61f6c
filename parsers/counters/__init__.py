"""Which vendor counters give which metric.

Each of `ncu`, `nvprof` and `rocprof` has a table, `FORMULAS`, that is used to read files, to choose the
counters to collect on a chip (`request`), and to write docs/metrics.md. `mapping` applies the formulas to
a file's counters, and `checks` then withholds the results that are wrong and marks the estimates.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from profcollect.errors import ProfcollectError
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import DRAM_BYTES, inputs_of

_NAME = re.compile(r"\b[A-Za-z_][\w.]*")

FULL_WARPS = "32 threads are assumed in each warp"
NOT_COUNTERS = frozenset({"duration_ns", "Cu_Count", "Max_Waves_Per_Cu", "Num_Xcc", "Wave_Size"})
"""Names in formulas that need not be collected: the launch's time, and facts from rocprof's agent file."""


@dataclass(frozen=True)
class Formula:
    """Arithmetic over counters. A metric takes the first of its formulas whose counters are all there."""

    metric: str
    expression: str
    chips: tuple[str, ...] | None = None
    """The chips on which to collect these counters. None is all; empty is for reading others' files only."""
    chip_specific: bool = False
    """Whether the counters mean something else on other chips, so that the chip must be known."""
    also_read_on: tuple[str, ...] = ()
    """With `chip_specific`: chips on which it holds too, but where only some releases have the counters."""
    estimate: str = ""
    """Why the value is approximate, if it is."""
    partial: bool = False
    """Whether it leaves some work out, so that even 0 is an estimate."""
    weight: str = ""
    """A ratio's denominator."""
    needs: str = ""
    """A metric that a launch must have for this one to apply."""

    @cached_property
    def counters(self) -> tuple[str, ...]:
        return tuple(name for name in names_in(self.expression) if name not in NOT_COUNTERS)

    def asked_on(self, chip: str | None) -> bool:
        return self.chips is None or chip in self.chips

    def holds_on(self, chip: str | None) -> bool:
        return not self.chip_specific or self.asked_on(chip) or chip in self.also_read_on


class Indicator(NamedTuple):
    """Counters that show whether a kind of arithmetic ran, without counting its FLOPs."""

    metric: str
    pattern: str
    """Searched in the name, in any letter case."""
    whole: bool = False
    """Whether the counter sees all of that arithmetic, so that 0 means that none ran."""
    certain: bool = False
    """Whether it sees nothing else. Most pipes also convert values or set constants."""
    threads: int = 32
    """How many threads one count stands for."""


def names_in(expression: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(expression)))


@lru_cache(maxsize=16384)
def counter_key(counter: str) -> str:
    """The same for `FETCH_SIZE`, `FetchSize` and a header retyped as `Fetch Size`. Dots and units stay."""
    return counter.lower().replace("_", "").replace(" ", "")


@cache
def as_function(expression: str) -> Callable[[Mapping[str, Any]], Any]:
    """A formula as a Python function of the values by `counter_key`. Formulas come only from our tables."""
    code = _NAME.sub(lambda name: f"values[{counter_key(name[0])!r}]", expression)
    function: Callable[[Mapping[str, Any]], Any] = eval(f"lambda values: {code}")
    return function


def measured(wanted: Iterable[str] | None) -> list[str]:
    """The measured metrics behind the wanted ones, which are by default all."""
    names: list[str] = []
    for name in CATALOGUE if wanted is None else wanted:
        if name not in CATALOGUE:
            raise ProfcollectError(f"unknown metric {name!r}; the metrics are {', '.join(CATALOGUE)}")
        if name == "dram_bandwidth_gbs":
            names += DRAM_BYTES
        else:
            names += inputs_of(name) or [name]
    if "dram_write_bytes" in names:
        names.append("global_store_transactions")  # It tells whether writes were still in the cache.
    return list(dict.fromkeys(names))


def choose(
    table: Sequence[Formula], metrics: Iterable[str], usable: Callable[[Formula], bool]
) -> list[Formula]:
    """For each metric that has one, its first usable formula."""
    firsts = (next((f for f in table if f.metric == metric and usable(f)), None) for metric in metrics)
    return [formula for formula in firsts if formula]
