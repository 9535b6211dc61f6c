"""Which metrics a report shows, and with what label, unit and scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from profcollect.analysis.figures import any_has, figure
from profcollect.errors import ReportError
from profcollect.model import RATES, CaseData, RunData
from profcollect.parsers.catalogue import CATALOGUE, Direction, Number
from profcollect.quantities import Unit, choose_unit, stored_unit
from profcollect.spec.report import MetricSettings, ReportSettings, Scale
from profcollect.text import one_line

# Ratios say something without a baseline; plain counts are left for a spec to ask for.
_RATIOS = (
    "ipc", "achieved_occupancy", "mips", "cgma", "cgma_flops", "dram_bandwidth_gbs", "arithmetic_intensity",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Shown:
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

    def score(self, value: Number) -> Number:
        """Smaller is better."""
        return -value if self.direction == "higher" else value

    def phrase(self, value: Number) -> str:
        return self.unit.quantity(value) if self.unit.name else f"{self.label} {self.unit.format(value)}"


class MetricChoice:
    """The metrics of a run's report: those asked for, else those worth showing."""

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
        """Those that get a table and a chart per group."""
        if self._settings.metrics is not None:
            wanted = self._settings.metrics
            if not wanted or any(self.has(metric.name) for metric in wanted):
                return wanted
        own = [name for name in self._measured if name not in CATALOGUE]
        names = [*self._times(), *self._among((*RATES, "speedup")), *own, *self._among(_RATIOS)]
        return [MetricSettings(name=name) for name in names or self._measured]

    def summary(self) -> list[MetricSettings]:
        """Those of the summary. The first ranks the cases."""
        if wanted := [metric for metric in self._settings.summary or () if self.has(metric.name)]:
            return wanted
        names = [*self._among(["duration_ns"]), *self._among(RATES)[:1], *self._among(["speedup"])]
        chosen = [MetricSettings(name=name) for name in names]
        untimed = [case for case in self._cases if "duration_ns" not in case.metrics]
        # The wall clock is always there, and matters less than anything that was measured on purpose.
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

    def show(self, metric: MetricSettings, cases: Sequence[CaseData]) -> Shown:
        """Complete `metric` from the report's `metrics` entry of that name and the values in `cases`."""
        known = self._data.metric(metric.name)
        general = self._declared.get(metric.name, metric)
        found = (figure(case, metric.name) for case in cases)
        try:
            unit = choose_unit(known, (v for v in found if v is not None), metric.unit or general.unit)
        except ReportError as error:
            raise ReportError(
                f"{self._data.name}: report: {error}; edit the spec and pass it as --spec"
            ) from None
        # A range is in the unit beside it, and may start at a zero that a log axis lacks.
        same_axis = metric.unit in (None, general.unit) and metric.scale in (None, general.scale)
        bounds = metric.range or (general.range if same_axis else None)
        if bounds and not (metric.unit or general.unit):
            unit = choose_unit(known, [])
        return Shown(
            metric.name,
            one_line(metric.label or general.label or known.label),
            unit,
            metric.better or general.better or known.direction,
            metric.scale or general.scale or self._settings.y_scale or "linear",
            bounds,
        )

    def show_together(self, metrics: Sequence[MetricSettings], cases: Sequence[CaseData]) -> list[Shown]:
        """Like `show`, but times that stand side by side take one unit, unless each names its own."""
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
