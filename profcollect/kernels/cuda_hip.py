"""What CUDA and HIP share: buffers, timing launches with events, and the C++ that is compiled.

That C++ is the hold kernel, the user's source, and static_asserts that check `args`. Neither driver knows a
kernel's parameters: given four bytes for a size_t, it reads whatever lies beside them. The compiler does
know them, through any typedef or template.
"""

import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profcollect.kernels.runtime import (
    Element,
    KernelError,
    Launch,
    Program,
    Stamps,
    Unsupported,
    buffer_fault,
    check_shared_memory,
    dynamic_shared_bytes,
    mismatched_arguments,
)
from profcollect.kernels.sources import C_TYPES, prelude

# With more launches queued than this, the driver's queue could fill behind the hold and stall the host.
_BATCH = 100
# The hold is a one-thread kernel that keeps the GPU busy while launches are queued. It loops for this many
# steps, about 0.2 ms to 30 ms, and aims to last _HOLD_MARGIN times as long as the queueing.
_MIN_STEPS, _MAX_STEPS = 2**16, 2**23
_HOLD_MARGIN = 3
_ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)

_HOLD = "profcollect_hold"
_OUR_FILE = "profcollect-checks"
# The run-time compilers have these built in, and fail on the real ones.
_BUILT_IN = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"](cuda_runtime|hip/hip_runtime)\.h[>"]', re.MULTILINE)

# The hold counts steps and reads no clock: on some GPUs clock64() wraps, and waiting for it would hang.
_HOLD_AND_ARGUMENT_KINDS = f"""
extern "C" __global__ void {_HOLD}(unsigned *pc_sink, int pc_steps) {{
    unsigned pc_value = pc_steps;
    for (int pc_step = 0; pc_step < pc_steps; pc_step++) pc_value = pc_value * pc_value + pc_step;
    *pc_sink = pc_value;
}}
template <class pc_T> struct pc_kind {{ static const int pc_is = sizeof(pc_T); }};
template <class pc_T> struct pc_kind<pc_T *> {{ static const int pc_is = 0; }};
template <> struct pc_kind<float> {{ static const int pc_is = -4; }};
template <> struct pc_kind<double> {{ static const int pc_is = -8; }};
template <int...> struct pc_kinds {{}};
template <class, class> struct pc_same {{ static const bool pc_is = false; }};
template <class pc_T> struct pc_same<pc_T, pc_T> {{ static const bool pc_is = true; }};
template <class, class> struct pc_takes {{ static const bool pc_is = true; }};
template <class pc_T, class... pc_A>
struct pc_takes<void (*)(pc_A...), pc_T> : pc_same<pc_kinds<pc_kind<pc_A>::pc_is...>, pc_T> {{}};
"""

