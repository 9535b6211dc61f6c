"""Nsight Compute: its reports and its text pages. `tables` reads its CSV."""

import csv
import math
import re
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from profcollect.parsers.errors import ParseError, ProfilerError
from profcollect.parsers.formats import FileReader, Format, TableReader, TextReader, convert_report, read_file
from profcollect.parsers.formats.ncu import tables
from profcollect.parsers.formats.ncu.launches import Launches, add_launches, put_text, range_name, shape_of
from profcollect.parsers.names import process_id
from profcollect.parsers.numerals import MISSING, Style
from profcollect.parsers.scan import RULE, Scan, split
from profcollect.parsers.source import Source, scratch_folder
from profcollect.parsers.table import Contents, Label, Table
from profcollect.parsers.units import to_base
from profcollect.tools import NoAnswer, ask, find_tool

NCU_MAGIC = b"NVR\0"
_HELP_SECONDS = 60
# The kernel's line, known by its end; the name before that can hold anything.
_KERNEL_LINE = re.compile(
    r"(?:, \d{4}-\w{3}-\d\d [\d:]{8}| \((?P<grid>\d[\d, ]*)\)x\((?P<block>\d[\d, ]*)\)|"
    r", Block Size (?P<old_block>\d+|\([\d, ]+\)), Grid Size (?P<old_grid>\d+|\([\d, ]+\)))"
    r"(?:, (?P<stream>Context \d+, Stream \d+))?(?:, Device (?P<device>\d+))?(?:, CC (?P<cc>[\d.]+))?"
    r"(?:, Invocations (?P<calls>\d[\d.,]*)|, (?P<old_calls>\d+) invocations?)?\s*$"
)
_PROCESS = re.compile(r"\s*\[(\d+)\] \S.*@")
_CELL = re.compile(r"\S+(?: \S+)*")
_MORE_INSTANCES = re.compile(r"[^;]+(?:; [^;]+)*[;)]")  # A value's list of instances runs over many lines.
_SECTION = re.compile(r" +Section: \w")
_NVTX_HEADING = re.compile(r"\s+NVTX (?:Push/Pop Stack|Start/End Ranges)")
_NVTX_RANGE = re.compile(r"\s+<\d+,(.*?)>")


def _read_report(source: Source) -> Contents:
    """By way of the `ncu-report` package, which does not round, or else of ncu."""
    with source.on_disk(".ncu-rep") as path:
        try:
            import ncu_report
        except ImportError:
            return _read_with_ncu(path, source.name)
        try:
            report = ncu_report.load_report(str(path))
            return _read_actions([action for launches in report for action in launches], source)
        except (RuntimeError, SystemError) as error:
            message = f"{source.name}: ncu-report could not read the report: {error}"
            raise ProfilerError(message, "bad_report") from None


def _read_actions(actions: list[Any], source: Source) -> Contents:
    """An action is ncu-report's object for one launch."""
    if not actions:
        message = "the report holds no kernel: it is empty, damaged, or newer than the ncu-report package"
        raise ProfilerError(f"{source.name}: {message}", "bad_report")
    labels = (
        Label(action.name(action.NameBase_DEMANGLED).strip(), ranges=_ranges(action)) for action in actions
    )
    table, found = Table.of(labels, "details"), Contents(source.name, source.path)
    for row, action in enumerate(actions):
        for name in action.metric_names():
            metric = action.metric_by_name(name)
            if name.startswith(("breakdown:", "group:")) or (value := metric.value()) is None:
                continue
            if name not in table.raw:
                table.raw[name] = np.full(len(table), np.nan)
            if isinstance(value, int | float):
                table.raw[name][row] = value * to_base(metric.unit())[0] if math.isfinite(value) else np.nan
            elif (text := " ".join(str(value).split())).lower() not in MISSING:
                put_text(table, name, row, text)
    add_launches(found, table, set(), [])
    return found


def _ranges(action: Any) -> tuple[str, ...]:
    state = action.nvtx_state()
    domains = [state.domain_by_id(domain) for domain in state.domains()] if state else []
    return tuple(
        range_name(domain.name(), name)
        for domain in domains
        for name in (*domain.start_end_ranges(), *domain.push_pop_ranges())
    )


def importing_command(report: Path, name: str) -> list[str | Path]:
    if (ncu := find_tool("ncu")) is None:
        raise ParseError(
            f"{name}: reading this report takes ncu, which was not found. Put it on PATH, or "
            "`pip install ncu-report`, or parse the output of `ncu --import REPORT --csv --page raw`."
        )
    try:
        usage = ask([str(ncu), "--help"], _HELP_SECONDS).output
    except NoAnswer as error:
        raise ParseError(f"{name}: {error}") from None
    # A file in the user's home would rename kernels, in the releases that have this option.
    own_names = ["--rename-kernels", "off"] if "--rename-kernels " in usage else []
    return [ncu, *own_names, "--import", report]


