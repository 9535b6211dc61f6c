"""Expanding a target into its cases, and filling each case's parameters into its commands and settings."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from profcollect.errors import LineError
from profcollect.model import Case, Value
from profcollect.spec import grid
from profcollect.spec.fields import StepList, fill_patterns, names_in
from profcollect.spec.formulas import BUILD_DIR, SPEC_DIR, Lookup, Scope, with_dependencies
from profcollect.spec.kernel import python_arguments, python_function
from profcollect.spec.keys import DEFAULT_REPEATS, Capture, Rows, Target
from profcollect.spec.limits import MAX_CASES
from profcollect.spec.load import Spec
from profcollect.spec.points import TooManyPoints, TooManyToTest, valid_points
from profcollect.spec.profiling import KernelChoice
from profcollect.spec.scripts import ReferencedFiles, find_interpreter
from profcollect.spec.values import as_typed

COMPILER_VARIABLE = re.compile(
    r".*FLAGS(_APPEND)?|CC|CXX|FC|NVCC|HIPCC|CUDAARCHS|CPATH|.*INCLUDE_PATH|LIBRARY_PATH"
)

Argv = list[str]


def digest(*parts: object) -> str:
    """A short, stable hash of plain data. Stored runs hold these, so it must never change."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def case_id(target: str, axes: Mapping[str, Value]) -> str:
    return digest(target, sorted(axes.items()))[:12]


Point = tuple[Value | None, ...]
"""The values of a target's axes. In a list of grids, an axis that the point's own grid lacks is None."""


class Space:
    """A target's valid points in grid order. They are cheap, and a case is made of one only on request.

    Raises LineError if there are more than `room`, or a formula fails.
    """

    def __init__(self, spec: Spec, name: str, built_in: Lookup, room: int = MAX_CASES) -> None:
        target = self._target = spec.targets[name]
        self._name, self._root = name, Scope({}, target.let, built_in)
        self.axes = target.axes
        self._orders = {frozenset(names): names for names in map(grid.parameters, reversed(target.grid))}
        try:
            self.points = self._find_points(room)
        except TooManyToTest as error:
            cause = f"the axes up to '{error}' have too many combinations to test against `where`"
            remedy = "shorten them, or put first the axes that one condition narrows down"
            raise LineError(spec.line(name, "grid"), f"grid: {cause}; {remedy}") from None
        except TooManyPoints:
            cause = f"more than {MAX_CASES:,} cases; narrow it with `where`, or split the spec"
            raise LineError(spec.line(name, "grid"), f"grid: {cause}") from None
        read = _names_read(target, spec.folder)
        self._deciding = None if read is None else _deciding_names(target, read)
        self._program = _program_digest(target)
        self._in_settings = sorted({*self.axes, *target.let} if read is None else read)

    def _find_points(self, room: int) -> list[Point]:
        points: list[Point] = []
        for axes in self._target.grid:
            names = grid.parameters(axes)
            found = valid_points(axes, self._root, self._target.where, room - len(points))
            if names == self.axes:
                points += found
            else:
                points += [tuple(map(dict(zip(names, one, strict=True)).get, self.axes)) for one in found]
        if len(set(points)) == len(points):
            return points
        first: dict[str, Point] = {}  # by text, since 1 and true are equal in Python
        for point in points:
            first.setdefault(repr(point), point)
        return list(first.values())

    def _values(self, point: Point) -> dict[str, Value]:
        values = {name: value for name, value in zip(self.axes, point, strict=True) if value is not None}
        return (
            values
            if len(self._orders) == 1
            else {name: values[name] for name in self._orders[frozenset(values)]}
        )

    def parameters(self, names: set[str]) -> list[dict[str, Value]]:
        """For every point, the values of those of `names` that are its axes, a `let` or `target`."""
        axes = [(name, place) for place, name in enumerate(self.axes) if name in names]
        found: list[dict[str, Value]] = [
            {name: value for name, place in axes if (value := point[place]) is not None}
            | {"target": self._name}
            for point in self.points
        ]
        for name in names.intersection(self._target.let):
            for values, point in zip(found, self.points, strict=True):
                values[name] = self._root.including(self._values(point))[name]
        return found

    def case(self, point: Point) -> Case:
        axes = self._values(point)
        scope = self._root.including(axes)
        params = axes | {name: scope[name] for name in self._target.let}
        settings = digest(self._program, [params.get(name) for name in self._in_settings])[:8]
        return Case(case_id(self._name, axes), self._name, params, settings=settings)

    def cases(self) -> list[Case]:
        """The case of every point. One that would run what an earlier one does has `same_as`."""
        cases = [self.case(point) for point in self.points]
        first_with: dict[str, str] = {}
        for case in cases if self._deciding is not None else ():
            first = first_with.setdefault(
                ascii([case.params.get(key) for key in self._deciding or ()]), case.id
            )
            case.same_as = first if first != case.id else None
        return cases


