"""Ask what another model changed, beside random changes to the weights that are as large."""

import logging
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np
import polars as pl

from analysis.comparison.options import DiffOptions
from analysis.experiment.declaration import Experiment
from analysis.interventions.finding import defines_of
from analysis.interventions.options import warn_of_few_randoms
from analysis.signals.finding import described, find_signals, spec_of
from analysis.signals.mean_vectors import FoldSums
from analysis.signals.own_vectors import take_name
from analysis.signals.promoted import promoted_by
from analysis.tasks.task import VERSUS, Task, find_task
from ingest.activations.options import SequenceOptions
from ingest.activations.sequences import list_sequences
from ingest.text.second_model import differences_in_shape, shared_tokens
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.files import summed_arrays
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

log = logging.getLogger("residb")

DIFF = Kind(
    "diff",
    options=DiffOptions,
    unsaved=(SequenceOptions,),
    latest_by=(VERSUS,),
    meanings=itemgetter("signals"),
    overlapping=False,
)
LENSED_SHARE, LEAST_LENSED, PROMOTED = 0.1, 64, 10
"""The lens adds this share to the rows that are unembedded, but has at least so many."""
Sums = dict[str, np.ndarray]


def diff(store: Folder, options: DiffOptions) -> Run:
    task = find_task(store, options)
    if not task.has_prompts:
        raise UserError("Whole sentences have no prompt to compare on. Ingest them as plain text.")
    config, versus = task.model_config, task.versus
    assert versus is not None
    signals = find_signals(store, task.corpus, config, ["kl"])
    depths, randoms = [*range(config.checkpoint.n_layers + 1)], options.randoms
    if unlike := differences_in_shape(config.checkpoint, versus.checkpoint):
        depths, randoms = [], 0
        log.warning(
            "The models differ in shape (%s), so only their predictions are compared, with no "
            "control.",
            ", ".join(unlike),
        )
    warn_of_few_randoms(randoms)
    tokens = int(task.rows["prompt"].list.len().sum())

    def build(work: Work) -> None:
        from analysis.comparison.passes import BUCKETS, Comparison
        from analysis.comparison.weights import weight_changes
        from ingest.model.weight_changes import distances

        share = max(LENSED_SHARE / max(1, len(depths)), LEAST_LENSED / tokens)
        shared = shared_tokens(config.checkpoint, versus.checkpoint)
        real = Comparison(config, shared, depths, share, options.seed)
        buckets = (pl.col("turn").rank("dense") - 1) % BUCKETS
        shards = replace(task, rows=task.rows.with_columns(bucket=buckets)).shards()

        def total(stage: str, job: Callable[[Shard, pl.DataFrame], str]) -> Sums:
            return summed_arrays(work.scratch / name for name in work.map(stage, job, shards))

        totals = [total("diff", real)]
        if depths:
            work.once(
                "weights",
                lambda s: s.table("diff_weights", weight_changes(config.load(), versus.load())),
            )
            sizes = work.once(
                "sizes", lambda _: distances(config.load().bridge, versus.load().bridge)
            )
        for draw in range(randoms):
            seed = int(np.random.default_rng([options.seed, draw]).integers(2**31))
            changed = replace(config, random_seed=seed, changes=tuple(map(tuple, sizes)))
            control = replace(real, config=config.paired_with(changed)[0], draw=draw)
            totals.append(total(f"control-{draw}", control))

        def write(shard: Shard) -> None:
            _write_shifts(shard, totals)
            if depths:
                _write_depths(shard, task, depths, totals)
            shard.table("traced_signals", described(config, signals))
            shard.table(
                "read_sequences", list_sequences(task.corpus).join(task.rows, "sequence", "semi")
            )
            task.write_clusters(shard)
            task.write_as_training(shard)

        work.once("tables", write)
        work.facts |= {"tokens": tokens} | config.checkpoint.facts

    passes = 2 * (1 + randoms) * tokens
    cost = config.cost(passes, config.checkpoint.n_layers, passes, size=5 * tokens)
    settled = task.spec | spec_of(config, signals) | {"name": "diff", "depths": depths}
    spec = DIFF.spec(options, **settled, seed=options.seed, randoms=randoms)
    run = ensure(store, DIFF, spec, {"corpus": task.corpus}, build, defines_of(task, []), cost)
    take_name(store, run)
    return run


def _labels(number: int) -> dict[str, pl.Expr]:
    """Name the other model, which is number 0, or one of its controls."""
    return {"control": pl.lit("random" if number else "none"), "draw": pl.lit(max(0, number - 1))}


def _write_shifts(shard: Shard, totals: list[Sums]) -> None:
    """Store each token's shift, and for each model the sums behind that of its most risen token."""
    positions = totals[0]["in_buckets"].sum()
    real, *controls = (total["shifts"].sum(0) / positions for total in totals)
    order = np.argsort(-real, kind="stable")
    rows = pl.DataFrame(
        {"token": order, "shift": real[order], "risen": totals[0]["risen"][order] / positions}
    )
    as_ranked = np.sort(controls)[:, ::-1].mean(0) if controls else None
    shard.table("token_shifts", rows.with_columns(random_shift=as_ranked).with_row_index("rank", 1))
    peaks = [
        pl.DataFrame(
            {"total": total["shifts"][:, shifts.argmax()], "positions": total["in_buckets"]}
        )
        .with_row_index("bucket")
        .with_columns(**_labels(number))
        for number, (total, shifts) in enumerate(zip(totals, [real, *controls], strict=True))
    ]
    shard.table("shift_peaks", pl.concat(peaks))


def _write_depths(shard: Shard, task: Task, depths: list[int], totals: list[Sums]) -> None:
    """Store the mean differences with the tokens that they promote, and each depth's figures."""
    if not totals[0]["in_folds"].any():
        raise UserError("No text has a token past its first. Compare the models on longer ones.")
    sums = FoldSums(totals[0]["differences"][None], totals[0]["in_folds"][None])
    sums.write(shard, "diff", depths, task.rows)
    rows = [
        pl.DataFrame(
            {
                "depth": depths,
                "kl": total["lens"] / total["lensed"] if total["lensed"] else None,
                "distance": total["distances"] / total["in_folds"].sum(),
            }
        ).with_columns(lensed=int(total["lensed"]), **_labels(number))
        for number, total in enumerate(totals)
    ]
    shard.table("diff_depths", pl.concat(rows))
    model, vocabulary = task.model_config.load(), Vocabulary(task.corpus.spec["model"])
    promoted = [
        promoted_by(
            model, vocabulary, model.put(vector), min(PROMOTED, vocabulary.size)
        ).with_columns(depth=depth)
        for depth, vector in zip(depths, sums.vectors(), strict=True)
        if vector.any()
    ]
    if promoted:
        shard.table("diff_promotions", pl.concat(promoted))


DIFF_EXPERIMENT = Experiment(
    "diff",
    """Ask what another model, such as a fine-tune, has changed on any corpus.

    It prints the mean KL divergence on each kind of text, beside that of this model with random
    changes to its weights that are as large. It also stores the signal kl, the views token_shifts,
    diff_depths and diff_weights, and the mean difference at each depth as vector:diff.

    Example: `residb diff HuggingFaceTB/SmolLM2-135M-Instruct`""",
    DiffOptions,
    diff,
    charts=("diff_subsets", "diff_depths", "token_shifts", "diff_weights"),
)
