"""Nsight Compute's plain text: the details, raw and summary pages."""

import re

from profcollect.parsers.formats.ncu.launches import Launches, shape_of
from profcollect.parsers.header import RULE
from profcollect.parsers.numerals import Style
from profcollect.parsers.scan import Scan
from profcollect.parsers.table import Label

# The kernel's line, known by its end; the name before that can hold anything.
_OPENER = re.compile(
    r"(?:, \d{4}-\w{3}-\d\d [\d:]{8}| \((?P<grid>\d[\d, ]*)\)x\((?P<block>\d[\d, ]*)\)|"
    r", Block Size (?P<old_block>\d+|\([\d, ]+\)), Grid Size (?P<old_grid>\d+|\([\d, ]+\)))"
    r"(?:, (?P<stream>Context \d+, Stream \d+))?(?:, Device (?P<device>\d+))?(?:, CC (?P<cc>[\d.]+))?"
    r"(?:, Invocations (?P<calls>\d[\d.,]*)|, (?P<old_calls>\d+) invocations?)?\s*$"
)
_PROCESS = re.compile(r"\s*\[\d+\] \S.*@")
_CELL = re.compile(r"\S+(?: \S+)*")
_MORE_INSTANCES = re.compile(r"[^;]+(?:; [^;]+)*[;)]")  # A value's list of instances runs over many lines.
SECTION = re.compile(r" +Section: \w")
_NVTX_HEADING = re.compile(r"\s+NVTX (?:Push/Pop Stack|Start/End Ranges)")
_NVTX_RANGE = re.compile(r"\s+<\d+,(.*?)>")


def opener(line: str) -> re.Match[str] | None:
    if any(word in line for word in (", Context ", ", Invocations ", " invocation")):
        return _OPENER.search(line, max(len(line) - 200, 0))
    return None


def read(scan: Scan, first: re.Match[str]) -> None:
    """Read every launch from here to the next CSV table or the end of the file."""
    scan.numerals.style = Style.GROUPED
    scan.numerals.expect_groups(",")
    summary = bool(first["calls"] or first["old_calls"])
    launches = Launches(scan, "text summary" if summary else "text")
    process = ""  # The line of the first went by before its first kernel's.
    _start(scan, launches, first, summary, process)
    section, nvtx = "", False
    columns: list[tuple[int, int]] = []
    rows = 0  # Since the last rule; a rule after rows closes the table.
    for line in scan.lines:
        text = line.strip()
        if following := opener(line):
            if bool(following["calls"] or following["old_calls"]) != summary:
                scan.lines.unread()
                break
            _start(scan, launches, following, summary, process)
            section, nvtx, columns, rows = "", False, [], 0
        elif _PROCESS.match(line):
            process = text
        elif text.startswith("Section:"):
            section, nvtx, columns, rows = text.removeprefix("Section:"), False, [], 0
        elif RULE.match(line):
            nvtx = False
            columns, rows = [] if rows else [match.span() for match in re.finditer("-+", line)], 0
        elif _NVTX_HEADING.match(line):
            nvtx = True
        elif nvtx and (pushed := _NVTX_RANGE.match(line)):
            launches.labels[-1] = launches.labels[-1]._replace(
                ranges=(*launches.labels[-1].ranges, pushed[1])
            )
        elif len(columns) not in (3, 5) or not line.startswith(" ") or text.startswith("Metric Name"):
            if scan.starts_table(line):
                scan.lines.unread()
                break
            scan.note(line)
        elif scan.lines.unfinished and len(line) < columns[-1][1]:
            scan.cut_short()
        elif cells := _cells(line, columns):
            rows += 1
            if len(cells) == 5:
                launches.add_summary(section, *cells)
            else:
                launches.add(section, *cells)
        elif text and (line[: columns[-1][0]].strip() or not _MORE_INSTANCES.fullmatch(text)):
            scan.skip(line)
    if section and columns and rows and not scan.truncated and not scan.lines.buffered:
        scan.ends_early("the file ends within a table", sum(launches.invocations) or len(launches.labels))
    launches.finish()


def _start(scan: Scan, launches: Launches, opener: re.Match[str], summary: bool, process: str) -> None:
    grid, block = (shape_of(scan, opener[part] or opener[f"old_{part}"] or "") for part in ("grid", "block"))
    label = Label(opener.string[: opener.start()].strip(), grid, block, opener["device"])
    launches.start(label, (process, opener["stream"]) if opener["stream"] else ())
    if opener["cc"]:
        launches.capabilities.add(opener["cc"])
    if summary:
        launches.invocations.append(scan.number(opener["calls"] or opener["old_calls"], "Invocations", True))


def _cells(line: str, columns: list[tuple[int, int]]) -> list[str] | None:
    """A row's name, unit and values: by the rule's columns, or by wide gaps where it overflows them."""
    starts = [start for start, _ in columns]
    if not any(line[start - 1 : start].strip() for start in starts):
        cells = [line[a:b].strip() for a, b in zip(starts, [*starts[1:], len(line)], strict=True)]
        if "  " not in cells[0]:
            return cells if cells[0] else None
    cells = _CELL.findall(line)
    if len(cells) == len(columns) - 1 and cells[1][0].isdigit():
        cells.insert(1, "")
    return cells if len(cells) == len(columns) else None
