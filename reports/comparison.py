"""What `profcollect compare` and `gate` print: tables, and sentences on what changed."""

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

from rich.console import Console

from profcollect.analysis.attribution import Contribution, contributions
from profcollect.analysis.causes import Move
from profcollect.analysis.comparison import Comparison, Unpaired, gravest_first, most_telling
from profcollect.analysis.figures import caveats, figure, origin
from profcollect.analysis.statistics import PairedRatio
from profcollect.analysis.verdicts import VERDICTS, Pair
from profcollect.model import CaseData
from profcollect.parsers.catalogue import CATALOGUE, Metric
from profcollect.quantities import choose_unit, format_change, format_interval, format_number
from profcollect.reports.exports import case_per_line, run_fields
from profcollect.reports.gate import CAUSE_LENGTH, NOTABLE_DRIFT, gate_lines
from profcollect.reports.status import measurement_warning_lines
from profcollect.reports.table import (
    NOT_MEASURED,
    Cell,
    Table,
    markdown_list,
    markdown_sentence,
    markdown_table,
    number_cell,
    print_line,
    print_table,
)
from profcollect.text import counted, joined, listing, one_line, shorten

# Limits that keep the verdict easy to find on a screen or in a pull request. JSON has everything.
MAX_ROWS, MAX_NAMED, MAX_MOVES = 100, 10, 3
_NAME_LENGTH = 40


def print_comparison(console: Console, comparison: Comparison) -> None:
    """The verdicts come last, so that they stay on the screen."""
    print_line(console, title(comparison), "bold")
    for table in comparison_tables(comparison):
        console.print()
        print_table(console, table)
    console.print()
    for line in findings(comparison):
        print_line(console, line)
    print_line(console, verdict_counts(comparison), "bold")
    result_style = "bold green" if comparison.outcome == "passed" else "bold red"
    for index, line in enumerate(gate_lines(comparison)):
        print_line(console, line, "yellow" if index else result_style)


def comparison_markdown(comparison: Comparison) -> str:
    """For a pull request: the verdict and the regressions, with everything else folded."""
    gate, counts = gate_lines(comparison), f"{verdict_counts(comparison)}."
    over = set(map(id, comparison.over_limit))
    worse = [pair for pair in comparison.pairs if id(pair) in over or pair.verdict in ("slower", "worse")]
    named = [f"{pair.name}: {describe(pair)}." for pair in gravest_first(worse)[:MAX_NAMED]]
    named += [f"And {counted(len(worse) - MAX_NAMED, 'more case')}."] * (len(worse) > MAX_NAMED)
    named += _unpaired_lines(comparison.lost)
    rest = [line for line in findings(comparison) if line not in named]
    folded = [
        markdown_list([*rest, *(f"Warning: {line}" for line in warnings(comparison))]),
        *map(markdown_table, comparison_tables(comparison)),
    ]
    blocks = [
        f"**{markdown_sentence(gate[0] if gate else counts)}**",
        markdown_list([*named, *gate[1:]]),
        f"<details><summary>{html.escape(joined(': ', title(comparison), counts if gate else ''))}</summary>",
        *folded,
        "</details>",
    ]
    return joined("\n\n", *blocks) + "\n"


def comparison_json(comparison: Comparison) -> str:
    over = set(map(id, comparison.over_limit))
    gate = {
        "limit": comparison.limit,
        "outcome": comparison.outcome,
        "tripped": comparison.tripped,
        "judged": len(comparison.judged),
        "lines": gate_lines(comparison),
    }
    head = {
        "base": run_fields(comparison.base),
        "new": run_fields(comparison.new),
        "verdict_counts": Counter(pair.verdict for pair in comparison.pairs),
        "tolerance": comparison.tolerance,
        "gate": None if comparison.limit is None else gate,
        "differences": comparison.differences,
        "warnings": warnings(comparison),
        "unpaired": [
            {
                **_identity(case.base or case.new),
                "base": case.base and {"status": case.base.status, "cause": case.base.cause},
                "new": case.new and {"status": case.new.status, "cause": case.new.cause},
                "trips_gate": comparison.limit is not None and case.is_lost,
            }
            for case in comparison.unpaired
        ],
    }
    return case_per_line(
        head, (_pair_json(pair) | {"trips_gate": id(pair) in over} for pair in comparison.pairs)
    )


def _identity(case: CaseData | None) -> dict[str, Any]:
    assert case
    return {"target": case.target, "params": case.params}


def _pair_json(pair: Pair) -> dict[str, Any]:
    name = pair.metric.name
    sides = {
        side: {
            "id": case.id,
            "value": figure(case, name),
            "samples": case.samples.get(name, []),
            "origin": origin(case, name),
        }
        for side, case in (("base", pair.base), ("new", pair.new))
    }
    return {
        **_identity(pair.new),
        "metric": name,
        "verdict": pair.verdict,
        "reason": pair.reason,
        "change": pair.change,
        "interval": pair.interval,
        "least_loss": pair.least_loss,
        "most_loss": pair.most_loss,
        **sides,
        "moved": [asdict(move) for move in pair.moves],
        "contributions": [asdict(part) for part in contributions(pair.base, pair.new)],
        "text": describe(pair),
    }


