"""Checks that look across a spec's keys, and across its planned cases. Each adds problems to the spec."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from profcollect.model import Case
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.spec.document import NO_BREAK_SPACE, SPACE_HINT, KeyPath, YamlScalar
from profcollect.spec.fields import Template, names_in, pattern_placeholders, walk
from profcollect.spec.formulas import (
    ARRAY_CONSTANTS,
    BUILD_DIR,
    DEVICE_NAMES,
    FIXED_NAMES,
    FOLDER_NAMES,
    SPEC_DIR,
    Expression,
    looks_like_a_counter,
    with_dependencies,
)
from profcollect.spec.grid import parameters, parameters_of
from profcollect.spec.keys import LAUNCHES, PROGRAM_KEYS, Target, metric_name
from profcollect.spec.load import Spec
from profcollect.spec.plan import ResolvedCase
from profcollect.spec.report import ReportSettings
from profcollect.spec.selection import Baselines, Point
from profcollect.spec.values import show, show_params
from profcollect.text import nearest, suggest


def check_spec(spec: Spec, *, to_run: bool) -> None:
    """Without `to_run`, the spec is only read for its formulas, and needs no program."""
    every = [TargetChecks(spec, name) for name in spec.targets]
    for checks in every:
        checks.formulas()
        checks.baseline(every)
        if to_run:
            checks.program()
    _check_report(spec, every)
    if to_run:
        _check_search(spec, every)


class TargetChecks:
    """One target's checks: that the names it uses exist, and that its keys agree."""

    def __init__(self, spec: Spec, name: str) -> None:
        self.spec, self.name, self.target = spec, name, spec.targets[name]
        self.broken = spec.broken[name]
        self.params = [
            *self.target.axes,
            *self.target.let,
            *self._names_in_broken("grid"),
            *self._names_in_broken("let"),
        ]
        self.params += [name for name in spec.known_params if name not in self.target.row_params]
        self.known = [*self.params, *DEVICE_NAMES, *FIXED_NAMES]
        # A mistyped `grid` would make every placeholder unknown too.
        valid = {field.alias or key for key, field in Target.model_fields.items()}
        self.knows_every_name = not any(
            key not in valid and nearest(key, ["grid", "let"]) for key in self.broken
        )

    def _names_in_broken(self, key: str) -> list[str]:
        """The names under a key that was left out for a mistake."""
        if key not in self.broken:
            return []
        places = ((key,), ("targets", self.name, key))
        paths = (path for path in self.spec.document.lines if path[:1] in places or path[:3] in places)
        syntax = (key, "from", "to", "step", "factor", "expr", "csv")
        return [name for *_, name in paths if isinstance(name, str) and name not in syntax]

    def report(self, key: str, message: str, *rest: str | int) -> None:
        self.spec.report(self.spec.line(self.name, key, *rest), f"{key}: {message}")

    def names(self, key: str, value: object, known: Collection[str], *, counters: bool = False) -> None:
        """Report each name that the formulas and templates in `value` read, and that is not `known`."""
        for formula in walk(value, Expression):
            for name in formula.names.difference(known, formula.counters if counters else ()):
                self._unknown(key, formula, name, known)
            if "spec_dir" in formula.names:
                self.spec.report(
                    formula.line, f"{key}: a formula cannot read spec_dir; write {{spec_dir}} in the command"
                )
        for template in walk(value, Template):
            for name in template.names.difference(known):
                self._unknown(key, template, name, known)

    def _unknown(self, key: str, source: Expression | Template, name: str, known: Collection[str]) -> None:
        hint = suggest(name, known)
        if name in self.known or name in FOLDER_NAMES:
            message = f"'{name}' cannot be used in `{key}`, since it has no value yet"
        elif not self.knows_every_name:
            return
        elif isinstance(source, Template):
            literal = "" if nearest(name, known) else " (write {{ and }} for literal braces)"
            message = f"unknown placeholder {{{name}}}{literal}{hint}"
        elif source.text == name and key in ("let", "kernel") and not nearest(name, known):
            message = f"unknown name '{name}'; this is a formula, so write text as \"'{name}'\""
        else:
            message = f"unknown name '{name}' in '{source.text}'{hint}"
        self.spec.report(source.line, f"{key}: {message}")

    def formulas(self) -> None:
        target = self.target
        self._grids()
        self.names("let", target.let, self.known)
        self._cycles("let", target.let)
        self.names("where", target.where, self.known)
        read_later = [*self.known, *target.row_params]
        self.names("work", target.work, read_later)
        self.names("metrics", target.metrics, [*read_later, *self.metrics], counters=True)
        self._cycles("metrics", {name: metric.expr for name, metric in target.metrics.items()})
        self._own_metrics()

    @property
    def captured(self) -> list[str]:
        quantities = self.target.capture.quantities if self.target.capture else {}
        return [*quantities, *map(metric_name, self._names_in_broken("capture"))]

    @property
    def metrics(self) -> list[str]:
        return [*CATALOGUE, *self.captured, *self.target.metrics, *self._names_in_broken("metrics")]

    def _grids(self) -> None:
        target = self.target
        for name in [*target.axes, *target.let, *target.row_params]:
            key = "grid" if name in target.axes else "let" if name in target.let else "capture"
            if name in (*FIXED_NAMES, *FOLDER_NAMES, "run"):
                self.report(key, f"'{name}' is a built-in name; call the parameter something else", name)
            elif name in target.let and name in (*target.axes, *target.row_params):
                # An axis may be a column too: a program can say which back end really ran.
                other = "grid" if name in target.axes else "capture.rows"
                self.report(key, f"'{name}' is set by both `let` and `{other}`", name)
        for grid in target.grid:
            earlier: list[str] = []
            for name, axis in grid.items():
                later = set(parameters(grid)).difference(earlier)
                self.names("grid", axis, self.known)
                for needed in later & with_dependencies(names_in(axis), target.let):
                    self.report("grid", f"'{name}' needs '{needed}', which must be an earlier axis", name)
                for twice in set(earlier).intersection(parameters_of(name, axis)):
                    self.report("grid", f"two axes set '{twice}'", name)
                earlier += parameters_of(name, axis)

    def _cycles(self, key: str, formulas: Mapping[str, Expression]) -> None:
        for name, formula in formulas.items():
            if name in with_dependencies(formula.names, formulas):
                self.spec.report(formula.line, f"{key}: '{name}' is computed from itself")
                self.broken.add(key)

    def _own_metrics(self) -> None:
        target = self.target
        quantities = target.capture.quantities if target.capture else {}
        for name in target.metrics:
            if name in CATALOGUE or name in quantities:
                self.report("metrics", f"'{name}' is already a metric; choose another name", name)
        for name in {*target.metrics, *quantities}.intersection([*self.params, *target.row_params]):
            self.report("metrics" if name in target.metrics else "capture", f"'{name}' is a parameter", name)
        for name, quantity in quantities.items():
            place = name.removesuffix("_ns")
            unit = CATALOGUE[name].unit if name in CATALOGUE else None
            if name in ("wall_ns", "speedup", "baseline_duration_ns"):
                self.report("capture", f"profcollect measures '{name}' itself; choose another name", name)
            elif unit == "ns" and not quantity.is_time:
                given = f", not '{quantity.unit}'" if quantity.unit else ""
                message = f"{place} needs the `unit` that it is printed in: ns, us, ms or s{given}"
                self.report("capture", message, place)
            elif unit not in (None, "ns") and quantity.unit not in (None, unit):
                self.report("capture", f"'{name}' is in {unit or 'no unit'}; choose another name", name)
            elif name.endswith(("_us", "_ms", "_s")) and quantity.scale != 1:
                self.report(
                    "capture", f"a time with a `unit` is stored in ns: rename '{name}', or drop it", name
                )

    def baseline(self, others: "list[TargetChecks]") -> None:
        known = [name for other in others for name in (*other.params, *other.target.row_params)]
        for name, value in self.target.baseline.items():
            if name == "target" and value not in self.spec.targets:
                self.report("baseline", f"no target '{value}'{suggest(str(value), self.spec.targets)}", name)
            elif name != "target" and name not in known and any(other.params for other in others):
                self.report(
                    "baseline", f"unknown parameter '{name}'{suggest(name, [*known, 'target'])}", name
                )

    def program(self) -> None:
        target = self.target
        given = [key for key in PROGRAM_KEYS if getattr(target, key) is not None]
        if len(given) > 1:
            self.report(
                given[1], f"a target has one of `command`, `kernel` and `function`, not {' and '.join(given)}"
            )
        mistyped = any(nearest(key, PROGRAM_KEYS) for key in self.broken)
        if not given and not mistyped and not self.broken & {"cmd", "run", "targets"}:
            self.spec.report(
                self.spec.line(self.name, "command"),
                f"'{self.name}' needs a `command`, a `kernel` or a `function`",
            )
        built = ["build_dir"] if target.build or "build" in self.broken else []
        in_pass = [*self.known, *built, "out_dir"]
        for key in ("command", "env", "cwd", "capture"):
            self._templates(key, getattr(target, key), in_pass)
        self._templates("validate", target.validation, in_pass)
        self._templates("inputs", target.inputs, [*self.known, *built])
        self.names("build", target.build, [*self.known, *built])
        self.names("setup", target.setup, self.known)
        for key in ("function", "python", "repeats", "warmup"):
            self.names(key, getattr(target, key), self.known)
        per_row = [*self.known, *target.row_params]
        self.names("iterations", target.iterations, [*per_row, *[LAUNCHES] * target.is_per_launch()])
        self.names("kernels", target.kernels and target.kernels.grid, per_row)
        if target.kernel:
            self.names(
                "kernel",
                [target.kernel, target.kernel.formulas],
                [*self.known, *target.kernel.own_names, *ARRAY_CONSTANTS],
            )
            for name in target.kernel.own_names.intersection(self.params):
                self.report("kernel", f"'{name}' is also a parameter; rename one of them")
        for name, value in target.env.items():
            if re.search(rf"\$\W*{re.escape(name)}\b", value.text):
                self.report(
                    "env", f"no shell reads it, so ${name} would stay as written; spell the value out", name
                )
        self._patterns()
        self._setup()
        self._measurement()
        self._fallback()

    def _templates(self, key: str, value: object, known: list[str]) -> None:
        if "build_dir" in names_in(value) and "build_dir" not in known:
            self.report(key, "{build_dir} needs a `build`")
        self.names(key, value, [*known, "build_dir"])

    def _patterns(self) -> None:
        """Only a near miss of a parameter is an error, since a regex may look for real braces."""
        usable = [*self.params, *DEVICE_NAMES, "target"]
        for key, parts in self.target.patterns.items():
            for name in set().union(*map(pattern_placeholders, parts)).difference(usable):
                if name in self.target.row_params:
                    kernels = self.target.kernels
                    if key != "kernels" or (kernels and f"{{{name}}}" in (kernels.nvtx or "")):
                        self.report(key, f"{{{name}}} is read from the rows, so this pattern cannot use it")
                elif near := nearest(name, [*self.params, *self.target.row_params]):
                    hint = f"did you mean '{near}'? Write \\{{ for a literal brace"
                    self.report(key, f"unknown placeholder {{{name}}}; {hint}")

    def _setup(self) -> None:
        read = with_dependencies(names_in(self.target.setup), self.target.let)
        if varying := read.intersection(self.target.axes):
            self.report(
                "setup", f"it runs once, so it cannot depend on {', '.join(sorted(varying))}; use `build`"
            )

    def _measurement(self) -> None:
        target = self.target
        chosen = target.chosen_profilers
        has_timer = target.in_harness or "duration_ns" in self.captured
        if target.timing == "program" and not has_timer:
            self.report("timing", "`program` needs the program's own timer under `capture.duration`")
        if target.timing in ("trace", "counters") and not chosen.auto and not chosen.uses:
            self.report("timing", f"`{target.timing}` needs a profiler")
        if target.rows and target.timing == "wall":
            self.report("capture", "the wall clock cannot tell one row's work from another's", "rows")
        is_profiled = target.timing in ("trace", "counters") or (chosen.uses and not chosen.auto)
        if target.rows and is_profiled and not target.rows_choose_kernels:
            remedy = f"name each row's kernels, as in kernels: '{{{target.row_params[0]}}}'"
            self.report("capture", f"profilers cannot tell one row's work from another's; {remedy}", "rows")
        if target.rows and target.in_harness:
            self.report("capture", "`rows` needs a `command`", "rows")
        if target.python and not any(t.function for t in self.spec.targets.values()):
            self.report("python", "it names the interpreter of a `function`; in a command, write the path")
        if target.in_harness and target.capture and "duration_ns" in target.capture.values:
            self.report("capture", "the harness times a `kernel` or a `function` itself", "duration")
        if target.kernel and target.device != "auto":
            self.report("device", "a kernel's device is chosen by `kernel.runtime`")
        for name in target.validation.max if target.validation and not target.function else ():
            if metric_name(name) not in self.captured:
                self.report(
                    "validate", f"`max` names no capture '{name}'{suggest(name, self.captured)}", "max", name
                )
        has_count = (target.iterations and not target.is_per_launch()) or "iterations" in self.broken
        for name, capture in target.capture.values.items() if target.capture else ():
            if capture.total and not has_count:
                self.report("capture", "`total` needs `iterations` as a number", name.removesuffix("_ns"))

    def _fallback(self) -> None:
        chain, other = [self.name], self.target.fallback_for
        if other is not None and other not in self.spec.targets:
            self.report("fallback_for", f"no target '{other}'{suggest(other, self.spec.targets)}")
        while other in self.spec.targets and other not in chain:
            chain.append(other)
            other = self.spec.targets[other].fallback_for
        if other == self.name:
            self.report("fallback_for", f"'{self.name}' is its own fallback, directly or through others")
            self.broken.add("fallback_for")


