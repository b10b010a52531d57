"""Positions in their text: a probe's hits and errors, and the nearest stored activations."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.directions.search_options import ProbeChoice, TargetOptions
from analysis.directions.stored import read_directions
from analysis.directions.stored_probes import (
    describe,
    find_probe,
    kind_with,
    matching_runs,
    named_feature,
)
from ingest.activations.capture import stored_activations
from ingest.activations.vector_index import searchable
from ingest.model.checkpoint import locate
from ingest.text.corpus import find_corpus, read_sequences
from ingest.text.vocabulary import detokenizer
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.vectors import VectorTable

log = logging.getLogger("residb")

BEFORE, AFTER = 12, 4


def probe_examples(
    store: Folder, options: TargetOptions, nearest: bool, exact: bool
) -> pl.DataFrame:
    """A probe's hits and errors, or the stored activations `nearest` to its direction."""
    corpus = find_corpus(store, options.corpus)
    if kind_with(feature := named_feature(corpus, options)) != "probe":
        raise UserError(
            "Only a feature's probe has examples. A label's hits and errors are in the view "
            "label_predictions, and `residb trace` follows any direction through the text."
        )
    run = find_probe(store, options, feature)
    log.info("Using run %s: %s", run.id, describe(run))
    sample, capture = (store.get(run.inputs[role]) for role in ("sample", "capture"))
    if nearest:
        table = _searched(store, capture, run.spec["site"], exact)
        found = table.nearest(read_directions(run, [feature])[1][0], options.k, ["row"])
    else:
        from analysis.directions.outcomes import surest_outcomes

        found = surest_outcomes(store, run, [feature], options.k)
        found = found.select(
            pl.col("outcome").cast(pl.String), "row", pl.col("logit").cast(pl.Float64)
        )
    return _in_text(corpus, sample, found)


def nearest_activations(
    store: Folder, options: TargetOptions, at: tuple[int, int], exact: bool
) -> pl.DataFrame:
    """Those nearest to the one at a sequence and position, among those captured with it."""
    for capture, site in _captures(store, options):
        sample = store.get(capture.inputs["sample"])
        rows = sample.scan("rows").filter(pl.col("swap_token").is_null())
        for row in rows.filter(sequence=at[0], position=at[1]).collect()["row"]:
            log.info("Searching the activations of run %s at %s", capture.id, site)
            table = _searched(store, capture, site, exact)
            found = table.nearest(table.take(np.array([row]))[0], options.k + 1, ["row"])
            others = found.filter(pl.col("row") != row).head(options.k)
            return _in_text(find_corpus(store, options.corpus), sample, others)
    raise UserError(
        f"No activation is stored for sequence {at[0]}, position {at[1]}. "
        "The view `activations` lists those that are, and `residb capture` adds more."
    )


def _captures(store: Folder, choice: ProbeChoice) -> Iterator[tuple[Run, str]]:
    """Those that fit the choice, each with a site: from `residb capture` first, then probes'."""
    for run in reversed(matching_runs(store, replace(choice, depth=None, site=None), "capture")):
        if store.get(run.inputs["sample"]).kind == "rows":
            where = choice.site or choice.depth
            wanted = None if where is None else locate(str(run.model)).site(where).name
            yield from ((run, site) for site in run.spec["sites"] if wanted in (None, site))
    for run in reversed(matching_runs(store, choice, "probe")):
        yield store.get(run.inputs["capture"]), run.spec["site"]


def _searched(store: Folder, capture: Run, site: str, exact: bool) -> VectorTable:
    return stored_activations(capture, site) if exact else searchable(store, capture, site)


def _in_text(corpus: Run, sample: Run, found: pl.DataFrame) -> pl.DataFrame:
    """Add each row's place and the text around it, as the model read it."""
    wanted = sample.scan("rows").filter(pl.col("row").is_in(found["row"].implode())).collect()
    rows = found.join(wanted, on="row", maintain_order="left")
    sequences = read_sequences(corpus, rows["sequence"]) if len(rows) else {}
    spell = detokenizer(corpus.read("tokens"))
    pieces = []
    for sequence, at, a, b in rows.select("sequence", "position", "a", "b").iter_rows():
        tokens = sequences[sequence].tolist()
        before, after = tokens[: max(0, at - 1)][1 - BEFORE :], tokens[at + 1 : at + 1 + AFTER]
        pieces.append((spell(before), spell([a] if at else []), spell([b]), spell(after)))
    text = pl.DataFrame(
        pieces, dict.fromkeys(["before", "a_text", "b_text", "after"], str), orient="row"
    )
    swapped = pl.col("swap_token").is_not_null().alias("swapped")
    places = rows.select(*found.drop("row").columns, "sequence", "position", "split", swapped)
    return (places if places["swapped"].any() else places.drop("swapped")).hstack(text)
