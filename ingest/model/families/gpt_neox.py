"""GPT-NeoX, which Pythia is: rotary positions, and usually an MLP beside the attention."""

from ingest.model.family import Family, Wiring, has_fixed_frequencies

GPT_NEOX = Family(
    ("gpt_neox$",),
    wiring=lambda config: (
        Wiring(config.use_parallel_residual, rotary=True) if has_fixed_frequencies(config) else None
    ),
)
