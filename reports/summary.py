"""The summary: the cases at the largest size they share, and what can be said of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from profcollect.analysis import axes
from profcollect.analysis.figures import any_has, clock, device_name, figure
from profcollect.model import RATES, CaseData
from profcollect.reports.diagnosis import headline
from profcollect.reports.layout import Layout
from profcollect.reports.metrics import MetricChoice, Shown
from profcollect.reports.ranking import Ranking, largest_shared, rank, rivals, same_work
from profcollect.reports.roofline import was_busy
from profcollect.reports.summary_text import best_anywhere, ranking_lines, share_lines, speedup_lines
from profcollect.reports.tables.model import Table
from profcollect.reports.tables.side_by_side import side_by_side
from profcollect.spec.report import MetricSettings, ReportSettings
from profcollect.text import format_value

# More than this is no longer a summary.
MAX_ROWS = 24


@dataclass(frozen=True, slots=True)
class Summary:
    cases: list[CaseData] = field(default_factory=list)
    """Those compared, whatever their status."""
    rankings: list[Ranking] = field(default_factory=list)
    table: Table | None = None
    findings: list[str] = field(default_factory=list)


def summarise(
    cases: Sequence[CaseData], layout: Layout, choice: MetricChoice, settings: ReportSettings
) -> Summary:
    wanted = choice.summary()
    if not wanted:
        return Summary()
    x = layout.x
    compared, within = _compared(cases, layout, wanted, settings)
    if not settings.summary and _clocks_are_mixed(compared):
        wanted = [MetricSettings(name="host_duration_ns"), *wanted]
    metrics = [metric for metric in choice.show_together(wanted, compared) if any_has(compared, metric.name)]
    order = metrics
    if x and x not in within and not settings.summary and _work_is_equal(compared, within) is False:
        # Along a size the shortest time is just the smallest job; the peak rate is the news.
        order = sorted(metrics, key=lambda metric: metric.name not in RATES)
    rankings = _rankings(compared, order, within)
    has_contest = any(len(ranking.cases) > 1 for ranking in rankings)
    names = axes.varying(compared, layout.axes)

    size = x if x in within and x not in settings.rank_within else None
    findings = ranking_lines(rankings, metrics, names, settings.rank_within, size)
    may_be_no_size = settings.x is None and _work_is_equal(cases, settings.rank_within) is None
    if size and may_be_no_size and has_contest:
        findings += best_anywhere(cases, choice.show(wanted[0], cases), layout)
    findings += speedup_lines(compared, names)
    findings += share_lines(compared, names)
    if len(rankings) == 1 and rankings[0].is_fair:
        findings += headline(rankings[0].cases[0])

    rows = _best_rows(compared, rankings, layout.group)
    if any("duration_ns" in case.launch_counts for case in rows):
        # Such a time is a whole process's, so what it is made of stands beside it.
        shown = {metric.name for metric in metrics}
        beside = [MetricSettings(name=name) for name in ("calls", "mean_launch_ns") if name not in shown]
        metrics = [*metrics, *(choice.show(metric, rows) for metric in beside)]
    if not settings.summary and any_has(rows, "percent_of_peak"):
        # It ranks nothing: the case nearest to a roof need not be the fastest.
        label = "Of peak when busy" if any(map(was_busy, rows)) else None
        share = MetricSettings(name="percent_of_peak", label=label, better="none")
        metrics = [*metrics, choice.show(share, rows)]
    table = side_by_side(rows, metrics, layout.axes, within, "summary", _title(compared, size))
    if table and len(rows) < len(compared):
        count = f"{len(rows)} of {len(compared):,} cases"
        if not (has_contest and all(ranking.is_fair for ranking in rankings)):
            which = f"Only {count}"
        else:
            which = f"The best {count}" if len(rankings) == 1 else f"{count}, the best of each ranking"
        note = f"{which}; the full report has them all."
        table = replace(table, notes=[*table.notes, note])
    return Summary(compared, rankings, table, findings)


def _compared(
    cases: Sequence[CaseData], layout: Layout, wanted: list[MetricSettings], settings: ReportSettings
) -> tuple[list[CaseData], list[str]]:
    """The cases to compare, and the axes on which two must agree to be ranked against each other."""
    x = layout.x
    # Along a guessed x that changes no work, such as a tile size, the cases are rivals too.
    is_equal = _work_is_equal(cases, settings.rank_within)
    # So they are where nothing tells, and a job has no other rivals.
    is_alone = len(axes.split(cases, [*settings.rank_within, x or axes.TARGET])) == len(cases)
    is_tuning = settings.x is None and (is_equal or (is_equal is None and is_alone and settings.rank_within))
    if x is None or is_tuning or not rivals(cases, layout, x):
        return list(cases), list(settings.rank_within)
    compared = []
    for members in axes.split(cases, settings.rank_within).values():
        present = (metric.name for metric in wanted if any_has(members, metric.name))
        compared += _at_largest(members, x, layout, next(present, wanted[0].name))
    return compared, list(dict.fromkeys([*settings.rank_within, x]))


def _work_is_equal(cases: Sequence[CaseData], within: Sequence[str]) -> bool | None:
    """Whether the cases of each job do the same work; None where no rate tells. Jobs may differ."""
    answers = {
        same_work(members)
        for members in axes.split(cases, within).values()
        if any_has(members, "duration_ns")
    }
    return False if False in answers else True if answers == {True} else None


def _clocks_are_mixed(cases: Sequence[CaseData]) -> bool:
    """Whether a device has times by its own clock and by the host's, so that only host times compare."""
    clocks: dict[str, set[str]] = {}
    for case in cases:
        if figure(case, "duration_ns") is not None and figure(case, "host_duration_ns") is not None:
            clocks.setdefault(device_name(case.device), set()).add(clock(case))
    return any(len(found) > 1 for found in clocks.values())


