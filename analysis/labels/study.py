"""The rows and activations that all the probes of one `probe-labels` command share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.labels.latents import PooledLatents
from analysis.samples.labelled.dataset import Dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.activations.pooling import LEARNED, Pooled
from ingest.model.sites import Site
from ingest.text.vocabulary import detokenizer

if TYPE_CHECKING:
    import torch

    from analysis.labels.calibration import Scorer
    from analysis.labels.cross_validation import Predictions

BEFORE, AFTER = 12, 4
"""Tokens around a labelled position in its passage."""


@dataclass(frozen=True)
class Study:
    """What the runs of one command share."""

    options: LabelOptions
    dataset: Dataset
    model_facts: dict[str, Any]
    vectors: dict[str, list[Pooled]]
    """By control, none or random-weights: one for each of the data set's sources."""
    model_free: dict[tuple[str, int], "Predictions"] = field(default_factory=dict)
    """The predictions of the controls that need no site, by control and seed, once made."""

    latents: list[PooledLatents] = field(default_factory=list)
    """For each source, if this study is of an SAE's latents."""

    def x(self, control: str, site: Site) -> Any:
        if self.latents:
            from scipy.sparse import vstack

            return vstack([part.matrix() for part in self.latents], format="csr")
        return np.concatenate([part.at(site.name) for part in self.vectors[control]])

    def scorer(self, control: str, site: Site, k: int | None, seed: int) -> "Scorer":
        """Make what fits and scores the probe on the model's vectors, or an untrained model's."""
        from analysis.labels.cross_validation import probe_scorer
        from analysis.labels.learned_pooling import AttentionScorer, StoredTokens
        from analysis.methods.probe_methods.sparse import method_named

        if self.options.pool == LEARNED:
            tokens = StoredTokens(self.vectors[control], site.name)
            return AttentionScorer(self.dataset, seed, tokens, self.device)
        x, method = self.x(control, site), method_named(self.options.method, k)
        return probe_scorer(self.dataset, seed, x, method, self.usable(x), self.device)

    @property
    def device(self) -> "torch.device":
        from ingest.model.device import find_device

        return find_device(self.options.device)

    def usable(self, x: np.ndarray) -> np.ndarray | None:
        """[row]: those that may be fitted on, if not all."""
        return self.dataset.usual(x) if self.options.drop_outliers and not self.latents else None

    @cached_property
    def passages(self) -> pl.Series:
        from analysis.labels.cross_validation import tokens_of

        source = self.dataset.sources[0]
        spell, tokens = detokenizer(source.corpus.read("tokens")), tokens_of(self.dataset)
        if source.of_documents:
            return pl.Series([spell(ids.tolist()) for ids in tokens])
        return pl.Series(
            f"{spell(ids[max(0, at - BEFORE) : at])}[{spell(ids[at : at + 1])}]"
            f"{spell(ids[at + 1 : at + 1 + AFTER])}"
            for ids, at in zip(tokens, self.dataset.rows["position"], strict=True)
        )
