"""From a spec and the command line to the cases that this machine will measure. Nothing is written here."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from profcollect.devices.discovery import NoDevice
from profcollect.errors import ProfcollectError
from profcollect.model import Case, Device, Value
from profcollect.profilers.base import Profiler
from profcollect.results.folder import Options, TargetInfo
from profcollect.runner.choice import choose_profilers, override_profilers, profiler_settings
from profcollect.runner.machine import Machine
from profcollect.spec.checks import (
    check_baselines,
    check_builds,
    check_files,
    check_spec,
    check_unquoted_text,
)
from profcollect.spec.formulas import OUT_DIR, BuiltIns, Expression, Scope
from profcollect.spec.keys import Repeats, Target
from profcollect.spec.limits import MAX_CASES
from profcollect.spec.load import Spec
from profcollect.spec.plan import CaseResolver, ResolvedCase, SetupOrBuild, case_id, expand
from profcollect.spec.problems import LineError, UnknownValueError
from profcollect.spec.selection import apply_settings, known_values, parse_filter


@dataclass
class PlannedTarget:
    name: str
    keys: Target
    facts: BuiltIns
    device: Device | None = None
    skipped: str | None = None
    profilers: list[Profiler[Any]] = field(default_factory=list)

    @cached_property
    def auto(self) -> bool:
        return self.keys.chosen_profilers.auto

    @cached_property
    def only_assumes_gpu(self) -> bool:
        """It is a command or a function that names no device, and may well not use the machine's GPU."""
        is_on_gpu = self.device is not None and self.device.kind == "gpu"
        return is_on_gpu and self.keys.device == "auto" and not self.keys.kernel

    def info(self) -> TargetInfo:
        return TargetInfo(self.device, self.facts.known, self.skipped, [tool.name for tool in self.profilers])


@dataclass(slots=True)
class PlannedCase:
    case: Case
    target: PlannedTarget
    recipe: ResolvedCase
    profilers: list[Profiler[Any]]


@dataclass
class Study:
    spec: Spec
    options: Options
    targets: dict[str, PlannedTarget] = field(default_factory=dict)
    every: list[Case] = field(default_factory=list)
    selected: list[Case] = field(default_factory=list)
    """Those that --only keeps."""
    work: list[PlannedCase] = field(default_factory=list)
    """Those of them that are neither skipped nor equal to another."""
    warnings: list[str] = field(default_factory=list)

    def preparations(self) -> list[SetupOrBuild]:
        """Each distinct setup, then each distinct build."""
        distinct = {each.id: each for planned in self.work for each in planned.recipe.preparations}
        return sorted(distinct.values(), key=lambda each: each.kind != "setup")


def plan_study(spec: Spec, options: Options, machine: Machine) -> Study:
    """Raises SpecError with every mistake that can be found without running anything."""
    spec = spec.copy()
    study = Study(spec, options)
    given = apply_settings(spec, options.set)
    _apply_options(spec, options)
    check_spec(spec, to_run=True)
    settings = {name: profiler_settings(spec, name) for name in spec.targets}
    reported = {problem.line for problem in spec.document.problems}

    def attempt(action: Any, *arguments: Any) -> None:
        try:
            action(study, *arguments)
        except LineError as error:
            # After an earlier mistake, a missing name is most likely its echo.
            if error.problem.line not in reported and not (reported and isinstance(error, UnknownValueError)):
                spec.report(*error.problem)

    if any(not broken.isdisjoint(("grid", "let", "fallback_for")) for broken in spec.broken.values()):
        spec.check()
    _place_targets(study, machine, given)
    for target in study.targets.values():
        attempt(_expand, target)
    if spec.document.problems:
        study.selected = study.every
    else:
        _select(study)
    for name, target in study.targets.items():
        if target.device and not target.skipped:
            target.profilers = choose_profilers(spec, name, target.device, settings[name])
            attempt(_plan_work, target)
    running = {name for name, target in study.targets.items() if not target.skipped}
    recipes = [(planned.case, planned.recipe) for planned in study.work]
    check_builds(spec, [case for case in study.selected if case.target in running], recipes)
    check_files(spec, recipes)
    if not spec.document.problems:
        check_baselines(spec, study.every, running, may_be_absent=bool(options.set))
    check_unquoted_text(spec)
    spec.check()
    return study


