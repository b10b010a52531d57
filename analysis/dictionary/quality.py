"""How well SAEs reconstruct a site on test text, and what that does to the model's loss."""

from functools import partial
from typing import Any

import polars as pl
import torch
from torch import Tensor

from analysis.dictionary.stream import activations, first_sequences, outlier_norm
from analysis.methods.sae import Sae
from ingest.activations.passages import passages_of
from ingest.activations.sequences import every_position
from ingest.model.config import ModelConfig
from ingest.model.device import room_for
from ingest.model.engine.batches import past_first
from ingest.model.engine.edits import transform
from ingest.model.engine.readouts import loss
from ingest.model.sites import Site
from store.run import Run

TEST_POSITIONS, LOSS_POSITIONS = 50_000, 8_000
LATENT_VALUES = 2**24


def measure(corpus: Run, model_config: ModelConfig, site: Site, saes: list[Sae]) -> dict[str, Any]:
    """Columns of the table `dictionaries`, with a value for each SAE."""
    model = model_config.load()
    most_norm = saes[0].shape.most_norm or outlier_norm(model, corpus, site.name, "test")
    given = corpus, model_config, site, [sae.to(model.device) for sae in saes], most_norm
    return _reconstruction_metrics(*given) | _losses(*given)


def _reconstruction_metrics(
    corpus: Run, model_config: ModelConfig, site: Site, saes: list[Sae], most_norm: float
) -> dict[str, Any]:
    sequences = first_sequences(corpus, "test", TEST_POSITIONS, 0)
    model, read = model_config.load(), 0
    zeros = partial(torch.zeros, dtype=model.precise, device=model.device)
    total, squares, errors = zeros(saes[0].shape.d_in), zeros(()), zeros(len(saes))
    counted = zeros(())
    fired = [zeros(sae.shape.d_sae) for sae in saes]
    for x in activations(model, corpus, sequences, site.name):
        is_usual = x.norm(dim=1, keepdim=True) <= most_norm
        wide = x.to(model.precise) * is_usual
        read, counted = read + len(x), counted + is_usual.sum()
        total, squares = total + wide.sum(0), squares + wide.square().sum()
        for number, sae in enumerate(saes):
            size = _rows_at_a_time(sae, x)
            for part, usual in zip(x.split(size), is_usual.split(size), strict=True):
                errors[number] += ((part - sae(part)) * usual).square().sum()
                fired[number] += ((sae.encode(part) > 0) & usual).sum(0)
    rows = int(counted)
    explained = 1 - errors / (squares - total.square().sum() / rows)
    return {
        "positions": [rows] * len(saes),
        "outliers": [1 - rows / read] * len(saes),
        "l0": [counts.sum().item() / rows for counts in fired],
        "dead": [int((counts == 0).sum()) for counts in fired],
        "variance_explained": explained.tolist(),
    }


def _rows_at_a_time(sae: Sae, x: Tensor) -> int:
    """The latents of a whole batch may take far more memory than the model's pass does."""
    return max(1, room_for(x.device, LATENT_VALUES) // sae.shape.d_sae)


def _reconstructed(sae: Sae, x: Tensor) -> Tensor:
    rows = x.flatten(0, 1).split(_rows_at_a_time(sae, x))
    return torch.cat([sae(part) for part in rows]).view_as(x)


def _losses(
    corpus: Run, model_config: ModelConfig, site: Site, saes: list[Sae], most_norm: float
) -> dict[str, Any]:
    """Next-token loss as it is, with the site zeroed, and with each SAE's reconstruction there."""
    model, sequences = model_config.load(), first_sequences(corpus, "test", LOSS_POSITIONS, 0)
    if not model.has_probabilities:
        return dict.fromkeys(("loss", "intact_loss", "zero_loss"), [None] * len(saes))
    rows = every_position(corpus, sequences).filter(pl.col("next").is_not_null())
    changes: list[Any] = [torch.zeros_like, *(partial(_reconstructed, sae) for sae in saes)]

    def sparing_outliers(change: Any, x: Tensor) -> Tensor:
        return change(x).where(x.norm(dim=-1, keepdim=True) <= most_norm, x)

    edits = [
        transform(site, partial(sparing_outliers, change), past_first, is_pointwise=True)
        for change in changes
    ]
    conditions = [[], *([edit] for edit in edits)]
    readout = loss(model, rows["next"].to_numpy())
    (losses,) = model.collect(passages_of(corpus, rows), conditions, [readout])
    intact, zeroed, *patched = losses.double().mean(1).tolist()
    return {"loss": patched, "intact_loss": [intact] * len(saes), "zero_loss": [zeroed] * len(saes)}
