"""rocprof and rocprof-compute: their summaries, and their traces of copies, API calls and ranges.

Kernel launches are read by `dispatches`, `json` and `rocpd`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal

import numpy as np

from profcollect.parsers.columns import Plan, read_columns
from profcollect.parsers.errors import DeviceFileError, UnknownFormatError
from profcollect.parsers.formats import DatabaseReader, FileReader, Format, TableReader, TextReader, read_text
from profcollect.parsers.formats.rocprof import dispatches, json, rocpd
from profcollect.parsers.formats.rocprof.dispatches import BARRIER, VARYING, is_agents
from profcollect.parsers.formats.traces import add_activities, check_shares, mark_untimed_means, refine_means
from profcollect.parsers.names import clean_name
from profcollect.parsers.scan import BOXED, DELIMITERS, Header, Scan, is_count
from profcollect.parsers.source import Source
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Contents, Label, Table
from profcollect.parsers.units import scaled

_API_NAME = re.compile(r"(?:_*hip[A-Z_]|hsa_|nccl[A-Z]|rocDec|rocJpeg|roctx[A-Z])\w*")
_COPY_NAME = re.compile(r"async-copy|MEMORY_COPY_\w+|Copy(?:Host|Device)To\w+|FillBuffer")
_DOMAIN_NAME = re.compile(r"KERNEL_DISPATCH|MEMORY_(?:COPY|ALLOCATION)|SCRATCH_MEMORY|\w+_API(?:_EXT)?")
_BOX_RULES, _BOX_END = ("\u255e", "\u251c"), "\u2558"
_BOX_STEP = 0.01  # The box has two decimals.
_FEW_STEPS = 50  # In a time of fewer steps, rounding can make over 1%.
_FILLER = re.compile(r"[-|:\s]*")


def _is_summary(header: Header) -> bool:
    return header.has("name", "calls", "totaldurationns")


def _is_activity_trace(header: Header) -> bool:
    return header.has("starttimestamp", "endtimestamp") and header.find("direction", "function") is not None


def _read_summary(scan: Scan, header: Header) -> None:
    name, calls = header.index["name"], header.index["calls"]
    rows = scan.without_total(list(scan.counted_rows(header, calls)), name, calls)
    if nameless := sum(not row[name].strip() for row in rows):
        scan.found.lacks_launches(f"{nameless} of {len(rows)} rows have no name and were left out")
    listed, rows = rows, [row for row in rows if row[name].strip() not in ("", BARRIER)]
    names = [clean_name(row[name]) for row in rows]

    def column(key: str, rows: list[list[str]] = rows) -> Column:
        return scan.column(header, rows, key, whole=key not in ("averagens", "percentage"))

    counts, totals = column("calls"), column("totaldurationns")
    kind = _summary_kind(scan.found.path.name.lower() if scan.found.path else "", names)
    if kind == "kernels":
        table = Table.of(map(Label, names), "summary")
        if header.has("averagens"):
            table.put("duration_ns", column("averagens"), "AverageNs")
        else:
            table.put("duration_ns", totals / np.where(counts > 0, counts, np.nan), "TotalDurationNs / Calls")
        table.put("calls", counts, "Calls")
        refine_means(table, totals, 1, "TotalDurationNs / Calls")
        table.min_ns, table.max_ns = column("minns"), column("maxns")
        check_shares(scan.found, column("totaldurationns", listed), column("percentage", listed))
        mark_untimed_means(scan.found, table)
        scan.found.add(table)
    elif kind:
        for row in zip(names, counts.tolist(), totals.tolist(), strict=True):
            scan.found.activities.append(ActivityRow(kind, "summary", *row))


def _summary_kind(file: str, names: list[str]) -> ActivityKind | Literal["kernels"] | None:
    """All summaries share one header, so the rows' names decide, and failing those the file's."""
    if all(map(_DOMAIN_NAME.fullmatch, names)) or re.search(
        r"(domain|allocation|scratch_memory)_stats", file
    ):
        return None  # Totals of the other summaries.
    if all(map(_COPY_NAME.fullmatch, names)) or "copy_stats" in file:
        return "copies"
    if re.search(r"(marker(_api)?|roctx)_stats", file):
        return "nvtx_ranges"
    if re.search(r"kernel_stats|\.stats\.", file):
        return "kernels"
    api = all(map(_API_NAME.fullmatch, names)) or re.search(r"(hip|hsa|api)_stats", file)
    return "api_calls" if api else "kernels"


def _read_activity_trace(scan: Scan, header: Header) -> None:
    """Copies, API calls or ROCTx ranges, a row for each."""
    name = header.index["direction" if header.has("direction") else "function"]
    span = header.index["starttimestamp"], header.index["endtimestamp"]
    group = [name, *([header.index["domain"]] if header.has("domain") else [])]
    varying = [at for key, at in header.index.items() if key in VARYING]
    data = read_columns(scan, header, Plan(name, span[0], varying, {}, {"name": group}, span))
    codes, distinct = data.groups["name"]
    marker = any(cells[-1].startswith("MARKER") for cells in distinct)
    kind: ActivityKind = "copies" if header.has("direction") else "nvtx_ranges" if marker else "api_calls"
    assert data.elapsed is not None
    add_activities(scan, kind, [cells[0] for cells in distinct], codes, data.elapsed, None)


def _is_domain_summary(header: Header) -> bool:
    return header.has("name", "domain", "calls", "duration")


def _is_top_kernels(header: Header) -> bool:
    return header.has("kernelname", "count", "sum") and bool(header.unit(header.index["sum"]))


def _kernels(names: list[str], calls: Column, totals: Column, source: str) -> Table:
    """The printed means have few digits, so each is the total over the count."""
    table = Table.of(map(Label, names), "printed summary")
    table.put("duration_ns", totals / np.where(calls > 0, calls, np.nan), source)
    table.put("calls", calls, source.rpartition(" / ")[2])
    table.min_ns = table.max_ns = np.full(len(table), np.nan)
    return table


def _read_domain_summary(scan: Scan, header: Header) -> None:
    """rocprofv3's --summary: kernels, copies and API calls in one table, told apart by DOMAIN."""
    unit_ns, rows = scan.unit_ns(header, header.index["duration"]), list(_barred_rows(scan, header))
    names = [clean_name(row[header.index["name"]]) for row in rows]
    domains = [row[header.index["domain"]].strip().upper() for row in rows]
    calls = scan.numbers([row[header.index["calls"]] for row in rows], "CALLS", whole=True)
    totals, least, most = (
        scaled(scan.column(header, rows, key), unit_ns) for key in ("duration", "min", "max")
    )
    for name, domain, count, total in zip(names, domains, calls.tolist(), totals.tolist(), strict=True):
        if kind := _domain_kind(domain):
            scan.found.activities.append(ActivityRow(kind, "printed summary", name, count, total))
    table = _kernels(names, calls, totals, "DURATION / CALLS")
    table.min_ns, table.max_ns = least, most
    table = table.take(np.array([domain == "KERNEL_DISPATCH" for domain in domains], dtype=bool))
    if len(table):
        check_shares(scan.found, totals, scan.column(header, rows, "percent"))
    mark_untimed_means(scan.found, table)
    scan.found.add(table)


