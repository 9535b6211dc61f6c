"""The `kernel` key, and what it tells the harness to run for one case."""

import ast
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, PlainSerializer, PlainValidator, Tag, model_validator

from profcollect.errors import LineError
from profcollect.spec import grid
from profcollect.spec.fields import (
    AS_TYPED,
    SCALAR_SCHEMA,
    Formula,
    Formulas,
    Model,
    Name,
    Template,
    TemplateText,
    doc,
    line_of,
    located_text,
    typed_text,
)
from profcollect.spec.formulas import (
    DTYPES,
    FUNCTIONS,
    SPEC_DIR,
    Expression,
    Scope,
    UnreadableFormula,
    read_formula,
)
from profcollect.spec.limits import MAX_LAUNCHES, refuse_if_new
from profcollect.spec.points import TooManyPoints, valid_points
from profcollect.spec.values import show
from profcollect.text import suggest

FILLS = ("random", "zeros", "ones", "arange", "poison")


def _whole_numbers(dtype: str) -> range:
    bits = int(dtype.rpartition("int")[2])
    return range(2**bits) if dtype.startswith("u") else range(-(2 ** (bits - 1)), 2 ** (bits - 1))


class Argument:
    """A buffer's name, or a formula with an optional type: `a`, `n // 2`, `uint64(n)`."""

    def __init__(self, source: object) -> None:
        self.text = typed_text(source)
        self.dtype: str | None = None
        with_types = partial(Expression, functions=(*DTYPES, *FUNCTIONS))
        call = read_formula(self.text, line_of(source), with_types)
        inner = call.text
        match None if isinstance(call, UnreadableFormula) else ast.parse(inner, mode="eval").body:
            case ast.Call(ast.Name(name), [value]) if name in DTYPES:
                self.dtype, inner = name, ast.unparse(value)
        self.value = read_formula(inner, call.line)

    def resolve(self, scope: Scope, buffers: Mapping[str, object]) -> dict[str, Any]:
        if self.text in buffers:
            return {"buffer": self.text}
        result = self.value(scope)  # not `value`, which would turn 2.0 into an integer
        if not isinstance(result, int | float):
            raise self.value.error("an argument is a buffer's name or a number", scope)
        dtype = self.dtype or ("float32" if isinstance(result, float) else "int32")
        if "int" in dtype and not (result % 1 == 0 and int(result) in _whole_numbers(dtype)):
            raise self.value.error(f"{result} does not fit {dtype}; name the type, as in int64(n)", scope)
        return {"value": result, "dtype": dtype}


def _to_array_formula(source: object) -> Expression:
    from profcollect.spec.array_formulas import ArrayFormula  # it loads NumPy

    return read_formula(typed_text(source), line_of(source), ArrayFormula)


Arguments = list[Annotated[Argument, PlainValidator(Argument), SCALAR_SCHEMA, AS_TYPED]]
_Expected = Annotated[
    Any,  # an ArrayFormula
    PlainValidator(_to_array_formula),
    SCALAR_SCHEMA,
    PlainSerializer(lambda formula: formula.typed),
]
_File = Annotated[str, PlainValidator(located_text), SCALAR_SCHEMA, PlainSerializer(str)]
_Reference = Annotated[
    Annotated[dict[Name, _Expected], Field(min_length=1), Tag("<formulas>")]
    | Annotated[_File, Tag("<file>")],
    Discriminator(lambda value: "<formulas>" if isinstance(value, dict) else "<file>"),
]
_Sizes = Annotated[Formulas, Field(min_length=1, max_length=3)]


class Buffer(Model):
    shape: Annotated[Formulas, Field(min_length=1)] = doc("Its size along each dimension.", ...)
    dtype: TemplateText = doc(f"One of {', '.join(DTYPES)}.", Template("float32"))
    fill: TemplateText = doc(
        "random (floats in [-1, 1), integers in [0, 100)), zeros, ones, arange, "
        "or poison (NaN or a marker, for an output that the kernel must write).",
        Template("random"),
    )
    range: tuple[Formula, Formula] | None = doc("The [low, high) of random values.")


class Launch(Model):
    name: TemplateText | None = doc("The kernel's name in the source.")
    args: Arguments | None = doc("Buffer names and numbers, in order. By default, all the buffers.")
    blocks: _Sizes | None = doc("Blocks (work-groups) along one to three dimensions.")
    threads: _Sizes | None = doc("Threads (work-items) per block along each dimension.")
    dynamic_shared_bytes: Formula | None = doc(
        "Shared memory per block for an `extern __shared__` array, or for OpenCL's last, `__local` parameter."
    )


