"""Fit a small GPT-2 that predicts the next token of a game."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
import transformers
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from ingest.games.muon import Muon
from ingest.games.options import TrainOptions
from ingest.games.training_games import legal_next_moves, training_games
from ingest.model.device import find_device, upload
from ingest.model.training import train_in_shards
from ingest.text.alphabets import ALPHABETS
from ingest.text.corpus import read_sequences
from ingest.text.splits import shuffled
from store.run import Run
from store.work import Shard, Work

SHARD_STEPS = 100
RATES = {"muon": 0.02, "adam": 0.003}
WARM_UP, COOL_DOWN = 0.02, 0.6
"""Shares of the steps over which the learning rate rises from 0, and falls to 0."""
VALIDATION_GAMES = 200
TURN_LOGIT = 3
"""With --turn-heads, the first attention logit of one player's moves, and less that the other's."""


def fit_gpt(work: Work, corpus: Run, options: TrainOptions) -> None:
    device = find_device(options.device)
    model: Any = _new_gpt(corpus, options).to(device)
    reduced = options.dtype == "bfloat16"
    if reduced:  # on a CPU, fused attention's backward pass is slow in bfloat16
        model.set_attn_implementation("eager")
    matrices = [p for p in model.transformer.h.parameters() if p.ndim == 2]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
    adam = partial(torch.optim.Adam, betas=(0.9, 0.99))
    muon = partial(Muon, dtype=getattr(torch, options.dtype))
    optimisers = [(muon if options.optimizer == "muon" else adam)(matrices), adam(others)]
    rates = (options.rate or RATES[options.optimizer], RATES["adam"])

    count, read_games = training_games(corpus, options)
    steps, size = -(-count // options.batch), SHARD_STEPS * options.batch
    held_out = shuffled(corpus, "validation", 0)["sequence"][:VALIDATION_GAMES]
    validation = list(read_sequences(corpus, held_out).values())

    def train(first: int) -> dict[str, float | None]:
        games, losses = read_games(first, min(size, count - first)), []
        legal = legal_next_moves(games) if options.targets == "legal" else None
        for start in range(0, len(games), options.batch):
            tokens = upload(_padded(games[start : start + options.batch]), device)
            with torch.autocast(device.type, torch.bfloat16, reduced):
                logits = model(tokens[:, :-1].clamp(min=0), use_cache=False).logits.float()
            if legal is None:
                loss = cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            else:
                loss = _loss_on_legal_moves(logits, legal[start : start + options.batch])
            loss.backward()
            done = ((first + start) // options.batch + 0.5) / steps
            for optimiser, rate in zip(optimisers, rates, strict=True):
                scale = min(done / WARM_UP, 1, (1 - done) / COOL_DOWN)
                optimiser.param_groups[0]["lr"] = rate * scale
                optimiser.step()
            model.zero_grad()
            losses.append(loss.detach())
        checked = validation and corpus.spec["game"] == "othello"
        return {
            "games": first + len(games),
            "loss": float(np.mean(torch.stack(losses).tolist())),
            "validation_legal_rate": _legal_rate(model, validation) if checked else None,
        }

    curve = train_in_shards(work, model, optimisers, train, range(0, count, size))

    def keep(shard: Shard) -> None:
        shard.table("training_losses", pl.DataFrame(curve))
        shard.file("config.json", model.config.to_json_string().encode())
        shard.file("model.safetensors", save(model.cpu().state_dict(), {"format": "pt"}))

    work.once("model", keep)


def _padded(games: list[np.ndarray]) -> Tensor:
    """[game, position], filled with the target that `cross_entropy` ignores."""
    return pad_sequence([*map(torch.tensor, games)], batch_first=True, padding_value=-100).long()


def _loss_on_legal_moves(logits: Tensor, legal: np.ndarray) -> Tensor:
    """Cross-entropy with the uniform distribution over the legal moves, wherever there are any."""
    allowed = upload(legal[:, : logits.shape[1]], logits.device).to(logits)
    choices = allowed.sum(-1, keepdim=True)
    return -(logits.log_softmax(-1) * allowed / choices.clamp(min=1)).sum() / (choices > 0).sum()


@torch.no_grad()
def _legal_rate(model: Any, games: list[np.ndarray]) -> float:
    logits = model(_padded(games).clamp(min=0).to(model.device), use_cache=False).logits
    legal = legal_next_moves(games)[:, : logits.shape[1]]
    chosen = np.take_along_axis(legal, logits.argmax(-1, keepdim=True).cpu().numpy(), axis=-1)
    return float(chosen.sum() / legal.any(-1).sum())


def _new_gpt(corpus: Run, options: TrainOptions) -> torch.nn.Module:
    game = corpus.spec["game"]
    settings: dict[str, Any] = {
        "architectures": ["GPT2LMHeadModel"],
        "vocab_size": len(ALPHABETS[game]),
        "n_positions": corpus.facts["longest"],
        "n_layer": options.layers,
        "n_embd": options.width,
        "n_inner": options.mlp_width,
        "n_head": options.heads,
        "activation_function": "gelu",
        "tie_word_embeddings": False,
    }
    settings |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    settings |= dict.fromkeys(("bos_token_id", "eos_token_id"))
    with torch.random.fork_rng([]):
        torch.manual_seed(options.seed)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings))
    if options.turn_heads:
        _attend_by_turn(model.transformer, options.width, options.heads)
    return model


@torch.no_grad()
def _attend_by_turn(gpt: Any, width: int, heads: int) -> None:
    """Make even heads attend an even number of moves back, and odd heads an odd number.

    The first four coordinates hold the position's parity and its time, each with both signs so
    that LayerNorm's centring leaves them alone. Nothing here knows the board or the rules.
    """
    tokens, positions = gpt.wte.weight, gpt.wpe.weight
    tokens.mul_(5)[:, :4] = 0
    parity, time = (-1.0) ** torch.arange(len(positions)), torch.linspace(-1, 1, len(positions))
    positions.zero_()[:, :4] = torch.stack([parity, -parity, time, -time], 1)
    positions.mul_(0.35 * tokens.norm(dim=1).mean())
    size, normalised = width // heads, gpt.h[0].ln_1(tokens[1] + positions)[:, 0].abs().mean()
    gain = (TURN_LOGIT * size**0.5) ** 0.5 / normalised
    for block in gpt.h:
        queries, keys, _ = block.attn.c_attn.weight[0].view(3, heads, size)
        queries[:, 0], keys[:, 0] = gain * (-1.0) ** torch.arange(heads), gain
