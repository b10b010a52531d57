"""Positions in their text: a probe's hits and errors, and the nearest stored activations."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.accessibility.directions import read_directions
from analysis.accessibility.search_options import TargetOptions
from analysis.accessibility.stored_probes import (
    LABEL_PREFIX,
    describe,
    find_probe,
    find_probes,
    named_feature,
)
from analysis.experiment.declaration import Command
from ingest.activations.capture import stored_activations
from ingest.activations.vector_index import searchable
from ingest.text.corpus import find_corpus, read_sequences
from ingest.text.vocabulary import detokenizer
from store.errors import UserError
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")

BEFORE, AFTER = 12, 4
BATCH = 16_384


@dataclass(frozen=True, kw_only=True)
class ExamplesOptions(TargetOptions):
    k: int = 5
    """How many rows of each kind to give."""
    nearest: bool = False
    """Give the stored activations nearest to the probe's direction, not its hits and errors."""
    at: tuple[int, int] | None = None
    """A sequence and a position: give the stored activations nearest to the one there."""
    exact: bool = False
    """Scan all activations. Otherwise 200,000 or more get an index, which may miss a few."""


def examples(store: Folder, options: ExamplesOptions) -> pl.DataFrame:
    corpus = find_corpus(store, options.corpus)
    if options.at:
        if options.texts or options.ids or options.feature:
            raise UserError("Give a feature or --at, not both.")
        run, row = _row_at(store, options, *options.at)
    else:
        feature = named_feature(corpus, options)
        if feature.startswith(LABEL_PREFIX):
            raise UserError("A label's hits and errors are in the view label_predictions.")
        run = find_probe(store, options, feature)
    log.info("Using run %s: %s", run.id, describe(run))
    sample, capture = (store.get(run.inputs[role]) for role in ("sample", "capture"))
    table = stored_activations(capture, run.spec["site"])
    if (options.at or options.nearest) and not options.exact:
        table = searchable(store, capture, run.spec["site"])

    if options.at:
        found = table.nearest(table.take(np.array([row]))[0], options.k + 1, ["row"])
        found = found.filter(pl.col("row") != row).head(options.k)
    elif options.nearest:
        found = table.nearest(read_directions(run, [feature])[1][0], options.k, ["row"])
    else:
        found = _outcomes(run, sample, capture, feature, options.k)
    return _in_text(corpus, sample, found)


def _row_at(
    store: Folder, options: ExamplesOptions, sequence: int, position: int
) -> tuple[Run, int]:
    for run in reversed(find_probes(store, options)):
        rows = store.get(run.inputs["sample"]).scan("rows").filter(pl.col("swap_token").is_null())
        if len(found := rows.filter(sequence=sequence, position=position).collect()):
            return run, found["row"][0]
    raise UserError(
        f"No activation is stored for sequence {sequence}, position {position}. "
        "The view `activations` lists those that are."
    )


def _outcomes(run: Run, sample: Run, capture: Run, feature: str, k: int) -> pl.DataFrame:
    """The surest true positives, false positives and misses of the natural test sample."""
    probe, w = read_directions(run, [feature])
    table = stored_activations(capture, run.spec["site"])
    slot = sample.read("features").filter(feature=feature)["slot"][0]
    positives = sample.scan("labels").filter(slot=slot).collect()["row"]
    fired, present = pl.col("logit") > 0, pl.col("row").is_in(positives.implode())
    outcome = (
        pl.when(fired & present)
        .then(pl.lit("true positive"))
        .when(fired)
        .then(pl.lit("false positive"))
        .when(present)
        .then(pl.lit("miss"))
    )
    start, stop = sample.facts["natural"]["test"]
    kept = pl.DataFrame()
    for first in range(start, stop, BATCH):
        x = table.span(first, min(first + BATCH, stop)).astype(np.float32)
        batch = pl.DataFrame(
            {"row": first + np.arange(len(x)), "logit": x @ w[0] + probe["bias"][0]}
        )
        classified = batch.select(outcome.alias("outcome"), "row", "logit").drop_nulls()
        ordered = pl.concat([kept, classified]).sort(pl.col("logit").abs(), descending=True)
        kept = ordered.group_by("outcome", maintain_order=True).head(k)
    order = pl.Enum(["true positive", "false positive", "miss"])
    return kept.sort(pl.col("outcome").cast(order), maintain_order=True)


def _in_text(corpus: Run, sample: Run, found: pl.DataFrame) -> pl.DataFrame:
    """Add each row's place and the text around it, as the model read it."""
    wanted = sample.scan("rows").filter(pl.col("row").is_in(found["row"].implode())).collect()
    rows = found.join(wanted, on="row", maintain_order="left")
    sequences = read_sequences(corpus, rows["sequence"]) if len(rows) else {}
    spell = detokenizer(corpus.read("tokens"))
    pieces = []
    for sequence, at, a, b in rows.select("sequence", "position", "a", "b").iter_rows():
        tokens = sequences[sequence].tolist()
        before, after = tokens[max(0, at - BEFORE) : at - 1], tokens[at + 1 : at + 1 + AFTER]
        pieces.append((spell(before), spell([a]), spell([b]), spell(after)))
    text = pl.DataFrame(
        pieces, dict.fromkeys(["before", "a_text", "b_text", "after"], str), orient="row"
    )
    swapped = pl.col("swap_token").is_not_null().alias("swapped")
    places = rows.select(*found.drop("row").columns, "sequence", "position", "split", swapped)
    return (places if places["swapped"].any() else places.drop("swapped")).hstack(text)


EXAMPLES_COMMAND = Command(
    "examples",
    """Show a probe's hits and errors, or the nearest activations, in their text.

    Example: `residb examples " to" " a" --depth 1`""",
    ExamplesOptions,
    examples,
)
