"""rocprofv3's JSON, which is one line of any size. Its records are kept as columns as they are read."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from profcollect.parsers.catalogue import kind_of
from profcollect.parsers.formats.rocprof.dispatches import (
    Agent,
    blocks,
    describe_devices,
    put_start_times,
    require_kernels,
)
from profcollect.parsers.formats.traces import put_streams
from profcollect.parsers.json_stream import TRUNCATED, WRONG_STRUCTURE, JsonStream, TruncatedError
from profcollect.parsers.names import clean_name, process_id
from profcollect.parsers.source import Source
from profcollect.parsers.table import DATABASE, ActivityKind, ActivityRow, Contents, Label, Table

START = re.compile(r'\s*\{\s*"rocprofiler-sdk-tool"\s*:')
_GPU = 2  # An agent's type.
_RANGE_CALL = re.compile(r"roctx(?:Mark|RangePush|RangeStart|ThreadRange|ProcessRange)A")
_Json = Mapping[str, Any]


def read(source: Source) -> Contents:
    found, stream, processes = Contents(source.name, source.path), JsonStream(source), []
    try:
        try:
            while stream.peek():
                for key in stream.members():
                    if key != "rocprofiler-sdk-tool":
                        stream.skip()
                        continue
                    for _ in stream.elements():
                        processes.append(_Process())
                        processes[-1].read(stream)
        except TruncatedError:
            found.lacks_launches(TRUNCATED)
        for process in processes:
            process.add_to(found)
    except KeyError as error:
        raise stream.error(f"a record up to here lacks {str(error)[:40]}, which rocprofv3 writes") from None
    except WRONG_STRUCTURE:
        raise stream.error("a record up to here is not as rocprofv3 writes it") from None
    if found.incomplete and not found.tables:
        raise stream.error("the JSON is truncated before its first kernel")
    require_kernels(found)
    return found


class _Launches:
    def __init__(self) -> None:
        self.distinct: dict[tuple[Any, ...], int] = {}
        """What launches share: the ids of kernel, agent and queue, the LDS, the grid and the workgroup."""
        self.codes = array("i")
        self.dispatches, self.starts, self.durations = array("d"), array("d"), array("d")
        self.counters: dict[int, tuple[array[int], array[float], array[int]]] = {}
        """By a counter's id: the launches that have it, its sum over its dimensions, and their number."""

    def add(self, record: _Json) -> None:
        info = record["dispatch_info"]
        shared = (
            info["kernel_id"],
            info["agent_id"]["handle"],
            info.get("queue_id", {}).get("handle"),
            info.get("group_segment_size"),
            *(int(info[part][axis]) for part in ("grid_size", "workgroup_size") for axis in "xyz"),
        )
        self.codes.append(self.distinct.setdefault(shared, len(self.distinct)))
        self.dispatches.append(info.get("dispatch_id", len(self.codes)))
        # ROCm 6.2 does not time the launches that it counts.
        self.starts.append(record.get("start_timestamp", math.nan))
        self.durations.append(record.get("end_timestamp", math.nan) - record.get("start_timestamp", math.nan))

    def add_counted(self, record: _Json) -> None:
        dimensions = defaultdict(list)
        for count in record["records"]:
            dimensions[count["counter_id"]["handle"]].append(count["value"])
        for counter, values in dimensions.items():
            rows, sums, sizes = self.counters.setdefault(counter, (array("i"), array("d"), array("i")))
            rows.append(len(self.codes))
            sums.append(sum(values))
            sizes.append(len(values))
        self.add(record["dispatch_data"])


