"""Comparing two runs, or two parts of one: matching their cases, and a verdict for each pair.

Changes are fractions: 0.18 is 18% more than the base.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from profcollect.analysis import axes
from profcollect.analysis.figures import (
    SAY_ITERATIONS,
    TIMING,
    clock,
    comparable_times,
    device_name,
    figure,
    follows_time,
    launches_differ,
    same_clock,
)
from profcollect.analysis.measured import add_host_time
from profcollect.analysis.statistics import Ratio, ratio
from profcollect.analysis.totals import SLIGHT_OVERLAP
from profcollect.errors import ProfcollectError
from profcollect.model import RATES, CaseData, RunData
from profcollect.parsers.catalogue import CATALOGUE, Metric, Number
from profcollect.quantities import TIMES, stored_unit
from profcollect.spec.selection import known_values, parse_filter
from profcollect.text import assignments, counted, format_value, listing, one_line, suggest

# Times and rates are slower or faster; any other metric is worse or better.
Verdict = Literal["slower", "worse", "faster", "better", "cannot tell", "same"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
# Cases are the same where their interval lies within this. Few machines repeat much better across runs.
DEFAULT_TOLERANCE = 0.05

Key = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Move:
    """A counter that differs between the two sides."""

    metric: str
    base: Number
    new: Number


@dataclass(slots=True)
class Pair:
    """A case that is `ok` on both sides."""

    name: str
    base: CaseData
    new: CaseData
    metric: Metric
    verdict: Verdict = "cannot tell"
    reason: str = ""
    """Why no test could be made."""
    change: float | None = None
    interval: tuple[float, float] | None = None
    """At 95%, for this case alone."""
    loss: float | None = None
    """How much worse it looks. For a rate, this is how much more time it takes."""
    least_loss: float | None = None
    """The lower confidence bound of `loss` that the gate uses, corrected for the number of cases."""
    moves: list[Move] = field(default_factory=list)

    @property
    def has_changed(self) -> bool:
        return self.verdict not in ("cannot tell", "same")


@dataclass(frozen=True, slots=True)
class Unpaired:
    """A case that one side lacks, or has with another status than `ok`."""

    name: str
    base: CaseData | None
    new: CaseData | None

    @property
    def is_lost(self) -> bool:
        return self.base is not None and self.base.status == "ok"


@dataclass(slots=True)
class Comparison:
    """What `compare` found, before any output format."""

    base: RunData
    new: RunData
    names: tuple[str, str]
    pairs: list[Pair]
    unpaired: list[Unpaired]
    differences: list[str]
    """Sentences on how the sides differ in device, driver, timing source or parameters."""
    tolerance: float
    limit: float | None = None
    """The slowdown that the gate allows, where there is a gate."""

    @property
    def over_limit(self) -> list[Pair]:
        limit = self.limit
        return [p for p in self.pairs if limit is not None and p.least_loss and p.least_loss > limit]

    @property
    def lost(self) -> list[Unpaired]:
        return [case for case in self.unpaired if case.is_lost]

    @property
    def tripped(self) -> bool:
        return self.limit is not None and bool(self.over_limit or self.lost)

    @property
    def judged(self) -> list[Pair]:
        """The pairs that a large enough slowdown would have put over the limit."""
        return [pair for pair in self.pairs if pair.least_loss is not None]

    @property
    def suspects(self) -> list[Pair]:
        """The pairs that look over the limit, but are too noisy to be shown so."""
        limit = self.limit or 0
        unproven = (pair for pair in self.judged if (pair.least_loss or 0) <= limit)
        return [pair for pair in unproven if (pair.loss or 0) > max(limit, self.tolerance)]

    @property
    def is_blind(self) -> bool:
        """There is a gate, and it could judge no case."""
        return self.limit is not None and not (self.judged or self.lost)


def gravest_first(pairs: Sequence[Pair]) -> list[Pair]:
    """Regressions first, and within each verdict the largest change first."""
    return sorted(pairs, key=lambda pair: (VERDICTS.index(pair.verdict), -abs(pair.loss or 0)))


def most_telling(pairs: Sequence[Pair], most: int) -> list[Pair]:
    """The first `most` pairs of `gravest_first`, in grid order."""
    kept = set(map(id, gravest_first(pairs)[:most]))
    return [pair for pair in pairs if id(pair) in kept]


@dataclass(frozen=True, slots=True)
class Side:
    """The base or the new side of a comparison."""

    data: RunData
    name: str
    only: Sequence[str] = ()
    """K=V pairs that choose its cases. A parameter that they fix is left out of the matching."""


def compare_runs(
    base: Side,
    new: Side,
    *,
    metric: str | None = None,
    limit: float | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Comparison:
    """`limit` is the gate's and `tolerance` what counts as the same, both as fractions."""
    chosen = _chosen(base, "--base"), _chosen(new, "--new")
    if not any(case.status == "ok" for case in chosen[0]):
        raise ProfcollectError(
            f"{base.name or 'the base'}: no case is ok, so there is nothing to compare with"
        )
    ignored = _ignored((base, new), chosen)
    before, after = _keyed(base, chosen[0], ignored), _keyed(new, chosen[1], ignored)
    wanted = _metric(metric, base.data, new.data, chosen) if metric else None
    keys = list(before | after)
    order = list(dict.fromkeys([axes.TARGET, *base.data.axes, *new.data.axes]))
    shared = ignored | {axis for axis, _ in set(keys[0]).intersection(*keys)}
    naming = [axis for axis in order if axis not in shared]
    pairs, unpaired = [], []
    for key in keys:
        old, now = before.get(key), after.get(key)
        name = _name([case for case in (old, now) if case], naming)
        if old and now and old.status == now.status == "ok":
            pairs.append(Pair(name, old, now, wanted or _time(old, now), moves=moved_counters(old, now)))
        else:
            unpaired.append(Unpaired(name, old, now))
    _judge(pairs, tolerance)
    differences = list(_differences(pairs))
    # Sides chosen by a parameter are meant to differ in it, and in what is computed from it.
    if not (base.only or new.only):
        differences += _other_parameters(pairs)
    names = [one_line(", ".join(filter(None, [side.name, *side.only]))) for side in (base, new)]
    return Comparison(
        base.data, new.data, (names[0], names[1]), pairs, unpaired, differences, tolerance, limit
    )


