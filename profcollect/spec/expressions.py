"""The formulas of a spec: arithmetic, comparisons and a few functions, never `eval`."""

import ast
import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import simpleeval

from profcollect.model import Value
from profcollect.spec.arithmetic import FUNCTIONS as FUNCTIONS
from profcollect.spec.arithmetic import OPERATORS, spend_all, take_steps
from profcollect.spec.limits import in_force, is_stored
from profcollect.spec.problems import LineError, UnknownValueError, suggest
from profcollect.spec.values import UNUSABLE_CHARACTER, plain, show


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


class Unreadable(Expression):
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
        return Unreadable(text, str(error))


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
