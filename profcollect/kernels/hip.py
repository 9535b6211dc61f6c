"""Kernels on AMD GPUs, through hip-python 6.3 to 10."""

import ctypes
from collections.abc import Callable
from typing import Any

from hip import hip, hiprtc

from profcollect.kernels.cuda_hip import Limits, StreamRuntime, compile_error, kernel_names, translation_unit
from profcollect.kernels.runtime import KernelError, Program, Unsupported

_OUT_OF_MEMORY = 2
_DEFAULT_STREAM = None
# hipEventDisableSystemFence, which hip-python does not name. A plain event writes the caches back.
_NO_SYSTEM_FENCE = 0x20000000
# Twice the largest Infinity Cache, which lies behind the L2 that the driver reports.
_FLUSH_BYTES, _FLUSH_SHARE_OF_MEMORY = 2**29, 8
_ADVICE = {
    "hipErrorNoDevice": "check the visibility variables, and that you may open /dev/kfd (group `render`)",
    "hipErrorIllegalAddress": "the kernel reached outside a buffer",
}


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """hip-python returns its errors, ahead of the result, and raises only when a library does not load."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:
        raise KernelError(
            f"ROCm's libraries do not load (add $ROCM_PATH/lib to LD_LIBRARY_PATH, "
            f"and match hip-python's version to ROCm's): {error}"
        ) from None
    if int(status) == _OUT_OF_MEMORY and function is hip.hipMalloc:
        raise Unsupported("the GPU has too little free memory")
    if int(status):
        advice = f" ({_ADVICE[status.name]})" if status.name in _ADVICE else ""
        raise KernelError(f"{function.__name__} failed: {status.name}{advice}")
    return results[0] if results else None


def properties(index: int) -> Any:
    try:
        return _call(hip.hipGetDeviceProperties, index)
    except TypeError:  # before version 10, it fills in a struct of ours
        struct: Any = hip.hipDeviceProp_t
        device = struct()
        _call(hip.hipGetDeviceProperties, device, index)
        return device


def _text(value: Any) -> str:
    """A C string, which comes as str, bytes or a wrapper, by version and by field."""
    text = value if isinstance(value, str) else bytes(value).decode(errors="replace")
    return text.partition("\0")[0]


def build(program: Program, arch: str) -> tuple[bytearray, dict[str, bytes]]:
    """Code for an architecture such as gfx90a:xnack-, and each kernel's symbol. It needs no GPU."""
    # Held in variables throughout, since hip-python keeps only pointers into them.
    source, file_name = translation_unit(program).encode(), b"kernel.hip"
    names = {name: name.encode() for name in kernel_names(program)}
    options = [option.encode() for option in (f"--offload-arch={arch}", *program.options)]
    handle = _call(hiprtc.hiprtcCreateProgram, source, file_name, 0, [], [])
    for name in names.values():
        _call(hiprtc.hiprtcAddNameExpression, handle, name)
    try:
        _call(hiprtc.hiprtcCompileProgram, handle, len(options), options)
    except KernelError as error:
        log = bytearray(_call(hiprtc.hiprtcGetProgramLogSize, handle) + 1)
        _call(hiprtc.hiprtcGetProgramLog, handle, log)
        raise compile_error(_text(log) or str(error), program) from None
    code = bytearray(_call(hiprtc.hiprtcGetCodeSize, handle))
    _call(hiprtc.hiprtcGetCode, handle, code)
    return code, {
        name: ctypes.string_at(int(_call(hiprtc.hiprtcGetLoweredName, handle, expression)))
        for name, expression in names.items()
    }


class Hip(StreamRuntime):
    def __init__(self, selector: str) -> None:
        index = int(selector)
        _call(hip.hipSetDevice, index)
        device = properties(index)
        self._arch = _text(device.gcnArchName)

        def limit(name: str) -> list[int]:
            attributes = (
                getattr(hip.hipDeviceAttribute_t, f"hipDeviceAttributeMax{name}Dim{a}") for a in "XYZ"
            )
            return [_call(hip.hipDeviceGetAttribute, attribute, index) for attribute in attributes]

        flush_bytes = min(_FLUSH_BYTES, device.totalGlobalMem // _FLUSH_SHARE_OF_MEMORY)
        features = {self._arch.partition(":")[0], f"wave{device.warpSize}"}
        super().__init__(
            Limits(limit("Grid"), limit("Block"), device.sharedMemPerBlock, flush_bytes), features
        )

    @staticmethod
    def devices() -> list[dict[str, Any]]:
        """Only the first visible GPU, which is the one that the profilers are set up for."""
        _call(hip.hipGetDeviceCount)
        device, version = properties(0), _call(hip.hipRuntimeGetVersion)
        arch = _text(device.gcnArchName).partition(":")[0]
        return [
            {
                "name": _text(device.name).strip() or arch,
                "kind": "gpu",
                "vendor": "amd",
                "arch": arch,
                "driver": f"HIP {version // 10**7}.{version // 10**5 % 100}",
                "selector": "0",
            }
        ]

    def _allocate(self, size: int) -> int:
        return int(_call(hip.hipMalloc, size))

    def _free(self, address: int) -> None:
        _call(hip.hipFree, address)

    def _copy(self, to: int, origin: int, size: int, *, to_device: bool) -> None:
        kinds = hip.hipMemcpyKind
        kind = kinds.hipMemcpyHostToDevice if to_device else kinds.hipMemcpyDeviceToHost
        _call(hip.hipMemcpy, to, origin, size, kind)

    def _clear(self, address: int, size: int) -> None:
        _call(hip.hipMemsetAsync, address, 0, size, _DEFAULT_STREAM)

    def _load(self, program: Program) -> dict[str, Any]:
        self._code, symbols = build(program, self._arch)  # kept, since the runtime reads it in place
        module = _call(hip.hipModuleLoadData, self._code)
        return {name: _call(hip.hipModuleGetFunction, module, symbol) for name, symbol in symbols.items()}

    def _max_threads(self, function: Any) -> int:
        attribute = hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        return int(_call(hip.hipFuncGetAttribute, attribute, function))

    def _static_shared_bytes(self, function: Any) -> int:
        attribute = hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return int(_call(hip.hipFuncGetAttribute, attribute, function))

    def _allow_shared_bytes(self, function: Any, size: int) -> None:
        """AMD GPUs allow all their shared memory by default."""

    def _enqueue(self, function: Any, sizes: tuple[int, ...], parameters: int) -> None:
        _call(hip.hipModuleLaunchKernel, function, *sizes, _DEFAULT_STREAM, parameters, None)

    def _event(self) -> Any:
        return _call(hip.hipEventCreateWithFlags, _NO_SYSTEM_FENCE)

    def _record(self, event: Any) -> None:
        _call(hip.hipEventRecord, event, _DEFAULT_STREAM)

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(_call(hip.hipEventElapsedTime, start, end))

    def _wait(self) -> None:
        _call(hip.hipDeviceSynchronize)
