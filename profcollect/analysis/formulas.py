"""Figures computed on reading: the standard rates, and the spec's own formulas."""

import math
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from typing import Any

from profcollect.analysis.figures import SAY_ITERATIONS
from profcollect.model import CaseData
from profcollect.parsers.catalogue import Number
from profcollect.parsers.derived import Derived, derive, with_dependents
from profcollect.spec.expressions import Expression
from profcollect.spec.limits import STEPS_PER_CASE, in_force
from profcollect.spec.model import Target
from profcollect.spec.problems import LineError, UnknownValueError
from profcollect.spec.scope import Scope

_HOW_OFTEN = f"a kernel ran more than once, and nothing says how often the work was done; {SAY_ITERATIONS}"


def inherit_labels(case: CaseData, name: str, inputs: Iterable[str]) -> None:
    for labels in (case.estimates, case.simulated):
        if labels and any(used in labels for used in inputs):
            labels.append(name)


def _number(case: CaseData, name: str, formula: Expression, scope: Scope) -> Number | None:
    try:
        value = formula.number(scope)
    except UnknownValueError:
        return None  # an input was not measured; the run says why
    except LineError as error:
        case.warnings.append(f"{name} has no value: {error}")
        return None
    return int(value) if isinstance(value, bool) else value


def add_derived(case: CaseData, target: Target, scope: Scope, uncounted_tensor_work: bool) -> None:
    in_force.steps += STEPS_PER_CASE
    work = {
        name: value
        for name, formula in (vars(target.work).items() if target.work else ())
        if formula and (value := _number(case, f"work.{name}", formula, scope)) is not None
    }
    if not work and "wall_ns" in case.metrics and len(case.metrics) == 1:
        return
    times = case.samples.get("duration_ns", ())
    for name, found in derive(case.metrics, work, uncounted_tensor_work, case.withheld).items():
        if name in case.metrics:
            continue  # the program reported it
        if case.launch_counts and not _covers_the_same_work(case, found):
            case.withheld[name] = _HOW_OFTEN
            continue
        case.metrics[name], case.sources[name] = found.value, found.formula
        inherit_labels(case, name, found.inputs)
        if "duration_ns" in found.inputs:
            amount = found.value * case.metrics["duration_ns"]
            if times:
                case.samples[name] = [amount / time for time in times]
            if deviation := case.deviations.get("duration_ns"):
                case.deviations[name] = found.value * deviation / case.metrics["duration_ns"]
    case.withheld = with_dependents(case.withheld, case.metrics, work)


def _covers_the_same_work(case: CaseData, quotient: Derived) -> bool:
    """Totals over the whole process divide each other, but not declared work or a program's own time."""
    whole = [
        name in case.launch_counts or (name == "duration_ns" and case.timing == "wall")
        for name in quotient.inputs
    ]
    return not any(whole) or (all(whole) and not quotient.formula.startswith("work."))


def formula_order(target: Target) -> list[str]:
    """The spec's metrics, each after those that it reads."""
    graph = {name: metric.expr.names & target.metrics.keys() for name, metric in target.metrics.items()}
    return list(TopologicalSorter(graph).static_order())


def add_own(case: CaseData, target: Target, order: list[str], scope: Scope) -> None:
    values = scope.including({**case.raw, **case.metrics, **case.params})
    for name in order:
        formula = target.metrics[name].expr
        if (value := _number(case, name, formula, values)) is None:
            if lacking := sorted(formula.names & case.withheld.keys()):
                case.withheld[name] = case.withheld[lacking[0]]
            continue
        sums = sorted(formula.names & case.launch_counts.keys())
        if sums and not math.isclose(doubled := _with_doubled(formula, sums, values), value):
            # One that holds a parameter, or falls as launches are added, is declared work by another name.
            if formula.names & case.params.keys() or abs(doubled) < abs(value):
                case.withheld[name] = _HOW_OFTEN
                continue
            case.launch_counts[name] = case.launch_counts[sums[0]]
        case.metrics[name] = values[name] = value
        case.sources[name] = formula.text
        inherit_labels(case, name, formula.names)
        if samples := _per_process(formula, case.samples, values):
            case.samples[name] = samples


def _with_doubled(formula: Expression, sums: list[str], values: Scope) -> Number:
    """Its value with twice the launches, which leave a ratio of two totals as it is."""
    try:
        return formula.number(values.including({name: 2 * values[name] for name in sums}))
    except LineError:
        return math.nan


def _per_process(formula: Expression, samples: Mapping[str, list[float]], values: Scope) -> list[float]:
    """The formula for each process, where all of its repeated inputs have a value for each."""
    used = {name: samples[name] for name in formula.names if name in samples}
    if len({len(series) for series in used.values()}) != 1:
        return []
    rows: Iterable[Any] = zip(*used.values(), strict=True)
    try:
        results = [float(formula.number(values.including(dict(zip(used, row, strict=True))))) for row in rows]
    except LineError:
        return []
    return results if all(map(math.isfinite, results)) else []
