"""What limits a kernel: the rules applied to its counters, and their findings ranked."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING

from profcollect.parsers.catalogue import Number
from profcollect.parsers.diagnosis.rules import BOUNDS, FAULTS, MIN_WEIGHT, PROCESS, Rule
from profcollect.parsers.diagnosis.signals import Signals
from profcollect.parsers.model import GRAPH_LAUNCH_CALL, Record

if TYPE_CHECKING:
    from profcollect.parsers.profile import Profile

# With the bound, that makes at most four findings, which a reader can still act on.
MAX_FAULTS = 3


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    kernel: str
    """Its short name; empty for a finding about a whole case or process."""
    title: str
    evidence: str
    step: str
    weight: float
    """Roughly the share of the kernel's time at stake. It ranks findings, and predicts no speedup."""
    counters: dict[str, Number]
    """The measured figures behind it."""

    def __str__(self) -> str:
        subject = f"{self.kernel}: " if self.kernel else ""
        return f"{subject}{self.title}: {self.evidence}. Next: {self.step}."


def diagnose(record: Record, facts: Mapping[str, Number] = MappingProxyType({})) -> list[Finding]:
    """A kernel's faults, the costliest first, and then what bounds it.

    `facts` are what the record cannot tell: the device's peaks, and the shares of them reached.
    """
    signals, kernel = Signals(record, facts), record.name
    return [*_apply(FAULTS, signals, kernel)[:MAX_FAULTS], *_apply(BOUNDS, signals, kernel)]


def diagnose_process(totals: Mapping[str, Number]) -> list[Finding]:
    """From a process's `kernel_ns`, `copy_ns` and `launch_ns`, and its number of kernel `calls`."""
    return _apply(PROCESS, Signals(Record(kernel=""), totals), "")


def explain(profile: "Profile") -> tuple[list[tuple[Record, list[Finding]]], list[Finding]]:
    """Each kernel's summary with its findings, the most time-consuming first; and those of the process."""
    kernels = sorted(profile.summary(), key=lambda record: -(record.total_ns or 0))
    totals = profile.process_totals() | {"calls": sum(record.calls for record in kernels)}
    # A trace may leave out the kernels of a graph, and the rest would then seem to matter more.
    is_whole = not any(GRAPH_LAUNCH_CALL.match(call.name) for call in profile.api_calls)
    return [(record, diagnose(record)) for record in kernels], diagnose_process(totals if is_whole else {})


def _apply(rules: Sequence[Rule], signals: Signals, kernel: str) -> list[Finding]:
    findings, decided = [], set()
    for rule in rules:
        if rule.name in decided:
            continue
        values: dict[str, float] = {}
        counters: dict[str, Number] = {}
        for name, is_needed in _inputs(rule):
            if found := signals.find(name):
                values[name] = found[0]
                counters |= found[1]
            elif is_needed:
                break
        else:
            decided.add(rule.name)
            if (weight := rule.weight(**values)) >= MIN_WEIGHT:
                evidence = rule.evidence.format(**values)
                findings.append(Finding(rule.name, kernel, rule.title, evidence, rule.step, weight, counters))
    return sorted(findings, key=lambda finding: -finding.weight)


@cache
def _inputs(rule: Rule) -> list[tuple[str, bool]]:
    """The signals that a rule reads, and whether it needs each."""
    parameters = inspect.signature(rule.weight).parameters.values()
    return [(parameter.name, parameter.default is parameter.empty) for parameter in parameters]
