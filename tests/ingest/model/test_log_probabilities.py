from functools import partial

import numpy as np
import pytest
import torch

import residb
from analysis.usage.tuned_lens import new_lens
from tests.conftest import TASK, plain_model, predict, save_model, task_rows
from tests.ingest.model.test_model import TOKENS, load


@pytest.mark.parametrize("family", ["granite", "cohere", "gemma2"])
def test_predictions_and_the_lens_scale_logits_as_the_plain_model_does(tmp_path, family):
    folder = save_model(tmp_path, family)
    plain, model = plain_model(folder), load(folder)
    output = plain(TOKENS, output_hidden_states=True)
    expected = output.logits[:, -1].log_softmax(-1)
    unscaled = plain.lm_head(output.hidden_states[-1][:, -1]).log_softmax(-1)
    assert (unscaled - expected).abs().max() > 1
    torch.testing.assert_close(predict(model, TOKENS), expected, atol=1e-3, rtol=0)

    hidden = output.hidden_states[1][:, -1]
    with plain.model.norm.register_forward_pre_hook(lambda _, x: hidden[:, None]):
        early = plain(TOKENS).logits[:, 0]
    torch.testing.assert_close(new_lens(model)(hidden, 1), early, atol=1e-3, rtol=0)


def test_a_model_whose_logits_we_cannot_reproduce_gives_none(tmp_path, monkeypatch):
    monkeypatch.setattr("ingest.model.family.families", list)
    with pytest.raises(residb.UserError, match="cannot reproduce the logits"):
        predict(load(save_model(tmp_path, "granite")), TOKENS)


def test_bfloat16_leaves_the_unembedding_in_float32(tmp_path):
    """Pythia's logits share a large offset, at which bfloat16 cannot tell them apart."""
    plain = plain_model(folder := save_model(tmp_path, "neox"))
    plain.gpt_neox.final_layer_norm.bias.fill_(1)
    plain.get_output_embeddings().weight.add_(20)
    plain.save_pretrained(folder)
    final = torch.randn(5, 48, generator=torch.Generator().manual_seed(0))
    expected = plain.get_output_embeddings()(plain.gpt_neox.final_layer_norm(final))
    assert (expected.bfloat16().float().log_softmax(-1) - expected.log_softmax(-1)).abs().max() > 1
    model = load(folder, dtype="bfloat16")
    with model.hooked([]):
        np.testing.assert_allclose(model.log_probs(final), expected.log_softmax(-1), atol=2e-3)


@pytest.mark.parametrize(
    ("norm", "cause"), [(1e30, "overflow"), (float("nan"), "norm"), (float("inf"), "finite")]
)
def test_an_addition_that_is_not_finite_is_refused(store, norm, cause):
    with pytest.raises(residb.UserError, match=cause):
        store.usage("addition", top=2, windows=6, target=" cat", norm=norm)
    assert store.sql("FROM addition_summary").is_empty()


def test_weights_with_nan_give_no_result(store, tmp_path):
    plain = plain_model(folder := save_model(tmp_path / "model", "neox"))
    plain.get_output_embeddings().weight[3, 3] = torch.nan
    plain.save_pretrained(folder)
    with pytest.raises(residb.UserError, match="NaN"):
        store.advantage(top=2, model=folder)


@pytest.mark.parametrize("offset", [0, 30])
def test_a_model_that_bfloat16_moves_far_gives_no_probabilities(tmp_path, offset):
    """Pythia's late keys and queries are so large that rounding them changes what heads read."""
    plain = plain_model(folder := save_model(tmp_path / "model", "neox"))
    for block in plain.gpt_neox.layers:
        block.attention.query_key_value.bias.view(2, 3, -1)[:, :2, 6:] = offset
    plain.save_pretrained(folder)
    store = residb.open(tmp_path / "store")
    store.ingest(task_rows(30), model=folder, **TASK)
    exact = store.behaviour()["margin"][0]
    store.probe_labels("animal", depths=1, dtype="bfloat16")
    if not offset:
        assert store.behaviour(dtype="bfloat16")["margin"][0] == pytest.approx(exact, abs=0.05)
        return
    for command in (store.behaviour, store.patch, partial(store.trace, "loss")):
        with pytest.raises(residb.UserError, match="--dtype float32"):
            command(dtype="bfloat16")
