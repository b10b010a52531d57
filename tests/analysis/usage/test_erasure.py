from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from torch.nn.functional import layer_norm

import residb
from analysis.interventions.edits import Erasure
from analysis.interventions.erasing import erasing
from analysis.methods import erasers
from analysis.methods.erasers import fit_eraser, in_float32
from analysis.samples.sets import probing_sets
from analysis.usage.erasure import divide
from analysis.usage.options import EraserOptions
from ingest.model.engine.edits import Edit
from ingest.model.sites import Part, Site
from tests.conftest import plain_model


def planted(prevalence, scale=1.0, rows=20_000):
    rng = np.random.default_rng(0)
    y = rng.permutation(rows) < prevalence * rows
    x = (
        rng.normal(size=(rows, 12)) @ rng.normal(size=(12, 12))
        + 5
        + np.outer(y, rng.normal(size=12))
    )
    return (scale * x).astype(np.float32), y


@pytest.mark.parametrize("prevalence", [0.3, 0.001])
@pytest.mark.parametrize("scale", [1, 1e-4])
def test_erasure_equalises_the_means_and_is_idempotent(prevalence, scale):
    x, y = planted(prevalence, scale)
    assert (
        roc_auc_score(y, LogisticRegression().fit(x / scale, y).decision_function(x / scale)) > 0.8
    )
    erase = in_float32(fit_eraser(x, y)[0])
    once = erase(torch.tensor(x))
    means = [once[side].double().mean(0) for side in (y, ~y)]
    np.testing.assert_allclose(*means, atol=1e-4 * scale)
    np.testing.assert_allclose(erase(once), once, atol=1e-3 * scale)


def test_an_eraser_that_leaves_the_means_apart_is_an_error(store, monkeypatch):
    fitter = erasers.LeaceFitter
    monkeypatch.setattr(erasers, "LeaceFitter", lambda *a, **k: fitter(*a, **k | {"svd_tol": 10}))
    with pytest.raises(residb.UserError, match="failed its check"):
        store.usage("erasure", top=1, positives=50)
    assert store.sql("FROM erasers").is_empty()


