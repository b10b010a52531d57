"""Gemma. From Gemma 2 on, a block normalises what it adds, and most blocks see only a window."""

from ingest.model.family import Attention, Config, Family, Wiring, has_fixed_frequencies, window_of


def _wiring(config: Config) -> Wiring | None:
    if not has_fixed_frequencies(config):
        return None
    if config.model_type == "gemma":
        return Wiring(parallel_mlp=False, rotary=True)
    third = config.model_type == "gemma3_text"
    scale = config.query_pre_attn_scalar**-0.5
    cap = None if third else config.attn_logit_softcapping
    return Wiring(
        parallel_mlp=False,
        rotary=True,
        rotary_by_layer_type=third,
        head_norms=third,
        output_norms=True,
        attention=lambda block: Attention(scale, window_of(config, block), cap),
    )


GEMMA = Family(("gemma$", "gemma2$", "gemma3_text$"), wiring=_wiring)
