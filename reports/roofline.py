"""The roofline's table of percentages of peak, and the plan of its chart. It does not load Altair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from profcollect.analysis import axes
from profcollect.analysis.figures import figure, origin
from profcollect.model import CaseData, Peak
from profcollect.quantities import format_number
from profcollect.reports.case_tables import side_by_side
from profcollect.reports.layout import Layout, MetricChoice
from profcollect.reports.table import Table
from profcollect.spec.report import MetricSettings
from profcollect.text import Slugs

# More points than this are unreadable, and slow to draw.
MAX_POINTS = 2_000
# If the report has no group or series, up to this many points each get a colour and a legend entry.
MAX_NAMED = 7
_COLUMNS = (
    "gflops",
    "percent_of_peak_flops",
    "bandwidth_gbs",
    "dram_bandwidth_gbs",
    "percent_of_peak_bandwidth",
)
BUSY = "The device was busy when its peaks were measured, so they may be too low."
BYTES = {"counted": "bytes counted at DRAM", "declared": "bytes declared by work.bytes"}


@dataclass(frozen=True, slots=True)
class RooflinePlan:
    name: str
    notes: list[str]
    cases: list[CaseData]
    bandwidth: float
    compute: dict[str, float]
    """Peak GFLOP/s by precision, drawn as the flat roofs."""
    series: list[str]
    names: list[str]
    """The axes that name a case."""


def rooflines(
    cases: Sequence[CaseData], layout: Layout, choice: MetricChoice, slugs: Slugs
) -> Iterator[tuple[Table | None, RooflinePlan | None]]:
    """A table and a chart per device. Two devices of one model are kept apart if their peaks differ."""
    devices: dict[object, list[CaseData]] = {}
    for case in cases:
        if case.roofline and case.status == "ok":
            run = axes.coordinate(case, layout.run_axis) if layout.run_axis else None
            # ncu's peaks follow the clocks of each launch.
            peak = case.roofline.bandwidth
            devices.setdefault(
                (run, case.device, "ncu" if peak and peak.source == "ncu" else peak), []
            ).append(case)
    for members in devices.values():
        name, notes = slugs("roofline"), _notes(members)
        wanted = [MetricSettings(name=m) for m in _COLUMNS if any(m in case.metrics for case in members)]
        table = side_by_side(
            members,
            choice.show_together(wanted, members),
            layout.axes,
            layout.rank_within,
            name,
            "Percent of peak",
        )
        plan = _plan(name, members, layout, notes)
        if not plan and not any(case.roofline and case.roofline.bytes for case in members):
            notes.append("A roofline chart needs bytes: declare work.bytes, or count them with a profiler.")
        yield table and replace(table, notes=[*table.notes, *notes]), plan


def _notes(cases: list[CaseData]) -> list[str]:
    lines = [case.roofline for case in cases if case.roofline]
    roofs: dict[str, list[Peak]] = {}
    for line in lines:
        for unit, peak in ((f"GFLOP/s in {line.precision.upper()}", line.compute), ("GB/s", line.bandwidth)):
            if peak:
                roofs.setdefault(unit, []).append(peak)
    peaks = [_peaks(found, unit) for unit, found in sorted(roofs.items(), key=lambda item: item[0] == "GB/s")]
    kinds = dict.fromkeys(BYTES[line.bytes] for line in lines if line.bytes)
    notes = ["; ".join([f"Peaks: {', '.join(peaks)}", *kinds]) + "."]
    return [*notes, BUSY] if any(map(was_busy, cases)) else notes


def was_busy(case: CaseData) -> bool:
    line = case.roofline
    return line is not None and any(peak and peak.busy for peak in (line.compute, line.bandwidth))


def _peaks(peaks: list[Peak], unit: str) -> str:
    origins = {"spec": "from the spec", "ncu": "from ncu, at each launch's clock"}
    hows = dict.fromkeys(origins.get(peak.source, f"measured {peak.date}".strip()) for peak in peaks)
    ends = dict.fromkeys(format_number(end(peak.value for peak in peaks)) for end in (min, max))
    return f"{' to '.join(ends)} {unit} ({' or '.join(hows)})"


def _plan(name: str, cases: list[CaseData], layout: Layout, notes: list[str]) -> RooflinePlan | None:
    roofs: dict[str, float] = {}
    drawn, bandwidth = [], None
    for case in cases:
        line = case.roofline
        # One roof is drawn per precision, so a case whose target declares a different peak is left out.
        if line and line.intensity and line.compute and line.bandwidth and figure(case, "gflops"):
            if line.compute.source == "ncu":
                roofs[line.precision] = max(roofs.get(line.precision, 0), line.compute.value)
            if (
                roofs.setdefault(line.precision, line.compute.value) == line.compute.value
                or line.compute.source == "ncu"
            ):
                drawn.append(case)
            bandwidth = max(bandwidth or 0, line.bandwidth.value)
    if bandwidth is None:
        return None
    drawn = drawn[:MAX_POINTS]
    left_out = [f"{len(drawn):,} of {len(cases):,} cases are drawn."] if len(drawn) < len(cases) else []
    series = axes.varying(drawn, layout.group) or axes.varying(drawn, layout.series or ())
    names = axes.varying(drawn, layout.axes)
    series = series or (names if len(drawn) <= MAX_NAMED else [])
    origins = dict.fromkeys(origin(case, "gflops") for case in drawn)
    notes = [*filter(None, origins), *notes, *left_out]
    return RooflinePlan(name, notes, drawn, bandwidth, roofs, series, names)
