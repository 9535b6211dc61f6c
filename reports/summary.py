"""The summary: a table of the cases at the largest size that they share, and sentences on which is best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from profcollect.analysis import axes
from profcollect.analysis.figures import (
    DEVIATION,
    INTERVAL,
    RANGE,
    any_has,
    caveats,
    figure,
    method,
    needs_host_time,
    origin,
    spread,
)
from profcollect.analysis.leaderboard import is_tuning_parameter
from profcollect.analysis.ranking import Ranking, rank, same_work, same_work_within
from profcollect.model import RATES, CaseData
from profcollect.parsers.resources import RESOURCES
from profcollect.quantities import format_interval, format_number
from profcollect.reports.case_tables import side_by_side
from profcollect.reports.layout import Layout, MetricChoice, ShownMetric, compared_axes, largest_shared_x
from profcollect.reports.roofline import was_busy
from profcollect.reports.table import Cell, Table
from profcollect.spec.report import MetricSettings, ReportSettings
from profcollect.text import assignments, counted, format_value, joined, listing, one_line, shorten

# The summary should fit on one screen.
MAX_ROWS = 24

# How many of each the sentences name, for the same reason. JSON lists them all.
MAX_RANKINGS, MAX_TIES, MAX_KERNEL_SETS, MAX_SHARES = 12, 2, 3, 4

_NAME_LENGTH = 40
_ONE_SAMPLE = "It has one sample, so the order may be noise"
_OVERLAPS = {INTERVAL: "95% intervals", RANGE: "samples", DEVIATION: "standard deviations"}
_TIMES = ("duration_ns", "host_duration_ns", "wall_ns")


class Line(NamedTuple):
    text: str
    kind: Literal["verdict", "detail"] = "detail"
    """A verdict names a best case, and is set in bold."""


@dataclass(frozen=True, slots=True)
class Summary:
    cases: list[CaseData] = field(default_factory=list)
    """The cases that are compared, whatever their status."""
    rankings: list[Ranking] = field(default_factory=list)
    table: Table | None = None
    lines: list[Line] = field(default_factory=list)

    @property
    def findings(self) -> list[str]:
        return [line.text for line in self.lines]


def summarise(
    cases: Sequence[CaseData],
    layout: Layout,
    choice: MetricChoice,
    settings: ReportSettings,
    *,
    imported: bool = False,
) -> Summary:
    wanted = choice.summary()
    if not wanted:
        return Summary()
    x = layout.x
    compared, within = _compared(cases, layout, wanted, settings)
    if not settings.summary and needs_host_time(compared):
        wanted = [MetricSettings(name="host_duration_ns"), *wanted]
    metrics = [metric for metric in choice.show_together(wanted, compared) if any_has(compared, metric.name)]
    order = metrics
    if x and x not in within and not settings.summary and same_work_within(compared, within) is False:
        # Across sizes, the shortest time only finds the smallest problem, so rank by rate.
        order = sorted(metrics, key=lambda metric: metric.name not in RATES)
    # Fewer registers or spills need not be faster, so a run that only compiled has no best.
    rankings = _rankings(
        compared, [metric for metric in order if metric.name not in RESOURCES or settings.summary], within
    )
    has_ranking = any(len(ranking.cases) > 1 for ranking in rankings)
    names = axes.varying(compared, layout.axes)

    size = x if x in within and x not in settings.rank_within else None
    lines = _ranking_lines(rankings, metrics, names, settings.rank_within, size)
    if imported:
        lines = [_for_imports(line) for line in lines]
    x_may_not_be_a_size = settings.x is None and same_work_within(cases, settings.rank_within) is None
    if size and x_may_not_be_a_size and has_ranking:
        lines += _best_at_any_x(cases, choice.show(wanted[0], cases), layout)
    lines += map(Line, [*_speedup_lines(compared, names), *_kernel_share_lines(compared, names)])
    if len(rankings) == 1 and rankings[0].is_fair:
        lines += [Line(one_line(f"Limit: {finding}")) for finding in rankings[0].cases[0].findings[:1]]

    rows = _best_rows(compared, rankings, layout.group)
    if any("duration_ns" in case.launch_counts for case in rows):
        # This time is a total over the whole process, so show the launch count and the mean launch too.
        shown = {metric.name for metric in metrics}
        beside = [MetricSettings(name=name) for name in ("calls", "mean_launch_ns") if name not in shown]
        metrics = [*metrics, *(choice.show(metric, rows) for metric in beside)]
    if not settings.summary and any_has(rows, "percent_of_peak"):
        # This column ranks nothing, since the case nearest to a peak need not be the fastest.
        label = "Of peak when busy" if any(map(was_busy, rows)) else None
        share = MetricSettings(name="percent_of_peak", label=label, better="none")
        metrics = [*metrics, choice.show(share, rows)]
    table = side_by_side(rows, metrics, layout.axes, within, "summary", _title(compared, size))
    if table and imported and not has_ranking and any(case.findings for case in rows):
        table = _with_findings(table, rows)
    if table and len(rows) < len(compared):
        count = f"{len(rows)} of the {len(compared):,} cases compared here"
        if not (has_ranking and all(ranking.is_fair for ranking in rankings)):
            which = count
        else:
            which = f"The best {count}" if len(rankings) == 1 else f"{count}, the best of each ranking"
        note = f"{which}; each metric's own table has them all."
        table = replace(table, notes=[*table.notes, note])
    return Summary(compared, rankings, table, lines)


def _for_imports(line: Line) -> Line:
    """Imported files have no spec to change."""
    if line.text.startswith(_ONE_SAMPLE):
        return Line(f"{_ONE_SAMPLE}.")
    if line.text.startswith("No two measured cases do the same job"):
        return Line("These files may do different jobs, so none is ranked; `import --pattern` ranks them.")
    return line


def _with_findings(table: Table, cases: list[CaseData]) -> Table:
    """Each case's main finding, as the last of the table's labels."""
    at, rows = table.labels, []
    for case, row in zip(cases, table.rows, strict=True):
        text = "".join(
            each.title + "".join(f" ({line.place})" for line in each.lines[:1]) for each in case.findings[:1]
        )
        rows.append([*row[:at], Cell(one_line(text), text), *row[at:]])
    return replace(
        table, headers=[*table.headers[:at], "Finding", *table.headers[at:]], rows=rows, labels=at + 1
    )


def _compared(
    cases: Sequence[CaseData], layout: Layout, wanted: list[MetricSettings], settings: ReportSettings
) -> tuple[list[CaseData], list[str]]:
    """The cases to compare, and the axes on which two must agree to be ranked against each other."""
    x = layout.x
    # A guessed x that does not change the work, such as a tile size, is tuned: all its values compete.
    is_equal = same_work_within(cases, settings.rank_within)
    # If the work is unknown, assume the same where each `rank_within` job has nothing else to compare.
    has_one_series = len(axes.split(cases, [*settings.rank_within, x or axes.TARGET])) == len(cases)
    seems_tuned = (has_one_series and settings.rank_within) or (x and is_tuning_parameter(cases, x))
    is_tuning = settings.x is None and (is_equal or (is_equal is None and seems_tuned))
    if x is None or is_tuning or not compared_axes(cases, layout, x):
        return list(cases), list(settings.rank_within)
    compared = []
    for members in axes.split(cases, settings.rank_within).values():
        present = (metric.name for metric in wanted if any_has(members, metric.name))
        compared += _at_largest(members, x, layout, next(present, wanted[0].name))
    return compared, list(dict.fromkeys([*settings.rank_within, x]))


def _rankings(cases: list[CaseData], metrics: list[ShownMetric], within: list[str]) -> list[Ranking]:
    """Each case is ranked by the first metric that it has, unless that metric has no direction."""
    rankings = []
    for metric in metrics:
        rankings += rank(cases, metric.name, metric.direction, within)
        cases = [case for case in cases if figure(case, metric.name) is None]
    return rankings


def _at_largest(cases: list[CaseData], x: str, layout: Layout, name: str) -> list[CaseData]:
    if not axes.numeric(axes.values(cases, x)):
        return cases
    size = largest_shared_x(cases, layout, x, name)
    if size is not None:
        return [case for case in cases if axes.coordinate(case, x) in (size, None)]
    # No size is shared: each group is shown at its own largest, and only equal sizes are ranked.
    kept = []
    for members in axes.split(cases, compared_axes(cases, layout, x)).values():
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
    """The table's cases, in grid order. If there are too many, keeps the best of each ranking and group."""
    if len(compared) <= MAX_ROWS:
        return compared
    position = {id(case): index for ranking in rankings for index, case in enumerate(ranking.cases)}

    def standing(case: CaseData) -> tuple[bool, int]:
        return case.status != "ok", position.get(id(case), len(compared))

    groups = (sorted(members, key=standing) for members in axes.split(compared, group).values())
    place_in_group = {id(case): index for members in groups for index, case in enumerate(members)}
    ordered = sorted(compared, key=lambda case: (standing(case), place_in_group[id(case)]))
    kept = {id(case) for case in ordered[:MAX_ROWS]}
    return [case for case in compared if id(case) in kept]


