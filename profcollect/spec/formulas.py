"""The operators and functions of formulas, each bounded in what it may make."""

import ast
import math
import operator
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import simpleeval

from profcollect.model import Value
from profcollect.spec.limits import in_force, is_stored
from profcollect.spec.problems import LineError, UnknownValueError, suggest
from profcollect.spec.values import UNUSABLE_CHARACTER, plain, read_value, show

_ITEMS_PER_STEP = 20  # about as many as take the time of one step
_MOST_DIGITS = 1000  # rounding to more changes nothing, and takes long


def take_steps(steps: int) -> None:
    if in_force.steps < steps:
        raise ValueError("the run's formulas take too long to compute")
    in_force.steps -= steps


def spend(items: int) -> None:
    in_force.items += items
    if in_force.items > in_force.limits.items:
        raise ValueError(f"the result has more than {in_force.limits.items:,} items")
    take_steps(items // _ITEMS_PER_STEP)


def spend_all(value: object) -> None:
    """Count a list with all that it holds: a few lists that each repeat the last would be vast."""
    if isinstance(value, list | tuple | dict | range | str):
        spend(len(value))
    if isinstance(value, list | tuple | dict):
        take_steps(len(value))
        for item in value.items() if isinstance(value, dict) else value:
            spend_all(item)


def _arithmetic(function: Callable[[Any, Any], Any], bits: Callable[[Any, Any], float] | None = None) -> Any:
    def apply(left: Any, right: Any) -> Any:
        # Python would repeat '128' * 2 and format '%d' % 2.
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise ValueError(f"arithmetic needs numbers, not {str(left)[:40]!r} and {str(right)[:40]!r}")
        if bits and left and right and bits(left, right) > in_force.limits.bits:
            raise ValueError(f"the result is larger than 2**{in_force.limits.bits}")
        result = function(left, right)
        if isinstance(result, complex):
            raise ValueError("the result is not a real number")
        return result

    return apply


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, int | float):
        return left + right
    spend(len(left) + len(right))
    return left + right if isinstance(left, str) else [*left, *right]


def _range(*limits: float) -> range:
    values = range(*(operator.index(plain(limit)) for limit in limits))  # type: ignore[arg-type]
    spend(len(values))
    return values


def _powers(low: float, high: float, factor: float = 2) -> list[Value]:
    if low <= 0 or factor <= 1:
        raise ValueError("needs a start above 0 and a factor above 1")
    high = float(high)  # so that no power is longer than a float's range
    count = math.floor((math.log(high) - math.log(low)) / math.log(factor) + 1e-9) + 1 if high > 0 else 0
    spend(max(count, 0))
    take_steps(max(count, 0))
    values = (low * factor**index for index in range(count))
    return [plain(value if isinstance(value, int) else float(f"{value:.15g}")) for value in values]


def _over_items(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        spend(sum(len(value) for value in values if isinstance(value, list | range)))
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
        take_steps(1)
        result = _multiply(result, value)
    return result


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "float": float,
    "floor": math.floor,
    "int": int,
    "len": len,
    "list": _over_items(list),
    "log": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "max": _over_items(max),
    "min": _over_items(min),
    "powers": _powers,
    "prod": _over_items(_product),
    "range": _range,
    "round": _round,
    "sqrt": math.sqrt,
    "str": lambda value: show(plain(value)),
    "sum": _over_items(_sum),
}
DTYPES = (
    *("float16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
ARRAY_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, "newaxis": None}
"""What a kernel's `reference` may read, unless a parameter or a buffer has the name."""
OPERATORS = {
    **simpleeval.DEFAULT_OPERATORS,
    ast.Add: _add,
    ast.Mult: _multiply,
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(operator.pow, lambda a, b: math.log2(abs(a)) * b),
    ast.LShift: _arithmetic(operator.lshift, lambda a, b: math.log2(abs(a)) + b),
}


class _Idle(threading.local):
    evaluator: Any = None


_idle = _Idle()
_SYNTAX = (
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(ast.List, ast.Tuple, ast.Dict, ast.Subscript, ast.Slice, ast.ListComp, ast.comprehension),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.expr_context),
)


class Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    def _check_disallowed_items(self, item: object) -> None:
        """Nothing to look for: with no attribute access, no module or function is in reach."""


class _Bounded(Evaluator):
    def _eval(self, node: ast.AST) -> Any:
        take_steps(1)
        result = super()._eval(node)
        if type(node) is ast.Name and not isinstance(result, Value):
            spend_all(result)  # a comprehension's variable, which may be used any number of times
        return result


class _CounterNames(ast.NodeTransformer):
    """Turns `dram__bytes.sum` and `raw('any name')` into plain names."""

    def __init__(self) -> None:
        self.counters: set[str] = set()

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = ast.unparse(node)
        return ast.Name(name, ast.Load()) if all(part.isidentifier() for part in name.split(".")) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("raw"), [ast.Constant(str(name))], []):
                self.counters.add(name)
                return ast.Name(name, ast.Load())
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(node.id == "true") if node.id in ("true", "false") else node


def looks_like_a_counter(name: str) -> bool:
    """Vendors' counters have a double underscore (ncu) or capitals (rocprof); others need raw()."""
    return "__" in name or name[:2].isupper()


class Expression:
    """A checked formula. `names` are the values that it reads."""

    __slots__ = ("_size", "_tree", "counters", "is_stored", "line", "names", "text")

    def __init__(self, text: str, line: int = 1, functions: Mapping[str, Any] = FUNCTIONS) -> None:
        self.text, self.line = " ".join(text.strip().splitlines()), line
        self._tree, counters = self._rewritten(_parse(self.text))
        nodes = list(ast.walk(self._tree))
        self._size, self.is_stored = len(nodes), is_stored()
        for node in nodes:
            self._check(node, functions)
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
        bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        self.names = frozenset(node.id for node in names) - bound
        self.counters = frozenset(
            name for name in self.names if name in counters or looks_like_a_counter(name)
        )

    def _rewritten(self, tree: ast.expr) -> tuple[ast.expr, set[str]]:
        """The tree without attributes, and the names that it marks as counters."""
        renamer = _CounterNames()
        return renamer.visit(tree), renamer.counters

    def _check(self, node: ast.AST, functions: Mapping[str, Any]) -> None:
        check_node(node, self.text, functions)

    def gives_text(self, lets: Mapping[str, "Expression"]) -> bool:
        """Whether text can be its result, as against a key that it looks up or compares with."""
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

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Evaluate, or raise LineError saying for which values it failed."""
        tree = self._tree
        try:
            if isinstance(tree, ast.Constant):
                return tree.value
            return self._evaluate(values)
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
        except (ArithmeticError, ValueError, TypeError, IndexError, simpleeval.InvalidExpression) as error:
            raise self.error(str(error), values) from None

    def _evaluate(self, values: Mapping[str, Any]) -> Any:
        # A `let` may be evaluated in the middle of another formula, so the evaluator is borrowed.
        evaluator = _idle.evaluator or _Bounded(OPERATORS, dict(FUNCTIONS))
        outer, in_force.items, _idle.evaluator = in_force.items, 0, None
        in_force.steps += self._size  # so that only loops use steps up, and plain formulas always have theirs
        try:
            evaluator.functions = FUNCTIONS
            evaluator.names = values
            return evaluator.eval(self.text, self._tree)
        finally:
            in_force.items, _idle.evaluator = outer, evaluator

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
        if abs(result) > sys.float_info.max:  # typed out, since no operator makes one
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


class UnreadableFormula(Expression):
    """A stored formula that cannot be read. It says why when its value is asked for."""

    __slots__ = ("_cause",)

    def __init__(self, text: str, cause: str) -> None:
        super().__init__("0")
        self.text, self._cause = _cut(text), _cut(cause.replace(f"'{text}': ", ""))

    def __call__(self, values: Mapping[str, Any]) -> Any:
        raise self.error(self._cause, values)


def read_formula(text: str, line: int, kind: Callable[[str, int], Expression] = Expression) -> Expression:
    """Raises ValueError only for a new spec."""
    try:
        return kind(text, line)
    except (ValueError, RecursionError) as error:
        if not is_stored():
            raise
        return UnreadableFormula(text, str(error))


def _cut(text: str) -> str:
    """Short enough to repeat for every case."""
    return text if len(text) <= 300 else f"{text[:300]}..."


def _parse(text: str) -> ast.expr:
    if len(text) > (most := in_force.limits.formula_length):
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
    if _depth(tree) > in_force.limits.formula_depth:
        raise ValueError("the formula is nested too deeply")
    return tree


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


def check_node(node: ast.AST, text: str, functions: Mapping[str, Any]) -> None:
    if isinstance(node, ast.BitXor):
        raise ValueError(f"'{text}': ^ is not a power; write **")
    if isinstance(node, ast.Set):
        raise ValueError(f"'{text}': a formula names parameters without braces")
    if not isinstance(node, _SYNTAX):
        raise ValueError(f"'{text}': {type(node).__name__} syntax is not allowed in a formula")
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name not in functions:
            raise ValueError(f"'{text}': unknown function '{name}'{suggest(name, functions)}")
    match node:
        case ast.Subscript(ctx=ast.Store()):
            raise ValueError(f"'{text}': a name must follow `for`")
        case ast.Constant(str(string)) if found := UNUSABLE_CHARACTER.search(string):
            raise ValueError(f"{text!a}: text cannot hold the character {found[0]!a}")
        case ast.Constant(value) if not isinstance(value, Value):
            raise ValueError(f"'{text}': {value!r} is not a number or text")


# Found on the machine that measures, unless a parameter or --set has the name.
DEVICE_NAMES = ("gpu", "vendor", "cuda_arch", "cuda_cc", "hip_arch")
FIXED_NAMES = ("spec_dir", "python", "target")
FOLDER_NAMES = ("build_dir", "out_dir")

# Folders stay symbolic until a process starts, so a moved run or checkout still counts as unchanged.
# No text of a user's can hold a NUL.
BUILD_DIR, OUT_DIR, SPEC_DIR = "\0build_dir\0", "\0out_dir\0", "\0spec_dir\0"
SYMBOLS = {"build_dir": BUILD_DIR, "out_dir": OUT_DIR, "spec_dir": SPEC_DIR}

Lookup = Callable[[str], Value]


def with_placeholders(text: str) -> str:
    """Symbolic folders as the spec writes them."""
    for name, symbol in SYMBOLS.items():
        text = text.replace(symbol, f"{{{name}}}")
    return text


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
        scope = Scope(self, self.lets, self.built_in)
        scope.update(values)
        return scope


def with_dependencies(names: Iterable[str], formulas: Mapping[str, Expression]) -> set[str]:
    """`names`, and every name that they are computed from."""
    found, pending = set(), list(names)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending.extend(formulas[name].names if name in formulas else ())
    return found


_EXAMPLES = {"cuda_arch": ("NVIDIA", "sm_90"), "cuda_cc": ("NVIDIA", "90"), "hip_arch": ("AMD", "gfx90a")}


class BuiltIns:
    """What was detected, under what `--set` gave. `line_of` finds where a spec first uses a name."""

    def __init__(
        self,
        target: str,
        detected: Mapping[str, Value],
        given: Mapping[str, Value],
        line_of: Callable[[str], int],
    ) -> None:
        self.known = _both_spellings(detected) | _both_spellings(given)
        self._all: dict[str, Value] = {**SYMBOLS, "target": target, **self.known}
        self._line_of = line_of

    def __call__(self, name: str) -> Value:
        if name not in self._all and name in _EXAMPLES:
            vendor, example = _EXAMPLES[name]
            message = (
                f"{name} is unknown, since no {vendor} GPU was found; give it with --set {name}={example}"
            )
            raise LineError(self._line_of(name), message)
        return self._all[name]


def _both_spellings(values: Mapping[str, Value]) -> dict[str, Value]:
    implied: dict[str, Value] = {}
    if "cuda_cc" in values:
        implied["cuda_arch"] = f"sm_{values['cuda_cc']}"
    if digits := re.fullmatch(r"sm_(\w+)", str(values.get("cuda_arch"))):
        implied["cuda_cc"] = read_value(digits[1])
    return implied | dict(values)
