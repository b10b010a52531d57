"""How much worse does the model predict text once a feature is erased (thesis 4.5)?"""

from functools import partial

import numpy as np
import polars as pl

from analysis.directions.erasers import load_eraser
from analysis.experiment.declaration import Experiment
from analysis.samples.sets import natural_rows, presence
from analysis.usage.erasure import Erasures, fit_erasers
from analysis.usage.options import EraserOptions, LossOptions
from analysis.usage.preparation import feature_rng, list_features
from ingest.activations.passages import passages_of
from ingest.model.corrections import LOG_PROBABILITIES, ROUNDING
from ingest.text.corpus import read_sequences
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

SHARD_POSITIONS = 1200

LOSS = Kind(
    "loss",
    (LOG_PROBABILITIES, ROUNDING),
    options=LossOptions,
    unsaved=(EraserOptions, "depths", "tokens"),
    latest_by=(),
)


def loss(store: Folder, options: LossOptions) -> Run:
    erasures = fit_erasers(store.for_support(), options, options.depths or [options.depth])
    natural = erasures.natural_sample(store, options.tokens, options.seed)
    inputs = {site.name: run for site, run in erasures.runs.items()} | {"natural": natural}

    def build(work: Work) -> None:
        rows = natural_rows(natural, "test")
        first_row = pl.col("row").min().over("sequence") - pl.col("row").min()
        parts = rows.with_columns(part=first_row // SHARD_POSITIONS).partition_by("part")
        work.map("loss", partial(_measure, erasures, natural, options.seed), parts)
        sites = pl.DataFrame([{"site": site.name, "depth": site.depth} for site in erasures.runs])
        list_features(work, "loss", erasures.features.join(sites, how="cross"), {})

    start, stop = natural.facts["natural"]["test"]
    tokens = (stop - start) * len(erasures.runs) * (1 + 2 * len(erasures.usable))
    above = erasures.model_config.checkpoint.n_layers - np.mean(
        [site.depth for site in erasures.runs]
    )
    cost = erasures.model_config.cost(tokens, float(above), tokens)
    return ensure(store, LOSS, LOSS.spec(options), inputs, build, cost=cost)


def _measure(erasures: Erasures, natural: Run, seed: int, shard: Shard, rows: pl.DataFrame) -> None:
    """Sum the change in loss over some sequences, for every feature, depth and edit."""
    import torch

    from analysis.methods.erasers import in_float32, random_edit
    from ingest.model.engine import readouts
    from ingest.model.engine.edits import transform

    model, features = erasures.model_config.load(), erasures.usable
    present = presence(natural, features, rows)
    sequences = read_sequences(erasures.corpus, rows["sequence"].unique())
    shifted = {number: np.append(tokens[1:], -1) for number, tokens in sequences.items()}
    following = np.array([shifted[s][p] for s, p in rows.select("sequence", "position").rows()])
    predicts = following >= 0  # nothing follows a sequence's last position
    rows, present, following = rows.filter(predicts), present[:, predicts], following[predicts]
    if rows.is_empty():
        return

    results, passages = [], passages_of(erasures.corpus, rows)
    for site, run in erasures.runs.items():
        names, conditions = [], []
        for number, feature in enumerate(features):
            eraser = load_eraser(run, feature["feature"])
            noise = feature_rng(seed, feature["feature"]).standard_normal(len(eraser.proj_left))
            for edit, change in (
                ("erased", eraser),
                ("random", random_edit(eraser, torch.tensor(noise))),
            ):
                names.append((number, edit))
                conditions.append([transform(site, in_float32(change, model.device))])
        (losses,) = model.collect(passages, [[], *conditions], [readouts.loss(model, following)])
        base, *edited = losses.double().numpy()
        for (number, edit), after in zip(names, edited, strict=True):
            each = rows.select("document", "sequence").with_columns(
                own=present[number], base=base, change=after - base
            )
            sums = each.group_by("document", "sequence", "own").agg(
                pl.sum("base", "change"), positions=pl.len()
            )
            labels = {"feature": features[number]["feature"], "site": site.name, "edit": edit}
            results.append(
                sums.with_columns(**{key: pl.lit(value) for key, value in labels.items()})
            )
    shard.table("loss_changes", pl.concat(results))


LOSS_EXPERIMENT = Experiment(
    "usage loss",
    """Erase a feature everywhere. How much worse does the model predict test text?

    The change is paired on the same sequences, split into the feature's own positions and
    the rest, and set beside that of a random edit of the same size.

    Example: `residb usage loss --top 30 --depths 1,2,3`""",
    LossOptions,
    loss,
    charts=("loss", "loss_depth"),
    small={"top": 4, "positives": 300, "tokens": 5000},
)
