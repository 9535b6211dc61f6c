"""AMD's tables for people: rocprofv3's --summary, and rocprof-compute's top kernels."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from profcollect.parsers.formats.timing import check_shares, doubt_means, mark_estimates
from profcollect.parsers.header import Header
from profcollect.parsers.names import clean_name
from profcollect.parsers.scan import Scan, is_count
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Label, Table
from profcollect.parsers.units import nanoseconds, scaled

_BAR = "\u2502"
_BOX_RULES, _BOX_END = ("\u255e", "\u251c"), "\u2558"
_BOX_STEP = 0.01  # The box has two decimals,
_FEW_STEPS = 50  # and in a time of fewer steps, rounding can make over 1%.
_FILLER = re.compile(r"[-|:\s]*")


def is_domain_summary(header: Header) -> bool:
    return header.has("name", "domain", "calls", "duration")


def is_top_kernels(header: Header) -> bool:
    return header.has("kernelname", "count", "sum") and bool(header.unit(header.index["sum"]))


def box_header(line: str) -> Header | None:
    """The header of the table of top kernels as the terminal shows it."""
    header = Header([cell.strip() for cell in line.split(_BAR)], _BAR, line) if _BAR in line else None
    return header if header and is_top_kernels(header) else None


def _column(scan: Scan, header: Header, rows: list[list[str]], *keys: str) -> Column:
    if (at := header.find(*keys)) is None:
        return np.full(len(rows), np.nan)
    return scan.numbers([row[at] for row in rows], header.names[at])


def _unit_ns(scan: Scan, header: Header, key: str) -> float:
    if (factor := nanoseconds(header.unit(header.index[key]))) is None:
        raise scan.error(f"unknown unit of time in the column {header.names[header.index[key]]!r}")
    return factor


def _kernels(names: list[str], calls: Column, totals: Column, source: str) -> Table:
    """The printed means have few digits, so each is the total over the count."""
    table = Table.of(map(Label, names), "printed summary")
    table.put("duration_ns", totals / np.where(calls > 0, calls, np.nan), source)
    table.put("calls", calls, source.rpartition(" / ")[2])
    table.extras = dict.fromkeys(("min_ns", "max_ns"), np.full(len(table), np.nan))
    return table


def read_domain_summary(scan: Scan, header: Header) -> None:
    """Kernels, copies and API calls in one table, which their DOMAIN tells apart."""
    unit_ns, rows = _unit_ns(scan, header, "duration"), list(_barred_rows(scan, header))
    names = [clean_name(row[header.index["name"]]) for row in rows]
    domains = [row[header.index["domain"]].strip().upper() for row in rows]
    calls = scan.numbers([row[header.index["calls"]] for row in rows], "CALLS", whole=True)
    totals, least, most = (
        scaled(_column(scan, header, rows, key), unit_ns) for key in ("duration", "min", "max")
    )
    for name, domain, count, total in zip(names, domains, calls.tolist(), totals.tolist(), strict=True):
        if kind := _kind(domain):
            scan.found.tallies.append(ActivityRow(kind, "printed summary", name, count, total))
    table = _kernels(names, calls, totals, "DURATION / CALLS")
    table.extras = {"min_ns": least, "max_ns": most}
    table = table.take(np.array([domain == "KERNEL_DISPATCH" for domain in domains], dtype=bool))
    if len(table):
        check_shares(scan.found, totals, _column(scan, header, rows, "percent"))
    doubt_means(scan.found, table)
    scan.found.add(table)


def _kind(domain: str) -> ActivityKind | None:
    if domain.startswith("MARKER"):
        return "nvtx_ranges"
    return "copies" if domain == "MEMORY_COPY" else "api_calls" if "_API" in domain else None


def _barred_rows(scan: Scan, header: Header) -> Iterator[list[str]]:
    """Names are not quoted, so a bar too many belongs to the name, as in `operator|`."""
    name, width = header.index["name"], len(header.names)
    if header.delimiter != "|":
        yield from scan.rows(header, lambda row: len(row) == width and is_count(row[header.index["calls"]]))
        return
    for line in scan.lines:
        *cells, _ = line.split("|")
        cells[name : len(cells) - width + name + 1] = ["|".join(cells[name : len(cells) - width + name + 1])]
        if line.count("|") >= width and is_count(cells[header.index["calls"]]):
            yield cells
        elif not _FILLER.fullmatch(line) and scan.ends_table(line, header):
            return


def read_top_kernels(scan: Scan, header: Header) -> None:
    name, count, width = header.index["kernelname"], header.index["count"], len(header.names)
    unit_ns, boxed = _unit_ns(scan, header, "sum"), header.delimiter == _BAR
    if boxed:
        rows = _box_rows(scan, header)
    else:
        rows = list(
            scan.rows(header, lambda row: len(row) == width and is_count(row[count]) and bool(row[name]))
        )
        rows = scan.without_total(rows, name, count)
    names = [clean_name(row[name]) for row in rows]
    calls = scan.numbers([row[count] for row in rows], "Count", whole=not boxed)
    totals = scaled(_column(scan, header, rows, "sum"), unit_ns)
    table = _kernels(names, calls, totals, "Sum / Count")
    if boxed:
        mark_estimates(table, totals < _FEW_STEPS * _BOX_STEP * unit_ns, "rounded by over 1%")
    if any(count > 1 and name.endswith("...") for name, count in Counter(names).items()):
        scan.found.warn(
            "rocprof-compute cut long names, so different kernels look alike; use pmc_kernel_top.csv"
        )
    # The terminal shows only the first ten, unless --max-stat-num says otherwise.
    check_shares(scan.found, totals, _column(scan, header, rows, "pct", "percent"), least_rows=1)
    doubt_means(scan.found, table)
    scan.found.add(table)


def _box_rows(scan: Scan, header: Header) -> list[list[str]]:
    """A name runs on over lines whose other cells are blank, and may break at a space or within a word."""
    name, count, width = header.index["kernelname"], header.index["count"], len(header.names)
    rows: list[list[str]] = []
    for line in scan.lines:
        if line.lstrip().startswith(_BOX_END):
            return rows
        cells = [cell.removeprefix(" ").removesuffix(" ") for cell in line.split(_BAR)]
        if len(cells) == width and is_count(cells[count]):
            rows.append(cells)
        elif len(cells) == width and rows and not cells[count].strip():
            rows[-1][name] += cells[name]
        elif not line.lstrip().startswith(_BOX_RULES) and scan.ends_table(line, header):
            return rows
    scan.cut_short()
    return rows[:-1]  # The last name may have run on.
