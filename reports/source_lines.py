"""Tables of source lines: all those of a kernel, and those that a run's findings name."""

from collections.abc import Sequence

from profcollect.analysis import axes
from profcollect.model import CaseData
from profcollect.parsers.diagnosis import LINE_COUNTERS, Finding
from profcollect.parsers.model import Record, SourceLine
from profcollect.reports.table import Cell, Table
from profcollect.text import csv_text, one_line, shorten

MAX_LINES, _CODE_LENGTH = 15, 70
_PER_LAUNCH = "Counts are per launch. A stall is sampled at the line that waits, which may follow its cause."


def _place_and_code(line: SourceLine) -> list[Cell]:
    return [
        Cell(one_line(line.place), f"{line.file}:{line.line}"),
        Cell(one_line(shorten(line.code, _CODE_LENGTH)), line.code),
    ]


def _count(value: float) -> Cell:
    return Cell(f"{value:,.0f}" if value else "", value)


def lines_table(record: Record, lines: Sequence[SourceLine], findings: Sequence[Finding]) -> Table:
    """Ranked by the counter of the first finding that has one, else by stall samples."""
    names = [name for name in LINE_COUNTERS if any(name in line.counters for line in lines)]
    order = list(
        dict.fromkeys([*(finding.line_counter for finding in findings if finding.lines), "samples", *names])
    )
    ranked = sorted(lines, key=lambda line: [-line.counters.get(name, 0) for name in order])
    names.sort(key=order.index)
    rows = [
        [*_place_and_code(line), *(_count(line.counters.get(name, 0)) for name in names)]
        for line in ranked[:MAX_LINES]
    ]
    headers = ["Line", "Code", *(LINE_COUNTERS[name][0].upper() + LINE_COUNTERS[name][1:] for name in names)]
    cut = [f"The first {MAX_LINES} of {len(lines):,} lines; --format csv or json gives all."] * (
        len(lines) > MAX_LINES
    )
    title = one_line(f"{record.name}: source lines, by {LINE_COUNTERS[names[0]]}")
    return Table("lines", title, headers, rows, 2, notes=[_PER_LAUNCH, *cut])


def lines_csv(kernels: Sequence[tuple[Record, list[SourceLine]]]) -> str:
    rows = (
        [record.kernel, line.file, line.line, line.code, *(line.counters.get(name) for name in LINE_COUNTERS)]
        for record, lines in kernels
        for line in lines
    )
    return csv_text([["kernel", "file", "line", "code", *LINE_COUNTERS], *rows])


def findings_table(cases: Sequence[CaseData], names: Sequence[str], name: str) -> Table | None:
    """The lines of each kernel's findings, in the case where the finding is strongest."""
    strongest: dict[tuple[str, str], tuple[Finding, CaseData]] = {}
    pairs = ((finding, case) for case in cases for finding in case.findings if finding.lines)
    for finding, case in sorted(pairs, key=lambda pair: -pair[0].weight):
        strongest.setdefault((finding.kernel, finding.title), (finding, case))
    names = axes.varying(cases, names)
    rows = [
        [
            *(Cell(one_line(text), text) for text in [axes.case_name(case, names)] * bool(names)),
            *(Cell(one_line(text), text) for text in (finding.kernel, finding.title)),
            *_place_and_code(line),
            Cell(LINE_COUNTERS[finding.line_counter], finding.line_counter),
            _count(line.counters[finding.line_counter]),
            Cell(f"{line.shares[finding.line_counter]:.0%}", line.shares[finding.line_counter]),
        ]
        for finding, case in strongest.values()
        for line in finding.lines
    ]
    headers = [*["Case"] * bool(names), "Kernel", "Finding", "Line", "Code", "Counter", "Per launch", "Share"]
    return (
        Table(name, "The source lines behind the findings", headers, rows, len(headers) - 2) if rows else None
    )
