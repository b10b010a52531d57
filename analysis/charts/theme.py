"""The look that all charts share."""

from typing import Any

import altair as alt

# Okabe and Ito's palette for colour-blind readers.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = "#555555"
SIZE = {"width": 360, "height": 240}
THEME: dict[str, Any] = {
    "font": "Liberation Sans, Arial, sans-serif",
    "view": {"stroke": None},
    "range": {"category": PALETTE},
    "mark": {"color": PALETTE[0]},
    "axis": {"gridColor": "#ececec", "labelFontSize": 11, "titleFontWeight": "normal"},
    "axisX": {"labelSeparation": 6},
    "legend": {
        "labelFontSize": 11,
        "titleFontWeight": "normal",
        "labelLimit": 260,
        "symbolOpacity": 1,
    },
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelLimit": 420},
    "title": {"anchor": "start", "fontSize": 15, "offset": 12},
}
LOG = alt.Scale(type="log", nice=False, padding=6)
SHARE = alt.Scale(domain=[0, 1])
PROBES = ("corpus", "model", "site", "context", "negatives")
"""The columns that tell one set of probes from another."""
