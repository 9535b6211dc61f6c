"""Waiting for the work that a call starts. Most GPU libraries return before their work is done."""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import cache, partial, wraps
from itertools import islice
from types import ModuleType
from typing import Any

from profcollect.kernels.runtime import KernelError

Wait = Callable[[], Any]

# By module, the class of its queues and the method that waits for one.
_QUEUES = {
    "pyopencl": ("CommandQueue", "finish"),
    "dpctl": ("SyclQueue", "wait"),
    "wgpu": ("GPUDevice", "_poll_wait"),
}
# Limits on searching a call's result for pending work: it may be a huge list, or one that holds itself.
_MAX_DEPTH, _MAX_ITEMS = 4, 1000
_HIP_LIBRARIES = ("libamdhip64.so", *(f"libamdhip64.so.{major}" for major in range(5, 11)))

_EXECUTORS = {
    "concurrent.futures.thread": "ThreadPoolExecutor",
    "concurrent.futures.process": "ProcessPoolExecutor",
}


class Waiter:
    """Waits for the libraries in use. Finding them is slow, so it happens between timed calls."""

    def __init__(self) -> None:
        self._calls = 0
        self._waits: list[Wait] = []
        self._queues: list[Wait] = []
        self._result_is_pending = False
        self._background = _BackgroundWork()

    def before(self) -> None:
        """Wait for the work that the set-up or `reset` started."""
        if self._calls == 0:
            self._queues = list(_queue_waits())
        if self._calls.bit_count() <= 1:  # at calls 0, 1, 2, 4, 8...: new libraries load early
            self._waits = list(_library_waits())
        self._wait()

    def after(self, result: object) -> None:
        """Wait for a call that has just returned. The first may have loaded a library, and is never timed."""
        if self._calls == 0:
            self._queues, self._waits = list(_queue_waits()), list(_library_waits())
            self._result_is_pending = any(_result_waits(result))
            self._background.watch()  # only now, since the first call may start threads that stay
        self._calls += 1
        if self._result_is_pending:
            for wait in _result_waits(result):
                wait()
        self._wait()

    def _wait(self) -> None:
        self._background.wait()
        for wait in self._queues:
            wait()
        for wait in self._waits:
            wait()


def _result_waits(result: Any, depth: int = 0) -> Iterator[Wait]:
    """Waits for the futures, processes, events and lazy arrays in what a call returned."""
    module = type(result).__module__
    if isinstance(result, Future):
        yield result.result
    elif hasattr(type(result), "block_until_ready"):
        yield result.block_until_ready
    elif module == "mlx.core":
        yield partial(sys.modules[module].eval, result)
    elif module.startswith(("pyopencl", "subprocess", "multiprocessing.pool")) and hasattr(result, "wait"):
        yield result.wait
    elif module.startswith(("threading", "multiprocessing")) and hasattr(result, "is_alive"):
        yield result.join
    elif module == "pyopencl.array":
        yield result.finish
    elif isinstance(result, tuple | list | dict) and depth < _MAX_DEPTH:
        for part in islice(result.values() if isinstance(result, dict) else result, _MAX_ITEMS):
            yield from _result_waits(part, depth + 1)


def _queue_waits() -> Iterator[Wait]:
    """Waits for the queues of pyopencl, dpctl and wgpu. Nothing lists them, so the heap is searched."""
    methods = {
        getattr(sys.modules[module], kind): method
        for module, (kind, method) in _QUEUES.items()
        if module in sys.modules
    }
    kinds, found = tuple(methods), {}
    pending = gc.get_referents(*gc.get_objects()) if kinds else []
    while pending:
        each = pending.pop()
        if issubclass(type(each), kinds):
            found[id(each)] = each
        elif type(each) in (dict, tuple) and not gc.is_tracked(each):  # hidden from `get_objects`
            pending += each.values() if type(each) is dict else each
    for queue in found.values():
        yield from (getattr(queue, method) for kind, method in methods.items() if isinstance(queue, kind))


def _library_waits() -> Iterator[Wait]:
    # A CUDA context is shared, so one library's wait serves them all.
    yield from list(_torch_cuda_waits()) or list(_cupy_waits()) or _driver_waits()
    if (torch := sys.modules.get("torch")) and not torch.cuda.is_initialized():
        if hasattr(torch, "xpu") and torch.xpu.is_initialized():
            yield from (partial(torch.xpu.synchronize, index) for index in range(torch.xpu.device_count()))
        elif torch.backends.mps.is_available():
            yield torch.mps.synchronize
    if (bridge := sys.modules.get("jax._src.xla_bridge")) and bridge.backends_are_initialized():
        yield _jax_wait()
    if mlx := sys.modules.get("mlx.core"):
        yield mlx.synchronize


def _torch_cuda_waits() -> Iterator[Wait]:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return
    # Waiting for an unused GPU would take memory on it.
    is_used = getattr(getattr(torch, "_C", None), "_cuda_hasPrimaryContext", lambda _: True)
    for index in filter(is_used, range(torch.cuda.device_count())):
        yield partial(torch.cuda.synchronize, index)


def _cupy_waits() -> Iterator[Wait]:
    cupy = sys.modules.get("cupy")
    if cupy is None or not cupy.is_available():
        return
    runtime, driver = cupy.cuda.runtime, _loaded_library("libcuda.so.1")
    count = runtime.getDeviceCount()
    if count == 1:
        yield runtime.deviceSynchronize
        return
    devices = _used_cuda_devices(driver) if driver else range(count)
    yield partial(_wait_on_each, devices, runtime.getDevice, runtime.setDevice, runtime.deviceSynchronize)