def _check_search(spec: Spec, checks: list[TargetChecks]) -> None:
    if not (search := spec.top.search):
        return

    def report(key: str, message: str) -> None:
        spec.report(spec.document.line(("search", key)), f"search: {message}")

    axes = [axis for check in checks for axis in check.target.axes]
    for unknown in (name for name in search.per if name not in axes):
        report("per", f"'{unknown}' is no axis of the grid{suggest(unknown, axes)}")
    for check in checks:
        target, name = check.target, search.metric
        if target.rows:
            report("budget", "a trial must give one figure, so it cannot be used with `capture.rows`")
        own = {**(target.capture.quantities if target.capture else {}), **target.metrics}.get(name or "")
        if name and name not in check.metrics:
            report("metric", f"unknown metric '{name}'{suggest(name, check.metrics)}")
        elif name in CATALOGUE and (CATALOGUE[name].direction == "none" or name == "speedup"):
            report("metric", f"{name} cannot be searched for; use a time, a rate or a metric with `better`")
        elif (
            own
            and name not in CATALOGUE
            and not any(getattr(own, key, None) for key in ("better", "is_time"))
        ):
            report("metric", f"nothing says which end of {name} is better; give it `better`")
        # The shortest time among different problems would only find the smallest.
        listed = ((key, axis) for grid in target.grid for key, axis in grid.items())
        varying = {
            each
            for key, axis in listed
            if not isinstance(axis, list) or len(axis) > 1
            for each in parameters_of(key, axis)
        }
        sizes = with_dependencies(names_in(target.work), target.let) & varying - {*search.per}
        if sizes and name in (None, "duration_ns", "wall_ns", "host_duration_ns"):
            report(
                "per",
                f"{', '.join(sorted(sizes))} changes the `work`; "
                "list it under `per`, or use a rate as `metric`",
            )


