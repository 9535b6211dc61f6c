"""The kernel traces and counter files of rocprof v1, v2 and v3, and of rocprof-compute."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..counters.kinds import kind_of
from ..header import Header, key_of
from ..names import clean_name
from ..scan import Scan, is_count
from ..sheet import Plan, Sheet, read_sheet
from ..table import Column, Label, Shape, Table, encode, first_rows
from .rocprof_agents import agents_beside, describe_devices

_GRID = ("gridsize", "grd")
_WORKGROUP = ("workgroupsize", "wgr")
_DISPATCH = ("dispatchid", "index", "correlationid")
_START, _END = ("starttimestamp", "beginns"), ("endtimestamp", "endns")
_DESCRIBED = {
    "device": ("agentid", "gpuid"),
    "process": ("processid", "pid"),
    "vgpr": ("vgprcount", "archvgpr", "vgpr"),
    "accum": ("accumvgprcount", "accumvgpr"),
    "lds": ("ldsblocksize", "ldsperworkgroup", "groupsegmentsize", "lds"),
    "wave": ("wavesize",),
}
VARYING = {
    *_DISPATCH,
    *_START,
    *_END,
    "countername",
    "queueindex",
    "sig",
    "dispatchns",
    "completens",
    "durationns",
}
_NOT_COUNTERS = VARYING.union(*_DESCRIBED.values(), _GRID, _WORKGROUP) | {
    "kernelname", "kind", "queueid", "streamid", "threadid", "tid", "kernelid", "obj", "fbar", "scr", "node",
    "sgpr", "sgprcount", "scratchsize", "scratchperworkitem", "privatesegmentsize", "guid", "unnamed0", "",
    "countername", "countervalue", *(size + axis for size in ("gridsize", "workgroupsize") for axis in "xyz"),
}  # fmt: skip
_MERGED_COUNTERS = 100  # Channels aside, no pass holds this many: it is rocprof-compute's merge of many.
_CLOCK_SKEW_NS = 1e6  # The GPU's and the host's timestamps can disagree, though never by this much.


def is_dispatches(header: Header) -> bool:
    return header.has("kernelname") and header.find(*_GRID, "gridsizex", *_START, "countername") is not None


def blocks(items: Shape | None, workgroup: Shape | None) -> Shape | None:
    """AMD's grid counts work-items, and its last workgroup may be partial."""
    if not items or not workgroup or not all(workgroup):
        return None
    x, y, z = (-(-count // size) for count, size in zip(items, workgroup, strict=True))
    return x, y, z


def read_dispatches(scan: Scan, header: Header) -> None:
    """A row per dispatch with a column per counter, or a row per dispatch and counter."""
    scan.numerals.grouping = False
    _refuse_shifted_columns(scan, header)
    index, name = header.index, header.index["kernelname"]
    dispatch, start, end = header.find(*_DISPATCH), header.find(*_START), header.find(*_END)
    anchor = header.find(*_DISPATCH, *_START, *_GRID, "gridsizex")
    if anchor is None:
        raise scan.error("the table has no dispatch id, so its rows cannot be told apart")
    long = header.has("countername", "countervalue")
    counters = [at for at, label in enumerate(header.names) if not long and _is_counter(label)]
    described = {key: at for key, keys in _DESCRIBED.items() if (at := header.find(*keys)) is not None}
    described["name"] = name
    for part, keys in (("grid", _GRID), ("workgroup", _WORKGROUP)):
        axes = (
            [index.get(keys[0] + axis) for axis in "xyz"]
            if header.has(f"{keys[0]}x")
            else [header.find(*keys)]
        )
        described |= {part + axis: at for axis, at in zip("xyz", axes, strict=False) if at is not None}

    numbers = dict.fromkeys([*counters, index["countervalue"]] if long else counters, False)
    varying = [*numbers, *(at for key, at in index.items() if key in VARYING)]
    checked = header.has("dispatchns", "beginns", "endns")
    numbers |= dict.fromkeys([index["dispatchns"], index["beginns"]] if checked else [], True)
    v2_counters = header.has("gpuid", "dispatchid", "starttimestamp", "endtimestamp") and bool(counters)
    numbers |= {index["starttimestamp"]: False} if v2_counters else {}
    numbers[anchor] = True
    groups = {"label": list(described.values())} | ({"counter": [index["countername"]]} if long else {})
    span = None if start is None or end is None else (start, end)
    sheet = read_sheet(scan, header, Plan(name, anchor, varying, numbers, groups, span, long))
    if not sheet.size:
        return

    codes, distinct = sheet.groups["label"]
    rows = [dict(zip(described, cells, strict=True)) for cells in distinct]
    order = sheet.numbers.pop(anchor)
    order[np.isnan(order)] = 0
    owners, _ = encode(
        tuple(row.get(key, "").strip() for key in ("process", "device", "name")) for row in rows
    )
    launch_of_row = _launches(owners[codes], order) if long else None
    firsts = slice(None) if launch_of_row is None else first_rows(launch_of_row, int(launch_of_row.max()) + 1)
    table = Table([_label(scan, row) for row in rows], codes[firsts], "dispatches")
    if dispatch is not None:
        table.extras["dispatch"] = order[firsts]
    if sheet.elapsed is not None:
        durations = sheet.elapsed[firsts]
        wrong = durations <= 0
        if checked:
            early = (sheet.numbers[index["dispatchns"]] - sheet.numbers[index["beginns"]])[firsts]
            wrong |= (early > _CLOCK_SKEW_NS) & (early <= durations)
        if v2_counters:
            wrong |= _never_set(sheet.numbers[index["starttimestamp"]], durations)
        durations = _without(scan, durations, wrong)
        table.put("duration_ns", durations, " - ".join(header.names[at] for at in (span or ())[::-1]))
    merged = "pmc_perf.csv" in scan.found.name
    if launch_of_row is None:
        table.raw = {header.names[at]: sheet.numbers[at] for at in counters}
    else:
        merged |= _pivot(table, sheet, launch_of_row, sheet.numbers[index["countervalue"]])
    _add_resources(scan, table, rows, {key: header.names[at] for key, at in described.items()})
    if merged or len({name.partition("[")[0] for name in table.raw}) > _MERGED_COUNTERS:
        table.layout = "merged passes"
        if "duration_ns" in table.metrics:
            table.extras["counting_ns"] = table.metrics["duration_ns"]  # The only time that it keeps.
    elif ("SQ_LEVEL_WAVES", "SQ_ACCUM_PREV_HIRES") in pairwise(header.names):
        table.raw["SQ_LEVEL_WAVES_ACCUM"] = table.raw["SQ_ACCUM_PREV_HIRES"]
    describe_devices(table, agents_beside(scan.found.path))

    processes, _ = encode(row.get("process", "").strip() for row in rows)
    key = processes[table.codes] * (order.max() + 1) + order[firsts] if dispatch is not None else None
    if launch_of_row is not None:
        table = scan.without_cut_launch(table, np.bincount(launch_of_row))
    table = table if key is None else table.sorted_by(key[: len(table)])
    barriers = np.array([label.kernel == "<barrier packet>" for label in table.labels])
    scan.found.add(table.take(~barriers[table.codes]) if barriers.any() else table)


def _is_counter(label: str) -> bool:
    """rocprof-compute repeats the describing columns of each pass under a number, as in `obj_2`."""
    return key_of(re.sub(r"_\d+$", "", label)) not in _NOT_COUNTERS


def _refuse_shifted_columns(scan: Scan, header: Header) -> None:
    """rocprofv2's imitation of v1 names two columns that it does not write, which shifts the rest."""
    for line in scan.lines:
        if line.strip():
            scan.lines.unread()
            cells = header.split(line) or []
            short = len(cells) == len(header.names) - 2 and not scan.lines.unfinished
            if short and header.has("sig", "obj") and is_count(cells[0]):
                raise scan.error(
                    f"the header has {len(header.names)} columns and the rows {len(cells)}, as "
                    "rocprofv2 --plugin-version 1 writes in ROCm 6.1; profile without that option"
                )
            return


def _label(scan: Scan, row: dict[str, str]) -> Label:
    items, workgroup = (
        scan.shape([row.get(f"{part}x", ""), row.get(f"{part}y", "1"), row.get(f"{part}z", "1")])
        for part in ("grid", "workgroup")
    )
    return Label(clean_name(row["name"]), blocks(items, workgroup), workgroup, row.get("device"))


def _launches(owners: Column, dispatches: Column) -> Column:
    """Number the launches in order of appearance. A launch's rows nearly always lie together."""
    starts = np.flatnonzero(np.r_[True, (owners[1:] != owners[:-1]) | (dispatches[1:] != dispatches[:-1])])
    keys = dispatches[starts] + 1j * owners[starts]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    numbers = np.argsort(np.argsort(first)).astype(np.int32)[inverse]
    return np.repeat(numbers, np.diff(starts, append=len(owners)))


def _pivot(table: Table, sheet: Sheet, launch_of_row: Column, values: Column) -> bool:
    """Make a column per counter, and tell whether the rows come from several passes.

    A launch's rows from one pass lie together and share a duration. There, rows for one counter are its
    dimensions, which add up unless it is a rate. A later pass that counted it again is left out.
    """
    spellings, printed = sheet.groups["counter"]
    of_spelling, names = encode(name.strip() for (name,) in printed)
    codes = of_spelling.astype(np.min_scalar_type(len(names)))[spellings]
    breaks = np.r_[True, launch_of_row[1:] != launch_of_row[:-1]]
    retimed = False
    if sheet.elapsed is not None and "duration_ns" in table.metrics:
        other = table.metrics["duration_ns"][launch_of_row]
        retimed = bool(((other < sheet.elapsed) | (other > sheet.elapsed)).any())
        if retimed:
            breaks[1:] |= sheet.elapsed[1:] != sheet.elapsed[:-1]
    passes = np.cumsum(breaks, dtype=np.int32)
    order = np.argsort(codes, kind="stable")
    for name, rows in zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True):
        launches = launch_of_row[rows]
        counts = np.bincount(launches, minlength=len(table))
        if counts.max() > 1:
            rows = rows[passes[rows] == passes[rows[first_rows(launches, len(table))[launches]]]]
            launches = launch_of_row[rows]
            counts = np.bincount(launches, minlength=len(table))
        totals = np.bincount(launches, values[rows], len(table))
        totals[counts == 0] = np.nan
        table.raw[name] = totals if kind_of(name) == "count" else totals / np.maximum(counts, 1)
    return retimed


def _never_set(starts: Column, durations: Column) -> Column:
    """While counting, early rocprofv2 prints stray memory as timestamps: a small number, or an address."""
    wrong: Column = (durations > 1e9) & ((starts < 1000) | (starts // 2**40 == 0x7F))
    return wrong


def _without(scan: Scan, durations: Column, wrong: Column) -> Column:
    if wrong.any():
        scan.found.warn(
            f"{np.count_nonzero(wrong)} of {len(durations)} launches have impossible timestamps (they begin "
            "before they were dispatched, do not end after they begin, or were never timed), so no duration"
        )
    return np.where(wrong, np.nan, durations)


def _add_resources(scan: Scan, table: Table, rows: Sequence[dict[str, str]], names: dict[str, str]) -> None:
    def column(key: str) -> Column:
        values: Column = scan.numbers([row[key] for row in rows], names[key], whole=True)[table.codes]
        return values

    if "vgpr" in names:
        table.put("registers_per_thread", column("vgpr"), names["vgpr"])
    if "lds" in names:
        table.put("shared_memory_bytes", column("lds"), names["lds"])
    for key, name in (("wave", "Wave_Size"), ("accum", "Accum_VGPR")):
        if key in names and table.raw:
            table.raw[name] = column(key)