def written_keys(data: object) -> object:
    """A model as plain data for a digest.

    Defaults are left out, so that a key added by a later version changes no digest. So are `label` and
    `better`, which affect only reports.
    """
    if isinstance(data, BaseModel):
        data = data.model_dump(exclude_unset=True)
    if not isinstance(data, dict):
        return data
    return {
        key: written_keys(value)
        for key, value in sorted(data.items())
        if not (key in ("label", "better") and isinstance(value, str))
    }


def _program_digest(target: Target) -> str:
    steps = [
        part and part.model_dump(include={"steps"}) for part in (target.command, target.build, target.setup)
    ]
    texts = [part and part.text for part in (target.function, target.cwd)]
    models = [target.kernel, target.capture, target.validation, target.unsupported, target.kernels]
    env = sorted((name, value.text) for name, value in target.env.items())
    texts += [target.python.text] if target.python else []
    return digest(steps, texts, env, [written_keys(model) for model in models])


def _names_read(target: Target, folder: Path) -> frozenset[str] | None:
    """The parameters that reach the program; None where Python code may read any."""
    kernel = target.kernel
    code = target.function.text if target.function else kernel and kernel.reference
    taken = python_arguments(code, folder) if isinstance(code, str) else frozenset()
    if taken is None:
        return None
    return target.program_names | taken


def _deciding_names(target: Target, direct: frozenset[str]) -> list[str] | None:
    """The parameters that tell one measurement from another; None where that is every axis.

    Only an axis that reaches the program through a `let` alone can make two cases equal. An axis that
    reaches nothing is a label, such as a trial number, and keeps its cases apart.
    """
    indirect = with_dependencies(direct, target.let).intersection(target.axes) - direct
    if not indirect:
        return None
    return [name for name in target.axes if name not in indirect] + sorted(direct.intersection(target.let))


@dataclass(frozen=True, slots=True)
class SetupOrBuild:
    """The steps that run before a case. Cases whose steps, variables and folder are equal share one."""

    id: str
    kind: str
    """`setup` or `build`."""
    steps: list[Argv]
    env: dict[str, str]
    cwd: str
    inputs: list[str]
    timeout: float
    family: str = ""
    """Equal for the variants that one target's `build` gives."""

    @property
    def has_folder(self) -> bool:
        """Whether it uses {build_dir}."""
        texts = (self.cwd, *self.env.values(), *(word for step in self.steps for word in step))
        return any(BUILD_DIR in text for text in texts)


@dataclass(frozen=True, slots=True)
class Patterns:
    """What to look for in a case's output and among its kernels."""

    captures: dict[str, Capture]
    right: re.Pattern[str] | None
    """`validate.regex`."""
    unsupported: re.Pattern[str] | None
    rows: Rows | None
    kernels: KernelChoice
    """Everything, where each row chooses its own."""
    values: dict[str, str]
    """The parameters that were filled in."""


@dataclass(slots=True)
class ResolvedCase:
    """A case's commands and settings, with its parameters filled in."""

    command: list[Argv]
    """Empty for a target that the harness runs."""
    harness_input: dict[str, Any] | None
    """What the harness is to run."""
    validate: list[Argv]
    env: dict[str, str]
    cwd: str
    inputs: list[str]
    setup: SetupOrBuild | None
    build: SetupOrBuild | None
    patterns: Patterns
    rows_file: str | None
    bounds: dict[str, float]
    iterations: int | None
    repeats: int
    warmup: int

    @property
    def preparations(self) -> list[SetupOrBuild]:
        return [preparation for preparation in (self.setup, self.build) if preparation]


