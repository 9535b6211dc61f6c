"""From a spec and the command line to the cases, devices and profilers of a run. Nothing is written here."""

import random
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from itertools import chain, compress
from pathlib import Path
from typing import Any

from profcollect.devices.discovery import Devices, NoDevice, runtimes_for
from profcollect.errors import LineError, ProfcollectError, SpecError, UnknownValueError
from profcollect.model import Case, Device, Value
from profcollect.parsers.catalogue import CATALOGUE, FROM_COMPILER
from profcollect.parsers.derived import FLOPS, inputs_of
from profcollect.parsers.diagnosis.signals import DIAGNOSIS_COUNTERS, DIAGNOSIS_METRICS
from profcollect.profilers import BUILT_IN, PROFILERS
from profcollect.profilers.base import Context, Profiler
from profcollect.results.folder import Options, TargetInfo
from profcollect.runner.ranks import rank_groups
from profcollect.spec.checks import (
    TargetChecks,
    check_baselines,
    check_builds,
    check_files,
    check_spec,
    check_unquoted_text,
)
from profcollect.spec.formulas import OUT_DIR, BuiltIns, Expression, Scope, with_dependencies
from profcollect.spec.keys import Repeats, Requirements, SearchSettings, Target
from profcollect.spec.limits import MAX_CASES
from profcollect.spec.load import Spec
from profcollect.spec.plan import CaseResolver, Point, ResolvedCase, SetupOrBuild, Space
from profcollect.spec.profiling import Profilers, ProfilerSettings, ProfilerUse
from profcollect.spec.scripts import find_interpreter
from profcollect.spec.selection import apply_settings, known_values, parse_filter, split_pairs
from profcollect.text import suggest
from profcollect.tools import NoAnswer, ask

_PYTHON_SECONDS = 60

ASSUMED_ARCHITECTURES: dict[str, Value] = {"cuda_arch": "sm_90", "hip_arch": "gfx90a"}

_SAMPLE_SIZE = 100
_CHECKED_IF_SKIPPED = 1000


class Machine:
    """This one."""

    def __init__(self, devices: Devices | None = None) -> None:
        self.devices = devices or Devices()

    def device_of(self, name: str, target: Target, folder: Path, given: Mapping[str, Value]) -> Device:
        """`given` are the values from --set. Raises NoDevice."""
        if target.requires and (reasons := self.unmet(target, target.requires, folder, given)):
            raise NoDevice("; ".join(filter(None, [*reasons, target.requires.hint])))
        if not target.kernel:
            return self.devices.named(target.device)
        runtime = target.kernel.runtime
        return self.devices.for_kernels(
            runtimes_for(target.kernel.source.text) if runtime == "auto" else [runtime]
        )

    def facts(self, name: str, device: Device | None) -> dict[str, Value]:
        gpu = next(iter(self.devices.gpus), None)
        arch = {"cuda_arch" if gpu.vendor == "nvidia" else "hip_arch": gpu.arch} if gpu and gpu.arch else {}
        return _device_facts(device) | arch

    def remarks(self, devices: list[Device]) -> list[str]:
        reasons = self.devices.passed_over() if any(device.runtime == "opencl" for device in devices) else []
        return [f"using OpenCL, whose kernels the GPU's profilers cannot see: {reason}" for reason in reasons]

    def unmet(
        self, target: Target, needs: Requirements, folder: Path, given: Mapping[str, Value]
    ) -> list[str]:
        programs = [
            name for name in needs.programs if not shutil.which(folder / name if "/" in name else name)
        ]
        missing = [f"the program {name}" for name in programs]
        missing += [
            f"the Python module {name}" for name in _missing_modules(target, needs.modules, folder, given)
        ]
        reasons = [f"it needs {' and '.join(missing)}"] if missing else []
        for name in needs.devices:
            try:
                self.devices.named(name)
            except NoDevice as error:
                reasons.append(str(error))
        return reasons


