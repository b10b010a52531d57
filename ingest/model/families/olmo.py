"""OLMo 2 and 3: a block normalises what it adds, and not what it reads."""

from ingest.model.family import Attention, Config, Family, Wiring, has_fixed_frequencies, window_of


def _wiring(config: Config) -> Wiring | None:
    if not has_fixed_frequencies(config):
        return None
    is_third = config.model_type == "olmo3"
    return Wiring(
        parallel_mlp=False,
        rotary=True,
        rotary_by_layer_type=is_third and "rope_type" not in config.rope_parameters,
        input_norms=False,
        joint_head_norms=True,
        output_norms=True,
        attention=lambda block: Attention(window=window_of(config, block) if is_third else None),
    )


OLMO = Family(
    ("olmo2$", "olmo3$"),
    wiring=_wiring,
    mlp_sites=("mlp.hook_pre", "mlp.hook_post", "hook_mlp_out"),
)
