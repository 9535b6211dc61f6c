"""Kernel traces and counter files of rocprof v1, v2, v3 and rocprof-compute, and the files naming GPUs."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from profcollect.parsers.catalogue import is_whole, kind_of
from profcollect.parsers.columns import Columns, Plan, read_columns
from profcollect.parsers.counters.rocprof import chip_of
from profcollect.parsers.errors import ProfilerError
from profcollect.parsers.formats.traces import put_streams
from profcollect.parsers.names import clean_name, process_id
from profcollect.parsers.numerals import Style
from profcollect.parsers.scan import Header, Scan, is_count, key_of
from profcollect.parsers.source import Lines, open_source
from profcollect.parsers.table import Column, Contents, Label, Shape, Table, encode, first_rows

_GRID = ("gridsize", "grd")
_WORKGROUP = ("workgroupsize", "wgr")
_DISPATCH = ("dispatchid", "index", "correlationid")
_START, _END = ("starttimestamp", "beginns"), ("endtimestamp", "endns")
_DESCRIBED = {
    "device": ("agentid", "gpuid"),
    "process": ("processid", "pid"),
    "queue": ("queueid",),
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
    "kernelname", "kind", "streamid", "threadid", "tid", "kernelid", "obj", "fbar", "scr", "node",
    "sgpr", "sgprcount", "scratchsize", "scratchperworkitem", "privatesegmentsize", "guid", "unnamed0", "",
    "countervalue", *(size + axis for size in ("gridsize", "workgroupsize") for axis in "xyz"),
}  # fmt: skip
BARRIER = "<barrier packet>"  # Listed among the kernels, though it is not one.
_MERGED_COUNTERS = 100  # One pass cannot count this many, so the table is rocprof-compute's merge.
_CLOCK_SKEW_NS = 1e6  # The GPU's and the host's timestamps can disagree, though never by this much.
_FACTS = {
    "Cu_Count": ("cucount", "cupergpu", "numcu"),
    "Max_Waves_Per_Cu": ("maxwavespercu",),
    "Num_Xcc": ("numxcc", "numxcd"),
    "Wave_Size": ("wavefrontsize", "wavesize"),
}
_ANY_AGENT = "*"
TEXT_DISPATCH = re.compile(r"(?:dispatch\[(\d+)\]|Dispatch_ID\((\d+)\)), (?:gpu|GPU)[-_]")
_TEXT_FIELD = re.compile(r'([A-Za-z][\w\[\]-]{0,99}) ?\((?:"([^"]*)"|([^()]*))\)')
_TEXT_COUNTERS = re.compile(r"(?:[\s,]+\w[\w\[\]]* \([-+.\w]+\))+\s*")
_TEXT_TIMES = ("DispatchNs", "BeginNs", "EndNs", "CompleteNs")
_TEXT_COLUMNS = {
    "starttime": "Start_Timestamp",
    "begintimestamp": "Start_Timestamp",
    "endtime": "End_Timestamp",
    "accumulativevgpr": "Accum_VGPR",
}


def is_dispatches(header: Header) -> bool:
    return header.has("kernelname") and header.find(*_GRID, "gridsizex", *_START, "countername") is not None


def blocks(items: Shape | None, workgroup: Shape | None) -> Shape | None:
    """AMD's grid counts work-items, and its last workgroup may be partial."""
    if not items or not workgroup or not all(workgroup):
        return None
    x, y, z = (-(-count // size) for count, size in zip(items, workgroup, strict=True))
    return x, y, z


class _Positions:
    """Where a table's columns are, by position."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.long = header.has("countername", "countervalue")
        self.dispatch = header.find(*_DISPATCH)
        start, end = header.find(*_START), header.find(*_END)
        self.span = None if start is None or end is None else (start, end)
        # Without an id or a time, the rows of like launches in a long table could not be told apart.
        self.anchor = header.find(*_DISPATCH, *_START, *(() if self.long else (*_GRID, "gridsizex")))
        # rocprofv3's trace, which alone has `Kind`, holds no counters, whatever columns were added to it.
        is_wide = not self.long and not header.has("kind")
        self.counters = [at for at, label in enumerate(header.names) if is_wide and _is_counter(label)]
        described = {key: header.find(*keys) for key, keys in _DESCRIBED.items()}
        described["name"] = header.index["kernelname"]
        for part, keys in (("grid", _GRID), ("workgroup", _WORKGROUP)):
            if header.has(f"{keys[0]}x"):
                described |= {part + axis: header.find(keys[0] + axis) for axis in "xyz"}
            else:
                described[f"{part}x"] = header.find(*keys)
        self.described = {key: at for key, at in described.items() if at is not None}
        self.v1_times = header.has("dispatchns", "beginns", "endns")
        self.v2_counters = bool(self.counters) and header.has(
            "gpuid", "dispatchid", "starttimestamp", "endtimestamp"
        )

    def plan(self, anchor: int) -> Plan:
        index = self.header.index
        numbers = dict.fromkeys([index["countervalue"]] if self.long else self.counters, False)
        varying = [*numbers, *(at for key, at in index.items() if key in VARYING)]
        if self.v1_times:
            numbers[index["dispatchns"]] = True
        numbers[anchor] = True
        groups = {"label": list(self.described.values())}
        if self.long:
            groups["counter"] = [index["countername"]]
        return Plan(self.described["name"], anchor, varying, numbers, groups, self.span, self.long)


def read_dispatches(scan: Scan, header: Header) -> None:
    """A row per dispatch with a column per counter, or a long table: a row per dispatch and counter."""
    scan.numerals.style = Style.COUNTERS
    _refuse_shifted_columns(scan, header)
    columns = _Positions(header)
    if columns.anchor is None:
        raise scan.error("the table has no dispatch id, so its rows cannot be told apart")
    data = read_columns(scan, header, columns.plan(columns.anchor))
    if not data.size:
        return

    codes, distinct = data.groups["label"]
    rows = [dict(zip(columns.described, cells, strict=True)) for cells in distinct]
    ids = np.nan_to_num(data.numbers[columns.anchor], copy=False)
    launch_of_row = _launches(rows, codes, ids) if columns.long else None
    firsts = slice(None) if launch_of_row is None else first_rows(launch_of_row, int(launch_of_row.max()) + 1)
    table = Table([_label(scan, row) for row in rows], codes[firsts], "dispatches")
    if columns.dispatch is not None:
        table.dispatch = ids[firsts]
    _add_times(scan, table, columns, data, firsts)
    if "queue" in columns.described:
        queues = [tuple(row.get(key, "").strip() for key in ("process", "device", "queue")) for row in rows]
        put_streams(table, queues, table.codes)
    if launch_of_row is None:
        retimed = False
        for at in columns.counters:
            _refuse_fractions(scan, header.names[at], data.numbers[at])
            table.raw[header.names[at]] = data.numbers[at]
    else:
        retimed = _pivot(scan, table, data, launch_of_row, data.numbers[header.index["countervalue"]])
    _add_resources(scan, table, rows, {key: header.names[at] for key, at in columns.described.items()})
    _note_passes(table, columns.long, merged=retimed or "pmc_perf.csv" in scan.found.name)
    describe_devices(table, _agents_beside(scan.found.path))

    if launch_of_row is not None:
        table = scan.without_cut_launch(table, np.bincount(launch_of_row))
    if table.dispatch is not None:
        processes, _ = encode(row.get("process", "").strip() for row in rows)
        table = table.sorted_by(processes[table.codes] * (ids.max() + 1) + table.dispatch)
    barriers = np.array([label.kernel == BARRIER for label in table.labels])
    scan.found.add(table.take(~barriers[table.codes]) if barriers.any() else table)


def _refuse_fractions(scan: Scan, counter: str, values: Column) -> None:
    """Counts are whole numbers, so 12.801 is ambiguous even where the file's other dots are decimal."""
    fractions = scan.numerals.fractions
    if fractions and is_whole(counter):
        for value in values[np.isin(values, list(fractions))][:1].tolist():
            scan.numerals.refuse(fractions[value])


def _note_passes(table: Table, long: bool, merged: bool) -> None:
    """Mark a table that merges passes. In a single pass, SQ_ACCUM_PREV_HIRES sums the counter before it."""
    if merged or len({name.partition("[")[0] for name in table.raw}) > _MERGED_COUNTERS:
        table.layout = "merged passes"
        if "duration_ns" in table.metrics:
            table.counting_ns = table.metrics["duration_ns"]  # The only time that it keeps.
    elif ("SQ_LEVEL_WAVES", "SQ_ACCUM_PREV_HIRES") in pairwise(table.raw) and not long:
        table.raw["SQ_LEVEL_WAVES_ACCUM"] = table.raw["SQ_ACCUM_PREV_HIRES"]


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
    process = process_id(row.get("process", ""))
    return Label(
        clean_name(row["name"]), blocks(items, workgroup), workgroup, row.get("device"), process=process
    )


def _launches(rows: Sequence[dict[str, str]], codes: Column, dispatches: Column) -> Column:
    """Number the launches in order of appearance. A launch's rows nearly always lie together."""
    of_label, _ = encode(
        tuple(row.get(key, "").strip() for key in ("process", "device", "name")) for row in rows
    )
    owners = of_label[codes]
    starts = np.flatnonzero(np.r_[True, (owners[1:] != owners[:-1]) | (dispatches[1:] != dispatches[:-1])])
    keys = dispatches[starts] + 1j * owners[starts]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    numbers = np.argsort(np.argsort(first)).astype(np.int32)[inverse]
    return np.repeat(numbers, np.diff(starts, append=len(owners)))


def _pivot(scan: Scan, table: Table, data: Columns, launch_of_row: Column, values: Column) -> bool:
    """Make a column per counter, and tell whether the rows come from several passes.

    A launch's rows from one pass lie together and share a duration. There, rows for one counter are its
    dimensions, which add up unless it is a rate. A later pass that counted it again is left out.
    """
    spellings, printed = data.groups["counter"]
    of_spelling, names = encode(name.strip() for (name,) in printed)
    codes = of_spelling.astype(np.min_scalar_type(len(names)))[spellings]
    breaks = np.r_[True, launch_of_row[1:] != launch_of_row[:-1]]
    retimed = False
    if data.elapsed is not None and "duration_ns" in table.metrics:
        other = table.metrics["duration_ns"][launch_of_row]
        retimed = bool(((other < data.elapsed) | (other > data.elapsed)).any())
        if retimed:
            breaks[1:] |= data.elapsed[1:] != data.elapsed[:-1]
    passes = np.cumsum(breaks, dtype=np.int32)
    order = np.argsort(codes, kind="stable")
    for name, rows in zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=True):
        launches = launch_of_row[rows]
        counts = np.bincount(launches, minlength=len(table))
        if counts.max() > 1:
            rows = rows[passes[rows] == passes[rows[first_rows(launches, len(table))[launches]]]]
            launches = launch_of_row[rows]
            counts = np.bincount(launches, minlength=len(table))
        counted = values[rows]
        _refuse_fractions(scan, name, counted)
        totals = np.bincount(launches, counted, len(table))
        totals[counts == 0] = np.nan
        table.raw[name] = totals if kind_of(name) == "count" else totals / np.maximum(counts, 1)
    return retimed


def _add_times(scan: Scan, table: Table, columns: _Positions, data: Columns, firsts: Column | slice) -> None:
    """The start and the duration in each launch's first row, unless the timestamps cannot be true."""
    if data.elapsed is None or data.starts is None or columns.span is None:
        return
    header, (start, end) = columns.header, columns.span
    starts, durations, data.starts = data.starts[firsts], data.elapsed[firsts], None
    wrong = np.zeros(len(table), dtype=bool)
    if columns.v1_times:
        early = data.numbers[header.index["dispatchns"]][firsts] - starts
        wrong |= (early > _CLOCK_SKEW_NS) & (early <= durations)
    if columns.v2_counters:
        # While counting, early rocprofv2 prints stray memory as timestamps: a small number, or an address.
        wrong |= (durations > 1e9) & (starts // 2**40 == 0x7F)
    table.put("duration_ns", durations, f"{header.names[end]} - {header.names[start]}")
    put_start_times(scan.found, table, starts, columns.long or bool(columns.counters), wrong)


def put_start_times(
    found: Contents, table: Table, starts: Column, counting: bool, wrong: Column | bool
) -> None:
    """Add the start times. A counter pass runs kernels one at a time, so its starts show no overlap."""
    durations = table.metrics["duration_ns"]
    known = np.where(np.isnan(durations), np.nan, starts)
    table.counted_at_ns, table.start_ns = (known, None) if counting else (None, known)
    # The clock starts with the machine, so a start that was never set gives its uptime as the duration.
    found.forget_untimed(table, wrong | ((starts < 1000) & (durations > 1e9)))


def _add_resources(scan: Scan, table: Table, rows: Sequence[dict[str, str]], names: dict[str, str]) -> None:
    def column(key: str) -> Column:
        values: Column = scan.numbers([row[key] for row in rows], names[key], whole=True)[table.codes]
        return values

    if "vgpr" in names:
        table.put("registers_per_thread", column("vgpr"), names["vgpr"])
    if key_of(names.get("lds", "")) == "ldsblocksize":
        table.put("shared_memory_bytes", column("lds"), "LDS_Block_Size")
        table.mark_estimate("shared_memory_bytes", True, "static LDS only, rounded up to 512 bytes")
    elif "lds" in names:
        table.put("shared_memory_bytes", column("lds"), names["lds"])
    for key, name in (("wave", "Wave_Size"), ("accum", "Accum_VGPR")):
        if key in names and table.raw:
            table.raw[name] = column(key)


def require_kernels(found: Contents) -> None:
    if not found.tables and not found.activities:
        message = "rocprof traced no kernel. Check that the program launches one, with --kernel-trace."
        raise ProfilerError(f"{found.name}: {message}", "no_kernels")


class Agent(NamedTuple):
    """A GPU, as rocprofv3's agent file or rocprof-compute's sysinfo.csv describes it."""

    name: str
    chip: str | None
    facts: dict[str, float]

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> "Agent":
        cells = {key_of(key): str(value or "").strip() for key, value in described.items()}

        def first(*keys: str) -> str:
            return next((cells[key] for key in keys if cells.get(key)), "")

        facts = {name: float(first(*keys)) for name, keys in _FACTS.items() if first(*keys).isdecimal()}
        architecture = first("gpuarch", "gpusoc", "name")
        if chip_of(architecture) not in (None, "gfx942", "gfx950"):
            facts.setdefault("Num_Xcc", 1)  # Only MI300 and later have several dies.
        return cls(first("productname", "gpumodel") or architecture, chip_of(architecture), facts)


def is_agents(header: Header) -> bool:
    return header.has("agenttype", "cucount") or header.find("gpuarch", "gpusoc") is not None


def _agents_beside(path: Path | None) -> dict[str, Agent]:
    """The GPUs, by agent id, that the files next to a rocprof file describe."""
    if path is None:
        return {}
    stem = re.sub(r"(kernel_trace|counter_collection)\.csv(\.gz)?$", "", path.name)
    names = [f"{stem}agent_info.csv", f"{stem}agent_info.csv.gz", "sysinfo.csv"]
    beside = next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)
    if beside is None:
        return {}
    agents = {}
    with open_source(beside, str(beside)) as source:
        header = None
        for line in source.lines():
            if header is None:
                header = Header.of(line) if is_agents(Header.of(line)) else None
            elif (cells := header.split(line)) and any(cells):
                row = {key: cells[at] for key, at in header.index.items() if at < len(cells)}
                if row.get("agenttype", "GPU").upper() == "GPU":
                    agents[row.get("logicalnodeid", _ANY_AGENT).strip()] = Agent.of(row)
    return agents


def describe_devices(table: Table, agents: Mapping[str, Agent]) -> None:
    """Name the device of each label, which holds an agent's id, and add the facts that formulas use."""
    alike = {(agent.name, agent.chip, *agent.facts.values()) for agent in agents.values()}
    only = next(iter(agents.values())) if len(alike) == 1 else None
    used = [agents.get((label.device or "").removeprefix("Agent ")) or only for label in table.labels]
    chips = {agent and agent.chip for agent in used}
    table.chip = (chips.pop() or None) if len(chips) == 1 else None
    table.labels = [
        label._replace(device=f"{agent.name} ({(label.device or '').removeprefix('Agent ')})")
        if agent
        else label
        for label, agent in zip(table.labels, used, strict=True)
    ]
    for name in _FACTS if table.raw else ():
        values = np.array([agent.facts.get(name, math.nan) if agent else math.nan for agent in used])
        if name not in table.raw and not np.isnan(values).all():
            table.raw[name] = values[table.codes]


def read_text_dispatches(scan: Scan, _: re.Match[str]) -> None:
    """The `name(value)` pairs that v1 and v2 print when they write no file, read as the equivalent CSV."""
    rows: list[dict[str, str]] = []
    scan.lines.unread()
    for line in scan.lines:
        dispatch = TEXT_DISPATCH.search(line)
        if scan.lines.unfinished and not line.rstrip().endswith(")"):
            scan.cut_short()
        elif dispatch:
            rows.append({"Dispatch_ID": dispatch[1] or dispatch[2]} | _fields(line[dispatch.start() :]))
        elif rows and _TEXT_COUNTERS.fullmatch(line):
            rows[-1] |= _fields(line)
        elif scan.starts_table(line):
            scan.lines.unread()
            break
        else:
            scan.note(line)
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    lines = Lines(iter([text.getvalue().encode()]), scan.found.name)
    table, header = Scan(scan.found, lines, scan.numerals, scan.starts_table), Header.of(next(iter(lines)))
    if header.has("kernelname"):
        read_dispatches(table, header)
        table.close_table(of_kernels=True)
        table.finish()
    elif rows:
        raise scan.error("the dispatches have no kernel name")


def _fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, quoted, plain in _TEXT_FIELD.findall(text):
        if name == "time":
            fields |= zip(_TEXT_TIMES, plain.split(","), strict=False)
        else:
            fields[_TEXT_COLUMNS.get(key_of(name), name)] = quoted or plain
    return fields
