"""A case's commands and settings, with its parameters filled in."""

import re
from dataclasses import dataclass
from typing import Any

from profcollect.spec.fields import StepList, fill_patterns, names_in
from profcollect.spec.formulas import BUILD_DIR, SPEC_DIR, Scope, with_dependencies
from profcollect.spec.kernel import existing_file
from profcollect.spec.keys import DEFAULT_REPEATS, Capture
from profcollect.spec.load import Spec
from profcollect.spec.plan import digest
from profcollect.spec.problems import LineError
from profcollect.spec.profiling import KernelChoice
from profcollect.spec.scripts import Mentions
from profcollect.spec.values import as_typed

COMPILER_VARIABLE = re.compile(
    r".*FLAGS(_APPEND)?|CC|CXX|FC|NVCC|HIPCC|CUDAARCHS|CPATH|.*INCLUDE_PATH|LIBRARY_PATH"
)

Argv = list[str]


@dataclass(frozen=True, slots=True)
class Preparation:
    """A setup or a build. Cases whose preparations are equal share one."""

    id: str
    kind: str
    steps: list[Argv]
    env: dict[str, str]
    cwd: str
    inputs: list[str]
    timeout: float

    @property
    def has_folder(self) -> bool:
        texts = (self.cwd, *self.env.values(), *(word for step in self.steps for word in step))
        return any(BUILD_DIR in text for text in texts)


@dataclass(frozen=True, slots=True)
class Patterns:
    """What to look for in a case's output and among its kernels."""

    captures: dict[str, Capture]
    right: re.Pattern[str] | None
    unsupported: re.Pattern[str] | None
    kernels: KernelChoice
    values: dict[str, str]
    """The parameters that were filled in."""


@dataclass(slots=True)
class Recipe:
    command: list[Argv]
    """Empty for a target that the harness runs."""
    harness_input: dict[str, Any] | None
    """What the harness is to run."""
    validate: list[Argv]
    env: dict[str, str]
    cwd: str
    inputs: list[str]
    setup: Preparation | None
    build: Preparation | None
    patterns: Patterns
    rows_file: str | None
    bounds: dict[str, float]
    iterations: int | None
    repeats: int
    warmup: int

    @property
    def preparations(self) -> list[Preparation]:
        return [preparation for preparation in (self.setup, self.build) if preparation]