class AssumedMachine(Machine):
    """A compute node as a login node must imagine it, to check a spec and size a job array.

    It is what an earlier attempt found, or else a guess. Nothing planned on it is stored as fact or run.
    """

    def __init__(self, found: Mapping[str, TargetInfo], *, has_gpu: bool, skips: bool) -> None:
        self._found, self._has_gpu, self._skips = found, has_gpu, skips

    def device_of(self, name: str, target: Target, folder: Path, given: Mapping[str, Value]) -> Device:
        info = self._found.get(name, TargetInfo())
        if info.skipped or (self._skips and not info.device and (target.requires or target.kernel)):
            raise NoDevice(info.skipped or "assumed")
        return info.device or Device("", "gpu" if self._has_gpu and target.device != "cpu" else "cpu")

    def facts(self, name: str, device: Device | None) -> dict[str, Value]:
        found = self._found.get(name, TargetInfo()).facts
        return {**ASSUMED_ARCHITECTURES, **_device_facts(device), **found}

    def remarks(self, devices: list[Device]) -> list[str]:
        return []


def _device_facts(device: Device | None) -> dict[str, Value]:
    is_gpu = device is not None and device.kind == "gpu"
    return {"python": sys.executable, "gpu": is_gpu, "vendor": device.vendor if device else "none"}


def _missing_modules(
    target: Target, modules: list[str], folder: Path, given: Mapping[str, Value]
) -> list[str]:
    """Those that the target's interpreter lacks. One that varies or is not made yet cannot be asked."""
    python = None
    if target.function and target.python:
        values = {"python": sys.executable, "spec_dir": str(folder), **given}
        if not target.python.names <= values.keys():
            return []
        python = find_interpreter(target.python(values), folder)
    if python is None:
        return [name for name in modules if not _is_installed(name)]
    lacks = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    with suppress(NoAnswer):
        return [name for name in modules if not ask([python, "-c", lacks, name], _PYTHON_SECONDS).ok]
    return []


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except (ImportError, ValueError):
        return False


MEASURED = frozenset(
    name
    for name, metric in CATALOGUE.items()
    if metric.kind != "derived" and name not in ("wall_ns", "host_duration_ns", *FROM_COMPILER)
)


def override_profilers(target: Target, given: Sequence[str]) -> Target:
    """Apply `--profiler`, keeping whatever settings the spec has for those named."""
    names = list(dict.fromkeys(name.strip() for text in given for name in text.split(",")))
    if not names:
        return target
    uses = {use.name: use for use in target.chosen_profilers.uses}
    if names in (["auto"], ["none"]):
        chosen = Profilers(auto=names == ["auto"], uses=list(uses.values()) if names == ["auto"] else [])
        return target.model_copy(update={"profilers": chosen})
    for name in names:
        if name in ("auto", "none"):
            raise ProfcollectError(f"--profiler {name} cannot be combined with others")
        if name not in PROFILERS:
            raise ProfcollectError(
                f"--profiler {name}: unknown profiler{suggest(name, [*PROFILERS, 'auto', 'none'])}"
            )
    chosen = Profilers(auto=False, uses=[uses.get(name) or ProfilerUse(name=name) for name in names])
    return target.model_copy(update={"profilers": chosen})


def profiler_settings(spec: Spec, target: str) -> dict[str, ProfilerSettings]:
    settings = spec.profiler_settings(target, PROFILERS, lambda name: PROFILERS[name].Settings)
    if settings:
        checks = TargetChecks(spec, target)
        checks.names("profilers", settings, checks.known)
    return settings


def choose_profilers(
    spec: Spec, name: str, device: Device, settings: dict[str, ProfilerSettings]
) -> list[Profiler[Any]]:
    target = spec.targets[name]
    auto = target.chosen_profilers.auto
    # Nothing profiles a plain CPU program unasked, and loading the profilers would only slow its start.
    candidates = (
        BUILT_IN if auto and device.runtime and (not target.rows or target.rows_choose_kernels) else {}
    )
    if not (candidates or settings):
        return []
    context = Context(
        device,
        target.in_harness,
        target.kernel is not None,
        *wanted(spec, name),
        auto=auto,
        times_by_counters=target.timing == "counters",
        has_own_python=target.python is not None,
        folder=spec.folder,
        timeout=(target.command and target.command.timeout) or target.timeout,
    )
    profilers = [
        PROFILERS[tool](settings.get(tool) or PROFILERS[tool].Settings(), context)
        for tool in dict.fromkeys([*candidates, *settings])
    ]
    profilers = [profiler for profiler in profilers if not auto or (candidates and profiler.suits())]
    for profiler in profilers:
        if objection := profiler.objection() or _ranks_objection(profiler.launcher):
            spec.report(spec.line(name, "profilers"), f"profilers: {profiler.name}: {objection}")
    return profilers


