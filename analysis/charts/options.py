"""The options of a chart and of the report."""

from dataclasses import dataclass
from typing import Annotated, Literal

from store.errors import UserError, require_choices
from store.flags import Query, TokenText
from store.options import ScoreThresholds


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    out: str = "residb-report.html"
    """Where the report goes."""


@dataclass(frozen=True)
class _Named:
    name: str | None = None
    """The chart's name."""


@dataclass(frozen=True, kw_only=True)
class ChartOptions(ScoreThresholds, _Named):
    out: str | None = None
    """The file to write: .html, .svg, .png, .pdf or .json, and for circuit_graph also .dot."""
    title: Annotated[str | None, TokenText] = None
    """The title, in place of the chart's question. An empty one leaves it out, as for a paper."""
    list: bool = False
    """List the charts."""
    corpus: str | None = None
    """Draw only this corpus."""
    model: str | None = None
    """Draw only this model."""
    depth: int | None = None
    """Draw only this depth."""
    run: str | None = None
    """Draw only this run, with what it stands on."""
    text: Annotated[str | None, TokenText] = None
    """For the chart attention: draw this text, which the model then reads."""
    feature: str | None = None
    """With --text, the heads to draw, such as head:4.11,head:5.5."""
    sql: Query = None
    """Draw this query instead of a named chart."""
    x: str | None = None
    """With --sql, the column on the horizontal axis."""
    y: str | None = None
    """With --sql, the column on the vertical axis."""
    color: str | None = None
    """With --sql, the column that gives the colour."""
    mark: Literal["point", "line", "bar", "heatmap"] | None = None
    """With --sql, what to draw. By default bars if one axis is text, and otherwise points. A
    heatmap shades each pair of --x and --y by --color."""
    low: str | None = None
    """With --sql, the column with the lower end of each value's interval."""
    high: str | None = None
    """With --sql, the column with its upper end."""

    def __post_init__(self) -> None:
        require_choices(self)
        if bool(self.low) != bool(self.high):
            raise UserError("An interval needs both --low and --high.")

    @property
    def columns(self) -> dict[str, str]:
        """Those of --sql, by what they are drawn as."""
        named = {"x": self.x, "y": self.y, "color": self.color, "low": self.low, "high": self.high}
        return {key: name for key, name in named.items() if name}
