"""Declare a chart, with the query that it draws and its caption in the report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Drawing = Callable[[Any], Any]
"""From a bare Altair chart with the data to a chart or layer."""


@dataclass(frozen=True)
class Figure:
    """A chart of one view. In the report it stands below the rows of `findings` that name it."""

    name: str
    question: str
    view: str
    query: str
    """Reads the view, and nothing else. A column `x_title` or `y_title` names that axis of a
    layered chart, and a column `panel_order` orders the panels."""
    draw: Drawing
    command: str
    """What fills the view."""
    panels: tuple[str, ...] = ()
    """Rows that differ in these columns go in different panels, so that none are mixed."""
    answer: str | None = None
    says: str = ""
    """A query, and the caption that each of its rows fills. A caption gives no verdict.

    A part in [[double brackets]] is left out if a value in it is null. A row with `spearman` also
    has `correlation`, which is that with its p-value and n. A row whose `unanswered` is true says
    why the data cannot answer the question.
    """
    apart: tuple[str, ...] = ()
    """Panels share their numeric axes, unless they differ in one of these columns."""
    arrange: Callable[[Any], Any] = lambda rows: rows
    """From the query's rows to those that are drawn, for a layout that SQL cannot make."""
    texts: str | None = None
    """A query whose rows the report shows below the chart, as a table of text."""


def figure(view: str, *, query: str | None = None, **more: Any) -> Callable[[Drawing], Figure]:
    """Declare a chart. It takes the function's name, and its docstring is the question.

    The keywords are the fields of `Figure` from `command` on.
    """

    def declare(draw: Drawing) -> Figure:
        return Figure(draw.__name__, str(draw.__doc__), view, query or f"FROM {view}", draw, **more)

    return declare
