"""A run's report, in no particular format: its summary, notes, tables and charts, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from profcollect.analysis import axes
from profcollect.analysis.figures import SAY_ITERATIONS, any_has
from profcollect.analysis.leaderboard import Leaderboard, leaderboards
from profcollect.model import FILE, RATES, CaseData, RunData
from profcollect.reports import leaderboard
from profcollect.reports.case_tables import (
    diagnosis_table,
    kernel_tables,
    operator_tables,
    pivot,
    side_by_side,
    status_table,
)
from profcollect.reports.chart_plans import ChartPlan, declared_charts, panel_chart, summary_bars
from profcollect.reports.layout import MetricChoice, choose_layout, panels
from profcollect.reports.roofline import RooflinePlan, rooflines
from profcollect.reports.source_lines import findings_table
from profcollect.reports.status import problem_lines, run_name, status_line
from profcollect.reports.summary import Summary, summarise
from profcollect.reports.table import Table
from profcollect.spec.report import BarSettings, ReportSettings, ViewSettings
from profcollect.text import Slugs, assignments, counted, format_value, joined, one_line

if TYPE_CHECKING:
    from profcollect.reports.history import History

# A default bar chart with more bars is unreadable, so it is left out.
MAX_DEFAULT_BARS = 40
# A chart with more points takes a gigabyte to render, and stalls a browser.
MAX_CHART_POINTS = 20_000
KERNELS, STATUS = CLOSING_SECTIONS = ("Kernels", "Status")

# If one of these is missing, the report says why even when the spec names no metrics.
_EXPECTED, _EXPECTED_OF_A_GPU = ("duration_ns",), ("ipc", "achieved_occupancy")
# The reason for withholding a metric may quote a case's file or figures, so each case can have its own.
_MAX_REASONS = 3


@dataclass(frozen=True, slots=True)
class Item:
    """A table, a chart, or a table and the chart of the same figures."""

    table: Table | None = None
    chart: ChartPlan | RooflinePlan | None = None


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    items: list[Item]


class Report:
    """A run with its report settings. Parts are built on first use, so `--summary` stays fast."""

    def __init__(self, data: RunData, settings: ReportSettings | None = None) -> None:
        self.data = data
        self.settings = settings or ReportSettings()
        self._selected = axes.select(data.cases, self.settings)
        # A target whose cases were all skipped, as when its fallback ran, appears only in the status table.
        tried = {case.target for case in self._selected if case.status != "skipped"}
        self.cases = [case for case in self._selected if case.target in tried]
        if _are_unrelated(data, self.cases):
            self.settings = self.settings.model_copy(
                update={"rank_within": [*self.settings.rank_within, FILE]}
            )
        self.layout = choose_layout(data, self.cases, self.settings)
        self.choice = MetricChoice(data, self.cases, self.settings)
        self.title = one_line(self.settings.title or data.name)
        self.byline = f"{run_name(data)}; {status_line(data)}"
        self.warnings = [one_line(warning) for warning in data.warnings]
        """The run's warnings. Building `sections` adds one for each table or chart that cannot be made."""
        self._slugs = Slugs()
        self._slugs("summary")

    @cached_property
    def summary(self) -> Summary:
        if self.history:
            return self.history.summary()
        if self.leaderboards:
            return leaderboard.summarise(self.leaderboards, self.data, self.choice)
        return summarise(self.cases, self.layout, self.choice, self.settings, imported=self.data.imported)

    @cached_property
    def history(self) -> "History | None":
        if not (self.data.history and self.choice.summary()):
            return None
        from profcollect.reports.history import History

        return History(self.data, self.cases, self.choice)

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        """They replace the default tables, unless a sweep's spec lays those out itself."""
        is_laid_out = (
            self.settings.series is not None or self.settings.group is not None or self.settings.summary
        )
        return [] if self.data.history or (is_laid_out and not self.data.search) else self.find_leaderboards()

    def find_leaderboards(self, *, always: bool = False) -> list[Leaderboard]:
        jobs = [*self.settings.rank_within, *filter(None, [self.settings.x])]
        return leaderboards(self.data, self.cases, jobs, always=always)

    @cached_property
    def problems(self) -> list[str]:
        return problem_lines(self.data)

    @cached_property
    def notes(self) -> list[str]:
        """What the report leaves out, and why."""
        lines = _missing_metric_lines(self.data, self.cases, self.settings)
        lacks_winner = not all(ranking.is_fair for ranking in self.summary.rankings)
        if lacks_winner or any(case.needs_iterations for case in self.cases):
            lines.append(f"To say how often the work was done, {SAY_ITERATIONS}.")
        if selection := axes.describe_filter(self.settings):
            shown = f"{len(self._selected):,} of {len(self.data.cases):,} cases"
            lines.insert(0, f"Tables and charts show {shown}: {selection}.")
        return lines

    @cached_property
    def sections(self) -> list[Section]:
        """The summary first and the status table last. Empty sections are left out."""
        data = self.data
        summary = [Item(self.summary.table)] if self.summary.table else []
        status = [Item(status_table(data, self._slugs("status")))] if data.cases else []
        diagnosis = diagnosis_table(
            self.summary.cases if self.leaderboards else self.cases, self.layout.axes, self._slugs
        )
        if history := self.history:
            whole = [Item(history.table(self._slugs("history")))] if history.is_cut else []
            charts = [Item(chart=chart) for chart in history.charts(self._slugs)]
            parts = {"Summary": summary, "History": [*charts, *whole], STATUS: status}
            return [Section(title, items) for title, items in parts.items() if items]
        lines = findings_table(self.cases, self.layout.axes, self._slugs("source-lines"))
        is_tuning = bool(self.leaderboards)
        sections = [
            Section(
                "Summary", [*summary, *(() if is_tuning and self.settings.bars is None else self._bars())]
            ),
            Section("Leaderboard", list(self._leaderboard_items())),
            Section("Diagnosis", [Item(table) for table in (diagnosis, lines) if table]),
            Section("Roofline", list(self._rooflines())),
            Section("Tables", list(self._declared_tables())),
            Section("Charts", list(self._declared_charts())),
            *(() if is_tuning else self._groups()),
            Section(KERNELS, [] if is_tuning else [Item(table) for table in self._kernel_tables()]),
            Section(STATUS, status),
        ]
        return [section for section in sections if section.items]

    def tables(self) -> list[Table]:
        return [item.table for section in self.sections for item in section.items if item.table]

    def charts(self) -> list[ChartPlan | RooflinePlan]:
        return [item.chart for section in self.sections for item in section.items if item.chart]

    def _leaderboard_items(self) -> Iterator[Item]:
        for board in self.leaderboards:
            place = list(map(format_value, board.place.values()))
            if board is not self.leaderboards[-1]:  # the summary has that one
                yield Item(leaderboard.top_table(board, self.choice, self._slugs(*place, "best")))
            if table := leaderboard.effects_table(board, self._slugs(*place, "effects")):
                yield Item(table)
            name = self._slugs(*place, "best-so-far")
            if self.data.search and (chart := leaderboard.progress_chart(board, self.choice, name)):
                yield Item(chart=chart)

    def _groups(self) -> Iterator[Section]:
        wanted = self.choice.per_group()
        for panel in panels(self.cases, self.layout):
            items = []
            for metric in wanted:
                shown = self.choice.show(metric, panel.cases)
                name = self._slugs(*map(format_value, panel.place.values()), metric.name)
                if table := pivot(panel, shown, name):
                    plan = panel_chart(panel, shown, self.settings, name)
                    items.append(Item(table, plan if plan and self._fits(plan) else None))
            yield Section(panel.title or "Results", items)

    def _kernel_tables(self) -> Iterator[Table]:
        times = (metric.unit for metric in self.settings.metrics or () if metric.name == "duration_ns")
        # Pooled over sizes, a kernel that also ran at larger ones would seem the slower.
        x, cases, place = self.layout.x, self.summary.cases or self.cases, ""
        if (
            x
            and len(sizes := axes.values([case for case in cases if case.kernels], x))
            and axes.numeric(sizes)
        ):
            cases = [case for case in cases if axes.coordinate(case, x) in (sizes[-1], None)]
            place = assignments({x: sizes[-1]})
        yield from kernel_tables(cases, self.data.run_axis, self._slugs, next(times, None), place)
        yield from operator_tables(cases, self.layout.axes, self._slugs)

    def _rooflines(self) -> Iterator[Item]:
        for table, plan in rooflines(
            self.summary.cases if self.leaderboards else self.cases, self.layout, self.choice, self._slugs
        ):
            # Separate items, since the table is too long to stand beside the chart.
            if plan:
                yield Item(chart=plan)
            if table:
                yield Item(table)

    def _bars(self) -> Iterator[Item]:
        declared = self.settings.bars is not None
        for index, view in enumerate([BarSettings()] if self.settings.bars is None else self.settings.bars):
            cases = self._select(view, f"bars[{index}]")
            for metric in view.metrics or self.choice.summary():
                plan = summary_bars(view, cases, self.layout, metric, self.choice, self._slugs)
                # A run without x gets no default bars, since its per-metric charts are the same bars.
                if plan and (declared or (self.layout.x and 1 < len(plan.cases) <= MAX_DEFAULT_BARS)):
                    if self._fits(plan):
                        yield Item(chart=plan)
                elif declared and cases and self.choice.has(metric.name):
                    self.warnings.append(
                        f"report.bars[{index}]: no bars of {metric.name}, "
                        f"since its cases have none at one shared {view.x or self.layout.x or 'size'}"
                    )

    def _declared_tables(self) -> Iterator[Item]:
        for index, view in enumerate(self.settings.tables):
            layout = self.layout.for_view(view, self.layout.group)
            remarks = (view.caption, axes.describe_filter(view, layout.axes))
            notes = [one_line(remark) for remark in remarks if remark]
            order = [*filter(None, [layout.x]), *(layout.series or ())]
            within = [*filter(None, [layout.x]), *self.settings.rank_within]
            for found, members in axes.split(self._select(view, f"tables[{index}]"), layout.group).items():
                place = assignments(dict(zip(layout.group, found, strict=True)))
                cases = [case for part in axes.split(members, order).values() for case in part]
                table = side_by_side(
                    cases,
                    self.choice.show_together(view.metrics, cases),
                    list(dict.fromkeys([*order, *layout.axes])),
                    within,
                    self._slugs(*map(format_value, found), view.title or "table"),
                    one_line(joined(": ", place, view.title) or "Metrics"),
                )
                if table:
                    yield Item(replace(table, notes=[*notes, *table.notes]))

    def _declared_charts(self) -> Iterator[Item]:
        for index, view in enumerate(self.settings.charts):
            cases = self._select(view, f"charts[{index}]")
            for plan in declared_charts(view, cases, self.layout, self.choice, self.settings, self._slugs):
                if self._fits(plan):
                    yield Item(chart=plan)

    def _fits(self, plan: ChartPlan) -> bool:
        if (points := len(plan.cases) * len(plan.metrics)) <= MAX_CHART_POINTS:
            return True
        self.warnings.append(
            f"no chart {plan.name}: it has {points:,} points (limit {MAX_CHART_POINTS:,}); "
            "narrow it with `where`"
        )
        return False

    def _select(self, view: ViewSettings, place: str) -> list[CaseData]:
        cases = axes.select(self.cases, view)
        if self._selected and not axes.select(self._selected, view):
            self.warnings.append(f"report.{place}: no case matches {axes.describe_filter(view)}")
        return cases


