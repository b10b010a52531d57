"""Choose, in SQL, each feature's probing set and the natural samples that all features share."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from analysis.methods.neighbours import nearest_rows
from analysis.samples.options import WINDOW, SampleOptions
from ingest.activations.embeddings import embedding_matrix
from ingest.features.selection import Selection
from ingest.text.splits import SPLITS
from store.database import Database, with_memory_limit
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

MEGABYTES = 300

SAMPLE = Kind("sample", options=SampleOptions, row_keys=("features",))


@dataclass(frozen=True)
class Swaps:
    """Half-adversarial negatives: a share `theta` get one of a token's `k` nearest."""

    embeddings: Run
    k: int
    theta: float


def sample(
    store: Folder,
    selection: Selection,
    options: SampleOptions,
    context: str,
    swaps: Swaps | None = None,
) -> Run:
    spec = SAMPLE.spec(options, features=selection.names, context=context)
    inputs = dict(selection.inputs)
    if swaps:
        spec |= {"k": swaps.k, "theta": swaps.theta}
        inputs["embeddings"] = swaps.embeddings
    positives = [options.positives, options.heldout, options.heldout]
    tokens = [options.pool_tokens, options.validation_tokens, options.test_tokens]
    plan = _Plan(positives, tokens, options.min_train, options.seed, context, swaps)
    return ensure(store, SAMPLE, spec, inputs, partial(_build, store, inputs, selection, plan))


def natural_sample(
    store: Folder, selection: Selection, tokens: int, seed: int, with_first: bool = False
) -> Run:
    """Whole sequences of each split with their labels, and no probing sets.

    They start at position 1. `with_first` adds position 0 of the same sequences.
    """
    plan = _Plan([0] * 3, [tokens] * 3, 0, seed, "document", None, int(not with_first))
    spec, inputs = {"features": selection.names, "tokens": tokens, "seed": seed}, selection.inputs
    spec |= {"with_first": True} if with_first else {}
    run = ensure(store, SAMPLE, spec, inputs, partial(_build, store, inputs, selection, plan))
    if empty := [split for split, (start, stop) in run.facts["natural"].items() if start == stop]:
        split = empty[0]
        raise UserError(f"The corpus is too small: it has no {split} document. Ingest more.")
    return run


@dataclass(frozen=True)
class _Plan:
    positives: list[int]
    tokens: list[int]
    """Like `positives`, for each split."""
    min_train: int
    seed: int
    context: str
    swaps: Swaps | None
    first_drawn: int = 1


def _build(
    store: Folder, inputs: dict[str, Run], selection: Selection, plan: _Plan, work: Work
) -> None:
    def choose(shard: Shard) -> dict[str, Any]:
        job = partial(_choose, selection, plan, shard)
        return with_memory_limit(store, list(inputs.values()), MEGABYTES, job)

    work.facts |= work.once("sample", choose)


def _choose(selection: Selection, plan: _Plan, shard: Shard, database: Database) -> dict[str, Any]:
    window, swaps = WINDOW if plan.context == "window" else None, plan.swaps
    quotas = pl.DataFrame({"split": SPLITS, "positives": plan.positives, "tokens": plan.tokens})
    quotas = quotas.with_columns(negatives=2 * pl.col("positives"))
    database.connection.register("quotas", quotas)
    database.connection.register("wanted", selection.features.with_row_index("slot"))
    database.set({"window": window, "first_position": (window or 2) - 1})
    database.set(
        {"boards": selection.boards, "only_boards": selection.boards and plan.min_train > 0}
    )

    database.materialize("draws", seed=plan.seed, first_drawn=plan.first_drawn)
    database.materialize("positives")
    database.query("bigram_candidates").create_view("bigram_candidates")
    _find_defined_negatives(database)
    database.materialize("chosen")
    features = database.materialize("feature_status", min_train=plan.min_train).pl()
    if features["reason"].is_not_null().all():
        raise UserError(
            f"The corpus is too small for these features: {features['text'][0]!r} has "
            f"{features['reason'][0]}. Ingest more text, or choose more frequent features."
        )

    database.connection.register("neighbours", _neighbours(database, swaps))
    database.materialize("passages", theta=swaps.theta if swaps else 0)
    rows = database.materialize("numbered_rows")
    shard.table("features", features)
    shard.table("rows", rows)
    for name in ("set_sizes", "probing_rows", "labels", "unscored_rows"):
        shard.table(name, database.query(name))

    sizes = dict(rows.aggregate("split, count(*)").fetchall())
    natural = dict(rows.filter("in_sample").aggregate("split, count(*)").fetchall())
    if not natural.get("test"):
        raise UserError(
            "The corpus is too small: none of its documents falls in the test split, which takes "
            "about one in ten. Ingest more documents."
        )
    # Rows are in the order of these splits, and each split starts with its natural sample.
    starts = np.cumsum([0] + [sizes.get(split, 0) for split in quotas["split"]]).tolist()
    spans = {s: [starts[i], starts[i] + natural.get(s, 0)] for i, s in enumerate(quotas["split"])}
    return {"rows": starts[-1], "training_rows": starts[1], "natural": spans}


def _find_defined_negatives(database: Database) -> None:
    """Fill `defined_candidates` from ever wider bands of the draw, until each role has enough."""
    database.materialize("pool")
    database.materialize("defined_pairs")
    database.connection.execute(
        "CREATE TABLE defined_candidates AS SELECT 0 AS slot, 'twin'::ENUM('twin', '2-negative', "
        "'1-negative', 'unrelated') AS role, split, sequence, position, draw FROM pool LIMIT 0"
    )
    start, stop = 0.0, 1.25
    while len(database.materialize("unfilled", band_from=start)):
        database.query("defined_candidates", band_to=stop).insert_into("defined_candidates")
        database.connection.execute("DROP TABLE unfilled")
        start, stop = stop, 3 * stop


def _neighbours(database: Database, swaps: Swaps | None) -> pl.DataFrame:
    """The nearest tokens of each token that a positive holds."""
    if swaps is None:
        return pl.DataFrame(schema={"token": pl.Int32, "neighbour": pl.Int32})
    tokens = database.sql("SELECT a FROM positives UNION SELECT b FROM positives").pl()["a"]
    nearest = nearest_rows(embedding_matrix(swaps.embeddings), tokens.to_numpy(), swaps.k)
    pairs = {"token": np.repeat(tokens, nearest.shape[1]), "neighbour": nearest.ravel()}
    return pl.DataFrame(pairs).cast(pl.Int32)
