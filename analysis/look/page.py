"""Put the views of `look` on one page, on which `pictures.js` draws each from its data."""

import base64
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any, get_args

import jinja2
import numpy as np
import polars as pl

from analysis.look import reading
from analysis.look.options import View
from analysis.look.views import Views
from analysis.look.wording import about_parts
from analysis.signals.signal import Head
from ingest.model.sites import Part, Site
from store.errors import UserError
from store.escaping import for_people, printable
from store.export import to_jsonable

MOST_WEIGHTS = 4_000_000
"""The most attention weights on a page. Each takes a byte."""
THUMBNAIL = 32
"""Beyond that, each head's pattern is shrunk to so many rows and columns."""
MOST_PATCHED, MOST_LENSED = 64, 256
"""The most tokens for which a page draws the views parts, graph and lens unasked."""


def page_of(seen: Views, views: Sequence[str] = get_args(View), heads: Sequence[Head] = ()) -> str:
    """Draw these views. One that cannot be had says why, and `heads` narrows that of attention."""
    prompt, folder = seen.prompt, files("analysis.look")
    if len(views) == len(get_args(View)):
        prompt.read_ahead(_usual_sites(seen))
    data = prompt.for_pictures | {"views": {view: view_data(seen, view, heads) for view in views}}
    sources = {
        name: folder.joinpath(name).read_text("utf-8")
        for name in ("page.html", "pictures.js", "pictures.css")
    }
    return (
        jinja2.Environment(autoescape=True)
        .from_string(sources["page.html"])
        .render(
            model=prompt.config.checkpoint.name,
            prompt=seen.options.prompt,
            condition=prompt.edits and prompt.condition,
            data=json.dumps(to_jsonable(data)).replace("<", "\\u003c"),
            script=sources["pictures.js"],
            style=sources["pictures.css"],
        )
    )


def view_data(seen: Views, view: str, heads: Sequence[Head] = ()) -> dict[str, Any]:
    """Give what `pictures.js` needs to draw one view, or the `reason` why there is none."""
    limit = {"parts": MOST_PATCHED, "graph": MOST_PATCHED, "lens": MOST_LENSED}.get(view)
    if limit and len(seen.prompt.tokens) > limit and seen.options.show != view:
        return {"reason": f"The prompt has over {limit} tokens. --show {view} adds this view."}
    makers: dict[str, Callable[[], dict]] = {
        "attention": lambda: _attention(seen, heads),
        "next": lambda: _rows(seen.next()) | _scores(seen),
        "parts": lambda: (
            _rows(seen.parts())
            | {"about": printable(about_parts(seen.prompt, seen.options.method))}
        ),
        "graph": lambda: seen.prompt_graph().for_pictures(),
        "text": lambda: {"rows": seen.text().to_dicts()},
    }
    try:
        return makers.get(view, lambda: _rows(getattr(seen, view)()))()
    except UserError as error:
        if view == seen.options.show or (view == "tokens" and seen.options.of):
            raise
        return {"reason": str(error)}


def _rows(rows: pl.DataFrame) -> dict[str, Any]:
    rounded = rows.with_columns(pl.selectors.float().cast(pl.Float64).round_sig_figs(4))
    return {"rows": for_people(rounded).to_dicts(), "columns": rows.columns}


def _scores(seen: Views) -> dict[str, Any]:
    is_wanted = seen.options.answer or seen.options.metric
    scores = _rows(seen.scores())["rows"] if is_wanted else []
    return {"scores": scores, "isEdited": bool(seen.prompt.edits)}


def _attention(seen: Views, heads: Sequence[Head]) -> dict[str, Any]:
    named = seen.options.of if seen.options.show == "attention" else ()
    heads = heads or reading.named_heads(seen.prompt, named)
    length = len(seen.prompt.tokens)
    is_whole = len(heads) * length**2 <= MOST_WEIGHTS or len(heads) == 1
    weights = reading.patterns(seen.prompt, heads, None if is_whole else min(length, THUMBNAIL))
    return {
        "heads": [head.name for head in heads],
        "isWhole": is_whole,
        "queries": weights.shape[1],
        "keys": weights.shape[2],
        "weights": base64.b64encode((255 * weights).round().astype(np.uint8).tobytes()).decode(),
    }


def _usual_sites(seen: Views) -> list[Site]:
    """List the residuals, attention patterns and neurons that the model has."""
    model, checkpoint = seen.prompt.model, seen.prompt.config.checkpoint
    sites = [*map(checkpoint.site, range(checkpoint.n_layers + 1))]
    for block in range(checkpoint.n_layers):
        for site in (Site(block, Part.PATTERN), Site(block, Part.NEURONS)):
            with suppress(UserError):
                model.require(site)
                sites.append(site)
    return sites
