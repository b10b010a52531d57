"""Models as they are published: quantised, with adapters, with sinks, and with other mixers."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import polars as pl
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from torch.nn.modules.module import register_module_parameter_registration_hook

import residb
from ingest.model import loading
from ingest.model.checkpoint import locate
from ingest.model.engine import planning
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Readout, activation
from ingest.model.language_model import UNEDITED, Model
from ingest.model.options import ModelOptions
from tests.analysis.tasks.oracle import Oracle, prompts_of
from tests.conftest import TASK, plain_model, save_model, task_rows

TOKENS = torch.tensor([[5, 9, 2, 7, 30, 11]])


def final_residual(folder, dtype="float32"):
    model = Model(locate(str(folder)), ModelOptions(dtype=dtype))
    return model.collect(Passages.of(TOKENS.numpy()), UNEDITED, [activation(model.final)])[0][0, 0]


def with_quantisation(folder, **settings):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": settings}))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fp8_keeps_its_scales_where_transformers_would_run_it_quantised(
    tmp_path, monkeypatch, dtype
):
    plain, packed = (Path(save_model(tmp_path / name, "llama")) for name in ("plain", "fp8"))
    weights, quantised = load_file(plain / "model.safetensors"), {}
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        quantised[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
        quantised[f"{name}_scale_inv"] = torch.full(
            [size // 16 for size in weights[name].shape], 1 / 64
        )
        weights[name] = quantised[name].float() / 64
    save_file(weights, plain / "model.safetensors")
    save_file(weights | quantised, packed / "model.safetensors")
    with_quantisation(packed, quant_method="fp8", weight_block_size=[16, 16])
    # On a CPU, this check is what turns to dequantising. On a recent GPU, it lets all pass.
    quantiser = transformers.quantizers.quantizer_finegrained_fp8.FineGrainedFP8HfQuantizer
    monkeypatch.setattr(quantiser, "validate_environment", lambda *_, **__: None)
    assert_allclose(final_residual(packed, dtype), final_residual(plain, dtype), atol=1e-3)


def test_packed_weights_are_counted_as_they_will_be_held(tmp_path):
    folder = Path(save_model(tmp_path / "model", "gpt_oss"))
    expected, weights = locate(str(folder)).weight_counts, load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        weights[f"{name}_blocks"] = torch.zeros(weights.pop(name).numel() // 2, dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors")
    with_quantisation(folder, quant_method="mxfp4")
    assert locate(str(folder)).weight_counts == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "gptq", "bits": 4}, "quantised with gptq"),
        ({"quant_method": "new-method"}, "quantised with new-method"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "pip install bitsandbytes"),
    ],
)
def test_another_quantisation_is_refused_by_name(tmp_path, monkeypatch, settings, cause):
    monkeypatch.setattr("ingest.model.quantisation.find_spec", lambda _: None)
    with_quantisation(folder := save_model(tmp_path, "llama"), **settings)
    with pytest.raises(residb.UserError, match=cause):
        final_residual(folder)


def test_an_adapter_is_merged_and_fingerprinted_alone_or_beside_its_model(tiny, tmp_path):
    store, fingerprints = residb.open(tmp_path / "store"), {locate(tiny["llama"]).fingerprint}
    for seed, folder in enumerate(
        (tmp_path / "alone", shutil.copytree(tiny["llama"], tmp_path / "both"))
    ):
        torch.manual_seed(seed)
        lora = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        (adapted := peft.get_peft_model(plain_model(tiny["llama"]), lora)).save_pretrained(folder)
        store.ingest(task_rows(3), **TASK, model=folder, corpus="task")
        found = store.behaviour(model=folder)["margin"][0]
        margins = [
            adapted(torch.tensor([row["prompt"]]))
            .logits[0, -1, row["foils"][0] + row["answers"][0]]
            .diff()
            .item()
            for row in prompts_of(store)
        ]
        assert found == pytest.approx(np.mean(margins), abs=2e-4)
        fingerprints.add(locate(str(folder)).fingerprint)
    assert len(fingerprints) == 3


def test_loading_in_bfloat16_leaves_the_default_precision_of_other_threads(tmp_path):
    plain_model(folder := save_model(tmp_path, "llama")).bfloat16().save_pretrained(folder)
    defaults, made = set(), set()

    def note(module, _, weight):
        defaults.add(torch.get_default_dtype())
        if isinstance(module, torch.nn.Linear) and weight.is_meta:
            made.add(weight.dtype)

    with register_module_parameter_registration_hook(note):
        found = final_residual(folder, "bfloat16")
    assert (defaults, made) == ({torch.float32}, {torch.bfloat16})
    assert torch.cosine_similarity(found, final_residual(folder), 0) > 0.99


def test_a_heads_sink_counts_in_its_entropy(tmp_path):
    model = plain_model(folder := save_model(tmp_path / "model", "gpt_oss"))
    model.model.layers[1].self_attn.sinks[:] = 3
    model.save_pretrained(folder)
    (store := residb.open(tmp_path / "store")).ingest(
        pl.DataFrame({"ids": TOKENS.tolist()}), tokens_column="ids", model=folder
    )
    store.heads()
    pattern = model(TOKENS, output_attentions=True).attentions[1][0, 2, 1:]
    whole = torch.cat([pattern, 1 - pattern.sum(1, keepdim=True)], dim=1)
    row = store.sql("SELECT sink, entropy FROM head_statistics WHERE component = 'head:1.2'").row(0)
    assert row == pytest.approx(
        [whole[:, -1].mean().item(), torch.special.entr(whole).sum(1).mean().item()], abs=1e-4
    )
    assert row[0] > 0.3


@pytest.mark.parametrize("family", ["qwen3_next", "qwen3_5", "lfm2"])
def test_a_hybrids_mixer_is_its_attention(tmp_path, family):
    folder, store = save_model(tmp_path / "model", family), residb.open(tmp_path / "store")
    store.ingest(task_rows(16), **TASK, model=folder)
    few, oracle = {"sql": "FROM documents WHERE document < 2"}, Oracle(folder)
    effects = dict(store.patch(over="attention", **few)["component", "effect"].rows())
    rows = prompts_of(store)[:2]
    for name in ("attention:0", "attention:1", "attention:2"):
        changes = [
            oracle.margin(r, oracle.patching(name, r["counterfactual"])) - oracle.margin(r)
            for r in rows
        ]
        assert effects[name] == pytest.approx(np.mean(changes), abs=1e-3)
    store.patch(method="direct", **few)
    direct = store.sql("SELECT sum(effect) FROM patch_effects WHERE method = 'direct'").item()
    assert direct == pytest.approx(np.mean([oracle.margin(row) for row in rows]), abs=1e-3)
    store.circuit(sizes=3, method="attribution", randoms=0, check=1)
    nodes = {
        "embedding",
        "attention:0",
        "head:1.0",
        "head:1.1",
        "attention:2",
        "mlp:0",
        "mlp:1",
        "mlp:2",
    }
    assert set(store.sql("FROM circuit_parts")["component"]) == nodes


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_rounding", [False, True])
def test_a_wrong_step_falls_to_the_slow_path_and_rounding_does_not(
    tmp_path, monkeypatch, caplog, dtype, is_rounding
):
    def skewed(*arguments, block=loading.Stepper.block):
        factor = 1 + 0.2 * torch.is_autocast_enabled("cpu") if is_rounding else 1.005
        return factor * block(*arguments)

    monkeypatch.setattr(loading.Stepper, "block", skewed)
    final_residual(save_model(tmp_path, "llama"), dtype)
    assert ("takes the slower one" in caplog.text) != is_rounding


def test_after_running_out_of_memory_later_batches_start_smaller(tiny, monkeypatch):
    monkeypatch.setitem(planning.BATCH_TOKENS, "cpu", 48)
    model, failures = Model(locate(tiny["neox"]), ModelOptions()), []

    def reduce(reading):
        if len(reading.batch) > 2:
            failures.append(len(reading.batch))
            raise RuntimeError("MPS backend out of memory")
        return reading.at(model.final)

    model.collect(
        Passages.of(TOKENS.repeat(80, 1).numpy()), UNEDITED, [Readout([model.final], reduce)]
    )
    assert failures == [8, 4]


def test_relevance_holds_the_scale_of_a_gated_norm_fixed(tmp_path):
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextRMSNormGated

    from ingest.model.relevance import _with_constant_scale

    norm, gate = Qwen3NextRMSNormGated(8), torch.randn(3, 8, generator=torch.manual_seed(0))
    x = torch.randn(3, 8, requires_grad=True)
    (gradient,) = torch.autograd.grad(_with_constant_scale(norm, (x, gate), norm(x, gate)).sum(), x)
    assert_allclose(gradient, (norm(x, gate) / x).detach(), rtol=1e-3, atol=1e-5)
    store = residb.open(tmp_path / "store")
    store.ingest(task_rows(4), **TASK, model=save_model(tmp_path / "model", "qwen3_next"))
    assert store.patch(over="mlps", method="relevance", check=0)["effect"].abs().min() > 0
