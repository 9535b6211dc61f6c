"""The counters of each source line in an ncu report, which has them if it was made with SourceCounters."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from profcollect.parsers.errors import ParseError, ProfilerError
from profcollect.parsers.formats import convert_report
from profcollect.parsers.formats.ncu import NCU_MAGIC, importing_command
from profcollect.parsers.model import Record, SourceLine
from profcollect.parsers.names import short_name
from profcollect.parsers.source import scratch_folder

SOURCE_PAGE = ("--csv", "--page", "source", "--print-source", "cuda,sass")
# Each counter's label on the source page.
_LABELS = {
    "inst_executed": "Instructions Executed",
    "smsp__pcsamp_sample_count": "# Samples",
    "memory_l2_theoretical_sectors_global": "L2 Theoretical Sectors Global",
    "memory_l2_theoretical_sectors_global_ideal": "L2 Theoretical Sectors Global Ideal",
    "memory_l1_wavefronts_shared": "L1 Wavefronts Shared",
    "memory_l1_wavefronts_shared_ideal": "L1 Wavefronts Shared Ideal",
}
_EXCESS = {
    "excess_sectors": "memory_l2_theoretical_sectors_global",
    "excess_wavefronts": "memory_l1_wavefronts_shared",
}
_FP64 = re.compile(r"\s*(@\S+\s+)?(D(ADD|MUL|FMA|SETP|MNMX)\b|\S*\.F64|MUFU\.\w*64H)")
_LONGEST_CODE = 200
# A run stores this many lines for each counter.
_STORED_LINES = 8

Lines = dict[str, list[SourceLine]]
"""By kernel. The list is empty for a kernel that was counted, but built without line information."""


class _Instruction(NamedTuple):
    file: str
    line: int
    code: str
    sass: str
    counters: dict[str, float]


def source_lines(path: Path) -> Lines:
    """Of a report, or of the reports in a folder. Any other file has none."""
    reports = filter(_is_report, sorted(path.rglob("*.ncu-rep")) if path.is_dir() else [path])
    return _by_kernel(launch for report in reports for launch in _launches(report))


def _is_report(path: Path) -> bool:
    if not path.is_file():  # a pipe has been read already
        return False
    with path.open("rb") as file:
        return file.read(len(NCU_MAGIC)) == NCU_MAGIC


def _launches(report: Path) -> Iterable[tuple[str, list[_Instruction]]]:
    try:
        import ncu_report
    except ImportError:
        with scratch_folder() as folder:
            page = folder / "source.csv"
            command = [*importing_command(report.absolute(), str(report)), *SOURCE_PAGE, "--log-file", page]
            convert_report(command, page, str(report))
            return _page_launches(page)
    try:
        actions = (action for launches in ncu_report.load_report(str(report)) for action in launches)
        return [
            (action.name(action.NameBase_DEMANGLED).strip(), list(_instructions(action)))
            for action in actions
            if (executed := action.metric_by_name("inst_executed")) and executed.num_instances()
        ]
    except (RuntimeError, SystemError) as error:
        raise ProfilerError(
            f"{report}: ncu-report could not read its source: {error}", "bad_report"
        ) from None


def _instructions(action: Any) -> Iterator[_Instruction]:
    by_address: dict[int, dict[str, float]] = {}
    for name in _LABELS:
        if (metric := action.metric_by_name(name)) and metric.has_correlation_ids():
            addresses = metric.correlation_ids()
            for index in range(metric.num_instances()):
                by_address.setdefault(addresses.as_uint64(index), {})[name] = metric.value(index)
    texts = {file: text.split("\n") for file, text in action.source_files().items()}
    for address, counters in by_address.items():
        # A sample may fall outside the kernel, where an address can get a wrong line.
        if sass := action.sass_by_pc(address):
            where = action.source_info(address)
            file, line = (where.file_name(), where.line()) if where else ("", 0)
            code = "".join(texts.get(file, [])[line - 1 : line])
            yield _Instruction(file, line, code, sass, counters)


def read_source_page(page: Path) -> Lines:
    return _by_kernel(_page_launches(page))


def _by_kernel(launches: Iterable[tuple[str, list[_Instruction]]]) -> Lines:
    kernels: dict[str, list[list[_Instruction]]] = {}
    for kernel, instructions in launches:
        kernels.setdefault(kernel, []).append(instructions)
    return {kernel: _mean_lines(each) for kernel, each in kernels.items()}


def _page_launches(page: Path) -> list[tuple[str, list[_Instruction]]]:
    """The page has a table for each launch and file. Inlined code may be listed under several lines."""
    launches: dict[tuple[str, int], dict[str, _Instruction]] = {}
    tables, current = Counter[tuple[str, str]](), dict[str, _Instruction]()
    file, line, code, columns = "", 0, "", dict[str, int]()
    with page.open(encoding="utf-8", errors="replace", newline="\n") as text:
        try:
            for row in (next(csv.reader([each.replace("\r", "")]), []) for each in text):
                if row[:1] == ["File Path"]:
                    file = row[-1]
                elif row[:1] == ["Function Name"]:
                    tables[file, row[-1]] += 1
                    current = launches.setdefault((row[-1], tables[file, row[-1]]), {})
                elif row[:1] == ["Line No"]:
                    columns = {name: row.index(label) for name, label in _LABELS.items() if label in row}
                elif len(row) > 3 and row[0].isdecimal():
                    line, code = int(row[0]), row[1]
                elif len(row) > 3 and row[2].startswith("0x"):
                    counters = {name: float(row[at]) for name, at in columns.items() if row[at].isdecimal()}
                    current.setdefault(row[2], _Instruction(file, line, code, row[3], counters))
        except (csv.Error, IndexError) as error:
            raise ParseError(f"{page.name}: ncu's source page cannot be read: {error}") from None
    return [
        (kernel, list(found.values()))
        for (kernel, _), found in launches.items()
        if any("inst_executed" in each.counters for each in found.values())
    ]


def _mean_lines(launches: list[list[_Instruction]]) -> list[SourceLine]:
    totals: dict[tuple[str, int, str], Counter[str]] = {}
    for file, line, code, sass, counters in (each for launch in launches for each in launch):
        executed = counters.get("inst_executed", 0)
        own = {"instructions": executed, "fp64_instructions": executed * bool(_FP64.match(sass))}
        own["samples"] = counters.get("smsp__pcsamp_sample_count", 0)
        for name, counter in _EXCESS.items():
            if f"{counter}_ideal" in counters:
                own[name] = max(counters.get(counter, 0) - counters[f"{counter}_ideal"], 0)
        totals.setdefault((file, line, code.strip()[:_LONGEST_CODE]), Counter()).update(own)
    whole = sum(totals.values(), Counter[str]())
    return [
        SourceLine(
            *place,
            {name: count / len(launches) for name, count in counts.items() if count},
            {name: count / whole[name] for name, count in counts.items() if count},
        )
        for place, counts in sorted(totals.items())
        if place[1] and counts.total()
    ]


def lines_of(record: Record, lines: Lines) -> list[SourceLine] | None:
    """ncu's pages do not all print a name alike, so a short name that only one kernel has will do."""
    namesakes = [found for kernel, found in lines.items() if short_name(kernel) == record.name]
    same = (
        found for kernel, found in lines.items() if kernel.replace(" ", "") == record.kernel.replace(" ", "")
    )
    return next(same, namesakes[0] if len(namesakes) == 1 and "<" not in record.kernel else None)


def with_hottest_lines(record: Record, lines: Lines) -> Record:
    """The record with the top lines of each counter, which is all that findings need."""
    if (own := lines_of(record, lines)) is None:
        return record
    kept: set[int] = set()
    for name in {name for line in own for name in line.counters}:
        ranked = sorted(
            (line for line in own if name in line.counters), key=lambda line: -line.counters[name]
        )
        kept.update(map(id, ranked[:_STORED_LINES]))
    return record.model_copy(update={"lines": [line for line in own if id(line) in kept]})
