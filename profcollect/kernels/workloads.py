"""What the harness asks of a workload, and a `kernel` target as one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from profcollect.kernels import arrays, python_code
from profcollect.kernels.clocks import Stamps
from profcollect.kernels.runtime import KernelError, Program, Unsupported, WrongAnswer, load_runtime
from profcollect.kernels.sources import inlined


class Iteration(NamedTuple):
    host_ns: float
    launches_ns: list[float]
    """Device time per launch; empty where only the host's clock is known."""


class Workload(Protocol):
    timed: bool

    def iterate(self) -> Iteration:
        """Do the work once, on the original inputs."""

    def check(self) -> dict[str, float]:
        """Judge the last iteration. Raises WrongAnswer; may return figures such as an error."""


class KernelWorkload:
    timed = True

    def __init__(self, harness_input: Mapping[str, Any], folder: Path, runtime: str, selector: str) -> None:
        self._harness_input, self._folder = harness_input, folder
        self._runtime = load_runtime(runtime)(selector)
        if missing := set(harness_input["features"]) - self._runtime.features():
            raise Unsupported(f"the device lacks {', '.join(sorted(missing))}")
        source = inlined(folder / harness_input["source"], marks_lines=runtime != "webgpu")
        dtypes = {
            name: buffer["dtype"]
            for name, buffer in harness_input["buffers"].items()
            if (buffer["dtype"], buffer["fill"]) != ("uint8", "zeros")  # a workspace, sized in bytes
        }
        self._runtime.compile(
            Program(
                source,
                harness_input["launches"],
                harness_input["defines"],
                harness_input["options"],
                harness_input["features"],
                dtypes,
            )
        )
        self.needs_holding = self._runtime.times_include_latency
        self.timers_slow_the_host = self._runtime.timers_slow_the_host
        try:
            self._inputs = {
                name: arrays.make(name, buffer) for name, buffer in harness_input["buffers"].items()
            }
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
                if self._harness_input["buffers"][name]["fill"] != "poison"
                and self._read(name).tobytes() != array.tobytes()
            ]
        for name in self._overwritten:
            self._runtime.write(name, self._inputs[name])

    def iterate(self) -> Iteration:
        stamps = self.launch()
        return Iteration(stamps.host_ns, stamps.launches_ns)

    def launch(self, *, held: bool = False, bare: bool = False) -> Stamps:
        """One iteration, with the options of the runtime's `launch`."""
        if self._has_run:
            self._restore()
        self._has_run = True
        if self._harness_input["flush_cache"]:
            self._runtime.flush_cache()
        return self._runtime.launch(held=held, bare=bare)

    def check(self) -> dict[str, float]:
        for name, expected in self._expected().items():
            if name not in self._inputs:
                raise KernelError(f"the reference gives '{name}', which is no buffer")
            if wrong := arrays.mismatch(
                name, self._read(name), np.asarray(expected), self._harness_input["tolerance"]
            ):
                raise WrongAnswer(wrong)
        return {}

    def _expected(self) -> Mapping[str, Any]:
        reference, params = self._harness_input["reference"] or {}, self._harness_input["params"]
        if not isinstance(reference, str):
            return {name: self._worked_out(text, name) for name, text in reference.items()}
        inputs = {name: arrays.widened(array) for name, array in self._inputs.items()}
        expected = python_code.call(reference, self._folder, params | inputs)
        if not (isinstance(expected, Mapping) and expected):
            raise KernelError(f"{reference} must return a dict of buffer names to their right contents")
        return expected

    def _worked_out(self, text: str, buffer: str) -> arrays.Array:
        from profcollect.spec import array_formulas  # only a validation needs it

        formula = array_formulas.ArrayFormula(text)
        inputs = {
            name: array.astype(array_formulas.dtype_in_formulas(array.dtype.name))
            for name, array in self._inputs.items()
            if name in formula.names
        }
        try:
            result = np.asarray(formula.work_out(self._harness_input["params"] | inputs))
        except array_formulas.MISTAKES as error:
            raise KernelError(f"the reference '{text}' cannot be worked out: {error}") from None
        # A constant stands for every element. A sum over a buffer that gives one number does not.
        return result if inputs or result.ndim else np.broadcast_to(result, self._inputs[buffer].shape)