def _ranks_objection(launcher: list[str]) -> str | None:
    if any(group.processes > 1 for group in rank_groups([*launcher, "program"])):
        return f"its ranks would share one file; start the `command` with {launcher[0]}, and drop `launcher`"
    return None


def wanted(spec: Spec, name: str) -> tuple[frozenset[str], frozenset[str]]:
    """The measured metrics and the raw counters that a target's reports and formulas need.

    A spec whose report lists no metrics wants them all, and a diagnosis unless it says otherwise.
    """
    target = spec.targets[name]
    reports = [report for report in (spec.top.report, target.report) if report]
    formulas = {key: metric.expr for key, metric in target.metrics.items()}
    shown = {metric for report in reports for _, kind, metric in report.references() if kind == "metric"}
    if spec.top.search and spec.top.search.metric:
        shown.add(spec.top.search.metric)
    named = with_dependencies(shown | formulas.keys(), formulas)
    inputs = {needed for metric in named for needed in inputs_of(metric)}
    if target.work and target.work.flops:
        inputs -= set(FLOPS)
    listed = any(report.metrics is not None for report in reports)
    captured = target.capture.quantities if target.capture else {}
    own = {*CATALOGUE, *formulas, *captured, *target.axes, *target.let}
    counters = {counter for formula in formulas.values() for counter in formula.counters} | shown
    said = [report.diagnosis for report in reports if report.diagnosis is not None]
    if said[-1] if said else not listed:
        inputs |= DIAGNOSIS_METRICS
        counters |= DIAGNOSIS_COUNTERS
    return MEASURED & (named | inputs | {"duration_ns"}) if listed else MEASURED, frozenset(counters - own)


@dataclass
class PlannedTarget:
    name: str
    keys: Target
    facts: BuiltIns
    device: Device | None = None
    skipped: str | None = None
    profilers: list[Profiler[Any]] = field(default_factory=list)
    compile_only: bool = False
    space: Space = field(init=False)
    points: list[Point] = field(default_factory=list)
    """The points of its space that --only keeps."""

    @cached_property
    def auto(self) -> bool:
        return self.keys.chosen_profilers.auto

    @cached_property
    def only_assumes_gpu(self) -> bool:
        """It is a command or a function that names no device, and may well not use the machine's GPU."""
        is_on_gpu = self.device is not None and self.device.kind == "gpu"
        return is_on_gpu and self.keys.device == "auto" and not (self.keys.kernel or self.compile_only)

    def info(self) -> TargetInfo:
        return TargetInfo(self.device, self.facts.known, self.skipped, [tool.name for tool in self.profilers])

    def plan_case(self, case: Case, resolve: CaseResolver) -> "PlannedCase":
        scope = Scope(case.params, self.keys.let, self.facts)
        profilers = [
            tool for tool in self.profilers if all(test.holds(scope) for test in tool.settings.where)
        ]
        return PlannedCase(case, self, resolve(scope), profilers)


@dataclass(slots=True)
class PlannedCase:
    case: Case
    target: PlannedTarget
    recipe: ResolvedCase
    profilers: list[Profiler[Any]]


