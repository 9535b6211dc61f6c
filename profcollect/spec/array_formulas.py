"""The formulas of a kernel's `reference`: NumPy's notation, as a second table of functions and operators.

Attributes and methods are rewritten as calls of the functions listed here, so a formula cannot reach other
code through an object's attributes. While planning, each formula is also evaluated on arrays that have a
shape and a type but no data, so that its mistakes show before anything is built.
"""

import ast
import builtins
import inspect
import math
import operator
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import simpleeval

from profcollect.errors import UnknownValueError
from profcollect.spec.formulas import (
    ARRAY_CONSTANTS,
    DTYPES,
    EVALUATION_ERRORS,
    OPERATORS,
    Expression,
    Rewriter,
)
from profcollect.text import suggest

# The functions, grouped by how the shape of their result can be found without the data.
_ELEMENTWISE = (
    *("abs", "absolute", "add", "angle", "arccos", "arcsin", "arctan", "arctan2", "cbrt", "ceil", "clip"),
    *("conj", "conjugate", "cos", "cosh", "divide", "exp", "exp2", "expm1", "floor", "fmod", "hypot", "imag"),
    *("isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "logical_and", "logical_not"),
    *("logical_or", "maximum", "minimum", "mod", "multiply", "power", "real", "rint", "round", "sign", "sin"),
    *("sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "astype", "copy", *DTYPES),
    *("dot", "einsum", "inner", "matmul", "outer"),
)
_ALONG_AXES = (
    *("all", "any", "argmax", "argmin", "argsort", "count_nonzero", "cumprod", "cumsum", "flip", "max"),
    *("mean", "median", "min", "norm", "prod", "roll", "sort", "std", "sum", "trace", "tril", "triu", "var"),
)
_VIEWS = (
    *("broadcast_to", "diagonal", "expand_dims", "len", "matrix_transpose", "moveaxis", "ndim", "ravel"),
    *("flatten", "reshape", "shape", "size", "squeeze", "swapaxes", "transpose"),
)
_FFTS = ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "rfft", "irfft", "fftshift")
_LINALG = ("cholesky", "inv", "norm", "solve")
_OTHERS = (
    *("arange", "array", "eye", "full", "full_like", "linspace", "ones", "ones_like", "zeros", "zeros_like"),
    *("append", "concatenate", "diag", "hstack", "kron", "pad", "repeat", "stack", "tile", "vdot", "vstack"),
    *("bincount", "convolve", "correlate", "diff", "searchsorted", "take", "take_along_axis", "tensordot"),
)
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name, None) for name in (*_ELEMENTWISE, *_ALONG_AXES, *_VIEWS, *_OTHERS, "where")},
    **{name: getattr(np.fft, name) for name in _FFTS},
    **{name: getattr(np.linalg, name) for name in _LINALG},
    **{function.__name__: function for function in (len, int, float)},
    **dict.fromkeys(("ravel", "flatten"), lambda array: np.reshape(array, -1)),  # np.ravel would copy a view
    "astype": lambda array, dtype: np.asarray(array).astype(dtype),
}
_ATTRIBUTES = {"T": "transpose", "mT": "matrix_transpose"}
_ATTRIBUTES |= {name: name for name in ("real", "imag", "shape", "size", "ndim")}
_MODULES = ("np", "numpy", "np.fft", "numpy.fft", "np.linalg", "numpy.linalg", "math")
_PYTHON_TYPES = {"float": "float64", "int": "int64", "complex": "complex128", "bool": "bool"}
_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    # simpleeval's versions of these limit the size of their operands, and fail on arrays.
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.MatMult: operator.matmul,
}
MISTAKES = (*EVALUATION_ERRORS, MemoryError)

# To find a result's shape, each distinct size is replaced by a small prime. A size in the result that is a
# product of the inputs' sizes can then be factored back.
_PRIMES = (2, 3, 5, 7, 11)
_MOST_DIMENSIONS = 5
_COMPARE_BY_ELEMENT = "; to compare two arrays element by element, write maximum or minimum"
_HINTS = {
    "max": _COMPARE_BY_ELEMENT,
    "min": _COMPARE_BY_ELEMENT,
    ast.BitXor: "; ^ is not a power, so write **",
}

Shape = tuple[int, ...]
Buffers = Mapping[str, Mapping[str, Any]]
"""Each buffer's `shape` and `dtype`, by its name."""


