"""The SQLite export of Nsight Systems."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from profcollect.parsers.errors import ProfilerError
from profcollect.parsers.formats.database import Database
from profcollect.parsers.model import BEGIN_CAPTURE_CALL, END_CAPTURE_CALL, KERNEL_LAUNCH_CALL
from profcollect.parsers.table import DATABASE, ActivityRow, Contents, Label, Table

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
_GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_COPY_KINDS = {
    1: "Host-to-Device", 2: "Device-to-Host", 3: "Host-to-Array", 4: "Array-to-Host", 5: "Array-to-Array",
    6: "Array-to-Device", 7: "Device-to-Array", 8: "Device-to-Device", 9: "Host-to-Host", 10: "Peer-to-Peer",
    11: "Unified Host-to-Device", 12: "Unified Device-to-Host", 13: "Unified Device-to-Device",
}  # fmt: skip
_PUSH_POP, _START_END, _DOMAIN = 59, 60, 75
_BACKTRACE = 67  # With --cudabacktrace, a row of this class repeats a call under the driver's name.
_THREAD_BITS = 24  # A global id holds the thread in its lowest bits, and above them the process.
_PID_MASK = 0xFFFFFF


def claims(database: Database) -> bool:
    return bool(database.tables & {"StringIds", _KERNELS, "META_DATA_EXPORT", "EXPORT_META_DATA"})


def read(database: Database, found: Contents, summary: bool) -> None:
    ranges = _range_query(database)
    _read_activities(database, found, ranges)
    if _KERNELS in database.tables:
        found.add(_kernels(database, ranges, summary))
    if _GRAPHS in database.tables:
        count, hidden = database.query(f'SELECT COUNT(*), TOTAL("end" - start) FROM {_GRAPHS}').fetchone()
        listed = sum(float(np.nansum(t.metrics["duration_ns"] * t.calls())) for t in found.tables)
        if count:
            found.lacks_launches(
                f"{count} CUDA graph launches hide {hidden / 1e6:,.3f} ms of kernel time, against "
                f"{listed / 1e6:,.3f} ms listed; profile with --cuda-graph-trace=node"
            )
    if found.tables and (lost := _lost_launches(database)):
        found.lacks_launches(
            f"{lost:,} launch calls have no kernel record; nsys loses records when the program or the "
            "capture ends without synchronising the device"
        )
    if not found.tables:
        said = ""
        if "text" in database.columns("DIAGNOSTIC_EVENT"):
            texts = database.query(
                "SELECT DISTINCT text FROM DIAGNOSTIC_EVENT WHERE text LIKE '%CUDA%' LIMIT 3"
            )
            said = "".join(f" nsys said: {' '.join(str(text).split())[:200]}" for (text,) in texts)
        message = f"nsys traced no CUDA kernel. Check that the program launches one, with --trace=cuda.{said}"
        if not found.activities and not found.warnings:
            raise ProfilerError(f"{found.name}: {message}", "no_kernels")
        found.warn(message)


def _calls(database: Database) -> str:
    """SQL for the API calls, each once."""
    has_class = "eventClass" in database.columns(_CALLS)
    return f"(SELECT * FROM {_CALLS} WHERE eventClass IS NOT {_BACKTRACE})" if has_class else _CALLS


def _lost_launches(database: Database) -> int:
    """Successful launch calls that left no kernel. Calls that a CUDA graph captures are not counted.

    nsys's own "Not all CUDA events might have been collected" is no evidence: complete traces have it too.
    """
    columns = database.columns(_CALLS)
    if not {"nameId", "correlationId"} <= columns or "correlationId" not in database.columns(_KERNELS):
        return 0
    by_process = "globalPid" in database.columns(_KERNELS) and "globalTid" in columns
    caller, owner = (
        f"{name} >> {_THREAD_BITS}" if by_process else "0" for name in ("globalTid", "globalPid")
    )
    names = database.query("SELECT id, value FROM StringIds WHERE value GLOB 'cu*'").fetchall()

    def named(call: re.Pattern[str]) -> str:
        return f"nameId IN ({', '.join(str(int(key)) for key, name in names if call.match(name))})"

    begins, ends, launches = map(named, (BEGIN_CAPTURE_CALL, END_CAPTURE_CALL, KERNEL_LAUNCH_CALL))
    succeeded = "NOT COALESCE(returnValue, 0)" if "returnValue" in columns else "1"
    # One integer for a process and a call, which SQLite looks up far faster than a pair.
    key = "((({}) & 0x7FFFFFFF) << 32) + correlationId"
    orphan = f"{key.format(caller)} NOT IN (SELECT COALESCE({key.format(owner)}, -1) FROM {_KERNELS})"
    events = database.query(
        f"""SELECT {caller}, ({begins}) - ({ends}) FROM {_calls(database)}
        WHERE {begins} OR {ends} OR ({launches} AND {succeeded} AND {orphan}) ORDER BY start"""
    )
    capturing: Counter[int] = Counter()
    lost = 0
    for process, change in events:
        capturing[process] = max(capturing[process] + change, 0)
        lost += not (change or capturing[process])
    return lost


def _range_query(database: Database) -> str | None:
    """SQL for every NVTX range: its id, start, end, thread, name, and whether it was pushed."""
    columns = database.columns("NVTX_EVENTS")
    if not columns:
        return None
    text = "e.text"
    if "textId" in columns:
        text = "COALESCE(e.text, (SELECT value FROM StringIds WHERE id = e.textId))"
    domains = "SELECT NULL AS id, NULL AS process, NULL AS name"
    if "domainId" in columns:
        domains = (
            f"SELECT domainId AS id, globalTid >> {_THREAD_BITS} AS process, MAX({text}) AS name "
            f"FROM NVTX_EVENTS e WHERE eventType = {_DOMAIN} GROUP BY 1, 2"
        )
    domain = "e.domainId" if "domainId" in columns else 0
    return f"""SELECT e.rowid AS id, e.start AS start, e."end" AS stop, e.globalTid AS thread,
            COALESCE(d.name || ':', '') || COALESCE({text}, '') AS name, e.eventType = {_PUSH_POP} AS pushed
        FROM NVTX_EVENTS e LEFT JOIN ({domains}) d
            ON d.id = {domain} AND d.process = e.globalTid >> {_THREAD_BITS}
        WHERE e.eventType IN ({_PUSH_POP}, {_START_END})"""


def _read_activities(database: Database, found: Contents, ranges: str | None) -> None:
    totals = 'COUNT(*), TOTAL("end" - start)'
    if "CUPTI_ACTIVITY_KIND_MEMCPY" in database.tables:
        sql = f"SELECT copyKind, {totals}, TOTAL(bytes) FROM CUPTI_ACTIVITY_KIND_MEMCPY GROUP BY 1"
        for kind, *figures in database.query(sql):
            found.activities.append(
                ActivityRow("copies", DATABASE, f"[CUDA memcpy {_COPY_KINDS.get(kind, kind)}]", *figures)
            )
    if "CUPTI_ACTIVITY_KIND_MEMSET" in database.tables:
        figures = database.query(f"SELECT {totals}, TOTAL(bytes) FROM CUPTI_ACTIVITY_KIND_MEMSET").fetchone()
        found.activities.append(ActivityRow("copies", DATABASE, "[CUDA memset]", *figures))
    if "nameId" in database.columns(_CALLS):
        called = "(SELECT value FROM StringIds WHERE id = nameId)"
        sql = f"SELECT {called}, {totals} FROM {_calls(database)} GROUP BY nameId"
        for name, *figures in database.query(sql):
            # nsys's own reports drop the version, as in cudaMalloc_v3020.
            bare, _, version = str(name).rpartition("_v")
            versioned = version.isdigit() and len(version) > 3
            found.activities.append(
                ActivityRow("api_calls", DATABASE, bare if versioned else str(name), *figures)
            )
    if ranges:
        sql = f"SELECT name, COUNT(*), TOTAL(stop - start) FROM ({ranges}) WHERE stop IS NOT NULL GROUP BY 1"
        found.activities += [
            ActivityRow("nvtx_ranges", DATABASE, str(name), *row) for name, *row in database.query(sql)
        ]


def _kernels(database: Database, ranges: str | None, summary: bool) -> Table:
    columns = database.columns(_KERNELS)
    name = next((name for name in ("demangledName", "shortName") if name in columns), "name")
    shape = [part + axis for part in ("grid", "block") for axis in "XYZ"]
    resources = ("registersPerThread", "staticSharedMemory", "dynamicSharedMemory")
    described = database.column_or_null(_KERNELS, name, "deviceId", "globalPid", *shape, *resources)
    in_ranges = ranges is not None and _CALLS in database.tables and {"correlationId", "globalPid"} <= columns
    time = '"end" - start'
    source, stacks = _KERNELS, _stack_launches(database, ranges) if ranges and in_ranges else [()]
    described = f"of_process, of_thread, {described}" if in_ranges else f"NULL, NULL, {described}"
    if in_ranges:
        source += (
            f" LEFT JOIN temp.launches ON process = globalPid >> {_THREAD_BITS} AND call = correlationId"
        )
    if summary:
        figures = f"AVG({time}), COUNT(*), MIN({time}), MAX({time})"
        groups = f"{described}, {time} > 0"  # Keeps launches with no valid time out of the mean.
        sql = f"SELECT {figures}, {described} FROM {source} GROUP BY {groups} ORDER BY MIN(start)"
    else:
        sql = f"SELECT {time}, start, {described} FROM {source} ORDER BY start"
    values, codes, distinct = database.launches(sql, 4 if summary else 2)

    names = dict(
        database.query(f"SELECT id, value FROM StringIds WHERE id IN (SELECT {name} FROM {_KERNELS})")
    )
    devices = _devices(database)
    is_shared = len({row[3] for row in distinct}) > 1
    labels = []
    for of_process, of_thread, name_id, device, process, x, y, z, i, j, k, *_ in distinct:
        pid = ((process or 0) >> _THREAD_BITS) & _PID_MASK
        unnamed = str(device) if is_shared else None
        labels.append(
            Label(
                str(names.get(name_id, name_id)),
                (int(x), int(y), int(z)) if x else None,
                (int(i), int(j), int(k)) if i else None,
                devices.get((device, pid)) or devices.get((device, None), unnamed),
                _own_last(stacks[of_process or 0], stacks[of_thread or 0]),
                process=pid or None,
            )
        )
    table = Table(labels, codes, DATABASE)
    table.put("duration_ns", values[0], "end - start")
    if summary:
        table.put("calls", values[1], "launches counted")
        table.min_ns, table.max_ns = values[2:4]
    else:
        table.start_ns = values[1]
    registers, static, dynamic = np.array([row[-3:] for row in distinct], dtype=float).reshape(-1, 3).T
    table.put("registers_per_thread", registers[codes], resources[0])
    table.put("shared_memory_bytes", (static + dynamic)[codes], " + ".join(resources[1:]))
    return table


def _own_last(of_process: tuple[str, ...], of_thread: tuple[str, ...]) -> tuple[str, ...]:
    """Every range that is open in the process, with the launching thread's own innermost."""
    others = list(reversed(of_process))
    for name in of_thread:
        if name in others:
            others.remove(name)
    return (*reversed(others), *of_thread)


