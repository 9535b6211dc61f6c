"""The formulas of a kernel's `reference`, in NumPy's notation.

Attributes and methods are rewritten as calls of the functions listed here, so no formula reaches any object's
attributes, and with them other code.
"""

import ast
import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import simpleeval

from profcollect.spec.formulas import ARRAY_CONSTANTS, DTYPES, OPERATORS, Evaluator, Expression, check_node
from profcollect.spec.problems import suggest

# The functions, by how the shape of their result can be known without working it out.
ELEMENTWISE = (
    *("abs", "absolute", "add", "angle", "arccos", "arcsin", "arctan", "arctan2", "cbrt", "ceil", "clip"),
    *("conj", "conjugate", "cos", "cosh", "divide", "exp", "exp2", "expm1", "floor", "fmod", "hypot", "imag"),
    *("isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "logical_and", "logical_not"),
    *("logical_or", "maximum", "minimum", "mod", "multiply", "power", "real", "rint", "round", "sign", "sin"),
    *("sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "astype", "copy", *DTYPES),
    *("dot", "einsum", "inner", "matmul", "outer"),
)
ALONG_AXES = (
    *("all", "any", "argmax", "argmin", "argsort", "count_nonzero", "cumprod", "cumsum", "flip", "max"),
    *("mean", "median", "min", "norm", "prod", "roll", "sort", "std", "sum", "trace", "tril", "triu", "var"),
)
VIEWS = (
    *("broadcast_to", "diagonal", "expand_dims", "len", "matrix_transpose", "moveaxis", "ndim", "ravel"),
    *("flatten", "reshape", "shape", "size", "squeeze", "swapaxes", "transpose"),
)
_FFTS = ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "rfft", "irfft", "fftshift")
_LINALG = ("cholesky", "inv", "norm", "solve")
FUNCTIONS = (
    *(*ELEMENTWISE, *ALONG_AXES, *VIEWS, *_FFTS, *_LINALG, "where", "int", "float"),
    *("arange", "array", "eye", "full", "full_like", "linspace", "ones", "ones_like", "zeros", "zeros_like"),
    *("append", "concatenate", "diag", "hstack", "kron", "pad", "repeat", "stack", "tile", "vdot", "vstack"),
    *("bincount", "convolve", "correlate", "diff", "searchsorted", "take", "take_along_axis", "tensordot"),
)
_ATTRIBUTES = {"T": "transpose", "mT": "matrix_transpose"}
_ATTRIBUTES |= {name: name for name in ("real", "imag", "shape", "size", "ndim")}
_MODULES = ("np", "numpy", "np.fft", "numpy.fft", "np.linalg", "numpy.linalg", "math")
_PYTHON_TYPES = {"float": "float64", "int": "int64", "complex": "complex128", "bool": "bool"}
_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    # simpleeval's own versions of these limit what they make, in ways that suit no array.
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.MatMult: operator.matmul,
}

Apply = Callable[..., Any]
"""Takes the name of a function or the ast class of an operator, the function itself, and its arguments."""


class _AsCalls(ast.NodeTransformer):
    """Turns `a.T`, `a.sum(0)` and `np.sum(a, 0)` into calls by a plain name."""

    def __init__(self, text: str) -> None:
        self._text = text

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(node.id == "true") if node.id in ("true", "false") else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if ast.unparse(node.value) in _MODULES:
            named: dict[str, Any] = {**ARRAY_CONSTANTS, "e": math.e, **{dtype: dtype for dtype in DTYPES}}
            return ast.Constant(self._look_up("constant", node.attr, named))
        if node.attr in FUNCTIONS and node.attr not in _ATTRIBUTES:
            raise ValueError(f"'{self._text}': {node.attr} is a function; write .{node.attr}()")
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
                raise ValueError(f"'{self._text}': {keyword.arg or '**'} is not allowed in a formula")
            keyword.value = _as_dtype(keyword.value) if keyword.arg == "dtype" else keyword.value
        return self.generic_visit(node)

    def _look_up(self, kind: str, name: str, table: Mapping[str, Any]) -> Any:
        if name not in table:
            raise ValueError(f"'{self._text}': unknown {kind} '{name}'{suggest(name, table)}")
        return table[name]


def _as_dtype(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Name) and (node.id in DTYPES or node.id in _PYTHON_TYPES):
        return ast.Constant(_PYTHON_TYPES.get(node.id, node.id))
    return node


class ArrayFormula(Expression):
    """A formula over the parameters and the buffers' first contents."""

    def __init__(self, text: str, line: int = 1) -> None:
        super().__init__(text, line, dict.fromkeys(FUNCTIONS))
        self.typed = text
        self.passed: set[str] = set()
        """The shapes and parameters that it has been tried on, which many cases share."""

    def _rewritten(self, tree: ast.expr) -> tuple[ast.expr, set[str]]:
        return _AsCalls(self.text).visit(tree), set()

    def _check(self, node: ast.AST, functions: Mapping[str, Any]) -> None:
        match node:
            case ast.keyword() | ast.BitXor():
                pass
            case ast.Constant(value) if value is None or value is ... or isinstance(value, complex):
                pass
            case _:
                check_node(node, self.text, functions)

    def work_out(self, values: Mapping[str, Any], apply: Apply | None = None) -> Any:
        """Raises one of MISTAKES. With `apply`, every function and operator is called through that."""
        operators, functions = dict(_OPERATORS), _numpy_functions()
        if apply:
            operators = {kind: partial(apply, kind, function) for kind, function in operators.items()}
            functions = {name: partial(apply, name, function) for name, function in functions.items()}
        return Evaluator(operators, functions, {**ARRAY_CONSTANTS, **values}).eval(self.text, self._tree)


