"""The keys of a spec as pydantic models, how a target inherits the top-level keys, and the JSON Schema."""

from collections.abc import Container, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaWarningKind, models_json_schema

from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.units import NANOSECONDS
from profcollect.spec.fields import (
    SCALAR_SCHEMA,
    Formula,
    Formulas,
    Let,
    Model,
    Name,
    Regex,
    Scalar,
    Seconds,
    Steps,
    TemplateText,
    Text,
    Texts,
    Words,
    doc,
    fill_patterns,
    names_in,
    one_or_more,
    pattern_placeholders,
    shorthand,
    walk,
)
from profcollect.spec.formulas import DEVICE_NAMES, Constant, Expression, with_dependencies
from profcollect.spec.grid import CsvFile, Grid, Grids, axis_with_names_as_text, parameters
from profcollect.spec.kernel import Kernel
from profcollect.spec.limits import refuse_if_new
from profcollect.spec.profiling import (
    PROFILERS_MARKER,
    KernelChoice,
    Profilers,
    ProfilerSettings,
    ProfilersKey,
)
from profcollect.spec.report import ReportSettings
from profcollect.spec.values import NumberAsTyped, names_as_text

DEFAULT_REPEATS = 5
DEFAULT_TIMEOUT = 3600.0
LAUNCHES = "launches"
PROGRAM_KEYS = ("command", "kernel", "function")
# A capture with any other `unit` is stored as it was printed.
TIME_UNITS = ("ns", "us", "µs", "μs", "ms", "s")
_TIMES = {"duration": "duration_ns", "host_duration": "host_duration_ns"}

ExitCodes = Annotated[list[Annotated[int, Field(ge=1, le=255)]], one_or_more(int)]


def metric_name(capture: str) -> str:
    return _TIMES.get(capture, capture)


class Quantity(Model):
    unit: Text | None = doc("The unit of a number printed with none. Times (ns, us, ms, s) are stored in ns.")
    label: Text | None = doc("The metric's name in reports.")
    better: Literal["lower", "higher"] | None = doc("Whether a lower or a higher value is better.")

    @property
    def is_time(self) -> bool:
        return self.unit in TIME_UNITS

    @property
    def scale(self) -> float:
        """The factor from its `unit` to the unit that it is stored in."""
        return NANOSECONDS[self.unit] if self.unit in TIME_UNITS else 1.0


class Capture(Quantity):
    """A number in the program's output."""

    regex: Regex | None = doc("A regular expression whose group holds the number.")
    key: Text | None = doc("A key of a JSON line; dots reach nested keys.", alias="json")
    take: Literal["first", "last", "min", "max", "sum", "mean", "median"] | None = doc(
        "Which of several matches to use. By default the median, as an estimate if they differ."
    )
    total: bool = doc("The number covers all `iterations`, so divide it by them.", False)
    optional: bool = doc("Finding nothing does not fail the case.", False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.regex is None) == (self.key is None):
            refuse_if_new("give either `regex` or `json`")
        if self.regex and self.regex.groups != 1:
            refuse_if_new(
                f"the regex needs one (group) around the number and has {self.regex.groups}; "
                "write other groups as (?:...)"
            )
        return self


class Column(Quantity):
    column: Text = doc("The column's header, or a named group of `regex`.", ...)
    deviation: Text | None = doc("The column with its standard deviation.")
    unit_column: Text | None = doc("The column that gives each row's unit.")


class Rows(Model):
    """A program's own table, or a benchmark library's JSON: each row becomes a case."""

    file: TemplateText | None = doc("The file, best put in {out_dir}. By default, the standard output.")
    regex: Regex | None = doc("Matches one row, with a named group for each column.")
    params: dict[Name, Text] = doc("Parameter names to columns.", {})
    metrics: dict[Name, Annotated[Column, shorthand("column", Text | Column)]] = doc(
        "Metric names to columns. Leave it out for the JSON of Google Benchmark or NVBench.", {}
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.metrics or self.regex) and not (self.params and self.metrics):
            refuse_if_new("a table needs both `params` and `metrics`")
        groups = [name.casefold() for name in self.regex.groupindex] if self.regex else None
        for name in self.headers if groups is not None else ():
            if name.casefold() not in (groups or ()):
                refuse_if_new(f"the regex has no group (?P<{name}>...)")
        for name, column in self.columns.items():
            if column.unit_column and not (column.unit or name in CATALOGUE):
                refuse_if_new(f"{name} needs a `unit`, to which each row's own is converted")
        return self

    @property
    def columns(self) -> dict[str, Column]:
        """By the metrics' stored names. A time with a `unit_column` needs no `unit`."""
        given = self.metrics or {"duration": Column(column="real_time", unit_column="time_unit")}
        return {
            metric_name(name): column.model_copy(update={"unit": "ns"})
            if metric_name(name).endswith("_ns") and column.unit_column and not column.unit
            else column
            for name, column in given.items()
        }

    @property
    def headers(self) -> list[str]:
        own = ((each.column, each.deviation, each.unit_column) for each in self.metrics.values())
        return [*self.params.values(), *(name for names in own for name in names if name)]


