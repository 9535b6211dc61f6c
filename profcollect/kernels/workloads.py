"""The two things that the harness can run, a kernel and a Python function, behind one interface."""

import inspect
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from profcollect.kernels import arrays, python_code
from profcollect.kernels.protocol import NVTX_RANGE
from profcollect.kernels.runtime import KernelError, Program, Unsupported, WrongAnswer, load_runtime
from profcollect.kernels.sources import inlined

_PARTS = {"run", "reset", "sync", "check"}


class Iteration(NamedTuple):
    host_ns: float
    launches_ns: list[float]
    """Device time per launch; empty where only the host's clock is known."""

    @property
    def duration_ns(self) -> float:
        return sum(self.launches_ns) if self.launches_ns else self.host_ns


class Workload(Protocol):
    timed: bool
    needs_holding: bool

    def iterate(self, *, held: bool = False) -> Iteration:
        """Do the work once, on the original inputs. `held` spoils the host's time for the device's."""

    def check(self) -> dict[str, float]:
        """Judge the last iteration. Raises WrongAnswer; may return figures such as an error."""


class KernelWorkload:
    timed = True

    def __init__(self, brief: Mapping[str, Any], folder: Path, runtime: str, selector: str) -> None:
        self._brief, self._folder = brief, folder
        self._runtime = load_runtime(runtime)(selector)
        if missing := set(brief["features"]) - self._runtime.features():
            raise Unsupported(f"the device lacks {', '.join(sorted(missing))}")
        source = inlined(folder / brief["source"], marks_lines=runtime != "webgpu")
        self._runtime.compile(
            Program(source, brief["launches"], brief["defines"], brief["options"], brief["features"])
        )
        self.needs_holding = self._runtime.times_include_latency
        try:
            self._inputs = {name: arrays.make(name, buffer) for name, buffer in brief["buffers"].items()}
        except MemoryError:
            raise Unsupported("the host has too little memory for the buffers") from None
        for name, array in self._inputs.items():
            self._runtime.write(name, array)
        self._has_run = False
        self._overwritten: list[str] | None = None

    def _read(self, name: str) -> arrays.Array:
        result = np.empty_like(self._inputs[name])
        self._runtime.read(name, result)
        return result

    def _restore(self) -> None:
        if self._overwritten is None:
            # Found by looking, so that nobody has to remember to declare an in-place buffer.
            self._overwritten = [
                name
                for name, array in self._inputs.items()
                if self._brief["buffers"][name]["fill"] != "poison"
                and self._read(name).tobytes() != array.tobytes()
            ]
        for name in self._overwritten:
            self._runtime.write(name, self._inputs[name])

    def iterate(self, *, held: bool = False) -> Iteration:
        if self._has_run:
            self._restore()
        self._has_run = True
        if self._brief["flush_cache"]:
            self._runtime.flush_cache()
        start = time.perf_counter_ns()
        launches = self._runtime.launch(held=held)
        return Iteration(time.perf_counter_ns() - start, launches)

    def check(self) -> dict[str, float]:
        for name, expected in self._expected().items():
            if name not in self._inputs:
                raise KernelError(f"the reference gives '{name}', which is no buffer")
            if wrong := arrays.mismatch(
                name, self._read(name), np.asarray(expected), self._brief["tolerance"]
            ):
                raise WrongAnswer(wrong)
        return {}

    def _expected(self) -> Mapping[str, Any]:
        reference, params = self._brief["reference"] or {}, self._brief["params"]
        inputs = {name: arrays.widened(array) for name, array in self._inputs.items()}
        if isinstance(reference, str):
            expected = python_code.call(reference, self._folder, params | inputs)
            if not (isinstance(expected, Mapping) and expected):
                raise KernelError(f"{reference} must return a dict of buffer names to their right contents")
            return expected
        values = params | {name: arrays.promoted(array) for name, array in inputs.items()}
        return {name: _evaluated(formula, values) for name, formula in reference.items()}


def _evaluated(formula: str, values: Mapping[str, Any]) -> Any:
    from profcollect.spec.expressions import ARRAY_FUNCTIONS, Expression  # only a validation needs it

    functions = {name: getattr(np, name) for name in ARRAY_FUNCTIONS}
    try:
        return Expression(formula, functions=functions).evaluate_with(values, functions)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise KernelError(f"the reference '{formula}' cannot be worked out: {error}") from None


class FunctionWorkload:
    """What `function` returns: the callable to time, or a dict with `run`, `reset`, `sync` and `check`."""

    needs_holding = False

    def __init__(self, brief: Mapping[str, Any], folder: Path, *, marked: bool) -> None:
        self._marked = marked
        made = python_code.call(brief["function"], folder, brief["params"])
        self._parts: Mapping[str, Callable[[], Any]] = made if isinstance(made, Mapping) else {"run": made}
        names, parts = self._parts.keys(), self._parts.values()
        if not (names & {"run", "check"} and names <= _PARTS and all(map(callable, parts))):
            raise KernelError(
                f"{brief['function']} must return the callable to time, "
                "or a dict of callables named run, reset, sync or check"
            )
        if any(inspect.iscoroutinefunction(part) or inspect.isgeneratorfunction(part) for part in parts):
            raise KernelError(
                f"{brief['function']} gave an `async def` or a generator, whose call does no work"
            )
        self.timed, self.resets = "run" in names, "reset" in names

    def iterate(self, *, held: bool = False) -> Iteration:
        if self.resets:
            self._parts["reset"]()
        run, wait = self._parts["run"], self._parts.get("sync") or _device_synchroniser()
        if self._marked:
            run = _nvtx_range()(run)
        wait()
        start = time.perf_counter_ns()
        run()
        wait()
        return Iteration(time.perf_counter_ns() - start, [])

    def check(self) -> dict[str, float]:
        try:
            verdict = self._parts["check"]() if "check" in self._parts else None
        except AssertionError as error:
            raise WrongAnswer(
                " ".join(str(error).split())[:500] or "an assertion in its check failed"
            ) from None
        if isinstance(verdict, Mapping):
            with suppress(TypeError, ValueError):
                return {str(name): float(value) for name, value in verdict.items()}
        if verdict is not None and not isinstance(verdict, bool | np.bool_):
            raise KernelError("`check` must return True, False, nothing, or a dict of named numbers")
        if verdict is not None and not verdict:
            raise WrongAnswer("its check returned False")
        return {}


@contextmanager
def _nvtx_range() -> Iterator[None]:
    """Through whichever GPU library the function has loaded."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if cupy is not None and cupy.cuda.nvtx.available:
        push, pop = cupy.cuda.nvtx.RangePush, cupy.cuda.nvtx.RangePop
    elif torch is not None and torch.cuda.is_initialized():
        push, pop = torch.cuda.nvtx.range_push, torch.cuda.nvtx.range_pop
    else:
        yield
        return
    push(NVTX_RANGE)
    yield
    pop()


def _device_synchroniser() -> Callable[[], None]:
    """Waits for the GPU libraries that are in use; they return before their work is done."""
    waits: list[Callable[[], Any]] = []
    if (torch := sys.modules.get("torch")) is not None:
        if torch.cuda.is_initialized():
            waits.append(torch.cuda.synchronize)
        elif torch.backends.mps.is_available():
            waits.append(torch.mps.synchronize)
    if (cupy := sys.modules.get("cupy")) is not None and cupy.is_available():
        waits.append(cupy.cuda.runtime.deviceSynchronize)

    def wait() -> None:
        for synchronise in waits:
            synchronise()

    return wait
