"""A run's stored passes and its spec's formulas, put together as the `RunData` that reports show."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from profcollect.analysis.edits import apply_edits, iterations_of
from profcollect.analysis.formulas import add_derived, add_spec_metrics, add_speedups, formula_order
from profcollect.analysis.measured import fill_measured, set_clock, set_device
from profcollect.analysis.ncu_peaks import ncu_peaks
from profcollect.analysis.noise import NO_SENSORS, SENSED, add_device_state, add_intervals, add_noise_warnings
from profcollect.analysis.roofline import SHARES, add_findings, add_roofline, device_peaks, why_no_shares
from profcollect.analysis.rows import split_rows
from profcollect.errors import LineError
from profcollect.model import RATES, Case, CaseData, RunData
from profcollect.parsers.catalogue import CATALOGUE, FROM_COMPILER, Metric
from profcollect.parsers.derived import FLOPS, QUOTIENTS
from profcollect.profilers.counting import PROCESS_TOTALS, TRACED_METRICS
from profcollect.results.folder import Manifest
from profcollect.results.journal import CaseState, RunState
from profcollect.spec.formulas import BuiltIns, Scope
from profcollect.spec.keys import Target
from profcollect.spec.load import Spec
from profcollect.text import counted

_SIMULATED = ("thread_instructions", "global_loads", "global_stores", *FLOPS[:3])
_TRACERS = ("torch", "nsys", "nvprof-trace", "rocprof-trace")
_HARDWARE = "an NVIDIA GPU with ncu, or an AMD GPU with rocprof"


def assemble(
    run_id: str,
    manifest: Manifest,
    plan: Sequence[Case],
    state: RunState,
    spec: Spec,
    iterations: str | None = None,
) -> RunData:
    """Compute every case's figures. `spec` may be an edited one, and `iterations` overrides its key."""
    edits = apply_edits(manifest, spec, iterations)
    targets = edits.targets
    facts = {
        name: BuiltIns(name, info.facts, {}, spec.first_mention) for name, info in manifest.targets.items()
    }
    cases: list[CaseData] = []
    pending = unfinished = 0
    for planned in plan:
        if edited := edits.lets[planned.target]:
            planned = _with_lets(planned, edited, targets[planned.target], facts[planned.target])
        stored = state.cases.get(planned.same_as or planned.id)
        is_current = stored and (state.is_current(stored.begin) or "prepare" in stored.passes)
        stored = stored if stored and is_current and stored.is_of(planned.settings) else None
        if reason := manifest.targets[planned.target].skipped:
            cases.append(CaseData(planned.id, planned.target, planned.params, "skipped", reason))
        elif stored and (stored.done or any(result.role != "validate" for result in stored.results())):
            unfinished += not stored.done
            figures_of = _searched_cases if manifest.search else _cases
            cases += figures_of(planned, stored, state, targets[planned.target], facts[planned.target])
        else:
            pending += 1
    axes = _axes(plan, manifest, targets)
    own_metrics = _custom_metrics(targets)
    _add_benchmarks_names(axes, own_metrics, plan, state)
    warnings = [
        *edits.warnings,
        *manifest.warnings,
        *state.damage,
        *(note.text for note in state.notes if note.kind != "tool"),
    ]
    if pending or unfinished:
        warnings.append(
            f"the run is unfinished: of {counted(len(plan), 'case')}, {pending:,} not measured and "
            f"{unfinished:,} only in part; unless it is still running, "
            "`profcollect run SPEC --resume` continues it"
        )
    devices = {name: info.device for name, info in manifest.targets.items()}
    warnings += add_speedups(cases, targets, axes, devices)
    orders = {name: formula_order(target) for name, target in targets.items()}
    for case in cases:
        if orders[case.target] and case.metrics:
            target = targets[case.target]
            add_spec_metrics(
                case, target, orders[case.target], Scope(case.params, target.let, facts[case.target])
            )
        if case.status == "ok":
            add_intervals(case)
            add_noise_warnings(case, targets[case.target])
    return RunData(
        name=manifest.name,
        id=run_id,
        cases=cases,
        axes=axes,
        label=manifest.label,
        started=manifest.started,
        machine=manifest.machine,
        tools=manifest.tools | {note.subject: note.text for note in state.notes if note.kind == "tool"},
        git_commit=manifest.git_commit,
        custom_metrics=own_metrics,
        unavailable=_unavailable(cases, targets, manifest, state),
        pending=pending,
        search=manifest.search,
        reference_ns=[
            result.reference_ns
            for stored in state.cases.values()
            if state.is_current(stored.begin)
            for result in stored.passes.get("time", ())
            if result.reference_ns
        ],
        compile_only=manifest.options.compile_only,
        imported=manifest.imported,
        command=[]
        if manifest.imported
        else ["profcollect", "run", manifest.spec_file, *manifest.options.flags],
        grid_axes={name: target.axes for name, target in targets.items()},
        cpu_only=all(targets[case.target].device == "cpu" for case in cases if case.status == "ok"),
        warnings=list(dict.fromkeys(warnings)),
    )


