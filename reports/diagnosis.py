"""The cases' findings in a report: a table of them all, and the best case's in the summary."""

from collections.abc import Sequence

from profcollect.analysis import axes
from profcollect.model import CaseData
from profcollect.parsers.diagnosis import Finding
from profcollect.reports.tables.model import Cell, Table
from profcollect.text import Slugs, one_line, shorten

_KERNEL_LENGTH = 40


def diagnosis_table(cases: Sequence[CaseData], names: Sequence[str], slugs: Slugs) -> Table | None:
    """A row per kernel and finding, with the evidence of the case in which it weighs most."""
    found: dict[tuple[str, str], list[tuple[Finding, CaseData]]] = {}
    for case in cases:
        for finding in case.findings:
            found.setdefault((finding.kernel or case.target, finding.title), []).append((finding, case))
    if not found:
        return None
    names = axes.varying(cases, names)
    order = {kernel: place for place, kernel in enumerate(dict.fromkeys(kernel for kernel, _ in found))}
    rows, steps = [], {}
    for (kernel, title), pairs in sorted(found.items(), key=lambda item: order[item[0][0]]):
        finding, case = max(pairs, key=lambda pair: pair[0].weight)
        evidence = f"{axes.case_name(case, names)}: {finding.evidence}" if names else finding.evidence
        steps[title] = f"For {title}: {finding.step}."
        rows.append([
            Cell(shorten(one_line(kernel), _KERNEL_LENGTH), kernel),
            Cell(title, title),
            Cell(evidence, evidence),
            Cell(f"{len(pairs):,}", len(pairs)),
        ])  # fmt: skip
    headers = ["Kernel", "Finding", "Evidence, where strongest", "Cases"]
    return Table(slugs("diagnosis"), "What limits each kernel", headers, rows, 3, notes=list(steps.values()))


def headline(case: CaseData) -> list[str]:
    """The first finding of the case's longest kernel that has one."""
    return [one_line(f"Limit: {finding}") for finding in case.findings[:1]]