def test_a_random_edit_moves_each_vector_as_far():
    x, y = planted(0.3, rows=500)
    erasure = Erasure.of("planted", Site(1, Part.INPUT), fit_eraser(x, y)[0])
    x, moves = torch.tensor(x, dtype=torch.float32)[None], []
    for edit in (erasure, *erasure.controls(1, 0, None)):
        moves.append(Edit(edit.site, erasing([edit]))(x)[0] - x[0])
    torch.testing.assert_close(*(move.norm(dim=1) for move in moves), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(*moves, atol=0.01)


class Stored:
    """One feature's latest eraser at depth 1, applied to Hugging Face's model."""

    def __init__(self, study, tiny):
        row = study.sql("FROM erasers WHERE depth = 1 ORDER BY feature").row(0, named=True)
        self.row, self.plain = row, plain_model(tiny["neox"])
        self.sample = study.folder.get(study.folder.get(row["run"]).inputs["sample"])
        slot = self.sample.read("features").filter(feature=row["feature"])["slot"].item()
        sets = probing_sets(self.sample, [slot])[0]
        self.parts = (*divide(sets["train"], EraserOptions()), sets["test"])
        self.sequences = dict(study.sql("SELECT sequence, tokens FROM sequences").rows())

    def erase(self, x):
        left, right, bias = (torch.tensor(self.row[k]) for k in ("proj_left", "proj_right", "bias"))
        return x - ((x - bias) @ right)[..., None] * left

    def run(self, tokens, erased=True):
        layer = self.plain.gpt_neox.layers[1]
        with layer.register_forward_pre_hook(lambda _, x: (self.erase(x[0]),) if erased else x):
            return self.plain(torch.tensor(tokens), output_hidden_states=True)

    def windows(self, part):
        places = self.sample.read("rows")[part.rows].select("sequence", "position").rows()
        return [self.sequences[s][p - 21 : p + 1] for s, p in places]

    def labels(self, tokens):
        return np.array([pair == (self.row["a"], self.row["b"]) for pair in pairwise(tokens)])


@pytest.fixture(scope="module")
def stored(study, tiny):
    return Stored(study, tiny)


def test_the_three_sets_share_no_document_and_the_stored_eraser_erases(stored):
    documents = [set(part.documents) for part in stored.parts]
    assert all(documents)
    assert len(set.union(*documents)) == sum(map(len, documents))
    fitting = stored.parts[0]
    x = stored.run(stored.windows(fitting), erased=False).hidden_states[1][:, -1]
    before, after = (
        (v[fitting.labels].mean(0) - v[~fitting.labels].mean(0)).norm()
        for v in (x, stored.erase(x))
    )
    assert after < 1e-4 * before


def test_recovery_equals_a_probe_retrained_on_hugging_face(study, stored):
    _, retraining, test = stored.parts
    seen, unseen = (
        stored.run(stored.windows(p)).hidden_states[2][:, -1].double() for p in (retraining, test)
    )
    probe = LogisticRegression(solver="newton-cholesky").fit(seen, retraining.labels)
    rows = study.sql("FROM recovery WHERE feature = ?", [stored.row["feature"]])
    found = dict(rows.filter(condition="erased", read_depth=2).select("eval_set", "f1").rows())
    assert found["probing"] == pytest.approx(f1_score(test.labels, probe.predict(unseen)), abs=0.02)

    natural = study.folder.get(study.folder.get(rows["run"][0]).inputs["natural"])
    texts = [
        stored.sequences[s]
        for s in natural.read("rows").filter("in_sample", split="test")["sequence"].unique()
    ]
    x = torch.cat([stored.run([tokens]).hidden_states[2][0, 1:] for tokens in texts])
    y = np.concatenate([stored.labels(tokens) for tokens in texts])
    assert found["natural"] == pytest.approx(f1_score(y, probe.predict(x.double())), abs=0.02)

    own_depth = rows.filter(read_site="blocks.1.hook_resid_pre", eval_set="probing")
    erasure = study.sql(
        "FROM erasure_scores WHERE feature = ? AND depth = 1", [stored.row["feature"]]
    )
    assert own_depth.filter(condition="erased")["f1"].item() == pytest.approx(
        erasure["validation_f1"].item(), abs=0.02
    )
    assert rows["read_site"].n_unique() == 7


@pytest.mark.parametrize(
    ("site", "module"),
    [
        ("ln2.hook_normalized", "post_attention_layernorm"),
        ("mlp.hook_pre", "mlp.dense_h_to_4h"),
        ("mlp.hook_post", "mlp.act"),
        ("hook_mlp_out", "mlp"),
    ],
)
def test_so_does_recovery_inside_the_mlp(study, stored, site, module):
    (_, retraining, test), found = stored.parts, []

    def note(_, inputs, output):
        x = layer_norm(inputs[0], output.shape[-1:]) if site.startswith("ln2") else output
        found.append(x[:, -1].double())

    with stored.plain.gpt_neox.layers[1].get_submodule(module).register_forward_hook(note):
        for part in (retraining, test):
            stored.run(stored.windows(part))
    probe = LogisticRegression(solver="newton-cholesky").fit(found[0], retraining.labels)
    row = study.sql("FROM recovery WHERE feature = ?", [stored.row["feature"]]).filter(
        condition="erased", read_site=f"blocks.1.{site}", eval_set="probing"
    )
    expected = f1_score(test.labels, probe.predict(found[1]))
    assert row["f1"].item() == pytest.approx(expected, abs=0.02)


def test_the_change_in_loss_equals_hugging_faces(study, stored):
    row = study.sql(
        "FROM loss_effects WHERE feature = ? AND depth = 1", [stored.row["feature"]]
    ).row(0, named=True)
    sequences = study.sql("SELECT DISTINCT sequence FROM stored.loss_changes", run=row["run"])
    splits = study.sql("FROM sequences").join(sequences, on="sequence")["split"]
    assert set(splits) == {"test"}
    changes, own = [], []
    for tokens in map(stored.sequences.get, sequences["sequence"]):
        before, after = (
            torch.nn.functional.cross_entropy(
                stored.run([tokens], erased).logits[0, 1:-1],
                torch.tensor(tokens[2:]),
                reduction="none",
            )
            for erased in (False, True)
        )
        changes += (after - before).tolist()
        own += stored.labels(tokens)[:-1].tolist()
    frame = pl.DataFrame({"change": changes, "own": own})
    assert (row["positions"], row["own_positions"]) == (len(own), sum(own))
    assert row["change"] == pytest.approx(frame["change"].mean(), abs=1e-5)
    assert row["own_change"] == pytest.approx(frame.filter("own")["change"].mean(), abs=1e-4)
    assert row["change_low"] < row["change"] < row["change_high"]
    assert row["random_change"] != row["change"]


def test_steering_by_erasure_equals_hugging_face(study, stored):
    tokens = list(study.sql("SELECT token_id(' the'), token_id(' cat'), token_id(' of')").row(0))
    found = study.steer(" the cat of", feature=stored.row["feature"], depth=1, erase=True, k=3)
    for name, erased in (("before", False), ("after", True)):
        best = stored.run([tokens], erased).logits[0, -1].softmax(-1)[:-9].topk(3)
        assert found[f"{name}_token"].to_list() == best.indices.tolist()
        np.testing.assert_allclose(found[f"{name}_probability"], best.values, atol=1e-4)


def test_steering_by_addition_depends_on_the_norm(study, stored):
    def moved(**options):
        found = study.steer(" the cat", feature=stored.row["feature"], **options)
        return (found["before_probability"] - found["after_probability"]).abs().max()

    assert moved(norm=0) == 0 < moved()


def test_ablated_attention_is_its_mean_in_training_text(study, stored):
    rows = study.sql("FROM recovery WHERE feature = ? AND read_depth = 3", [stored.row["feature"]])
    natural = study.folder.get(study.folder.get(rows["run"][0]).inputs["natural"])
    chosen = natural.read("rows").filter("in_sample", split="train")["sequence"].unique()
    layers, outputs = [layer.attention for layer in stored.plain.gpt_neox.layers[1:]], ([], [])
    with ExitStack() as hooks:
        for layer, kept in zip(layers, outputs, strict=True):
            hooks.enter_context(
                layer.register_forward_hook(lambda _m, _i, y, k=kept: k.append(y[0][0, 1:]))
            )
        for sequence in chosen:
            stored.run([stored.sequences[sequence]], erased=False)

    _, retraining, test = stored.parts
    finals = []
    with ExitStack() as hooks:
        for layer, kept in zip(layers, outputs, strict=True):
            mean = torch.cat(kept).mean(0)
            hooks.enter_context(
                layer.register_forward_hook(lambda _m, _i, y, m=mean: (m.expand_as(y[0]), y[1]))
            )
        norm = stored.plain.gpt_neox.final_layer_norm
        hooks.enter_context(
            norm.register_forward_pre_hook(lambda _, x: finals.append(x[0][:, -1].double()))
        )
        for part in (retraining, test):
            stored.run(stored.windows(part))
    probe = LogisticRegression(solver="newton-cholesky").fit(finals[0], retraining.labels)
    found = dict(rows.filter(eval_set="probing").select("condition", "f1").rows())
    expected = f1_score(test.labels, probe.predict(finals[1]))
    assert found["erased, attention ablated"] == pytest.approx(expected, abs=0.02)
    assert abs(found["erased"] - expected) > 0.04
