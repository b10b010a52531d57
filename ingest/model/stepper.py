"""A faster forward pass for GPT-2 and GPT-NeoX, which runs TransformerLens's blocks one by one.

The bridge's own components do the work and fire their hooks. Stepping them from outside lets a
pass start in the middle, reuse keys and values, drop positions that nobody reads, do a token's work
only once, and use fused attention, none of which the bridge's own forward pass offers.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ingest.model.family import Family

_SITES = re.compile(
    r"blocks\.\d+\.(hook_(resid_pre|resid_post|attn_out|mlp_out)"
    r"|ln2\.hook_(normalized|out)|mlp\.hook_(in|pre|post))"
)

_IN_FIRST_MLP = re.compile(r"blocks\.0\.(ln2\.|mlp\.|hook_mlp_out)")
_TOKENS_AT_A_TIME = 1024

KeysValues = tuple[Tensor, Tensor]
"""Each [batch, head, position, d_head]."""


@dataclass(frozen=True)
class TokenTable:
    """The first block's queries, keys, values and MLP output for some tokens.

    With rotary positions and an MLP beside the attention, these depend on the token alone. They
    are eleven twelfths of the block's matrix products.
    """

    ids: Tensor
    parts: list[Tensor]

    def __getitem__(self, tokens: Tensor) -> list[Tensor]:
        index = torch.searchsorted(self.ids, tokens)
        return [torch.embedding(part, index) for part in self.parts]


class Stepper:
    def __init__(self, bridge: Any, family: Family) -> None:
        self.bridge = bridge
        self.config = bridge.original_model.config
        self.wiring = family.wiring(self.config)
        self.rotate = self.wiring.rotate if self.wiring else None
        self.parallel = bool(self.wiring and self.wiring.parallel_mlp)

    def knows(self, sites: list[str]) -> bool:
        """Whether stepping gives the bridge's own numbers at all these sites."""
        return self.wiring is not None and all(_SITES.fullmatch(site) for site in sites)

    def embed(self, tokens: Tensor) -> Tensor:
        """[batch, position] -> [batch, position, d_model]"""
        x = self.bridge.embed(tokens)
        if self.rotate:
            return x
        return x + self.bridge.pos_embed(torch.arange(tokens.shape[1], device=x.device)[None])

    def token_table(self, tokens: Tensor, sites: list[str]) -> TokenTable | None:
        """A table for unedited passes over these tokens, unless the sites or model rule it out."""
        helps = (
            self.parallel
            and self.rotate
            and self.knows(sites)
            and set(sites) != {"blocks.0.hook_resid_pre"}
        )
        if not helps or any(map(_IN_FIRST_MLP.match, sites)):
            return None
        block, ids = self.bridge.blocks[0], tokens.unique()
        streams = (self.embed(part[None]) for part in ids.split(_TOKENS_AT_A_TIME))
        pieces = [(*_project(block, x), block.mlp(block.ln2(x))) for x in streams]
        return TokenTable(ids, [torch.cat(part, dim=1)[0] for part in zip(*pieces, strict=True)])

    def block(
        self,
        index: int,
        x: Tensor,
        past: KeysValues | None = None,
        narrow: Callable[..., Sequence[Tensor]] | None = None,
        known: Sequence[Tensor] = (),
    ) -> tuple[Tensor, KeysValues]:
        """Run a block on [batch, position, d_model].

        With `past`, `x` is the single position that follows it. `narrow` picks, from each stream
        that it is given, the positions that go on through the rest of the block. `known` is what
        a `TokenTable` holds for these positions.
        """
        block = self.bridge.blocks[index]
        x = block.hook_in(x)
        q, k, v, *fed = known or _project(block, x)
        mixed, keys_values = self._attend(x, (q, k, v), past)
        if narrow:
            x, mixed, *fed = narrow(x, mixed, *fed)
        attended = block.attn.hook_out(block.attn.o(mixed))
        if self.parallel:
            x = (fed[0] if fed else block.mlp(block.ln2(x))) + attended + x
        else:
            x = x + attended
            x = x + block.mlp(block.ln2(x))
        return block.hook_out(x), keys_values

    def _attend(
        self, x: Tensor, projected: Sequence[Tensor], past: KeysValues | None
    ) -> tuple[Tensor, KeysValues]:
        batch, length, _ = x.shape
        heads = self.config.num_attention_heads
        q, k, v = (part.reshape(batch, length, heads, -1).transpose(1, 2) for part in projected)
        if self.rotate:
            offset = past[0].shape[2] if past else 0
            positions = torch.arange(offset, offset + length, device=x.device)[None]
            q, k = self.rotate(q, k, *self.bridge.rotary_emb(x, positions))
        if past:
            k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
        mixed = scaled_dot_product_attention(q, k, v, is_causal=past is None)
        return mixed.transpose(1, 2).reshape(batch, length, -1), (k, v)


def _project(block: Any, x: Tensor) -> list[Tensor]:
    """Queries, keys and values, each [batch, position, d_model]."""
    normed = block.ln1(x)
    return [part(normed).flatten(2) for part in (block.attn.q, block.attn.k, block.attn.v)]
