"""GPT-NeoX, which Pythia is: rotary positions, and usually an MLP beside the attention."""

from transformers.models.gpt_neox.modeling_gpt_neox import apply_rotary_pos_emb

from ingest.model.family import Family, Wiring

GPT_NEOX = Family(
    ("gpt_neox$",), wiring=lambda config: Wiring(config.use_parallel_residual, apply_rotary_pos_emb)
)
