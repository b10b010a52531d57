"""Sites: the places in a model that have a vector for each position, by TransformerLens's names."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum


class Part(StrEnum):
    """The parts of a block that residb knows by meaning. Any other hook's name is a part too."""

    INPUT = "hook_resid_pre"
    QUERY_INPUT = "hook_q_input"
    KEY_INPUT = "hook_k_input"
    VALUE_INPUT = "hook_v_input"
    QUERIES = "attn.hook_each_q"
    KEYS = "attn.hook_each_k"
    VALUES = "attn.hook_each_v"
    SCORES = "attn.hook_attn_scores"
    PATTERN = "attn.hook_pattern"
    HEADS = "attn.hook_z"
    ATTENTION = "hook_attn_out"
    MLP_INPUT = "hook_mlp_in"
    NORMED_MLP_INPUT = "mlp.hook_in"
    PREACTIVATIONS = "mlp.hook_pre"
    NEURONS = "mlp.hook_post"
    MLP = "hook_mlp_out"
    OUTPUT = "hook_resid_post"


HEAD_INPUTS = (Part.QUERY_INPUT, Part.KEY_INPUT, Part.VALUE_INPUT)
"""Each head's own copy of the residual, before the norm."""
HEAD_VECTORS = (Part.QUERIES, Part.KEYS, Part.VALUES)
"""Each head's own query, key and value, before any rotation. Heads that share keys get copies."""
BY_KEY = (Part.SCORES, Part.PATTERN)
"""The parts that have a number for each head and each position that it attends to."""


@dataclass(frozen=True)
class Site:
    """A place in the model.

    >>> site = Site.of("blocks.2.hook_resid_post")
    >>> site.block, site.is_residual, site.depth
    (2, True, 3)
    """

    block: int | None
    """None before the first block, and after the last."""
    part: str
    head: int | None = None
    """For one head's share of a part that has a share for each."""
    blocks_before: int = field(default=0, compare=False)
    """For a site outside the blocks."""
    is_named_apart: bool = field(default=False, compare=False)
    """Whether it is one head's output under a name of its own, as in --sites head:7.11."""

    @classmethod
    def of(cls, name: "str | Site") -> "Site":
        """The site of a hook name, or of one head's name."""
        if isinstance(name, Site):
            return name
        if head := re.fullmatch(r"head:(\d+)\.(\d+)", name):
            return cls(int(head[1]), Part.HEADS, int(head[2]), is_named_apart=True)
        inside = re.fullmatch(r"blocks\.(\d+)\.(.+)", name)
        return cls(int(inside[1]), inside[2]) if inside else cls(None, name)

    def in_model_of(self, blocks: int) -> "Site":
        """The same site, which now knows its depth if it lies after all of so many blocks."""
        return replace(self, blocks_before=blocks) if self.is_after_blocks else self

    @property
    def name(self) -> str:
        """That of its hook, which all of a block's heads share, unless it is named apart."""
        if self.is_named_apart:
            return f"head:{self.block}.{self.head}"
        return self.part if self.block is None else f"blocks.{self.block}.{self.part}"

    @property
    def depth(self) -> int:
        """The block that it feeds or lies in."""
        return self.blocks_before if self.block is None else self.block + (self.part == Part.OUTPUT)

    @property
    def all_heads(self) -> "Site":
        return replace(self, head=None, is_named_apart=False)

    @property
    def is_residual(self) -> bool:
        return self.part in (Part.INPUT, Part.OUTPUT)

    @property
    def is_after_blocks(self) -> bool:
        return self.block is None and self.part.startswith(("ln_final", "unembed", "hook_unembed"))

    @property
    def blocks_needed(self) -> int:
        """How many blocks have a share in its activations."""
        return self.blocks_before if self.block is None else self.block + (self.part != Part.INPUT)

    def usual_width(self, d_model: int) -> int:
        """For estimates, before the model is loaded."""
        return 4 * d_model if self.part in (Part.PREACTIVATIONS, Part.NEURONS) else d_model
