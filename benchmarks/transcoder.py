"""Training a transcoder with a skip, against sparsify's trainer at equal tokens, latents and k."""

import contextlib
import io
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
from common import ingested, report, require, sized, timed

from analysis.dictionary import saving
from analysis.dictionary.stored import all_saes
from ingest.model.hub import DEFAULT_MODEL
from residb.api import Store

MODEL, BLOCK, LATENTS, K = DEFAULT_MODEL, 2, sized(4096, 64), sized(32, 4)
TOKENS, BATCH, LENGTH, TEST_SEQUENCES = sized((512_000, 1024, 128, 200), (1280, 64, 32, 5))


def sequences_of(store: Store, split: str) -> torch.Tensor:
    query = """SELECT tokens::BIGINT[] AS ids FROM sequences
        WHERE split = ? AND len(tokens) = ? ORDER BY mix(sequence)"""
    return torch.tensor(np.stack(store.sql(query, [split, LENGTH])["ids"].to_numpy()))


def trained_by_sparsify(model: torch.nn.Module, ids: torch.Tensor, folder: str) -> torch.nn.Module:
    """With its own default optimiser and rate."""
    import datasets
    import sparsify

    shape = sparsify.SparseCoderConfig(
        num_latents=LATENTS, k=K, transcode=True, skip_connection=True
    )
    config = sparsify.TrainConfig(
        shape,
        batch_size=BATCH // LENGTH,
        hookpoints=[f"layers.{BLOCK}.mlp"],
        log_to_wandb=False,
        save_dir=folder,
    )
    data = datasets.Dataset.from_dict({"input_ids": ids}).with_format("torch")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        (trainer := sparsify.Trainer(config, data, model)).fit()
    (optimiser,), (coder,) = trainer.optimizers, trainer.saes.values()
    optimiser.eval()  # its weights are then the average that it saves
    return coder


def main(store: Store) -> None:
    training, test = sequences_of(store, "train")[: TOKENS // LENGTH], sequences_of(store, "test")
    require(training.numel() == TOKENS, f"the text has only {training.numel():,} training tokens.")
    store.look("a b", model=MODEL, device="cpu").next()
    how = {"latents": LATENTS, "sparsity": K, "tokens": TOKENS, "batch": BATCH, "device": "cpu"}
    measure, measuring = saving.measure, []

    def timed_measure(*arguments: Any) -> Any:
        """The command also scores the transcoder on test text, which sparsify does not."""
        measuring.extend(timed(lambda: measure(*arguments)))
        return measuring[0]

    with patch.object(saving, "measure", timed_measure):
        _, whole = timed(lambda: store.sae.train(transcode=True, depths=BLOCK, model=MODEL, **how))
    model = transformers.AutoModel.from_pretrained(MODEL, dtype=torch.float32)
    model.layers = model.layers[: BLOCK + 1]
    coder, baseline = timed(
        lambda: trained_by_sparsify(model, training, str(store.folder.path.parent))
    )
    seen = []
    model.layers[BLOCK].mlp.register_forward_hook(lambda _, x, y: seen.append((x[0], y)))
    with torch.no_grad():
        model(test[:TEST_SEQUENCES])
        x, y = (side[:, 1:].flatten(0, 1) for side in seen[0])
        is_usual = y.norm(dim=1) <= 4 * y.norm(dim=1).median()
        x, y = x[is_usual], y[is_usual]
        outputs = all_saes(store.folder)[0].load()(x), coder(x, y).sae_out
    mine, theirs = (
        (output - y).square().sum() / (y - y.mean(0)).square().sum() for output in outputs
    )
    verdict, outliers = "met" if mine <= theirs else "NOT MET", 1 - is_usual.float().mean()
    note = f"unexplained variance {mine:.3f} against {theirs:.3f} ({verdict})"
    note += f", without {outliers:.1%} of outliers; scoring it adds {measuring[1]:.0f} s"
    report("transcoder", whole - measuring[1], baseline, 1, note)


if __name__ == "__main__":
    with ingested(length=LENGTH, model=MODEL) as store:
        main(store)
