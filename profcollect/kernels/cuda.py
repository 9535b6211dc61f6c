"""Kernels on NVIDIA GPUs, through CuPy's bindings to NVRTC and the driver.

RawKernel is not used: it compiles with -ftz=true, which nvcc does not, so results and counts would differ.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cupy.cuda import driver, nvrtc, runtime

from profcollect.kernels.cuda_hip import Limits, StreamRuntime, compile_error, kernel_names, translation_unit
from profcollect.kernels.runtime import KernelError, Program, Unsupported

_OUT_OF_MEMORY = 2
_DEFAULT_STREAM = 0
_MIN_FLUSH_BYTES = 2**26
_ADVICE = {
    "cudaErrorInsufficientDriver": "there is no NVIDIA driver, or it is older than this CuPy's CUDA",
    "cudaErrorNoDevice": "check CUDA_VISIBLE_DEVICES, and that a container or job was given a GPU",
    "ILLEGAL_ADDRESS": "the kernel reached outside a buffer",
    "cudaErrorIllegalAddress": "the kernel reached outside a buffer",
    "UNSUPPORTED_PTX_VERSION": "NVRTC is newer than the driver",
    "libnvrtc": "NVRTC is missing: install profcollect's `cuda12` or `cuda13` extra, with CuPy 14 or later",
}


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except RuntimeError as error:  # the base of CuPy's driver, runtime and loader errors
        if getattr(error, "status", None) == _OUT_OF_MEMORY:
            raise Unsupported("the GPU has too little free memory") from None
        advice = next((f" ({text})" for sign, text in _ADVICE.items() if sign in str(error)), "")
        raise KernelError(f"CUDA's {function.__name__} failed{advice}: {error}") from None


def build(program: Program, capability: int, log: list[str] | None = None) -> tuple[bytes, dict[str, str]]:
    """Code for a GPU of this compute capability, such as 90, and each kernel's symbol. It needs no GPU.

    `log` is given what ptxas says of each kernel's resources.
    """
    known = _call(nvrtc.getSupportedArchs)
    if capability < min(known):
        raise KernelError(f"this NVRTC is too new for sm_{capability}: install profcollect's `cuda12` extra")
    # For a GPU newer than NVRTC, the driver finishes the job from PTX.
    target = (
        f"sm_{capability}" if capability in known else f"compute_{max(a for a in known if a < capability)}"
    )
    given = [option for option in program.options if option.startswith(("-arch", "--gpu-architecture"))]
    options = [*([] if given else [f"--gpu-architecture={target}"]), *program.options, *_include_options()]
    if {"-G", "--device-debug", "-lineinfo", "--generate-line-info"}.isdisjoint(options):
        options.append("-lineinfo")  # which lets ncu name source lines, and leaves the code as it is
    if log is not None:  # a hit in the driver's cache would skip ptxas
        options += ["--ptxas-options=-v", *["--no-cache"] * (nvrtc.getVersion() >= (12, 9))]
    names = kernel_names(program)
    handle = _call(nvrtc.createProgram, translation_unit(program), "kernel.cu", [], [])
    for name in names:
        _call(nvrtc.addNameExpression, handle, name)
    try:
        nvrtc.compileProgram(handle, options)
    except nvrtc.NVRTCError as error:
        raise compile_error(nvrtc.getProgramLog(handle) or str(error), program) from None
    if log is not None:
        log.append(nvrtc.getProgramLog(handle))
    # CuPy drops the last byte of PTX and of a cubin. The NUL that ends every bytes object restores it.
    is_ptx = "compute_" in (given[-1] if given else target)
    code = _call(nvrtc.getPTX if is_ptx else nvrtc.getCUBIN, handle)
    return code, {name: _call(nvrtc.getLoweredName, handle, name) for name in names}


def _include_options() -> list[str]:
    """Headers such as cuda_fp16.h and CUB: the wheels for NVRTC's major version, then a toolkit's."""
    major = nvrtc.getVersion()[0]
    # From CUDA 13, all the wheels share one folder.
    names = ("cuda_runtime", "cuda_cccl", "cuda_nvcc") if major < 13 else (f"cu{major}",)
    wheels = [Path(entry, "nvidia", name, "include") for entry in sys.path for name in names]
    homes = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    toolkits = [Path(home, "include") for home in homes if Path(home, "include", "cuda_fp16.h").is_file()]
    # nvcc adds `cccl` by itself, and NVRTC does not.
    folders = (folder for include in (*wheels, *toolkits[:1]) for folder in (include, include / "cccl"))
    return [f"-I{folder}" for folder in dict.fromkeys(folders) if folder.is_dir()]


class Cuda(StreamRuntime):
    def __init__(self, selector: str) -> None:
        _call(runtime.setDevice, int(selector))
        properties = _call(runtime.getDeviceProperties, int(selector))
        self._capability = 10 * properties["major"] + properties["minor"]
        flush_bytes = max(2 * properties["l2CacheSize"], _MIN_FLUSH_BYTES)
        shared_bytes = max(properties["sharedMemPerBlock"], properties["sharedMemPerBlockOptin"])
        limits = Limits(properties["maxGridSize"], properties["maxThreadsDim"], shared_bytes, flush_bytes)
        super().__init__(limits, {f"sm_{number}" for number in range(30, self._capability + 1)})

    @staticmethod
    def devices() -> list[dict[str, Any]]:
        """Only the first visible GPU, which is the one that the profilers are set up for."""
        _call(runtime.getDeviceCount)
        properties, version = _call(runtime.getDeviceProperties, 0), _call(runtime.driverGetVersion)
        return [
            {
                "name": properties["name"].decode(errors="replace"),
                "kind": "gpu",
                "vendor": "nvidia",
                "arch": f"sm_{properties['major']}{properties['minor']}",
                "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
                "selector": "0",
            }
        ]

    def _allocate(self, size: int) -> int:
        return int(_call(runtime.malloc, size))

    def _free(self, address: int) -> None:
        _call(runtime.free, address)

    def _copy(self, to: int, origin: int, size: int, *, to_device: bool) -> None:
        kind = runtime.memcpyHostToDevice if to_device else runtime.memcpyDeviceToHost
        _call(runtime.memcpy, to, origin, size, kind)

    def _clear(self, address: int, size: int) -> None:
        _call(runtime.memsetAsync, address, 0, size, _DEFAULT_STREAM)

    def _load(self, program: Program) -> dict[str, Any]:
        code, symbols = build(program, self._capability)
        self._code = code  # with lazy loading, the driver may read it at the first launch
        module = _call(driver.moduleLoadData, code)
        return {name: _call(driver.moduleGetFunction, module, symbol) for name, symbol in symbols.items()}

    def _max_threads(self, function: Any) -> int:
        return int(_call(driver.funcGetAttribute, driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function))

    def _static_shared_bytes(self, function: Any) -> int:
        return int(_call(driver.funcGetAttribute, driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))

    def _allow_shared_bytes(self, function: Any, size: int) -> None:
        # Set only when the default is too small, since older GPUs refuse to set it at all.
        attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        if size > _call(driver.funcGetAttribute, attribute, function):
            _call(driver.funcSetAttribute, function, attribute, size)

    def _enqueue(self, function: Any, sizes: tuple[int, ...], parameters: int) -> None:
        _call(driver.launchKernel, function, *sizes, _DEFAULT_STREAM, parameters, 0)

    def _event(self) -> Any:
        return _call(runtime.eventCreate)

    def _record(self, event: Any) -> None:
        _call(runtime.eventRecord, event, _DEFAULT_STREAM)

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(_call(runtime.eventElapsedTime, start, end))

    def _wait(self) -> None:
        _call(runtime.deviceSynchronize)
