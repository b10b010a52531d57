"""An adapter gives the results of peft's own unmerged model, or is refused."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import peft
import pytest
import torch
import transformers
from huggingface_hub import errors
from safetensors.torch import load_file, save_file

import residb
from ingest.model.checkpoint import locate
from tests.analysis.tasks.oracle import prompts_of
from tests.conftest import TASK, plain_model, save_model, task_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def lora(model, targets=("v_proj",), **settings):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules=[*targets], init_lora_weights=False, **settings)
    return peft.get_peft_model(model, config).eval()


def margins(store, model, tokenizer, **options):
    store.ingest(task_rows(3), **TASK, model=tokenizer, corpus="task")
    store.behaviour(model=model, **options)
    intact = "condition = 'intact' AND control = 'none'"
    return store.sql(f"FROM behaviour_scores WHERE {intact} ORDER BY document")["margin"]


@torch.no_grad()
def margins_of(model, store):
    return [
        model(input_ids=torch.tensor([row["prompt"]]))
        .logits[0, -1, row["foils"][0] + row["answers"][0]]
        .diff()
        .item()
        for row in prompts_of(store)
    ]


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tied"), "gemma")


@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize(
    ("targets", "settings"),
    [
        (["lm_head", "q_proj"], {}),
        (["embed_tokens"], {}),
        (["v_proj"], {"use_dora": True}),
        (["v_proj"], {"modules_to_save": ["lm_head"]}),
        (["v_proj"], {"trainable_token_indices": [5, 6]}),
    ],
)
def test_an_adapter_on_a_tied_model_is_pefts_own(tied, tmp_path, targets, settings, is_saved):
    store, adapted = residb.open(tmp_path / "store"), lora(plain_model(tied), targets, **settings)
    for name, weight in adapted.named_parameters():
        if "modules_to_save" in name or "trainable_tokens" in name:
            weight.data.mul_(1.5)
    adapted.save_pretrained(tmp_path / "adapter")
    before = {name: weight.clone() for name, weight in adapted.state_dict().items()}
    learning = [weight.requires_grad for weight in adapted.parameters()]
    found = margins(store, tmp_path / "adapter" if is_saved else torch.compile(adapted), tied)
    np.testing.assert_allclose(found, margins_of(adapted, store), atol=5e-4)
    assert all(before[name].equal(weight) for name, weight in adapted.state_dict().items())
    assert learning == [weight.requires_grad for weight in adapted.parameters()]


def test_an_adapter_may_add_tokens(tiny, tmp_path):
    store, model = residb.open(tmp_path / "store"), plain_model(tiny["llama"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["llama"])
    tokenizer.add_tokens([*(f"<{n}>" for n in range(20)), " cat sat", " one"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained(folder := tmp_path / "adapter")
    (adapted := lora(model)).save_pretrained(folder, save_embedding_layers=True)
    found = margins(store, folder, folder, controls="random-weights")
    np.testing.assert_allclose(found, margins_of(adapted, store), atol=5e-4)
    assert store.trace("loss", text="<19><18>", model=folder)["token"].min() > len(tokenizer) - 9
    adapted.save_pretrained(folder, save_embedding_layers=False)
    with pytest.raises(residb.UserError, match="save_embedding_layers=True"):
        store.behaviour(model=folder)


@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize(
    "settings", [{"layer_replication": [(0, 2), (1, 3)]}, {"alora_invocation_tokens": [5]}]
)
def test_an_unusual_adapter_is_right_or_refused(tiny, tmp_path, settings, is_saved):
    adapted = lora(plain_model(tiny["llama"]), task_type="CAUSAL_LM", **settings)
    adapted.save_pretrained(folder := tmp_path / "adapter")
    store = residb.open(tmp_path / "store")
    if "layer_replication" in settings and not is_saved:
        found = margins(store, adapted, tiny["llama"])
        np.testing.assert_allclose(found, margins_of(adapted, store), atol=5e-4)
    else:
        with pytest.raises(residb.UserError, match=r"The adapter of .* cannot be merged"):
            margins(store, folder if is_saved else adapted, tiny["llama"])


def test_a_merge_that_goes_wrong_in_any_way_is_refused(tiny, tmp_path, monkeypatch):
    lora(plain_model(tiny["llama"])).save_pretrained(tmp_path / "adapter")
    delta = peft.tuners.lora.Linear.get_delta_weight
    monkeypatch.setattr(peft.tuners.lora.Linear, "get_delta_weight", lambda *a: 0.9 * delta(*a))
    with pytest.raises(residb.UserError, match="its predictions would move by"):
        margins(residb.open(tmp_path / "store"), tmp_path / "adapter", tiny["llama"])


@pytest.mark.parametrize("renamed", ["layers.", "layers.1."])
def test_weights_that_find_no_place_are_refused(tiny, tmp_path, renamed):
    lora(plain_model(tiny["llama"])).save_pretrained(tmp_path / "adapter")
    weights = load_file(path := tmp_path / "adapter/adapter_model.safetensors")
    save_file({key.replace(renamed, f"x.{renamed}"): own for key, own in weights.items()}, path)
    with pytest.raises(residb.UserError, match=r"The adapter of .* does not fit"):
        margins(residb.open(tmp_path / "store"), tmp_path / "adapter", tiny["llama"])


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_small_update_survives_in_float32_and_is_refused_in_bfloat16(tiny, tmp_path, is_saved):
    base = shutil.copytree(tiny["llama"], tmp_path / "base")
    plain_model(base).bfloat16().save_pretrained(base)
    adapted = lora(transformers.AutoModelForCausalLM.from_pretrained(base), lora_alpha=0.02)
    adapted.save_pretrained(tmp_path / "adapter")
    model, store = tmp_path / "adapter" if is_saved else adapted, residb.open(tmp_path / "store")
    found = margins(store, model, base)
    with pytest.raises(residb.UserError, match="rounding its weights to bfloat16"):
        store.behaviour(model=model, dtype="bfloat16")
    before = np.array(margins_of(plain_model(base).float(), store))
    np.testing.assert_allclose(found - before, margins_of(adapted.float(), store) - before, 0.02)


def test_the_check_of_bfloat16_sees_the_rounding_of_the_weights(tiny, tmp_path):
    """Two equal neurons have output weights that cancel, but for a part that rounding loses."""
    model, folder = plain_model(tiny["llama"]), shutil.copytree(tiny["llama"], tmp_path / "model")
    for layer in model.model.layers:
        for matrix in (layer.mlp.gate_proj.weight.data, layer.mlp.up_proj.weight.data):
            matrix[32:] = matrix[:32]
        down = layer.mlp.down_proj.weight.data
        down[:, :32], down[:, 32:] = 256 + down[:, :32].clamp(-0.45, 0.45), -256
    model.save_pretrained(folder)
    with pytest.raises(residb.UserError, match="In bfloat16, rounding moves"):
        margins(residb.open(tmp_path / "store"), folder, folder, dtype="bfloat16")


def test_the_base_is_fetched_at_the_revision_that_the_adapter_names(tiny, tmp_path, monkeypatch):
    old = save_model(tmp_path / ("a" * 40), "llama", seed=1)
    new = shutil.copytree(tiny["llama"], tmp_path / ("b" * 40))

    def download(_, file, revision, **__):
        if not (path := Path(old if revision in ("old", "a" * 40) else new, file)).exists():
            raise errors.LocalEntryNotFoundError(file)
        return path

    (adapted := lora(plain_model(old))).save_pretrained(folder := tmp_path / "adapter")
    config = json.loads((path := folder / "adapter_config.json").read_text())
    named = {"base_model_name_or_path": "owner/revised", "revision": "old"}
    path.write_text(json.dumps(config | named))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    found = margins(store := residb.open(tmp_path / "store"), folder, folder)
    np.testing.assert_allclose(found, margins_of(adapted, store), atol=5e-4)


def test_runs_from_before_the_merge_was_checked_are_outdated(tiny, tmp_path):
    lora(plain_model(tiny["llama"])).save_pretrained(folder := tmp_path / "adapter")
    margins(store := residb.open(tmp_path / "store"), folder, folder)
    store.behaviour(model=tiny["llama"])
    assert store.runs()["correction"].count() == 0
    (run,) = (
        run
        for run in store.folder.runs()
        if run.model == locate(str(folder)).name and run.kind == "behaviour"
    )
    manifest = json.loads((path := run.folder / "manifest.json").read_text())
    del manifest["spec"]["model"]["adapter_checked"]
    path.chmod(0o644)
    path.write_text(json.dumps(manifest))
    copy = residb.open(shutil.copytree(store.folder.path, tmp_path / "old"))
    assert copy.runs().drop_nulls("correction")["run"].to_list() == [run.id]
