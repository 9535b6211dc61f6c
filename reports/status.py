"""Text about a run as a whole: where it ran, how its cases ended, and its warnings.

`profcollect run` prints some of this, so it imports no table or chart code.
"""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from profcollect.analysis import axes
from profcollect.analysis.figures import TIMING, device_name
from profcollect.model import CaseData, Device, MeasurementWarning, RunData, Status, Value, WarningKind
from profcollect.text import counted, format_value, joined, one_line, shorten

# Causes may quote a figure, so every case can have a different one.
MAX_CAUSES = 10
CAUSE_LENGTH = 200

# The most serious first.
_WARNING_NAMES: dict[WarningKind, str] = {
    "above_peak": "a rate above the device's peak",
    "shared": "another process on the GPU",
    "throttled": "throttling",
    "resolution": "a time near the timer's resolution",
    "one_process": "repetitions from one process",
    "precision": "less precision than asked for",
    "spread": "high spread",
    "slow_first": "a slow first sample",
    "outliers": "outliers",
}
# These suggest that a figure is wrong. The others are noise, which the tables show as a wider interval.
_SERIOUS = ("above_peak", "shared", "throttled", "resolution", "one_process")


def devices(data: RunData) -> list[Device]:
    return list(dict.fromkeys(case.device for case in data.cases if case.device))


def run_name(data: RunData) -> str:
    if data.history == "runs":
        return counted(len(data.parts), "run")
    if data.parts and not data.history:
        return one_line(f"runs {', '.join(data.parts)}")
    return one_line(f"run {data.id}" + (f" ({data.label})" if data.label else ""))


def run_details(data: RunData) -> dict[str, str]:
    """Where, when and with what a run was measured. Never its environment, which may hold secrets."""
    described = []
    for device in devices(data):
        driver = f"driver {device.driver}" if device.driver else ""
        details = joined(", ", device.arch, device.runtime, driver)
        described.append(device_name(device) + (f" ({details})" if details else ""))
    timings = dict.fromkeys(TIMING[case.timing] for case in data.cases if case.timing and case.status == "ok")
    found = {
        "Device": "; ".join(described) or "not recorded",
        "Timing": "; ".join(timings),
        "Started": re.sub(r"(?<=:\d\d)\.\d+", "", data.started).replace("T", " "),
        "Machine": ", ".join(f"{name}: {value}" for name, value in data.machine.items() if value),
        "Tools": ", ".join(f"{name} {version}" for name, version in data.tools.items()),
        "Commit": data.git_commit or "",
    }
    return {name: one_line(value) for name, value in found.items() if value}


def case_warnings(data: RunData, limit: int) -> list[str]:
    """The cases' warnings, each text once, the commonest first."""
    names = axes.all_axes(data)
    warned: dict[str, list[CaseData]] = {}
    for case in data.cases:
        for warning in case.warnings:
            warned.setdefault(warning, []).append(case)
    lines = []
    for warning, (first, *rest) in sorted(warned.items(), key=lambda item: -len(item[1]))[:limit]:
        others = f" and {counted(len(rest), 'other case')}" if rest else ""
        lines.append(one_line(f"{axes.case_name(first, names)}{others}: {warning}"))
    if more := len(warned) - len(lines):
        lines.append(f"{counted(more, 'more warning')} about cases; --format json has them all.")
    return lines


def status_counts(cases: Sequence[CaseData]) -> dict[Status, int]:
    counts = Counter(case.status for case in cases)
    return {status: counts[status] for status in get_args(Status) if counts[status]}


def status_text(data: RunData) -> str:
    """`46 ok, 2 failed`."""
    counts = [f"{count:,} {status}" for status, count in status_counts(data.cases).items()]
    return joined(", ", *counts, f"{data.pending:,} not measured yet" if data.pending else "")


def status_line(data: RunData) -> str:
    """`48 cases: 46 ok, 2 failed`."""
    return joined(": ", counted(len(data.cases) + data.pending, "case"), status_text(data))


