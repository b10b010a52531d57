"""Remove a bigram's own code where it occurs, and measure the loss on the next token."""

from functools import partial

import numpy as np
import polars as pl

from analysis.directions.pair_codes.options import CodeOptions
from analysis.directions.pair_codes.runs import codes_for
from analysis.directions.stored import read_directions
from analysis.experiment.declaration import Experiment
from analysis.interventions.edits import Addition
from analysis.interventions.measuring import Condition, effects_of
from analysis.interventions.metrics import TOKEN_LOSS
from analysis.methods.geometry import random_directions
from analysis.methods.neighbours import unit
from analysis.samples.options import WINDOW
from analysis.tasks.documents import Tokens
from analysis.usage.options import PairRemovalOptions
from analysis.usage.preparation import feature_rng, list_features
from ingest.activations.positions import LAST
from ingest.model.config import ModelConfig
from ingest.model.corrections import ROUNDING
from ingest.model.engine.passages import Passages
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from store.database import connect
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

SHARD_WINDOWS = 1024

PAIR_REMOVAL = Kind(
    "pair_removal",
    (ROUNDING,),
    options=PairRemovalOptions,
    unsaved=(CodeOptions,),
    latest_by=("site",),
    overlapping=False,
)


def pair_removal(store: Folder, options: PairRemovalOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    require_splits(corpus, "test")
    codes = codes_for(store, options, options.depth)
    bigrams = codes.read("pair_codes").filter(pl.col("beside").is_null()).with_row_index("slot")
    spec = PAIR_REMOVAL.spec(options, site=codes.spec["site"])

    def build(work: Work) -> None:
        with connect(store, corpus) as database:
            database.connection.register("wanted", bigrams.select("slot", "feature", "a", "b"))
            length = min(WINDOW, model_config.checkpoint.context - model_config.bos)
            windows = database.query(
                "test_occurrences", most=options.windows, seed=options.seed, length=length
            ).pl()
        shards = windows.with_columns(
            shard=pl.col("slot") // max(1, SHARD_WINDOWS // options.windows)
        )
        job = partial(_remove, model_config, codes, options.seed)
        work.map("removal", job, shards.partition_by("shard"))
        absent = ~pl.col("slot").is_in(windows["slot"].implode())
        reason = pl.when(absent).then(pl.lit("no test occurrence with a next token"))
        list_features(work, "pairs", bigrams.with_columns(reason=reason), spec)

    count = len(bigrams) * options.windows
    cost = model_config.cost(count * (WINDOW + 3), model_config.checkpoint.n_layers, 4 * count)
    return ensure(store, PAIR_REMOVAL, spec, {"pairs": codes}, build, cost=cost)


def removed_vectors(codes: Run, windows: pl.DataFrame, seed: int) -> dict[str, np.ndarray]:
    """For each kind of edit, the vector [window, d_model] that it subtracts.

    Each window gets another random direction and another bigram, if possible with neither token
    in common. A lone bigram has no `other`.
    """
    listed, w = read_directions(codes)
    tokens, removed = listed.select("a", "b").to_numpy(), w[windows["slot"]]
    randoms, others = [], []
    for slot, feature, count in (
        windows.group_by("slot", "feature", maintain_order=True).len().rows()
    ):
        rng, shared = feature_rng(seed, feature), np.isin(tokens, tokens[slot]).any(1)
        apart = ~shared if not shared.all() else np.arange(len(w)) != slot
        randoms.append(random_directions(rng, count, w.shape[1]))
        others += [unit(w[rng.choice(np.flatnonzero(apart), count)])] if apart.any() else []
    norms, drawn = (
        np.linalg.norm(removed, axis=1, keepdims=True),
        {"random": randoms, "other": others},
    )
    return {"own": removed} | {
        edit: norms * np.concatenate(parts) for edit, parts in drawn.items() if parts
    }


def _remove(
    model_config: ModelConfig, codes: Run, seed: int, shard: Shard, windows: pl.DataFrame
) -> None:
    site, conditions = Site.of(codes.spec["site"]), []
    for edit, vectors in removed_vectors(codes, windows, seed).items():
        conditions.append(Condition(edit, (Addition(((site, vectors),), -1, at=LAST),)))
    tokens = Tokens(windows, Passages.of(windows["tokens"].to_list()), windows["next"].to_numpy())
    keys = ["feature", "document", "sequence", "position"]
    effects = effects_of(model_config, tokens, conditions, [TOKEN_LOSS], keys)
    loss = pl.col("value") - pl.col("change")
    shard.table("pair_removals", effects.with_columns(loss=loss, edit="condition"))


PAIR_REMOVAL_EXPERIMENT = Experiment(
    "usage pairs",
    """Subtract each bigram's own code where it occurs in test text. Does the next token suffer?

    A random vector and another bigram's code, both of the same norm, are subtracted beside it.

    Example: `residb usage pairs --top 300 --depth 2`""",
    PairRemovalOptions,
    pair_removal,
    charts=("pair_removal", "pair_correlations"),
)
