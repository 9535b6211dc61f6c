"""WGSL compute shaders on WebGPU, through wgpu, timed with timestamp queries.

WGSL has no preprocessor and no kernel parameters, so the second half of this file edits the source itself,
and reads from it which bindings an entry point uses.
"""

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray
from wgpu.backends.wgpu_native import extras

from profcollect.kernels.runtime import (
    PCI_VENDORS,
    Element,
    KernelError,
    Launch,
    Program,
    Stamps,
    Unsupported,
    buffer_fault,
    dynamic_shared_bytes,
)

_TIMESTAMPS = "timestamp-query"
_PREFERENCE = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_SET_SIZE, _TICK_BYTES = 2048, 8  # a query set holds at most 4096 timestamps
_FLUSH_BYTES = 2**28  # WebGPU does not tell the cache's size
_WORD_BYTES = 4
_USAGE = wgpu.BufferUsage

_TYPES = {
    "float16": "f16", "float32": "f32", "float64": "f64", "complex64": "vec2<f32>",
    "int32": "i32", "uint32": "u32", "int64": "i64", "uint64": "u64",
}  # fmt: skip
_SIZE_CHECK = "/* profcollect: threads */"

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"\b[^\W\d]\w*")
_ATTRIBUTES = r"((?:@\w+\s*(?:\([^@;{}]*?\)\s*)?)*)"
_FUNCTION = re.compile(rf"{_ATTRIBUTES}\bfn\s+(\w+)")
_VARIABLE = re.compile(rf"{_ATTRIBUTES}\bvar\s*<\s*(storage|uniform)\b([^>]*)>\s*(\w+)\s*:\s*([^;]+);")
_ALIAS = re.compile(r"\balias\s+(\w+)\s*=\s*([^;]+);")
_WRAPPER = re.compile(rf"\bstruct\s+(\w+)\s*\{{\s*{_ATTRIBUTES}\w+\s*:\s*([^:}}]+)\}}")
_SCALARS = {short: dtype for dtype, short in _TYPES.items() if "<" not in short}
_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}


class Binding(NamedTuple):
    name: str
    kind: str
    """WebGPU's name for it: uniform, storage or read-only-storage."""
    dtype: str | None
    """Its dtype, if it is a single number."""
    element: Element | None
    """Its element type, if all its numbers have the same type."""


@cache
def _adapters() -> dict[str, Any]:
    """Adapters by selector, best first. wgpu's OpenGL fallback is left out, since shaders differ there."""
    extras.set_instance_extras(backends=["Primary"])
    adapters = sorted(
        wgpu.gpu.enumerate_adapters_sync(), key=lambda one: _PREFERENCE.get(one.info["adapter_type"], 2)
    )
    found: dict[str, Any] = {}
    for adapter in adapters:
        if not adapter.info["backend_type"].startswith("OpenGL"):
            found.setdefault(f"{adapter.info['device']}|{adapter.info['backend_type']}", adapter)
    return found


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Turn wgpu's errors into ours, with `what` as the headline."""
    try:
        yield
    except wgpu.GPUOutOfMemoryError:
        raise Unsupported("the device has too little free memory") from None
    except wgpu.GPUError as error:
        # Its first lines say only that some call was invalid.
        detail = re.sub(r"^.*?Caused by:\s+In \w+[^\n]*\s*", "", str(error), flags=re.DOTALL)
        raise KernelError(f"{what}:\n{detail}") from None


