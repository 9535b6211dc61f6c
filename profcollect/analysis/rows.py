"""A case for each row of a program that sweeps by itself."""

from collections.abc import Mapping
from dataclasses import replace

from profcollect.analysis.edits import iterations_of
from profcollect.analysis.measured import fill_measured
from profcollect.model import PROFILED, CaseData, Device, MeasurementWarning, Pass, Row, Status
from profcollect.results.journal import CaseState
from profcollect.spec.formulas import Scope
from profcollect.spec.keys import Target, metric_name
from profcollect.spec.plan import digest
from profcollect.spec.values import show_params

_ONE_PROCESS = (
    "its samples are repetitions within one process, which understate the noise between processes; "
    "run the program several times"
)


def split_rows(whole: CaseData, stored: CaseState, target: Target, scope: Scope) -> list[CaseData]:
    """The whole process's times are left out, and its other captures go to every row."""
    processes = stored.passes["time"]
    by_params: dict[str, list[tuple[Row, Pass]]] = {}
    for result in processes:
        for row in result.rows:
            by_params.setdefault(show_params(row.params), []).append((row, result))
    cases = []
    for key, found in by_params.items():
        row = found[0][0]
        case = CaseData(digest(whole.id, key)[:12], whole.target, whole.params | row.params, "ok")
        case.passes, case.device_id, case.planned_id = whole.passes, whole.device_id, whole.planned_id
        case.device = Device(row.gpu, "gpu", "cuda") if row.gpu else whole.device
        case.warnings = list(whole.warnings)
        for name, value in row.params.items():
            if whole.params.get(name, value) != value:
                case.warnings.append(
                    f"the program was given {name}={whole.params[name]}, and its row says {value}"
                )
        if len(found) < len(processes):
            case.warnings.append("some of its processes did not write this row")
        # As for any case, a fault in one process discards the figures of all.
        faults = [(fault, result.output) for row, result in found if (fault := row_fault(row, result.bounds))]
        if faults:
            (case.status, case.cause), case.output = min(faults, key=lambda one: one[0][0] != "invalid")
        else:
            passes = _own_passes(stored, key, found, target)
            fill_measured(
                case, CaseState(passes=passes), target, iterations_of(target, scope.including(row.params))
            )
            _describe(case, [row for row, _ in found], target)
        cases.append(case)
    return cases


def _own_passes(
    stored: CaseState, key: str, found: list[tuple[Row, Pass]], target: Target
) -> dict[str, list[Pass]]:
    """The passes as if the program had run this row alone."""
    columns = target.capture.quantities if target.capture else {}
    passes: dict[str, list[Pass]] = {"time": []}
    for row, result in found:
        shared = {
            name: value for name, value in result.metrics.items() if name not in ("wall_ns", "duration_ns")
        }
        sources = {
            name: f"the column '{getattr(columns.get(name), 'column', name)}' of the program's table"
            for name in row.metrics
        }
        if row.source:
            sources = dict.fromkeys(row.metrics, "the benchmark's JSON") | {"duration_ns": row.source}
        passes["time"] += [
            replace(
                result,
                metrics=shared | metrics,
                sources=result.sources | sources,
                estimates={name: why for name, why in result.estimates.items() if name in shared},
            )
            for metrics in (row.repetitions if len(found) == 1 and row.repetitions else [row.metrics])
        ]
    for name, results in stored.passes.items():
        if results[0].role in PROFILED:
            if parts := [result.parts[key] for result in results if key in result.parts]:
                passes[name] = parts
        elif name != "time":
            passes[name] = [
                replace(r, metrics={k: v for k, v in r.metrics.items() if k != "wall_ns"}) for r in results
            ]
    return passes


def _describe(case: CaseData, rows: list[Row], target: Target) -> None:
    case.by_host = rows[0].by_host and case.timing == "program"
    if len(rows) == 1:
        is_own = case.timing == "program"
        case.deviations = {
            name: size for name, size in rows[0].deviations.items() if is_own or name != "duration_ns"
        }
        if repetitions := len(rows[0].repetitions):
            own = f"median of {repetitions} repetitions in one process"
            for name in rows[0].metrics.keys() & case.sources.keys():
                case.sources[name] = case.sources[name].replace(f"median of {repetitions} processes", own)
            case.measurement_warnings.append(MeasurementWarning("one_process", _ONE_PROCESS, 0))
    if "duration_ns" not in case.metrics and target.capture and "duration_ns" in target.capture.quantities:
        case.warnings.append("its row has no time")


def row_fault(row: Row, bounds: Mapping[str, float]) -> tuple[Status, str] | None:
    """The status and cause of a row that is not ok. `bounds` are those of `validate.max` on its columns."""
    if row.status != "ok":
        return row.status, row.cause
    if not row.metrics:
        return "failed", "its row holds no number"
    for name, bound in bounds.items():
        value = row.metrics.get(metric_name(name))
        if value is None:
            return "invalid", f"its row has no finite {name}, which `validate.max` bounds"
        if abs(value) > bound:
            return "invalid", f"{name} is {value:g}, and may be at most {bound:g}"
    if row.metrics.get("duration_ns", 1) <= 0:
        return "failed", "its row has a time of zero or less"
    return None
