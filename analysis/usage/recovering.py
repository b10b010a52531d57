"""The work of a recovery run: retrain and score probes at each later site, under each condition."""

import numpy as np
import polars as pl
import torch

from analysis.accessibility.sets import probing_sets
from analysis.methods.erasers import in_float32
from analysis.methods.probes import Probe, fit_probe
from analysis.usage.erasing import load_eraser
from analysis.usage.erasure import Erasures, divide
from analysis.usage.options import RecoveryOptions
from analysis.usage.passes import natural_rows, numbered_rows, presence, sweep_batches, sweep_rows
from ingest.checkpoint import Site
from ingest.interventions import Edit, erase, mean_ablate
from ingest.model import Model
from store.run import Run
from store.work import Shard

MLP_SITES = ("ln2.hook_normalized", "mlp.hook_pre", "mlp.hook_post", "hook_mlp_out")

Key = tuple[str, str, Site]
"""A feature, a condition and the site that is read."""


def recover(
    erasures: Erasures,
    natural: Run,
    last: int,
    options: RecoveryOptions,
    shard: Shard,
    features: list[dict],
) -> None:
    model, corpus = erasures.subject.load(), erasures.corpus
    ((site, erasers),) = erasures.runs.items()
    inside = [f"blocks.{site.depth}.{name}" for name in MLP_SITES]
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


def _ablations(model: Model, corpus: Run, natural: Run, blocks: range) -> list[Edit]:
    """Replace each block's attention output by its mean in ordinary training text."""
    sites = [f"blocks.{block}.hook_attn_out" for block in blocks]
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
