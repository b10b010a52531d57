"""Families that differ from the default only in how they scale their logits."""

from ingest.model.family import Family, soft_cap

GRANITE = Family(("granite",), scale_logits=lambda z, config: z / config.logits_scaling)
COHERE = Family(("cohere",), scale_logits=lambda z, config: z * config.logit_scale)
FALCON_H1 = Family(("falcon_h1",), scale_logits=lambda z, config: z * config.lm_head_multiplier)
RECURRENT_GEMMA = Family(
    ("recurrent_gemma",), scale_logits=lambda z, config: soft_cap(z, config.logits_soft_cap)
)
