"""Charts as SVG, PNG or JSON files."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt

from profcollect.reports.charts.renderer import render

VegaLite = dict[str, Any]

VEGA_LITE_VERSION = ".".join(alt.SCHEMA_VERSION.removeprefix("v").split(".")[:2])
# Sharp in print at the width of a paper's column.
PNG_SCALE = 3


def chart_files(charts: Mapping[str, VegaLite], kinds: Sequence[str]) -> tuple[dict[str, bytes], str]:
    """The files that could be made, by name, and why any others could not."""
    # A chart holds its own data, so the renderer may fetch nothing.
    options: dict[str, Any] = {"vl_version": VEGA_LITE_VERSION, "allowed_base_urls": []}
    images = {"svg": options, "png": options | {"scale": PNG_SCALE}}
    calls = {
        f"{name}.{kind}": (f"vegalite_to_{kind}", {"vl_spec": chart, **images[kind]})
        for kind in kinds
        if kind in images
        for name, chart in charts.items()
    }
    contents, failure = render(list(calls.values()))
    files = {name: content for name, content in zip(calls, contents, strict=True) if content}
    if "json" in kinds:
        files |= {f"{name}.vl.json": json.dumps(chart, indent=1).encode() for name, chart in charts.items()}
    return files, failure
