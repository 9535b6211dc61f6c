"""A `kernel` target: making its buffers, launching it, and checking its results against the reference."""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from profcollect.kernels.runtime import KernelError, Program, Stamps, Unsupported, WrongAnswer, load_runtime
from profcollect.kernels.sources import call_python, inlined

Array = NDArray[Any]

# By the bytes of a real number. Each allows a few hundred roundings, far less than a wrong index gives.
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}


_MOST_CACHED_BYTES = 2**30
_cached: dict[str, Mapping[str, Array]] = {}


def _once(key: object, make: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
    """Inputs and references are kept for the next cases of this process, which mostly have the same."""
    text = json.dumps(key)
    if text not in _cached:
        while (
            sum(array.nbytes for arrays in _cached.values() for array in arrays.values()) > _MOST_CACHED_BYTES
        ):
            del _cached[next(iter(_cached))]
        _cached[text] = make()
    return _cached[text]


class KernelWorkload:
    """A compiled kernel, with its buffers on the device."""

    def __init__(self, harness_input: Mapping[str, Any], folder: Path, runtime: str, selector: str) -> None:
        self._harness_input, self._folder = harness_input, folder
        self._runtime = load_runtime(runtime)(selector)
        try:
            self._load(runtime)
        except BaseException:
            self._runtime.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runtime.release()

    def _load(self, runtime: str) -> None:
        harness_input, folder = self._harness_input, self._folder
        buffers, features = harness_input["buffers"], harness_input["features"]
        if missing := set(features) - self._runtime.features():
            raise Unsupported(f"the device lacks {', '.join(sorted(missing))}")
        source = inlined(folder / harness_input["source"], marks_lines=runtime != "webgpu")
        dtypes = {
            name: buffer["dtype"]
            for name, buffer in buffers.items()
            if (buffer["dtype"], buffer["fill"]) != ("uint8", "zeros")  # a workspace, sized in bytes
        }
        launches, defines, options = (harness_input[key] for key in ("launches", "defines", "options"))
        self._runtime.compile(Program(source, launches, defines, options, features, dtypes))
        self.needs_holding = self._runtime.times_include_latency
        self.timers_slow_the_host = self._runtime.timers_slow_the_host
        try:
            self._inputs = _once(
                buffers, lambda: {name: make_buffer(name, each) for name, each in buffers.items()}
            )
        except MemoryError:
            raise Unsupported("the host has too little memory for the buffers") from None
        for name, array in self._inputs.items():
            self._runtime.write(name, array)
        self._has_run = False
        self._overwritten: list[str] | None = None

    def _read(self, name: str) -> Array:
        result = np.empty_like(self._inputs[name])
        self._runtime.read(name, result)
        return result

    def _restore(self) -> None:
        if self._overwritten is None:
            # Found by comparison, so that nobody has to remember to declare an in-place buffer.
            self._overwritten = [
                name
                for name, array in self._inputs.items()
                if self._harness_input["buffers"][name]["fill"] != "poison"
                and self._read(name).tobytes() != array.tobytes()
            ]
        for name in self._overwritten:
            self._runtime.write(name, self._inputs[name])

    def iterate(self, *, held: bool = False, bare: bool = False) -> Stamps:
        """Run the launches once, on the original inputs. The options are those of `Runtime.launch`."""
        if self._has_run:
            self._restore()
        self._has_run = True
        if self._harness_input["flush_cache"]:
            self._runtime.flush_cache()
        return self._runtime.launch(held=held, bare=bare)

    def check(self) -> None:
        """Compare the last iteration's results with the reference. Raises WrongAnswer."""
        tolerance = self._harness_input["tolerance"]
        key = [self._harness_input[part] for part in ("reference", "params", "buffers")]
        for name, expected in _once(key, self._expected).items():
            if name not in self._inputs:
                raise KernelError(f"the reference gives '{name}', which is no buffer")
            if wrong := mismatch(name, self._read(name), expected, tolerance):
                raise WrongAnswer(wrong)

    def _expected(self) -> Mapping[str, Array]:
        reference, params = self._harness_input["reference"] or {}, self._harness_input["params"]
        if not isinstance(reference, str):
            return {name: self._evaluate_formula(text, name) for name, text in reference.items()}
        inputs = {name: _widened(array) for name, array in self._inputs.items()}
        expected = call_python(reference, self._folder, params | inputs)
        if not (isinstance(expected, Mapping) and expected):
            raise KernelError(f"{reference} must return a dict of buffer names to their right contents")
        return {name: np.asarray(values) for name, values in expected.items()}

    def _evaluate_formula(self, text: str, buffer: str) -> Array:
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


def make_buffer(name: str, buffer: Mapping[str, Any]) -> Array:
    """A buffer's first contents. Random data is seeded by its name, so every process gets the same."""
    shape, dtype, fill = buffer["shape"], np.dtype(buffer["dtype"]), buffer["fill"]
    whole = dtype.kind in "iu"
    if fill == "random":
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        if whole:
            low, high = buffer["range"] or (0, 100)
            return np.asarray(generator.integers(int(low), int(high), shape, dtype))
        low, high = buffer["range"] or (-1, 1)
        real = generator.uniform(low, high, shape)
        return np.asarray(
            real + 1j * generator.uniform(low, high, shape) if dtype.kind == "c" else real, dtype
        )
    if fill == "arange":
        return np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    poison = np.iinfo(dtype).max - 42 if whole else np.nan
    return np.full(shape, {"zeros": 0, "ones": 1, "poison": poison}[fill], dtype)


def _widened(array: Array) -> Array:
    """A copy in double precision, so that the reference's own rounding does not count against the kernel."""
    return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, array.dtype))


def mismatch(name: str, result: Array, expected: Array, tolerance: float | None) -> str | None:
    """What is wrong with a result, if anything.

    An error is measured against the expected value plus the root mean square of all of them, so that
    a sum which cancels to nearly zero is not held to an impossible standard.
    """
    if expected.size != result.size or (expected.ndim == result.ndim and expected.shape != result.shape):
        raise KernelError(
            f"the reference for {name} has shape {expected.shape}, and the buffer {result.shape}"
        )
    expected = expected.reshape(result.shape)
    with np.errstate(all="ignore"):
        if result.dtype.kind in "iu" and not tolerance:
            # Integers wrap on the device, whereas NumPy sums them in a wider type.
            expected = expected.astype(result.dtype) if expected.dtype.kind in "iu" else expected
            wrong = result != expected
        else:
            allowed = _TOLERANCES[result.real.itemsize] if tolerance is None else tolerance
            sizes = np.abs(expected.astype(np.result_type(expected, np.float64)))
            finite = np.isfinite(sizes)
            typical = np.sqrt(np.mean(sizes[finite] ** 2)) if finite.any() else 0.0
            errors = np.abs(result.astype(np.result_type(result, np.float64)) - expected)
            wrong = ~((finite & (errors <= allowed * (sizes + typical))) | (result == expected))
    if not wrong.any():
        return None
    first = tuple(int(index) for index in np.unravel_index(int(np.argmax(wrong)), result.shape))
    return (
        f"{name} is wrong in {int(wrong.sum()):,} of {wrong.size:,} places; "
        f"{name}{list(first)} is {result[first]!s}, expected {expected[first]!s}"
    )