def _read_with_ncu(report: Path, name: str) -> Contents:
    command = [*importing_command(report, name), "--csv", "--page", "raw"]
    with scratch_folder() as folder:
        base, auto, merged = (folder / f"{stem}.csv" for stem in ("base", "auto", "merged"))
        for page in (base, auto):
            convert_report([*command, "--print-units", page.stem, "--log-file", page], page, name)
        write_most_exact(base, auto, merged)
        return read_file(merged, name, decimal=".")


def write_most_exact(base: Path, auto: Path, output: Path) -> None:
    """Merge two raw pages: base units round ratios to two decimals, and scaled units round counts."""
    with ExitStack() as stack:
        pages = [stack.enter_context(page.open(encoding="utf-8", errors="replace")) for page in (base, auto)]
        file = stack.enter_context(output.open("w", encoding="utf-8", newline=""))
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        unscaled: list[bool] = []
        for line, other_line in zip_longest(*pages, fillvalue=""):
            row, other = (split(text.rstrip("\n"), ",") or [] for text in (line, other_line))
            if not line.startswith('"') or not row or len(row) != len(other):
                file.write(line)
                continue
            if not row[0]:
                unscaled = [unit == other_unit for unit, other_unit in zip(row, other, strict=True)]
            elif len(row) == len(unscaled):
                row = [b if same else a for a, b, same in zip(row, other, unscaled, strict=True)]
            writer.writerow(row)


def _kernel_line(line: str) -> re.Match[str] | None:
    if any(word in line for word in (", Context ", ", Invocations ", " invocation")):
        return _KERNEL_LINE.search(line, max(len(line) - 200, 0))
    return None


def _read_text(scan: Scan, first: re.Match[str]) -> None:
    """Read every launch of the text pages, from here to the next CSV table or the end of the file."""
    scan.numerals.style = Style.GROUPED
    scan.numerals.expect_groups(",")
    summary = bool(first["calls"] or first["old_calls"])
    launches = Launches(scan, "text summary" if summary else "text")
    process = _PROCESS.match(scan.take_title())
    _start_launch(scan, launches, first, summary, process)
    section, nvtx = "", False
    columns: list[tuple[int, int]] = []
    rows = 0  # Since the last dashed line; one that follows rows closes the table.
    for line in scan.lines:
        text = line.strip()
        if following := _kernel_line(line):
            if bool(following["calls"] or following["old_calls"]) != summary:
                scan.lines.unread()
                break
            _start_launch(scan, launches, following, summary, process)
            section, nvtx, columns, rows = "", False, [], 0
        elif next_process := _PROCESS.match(line):
            process = next_process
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


def _start_launch(
    scan: Scan, launches: Launches, kernel: re.Match[str], summary: bool, process: re.Match[str] | None
) -> None:
    grid, block = (shape_of(scan, kernel[part] or kernel[f"old_{part}"] or "") for part in ("grid", "block"))
    label = Label(
        kernel.string[: kernel.start()].strip(),
        grid,
        block,
        kernel["device"],
        process=process_id(process[1] if process else ""),
    )
    launches.start(
        label, (process.string.strip() if process else "", kernel["stream"]) if kernel["stream"] else ()
    )
    if kernel["cc"]:
        launches.capabilities.add(kernel["cc"])
    if summary:
        launches.invocations.append(scan.number(kernel["calls"] or kernel["old_calls"], "Invocations", True))


def _cells(line: str, columns: list[tuple[int, int]]) -> list[str] | None:
    """A row's name, unit and values: by the dashed line's columns, or by wide gaps if it overflows them."""
    starts = [start for start, _ in columns]
    if not any(line[start - 1 : start].strip() for start in starts):
        cells = [line[a:b].strip() for a, b in zip(starts, [*starts[1:], len(line)], strict=True)]
        if "  " not in cells[0]:
            return cells if cells[0] else None
    cells = _CELL.findall(line)
    if len(cells) == len(columns) - 1 and cells[1][0].isdigit():
        cells.insert(1, "")
    return cells if len(cells) == len(columns) else None


def _note_process(scan: Scan, process: re.Match[str]) -> None:
    """The line `[pid] program@host` is the title of the launches that follow it."""
    scan.note(process.string)
    scan.title = process.string


def _skip_section(scan: Scan, _: re.Match[str]) -> None:
    scan.found.lacks_launches("a section of ncu's has no line that names its kernel, and is left out")


FORMAT = Format(
    "ncu",
    files=[FileReader(lambda source: source.start.startswith(NCU_MAGIC), _read_report)],
    tables=[
        TableReader(tables.is_long, tables.read_long),
        TableReader(tables.is_wide, tables.read_wide),
        TableReader(tables.is_transposed, tables.read_transposed),
    ],
    texts=[
        TextReader(_kernel_line, _read_text),
        TextReader(_PROCESS.match, _note_process),
        TextReader(_SECTION.match, _skip_section),
    ],
)
