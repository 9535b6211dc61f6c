"""Tables, charts and exports of finished runs. pandas and Altair load only when these are called."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from profcollect.model import RunData
    from profcollect.reports.chart_drawing import Chart
    from profcollect.spec.report import ReportSettings

__all__ = ["charts", "tables", "to_frame"]


def to_frame(data: "RunData") -> "pd.DataFrame":
    """A row per case, whatever its status, unrounded and in base units. A missing metric is NaN."""
    import pandas as pd

    from profcollect.reports.exports import tidy_columns

    return pd.DataFrame(tidy_columns(data, data.cases))


def charts(data: "RunData", settings: "ReportSettings | None" = None) -> "dict[str, Chart]":
    """The report's Altair charts, by the names of their files."""
    from profcollect.reports.chart_data import Palette
    from profcollect.reports.chart_drawing import draw
    from profcollect.reports.report import Report

    report = Report(data, settings)
    palette = Palette(data, report.settings)
    return {plan.name: draw(plan, palette) for plan in report.charts()}


def tables(data: "RunData", settings: "ReportSettings | None" = None) -> "dict[str, pd.DataFrame]":
    """The report's tables, unrounded, by the names of their files. `attrs["title"]` names the unit."""
    import pandas as pd

    from profcollect.reports.report import Report

    frames = {}
    for table in Report(data, settings).tables():
        header, *rows = table.unrounded()
        frames[table.name] = pd.DataFrame(rows, columns=header)
        frames[table.name].attrs["title"] = table.title
    return frames
