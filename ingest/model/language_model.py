"""The language model behind named sites. No other module imports TransformerLens."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformer_lens import TransformerBridge
from transformer_lens.model_bridge.sources import build_bridge_from_module

from ingest.model.checkpoint import Checkpoint
from ingest.model.device import QuickLinear, find_device
from ingest.model.family import family_of
from ingest.model.options import ModelOptions
from ingest.model.sites import last_block_before
from ingest.model.stepper import Stepper, TokenTable
from ingest.model.unembedding import Unembedding, checked_unembedding, plain_logits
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
        self.bridge, self._unembedding = _boot(checkpoint, self.device, random_seed)
        config = self.bridge.original_model.config
        self.family = family_of(config.model_type)
        self.stepper = Stepper(self.bridge, self.family)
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

    def embeddings(self) -> tuple[Tensor, Tensor | None]:
        """The token embeddings, padding rows included, and any learned position embeddings."""
        table = getattr(self.bridge, "pos_embed", None)
        learned = None if table is None else self.bridge.W_pos[self.bos is not None :].cpu()
        return self.bridge.W_E.detach().cpu(), learned

    @contextmanager
    def hooked(self, hooks: Iterable[Hook]) -> Iterator[None]:
        """Compute without gradients, with hooks that last exactly as long as the block."""
        handles = []
        try:
            for site, hook in hooks:
                point = self._point(site)
                handles.append(point.register_forward_hook(lambda _m, _i, x, f=hook: f(x)))
            precision = torch.autocast(self.device.type, torch.bfloat16, self.reduced)
            with torch.no_grad(), precision, QuickLinear():
                yield
        finally:
            for handle in handles:
                handle.remove()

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


def last_positions(tokens: Tensor) -> PositionIndex:
    batch, length = tokens.shape
    return torch.arange(batch), torch.full((batch,), length - 1)


@lru_cache(maxsize=1)
def _boot(
    checkpoint: Checkpoint, device: torch.device, random_seed: int | None
) -> tuple[Any, Unembedding | None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder, settings = str(checkpoint.folder), {"attn_implementation": "eager"}
    try:
        if random_seed is None:
            plain, loading = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=torch.float32, output_loading_info=True, **settings
            )
            if missing := sorted(loading["missing_keys"]):  # transformers would make them up
                raise UserError(
                    f"{checkpoint.name} lacks weights such as {missing[0]}. "
                    "Save the whole causal language model, with its head."
                )
        else:
            config = transformers.AutoConfig.from_pretrained(folder)
            with torch.random.fork_rng([]):
                torch.manual_seed(random_seed)
                plain = transformers.AutoModelForCausalLM.from_config(
                    config, dtype=torch.float32, **settings
                )
        plain = plain.eval().to(device)
        expected = plain_logits(plain)  # now, since the bridge rewires the model
        if (checkpoint.folder / "tokenizer.json").exists():
            bridge = TransformerBridge.boot_transformers(folder, hf_model=plain)
        else:  # a game model
            bridge = build_bridge_from_module(plain, type(plain).__name__, hf_config=plain.config)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"TransformerLens cannot load {checkpoint.name}: {cause}") from error
    bridge = bridge.requires_grad_(False).eval()
    return bridge, checked_unembedding(bridge, expected)
