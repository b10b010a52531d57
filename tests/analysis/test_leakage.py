"""Changing the test documents changes every score, and nothing that is fitted."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import residb
from ingest.text.splits import split_of

BIGRAMS = "SELECT format('bigram:{},{}', a, b) FROM bigrams WHERE rank <= 3 ORDER BY rank"


@pytest.fixture(scope="module")
def twins(counted, tiny, tmp_path_factory):
    """The same study on two corpora, which differ in the order of each test document's words."""
    root, rng = tmp_path_factory.mktemp("twins"), np.random.default_rng(0)
    documents = counted.sql("SELECT tokens FROM sequences ORDER BY sequence")["tokens"].to_numpy()
    named, stores = {"feature": counted.sql(BIGRAMS).to_series()}, []
    for name in ("kept", "changed"):
        lines = []
        for tokens in documents:
            if name == "changed" and split_of(tokens) == "test":
                shuffles = (rng.permutation(tokens) for _ in range(999))
                tokens = next(other for other in shuffles if split_of(other) == "test")
            lines.append(json.dumps({"ids": tokens.tolist()}))
        (source := root / f"{name}.jsonl").write_text("\n".join(lines))
        stores.append(store := residb.open(root / name))
        store.ingest(source, tokens_column="ids", corpus="c", model=tiny["neox"], length=64)
        store.probe(**named, depths=1, negatives="mined", controls="additive", storage="float32")
        targeted = named | {"depth": 1, "windows": 8, "target": " cat"}
        store.usage("addition", **targeted)
        store.usage("lens", **targeted, lens_steps=60, lens_tokens=300)
        store.usage("loss", **named, depth=1, positives=60, tokens=300)
        saes = store.sae("train", depth=1, latents=24, sparsity=3, tokens=1280, batch=64)
        store.sae("score", **named, sae=saes["dictionary"], controls="neurons")
    return stores


def both(twins, query):
    found = [store.sql(f"{query} ORDER BY ALL") for store in twins]
    assert len(found[0]) > 0
    return found


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a, b, negatives, vector, bias FROM directions WHERE kind = 'logreg'",
        "SELECT feature, negatives, control, mined, loss FROM probe_fits",
        "SELECT DISTINCT norm FROM addition_summary",
        "SELECT feature, proj_left, proj_right, bias FROM erasers",
        "SELECT depth, steps, levelled_off FROM lens_quality",
        "SELECT kind, feature, threshold, latent, links, validation_coverage FROM feature_coverage",
    ],
)
def test_what_is_fitted_stays(twins, query):
    assert_frame_equal(*both(twins, query), rel_tol=1e-4, abs_tol=1e-5)


@pytest.mark.parametrize("kind", ["tuned_lens", "sae"])
def test_trained_weights_stay(twins, kind):
    kept, changed = (sorted(s.folder.current(kind)[0].folder.glob("*.safetensors")) for s in twins)
    assert kept
    for first, second in zip(map(load_file, kept), map(load_file, changed), strict=True):
        for name, weights in first.items():
            np.testing.assert_allclose(weights, second[name], atol=1e-4)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT feature, round(auc_pr, 4) FROM probe_scores WHERE eval_set = 'natural'",
        "SELECT round(base_logprob, 4) FROM addition_effects",
        "SELECT round(tuned_kl, 4) FROM lens_quality",
        "SELECT round(positive, 4) FROM lens_effects WHERE read_depth = 3",
        "SELECT round(base_loss, 4) FROM loss_effects",
        "SELECT round(validation_f1, 4) FROM erasure_scores",
        "SELECT round(variance_explained, 4) FROM dictionaries",
        "SELECT round(loss, 4) FROM dictionaries",
        "SELECT round(f1, 4) FROM feature_coverage",
    ],
)
def test_what_is_scored_changes(twins, query):
    kept, changed = both(twins, query)
    assert not kept.equals(changed)


def test_the_threshold_is_the_best_on_validation_documents(twins):
    for store in twins:
        scores = store.sql("FROM latent_scores WHERE split = 'validation'")
        means = scores.group_by("run", "threshold").agg(pl.mean("f1"))
        chosen = store.sql("SELECT DISTINCT run, threshold FROM feature_coverage")
        best = means.with_columns(best=pl.max("f1").over("run")).join(chosen, ["run", "threshold"])
        np.testing.assert_allclose(best["f1"], best["best"])


def test_the_default_norm_stays(twins):
    kept, changed = (store.folder.current("addition")[0].facts["median_norm"] for store in twins)
    assert kept == pytest.approx(changed, rel=1e-6)
