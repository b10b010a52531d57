"""A counterfactual that is the prompt with noise on a span's embeddings (Meng et al., 2022)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ingest.activations.positions import Positions
from ingest.model.engine.passages import Passages
from ingest.model.sites import Site

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.edits import Edit
    from ingest.model.engine.windows import Cells
    from ingest.model.language_model import Model

DEVIATIONS = 3
"""The noise's standard deviation, as a multiple of that of the span's embeddings."""
_EMBEDDING = Site(None, "hook_embed")
"""The tokens' embeddings alone, without those of their positions."""


@dataclass(frozen=True)
class Noise:
    """Gaussian noise on the embeddings at some positions. It depends on the prompt and the seed."""

    at: Positions
    seed: int
    scale: float | None = None
    """The noise's standard deviation, once it has been measured."""

    def scale_on(self, model: Model, rows: pl.DataFrame) -> float:
        """Measure the scale of the noise, from the embeddings of the span in these prompts."""
        from ingest.model.engine.readouts import activation

        chosen = self.at.tokens().join(rows, "sequence")
        tokens = chosen.select(pl.col("prompt").list.get("position")).to_series().to_numpy()
        distinct, counts = np.unique(tokens, return_counts=True)
        alone = Passages.of(distinct[:, None])
        ((x,),) = model.collect(alone, [[]], [activation(_EMBEDDING)])
        moments = [np.average(x.double().pow(n).mean(1), weights=counts) for n in (1, 2)]
        return DEVIATIONS * float(np.sqrt(moments[1] - moments[0] ** 2))

    def added_to(self, passages: Passages, mask: np.ndarray, model: Model) -> Passages:
        """Return passages that are always read with noise at the tokens of `mask` [token]."""
        return replace(passages, edits=[self._edit(passages, mask, model)])

    def _edit(self, passages: Passages, mask: np.ndarray, model: Model) -> Edit:
        from ingest.model.engine.batches import chosen
        from ingest.model.engine.edits import Edit

        assert self.scale is not None
        assert passages.prompt_lengths is not None
        # On the fast path, nothing but the positions' embeddings comes between the two sites.
        site = model.checkpoint.site(0) if model.stepper.usable else _EMBEDDING
        width = model.bridge.W_E.shape[1]
        parts = []
        for start, length in zip(passages.starts, passages.prompt_lengths, strict=True):
            in_passage = slice(start, start + length)
            rng = np.random.default_rng([self.seed, *passages.tokens[in_passage]])
            parts.append(rng.standard_normal((mask[in_passage].sum(), width), np.float32))
        vectors = self.scale * np.concatenate(parts)
        numbers = (mask.cumsum() - 1).clip(0)

        def change(x: Tensor, cells: Cells) -> Tensor:
            window = cells.window
            return x + cells.constant(vectors)[window.put(window.of(window.batch.padded(numbers)))]

        return Edit(site, change, chosen(mask), is_pointwise=True)
