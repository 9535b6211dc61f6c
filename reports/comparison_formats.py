"""A comparison for a terminal, as Markdown for a pull request, and as JSON."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from rich.console import Console

from profcollect.analysis.comparison import Comparison, Pair
from profcollect.analysis.figures import figure, origin
from profcollect.model import CaseData
from profcollect.reports.comparison_text import describe, findings, gate_lines, tally, title, warnings
from profcollect.reports.exports import case_per_line, run_fields
from profcollect.reports.streams import trimmed
from profcollect.reports.tables import markdown
from profcollect.reports.tables.comparison import comparison_tables
from profcollect.reports.tables.terminal import print_line, print_table


def print_comparison(console: Console, comparison: Comparison) -> None:
    """The verdicts come last, where they stay on the screen."""
    with trimmed(console):
        print_line(console, title(comparison), "bold")
        for table in comparison_tables(comparison):
            console.print()
            print_table(console, table)
        console.print()
        for line in findings(comparison):
            print_line(console, line)
        print_line(console, tally(comparison), "bold")
        verdict_style = "bold red" if comparison.tripped or comparison.is_blind else "bold green"
        for place, line in enumerate(gate_lines(comparison)):
            print_line(console, line, "yellow" if place else verdict_style)


def comparison_markdown(comparison: Comparison) -> str:
    gate = gate_lines(comparison)
    points = [*gate[1:], *findings(comparison), *(f"Warning: {line}" for line in warnings(comparison))]
    blocks = [
        f"## {markdown.escape(title(comparison))}",
        " ".join([*(f"**{markdown.escape(line)}**" for line in gate[:1]), f"{tally(comparison)}."]),
        markdown.bullets(points),
        *map(markdown.markdown_table, comparison_tables(comparison)),
    ]
    return markdown.paragraphs(blocks) + "\n"


def comparison_json(comparison: Comparison) -> str:
    over = set(map(id, comparison.over_limit))
    gate = {
        "limit": comparison.limit,
        "tripped": comparison.tripped,
        "judged": len(comparison.judged),
        "lines": gate_lines(comparison),
    }
    head = {
        "base": run_fields(comparison.base),
        "new": run_fields(comparison.new),
        "tally": Counter(pair.verdict for pair in comparison.pairs),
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
    return case_per_line(head, (_pair(pair) | {"trips_gate": id(pair) in over} for pair in comparison.pairs))


def _identity(case: CaseData | None) -> dict[str, Any]:
    assert case
    return {"target": case.target, "params": case.params}


def _pair(pair: Pair) -> dict[str, Any]:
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
        **sides,
        "moved": [asdict(move) for move in pair.moves],
        "text": describe(pair),
    }
