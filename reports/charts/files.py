"""Charts as SVG, PNG or JSON files."""

import json
from typing import Any

import altair as alt
import vl_convert

VegaLite = dict[str, Any]

VEGA_LITE_VERSION = ".".join(alt.SCHEMA_VERSION.removeprefix("v").split(".")[:2])
# Sharp in print at the width of a paper's column.
PNG_SCALE = 3


def chart_file(name: str, chart: VegaLite, kind: str) -> tuple[str, bytes]:
    """A file's name and content. A chart holds its own data, so the renderer may fetch nothing."""
    options: dict[str, Any] = {"vl_version": VEGA_LITE_VERSION, "allowed_base_urls": []}
    if kind == "svg":
        return f"{name}.svg", vl_convert.vegalite_to_svg(chart, **options).encode()
    if kind == "png":
        return f"{name}.png", vl_convert.vegalite_to_png(chart, scale=PNG_SCALE, **options)
    return f"{name}.vl.json", json.dumps(chart, indent=1).encode()