def _ranking_lines(
    rankings: list[Ranking],
    metrics: list[ShownMetric],
    names: list[str],
    jobs: Sequence[str],
    size: str | None,
) -> list[Line]:
    """Sentences on the best case of each ranking.

    `names` are the axes that name a case. The cases of one ranking agree on the axes `jobs` and `size`.
    """
    ranked = [ranking for ranking in rankings if len(ranking.cases) > 1]
    origins = {(ranking.metric, ranking.origin) for ranking in rankings}
    origins_differ = len(origins) > len({name for name, _ in origins})
    if not ranked:
        if len(rankings) < 2:
            return []
        at = f" at one {size}" if size else ""
        if jobs and len({assignments(ranking.place) for ranking in rankings}) == len(rankings):
            return [Line(f"No two measured cases do the same job (`rank_within`){at}, so none is ranked.")]
        return [Line(f"No two cases were measured alike{at}, so none is ranked.")]
    lines = _no_winner_lines([ranking for ranking in ranked if not ranking.is_fair], len(ranked))
    ranked = [ranking for ranking in ranked if ranking.is_fair]
    for ranking in ranked[:MAX_RANKINGS]:
        own_names, ties = _naming_axes(ranking, names), ranking.ties()
        lines.append(Line(_best_line(ranking, metrics, own_names, origins_differ), "verdict"))
        lines += map(Line, _uncertainty_lines(ranking, ties, own_names))
        if ranking.metric in _TIMES:
            lines += map(Line, _margin_lines(ranking, ties, metrics, own_names))
    if len(ranked) > MAX_RANKINGS:
        lines.append(Line(f"--format json has {counted(len(ranked) - MAX_RANKINGS, 'more ranking')}."))
    if origins_differ:
        lines.append(Line("Cases on different devices, or measured differently, are ranked apart."))
    return lines