def _chosen(side: Side, flag: str) -> list[CaseData]:
    cases = side.data.cases
    if side.only:
        described = [{**case.params, "target": case.target} for case in cases]
        only = parse_filter(list(side.only), known_values(described), flag=flag)
        cases = [case for case, values in zip(cases, described, strict=True) if only.keeps(values)]
        if not cases:
            raise ProfcollectError(f"no case matches all of {flag} {f' {flag} '.join(side.only)}")
    return cases


def _ignored(sides: Sequence[Side], chosen: Sequence[list[CaseData]]) -> set[str]:
    """The axes that tell the two sides apart, and so are left out when matching their cases."""
    named = {pair.partition("=")[0].strip() for side in sides for pair in side.only}
    # Two specs of one target each need not agree on its name, which is by default the file's.
    if not {case.target for case in chosen[0]} & {case.target for case in chosen[1]}:
        named.add(axes.TARGET)
    return {axis for axis in named if not any(axes.varying(cases, [axis]) for cases in chosen)}


def _keyed(side: Side, cases: list[CaseData], ignored: set[str]) -> dict[Key, CaseData]:
    names = [axis for axis in (axes.TARGET, *side.data.axes) if axis not in ignored]
    keyed: dict[Key, CaseData] = {}
    for case in cases:
        values = zip(names, axes.key(case, names), strict=True)
        found = sorted((axis, format_value(value)) for axis, value in values if value is not None)
        keyed[tuple(found)] = case
    if len(keyed) < len(cases):
        raise ProfcollectError(f"{side.name}: some cases have the same parameters, so they cannot be matched")
    return keyed


def _name(sides: list[CaseData], names: list[str]) -> str:
    """A pair's name: its values on the axes that vary, else its kernel or its target."""
    if not names and all(len(case.kernels) == 1 for case in sides):
        kernels = (case.kernels[0].name for case in sides)
        return one_line(" -> ".join(dict.fromkeys(kernels)))
    return " -> ".join(dict.fromkeys(axes.case_name(case, names) for case in sides))


def _time(base: CaseData, new: CaseData) -> Metric:
    """The time that both have by one clock."""
    sides = (base, new)
    if "host_duration_ns" in (comparable_times(base, new) or ()):
        for case in sides:
            add_host_time(case)
        return CATALOGUE["host_duration_ns"]
    is_untimed = not any("duration_ns" in case.metrics or "duration_ns" in case.withheld for case in sides)
    return CATALOGUE[
        "wall_ns" if is_untimed and all("wall_ns" in case.metrics for case in sides) else "duration_ns"
    ]


def _metric(name: str, base: RunData, new: RunData, chosen: Sequence[list[CaseData]]) -> Metric:
    """A gate on a metric that a side never measured would pass in silence, so that is an error."""
    for data, cases, which in ((base, chosen[0], "base"), (new, chosen[1], "new")):
        usable = [case for case in cases if case.status == "ok"]
        if usable and all(figure(case, name) is None for case in usable):
            known = dict.fromkeys(found for case in usable for found in case.metrics)
            why = f": {data.unavailable[name]}" if name in data.unavailable else suggest(name, known)
            raise ProfcollectError(f"--metric: no case of the {which} run has '{name}'{why}")
    metric, other = base.metric(name), new.metric(name)
    if (metric.unit, metric.description) != (other.unit, other.description):
        raise ProfcollectError(
            f"--metric: the runs define {name} differently; pass --spec to use one formula"
        )
    if name in base.custom_metrics and metric.direction == "none":
        raise ProfcollectError(
            f"--metric: nothing says which end of {name} is better; give it `better`, and pass --spec"
        )
    return metric


