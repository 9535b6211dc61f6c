"""The cases of a program that sweeps by itself."""

from collections.abc import Mapping
from dataclasses import replace

from profcollect.analysis.measured import add_samples
from profcollect.model import CaseData, Pass, Row, Status
from profcollect.results.entries import BOUND
from profcollect.spec.model import Target
from profcollect.spec.outputs import metric_name
from profcollect.spec.plan import digest
from profcollect.spec.values import show_params


def split_rows(whole: CaseData, samples: list[Pass], target: Target) -> list[CaseData]:
    """A case per row. Times of the whole process belong to no row, so they are left out."""
    by_params: dict[str, list[tuple[Row, str]]] = {}
    for result in samples:
        for row in result.rows:
            by_params.setdefault(show_params(row.params), []).append((row, result.output))
    columns = target.capture.quantities if target.capture else {}
    shared = [name for name in whole.metrics if name not in ("wall_ns", "duration_ns")]
    bounds = recorded_bounds(samples[0])
    cases = []
    for key, found in by_params.items():
        rows = [row for row, _ in found]
        case = replace(
            whole,
            id=digest(whole.id, key)[:12],
            params=whole.params | rows[0].params,
            metrics={name: whole.metrics[name] for name in shared},
            sources={name: whole.sources[name] for name in shared},
            samples={},
            intervals={},
            deviations={},
            estimates=[],
            withheld={},
            simulated=[],
            warnings=list(whole.warnings),
            findings=[],
            timing=None,
        )
        for name in {name: None for row in rows for name in row.metrics}:
            header = getattr(columns.get(name), "column", name)
            values = [row.metrics[name] for row in rows if name in row.metrics]
            add_samples(case, name, values, f"the column '{header}' of the program's CSV")
        if len(rows) == 1:
            case.deviations = rows[0].deviations
        for name, value in rows[0].params.items():
            if whole.params.get(name, value) != value:
                case.warnings.append(
                    f"the program was given {name}={whole.params[name]}, and its row says {value}"
                )
        if len(rows) < len(samples):
            case.warnings.append("some of its processes did not write this row")
        # As for any case, one bad process spoils the others' figures.
        if faults := [(fault, output) for row, output in found if (fault := row_fault(row, bounds))]:
            (case.status, case.cause), case.output = min(faults, key=lambda one: one[0][0] != "invalid")
            case.metrics, case.sources, case.samples, case.deviations = {}, {}, {}, {}
        elif "duration_ns" in case.metrics:
            case.timing = "program"
        elif "duration_ns" in columns:
            case.warnings.append("its row has no time")
        cases.append(case)
    return cases


def row_fault(row: Row, bounds: Mapping[str, float]) -> tuple[Status, str] | None:
    """Why a row cannot count, if it cannot. `bounds` are those of `validate.max` on its columns."""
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


def recorded_bounds(result: Pass) -> dict[str, float]:
    sources = result.sources.items()
    return result.bounds or {
        key.removeprefix(BOUND): float(text) for key, text in sources if key.startswith(BOUND)
    }