def origins(pairs: Sequence[Pair]) -> str:
    """The devices and clocks that measured these cases."""
    cases = ((case, pair.metric.name) for pair in pairs for case in (pair.base, pair.new))
    found = dict.fromkeys(origin(case, name) for case, name in cases if figure(case, name) is not None)
    return listing(list(filter(None, found)), 3, "; ")


def comparison_tables(comparison: Comparison) -> list[Table]:
    """A table per metric. There can be several, since cases without a time are compared by wall time."""
    groups: dict[Metric, list[Pair]] = {}
    for pair in comparison.pairs:
        groups.setdefault(pair.metric, []).append(pair)
    tables = [_metric_table(metric, pairs, comparison.tolerance) for metric, pairs in groups.items()]
    # Among many cases, only a change that is not noise is worth explaining.
    explained = [pair for pair in comparison.pairs if pair.has_changed or len(comparison.pairs) == 1]
    split = (
        (pair, parts) for pair in gravest_first(explained) if (parts := contributions(pair.base, pair.new))
    )
    return tables + [_contribution_table(*each) for each in islice(split, MAX_MOVES)]


def _contribution_table(pair: Pair, parts: list[Contribution]) -> Table:
    shown, rest = parts[:MAX_NAMED], parts[MAX_NAMED:]
    unit = choose_unit(CATALOGUE["duration_ns"], [abs(each.change_ns) for each in shown if each.change_ns])
    by_operator = parts[0].operator is not None

    def figures(group: list[Contribution]) -> list[Cell]:
        base, new = sum(each.base_ns for each in group), sum(each.new_ns for each in group)
        change = number_cell(new - base, unit)
        change.text = "+" * (new > base) + change.text
        calls = (sum(each.base_calls for each in group), sum(each.new_calls for each in group))
        launches = " -> ".join(dict.fromkeys(f"{round(count, 1):,g}" for count in calls))
        return [change, number_cell(base, unit), number_cell(new, unit), Cell(launches, calls[1])]

    rows = []
    for each in shown:
        operator = [shorten(each.operator or "(no operator)", _NAME_LENGTH)] * by_operator
        rows.append([*(Cell(text, text) for text in (*operator, _kernel_change(each))), *figures([each])])
    for label, group in ((f"{len(rest):,} more", rest), ("Total", parts)):
        rows += [[Cell(label, label), *[Cell()] * by_operator, *figures(group)]] if group else []
    headers = [*["Operator"] * by_operator, "Kernels", "Change", "Base", "New", "Launches"]
    title = unit.header(f"{pair.name}: summed kernel time by {'operator' if by_operator else 'kernel'}")
    return Table("contributions", one_line(title), headers, rows, 1 + by_operator)


def _kernel_change(part: Contribution) -> str:
    """The kernels that were replaced, if any were; otherwise the longest."""
    gone = [name for name in part.base_kernels if name not in part.new_kernels]
    added = [name for name in part.new_kernels if name not in part.base_kernels]
    sides = [gone, added] if gone or added else [part.new_kernels]
    names = (listing([shorten(name, _NAME_LENGTH) for name in side], 1) or "none" for side in sides)
    return one_line(" -> ".join(names))


def _metric_table(metric: Metric, pairs: list[Pair], tolerance: float) -> Table:
    shown = most_telling(pairs, MAX_ROWS)
    values = [[figure(case, metric.name) for case in (pair.base, pair.new)] for pair in shown]
    unit = choose_unit(metric, [value for both in values for value in both if value is not None])
    has_intervals = any(pair.interval and pair.interval[0] < pair.interval[1] for pair in shown)

    rows = []
    for pair, both in zip(shown, values, strict=True):
        change = Cell(NOT_MEASURED) if pair.change is None else Cell(format_change(pair.change), pair.change)
        figures = [number_cell(value, unit) for value in both]
        rows.append([Cell(pair.name, pair.name), Cell(pair.verdict), *figures, change])
        if has_intervals:
            rows[-1].append(Cell(_interval_text(pair), pair.interval and pair.interval[0]))
    headers, notes = ["Case", "Verdict", "Base", "New", "Change"], []
    if has_intervals:
        headers.append("95% interval")
        notes.append(
            "A case counts as changed only if noise cannot explain it, "
            f"allowing for {counted(len(pairs), 'case')} tested; same means within ±{100 * tolerance:g}%."
        )
    if any(isinstance(pair.test, PairedRatio) for pair in shown):
        notes.append("The change is the median over pairs of processes that ran one after the other.")
    drift = max((pair.drift for pair in pairs), key=lambda each: max(each.slower, each.faster))
    if (allowed := math.expm1(max(drift.slower, drift.faster))) >= NOTABLE_DRIFT:
        notes.append(f"The intervals allow for a drift of up to {allowed:.0%}, going by {drift.source}.")
    if len(shown) < len(pairs):
        notes.append(
            f"{len(shown)} of {len(pairs):,} cases, the worst changes kept; --format json has them all."
        )
    return Table(metric.name, one_line(unit.header(metric.label)), headers, rows, 2, origins(pairs), notes)


