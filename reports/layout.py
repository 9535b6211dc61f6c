"""Which axis goes where, such that every cell of a table and every point of a chart is one case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from profcollect.analysis import axes
from profcollect.analysis.axes import CASE_ID, TARGET
from profcollect.model import CaseData, RunData, Value
from profcollect.spec.report import ViewSettings
from profcollect.text import assignments


@dataclass(frozen=True, slots=True)
class Layout:
    axes: tuple[str, ...]
    """Every axis of the run."""
    run_axis: str | None
    group: tuple[str, ...]
    x: str | None
    series: tuple[str, ...] | None
    """None leaves the choice to each panel, since targets need not have the same axes."""
    rank_within: tuple[str, ...] = ()

    def under(self, view: ViewSettings, group: Sequence[str] = ()) -> "Layout":
        """The layout of one declared table or chart. What it names for one role leaves any other."""
        facets = [getattr(view, "row", None), getattr(view, "column", None)]
        named = {view.x, *(view.series or ()), *(view.group or ()), *facets}
        series = self.series and tuple(axis for axis in self.series if axis not in named)
        return Layout(
            self.axes,
            self.run_axis,
            tuple(axis for axis in group if axis not in named) if view.group is None else tuple(view.group),
            view.x or (None if self.x in named else self.x),
            (series or None) if view.series is None else tuple(view.series),
            self.rank_within,
        )


@dataclass(frozen=True, slots=True)
class Panel:
    """The cases of one table or chart. No two of them agree on both x and series."""

    cases: list[CaseData]
    place: dict[str, Value | None]
    """The group, and any further axes that had to be split off."""
    x: str | None
    series: tuple[str, ...]
    context: str
    """Names the axes that are not shown: their one value, or that they vary."""
    rank_within: tuple[str, ...] = ()
    """Cases that differ on these do different jobs, so neither is better."""

    @property
    def title(self) -> str:
        return assignments(self.place)


def choose_layout(data: RunData, cases: Sequence[CaseData], view: ViewSettings) -> Layout:
    """The layout that the settings ask for, completed from the grid."""
    every = axes.all_axes(data)
    series = None if view.series is None else tuple(view.series)
    taken = [*(view.group or ()), *(series or ()), *filter(None, [data.run_axis])]
    x = view.x or _suggest_x(cases, [axis for axis in every if axis not in taken])
    if view.group is not None:
        group = view.group
    elif TARGET not in (*taken, x) and _targets_differ(cases, data.axes):
        group = [TARGET]
    else:
        rest = _rest(cases, [*taken, *filter(None, [x])], every)
        group = rest[:1] if len(rest) > (series is None) and rest[0] != CASE_ID else []
    within = tuple(getattr(view, "rank_within", ()))
    return Layout(tuple(every), data.run_axis, tuple(group), x, series, within)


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


def context(cases: Sequence[CaseData], hidden: Sequence[str]) -> str:
    """Say what a view does not show."""
    fixed = assignments(axes.constant(cases, hidden))
    changing = []
    for axis in axes.varying(cases, hidden):
        if len(found := axes.values(cases, axis)) == 1:
            fixed = ", ".join(filter(None, [fixed, f"{assignments({axis: found[0]})} where it applies"]))
        else:
            changing.append(axis)
    note = f"{', '.join(changing)} also {'varies' if len(changing) == 1 else 'vary'}" if changing else ""
    return "; ".join(filter(None, [fixed, note]))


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
    rest = _rest(cases, shown, layout.axes)
    if CASE_ID in rest:
        series.append(rest.pop())
    if rest and not set(series) - {layout.run_axis} and layout.series != ():
        series.append(rest.pop())
    hidden = [axis for axis in layout.axes if axis not in (*place, *rest, *shown, *series)]
    for found, members in axes.split(cases, rest).items():
        further = dict(zip(rest, found, strict=True))
        yield Panel(members, place | further, x, tuple(series), context(members, hidden), layout.rank_within)


def _rest(cases: Sequence[CaseData], shown: Sequence[str], every: Sequence[str]) -> list[str]:
    # `target` comes last: where a parameter already tells the targets apart, that says more.
    candidates = sorted((axis for axis in every if axis not in shown), key=lambda axis: axis == TARGET)
    return axes.distinguishing(cases, shown, candidates)


def _suggest_x(cases: Sequence[CaseData], candidates: Sequence[str]) -> str | None:
    """The numeric axis with the most values; of equals, the last, where people put the size."""
    found = {axis: axes.values(cases, axis) for axis in reversed(candidates)}
    sizes = [axis for axis, values in found.items() if len(values) > 1 and axes.numeric(values)]
    return max(sizes, key=lambda axis: len(found[axis]), default=None)


def _targets_differ(cases: Sequence[CaseData], grid: Sequence[str]) -> bool:
    firsts = {case.target: case for case in cases}.values()
    return len({tuple(axis in case.params for axis in grid) for case in firsts}) > 1
