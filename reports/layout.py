"""What a table or chart shows: which parameter is its group, x and series, and which metrics in which units.

Every cell of a table and every point of a chart is exactly one case.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from profcollect.analysis import axes
from profcollect.analysis.axes import CASE_ID, TARGET
from profcollect.analysis.figures import any_has, figure
from profcollect.analysis.leaderboard import is_tuning_parameter
from profcollect.errors import ReportError
from profcollect.model import RATES, CaseData, RunData, Value
from profcollect.parsers.catalogue import CATALOGUE, Direction, Number
from profcollect.quantities import Unit, choose_unit, stored_unit
from profcollect.spec.report import MetricSettings, ReportSettings, Scale, ViewSettings
from profcollect.text import assignments, joined, one_line

# Counter metrics shown by default. Ratios mean something alone; plain counts are shown only on request.
_DEFAULT_RATIOS = (
    "ipc", "achieved_occupancy", "mips", "cgma", "cgma_flops", "dram_bandwidth_gbs", "arithmetic_intensity",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Layout:
    """The role of each axis, which is a parameter of the grid or `target`."""

    axes: tuple[str, ...]
    """Every axis of the run."""
    run_axis: str | None
    group: tuple[str, ...]
    x: str | None
    series: tuple[str, ...] | None
    """None lets each panel choose, since targets may have different axes."""
    rank_within: tuple[str, ...] = ()

    def for_view(self, view: ViewSettings, group: Sequence[str] = ()) -> "Layout":
        """The layout of an entry of `tables`, `bars` or `charts`. An axis that it names changes role."""
        facets = [getattr(view, "row", None), getattr(view, "column", None)]
        named = {view.x, *(view.series or ()), *(view.group or ()), *facets}
        series = self.series and tuple(axis for axis in self.series if axis not in named)
        group = [axis for axis in group if axis not in named] if view.group is None else view.group
        return replace(
            self,
            group=tuple(group),
            x=view.x or (None if self.x in named else self.x),
            series=(series or None) if view.series is None else tuple(view.series),
        )


@dataclass(frozen=True, slots=True)
class Panel:
    """The cases of one table or chart. No two of them agree on both x and series."""

    cases: list[CaseData]
    place: dict[str, Value | None]
    """The values of the group axes, and of any other axes by which the cases had to be split."""
    x: str | None
    series: tuple[str, ...]
    context: str
    """Describes the axes that are not shown, such as `dtype=f32; batch also varies`."""
    rank_within: tuple[str, ...] = ()
    """Cases that differ on these axes do different jobs, so they are not ranked against each other."""

    @property
    def title(self) -> str:
        return assignments(self.place)


def choose_layout(data: RunData, cases: Sequence[CaseData], view: ReportSettings) -> Layout:
    """The layout that the settings ask for. What they leave out is guessed from the grid."""
    all_axes = axes.all_axes(data)
    series = None if view.series is None else tuple(view.series)
    taken = [*(view.group or ()), *(series or ()), *filter(None, [data.run_axis])]
    x = view.x or _suggest_x(cases, [axis for axis in all_axes if axis not in taken])
    if view.group is not None:
        group = view.group
    elif TARGET not in (*taken, x) and _targets_differ(cases, data.axes):
        group = [TARGET]
    else:
        rest = _further_axes(cases, [*taken, *filter(None, [x])], all_axes)
        group = rest[:1] if len(rest) > (series is None) and rest[0] != CASE_ID else []
    return Layout(tuple(all_axes), data.run_axis, tuple(group), x, series, tuple(view.rank_within))


def panels(cases: Sequence[CaseData], layout: Layout, facets: Sequence[str] = ()) -> Iterator[Panel]:
    """Split cases by group, then by whatever else x, series and `facets` do not show."""
    for found, members in axes.split(cases, layout.group).items():
        place = dict(zip(layout.group, found, strict=True))
        has_x = [layout.x is not None and axes.coordinate(case, layout.x) is not None for case in members]
        along = [case for case, has in zip(members, has_x, strict=True) if has]
        others = [case for case, has in zip(members, has_x, strict=True) if not has]
        if along:
            yield from _panels(along, layout, place, layout.x, facets)
        if others:
            taken = (*layout.group, *(layout.series or ()), *facets, layout.run_axis)
            free = [axis for axis in layout.axes if axis not in taken]
            x = _suggest_x(others, [a for a in free if all(a in case.params for case in others)])
            named = axes.constant(others, [TARGET]) if along else {}
            yield from _panels(others, layout, place | named, x, facets)


def describe_hidden(cases: Sequence[CaseData], hidden: Sequence[str]) -> str:
    """Describes the axes that a table or chart does not show: their one value, or that they vary."""
    fixed = assignments(axes.constant(cases, hidden))
    changing = []
    for axis in axes.varying(cases, hidden):
        if len(found := axes.values(cases, axis)) == 1:
            fixed = joined(", ", fixed, f"{assignments({axis: found[0]})} where it applies")
        else:
            changing.append(axis)
    note = f"{', '.join(changing)} also {'varies' if len(changing) == 1 else 'vary'}" if changing else ""
    return joined("; ", fixed, note)


def compared_axes(cases: Sequence[CaseData], layout: Layout, x: str) -> list[str]:
    """The axes whose values are compared at each x: the group axes or, with one group, the series axes."""
    if groups := axes.varying(cases, layout.group):
        return groups
    declared = layout.series or ()
    others = axes.varying(cases, [axis for axis in dict.fromkeys((*declared, *layout.axes)) if axis != x])
    # A number that only changes along with x, such as a batch size, is not something to compare.
    return axes.distinguishing(cases, [x], others) or [
        axis for axis in others if axis in declared or not axes.numeric(axes.values(cases, axis))
    ]


def largest_shared_x(cases: Sequence[CaseData], layout: Layout, x: str, name: str) -> Value | None:
    """The largest x at which every group (with one group, every series) has the metric `name`."""
    drawn = [c for c in cases if figure(c, name) is not None and axes.coordinate(c, x) is not None]
    if not axes.numeric(sizes := axes.values(drawn, x)):
        return None
    shared = set(sizes)
    for members in axes.split(
        drawn, [*compared_axes(drawn, layout, x), *filter(None, [layout.run_axis])]
    ).values():
        shared &= set(axes.values(members, x))
    return max(shared, key=float, default=None)


def _panels(
    cases: list[CaseData],
    layout: Layout,
    place: dict[str, Value | None],
    x: str | None,
    facets: Sequence[str],
) -> Iterator[Panel]:
    series = [axis for axis in layout.series or () if axis != x and axes.values(cases, axis)]
    if layout.run_axis and layout.run_axis not in (*place, x, *series, *facets):
        series.insert(0, layout.run_axis)
    shown = [*facets, *series, *filter(None, [x])]
    rest = _further_axes(cases, shown, layout.axes)
    if CASE_ID in rest:
        series.append(rest.pop())
    if rest and not set(series) - {layout.run_axis} and layout.series != ():
        series.append(rest.pop())
    hidden = [axis for axis in layout.axes if axis not in (*place, *rest, *shown, *series)]
    for found, members in axes.split(cases, rest).items():
        further = dict(zip(rest, found, strict=True))
        yield Panel(
            members, place | further, x, tuple(series), describe_hidden(members, hidden), layout.rank_within
        )


def _further_axes(cases: Sequence[CaseData], shown: Sequence[str], all_axes: Sequence[str]) -> list[str]:
    """The further axes that are needed, beside `shown`, to tell the cases apart."""
    # `target` comes last, since a parameter that tells the targets apart is more informative.
    candidates = sorted((axis for axis in all_axes if axis not in shown), key=lambda axis: axis == TARGET)
    return axes.distinguishing(cases, shown, candidates)


def _suggest_x(cases: Sequence[CaseData], candidates: Sequence[str]) -> str | None:
    """The numeric axis with the most values. A tie goes to the last, as grids often end with the size.

    A flag or a tile size is taken only if there is nothing else.
    """
    found = {axis: axes.values(cases, axis) for axis in reversed(candidates)}
    sizes = [axis for axis, values in found.items() if len(values) > 1 and axes.numeric(values)]
    return max(sizes, key=lambda axis: (not is_tuning_parameter(cases, axis), len(found[axis])), default=None)


def _targets_differ(cases: Sequence[CaseData], grid: Sequence[str]) -> bool:
    firsts = {case.target: case for case in cases}.values()
    return len({tuple(axis in case.params for axis in grid) for case in firsts}) > 1


@dataclass(frozen=True, slots=True)
class ShownMetric:
    """A metric as one table or chart shows it."""

    name: str
    label: str
    unit: Unit
    direction: Direction
    scale: Scale
    range: tuple[float, float] | None

    @property
    def header(self) -> str:
        return self.unit.header(self.label)

    def phrase(self, value: Number) -> str:
        return self.unit.quantity(value) if self.unit.name else f"{self.label} {self.unit.format(value)}"


class MetricChoice:
    """Chooses a report's metrics: those that the spec asks for, or else defaults among those measured."""

    def __init__(self, data: RunData, cases: Sequence[CaseData], settings: ReportSettings) -> None:
        self._data = data
        self._settings = settings
        self._cases = [case for case in cases if case.status == "ok"]
        self._measured = dict.fromkeys(name for case in self._cases for name in case.metrics)
        self._declared = {metric.name: metric for metric in settings.metrics or ()}

    def has(self, name: str) -> bool:
        return any_has(self._cases, name)

    def stored_unit(self, name: str) -> str:
        return stored_unit(self._data.metric(name))

    def per_group(self) -> list[MetricSettings]:
        """The metrics that get a table and a chart per group."""
        if self._settings.metrics is not None and not self._data.compile_only:
            wanted = self._settings.metrics
            if not wanted or any(self.has(metric.name) for metric in wanted):
                return wanted
        own = [name for name in self._measured if name not in CATALOGUE]
        names = [*self._times(), *self._among((*RATES, "speedup")), *own, *self._among(_DEFAULT_RATIOS)]
        return [MetricSettings(name=name) for name in names or self._measured]

    def summary(self) -> list[MetricSettings]:
        """The summary's metrics. The first ranks the cases."""
        if self._data.compile_only:
            return self.per_group()
        if wanted := [metric for metric in self._settings.summary or () if self.has(metric.name)]:
            return wanted
        names = [*self._among(["duration_ns"]), *self._among(RATES)[:1], *self._among(["speedup"])]
        chosen = [MetricSettings(name=name) for name in names]
        untimed = [case for case in self._cases if "duration_ns" not in case.metrics]
        # Every case has a wall time, so it is shown only for cases that have nothing else.
        others = [metric for metric in self.per_group() if metric.name not in (*names, "wall_ns")]
        if len(chosen) < 2:
            chosen += [metric for metric in others if self.has(metric.name)][:2]
        else:
            chosen += [m for m in others if any_has(untimed, m.name)][:1]
        if any(
            "wall_ns" in case.metrics and all(figure(case, metric.name) is None for metric in chosen)
            for case in untimed
        ):
            chosen.append(MetricSettings(name="wall_ns"))
        return chosen

    def show(self, metric: MetricSettings, cases: Sequence[CaseData]) -> ShownMetric:
        """Fills in what `metric` leaves out, from its entry in the report's `metrics` and the values."""
        known = self._data.metric(metric.name)
        general = self._declared.get(metric.name, metric)
        found = (figure(case, metric.name) for case in cases)
        try:
            unit = choose_unit(known, (v for v in found if v is not None), metric.unit or general.unit)
        except ReportError as error:
            raise ReportError(
                f"{self._data.name}: report: {error}; edit the spec and pass it as --spec"
            ) from None
        # The report's range holds only for the same unit and scale: a log axis cannot start at its zero.
        same_axis = metric.unit in (None, general.unit) and metric.scale in (None, general.scale)
        bounds = metric.range or (general.range if same_axis else None)
        if bounds and not (metric.unit or general.unit):
            unit = choose_unit(known, [])
        return ShownMetric(
            metric.name,
            one_line(metric.label or general.label or known.label),
            unit,
            metric.better or general.better or known.direction,
            metric.scale or general.scale or self._settings.y_scale or "linear",
            bounds,
        )

    def show_together(
        self, metrics: Sequence[MetricSettings], cases: Sequence[CaseData]
    ) -> list[ShownMetric]:
        """Like `show`, but metrics stored in one unit are shown in one unit, unless they name their own."""
        units: dict[str, Unit] = {}
        together = []
        for metric in metrics:
            shown = self.show(metric, cases)
            stored = self.stored_unit(metric.name)
            if stored and any_has(cases, metric.name):
                first = units.setdefault(stored, shown.unit)
                if not (metric.unit or self._declared.get(metric.name, metric).unit or shown.range):
                    shown = replace(shown, unit=first)
            together.append(shown)
        return together

    def _among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self._measured]

    def _times(self) -> list[str]:
        untimed = any("wall_ns" in c.metrics and "duration_ns" not in c.metrics for c in self._cases)
        return self._among(["duration_ns", "wall_ns"] if untimed else ["duration_ns"])
