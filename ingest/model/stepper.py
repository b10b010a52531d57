"""A faster forward pass for families with a `Wiring`: TransformerLens's blocks, one by one.

The bridge's own components do the work and fire their hooks. Stepping them from outside lets a
pass start in the middle, reuse keys and values, drop positions that nobody reads, do a token's work
only once, and use fused attention, none of which the bridge's own forward pass offers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ingest.model.attention import (
    KeysValues,
    Layout,
    attend,
    for_copies,
    rotate,
    rotate_neighbours,
    rotation,
)
from ingest.model.bare_blocks import bare_block
from ingest.model.family import Family, Wiring
from ingest.model.sites import BY_KEY, HEAD_INPUTS, HEAD_VECTORS, Part, Site

TAPPED = frozenset({*HEAD_INPUTS, *HEAD_VECTORS, *BY_KEY, Part.MLP_INPUT})
"""The parts that the stepper computes itself, so that no hook point sees them."""
_BEFORE_NEURONS = (Part.MLP_INPUT, "ln2.hook_normalized", "ln2.hook_out", Part.NORMED_MLP_INPUT)
_IN_MLP = {*_BEFORE_NEURONS, Part.PREACTIVATIONS, Part.NEURONS, Part.MLP}
_KNOWN = {*Part, *_IN_MLP}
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


@dataclass(frozen=True)
class Step:
    """How one block is to be run."""

    layout: Layout
    past: KeysValues | None = None
    """The keys and values of the columns before these."""
    taps: Sequence[tuple[str, Callable[[Tensor], Tensor | None]]] = ()
    """Hooks at parts in `TAPPED`."""
    narrow: Callable[..., Sequence[Tensor]] | None = None
    """Picks, from each stream that it is given, the cells that go on after the attention."""
    known: Sequence[Tensor] = ()
    """What a `TokenTable` holds for these cells."""
    keys_values: dict[int, KeysValues] | None = None
    """Gets the block's keys and values, under its number."""
    is_bare: bool = False
    """Whether to pass over the hook points inside the block."""

    def taps_any(self, *parts: str) -> bool:
        return any(part in parts for part, _ in self.taps)

    def tap(self, part: str, x: Tensor) -> Tensor:
        for tapped, hook in self.taps:
            if tapped == part and (changed := hook(x)) is not None:
                x = changed
        return x


