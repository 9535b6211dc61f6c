"""The size, colours and type that all charts share."""

WIDTH, HEIGHT = 410, 240
INK, MUTED, GRID = "#1f2328", "#59636e", "#e6e8eb"
_TEXT = {
    "labelColor": INK,
    "labelFontSize": 11,
    "titleColor": INK,
    "titleFontSize": 12,
    "titleFontWeight": 400,
}
THEME = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "padding": 12,
    "view": {"stroke": None},
    "axis": _TEXT | {"gridColor": GRID, "domainColor": MUTED, "tickColor": MUTED, "titlePadding": 8},
    "axisY": {"domain": False, "ticks": False, "labelPadding": 6},
    "legend": _TEXT | {"labelLimit": 260, "titleLimit": 260, "symbolLimit": 42},
    "header": {"labelColor": INK, "labelFontSize": 12},
    "title": {
        "anchor": "start", "color": INK, "fontSize": 14, "offset": 12,
        "subtitleColor": MUTED, "subtitleFontSize": 11, "subtitlePadding": 5, "subtitleLineHeight": 14,
    },
}  # fmt: skip