class Captures(Model):
    """Metric names to captures; `duration` feeds `duration_ns`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Annotated[Capture, shorthand("regex", Text | Capture)]]

    rows: Rows | None = doc("A table or a benchmark library's JSON, with a case per row.")

    @property
    def values(self) -> dict[str, Capture]:
        return {metric_name(name): capture for name, capture in self.__pydantic_extra__.items()}

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {**self.values, **(self.rows.columns if self.rows else {})}


class Validation(Model):
    """How to check the program's result. Every check that is given must pass."""

    command: Steps | None = doc("Must exit 0. It runs before the case is timed.")
    after_command: bool | None = doc(
        "Run the target's command first, to check what it writes. By default, when both name {out_dir}."
    )
    regex: Regex | None = doc(
        "Must occur in the output of `command`, or without one, of every timed process."
    )
    exit_code: ExitCodes = doc("Exit codes by which the program says that its answer is wrong.", [])
    max: dict[Name, Formula] = doc("Upper bounds on the size of captured values, such as an error.", {})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.command or self.regex or self.exit_code or self.max):
            refuse_if_new("give `command`, `regex`, `exit_code` or `max`")
        return self


class Unsupported(Model):
    """How a program says that it does not support a variant. Either key alone is enough."""

    exit_code: ExitCodes = doc("Exit codes that mean the variant is unsupported.", [])
    regex: Regex | None = doc("Output that means the variant is unsupported.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.exit_code or self.regex):
            refuse_if_new("give `exit_code` or `regex`")
        return self


Measuring = Literal["auto", "always", "never"]
Precision = Literal["fp16", "fp32", "fp64", "tensor"]
_Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class PeakSettings(Model):
    measure: Measuring = doc(
        "auto measures a GPU, or a kernel's CPU, once and keeps the result; "
        "always measures anew in each run, even the CPU of a command.",
        "auto",
    )
    precision: Precision | None = doc(
        "The precision whose peak is used; by default, what counters, buffers or parameters suggest."
    )
    bandwidth_gbs: _Rate | None = doc("The peak memory bandwidth in GB/s.")
    fp32_gflops: _Rate | None = doc("The FP32 peak in GFLOP/s.")
    fp64_gflops: _Rate | None = doc("The FP64 peak in GFLOP/s.")
    fp16_gflops: _Rate | None = doc("The FP16 peak in GFLOP/s, which is never measured.")
    tensor_gflops: _Rate | None = doc("The tensor cores' peak in GFLOP/s, which is never measured.")

    @property
    def given(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if isinstance(value, float)}


def _one_word(text: str) -> str:
    if not text or not text.isprintable() or " " in text:
        raise ValueError(f"expected one word, not {text!r}")
    return text


_Word = Annotated[Text, AfterValidator(_one_word)]
_Count = Annotated[int, Field(ge=1)]


class SlurmSettings(Model):
    """Used by `profcollect run --slurm`; a flag of the same name replaces a key."""

    partition: _Word | None = doc("The partition.")
    account: _Word | None = doc("The account to charge.")
    gres: _Word | None = doc("Generic resources per task, such as gpu:1 or gpu:a100:1.")
    time: _Word | None = doc("The time limit per task, as sbatch takes it: 30, 2:00:00 or 1-12.")
    concurrency: _Count | None = doc("The most tasks that run at once.")
    tasks: _Count | None = doc("How many tasks share the cases.")
    preamble: Texts = doc("Shell lines that each job runs first, such as `module load cuda`.", [])
    args: Words = doc("More options for sbatch, such as --exclusive.", [])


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
    min: Annotated[int, Field(ge=3)] = doc("The fewest processes; their spread decides how many follow.", 6)
    max: Annotated[int, Field(ge=3)] = doc("The most processes for a precision.", 100)
    max_time: Seconds = doc("The most seconds per case for a precision.", 120)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.count is None) == (self.precision is None):
            refuse_if_new("give a count or a `precision`")
        if self.max < self.min:
            refuse_if_new(f"`max` is below `min`, which is {self.min}")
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
    better: Literal["lower", "higher"] | None = doc("Whether a lower or a higher value is better.")


