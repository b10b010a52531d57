"""Store the activations of positions that a query chooses, with no probe."""

import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.signals.options import CaptureOptions
from ingest.activations.capture import capture
from ingest.activations.positions import ALL, find_positions, tokens_at, without_lacking
from ingest.activations.sequences import (
    at_most,
    digest_of,
    every_position,
    in_shards,
    list_sequences,
    require_inside,
    whole_numbers,
)
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

ROWS = Kind("rows", only_names_rows=True)


def capture_positions(store: Folder, options: CaptureOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    model_config.check(sites := model_config.checkpoint.sites(options.depths, options.sites))
    rows = _chosen_rows(store, corpus, options)
    return capture(store, corpus, rows, model_config, sites, options.storage)


def _chosen_rows(store: Folder, corpus: Run, options: CaptureOptions) -> Run:
    sequences, asked = list_sequences(corpus, options.split), None
    if options.sql:
        asked = whole_numbers(store, corpus, options.sql, ["sequence", "position"])
        require_inside(corpus, asked)
    elif options.at and (at := find_positions(store, corpus, options.at)) != ALL:
        sequences, asked = without_lacking(sequences, at), tokens_at(corpus, at)
    if asked is not None:
        sequences = sequences.filter(pl.col("sequence").is_in(asked["sequence"].implode()))
    sequences = at_most(sequences, options.tokens, options.seed)
    if sequences.is_empty():
        raise UserError(f"The query names no position of --split {options.split}. Loosen either.")

    def build(work: Work) -> None:
        counted = sequences.with_columns(rows="length")
        if asked is not None:
            counts = asked.group_by("sequence").len("rows").cast(pl.Int64)
            counted = sequences.join(counts, "sequence", maintain_order="left")
        counted = counted.with_columns(first=pl.col("rows").cum_sum() - pl.col("rows"))
        work.map("rows", write, in_shards(counted), distributed=False)
        work.facts["rows"] = int(counted["rows"].sum())

    def write(shard: Shard, part: pl.DataFrame) -> None:
        rows = every_position(corpus, part)
        if asked is not None:
            start, stop = asked["sequence"].search_sorted(
                part["sequence"].to_numpy()[[0, -1]] + [0, 1]
            )
            in_shard = asked[start:stop]
            rows = rows.join(in_shard, in_shard.columns, "semi", maintain_order="left")
        rows = rows.with_row_index("row", part["first"][0])
        whole = {"start": 0, "swap_position": None, "swap_token": None}
        shard.table("rows", rows.with_columns(**whole, in_sample=False, a="previous", b="token"))

    positions = None if asked is None else json_digest(asked.write_csv())
    spec = {"sequences": digest_of(sequences), "positions": positions}
    return ensure(store, ROWS, spec, {"corpus": corpus}, build)


CAPTURE_EXPERIMENT = Experiment(
    "capture",
    """Store the activations of chosen positions, for the view `activations`, search and export.

    Example: `residb capture --depths 2,3 --sql "FROM positions WHERE text = ' bank'"`""",
    CaptureOptions,
    capture_positions,
)
