"""A spec's formulas: their functions, their evaluator, and the names that they can read.

Formulas are evaluated by simpleeval, never by `eval`. Each operator and function is bounded by limits.py.
"""

import ast
import math
import operator
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from typing import Any

import simpleeval

from profcollect.errors import LineError, UnknownValueError
from profcollect.model import Value
from profcollect.spec.limits import budget, is_stored
from profcollect.spec.values import UNUSABLE_CHARACTER, plain, read_value, show
from profcollect.text import suggest

DTYPES = (
    *("float16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)

# The built-in names. Those of the device are detected, unless a parameter or --set has the name.
DEVICE_NAMES = ("gpu", "vendor", "cuda_arch", "cuda_cc", "hip_arch")
FIXED_NAMES = ("spec_dir", "python", "target")
FOLDER_NAMES = ("build_dir", "out_dir")
ARRAY_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "newaxis": None}  # for a `reference`
_EXAMPLES = {"cuda_arch": ("NVIDIA", "sm_90"), "cuda_cc": ("NVIDIA", "90"), "hip_arch": ("AMD", "gfx90a")}

# Commands hold these markers in place of folders until a process starts, so that a moved run or checkout
# still counts as unchanged. A user's text cannot hold a NUL, so it is never mistaken for one.
BUILD_DIR, OUT_DIR, SPEC_DIR = "\0build_dir\0", "\0out_dir\0", "\0spec_dir\0"
_FOLDER_MARKERS = {"build_dir": BUILD_DIR, "out_dir": OUT_DIR, "spec_dir": SPEC_DIR}

_MOST_DIGITS = 1000  # rounding to more changes nothing, and takes long
_SYNTAX = (
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(ast.List, ast.Tuple, ast.Dict, ast.Subscript, ast.Slice, ast.ListComp, ast.comprehension),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.expr_context),
)


def _arithmetic(function: Callable[[Any, Any], Any], bits: Callable[[Any, Any], float] | None = None) -> Any:
    """The operator, for numbers only. `bits` estimates the size of its result before that is computed."""

    def apply(left: Any, right: Any) -> Any:
        # Python would repeat '128' * 2 and format '%d' % 2.
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise ValueError(f"arithmetic needs numbers, not {str(left)[:40]!r} and {str(right)[:40]!r}")
        if bits and left and right and bits(left, right) > budget.limits.bits:
            raise ValueError(f"the result is larger than 2**{budget.limits.bits}")
        result = function(left, right)
        if isinstance(result, complex):
            raise ValueError("the result is not a real number")
        return result

    return apply


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, int | float):
        return left + right
    budget.use_items(len(left) + len(right))
    return left + right if isinstance(left, str) else [*left, *right]


def _range(*limits: float) -> range:
    values = range(*(operator.index(plain(limit)) for limit in limits))  # type: ignore[arg-type]
    budget.use_items(len(values))
    return values


def _powers(low: float, high: float, factor: float = 2) -> list[Value]:
    if low <= 0 or factor <= 1:
        raise ValueError("needs a start above 0 and a factor above 1")
    high = float(high)  # so that no power is longer than a float's range
    count = math.floor((math.log(high) - math.log(low)) / math.log(factor) + 1e-9) + 1 if high > 0 else 0
    budget.use_items(max(count, 0))
    budget.use_steps(max(count, 0))
    values = (low * factor**index for index in range(count))
    return [plain(value if isinstance(value, int) else float(f"{value:.15g}")) for value in values]