def _wait_on_each(devices: Sequence[int], current: Wait, choose: Callable[[int], Any], wait: Wait) -> None:
    if not devices:
        return
    original = current()
    for device in devices:
        choose(device)
        wait()
    choose(original)


@cache
def _jax_wait() -> Wait:
    """JAX cannot wait for a device, and a call may drop the arrays that it made."""
    jax = sys.modules["jax"]
    if jax.default_backend() != "cpu":
        return lambda: jax.block_until_ready(jax.live_arrays())
    # Its CPU runs computations in order, so a trivial one ends after all the others.
    zero, step = jax.numpy.zeros(()), jax.jit(lambda x: x + 1)
    return lambda: step(zero).block_until_ready()


def _driver_waits() -> Iterator[Wait]:
    """Waits for any other library on CUDA or HIP, such as Numba, TensorFlow, or one called through ctypes."""
    if cuda := _loaded_library("libcuda.so.1"):
        contexts = [_out_parameter(cuda.cuCtxGetCurrent, ctypes.c_void_p)]
        contexts += [
            _out_parameter(cuda.cuDevicePrimaryCtxRetain, ctypes.c_void_p, i)
            for i in _used_cuda_devices(cuda)
        ]
        yield from (partial(_wait_for_context, cuda, context) for context in set(contexts) if context)
    # Importing PyTorch loads HIP, even for work on the CPU.
    hip = None if "torch" in sys.modules else next(filter(None, map(_loaded_library, _HIP_LIBRARIES)), None)
    if hip:
        devices = range(_out_parameter(hip.hipGetDeviceCount, ctypes.c_int))
        current = partial(_out_parameter, hip.hipGetDevice, ctypes.c_int)
        yield partial(_wait_on_each, devices, current, hip.hipSetDevice, hip.hipDeviceSynchronize)


def _wait_for_context(cuda: ctypes.CDLL, context: int) -> None:
    cuda.cuCtxPushCurrent_v2(ctypes.c_void_p(context))
    status = cuda.cuCtxSynchronize()
    cuda.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    if status:
        raise KernelError(f"the function's work on the GPU failed with CUDA error {status}")


def _used_cuda_devices(cuda: ctypes.CDLL) -> list[int]:
    def is_used(device: int) -> bool:
        flags, active = ctypes.c_uint(), ctypes.c_int()
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)

    return list(filter(is_used, range(_out_parameter(cuda.cuDeviceGetCount, ctypes.c_int))))


def _out_parameter(function: Any, kind: Any, *arguments: int) -> int:
    """What a C function writes through its first argument; 0 if it fails, as before the driver is in use."""
    answer = kind()
    return 0 if function(ctypes.byref(answer), *arguments) else answer.value or 0


def _loaded_library(library: str) -> ctypes.CDLL | None:
    """The library, if this process has loaded it already."""
    try:
        return ctypes.CDLL(library, os.RTLD_NOLOAD)
    except OSError:
        return None


class _BackgroundWork:
    """Work that a call starts without keeping a handle to it: on an OpenCL queue, in a pool or in a thread.

    No search after the call could find it, so the functions that start such work are wrapped.
    """

    def __init__(self) -> None:
        self._tasks: list[Callable[[], Any]] = []
        self._queues: dict[int, Any] = {}
        self._caller = threading.get_ident()

    def watch(self) -> None:
        """Track the work started from now on, through the libraries that are loaded."""
        self._wrap(threading.Thread, "start", self._track_thread)
        for module, kind in _EXECUTORS.items():
            if module in sys.modules:
                self._wrap(getattr(sys.modules[module], kind), "submit", self._track_future)
        if native := sys.modules.get("pyopencl._cl"):
            self._wrap_enqueueing(native)

    def wait(self) -> None:
        while self._tasks:
            self._tasks.pop()()
        while self._queues:
            self._queues.popitem()[1].finish()

    def _wrap(self, kind: type, method: str, track: Callable[[Any, Any], None]) -> None:
        original = getattr(kind, method)

        @wraps(original)
        def tracked(owner: Any, /, *args: Any, **keywords: Any) -> Any:
            result = original(owner, *args, **keywords)
            if threading.get_ident() == self._caller:  # a library's own threads may never go idle
                track(owner, result)
            return result

        setattr(kind, method, tracked)

    def _track_thread(self, thread: threading.Thread, _: None) -> None:
        # A daemon or a pool's thread may never end, so it is not joined.
        modules = type(thread).__module__, getattr(getattr(thread, "_target", None), "__module__", None)
        if not (thread.daemon or any(module in _EXECUTORS for module in modules)):
            self._tasks.append(thread.join)

    def _track_future(self, _: object, future: "Future[Any]") -> None:
        self._tasks.append(partial(_wait_for, future))

    def _wrap_enqueueing(self, native: ModuleType) -> None:
        """Wrap pyopencl's enqueue functions wherever they were imported, as its queue class cannot be."""
        functions = (each for name, each in vars(native).items() if name.lstrip("_").startswith("enqueue"))
        wrapped = {id(function): self._tracking_queue(function, native) for function in functions}
        for names in [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]:
            names |= {name: wrapped[id(each)] for name, each in list(names.items()) if id(each) in wrapped}

    def _tracking_queue(self, enqueue: Callable[..., Any], native: ModuleType) -> Callable[..., Any]:
        def tracked(*args: Any, **keywords: Any) -> Any:
            if isinstance(queue := args[0] if args else keywords.get("queue"), native.CommandQueue):
                self._queues[id(queue)] = queue
            return enqueue(*args, **keywords)

        return tracked


def _wait_for(future: "Future[Any]") -> None:
    with suppress(CancelledError):
        future.exception()