def _unavailable(
    cases: list[CaseData], targets: Mapping[str, Target], manifest: Manifest, state: RunState
) -> dict[str, str]:
    """For each metric that no case has, the reason. Later reasons here are more specific, and win."""
    reasons = _MissingMetrics(cases, targets, manifest, state).reasons()
    ok = [case for case in cases if case.status == "ok"]
    if not ok or manifest.options.validate_only or manifest.options.compile_only:
        return reasons
    peaks = (result.peaks for stored in state.cases.values() for result in stored.results())
    failures = (found.failure for found in peaks if found and found.failure)
    on_gpu = not all(case.device and case.device.kind == "cpu" for case in ok)
    specific = dict.fromkeys(SHARES, why_no_shares(cases, failures))
    specific |= dict.fromkeys(SENSED, NO_SENSORS if on_gpu else "no case used a GPU")
    for case in reversed(ok):
        specific |= case.withheld
        if rate := next((name for name in RATES if name in case.withheld), None):
            specific |= dict.fromkeys(SHARES, case.withheld[rate])
    return {name: specific.get(name, reason) for name, reason in reasons.items()}


def _axes(plan: Sequence[Case], manifest: Manifest, targets: Mapping[str, Target]) -> list[str]:
    """In grid order. Imported runs have parameters that no grid lists."""
    present = {case.target for case in plan}
    listed = [
        name
        for key, target in targets.items()
        if key in present
        for name in (*target.axes, *target.row_params)
    ]
    shapes = dict.fromkeys((case.target, tuple(case.params)) for case in plan)
    others = [
        name
        for key, names in shapes
        for name in names
        if name not in targets[key].let and name not in manifest.options.settings
    ]
    used = {name for _, names in shapes for name in names}.union(
        *(target.row_params for target in targets.values())
    )
    return [name for name in dict.fromkeys([*listed, *others]) if name in used]


def _add_benchmarks_names(
    axes: list[str], metrics: dict[str, Metric], plan: Sequence[Case], state: RunState
) -> None:
    """Add the arguments and counters of a benchmark library, which the spec does not list."""
    stored = (state.cases[case.id] for case in plan if case.id in state.cases)
    for row in (row for each in stored for result in each.passes.get("time", ())[:1] for row in result.rows):
        if row.source:
            axes += [name for name in row.params if name not in axes]
            for name in (name for name in row.metrics if name not in CATALOGUE):
                is_time = name.endswith("_ns")
                metrics.setdefault(name, Metric(name, name, "ns" * is_time, "lower" if is_time else "none"))


def _with_lets(planned: Case, edited: set[str], target: Target, facts: BuiltIns) -> Case:
    """The case with its `edited` let values evaluated again."""
    params = {name: value for name, value in planned.params.items() if name not in edited}
    scope = Scope(params, target.let, facts)
    for name in target.let:
        with suppress(LineError):  # the formulas that read it then say why they have no value
            params[name] = scope[name]
    return replace(planned, params=params)


