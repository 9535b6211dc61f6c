"""The consolidated kernel table: where the device's time went, over all cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from profcollect.analysis import axes
from profcollect.analysis.figures import device_name
from profcollect.model import CaseData
from profcollect.parsers.catalogue import CATALOGUE, Number
from profcollect.parsers.record import Record
from profcollect.quantities import Unit, choose_unit, format_number
from profcollect.reports.tables.model import NOT_MEASURED, Cell, Table
from profcollect.text import Slugs, counted, one_line, shorten

NAME_LENGTH = 60


@dataclass(slots=True)
class _Launches:
    short_name: str
    calls: Number = 0
    total: float = 0.0
    low: float | None = float("inf")
    high: float | None = 0.0

    def add(self, record: Record) -> None:
        calls, mean = record.metrics.get("calls", 1), record.metrics["duration_ns"]
        self.calls += calls
        self.total += calls * mean
        # A mean of several launches says nothing of their extremes.
        low, high = (mean, mean) if calls == 1 else (record.min_duration_ns, record.max_duration_ns)
        self.low = None if low is None or self.low is None else min(self.low, low)
        self.high = None if high is None or self.high is None else max(self.high, high)


def kernel_tables(
    cases: Sequence[CaseData], run_axis: str | None, slugs: Slugs, unit: str | None = None
) -> Iterator[Table]:
    """One table per run, device and source of the times, since those are never pooled."""
    pools: dict[tuple[str, str, str], dict[str, _Launches]] = {}
    members: dict[tuple[str, str, str], set[int]] = {}
    for case in cases:
        if case.status != "ok":
            continue
        for record in case.kernels:
            if record.metrics.get("duration_ns") and record.metrics.get("calls", 1):
                run = axes.case_name(case, [run_axis]) if run_axis else ""
                pool = (run, device_name(case.device), record.sources.get("duration_ns", ""))
                kernels = pools.setdefault(pool, {})
                kernels.setdefault(record.kernel, _Launches(record.short_name or record.kernel)).add(record)
                members.setdefault(pool, set()).add(id(case))
    for pool, kernels in pools.items():
        run, device, source = pool
        title = ": ".join(filter(None, [run, f"Kernels, over {counted(len(members[pool]), 'case')}"]))
        origin = one_line(", ".join(filter(None, [device, source and f"times from {source}"])))
        yield _table(slugs("kernels", run), title, origin, kernels, unit)


def _table(name: str, title: str, origin: str, kernels: dict[str, _Launches], wanted: str | None) -> Table:
    ordered = sorted(kernels.items(), key=lambda item: -item[1].total)
    everything = sum(launches.total for launches in kernels.values())
    time = CATALOGUE["duration_ns"]
    total = choose_unit(time, [launches.total for launches in kernels.values()], wanted)
    each = choose_unit(time, [launches.total / launches.calls for launches in kernels.values()], wanted)

    def cell(value: Number | None, unit: Unit) -> Cell:
        if value is None:
            return Cell(NOT_MEASURED)
        return Cell(unit.format(value), unit.convert(value), origin=origin)

    rows = []
    seen: Counter[str] = Counter()
    for kernel, launches in ordered:
        short = shorten(one_line(launches.short_name), NAME_LENGTH)
        seen[short] += 1
        share = 100 * launches.total / everything
        rows.append([
            Cell(short if seen[short] == 1 else f"{short} #{seen[short]}", kernel),
            cell(round(launches.calls) if launches.calls % 1 == 0 else launches.calls, Unit()),
            cell(launches.total, total),
            cell(launches.total / launches.calls, each),
            cell(launches.low, each),
            cell(launches.high, each),
            Cell(format_number(share), share, origin=origin),
        ])  # fmt: skip
    headers = [
        "Kernel",
        "Calls",
        total.header("Total"),
        *map(each.header, ("Mean", "Min", "Max")),
        "Share (%)",
    ]
    notes = ["#2 and so on: other kernels of the same short name; the CSV has full names."]
    return Table(name, title, headers, rows, 1, origin, notes if max(seen.values()) > 1 else [])
