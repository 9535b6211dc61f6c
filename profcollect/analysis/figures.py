"""One case's figure for one metric: its value, spread and origin, and which figures may be compared."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from profcollect.model import CaseData, Device
from profcollect.parsers.catalogue import CATALOGUE, Number
from profcollect.text import one_line

TIMING = {
    "program": "timed by the program",
    "trace": "timed by a trace",
    "counters": "timed under counters",
    "wall": "timed by the wall clock",
}
INTERVAL = "95% confidence interval"
RANGE = "range of the samples"
DEVIATION = "standard deviation"
MAX_NAMES = 6
SAY_ITERATIONS = (
    "add `iterations: N` to the spec, or `iterations: launches` to take each kernel at its mean launch "
    "(`--iterations` applies either to this run)"
)

_FROM_DURATION = {
    *("duration_ns", "gflops", "bandwidth_gbs", "items_per_s", "mips", "speedup"),
    *("percent_of_peak", "percent_of_peak_flops", "percent_of_peak_bandwidth"),
}
_OF_LAUNCHES = ("calls", "mean_launch_ns", "summed_duration_ns")
_OWN_CLOCK = {"wall_ns": "whole process by the wall clock", "host_duration_ns": "timed by the host"}


class Spread(NamedTuple):
    low: float
    high: float
    kind: str


def figure(case: CaseData, name: str) -> Number | None:
    """The value to rank or draw: none unless the case is `ok`."""
    if case.status != "ok":
        return None
    value = case.metrics.get(name)
    found = case.raw.get(name) if value is None else value
    return found if isinstance(found, int | float) and math.isfinite(found) else None


def any_has(cases: Iterable[CaseData], name: str) -> bool:
    return any(figure(case, name) is not None for case in cases)


def spread(case: CaseData, name: str) -> Spread | None:
    value = figure(case, name)
    if value is None:
        return None
    if name in case.intervals:
        found = Spread(*case.intervals[name], INTERVAL)
    elif len(samples := case.samples.get(name, ())) > 1:
        found = Spread(min(samples), max(samples), RANGE)
    elif name in case.deviations:
        found = Spread(value - case.deviations[name], value + case.deviations[name], DEVIATION)
    else:
        return None
    return found if math.isfinite(found.low) and math.isfinite(found.high) else None


def describe_spreads(kinds: Iterable[str]) -> str:
    present = set(kinds)
    return ", else the ".join(kind for kind in (INTERVAL, RANGE, DEVIATION) if kind in present)


def device_name(device: Device | None) -> str:
    if device is None:
        return ""
    return one_line(f"CPU: {device.name}" if device.kind == "cpu" else device.name)


def caveats(case: CaseData, name: str) -> list[str]:
    """`simulated` and `estimated`, where they apply."""
    simulated = name in case.simulated or (bool(case.simulated) and name not in case.metrics)
    return [
        word for word, applies in (("simulated", simulated), ("estimated", name in case.estimates)) if applies
    ]


def follows_time(case: CaseData, name: str) -> bool:
    """Whether the metric is computed from `duration_ns`, and so depends on its clock."""
    if name == "percent_of_peak_bandwidth" and "dram_bandwidth_gbs" in case.metrics:
        return False  # counted bytes are over the time of the pass that counted them
    # A spec's own formula may use the time. Assuming that it does is the safe choice.
    is_own = name not in CATALOGUE and name in case.metrics
    return name in _FROM_DURATION or (is_own and "simulated" not in caveats(case, name))


def clock(case: CaseData) -> str:
    """How the case's `duration_ns` was measured, in words."""
    # On a plain CPU the program's timer is the host's clock, so it needs no label of its own.
    if case.timing == "program" and case.by_host and case.device and case.device.runtime:
        return _OWN_CLOCK["host_duration_ns"]
    return TIMING[case.timing] if case.timing else ""


def same_clock(one: CaseData, other: CaseData) -> bool:
    """Whether the two cases' `duration_ns`, and what follows from it, may be compared."""
    if one.timing != other.timing:
        return False
    # Where each program prints only one time, its author chose what to time, so the two are compared.
    return one.by_host == other.by_host or not any("host_duration_ns" in c.metrics for c in (one, other))


def comparable_times(one: CaseData, other: CaseData) -> tuple[str, str] | None:
    """For each case, the metric that holds its time by a clock that both have; None if they have none."""
    if same_clock(one, other):
        return "duration_ns", "duration_ns"
    first, second = ("duration_ns" if case.by_host else "host_duration_ns" for case in (one, other))
    both_have_it = first in one.metrics and second in other.metrics
    return (first, second) if both_have_it and (one.by_host or other.by_host) else None


def needs_host_time(cases: Iterable[CaseData]) -> bool:
    """Whether some cases on one device compare only by `host_duration_ns`, which they all have."""
    firsts: dict[str, CaseData] = {}
    return any(
        not same_clock(case, firsts.setdefault(device_name(case.device), case))
        for case in cases
        if figure(case, "duration_ns") is not None and figure(case, "host_duration_ns") is not None
    )


def method(case: CaseData, name: str) -> str:
    """The device and the clock of a figure. Only figures of one method are ranked or joined by a line."""
    simulated = "simulated" * ("simulated" in caveats(case, name))
    is_timed = follows_time(case, name) or (name in _OF_LAUNCHES and case.timing in ("trace", "counters"))
    timer = _OWN_CLOCK.get(name) or (clock(case) if is_timed else "")
    device = device_name(case.device) if timer or not simulated else ""
    return ", ".join(filter(None, [device, timer, simulated]))


def origin(case: CaseData, name: str) -> str:
    """Its method, and whether it is an estimate."""
    return ", ".join(filter(None, [method(case, name), "estimated" * (name in case.estimates)]))


def launches_differ(cases: Iterable[CaseData], name: str) -> bool:
    """Whether these figures are totals over different launch counts, and so perhaps over different work."""
    return len({case.launch_counts.get(name) for case in cases}) > 1


def origins_by_name(named: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each origin, from (name, origin) pairs. Empty if a name has two origins, or one has many."""
    pairs = list(dict.fromkeys(named))
    names: dict[str, list[str]] = {}
    for name, source in pairs:
        names.setdefault(source, []).append(name)
    if len(pairs) > len(dict(pairs)) or any(len(found) > MAX_NAMES for found in names.values()):
        return []
    return [f"{'; '.join(found)}: {source or 'device not recorded'}" for source, found in names.items()]
