"""The language model behind named sites."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ingest.model.checkpoint import Checkpoint
from ingest.model.device import computing, find_device
from ingest.model.loading import load
from ingest.model.options import ModelOptions
from ingest.model.sites import last_block_before
from ingest.model.stepper import TokenTable
from ingest.model.unembedding import Unembedding
from store.errors import UserError, unknown

Hook = tuple[str, Callable[[Tensor], Tensor | None]]
PositionIndex = tuple[Tensor, Tensor]
"""Indices into the batch and into the positions, of equal length."""
MOST_LOGITS = 2**26


class _StopForwardError(Exception):
    """Ends a forward pass once the deepest site has been read."""


@dataclass
class ActivationReader:
    """Gathers activations at given positions during one forward pass."""

    sites: Sequence[str]
    positions: PositionIndex
    found: dict[str, Tensor]
    narrowed: bool = False

    def hooks(self) -> list[Hook]:
        return [(site, self._reader(site)) for site in self.sites]

    def narrow(self, *streams: Tensor) -> Any:
        self.narrowed = True
        return tuple(stream[self.positions][:, None] for stream in streams)

    def _reader(self, site: str) -> Callable[[Tensor], None]:
        def read(x: Tensor) -> None:
            self.found[site] = (x if self.narrowed else x[self.positions]).flatten(1).float()
            if len(self.found) == len(self.sites):
                raise _StopForwardError

        return read


class Model:
    """A model with raw weights, in evaluation mode. With `random_seed`, freshly initialised."""

    def __init__(
        self, checkpoint: Checkpoint, options: ModelOptions, random_seed: int | None = None
    ) -> None:
        self.checkpoint = checkpoint
        self.device = find_device(options.device)
        self.reduced = options.dtype == "bfloat16"
        self.bridge, self.stepper, self._unembedding = load(
            checkpoint, self.device, self.reduced, random_seed
        )
        self.family, config = self.stepper.family, self.stepper.config
        self.bos: int | None = None
        if options.bos:
            self.bos = self.family.bos_token(config)
            if self.bos is None:
                raise UserError(f"{checkpoint.name} names no BOS token. Leave out --bos.")

    @property
    def final_site(self) -> str:
        return self.checkpoint.site(self.checkpoint.n_layers).name

    @property
    def unembedding(self) -> Unembedding:
        if self._unembedding is None:
            raise UserError(
                f"residb cannot reproduce the logits of {self.checkpoint.name} from its last "
                "residual, so it gives no probabilities for it. Probes need none."
            )
        return self._unembedding

    def site_widths(self, sites: Sequence[str]) -> dict[str, int]:
        """The length of each site's vectors. Refuses a site that has none."""
        tokens = torch.zeros(1, 2, dtype=torch.long)
        return {s: x.shape[1] for s, x in self.read(tokens, sites, last_positions(tokens)).items()}

    def token_embeddings(self) -> Tensor:
        """The rows of the embedding matrix, padding included."""
        return self.bridge.W_E.detach().cpu()

    def first_residuals(self, positions: int) -> tuple[Tensor, Tensor | None]:
        """Depth 0 as a vector for each token, plus one for each of so many positions if any are
        learned. It has whatever scale, norm or projection the model gives its embeddings."""
        site, ids = self.checkpoint.site(0).name, torch.arange(self.checkpoint.vocabulary)[:, None]
        parts = [self.read(own, [site], last_positions(own))[site].cpu() for own in ids.split(4096)]
        if not hasattr(self.bridge, "pos_embed"):
            return torch.cat(parts), None
        columns = torch.arange(positions)
        along = self.read(ids[:1].expand(1, positions), [site], (0 * columns, columns))[site].cpu()
        return torch.cat(parts), along - along[0]

    def usual_name(self, site: str, usual: str) -> str:
        """`usual` if it names the same tensor as `site` in this model, and otherwise `site`."""
        return usual if self.bridge.hook_dict.get(usual) is self._point(site) else site

    @contextmanager
    def hooked(self, hooks: Iterable[Hook]) -> Iterator[None]:
        """Compute without gradients, with hooks that last exactly as long as the block."""
        with ExitStack() as stack:
            for site, hook in hooks:
                # Some sites fire, or have their usual shape, only for hooks that are added so.
                (point := self._point(site)).add_hook(partial(_call, site, hook))
                stack.callback(_remove_last_hook, point)
            with computing(self.device, self.reduced):
                yield

    def _point(self, site: str) -> Any:
        points = self.bridge.hook_dict
        if site not in points:
            raise unknown("site", site, points)
        if re.search(r"hook_(pattern|attn_scores|cos|sin|rot_[qk])$|rotary_emb", site):
            raise UserError(f"{site} has no vector for each position. Choose another site.")
        return points[site]

    def prepend_bos(self, tokens: Tensor, positions: PositionIndex) -> tuple[Tensor, PositionIndex]:
        """Tokens and positions on the device, moved along by the BOS token if there is one."""
        rows, columns = (index.to(self.device) for index in positions)
        tokens = tokens.to(self.device, torch.long)
        if self.bos is not None:
            tokens, columns = torch.nn.functional.pad(tokens, (1, 0), value=self.bos), columns + 1
        if tokens.shape[1] > self.checkpoint.context:
            raise UserError(
                f"{self.checkpoint.name} reads at most {self.checkpoint.context} tokens, "
                f"not {tokens.shape[1]}. Use shorter sequences."
            )
        return tokens, (rows, columns)

    def reader(
        self, tokens: Tensor, sites: Sequence[str]
    ) -> Callable[[Tensor, PositionIndex], dict[str, Tensor]]:
        """`read` for batches that consist of these tokens, with the work on each done only once."""
        ids = torch.cat([tokens, tokens.new_tensor([self.bos or 0])]).to(self.device)
        with self.hooked([]):
            table = self.stepper.token_table(ids, list(sites))
        return lambda batch, positions: self.read(batch, sites, positions, table)

    def read(
        self,
        tokens: Tensor,
        sites: Sequence[str],
        positions: PositionIndex,
        table: TokenTable | None = None,
    ) -> dict[str, Tensor]:
        """Activations [place, width] of tokens [batch, position], stopping at the deepest site.

        Attention is causal, so rows may be padded on the right with any token.
        """
        tokens, positions = self.prepend_bos(tokens, positions)
        reader = ActivationReader(sites, positions, {})
        with self.until_read(reader):
            if self.stepper.knows(list(sites)):
                self.step(
                    self.stepper.embed(tokens), 0, reader, known=table[tokens] if table else ()
                )
            else:
                self.bridge(tokens)
        return reader.found

    @contextmanager
    def until_read(self, reader: ActivationReader, edits: Iterable[Hook] = ()) -> Iterator[None]:
        """Run the block's forward pass under `edits`, only until `reader` has all its sites."""
        with self.hooked([*edits, *reader.hooks()]), suppress(_StopForwardError):
            yield
        for site in set(reader.sites) - reader.found.keys():
            raise UserError(f"{self.checkpoint.name} computes nothing at {site}. Choose another.")
        for site, x in reader.found.items():
            # A norm layer squares its input, and turns an overflow into harmless-looking zeros.
            if not x.norm(dim=1).isfinite().all():
                raise UserError(
                    f"The activations at {site} overflow or are NaN. "
                    "Check the model's weights, and lower any --norm."
                )

    def step(
        self,
        x: Tensor,
        first: int,
        reader: ActivationReader,
        narrow: bool = True,
        known: Sequence[Tensor] = (),
    ) -> None:
        """Step from block `first`. The last block that counts drops the positions nobody reads."""
        last = max(last_block_before(site) for site in reader.sites)
        for index in range(first, self.checkpoint.n_layers):
            pick = reader.narrow if narrow and index == last else None
            x, _ = self.stepper.block(index, x, narrow=pick, known=() if index else known)

    def predict(self, tokens: Tensor) -> Tensor:
        """Log-probabilities [batch, vocabulary] of the token after each row."""
        final = self.read(tokens, [self.final_site], last_positions(tokens))[self.final_site]
        return self.log_probs(final)

    def log_probs(self, final: Tensor) -> Tensor:
        """Next-token log-probabilities [row, vocabulary] of the final residual [row, d_model]."""
        with torch.no_grad():
            logprobs = self.unembedding(final).log_softmax(-1)
        if logprobs[:, 0].isnan().any():  # one bad logit spoils its whole row
            raise UserError(f"{self.checkpoint.name} predicts NaN. Check its weights.")
        return logprobs

    def each_log_probs(self, finals: Sequence[Tensor]) -> Iterator[Tensor]:
        """`log_probs` of equal batches, several to one reading of the unembedding matrix."""
        size = len(finals[0])
        together = max(1, MOST_LOGITS // 2 // self.checkpoint.vocabulary // size)
        for start in range(0, len(finals), together):
            yield from self.log_probs(torch.cat([*finals[start : start + together]])).split(size)

    def log_probs_of(self, final: Tensor, tokens: Tensor) -> Tensor:
        """The log-probability of one token for each row."""
        return -self.loss_and_entropy(final, tokens)[0].cpu()

    def loss_and_entropy(
        self, final: Tensor, tokens: Tensor, entropy: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """For each final residual: −log P(its token), and the entropy if it is asked for."""
        found = self.unembedding.loss_and_entropy(final, tokens.to(final.device).long(), entropy)
        if found[0].isnan().any():
            raise UserError(f"{self.checkpoint.name} predicts NaN. Check its weights.")
        return found


def _call(site: str, job: Callable, x: Tensor, hook: Any) -> Tensor | None:
    if x.dim() < 3:
        raise UserError(f"{site} has no vector for each position. Choose another site.")
    return job(x)


def _remove_last_hook(point: Any) -> None:
    point.fwd_hooks.pop().hook.remove()


def last_positions(tokens: Tensor) -> PositionIndex:
    batch, length = tokens.shape
    return torch.arange(batch), torch.full((batch,), length - 1)