def _domain_kind(domain: str) -> ActivityKind | None:
    if domain.startswith("MARKER"):
        return "nvtx_ranges"
    return "copies" if domain == "MEMORY_COPY" else "api_calls" if "_API" in domain else None


def _barred_rows(scan: Scan, header: Header) -> Iterator[list[str]]:
    """Names are not quoted, so a bar too many belongs to the name, as in `operator|`."""
    name, width = header.index["name"], len(header.names)
    if header.delimiter != "|":
        yield from scan.counted_rows(header, header.index["calls"])
        return
    for line in scan.lines:
        *cells, _ = line.split("|")
        cells[name : len(cells) - width + name + 1] = ["|".join(cells[name : len(cells) - width + name + 1])]
        if line.count("|") >= width and is_count(cells[header.index["calls"]]):
            yield cells
        elif not _FILLER.fullmatch(line) and scan.ends_table(line, header):
            return


def _read_top_kernels(scan: Scan, header: Header) -> None:
    """rocprof-compute's table of the kernels that took longest, as CSV or drawn in a box."""
    name, count = header.index["kernelname"], header.index["count"]
    unit_ns, boxed = scan.unit_ns(header, header.index["sum"]), header.delimiter == BOXED
    if boxed:
        rows = _box_rows(scan, header)
    else:
        rows = scan.without_total(list(scan.counted_rows(header, count, name)), name, count)
    names = [clean_name(row[name]) for row in rows]
    calls = scan.numbers([row[count] for row in rows], "Count", whole=not boxed)
    totals = scaled(scan.column(header, rows, "sum"), unit_ns)
    table = _kernels(names, calls, totals, "Sum / Count")
    if boxed:
        table.mark_estimate("duration_ns", totals < _FEW_STEPS * _BOX_STEP * unit_ns, "rounded by over 1%")
    if any(count > 1 and name.endswith("...") for name, count in Counter(names).items()):
        scan.found.warn(
            "rocprof-compute cut long names, so different kernels look alike; use pmc_kernel_top.csv"
        )
    # The terminal shows only the first ten, unless --max-stat-num says otherwise.
    check_shares(scan.found, totals, scan.column(header, rows, "pct", "percent"), least_rows=1)
    mark_untimed_means(scan.found, table)
    scan.found.add(table)