MISTAKES = (ValueError, TypeError, LookupError, ArithmeticError, MemoryError, simpleeval.InvalidExpression)


def dtype_in_formulas(dtype: str) -> str:
    """Double precision, so that the reference's own rounding does not count against the kernel.

    Small integers are promoted as in C, so that a product of two bytes does not wrap.
    """
    if dtype in ("int8", "int16", "uint8", "uint16"):
        return "int32"
    return {"f": "float64", "c": "complex128"}.get(dtype[0], dtype)


def _numpy_functions() -> dict[str, Callable[..., Any]]:
    def flat(array: Any) -> Any:
        return np.reshape(array, -1)

    own: dict[str, Callable[..., Any]] = {"len": len, "int": int, "float": float, "ravel": flat}
    own |= {"flatten": flat, "astype": lambda array, dtype: np.asarray(array).astype(dtype)}
    homes = dict.fromkeys(_FFTS, np.fft) | dict.fromkeys(_LINALG, np.linalg)
    return {name: own.get(name) or getattr(homes.get(name, np), name) for name in FUNCTIONS}


Shape = tuple[int, ...]

# Each distinct size is replaced by a prime, so that a product of sizes can be traced back too.
_PRIMES = (2, 3, 5, 7, 11)
_MOST_DIMENSIONS = 5
_COMPARE_BY_ELEMENT = "; to compare two arrays element by element, write maximum or minimum"
_HINTS: dict[object, str] = {"max": _COMPARE_BY_ELEMENT, "min": _COMPARE_BY_ELEMENT}
_HINTS[ast.BitXor] = "; ^ is not a power, so write **"


class _NeedsValues(Exception):
    """Which way the formula goes depends on the data."""


class _Array:
    """An array without its values. `view` has its shape and type, and takes no memory; None if unknown."""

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


def result_shape(
    formula: ArrayFormula, params: Mapping[str, Any], buffers: Mapping[str, Mapping[str, Any]]
) -> Shape | None:
    """None where only the data can tell. Raises what working the formula out would."""
    try:
        arrays = {
            name: _Array.of(buffer["shape"], dtype_in_formulas(buffer["dtype"]))
            for name, buffer in buffers.items()
        }
    except ValueError:  # too large for any machine, which is the case's to report
        return None
    with warnings.catch_warnings(action="ignore"), suppress(_NeedsValues):
        result = formula.work_out({**params, **arrays}, _apply)
        if isinstance(result, _Array):
            return None if result.view is None else result.view.shape
        if isinstance(result, int | float | complex | np.number | np.bool_):
            return ()
        if not isinstance(result, list | tuple):
            raise TypeError(f"it gives {result!r}, which is no array")
    return None


def _apply(name: str | type, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    given = [*args, *keywords.values()]
    arrays = [value for value in given if isinstance(value, _Array)]
    sequences = [value for value in given if isinstance(value, list | tuple)]
    holds_arrays = any(isinstance(item, _Array | list | tuple) for items in sequences for item in items)
    if holds_arrays or any(array.view is None for array in arrays):
        return _unknown(function, args, keywords)
    if name in VIEWS and arrays == list(args[:1]):
        result = function(args[0].view, *args[1:], **keywords)
        return _Array(result) if isinstance(result, np.ndarray) else result
    is_elementwise = not isinstance(name, str) or name in ELEMENTWISE or (name, len(args)) == ("where", 3)
    if name in ("int", "float", ast.In, ast.NotIn) and not arrays:
        return function(*args, **keywords)
    if not ((is_elementwise and not sequences) or name in ALONG_AXES):
        return _unknown(function, args, keywords)
    if arrays:
        return _in_miniature(name, function, args, keywords, arrays)
    if name in (ast.Pow, ast.LShift, ast.Mult) and all(isinstance(value, int | str) for value in args):
        function = OPERATORS[name]  # bounded, since planning has no timeout
    result = function(*args, **keywords)
    return _Array(result) if np.ndim(result) else result


def _unknown(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> _Array:
    with suppress(ValueError):  # some of NumPy's functions have no signature
        inspect.signature(function).bind(*args, **keywords)
    return _Array()


def _in_miniature(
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
    except ValueError as error:  # its text would give the small sizes
        if len(arrays) == 1 and name != "einsum":
            raise
        where = f" in {name}" if isinstance(name, str) else " in @" * (name is ast.MatMult)
        raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not fit{where}") from error
    return _Array.of(tuple(map(real, result.shape)), result.dtype)
