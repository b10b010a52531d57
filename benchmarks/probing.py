"""1,500 probes at three depths against the thesis's recipe; then fitting alone."""

import warnings

import numpy as np
import polars as pl
import torch
from common import has_bfloat16, ingested, report, require, sized, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from threadpoolctl import threadpool_limits

from analysis.methods.logistic_lanes import fit_probes
from analysis.samples.options import WINDOW
from analysis.samples.sets import numbered_rows, probed_features, probing_sets
from analysis.samples.sources import Captured
from ingest.model.device import HOST
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model, read_sequences
from residb.api import Store
from store.run import Run

TOP, DEPTHS, BATCH = sized(1500, 4), (1, 2, 3), 128
RECIPES, FITS = sized((5, 40), (2, 2))
"""The bigrams, evenly spaced in rank, on which the recipe and the fits are timed."""


def spaced(sample: Run, count: int) -> pl.DataFrame:
    features = probed_features(sample)
    return features[((np.arange(count) + 0.5) * len(features) / count).astype(int)]


def compare_recipes(store: Store, sample: Run, ours: float, target: float) -> None:
    """The recipe's time grows with its rows. Its natural-frequency scoring is not counted."""
    corpus, model_config = find_corpus_and_model(store.folder, ModelOptions(device="cpu"))
    bridge, chosen = model_config.load().bridge, spaced(sample, RECIPES)
    sites = [f"blocks.{depth - 1}.hook_resid_post" for depth in DEPTHS]

    def windows(numbers: np.ndarray) -> torch.Tensor:
        rows = numbered_rows(sample, numbers).select("sequence", "position")
        texts = read_sequences(corpus, rows["sequence"].unique())
        lines = [np.pad(texts[s], (WINDOW, 0))[p + 1 : p + 1 + WINDOW] for s, p in rows.rows()]
        return torch.tensor(np.array(lines)).long()

    @torch.no_grad()
    def read(tokens: torch.Tensor) -> np.ndarray:
        settings = {"names_filter": sites, "stop_at_layer": max(DEPTHS)}
        caches = (bridge.run_with_cache(part, **settings)[1] for part in tokens.split(BATCH))
        return np.hstack([np.stack([cache[site][:, -1] for site in sites]) for cache in caches])

    def recipe(sets: dict, tokens: dict) -> list[float]:
        x = {split: read(lines) for split, lines in tokens.items()}
        with threadpool_limits(1):
            fits = [LogisticRegression().fit(rows, sets["train"].labels) for rows in x["train"]]
        pairs = zip(fits, x["test"], strict=True)
        return [f1_score(sets["test"].labels, fit.predict(rows)) for fit, rows in pairs]

    seconds, rows, scores = 0.0, 0, []
    for sets in probing_sets(sample, chosen["slot"].to_list()):
        tokens = {split: windows(own.rows) for split, own in sets.items()}
        f1, spent = timed(lambda sets=sets, tokens=tokens: recipe(sets, tokens))
        seconds, rows, scores = seconds + spent, rows + sum(map(len, tokens.values())), scores + f1
    own = store.sql("FROM probe_scores WHERE eval_set = 'probing'").join(chosen, on="feature")
    theirs, mine = np.mean(scores), own["f1"].to_numpy().mean()
    require(abs(theirs - mine) < 0.05, f"mean F1 is {mine:.3f} against {theirs:.3f}.")
    total = sample.scan("probing_rows").select(pl.len()).collect().item()
    note = f"from {rows:,} of {total:,} windows, with a mean F1 of {mine:.3f} against {theirs:.3f}"
    report("probing", ours, seconds * total / rows, target, note)


def compare_fits(sample: Run, source: Captured) -> None:
    sets = probing_sets(sample, spaced(sample, FITS)["slot"].to_list())
    data = [(source.take(own["train"].rows), own["train"].labels) for own in sets]
    loops = []
    for threads in (None, 1):  # its libraries' threads can get in each other's way
        with threadpool_limits(threads):
            loops.append(timed(lambda: [LogisticRegression().fit(x, y) for x, y in data]))
    plain, baseline = min(loops, key=lambda loop: loop[1])
    joined, ends = np.concatenate([x for x, _ in data]), np.cumsum([len(y) for _, y in data])
    tasks = [(np.arange(end - len(y), end), y) for end, (_, y) in zip(ends, data, strict=True)]
    probes, ours = timed(lambda: fit_probes(joined, tasks, HOST))
    losses = [
        log_loss(y, fit.predict_proba(x), normalize=False) + np.square(fit.coef_).sum() / 2
        for fit, (x, y) in zip(plain, data, strict=True)
    ]
    ratios = np.array([probe.loss for probe in probes]) / losses
    require(ratios.max() < 1.001, f"a loss is {ratios.max():.3f} of the baseline's.")
    steps = np.mean([probe.iterations for probe in probes]), np.mean([f.n_iter_ for f in plain])
    note = f"{FITS} probes, at {ratios.min():.3f} to {ratios.max():.3f} of its loss"
    note += ", in {:.0f} iterations against {:.0f}".format(*steps)
    report("fitting", ours, baseline, 3, note)


def main(store: Store) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    targets = {"bfloat16": 45} if has_bfloat16() else {}
    for dtype, target in (targets | {"float32": 32}).items():
        _, ours = timed(lambda d=dtype: store.probe(top=TOP, depths=DEPTHS, device="cpu", dtype=d))
        ours += store.folder.current("ingest")[0].facts["seconds"]
        run = store.folder.current("probe")[-2]
        sample, capture = (store.folder.get(run.inputs[role]) for role in ("sample", "capture"))
        tokens, passing = capture.facts["tokens"], capture.facts["seconds"]
        print(f"In {dtype}, with {passing:.0f} s for {tokens:,} tokens through the model:")
        compare_recipes(store, sample, ours, target)
    compare_fits(sample, Captured(capture, run.spec["site"]))


if __name__ == "__main__":
    with ingested() as store:
        main(store)
