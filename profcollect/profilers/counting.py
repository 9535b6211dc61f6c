"""What the counter profilers share: what to count, and the check that it came back."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import AfterValidator

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.counters.formula import Formula, measured
from profcollect.parsers.derived import FLOPS, inputs_of
from profcollect.parsers.record import Record
from profcollect.profilers.base import Context, ProfilerFailure, Reading, listed
from profcollect.spec.fields import Text, doc, one_or_more
from profcollect.spec.problems import suggest
from profcollect.spec.profiling import ProfilerSettings

PROCESS_TOTALS = ("kernel_ns", "copy_ns", "launch_ns")
TRACED_METRICS = {"duration_ns", "calls", "registers_per_thread", "shared_memory_bytes", *PROCESS_TOTALS}
"""What a trace gives, with no counter pass."""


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
    """The setting's, and those of the formulas that are spelt as this tool's: a spec may serve several."""
    named = sorted(name for name in context.counters if re.fullmatch(spelling, name, re.ASCII))
    return list(dict.fromkeys([*settings.counters, *named]))


def times_suffice(settings: CounterSettings, context: Context) -> bool:
    """Whether the spec says what it wants, and a trace gives all of that."""
    extra = settings.metrics or settings.counters or context.counters or context.times_by_counters
    return bool(context.metrics) and context.metrics <= TRACED_METRICS and not extra


def check_counts(
    reading: Reading,
    asked: Collection[str],
    formulas: Sequence[Formula],
    settings: CounterSettings,
    context: Context,
) -> None:
    """Note on a reading what did not come back. Raises ProfilerFailure if that makes it useless."""
    reading.warnings += _missing(reading.kernels, asked, settings)
    has_all_kinds = set(FLOPS) <= set(measured(wanted_metrics(settings, context)))
    expected = {f.metric for f in formulas if f.metric in FLOPS and set(f.counters) <= set(asked)}
    reading.kernels = [
        record if has_all_kinds and expected <= record.metrics.keys() else _without_flop_totals(record)
        for record in reading.kernels
    ]


def _without_flop_totals(record: Record) -> Record:
    """The kinds of FLOPs that were counted are no total, and a rate made from them would be too low."""
    if not record.metrics.keys() & set(FLOPS):
        return record
    kept = [name for name in record.metrics if not set(inputs_of(name)) & set(FLOPS)]
    return record.model_copy(
        update={
            "metrics": {name: record.metrics[name] for name in kept},
            "sources": {name: source for name, source in record.sources.items() if name in kept},
            "estimates": tuple(name for name in record.estimates if name in kept),
            "uncounted_tensor_work": True,  # the one flag that keeps `derive` from using counted FLOPs
        }
    )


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