class RepeatedLaunch(Launch):
    each: grid.Grid = doc("A grid: the launch is made once per point, in order.", {})


class Kernel(Launch):
    """A kernel that the harness compiles, checks and times. Launch keys here are each launch's defaults."""

    source: TemplateText = doc("The source file.", ...)
    runtime: Literal["auto", "cuda", "hip", "opencl", "webgpu"] = doc("auto prefers a GPU.", "auto")
    defines: dict[Name, Formula] = doc("Compile-time constants.", {})
    options: list[TemplateText] = doc("More arguments for the compiler.", [])
    features: list[TemplateText] = doc("Device features needed; without one, the case is unsupported.", [])
    buffers: Annotated[dict[Name, Buffer], Field(min_length=1)] = doc("The arrays that it works on.", ...)
    launches: list[RepeatedLaunch] = doc("Several launches per iteration, over the same buffers.", [])
    reference: _Reference | None = doc(
        "Buffer names to NumPy formulas of their right contents, or file.py:name."
    )
    tolerance: Formula | None = doc("The largest error allowed, relative to the result's typical size.")
    flush_cache: bool = doc("Evict the device's last-level cache before each iteration.", False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("name", "blocks", "threads"):
            if not all(getattr(launch, key) or getattr(self, key) for launch in self.steps):
                refuse_if_new(f"every launch needs `{key}`")
        if any(isinstance(axis, grid.CsvFile) for launch in self.launches for axis in launch.each.values()):
            raise ValueError("`each` cannot read a CSV file; list its values")
        for name in self.reference if isinstance(self.reference, dict) else ():
            if name not in self.buffers:
                refuse_if_new(f"`reference` names no buffer '{name}'{suggest(name, self.buffers)}")
        return self

    @property
    def steps(self) -> list[RepeatedLaunch]:
        return self.launches or [RepeatedLaunch()]

    @property
    def own_names(self) -> set[str]:
        """Names that only its arguments, launches and reference can read."""
        return {*self.buffers, *(name for launch in self.launches for name in grid.parameters(launch.each))}

    @property
    def formulas(self) -> list[Expression]:
        """The formulas inside arguments and references."""
        arguments = [argument for launch in (self, *self.launches) for argument in launch.args or ()]
        expected = self.reference.values() if isinstance(self.reference, dict) else ()
        return [argument.value for argument in arguments] + list(expected)

    def harness_input(self, scope: Scope, folder: Path) -> dict[str, Any]:
        """Everything the harness needs, as JSON data. Raises LineError."""
        buffers = {name: _buffer(buffer, scope) for name, buffer in self.buffers.items()}
        return {
            "source": existing_file(self.source(scope), folder, self.source.line),
            "defines": {name: _define(formula, scope) for name, formula in self.defines.items()},
            "options": [text for option in self.options if (text := option(scope))],
            "features": [text for feature in self.features if (text := feature(scope))],
            "buffers": buffers,
            "launches": [each for launch in self.steps for each in self._launches(launch, scope)],
            "reference": self._checked_reference(scope, folder, buffers),
            "tolerance": self.tolerance.number(scope) if self.tolerance else None,
            "flush_cache": self.flush_cache,
        }

    def _checked_reference(
        self, scope: Scope, folder: Path, buffers: Mapping[str, Any]
    ) -> dict[str, str] | str | None:
        if isinstance(self.reference, str):
            return python_function(self.reference, folder, line_of(self.reference), [*scope, *buffers])
        for name, formula in (self.reference or {}).items():
            formula.check_fits(name, scope, buffers)
        return self.reference and {name: formula.typed for name, formula in self.reference.items()}

    def _launches(self, launch: RepeatedLaunch, scope: Scope) -> list[dict[str, Any]]:
        name, blocks, threads = (
            launch.name or self.name,
            launch.blocks or self.blocks,
            launch.threads or self.threads,
        )
        assert name and blocks and threads
        try:
            points = valid_points(launch.each, scope, (), MAX_LAUNCHES) if launch.each else [()]
        except TooManyPoints:
            raise LineError(name.line, f"more than {MAX_LAUNCHES:,} launches per iteration") from None
        names = grid.parameters(launch.each)
        arguments = self.args if launch.args is None else launch.args
        shared = launch.dynamic_shared_bytes or self.dynamic_shared_bytes
        return [
            {
                "name": name(point),
                "args": [{"buffer": buffer} for buffer in self.buffers]
                if arguments is None
                else [argument.resolve(point, self.buffers) for argument in arguments],
                "blocks": _three_sizes(blocks, point),
                "threads": _three_sizes(threads, point),
                **({"dynamic_shared_bytes": shared.count(point, least=0)} if shared else {}),
            }
            for point in (scope.including(dict(zip(names, values, strict=True))) for values in points)
        ]


def existing_file(name: str, folder: Path, line: int) -> str:
    name = name.replace(SPEC_DIR, ".")
    try:
        if (folder / name).is_file():
            return name
        siblings = [str(Path(name).with_name(path.name)) for path in (folder / name).parent.iterdir()]
    except (OSError, ValueError):
        siblings = []
    raise LineError(line, f"no file '{name}' in {folder}{suggest(name, siblings)}")


def _three_sizes(sizes: list[Expression], scope: Scope) -> list[int]:
    return [size.count(scope) for size in sizes] + [1] * (3 - len(sizes))


def _define(formula: Expression, scope: Scope) -> str:
    value = formula.value(scope)
    return show(int(value) if isinstance(value, bool) else value)


def _choice(template: Template, scope: Scope, kind: str, choices: tuple[str, ...]) -> str:
    if (word := template(scope)) not in choices:
        raise LineError(template.line, f"unknown {kind} '{word}'{suggest(word, choices)}")
    return word


def _buffer(buffer: Buffer, scope: Scope) -> dict[str, Any]:
    dtype, fill = _choice(buffer.dtype, scope, "dtype", DTYPES), _choice(buffer.fill, scope, "fill", FILLS)
    ends = [end.number(scope) for end in buffer.range] if buffer.range else None
    if buffer.range and ends and fill == "random" and not _is_valid_range(ends[0], ends[1], dtype):
        raise buffer.range[1].error(f"[{show(ends[0])}, {show(ends[1])}) is no range of {dtype}", scope)
    return {
        "shape": [size.count(scope) for size in buffer.shape],
        "dtype": dtype,
        "fill": fill,
        "range": ends,
    }


def _is_valid_range(low: float, high: float, dtype: str) -> bool:
    if "int" not in dtype:
        return low <= high
    numbers = _whole_numbers(dtype)
    return numbers.start <= low and high <= numbers.stop and int(low) < int(high)


def python_function(reference: str, folder: Path, line: int, given: Collection[str] | None = None) -> str:
    """A checked `file.py:name`. With `given`, it must need no arguments but those. Raises LineError."""
    file, colon, name = reference.rpartition(":")
    if not (colon and name.isidentifier()):
        raise LineError(line, f"'{reference}' should be written as file.py:name")
    file = existing_file(file, folder, line)
    with suppress(OSError):
        if given is not None and (
            problem := _why_not_callable((folder / file).read_bytes(), Path(file).name, name, tuple(given))
        ):
            raise LineError(line, problem)
    return f"{file}:{name}"


def python_arguments(reference: str, folder: Path) -> frozenset[str] | None:
    """The names that `file.py:name` takes, read without running it; None where it may take any."""
    file, _, name = reference.rpartition(":")
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        match _bindings(_parse_python((folder / file.replace("{spec_dir}", ".")).read_bytes()), name):
            case [ast.FunctionDef(args=ast.arguments(kwarg=None) as arguments, decorator_list=[])]:
                return frozenset(argument.arg for argument in (*arguments.args, *arguments.kwonlyargs))
    return None


@lru_cache(maxsize=64)  # every case asks
def _why_not_callable(source: bytes, file: str, name: str, given: tuple[str, ...]) -> str | None:
    """A reason only where the source makes it certain, since the file is not run."""
    try:
        module = _parse_python(source)
    except SyntaxError as error:
        return f"{file}, line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError):
        return None
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    match _bindings(module, name):
        case [] if used.isdisjoint(("globals", "exec", "setattr")) and not _bindings(module, "__getattr__"):
            functions = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
            return f"{file} has no function '{name}'{suggest(name, functions)}"
        case [ast.FunctionDef(args=arguments, decorator_list=[])]:
            required = [one.arg for one in arguments.args[: -len(arguments.defaults) or None]]
            pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
            for argument in (*required, *(one.arg for one, default in pairs if default is None)):
                if argument not in given:
                    return f"{name} takes '{argument}', which the case lacks{suggest(argument, given)}"
    return None


def _parse_python(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def _bindings(module: ast.Module, name: str) -> list[ast.AST]:
    """The assignments, definitions and imports that may give `name` a value."""
    return [
        node
        for node in ast.walk(module)
        if (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        or (getattr(node, "asname", None) or getattr(node, "name", None)) in (name, "*")
    ]