_FACTS: Mapping[str, Callable[[CaseData], str]] = {
    "device": lambda case: device_name(case.device),
    "runtime": lambda case: case.device.runtime if case.device else "",
    "driver": lambda case: case.device.driver if case.device else "",
    "timing source": lambda case: TIMING[case.timing] if case.timing else "",
}


def _differences(pairs: Sequence[Pair]) -> Iterator[str]:
    for what, fact in _FACTS.items():
        found = [(fact(pair.base), fact(pair.new)) for pair in pairs]
        changed = [(old or "not recorded", now or "not recorded") for old, now in found if old != now]
        if changed:
            changes = listing([f"{old} -> {now}" for old, now in dict.fromkeys(changed)], 3, "; ")
            among = f" in {counted(len(changed), 'case')}" if len(changed) < len(pairs) else ""
            yield one_line(f"The {what} differs{among}: {changes}.")
    for pair in pairs:
        name = pair.metric.name
        if pair.change is not None and (name in pair.base.estimates) != (name in pair.new.estimates):
            yield one_line(f"{name} is an estimate on one side only, as for {pair.name}.")
            return


def _other_parameters(pairs: Sequence[Pair]) -> list[str]:
    """A sentence on differences that pairing ignores: a `let`, a value from --set, or a target's name."""
    for pair in pairs:
        old, now = ({axes.TARGET: case.target, **case.params} for case in (pair.base, pair.new))
        if names := [name for name in old if name in now and old[name] != now[name]]:
            values = (assignments({name: params[name] for name in names}) for params in (old, now))
            return [f"The runs differ in parameters, as for {pair.name}: {' -> '.join(values)}."]
    return []


# The chance that any case of unchanged code is called faster or slower, shared out among the cases.
VERDICT_RISK = 0.05
# The same for tripping a gate. It is half of the 1% promised, since real noise is not quite normal.
GATE_RISK = 0.005
# Traffic that caches may or may not absorb differs from one execution to the next.
_UNSTEADY = ("dram_read_bytes", "dram_write_bytes")
_FROM_COUNTS = ("cgma", "cgma_flops")
# Counts made from sums of rounded rates are equal only to about this.
_ROUNDING = 1e-6


def _judge(pairs: Sequence[Pair], tolerance: float) -> None:
    """Fill in each pair's change and verdict."""
    tests = [(pair, test) for pair in pairs if (test := _test(pair))]
    # Bonferroni's correction. An exact count takes no share of the risk.
    noisy = max(sum(bool(test.shifts) for _, test in tests), 1)
    for pair, test in tests:
        low, high = test.interval()
        pair.change, pair.interval = test.value - 1, (low - 1, high - 1)
        pair.loss = _loss(pair.metric, test.value)
        pair.least_loss = min(_loss(pair.metric, end) for end in test.interval(GATE_RISK / noisy))
        least, most = sorted(_loss(pair.metric, end) for end in test.interval(VERDICT_RISK / 2 / noisy))
        is_time = stored_unit(pair.metric) in TIMES or pair.metric.name in (*RATES, "speedup")
        if least > 0:
            pair.verdict = "slower" if is_time else "worse"
        elif most < 0:
            pair.verdict = "faster" if is_time else "better"
        elif low - 1 >= -tolerance and high - 1 <= tolerance:
            pair.verdict = "same"


def _loss(metric: Metric, factor: float) -> float:
    """How much worse new is, where it is `factor` times the base."""
    if metric.direction == "higher":
        factor = 1 / factor if factor else math.inf
    # Rounded, so that exactly 10% more does not exceed a limit of 10% by a float's last digit.
    return round(factor - 1, 12)