def _no_winner_lines(unfair: list[Ranking], total: int) -> list[Line]:
    if not unfair:
        return []
    places = listing([assignments(ranking.place) or ranking.origin for ranking in unfair], MAX_TIES, "; ")
    where = f" at {places}" if len(unfair) < total else ""
    return [Line(f"No best{where}: the figures are totals over different numbers of launches.")]


def _naming_axes(ranking: Ranking, names: list[str]) -> list[str]:
    """The axes by which to name a ranking's cases. `target` is left out if the parameters suffice."""
    names = axes.varying(ranking.cases, names)
    params = [axis for axis in names if axis != axes.TARGET]
    if (
        all(axis in case.params for case in ranking.cases for axis in params)
        and any(isinstance(ranking.cases[0].params[axis], str) for axis in params)
        and len(axes.split(ranking.cases, params)) == len(ranking.cases)
    ):
        return params
    return names


def _best_line(ranking: Ranking, metrics: list[ShownMetric], names: list[str], name_origin: bool) -> str:
    best = ranking.cases[0]
    where = f" at {place}" if (place := assignments(ranking.place)) else ""
    figures = ", ".join([phrase for shown in metrics if (phrase := _figure_text(best, shown))][:2])
    if name_origin:
        where += f" [{ranking.origin or 'device not recorded'}]"
    else:
        figures += _cpu_label(best, ranking.metric)
    return f"Best{where}: {axes.case_name(best, names)} ({figures})."


def _uncertainty_lines(ranking: Ranking, ties: list[CaseData], names: list[str]) -> list[str]:
    deciding = ranking.deciding_metric()
    found = spread(ranking.cases[0], deciding)
    if ties:
        others = "; ".join(axes.case_name(case, names) for case in ties[:MAX_TIES])
        others = f"{len(ties):,} others" if len(ties) > MAX_TIES else others
        found = found or spread(ties[0], deciding)
        why = f"{_OVERLAPS[found.kind]} overlap" if found else "values are equal"
        # Cases that do unequal work can tie in rate, however far apart their times are.
        in_rate = " in rate" if ranking.metric in RATES and same_work(ranking.cases) is False else ""
        return [f"It cannot be told apart{in_rate} from {others}: their {why}."]
    if ranking.metric in _TIMES and not found:
        return [_ONE_SAMPLE + "; raise `repeats`."]
    return []