class _AsCalls(Rewriter):
    """Turns `a.T`, `a.sum(0)` and `np.sum(a, 0)` into calls by a plain name."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if ast.unparse(node.value) in _MODULES:
            named: dict[str, Any] = {**ARRAY_CONSTANTS, "e": math.e, **{dtype: dtype for dtype in DTYPES}}
            return ast.Constant(self._look_up("constant", node.attr, named))
        if node.attr in _FUNCTIONS and node.attr not in _ATTRIBUTES:
            raise ValueError(f"'{self.text}': {node.attr} is a function; write .{node.attr}()")
        name = self._look_up("attribute", node.attr, _ATTRIBUTES)
        return ast.Call(ast.Name(name, ast.Load()), [self.visit(node.value)], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(method := node.func, ast.Attribute):
            node.func = ast.Name(method.attr, ast.Load())
            owner = ast.unparse(method.value)
            if not (owner in _MODULES or method.attr in {"fft": _FFTS, "linalg": _LINALG}.get(owner, ())):
                is_spread = method.attr in ("reshape", "transpose") and len(node.args) > 1
                node.args = [method.value, *([ast.Tuple(node.args, ast.Load())] if is_spread else node.args)]
        if ast.unparse(node.func) == "astype" and len(node.args) == 2:
            node.args[1] = _as_dtype(node.args[1])
        for keyword in node.keywords:
            if keyword.arg in (None, "out"):
                raise ValueError(f"'{self.text}': {keyword.arg or '**'} is not allowed in a formula")
            keyword.value = _as_dtype(keyword.value) if keyword.arg == "dtype" else keyword.value
        return self.generic_visit(node)

    def _look_up(self, kind: str, name: str, table: Mapping[str, Any]) -> Any:
        if name not in table:
            raise ValueError(f"'{self.text}': unknown {kind} '{name}'{suggest(name, table)}")
        return table[name]


def _as_dtype(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Name) and (node.id in DTYPES or node.id in _PYTHON_TYPES):
        return ast.Constant(_PYTHON_TYPES.get(node.id, node.id))
    return node


class ArrayFormula(Expression):
    """A formula over the parameters and the buffers' first contents."""

    _rewriter = _AsCalls

    def __init__(self, text: str, line: int = 1) -> None:
        super().__init__(text, line, _FUNCTIONS)
        self.typed = text
        self._checked: set[str] = set()  # the shapes and parameters that passed, which many cases share

    def _check(self, node: ast.AST, functions: Collection[str]) -> None:
        match node:
            case ast.keyword() | ast.BitXor() | ast.Constant(None | complex() | builtins.Ellipsis):
                pass
            case _:
                super()._check(node, functions)

    def work_out(self, values: Mapping[str, Any]) -> Any:
        """Its result on real arrays. Raises one of MISTAKES."""
        return self.evaluate({**ARRAY_CONSTANTS, **values}, _FUNCTIONS, _OPERATORS)

    def check_fits(self, name: str, scope: Mapping[str, Any], buffers: Buffers) -> None:
        """Raise LineError if, for this case, it certainly cannot give the contents of the buffer `name`."""
        params = {key: scope[key] for key in self.names if key in scope}
        read = {key: buffers[key] for key in self.names if key in buffers}
        wanted = tuple(buffers[name]["shape"])
        if (inputs := ascii([params, read, wanted])) in self._checked:
            return
        try:
            shape = result_shape(self, params, read)
        except simpleeval.NameNotDefined as error:  # a name in a branch that is not taken may be missing
            cause = f"a reference reads only buffers and parameters, and '{error.name}' is neither"
            raise UnknownValueError(self.line, f"'{self.text}': {cause}") from None
        except MISTAKES as error:
            raise self.error(str(error), params) from None
        if shape is not None and (shape or read):  # a constant stands for every element
            is_reordered = len(shape) == len(wanted) and shape != wanted
            if is_reordered or math.prod(shape) != math.prod(wanted):
                raise self.error(f"it has shape {shape}, and the buffer {name} has {wanted}", params)
        self._checked.add(inputs)


def dtype_in_formulas(dtype: str) -> str:
    """Double precision, so that the reference's own rounding does not count against the kernel.

    Small integers are promoted as in C, so that a product of two bytes does not wrap.
    """
    if dtype in ("int8", "int16", "uint8", "uint16"):
        return "int32"
    return {"f": "float64", "c": "complex128"}.get(dtype[0], dtype)


class _NeedsValues(Exception):
    """The rest of the formula cannot be evaluated without the data."""


class _Array:
    """An array without data. `view` is a scalar broadcast to its shape and type, or None if unknown."""

    def __init__(self, view: Any = None) -> None:
        self.view = view

    @classmethod
    def of(cls, shape: Shape, dtype: Any) -> "_Array":
        return cls(np.broadcast_to(np.ones((), dtype), shape))

    def __getitem__(self, key: Any) -> "_Array":
        parts = key if isinstance(key, tuple) else (key,)
        if self.view is None or any(isinstance(part, _Array | list) for part in parts):
            return _Array()
        return _Array(np.asarray(self.view[key]))

    def __bool__(self) -> bool:
        if self.view is not None and self.view.size > 1:
            raise ValueError("a whole array is neither true nor false; write where(test, a, b), & or |")
        raise _NeedsValues

    def __index__(self) -> int:
        raise _NeedsValues

    def __iter__(self) -> Iterator[Any]:
        raise _NeedsValues


