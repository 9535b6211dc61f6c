"""A leaderboard as tables, sentences and a chart, and its winner as JSON or compiler flags."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from profcollect.analysis import axes
from profcollect.analysis.causes import LEAST_MOVE, moved_counters
from profcollect.analysis.figures import figure, spread
from profcollect.analysis.leaderboard import Leaderboard
from profcollect.model import CaseData, RunData, Value
from profcollect.quantities import format_change, format_number, format_quantity
from profcollect.reports.case_tables import side_by_side
from profcollect.reports.chart_plans import ChartPlan
from profcollect.reports.comparison import move_text
from profcollect.reports.layout import MetricChoice, ShownMetric
from profcollect.reports.summary import Line, Summary
from profcollect.reports.table import Cell, Table
from profcollect.spec.report import MetricSettings
from profcollect.text import assignments, counted, format_value, joined, listing, one_line, shorten

TOP = 10
_NAMED_EFFECTS, _OTHER_WINNERS, _DIFFERENCE_LENGTH = 4, 4, 46
_TRIAL = "trial"


def shown_metric(board: Leaderboard, choice: MetricChoice) -> ShownMetric:
    return choice.show(MetricSettings(name=board.metric.name), board.ranking.cases[:TOP])


def top_table(board: Leaderboard, choice: MetricChoice, name: str) -> Table:
    """A row says only how it differs from the first, since many parameters would not fit a screen."""
    top, metric = board.ranking.cases[:TOP], shown_metric(board, choice)
    title = joined(" at ", f"The best {len(top)}", assignments(board.place))
    table = side_by_side(top, [replace(metric, direction="none")], [], [], name, title)
    assert table
    rows, best = [], figure(board.winner, metric.name)
    for number, (case, cells) in enumerate(zip(top, table.rows, strict=True), 1):
        own = _settings(case, axes.varying([board.winner, case], board.tuned))
        value = figure(case, metric.name)
        change = Cell(format_change(value / best - 1), value / best - 1) if value and best and own else Cell()
        mark = " once" * (0 < board.finalists < number)
        rows.append(
            [Cell(f"{number}{mark}", number), Cell(shorten(own, _DIFFERENCE_LENGTH), own), cells[-1], change]
        )
    notes = ["once: a single trial, which may have been lucky; the others were measured again."]
    headers = ["Rank", "Differs from the first in", table.headers[-1], "Change"]
    return replace(
        table, headers=headers, rows=rows, labels=2, notes=notes * (0 < board.finalists < len(top))
    )


def effects_table(board: Leaderboard, name: str) -> Table | None:
    rows = [
        [
            Cell(each.axis, each.axis),
            Cell(format_value(each.best), each.best),
            Cell(f"{format_number(each.factor)}x", each.factor),
        ]
        for each in board.effects()
    ]
    title = joined(" at ", "How much each parameter matters", assignments(board.place))
    note = "A parameter's worst value against its best, on average over the other parameters."
    return Table(name, title, ["Parameter", "Best value", "Effect"], rows, 2, notes=[note]) if rows else None


def progress_chart(board: Leaderboard, choice: MetricChoice, name: str) -> ChartPlan | None:
    """The best figure so far against the number of trials."""
    metric = board.metric.name
    points = [
        replace(
            board.winner,
            id=str(number),
            params={_TRIAL: number},
            metrics={metric: value},
            samples={},
            intervals={},
            deviations={},
        )
        for number, value in enumerate(board.best_so_far(), 1)
        if value is not None
    ]
    shown = choice.show(MetricSettings(name=metric), points)
    title = joined(" at ", "The best so far", assignments(board.place))
    return (
        ChartPlan(name, "line", title, (), points, (shown,), (_TRIAL,), (), x_scale="linear")
        if len(points) > 1
        else None
    )


def summarise(boards: Sequence[Leaderboard], data: RunData, choice: MetricChoice) -> Summary:
    """The last board, which has the largest size, in full, and the winners of the others."""
    board = boards[-1]
    lines = [Line(_verdict(board, data), "verdict"), *map(Line, _details(board, data))]
    lines += [Line(_verdict(other, data)) for other in boards[-2::-1][:_OTHER_WINNERS]]
    if (more := len(boards) - 1 - _OTHER_WINNERS) > 0:
        lines.append(Line(f"The full report has {counted(more, 'more leaderboard')}."))
    rankings = [replace(each.ranking, cases=each.ranking.cases[:TOP]) for each in boards]
    cases = [case for ranking in rankings for case in ranking.cases]
    return Summary(cases, rankings, top_table(board, choice, "summary"), lines)


def _settings(case: CaseData, names: Sequence[str]) -> str:
    return one_line(assignments({name: axes.coordinate(case, name) for name in names}))


def _verdict(board: Leaderboard, data: RunData) -> str:
    if not board.ranking.is_fair:
        return "No best is named, since the figures are totals over different numbers of launches."
    value = format_quantity(board.winner.metrics[board.metric.name], board.metric)
    best = joined(" at ", "Best found" if data.search else "Best", assignments(board.place))
    return f"{best}: {_settings(board.winner, board.tuned) or 'the only one'} ({value})."


def _details(board: Leaderboard, data: RunData) -> Iterator[str]:
    if not board.ranking.is_fair:
        return
    ranks = {id(case): str(number) for number, case in enumerate(board.ranking.cases, 1)}
    if not spread(board.winner, board.metric.name):
        if board.metric.name in board.winner.samples:
            yield "It has one sample, so the order may be noise; " + (
                "--resume confirms it." if data.search else "raise `repeats`."
            )
    elif ties := [ranks[id(case)] for case in board.ties()]:
        yield f"It cannot be told apart from rank {listing(ties, TOP)}."
    if why := _why(board):
        yield why
    if effects := board.effects()[:_NAMED_EFFECTS]:
        named = (f"{each.axis} ({format_number(each.factor)}x)" for each in effects)
        yield one_line(f"What matters most: {', '.join(named)}.")
    if data.search:
        progress = board.best_so_far()
        marks = sorted(
            {count for count in (10, len(progress) // 2, len(progress)) if 0 < count <= len(progress)}
        )
        steps = (
            f"{format_quantity(best, board.metric)} after {n}" for n in marks if (best := progress[n - 1])
        )
        yield f"Tried {len(data.cases):,} of {data.search.points:,}; the best trial was {', '.join(steps)}."


def _why(board: Leaderboard) -> str:
    """The counters that set the winner apart from the slowest finalist, or from a sweep's median case."""
    counted_cases = [case for case in board.ranking.cases[1 : board.finalists or None] if case.kernels]
    if not counted_cases:
        return ""
    rival = counted_cases[-1 if board.finalists else len(counted_cases) // 2]
    # A simulator shows the slightest change, which explains nothing.
    large = [
        move
        for move in moved_counters(rival, board.winner)
        if abs(move.new - move.base) > LEAST_MOVE * move.base
    ]
    moves = ", ".join(move_text(move, board.winner) for move in large[:3])
    number = next(number for number, case in enumerate(board.ranking.cases, 1) if case is rival)
    limit = f"Its limit: {board.winner.findings[0].title}." if board.winner.findings else ""
    return one_line(joined(" ", moves and f"Against rank {number}, it has {moves}.", limit))


def winners_json(boards: Sequence[Leaderboard], defines: Sequence[Mapping[str, Value]]) -> str:
    found = [
        {
            "target": board.winner.target,
            "params": board.winner.params,
            "defines": own,
            "metric": board.metric.name,
            "value": board.winner.metrics[board.metric.name],
            "samples": board.winner.samples.get(board.metric.name, []),
            "ties": [case.params for case in board.ties()],
        }
        for board, own in zip(boards, defines, strict=True)
    ]
    return json.dumps(found[0] if len(found) == 1 else found, indent=2) + "\n"


def winners_flags(boards: Sequence[Leaderboard], defines: Sequence[Mapping[str, Value]]) -> str:
    """A line for each leaderboard. With several, each ends in a comment that says which it is."""
    lines = []
    for board, own in zip(boards, defines, strict=True):
        flags = shlex.join(
            f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in own.items()
        )
        lines.append(
            flags + f"  # {one_line(assignments(board.place) or board.ranking.origin)}" * (len(boards) > 1)
        )
    return "\n".join(lines) + "\n"