def _margin_lines(
    ranking: Ranking, ties: list[CaseData], metrics: list[ShownMetric], names: list[str]
) -> list[str]:
    """For a ranking by time: how much slower the last case is or, if the work differs, the highest rate."""
    cases = ranking.cases
    if same_work(cases) is False:
        rate = next((shown for shown in metrics if shown.name in RATES and any_has(cases, shown.name)), None)
        if rate is None:
            return ["These cases differ in work."]
        leader = max(cases, key=lambda case: figure(case, rate.name) or 0)
        highest = f"{_figure_text(leader, rate)}, for {axes.case_name(leader, names)}"
        return [f"These cases differ in work; the highest rate is {highest}."]
    has_baseline = figure(cases[0], "speedup") is not None
    if has_baseline or len(ties) == len(cases) - 1 or ranking.span <= 1:
        return []
    estimated = " (estimated)" * any(ranking.metric in case.estimates for case in (cases[0], cases[-1]))
    slowest = axes.case_name(cases[-1], names)
    return [f"The slowest, {slowest}, takes {format_number(ranking.span)}x as long{estimated}."]


def _best_at_any_x(cases: Sequence[CaseData], metric: ShownMetric, layout: Layout) -> list[Line]:
    """The best case over all of x. A guessed x may be a setting to tune rather than a problem size."""
    rankings = rank(cases, metric.name, metric.direction, layout.rank_within)
    is_one_per_job = len(rankings) == len({assignments(ranking.place) for ranking in rankings})
    if not is_one_per_job or len(rankings) > MAX_RANKINGS:
        return []
    lines = []
    for ranking in (ranking for ranking in rankings if ranking.is_fair and len(ranking.cases) > 1):
        best, job = ranking.cases[0], assignments(ranking.place)
        name = axes.case_name(best, axes.varying(ranking.cases, layout.axes))
        figures = f"{_figure_text(best, metric)}{_cpu_label(best, metric.name)}"
        place = joined(" and ", job, f"any {layout.x}")
        lines.append(Line(f"Best at {place}: {name} ({figures}).", "verdict"))
    return lines


def _kernel_share_lines(cases: list[CaseData], names: list[str]) -> list[str]:
    """Which kernels make up the profiled times, so that one which only resets the data is noticed."""
    good = [case for case in cases if case.status == "ok"]
    by_kernels: dict[frozenset[str], list[CaseData]] = {}
    for case in (case for case in good if len(case.shares) > 1):
        by_kernels.setdefault(frozenset(case.shares), []).append(case)
    lines = []
    for members in list(by_kernels.values())[:MAX_KERNEL_SETS]:
        kernels = sorted(members[0].shares, key=lambda name: -sum(case.shares[name] for case in members))
        parts = [
            f"{shorten(name, _NAME_LENGTH)} {_percents([case.shares[name] for case in members])}"
            for name in kernels[:MAX_SHARES]
        ]
        if rest := kernels[MAX_SHARES:]:
            shares = [sum(case.shares[name] for name in rest) for case in members]
            parts.append(f"{counted(len(rest), 'other')} {_percents(shares)}")
        others = f" and {counted(len(members) - 1, 'other case')}" * (len(members) > 1)
        whose = f" of {axes.case_name(members[0], names)}{others}" if len(members) < len(good) else ""
        lines.append(one_line(f"Kernel time{whose}: {', '.join(parts)}."))
    if lines:
        more = "; `profcollect show` lists them for any case" * (len(by_kernels) > MAX_KERNEL_SETS)
        lines[-1] += f" The spec's `kernels` key selects which are counted{more}."
    return lines


def _percents(shares: list[float]) -> str:
    low, high = ("<1" if share < 0.005 else f"{100 * share:.0f}" for share in (min(shares), max(shares)))
    return f"{low}%" if low == high else f"{low} to {high}%"


def _speedup_lines(cases: list[CaseData], names: list[str]) -> list[str]:
    known = [(value, case) for case in cases if (value := figure(case, "speedup")) is not None]
    if all(value == 1 for value, _ in known):
        return []
    low = min(value for value, _ in known)
    high, best = max(known, key=lambda pair: pair[0])
    origins_differ = len({method(case, "speedup") for _, case in known}) > 1
    source = f" [{origin(best, 'speedup')}]" if origins_differ else ""
    span = f"{format_number(low)}x to " if low != high else ""
    about = axes.case_name(best, names)
    if (interval := best.intervals.get("speedup")) and interval[0] < interval[1]:
        about += f"; 95% interval {format_interval(high, *interval, format_number)}"
    about += "; estimated" * ("speedup" in best.estimates and not source)
    return [f"Speedup over the baseline: {span}{format_number(high)}x ({about}){source}."]


def _figure_text(case: CaseData, metric: ShownMetric) -> str:
    value = figure(case, metric.name)
    return "" if value is None else " ".join([metric.phrase(value), *caveats(case, metric.name)])


def _cpu_label(case: CaseData, metric: str) -> str:
    return ", CPU" if case.device and case.device.kind == "cpu" and not caveats(case, metric) else ""
