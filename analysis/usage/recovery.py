"""Erase a feature at one depth. Can it be read out again further on (thesis 4.3)?"""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.directions.erasers import load_eraser
from analysis.experiment.declaration import Experiment
from analysis.samples.options import WINDOW
from analysis.samples.sets import natural_rows, numbered_rows, presence, probing_sets
from analysis.usage.erasure import Erasures, divide, fit_erasers
from analysis.usage.options import EraserOptions, RecoveryOptions
from analysis.usage.preparation import list_features
from ingest.activations.passages import passages_of
from ingest.model.sites import Part, Site
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from torch import Tensor

    from analysis.methods.probes import Probe
    from ingest.model.engine.edits import Edit
    from ingest.model.engine.readouts import Reading, Readout
    from ingest.model.language_model import Model

GROUP = 25
"""Features that share one pass over the natural sample."""

Key = tuple[str, str, Site]
"""A feature, a condition and the site that is read."""


RECOVERY = Kind(
    "recovery",
    options=RecoveryOptions,
    unsaved=(EraserOptions, "depth", "tokens", "later"),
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

    spec = RECOVERY.spec(options, site=site.name, last=last)
    inputs = {"erasers": erasers, "natural": natural}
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
    from analysis.methods.erasers import in_float32
    from analysis.methods.logistic_lanes import fit_probes
    from ingest.model.engine.edits import transform
    from ingest.model.engine.readouts import activation

    model, corpus = erasures.model_config.load(), erasures.corpus
    ((site, erasers),) = erasures.runs.items()
    inside = _mlp_sites(model, site.depth)
    sites = [model.checkpoint.site(where) for where in (*range(site.depth, last + 1), *inside)]
    ablations = _ablations(model, corpus, natural, range(site.depth, last))

    probes: dict[Key, Probe] = {}
    edits: dict[tuple[str, str], list[Edit]] = {}
    results = []
    for feature in features:
        name = feature["feature"]
        erased = transform(
            site, in_float32(load_eraser(erasers, name), model.device), is_pointwise=True
        )
        conditions = {
            "intact": [],
            "erased": [erased],
            "erased, attention ablated": [erased, *ablations],
        }
        edits |= {(name, condition): listed for condition, listed in conditions.items() if listed}
        sets = probing_sets(erasures.sample, [feature["slot"]])[0]
        retraining, test = divide(sets["train"], options)[1], sets["test"]
        rows = numbered_rows(erasures.sample, np.concatenate([retraining.rows, test.rows]))
        at_sites = model.collect(
            passages_of(corpus, rows), list(conditions.values()), [*map(activation, sites)]
        )
        seen = np.arange(len(retraining.rows))
        tasks = [(seen + n * len(rows), retraining.labels) for n in range(len(conditions))]
        for read, x in zip(sites, at_sites, strict=True):
            fitted = fit_probes(x.flatten(0, 1).numpy(), tasks, model.device)
            for condition, probe, vectors in zip(conditions, fitted, x.numpy(), strict=True):
                probes[key := (name, condition, read)] = probe
                results.append(
                    _counts(key, "probing", probe(vectors[len(seen) :]) > 0, test.labels)
                )

    # The intact model is the same for all features, so it runs once for the group.
    rows = natural_rows(natural, "test")
    names = [feature["feature"] for feature in features]
    conditions_run = ["intact", *(condition for _, condition in edits)]
    readouts = [_firing(probes, names, conditions_run, read) for read in sites]
    at_sites = model.collect(passages_of(corpus, rows), [[], *edits.values()], readouts)
    numbers = {pair: 1 + number for number, pair in enumerate(edits)}
    fired = {
        key: at_sites[sites.index(key[2])][numbers.get(key[:2], 0), :, names.index(key[0])].numpy()
        for key in probes
    }
    present = presence(natural, features, rows)
    truth = {feature["feature"]: line for feature, line in zip(features, present, strict=True)}
    results += [_counts(key, "natural", fired[key], truth[key[0]]) for key in probes]
    shard.table("recoveries", pl.DataFrame(results))


def _firing(
    probes: dict[Key, "Probe"], features: list[str], conditions: list[str], site: Site
) -> "Readout":
    """[row, feature]: whether each feature's probe for a pass's kind of condition fires."""
    import torch

    from ingest.model.engine.readouts import Readout

    by_kind = {kind: [probes[name, kind, site] for name in features] for kind in set(conditions)}
    weights = {kind: np.stack([p.w for p in listed], axis=1) for kind, listed in by_kind.items()}
    biases = {kind: np.array([p.b for p in listed], np.float32) for kind, listed in by_kind.items()}

    def reduce(reading: "Reading") -> "Tensor":
        sent, kinds = reading.cells.constant, [conditions[n] for n in reading.conditions]
        pairs = zip(reading.at(site), kinds, strict=True)
        return torch.stack([x @ sent(weights[kind]) + sent(biases[kind]) > 0 for x, kind in pairs])

    return Readout([site], reduce)


def _mlp_sites(model: "Model", block: int) -> list[str]:
    """Those that the model has: an MLP beside the attention may lack a norm of its own."""
    found: list[str] = []
    for name in model.family.mlp_sites:
        with suppress(UserError):
            found += model.site_widths([f"blocks.{block}.{name}"])
    return found


def _ablations(model: "Model", corpus: Run, natural: Run, blocks: range) -> list["Edit"]:
    """Replace each block's attention output by its mean in ordinary training text."""
    from ingest.model.engine.edits import set_to
    from ingest.model.engine.readouts import activation

    sites = [Site(block, Part.ATTENTION) for block in blocks]
    passages = passages_of(corpus, natural_rows(natural, "train"))
    outputs = model.collect(passages, [[]], [*map(activation, sites)])
    return [set_to(site, x[0].mean(dim=0)) for site, x in zip(sites, outputs, strict=True)]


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
