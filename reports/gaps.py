"""The lines that say which figures a report lacks, and why."""

from collections.abc import Sequence

from profcollect.analysis.figures import SAY_ITERATIONS, any_has
from profcollect.model import RATES, CaseData, RunData
from profcollect.spec.report import ReportSettings
from profcollect.text import counted, one_line

# What people look for first, so that its absence is explained even if the spec names no metric.
_EXPECTED, _EXPECTED_OF_A_GPU = ("duration_ns",), ("ipc", "achieved_occupancy")
# Reasons can quote a case's own file or figures, so there may be as many as cases.
_MAX_PARTIAL = 3


def gap_lines(
    data: RunData, cases: Sequence[CaseData], settings: ReportSettings, *, needs_iterations: bool
) -> list[str]:
    """One line per reason. `needs_iterations` says that a ranking has no winner for want of that key."""
    good = [case for case in cases if case.status == "ok"]
    wanted = [name for _, kind, name in settings.references() if kind == "metric"]
    if settings.metrics is None and good:
        expected = (*_EXPECTED, *(() if data.cpu_only else _EXPECTED_OF_A_GPU))
        wanted += [name for name in expected if name in data.unavailable]
    shown = dict.fromkeys([*wanted, "duration_ns", *RATES, "speedup", *data.custom_metrics])

    withheld: dict[str, tuple[dict[str, None], set[int]]] = {}
    for case in good:
        for name, reason in case.withheld.items():
            if name in shown:
                names, members = withheld.setdefault(reason, ({}, set()))
                names[name] = None
                members.add(id(case))
    explained = {name for names, _ in withheld.values() for name in names}
    absent: dict[str, list[str]] = {}
    for name in dict.fromkeys(wanted):
        reason = data.unavailable.get(name, "no ok case has a value" if good else "")
        if reason and name not in explained and not any_has(good, name):
            absent.setdefault(reason, []).append(name)

    lines = []
    for reason, (names, members) in list(withheld.items())[:_MAX_PARTIAL]:
        some = f" for {counted(len(members), 'case')}" if len(members) < len(good) else ""
        lines.append(f"No {', '.join(names)}{some}: {reason}")
    if rest := len(withheld) - len(lines):
        lines.append(f"Figures are left out for {counted(rest, 'more reason')}; `profcollect show` has them")
    lines += [f"No {', '.join(names)}: {reason}" for reason, names in absent.items()]
    # Several gaps share this remedy, which is too long to repeat.
    remedy = f"; {SAY_ITERATIONS}"
    if needs_iterations or any(reason.endswith(remedy) for reason in (*withheld, *absent)):
        waiting = [line.removesuffix(remedy) + "." for line in lines if line.endswith(remedy)]
        others = [line for line in lines if not line.endswith(remedy)]
        lines = [*waiting, f"To settle that, {SAY_ITERATIONS}.", *others]
    return [one_line(line) for line in lines]
