"""How a chart is declared, and the look that all charts share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import altair as alt

Drawing = Callable[[alt.Chart], Any]
"""From a bare chart with the data to a chart or layer."""

# Okabe and Ito's palette for colour-blind readers.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = "#555555"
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


@dataclass(frozen=True)
class Figure:
    name: str
    question: str
    view: str
    query: str
    """Reads the view, and nothing else."""
    panels: tuple[str, ...]
    """Rows that differ in these columns go in different panels, so that none are mixed."""
    command: str
    """What fills the view."""
    answer: str
    says: str
    """A query, and the sentence that the report makes of each of its rows."""
    draw: Drawing


FIGURES: dict[str, Figure] = {}


def figure(
    view: str,
    *,
    command: str,
    answer: str,
    says: str,
    panels: tuple[str, ...] = (),
    query: str | None = None,
) -> Callable[[Drawing], Drawing]:
    """Declare a chart. It takes the function's name, and its docstring is the question."""

    def register(draw: Drawing) -> Drawing:
        name, question = draw.__name__, str(draw.__doc__)
        reads = query or f"FROM {view}"
        FIGURES[name] = Figure(name, question, view, reads, panels, command, answer, says, draw)
        return draw

    return register