class Stepper:
    def __init__(self, bridge: Any, family: Family, devices: Sequence[torch.device] = ()) -> None:
        """`devices` has that of each block, if they differ."""
        self.bridge, self.family, self.devices = bridge, family, devices
        self.config = bridge.original_model.config.get_text_config()
        self.heads: int = getattr(self.config, "num_attention_heads", 0)
        self.usable = bool(wiring := family.wiring(self.config))
        self.wiring = wiring or Wiring(parallel_mlp=False)

    @cached_property
    def _bare_blocks(self) -> list:
        return [*map(bare_block, self.bridge.blocks)]

    def knows(self, sites: Sequence[Site | str]) -> bool:
        """Whether stepping gives the bridge's own numbers at all these sites."""
        parsed = map(Site.of, sites)
        return self.usable and all(s.block is not None and s.part in _KNOWN for s in parsed)

    def embed(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[line, column] -> [line, column, d_model]"""
        x = self.bridge.embed(tokens)
        if self.wiring.rotary:
            return x
        # The bridge's own component remembers the batch size of a pass that stopped before it.
        return x + self.bridge.pos_embed.original_component(layout.steps)

    def token_table(self, ids: Tensor, sites: Sequence[Site]) -> TokenTable | None:
        """For unedited passes over these distinct tokens, unless the sites or model rule it out."""
        first = {site.part for site in sites if site.block == 0}
        if (
            not self.wiring.rotary
            or first & {*HEAD_INPUTS}
            or not any(s.blocks_needed for s in sites)
        ):
            return None
        block = self.bridge.blocks[0]
        with_mlp = self.wiring.parallel_mlp and not first & _IN_MLP
        streams = (self.bridge.embed(part[None]) for part in ids.split(_TOKENS_AT_A_TIME))
        pieces = [
            self._project(block, x) + ([self._mlp(block, x)] if with_mlp else []) for x in streams
        ]
        return TokenTable(ids, [torch.cat(part, dim=1)[0] for part in zip(*pieces, strict=True)])

    def block(self, index: int, x: Tensor, step: Step) -> Tensor:
        """Run a block on [line, column, d_model]."""
        block = self._bare_blocks[index] if step.is_bare else self.bridge.blocks[index]
        settings = self.wiring.attention(index)
        if self.devices:
            x = x.to(device := self.devices[index])
            step = replace(step, layout=step.layout.to(device))
        x = block.hook_in(x)
        if step.taps_any(*HEAD_INPUTS):
            projected: Sequence[Tensor] = self._project_each_head(block, x, step)
        else:
            projected = step.known or self._project(block, x)
        if step.taps_any(*HEAD_VECTORS):
            by_part = zip(HEAD_VECTORS, self._for_each_head(projected[:3]), strict=True)
            projected = [*(step.tap(part, vectors) for part, vectors in by_part), *projected[3:]]
        q, k, v = self._heads(index, x, projected[:3], step.layout)
        fed = projected[3:]
        if step.keys_values is not None:
            step.keys_values[index] = k, v
        on_pattern, on_scores = (
            partial(step.tap, part) if step.taps_any(part) else None
            for part in (Part.PATTERN, Part.SCORES)
        )
        heads = attend(q, (k, v), step.past, step.layout, settings, on_pattern, on_scores)
        mixed = heads.transpose(1, 2).flatten(2)
        if step.narrow:
            x, mixed, *fed = step.narrow(x, mixed, *fed)
        attended = block.attn.hook_out(block.attn.o(mixed))
        if self.wiring.parallel_mlp:
            x = (fed[0] if fed else self._mlp(block, step.tap(Part.MLP_INPUT, x))) + attended + x
        else:
            x = x + (block.ln1_post(attended) if self.wiring.output_norms else attended)
            x = x + self._mlp(block, step.tap(Part.MLP_INPUT, x))
        return block.hook_out(x)

    def _project(self, block: Any, x: Tensor) -> list[Tensor]:
        """Queries, keys and values, each [line, column, all heads' coordinates]."""
        normed = block.ln1(x) if self.wiring.input_norms else x
        attention = block.attn
        parts = (attention.q, attention.k, attention.v)
        return self._with_head_norms(block, *(part(normed).flatten(2) for part in parts))

    def _project_each_head(self, block: Any, x: Tensor, step: Step) -> list[Tensor]:
        """As `_project`, but at a tapped input each head reads its own copy of `x`."""
        heads, projected = self.heads, []
        copies = x[:, :, None].expand(-1, -1, heads, -1)
        layers = [part.original_component for part in (block.attn.q, block.attn.k, block.attn.v)]
        width = len(layers[0].weight) // heads
        norm = block.ln1.original_component if self.wiring.input_norms else torch.nn.Identity()
        is_joint = self.wiring.joint_head_norms
        joint_norms = (block.attn.q_norm, block.attn.k_norm, None) if is_joint else (None,) * 3
        for part, layer, joint_norm in zip(HEAD_INPUTS, layers, joint_norms, strict=True):
            if not step.taps_any(part):
                result = layer(norm(x))
                projected.append(joint_norm(result) if joint_norm else result)
            elif joint_norm:  # each head needs the whole projection of its own input
                whole = joint_norm.original_component(layer(step.tap(part, copies)))
                sharing = whole.unflatten(3, (-1, width)).unflatten(
                    2, (len(layer.weight) // width, -1)
                )
                projected.append(torch.einsum("lckgkd->lckgd", sharing).flatten(2))
            else:
                weight = layer.weight.unflatten(0, (-1, width))
                sharing = norm(step.tap(part, copies)).unflatten(2, (len(weight), -1))
                result = torch.einsum("lckgm,kdm->lckgd", sharing, weight)
                if layer.bias is not None:
                    result = result + layer.bias.view(-1, 1, width).to(result.dtype)
                projected.append(result.flatten(2))
        projected = self._for_each_head(projected)
        return projected if is_joint else self._with_head_norms(block, *projected)

    def toward_head_inputs(self, index: int, x: Tensor, gradients: Sequence[Tensor]) -> Tensor:
        """Turn gradients at a block's queries, keys and values into those at each head's inputs.

        A pass in which every head of every block reads its own copy would hold them all at once.

        Args:
            index: The block's number.
            x: Its input [cell, d_model].
            gradients: Those [cell, head × d_head] at the three parts of `HEAD_VECTORS`.

        Returns:
            [cell, input × head, d_model]
        """
        moved, leaves = x.to(self.devices[index]) if self.devices else x, list[Tensor]()

        def own_copy(copies: Tensor) -> Tensor:
            leaves.append(copies.detach().requires_grad_())
            return leaves[-1]

        step = Step(Layout(x), taps=[(part, own_copy) for part in HEAD_INPUTS])
        projected = self._project_each_head(self.bridge.blocks[index], moved[None], step)
        seeds = [seed[None].to(part) for seed, part in zip(gradients, projected, strict=True)]
        return torch.cat(torch.autograd.grad(projected, leaves, seeds), 2)[0].to(x)

    def _for_each_head(self, projected: Sequence[Tensor]) -> list[Tensor]:
        """Queries, keys and values, where each head has its own copy of those that it shares."""
        whole = projected[0].shape[2]
        shape = (-1, whole // self.heads)
        return [
            part
            if part.shape[2] == whole
            else part.unflatten(2, shape).repeat_interleave(whole // part.shape[2], 2).flatten(2)
            for part in projected
        ]

    def _with_head_norms(self, block: Any, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        if self.wiring.joint_head_norms:
            q = block.attn.q_norm(q)
            k = block.attn.k_norm(k)
        if self.wiring.head_norms:
            shape = (-1, q.shape[2] // self.heads)
            q = block.attn.q_norm(q.unflatten(2, shape)).flatten(2)
            k = block.attn.k_norm(k.unflatten(2, shape)).flatten(2)
        return [q, k, v]

    def _heads(
        self, index: int, x: Tensor, projected: Sequence[Tensor], layout: Layout
    ) -> list[Tensor]:
        """Queries, keys and values as [line, head, column, d_head], with their positions."""
        width = projected[0].shape[2] // self.heads
        q, k, v = (part.unflatten(2, (-1, width)).transpose(1, 2) for part in projected)
        if not self.wiring.rotary:
            return [q, k, v]
        if self.wiring.rotates_neighbours:
            table = self.bridge.blocks[index].attn.original_component.embed_positions
            sin, cos = for_copies(table.to(x.device)[layout.steps], len(x)).chunk(2, -1)
            return [rotate_neighbours(q, cos, sin), rotate_neighbours(k, cos, sin), v]
        kind = [self.config.layer_types[index]] if self.wiring.rotary_by_layer_type else []
        if (key := (*kind, x.dtype)) not in layout.angles:
            layout.angles[key] = rotation(*self.bridge.rotary_emb(x, layout.steps, *kind))
        angles = [for_copies(angle.to(x.device), x.shape[0]) for angle in layout.angles[key]]
        return [rotate(q, *angles), rotate(k, *angles), v]

    def mlp(self, index: int, x: Tensor) -> Tensor:
        """What a block's MLP would add to the residual `x` [line, column, d_model]."""
        moved = x.to(self.devices[index]) if self.devices else x
        return self._mlp(self.bridge.blocks[index], moved).to(x)

    def _mlp(self, block: Any, x: Tensor) -> Tensor:
        if self.wiring.input_norms:  # a block with one norm gives it to both of its parts
            x = block.ln2(x) if "ln2" in block._modules else block.ln1.original_component(x)
        output = block.mlp(x)
        return block.ln2_post(output) if self.wiring.output_norms else output
