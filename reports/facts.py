"""What was measured on what, and what the reader should be warned of."""

import re

from profcollect.analysis import axes
from profcollect.analysis.figures import TIMING, device_name
from profcollect.model import CaseData, Device, RunData
from profcollect.text import counted, one_line

MAX_CASE_WARNINGS = 20


def devices(data: RunData) -> list[Device]:
    return list(dict.fromkeys(case.device for case in data.cases if case.device))


def run_name(data: RunData) -> str:
    if data.parts:
        return one_line(f"runs {', '.join(data.parts)}")
    return one_line(f"run {data.id}" + (f" ({data.label})" if data.label else ""))


def facts(data: RunData) -> dict[str, str]:
    """The circumstances of one run. The process environment is never among them."""
    described = []
    for device in devices(data):
        driver = f"driver {device.driver}" if device.driver else ""
        details = ", ".join(filter(None, [device.arch, device.runtime, driver]))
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


def case_warnings(data: RunData, limit: int = MAX_CASE_WARNINGS) -> list[str]:
    """The cases' warnings, each text once, the commonest first."""
    names = axes.all_axes(data)
    warned: dict[str, tuple[int, CaseData]] = {}
    for case in data.cases:
        for warning in case.warnings:
            count, first = warned.get(warning, (0, case))
            warned[warning] = (count + 1, first)
    lines = []
    for warning, (count, first) in sorted(warned.items(), key=lambda item: -item[1][0])[:limit]:
        others = f" and {counted(count - 1, 'other case')}" if count > 1 else ""
        lines.append(one_line(f"{axes.case_name(first, names)}{others}: {warning}"))
    if len(warned) > limit:
        lines.append(
            f"{counted(len(warned) - limit, 'more warning')} about cases; --format json has them all."
        )
    return lines
