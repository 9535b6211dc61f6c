"""What the counter profilers share: which counters and kernels to ask for, and checking what came back."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import AfterValidator

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.counters import Formula, measured
from profcollect.parsers.counters.ncu import SOURCE_COUNTERS
from profcollect.parsers.counters.rocprof import CLOCK, NOT_COUNTED, STUCK
from profcollect.parsers.derived import FLOPS, settle_flops
from profcollect.parsers.model import Record
from profcollect.profilers.base import Context, ProfilerFailure, Reading, listed
from profcollect.spec.fields import Text, doc, one_or_more
from profcollect.spec.profiling import KernelChoice, ProfilerSettings
from profcollect.text import suggest

PROCESS_TOTALS = ("kernel_ns", "copy_ns", "launch_ns")
TRACED_METRICS = {"duration_ns", "calls", "registers_per_thread", "shared_memory_bytes", *PROCESS_TOTALS}
"""What a trace gives, with no counter pass."""

# Patterns that mean the same to Python and to the tools' engines. Others are not handed over.
_PORTABLE = re.compile(r"(?:[\w |^$.:<>,]|\\[bdw.]|\((?!\?)|\)|[*+?](?![*+]))+", re.ASCII)


def _check_metric(name: str) -> str:
    if name not in CATALOGUE:
        raise ValueError(f"unknown metric '{name}'{suggest(name, CATALOGUE)}; raw ones go under `counters`")
    return name


def _check_counter(name: str) -> str:
    # ncu's prefixes, such as regex:, take any text; the rest may pass through rocprof's shell scripts.
    if not re.fullmatch(r"\w[\w.]*(\[\d+\])?|(regex|group|breakdown|pmsampling):[^,]+", name, re.ASCII):
        raise ValueError(f"'{name}' is not a counter's name; write several as a list")
    return name


class CounterSettings(ProfilerSettings):
    metrics: Annotated[list[Annotated[Text, AfterValidator(_check_metric)]], one_or_more(Text)] = doc(
        "Metrics to count beyond those that the report and the formulas need.", []
    )
    counters: Annotated[list[Annotated[Text, AfterValidator(_check_counter)]], one_or_more(Text)] = doc(
        "The tool's own counters, to collect as they are.", []
    )


def wanted_metrics(settings: CounterSettings, context: Context) -> list[str]:
    return [name for name in CATALOGUE if name in context.metrics or name in settings.metrics]


def raw_counters(settings: CounterSettings, context: Context, spelling: str) -> list[str]:
    """The `counters` setting, plus the formulas' counters that match this tool's `spelling` of names."""
    # ncu's source counters lack the `unit__` by which its names are told from nvprof's.
    spelt = {name: f"source__{name}" if name in SOURCE_COUNTERS else name for name in context.counters}
    named = sorted(name for name, text in spelt.items() if re.fullmatch(spelling, text, re.ASCII))
    return list(dict.fromkeys([*settings.counters, *named]))


def times_suffice(settings: CounterSettings, context: Context) -> bool:
    """Whether the spec lists its metrics and a trace gives them all, so that no counter pass is needed."""
    extra = settings.metrics or settings.counters or context.counters or context.times_by_counters
    return bool(context.metrics) and context.metrics <= TRACED_METRICS and not extra


def check_counts(
    reading: Reading,
    asked: Collection[str],
    formulas: Sequence[Formula],
    settings: CounterSettings,
    context: Context,
) -> None:
    """Warn of counters that did not come back. Raises ProfilerFailure if the reading is useless without."""
    stuck = _stuck(reading.kernels, asked)
    if stuck:
        reading.warnings.append(f"{listed(stuck)} gave no value: {STUCK}")
    missing = _missing(reading.kernels, [name for name in asked if name not in stuck], settings)
    reading.warnings += missing
    possible: Collection[str] = FLOPS
    if set(FLOPS) <= set(measured(wanted_metrics(settings, context))) and not (stuck or missing):
        # Every kind was wanted, so one that was not asked for is one that this chip lacks.
        possible = {f.metric for f in formulas if f.metric in FLOPS and set(f.counters) <= set(asked)}
    reading.kernels = [settle_flops(record, possible) for record in reading.kernels]


def _stuck(kernels: Sequence[Record], asked: Collection[str]) -> list[str]:
    """The counters that stayed at zero in some kernel. Raises if a whole pass did in every kernel."""
    stuck = [name for name in asked if any(record.raw.get(name) == NOT_COUNTED for record in kernels)]
    must_count = [CLOCK] if CLOCK in asked else asked
    values = [record.raw.get(name, 0) for record in kernels for name in must_count]
    if NOT_COUNTED in values and all(value in (NOT_COUNTED, 0) for value in values):
        raise ProfilerFailure(STUCK)
    return stuck


def _missing(kernels: Sequence[Record], asked: Collection[str], settings: CounterSettings) -> list[str]:
    """Warnings about counters without a value. Raises if that is all of them, or one that the spec lists."""
    if not kernels:
        return []
    # ncu expands a name without a suffix to all of its sub-metrics.
    returned = [
        {name for name, value in record.raw.items() if not isinstance(value, str)} for record in kernels
    ]
    missing = [
        name
        for name in asked
        if ":" not in name
        and not all(name in names or any(got.startswith(f"{name}.") for got in names) for names in returned)
    ]
    if named := [name for name in missing if name in settings.counters]:
        raise ProfilerFailure(
            f"no value came back for {listed(named)} of `counters`; check the name against the tool's list "
            "for this GPU"
        )
    if missing and len(missing) == len(asked):
        raise ProfilerFailure(f"none of the counters came back: {listed(missing)}")
    return [f"no value came back for {listed(missing)}; what needs them is left out"] if missing else []


def name_filters(choice: KernelChoice) -> tuple[str, str]:
    """Patterns of the kernels to include and to exclude, each empty for no filter.

    They only save time: they keep at least the wanted launches, and the choice is made on reading.
    """
    include = [regex.pattern for regex in choice.include]
    wanted = _any_of(include) if all(map(_PORTABLE.fullmatch, include)) else ""
    return wanted, _any_of([regex.pattern for regex in choice.exclude if _PORTABLE.fullmatch(regex.pattern)])


def _any_of(patterns: Sequence[str]) -> str:
    return "|".join(f"({pattern})" for pattern in patterns)
