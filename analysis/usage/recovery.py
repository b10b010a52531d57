"""Erase a feature at one depth. Can it be read out again further on (thesis 4.3)?"""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.accessibility.options import WINDOW
from analysis.accessibility.sets import probing_sets
from analysis.experiment.declaration import Experiment
from analysis.usage.erasure import Erasures, divide, fit_erasers, load_eraser
from analysis.usage.options import EraserOptions, RecoveryOptions
from analysis.usage.preparation import list_features
from ingest.model.sites import Site, attention_output_of
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from ingest.model.interventions import Edit
    from ingest.model.language_model import Model

GROUP = 25
"""Features that share one pass over the natural sample."""

Key = tuple[str, str, Site]
"""A feature, a condition and the site that is read."""


RECOVERY = Kind(
    "recovery",
    options=RecoveryOptions,
    unsaved=(EraserOptions, "tokens", "later"),
    latest_by=("site",),
)


def recovery(store: Folder, options: RecoveryOptions) -> Run:
    layers = find_corpus_and_model(store, options)[1].checkpoint.n_layers
    if options.depth >= layers:
        raise UserError(f"No block follows depth {options.depth}. Choose from 0 to {layers - 1}.")
    erasures = fit_erasers(store.for_support(), options, [options.depth])
    ((site, erasers),) = erasures.runs.items()
    natural = erasures.natural_sample(store, options.tokens, options.seed)
    last = min(layers, site.depth + (options.later or layers))

    def build(work: Work) -> None:
        usable = erasures.usable
        groups = [usable[start : start + GROUP] for start in range(0, len(usable), GROUP)]
        work.map("recovery", partial(recover, erasures, natural, last, options), groups)
        list_features(work, "recovery", erasures.features, {"site": site.name, "depth": site.depth})

    spec, inputs = (
        RECOVERY.spec(options, site=site.name, last=last),
        {"erasers": erasers, "natural": natural},
    )
    start, stop = natural.facts["natural"]["test"]
    windows = (WINDOW if options.context == "window" else 300) * (options.retrain_rows + 500)
    tokens = len(erasures.usable) * (stop - start + windows)
    cost = erasures.model_config.cost(tokens, site.depth / 2 + 2 * (last - site.depth))
    return ensure(store, RECOVERY, spec, inputs, build, cost=cost)


def recover(
    erasures: Erasures,
    natural: Run,
    last: int,
    options: RecoveryOptions,
    shard: Shard,
    features: list[dict],
) -> None:
    import torch

    from analysis.methods.erasers import in_float32
    from analysis.methods.probes import Probe, fit_probe
    from analysis.usage.passes import (
        natural_rows,
        numbered_rows,
        presence,
        sweep_batches,
        sweep_rows,
    )
    from ingest.model.interventions import Edit, erase

    model, corpus = erasures.model_config.load(), erasures.corpus
    ((site, erasers),) = erasures.runs.items()
    inside = _mlp_sites(model, site.depth)
    sites = [model.checkpoint.site(where) for where in (*range(site.depth, last + 1), *inside)]
    names = [read.name for read in sites]
    ablations = _ablations(model, corpus, natural, range(site.depth, last))

    probes: dict[Key, Probe] = {}
    edits: dict[tuple[str, str], list[Edit]] = {}
    results = []
    for feature in features:
        name = feature["feature"]
        erased = erase(site.name, in_float32(load_eraser(erasers, name), model.device))
        conditions = {
            "intact": [],
            "erased": [erased],
            "erased, attention ablated": [erased, *ablations],
        }
        edits |= {(name, condition): own for condition, own in conditions.items() if own}
        sets = probing_sets(erasures.sample, [feature["slot"]])[0]
        retraining, test = divide(sets["train"], options)[1], sets["test"]
        rows = numbered_rows(erasures.sample, np.concatenate([retraining.rows, test.rows]))
        swept = sweep_rows(model, corpus, rows, list(conditions.values()), names)
        for condition, found in zip(conditions, swept, strict=True):
            for read in sites:
                seen, unseen = np.split(found[read.name].cpu().numpy(), [len(retraining.rows)])
                probe = probes[name, condition, read] = fit_probe(seen, retraining.labels)
                results.append(
                    _counts((name, condition, read), "probing", probe(unseen) > 0, test.labels)
                )

    # The intact model is the same for all features, so it runs once for the group.
    rows = natural_rows(natural, "test")
    fired = {key: np.zeros(len(rows), dtype=bool) for key in probes}
    readers = [[key for key in probes if key[1] == "intact"]]
    readers += [[key for key in probes if key[:2] == pair] for pair in edits]
    for index, number, found in sweep_batches(model, corpus, rows, [[], *edits.values()], names):
        for key in readers[number]:
            x, probe = found[key[2].name], probes[key]
            fired[key][index] = (x @ torch.tensor(probe.w).to(x) + probe.b > 0).cpu().numpy()
    present = presence(natural, features, rows)
    truth = {feature["feature"]: line for feature, line in zip(features, present, strict=True)}
    results += [_counts(key, "natural", fired[key], truth[key[0]]) for key in probes]
    shard.table("recoveries", pl.DataFrame(results))


def _mlp_sites(model: "Model", block: int) -> list[str]:
    """Those that the model has: an MLP beside the attention may lack a norm of its own."""
    found: list[str] = []
    for name in model.family.mlp_sites:
        with suppress(UserError):
            found += model.site_widths([f"blocks.{block}.{name}"])
    return found


def _ablations(model: "Model", corpus: Run, natural: Run, blocks: range) -> list["Edit"]:
    """Replace each block's attention output by its mean in ordinary training text."""
    from analysis.usage.passes import natural_rows, sweep_rows
    from ingest.model.interventions import mean_ablate

    sites = [attention_output_of(block) for block in blocks]
    (found,) = sweep_rows(model, corpus, natural_rows(natural, "train"), [[]], sites)
    return [mean_ablate(site, found[site].mean(dim=0)) for site in sites]


def _counts(key: Key, eval_set: str, fired: np.ndarray, present: np.ndarray) -> dict:
    return {
        "feature": key[0],
        "condition": key[1],
        "read_site": key[2].name,
        "read_depth": key[2].depth,
        "eval_set": eval_set,
        "positives": int(present.sum()),
        "true_positives": int((fired & present).sum()),
        "false_positives": int((fired & ~present).sum()),
    }


RECOVERY_EXPERIMENT = Experiment(
    "usage recovery",
    """Erase a feature at one depth. Do later blocks make it readable again?

    Probes are retrained at each later depth and inside the next MLP: with no erasure, with
    erasure, and with attention also replaced by its mean, so that no position sees another.

    Example: `residb usage recovery --top 632 --spread 50 --depth 3`""",
    RecoveryOptions,
    recovery,
    charts=("recovery", "recovery_rank", "recovery_mlp"),
    small={"top": 4, "positives": 300, "tokens": 15000, "later": 2},
)
