"""Fit a small GPT-2 that predicts the next token of a game."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import torch
import transformers
from safetensors.torch import save
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from ingest.games.options import TrainOptions
from ingest.model.device import find_device
from ingest.model.training import train_in_shards
from ingest.text.alphabets import ALPHABETS
from ingest.text.corpus import read_sequences
from ingest.text.splits import shuffled
from store.run import Run
from store.work import Shard, Work

SHARD_STEPS = 100
RATES = (0.02, 0.003)
"""Of the blocks' matrices, and of everything else."""


def fit_gpt(work: Work, corpus: Run, options: TrainOptions) -> None:
    device = find_device(options.device)
    model: Any = _new_gpt(corpus, options).to(device)
    matrices = [p for p in model.transformer.h.parameters() if p.ndim == 2]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    optimisers = [_Muon(matrices), torch.optim.Adam(others, betas=(0.9, 0.99))]

    epochs = (shuffled(corpus, "train", [options.seed, n]) for n in range(options.epochs))
    order = pl.concat(epochs)["sequence"]
    steps, size = -(-len(order) // options.batch), SHARD_STEPS * options.batch

    def train(first: int) -> dict[str, float]:
        games, losses = read_sequences(corpus, order[first : first + size]), []
        for start in range(first, min(first + size, len(order)), options.batch):
            batch = [torch.tensor(games[s]) for s in order[start : start + options.batch]]
            tokens = pad_sequence(batch, batch_first=True, padding_value=-100).long().to(device)
            logits = model(tokens[:, :-1].clamp(min=0), use_cache=False).logits
            loss = cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            loss.backward()
            done = (start // options.batch + 0.5) / steps
            for optimiser, rate in zip(optimisers, RATES, strict=True):
                optimiser.param_groups[0]["lr"] = rate * min(done / 0.02, 1, (1 - done) / 0.6)
                optimiser.step()
            model.zero_grad()
            losses.append(loss.item())
        return {"games": min(first + size, len(order)), "loss": float(np.mean(losses))}

    curve = train_in_shards(work, model, optimisers, train, range(0, len(order), size))

    def keep(shard: Shard) -> None:
        shard.table("training_losses", pl.DataFrame(curve))
        shard.file("config.json", model.config.to_json_string().encode())
        shard.file("model.safetensors", save(model.cpu().state_dict(), {"format": "pt"}))

    work.once("model", keep)


def _new_gpt(corpus: Run, options: TrainOptions) -> torch.nn.Module:
    game = corpus.spec["game"]
    settings: dict[str, Any] = {
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": len(ALPHABETS[game]),
        "n_positions": corpus.facts["longest"],
        "n_layer": options.layers,
        "n_embd": options.width,
        "n_head": options.heads,
        "activation_function": "gelu",
        "tie_word_embeddings": False,
    }
    settings |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    settings |= dict.fromkeys(("bos_token_id", "eos_token_id"))
    with torch.random.fork_rng([]):
        torch.manual_seed(options.seed)
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings))


class _Muon(torch.optim.Optimizer):
    """Momentum with its singular values pushed to 1 (Jordan et al., 2024), in float32.

    Torch's own Muon works in bfloat16, which on most CPUs costs more than the rest of the step.
    """

    def __init__(self, matrices: Iterable[torch.Tensor]) -> None:
        super().__init__(matrices, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            x = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            tall = x.shape[0] > x.shape[1]
            x = (x.T if tall else x) / (x.norm() + 1e-12)
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            matrix.mul_(1 - 0.02 * group["lr"]).sub_(x.T if tall else x, alpha=group["lr"])
