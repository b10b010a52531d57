"""GPT-2: learned positions, and an MLP after the attention."""

from ingest.model.family import Config, Family, Wiring


def _wiring(config: Config) -> Wiring | None:
    usual_attention = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
    return Wiring(parallel_mlp=False) if usual_attention else None


GPT2 = Family(("gpt2$",), wiring=_wiring)