def _apply_options(spec: Spec, options: Options) -> None:
    for name, target in spec.targets.items():
        if options.repeats is not None:
            repeats = Repeats.model_construct(count=Expression(str(options.repeats)))
            target = target.model_copy(update={"repeats": repeats})
        spec.targets[name] = override_profilers(target, options.profilers)


def _place_targets(study: Study, machine: Machine, given: dict[str, Value]) -> None:
    """Find each target's device, or why it is skipped. A fallback that is not needed is left out."""
    placed: dict[str, PlannedTarget | None] = {}

    def place(name: str) -> PlannedTarget | None:
        if name in placed:
            return placed[name]
        placed[name], keys = None, study.spec.targets[name]
        first = place(keys.fallback_for) if keys.fallback_for in study.spec.targets else None
        if keys.fallback_for and not (first and first.skipped):
            return None
        device, skipped = None, None
        try:
            device = machine.device_of(name, keys, study.spec.folder)
        except NoDevice as error:
            skipped = str(error)
            study.warnings.append(f"{name} is skipped: {skipped}")
        if first and device:
            study.warnings.append(f"{name} runs in place of {first.name}")
        facts = BuiltIns(name, machine.facts(name, device), given, study.spec.first_mention)
        placed[name] = PlannedTarget(name, keys, facts, device, skipped)
        return placed[name]

    study.targets = {name: target for name in study.spec.targets if (target := place(name))}
    study.warnings += machine.remarks([target.device for target in study.targets.values() if target.device])


def _expand(study: Study, target: PlannedTarget) -> None:
    try:
        study.every += expand(study.spec, target.name, target.facts, MAX_CASES - len(study.every))
    except LineError:
        if not target.skipped:
            raise
        # Its grid may need the very device that is missing.
        study.every.append(Case(case_id(target.name, {}), target.name, {}))


def _select(study: Study) -> None:
    spec, cases = study.spec, study.every
    if not cases:
        name = next(iter(spec.targets))
        key = "where" if spec.targets[name].where else "grid"
        spec.report(spec.line(name, key), f"{key}: no case is left")
    study.selected = cases
    if not (study.options.only and cases):
        return
    described = [{**case.params, "target": case.target} for case in cases]
    only = parse_filter(study.options.only, known_values(described))
    study.selected = [case for case, values in zip(cases, described, strict=True) if only.keeps(values)]
    if not study.selected:
        raise ProfcollectError(f"no case matches all of --only {' --only '.join(study.options.only)}")


def _plan_work(study: Study, target: PlannedTarget) -> None:
    recipes = CaseResolver(study.spec, target.name)
    needed = {case.same_as or case.id for case in study.selected if case.target == target.name}
    for case in study.every:
        if case.id in needed:
            scope = Scope(case.params, target.keys.let, target.facts)
            profilers = [
                tool for tool in target.profilers if all(test.holds(scope) for test in tool.settings.where)
            ]
            study.work.append(PlannedCase(case, target, recipes(scope), profilers))
    if target.keys.kernel and not target.keys.kernel.reference and not target.keys.validation:
        study.warnings.append(f"{target.name} has no `reference`, so nothing checks its answers")


def refuse_shared_rows(study: Study) -> None:
    """Cases that run side by side must not write one CSV, or each could read the other's rows."""
    seen = set()
    for planned in study.work:
        file = (planned.recipe.cwd, planned.recipe.rows_file or OUT_DIR)
        if file in seen and OUT_DIR not in "".join(file):
            message = "capture: cases that run side by side would share `rows.file`; put it in {out_dir}"
            study.spec.report(study.spec.line(planned.case.target, "capture", "rows"), message)
        seen.add(file)
    study.spec.check()