class Recipes:
    """Makes the recipes of one target's cases. Raises LineError."""

    def __init__(self, spec: Spec, name: str) -> None:
        target = spec.targets[name]
        self._target, self._folder = target, spec.folder
        self._pattern_names = sorted(target.pattern_names(*target.patterns))
        self._pattern_line = min(
            (spec.line(name, key) for key in target.patterns if target.pattern_names(key)), default=1
        )
        self._shared_patterns: dict[tuple[str, ...], Patterns] = {}
        self._shared: dict[str, Preparation] = {}
        self._visible: dict[str, tuple[list[str], list[int], bool]] = {}

    def __call__(self, scope: Scope) -> Recipe:
        target, validation = self._target, self._target.validation
        rows = target.capture.rows if target.capture else None
        repeats = target.repeats
        for formula in vars(target.work).values() if target.work else ():
            if formula and formula.names.isdisjoint(target.row_params):
                formula.number(scope)  # computed on reading, but a mistake should not wait until then
        return Recipe(
            command=_steps(target.command, scope),
            harness_input=self._harness_input(scope) if target.in_harness else None,
            validate=_steps(validation.command, scope) if validation else [],
            env={name: value(scope) for name, value in target.env.items()},
            cwd=target.cwd(scope) if target.cwd else "",
            inputs=[pattern(scope) for pattern in target.inputs],
            setup=self._preparation("setup", target.setup, scope) if target.setup else None,
            build=self._preparation("build", target.build, scope) if target.build else None,
            patterns=self._patterns(scope),
            rows_file=rows.file(scope) if rows and rows.file else None,
            bounds={name: bound.number(scope) for name, bound in validation.max.items()}
            if validation
            else {},
            iterations=target.iteration_count(scope),
            repeats=(repeats.count.count(scope) if repeats.count else repeats.min)
            if repeats
            else DEFAULT_REPEATS,
            warmup=target.warmup.count(scope, least=0) if target.warmup else 0,
        )

    def _patterns(self, scope: Scope) -> Patterns:
        target, names = self._target, self._pattern_names
        try:
            texts = tuple([as_typed(scope[name]) for name in names])
            if texts not in self._shared_patterns:
                values = dict(zip(names, texts, strict=True))
                captures = target.capture.values if target.capture else {}
                self._shared_patterns[texts] = Patterns(
                    {name: fill_patterns(capture, names, values) for name, capture in captures.items()},
                    fill_patterns(target.validation, names, values).regex if target.validation else None,
                    fill_patterns(target.unsupported, names, values).regex if target.unsupported else None,
                    target.kernel_choice(values),
                    values,
                )
        except KeyError as error:
            raise LineError(self._pattern_line, f"a pattern needs {error}, which has no value here") from None
        except ValueError as error:
            raise (
                error if isinstance(error, LineError) else LineError(self._pattern_line, str(error))
            ) from None
        return self._shared_patterns[texts]

    def _harness_input(self, scope: Scope) -> dict[str, Any]:
        target = self._target
        params = {name: scope[name] for name in (*target.axes, *target.let) if name in scope}
        harness_input: dict[str, Any] = {"iterations": target.iteration_count(scope)}
        if target.function:
            return harness_input | {
                "function": self._python(target.function(scope), target.function.line),
                "params": params,
            }
        assert target.kernel
        harness_input |= target.kernel.harness_input(scope, self._folder)
        if isinstance(harness_input["reference"], str):
            harness_input |= {
                "reference": self._python(harness_input["reference"], target.kernel.source.line),
                "params": params,
            }
        else:
            read = names_in(target.kernel.formulas) if harness_input["reference"] else frozenset()
            harness_input["params"] = {name: value for name, value in params.items() if name in read}
        return harness_input

    def _python(self, reference: str, line: int) -> str:
        file, colon, name = reference.rpartition(":")
        if not (colon and name.isidentifier()):
            raise LineError(line, f"'{reference}' should be written as file.py:name")
        return f"{existing_file(file, self._folder, line)}:{name}"

    def _visible_to(self, kind: str, commands: list[Argv]) -> tuple[list[str], list[int], bool]:
        """Which variables and inputs a setup or build is given, and whether it runs in `cwd`.

        A build in {build_dir} gets every variable. Any other serves all cases, so one that differs between
        them is for the program alone, unless compilers read it or the steps or their scripts mention it.
        """
        target, is_build = self._target, kind == "build"
        steps = getattr(target, kind)
        varying = {*target.axes, "out_dir", *(() if is_build else ["build_dir"])}
        varying -= with_dependencies(names_in(steps), target.let)

        def steady(value: object) -> bool:
            return varying.isdisjoint(with_dependencies(names_in(value), target.let))

        variables = [name for name, value in target.env.items() if steady(value)]
        if is_build and (others := [name for name, value in target.env.items() if not steady(value)]):
            if not all(target.build_dir_uses):
                cwd = target.cwd.text.replace("{spec_dir}", SPEC_DIR) if target.cwd else ""
                words = Mentions((word for step in commands for word in step), self._folder, cwd, {}).words
                others = [name for name in others if name in words or COMPILER_VARIABLE.fullmatch(name)]
            variables += [name for name in others if "out_dir" not in target.env[name].names]
        inputs = [index for index, value in enumerate(target.inputs) if "build_dir" not in value.names]
        inputs = [index for index in inputs if is_build and steady(target.inputs[index])]
        # Steps that never name {build_dir} can only mean to be run in it.
        elsewhere = {"out_dir", "build_dir"} if "build_dir" in names_in(steps) else {"out_dir"}
        in_cwd = target.cwd is not None and names_in(target.cwd).isdisjoint(elsewhere)
        return variables, inputs, in_cwd and (is_build or steady(target.cwd))

    def _preparation(self, kind: str, steps: StepList, scope: Scope) -> Preparation:
        target, commands = self._target, _steps(steps, scope)
        if kind not in self._visible:
            self._visible[kind] = self._visible_to(kind, commands)
        variables, inputs, in_cwd = self._visible[kind]
        env = {name: target.env[name](scope) for name in variables}
        cwd = target.cwd(scope) if target.cwd and in_cwd else ""
        cwd = "" if cwd in (SPEC_DIR, ".") else cwd
        identity = digest(kind, commands, env if kind == "build" else None, cwd)
        if identity not in self._shared:
            patterns = [target.inputs[index](scope) for index in inputs]
            timeout = steps.timeout or target.timeout
            self._shared[identity] = Preparation(identity, kind, commands, env, cwd, patterns, timeout)
        return self._shared[identity]


def _steps(steps: StepList | None, scope: Scope) -> list[Argv]:
    return [[word(scope) for word in step] for step in steps.steps] if steps else []