def _counting_items(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        budget.use_items(sum(len(value) for value in values if isinstance(value, list | range)))
        return function(*values)

    return apply


def _round(value: float, digits: int = 0) -> float:
    return round(value, max(-_MOST_DIGITS, min(digits, _MOST_DIGITS)))


_multiply = _arithmetic(operator.mul, lambda a, b: math.log2(abs(a)) + math.log2(abs(b)))


def _sum(*values: Any) -> Any:
    if len(values) != 1:
        raise ValueError("sum takes one list")
    return sum(values[0])


def _product(values: Any) -> Any:
    result = 1
    for value in values:
        budget.use_steps(1)
        result = _multiply(result, value)
    return result


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "float": float,
    "floor": math.floor,
    "int": int,
    "len": len,
    "list": _counting_items(list),
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "max": _counting_items(max),
    "min": _counting_items(min),
    "powers": _powers,
    "prod": _counting_items(_product),
    "range": _range,
    "round": _round,
    "sqrt": math.sqrt,
    "str": lambda value: show(plain(value)),
    "sum": _counting_items(_sum),
}
OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: _add,
    ast.Mult: _multiply,
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(operator.pow, lambda a, b: math.log2(abs(a)) * b),
    ast.LShift: _arithmetic(operator.lshift, lambda a, b: math.log2(abs(a)) + b),
}


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    """simpleeval's evaluator, which charges each step to the budget."""

    def _check_disallowed_items(self, item: object) -> None:
        """Skips a slow search for modules and functions, which no formula can reach without attributes."""

    def _eval(self, node: ast.AST) -> Any:
        budget.use_steps(1)
        result = super()._eval(node)
        if type(node) is ast.Name and not isinstance(result, Value):
            budget.use_nested_items(result)  # a comprehension's variable may be read any number of times
        return result


# Making an evaluator is slow, and one cannot serve all: a `let` is evaluated in the middle of its reader.
_idle_evaluators: list[_Evaluator] = []

EVALUATION_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, simpleeval.InvalidExpression)


class Rewriter(ast.NodeTransformer):
    """Adapts a parsed formula for the evaluator. This base class reads YAML's `true` and `false`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.raw_counters: set[str] = set()

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(node.id == "true") if node.id in ("true", "false") else node


class _CounterNames(Rewriter):
    """Turns `dram__bytes.sum` and `raw('any name')` into plain names."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = ast.unparse(node)
        return ast.Name(name, ast.Load()) if all(part.isidentifier() for part in name.split(".")) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("raw"), [ast.Constant(str(name))], []):
                self.raw_counters.add(name)
                return ast.Name(name, ast.Load())
        return self.generic_visit(node)


def looks_like_a_counter(name: str) -> bool:
    """Vendors' counters have a double underscore (ncu) or capitals (rocprof); others need raw()."""
    return "__" in name or name[:2].isupper()


