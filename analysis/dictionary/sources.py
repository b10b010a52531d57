"""Find an SAE in a folder, on the hub or in SAELens's registry, and apply the user's settings."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

import xxhash
from safetensors.torch import save

from analysis.dictionary import registry
from analysis.dictionary.external import ExternalSae
from analysis.dictionary.formats import read_folder, reading, scaled
from analysis.dictionary.options import ImportOptions
from analysis.dictionary.scope_formats import (
    READERS,
    SET_CONFIG,
    SET_MEMBERS,
    require_one_block_each,
)
from ingest.model.hub import download_failure
from store.errors import UserError
from store.files import file_digest, json_digest
from store.progress import Progress

FILES = ("cfg.json", "sae_weights.safetensors", "sae.safetensors")
OTHER_CONFIGS = ("config.json", "hyperparams.json", SET_CONFIG)


def find_sae_sources(options: ImportOptions) -> Iterator[tuple[ExternalSae, list[str], bool]]:
    """Yield each SAE, digests that identify it, and whether it comes from the registry.

    There is one, unless the source is a set of transcoders.
    """
    path, listed = Path(options.source).expanduser(), None
    name, _, revision = options.source.partition("@")
    repository, inside = "/".join(name.split("/")[:2]), "/".join(name.split("/")[2:])
    if not (local := path.exists()):
        listed = name if ":" in name.split("/")[0] else registry.registered_as(repository, inside)
    if listed and revision:
        raise UserError(
            f"SAELens's registry records how {name} was trained, and knows no revisions. Leave out "
            f"@{revision}, or name a downloaded folder with any --centre, --scale or --normalize."
        )
    if listed:
        yield *_with_settings(registry.from_registry(listed), None, options), True
        return
    path = (path if local else _download(options, repository, revision, inside)).absolute()
    require_one_block_each(path)
    if not local and (path / FILES[1]).exists():
        registry.warn_if_absent()
    members = sorted(path.glob(_members(options)), key=lambda file: (len(file.name), file.name))
    for member in members or [path]:
        yield *_with_settings(*_read(member, options), options), False


def _members(options: ImportOptions) -> str:
    """The pattern of the wanted files in a set of transcoders. --depth chooses one."""
    return SET_MEMBERS.replace("*", "[0-9]*" if options.depth is None else str(options.depth))


def _with_settings(
    external: ExternalSae, digests: list[str] | None, options: ImportOptions
) -> tuple[ExternalSae, list[str]]:
    sae, external = external.sae, replace(external, is_centred_by_user=options.centre)
    if sae.shape.transcodes and (options.centre or options.normalize):
        raise UserError("A transcoder is read as it is. Leave out --centre and --normalize.")
    if options.centre or options.normalize:
        normalize = options.normalize or sae.shape.normalize_activations
        sae.shape = replace(
            sae.shape, centre=options.centre or sae.shape.centre, normalize_activations=normalize
        )
    if options.scale:
        scaled(external, options.scale)
    if digests is None or options.centre or options.normalize or options.scale:
        weights = xxhash.xxh3_128_hexdigest(save(sae.state_dict()))
        digests = [json_digest(sae.shape.settings), weights]
    return external, digests


def _download(options: ImportOptions, repository: str, revision: str, inside: str) -> Path:
    from huggingface_hub import snapshot_download

    names = ("", *FILES, *OTHER_CONFIGS, *(name for name in READERS if "*" not in name))
    patterns = [PurePath(inside, name).as_posix() for name in (*names, _members(options))]
    patterns += [
        (PurePath(inside).parent / name).as_posix() for name in ("config.json", SET_CONFIG)
    ]
    try:
        root = snapshot_download(
            repository, revision=revision or None, allow_patterns=patterns, tqdm_class=Progress
        )
    except (OSError, ValueError) as error:
        raise download_failure(repr(options.source), error) from error
    return Path(root, inside)


def _read(path: Path, options: ImportOptions) -> tuple[ExternalSae, list[str] | None]:
    config, *weights = (path / name for name in FILES)
    if config.exists() and (found := [file for file in weights if file.exists()]):
        external = read_folder(config, found[0], bool(options.scale or options.normalize))
        return external, [*map(file_digest, (config, found[0]))]
    for pattern, read in READERS.items():
        files = [path] if path.is_file() and path.match(pattern) else [*path.glob(pattern)]
        if len(files) == 1:
            with reading(path):
                return read(files[0], options.k), None
    raise UserError(
        f"{options.source} lacks {FILES[0]} with {FILES[1]} or {FILES[2]}, and has not just one of "
        f"{', '.join(READERS)}. Name the folder or the file of one SAE."
    )
