"""A colour and a marker for each series, the same in every chart of a run."""

from collections.abc import Sequence
from typing import NamedTuple

from profcollect.analysis import axes
from profcollect.analysis.axes import Key
from profcollect.model import RunData, Value
from profcollect.spec.report import ReportSettings
from profcollect.text import format_value

# Okabe and Ito's palette for colour-blind readers, less the yellow that is faint on white.
HUES = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333")
# Six markers against seven hues give 42 distinct pairs, and survive a print in grey.
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
# How much lighter each member of a family is than the one before, and the last at most.
SHADE, LIGHTEST = 0.4, 0.56


class Style(NamedTuple):
    color: str
    shape: str


class Palette:
    """Styles follow the whole grid, skipped cases too, so a filter or a missing back end shifts none."""

    def __init__(self, data: RunData, settings: ReportSettings) -> None:
        self._cases = data.cases
        self._family = settings.family or data.run_axis
        self._colors = settings.colors
        self._known: dict[tuple[str, ...], dict[Key, Style]] = {}

    def styles(self, series: Sequence[str]) -> dict[Key, Style]:
        """Every series of the run on these axes, in legend order."""
        if tuple(series) not in self._known:
            self._known[tuple(series)] = self._assign(series)
        return self._known[tuple(series)]

    def _assign(self, series: Sequence[str]) -> dict[Key, Style]:
        lines = axes.split(self._cases, series)
        families: dict[tuple[Value | None, Key], list[Key]] = {}
        for line, cases in lines.items():
            kin = axes.values(cases, self._family) if self._family else []
            # A series that spans several families, or has none, gets a hue of its own.
            families.setdefault((kin[0], ()) if len(kin) == 1 else (None, line), []).append(line)
        styles = {}
        for index, ((family, _), members) in enumerate(families.items()):
            hue = self._colors.get(format_value(family), HUES[index % len(HUES)])
            for position, line in enumerate(members):
                shade = _lighten(hue, position * min(SHADE, LIGHTEST / max(len(members) - 1, 1)))
                color = self._colors.get(axes.key_name(series, line, bare=True), shade)
                marker = index if family is None else position + index // len(HUES)
                styles[line] = Style(color, SHAPES[marker % len(SHAPES)])
        return styles


def _lighten(color: str, amount: float) -> str:
    channels = (int(color[start : start + 2], 16) for start in (1, 3, 5))
    return "#" + "".join(f"{round(channel + (255 - channel) * amount):02x}" for channel in channels)
