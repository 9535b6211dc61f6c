"""The formulas of a kernel's `reference`: NumPy's notation, functions and operators for the same evaluator.

Attributes and methods are rewritten as calls of the functions listed here, so a formula cannot reach other
code through an object's attributes.
"""

import ast
import builtins
import math
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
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

# These work at any size, and each size of their result is 1 or a size of an argument.
_SIZE_INDEPENDENT = (
    *("abs", "absolute", "add", "angle", "arccos", "arcsin", "arctan", "arctan2", "cbrt", "ceil", "clip"),
    *("conj", "conjugate", "cos", "cosh", "divide", "exp", "exp2", "expm1", "floor", "fmod", "hypot", "imag"),
    *("isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "logical_and", "logical_not"),
    *("logical_or", "maximum", "minimum", "mod", "multiply", "power", "real", "rint", "round", "sign", "sin"),
    *("sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc", "astype", "copy", *DTYPES),
    *("dot", "einsum", "inner", "matmul", "matrix_transpose", "moveaxis", "swapaxes", "transpose"),
    *("all", "any", "argmax", "argmin", "count_nonzero", "flip", "max", "mean", "median", "min", "norm"),
    *("prod", "roll", "std", "sum", "trace", "tril", "triu", "var"),
)
_FFTS = ("fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "rfft", "irfft", "fftshift")
_LINALG = ("cholesky", "inv", "norm", "solve")
_OTHERS = (
    *("arange", "array", "eye", "full", "full_like", "linspace", "ones", "ones_like", "zeros", "zeros_like"),
    *("append", "concatenate", "diag", "hstack", "kron", "pad", "repeat", "stack", "tile", "vdot", "vstack"),
    *("bincount", "convolve", "correlate", "diff", "searchsorted", "take", "take_along_axis", "tensordot"),
    *("argsort", "cumprod", "cumsum", "outer", "sort", "where"),
    *("broadcast_to", "diagonal", "expand_dims", "ndim", "ravel", "reshape", "shape", "size", "squeeze"),
)
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name, None) for name in (*_SIZE_INDEPENDENT, *_OTHERS)},
    **{name: getattr(np.fft, name) for name in _FFTS},
    **{name: getattr(np.linalg, name) for name in _LINALG},
    **{function.__name__: function for function in (len, int, float)},
    "flatten": np.ravel,
    "astype": lambda array, dtype: np.asarray(array).astype(dtype),
}
_ATTRIBUTES = {"T": "transpose", "mT": "matrix_transpose"}
_ATTRIBUTES |= {name: name for name in ("real", "imag", "shape", "size", "ndim")}
_MODULES = ("np", "numpy", "np.fft", "numpy.fft", "np.linalg", "numpy.linalg", "math")
_PYTHON_TYPES = {"float": "float64", "int": "int64", "complex": "complex128", "bool": "bool"}


def _bounded_for_integers(kind: type, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Planning has no timeout, so `9**9**9` must be refused as in any other formula."""

    def apply(left: Any, right: Any) -> Any:
        is_plain = isinstance(left, int | str) and isinstance(right, int | str)
        return (OPERATORS[kind] if is_plain else function)(left, right)

    return apply


_OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    # simpleeval's versions of these limit the size of their operands, and fail on arrays.
    ast.Add: operator.add,
    ast.Mult: _bounded_for_integers(ast.Mult, operator.mul),
    ast.Pow: _bounded_for_integers(ast.Pow, operator.pow),
    ast.LShift: _bounded_for_integers(ast.LShift, operator.lshift),
    ast.RShift: operator.rshift,
    ast.MatMult: operator.matmul,
}
MISTAKES = (*EVALUATION_ERRORS, MemoryError)
_MOST_TRIAL_ELEMENTS = 10**7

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
        self._is_size_independent = all(map(_is_size_independent, ast.walk(self._tree)))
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
            shape = self.result_shape(params, read)
        except simpleeval.NameNotDefined as error:  # a name in a branch that is not taken may be missing
            cause = f"a reference reads only buffers and parameters, and '{error.name}' is neither"
            raise UnknownValueError(self.line, f"'{self.text}': {cause}") from None
        except MISTAKES as error:
            hint = "; ^ is not a power, so write **" if "bitwise_xor" in str(error) else ""
            raise self.error(f"{error}{hint}", params) from None
        if shape is not None and (shape or read):  # a constant stands for every element
            is_reordered = len(shape) == len(wanted) and shape != wanted
            if is_reordered or math.prod(shape) != math.prod(wanted):
                raise self.error(f"it has shape {shape}, and the buffer {name} has {wanted}", params)
        self._checked.add(inputs)

    def result_shape(self, params: Mapping[str, Any], buffers: Buffers) -> Shape | None:
        """The shape of its result, or None if only the real arrays can tell. Raises one of MISTAKES.

        It is evaluated on arrays of a few elements, whose sizes are equal where the real ones are.
        """
        sizes = sorted({1, *(size for buffer in buffers.values() for size in buffer["shape"])})
        small = {size: number for number, size in enumerate(sizes, 1)}
        elements = math.prod(small[size] for buffer in buffers.values() for size in buffer["shape"])
        if not self._is_size_independent or elements > _MOST_TRIAL_ELEMENTS:
            return None
        result = self._on_ones(params, buffers, small)
        if result is not None:
            return tuple(sizes[number - 1] for number in np.shape(result))
        if self._on_ones(params, buffers, dict.fromkeys(sizes, 1)) is None:
            return None  # the sizes are not the cause, and the real values may be fine
        shapes = ", ".join(f"{name} is {tuple(buffers[name]['shape'])}" for name in sorted(buffers))
        raise ValueError(f"the shapes do not fit: {shapes}")

    def _on_ones(self, params: Mapping[str, Any], buffers: Buffers, sizes: Mapping[int, int]) -> Any:
        """Its result on arrays of ones with these sizes, or None if NumPy rejects their shapes or values."""
        arrays = {
            name: np.ones([sizes[size] for size in buffer["shape"]], dtype_in_formulas(buffer["dtype"]))
            for name, buffer in buffers.items()
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.work_out({**params, **arrays})
        except np.exceptions.AxisError:
            raise
        except ValueError:
            return None


def _is_size_independent(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name), arguments):
            return name in _SIZE_INDEPENDENT or (name == "where" and len(arguments) == 3)
    return not isinstance(node, ast.Subscript | ast.List | ast.Tuple | ast.ListComp | ast.IfExp | ast.BoolOp)


def dtype_in_formulas(dtype: str) -> str:
    """Double precision, so that the reference's own rounding does not count against the kernel.

    Small integers are promoted as in C, so that a product of two bytes does not wrap.
    """
    if dtype in ("int8", "int16", "uint8", "uint16"):
        return "int32"
    return {"f": "float64", "c": "complex128"}.get(dtype[0], dtype)
