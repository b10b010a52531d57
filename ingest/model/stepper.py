"""A faster forward pass for families with a `Wiring`: TransformerLens's blocks, one by one.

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

from ingest.model.attention import KeysValues, attend, attend_after, rotate
from ingest.model.family import Family, Wiring
from ingest.model.sites import last_block_before

_SITES = re.compile(
    r"blocks\.\d+\.(hook_(resid_pre|resid_post|attn_out|mlp_out)"
    r"|ln2\.hook_(normalized|out)|mlp\.hook_(in|pre|post))"
)

_IN_FIRST_MLP = re.compile(r"blocks\.0\.(ln2\.|mlp\.|hook_mlp_out)")
_TOKENS_AT_A_TIME = 1024


@dataclass(frozen=True)
class TokenTable:
    """The first block's queries, keys and values for some tokens, and perhaps its MLP's output.

    With rotary positions the first three depend on the token alone, and so does an MLP beside the
    attention. All four are eleven twelfths of the block's matrix products.
    """

    ids: Tensor
    parts: list[Tensor]

    def __getitem__(self, tokens: Tensor) -> list[Tensor]:
        index = torch.searchsorted(self.ids, tokens)
        return [torch.embedding(part, index) for part in self.parts]


class Stepper:
    def __init__(self, bridge: Any, family: Family) -> None:
        self.bridge, self.family = bridge, family
        self.config = bridge.original_model.config.get_text_config()
        self.usable = bool(wiring := family.wiring(self.config))
        self.wiring = wiring or Wiring(parallel_mlp=False)

    def knows(self, sites: Sequence[str]) -> bool:
        """Whether stepping gives the bridge's own numbers at all these sites."""
        return self.usable and all(_SITES.fullmatch(site) for site in sites)

    def embed(self, tokens: Tensor, after: int | None = None) -> Tensor:
        """[batch, position] -> [batch, position, d_model]

        With `after`, the tokens are alternatives for the position after so many.
        """
        x = self.bridge.embed(tokens)
        return x if self.wiring.rotary else x + self.bridge.pos_embed(_positions(x, after))

    def token_table(self, tokens: Tensor, sites: list[str]) -> TokenTable | None:
        """A table for unedited passes over these tokens, unless the sites or model rule it out."""
        if not (self.wiring.rotary and self.knows(sites)) or max(map(last_block_before, sites)) < 0:
            return None
        block, ids = self.bridge.blocks[0], tokens.unique()
        with_mlp = self.wiring.parallel_mlp and not any(map(_IN_FIRST_MLP.match, sites))
        streams = (self.embed(part[None]) for part in ids.split(_TOKENS_AT_A_TIME))
        pieces = [
            self._project(block, x) + ([self._mlp(block, x)] if with_mlp else []) for x in streams
        ]
        return TokenTable(ids, [torch.cat(part, dim=1)[0] for part in zip(*pieces, strict=True)])

    def block(
        self,
        index: int,
        x: Tensor,
        past: KeysValues | None = None,
        narrow: Callable[..., Sequence[Tensor]] | None = None,
        known: Sequence[Tensor] = (),
    ) -> tuple[Tensor, KeysValues]:
        """Run a block on [batch, position, d_model]. Gives the keys and values of `x` too.

        With `past`, the positions of `x` are alternatives for the one that follows it. `narrow`
        picks, from each stream that it is given, the positions that go on through the rest of the
        block. `known` is what a `TokenTable` holds for these positions.
        """
        block, settings = self.bridge.blocks[index], self.wiring.attention(index)
        x = block.hook_in(x)
        projected = known or self._project(block, x)
        (q, k, v), fed = self._heads(index, x, projected[:3], past), projected[3:]
        heads = attend_after(past, q, k, v, settings) if past else attend(q, k, v, settings)
        mixed = heads.transpose(1, 2).flatten(2)
        if narrow:
            x, mixed, *fed = narrow(x, mixed, *fed)
        attended = block.attn.hook_out(block.attn.o(mixed))
        if self.wiring.parallel_mlp:
            x = (fed[0] if fed else self._mlp(block, x)) + attended + x
        else:
            x = x + (block.ln1_post(attended) if self.wiring.output_norms else attended)
            x = x + self._mlp(block, x)
        return block.hook_out(x), (k, v)

    def keys_values(self, index: int, x: Tensor, past: KeysValues | None = None) -> KeysValues:
        """What `block` gives beside its output, for a block whose output nobody reads."""
        block = self.bridge.blocks[index]
        _, k, v = self._heads(index, x, self._project(block, block.hook_in(x)), past)
        return k, v

    def _project(self, block: Any, x: Tensor) -> list[Tensor]:
        """Queries, keys and values, each [batch, position, all heads' coordinates]."""
        normed, attention = block.ln1(x), block.attn
        q, k, v = (part(normed).flatten(2) for part in (attention.q, attention.k, attention.v))
        if self.wiring.head_norms:
            shape = (-1, q.shape[2] // self.config.num_attention_heads)
            q = attention.q_norm(q.unflatten(2, shape)).flatten(2)
            k = attention.k_norm(k.unflatten(2, shape)).flatten(2)
        return [q, k, v]

    def _heads(
        self, index: int, x: Tensor, projected: Sequence[Tensor], past: KeysValues | None
    ) -> list[Tensor]:
        """Queries, keys and values as [batch, head, position, d_head], with their positions."""
        width = projected[0].shape[2] // self.config.num_attention_heads
        q, k, v = (part.unflatten(2, (-1, width)).transpose(1, 2) for part in projected)
        if not self.wiring.rotary:
            return [q, k, v]
        kind = [self.config.layer_types[index]] if self.wiring.rotary_by_layer_type else []
        angles = self.bridge.rotary_emb(x, _positions(x, past[0].shape[2] if past else None), *kind)
        return [rotate(q, *angles), rotate(k, *angles), v]

    def _mlp(self, block: Any, x: Tensor) -> Tensor:
        output = block.mlp(block.ln2(x))
        return block.ln2_post(output) if self.wiring.output_norms else output


def _positions(x: Tensor, after: int | None) -> Tensor:
    """[1, position], or [1, 1] for alternatives."""
    first, count = (0, x.shape[1]) if after is None else (after, 1)
    return torch.arange(first, first + count, device=x.device)[None]
