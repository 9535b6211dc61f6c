"""rocprofv3's rocpd database, through its views. It also stores the environment, which is never read."""

import json

import numpy as np

from profcollect.parsers.catalogue import kind_of
from profcollect.parsers.formats.database import Database
from profcollect.parsers.formats.rocprof.dispatches import Agent, blocks, describe_devices, require_kernels
from profcollect.parsers.names import clean_name
from profcollect.parsers.table import DATABASE, ActivityKind, ActivityRow, Contents, Label, Table

_TIME = '("end" - start)'
# `combine.Reduction` in SQL, so that a summary never holds all the launches in memory.
_REDUCED = {
    "count": "AVG({0})",
    "ratio": f"COALESCE(SUM({{0}} * 1.0 * {_TIME}) / SUM({_TIME}), AVG({{0}}))",
    "resource": "MAX({0})",
}


def claims(database: Database) -> bool:
    return {"rocpd_kernel_dispatch", "kernels"} <= database.tables


def read(database: Database, found: Contents, summary: bool) -> None:
    counters = _gather_counters(database)
    shape = [f"{part}_{axis}" for part in ("grid", "workgroup") for axis in "xyz"]
    described = database.column_or_null(
        "kernels", "name", "agent_abs_index", *shape, "vgpr_count", "lds_size"
    )
    described = f"{'NULL' if summary else 'pid'}, {described}"
    source = f"kernels LEFT JOIN temp.counted USING ({_launch_key(database)})" if counters else "kernels"
    if summary:
        figures = [f"AVG({_TIME})", "COUNT(*)", f"MIN({_TIME})", f"MAX({_TIME})"]
        figures += [_REDUCED[kind_of(name)].format(column) for column, name in counters.items()]
        # Launches with other counters stay apart, so that a ratio's two sides cover the same launches,
        # and so do those with no valid time.
        groups = ", ".join([described, f"{_TIME} > 0", *(f"{column} IS NULL" for column in counters)])
        order = f"GROUP BY {groups} ORDER BY MIN((pid << 40) + dispatch_id)"
    else:
        # Counting runs kernels one at a time, so only their queues then tell whether they could overlap.
        queue = f"(pid << 20) + {database.column_or_null('kernels', 'queue_id')}"
        figures = [_TIME, "dispatch_id", "start", queue, *counters]
        order = "ORDER BY pid, dispatch_id"
    sql = f"SELECT {', '.join(figures)}, {described} FROM {source} {order}"
    values, codes, distinct = database.launches(sql, len(figures))
    labels = []
    for pid, name, agent, *sizes, _, _ in distinct:
        x, y, z, i, j, k = (int(size or 1) for size in sizes)
        grid, process = blocks((x, y, z), (i, j, k)), pid and int(pid)
        labels.append(Label(clean_name(str(name)), grid, (i, j, k), str(agent), process=process))
    table = Table(labels, codes, DATABASE)
    table.put("duration_ns", values[0], "end - start")
    registers, shared = np.array([row[-2:] for row in distinct], dtype=float).reshape(-1, 2).T
    table.put("registers_per_thread", registers[codes], "vgpr_count")
    table.put("shared_memory_bytes", shared[codes], "lds_size")
    if summary:
        table.put("calls", values[1], "launches counted")
        table.min_ns, table.max_ns = values[2:4]
    elif counters:
        table.dispatch, table.counted_at_ns, table.stream = values[1:4]
    else:
        table.dispatch, table.start_ns, table.stream = values[1:4]
    table.raw = dict(zip(counters.values(), values[len(figures) - len(counters) :], strict=True))
    describe_devices(table, _agents(database))
    found.add(table)
    _read_activities(database, found)
    require_kernels(found)


def _launch_key(database: Database) -> str:
    """Process ids repeat where the databases of several hosts were merged."""
    merged = "guid" in database.columns("kernels") & database.columns("counters_collection")
    return "guid, pid, dispatch_id" if merged else "pid, dispatch_id"


def _gather_counters(database: Database) -> dict[str, str]:
    """Fill `temp.counted` with a row per launch, and return each of its columns with its counter."""
    if not {"counters_collection", "rocpd_pmc_event"} <= database.tables:
        return {}
    key = _launch_key(database)
    database.query(f"CREATE TEMP TABLE counts AS SELECT {key}, counter_name, value FROM counters_collection")
    names = [name for (name,) in database.query("SELECT DISTINCT counter_name FROM temp.counts ORDER BY 1")]
    counters = {f"counter_{at}": str(name) for at, name in enumerate(names)}
    if counters:
        over_dimensions = ["SUM" if kind_of(name) == "count" else "AVG" for name in counters.values()]
        columns = ", ".join(
            f"{reduce}(CASE counter_name WHEN ? THEN value END) AS {column}"
            for reduce, column in zip(over_dimensions, counters, strict=True)
        )
        sql = f"CREATE TEMP TABLE counted AS SELECT {key}, {columns} FROM temp.counts GROUP BY {key}"
        database.query(sql, names)
        database.query(f"CREATE INDEX temp.by_launch ON counted({key})")
    return counters


def _agents(database: Database) -> dict[str, Agent]:
    if "rocpd_info_agent" not in database.tables:
        return {}
    agents = {}
    columns = database.column_or_null("rocpd_info_agent", "absolute_index", "name", "product_name", "extdata")
    for index, name, product, extra in database.query(
        f"SELECT {columns} FROM rocpd_info_agent WHERE type = 'GPU'"
    ):
        agents[str(index)] = Agent.of(json.loads(extra or "{}") | {"name": name, "product_name": product})
    return agents


def _read_activities(database: Database, found: Contents) -> None:
    if "memory_copies" in database.tables:
        sql = "SELECT name, COUNT(*), TOTAL(duration), TOTAL(size) FROM memory_copies GROUP BY 1"
        found.activities += [
            ActivityRow("copies", DATABASE, str(name), *row) for name, *row in database.query(sql)
        ]
    if "regions" in database.tables:
        # A ROCTx range is named after its API call, with the user's text in its extra data.
        text = "json_extract(extdata, '$.message')"
        text = f"CASE WHEN category LIKE 'MARKER%' AND json_valid(extdata) THEN {text} END"
        name = f"COALESCE({text}, name)" if "extdata" in database.columns("regions") else "name"
        sql = f"SELECT category LIKE 'MARKER%', {name}, COUNT(*), TOTAL(duration) FROM regions GROUP BY 1, 2"
        for marker, name, *row in database.query(sql):
            kind: ActivityKind = "nvtx_ranges" if marker else "api_calls"
            found.activities.append(ActivityRow(kind, DATABASE, str(name), *row))