def _cases(
    planned: Case, stored: CaseState, state: RunState, target: Target, facts: BuiltIns
) -> list[CaseData]:
    """The planned case with its figures, or a case for each row if its program sweeps by itself."""
    case = CaseData(planned.id, planned.target, planned.params, "ok", planned_id=planned.id)
    scope = Scope(planned.params, target.let, facts)
    fill_measured(case, stored, target, iterations_of(target, scope))
    prepared = [
        state.cases[key] for key in (stored.begin.preparations if stored.begin else ()) if key in state.cases
    ]
    # After a failed build, the case's own passes are from the earlier program, so they are not shown.
    shown = prepared if "prepare" in stored.passes else [*prepared, stored]
    case.passes = [result for source in shown for result in source.results() if result.commands]
    set_device(case, stored)
    if planned.same_as:
        case.warnings.append("it resolves to the same settings as another case, and shares that measurement")
    if not stored.done:
        case.warnings.append("not all of its passes have run")
    if "compile" in stored.passes:
        return [case]
    samples = stored.passes.get("time", [])
    cases = (
        split_rows(case, stored, target, scope)
        if case.status == "ok" and samples and samples[0].rows
        else [case]
    )
    measured = next(
        (result.peaks for result in stored.results() if result.peaks and result.peaks.rates), None
    )
    known = device_peaks(target, measured) if measured or target.peaks else {}
    for each in cases:
        if each.metrics or each.withheld:
            add_derived(each, target, scope if each is case else scope.including(each.params))
        set_clock(each, target)
        if each.status != "ok":
            continue
        add_device_state(each, stored)
        if peaks := ncu_peaks(each) | known if each.raw else known:
            add_roofline(each, target, peaks)
        if each.kernels or each.roofline:
            add_findings(each, target, peaks)
    return cases


def _searched_cases(
    planned: Case, stored: CaseState, state: RunState, target: Target, facts: BuiltIns
) -> list[CaseData]:
    """A finalist was chosen because its first sample was low, so its figures come from the later ones."""
    first = {name: results[:1] for name, results in stored.passes.items()}
    (trial,) = _cases(planned, replace(stored, passes=first), state, target, facts)
    if trial.status != "ok" or all(len(results) < 2 for results in stored.passes.values()):
        return [trial]
    later = {name: results[1:] or results for name, results in stored.passes.items()}
    (case,) = _cases(planned, replace(stored, passes=later), state, target, facts)
    add_spec_metrics(trial, target, formula_order(target), Scope(trial.params, target.let, facts))
    case.trial = trial.metrics
    case.passes = [*{id(result): result for result in (*trial.passes, *case.passes)}.values()]
    return [case]


def _custom_metrics(targets: Mapping[str, Target]) -> dict[str, Metric]:
    described = {}
    for target in targets.values():
        for name, quantity in target.capture.quantities.items() if target.capture else ():
            if name not in CATALOGUE:
                better = quantity.better or ("lower" if quantity.is_time else "none")
                unit = "ns" if quantity.is_time else quantity.unit or ""
                described[name] = Metric(name, quantity.label or name, unit, better)
        for name, metric in target.metrics.items():
            described[name] = Metric(
                name, metric.label or name, metric.unit, metric.better or "none", "derived", metric.expr.text
            )
    return described