def _interval_text(pair: Pair) -> str:
    if pair.interval is None or pair.interval == (-1, math.inf) or pair.change is None:
        return NOT_MEASURED
    low, high = pair.interval
    return format_interval(1 + pair.change, 1 + low, 1 + high, lambda ratio: format_change(ratio - 1))


def title(comparison: Comparison) -> str:
    return f"{comparison.names[1]} against {comparison.names[0]}"


def warnings(comparison: Comparison) -> list[str]:
    """The warnings of both runs, since they may explain a change."""
    runs = {"base: ": comparison.base, "new: ": comparison.new}
    if comparison.base is comparison.new:
        runs = {"": comparison.base}
    return [
        one_line(side + line)
        for side, data in runs.items()
        for line in (*data.warnings, *measurement_warning_lines(data, condensed=True))
    ]


def verdict_counts(comparison: Comparison) -> str:
    counts = Counter(pair.verdict for pair in comparison.pairs)
    parts = [f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict]]
    if comparison.unpaired:
        parts.append(f"{len(comparison.unpaired):,} not compared")
    return f"{counted(len(comparison.pairs) + len(comparison.unpaired), 'case')}: {', '.join(parts)}"


def findings(comparison: Comparison) -> list[str]:
    """What changed and which counters moved with it, and then what could not be compared."""
    notable = gravest_first([pair for pair in comparison.pairs if pair.has_changed or _other_moves(pair)])
    changed = sum(pair.has_changed for pair in notable)
    # Cases in which only the counters changed get fewer lines.
    named = notable[: min(max(changed, MAX_MOVES), MAX_NAMED)]
    lines = [f"{pair.name}: {describe(pair)}." for pair in named]
    if rest := len(notable) - len(named):
        lines.append(f"{counted(rest, 'more case')} changed, or had counters move; see --format json.")
    groups: dict[str, list[str]] = {}
    for pair in comparison.pairs:
        if pair.reason:
            groups.setdefault(f"Cannot tell, since {pair.reason}", []).append(pair.name)
    lines += [f"{what}: {listing(names, MAX_NAMED, '; ')}." for what, names in groups.items()]
    lines += _unpaired_lines(comparison.unpaired)
    return [one_line(line) for line in (*lines, *comparison.differences)]


def _unpaired_lines(cases: Sequence[Unpaired]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for case in cases:
        state, cause = _unpaired(case)
        groups.setdefault(state, []).append(case.name + (f" ({cause})" if cause else ""))
    return [one_line(f"{what}: {listing(names, MAX_NAMED, '; ')}.") for what, names in groups.items()]


def describe(pair: Pair) -> str:
    """`18% slower; global load transactions x4.00`."""
    text: str = pair.verdict
    if pair.loss is not None and pair.verdict in ("slower", "faster"):
        text = f"{_change_text(pair.loss)} {pair.verdict}"
    elif pair.change is not None and pair.verdict != "same":
        text = f"{_label(pair.metric)} {format_change(pair.change)} ({pair.verdict})"
    moved = [move_text(move, pair.new) for move in _other_moves(pair)[:MAX_MOVES]]
    return joined("; ", text, ", ".join(moved))


def _change_text(loss: float) -> str:
    """A percentage, or a factor if that is 2 or more."""
    factor = max(1 + loss, 1 / (1 + loss)) if loss > -1 else math.inf
    return f"{format_number(factor)}x" if factor >= 2 else format_change(loss).lstrip("+-")


def _other_moves(pair: Pair) -> list[Move]:
    return [move for move in pair.moves if move.metric != pair.metric.name]


def _label(metric: Metric) -> str:
    """The label in lower case, for the middle of a sentence. An abbreviation keeps its capitals."""
    label = metric.label
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def move_text(move: Move, case: CaseData) -> str:
    metric = CATALOGUE[move.metric]
    if metric.kind == "count" and move.base > 0 and move.new > 0:
        factor = move.new / move.base
        size = format_change(factor - 1) if 0.5 < factor < 1.5 else f"x{format_number(factor)}"
    else:
        unit = choose_unit(metric, [move.base, move.new])
        size = " -> ".join(unit.quantity(value) if value else "0" for value in (move.base, move.new))
    words = ", ".join(caveats(case, move.metric))
    return f"{_label(metric)} {size}" + (f" ({words})" if words else "")


def _unpaired(case: Unpaired) -> tuple[str, str]:
    """Why a case was not compared, such as `Was ok, now failed`, and the cause of that."""
    base, new = case.base, case.new
    if base is None or new is None:
        only = base or new
        assert only
        return f"Only in {'base' if base else 'new'}", "" if only.status == "ok" else only.status
    cause = shorten(one_line(new.cause or base.cause), CAUSE_LENGTH)
    if base.status == new.status:
        return f"{base.status.capitalize()} in both", ""
    return f"Was {base.status}, now {new.status}", cause
