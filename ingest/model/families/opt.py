"""OPT. The 350m model has no final norm, and projects its residual down to narrower embeddings."""

from typing import Any

from ingest.model.family import Family


def _before_unembedding(bridge: Any) -> Any:
    from torch import nn

    decoder = bridge.original_model.model.decoder
    layers = (
        layer for layer in (decoder.final_layer_norm, decoder.project_out) if layer is not None
    )
    return nn.Sequential(*(getattr(layer, "original_component", layer) for layer in layers))


OPT = Family(("opt$",), final_norm=_before_unembedding)