def _are_unrelated(data: RunData, cases: Sequence[CaseData]) -> bool:
    """Imported files of different kernels, with no pattern, work or baseline to say that they do one job."""
    return (
        data.imported
        and data.axes == [FILE]
        and not any(
            "speedup" in case.metrics or "work." in case.sources.get(rate, "")
            for case in cases
            for rate in RATES
        )
        and len({frozenset(record.name for record in case.kernels) for case in cases if case.kernels}) > 1
    )


def _missing_metric_lines(data: RunData, cases: Sequence[CaseData], settings: ReportSettings) -> list[str]:
    """Says which metrics are missing, with a line per reason."""
    good = [case for case in cases if case.status == "ok"]
    wanted = [name for _, kind, name in settings.references() if kind == "metric" and not data.compile_only]
    if settings.metrics is None and good and not data.compile_only:
        expected = (*_EXPECTED, *(() if data.cpu_only else _EXPECTED_OF_A_GPU))
        wanted += [name for name in expected if name in data.unavailable]
    shown = dict.fromkeys([*wanted, "duration_ns", *RATES, "speedup", *data.custom_metrics])

    withheld: dict[str, tuple[dict[str, None], set[int]]] = {}
    for case in good:
        for name, reason in case.withheld.items():
            if name in shown:
                names, members = withheld.setdefault(reason, ({}, set()))
                names[name] = None
                members.add(id(case))
    explained = {name for names, _ in withheld.values() for name in names}
    absent: dict[str, list[str]] = {}
    for name in dict.fromkeys(wanted):
        reason = data.unavailable.get(name, "no ok case has a value" if good else "")
        if reason and name not in explained and not any_has(good, name):
            absent.setdefault(reason, []).append(name)

    lines = []
    for reason, (names, members) in list(withheld.items())[:_MAX_REASONS]:
        some = f" for {counted(len(members), 'case')}" if len(members) < len(good) else ""
        lines.append(f"No {', '.join(names)}{some}: {reason}")
    if rest := len(withheld) - len(lines):
        lines.append(f"Figures are left out for {counted(rest, 'more reason')}; `profcollect show` has them")
    lines += [f"No {', '.join(names)}: {reason}" for reason, names in absent.items()]
    return [one_line(line) for line in lines]
