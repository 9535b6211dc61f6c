"""nvprof's summaries, traces, metrics and events, as CSV or as text."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from profcollect.parsers.catalogue import is_whole
from profcollect.parsers.formats import Format, TableReader
from profcollect.parsers.formats.traces import (
    Trace,
    add_activities,
    check_shares,
    in_order,
    is_copy,
    mark_untimed_means,
    put_streams,
    read_kernels,
    refine_means,
)
from profcollect.parsers.names import clean_name
from profcollect.parsers.scan import ALIGNED, DELIMITERS, WIDE_GAP, Header, Scan
from profcollect.parsers.table import ActivityKind, ActivityRow, Label, Table, encode
from profcollect.parsers.units import nanoseconds, scaled, to_base

_KILO = 1024
_CSV_STEP = 1e-6  # Its CSV has six decimals.
_QUANTITY = re.compile(r"(.*\d)\s?(%|[numµ]?s|[KMGT]?B(?:/s)?)", re.IGNORECASE)
_LEVEL = re.compile(r"(?:Idle|Low|Mid|High|Max) \((\d+)\)", re.IGNORECASE)
_TIME = r"[\d.e+-]+[num]?s"
_TEXT_SUMMARY = re.compile(
    rf"\s*(?:([A-Za-z][\w ()]*):\s+)?([\d.]+)%\s+({_TIME})\s+(\d+)"
    rf"\s+({_TIME})\s+({_TIME})\s+({_TIME})\s+(\S.*)"
)
_VALUE = r"(\w+ \(\d+\)|<\w+>|[-\d]\S*)"
_TEXT_COUNTER = re.compile(rf"\s*(\d+)\s+(\w+)\s.*?(?<=\s){_VALUE}\s+{_VALUE}\s+{_VALUE}\s*$")
_TEXT_EVENT = re.compile(rf"\s*(\d+)\s+(\w+)\s+{_VALUE}\s+{_VALUE}\s+{_VALUE}(?:\s+{_VALUE})?\s*$")
_DIGITS = re.compile(r"\d+(?:[.,](\d{1,20}))?\s?(\D+)")
_TEXT_KEYS = {"registersperthread": "regs", "staticsmem": "ssmem", "dynamicsmem": "dsmem"}
_TIMED = ("time", "avg", "min", "max", "duration")
_CUT_NAME = 15  # nvprof cuts names in the text of per-launch counters, to no fewer characters than this.
_API_NAME = re.compile(r"cu(?:da)?[A-Z]\w+")


def _is_summary(header: Header) -> bool:
    if header.delimiter:
        return header.has("time", "calls", "avg", "name")
    return header.line.lower().split()[-7:] == ["time(%)", "time", "calls", "avg", "min", "max", "name"]


def _is_trace(header: Header) -> bool:
    return header.has("start", "duration", "name") and header.find("gridx", "gridsize") is not None


def _is_counters(header: Header) -> bool:
    return header.has("invocations", "avg") and header.find("metricname", "eventname") is not None


def _is_launch_counters(header: Header) -> bool:
    return header.has("device", "context", "stream", "kernel")


def _quantity(scan: Scan, cell: str, what: str, unit: str = "", counter: bool = False) -> float:
    """A value in base units, from a cell that may carry its own unit or be a level such as `Low (1)`."""
    cell = cell.strip()
    if level := _LEVEL.fullmatch(cell):
        return float(level[1])
    if quantity := _QUANTITY.fullmatch(cell):
        cell, unit = quantity.groups()
    if cell.upper() in ("<OVERFLOW>", "<INVALID>"):
        scan.unreadable(what, cell)
    # nvprof prints counts as integers, so 12.800 of them is a spreadsheet's grouping.
    whole = counter and not unit and is_whole(what.strip())
    if what in _TIMED and not unit and cell[:1].isdigit():
        raise scan.error(f"{cell[:40]} under {what.title()} has no unit")
    value, factor = scan.number(cell, what, whole), to_base(unit, _KILO)[0]
    return value if factor == 1 else float(scaled(np.array(value), factor))


def _units(scan: Scan, header: Header, timed: bool = True) -> list[str]:
    """The row under the header. All are blank where each cell carries its own unit."""
    for line in scan.lines:
        cells = [cell.strip() for cell in header.split(line) or []]
        if any(map(nanoseconds, cells)) or (not timed and line.strip() and not any(cells[:4])):
            units = cells + [""] * (len(header.names) - len(cells))
            for key in _TIMED if timed else ():
                if (at := header.find(key)) is not None and nanoseconds(units[at]) is None:
                    raise scan.error(
                        f"{header.names[at]} has the unit {units[at]!r}, which is no unit of time"
                    )
            return units
        if len(cells) == len(header.names) and any(cells):
            times = [cells[header.index[key]] for key in _TIMED if key in header.index]
            if timed and not all(cell == "-" or _QUANTITY.fullmatch(cell) for cell in times):
                raise scan.error("the table has lost its row of units, so its times cannot be read")
            scan.lines.unread()
            break
        if scan.ends_table(line, header):
            break
    return [""] * len(header.names)


def _text_rows(scan: Scan, header: Header, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    scan.recent.clear()
    for line in scan.lines:
        if (match := pattern.match(line)) and (not scan.lines.unfinished or scan.is_whole(line, "  ")):
            scan.recent.append(line)
            yield match
        elif scan.ends_table(line, header):
            return


def _read_summary(scan: Scan, header: Header) -> None:
    title = scan.take_title().lower()
    keys = ("type", "time%", "time", "calls", "avg", "min", "max", "name")
    if header.delimiter:
        columns, width = [header.index.get(key) for key in keys], len(header.names)
        header.bare_name = header.index["name"] == width - 1
        stated, calls_at, name_at = _units(scan, header), header.index["calls"], header.index["name"]
        header.bare_name &= not any(stated)  # Only a table that was converted from text lacks its quotes.
        units = ["" if at is None else stated[at] for at in columns]
        found = scan.counted_rows(header, calls_at, name_at)
        rows = [
            ["" if at is None else row[at] for at in columns]
            for row in scan.without_total(list(found), name_at, calls_at)
        ]
    else:
        units = [""] * len(keys)
        rows = [list(match.groups("")) for match in _text_rows(scan, header, _TEXT_SUMMARY)]
    if re.search('nvtx result| range "', title) or any(row[0].lower().startswith("range") for row in rows):
        _add_ranges(scan, rows, units)
        return

    # Without a Type column or its banner, the table of API calls is known by its names.
    all_api = all(_API_NAME.fullmatch(row[-1].strip()) for row in rows)
    kind = "api" if not rows or (not rows[0][0] and ("api calls" in title or all_api)) else "gpu"
    labels, figures, shares = [], [], []
    for row in rows:
        kind, name = row[0].strip().lower() or kind, clean_name(row[-1])
        calls = scan.number(row[3], "Calls", whole=True)
        total, mean, low, high = (_quantity(scan, row[at], keys[at], units[at]) for at in (2, 4, 5, 6))
        if not kind.startswith("gpu"):
            scan.found.activities.append(ActivityRow("api_calls", "summary", name, calls, total))
            continue
        shares.append((total, _quantity(scan, row[1], "Time(%)")))
        if is_copy(name):
            scan.found.activities.append(ActivityRow("copies", "summary", name, calls, total))
        else:
            labels.append(Label(name))
            figures.append((mean, total, calls, low, high))
    table = Table.of(labels, "summary")
    means, totals, counts, table.min_ns, table.max_ns = np.array(figures).reshape(-1, 5).T
    table.put("duration_ns", means, "Avg")
    table.put("calls", counts, "Calls")
    if (total_ns := nanoseconds(units[2])) and (mean_ns := nanoseconds(units[4])):
        # Each column has its own unit, so the total can be the coarser of the two.
        finer = np.where(total_ns < mean_ns * counts, totals, np.nan)
        refine_means(table, finer, mean_ns * _CSV_STEP, "Time / Calls")
    if labels:
        check_shares(scan.found, *np.array(shares).T)
    mark_untimed_means(scan.found, table)
    scan.found.add(table)


def _add_ranges(scan: Scan, rows: list[list[str]], units: list[str]) -> None:
    """Under each range nvprof lists its kernels again, which the main summary has counted already."""
    for at, (kind, _, total, calls, *_, name) in enumerate(rows):
        if kind.lower().startswith("range") or not (kind or at):
            figures = scan.number(calls, "Calls", whole=True), _quantity(scan, total, "time", units[2])
            scan.found.activities.append(ActivityRow("nvtx_ranges", "summary", name.strip(), *figures))


def _read_trace(scan: Scan, header: Header) -> None:
    if not header.delimiter:
        # Two spaces separate the columns, which depend on what was traced. The name is the last.
        between = rf"((?:\S+(?: \S+)*\s{{2,}}){{{len(header.names) - 3}}})"
        matches = _text_rows(scan, header, re.compile(rf"\s*({_TIME})\s+({_TIME}|-)\s+{between}(\S.*)"))
        _read_quantities(scan, header, ([m[1], m[2], *WIDE_GAP.split(m[3].strip()), m[4]] for m in matches))
        return
    width, start = len(header.names), header.index["start"]
    header.bare_name = header.index["name"] == width - 1
    if not any(units := _units(scan, header)):
        rows = scan.rows(
            header, lambda row: len(row) == width and bool(_QUANTITY.fullmatch(row[start].strip()))
        )
        _read_quantities(scan, header, rows)
        return
    header.bare_name = False
    trace = Trace.of(header, ("grid", "block"), "registersperthread", ("staticsmem", "dynamicsmem"), "size")
    factors = {at: to_base(unit, _KILO)[0] for at, unit in enumerate(units)}
    scan.found.add(read_kernels(scan, header, trace, factors, factors[start] * _CSV_STEP))


def _read_quantities(scan: Scan, header: Header, rows: Iterable[list[str]]) -> None:
    """A trace in which each value carries its unit."""
    labels, streams, figures = [], [], []
    others: dict[ActivityKind, list[tuple[str, float, float]]] = {"copies": [], "api_calls": []}
    columns = {_TEXT_KEYS.get(key, key): at for key, at in header.index.items()}
    for cells in rows:
        row = defaultdict(lambda: "-", {key: cells[at].strip() or "-" for key, at in columns.items()})
        name, duration = clean_name(row["name"]), _quantity(scan, row["duration"], "duration")
        if row["gridsize"] == row["gridx"] == "-":
            size = row["unifiedmemory"] if row["unifiedmemory"].endswith("B") else row["size"]
            others["copies" if is_copy(name) else "api_calls"].append(
                (name, duration, _quantity(scan, size, "Size"))
            )
            continue
        grid, block = (
            scan.shape(row[f"{part}size"].strip("()-").split() or [row[part + axis] for axis in "xyz"])
            for part in ("grid", "block")
        )
        labels.append(Label(name, grid, block))
        streams.append((row["device"].rstrip(" (-"), row["context"], row["stream"]))
        shared = _quantity(scan, row["ssmem"], "SSMem") + _quantity(scan, row["dsmem"], "DSMem")
        start = _quantity(scan, row["start"], "Start")
        figures.append((start, _step_ns(row["start"]), duration, scan.number(row["regs"], "Regs"), shared))
    for kind, listed in others.items():
        codes, names = encode(name for name, _, _ in listed)
        add_activities(scan, kind, names, codes, *np.array([row[1:] for row in listed]).reshape(-1, 2).T)
    devices = _devices({stream[:2] for stream in streams})
    on_devices = (label._replace(device=devices[on[:2]]) for label, on in zip(labels, streams, strict=True))
    table = Table.of(on_devices, "trace")
    starts, steps, durations, counts, sizes = np.array(figures).reshape(-1, 5).T
    table.put("duration_ns", durations, "Duration")
    table.put("registers_per_thread", counts, "Regs")
    table.put("shared_memory_bytes", np.rint(sizes), "SSMem + DSMem")
    if header.has("stream"):
        put_streams(table, streams)
    scan.found.add(in_order(scan, table, starts, steps))


def _step_ns(time: str) -> float:
    """What the last digit of a time such as `1.23456s` is worth."""
    printed = _DIGITS.fullmatch(time)
    return (nanoseconds(printed[2]) or math.inf) / 10 ** len(printed[1] or "") if printed else math.inf


def _devices(contexts: set[tuple[str, str]]) -> dict[tuple[str, str], str | None]:
    """A name for each device and context. nvprof cuts off a GPU's number, so its context stands in."""
    counts = Counter(name for name, _ in contexts)
    return {
        (name, context): f"{name} (context {context})"
        if counts[name] > 1 and name[-1:] != ")"
        else name or None
        for name, context in contexts
    }