def _box_rows(scan: Scan, header: Header) -> list[list[str]]:
    """A name runs on over lines whose other cells are blank, and may break at a space or within a word."""
    name, count, width = header.index["kernelname"], header.index["count"], header.line.count(BOXED) + 1
    rows: list[list[str]] = []
    for line in scan.lines:
        if line.lstrip().startswith(_BOX_END):
            return rows
        cells = [cell.removeprefix(" ").removesuffix(" ") for cell in line.split(BOXED)]
        if len(cells) == width and is_count(cells[count]):
            rows.append(cells)
        elif len(cells) == width and rows and not cells[count].strip():
            rows[-1][name] += cells[name]
        elif not line.lstrip().startswith(_BOX_RULES) and scan.ends_table(line, header):
            return rows
    scan.cut_short()
    return rows[:-1]  # The last name may have run on.


def _is_agent_file(source: Source) -> bool:
    return is_agents(Header.of(re.split("[\r\n]", source.start_text.strip(), maxsplit=1)[0]))


def _read_agent_file(source: Source) -> Contents:
    """Its GPUs are read along with the file beside it, so alone it counts only if kernels follow."""
    try:
        return read_text(source)
    except UnknownFormatError:
        raise DeviceFileError(
            f"{source.name}: describes the GPU and holds no kernel; parse its folder"
        ) from None


FORMAT = Format(
    "rocprof",
    files=[
        FileReader(lambda source: json.START.match(source.start_text), json.read),
        FileReader(_is_agent_file, _read_agent_file),
    ],
    databases=[DatabaseReader(rocpd.claims, rocpd.read)],
    tables=[
        TableReader(dispatches.is_dispatches, dispatches.read_dispatches),
        TableReader(_is_summary, _read_summary),
        TableReader(_is_activity_trace, _read_activity_trace),
        TableReader(_is_domain_summary, _read_domain_summary),
        TableReader(_is_top_kernels, _read_top_kernels, (*DELIMITERS, BOXED)),
    ],
    texts=[TextReader(dispatches.TEXT_DISPATCH.search, dispatches.read_text_dispatches)],
)
