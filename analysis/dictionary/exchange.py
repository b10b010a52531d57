"""Bring an SAE into the store from a folder or the hub, and write one out."""

import logging
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import polars as pl

from analysis.dictionary.options import ExportOptions, ImportOptions
from analysis.dictionary.sites import (
    TOKEN_EMBEDDINGS,
    embedding_multiplier,
    fit_to_raw_weights,
    sites_for,
)
from analysis.dictionary.stored import SAE, find_sae, sites_spec
from analysis.experiment.declaration import Command, Experiment
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.export import write_file
from store.folder import Folder
from store.run import Run
from store.work import Work, ensure

if TYPE_CHECKING:
    from analysis.dictionary.external import ExternalSae

log = logging.getLogger("residb")


def import_sae(store: Folder, options: ImportOptions) -> list[Run]:
    find_corpus_and_model(store, options)  # a mistake here is named before any download

    from analysis.dictionary.sources import find_sae_sources

    return [_import(store, options, *found) for found in find_sae_sources(options)]


def _import(
    store: Folder,
    options: ImportOptions,
    external: "ExternalSae",
    digests: list[str],
    registered: bool,
) -> Run:
    from analysis.dictionary.quality import TEST_POSITIONS
    from analysis.dictionary.saving import save_saes

    corpus, model_config = find_corpus_and_model(store, options)
    checkpoint = model_config.checkpoint
    if registered and external.bos and checkpoint.has_bos and options.bos is None:
        log.info("The SAE was trained with a BOS token, so it is stored with --bos.")
        corpus, model_config = find_corpus_and_model(store, options := replace(options, bos=True))
    sites = sites_for(model_config, external, options.source, options.where)
    site = sites.reads

    def build(work: Work) -> None:
        if (
            width := model_config.load().site_widths([site.name])[site.name]
        ) != external.sae.shape.d_in:
            raise UserError(
                f"{options.source} takes vectors of width {external.sae.shape.d_in}, and "
                f"{checkpoint.name} has {width} at {site.name}. Choose its own --model."
            )
        if external.site == TOKEN_EMBEDDINGS and (by := embedding_multiplier(model_config)) != 1:
            from analysis.dictionary.formats import scaled

            scaled(external, 1 / by)
        fit_to_raw_weights(model_config, external, site)
        note = {
            "source": options.source,
            "made_for": external.model,
            "sparsity": external.sae.shape.k,
        }
        unknowns = dict.fromkeys(("annealed", "seed", "tokens"))
        save_saes(work, corpus, model_config, [external.sae], [sites], [note | unknowns])

    spec = model_config.spec | sites_spec([sites]) | {"files": digests}
    cost = model_config.cost(TEST_POSITIONS, checkpoint.n_layers)
    run = ensure(store, SAE, spec, {"corpus": corpus}, build, checkpoint.defines, cost=cost)
    if (share := run.read("dictionaries")["variance_explained"].item()) < 0.5:
        log.warning("The SAE explains only %.2f of the variance. Is it this model's?", share)
    if external.model and PurePath(external.model).name != PurePath(checkpoint.name).name:
        log.warning(
            "The SAE was made for %r. Check its loss_recovered on this model.", external.model
        )
    if external.bos not in (None, model_config.bos) and checkpoint.has_bos:
        how, flag = ("with", "--bos") if external.bos else ("without", "--no-bos")
        log.warning("The SAE was trained %s a BOS token; see %s.", how, flag)
    return run


def export_sae(store: Folder, options: ExportOptions) -> pl.DataFrame:
    from analysis.dictionary.external import ExternalSae
    from analysis.dictionary.formats import as_saelens

    stored, folder = find_sae(store, options.dictionary), Path(options.folder).expanduser()
    (reads, writes), run = stored.sites, stored.run
    files = as_saelens(
        ExternalSae(stored.load(), reads.name, run.model, run.spec["bos"], writes=writes.name)
    )
    for name, content in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != content:
            raise UserError(f"{folder} already holds another SAE. Name a new folder.")
    for name, content in files.items():
        write_file(folder / name, content)
    return pl.DataFrame({"file": [str(folder / name) for name in files]})


IMPORT_EXPERIMENT = Experiment(
    "sae import",
    """Bring in a published SAE or transcoder, and measure it on the corpus.

    It reads SAELens, sparsify, Gemma Scope, Llama Scope, Qwen Scope and dictionary_learning files,
    and circuit-tracer's sets of transcoders, of which --depth chooses one.

    Example: `residb sae import gpt2-small-res-jb:blocks.8.hook_resid_pre`

    Example: `residb sae import EleutherAI/sae-pythia-70m-deduped-32k/layers.1`""",
    ImportOptions,
    import_sae,
)


EXPORT_COMMAND = Command(
    "sae export",
    """Write an SAE or a transcoder as a SAELens folder.

    Example: `residb sae export topk-3fa2c1-0 my-sae`""",
    ExportOptions,
    export_sae,
)
