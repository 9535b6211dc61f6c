"""The page's list of cases, as data that its script lays out a screenful at a time."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

from profcollect.analysis import axes
from profcollect.analysis.figures import caveats, figure, origin
from profcollect.model import CaseData, RunData
from profcollect.parsers.catalogue import CATALOGUE
from profcollect.quantities import choose_unit, format_number, format_quantity
from profcollect.reports.doubts import all_warnings
from profcollect.reports.metrics import Shown
from profcollect.reports.report import Report
from profcollect.text import assignments, format_value, one_line, printable, withheld_lines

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
        caveat = ", ".join(sorted(words)) if len(sources) == 1 else "mixed origins"
        columns.append(
            {"title": metric.header, "numeric": True, "origins": sorted(sources), "caveat": caveat}
        )
    # Sorting puts unlike figures next to each other, so then each row says where its own are from.
    mixed = next((metric for metric, sources in zip(shown, origins, strict=True) if len(sources) > 1), None)
    if mixed:
        columns.append({"title": "Origin", "numeric": False})
    texts = _Texts()
    return {
        "columns": columns,
        "cases": [_case(data, case, names, shown, mixed, texts) for case in cases],
        "texts": list(texts),
        "total": len(data.cases),
    }


class _Texts(dict[str, int]):
    """Labels and sources repeat in every case; each is sent once, and a case holds its number."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


def _case(
    data: RunData,
    case: CaseData,
    names: Sequence[str],
    shown: Sequence[Shown],
    mixed: Shown | None,
    texts: _Texts,
) -> dict[str, Any]:
    place = axes.key(case, names)
    figures = [figure(case, metric.name) for metric in shown]
    cells = [*map(format_value, place), case.status]
    for metric, value in zip(shown, figures, strict=True):
        cells.append("" if value is None else metric.unit.format(value))
    keys = [*place, case.status, *figures]
    if mixed:
        cells.append(origin(case, mixed.name) if figure(case, mixed.name) is not None else "")
        keys.append(cells[-1] or None)
    details = {
        "cause": one_line(case.cause),
        "output": _tail(case.output),
        "notes": [
            one_line(line)
            for line in (*map(str, case.findings), *withheld_lines([case.withheld]), *all_warnings(case))
        ],
        "params": assignments(case.params),
        "metrics": [_metric(data, case, name, texts) for name, v in case.metrics.items() if math.isfinite(v)],
        "kernels": _kernels(case, texts),
        "passes": [
            [
                step.name,
                step.status,
                printable("\n".join(map(shlex.join, step.commands))),
                one_line(step.cause),
                _tail(step.output) if step.status != "ok" and step.output != case.output else "",
            ]
            for step in case.passes
        ],
    }
    row = {"id": case.id, "status": case.status, "cells": cells, "keys": keys}
    return row | {name: value for name, value in details.items() if value}


def _metric(data: RunData, case: CaseData, name: str, texts: _Texts) -> list[int | str]:
    metric, value = data.metric(name), case.metrics[name]
    unit = choose_unit(metric, [value])
    source = "; ".join(filter(None, [origin(case, name), case.sources.get(name)]))
    samples = ", ".join(unit.format(sample) for sample in case.samples.get(name, ()))
    quantity = " ".join([unit.quantity(value), *(f"({word})" for word in caveats(case, name))])
    if (interval := case.intervals.get(name)) and interval[0] < interval[1]:
        quantity += f" (95%: {' to '.join(map(unit.format, interval))})"
    return [texts[one_line(metric.label)], quantity, samples, texts[one_line(source)]]


def _kernels(case: CaseData, texts: _Texts) -> list[list[int | str]]:
    rows: list[list[int | str]] = []
    for record in case.kernels:
        calls = record.metrics.get("calls")
        times = (record.metrics.get("duration_ns"), record.min_duration_ns, record.max_duration_ns)
        launch = " / ".join("x".join(map(str, size)) for size in (record.grid, record.block) if size)
        rows.append([
            texts[one_line(record.short_name or record.kernel)],
            texts[one_line(record.kernel)],
            "" if calls is None else format_number(round(calls) if calls % 1 == 0 else calls),
            *("" if time is None else format_quantity(time, CATALOGUE["duration_ns"]) for time in times),
            launch,
        ])  # fmt: skip
    return rows


def _tail(output: str) -> str:
    return printable(output[-OUTPUT_LENGTH:])