def result_shape(formula: ArrayFormula, params: Mapping[str, Any], buffers: Buffers) -> Shape | None:
    """None where the shape depends on the data. Raises what `work_out` would, and is quick at any size."""
    try:
        arrays = {
            name: _Array.of(buffer["shape"], dtype_in_formulas(buffer["dtype"]))
            for name, buffer in buffers.items()
        }
    except ValueError:  # too large for any machine, which the case reports when it runs
        return None
    functions = {name: partial(_apply, name, function) for name, function in _FUNCTIONS.items()}
    operators = {kind: partial(_apply, kind, function) for kind, function in _OPERATORS.items()}
    with warnings.catch_warnings(action="ignore"), suppress(_NeedsValues):
        result = formula.evaluate({**ARRAY_CONSTANTS, **params, **arrays}, functions, operators)
        if isinstance(result, _Array):
            return None if result.view is None else result.view.shape
        if isinstance(result, int | float | complex | np.number | np.bool_):
            return ()
        if not isinstance(result, list | tuple):
            raise TypeError(f"it gives {result!r}, which is no array")
    return None


def _apply(name: str | type, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a function or an operator on `_Array`s. `name` is the function's name or the operator's class."""
    given = [*args, *keywords.values()]
    arrays = [value for value in given if isinstance(value, _Array)]
    sequences = [value for value in given if isinstance(value, list | tuple)]
    holds_arrays = any(isinstance(item, _Array | list | tuple) for items in sequences for item in items)
    if holds_arrays or any(array.view is None for array in arrays):
        return _unknown(function, args, keywords)
    if name in _VIEWS and arrays == list(args[:1]):
        result = function(args[0].view, *args[1:], **keywords)
        return _Array(result) if isinstance(result, np.ndarray) else result
    is_elementwise = not isinstance(name, str) or name in _ELEMENTWISE or (name, len(args)) == ("where", 3)
    if name in ("int", "float", ast.In, ast.NotIn) and not arrays:
        return function(*args, **keywords)
    if not ((is_elementwise and not sequences) or name in _ALONG_AXES):
        return _unknown(function, args, keywords)
    if arrays:
        return _on_tiny_arrays(name, function, args, keywords, arrays)
    if name in (ast.Pow, ast.LShift, ast.Mult) and all(isinstance(value, int | str) for value in args):
        function = OPERATORS[name]  # bounded, since planning has no timeout
    result = function(*args, **keywords)
    return _Array(result) if np.ndim(result) else result


def _unknown(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> _Array:
    """An array of unknown shape, after checking the arguments against the function's signature."""
    with suppress(ValueError):  # some of NumPy's functions have no signature
        inspect.signature(function).bind(*args, **keywords)
    return _Array()


def _on_tiny_arrays(
    name: str | type,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    arrays: list[_Array],
) -> _Array:
    """Call it on arrays of a few elements, whose sizes are equal where the real ones are."""
    shapes = [array.view.shape for array in arrays]
    sizes: set[int] = {size for shape in shapes for size in shape} - {1}
    if 0 in sizes or len(sizes) > len(_PRIMES) or max(map(len, shapes)) > _MOST_DIMENSIONS:
        return _Array()
    primes = dict(zip(sorted(sizes), _PRIMES, strict=False))
    if len(arrays) > 1 and any(math.prod(primes.get(size, 1) for size in shape) > 1000 for shape in shapes):
        return _Array()  # their outer product would be large

    def small(value: Any) -> Any:
        if not isinstance(value, _Array):
            return value
        return np.ones([primes.get(size, 1) for size in value.view.shape], value.view.dtype)

    def real(small_size: int) -> int:
        if small_size == 1:
            return 1
        size, prime = next(pair for pair in primes.items() if small_size % pair[1] == 0)
        return size * real(small_size // prime)

    try:
        result = np.asarray(function(*map(small, args), **{key: small(one) for key, one in keywords.items()}))
    except (TypeError, np.exceptions.AxisError) as error:
        raise TypeError(f"{error}{_HINTS.get(name, '')}") from None
    except ValueError as error:  # NumPy's message would quote the tiny sizes
        if len(arrays) == 1 and name != "einsum":
            raise
        where = f" in {name}" if isinstance(name, str) else " in @" * (name is ast.MatMult)
        raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not fit{where}") from error
    return _Array.of(tuple(map(real, result.shape)), result.dtype)
