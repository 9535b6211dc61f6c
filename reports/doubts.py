"""The doubts about a run's cases, condensed: each quotes its own figure, so no two read the same."""

from profcollect.analysis import axes
from profcollect.model import CaseData, MeasurementWarning, RunData, WarningKind
from profcollect.text import counted, one_line

# The gravest first.
_NAMES: dict[WarningKind, str] = {
    "above_peak": "a rate above the device's peak",
    "shared": "another process on the GPU",
    "throttled": "throttling",
    "resolution": "a time near the timer's resolution",
    "precision": "less precision than asked for",
    "spread": "high spread",
    "slow_first": "a slow first sample",
    "outliers": "outliers",
}
# These put a figure itself in doubt; the others mostly widen an interval, which tables show anyway.
_GRAVE = ("above_peak", "shared", "throttled", "resolution")


def doubt_lines(data: RunData, *, brief: bool = False) -> list[str]:
    """A line per kind of doubt, quoting its worst case. `brief` counts the kinds of noise in one line."""
    found: dict[WarningKind, list[tuple[MeasurementWarning, CaseData]]] = {kind: [] for kind in _NAMES}
    for case in data.cases:
        for doubt in case.measurement_warnings:
            found[doubt.kind].append((doubt, case))
    found = {kind: pairs for kind, pairs in found.items() if pairs}
    noise = {kind: len(pairs) for kind, pairs in found.items() if kind not in _GRAVE}
    if not brief or sum(noise.values()) < 2:
        noise = {}
    names = axes.all_axes(data) if found else []
    lines = [_line(kind, pairs, names) for kind, pairs in found.items() if kind not in noise]
    if noise:
        noisy = len({id(case) for kind in noise for _, case in found[kind]})
        commonest = max(noise, key=lambda kind: noise[kind])
        what = _NAMES[commonest] if len(noise) == 1 else "noisy samples"
        lines.append(f"{what} in {counted(noisy, 'case')}; `profcollect report` has the figures")
    return lines


def _line(kind: WarningKind, pairs: list[tuple[MeasurementWarning, CaseData]], names: list[str]) -> str:
    doubt, case = max(pairs, key=lambda pair: pair[0].size)
    cases = len({id(case) for _, case in pairs})
    lead = f"{_NAMES[kind]} in {cases:,} cases, at worst " if cases > 1 else ""
    text = doubt.text.removeprefix(f"{_NAMES[kind]}: ") if lead else doubt.text
    return one_line(f"{lead}{axes.case_name(case, names)}: {text}")


def all_warnings(case: CaseData) -> list[str]:
    return [*case.warnings, *(doubt.text for doubt in case.measurement_warnings)]