def _check_report(spec: Spec, checks: list[TargetChecks]) -> None:
    known: dict[str, list[str]] = {
        "parameter": [name for check in checks for name in (*check.params, *check.target.row_params)],
        "metric": [name for check in checks for name in check.metrics],
    }
    # A function or a benchmark library has metrics of its own, and a spec that only imports has no grid.
    from_json = any(check.target.rows and not check.target.rows.metrics for check in checks)
    open_ended = {
        "parameter": from_json
        or not (all(check.knows_every_name for check in checks) and known["parameter"]),
        "metric": from_json or any(check.target.function for check in checks),
    }
    reports: dict[KeyPath, ReportSettings | None] = {("report",): spec.top.report}
    reports |= {("targets", name, "report"): target.report for name, target in spec.targets.items()}
    for path, report in reports.items():
        for place, kind, name in report.references() if report else ():
            is_counter = kind == "metric" and looks_like_a_counter(name)
            if name not in known[kind] and not is_counter and not open_ended[kind]:
                message = f"report: unknown {kind} '{name}'{suggest(name, known[kind])}"
                spec.report(spec.document.line((*path, *place)), message)


_SHARED_OUTPUT = (
    "build: it differs between cases but never names {build_dir}, so all of them would run "
    "the last program built; write its output into {build_dir}"
)
_UNUSED_OUTPUT = (
    "build: it differs between cases but nothing that runs names {build_dir}, so all of them would run "
    "one program; run the one in {build_dir}"
)


