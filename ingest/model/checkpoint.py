"""A model's files, from the hub or a folder, and what they say without loading torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ingest.model.sites import Site, neurons_of
from store.errors import UserError
from store.files import file_digest, json_digest, read_json

DEFAULT_MODEL = "EleutherAI/pythia-70m-deduped"
UNLIMITED = 2**20
"""The context of a model that sets no limit, as BLOOM and Mamba do not."""
_SIZES = {
    "n_layers": ("num_hidden_layers", "n_layer", "num_layers"),
    "d_model": ("hidden_size", "n_embd"),
    "context": ("max_position_embeddings", "n_positions", "max_seq_len"),
    "vocabulary": ("vocab_size",),
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None
    fingerprint: str
    n_layers: int
    d_model: int
    context: int
    vocabulary: int
    has_bos: bool

    def files(self) -> Path:
        """Its folder on this machine, which may be a worker with another hub cache."""
        if self.folder.is_dir() or not self.revision:
            return self.folder
        own = locate(f"{self.name.partition('@')[0]}@{self.revision}")
        if own.fingerprint != self.fingerprint:
            raise UserError(f"A worker has other weights for {self.name}. Clear its hub cache.")
        return own.folder

    @property
    def spec(self) -> dict[str, Any]:
        """What a run records of the model."""
        keys = ("name", "revision", "fingerprint", "n_layers", "d_model")
        return {key: getattr(self, key) for key in keys}

    @property
    def defines(self) -> dict[str, str]:
        return {f"model:{self.name}": self.fingerprint}

    def site(self, where: int | str) -> Site:
        """The site of a depth or a hook name. Each residual stream has one name."""
        if isinstance(where, str):
            block = re.fullmatch(r"blocks\.(\d+)\.(.+)", where)
            if not block:
                return Site(where, self.n_layers if where.startswith("ln_final") else 0)
            index = int(block[1])
            if index >= self.n_layers:
                raise UserError(
                    f"{self.name} has no site {where}: its blocks are 0 to {self.n_layers - 1}."
                )
            after = {"hook_resid_pre": 0, "hook_in": 0, "hook_resid_post": 1, "hook_out": 1}
            return self.site(index + after[block[2]]) if block[2] in after else Site(where, index)
        if not 0 <= where <= self.n_layers:
            raise UserError(f"{self.name} has no depth {where}. Choose from 0 to {self.n_layers}.")
        if where == self.n_layers:
            return Site(f"blocks.{where - 1}.hook_resid_post", where)
        return Site(f"blocks.{where}.hook_resid_pre", where)

    def sites(self, depths: Sequence[int], names: Sequence[str]) -> list[Site]:
        """Each site once. The name mlp stands for every block's neurons."""
        neurons = [neurons_of(block) for block in range(self.n_layers)]
        spelled = [site for name in names for site in (neurons if name == "mlp" else [name])]
        return list(dict.fromkeys([*map(self.site, depths), *map(self.site, spelled)]))


def canonical(name: str) -> str:
    """A hub name as it is, and a folder as an absolute path."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def fetch(name: str, *patterns: str) -> Path:
    """The folder of a model, downloading these files if it is on the hub as `repo[@revision]`."""
    return Path(name) if Path(name).is_dir() else _download(name, patterns)


@cache
def _download(name: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    from store.progress import Progress

    repository, _, revision = name.partition("@")
    try:
        folder = snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=list(patterns),
            ignore_patterns=["*/*"],
            tqdm_class=Progress,
        )
    except (OSError, ValueError) as error:
        raise UserError(
            f"The model {name!r} is neither a folder nor to be had from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection; the default is "
            f"{DEFAULT_MODEL}."
        ) from error
    return Path(folder)


def locate(name: str) -> Checkpoint:
    name = canonical(name)
    for pattern in ("model*.safetensors", "pytorch_model*.bin"):
        folder = fetch(name, "*.json", "*.txt", pattern)
        if weights := sorted(folder.glob(pattern)):
            break
    if not weights or not (folder / "config.json").exists():
        raise UserError(f"{name} lacks config.json or weights. Name a saved Hugging Face model.")
    try:
        config = read_json(folder / "config.json")
    except ValueError as error:
        raise UserError(f"The config.json of {name} is damaged. Save the model again.") from error

    if not all(config.keys() & keys for keys in _SIZES.values()):
        config = _completed(name, folder)
    sizes = {
        size: next(config[key] for key in keys if key in config) for size, keys in _SIZES.items()
    }
    files = [folder / "config.json", *weights]
    return Checkpoint(
        name,
        folder,
        revision=None if Path(name).is_dir() else folder.name,
        fingerprint=json_digest([file_digest(file) for file in files]),
        **sizes,
        has_bos=config.get("bos_token_id", 0) is not None,  # if absent, the family has a default
    )


def _completed(name: str, folder: Path) -> dict[str, Any]:
    """The sizes as transformers reads them, for a config that nests, renames or omits some."""
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    except Exception as error:  # its checks of a config raise types of their own
        cause = str(error).splitlines()[0]
        raise UserError(f"transformers cannot read the config of {name}: {cause}") from error
    wanted = ["bos_token_id", *(key for keys in _SIZES.values() for key in keys)]
    found = {key: getattr(config, key) for key in wanted if hasattr(config, key)}
    found.setdefault("max_seq_len", UNLIMITED)
    for keys in (keys for keys in _SIZES.values() if not found.keys() & keys):
        raise UserError(f"The config of {name} has no {keys[0]}. Name a causal language model.")
    return found
