"""A parsed profile in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from profcollect.parsers import CATALOGUE, Activity, Profile, Record
from profcollect.quantities import choose_unit, format_quantity
from profcollect.reports.profile_exports import ACTIVITIES
from profcollect.text import one_line, withheld_lines

_TERMINAL_ROWS = 200
_ACTIVITY_ROWS = 10


def print_profile(profile: Profile) -> None:
    records = profile.records[:_TERMINAL_ROWS]
    columns = []
    for name in profile.metric_names:
        values = [record.metrics.get(name) for record in records]
        unit = choose_unit(CATALOGUE[name], [value for value in values if value is not None])
        cells = [
            "-" if value is None else "~" * (name in record.estimates) + unit.format(value)
            for record, value in zip(records, values, strict=True)
        ]
        columns.append((unit.header(CATALOGUE[name].label), cells))
    if records:
        title = f"{profile.profiler}{' (simulated)' if profile.simulated else ''}: kernels"
        _print_table(title, _distinct_names(records), columns)
    if any(record.estimates for record in records):
        print("~ marks an estimate.")
    for line in withheld_lines(record.withheld for record in records):
        Console(highlight=False).print(Text(one_line(line)))
    if len(profile) > len(records):
        print(f"The first {len(records)} of {len(profile):,} records; --format csv or json gives all.")
    for name, title in ACTIVITIES.items():
        _print_activities(title, getattr(profile, name))


def _distinct_names(records: list[Record]) -> list[str]:
    """Short names, numbered where several kernels share one."""
    kernels: dict[str, dict[str, int]] = {}
    for record in records:
        namesakes = kernels.setdefault(record.short_name, {})
        namesakes.setdefault(record.kernel, len(namesakes) + 1)
    names = []
    for record in records:
        namesakes = kernels[record.short_name]
        names.append(record.short_name + (f" #{namesakes[record.kernel]}" if len(namesakes) > 1 else ""))
    return names


def _print_activities(title: str, activities: list[Activity]) -> None:
    shown = activities[:_ACTIVITY_ROWS]
    columns = [("Calls", [f"{activity.calls:,}" for activity in shown])]
    for label, metric, values in (
        ("Total time", "duration_ns", [activity.total_ns for activity in shown]),
        ("Total size", "dram_read_bytes", [activity.total_bytes for activity in shown]),
    ):
        if any(values):
            columns.append(
                (label, ["-" if v is None else format_quantity(v, CATALOGUE[metric]) for v in values])
            )
    if shown:
        longest = f" (the longest {len(shown)} of {len(activities)})" if len(shown) < len(activities) else ""
        _print_table(title + longest, [activity.name for activity in shown], columns)


def _print_table(title: str, names: list[str], columns: list[tuple[str, list[str]]]) -> None:
    """Columns that do not fit the terminal go on in a further table, so that no number is cut."""
    console = Console(highlight=False)
    most = max(console.width * 2 // 5, 12)
    names = [one_line(name if len(name) <= most else f"{name[: most - 9]}...{name[-6:]}") for name in names]
    name_width = max(4, *map(len, names))
    pages: list[list[tuple[str, list[str], int]]] = [[]]
    for header, cells in columns:
        width = max(map(len, [*header.split(), *cells]))
        if pages[-1] and name_width + sum(w + 3 for *_, w in pages[-1]) + width + 3 > console.width:
            pages.append([])
        pages[-1].append((header, cells, width))
    console.print(Text(title, style="bold"))
    for page in pages:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("Name", width=name_width, no_wrap=True)
        for header, _, width in page:
            table.add_column(Text(header), justify="right", width=width)
        for row in zip(names, *(cells for _, cells, _ in page), strict=True):
            table.add_row(*map(Text, row))
        console.print(table)
        console.print()
