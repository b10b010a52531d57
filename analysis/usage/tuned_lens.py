"""Build, load and fit a tuned lens (thesis 4.4.1). No other module knows the tuned-lens package."""

import copy
import pickle
from dataclasses import dataclass
from pathlib import Path, PurePath

import torch
from torch import Tensor
from tuned_lens.load_artifacts import load_lens_artifacts
from tuned_lens.nn.lenses import TunedLens, TunedLensConfig
from tuned_lens.nn.unembed import Unembed

from ingest.model.device import upload
from ingest.model.language_model import Model
from store.errors import UserError
from store.files import read_json

BATCH = 256
CHECK_EVERY = 20
LEVEL = 0.01
"""Validation KL has levelled off when two checks in a row gain less than this share."""


@dataclass(frozen=True)
class Pairs:
    """Residuals [row, d_model] at one depth, and the final residuals of the same positions."""

    hidden: Tensor
    final: Tensor


class _ModelsUnembed(Unembed):
    """The package's own constructor fails beside transformer-lens 4, and scales no logits."""

    def __init__(self, model: Model) -> None:
        torch.nn.Module.__init__(self)
        self.final_norm, self.unembedding = model.unembedding.final_norm, model.unembedding.matrix
        self.forward = model.unembedding


def new_lens(model: Model) -> TunedLens:
    """An untrained lens, which is the logit lens."""
    checkpoint = model.checkpoint
    config = TunedLensConfig(checkpoint.name, checkpoint.d_model, checkpoint.n_layers)
    return TunedLens(_ModelsUnembed(model), config).to(model.device)


def lens_files(name: str) -> tuple[Path, Path]:
    """The config and the weights of a lens in a folder or on the hub."""
    try:
        return load_lens_artifacts(name)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{name!r} is neither a folder with config.json and params.pt nor a lens to be had "
            "from the hub. Leave out --lens to train one."
        ) from error


def load_weights(lens: TunedLens, name: str) -> None:
    """Fill the lens from another's files, if that one was made for the same model."""
    config_file, weights_file = lens_files(name)
    ours = lens.config
    try:
        theirs = TunedLensConfig.from_dict(read_json(config_file))
        names = {PurePath(config.base_model_name_or_path).name for config in (ours, theirs)}
        if not (
            theirs.unembed_hash == ours.unembed_hash if theirs.unembed_hash else len(names) == 1
        ):
            raise UserError(
                f"The lens {name} was made for {theirs.base_model_name_or_path}, not for these "
                f"weights of {ours.base_model_name_or_path}. Leave out --lens to train one."
            )
        lens.layer_translators.load_state_dict(torch.load(weights_file, "cpu", weights_only=True))
    except (RuntimeError, TypeError, ValueError, pickle.UnpicklingError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"The lens {name} does not fit the model: {cause}") from error


def divergence(lens: TunedLens, depth: int, pairs: Pairs) -> Tensor:
    """The mean KL from the model's prediction to the lens's, in nats."""
    with torch.no_grad():
        wanted = lens.unembed(pairs.final).log_softmax(-1)
    found = lens(pairs.hidden, depth).log_softmax(-1)
    return torch.nn.functional.kl_div(found, wanted, log_target=True, reduction="batchmean")


@torch.no_grad()
def held_out_kl(lens: TunedLens, depth: int, pairs: Pairs) -> float:
    parts = zip(pairs.hidden.split(BATCH), pairs.final.split(BATCH), strict=True)
    total = sum(len(h) * divergence(lens, depth, Pairs(h, f)) for h, f in parts)
    return float(total) / len(pairs.hidden)


def train_translator(
    lens: TunedLens, depth: int, train: Pairs, validation: Pairs, max_steps: int, seed: int
) -> tuple[int, bool]:
    """Keep the translator of least validation KL. Returns the steps, and if it levelled off."""
    translator = lens[depth]
    best, kept = held_out_kl(lens, depth, validation), copy.deepcopy(translator.state_dict())
    if max_steps:
        _regress(translator, train)
    # The final norm ignores scale, so the step size follows that of the weights.
    rate = 0.02 * translator.weight.std().item()
    optimiser = torch.optim.Adam(translator.parameters(), lr=rate)
    generator, stalls = torch.Generator().manual_seed(seed), 0
    for step in range(max_steps + 1):
        if step % CHECK_EVERY == 0 or step == max_steps:
            kl = held_out_kl(lens, depth, validation)
            stalls = stalls + 1 if step and kl > (1 - LEVEL) * best else 0
            if kl < best:
                best, kept = kl, copy.deepcopy(translator.state_dict())
            if stalls == 2 or step == max_steps:
                break
            optimiser.param_groups[0]["lr"] /= 3 if stalls else 1
        rows = upload(
            torch.randint(len(train.hidden), (BATCH,), generator=generator), train.hidden.device
        )
        optimiser.zero_grad()
        divergence(lens, depth, Pairs(train.hidden[rows], train.final[rows])).backward()
        optimiser.step()
    translator.load_state_dict(kept)
    return step, stalls == 2


@torch.no_grad()
def _regress(translator: torch.nn.Linear, train: Pairs) -> None:
    """Start from the ridge regression of the final residual, which spares most of the steps."""
    x, y = ((part.cpu() if part.is_mps else part).double() for part in (train.hidden, train.final))
    centred, eye = x - x.mean(0), torch.eye(x.shape[1], device=x.device)
    gram = centred.T @ centred
    weight = torch.linalg.solve(gram + 1e-3 * gram.diag().mean() * eye, centred.T @ y).T
    translator.weight.copy_(weight - eye)  # the lens adds its input back
    translator.bias.copy_(y.mean(0) - weight @ x.mean(0))