class _Process:
    """One entry of the file. Its parts can come in any order, so ids are looked up at the end."""

    def __init__(self) -> None:
        self.pid: int | None = None
        self.traced, self.counted = _Launches(), _Launches()
        self.agents: dict[int, tuple[str, Agent]] = {}
        self.kernels: dict[int, tuple[str, Any]] = {}
        self.counters: dict[int, str] = {}
        self.operations: list[list[str]] = []
        self.messages: dict[int, str] = {}
        self.totals: defaultdict[tuple[str, int, int, int | None], list[float]] = defaultdict(
            lambda: [0.0] * 3
        )
        """Calls, time and bytes by the list, the kind, the operation, and a ROCTx range's own id."""

    def read(self, stream: JsonStream, within: str = "") -> None:
        for key in stream.members():
            if not within and key in ("strings", "buffer_records", "callback_records"):
                self.read(stream, f"{key}.")
            elif key == "metadata" and stream.peek() == "{":
                self.pid = process_id(str(stream.value().get("pid")))
            elif stream.peek() == "[":
                for record in stream.values():
                    self.take(within + key, record)
            else:
                stream.skip()

    def take(self, part: str, record: Any) -> None:
        if part == "buffer_records.kernel_dispatch":
            self.traced.add(record)
        elif part == "callback_records.counter_collection":
            self.counted.add_counted(record)
        elif part.startswith("buffer_records.") and part.endswith(("_api", ".memory_copy")):
            own = record["correlation_id"]["internal"] if part.endswith("marker_api") else None
            total = self.totals[part, record["kind"], record["operation"], own]
            total[0] += 1
            total[1] += record["end_timestamp"] - record["start_timestamp"]
            total[2] += record.get("bytes", math.nan)
        elif part == "kernel_symbols":
            name = record.get("formatted_kernel_name") or record["kernel_name"]
            self.kernels[record["kernel_id"]] = clean_name(name), record.get("arch_vgpr_count")
        elif part == "agents" and record.get("type", _GPU) == _GPU:
            number = record.get("logical_node_id", record.get("node_id", len(self.agents)))
            self.agents[record["id"]["handle"]] = str(number), Agent.of(record)
        elif part == "counters":
            self.counters[record["id"]["handle"]] = str(record["name"])
        elif part == "strings.buffer_records":
            self.operations.append(record["operations"])
        elif part == "strings.marker_api":
            self.messages[record["key"]] = record["value"]

    def add_to(self, found: Contents) -> None:
        for launches in (self.traced, self.counted):
            if launches.codes:
                found.add(self.table(found, launches))
        named: defaultdict[tuple[ActivityKind, str], list[list[float]]] = defaultdict(list)
        for (part, domain, operation, own), total in self.totals.items():
            name = str(self.operations[domain][operation])
            if own is not None and _RANGE_CALL.fullmatch(name):
                named["nvtx_ranges", str(self.messages.get(own, name))].append(total)
            else:
                named["copies" if part.endswith("copy") else "api_calls", name].append(total)
        for (kind, name), totals in named.items():
            found.activities.append(ActivityRow(kind, DATABASE, name, *np.sum(totals, axis=0).tolist()))

    def table(self, found: Contents, launches: _Launches) -> Table:
        labels, resources = [], []
        for kernel, agent, _, lds, x, y, z, i, j, k in launches.distinct:
            name, registers = self.kernels.get(kernel, (f"kernel {kernel}", None))
            device = self.agents[agent][0] if agent in self.agents else str(agent)
            labels.append(Label(name, blocks((x, y, z), (i, j, k)), (i, j, k), device, process=self.pid))
            resources.append((registers, lds))
        if unnamed := {kernel for kernel, *_ in launches.distinct} - self.kernels.keys():
            found.warn(f"{len(unnamed)} kernels are not in kernel_symbols, and are named by their ids")
        table = Table(labels, np.asarray(launches.codes), DATABASE)
        table.put("duration_ns", np.asarray(launches.durations), "end_timestamp - start_timestamp")
        registers, shared = np.array(resources, dtype=float).T
        table.put("registers_per_thread", registers[table.codes], "arch_vgpr_count")
        table.put("shared_memory_bytes", shared[table.codes], "group_segment_size")
        table.dispatch = dispatches = np.asarray(launches.dispatches)
        put_streams(table, [(agent, queue) for _, agent, queue, *_ in launches.distinct], table.codes)
        put_start_times(found, table, np.asarray(launches.starts), launches is self.counted, False)
        for counter, (rows, sums, sizes) in launches.counters.items():
            name = self.counters.get(counter, f"counter {counter}")
            column = table.raw.setdefault(name, np.full(len(table), np.nan))
            column[np.asarray(rows)] = np.asarray(sums) / (
                1 if kind_of(name) == "count" else np.asarray(sizes)
            )
        describe_devices(table, dict(self.agents.values()))
        return table.sorted_by(dispatches)
