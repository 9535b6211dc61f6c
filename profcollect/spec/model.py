"""The keys of a spec, and how a target's keys go over the top-level ones."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from profcollect.spec.expressions import Expression
from profcollect.spec.fields import (
    SCALAR_SCHEMA,
    Constant,
    Filled,
    Formula,
    Formulas,
    Let,
    Model,
    Name,
    Scalar,
    Seconds,
    Steps,
    Text,
    Texts,
    doc,
    names_in,
    one_or_more,
    shorthand,
    walk,
)
from profcollect.spec.grid import Grid, Grids, parameters, settled_axis
from profcollect.spec.kernel import Kernel
from profcollect.spec.limits import refuse
from profcollect.spec.outputs import Captures, Unsupported, Validation
from profcollect.spec.patterns import filled, placeholders
from profcollect.spec.peaks import Measuring, PeakSettings
from profcollect.spec.profiling import KernelChoice, Profilers, ProfilersKey
from profcollect.spec.report_settings import ReportSettings
from profcollect.spec.scope import DEVICE_FACTS
from profcollect.spec.slurm import SlurmSettings
from profcollect.spec.spelling import Spelt, settle

DEFAULT_REPEATS = 5
DEFAULT_TIMEOUT = 3600.0
LAUNCHES = "launches"
PROGRAM_KEYS = ("command", "kernel", "function")

DeviceName = Literal["cpu", "gpu", "cuda", "hip", "opencl", "webgpu"]


def _fraction(value: object) -> float:
    try:
        text = str(value).strip()
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = 0
    if not 0 < fraction < 1:
        raise ValueError("write a precision as a percentage, such as 2%")
    return fraction


class Repeats(Model):
    """A count of timed processes, or a precision to reach."""

    count: Formula | None = doc("Timed processes per case.")
    precision: Annotated[float, PlainValidator(_fraction), SCALAR_SCHEMA] | None = doc(
        "The half-width of the 95% interval to aim for, such as 2%."
    )
    min: Annotated[int, Field(ge=3)] = doc("The pilot's processes, whose spread fixes the count.", 6)
    max: Annotated[int, Field(ge=3)] = doc("The most processes for a precision.", 100)
    max_time: Seconds = doc("The most seconds per case for a precision.", 120)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.count is None) == (self.precision is None):
            refuse("give a count or a `precision`")
        if self.max < self.min:
            refuse(f"`max` is below `min`, which is {self.min}")
        return self


class Requirements(Model):
    programs: Texts = doc("Programs that must be installed.", [])
    modules: Texts = doc("Python modules that must be installed.", [])
    devices: Annotated[list[DeviceName], one_or_more(DeviceName)] = doc("Devices that must work.", [])
    hint: Text | None = doc("How to get what is missing, such as the command that installs it.")


class Work(Model):
    """What one iteration does, as formulas of the parameters."""

    flops: Formula | None = doc("Floating-point operations; gives gflops.")
    bytes: Formula | None = doc("Bytes moved; gives bandwidth_gbs.")
    items: Formula | None = doc("Items handled; gives items_per_s.")


class CustomMetric(Model):
    expr: Formula = doc("A formula over parameters, metrics and raw counters.", ...)
    label: Text | None = doc("Its name in reports.")
    unit: Text = doc("The unit that the formula gives.", "")
    better: Literal["lower", "higher"] | None = doc("Which end is marked as best.")


def _needs_mapping(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("expected a mapping of `programs`, `modules` or `devices`")
    return value


class Target(Model):
    """A program or a kernel, and how to measure it."""

    description: Text | None = doc("What it is, for readers of the spec.")
    command: Steps | None = doc("The program and its arguments. No shell reads it.")
    kernel: Kernel | None = doc("A kernel to compile, check and time, in place of `command`.")
    function: Filled | None = doc("file.py:name, which returns the callable to time, in place of `command`.")
    build: Steps | None = doc("Runs once per distinct expansion, with a {build_dir} of its own.")
    setup: Steps | None = doc("Runs once, before any build.")
    grid: Grids = doc("Axes in order, or a list of grids to unite.", [{}])
    where: Formulas = doc("Conditions that a case must meet.", [])
    let: dict[Name, Let] = doc("Parameters computed from others.", {})
    env: dict[Annotated[str, Field(pattern="^[^=\0]+$")], Filled] = doc("Environment variables to set.", {})
    cwd: Filled | None = doc("The working folder; by default, the spec's.")
    timeout: Seconds = doc("Seconds per process.", DEFAULT_TIMEOUT)
    inputs: Annotated[list[Filled], one_or_more(Text)] = doc(
        "Further files, folders or glob patterns that the result depends on.", []
    )
    device: DeviceName | Literal["auto"] = doc(
        "What a command or a function runs on. auto is the GPU if it is seen to be used, else the CPU.",
        "auto",
    )
    requires: Annotated[Requirements, BeforeValidator(_needs_mapping)] | None = doc(
        "Without these, the target is skipped."
    )
    fallback_for: Text | None = doc("Run this target only where that one is skipped.")
    profilers: ProfilersKey = doc("auto, [], or a list of profilers with their settings.", None)
    timing: Literal["auto", "trace", "program", "counters", "wall"] = doc(
        "Where duration_ns comes from.", "auto"
    )
    kernels: Annotated[KernelChoice, shorthand("include", Texts | KernelChoice)] | None = doc(
        "Which kernels count: name patterns, or a mapping."
    )
    iterations: Formula | None = doc(
        "How many times the program repeats its work; or `launches`, to take each kernel at its mean launch."
    )
    capture: Captures | None = doc("Values that the program reports.")
    validation: Validation | None = Field(None, alias="validate", description="How to tell a right answer.")
    unsupported: Unsupported | None = doc("How the program declines a variant.")
    repeats: Annotated[Repeats, shorthand("count", int | str | Repeats)] | None = doc(
        f"Timed processes per case, {DEFAULT_REPEATS} by default; or a precision."
    )
    warmup: Formula | None = doc("Processes run and discarded first.")
    work: Work | None = doc("What one iteration does.")
    peaks: Annotated[PeakSettings, shorthand("measure", Measuring | PeakSettings)] | None = doc(
        "The device's peak rates, for the roofline: when to measure them, or the figures to use instead."
    )
    metrics: dict[Name, Annotated[CustomMetric, shorthand("expr", Text | CustomMetric)]] = doc(
        "Your own formulas over parameters, metrics and raw counters.", {}
    )
    baseline: dict[Name, Scalar] = doc("The parameters, or the target, of the case that speedups divide.", {})
    report: ReportSettings | None = doc("Which tables and charts to draw.")

    @property
    def chosen_profilers(self) -> Profilers:
        return self.profilers or Profilers()

    @property
    def axes(self) -> list[str]:
        """The parameters that its grids set."""
        return list(dict.fromkeys(name for grid in self.grid for name in parameters(grid)))

    @property
    def row_params(self) -> list[str]:
        return list(self.capture.rows.params) if self.capture and self.capture.rows else []

    @property
    def in_harness(self) -> bool:
        return self.kernel is not None or self.function is not None

    @property
    def per_launch(self) -> bool:
        """Whether it says `iterations: launches`, and has no parameter of that name."""
        is_parameter = LAUNCHES in (*self.axes, *self.let)
        return self.iterations is not None and self.iterations.text == LAUNCHES and not is_parameter

    def iteration_count(self, scope: Mapping[str, Any]) -> int | None:
        """The number that `iterations` gives, if it gives one. Raises LineError."""
        return self.iterations.count(scope) if self.iterations and not self.per_launch else None

    @property
    def build_dir_uses(self) -> tuple[bool, bool]:
        """Whether the build can write into {build_dir}, and whether the program can read from it."""
        is_placed = "build_dir" in names_in([self.env, self.cwd])
        written, read = ("build_dir" in names_in(keys) for keys in (self.build, [self.command, self.kernel]))
        return written or is_placed, read or is_placed

    @property
    def program_names(self) -> frozenset[str]:
        """The names read by the keys that say what to run and how to read it."""
        parts: list[object] = [self.command, self.build, self.env, self.cwd, self.inputs, self.validation]
        parts += [self.iterations, self.capture, self.kernel, self.kernel and self.kernel.formulas]
        return names_in(parts) | self.pattern_names(*self.patterns)

    @property
    def patterns(self) -> dict[str, list[Model]]:
        """By key, the parts of it that search for text, and in which parameters are filled in."""
        parts: dict[str, list[Model | None]] = {
            "capture": [*self.capture.values.values()] if self.capture else [],
            "validate": [self.validation],
            "unsupported": [self.unsupported],
            "kernels": [self.kernels],
        }
        return {key: [part for part in found if part] for key, found in parts.items()}

    def pattern_names(self, *keys: str) -> frozenset[str]:
        """The parameters and built-in names in the patterns of these keys."""
        written = {name for key in keys for part in self.patterns[key] for name in placeholders(part)}
        return frozenset(written and written.intersection([*self.axes, *self.let, *DEVICE_FACTS, "target"]))

    def kernel_choice(self, scope: Mapping[str, Any]) -> KernelChoice:
        """`kernels` for one case. Raises ValueError."""
        names = {*self.pattern_names("kernels"), *scope}  # an imported case has parameters that no grid lists
        return filled(self.kernels, names, scope) if self.kernels else KernelChoice()

    @property
    def formula_names(self) -> frozenset[str]:
        """The parameters that formulas read, or that Python code may."""
        parts = [self, self.kernel and self.kernel.formulas]
        in_python = self.function or (self.kernel and isinstance(self.kernel.reference, str))
        return names_in([*walk(parts, Expression)]).union([*self.axes, *self.let] if in_python else [])

    def settled(self) -> "Target":
        """These keys, with the parameter values that only look like numbers as text."""
        constants = {name: let for name, let in self.let.items() if isinstance(let, Constant)}
        if not (constants or any(True for _ in walk(self.grid, Spelt))):
            return self
        read = self.formula_names
        lets = {
            name: Constant(settle([let.given], in_formulas=name in read)[0], let.line)
            for name, let in constants.items()
        }
        grids = [{name: settled_axis(name, axis, read) for name, axis in grid.items()} for grid in self.grid]
        return self.model_copy(update={"grid": grids, "let": self.let | lets})

    def over(self, top: "Target") -> "Target":
        """These keys over the top-level ones: `env`, `let` and axes merge by name, the rest replace."""
        own: dict[str, Any] = {key: getattr(self, key) for key in self.model_fields_set}
        keys = {key: getattr(top, key) for key in top.model_fields_set if key in Target.model_fields}
        keys.pop("report", None)
        if own.keys() & PROGRAM_KEYS:
            keys |= dict.fromkeys(PROGRAM_KEYS)
        # A target may turn an inherited axis into a `let` or zip it, or make an axis of a `let`.
        lets = {name: formula for name, formula in top.let.items() if name not in self.axes}
        grids = [{name: axis for name, axis in grid.items() if name not in self.let} for grid in top.grid]
        keys |= own | {
            "env": top.env | self.env,
            "let": lets | self.let,
            "grid": [_merged(inherited, grid) for inherited in grids for grid in self.grid],
        }
        return Target.model_construct().model_copy(update=keys)


def _merged(inherited: Grid, own: Grid) -> Grid:
    zipped = set(parameters(own)) - own.keys()
    return {name: axis for name, axis in inherited.items() if name not in zipped} | own


class SpecFile(Target):
    """A profcollect spec."""

    name: Text | None = doc("The study's name, and its results folder's; by default, the file's.")
    targets: dict[str, Target | None] = doc("Several programs or kernels, each with keys of its own.", {})
    order: Literal["varied", "fixed"] = doc(
        "`fixed` runs every round in the grid's order, for cases that rely on the one before.", "varied"
    )
    ignore: Texts = doc(
        "Files, folders, glob patterns or $VARIABLES whose changes cannot affect a result.", []
    )
    slurm: SlurmSettings | None = doc("What `run --slurm` asks of the cluster.")
