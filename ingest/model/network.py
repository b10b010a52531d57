"""A loaded model: its weights, the hook points of its sites, and its unembedding."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import Layout
from ingest.model.checkpoint import Checkpoint
from ingest.model.device import precise_dtype, upload
from ingest.model.loading import hook_points, load
from ingest.model.options import ModelOptions
from ingest.model.products import computing
from ingest.model.sites import HEAD_INPUTS, HEAD_VECTORS, Part, Site
from ingest.model.stepper import TokenTable
from ingest.model.unembedding import Unembedding
from ingest.model.versions import Weights
from store.errors import UserError, unknown

Hook = tuple[Site | str, Callable[[Tensor], Tensor | None]]
_NO_VECTORS = re.compile(r"hook_(pattern|attn_scores|cos|sin|rot_[qk])$|rotary_emb")


class Network:
    """A model with raw weights, in evaluation mode. With `random_seed`, freshly initialised.

    `changes` and `beside` are as in `ModelConfig`.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: ModelOptions,
        random_seed: int | None = None,
        changes: tuple[tuple[str, float], ...] | None = None,
        beside: Weights | None = None,
    ) -> None:
        self.checkpoint, self.weights = checkpoint, Weights(checkpoint, random_seed, changes)
        self.reduced = options.dtype == "bfloat16"
        self.placement, loaded = load(self.weights, options.device, self.reduced, beside)
        self.bridge, self.stepper, self._unembedding = loaded
        self.device = self.placement.home
        self.family, config = self.stepper.family, self.stepper.config
        self.heads: int = self.bridge.cfg.n_heads
        self.final = checkpoint.site(checkpoint.n_layers)
        """The residual after the last block."""
        self.precise = precise_dtype(self.device)
        self.lock = self.bridge.__dict__.setdefault("_lock", threading.RLock())
        """Held while the model computes, since one thread's hooks would fire in another's pass."""
        self._is_muted = False
        self.bos: int | None = None
        if options.bos:
            self.bos = checkpoint.added_bos
            self.bos = self.family.bos_token(config) if self.bos is None else self.bos
            if self.bos is None:
                raise UserError(f"{checkpoint.name} names no BOS token. Leave out --bos.")

    @property
    def final_site(self) -> str:
        return self.final.name

    @cached_property
    def long_from(self) -> int | None:
        """The length from which on it turns to other rotary frequencies, as Phi-3 does."""
        config = self.stepper.config
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "longrope":
            return None
        key = "original_max_position_embeddings"
        return 1 + (rope.get(key) or getattr(config, key, config.max_position_embeddings))

    @cached_property
    def has_sinks(self) -> bool:
        """Whether its heads can attend to a learned sink, so that a pattern sums to less than 1."""
        return any(
            name.endswith(".sinks") for name, _ in self.bridge.original_model.named_parameters()
        )

    @property
    def has_probabilities(self) -> bool:
        """Whether its next-token probabilities passed the checks at loading."""
        return not isinstance(self._unembedding, str)

    @property
    def unembedding(self) -> Unembedding:
        if isinstance(self._unembedding, str):
            raise UserError(self._unembedding)
        return self._unembedding

    def token_embeddings(self) -> Tensor:
        """The rows of the embedding matrix, padding included."""
        return self.bridge.W_E.detach().cpu()

    def usual_name(self, site: str, usual: str) -> str:
        """`usual` if it names the same tensor as `site` in this model, and otherwise `site`."""
        return usual if hook_points(self.bridge).get(usual) is self._point(Site.of(site)) else site

    def has(self, site: Site) -> bool:
        return site.all_heads.name in hook_points(self.bridge)

    def require(self, site: Site) -> None:
        """Refuse a site that this model lacks."""
        self._point(site)

    def put(self, values: np.ndarray | Tensor) -> Tensor:
        """An array of the host's on the device, without waiting for it to arrive."""
        return upload(values, self.device)

    @contextmanager
    def hooked(self, hooks: Iterable[Hook], gradients: bool = False) -> Iterator[None]:
        """Compute in the model's precision, with hooks that last exactly as long as the block."""
        with self.lock, ExitStack() as stack:
            for name, job in hooks:
                hook = self.at_home(job)
                site = Site.of(name)
                point = self._point(site)
                # Some sites fire, or have their usual shape, only for hooks that are added so.
                point.add_hook(partial(self._call, site, hook))
                stack.callback(_remove_last_hook, point)
            with computing(self.device, self.reduced, gradients):
                yield

    def _call(self, site: Site, job: Callable, x: Tensor, hook: Any) -> Tensor | None:
        if x.dim() < 3:
            raise UserError(f"{site.name} has no vector for each position. Choose another site.")
        return None if self._is_muted else job(x)

    def unhooked_mlp(self, block: int, x: Tensor) -> Tensor:
        """An MLP's output on another residual. No edit or readout sees this call."""
        self._is_muted = True
        try:
            return self.stepper.mlp(block, x)
        finally:
            self._is_muted = False

    def at_home(self, hook: Callable[[Tensor], Tensor | None]) -> Callable[[Tensor], Tensor | None]:
        """The hook, for activations of a block that may lie on another device."""

        def moving(x: Tensor) -> Tensor | None:
            result = hook(x.to(self.device))
            return None if result is None else result.to(x.device)

        return moving if self.placement.blocks else hook

    def require_vectors(self, site: Site) -> None:
        """Refuse a site whose activations are no vector of one length at each position."""
        if _NO_VECTORS.search(site.part) or site.part in HEAD_INPUTS:
            raise UserError(f"{site.name} has no vector for each position. Choose another site.")

    def require_room(self, tokens: int) -> None:
        if tokens > self.checkpoint.context:
            raise UserError(
                f"{self.checkpoint.name} reads at most {self.checkpoint.context} tokens, "
                f"not {tokens}. Use shorter sequences."
            )

    def _point(self, site: Site) -> Any:
        points, site = hook_points(self.bridge), site.all_heads
        if site.part in HEAD_VECTORS:
            raise UserError(
                f"residb cannot give each head of {self.checkpoint.name} its own query, key and "
                "value, as it is off the fast path. Name whole heads."
            )
        if site.name not in points:
            alike = [name for name in points if Site.of(name).block in (site.block, None)]
            raise unknown("site", site.name, alike if site.block is not None else points)
        point = points[site.name]
        # For experts, TransformerLens lets these names stand for the whole layer's input or output.
        layer, _, hook = site.name.rpartition(".")
        ends = [points.get(f"{layer}.{end}") for end in ("hook_in", "hook_out")]
        if hook in ("hook_pre", "hook_post") and any(point is end for end in ends):
            raise UserError(
                f"Block {site.block} of {self.checkpoint.name} is a mixture of experts, so it has "
                f"no neurons of its own. Use its output, blocks.{site.block}.{Part.MLP}."
            )
        return point

    def embed(self, tokens: Tensor, layout: Layout) -> Tensor:
        """The stepper's first input, [line, column] -> [line, column, d_model]."""
        with self.lock, computing(self.device, self.reduced):
            return self.stepper.embed(tokens, layout)

    def token_table(
        self, tokens: np.ndarray, cells: int, sites: Sequence[Site]
    ) -> TokenTable | None:
        """The first block's work on these tokens, if passes over so many cells gain from that."""
        distinct = np.flatnonzero(np.bincount(tokens))
        if self.device.type != "cpu" or len(distinct) > 0.8 * cells:
            return None
        with self.lock, computing(self.device, self.reduced):
            return self.stepper.token_table(self.put(distinct), sites)

    def log_probs(self, final: Tensor) -> Tensor:
        """Next-token log-probabilities [row, vocabulary] of the final residual [row, d_model]."""
        with torch.no_grad():
            logprobs = self.unembedding(final.to(self.device)).log_softmax(-1)
        if not (final.norm(dim=-1).isfinite().all() and logprobs[:, 0].isfinite().all()):
            raise UserError(
                f"{self.checkpoint.name} overflows or predicts NaN. Check its weights, and lower "
                "any --norm."
            )
        return logprobs


def _remove_last_hook(point: Any) -> None:
    point.fwd_hooks.pop().hook.remove()