class Expression:
    """A checked formula. `names` are the values that it reads, and `counters` the raw counters among them."""

    _rewriter: type[Rewriter] = _CounterNames

    def __init__(self, text: str, line: int = 1, functions: Collection[str] = FUNCTIONS) -> None:
        self.text, self.line = " ".join(text.strip().splitlines()), line
        rewriter = self._rewriter(self.text)
        self._tree: ast.expr = rewriter.visit(_parse(self.text))
        nodes = list(ast.walk(self._tree))
        self._size, self.is_stored = len(nodes), is_stored()
        for node in nodes:
            self._check(node, functions)
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
        bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        self.names = frozenset(node.id for node in names) - bound
        self.counters = self.names & {*rewriter.raw_counters, *filter(looks_like_a_counter, self.names)}

    def _check(self, node: ast.AST, functions: Collection[str]) -> None:
        text = self.text
        match node:
            case ast.BitXor():
                raise ValueError(f"'{text}': ^ is not a power; write **")
            case ast.Set():
                raise ValueError(f"'{text}': a formula names parameters without braces")
            case ast.Call(function) if (name := ast.unparse(function)) not in functions:
                raise ValueError(f"'{text}': unknown function '{name}'{suggest(name, functions)}")
            case ast.Subscript(ctx=ast.Store()):
                raise ValueError(f"'{text}': a name must follow `for`")
            case ast.Constant(str(string)) if found := UNUSABLE_CHARACTER.search(string):
                raise ValueError(f"{text!a}: text cannot hold the character {found[0]!a}")
            case ast.Constant(value) if not isinstance(value, Value):
                raise ValueError(f"'{text}': {value!r} is not a number or text")
            case _ if not isinstance(node, _SYNTAX):
                raise ValueError(f"'{text}': {type(node).__name__} syntax is not allowed in a formula")

    def gives_text(self, lets: Mapping[str, "Expression"]) -> bool:
        """Whether its result can be text. Text that it only looks up or compares with does not count."""
        pending, seen = [self._tree], set()
        while pending:
            match pending.pop():
                case ast.Constant(str()) | ast.Call(ast.Name("str")):
                    return True
                case ast.Name(name) if name in lets and name not in seen:
                    seen.add(name)
                    pending.append(lets[name]._tree)
                case ast.IfExp(_, one, other) | ast.BinOp(one, _, other):
                    pending += [one, other]
                case ast.Dict(_, parts) | ast.List(parts) | ast.Tuple(parts) | ast.BoolOp(_, parts):
                    pending += parts
                case ast.Subscript(table):
                    pending.append(table)
        return False

    def operands(self) -> list["Expression"]:
        """Conditions that all hold just when this one does: the operands of a top-level `and`, or itself."""
        match self._tree:
            case ast.BoolOp(ast.And(), [*first, last]):
                # Only the last operand of `and` must be true or false; the others may be text or lists.
                trees: list[ast.expr] = [ast.BoolOp(ast.And(), [tree, ast.Constant(True)]) for tree in first]
                parts = [copy(self) for _ in (*first, last)]
                for part, tree in zip(parts, [*trees, last], strict=True):
                    part._tree = tree
                    part.names &= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
                return parts
        return [self]

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(
        self,
        values: Mapping[str, Any],
        functions: Mapping[str, Any] = FUNCTIONS,
        operators: Mapping[type, Any] = OPERATORS,
    ) -> Any:
        """Its result with these tables of functions and operators. Raises one of EVALUATION_ERRORS."""
        try:
            evaluator = _idle_evaluators.pop()
        except IndexError:
            evaluator = _Evaluator()
        evaluator.names, evaluator.functions, evaluator.operators = values, functions, operators
        outer, budget.items = budget.items, 0
        budget.steps += self._size  # one pass over a formula is free, so only loops use up the steps
        try:
            return evaluator.eval(self.text, self._tree)
        finally:
            budget.items, evaluator.names = outer, None  # an idle evaluator must not keep arrays alive
            _idle_evaluators.append(evaluator)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Its result, or a LineError that says for which values it failed."""
        if isinstance(self._tree, ast.Constant):
            return self._tree.value
        try:
            return self.evaluate(values)
        except LineError:
            raise
        except simpleeval.NameNotDefined as error:
            raise UnknownValueError(
                self.line, f"'{_cut(self.text)}': '{error.name}' has no value here"
            ) from None
        except simpleeval.IterableTooLong:
            most = simpleeval.MAX_COMPREHENSION_LENGTH
            raise self.error(f"its comprehensions take more than {most:,} steps", values) from None
        except RecursionError:
            raise LineError(self.line, "formulas build on each other too deeply") from None
        except KeyError as error:
            raise self.error(f"no entry {error}", values) from None
        except EVALUATION_ERRORS as error:
            raise self.error(str(error), values) from None

    def value(self, values: Mapping[str, Any]) -> Value:
        result = self(values)
        try:
            return plain(result)
        except ValueError as error:
            raise self.error(str(error), values) from None

    def number(self, values: Mapping[str, Any]) -> int | float:
        result = self.value(values)
        if isinstance(result, str):
            raise self.error(f"expected a number, not '{_cut(result)}'", values)
        if abs(result) > sys.float_info.max:  # a long literal; the operators refuse to make one
            raise self.error("the number is too large", values)
        return result

    def count(self, values: Mapping[str, Any], least: int = 1) -> int:
        result = self.value(values)
        if not isinstance(result, int) or isinstance(result, bool) or result < least:
            raise self.error(f"expected a whole number of {least} or more, not {show(result)}", values)
        return result

    def holds(self, values: Mapping[str, Any]) -> bool:
        result = self.value(values)
        if isinstance(result, str):  # 'no' would count as true
            raise self.error(f"expected true or false, not '{result}'", values)
        return bool(result)

    def error(self, cause: str, values: Mapping[str, Any]) -> LineError:
        given = ", ".join(f"{name}={str(values[name])[:60]}" for name in sorted(self.names) if name in values)
        return LineError(self.line, f"'{_cut(self.text)}': {cause}" + f" (with {_cut(given)})" * bool(given))


class Constant(Expression):
    """A `let` that is one value, which keeps the spelling that it was given in."""

    def __init__(self, given: Value, line: int = 1) -> None:
        super().__init__(repr(given), line)
        self.given = given

    def value(self, values: Mapping[str, Any]) -> Value:
        return self.given


class UnreadableFormula(Expression):
    """A stored run's formula that cannot be read. Evaluating it raises the reason."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__("0")
        self.text, self._cause = _cut(text), _cut(cause.replace(f"'{text}': ", ""))

    def __call__(self, values: Mapping[str, Any]) -> Any:
        raise self.error(self._cause, values)