@dataclass
class Plan:
    spec: Spec
    options: Options
    targets: dict[str, PlannedTarget] = field(default_factory=dict)
    every: list[Case] = field(default_factory=list)
    selected: list[Case] = field(default_factory=list)
    """Those that --only keeps."""
    work: list[PlannedCase] = field(default_factory=list)
    """Those of them that are neither skipped nor equal to another."""
    warnings: list[str] = field(default_factory=list)
    is_partial: bool = False
    """It has only the cases given to `add`, and not one for each of its targets' `points`."""

    def preparations(self) -> list[SetupOrBuild]:
        """Each distinct setup, then each distinct build."""
        distinct = {each.id: each for planned in self.work for each in planned.recipe.preparations}
        return sorted(distinct.values(), key=lambda each: each.kind != "setup")

    def add(self, cases: Sequence[Case]) -> None:
        """Plan those of these cases that are new, each to be measured on its own. Raises SpecError."""
        known = {case.id for case in self.selected}
        new = {case.id: case for case in cases if case.id not in known}.values()
        planned, resolver = {each.case.id for each in self.work}, cache(partial(CaseResolver, self.spec))
        earlier = len(self.work)
        try:
            for given in new:
                # A Slurm login node made the case, and may have guessed the device that its `let` reads.
                target = self.targets[given.target]
                axes = {name: value for name, value in given.params.items() if name not in target.keys.let}
                scope = Scope(axes, target.keys.let, target.facts)
                lets = {name: scope[name] for name in target.keys.let}
                case = replace(given, params=axes | lets, same_as=None)
                self.every = [*(other for other in self.every if other.id != case.id), case]
                self.selected = [*self.selected, case]
                if not target.skipped and case.id not in planned:
                    self.work.append(target.plan_case(case, resolver(case.target)))
        except LineError as error:
            self.spec.report(*error.problem)
        self.check_work(earlier)
        self.spec.check()

    def add_points(self, target: str, points: Iterable[Point]) -> list[Case]:
        """Make and plan the cases of some of a target's points. Raises SpecError."""
        try:
            cases = [self.targets[target].space.case(point) for point in points]
        except LineError as error:
            raise SpecError(str(self.spec.file), [*self.spec.document.problems, error.problem]) from None
        self.add(cases)
        return cases

    def check_work(self, start: int = 0) -> None:
        """Check all the builds against each other, and the files of the work from index `start`."""
        recipes = [(planned.case, planned.recipe) for planned in self.work]
        running = [case for case in self.selected if not self.targets[case.target].skipped]
        check_builds(self.spec, running, recipes)
        check_files(self.spec, recipes[start:])


def make_plan(spec: Spec, options: Options, machine: Machine, most: int = MAX_CASES) -> Plan:
    """Raises SpecError with every mistake that can be found without running anything.

    For a search, or with more than `most` points selected, the plan is partial: it starts with no cases,
    and only a sample of them has been checked.
    """
    spec = spec.copy()
    plan = Plan(spec, options)
    given = apply_settings(spec, options.set)
    _apply_options(spec, options)
    check_spec(spec, to_run=True)
    settings = {name: profiler_settings(spec, name) for name in spec.targets}
    reported = {problem.line for problem in spec.document.problems}

    def attempt(action: Any, *arguments: Any) -> None:
        try:
            action(plan, *arguments)
        except LineError as error:
            # After an earlier mistake, a missing name is most likely its echo.
            if error.problem.line not in reported and not (reported and isinstance(error, UnknownValueError)):
                spec.report(*error.problem)

    if any(not broken.isdisjoint(("grid", "let", "fallback_for")) for broken in spec.broken.values()):
        spec.check()
    _place_targets(plan, machine, given)
    for target in plan.targets.values():
        attempt(_find_points, target)
    if not spec.document.problems:
        attempt(_select_points)
    plan.is_partial = (
        bool(spec.top.search) or sum(len(target.points) for target in plan.targets.values()) > most
    )
    for name, target in plan.targets.items():
        if target.device and not (target.skipped or target.compile_only):
            target.profilers = choose_profilers(spec, name, target.device, settings[name])
            if target.keys.kernel and not target.keys.kernel.reference and not target.keys.validation:
                plan.warnings.append(f"{name} has no `reference`, so nothing checks its answers")
        if not plan.is_partial and (target.points or not spec.document.problems):
            attempt(_plan_every_case, target)
    if plan.is_partial:
        check_unquoted_text(spec)
        spec.check()
        _check_a_sample(plan)
        return plan
    plan.check_work()
    if not spec.document.problems:
        running = {name for name, target in plan.targets.items() if not target.skipped}
        check_baselines(spec, plan.every, running, may_be_absent=bool(options.set))
    check_unquoted_text(spec)
    spec.check()
    return plan


def _apply_options(spec: Spec, options: Options) -> None:
    if options.search:
        search = spec.top.search or SearchSettings(budget=options.search)
        spec.top = spec.top.model_copy(
            update={"search": search.model_copy(update={"budget": options.search})}
        )
    if options.validate_only or options.compile_only:  # which gives a search nothing to go by
        spec.top = spec.top.model_copy(update={"search": None})
    for name, target in spec.targets.items():
        if options.repeats is not None:
            repeats = Repeats.model_construct(count=Expression(str(options.repeats)))
            target = target.model_copy(update={"repeats": repeats})
        spec.targets[name] = override_profilers(target, options.profilers)