def _read_counters(scan: Scan, header: Header) -> None:
    """A row per kernel and metric or event, holding the mean over its launches."""
    rows = _counter_rows(scan, header) if header.has("kernel") else _text_counter_rows(scan, header)
    kernels: dict[Label, dict[str, float]] = {}
    calls: dict[Label, float] = {}
    for device, kernel, invocations, name, mean in rows:
        label = Label(clean_name(kernel), device=device.strip() or None)
        calls[label] = scan.number(invocations, "Invocations", whole=True)
        kernels.setdefault(label, {})[name.strip()] = _quantity(scan, mean, name, counter=True)
    table = Table.of(kernels, "counters")
    table.put("calls", list(calls.values()), "Invocations")
    for name in dict.fromkeys(name for values in kernels.values() for name in values):
        table.raw[name] = np.array([values.get(name, math.nan) for values in kernels.values()])
    scan.found.add(scan.without_cut_launch(table, np.array([len(values) for values in kernels.values()])))


def _counter_rows(scan: Scan, header: Header) -> Iterator[list[str]]:
    keys = (["device"], ["kernel"], ["invocations"], ["metricname", "eventname"], ["avg"])
    columns = [header.find(*key) for key in keys]
    for row in scan.counted_rows(header, header.index["invocations"]):
        yield ["" if at is None else row[at] for at in columns]


