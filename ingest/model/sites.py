"""Sites: the places in a model that have a vector for each position, by TransformerLens's names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """A place in the model, by its TransformerLens hook name."""

    name: str
    depth: int


def block_of(site: str) -> int:
    """The number in a name such as blocks.2.mlp.hook_post."""
    return int(site.split(".")[1])


def last_block_before(site: str) -> int:
    """The last block whose work a site depends on, which is -1 for the embedding."""
    return block_of(site) - site.endswith("hook_resid_pre")


def neurons_of(block: int) -> str:
    return f"blocks.{block}.mlp.hook_post"


def attention_output_of(block: int) -> str:
    return f"blocks.{block}.hook_attn_out"


def is_residual(site: str) -> bool:
    return site.endswith(("hook_resid_pre", "hook_resid_post"))


def usual_width(site: str, d_model: int) -> int:
    """For estimates, before the model is loaded."""
    return 4 * d_model if site.endswith(("mlp.hook_pre", "mlp.hook_post")) else d_model
