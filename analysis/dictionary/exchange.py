"""Bring an SAE into the store from a folder or the hub, and write one out."""

import logging
from pathlib import Path, PurePath

import polars as pl

from analysis.dictionary.options import ExportOptions, ImportOptions
from analysis.dictionary.stored import SAE, find_sae
from analysis.selection import find_subject
from store.errors import UserError
from store.export import write_file
from store.files import file_digest
from store.folder import Folder
from store.progress import Progress
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

FILES = ("cfg.json", "sae_weights.safetensors", "sae.safetensors")


def import_sae(store: Folder, options: ImportOptions) -> Run:
    corpus, subject = find_subject(store, options)
    files, checkpoint = _files(options.source), subject.checkpoint

    from analysis.dictionary.formats import read_folder
    from analysis.dictionary.keeping import keep
    from analysis.dictionary.quality import TEST_POSITIONS

    foreign = read_folder(*files)
    sites = {checkpoint.site(w) for w in (foreign.site, options.where) if w is not None}
    if not sites:
        raise UserError(
            f"{options.source} does not say which site it reads. Give --site or --depth."
        )
    if len(sites) > 1:
        raise UserError(
            f"{options.source} was made for {foreign.site}. Leave out --site and --depth."
        )
    (site,) = sites

    def build(work: Work) -> None:
        if (width := subject.load().site_widths([site.name])[site.name]) != foreign.sae.shape.d_in:
            raise UserError(
                f"{options.source} takes vectors of width {foreign.sae.shape.d_in}, and "
                f"{checkpoint.name} has {width} at {site.name}. Choose its own --model."
            )
        note = {
            "source": options.source,
            "made_for": foreign.model,
            "sparsity": foreign.sae.shape.k,
        }
        unknowns = dict.fromkeys(("annealed", "seed", "tokens"))
        keep(work, corpus, subject, site, [foreign.sae], [note | unknowns])

    spec = subject.spec | {"site": site.name, "files": [*map(file_digest, files)]}
    cost = subject.cost(TEST_POSITIONS, checkpoint.n_layers)
    run = ensure(store, SAE, spec, {"corpus": corpus}, build, checkpoint.defines, cost=cost)
    if (share := run.read("dictionaries")["variance_explained"].item()) < 0.5:
        log.warning("The SAE explains only %.2f of the variance. Is it this model's?", share)
    if foreign.model and PurePath(foreign.model).name != PurePath(checkpoint.name).name:
        log.warning(
            "The SAE was made for %r. Check its loss_recovered on this model.", foreign.model
        )
    if foreign.bos not in (None, options.bos):
        log.warning("The SAE was trained %s a BOS token; see --bos.", "with" + "out" * options.bos)
    return run


def _files(source: str) -> tuple[Path, Path]:
    """The config and the weights."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        name, _, revision = source.partition("@")
        repository, inside = "/".join(name.split("/")[:2]), PurePath(*name.split("/")[2:])
        patterns = [(inside / file).as_posix() for file in FILES]
        try:
            root = snapshot_download(
                repository, revision=revision or None, allow_patterns=patterns, tqdm_class=Progress
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"{source!r} is neither a folder nor to be had from the Hugging Face hub "
                f"({type(error).__name__}). Check the name and the connection."
            ) from error
        folder = Path(root, inside)
    config, *weights = (folder.absolute() / name for name in FILES)
    if not config.exists() or not (found := [path for path in weights if path.exists()]):
        raise UserError(
            f"{source} lacks {FILES[0]}, or {FILES[1]} or {FILES[2]}. Name the folder of one SAE."
        )
    return config, found[0]


def export_sae(store: Folder, options: ExportOptions) -> pl.DataFrame:
    from analysis.dictionary.formats import Foreign, as_saelens

    stored, folder = find_sae(store, options.dictionary), Path(options.folder).expanduser()
    spec = stored.run.spec
    files = as_saelens(Foreign(stored.load(), spec["site"], stored.run.model, spec["bos"]))
    for name, content in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != content:
            raise UserError(f"{folder} already holds another SAE. Name a new folder.")
    for name, content in files.items():
        write_file(folder / name, content)
    return pl.DataFrame({"file": [str(folder / name) for name in files]})
