"""The run that trains or imports a tuned lens, keeps it, and measures it on test text."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.samples.options import SampleOptions
from analysis.samples.sample import sample
from analysis.usage.options import LensOptions
from ingest.activations.capture import capture
from ingest.features.options import FeatureOptions
from ingest.features.selection import select_features
from ingest.model.config import ModelConfig
from ingest.model.corrections import LENS_LOGITS, ROUNDING
from store.errors import UserError
from store.files import file_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    from ingest.model.language_model import Model

HELD_OUT = {"validation": 1024, "test": 2048}
"""Positions that KL is measured on, spread over ten times as many tokens."""

TUNED_LENS = Kind("tuned_lens", (LENS_LOGITS, ROUNDING), latest_by=(), overlapping=False)


def lens_depths(options: LensOptions, n_layers: int) -> list[int]:
    """The depths that get a translator."""
    if options.later is None:
        return [*range(n_layers)]
    return [*range(options.depth, min(n_layers, options.depth + options.later + 1))]


def stored_lens(store: Folder, corpus: Run, model_config: ModelConfig, options: LensOptions) -> Run:
    spec: dict[str, Any] = {"steps": options.lens_steps}
    if options.lens:
        from analysis.usage import tuned_lens as tuned

        tuned.load_weights(tuned.new_lens(model_config.load()), options.lens)  # refuse it early
        spec = {
            "name": Path(options.lens).name,
            "files": [*map(file_digest, tuned.lens_files(options.lens))],
        }
    sizes = SampleOptions(
        positives=10,
        heldout=1,
        pool_tokens=0 if options.lens else options.lens_tokens,
        validation_tokens=0 if options.lens else 10 * HELD_OUT["validation"],
        test_tokens=10 * HELD_OUT["test"],
        seed=options.seed,
    )
    # Only the natural rows matter, but a sample is of some feature: the commonest bigram serves.
    rows = sample(store, select_features(store, corpus, FeatureOptions(), 1), sizes, "document")
    start, stop = rows.facts["natural"]["validation"]
    if start == stop and not options.lens:
        raise UserError("The corpus is too small for a lens: it has no validation document.")
    layers = model_config.checkpoint.n_layers
    depths = lens_depths(options, layers)
    spec |= {"depths": depths} if len(depths) < layers else {}
    sites = [model_config.checkpoint.site(depth) for depth in [*depths, layers]]
    captured = capture(store, corpus, rows, model_config, sites, "float16")

    def build(work: Work) -> None:
        work.map("lens", partial(_one_depth, rows, captured, model_config, options), depths)

    tokens = len(depths) * 256 * (0 if options.lens else min(options.lens_steps, 150))
    cost = model_config.cost(tokens, 0, 4 * tokens)
    return ensure(store, TUNED_LENS, spec, {"capture": captured}, build, cost=cost)


def load_lens(run: Run, model: "Model") -> Any:
    from safetensors.torch import load_file

    from analysis.usage.tuned_lens import new_lens

    lens = new_lens(model)
    for depth in run.spec.get("depths", range(len(lens))):
        lens[depth].load_state_dict(load_file(run.folder / f"translator-{depth}.safetensors"))
    return lens.requires_grad_(False)


def _one_depth(
    rows: Run,
    captured: Run,
    model_config: ModelConfig,
    options: LensOptions,
    shard: Shard,
    depth: int,
) -> None:
    import torch
    from safetensors.torch import save

    from analysis.samples.sources import Captured
    from analysis.usage import tuned_lens as tuned

    model = model_config.load()
    sources = [
        Captured(captured, site) for site in (model.checkpoint.site(depth).name, model.final_site)
    ]

    def pairs(split: str) -> tuned.Pairs:
        start, stop = rows.facts["natural"][split]
        chosen = np.unique(
            np.linspace(start, stop - 1, HELD_OUT.get(split, stop - start)).astype(int)
        )
        return tuned.Pairs(*(torch.tensor(s.take(chosen), device=model.device) for s in sources))

    lens, test = tuned.new_lens(model), pairs("test")
    result: dict[str, Any] = {
        "logit_kl": tuned.held_out_kl(lens, depth, test),
        "steps": None,
        "levelled_off": None,
    }
    if options.lens:
        tuned.load_weights(lens, options.lens)
    else:
        result["steps"], result["levelled_off"] = tuned.train_translator(
            lens, depth, pairs("train"), pairs("validation"), options.lens_steps, options.seed
        )
    result |= {
        "depth": depth,
        "tuned_kl": tuned.held_out_kl(lens, depth, test),
        "positions": len(test.hidden),
    }
    shard.table("lens_scores", pl.DataFrame([result]))
    shard.file(f"translator-{depth}.safetensors", save(lens[depth].cpu().state_dict()))
