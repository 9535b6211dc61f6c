"""The data of the page's list of cases, which page_cases.js filters, sorts and lays out."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from profcollect.analysis import axes
from profcollect.analysis.figures import caveats, figure, method, origin
from profcollect.model import CaseData, Pass, RunData
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.quantities import choose_unit, format_number, format_quantity
from profcollect.reports.layout import ShownMetric
from profcollect.reports.report import Report
from profcollect.reports.status import (
    CAUSE_LENGTH,
    all_warnings,
    repeat_command,
)
from profcollect.text import assignments, format_value, joined, one_line, printable, shorten, withheld_lines

# A case takes up to 2 kB, and a browser opens some tens of megabytes without a wait.
MAX_CASES = 20_000
MAX_METRICS = 6
OUTPUT_LENGTH = 4_000


def case_list(report: Report) -> dict[str, Any]:
    data = report.data
    cases = data.cases
    if len(cases) > MAX_CASES:
        cases = sorted(cases, key=lambda case: case.status == "ok")[:MAX_CASES]
    names = axes.all_axes(data) or [axes.TARGET]
    wanted = {metric.name: metric for metric in (*report.choice.summary(), *report.choice.per_group())}
    shown = [
        report.choice.show(metric, cases) for metric in wanted.values() if report.choice.has(metric.name)
    ]
    shown = shown[:MAX_METRICS]
    origins = [{origin(case, m.name) for case in cases if figure(case, m.name) is not None} for m in shown]
    columns: list[dict[str, Any]] = [
        {"title": name, "numeric": axes.numeric(axes.values(cases, name))} for name in names
    ]
    columns.append({"title": "Status", "numeric": False})
    for metric, sources in zip(shown, origins, strict=True):
        drawn = [case for case in cases if figure(case, metric.name) is not None]
        words = {word for case in drawn for word in caveats(case, metric.name)}
        if "simulated" not in words and all(case.device and case.device.kind == "cpu" for case in drawn):
            words.add("CPU")
        caveat = ", ".join(sorted(words)) if len(sources) == 1 else ""
        columns.append(
            {"title": metric.header, "numeric": True, "origins": sorted(sources), "caveat": caveat}
        )
    # Sorting can put figures from different devices or clocks side by side, so each row names its own.
    varied = [metric.name for metric, sources in zip(shown, origins, strict=True) if len(sources) > 1]
    measured = (name for name in varied if not any(name in case.simulated for case in cases))
    mixed = next(
        (name for name in measured if len({method(c, name) for c in cases if name in c.metrics}) > 1), None
    )
    remarks: dict[str, Callable[[CaseData], str]] = {
        "Origin": lambda case: method(case, mixed) if mixed and figure(case, mixed) is not None else "",
        "Finding": lambda case: "; ".join(dict.fromkeys(finding.title for finding in case.findings[:2])),
        "Cause": lambda case: shorten(one_line(case.cause), CAUSE_LENGTH),
    }
    remarks = {title: remark for title, remark in remarks.items() if any(map(remark, cases))}
    columns += [{"title": title, "numeric": False} for title in remarks]
    texts = _Texts()
    return {
        "columns": columns,
        "cases": [_case(data, case, names, shown, varied, remarks, texts) for case in cases],
        "texts": list(texts),
        "total": len(data.cases),
    }


class _Texts(dict[str, int]):
    """Numbers each distinct text. Labels and sources repeat in every case, so cases hold only the numbers."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def _case(
    data: RunData,
    case: CaseData,
    names: Sequence[str],
    shown: Sequence[ShownMetric],
    varied: Sequence[str],
    remarks: Mapping[str, Callable[[CaseData], str]],
    texts: _Texts,
) -> dict[str, Any]:
    place = axes.key(case, names)
    figures = [figure(case, metric.name) for metric in shown]
    cells = [*map(format_value, place), case.status]
    for metric, value in zip(shown, figures, strict=True):
        # Where a whole column is simulated or estimated, its header says so.
        words = [f"({word})" for word in caveats(case, metric.name) if metric.name in varied]
        cells.append("" if value is None else " ".join([metric.unit.format(value), *words]))
    keys = [*place, case.status]
    keys += [
        None if value is None else metric.unit.convert(value)
        for metric, value in zip(shown, figures, strict=True)
    ]
    for remark in remarks.values():
        cells.append(remark(case))
        keys.append(cells[-1] or None)
    details = {
        "cause": one_line(case.cause),
        "output": _tail(case.output),
        "findings": [
            [one_line(str(finding)), [[one_line(text) for text in texts] for texts in finding.line_texts()]]
            for finding in case.findings
        ],
        "notes": [one_line(line) for line in (*withheld_lines([case.withheld]), *all_warnings(case))],
        "repeat": printable(repeat_command(data, case)),
        "params": assignments(case.params),
        "metrics": [_metric(data, case, name, texts) for name, v in case.metrics.items() if math.isfinite(v)],
        "kernels": _kernels(case, texts),
        "passes": [_pass(step, case) for step in case.passes],
    }
    row = {"id": case.id, "status": case.status, "cells": cells, "keys": keys}
    return row | {name: value for name, value in details.items() if value}


def _metric(data: RunData, case: CaseData, name: str, texts: _Texts) -> list[int | str]:
    metric, value = data.metric(name), case.metrics[name]
    unit = choose_unit(metric, [value])
    source = joined("; ", origin(case, name), case.sources.get(name))
    samples = ", ".join(unit.format(sample) for sample in case.samples.get(name, ()))
    quantity = " ".join([unit.quantity(value), *(f"({word})" for word in caveats(case, name))])
    if (interval := case.intervals.get(name)) and interval[0] < interval[1]:
        quantity += f" (95%: {' to '.join(map(unit.format, interval))})"
    return [texts[one_line(metric.label)], quantity, samples, texts[one_line(source)]]


def _kernels(case: CaseData, texts: _Texts) -> list[list[int | str]]:
    rows: list[list[int | str]] = []
    total = sum(record.total_ns or 0 for record in case.kernels)
    for record in sorted(case.kernels, key=lambda record: -(record.total_ns or 0)):
        calls = record.metrics.get("calls")
        times = (record.metrics.get("duration_ns"), record.min_duration_ns, record.max_duration_ns)
        launch = " / ".join("x".join(map(str, size)) for size in (record.grid, record.block) if size)
        share = f"{(record.total_ns or 0) / total:.1%}" if total and len(case.kernels) > 1 else ""
        rows.append([
            texts[one_line(record.name)],
            texts[one_line(record.kernel)],
            share,
            "" if calls is None else format_number(round(calls) if calls % 1 == 0 else calls),
            *("" if time is None else format_quantity(time, CATALOGUE["duration_ns"]) for time in times),
            launch,
        ])  # fmt: skip
    return rows


def _pass(step: Pass, case: CaseData) -> list[str]:
    commands = printable("\n".join(map(shlex.join, step.commands)))
    output = _tail(step.output) if step.status != "ok" and step.output != case.output else ""
    return [step.name, step.status, commands, one_line(step.cause), output]


def _tail(output: str) -> str:
    return printable(output[-OUTPUT_LENGTH:])
