"""Llama and its kin, Mistral, Qwen and Phi-3: rotary positions, shared keys and a gated MLP."""

from ingest.model.family import Attention, Config, Family, Wiring, has_fixed_frequencies, window_of


def _wiring(config: Config) -> Wiring | None:
    if not has_fixed_frequencies(config):
        return None
    return Wiring(
        parallel_mlp=False,
        rotary=True,
        head_norms=config.model_type == "qwen3",
        attention=lambda block: Attention(window=window_of(config, block)),
    )


LLAMA = Family(("llama$", "mistral$", "ministral$", "qwen2$", "qwen3$", "phi3$"), wiring=_wiring)
