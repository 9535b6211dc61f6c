"""What `parse --explain` prints: the findings about a profiler's file, kernel by kernel."""

import textwrap
from collections.abc import Iterator, Sequence

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.diagnosis import Finding, total_time
from profcollect.parsers.record import Record
from profcollect.quantities import format_quantity
from profcollect.text import counted, one_line

MAX_KERNELS = 20
_SILENT = (
    "A rule is silent without its counters, so this is no clean bill of health: most are in "
    "`ncu --set full`, and in rocprof's VALUBusy, MemUnitBusy, LDSBankConflict and OccupancyPercent."
)


def explanation(
    kernels: Sequence[tuple[Record, list[Finding]]], process: list[Finding], width: int
) -> Iterator[str]:
    """`kernels` come with the most time-consuming first."""
    explained = [(record, findings) for record, findings in kernels if findings]
    for record, findings in explained[:MAX_KERNELS]:
        yield _heading(record)
        yield from _numbered(findings, width)
    if process:
        yield "The whole process"
        yield from _numbered(process, width)
    if len(explained) > MAX_KERNELS:
        yield f"The {MAX_KERNELS} longest of {len(explained):,} kernels; --format json has them all."
    if not explained:
        yield textwrap.fill(f"No finding{' about a kernel' if process else ''}. {_SILENT}", width)
    elif silent := len(kernels) - len(explained):
        yield f"No rule applies to {counted(silent, 'other kernel')}."


def _heading(record: Record) -> str:
    calls, time = round(record.metrics.get("calls", 1)), total_time(record)
    about = [f"{calls:,} launches"] if calls > 1 else []
    about += [format_quantity(time, CATALOGUE["duration_ns"])] if time else []
    return one_line(record.short_name or record.kernel) + (f" ({', '.join(about)})" if about else "")


def _numbered(findings: list[Finding], width: int) -> Iterator[str]:
    def wrapped(lead: str, text: str) -> str:
        return textwrap.fill(one_line(text), width, initial_indent=f"{lead:>5}", subsequent_indent=" " * 5)

    for number, finding in enumerate(findings, 1):
        yield wrapped(f"{number}. ", f"{finding.title[0].upper()}{finding.title[1:]}: {finding.evidence}.")
        yield wrapped("", f"Next: {finding.step}.")
    yield ""