def _test(pair: Pair) -> Ratio | None:
    """New over base; or None, with the pair's `reason` set."""
    name, base, new = pair.metric.name, pair.base, pair.new
    before, after = figure(base, name), figure(new, name)
    if before is None or after is None:
        lacking = "neither has" if before is after else f"{'base' if before is None else 'new'} has no"
        why = base.withheld.get(name) or new.withheld.get(name)
        pair.reason = f"{lacking} {name}" + (f" ({why})" if why else "")
    elif follows_time(base, name) and not same_clock(base, new):
        pair.reason = (
            f"base is {clock(base) or 'not timed'} and new is {clock(new) or 'not timed'}"
            if clock(base) != clock(new)
            else "one side is timed by the host, and the other may be timed by the device"
        )
    elif follows_time(base, name) and (_hides_overlap(base, new) or _hides_overlap(new, base)):
        pair.reason = (
            "one side's launches overlap, and the other's are added up; "
            "profile both alike, or pass `--metric summed_duration_ns`"
        )
    elif name != "calls" and launches_differ((base, new), name):
        pair.reason = f"the sides are totals over different numbers of launches; {SAY_ITERATIONS}"
    elif (name in base.simulated) != (name in new.simulated):
        pair.reason = "one side was simulated and the other was not"
    elif min(before, after) < 0:
        pair.reason = "a negative value has no relative change"
    else:
        samples = [case.samples.get(name, [value]) for case, value in ((new, after), (base, before))]
        if test := ratio(*samples, are_rates=pair.metric.direction == "higher"):
            return test
        value = after / before if before else math.inf if after else 1.0
        is_repeated = min(map(len, samples)) > 1
        if all(len(set(each)) == 1 for each in samples) and (is_repeated or _is_exact(base, name)):
            value = 1.0 if abs(value - 1) < _ROUNDING else value
            return Ratio(value)
        pair.change, pair.loss = value - 1, _loss(pair.metric, value)
        pair.reason = "a sample is zero or less" if is_repeated else "one sample shows nothing of the noise"
    return None


def _hides_overlap(one: CaseData, other: CaseData) -> bool:
    """Whether `one` had to add its launches up, lacking start times, while those of `other` overlap."""

    def overlaps(case: CaseData) -> bool:
        return case.metrics.get("duration_ns", 0) < case.metrics.get("summed_duration_ns", 0) * SLIGHT_OVERLAP

    is_profiled = one.timing in ("trace", "counters")
    return is_profiled and "duration_ns" in one.estimates and not overlaps(one) and overlaps(other)


def _is_exact(case: CaseData, name: str) -> bool:
    if follows_time(case, name) or name in _UNSTEADY or name in case.samples:
        return False
    known = CATALOGUE.get(name)
    is_count = known is not None and known.kind in ("count", "resource") and known.unit != "ns"
    return is_count or name in _FROM_COUNTS or name in case.simulated


# Hardware counts vary by a percent or two between runs; a simulator's are exact.
LEAST_MOVE, LEAST_SIMULATED_MOVE = 0.05, 0.001
# Fractions such as a hit rate, which run from 0 to 1, must move by this much of that range.
LEAST_FRACTION_MOVE = 0.05
# These can be near 0, where a few events are a large factor, so their change is set against a total.
_AMONG = {
    "dram_read_bytes": ("dram_read_bytes", "dram_write_bytes"),
    "dram_write_bytes": ("dram_read_bytes", "dram_write_bytes"),
    "shared_bank_conflicts": ("shared_bank_conflicts", "instructions"),
}
_FRACTIONS = ("achieved_occupancy", "l1_hit_rate", "l2_hit_rate")
# IPC, bandwidth and the like are left out: they follow from the time, so they explain nothing.
_CAUSES = [
    name
    for name, metric in CATALOGUE.items()
    if metric.kind in ("count", "resource") and metric.unit != "ns" and name != "transaction_bytes"
] + ["gpu_clock_mhz", "memory_clock_mhz"]


def moved_counters(base: CaseData, new: CaseData) -> list[Move]:
    """The counters that changed: counts first, by the largest factor, then fractions such as hit rates."""
    counts = [move for name in _CAUSES if (move := _move(base, new, name))]
    counts.sort(key=lambda move: -round(_distance(move.base, move.new), 3))
    found = counts + [move for name in _FRACTIONS if (move := _move(base, new, name))]
    if any(move.metric == "instructions" for move in found):
        return [move for move in found if move.metric != "thread_instructions"]
    return found


def _move(base: CaseData, new: CaseData, name: str) -> Move | None:
    before, after = base.metrics.get(name), new.metrics.get(name)
    is_simulated = name in base.simulated
    if before is None or after is None or before == after or is_simulated != (name in new.simulated):
        return None
    if name != "calls" and launches_differ((base, new), name):
        return None  # it changed with the number of launches, and `calls` is listed
    if name in _FRACTIONS:
        least = LEAST_FRACTION_MOVE
    else:
        totals = (sum(case.metrics.get(part, 0) for part in _AMONG.get(name, [name])) for case in (base, new))
        least = (LEAST_SIMULATED_MOVE if is_simulated else LEAST_MOVE) * min(totals)
    return Move(name, before, after) if abs(after - before) >= least else None


def _distance(before: Number, after: Number) -> float:
    return abs(math.log(after / before)) if before > 0 and after > 0 else math.inf
