"""Declare a chart, with the query that it draws and the report's sentence about it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Drawing = Callable[[Any], Any]
"""From a bare Altair chart with the data to a chart or layer."""


@dataclass(frozen=True)
class Figure:
    name: str
    question: str
    view: str
    query: str
    """Reads the view, and nothing else. A column `x_title` or `y_title` names that axis of a
    layered chart, and a column `panel_order` orders the panels."""
    panels: tuple[str, ...]
    """Rows that differ in these columns go in different panels, so that none are mixed."""
    command: str
    """What fills the view."""
    answer: str
    says: str
    """A query, and the sentence that the report makes of each of its rows.

    A part in [[double brackets]] is left out if a value in it is null. A row with `spearman` also
    has `follows`, such as "rises with", and `evidence`. A row whose `unanswered` is true says why
    the data cannot answer the question.
    """
    draw: Drawing
    is_finding: bool = False
    """Whether its first sentence is among the report's findings."""
    gist: str | None = None
    """The same answer in plain words, with which the report may open."""
    apart: tuple[str, ...] = ()
    """Panels share their numeric axes, unless they differ in one of these columns."""
    arrange: Callable[[Any], Any] = lambda rows: rows
    """From the query's rows to those that are drawn, for a layout that SQL cannot make."""
    texts: str | None = None
    """A query whose rows the report shows below the chart, as a table of text."""


def figure(
    view: str,
    *,
    command: str,
    answer: str,
    says: str,
    panels: tuple[str, ...] = (),
    query: str | None = None,
    is_finding: bool = False,
    gist: str | None = None,
    apart: tuple[str, ...] = (),
    arrange: Callable[[Any], Any] = lambda rows: rows,
    texts: str | None = None,
) -> Callable[[Drawing], Figure]:
    """Declare a chart. It takes the function's name, and its docstring is the question."""

    def declare(draw: Drawing) -> Figure:
        name, question = draw.__name__, str(draw.__doc__)
        reads = query or f"FROM {view}"
        return Figure(
            name,
            question,
            view,
            reads,
            panels,
            command,
            answer,
            says,
            draw,
            is_finding,
            gist,
            apart,
            arrange,
            texts,
        )

    return declare