def check_builds(
    spec: Spec, cases: Sequence[Case], resolved_cases: Sequence[tuple[Case, ResolvedCase]]
) -> None:
    """Builds that differ must not share their output."""
    for name, target in spec.targets.items():
        # Judged by the parameters too, since another mistake may have left no resolved cases.
        used, (written, read) = names_in(target.build), target.build_dir_uses
        values = (
            {ascii([case.params.get(key) for key in used]) for case in cases if case.target == name}
            if used
            else ()
        )
        if len(values) > 1 and not (written and read):
            spec.report(spec.line(name, "build"), _UNUSED_OUTPUT if written else _SHARED_OUTPUT)
    owners: dict[object, str] = {}
    for case, resolved in resolved_cases:
        if (build := resolved.build) is None or BUILD_DIR in build.cwd:
            continue
        named = (following for step in build.steps for word, following in pairwise(step) if word == "-o")
        shared: list[object] = [
            (build.cwd, "-o", os.path.normpath(file)) for file in named if BUILD_DIR not in file
        ]
        if build.has_folder:  # a shared scratch file does no harm, since builds run one by one
            run = {os.path.normpath(word) for step in resolved.command for word in step}
            shared = [(build.cwd, "-o", file) for file in run if (build.cwd, "-o", file) in shared]
        else:
            # Targets also share an output if they share the `build` key, or run one local program.
            shared.append(id(spec.targets[case.target].build))
            if resolved.command and resolved.command[0][0].startswith((".", "\0")):
                shared.append((resolved.cwd, resolved.command[0][0]))
        if any(owners.setdefault(output, build.id) != build.id for output in shared):
            if not any(problem.line == spec.line(case.target, "build") for problem in spec.document.problems):
                spec.report(spec.line(case.target, "build"), _SHARED_OUTPUT)
            return