class _MissingMetrics:
    """Explains why a run lacks a metric, and what would provide it."""

    def __init__(
        self,
        cases: Sequence[CaseData],
        targets: Mapping[str, Target],
        manifest: Manifest,
        state: RunState,
    ) -> None:
        self._present = {name for case in cases if case.status == "ok" for name in case.metrics}
        self._targets, self._manifest = list(targets.values()), manifest
        self._captured = [
            name for target in self._targets if target.capture for name in target.capture.quantities
        ]
        self._formulas = {
            name: metric.expr for target in self._targets for name, metric in target.metrics.items()
        }
        self._dropped = {
            name: note.text.partition(": ")[2]
            for note in state.notes
            if note.kind == "dropped"
            for name in note.subject.split()
        }
        counting = [
            result for case in state.cases.values() for result in case.results() if result.role == "counters"
        ]
        none_ran = counting and all(result.status == "skipped" for result in counting)
        self._skipped = counting[0].cause if none_ran else ""
        self._devices = {case.device for case in cases if case.device and case.status == "ok"}
        self._any_ok = any(case.status == "ok" for case in cases)

    def reasons(self) -> dict[str, str]:
        names = dict.fromkeys([*CATALOGUE, *self._formulas, *self._captured])
        absent = names.keys() - self._present
        lacks = {name: min(formula.names & absent, default=name) for name, formula in self._formulas.items()}

        def origin(name: str) -> str:
            """The first absent figure in a chain of formulas, which may be too long to recurse through."""
            seen = set()
            while name not in seen:
                seen.add(name)
                name = lacks.get(name, name)
            return name

        return {name: self._why(origin(name)) for name in names if name in absent}

    def _why(self, name: str) -> str:
        if not self._any_ok:
            return "no case ended ok"
        if self._manifest.options.validate_only:
            return "the run only validated; run without --validate-only"
        if self._manifest.options.compile_only:
            is_known = name == "theoretical_occupancy"
            return "only a `kernel` target says its block size" if is_known else "the run only compiled"
        if name in FROM_COMPILER:
            return "`run --compile-only` gives it"
        if name in self._captured:
            return "no program reported it"
        if name in self._formulas:
            if self._formulas[name].counters:
                return self._no_counter(name)
            return "its formula gave no value; `profcollect show` has each case's warnings"
        if name in ("speedup", "baseline_duration_ns"):
            if not any(target.baseline for target in self._targets):
                return "the spec names no `baseline`"
            return (
                "no baseline has a comparable time"
                if "duration_ns" in self._present
                else self._why("duration_ns")
            )
        if name in QUOTIENTS:
            return self._no_quotient(name)
        if name == "duration_ns":
            return next((self._dropped[tool] for tool in _TRACERS if tool in self._dropped), None) or (
                "nothing timed the work itself; add `capture.duration` or a tracing profiler, "
                "or set `timing: wall`"
            )
        if name == "imbalance":
            return "no trace has several ranks"
        if name == "host_duration_ns":
            return "it comes from a `kernel` target, or from `capture.host_duration`"
        return "no process was timed" if name == "wall_ns" else self._no_counter(name)

    def _no_quotient(self, name: str) -> str:
        over, under, _ = QUOTIENTS[name]
        key = over.lower().removeprefix("work.")
        is_declared = any(getattr(target.work, key, None) for target in self._targets)
        if (
            over != "instructions"
            and not is_declared
            and not (over == "FLOPs" and self._present.intersection(FLOPS))
        ):
            return f"the spec declares no `work.{key}`"
        missing = next(
            (used for used in (over, *under) if used in CATALOGUE and used not in self._present), None
        )
        return (
            self._why(missing)
            if missing
            else f"{' + '.join(under)} is zero, or some FLOPs, such as tensor work, went uncounted"
        )

    def _no_counter(self, name: str) -> str:
        profilers = {tool for info in self._manifest.targets.values() for tool in info.profilers}
        if name in _SIMULATED and "oclgrind" in self._dropped:
            return self._dropped["oclgrind"]
        is_traced = name in TRACED_METRICS
        for tool, reason in self._dropped.items():
            if tool != "oclgrind" and (tool in _TRACERS) == is_traced:
                return reason
        if name in PROCESS_TOTALS and profilers - {"oclgrind", "ncu"}:
            return "the trace holds none"
        if self._skipped and not is_traced:
            return self._skipped
        if hardware := sorted(profilers - {"oclgrind", "nsys", "torch"}):
            return (
                f"{' and '.join(hardware)} gave no such counter here; it is counted only if the report, a "
                "formula or the profiler's `metrics` names it, and docs/metrics.md says which chips have it"
            )
        if profilers & {"nsys", "torch"}:
            return "nsys gives times only; add ncu to `profilers`"
        if any(device.runtime in ("cuda", "hip") for device in self._devices):
            return "no profiler ran; use `profilers: auto`, or name ncu or rocprof"
        if any(device.kind == "gpu" for device in self._devices):
            return (
                "the GPU's profilers see only CUDA and HIP kernels; install profcollect's cuda12, "
                "cuda13 or hip extra"
            )
        return f"a CPU has no GPU counters; run on {_HARDWARE}"
