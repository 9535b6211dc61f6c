"""What limits a kernel: the rules applied to its counters, and their findings ranked."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING

from profcollect.parsers.catalogue import Number
from profcollect.parsers.diagnosis.rules import BOUNDS, FAULTS, MIN_WEIGHT, PROCESS, Rule
from profcollect.parsers.diagnosis.signals import Signals
from profcollect.parsers.model import GRAPH_LAUNCH_CALL, Record, SourceLine
from profcollect.text import listing

if TYPE_CHECKING:
    from profcollect.parsers.formats.ncu.source import Lines
    from profcollect.parsers.profile import Profile

# With the bound, that makes at most four findings, which a reader can still act on.
MAX_FAULTS = 3
LINE_COUNTERS = {
    "excess_sectors": "excess sectors",
    "excess_wavefronts": "excess wavefronts",
    "fp64_instructions": "FP64 instructions",
    "samples": "stall samples",
    "instructions": "instructions",
}
"""What is counted for each source line, and its name in a sentence."""
RANKED_BY = {
    "uncoalesced": "excess_sectors",
    "bank_conflicts": "excess_wavefronts",
    "fp64": "fp64_instructions",
    "latency_bound": "samples",
}
"""The counter that shows which lines a finding comes from."""
# A finding names at most this many lines, each with at least this share of its counter.
MAX_LINES, _LEAST_LINE_SHARE = 8, 0.03
_NO_LINE_INFO = "No source lines, since the build has no line information; compile with -lineinfo."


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
    lines: tuple[SourceLine, ...] = ()
    """The source lines that it comes from, ranked by `line_counter`."""
    line_counter: str = ""
    """Empty if no counter of source lines applies to it, or none was collected."""

    def line_texts(self) -> list[tuple[str, str]]:
        """For each source line, its place and share in words, and its code; or why there are none."""
        name = self.line_counter
        texts = [
            (
                f"{line.place}: {line.counters[name]:,.0f} {LINE_COUNTERS[name]} ({line.shares[name]:.0%})",
                line.code,
            )
            for line in self.lines
        ]
        return texts or [(_NO_LINE_INFO, "")] * bool(name)

    def __str__(self) -> str:
        subject = f"{self.kernel}: " if self.kernel else ""
        places = f", at {listing([line.place for line in self.lines], 3)}" if self.lines else ""
        return f"{subject}{self.title}: {self.evidence}{places}. Next: {self.step}."


def diagnose(record: Record, facts: Mapping[str, Number] = MappingProxyType({})) -> list[Finding]:
    """A kernel's faults, the costliest first, and then what bounds it.

    `facts` are what the record cannot tell: the device's peaks, and the shares of them reached.
    """
    signals, kernel = Signals(record, facts), record.name
    found = [*_apply(FAULTS, signals, kernel)[:MAX_FAULTS], *_apply(BOUNDS, signals, kernel)]
    return found if record.lines is None else [_located(finding, record.lines) for finding in found]


def _located(finding: Finding, lines: list[SourceLine]) -> Finding:
    name = RANKED_BY.get(finding.rule, "")
    ranked = sorted((line for line in lines if name in line.shares), key=lambda line: -line.shares[name])
    named = [*ranked[:1], *(line for line in ranked[1:MAX_LINES] if line.shares[name] >= _LEAST_LINE_SHARE)]
    return replace(finding, lines=tuple(named), line_counter=name) if named or not lines else finding


def diagnose_process(totals: Mapping[str, Number]) -> list[Finding]:
    """From a process's `kernel_ns`, `copy_ns` and `launch_ns`, and its number of kernel `calls`."""
    return _apply(PROCESS, Signals(Record(kernel=""), totals), "")


def explain(
    profile: "Profile", lines: "Lines | None" = None
) -> tuple[list[tuple[Record, list[Finding]]], list[Finding]]:
    """Each kernel's summary with its findings, the most time-consuming first; and those of the process.

    With the `source_lines` of the profile's file, findings name their lines.
    """
    kernels = sorted(profile.summary(), key=lambda record: -(record.total_ns or 0))
    if lines:
        from profcollect.parsers.formats.ncu.source import lines_of

        kernels = [record.model_copy(update={"lines": lines_of(record, lines)}) for record in kernels]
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
