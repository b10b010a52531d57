"""How much worse does the model predict text once a feature is erased (thesis 4.5)?"""

from functools import partial

import numpy as np
import polars as pl

from analysis.directions.erasers import load_eraser
from analysis.experiment.declaration import Experiment
from analysis.interventions.edits import Erasure
from analysis.interventions.measuring import Condition, effects_of
from analysis.interventions.metrics import TOKEN_LOSS
from analysis.samples.sets import natural_rows, presence
from analysis.tasks.documents import Tokens
from analysis.usage.erasure import Erasures, fit_erasers
from analysis.usage.options import EraserOptions, LossOptions, OneDepth
from analysis.usage.preparation import list_features
from ingest.model.corrections import LOG_PROBABILITIES, ROUNDING
from ingest.text.corpus import read_sequences
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import Shard, Work, ensure

SHARD_POSITIONS = 1200

LOSS = Kind(
    "loss",
    (LOG_PROBABILITIES, ROUNDING, Correction("one random edit stood for all in the interval")),
    options=LossOptions,
    unsaved=(EraserOptions, "depths", "tokens"),
    latest_by=(),
)


def loss(store: Folder, options: LossOptions) -> Run:
    erasures = fit_erasers(store.for_support(), options, options.depths or [OneDepth.depth])
    natural = erasures.natural_sample(store, options.tokens, options.seed)
    inputs = {site.name: run for site, run in erasures.runs.items()} | {"natural": natural}

    def build(work: Work) -> None:
        rows = natural_rows(natural, "test")
        first_row = pl.col("row").min().over("sequence") - pl.col("row").min()
        parts = rows.with_columns(part=first_row // SHARD_POSITIONS).partition_by("part")
        work.map("loss", partial(_measure, erasures, natural, options), parts)
        sites = pl.DataFrame([{"site": site.name, "depth": site.depth} for site in erasures.runs])
        list_features(work, "loss", erasures.features.join(sites, how="cross"), {})

    start, stop = natural.facts["natural"]["test"]
    tokens = (
        (stop - start) * len(erasures.runs) * (1 + (1 + options.randoms) * len(erasures.usable))
    )
    above = erasures.model_config.checkpoint.n_layers - np.mean(
        [site.depth for site in erasures.runs]
    )
    cost = erasures.model_config.cost(tokens, float(above), tokens)
    return ensure(store, LOSS, LOSS.spec(options), inputs, build, cost=cost)


def _measure(
    erasures: Erasures, natural: Run, options: LossOptions, shard: Shard, rows: pl.DataFrame
) -> None:
    """Sum the change in loss over some sequences, for every feature, depth and edit."""
    config, names = erasures.model_config, [feature["feature"] for feature in erasures.usable]
    present = presence(natural, erasures.usable, rows)
    sequences = read_sequences(erasures.corpus, rows["sequence"].unique())
    shifted = {number: np.append(tokens[1:], -1) for number, tokens in sequences.items()}
    following = np.array([shifted[s][p] for s, p in rows.select("sequence", "position").rows()])
    predicts = following >= 0  # nothing follows a sequence's last position
    rows, present = rows.with_columns(next=following).filter(predicts), present[:, predicts]
    if rows.is_empty():
        return

    tokens, results = Tokens.of(erasures.corpus, rows), []
    for site, run in erasures.runs.items():
        conditions = []
        for name in names:
            erased = Condition(name, (Erasure.of(name, site, load_eraser(run, name)),))
            conditions += erased.with_controls(options.randoms, options.seed, config)
        effects = effects_of(config, tokens, conditions, [TOKEN_LOSS], ["document", "sequence"])
        changes = effects.with_columns(
            loss=pl.col("value") - pl.col("change"),
            own=present.repeat(1 + options.randoms, axis=0).ravel(),
            edit=pl.col("control").replace("none", "erased"),
        )
        groups = changes.group_by(
            "document", "sequence", "own", "edit", "draw", feature="condition"
        )
        sums = groups.agg(pl.sum("change"), base=pl.sum("loss"), positions=pl.len())
        results.append(sums.with_columns(site=pl.lit(site.name)))
    shard.table("loss_changes", pl.concat(results))


LOSS_EXPERIMENT = Experiment(
    "usage loss",
    """Erase a feature everywhere. How much worse does the model predict test text?

    The change is paired on the same sequences, split into the feature's own positions and
    the rest, and set beside that of random edits of the same size.

    Example: `residb usage loss --top 30 --depths 1,2,3`""",
    LossOptions,
    loss,
    charts=("loss", "loss_depth"),
    small={"top": 4, "positives": 300, "tokens": 5000},
)