def _text_counter_rows(scan: Scan, header: Header) -> Iterator[list[str]]:
    counter = _TEXT_EVENT if header.has("eventname") else _TEXT_COUNTER
    pattern = re.compile(rf'{counter.pattern}|Device "(?P<device>.*)"|\s*Kernel: (?P<kernel>.*)')
    device = kernel = ""
    for match in _text_rows(scan, header, pattern):
        device, kernel = match["device"] or device, match["kernel"] or kernel
        if match[1] and kernel:
            yield [device, kernel, match[1], match[2], match[5]]
        elif match[1]:
            scan.skip(match.string)


def _read_launch_counters(scan: Scan, header: Header) -> None:
    """With --print-gpu-trace: a row per launch and a column per counter."""
    device, context, kernel = (header.index[key] for key in ("device", "context", "kernel"))
    width = len(header.names)
    if header.delimiter:
        units = _units(scan, header, timed=False)
        rows = list(scan.counted_rows(header, context, kernel))
    else:
        units = [""] * width
        values = rf"((?:\s++{_VALUE}){{{width - kernel - 1}}})"
        pattern = re.compile(rf"(?>\s*(\S.*?(?<=\S))\s+(\d+)\s+(\d+)\s+)(\S.*?(?<=\S)){values}\s*$")
        matches = _text_rows(scan, header, pattern) if kernel == 3 else ()
        rows = [[*match.groups()[:4], *re.findall(_VALUE, match[5])] for match in matches]
        if any(len(row[kernel]) >= _CUT_NAME and not row[kernel].endswith((")", "]")) for row in rows):
            scan.found.warn("nvprof cut long kernel names, so different kernels can look alike; use --csv")
    table = Table.of((Label(clean_name(row[kernel]), device=row[device]) for row in rows), "launch counters")
    put_streams(table, [(row[device], row[context], row[header.index["stream"]]) for row in rows])
    for at, name in enumerate(header.names):
        if at not in (device, context, kernel, header.index["stream"], header.find("correlationid")):
            table.raw[name] = np.array([_quantity(scan, row[at], name, units[at], True) for row in rows])
    scan.found.add(table)


FORMAT = Format(
    "nvprof",
    tables=[
        TableReader(_is_summary, _read_summary, (*DELIMITERS, ALIGNED)),
        TableReader(_is_trace, _read_trace, (*DELIMITERS, ALIGNED)),
        TableReader(_is_counters, _read_counters, (*DELIMITERS, ALIGNED)),
        TableReader(_is_launch_counters, _read_launch_counters, (*DELIMITERS, ALIGNED)),
    ],
)
