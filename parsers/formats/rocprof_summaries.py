"""rocprof's summaries, and its traces of what is only kept as totals: copies, API calls and ranges."""

import re
from typing import Literal

import numpy as np

from profcollect.parsers.formats.rocprof.dispatches import BARRIER, VARYING
from profcollect.parsers.formats.timing import check_shares, doubt_means, refine_means
from profcollect.parsers.formats.traces import tally
from profcollect.parsers.header import Header
from profcollect.parsers.names import clean_name
from profcollect.parsers.scan import Scan, is_count
from profcollect.parsers.sheet import Plan, read_sheet
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Label, Table

_API_NAME = re.compile(r"(?:_*hip[A-Z_]|hsa_|nccl[A-Z]|rocDec|rocJpeg|roctx[A-Z])\w*")
_COPY_NAME = re.compile(r"async-copy|MEMORY_COPY_\w+|Copy(?:Host|Device)To\w+|FillBuffer")
_DOMAIN_NAME = re.compile(r"KERNEL_DISPATCH|MEMORY_(?:COPY|ALLOCATION)|SCRATCH_MEMORY|\w+_API(?:_EXT)?")


def is_summary(header: Header) -> bool:
    return header.has("name", "calls", "totaldurationns")


def is_activity_trace(header: Header) -> bool:
    return header.has("starttimestamp", "endtimestamp") and header.find("direction", "function") is not None


def read_summary(scan: Scan, header: Header) -> None:
    name, calls, width = header.index["name"], header.index["calls"], len(header.names)
    rows = list(scan.rows(header, lambda row: len(row) == width and is_count(row[calls])))
    rows = scan.without_total(rows, name, calls)
    if nameless := sum(not row[name].strip() for row in rows):
        scan.found.lacks_launches(f"{nameless} of {len(rows)} rows have no name and were left out")
    listed, rows = rows, [row for row in rows if row[name].strip() not in ("", BARRIER)]
    names = [clean_name(row[name]) for row in rows]

    def column(key: str, rows: list[list[str]] = rows) -> Column:
        if (at := header.find(key)) is None:
            return np.full(len(rows), np.nan)
        return scan.numbers(
            [row[at] for row in rows], header.names[at], whole=key not in ("averagens", "percentage")
        )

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
        table.extras = {"min_ns": column("minns"), "max_ns": column("maxns")}
        check_shares(scan.found, column("totaldurationns", listed), column("percentage", listed))
        doubt_means(scan.found, table)
        scan.found.add(table)
    elif kind:
        for row in zip(names, counts.tolist(), totals.tolist(), strict=True):
            scan.found.tallies.append(ActivityRow(kind, "summary", *row))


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


def read_activity_trace(scan: Scan, header: Header) -> None:
    """Copies, API calls or ROCTx ranges, a row for each."""
    name = header.index["direction" if header.has("direction") else "function"]
    span = header.index["starttimestamp"], header.index["endtimestamp"]
    group = [name, *([header.index["domain"]] if header.has("domain") else [])]
    varying = [at for key, at in header.index.items() if key in VARYING]
    sheet = read_sheet(scan, header, Plan(name, span[0], varying, {}, {"name": group}, span))
    codes, distinct = sheet.groups["name"]
    marker = any(cells[-1].startswith("MARKER") for cells in distinct)
    kind: ActivityKind = "copies" if header.has("direction") else "nvtx_ranges" if marker else "api_calls"
    assert sheet.elapsed is not None
    tally(scan, kind, [cells[0] for cells in distinct], codes, sheet.elapsed, None)
