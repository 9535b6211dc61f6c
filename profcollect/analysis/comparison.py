"""Comparing two runs, or two parts of one: matching their cases, and what a gate makes of the verdicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from profcollect.analysis import axes
from profcollect.analysis.causes import moved_counters
from profcollect.analysis.drift import NO_DRIFT, Evidence
from profcollect.analysis.figures import TIMING, comparable_times, device_name, figure
from profcollect.analysis.measured import add_host_time
from profcollect.analysis.verdicts import VERDICTS, Pair, judge
from profcollect.errors import ProfcollectError
from profcollect.model import FAULTS, CaseData, RunData
from profcollect.parsers.catalogue import CATALOGUE, Metric
from profcollect.parsers.resources import RESOURCES
from profcollect.spec.selection import known_values, parse_filter
from profcollect.text import assignments, counted, format_value, listing, one_line, suggest

# Cases are the same where their interval lies within this. Few machines repeat much better across runs.
DEFAULT_TOLERANCE = 0.05

Key = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Unpaired:
    """A case that one side lacks, or has with another status than `ok`."""

    name: str
    base: CaseData | None
    new: CaseData | None

    @property
    def is_lost(self) -> bool:
        """It was ok, or it is new and does not work."""
        return self.base.status == "ok" if self.base else bool(self.new and self.new.status in FAULTS)

    @property
    def lacks_base(self) -> bool:
        """It should have been compared, but the base gave no figure."""
        before, after = (case.status if case else "" for case in (self.base, self.new))
        return (before == "failed" and after == "ok") or (before in FAULTS and after in FAULTS)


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
    is_gate: bool = False
    """The `gate` command measured the two sides in pairs."""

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
    def undecided(self) -> list[Pair]:
        """The pairs that are shown to be neither within the limit nor over it."""
        limit = self.limit or 0
        return [
            pair
            for pair in self.pairs
            if pair.most_loss is None or (pair.least_loss or 0) <= limit < pair.most_loss
            if pair.test
            or any(figure(case, pair.metric.name) is not None for case in (pair.base, pair.new))
            or pair.metric.name in (*pair.base.withheld, *pair.new.withheld)
        ]

    @property
    def outcome(self) -> Literal["passed", "failed", "undecided"] | None:
        if self.limit is None:
            return None
        if self.tripped:
            return "failed"
        is_whole = self.judged and not any(case.lacks_base for case in self.unpaired)
        return "passed" if is_whole and not (self.undecided or self.base.pending) else "undecided"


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
    paired: bool = False,
    earlier: Sequence[RunData] = (),
) -> Comparison:
    """`limit` is the gate's and `tolerance` what counts as the same, both as fractions.

    `paired` sides were measured together. `earlier` runs, oldest first, show how much the machine drifts.
    """
    chosen = _chosen(base, "--base"), _chosen(new, "--new")
    if not any(case.status == "ok" for case in chosen[0]):
        cause = next((f" ({one_line(case.cause)})" for case in chosen[0] if case.cause), "")
        raise ProfcollectError(
            f"{base.name or 'the base'}: no case is ok, so there is nothing to compare with{cause}"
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
            pairs += _kernel_pairs(pairs[-1]) if new.data.compile_only else ()
        else:
            unpaired.append(Unpaired(name, old, now))
    if paired or base.data is new.data:
        judge(pairs, tolerance, lambda _: NO_DRIFT, paired=paired)
    else:
        evidence = Evidence(base.data, new.data, earlier)
        judge(pairs, tolerance, lambda pair: evidence.drift(pair.base, pair.new, pair.metric.name))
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


def _kernel_pairs(whole: Pair) -> Iterator[Pair]:
    """A case has its most demanding kernel's resources, which would hide a change in any other kernel."""
    before = {(each.kernel, each.device, each.block): each for each in whole.base.kernels}
    for kernel in whole.new.kernels if whole.metric.name in RESOURCES and len(before) > 1 else ():
        if old := before.get((kernel.kernel, kernel.device, kernel.block)):
            base, new = replace(whole.base, metrics=old.metrics), replace(whole.new, metrics=kernel.metrics)
            name = one_line(f"{whole.name}: {kernel.kernel} on {kernel.device}")
            yield Pair(name, base, new, whole.metric, moves=moved_counters(base, new))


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