def _needs_mapping(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("expected a mapping of `programs`, `modules` or `devices`")
    return value


class Target(Model):
    """A program or a kernel, and how to measure it."""

    description: Text | None = doc("What it is, for readers of the spec.")
    command: Steps | None = doc("The program and its arguments. No shell reads it.")
    kernel: Kernel | None = doc("A kernel to compile, check and time, in place of `command`.")
    function: TemplateText | None = doc(
        "file.py:name, which returns the callable to time, in place of `command`."
    )
    python: TemplateText | None = doc(
        "The interpreter or virtual environment that runs `function`. It does not need profcollect."
    )
    build: Steps | None = doc("Runs once for each distinct command, with a {build_dir} of its own.")
    setup: Steps | None = doc("Runs once, before any build.")
    grid: Grids = doc("The parameters to sweep, or a list of grids whose cases are combined.", [{}])
    where: Formulas = doc("Conditions that a case must meet.", [])
    let: dict[Name, Let] = doc("Parameters computed from others.", {})
    env: dict[Annotated[str, Field(pattern="^[^=\0]+$")], TemplateText] = doc(
        "Environment variables to set.", {}
    )
    cwd: TemplateText | None = doc("The working folder; by default, the spec's.")
    timeout: Seconds = doc("Seconds per process.", DEFAULT_TIMEOUT)
    inputs: Annotated[list[TemplateText], one_or_more(Text)] = doc(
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
    validation: Validation | None = doc("How to check the program's result.", alias="validate")
    unsupported: Unsupported | None = doc("How the program says that it does not support a variant.")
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
    baseline: dict[Name, Scalar] = doc(
        "The parameters, or the target, of the case that speedups refer to.", {}
    )
    report: ReportSettings | None = doc("Which tables and charts to draw.")

    @property
    def chosen_profilers(self) -> Profilers:
        return self.profilers or Profilers()

    @property
    def axes(self) -> list[str]:
        """The parameters that its grids set."""
        return list(dict.fromkeys(name for grid in self.grid for name in parameters(grid)))

    @property
    def rows(self) -> Rows | None:
        return self.capture.rows if self.capture else None

    @property
    def row_params(self) -> list[str]:
        """The parameters that rows give. A benchmark library's JSON may have others too."""
        if self.rows is None:
            return []
        is_named = self.rows.metrics or "benchmark" in self.rows.params.values()
        return [*self.rows.params] if is_named else list(dict.fromkeys(["benchmark", *self.rows.params]))

    @property
    def rows_choose_kernels(self) -> bool:
        """Whether `kernels` names a parameter of the rows, so that each row has its own."""
        named = self.kernels and pattern_placeholders(self.kernels) | with_dependencies(
            names_in(self.kernels.grid), self.let
        )
        return bool(named and not named.isdisjoint(self.row_params))

    @property
    def in_harness(self) -> bool:
        return self.kernel is not None or self.function is not None

    def is_per_launch(self, params: Container[str] = ()) -> bool:
        """Whether it says `iterations: launches`, and no parameter, here or in `params`, has that name."""
        says_so = self.iterations is not None and self.iterations.text == LAUNCHES
        return says_so and LAUNCHES not in params and LAUNCHES not in (*self.axes, *self.let)

    def iteration_count(self, scope: Mapping[str, Any]) -> int | None:
        """The number that `iterations` gives, if it gives one. Raises LineError."""
        return self.iterations.count(scope) if self.iterations and not self.is_per_launch(scope) else None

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
        parts += [self.python, self.kernels and self.kernels.grid]
        parts += [self.iterations, self.capture, self.kernel, self.kernel and self.kernel.formulas]
        return names_in(parts) | self.pattern_names(*self.patterns)

    @property
    def patterns(self) -> dict[str, list[Model]]:
        """For each key that searches for text, its models whose patterns may name parameters."""
        parts: dict[str, list[Model | None]] = {
            "capture": [*self.capture.values.values(), self.rows] if self.capture else [],
            "validate": [self.validation],
            "unsupported": [self.unsupported],
            "kernels": [self.kernels],
        }
        return {key: [part for part in found if part] for key, found in parts.items()}

    def pattern_names(self, *keys: str) -> frozenset[str]:
        """The parameters and built-in names in the patterns of these keys."""
        written = {name for key in keys for part in self.patterns[key] for name in pattern_placeholders(part)}
        return frozenset(written and written.intersection([*self.axes, *self.let, *DEVICE_NAMES, "target"]))

    def kernel_choice(self, scope: Mapping[str, Any]) -> KernelChoice:
        """`kernels` for one case. Raises ValueError."""
        names = {*self.pattern_names("kernels"), *scope}  # an imported case has parameters that no grid lists
        if self.kernels is None:
            return KernelChoice()
        choice = fill_patterns(self.kernels, names, scope)
        sizes = [Expression(str(size.count(scope))) for size in choice.grid]
        return choice.model_copy(update={"grid": sizes}) if sizes else choice

    @property
    def formula_names(self) -> frozenset[str]:
        """The parameters that formulas read, or that Python code may."""
        parts = [self, self.kernel and self.kernel.formulas]
        in_python = self.function or (self.kernel and isinstance(self.kernel.reference, str))
        return names_in([*walk(parts, Expression)]).union([*self.axes, *self.let] if in_python else [])

    def with_names_as_text(self) -> "Target":
        """These keys, with the parameter values that only look like numbers as text."""
        constants = {name: let for name, let in self.let.items() if isinstance(let, Constant)}
        if not (
            constants or any(walk(self.grid, CsvFile)) or any(True for _ in walk(self.grid, NumberAsTyped))
        ):
            return self
        read = self.formula_names
        lets = {
            name: Constant(names_as_text([let.given], in_formulas=name in read)[0], let.line)
            for name, let in constants.items()
        }
        grids = [
            {name: axis_with_names_as_text(name, axis, read) for name, axis in grid.items()}
            for grid in self.grid
        ]
        return self.model_copy(update={"grid": grids, "let": self.let | lets})

    def inheriting(self, top: "Target") -> "Target":
        """These keys with the top-level ones: `env`, `let` and axes merge by name, and others replace."""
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


class SearchSettings(Model):
    """Try only some of the grid's points, each chosen by the results so far."""

    budget: _Count = doc("The most configurations to try in each search, failures included.", ...)
    seed: Annotated[int, Field(ge=0)] = doc("Seeds the random choices.", 0)
    metric: Text | None = doc("The metric to improve; by default, the time.")
    per: Texts = doc("Axes, such as a size, whose values each get a search of their own.", [])


class SpecFile(Target):
    """A profcollect spec."""

    name: Text | None = doc("The name of its folder under results/; by default, the file's name.")
    targets: dict[str, Target | None] = doc("Several programs or kernels, each with keys of its own.", {})
    order: Literal["varied", "fixed"] = doc(
        "`fixed` runs every round in the grid's order, for cases that rely on the one before.", "varied"
    )
    ignore: Texts = doc(
        "Files, folders, glob patterns or $VARIABLES whose changes cannot affect a result.", []
    )
    search: Annotated[SearchSettings, shorthand("budget", int | SearchSettings)] | None = doc(
        "Search the grid for its best point within a budget, in place of measuring all of it."
    )
    slurm: SlurmSettings | None = doc("What `run --slurm` asks of the cluster.")


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds: set[JsonSchemaWarningKind] = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        if not described.get("default"):
            described.pop("default", None)  # editors would offer an empty value
        return described


def spec_schema(profilers: Mapping[str, type[ProfilerSettings]]) -> dict[str, Any]:
    models: list[type[BaseModel]] = [SpecFile, *profilers.values()]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Generator
    )
    definitions = whole["$defs"]
    by_name = {
        "type": "object",
        "properties": {
            name: {"anyOf": [references[model, "validation"], {"type": "null"}]}
            for name, model in profilers.items()
        },
        "additionalProperties": False,
    }
    named = {"type": "object", "required": ["name"], "properties": {"name": {"enum": [*profilers]}}}
    choices = [
        {"enum": ["auto", "none", *profilers]},
        {"type": "array", "items": {"anyOf": [{"enum": ["auto", *profilers]}, by_name, named]}},
        {
            "type": "object",
            "properties": {"auto": by_name},
            "required": ["auto"],
            "additionalProperties": False,
        },
        by_name,
    ]
    for definition in definitions.values():
        for field in definition.get("properties", {}).values():
            if field.pop("$comment", None) == PROFILERS_MARKER:
                field["anyOf"] = choices
    return {
        "$schema": _Generator.schema_dialect,
        **definitions.pop("SpecFile"),
        "title": "profcollect spec",
        "$defs": definitions,
    }