class WebGPU:
    PROBE = """
        @group(0) @binding(0) var<storage, read_write> out: array<i32>;
        @compute @workgroup_size(THREADS_X)
        fn probe(@builtin(local_invocation_index) i: u32) { out[i] = i32(i) + 1; }
    """
    times_include_latency = False
    timers_slow_the_host = True
    cache_bytes = 0

    def __init__(self, selector: str) -> None:
        if selector not in (adapters := _adapters()):
            raise KernelError(
                f"the WebGPU adapter {selector} is gone; found: {', '.join(adapters) or 'none'}"
            )
        self._adapter = adapters[selector]
        if _TIMESTAMPS not in self._adapter.features:
            raise KernelError(f"it lacks {_TIMESTAMPS}, so it cannot time a kernel")
        self._buffers: dict[str, Any] = {}
        self._first_tick: int | None = None

    @staticmethod
    def devices() -> list[dict[str, Any]]:
        found = []
        for selector, adapter in _adapters().items():
            info = adapter.info
            is_cpu = info["adapter_type"] == "CPU"
            found.append(
                {
                    "name": info["device"],
                    "kind": "cpu" if is_cpu else "gpu",
                    "vendor": "none" if is_cpu else PCI_VENDORS.get(info["vendor_id"], "none"),
                    "driver": f"{info['backend_type']}, {info['vendor']} {info['description']}".strip(" ,"),
                    "selector": selector,
                }
            )
        return found

    def features(self) -> set[str]:
        own = set(self._adapter.features)
        return own | {"subgroups"} if "subgroup" in own else own

    def release(self) -> None:
        for buffer in self._buffers.values():
            buffer.destroy()

    def compile(self, program: Program) -> None:
        if program.options:
            raise KernelError("WebGPU's compiler takes no `options`")
        if any(map(dynamic_shared_bytes, program.launches)):
            raise KernelError("WGSL has no dynamic shared memory; size workgroup arrays with `defines`")
        own = self._adapter.features
        wanted = {
            "subgroup" if name == "subgroups" and name not in own else name for name in program.features
        }
        with _explained("the device cannot be opened"):
            # Naming no limits gives the adapter's own, not the standard's low defaults.
            self._device = self._adapter.request_device_sync(required_features=[*wanted | {_TIMESTAMPS}])
        self._program = program
        self._pipelines: dict[tuple[str, tuple[int, ...]], tuple[Any, Any, dict[int, Binding]]] = {}
        for launch in program.launches:
            self._check_limits(launch)
            if (key := (launch["name"], tuple(launch["threads"]))) not in self._pipelines:
                self._pipelines[key] = self._pipeline(*key)
            for index, binding in self._pipelines[key][2].items():
                element = binding.element if index < len(launch["args"]) else None
                if element and (fault := buffer_fault(program, launch, index, element)):
                    raise fault

    def _check_limits(self, launch: Launch) -> None:
        limits, threads = self._device.limits, launch["threads"]
        if (count := math.prod(threads)) > (limit := limits["max-compute-invocations-per-workgroup"]):
            raise Unsupported(f"{count} threads per block, and the device allows {limit}")
        allowed = [limits[f"max-compute-workgroup-size-{axis}"] for axis in "xyz"]
        if any(size > most for size, most in zip(threads, allowed, strict=True)):
            raise Unsupported(f"threads is {threads}, and the device allows {allowed}")
        if max(launch["blocks"]) > (limit := limits["max-compute-workgroups-per-dimension"]):
            raise Unsupported(f"blocks is {launch['blocks']}, and the device allows {limit} along each axis")

    def _pipeline(self, entry: str, threads: tuple[int, ...]) -> tuple[Any, Any, dict[int, Binding]]:
        device, source = self._device, expand(self._program.source, self._program.defines, threads)
        with _explained("the kernel does not compile"):
            try:
                module = device.create_shader_module(code=source + size_check(source, entry, threads))
            except wgpu.GPUValidationError as error:
                if _SIZE_CHECK not in str(error):
                    raise
                raise KernelError(
                    f"the @workgroup_size of {entry} is not the constant {list(threads)} "
                    "that `threads` gives; write @workgroup_size(THREADS_X, THREADS_Y, THREADS_Z)"
                ) from None
            bindings = used_bindings(source, entry)
            layout = device.create_bind_group_layout(
                entries=[
                    {"binding": index, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": one.kind}}
                    for index, one in bindings.items()
                ]
            )
            pipeline = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": entry},
            )
        return pipeline, layout, bindings

    def write(self, name: str, array: NDArray[Any]) -> None:
        limits = self._device.limits
        if array.nbytes > (
            limit := min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
        ):
            raise Unsupported(f"buffer {name} has {array.nbytes:,} bytes, and the device allows {limit:,}")
        data = array.reshape(-1).view(np.uint8)
        if spare := -data.size % _WORD_BYTES:
            data = np.pad(data, (0, spare))
        with _explained(f"buffer {name} cannot be written"):
            if name not in self._buffers:
                usage = _USAGE.STORAGE | _USAGE.UNIFORM | _USAGE.COPY_SRC | _USAGE.COPY_DST
                self._buffers[name] = self._device.create_buffer(size=data.size, usage=usage)
            self._device.queue.write_buffer(self._buffers[name], 0, data)
            self._finish(self._buffers[name])

    def _finish(self, buffer: Any) -> None:
        """Force the queue to do its deferred work now, so that none of it falls into a timed launch."""
        self._device.queue.read_buffer(buffer, 0, _WORD_BYTES)

    def read(self, name: str, into: NDArray[Any]) -> None:
        with _explained(f"buffer {name} cannot be read"):
            data = self._device.queue.read_buffer(self._buffers[name])
        into[...] = np.frombuffer(data, into.dtype, into.size).reshape(into.shape)

    def flush_cache(self) -> None:
        with _explained("the cache cannot be flushed"):
            encoder = self._device.create_command_encoder()
            encoder.clear_buffer(self._scratch)
            self._device.queue.submit([encoder.finish()])
            self._finish(self._scratch)

    def launch(self, *, held: bool = False, bare: bool = False) -> Stamps:
        with _explained("the launch failed"):
            steps, queue = list(zip(self._steps, self._timestamp_writes, strict=True)), self._device.queue
            began = time.perf_counter_ns()
            encoder = self._device.create_command_encoder()
            for (pipeline, group, blocks), writes in steps:
                dispatch = encoder.begin_compute_pass(timestamp_writes=None if bare else writes)
                dispatch.set_pipeline(pipeline)
                dispatch.set_bind_group(0, group)
                dispatch.dispatch_workgroups(*blocks)
                dispatch.end()
            queue.submit([encoder.finish()])
            queued = time.perf_counter_ns()
            queue.on_submitted_work_done_sync()
            finished = time.perf_counter_ns()
            if bare:
                return Stamps(began, queued, finished, [])
            ticks = self._read_ticks()
        # Counted from the first, since a float cannot hold a large count to the nanosecond.
        first = self._first_tick = ticks[0] if self._first_tick is None else self._first_tick
        stamps = [(tick - first) * self._tick_ns for tick in ticks]
        return Stamps(began, queued, finished, list(zip(stamps[::2], stamps[1::2], strict=True)))

    def _read_ticks(self) -> list[int]:
        query_sets, resolved, readable = self._queries
        encoder = self._device.create_command_encoder()
        for index, queries in enumerate(query_sets):
            encoder.resolve_query_set(queries, 0, queries.count, resolved, index * _SET_SIZE * _TICK_BYTES)
        encoder.copy_buffer_to_buffer(resolved, 0, readable, 0, resolved.size)
        self._device.queue.submit([encoder.finish()])
        readable.map_sync(wgpu.MapMode.READ)
        ticks: list[int] = np.frombuffer(readable.read_mapped(), np.uint64).tolist()
        readable.unmap()
        return ticks

    @cached_property
    def _tick_ns(self) -> float:
        """Unlike a browser, wgpu gives the device's own ticks: 10 ns on AMD, over 50 on Intel."""
        try:
            from wgpu.backends.wgpu_native._ffi import lib

            return float(lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal))
        except (ImportError, AttributeError):
            raise KernelError("this version of wgpu does not tell how long a timestamp's tick is") from None

    @cached_property
    def _scratch(self) -> Any:
        size = min(_FLUSH_BYTES, self._device.limits["max-buffer-size"] // _WORD_BYTES * _WORD_BYTES)
        return self._device.create_buffer(size=size, usage=_USAGE.COPY_SRC | _USAGE.COPY_DST)

    @cached_property
    def _queries(self) -> tuple[list[Any], Any, Any]:
        device, count = self._device, 2 * len(self._program.launches)
        sizes = (min(count - start, _SET_SIZE) for start in range(0, count, _SET_SIZE))
        return (
            [device.create_query_set(type=wgpu.QueryType.timestamp, count=size) for size in sizes],
            device.create_buffer(size=_TICK_BYTES * count, usage=_USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC),
            device.create_buffer(size=_TICK_BYTES * count, usage=_USAGE.MAP_READ | _USAGE.COPY_DST),
        )

    @cached_property
    def _timestamp_writes(self) -> list[dict[str, Any]]:
        return [
            {"query_set": queries, "beginning_of_pass_write_index": at, "end_of_pass_write_index": at + 1}
            for queries in self._queries[0]
            for at in range(0, queries.count, 2)
        ]

    @cached_property
    def _steps(self) -> list[tuple[Any, Any, list[int]]]:
        steps = []
        for launch in self._program.launches:
            pipeline, layout, bindings = self._pipelines[launch["name"], tuple(launch["threads"])]
            entries = [
                {"binding": index, "resource": {"buffer": self._argument(launch, index, binding)}}
                for index, binding in bindings.items()
            ]
            steps.append(
                (pipeline, self._device.create_bind_group(layout=layout, entries=entries), launch["blocks"])
            )
        return steps

    def _argument(self, launch: Launch, index: int, binding: Binding) -> Any:
        where = f"{binding.name}, at @binding({index}) of {launch['name']},"
        if index >= len(launch["args"]):
            raise KernelError(f"{where} gets nothing: `args` gives {len(launch['args'])}, counted from 0")
        argument = launch["args"][index]
        if "buffer" in argument:
            return self._buffers[argument["buffer"]]
        if binding.dtype is None:
            raise KernelError(f"{where} is given a number, and is not declared as one")
        value, dtype = argument["value"], np.dtype(binding.dtype)
        if dtype.kind != "f" and not (
            value == int(value) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        ):
            raise KernelError(f"{where} is {_TYPES[binding.dtype]}, which cannot hold {value}")
        data = np.array(value, dtype).tobytes().ljust(16, b"\0")
        return self._device.create_buffer_with_data(data=data, usage=_USAGE.UNIFORM | _USAGE.STORAGE)


def expand(source: str, defines: Mapping[str, str], threads: Sequence[int]) -> str:
    """Whole words replaced as #define would, and comments dropped. Line numbers are kept."""
    words = {f"THREADS_{axis}": str(size) for axis, size in zip("XYZ", threads, strict=True)}
    for name, value in defines.items():
        words[name] = f"({value})" if re.match(r"-\d", value) else _TYPES.get(value, value)
    source = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n") or " ", source)
    # Browsers need this directive, and wgpu, which has the feature, does not know it.
    source = re.sub(r"\benable[ \t]+subgroups[ \t]*;", "", source)
    return _WORD.sub(lambda word: words.get(word[0], word[0]), source)


def size_check(source: str, entry: str, threads: Sequence[int]) -> str:
    """Lines to append, which compile only if the entry point's @workgroup_size equals `threads`."""
    entries = {name: attributes for attributes, name in _FUNCTION.findall(source) if "@compute" in attributes}
    if entry not in entries:
        raise KernelError(f"the source has no kernel '{entry}'; it has {', '.join(entries) or 'none'}")
    found = re.search(r"@workgroup_size\s*\(([^@]*)\)", entries[entry])
    sizes, depth = [""], 0
    for character in found[1] if found else "":
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            sizes.append("")
        else:
            sizes[-1] += character
    sizes = [" ".join(size.split()) for size in sizes if size.strip()] + ["1"] * 3
    pairs = zip(sizes, threads, strict=False)
    return "".join(f"\n{_SIZE_CHECK} const_assert(({size}) == {count});" for size, count in pairs)


def used_bindings(source: str, entry: str) -> dict[int, Binding]:
    """The resources that an entry point uses, itself or through the functions that it calls."""
    used, aliases = _reachable(source, entry), dict(_ALIAS.findall(source))
    named = aliases | {name: member for name, _, member in _WRAPPER.findall(source)}
    found: dict[int, Binding] = {}
    for attributes, space, access, name, held in _VARIABLE.findall(source):
        if name not in used:
            continue
        number = re.search(r"@binding\s*\(\s*(\d+)[ui]?\s*\)", attributes)
        if not (number and re.search(r"@group\s*\(\s*0[ui]?\s*\)", attributes)):
            raise KernelError(f"declare {name} with @group(0) and, as its @binding, its place in `args`")
        if other := found.get(int(number[1])):
            raise KernelError(
                f"{entry} names both {other.name} and {name}, which share @binding({number[1]})"
            )
        kind = space if space == "uniform" or "read_write" in access else "read-only-storage"
        held = held.strip()
        dtype = _SCALARS.get(aliases.get(held, held).strip())
        element = _element(held, named, casts_bits="bitcast" in used)
        found[int(number[1])] = Binding(name, kind, dtype, element)
    return found


def _element(declared: str, named: Mapping[str, str], *, casts_bits: bool) -> Element | None:
    """The number type inside arrays, vectors, matrices, and the `named` aliases and one-member structs."""
    words, is_vector, packed = _WORD.findall(declared), False, ["float16", "int16", "uint16"]
    while words:
        word = words.pop(0)
        if word in named:  # the shader has compiled, so none leads back to itself
            words = _WORD.findall(named[word])
        elif shaped := re.fullmatch(r"(?:vec\d|mat\dx\d)([fhiu])?", word):
            words, is_vector = [_SUFFIXES[shaped[1]]] if shaped[1] else words, True
        elif word == "atomic":
            packed += ["float32"] * casts_bits  # only integers can be atomic
        elif word in _SCALARS:
            number = _SCALARS[word].removeprefix("u")
            return Element(number, is_vector, tuple(packed) if number == "int32" else ())
        elif word != "array":
            break
    return None


def _reachable(source: str, entry: str) -> set[str]:
    """The words in a function's body and in those of its callees, less members and its own variables."""
    bodies = {}
    for function in _FUNCTION.finditer(source):
        depth, end = 0, len(source)
        for brace in re.compile("[{}]").finditer(source, function.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = brace.start()
                break
        text = re.sub(r"\.\s*[^\W\d]\w*", " ", source[function.end() : end])
        parameters = re.findall(r"(\w+)\s*:", text.partition("{")[0])
        bodies[function[2]] = set(_WORD.findall(text)).difference(parameters)
    seen, waiting = set(), [entry]
    while waiting:
        if (word := waiting.pop()) not in seen:
            seen.add(word)
            waiting += bodies.get(word, ())
    return seen
