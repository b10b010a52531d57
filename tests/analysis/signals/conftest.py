"""A small corpus in many shards, and plain Hugging Face with hooks as the oracle of signals."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch

import residb
from analysis.dictionary.stored import find_sae
from ingest.activations import sequences
from tests.conftest import make_texts, plain_model, write_jsonl

oracle_model = cache(plain_model)


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(sequences, "SHARD_TOKENS", 450)


class Case:
    """A store with a probe, an SAE and a vector file, and what its signals should be."""

    def __init__(self, folder, model, bos):
        self.store, self.model, self.bos = residb.open(folder / "store"), oracle_model(model), bos
        texts = write_jsonl(folder / "a.jsonl", make_texts(40, seed=1))
        self.store.ingest(texts, model=model, length=40)
        self.store.probe(top=1, depths=2, bos=bos, storage="float32")
        self.probe = self.store.sql("FROM directions").row(0, named=True)
        small = {"latents": 12, "sparsity": 3, "tokens": 320, "batch": 16}
        self.sae = self.store.sae("train", depth=1, bos=bos, **small)["dictionary"][0]
        self.weights = find_sae(self.store.folder, self.sae).load().state_dict()
        self.vector = torch.randn(48, generator=torch.Generator().manual_seed(0))
        np.save(folder / "v.npy", self.vector)
        self.names = {
            "neuron": "neuron:1.5",
            "latent": f"latent:{self.sae}.4",
            "probe": f"probe:{self.probe['feature']}@2",
            "vector": f"vector:{folder / 'v.npy'}@3",
            "unit": "unit:7@0",
        }
        self.sequences = self.store.sql("FROM sequences ORDER BY sequence")

    def copy(self, folder):
        return residb.open(shutil.copytree(self.store.folder.path, folder / "copy"))

    def latents(self, x):
        z = (x - self.weights["b_dec"]) @ self.weights["W_enc"] + self.weights["b_enc"]
        return z.relu() * (z >= z.sort(-1).values[..., -3, None])

    def value(self, kind, x):
        return {
            "neuron": lambda: x[:, 5],
            "latent": lambda: self.latents(x)[:, 4],
            "probe": lambda: x @ torch.tensor(self.probe["vector"]) + self.probe["bias"],
            "vector": lambda: x @ self.vector,
            "unit": lambda: x[:, 7],
        }[kind]()

    def run(self, tokens, kind=None, edit=None):
        """Log-probabilities and each kind's activations, with `edit` made past position 0."""
        body, found, skip = self.model.gpt_neox, {}, int(self.bos)
        modules = {
            "neuron": body.layers[1].mlp.dense_4h_to_h,
            "latent": body.layers[1],
            "probe": body.layers[2],
            "vector": body.final_layer_norm,
            "unit": body.layers[0],
        }

        def hook(name, arguments):
            x = arguments[0].clone()
            found[name] = arguments[0][0, skip:]
            if name == kind:
                x[0, skip + 1 :] = edit(x[0, skip + 1 :])
            return x, *arguments[1:]

        handles = [
            module.register_forward_pre_hook(lambda _, arguments, n=name: hook(n, arguments))
            for name, module in modules.items()
        ]
        logits = self.model(torch.tensor([[0] * skip + list(tokens)])).logits[0, skip:]
        for handle in handles:
            handle.remove()
        return logits.log_softmax(-1), found

    def losses(self, tokens, kind=None, edit=None):
        logprobs = self.run(tokens, kind, edit)[0]
        return -logprobs[range(len(tokens) - 1), list(tokens)[1:]]


@pytest.fixture(scope="session")
def cases(tmp_path_factory, tiny):
    return {
        bos: Case(tmp_path_factory.mktemp("signals"), tiny["neox"], bos) for bos in (False, True)
    }


@pytest.fixture(params=[False, True], ids=["plain", "bos"])
def case(cases, request):
    return cases[request.param]
