"""Kernels on OpenCL, through pyopencl."""

import math
import re
import time
import warnings
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from profcollect.kernels.runtime import (
    PCI_VENDORS,
    SIMULATOR,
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

_OCLGRIND = "Oclgrind"
_TYPES = {"int8": "char", "int64": "long", "uint64": "ulong"}
_MIN_FLUSH_BYTES = 2**27  # drivers often report the first-level cache's size

_NUMBERS = {
    "char": "int8", "short": "int16", "int": "int32", "long": "int64",
    "half": "float16", "float": "float32", "double": "float64",
}  # fmt: skip
_BUILT_IN = re.compile(rf"(?:u|unsigned )?({'|'.join(_NUMBERS)})(2|3|4|8|16)?")
_EXTENSIONS = {"half": "cl_khr_fp16", "double": "cl_khr_fp64"}


@cache
def _all_devices() -> dict[str, Any]:
    """Every device, by a selector that includes its platform's version: two installs can share a name."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return {}
    found = {}
    for platform in platforms:
        try:
            devices = platform.get_devices()
        except cl.Error:
            continue
        for index, device in enumerate(devices):
            found[f"{platform.name}|{platform.version}|{index}"] = device
    return found


def _parameters(kernel: Any) -> list[tuple[bool, str]]:
    """Whether each is a pointer, and its type or the type that it points to."""
    found = []
    for index in range(kernel.num_args):
        declared = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
        space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
        is_pointer = "*" in declared or space != cl.kernel_arg_address_qualifier.PRIVATE
        found.append((is_pointer, _pointee(declared) if is_pointer else declared))
    return found


@cache
def _opened(device: Any) -> tuple[cl.Context, cl.CommandQueue]:
    context = cl.Context([device])
    return context, cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


@lru_cache(maxsize=256)
def _built(context: cl.Context, source: str, *options: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        # Drivers cache builds themselves, and pyopencl's cache has a lock that outlives kill -9.
        no_cache: Any = False
        return cl.Program(context, source).build([*options], cache_dir=no_cache)


class OpenCL:
    PROBE = "__kernel void probe(__global int *out) { out[get_global_id(0)] = get_global_id(0) + 1; }"
    times_include_latency = timers_slow_the_host = False

    def __init__(self, selector: str) -> None:
        devices = _all_devices()
        if selector == SIMULATOR:
            selector = next((key for key in devices if key.startswith(_OCLGRIND)), _OCLGRIND)
        if selector not in devices:
            raise KernelError(f"the OpenCL device {selector} is gone; found: {', '.join(devices) or 'none'}")
        self._device = devices[selector]
        self.cache_bytes: int = self._device.global_mem_cache_size
        self._context, self._queue = _opened(self._device)
        self._buffers: dict[str, cl.Buffer] = {}
        self._kernels: dict[str, Any] = {}
        self._scratch: cl.Buffer | None = None

    @staticmethod
    def devices() -> list[dict[str, Any]]:
        found = []
        for selector, device in _all_devices().items():
            if selector.startswith(_OCLGRIND):
                continue
            is_cpu = device.type & cl.device_type.CPU
            found.append(
                {
                    "name": device.name.strip(),
                    "kind": "cpu" if is_cpu else "gpu",
                    "vendor": "none" if is_cpu else PCI_VENDORS.get(device.vendor_id, "none"),
                    "driver": f"{device.platform.name} {device.driver_version}",
                    "selector": selector,
                }
            )
        return sorted(found, key=lambda device: device["kind"] != "gpu")

    def features(self) -> set[str]:
        return set(self._device.extensions.split())

    def compile(self, program: Program) -> None:
        try:
            built = self._build(program)
        except cl.Error as error:
            raise KernelError(f"the kernel does not compile:\n{error}") from None
        self._kernels = {kernel.function_name: kernel for kernel in built.all_kernels()}
        self._launches = program.launches
        for launch in program.launches:
            self._check(launch)
        self._check_types(program)

    def _build(self, program: Program, more: str = "") -> Any:
        source = prelude(program.defines, C_TYPES | _TYPES) + program.source + more
        return _built(self._context, source, "-cl-kernel-arg-info", *program.options)

    def release(self) -> None:
        for buffer in filter(None, [*self._buffers.values(), self._scratch]):
            buffer.release()

    def _check(self, launch: Launch) -> None:
        name, arguments = launch["name"], launch["args"]
        if name not in self._kernels:
            raise KernelError(
                f"the source has no kernel '{name}'; it has {', '.join(self._kernels) or 'none'}"
            )
        kernel = self._kernels[name]
        has_local = "dynamic_shared_bytes" in launch
        if kernel.num_args != len(arguments) + has_local:
            count = f"{len(arguments)}, and `dynamic_shared_bytes` one more" if has_local else len(arguments)
            raise KernelError(f"{name} takes {kernel.num_args} arguments, and `args` gives {count}")
        if has_local:
            # Before any argument is set, this is what the kernel itself declares.
            static = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self._device)
            check_shared_memory(static + dynamic_shared_bytes(launch), self._device.local_mem_size)

    def _check_types(self, program: Program) -> None:
        """Check `args` against the parameters. A driver compares only sizes, and takes a float for an int."""
        names = dict.fromkeys(launch["name"] for launch in program.launches)
        try:
            parameters = {name: _parameters(self._kernels[name]) for name in names}
        except cl.Error:  # drivers before OpenCL 1.2 do not report parameter types
            return
        types = (declared for each in parameters.values() for _, declared in each)
        elements = _element_types(types, self._device, lambda more: self._build(program, more))
        for launch in program.launches:
            for index, argument in enumerate(launch["args"]):
                is_pointer, declared = parameters[launch["name"]][index]
                if is_pointer != ("buffer" in argument):
                    raise KernelError(mismatched_arguments(launch))
                if (element := elements.get(declared)) is None:
                    continue
                if not (is_pointer or element.is_vector) and element.number != argument["dtype"].lstrip("u"):
                    raise KernelError(mismatched_arguments(launch))
                if fault := buffer_fault(program, launch, index, element):
                    raise fault

    def write(self, name: str, array: NDArray[Any]) -> None:
        if name not in self._buffers:
            if array.nbytes > (limit := self._device.max_mem_alloc_size):
                raise Unsupported(
                    f"buffer {name} has {array.nbytes:,} bytes, and the device allows {limit:,}"
                )
            self._buffers[name] = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, array.nbytes)
        cl.enqueue_copy(self._queue, self._buffers[name], array)

    def read(self, name: str, into: NDArray[Any]) -> None:
        cl.enqueue_copy(self._queue, into, self._buffers[name])

    def launch(self, *, held: bool = False, bare: bool = False) -> Stamps:
        calls = self._calls
        try:
            began = time.perf_counter_ns()
            events = [self._enqueue(*call) for call in calls]
            queued = time.perf_counter_ns()
            cl.wait_for_events(events)
            finished = time.perf_counter_ns()
        except cl.Error as error:
            raise KernelError(f"the launch failed: {error}") from None
        return Stamps(began, queued, finished, [(event.profile.start, event.profile.end) for event in events])

    @cached_property
    def _calls(self) -> list[tuple[Launch, list[Any], tuple[int, ...]]]:
        """Each launch, with its arguments and its work-items along each dimension."""
        calls = []
        for launch in self._launches:
            values = [self._value(argument) for argument in launch["args"]]
            if "dynamic_shared_bytes" in launch:
                values.append(cl.LocalMemory(max(dynamic_shared_bytes(launch), 1)))  # OpenCL refuses 0
            pairs = zip(launch["blocks"], launch["threads"], strict=True)
            calls.append((launch, values, tuple(blocks * count for blocks, count in pairs)))
        return calls

    def _enqueue(self, launch: Launch, values: list[Any], size: tuple[int, ...]) -> Any:
        kernel, threads = self._kernels[launch["name"]], launch["threads"]
        try:
            for index, value in enumerate(values):
                kernel.set_arg(index, value)
        except cl.Error:
            raise KernelError(mismatched_arguments(launch)) from None
        try:
            return cl.enqueue_nd_range_kernel(self._queue, kernel, size, threads)
        except cl.Error:
            # Asked only now, since NVIDIA's driver accepts larger groups than it reports.
            limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
            if math.prod(threads) > limit:
                raise Unsupported(
                    f"{math.prod(threads)} threads per block, and the device allows {limit}"
                ) from None
            raise

    def _value(self, argument: dict[str, Any]) -> Any:
        if "buffer" in argument:
            return self._buffers[argument["buffer"]]
        return np.dtype(argument["dtype"]).type(argument["value"])

    def flush_cache(self) -> None:
        size = min(max(2 * self.cache_bytes, _MIN_FLUSH_BYTES), self._device.max_mem_alloc_size)
        self._scratch = self._scratch or cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        cl.enqueue_fill_buffer(self._queue, self._scratch, np.zeros(1, np.uint8), 0, size).wait()


def _pointee(declared: str) -> str:
    """What a pointer of this type points to, as a type that the compiler understands."""
    if "*" not in declared:
        return f"__typeof__(*({declared})0)"
    return re.sub(r"\[\d+\]|\(\*\)|\*|\b(__(global|constant|local)|const)\b", "", declared).strip()


def _element_types(types: Iterable[str], device: Any, build: Callable[[str], Any]) -> dict[str, Element]:
    """Resolve the type names that are numbers or vectors. `build` compiles the source with text appended."""
    found, unknown = {}, []
    for name in dict.fromkeys(types):
        if match := _BUILT_IN.fullmatch(name):
            found[name] = Element(_NUMBERS[match[1]], bool(match[2]))
        elif name != "void" and not name.startswith(("struct ", "union ")):
            unknown.append(name)
    return found | _ask_compiler(unknown, device, build) if unknown else found


def _ask_compiler(types: list[str], device: Any, build: Callable[[str], Any]) -> dict[str, Element]:
    """Resolve typedefs, of which a driver reports only the name.

    The compiler encodes each answer as the required work-group size of an extra kernel. That kernel is never
    launched, so no profiler sees it.
    """
    extensions = device.extensions.split()
    codes: dict[str, int] = {}
    for index, name in enumerate(_NUMBERS):
        for sign in ("", "u") if _NUMBERS[name].startswith("int") else ("",):
            widths = ["", "2", "3", "4", "8", "16"]
            if name in _EXTENSIONS and _EXTENSIONS[name] not in extensions:
                widths = [""] if name == "half" else []  # a pointer to half needs no extension
            codes |= {f"{sign}{name}{width}": 2 * index + bool(width) + 1 for width in widths}
    text = "".join(
        f"\n#pragma OPENCL EXTENSION {name} : enable\n" for name in _EXTENSIONS.values() if name in extensions
    )
    for index, name in enumerate(types):
        code = " + ".join(
            f"{code} * __builtin_types_compatible_p({name}, {one})" for one, code in codes.items()
        )
        size = f"__attribute__((reqd_work_group_size(1 + {code}, 1, 1)))"
        text += f"\n__kernel {size} void profcollect_type_{index}(void) {{}}\n"
    try:
        kernels = {kernel.function_name: kernel for kernel in build(text).all_kernels()}
        query = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
        answers = [
            kernels[f"profcollect_type_{index}"].get_work_group_info(query, device)[0] - 2
            for index in range(len(types))
        ]
    except cl.Error:  # a compiler that is not Clang
        return {}
    numbers = list(_NUMBERS.values())
    return {
        name: Element(numbers[answer // 2], bool(answer % 2))
        for name, answer in zip(types, answers, strict=True)
        if answer >= 0
    }
