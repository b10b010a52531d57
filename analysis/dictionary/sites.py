"""Where a published SAE reads a model, and how the model that it was trained on was changed."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from analysis.dictionary.stored import Sites
from ingest.model.config import ModelConfig
from ingest.model.sites import Part, Site
from store.errors import UserError

if TYPE_CHECKING:
    from analysis.dictionary.external import ExternalSae

_ATTENTION = "(?:attention|attn|self_attn|self_attention)"
_OF_MODULES = {
    "": Part.OUTPUT,
    "input": Part.INPUT,
    "mlp": "mlp.hook_out",
    r"mlp\.input": Part.NORMED_MLP_INPUT,
    "post_feedforward_layernorm": Part.MLP,
    _ATTENTION: "attn.hook_out",
    rf"{_ATTENTION}\.(?:o_proj|c_proj|dense|out_proj)\.input": Part.HEADS,
    r"mlp\.(?:down_proj|c_proj|dense_4h_to_h)\.input": Part.NEURONS,
}
"""By what follows the block's number. Not every module's own output joins the residual."""
_MLP_INPUTS = (
    *("hook_resid_mid", Part.MLP_INPUT),
    *("ln2.hook_normalized", "ln2.hook_out", Part.NORMED_MLP_INPUT),
)
TOKEN_EMBEDDINGS = "embed.hook_out"


def hook_name(name: str) -> str:
    """TransformerLens's name for a module of Hugging Face's. Any other name stays as it is.

    >>> hook_name("model.layers.1"), hook_name("model.layers.3.self_attn.o_proj.input")
    ('blocks.1.hook_resid_post', 'blocks.3.attn.hook_z')
    """
    if re.fullmatch(r"(?:\w+\.)*(?:embed_in|embed_tokens|wte|word_embeddings)", name):
        return TOKEN_EMBEDDINGS
    if block := re.fullmatch(r"(?:\w+\.)*(?:layers|h)\.(\d+)\.?(.*?)\.?(?:output)?", name):
        for pattern, part in _OF_MODULES.items():
            if re.fullmatch(pattern, block[2]):
                return f"blocks.{block[1]}.{part}"
    return name


def sites_for(
    config: ModelConfig, external: "ExternalSae", source: str, asked: int | str | None
) -> Sites:
    """The sites of an SAE or a transcoder. `asked` is the user's --depth or --site."""
    if not external.sae.shape.transcodes:
        return Sites(site := _site_of_sae(config, external, source, asked), site)
    if external.site and external.writes:
        names = external.site, external.writes
    elif isinstance(asked, int):
        names = Site(asked, Part.NORMED_MLP_INPUT).name, Site(asked, "mlp.hook_out").name
    else:
        raise UserError(
            f"{source} does not say which MLP it stands for. Give its block as --depth."
        )
    reads, writes = (_usual_site(config, name) for name in names)
    if asked not in (None, reads.block, reads.name):
        raise UserError(f"{source} was made for {reads.name}. Leave out --site and --depth.")
    is_mlp = reads.part in _MLP_INPUTS and writes.part in (Part.MLP, "mlp.hook_out")
    if not is_mlp or reads.block != writes.block:
        raise UserError(
            f"{source} reads {reads.name} and writes {writes.name}. residb reads only transcoders "
            "that stand for one MLP."
        )
    if reads.part == "hook_resid_mid" and config.load().stepper.usable:
        reads = Site(reads.block, Part.MLP_INPUT)  # the fast path's name for those activations
    return Sites(reads, writes)


def _site_of_sae(
    config: ModelConfig, external: "ExternalSae", source: str, asked: int | str | None
) -> Site:
    """The site that the SAE's files name, or that the user does. The two must agree."""
    sites = {_usual_site(config, where) for where in (external.site, asked) if where is not None}
    if not sites:
        raise UserError(f"{source} does not say which site it reads. Give --site or --depth.")
    if len(sites) > 1:
        raise UserError(f"{source} was made for {external.site}. Leave out --site and --depth.")
    (site,) = sites
    if external.block is not None and site.blocks_needed != external.block + 1:
        raise UserError(
            f"{source} reads block {external.block}, whose output is depth {external.block + 1}. "
            f"Give --depth {external.block + 1}, or a --site inside that block."
        )
    return site


def _usual_site(config: ModelConfig, where: int | str) -> Site:
    """A module's output has its usual name in a model that adds it to the residual unchanged."""
    site = config.checkpoint.site(hook_name(where) if isinstance(where, str) else where)
    if site.name == TOKEN_EMBEDDINGS:
        return _of_token_embeddings(config, site)
    usual = re.sub(r"\.(mlp|attn)\.hook_out$", r".hook_\1_out", site.name)
    if usual == site.name:
        return site
    return config.checkpoint.site(config.load().usual_name(site.name, usual))


def _of_token_embeddings(config: ModelConfig, site: Site) -> Site:
    """They are the residual at depth 0, unless the model adds positions to them, or the like."""
    from ingest.model.engine.passages import Passages
    from ingest.model.engine.readouts import activation

    first = config.checkpoint.site(0)
    readouts = [activation(site), activation(first)]
    embedded, residual = config.load().collect(Passages.of([[1, 2]]), [[]], readouts)
    return first if embedded.shape == residual.shape and embedded.allclose(residual) else site


def embedding_multiplier(config: ModelConfig) -> float:
    """Measure by how much TransformerLens's token embeddings exceed the output of their module."""
    import torch

    from ingest.model.engine.passages import Passages
    from ingest.model.engine.readouts import activation

    model, tokens = config.load(), [1, 2, 3]
    passage = Passages.of([tokens], (np.zeros(3, int), np.arange(3)))
    (hooked,) = model.collect(passage, [[]], [activation(config.checkpoint.site(TOKEN_EMBEDDINGS))])
    plain = model.bridge.embed.original_component(model.put(torch.tensor(tokens)))
    return round(hooked.norm().item() / plain.norm().item(), 5)


def fit_to_raw_weights(config: ModelConfig, external: "ExternalSae", site: Site) -> None:
    """Change an SAE that was trained on TransformerLens's processed weights, to read raw ones."""
    import torch

    from ingest.model.writing import FrozenNorm

    sae, processing = external.sae, external.processing
    if not processing:
        return
    model = config.load()
    if "center_writing_weights" in processing and not external.is_centred_by_user:
        # TransformerLens centres only a model whose norms take the mean away in any case.
        norm = FrozenNorm(
            model.family.final_norm(model.bridge), config.checkpoint.d_model, model.device
        )
        sae.shape = replace(sae.shape, centre=sae.shape.centre and bool(norm.centres))
    if "fold_value_biases" in processing and site.part == Part.HEADS:
        block = model.bridge.blocks[site.block]
        zeros = torch.zeros(1, 1, config.checkpoint.d_model, device=model.device)
        with model.hooked([]):
            bias = block.attn.v(block.ln1(zeros) if "fold_ln" in processing else zeros)
        by_head = bias.float().cpu().view(-1, sae.shape.d_in // model.heads)
        sae.shift_inputs(by_head.repeat_interleave(model.heads // len(by_head), 0).flatten())
