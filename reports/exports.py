"""A run as data, unrounded and in base units: JSON, and a table with a row per case for CSV and Parquet."""

import io
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from profcollect.errors import ReportError
from profcollect.model import CaseData, Device, RunData
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.reports.status import all_warnings, devices, measurement_warning_lines, status_counts
from profcollect.text import csv_text, format_value

if TYPE_CHECKING:
    from profcollect.reports.report import Report

# `weights` is internal, and the others describe one launch, so a kernel's summary never has them.
_NOT_EXPORTED = {"weights", "process", "rank", "operator"}


def json_text(report: "Report", cases: Sequence[CaseData]) -> str:
    """The run and its summary as JSON, with these cases."""
    data = report.data
    rest = {
        **run_fields(data),
        "axes": data.axes,
        "runs": {name: run_fields(run) for name, run in data.parts.items()},
        "status_counts": status_counts(data.cases),
        "pending": data.pending,
        "metrics": {name: asdict(data.metric(name)) for name in _metric_names(cases)},
        "unavailable": data.unavailable,
        "findings": report.summary.findings,
        "best": [
            {
                "case": ranking.cases[0].id,
                "metric": ranking.metric,
                "at": ranking.place,
                "origin": ranking.origin,
                "among": len(ranking.cases),
                "cannot_tell_from": [case.id for case in ranking.ties()],
            }
            for ranking in report.summary.rankings
            if ranking.is_fair
        ],
        "warnings": [*data.warnings, *measurement_warning_lines(data)],
    }
    if report.history:
        rest["steps"] = [
            {
                "at": at,
                "before": before,
                "case": pair.new.id,
                "metric": pair.metric.name,
                "change": pair.change,
            }
            | {"verdict": pair.verdict, "moved": [asdict(move) for move in pair.moves]}
            for before, at, pair in report.history.steps
        ]
    return case_per_line(rest, map(_case, cases))


def case_per_line(head: dict[str, Any], cases: Iterable[dict[str, Any]]) -> str:
    """Strict JSON with each case on one line, which suits `grep` and `diff`."""
    lines = ",\n".join(f"    {_dumps(case)}" for case in cases)
    fields = [f"  {_dumps(name)}: {_dumps(value)}" for name, value in head.items()]
    return "{\n" + ",\n".join([*fields, f'  "cases": [\n{lines}\n  ]']) + "\n}\n"


def tidy_columns(data: RunData, cases: Sequence[CaseData]) -> dict[str, list[Any]]:
    """The columns of cases.csv. A parameter named like another column gets the prefix `param_`."""
    head: dict[str, list[Any]] = {"case": [c.id for c in cases], "target": [c.target for c in cases]}
    status: dict[str, list[Any]] = {"status": [case.status for case in cases]}
    tail: dict[str, list[Any]] = {
        "timing": [case.timing for case in cases],
        "device": [case.device and case.device.name for case in cases],
        "device_kind": [case.device and case.device.kind for case in cases],
        "simulated": [" ".join(case.simulated) for case in cases],
        "estimates": [" ".join(case.estimates) for case in cases],
        "cause": [case.cause for case in cases],
    }
    taken = {*head, *status, *tail}

    def unused(name: str, prefix: str) -> str:
        while name in taken:
            name = prefix + name
        taken.add(name)
        return name

    names = _metric_names(cases)
    columns = {name: unused(name, "metric_") for name in names}
    params = {}
    for name in dict.fromkeys([*data.axes, *(name for case in cases for name in case.params)]):
        params[unused(name, "param_")] = [case.params.get(name) for case in cases]
    metrics: dict[str, list[Any]] = {}
    for name, column in columns.items():
        metrics[column] = [case.metrics.get(name) for case in cases]
        if any(name in case.samples for case in cases):
            samples = [case.samples.get(name, ()) for case in cases]
            metrics[unused(f"{column}_samples", "_")] = [len(found) or None for found in samples]
            metrics[unused(f"{column}_min", "_")] = [min(found, default=None) for found in samples]
            metrics[unused(f"{column}_mean", "_")] = [sum(s) / len(s) if s else None for s in samples]
            metrics[unused(f"{column}_max", "_")] = [max(found, default=None) for found in samples]
        if any(name in case.intervals for case in cases):
            bounds = [case.intervals.get(name, (None, None)) for case in cases]
            metrics[unused(f"{column}_ci_low", "_")] = [low for low, _ in bounds]
            metrics[unused(f"{column}_ci_high", "_")] = [high for _, high in bounds]
        if any(name in case.deviations for case in cases):
            metrics[unused(f"{column}_std", "_")] = [case.deviations.get(name) for case in cases]
    return head | params | status | metrics | tail


def tidy_csv(data: RunData, cases: Sequence[CaseData]) -> str:
    columns = tidy_columns(data, cases)
    return csv_text([list(columns), *zip(*columns.values(), strict=True)])


def parquet_bytes(data: RunData, cases: Sequence[CaseData]) -> bytes:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise ReportError("--format parquet needs pyarrow: pip install 'profcollect[parquet]'") from None
    arrays = {}
    for name, values in tidy_columns(data, cases).items():
        try:
            arrays[name] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            # A Parquet column has one type, and an axis such as [auto, 64] has two.
            arrays[name] = pa.array([None if value is None else format_value(value) for value in values])
    buffer = io.BytesIO()
    pq.write_table(pa.table(arrays), buffer)
    return buffer.getvalue()


def _metric_names(cases: Sequence[CaseData]) -> list[str]:
    found = dict.fromkeys(name for case in cases for name in case.metrics)
    return [name for name in CATALOGUE if name in found] + [name for name in found if name not in CATALOGUE]


def run_fields(data: RunData) -> dict[str, Any]:
    return {
        "name": data.name,
        "id": data.id,
        "label": data.label,
        "started": data.started,
        "machine": data.machine,
        "tools": data.tools,
        "git_commit": data.git_commit,
        "git_dirty": data.git_commit and data.git_commit.endswith("-dirty"),
        "devices": [_device(device) for device in devices(data)],
    }


def _case(case: CaseData) -> dict[str, Any]:
    return {
        "id": case.id,
        "target": case.target,
        "params": case.params,
        "status": case.status,
        "metrics": {name: value for name, value in case.metrics.items() if math.isfinite(value)},
        "cause": case.cause,
        "output": case.output,
        "sources": case.sources,
        "simulated": case.simulated,
        "estimates": case.estimates,
        "withheld": case.withheld,
        "shares": case.shares,
        "samples": case.samples,
        "intervals": case.intervals,
        "deviations": case.deviations,
        "timing": case.timing,
        "device": case.device and _device(case.device),
        "device_id": case.device_id,
        "raw": case.raw,
        "kernels": [record.model_dump(exclude=_NOT_EXPORTED) for record in case.kernels],
        "passes": [
            {"name": step.name, "commands": step.commands, "status": step.status, "cause": step.cause}
            for step in case.passes
        ],
        "warnings": all_warnings(case),
        "warning_kinds": [warning.kind for warning in case.measurement_warnings],
        "findings": [asdict(finding) for finding in case.findings],
        "roofline": case.roofline and asdict(case.roofline),
    }


def _dumps(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        # JSON has no NaN or infinity. Replacing them with null is slow, so it is done only on failure.
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def _device(device: Device) -> dict[str, str]:
    return {key: getattr(device, key) for key in ("name", "kind", "runtime", "driver", "arch")}