def read_formula(text: str, line: int, kind: Callable[[str, int], Expression] = Expression) -> Expression:
    """A bad formula raises ValueError in a new spec, and becomes an UnreadableFormula in a stored one."""
    try:
        return kind(text, line)
    except (ValueError, RecursionError) as error:
        if not is_stored():
            raise
        return UnreadableFormula(text, str(error))


def _cut(text: str) -> str:
    """Shortened for a message, which may be repeated for every case."""
    return text if len(text) <= 300 else f"{text[:300]}..."


def _parse(text: str) -> ast.expr:
    if len(text) > (most := budget.limits.formula_length):
        raise ValueError(f"a formula may have {most} characters, and this has {len(text)}")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        hint = ""
        if "&&" in text or "||" in text:
            hint = "; write 'and' and 'or'"
        elif "{" in text:
            hint = "; a formula names parameters without braces"
        elif "=" in text.replace("==", "").replace("<=", "").replace(">=", "").replace("!=", ""):
            hint = "; compare with =="
        raise ValueError(f"'{text}' is not a formula: {getattr(error, 'msg', error)}{hint}") from None
    except (RecursionError, MemoryError):
        raise ValueError("the formula is nested too deeply") from None
    level: list[ast.AST] = [tree]
    for _ in range(budget.limits.formula_depth):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise ValueError("the formula is nested too deeply")


def with_placeholders(text: str) -> str:
    """The text with its folder markers written as in a spec, such as {build_dir}."""
    for name, marker in _FOLDER_MARKERS.items():
        text = text.replace(marker, f"{{{name}}}")
    return text


Lookup = Callable[[str], Value]


class Scope(dict[str, Any]):
    """Parameter values; `let` formulas and built-in names are worked out when first read."""

    __slots__ = ("built_in", "lets")

    def __init__(self, values: Mapping[str, Any], lets: Mapping[str, Expression], built_in: Lookup) -> None:
        super().__init__(values)
        self.lets, self.built_in = lets, built_in

    def __missing__(self, name: str) -> Value:
        if name in self.lets:
            self[name] = value = self.lets[name].value(self)
            return value
        return self.built_in(name)

    def including(self, values: Mapping[str, Any]) -> "Scope":
        return Scope({**self, **values}, self.lets, self.built_in)


def with_dependencies(names: Iterable[str], formulas: Mapping[str, Expression]) -> set[str]:
    """`names`, and every name that they are computed from."""
    found, pending = set(), list(names)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending.extend(formulas[name].names if name in formulas else ())
    return found


class BuiltIns:
    """One target's built-in names, such as `gpu` and {cuda_arch}. Values `given` by --set come first.

    `line_of` finds where the spec first uses a name, for the message that it has no value.
    """

    def __init__(
        self,
        target: str,
        detected: Mapping[str, Value],
        given: Mapping[str, Value],
        line_of: Callable[[str], int],
    ) -> None:
        self.known = _with_cuda_arch_and_cc(detected) | _with_cuda_arch_and_cc(given)
        self._all: dict[str, Value] = {**_FOLDER_MARKERS, "target": target, **self.known}
        self._line_of = line_of

    def __call__(self, name: str) -> Value:
        if name not in self._all and name in _EXAMPLES:
            vendor, example = _EXAMPLES[name]
            message = (
                f"{name} is unknown, since no {vendor} GPU was found; give it with --set {name}={example}"
            )
            raise LineError(self._line_of(name), message)
        return self._all[name]


def _with_cuda_arch_and_cc(values: Mapping[str, Value]) -> dict[str, Value]:
    """Either of `cuda_arch` and `cuda_cc` implies the other."""
    implied: dict[str, Value] = {}
    if "cuda_cc" in values:
        implied["cuda_arch"] = f"sm_{values['cuda_cc']}"
    if digits := re.fullmatch(r"sm_(\w+)", str(values.get("cuda_arch"))):
        implied["cuda_cc"] = read_value(digits[1])
    return implied | dict(values)