def by_cause(cases: Sequence[CaseData], status: Status) -> list[tuple[str, list[CaseData]]]:
    """The cases of one status, the commonest cause first."""
    causes: dict[str, list[CaseData]] = {}
    for case in cases:
        if case.status == status:
            causes.setdefault("" if status == "ok" else case.cause, []).append(case)
    return sorted(causes.items(), key=lambda item: -len(item[1]))


def problem_lines(data: RunData) -> list[str]:
    """A sentence per status other than `ok`, with one case and its cause."""
    names = axes.all_axes(data)
    lines = []
    for status, count in status_counts(data.cases).items():
        if status != "ok":
            cause, cases = by_cause(data.cases, status)[0]
            which = f"{', such as' if count > 1 else ':'} {axes.case_name(cases[0], names)}"
            why = f" ({shorten(one_line(cause), CAUSE_LENGTH)})" if cause else ""
            lines.append(f"{count:,} {status}{which}{why}.")
    return lines


def measurement_warning_lines(data: RunData, *, condensed: bool = False) -> list[str]:
    """Groups measurement warnings by kind, since their texts differ by the figure quoted.

    Each line quotes its worst case. `condensed` puts all the warnings about mere noise on one line.
    """
    found: dict[WarningKind, list[tuple[MeasurementWarning, CaseData]]] = {
        kind: [] for kind in _WARNING_NAMES
    }
    for case in data.cases:
        for warning in case.measurement_warnings:
            found[warning.kind].append((warning, case))
    found = {kind: pairs for kind, pairs in found.items() if pairs}
    noise = {kind: len(pairs) for kind, pairs in found.items() if kind not in _SERIOUS}
    if not condensed or sum(noise.values()) < 2:
        noise = {}
    names = axes.all_axes(data) if found else []
    lines = [_warning_line(kind, pairs, names) for kind, pairs in found.items() if kind not in noise]
    if noise:
        noisy = len({id(case) for kind in noise for _, case in found[kind]})
        commonest = max(noise, key=lambda kind: noise[kind])
        what = _WARNING_NAMES[commonest] if len(noise) == 1 else "noisy samples"
        lines.append(f"{what} in {counted(noisy, 'case')}; `profcollect report` has the figures")
    return lines


def _warning_line(
    kind: WarningKind, pairs: list[tuple[MeasurementWarning, CaseData]], names: list[str]
) -> str:
    warning, case = max(pairs, key=lambda pair: pair[0].size)
    cases = len({id(case) for _, case in pairs})
    lead = f"{_WARNING_NAMES[kind]} in {cases:,} cases, at worst " if cases > 1 else ""
    text = warning.text.removeprefix(f"{_WARNING_NAMES[kind]}: ") if lead else warning.text
    return one_line(f"{lead}{axes.case_name(case, names)}: {text}")


def all_warnings(case: CaseData) -> list[str]:
    return [*case.warnings, *(warning.text for warning in case.measurement_warnings)]


def repeat_command(data: RunData, case: CaseData) -> str:
    """The command that measures this case again. Empty for an imported one."""
    run = data.parts[str(case.params[data.run_axis])] if data.run_axis else data
    if not run.command:
        return ""
    place = {axes.TARGET: case.target} if len(run.grid_axes) > 1 else {}
    values = place | {name: case.params[name] for name in run.grid_axes[case.target] if name in case.params}
    return shlex.join([*run.command, *(word for pair in values.items() for word in ("--only", _only(*pair)))])


def _only(name: str, value: Value) -> str:
    """Quotes keep text from being read as a list, a range or a number."""
    text = format_value(value)
    if isinstance(value, str) and not re.fullmatch(r"(?!true$|false$)[A-Za-z_][\w-]*", value):
        text = f'"{value}"' if "'" in value else f"'{value}'"
    return f"{name}={text}"
