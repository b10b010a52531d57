"""Write SAEs into a run, with their decoder rows and how well they do on test text."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from safetensors.torch import save
from torch import Tensor

from analysis.dictionary.stream import activations, first_sequences, positions_of
from analysis.methods.sae import Sae
from ingest.capture import Subject, batch_tokens, batches
from ingest.checkpoint import Site
from ingest.interventions import Edit, sweep
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work

TEST_POSITIONS, LOSS_POSITIONS = 50_000, 8_000


def keep(
    work: Work,
    corpus: Run,
    subject: Subject,
    site: Site,
    saes: list[Sae],
    notes: list[dict[str, Any]],
) -> None:
    """`notes` has each SAE's columns of the table `dictionaries` that only the caller knows."""
    stem = work.folder.name[:6]
    names = [f"{sae.shape.architecture}-{stem}-{number}" for number, sae in enumerate(saes)]
    work.facts["shapes"] = {name: asdict(sae.shape) for name, sae in zip(names, saes, strict=True)}

    def write(shard: Shard) -> None:
        on_device = [sae.to(subject.load().device) for sae in saes]
        quality = _fit(corpus, subject, site, on_device) | _losses(corpus, subject, site, on_device)
        described = {
            "dictionary": names,
            "architecture": [sae.shape.architecture for sae in saes],
            "latents": [sae.shape.d_sae for sae in saes],
        }
        rows = pl.DataFrame(described | quality).hstack(pl.DataFrame(notes))
        shard.table("dictionaries", rows.with_columns(site=pl.lit(site.name), depth=site.depth))
        for number, (name, sae) in enumerate(zip(names, saes, strict=True)):
            shard.file(f"sae-{number}.safetensors", save(sae.cpu().state_dict()))
            if subject.random_seed is None:
                shard.vectors("directions", _decoder_rows(name, sae))

    work.once("keep", write)


def _decoder_rows(name: str, sae: Sae) -> pa.Table:
    size = sae.shape.d_sae
    columns = {
        "feature": [f"{name}/{latent}" for latent in range(size)],
        "kind": ["latent"] * size,
        "dictionary": [name] * size,
        "latent": np.arange(size, dtype=np.int32),
        "vector": vector_column(sae.W_dec.numpy()),
    }
    return pa.table(columns)


def _fit(corpus: Run, subject: Subject, site: Site, saes: list[Sae]) -> dict[str, Any]:
    sequences = first_sequences(corpus, "test", TEST_POSITIONS, 0)
    rows, total, squares = 0, 0.0, 0.0
    errors, fired = np.zeros(len(saes)), [np.zeros(sae.shape.d_sae) for sae in saes]
    for x in activations(subject.load(), corpus, sequences, site.name):
        wide = x.cpu().double().numpy()
        rows, total, squares = rows + len(x), total + wide.sum(0), squares + (wide**2).sum()
        for number, sae in enumerate(saes):
            errors[number] += (x - sae(x)).square().sum().item()
            fired[number] += (sae.encode(x) > 0).sum(0).cpu().numpy()
    return {
        "positions": [rows] * len(saes),
        "l0": [counts.sum() / rows for counts in fired],
        "dead": [int((counts == 0).sum()) for counts in fired],
        "variance_explained": 1 - errors / (squares - np.square(total).sum() / rows),
    }


def _losses(corpus: Run, subject: Subject, site: Site, saes: list[Sae]) -> dict[str, Any]:
    """Next-token loss as it is, with the site zeroed, and with each SAE's reconstruction there."""
    model = subject.load()

    def replace(change: Any, x: Tensor) -> Tensor:
        kept = 1 + subject.options.bos  # position 0 is an outlier, and no SAE here has seen one
        return torch.cat([x[:, :kept], change(x[:, kept:])], dim=1)

    edits = [[Edit(site.name, partial(replace, new), False)] for new in (torch.zeros_like, *saes)]
    rows = positions_of(first_sequences(corpus, "test", LOSS_POSITIONS, 0))
    sums, count = np.zeros(1 + len(edits)), 0
    for batch in batches(corpus, rows, batch_tokens(model)):
        tokens, line, column, _ = map(torch.from_numpy, batch)
        count += len(line)
        swept = sweep(model, tokens, [[], *edits], [model.final_site], (line, column - 1))
        for number, found in enumerate(swept):
            sums[number] -= model.log_probs_of(found[model.final_site], tokens[line, column]).sum()
    intact, zeroed, *patched = sums / count
    return {"loss": patched, "intact_loss": [intact] * len(saes), "zero_loss": [zeroed] * len(saes)}
