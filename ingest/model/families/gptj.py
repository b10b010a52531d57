"""GPT-J: the attention and the MLP read one norm, and neighbouring coordinates rotate together."""

from ingest.model.family import Family, Wiring

GPTJ = Family(
    ("gptj$",),
    wiring=lambda _: Wiring(parallel_mlp=True, rotary=True, rotates_neighbours=True),
    mlp_sites=("mlp.hook_pre", "mlp.hook_post", "hook_mlp_out"),
)