def check_files(spec: Spec, resolved_cases: Sequence[tuple[Case, ResolvedCase]]) -> None:
    """Without a setup or a build to make them, `cwd` and `inputs` must be there now."""
    plain = {
        (case.target, resolved.cwd, *resolved.inputs)
        for case, resolved in resolved_cases
        if not (resolved.setup or resolved.build)
    }
    for target, cwd, *inputs in plain:
        for key, text in [("cwd", cwd), *(("inputs", pattern) for pattern in inputs)]:
            path = text.replace(SPEC_DIR, ".")
            found = glob.iglob(path, root_dir=spec.folder, recursive=True)  # noqa: PTH207
            if "\0" not in path and not (os.path.exists(spec.folder / path) or any(found)):  # noqa: PTH110
                spec.report(spec.line(target, key), f"{key}: no '{path}' in {spec.folder}")


def check_baselines(
    spec: Spec, cases: Sequence[Case], running: Collection[str], *, may_be_absent: bool
) -> None:
    targets = spec.targets
    # Rows are known only once measured, so their baselines are checked on reading.
    if not any(target.baseline for target in targets.values()) or any(t.row_params for t in targets.values()):
        return
    points = [Point(case.id, case.target, case.params, case.target in running) for case in cases]
    baselines, planned = Baselines(points, targets), {case.target for case in cases}
    for name in running:
        if not (wanted := targets[name].baseline):
            continue
        line = spec.line(name, "baseline")
        if not (baselines.exist(name) or may_be_absent) and wanted.get("target", name) in planned:
            known = (show(case.params[key]) for case in cases for key in wanted if key in case.params)
            hint = suggest(show(next(iter(wanted.values()))), known)
            spec.report(line, f"baseline: no case has {show_params(wanted)}{hint}")
        try:
            for point in points:
                if point.target == name:
                    baselines.of(point)
        except ValueError as error:
            spec.report(line, f"baseline: {error}")


_REACH_THE_PROGRAM = ("command", "build", "setup", "validate", "grid", "env")
# A program would read the first number of these and drop the rest.
_MISTYPED_AXIS_VALUES = (
    (re.compile(r"\d+ *\.{2,3} *\d+"), "{from: FIRST, to: LAST}"),
    (re.compile(r"[-\d.]+( +[-\d.]+)+"), "commas between the values"),
    (re.compile(r"\d+( *(\*\*?|\^|<<) *\d+)+"), "the number, or {expr: '[2**10, 2**12]'}"),
)


def check_unquoted_text(spec: Spec) -> None:
    """Report unquoted text that is valid YAML, but was most likely meant as something else."""
    for line, message in dict(_suspect_text(spec)).items():
        spec.report(line, message)


def _suspect_text(spec: Spec) -> Iterator[tuple[int, str]]:
    data = spec.document.data
    every = [keys for keys in (data, *(data.get("targets") or {}).values()) if keys]
    for value in _unquoted([keys.get(key) for keys in every for key in _REACH_THE_PROGRAM]):
        if NO_BREAK_SPACE in value.typed:
            yield value.line, f"{SPACE_HINT}, or quote the value"
    listed = {value for target in spec.targets.values() for value in walk(target.grid, str)}
    for value in _unquoted([keys.get("grid") for keys in every]):
        for pattern, meant in _MISTYPED_AXIS_VALUES if value.typed in listed else ():
            if pattern.fullmatch(value.typed):
                yield value.line, f"{value} is one value of text; write {meant}, or quote it if that is meant"


def _unquoted(data: object) -> Iterator[YamlScalar]:
    return (value for value in walk(data, YamlScalar) if not value.is_quoted)
