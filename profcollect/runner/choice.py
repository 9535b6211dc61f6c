"""Which profilers a target gets, and what they are asked to measure."""

from collections.abc import Sequence
from typing import Any

from profcollect.errors import ProfcollectError
from profcollect.model import Device
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.parsers.derived import FLOPS, inputs_of
from profcollect.parsers.diagnosis.signals import DIAGNOSIS_COUNTERS, DIAGNOSIS_METRICS
from profcollect.profilers import BUILT_IN, PROFILERS
from profcollect.profilers.base import Context, Profiler
from profcollect.spec.checks import TargetChecks
from profcollect.spec.formulas import with_dependencies
from profcollect.spec.keys import Target
from profcollect.spec.load import Spec
from profcollect.spec.problems import suggest
from profcollect.spec.profiling import Profilers, ProfilerSettings, ProfilerUse

MEASURED = frozenset(
    name
    for name, metric in CATALOGUE.items()
    if metric.kind != "derived" and name not in ("wall_ns", "host_duration_ns")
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
    candidates = BUILT_IN if auto and device.runtime and not target.row_params else {}
    if not (candidates or settings):
        return []
    context = Context(
        device,
        target.in_harness,
        target.kernel is not None,
        *wanted(spec, name),
        auto=auto,
        times_by_counters=target.timing == "counters",
        folder=spec.folder,
        timeout=(target.command and target.command.timeout) or target.timeout,
    )
    profilers = [
        PROFILERS[tool](settings.get(tool) or PROFILERS[tool].Settings(), context)
        for tool in dict.fromkeys([*candidates, *settings])
    ]
    profilers = [profiler for profiler in profilers if not auto or (candidates and profiler.suits())]
    for profiler in profilers:
        if objection := profiler.objection():
            spec.report(spec.line(name, "profilers"), f"profilers: {profiler.name}: {objection}")
    return profilers


def wanted(spec: Spec, name: str) -> tuple[frozenset[str], frozenset[str]]:
    """The measured metrics and the raw counters that a target's reports and formulas need.

    A spec whose report lists no metrics wants them all, and a diagnosis unless it says otherwise.
    """
    target = spec.targets[name]
    reports = [report for report in (spec.top.report, target.report) if report]
    formulas = {key: metric.expr for key, metric in target.metrics.items()}
    shown = {metric for report in reports for _, kind, metric in report.references() if kind == "metric"}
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
