"""A `function` target: calling it, checking it, and marking its calls for a profiler."""

import importlib
import inspect
import resource
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from profcollect.kernels.protocol import (
    BY_CLOCK,
    NVTX_RANGE,
    PAUSE_NS,
    STEP,
    STOP_AFTER_RESET,
    STOP_AFTER_WARM_UP,
    UNMARKED,
    Calls,
)
from profcollect.kernels.runtime import KernelError, Unsupported, WrongAnswer
from profcollect.kernels.sources import call_python
from profcollect.kernels.waiting import Waiter

_PARTS = {"run", "reset", "sync", "check"}
_RangeFunctions = tuple[Callable[[str], Any], Callable[[Any], Any]]


class FunctionWorkload:
    """What `function` returns: the callable to time, or a dict with `run`, `reset`, `sync` and `check`."""

    def __init__(self, harness_input: Mapping[str, Any], folder: Path) -> None:
        made = call_python(harness_input["function"], folder, harness_input["params"])
        self._parts: Mapping[str, Callable[[], Any]] = made if isinstance(made, Mapping) else {"run": made}
        names, parts = self._parts.keys(), self._parts.values()
        if not (names & {"run", "check"} and names <= _PARTS and all(map(callable, parts))):
            raise KernelError(
                f"{harness_input['function']} must return the callable to time, "
                "or a dict of callables named run, reset, sync or check"
            )
        if any(inspect.iscoroutinefunction(part) or inspect.isgeneratorfunction(part) for part in parts):
            raise KernelError(
                f"{harness_input['function']} gave an `async def` or a generator, whose call does no work"
            )
        self.timed = "run" in names
        self._function, self._waiter = harness_input["function"], Waiter()

    def iterate(self) -> int:
        """Reset, then call `run`. Returns its time in ns."""
        self._reset()
        return self._run()

    def _reset(self) -> None:
        if "reset" in self._parts:
            self._parts["reset"]()
        self._parts.get("sync", self._waiter.before)()

    def _run(self) -> int:
        run, sync = self._parts["run"], self._parts.get("sync")
        start = time.perf_counter_ns()
        result = run()
        if sync:
            sync()
        else:
            self._waiter.after(result)
        elapsed = time.perf_counter_ns() - start
        if inspect.iscoroutine(result) or inspect.isgenerator(result):
            raise KernelError(f"{self._function}: `run` returned a coroutine or generator, so it did no work")
        return elapsed

    def profile(self, count: int, flags: Collection[str]) -> Calls:
        """Make a first call, which may compile or autotune, and then `count` calls marked for a profiler."""
        self.iterate()
        has_reset, in_range, spans = "reset" in self._parts, False, []
        if STOP_AFTER_RESET in flags:
            self._reset()
        elif BY_CLOCK in flags:
            # A pause lets the GPU's clocks fall, so calls run back to back unless there is a `reset`.
            for calls in [1] * count if has_reset else [count]:
                self._reset()
                start = _pause()
                for _ in range(calls):
                    self._run()
                spans.append((start, _pause()))
        elif STOP_AFTER_WARM_UP not in flags:
            marks = None if UNMARKED in flags else _range_functions()
            in_range = marks is not None
            for _ in range(count):
                self._reset()
                children = _ended_children()
                with _nvtx_range(marks):
                    self._run()
                in_range &= children == _ended_children()  # a range holds no other process's launches
        return Calls(has_reset, in_range, spans)

    def trace_with_torch(self, count: int, path: str) -> dict[str, bool]:
        """As `profile`, under torch.profiler. Returns what the trace itself does not show."""
        self.iterate()
        if (torch := sys.modules.get("torch")) is None:
            raise Unsupported("the function does not use PyTorch")
        kinds, children = torch.profiler.ProfilerActivity, _ended_children()
        used_gpu = torch.cuda.is_initialized()
        with torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * used_gpu]) as trace:
            for number in range(count):
                self._reset()
                with torch.profiler.record_function(f"{STEP}{number}"):
                    self._run()
        had_children = children != _ended_children()
        trace.export_chrome_trace(path)
        return {"used_gpu": used_gpu, "had_children": had_children}

    def check(self) -> dict[str, float]:
        """Call the user's `check`. Raises WrongAnswer, or returns the metrics that it gave."""
        try:
            verdict: Any = self._parts["check"]() if "check" in self._parts else None
        except AssertionError as error:
            raise WrongAnswer(
                " ".join(str(error).split())[:500] or "an assertion in its check failed"
            ) from None
        if isinstance(verdict, Mapping):
            with suppress(TypeError, ValueError):
                return {str(name): float(value) for name, value in verdict.items()}
        if getattr(verdict, "ndim", None) == 0:  # a comparison in NumPy, PyTorch or CuPy
            verdict = verdict.item()
        if verdict is not None and not isinstance(verdict, bool):
            raise KernelError("`check` must return True, False, nothing, or a dict of named numbers")
        if verdict is not None and not verdict:
            raise WrongAnswer("its check returned False")
        return {}


def _pause() -> int:
    """Leave the GPU idle. Returns the middle of that time, by the clock of AMD's profilers."""
    clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    start = time.clock_gettime_ns(clock)
    time.sleep(PAUSE_NS / 1e9)
    return (start + time.clock_gettime_ns(clock)) // 2


def _ended_children() -> int:
    """A number that grows whenever a child process ends."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _range_functions() -> _RangeFunctions | None:
    """NVTX's start and end functions. Unlike push and pop, they cover every thread, as autograd needs."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if cupy is not None and cupy.cuda.nvtx.available:
        return lambda name: cupy.cuda.nvtx.RangeStart(name, 0), cupy.cuda.nvtx.RangeEnd
    if torch is not None and torch.cuda.is_initialized():
        return torch.cuda.nvtx.range_start, torch.cuda.nvtx.range_end
    with suppress(ImportError):
        nvtx = importlib.import_module("nvtx")
        return nvtx.start_range, nvtx.end_range
    return None


@contextmanager
def _nvtx_range(functions: _RangeFunctions | None) -> Iterator[None]:
    if functions is None:
        yield
        return
    start, end = functions
    identifier = start(NVTX_RANGE)
    yield
    end(identifier)
