"""Where a profile's time goes, as `parse --summary` prints it."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from profcollect.errors import ProfcollectError
from profcollect.parsers import CATALOGUE, Profile
from profcollect.parsers.table import GroupKey
from profcollect.parsers.timeline import Timeline
from profcollect.quantities import choose_unit, format_number, format_quantity
from profcollect.text import counted, csv_text, one_line, shorten

if TYPE_CHECKING:
    from profcollect.reports.table import Cell, Table

_KEYS: dict[str, GroupKey] = {
    "kernel": "kernel",
    "operator": "operator",
    "range": "nvtx_range",
    "rank": "rank",
}
_NEEDS = {
    "operator": "PyTorch profiler traces that include CPU activity do",
    "range": "use nsys with --trace=cuda,nvtx, ncu with --nvtx, or record_function in PyTorch",
    "rank": "give a folder whose files have names such as report_rank0",
}
_ROWS, _NAME_LENGTH = 200, 70


@dataclass(frozen=True, slots=True)
class Group:
    name: str | int | None
    """None for the launches outside any operator or range."""
    calls: float
    total_ns: float
    share: float
    """Of the summed time of all launches."""


def groups_by(profile: Profile, by: str, path: str) -> list[Group]:
    found = profile.time_by(_KEYS[by])
    total = sum(time for _, _, time in found)
    if by != "kernel" and all(name is None for name, _, _ in found):
        raise ProfcollectError(f"--by {by}: {path} does not give any launch's {by}; {_NEEDS[by]}")
    if by != "kernel" and not total:
        raise ProfcollectError(f"--by {by}: {path} has no times")
    return [Group(name, calls, time, time / total) for name, calls, time in found] if total else []


def groups_csv(groups: list[Group], by: str) -> str:
    rows = [[group.name, round(group.calls), group.total_ns, group.share] for group in groups]
    return csv_text([[by, "calls", "total_ns", "share"], *rows])


def groups_table(groups: list[Group], by: str, profiler: str) -> "Table":
    from profcollect.reports.table import Cell, Table, number_cell

    shown = groups[:_ROWS]
    unit = choose_unit(CATALOGUE["duration_ns"], [group.total_ns for group in shown])
    rows = [
        [
            Cell(f"(no {by})" if group.name is None else shorten(str(group.name), _NAME_LENGTH)),
            share_cell(group.share),
            number_cell(group.total_ns, unit),
            Cell(f"{group.calls:,.0f}", group.calls),
        ]
        for group in shown
    ]
    notes = [f"The first {_ROWS} of {len(groups):,}; --format csv or json gives all."] * (len(groups) > _ROWS)
    headers = [by.capitalize(), "Share", unit.header("Total"), "Launches"]
    return Table(by, f"{profiler}: kernel time by {by}", headers, rows, 1, notes=notes)


def share_cell(share: float | None) -> "Cell":
    from profcollect.reports.table import NOT_MEASURED, Cell

    return Cell(NOT_MEASURED) if share is None else Cell(f"{share:.1%}", share)


def overview(profile: Profile) -> Iterator[str]:
    """The lines above the table. With several devices or ranks, they describe the busiest."""
    timelines = profile.timelines()
    if profile.incomplete:
        yield "Launches are missing, so busy and idle time are unknown, and shares are of the rest."
    elif timelines:
        yield from _busiest(timelines)
    elif (busy := profile.busy()) and not profile.counter_names:
        yield f"Busy           {_time(busy.total_ns)}" + f" (an estimate: {busy.estimate})" * bool(
            busy.estimate
        )
    if times := [copy.total_ns for copy in profile.copies if copy.total_ns is not None]:
        calls = sum(copy.calls for copy in profile.copies)
        among = " on all devices" * (len(timelines) > 1)
        yield f"Copies         {_time(sum(times))} in {counted(calls, 'operation')}{among}"


def _busiest(timelines: list[Timeline]) -> Iterator[str]:
    first = timelines[0]
    span = first.busy_ns + first.idle_ns

    def part(time: float) -> str:
        return f"{_time(time)} ({time / span:.1%})" if span else _time(time)

    if len(timelines) > 1:
        mean = fmean(each.busy_ns for each in timelines)
        factor = format_number(first.busy_ns / mean if mean else 1)
        yield f"Slowest        {_owner(first)}, busy for {factor}x the mean of {len(timelines)}, as follows"
    yield f"Busy           {part(first.busy_ns)} of the {_time(span)} from the first kernel to the last"
    yield f"Idle           {part(first.idle_ns)} with no kernel running"
    if first.communication_ns:
        exposed = part(first.exposed_communication_ns)
        yield f"Communication  {exposed} not hidden by compute, of {_time(first.communication_ns)} in all"
        # A collective includes waiting for the other ranks, so the busiest rank may only be waiting.
        most = max(timelines, key=lambda each: each.busy_ns - each.exposed_communication_ns)
        if most is not first:
            yield f"Most compute   {_owner(most)}, with {_time(most.busy_ns - most.exposed_communication_ns)}"


def _owner(timeline: Timeline) -> str:
    return one_line(f"GPU {timeline.device}" if timeline.rank is None else f"rank {timeline.rank}")


def _time(nanoseconds: float) -> str:
    return format_quantity(nanoseconds, CATALOGUE["duration_ns"])
