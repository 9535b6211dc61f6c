"""A run's report: its findings, tables and charts in order, before any output format."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from profcollect.analysis import axes
from profcollect.model import CaseData, RunData
from profcollect.reports.charts.plan import ChartPlan, declared_charts, panel_chart, summary_bars
from profcollect.reports.diagnosis import diagnosis_table
from profcollect.reports.facts import run_name
from profcollect.reports.gaps import gap_lines
from profcollect.reports.layout import choose_layout, panels
from profcollect.reports.metrics import MetricChoice
from profcollect.reports.roofline import RooflinePlan, rooflines
from profcollect.reports.summary import Summary, summarise
from profcollect.reports.tables.kernels import kernel_tables
from profcollect.reports.tables.model import Table
from profcollect.reports.tables.pivot import pivot
from profcollect.reports.tables.side_by_side import side_by_side
from profcollect.reports.tables.tally import problem_lines, tally_line, tally_table
from profcollect.spec.report import BarSettings, ReportSettings, ViewSettings
from profcollect.text import Slugs, assignments, format_value, one_line

# Beyond this, bars that nobody asked for are too thin to read.
MAX_DEFAULT_BARS = 40
# A chart of more takes a gigabyte to render, and stalls a browser.
MAX_CHART_POINTS = 20_000
KERNELS, STATUS = CLOSING_SECTIONS = ("Kernels", "Status")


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
    """Each part is worked out when first asked for, so a summary does not pay for the tables."""

    def __init__(self, data: RunData, settings: ReportSettings | None = None) -> None:
        self.data = data
        self.settings = settings or ReportSettings()
        self._selected = axes.select(data.cases, self.settings)
        # A target skipped as a whole, such as one that has a fallback, is left to the tally.
        tried = {case.target for case in self._selected if case.status != "skipped"}
        self.cases = [case for case in self._selected if case.target in tried]
        self.layout = choose_layout(data, self.cases, self.settings)
        self.choice = MetricChoice(data, self.cases, self.settings)
        self.title = one_line(self.settings.title or data.name)
        self.byline = f"{run_name(data)}; {tally_line(data)}"
        self.warnings = [one_line(warning) for warning in data.warnings]
        """The run's own; working out `sections` adds those about tables and charts that came out empty."""
        self._slugs = Slugs()
        self._slugs("summary")

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.cases, self.layout, self.choice, self.settings)

    @cached_property
    def problems(self) -> list[str]:
        return problem_lines(self.data)

    @cached_property
    def notes(self) -> list[str]:
        """What the report leaves out, and why."""
        is_unsettled = not all(ranking.is_fair for ranking in self.summary.rankings)
        lines = gap_lines(self.data, self.cases, self.settings, needs_iterations=is_unsettled)
        if selection := axes.describe_filter(self.settings):
            shown = f"{len(self._selected):,} of {len(self.data.cases):,} cases"
            lines.insert(0, f"Tables and charts show {shown}: {selection}.")
        return lines

    @cached_property
    def sections(self) -> list[Section]:
        """The summary first and the tally last."""
        data = self.data
        summary = [Item(self.summary.table)] if self.summary.table else []
        tally = [Item(tally_table(data, self._slugs("status")))] if data.cases else []
        diagnosis = diagnosis_table(self.cases, self.layout.axes, self._slugs)
        sections = [
            Section("Summary", [*summary, *self._bars()]),
            Section("Diagnosis", [Item(diagnosis)] if diagnosis else []),
            Section("Roofline", list(self._rooflines())),
            Section("Tables", list(self._declared_tables())),
            Section("Charts", list(self._declared_charts())),
            *self._groups(),
            Section(KERNELS, [Item(table) for table in self._kernel_tables()]),
            Section(STATUS, tally),
        ]
        return [section for section in sections if section.items]

    def tables(self) -> list[Table]:
        return [item.table for section in self.sections for item in section.items if item.table]

    def charts(self) -> list[ChartPlan | RooflinePlan]:
        return [item.chart for section in self.sections for item in section.items if item.chart]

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
        return kernel_tables(self.cases, self.data.run_axis, self._slugs, next(times, None))

    def _rooflines(self) -> Iterator[Item]:
        for table, plan in rooflines(self.cases, self.layout, self.choice, self._slugs):
            # Apart, since the table has a row for every case.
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
                # Unasked, bars are drawn only where they do not repeat the one chart of a run without x.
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
            layout = self.layout.under(view, self.layout.group)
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
                    one_line(": ".join(filter(None, [place, view.title])) or "Metrics"),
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