_NUMBERS = ("int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
_ELEMENTS = [Element(number, is_vector) for number in _NUMBERS for is_vector in (False, True)]
_FAULT_MARK = re.compile(r"profcollect buffer fault (\d+)")


class Limits(NamedTuple):
    blocks: Sequence[int]
    threads: Sequence[int]
    shared_bytes: int
    flush_bytes: int


class _Packed(NamedTuple):
    """A launch as the driver takes it."""

    function: Any
    sizes: tuple[int, ...]
    """Three of blocks, three of threads, and the bytes of dynamic shared memory."""
    values: list[NDArray[Any]]
    """Kept alive for `pointers`, which holds their addresses."""
    pointers: NDArray[np.uintp]
    address: int
    """The address of `pointers`."""


class StreamRuntime(ABC):
    PROBE = 'extern "C" __global__ void probe(int *out) { out[threadIdx.x] = threadIdx.x + 1; }'
    # An idle GPU stamps the first event at once, and then waits for Python to queue the kernel.
    times_include_latency = True
    timers_slow_the_host = True

    def __init__(self, limits: Limits, features: set[str]) -> None:
        self._limits, self._features = limits, features
        self.cache_bytes = limits.flush_bytes // 2
        self._buffers: dict[str, int] = {}
        # The hold's output. Allocating it also creates the context, which loading a module needs.
        self._allocated: list[int] = []
        self._sink = self._own(4)
        self._steps = _MIN_STEPS

    @abstractmethod
    def _allocate(self, size: int) -> int:
        """A device address. Raises Unsupported when memory is short."""

    @abstractmethod
    def _copy(self, to: int, origin: int, size: int, *, to_device: bool) -> None: ...

    @abstractmethod
    def _clear(self, address: int, size: int) -> None: ...

    @abstractmethod
    def _load(self, program: Program) -> dict[str, Any]:
        """The function for each of `kernel_names`."""

    @abstractmethod
    def _max_threads(self, function: Any) -> int: ...

    @abstractmethod
    def _static_shared_bytes(self, function: Any) -> int: ...

    @abstractmethod
    def _allow_shared_bytes(self, function: Any, size: int) -> None:
        """Let its launches ask for this much dynamic shared memory."""

    @abstractmethod
    def _enqueue(self, function: Any, sizes: tuple[int, ...], parameters: int) -> None: ...

    @abstractmethod
    def _event(self) -> Any: ...

    @abstractmethod
    def _record(self, event: Any) -> None: ...

    @abstractmethod
    def _milliseconds(self, start: Any, end: Any) -> float: ...

    @abstractmethod
    def _wait(self) -> None: ...

    def features(self) -> set[str]:
        return self._features

    @abstractmethod
    def _free(self, address: int) -> None: ...

    def _own(self, size: int) -> int:
        self._allocated.append(self._allocate(size))
        return self._allocated[-1]

    def release(self) -> None:
        with suppress(KernelError):  # after a failed launch, every call fails
            while self._allocated:
                self._free(self._allocated.pop())

    def compile(self, program: Program) -> None:
        self._launches, self._functions = program.launches, self._load(program)
        allowed = {name: self._max_threads(function) for name, function in self._functions.items()}
        for launch in program.launches:
            if (threads := math.prod(launch["threads"])) > (limit := allowed[launch["name"]]):
                raise Unsupported(f"{threads} threads per block, and the device allows this kernel {limit}")
            for key, limits in (("blocks", self._limits.blocks), ("threads", self._limits.threads)):
                if any(size > most for size, most in zip(launch[key], limits, strict=True)):
                    raise Unsupported(f"{key} is {launch[key]}, and the device allows {list(limits)}")
        for name, function in self._functions.items():
            own = [launch for launch in program.launches if launch["name"] == name]
            if size := max(map(dynamic_shared_bytes, own), default=0):
                check_shared_memory(self._static_shared_bytes(function) + size, self._limits.shared_bytes)
                self._allow_shared_bytes(function, size)

    def write(self, name: str, array: NDArray[Any]) -> None:
        if name not in self._buffers:
            self._buffers[name] = self._own(array.nbytes)
        self._copy(self._buffers[name], array.ctypes.data, array.nbytes, to_device=True)
        self._wait()  # a copy from pageable memory may return before it has reached the device

    def read(self, name: str, into: NDArray[Any]) -> None:
        self._copy(into.ctypes.data, self._buffers[name], into.nbytes, to_device=False)

    def flush_cache(self) -> None:
        self._clear(self._scratch, self._limits.flush_bytes)
        self._wait()

    def launch(self, *, held: bool = False, bare: bool = False) -> Stamps:
        calls = self._calls
        if bare:
            return self._run_bare(calls)
        batches = [self._run(calls[start : start + _BATCH], held) for start in range(0, len(calls), _BATCH)]
        launches = [launch for batch in batches for launch in batch.launches]
        return batches[-1]._replace(began=batches[0].began, launches=launches)

    def _run_bare(self, calls: list[_Packed]) -> Stamps:
        began = time.perf_counter_ns()
        for call in calls:
            self._enqueue(call.function, call.sizes, call.address)
        queued = time.perf_counter_ns()
        self._wait()
        return Stamps(began, queued, time.perf_counter_ns(), [])

    def _run(self, calls: list[_Packed], held: bool) -> Stamps:
        origin, (before_hold, *events) = self._origin, self._events[: len(calls) + 2]
        if held:
            hold = _pack(self._functions[_HOLD], _ONE_THREAD, [np.uintp(self._sink), np.int32(self._steps)])
            self._record(before_hold)
            self._enqueue(hold.function, hold.sizes, hold.address)
        began = time.perf_counter_ns()
        self._record(events[0])
        for call, event in zip(calls, events[1:], strict=True):
            self._enqueue(call.function, call.sizes, call.address)
            self._record(event)
        queued = time.perf_counter_ns()
        self._wait()
        finished = time.perf_counter_ns()
        if held:
            held_ns = max(self._milliseconds(before_hold, events[0]) * 1e6, 1)
            # Sized for the longest batch, since a short last one is followed by a full first one.
            needed_ns = _HOLD_MARGIN * (queued - began) * min(len(self._calls), _BATCH) / len(calls)
            self._steps = min(max(int(self._steps * needed_ns / held_ns), _MIN_STEPS), _MAX_STEPS)
        # Each event is timed from the one before: the driver's float loses microseconds after a minute.
        steps = (self._milliseconds(*pair) * 1e6 for pair in pairwise([origin, *events]))
        return Stamps(began, queued, finished, list(pairwise(accumulate(steps))))

    @cached_property
    def _origin(self) -> Any:
        """The event from which timestamps count, since a driver gives only the time between two events."""
        self._record(event := self._event())
        return event

    @cached_property
    def _scratch(self) -> int:
        return self._own(self._limits.flush_bytes)

    @cached_property
    def _events(self) -> list[Any]:
        return [self._event() for _ in range(min(len(self._launches), _BATCH) + 2)]

    @cached_property
    def _calls(self) -> list[_Packed]:
        return [
            _pack(
                self._functions[launch["name"]],
                (*launch["blocks"], *launch["threads"], dynamic_shared_bytes(launch)),
                self._values(launch),
            )
            for launch in self._launches
        ]

    def _values(self, launch: Launch) -> list[Any]:
        return [
            np.uintp(self._buffers[argument["buffer"]])
            if "buffer" in argument
            else np.dtype(argument["dtype"]).type(argument["value"])
            for argument in launch["args"]
        ]


def _pack(function: Any, sizes: tuple[int, ...], scalars: list[Any]) -> _Packed:
    values = [np.array(scalar) for scalar in scalars]
    pointers = np.array([value.ctypes.data for value in values], np.uintp)
    return _Packed(function, sizes, values, pointers, pointers.ctypes.data)


def _specialisations(number: str, scalars: str, *vectors: str) -> str:
    """Specialisations that give each of these types its index in _ELEMENTS."""
    types = [(name, False) for name in scalars.split(", ")] + [(name, True) for name in vectors]
    codes = ((name, _ELEMENTS.index(Element(number, is_vector))) for name, is_vector in types)
    return "".join(f"template <> struct pc_element<{name}> : pc_int<{code}> {{}};\n" for name, code in codes)


def _vectors(*stems: str) -> list[str]:
    return [f"{stem}{lanes}" for stem in stems for lanes in (2, 3, 4)]


_LONG_VECTORS = _vectors("long", "ulong", "longlong", "ulonglong")
# pc_argument<N, KERNEL>::pc_is is the index in _ELEMENTS of what parameter N points to, or -1.
_POINTEES = f"""
template <int pc_N> struct pc_int {{ static const int pc_is = pc_N; }};
template <class> struct pc_element : pc_int<-1> {{}};
template <class pc_T> struct pc_element<const pc_T> : pc_element<pc_T> {{}};
template <class pc_T> struct pc_element<volatile pc_T> : pc_element<pc_T> {{}};
template <class pc_T> struct pc_element<const volatile pc_T> : pc_element<pc_T> {{}};
template <class pc_T> struct pc_row : pc_element<pc_T> {{}};
template <class pc_T, decltype(sizeof 0) pc_N> struct pc_row<pc_T[pc_N]> : pc_row<pc_T> {{}};
template <class> struct pc_pointee : pc_int<-1> {{}};
template <class pc_T> struct pc_pointee<pc_T *> : pc_row<pc_T> {{}};
template <int, class> struct pc_argument : pc_int<-1> {{}};
template <class pc_T, class... pc_A> struct pc_argument<0, void (*)(pc_T, pc_A...)> : pc_pointee<pc_T> {{}};
template <int pc_N, class pc_T, class... pc_A>
struct pc_argument<pc_N, void (*)(pc_T, pc_A...)> : pc_argument<pc_N - 1, void (*)(pc_A...)> {{}};
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_suppress 1215, 1444 // CUDA 13 deprecates double4 and its like
#endif
{_specialisations("int16", "short, unsigned short", *_vectors("short", "ushort"))}
{_specialisations("int32", "int, unsigned", *_vectors("int", "uint"))}
{_specialisations("int64", "long, unsigned long, long long, unsigned long long", *_LONG_VECTORS)}
{_specialisations("float32", "float", *_vectors("float"))}
{_specialisations("float64", "double", *_vectors("double"))}
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_default 1215, 1444
#endif
"""
# These types come from headers that the source includes.
_HALVES = f"""
#if defined(__CUDA_FP16_TYPES_EXIST__) || defined(HIP_INCLUDE_HIP_AMD_DETAIL_HIP_FP16_H)
{_specialisations("float16", "__half", "__half2")}
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
{_specialisations("bfloat16", "__nv_bfloat16", "__nv_bfloat162")}
#endif
#ifdef _HIP_INCLUDE_HIP_AMD_DETAIL_HIP_BF16_H_
{_specialisations("bfloat16", "__hip_bfloat16", "__hip_bfloat162")}
#endif
#ifdef __HIPCC_RTC__
{_specialisations("float16", "_Float16")}
#endif
"""


def kernel_names(program: Program) -> list[str]:
    return [*dict.fromkeys(launch["name"] for launch in program.launches), _HOLD]


def translation_unit(program: Program) -> str:
    checks = list(dict.fromkeys(map(_arguments_assert, program.launches)))
    for number, (kernel, index, code) in enumerate(_buffer_faults(program)):
        test = f"pc_argument<{index}, decltype(&{kernel})>::pc_is != {code}"
        checks.append(f'static_assert({test}, "profcollect buffer fault {number}");\n')
    source = _BUILT_IN.sub("", program.source)
    # Ours come first, out of reach of a macro such as `#define float double`.
    ours, mark = _HOLD_AND_ARGUMENT_KINDS + _POINTEES, f'\n#line 1 "{_OUR_FILE}"\n'
    return "".join([mark, ours, prelude(program.defines, C_TYPES), source, mark, _HALVES, *checks])


def _buffer_faults(program: Program) -> dict[tuple[str, int, int], KernelError]:
    """The error for each type that a parameter must not point to, by kernel, parameter and type's index."""
    distinct = {
        (launch["name"], index, argument["buffer"]): launch
        for launch in program.launches
        for index, argument in enumerate(launch["args"])
        if "buffer" in argument
    }
    return {
        (kernel, index, code): fault
        for (kernel, index, _), launch in distinct.items()
        for code, element in enumerate(_ELEMENTS)
        if (fault := buffer_fault(program, launch, index, element))
    }


def _arguments_assert(launch: Launch) -> str:
    kinds = ", ".join(str(_kind(argument.get("dtype"))) for argument in launch["args"])
    test = f"pc_takes<decltype(&{launch['name']}), pc_kinds<{kinds}>>::pc_is"
    return f'static_assert({test}, "{mismatched_arguments(launch)}");\n'


def _kind(dtype: str | None) -> int:
    """As pc_kind: 0 for a pointer, else the size in bytes, negated for float and double."""
    size = np.dtype(dtype).itemsize if dtype else 0
    return -size if dtype in ("float32", "float64") else size


def compile_error(log: str, program: Program) -> KernelError:
    """The compiler's log, or a plain message if its first error is one of our static_asserts."""
    first = next((line for line in log.splitlines() if re.search(r"\berror\b", line)), "")
    if mark := _FAULT_MARK.search(first):
        return list(_buffer_faults(program).values())[int(mark[1])]
    if _OUR_FILE in first or "name_map" in first:
        for launch in program.launches:
            name = re.escape(launch["name"].partition("<")[0].rpartition("::")[2])
            if mismatched_arguments(launch).partition("`")[0] in first:  # NVRTC prints ` as ?
                return KernelError(mismatched_arguments(launch))
            if re.search("undefined|undeclared|not declared", first) and re.search(rf"\b{name}\b", first):
                return KernelError(f"the source has no kernel '{launch['name']}'")
    return KernelError(f"the kernel does not compile:\n{log.strip()}")