class CaseResolver:
    """Makes a ResolvedCase of each of one target's cases. Raises LineError."""

    def __init__(self, spec: Spec, name: str) -> None:
        target = spec.targets[name]
        self._target, self._folder, self._name = target, spec.folder, name
        self._pattern_names = sorted(target.pattern_names(*target.patterns))
        self._counts_by_row = not names_in(target.iterations).isdisjoint(target.row_params)
        self._grid = [] if target.rows_choose_kernels or not target.kernels else target.kernels.grid
        self._pattern_line = min(
            (spec.line(name, key) for key in target.patterns if target.pattern_names(key)), default=1
        )
        self._shared_patterns: dict[tuple[str, ...], Patterns] = {}
        self._shared: dict[str, SetupOrBuild] = {}
        self._arguments: dict[str, frozenset[str] | None] = {}
        self._setup_words: set[str] | None = None
        self._visible: dict[str, tuple[list[str], list[int], bool]] = {}

    def __call__(self, scope: Scope) -> ResolvedCase:
        target, validation = self._target, self._target.validation
        rows = target.rows
        repeats = DEFAULT_REPEATS
        if target.repeats:
            repeats = target.repeats.count.count(scope) if target.repeats.count else target.repeats.min
        bounds = validation.max if validation else {}
        for formula in vars(target.work).values() if target.work else ():
            if formula and formula.names.isdisjoint(target.row_params):
                formula.number(scope)  # computed on reading, but a mistake should not wait until then
        return ResolvedCase(
            command=_steps(target.command, scope),
            harness_input=self._harness_input(scope) if target.in_harness else None,
            validate=_steps(validation.command, scope) if validation else [],
            env={name: value(scope) for name, value in target.env.items()},
            cwd=target.cwd(scope) if target.cwd else "",
            inputs=[pattern(scope) for pattern in target.inputs],
            setup=self._setup_or_build("setup", target.setup, scope) if target.setup else None,
            build=self._setup_or_build("build", target.build, scope) if target.build else None,
            patterns=self._patterns(scope),
            rows_file=rows.file(scope) if rows and rows.file else None,
            bounds={name: bound.number(scope) for name, bound in bounds.items()},
            iterations=None if self._counts_by_row else target.iteration_count(scope),
            repeats=repeats,
            warmup=target.warmup.count(scope, least=0) if target.warmup else 0,
        )

    def _patterns(self, scope: Scope) -> Patterns:
        target, names = self._target, self._pattern_names
        try:
            texts = tuple([as_typed(scope[name]) for name in names])
            texts += tuple([str(size.count(scope)) for size in self._grid])
            if texts not in self._shared_patterns:
                values = dict(zip(names, texts, strict=False))
                captures = target.capture.values if target.capture else {}
                self._shared_patterns[texts] = Patterns(
                    {name: fill_patterns(capture, names, values) for name, capture in captures.items()},
                    fill_patterns(target.validation, names, values).regex if target.validation else None,
                    fill_patterns(target.unsupported, names, values).regex if target.unsupported else None,
                    fill_patterns(target.rows, names, values) if target.rows else None,
                    KernelChoice() if target.rows_choose_kernels else target.kernel_choice(scope),
                    values,
                )
        except KeyError as error:
            raise LineError(self._pattern_line, f"a pattern needs {error}, which has no value here") from None
        except LineError:
            raise
        except ValueError as error:
            raise LineError(self._pattern_line, str(error)) from None
        return self._shared_patterns[texts]

    def _harness_input(self, scope: Scope) -> dict[str, Any]:
        target = self._target
        params = {name: scope[name] for name in (*target.axes, *target.let) if name in scope}
        harness_input: dict[str, Any] = {"iterations": target.iteration_count(scope)}
        if target.function:
            function = python_function(target.function(scope), self._folder, target.function.line)
            if target.python and (python := find_interpreter(target.python(scope), self._folder)):
                if not (target.setup or os.access(python, os.X_OK)):
                    raise LineError(target.python.line, f"python: there is no interpreter {python}")
                harness_input["python"] = python
            return harness_input | {"function": function, "params": params}
        assert target.kernel
        harness_input |= target.kernel.harness_input(scope, self._folder)
        # Cases that give the reference the same parameters can share its result.
        read = self._reference_names(harness_input["reference"])
        params = {name: value for name, value in params.items() if read is None or name in read}
        return harness_input | {"params": params}

    def _reference_names(self, reference: object) -> frozenset[str] | None:
        """None if Python code may read any parameter."""
        assert self._target.kernel
        if not isinstance(reference, str):
            return names_in(self._target.kernel.formulas) if reference else frozenset()
        if reference not in self._arguments:
            self._arguments[reference] = python_arguments(reference, self._folder)
        return self._arguments[reference]

    def _visible_to(self, kind: str, commands: list[Argv]) -> tuple[list[str], list[int], bool]:
        """Which variables and inputs a setup or build is given, and whether it runs in `cwd`.

        A build in {build_dir} gets every variable. Any other serves all cases, so one that differs between
        them is for the program alone, unless compilers read it or the steps or their scripts mention it.
        """
        target, is_build = self._target, kind == "build"
        steps = getattr(target, kind)
        varying = {*target.axes, "out_dir", *(() if is_build else ["build_dir"])}
        varying -= with_dependencies(names_in(steps), target.let)

        def is_constant(value: object) -> bool:
            return varying.isdisjoint(with_dependencies(names_in(value), target.let))

        variables = [name for name, value in target.env.items() if is_constant(value)]
        if is_build and (others := [name for name, value in target.env.items() if not is_constant(value)]):
            if not all(target.build_dir_uses):
                cwd = target.cwd.text.replace("{spec_dir}", SPEC_DIR) if target.cwd else ""
                words = ReferencedFiles(
                    (word for step in commands for word in step), self._folder, cwd, {}
                ).words
                others = [name for name in others if name in words or COMPILER_VARIABLE.fullmatch(name)]
            variables += [name for name in others if "out_dir" not in target.env[name].names]
        inputs = [index for index, value in enumerate(target.inputs) if "build_dir" not in value.names]
        inputs = [index for index in inputs if is_build and is_constant(target.inputs[index])]
        # Steps that never name {build_dir} can only mean to be run in it.
        elsewhere = {"out_dir", "build_dir"} if "build_dir" in names_in(steps) else {"out_dir"}
        in_cwd = target.cwd is not None and names_in(target.cwd).isdisjoint(elsewhere)
        return variables, inputs, in_cwd and (is_build or is_constant(target.cwd))

    def _read_by(self, commands: list[Argv], cwd: str, env: dict[str, str]) -> list[tuple[str, str]] | None:
        """The variables that a setup may read. Targets that differ only in others share one run of it."""
        if env and self._setup_words is None:
            texts = (word for step in commands for word in step)
            self._setup_words = ReferencedFiles(texts, self._folder, cwd, {}).words
        words = self._setup_words or ()
        return [(n, env[n]) for n in sorted(env) if n in words or COMPILER_VARIABLE.fullmatch(n)] or None

    def _setup_or_build(self, kind: str, steps: StepList, scope: Scope) -> SetupOrBuild:
        target, commands = self._target, _steps(steps, scope)
        if kind not in self._visible:
            self._visible[kind] = self._visible_to(kind, commands)
        variables, inputs, in_cwd = self._visible[kind]
        env = {name: target.env[name](scope) for name in variables}
        cwd = target.cwd(scope) if target.cwd and in_cwd else ""
        cwd = "" if cwd in (SPEC_DIR, ".") else cwd
        identity = digest(kind, commands, env if kind == "build" else self._read_by(commands, cwd, env), cwd)
        if identity not in self._shared:
            patterns = [target.inputs[index](scope) for index in inputs]
            timeout = steps.timeout or target.timeout
            self._shared[identity] = SetupOrBuild(
                identity, kind, commands, env, cwd, patterns, timeout, self._name
            )
        return self._shared[identity]


def _steps(steps: StepList | None, scope: Scope) -> list[Argv]:
    return [[word(scope) for word in step] for step in steps.steps] if steps else []
