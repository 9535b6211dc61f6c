"""A trace's kernels as a table, each with the call, the operator and the ranges that launched it."""

import math
import re
from collections import defaultdict
from typing import Any

import numpy as np

from profcollect.parsers.errors import ParseError, ProfilerError
from profcollect.parsers.formats.torch.events import Events, Gpu, Job, Metadata, OnHost, read_events
from profcollect.parsers.formats.torch.operators import operators_of, ranges_of
from profcollect.parsers.json_stream import WRONG_STRUCTURE
from profcollect.parsers.model import KERNEL_LAUNCH_CALL
from profcollect.parsers.names import clean_name, process_id
from profcollect.parsers.source import Source
from profcollect.parsers.table import ActivityKind, ActivityRow, Column, Contents, Label, Shape, Table

_LAYOUT = "kineto"
_CAPTURE = re.compile(r"(cu|cuda|hip)StreamBeginCapture")
_HIP_LAUNCH = re.compile(r"hip(Ext)?(Module)?LaunchKernel")
_COUNTS_WORK_ITEMS = "hipExtModuleLaunchKernel"


def read(source: Source) -> Contents:
    found = Contents(source.name, source.path)
    try:
        events, metadata = read_events(source)
        _add_launches(found, events, metadata)
        _add_activities(found, events)
    except WRONG_STRUCTURE:
        raise ParseError(f"{source.name}: an event has a field that is not as PyTorch writes it") from None
    return found


def _add_activities(found: Contents, events: dict[str, Events]) -> None:
    kinds: dict[str, ActivityKind] = {"copy": "copies", "call": "api_calls", "range": "nvtx_ranges"}
    for kind, listed_as in kinds.items():
        columns = events[kind]
        calls, times = np.bincount(columns.what), np.bincount(columns.what, np.rint(columns.length * 1000))
        totals: defaultdict[str, Column] = defaultdict(lambda: np.zeros(3))
        for key, number, time in zip(columns.keys, calls.tolist(), times.tolist(), strict=True):
            size = key[1] if kind == "copy" and key[1] is not None else math.nan
            totals[key[0]] += (number, time, number * float(size))
        found.activities += [ActivityRow(listed_as, _LAYOUT, name, *each) for name, each in totals.items()]


def _add_launches(found: Contents, events: dict[str, Events], metadata: Metadata) -> None:
    kernels, calls = events["kernel"], events["call"]
    if not len(kernels.what):
        if not any(len(columns.what) for columns in events.values()):
            raise ParseError(f"{found.name}: a Chrome trace, but not one by PyTorch's profiler")
        raise ProfilerError(
            f"{found.name}: the trace has CPU activity only. If the program used a GPU, "
            "add ProfilerActivity.CUDA to the profiler's activities",
            "no_kernels",
        )
    call_rows = _rows_with(calls.correlation, kernels.correlation)
    operators = events["operator"]
    stack_of, stacks = ranges_of(calls, operators, events["range"])
    of_calls = (calls.what, operators_of(calls, operators), stack_of)
    # -1, for a kernel with no call, picks the value appended to each array.
    parts = [kernels.what, *(np.append(of_call, -1)[call_rows] for of_call in of_calls)]
    combined = np.zeros(len(kernels.what), np.int64)
    for part in parts:
        _, firsts, combined = np.unique(combined * (part.max() + 2) + part + 1, True, True)

    job = metadata.distributed_info or Job()
    gpus = metadata.device_properties or metadata.compute_properties or []
    labels, resources = [], []
    for kernel, call, operator, stack in zip(*(part[firsts].tolist() for part in parts), strict=True):
        name, grid, block, shared_memory, registers, device, stream = kernels.keys[kernel]
        made_by = OnHost(*calls.keys[call]) if call >= 0 else OnHost("", None, None)
        grid, block = _shape(grid or made_by.grid), _shape(block or made_by.block)
        if made_by.name == _COUNTS_WORK_ITEMS and grid:
            grid = block and _shape([-(-items // size) for items, size in zip(grid, block, strict=True)])
        labels.append(
            Label(
                clean_name(name) or "unnamed",
                grid,
                block,
                _device(device, gpus),
                stacks[stack] if stack >= 0 else (),
                process_id(str(made_by.pid)),
                job.rank,
                operators.keys[operator][0] if operator >= 0 else None,
            )
        )
        resources.append(
            (registers, made_by.shared_memory if shared_memory is None else shared_memory, stream)
        )
    table = Table(labels, combined, _LAYOUT, file=found.name, start_ns=np.rint(kernels.start * 1000))
    registers, shared_memory, table.stream = np.array(resources, float)[combined].T
    table.put("duration_ns", np.where(kernels.length < 0, np.nan, np.rint(kernels.length * 1000)), "dur")
    table.mark_estimate("duration_ns", kernels.length == 0, "the trace rounds times to whole microseconds")
    table.put("registers_per_thread", registers, "registers per thread")
    table.put("shared_memory_bytes", shared_memory, "shared memory")
    found.tables.append(table.sorted_by(kernels.start))
    found.world_size = job.world_size
    _check_for_lost_kernels(found, calls, kernels)


def _rows_with(ids: Column, wanted: Column) -> Column:
    """For each wanted id, the first row that has it, or -1."""
    order = np.argsort(ids, kind="stable")
    places = np.searchsorted(ids[order], wanted)
    return np.where(np.append(ids[order], np.nan)[places] == wanted, np.append(order, -1)[places], -1)


def _check_for_lost_kernels(found: Contents, calls: Events, kernels: Events) -> None:
    names = [key[0] for key in calls.keys]
    if not names or any(map(_CAPTURE.match, names)):  # A call that a graph captures launches nothing.
        return
    launches = calls.flags(bool(KERNEL_LAUNCH_CALL.match(name) or _HIP_LAUNCH.match(name)) for name in names)
    lost = launches & ~np.isin(calls.correlation, kernels.correlation)
    # Kernels that were still queued when recording ended are merely outside the trace.
    recorded = calls.start[launches & ~lost]
    late = calls.start > recorded.max(initial=-np.inf)
    ended = np.nanmax(kernels.start + kernels.length)
    if number := np.count_nonzero(lost & (~late | (calls.start > ended))):
        found.lacks_launches(
            f"{number:,} launch calls have no kernel in the trace. The profiler stops when its buffers "
            "reach 128 MB, so profile fewer steps"
        )


def _shape(sizes: Any) -> Shape | None:
    known = [int(size) for size in sizes or () if int(size) > 0]
    return (known[0], known[1], known[2]) if len(known) == len(sizes or ()) == 3 else None


def _device(number: Any, gpus: list[Gpu]) -> str | None:
    """AMD's device numbers need not be among the listed ids. Then the name holds if all GPUs share it."""
    names = {gpu.name for gpu in gpus if gpu.id == number} or {gpu.name for gpu in gpus}
    name = names.pop() if len(names) == 1 else None
    return None if number is None else f"{name} ({int(number)})" if name else str(int(number))