def _devices(database: Database) -> dict[tuple[Any, Any], str]:
    """Each GPU's name and number, by CUDA's device id and, where the export tells, the process.

    Ranks that each see one GPU all call it device 0, so the number is the machine's own.
    """
    columns = database.columns("TARGET_INFO_GPU")
    key = next((key for key in ("id", "deviceId") if key in columns), None)
    if key is None or "name" not in columns:
        return {}
    gpus = database.query(f"SELECT {key}, name FROM TARGET_INFO_GPU")
    names = {gpu: f"{name} ({gpu})" for gpu, name in gpus if name}
    devices: dict[tuple[Any, Any], str] = {(gpu, None): name for gpu, name in names.items()}
    if {"gpuId", "cudaId", "pid"} <= database.columns("TARGET_INFO_CUDA_DEVICE"):
        for gpu, cuda, pid in database.query("SELECT gpuId, cudaId, pid FROM TARGET_INFO_CUDA_DEVICE"):
            devices[cuda, pid] = names.get(gpu, "")
    return devices


def _stack_launches(database: Database, ranges: str) -> list[tuple[str, ...]]:
    """Fill `temp.launches` with the ranges open at each launch call, as indexes into the returned stacks.

    A range holds the calls of every thread of its process, since PyTorch launches a backward pass from
    other threads than the one that pushed it. Each process, and each thread that pushes ranges, gets a
    timeline of its stacks, in which SQL looks the calls up.
    """
    stacks: dict[tuple[str, ...], int] = {(): 0}
    valid = f"FROM ({ranges}) WHERE thread + start IS NOT NULL AND COALESCE(stop >= start, 1)"
    owned = f"""SELECT *, ~(thread >> {_THREAD_BITS}) AS owner {valid}
        UNION ALL SELECT *, thread {valid} AND pushed"""
    # At one instant ranges close before others open, and the longer of two opens first.
    events = database.query(
        f"""SELECT owner, start, 1, stop IS NOT NULL, -stop, id, name FROM ({owned}) UNION ALL
        SELECT owner, stop + 1, 0, 0, 0, id, '' FROM ({owned}) WHERE stop IS NOT NULL
        ORDER BY 1, 2, 3, 4, 5"""
    )

    def timelines() -> Iterator[tuple[int, int, int]]:
        for owner, changes in groupby(events, itemgetter(0)):
            active: dict[int, str] = {}
            for _, time, opens, _, _, key, name in changes:
                if opens:
                    active[key] = str(name)
                else:
                    active.pop(key, None)
                yield owner, time, stacks.setdefault(tuple(active.values()), len(stacks))

    database.query(
        "CREATE TEMP TABLE timelines(owner, since, stack, PRIMARY KEY(owner, since)) WITHOUT ROWID"
    )
    database.insert("INSERT OR REPLACE INTO temp.timelines VALUES (?, ?, ?)", timelines())
    stack = (
        "(SELECT stack FROM temp.timelines WHERE owner = {} AND since <= +start ORDER BY since DESC LIMIT 1)"
    )
    process = f"globalTid >> {_THREAD_BITS}"
    database.query(
        "CREATE TEMP TABLE launches(process INTEGER, call INTEGER, of_process, of_thread, "
        "PRIMARY KEY(process, call)) WITHOUT ROWID"
    )
    database.query(
        f"""INSERT OR IGNORE INTO temp.launches
        SELECT {process}, correlationId, {stack.format(f"~({process})")}, {stack.format("+globalTid")}
        FROM {_calls(database)} WHERE correlationId IN (SELECT correlationId FROM {_KERNELS})"""
    )
    return list(stacks)
