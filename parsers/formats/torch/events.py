"""A trace's events, decoded into arrays.

Its metadata can hold secrets, so only the fields named in the classes here are ever decoded.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

from profcollect.parsers.errors import ParseError
from profcollect.parsers.json_arrays import LargeArray
from profcollect.parsers.source import Source
from profcollect.parsers.table import Column, Shape

# The capitalised categories are those of traces written before 2022.
_KINDS = {
    **dict.fromkeys(("kernel", "Kernel"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copy"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "call"),
    **dict.fromkeys(("cpu_op", "Operator"), "operator"),
    "user_annotation": "range",
}


class _Args(msgspec.Struct, gc=False):
    correlation: Any = None
    device: Any = None
    stream: Any = None
    grid: tuple[Any, ...] | str | int | None = None  # Triton's operators have text here.
    block: tuple[Any, ...] | str | int | None = None
    registers: Any = msgspec.field(default=None, name="registers per thread")
    shared_memory: Any = msgspec.field(default=None, name="shared memory")
    bytes: Any = None
    hlo_op: Any = None


class _Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: _Args | None = None


class Gpu(msgspec.Struct):
    id: Any = None
    name: Any = None


class Job(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class Metadata(msgspec.Struct, rename="camel"):
    device_properties: list[Gpu] | None = None
    compute_properties: list[Gpu] | None = None
    distributed_info: Job | None = None


_NO_ARGS = _Args()


class Events(NamedTuple):
    """Events of one kind. Times are in microseconds."""

    what: Column
    """For each event, an index into `keys`."""
    start: Column
    length: Column
    correlation: Column
    keys: list[Any]

    def flags(self, of_keys: Iterable[bool]) -> Column:
        """Each event's flag, given one for each of `keys`."""
        each: Column = np.fromiter(of_keys, bool)[self.what]
        return each


class _Collector:
    """Collects the events of one kind as arrays. What many of them share is kept once, as a key."""

    def __init__(self) -> None:
        self._codes: defaultdict[Any, int] = defaultdict(count().__next__)
        self._pieces = [(np.zeros(0, np.int32), np.zeros(0), np.zeros(0), np.zeros(0))]

    def add(self, events: list[_Event], keys: list[Any], *, correlated: bool = False) -> None:
        what = np.fromiter(map(self._codes.__getitem__, keys), np.int32, len(keys))
        starts, lengths = np.array([e.ts for e in events], float), np.array([e.dur for e in events], float)
        ids = [(event.args or _NO_ARGS).correlation for event in events] if correlated else []
        self._pieces.append((what, starts, lengths, np.array(ids, float)))

    def columns(self) -> Events:
        what, start, length, correlation = map(np.concatenate, zip(*self._pieces, strict=True))
        return Events(what, start, length, correlation, list(self._codes))


class OnHost(NamedTuple):
    """The key of an operator, a range or an API call."""

    name: str
    pid: int | str | None
    tid: int | str | None
    grid: Shape | None = None
    block: Shape | None = None
    shared_memory: float | None = None

    @property
    def thread(self) -> tuple[str, str]:
        return str(self.pid), str(self.tid)  # Old traces give the same id as a number and as text.


def read_events(source: Source) -> tuple[dict[str, Events], Metadata]:
    """The events by kind: `kernel`, `copy`, `call`, `operator` and `range`."""
    array = LargeArray(source, "traceEvents", _Event)
    return _collect(array.pieces(), source.name), _metadata(array, source)


def _metadata(array: LargeArray[_Event], source: Source) -> Metadata:
    if source.truncated:
        raise array.truncated()
    if array.outside.lstrip().startswith(b"["):  # In 2020, a trace was the bare list.
        return Metadata()
    try:
        return msgspec.json.decode(array.outside, type=Metadata, strict=False)
    except msgspec.ValidationError as error:
        raise ParseError(f"{source.name}: the trace's metadata is wrong: {error}") from None
    except msgspec.DecodeError:
        raise ParseError(f"{source.name}: the JSON is damaged or truncated after its events") from None


def _collect(pieces: Iterator[list[_Event]], name: str) -> dict[str, Events]:
    kinds = {kind: _Collector() for kind in _KINDS.values()}
    for piece in pieces:
        by_category: defaultdict[str | None, list[_Event]] = defaultdict(list)
        for event in piece:
            if (
                event.dur is not None and event.ts is not None
            ):  # Flow arrows, labels and instants are no spans.
                by_category[event.cat].append(event)
        for category, events in by_category.items():
            kind = _KINDS.get(category or "")
            if category == "gpu_op":
                raise ParseError(f"{name}: a trace by Intel's unitrace, which is not read yet")
            if kind:
                kinds[kind].add(events, _keys(kind, events), correlated=kind in ("kernel", "call"))
            elif category is None and any(event.args and event.args.hlo_op for event in events):
                raise ParseError(f"{name}: a trace by JAX or XLA, which is not read yet")
    return {kind: events.columns() for kind, events in kinds.items()}


def _keys(kind: str, events: list[_Event]) -> list[tuple[Any, ...]]:
    if kind in ("operator", "range"):
        return [(e.name or "", e.pid, e.tid) for e in events]
    pairs = [(event, event.args or _NO_ARGS) for event in events]
    if kind == "copy":
        return [(e.name or "", a.bytes) for e, a in pairs]
    if kind == "call":  # On AMD, it describes the launch.
        return [(e.name or "", e.pid, e.tid, a.grid, a.block, a.shared_memory) for e, a in pairs]
    return [(e.name, a.grid, a.block, a.shared_memory, a.registers, a.device, a.stream) for e, a in pairs]