def _rankings(cases: list[CaseData], metrics: list[Shown], within: list[str]) -> list[Ranking]:
    """Each case is ranked by the first metric that it has, if that metric has a better end."""
    rankings = []
    for metric in metrics:
        if metric.direction != "none":
            rankings += rank(cases, metric, within)
        cases = [case for case in cases if figure(case, metric.name) is None]
    return rankings


def _at_largest(cases: list[CaseData], x: str, layout: Layout, name: str) -> list[CaseData]:
    if not axes.numeric(axes.values(cases, x)):
        return cases
    size = largest_shared(cases, layout, name)
    if size is not None:
        return [case for case in cases if axes.coordinate(case, x) in (size, None)]
    # No size is shared: each group is shown at its own largest, and only equal sizes are ranked.
    kept = []
    for members in axes.split(cases, rivals(cases, layout, x)).values():
        sizes = axes.values([case for case in members if figure(case, name) is not None] or members, x)
        kept += [case for case in members if axes.coordinate(case, x) in (*sizes[-1:], None)]
    return kept


def _title(compared: list[CaseData], x: str | None) -> str:
    if x is None or not axes.numeric(sizes := axes.values(compared, x)):
        return "Summary"
    if len(sizes) > 1:
        return f"Summary, at the largest {x} of each"
    return f"Summary at {x}={format_value(sizes[0])}, the largest {x} shared"


def _best_rows(compared: list[CaseData], rankings: list[Ranking], group: Sequence[str]) -> list[CaseData]:
    """All the cases, in grid order; where they are too many, the first few of each ranking and group."""
    if len(compared) <= MAX_ROWS:
        return compared
    position = {id(case): index for ranking in rankings for index, case in enumerate(ranking.cases)}

    def merit(case: CaseData) -> tuple[bool, int]:
        return case.status != "ok", position.get(id(case), len(compared))

    groups = (sorted(members, key=merit) for members in axes.split(compared, group).values())
    turn = {id(case): index for members in groups for index, case in enumerate(members)}
    ordered = sorted(compared, key=lambda case: (merit(case), turn[id(case)]))
    kept = {id(case) for case in ordered[:MAX_ROWS]}
    return [case for case in compared if id(case) in kept]