def _place_targets(plan: Plan, machine: Machine, given: dict[str, Value]) -> None:
    """Find each target's device, or why it is skipped. A fallback that is not needed is left out."""
    placed: dict[str, PlannedTarget | None] = {}

    def place(name: str) -> PlannedTarget | None:
        if name in placed:
            return placed[name]
        placed[name], keys = None, plan.spec.targets[name]
        first = place(keys.fallback_for) if keys.fallback_for in plan.spec.targets else None
        if keys.fallback_for and not (first and first.skipped):
            return None
        device, skipped = None, None
        try:
            device = machine.device_of(name, keys, plan.spec.folder, given)
        except NoDevice as error:
            skipped = str(error)
            plan.warnings.append(f"{name} is skipped: {skipped}")
        if first and device:
            plan.warnings.append(f"{name} runs in place of {first.name}")
        facts = BuiltIns(name, machine.facts(name, device), given, plan.spec.first_mention)
        placed[name] = PlannedTarget(
            name, keys, facts, device, skipped, compile_only=plan.options.compile_only
        )
        return placed[name]

    plan.targets = {name: target for name in plan.spec.targets if (target := place(name))}
    plan.warnings += machine.remarks([target.device for target in plan.targets.values() if target.device])


def _find_points(plan: Plan, target: PlannedTarget) -> None:
    room = MAX_CASES - sum(len(other.points) for other in plan.targets.values())
    try:
        target.space = Space(plan.spec, target.name, target.facts, room)
        for point in target.space.points[:_CHECKED_IF_SKIPPED] if target.skipped else ():
            target.space.case(point)
    except LineError:
        if not target.skipped:
            raise
        # Its grid or its `let` may need the very device that is missing, so it gets one bare case.
        bare = replace(plan.spec, targets={target.name: Target.model_construct()})
        target.space = Space(bare, target.name, target.facts)
    target.points = target.space.points


def _select_points(plan: Plan) -> None:
    spec, pairs, targets = plan.spec, plan.options.only, plan.targets.values()
    if not any(target.points for target in targets):
        name = next(iter(spec.targets))
        key = "where" if spec.targets[name].where else "grid"
        spec.report(spec.line(name, key), f"{key}: no case is left")
        return
    if not pairs:
        return
    named = {name for name, _ in split_pairs("--only", pairs)}
    described = [target.space.parameters(named) for target in targets]
    known: dict[str, dict[str, Value]] = {
        name: {} for t in targets for name in (*t.keys.axes, *t.keys.let, "target")
    }
    only = parse_filter(pairs, known | known_values(chain.from_iterable(described)))
    for target, values in zip(targets, described, strict=True):
        target.points = list(compress(target.points, map(only.keeps, values)))
    if not any(target.points for target in targets):
        raise ProfcollectError(f"no case matches all of --only {' --only '.join(pairs)}")


def _plan_every_case(plan: Plan, target: PlannedTarget) -> None:
    cases, kept = target.space.cases(), set(map(id, target.points))
    selected = [case for case, point in zip(cases, target.space.points, strict=True) if id(point) in kept]
    plan.every += cases
    plan.selected += selected
    if not target.skipped:
        resolve = CaseResolver(plan.spec, target.name)
        needed = {case.same_as or case.id for case in selected}
        plan.work += [target.plan_case(case, resolve) for case in cases if case.id in needed]


def _check_a_sample(plan: Plan) -> None:
    """Most mistakes show in any few cases, and those of a build in any two that differ."""
    trial, generator = replace(plan, every=[], selected=[], work=[]), random.Random(0)
    for name, target in plan.targets.items():
        sample = generator.sample(target.points, min(len(target.points), _SAMPLE_SIZE))
        trial.add_points(name, [*target.points[:1], *sample, *target.points[-1:]])


def refuse_shared_rows(plan: Plan) -> None:
    """Cases that run side by side must not write one CSV, or each could read the other's rows."""
    seen = set()
    for planned in plan.work:
        file = (planned.recipe.cwd, planned.recipe.rows_file or OUT_DIR)
        if file in seen and OUT_DIR not in "".join(file):
            message = "capture: cases that run side by side would share `rows.file`; put it in {out_dir}"
            plan.spec.report(plan.spec.line(planned.case.target, "capture", "rows"), message)
        seen.add(file)
    plan.spec.check()
