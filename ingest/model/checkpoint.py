"""A model's files, from the hub or a folder, and what they say without loading torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ingest.model import quantisation, special_tokens
from ingest.model.adapter_files import vocabulary_of
from ingest.model.corrections import MERGE_CHECKED
from ingest.model.hub import ADAPTER_CONFIG, fetch, fetch_adapter, fetch_model
from ingest.model.in_memory import LENT
from ingest.model.ranges import expanded
from ingest.model.sites import Part, Site
from store.errors import UserError
from store.files import json_digest, read_json, remembered_digest

UNLIMITED = 2**20
"""The context of a model that sets no limit, as BLOOM and Mamba do not."""
_SIZES = {
    "n_layers": ("num_hidden_layers", "n_layer", "num_layers"),
    "d_model": ("hidden_size", "n_embd"),
    "context": ("max_position_embeddings", "n_positions", "max_seq_len"),
    "vocabulary": ("vocab_size",),
}
_BUFFERS = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq")
"""Constants that older checkpoints save among their weights."""
_IN_BLOCK = re.compile(r"^(?!.*vision).*\.\d+\.")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
_COMPONENTS = {
    r"attention:([0-9]+)": Part.ATTENTION,
    r"mlp:([0-9]+)": Part.MLP,
    r"neuron:([0-9]+)\.(?:\*|all)": Part.NEURONS,
}


@dataclass(frozen=True)
class WeightCounts:
    block: float
    active: float
    """Those of a block that a token meets. Of a mixture of experts, it meets only some."""
    outside: float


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
    names_bos: bool
    """Whether its config has a BOS token."""
    heads: int = 0
    """In each block. A model without attention has none."""
    adapter: Path | None = None
    """The folder of a PEFT adapter that is merged into the weights."""
    quantisation: str | None = None

    def require_heads(self) -> int:
        if not self.heads:
            raise UserError(f"{self.name} has no attention, and so no heads. Name other parts.")
        return self.heads

    @cached_property
    def added_bos(self) -> int | None:
        """The token that its own tokenizer puts before a text, if any."""
        path = self._path("tokenizer.json")
        return special_tokens.added_bos(path) if path.exists() else None

    @property
    def configured_bos(self) -> int | None:
        config = read_json(self.files() / "config.json")
        return (config.get("text_config") or config).get("bos_token_id", config.get("bos_token_id"))

    @property
    def has_bos(self) -> bool:
        return self.names_bos or self.added_bos is not None

    @property
    def facts(self) -> dict[str, int | None]:
        """What a run may record for the view `models`: its weights, counted without loading."""
        return {"parameters": sum(self._tensor_sizes.values()) or None}

    @cached_property
    def weight_counts(self) -> WeightCounts:
        """From the files' headers. A checkpoint without safetensors gets the usual proportions."""
        sizes, config = self._tensor_sizes, read_json(self.files() / "config.json")
        inside = {name: size for name, size in sizes.items() if _IN_BLOCK.search(name)}
        if not inside:
            return WeightCounts(
                block := 12 * self.d_model**2, block, 2 * self.vocabulary * self.d_model
            )
        config = config.get("text_config") or config
        experts = next((config[key] for key in _EXPERTS if config.get(key)), 1)
        unused = 1 - (config.get("num_experts_per_tok") or experts) / experts
        idle = unused * sum(size for name, size in inside.items() if ".experts." in name)
        total = sum(inside.values())
        return WeightCounts(
            total / self.n_layers, (total - idle) / self.n_layers, sum(sizes.values()) - total
        )

    @property
    def _tensor_sizes(self) -> dict[str, int]:
        from safetensors import SafetensorError, safe_open

        if lent := LENT.get(self.name):
            return {name: weight.numel() for name, weight in lent.model.named_parameters()}
        if self.quantisation:  # its files pack several weights into a number
            return _sizes_when_built(self.files())
        sizes: dict[str, int] = {}
        for path in self.files().glob("model*.safetensors"):
            try:
                with safe_open(path, "np") as file:
                    names = [name for name in file.keys() if not name.endswith(_BUFFERS)]  # noqa: SIM118
                    sizes |= {name: math.prod(file.get_slice(name).get_shape()) for name in names}
            except SafetensorError as error:
                raise UserError(f"{path} is damaged. Save or download the model again.") from error
        return sizes

    @property
    def end_tokens(self) -> list[int]:
        """List the tokens that end a text or a chat model's turn, those of the configs first."""
        config = read_json(self.files() / "config.json")
        configs = (config, config.get("text_config") or {}, self.generation_config)
        named = [config.get("eos_token_id") for config in configs]
        listed = (ids if isinstance(ids, list) else [ids] for ids in named if ids is not None)
        tokens = sorted({token for ids in listed for token in ids})
        return [*dict.fromkeys([*tokens, *special_tokens.end_token(self._path("tokenizer.json"))])]

    @property
    def generation_config(self) -> dict[str, Any]:
        """The settings with which its makers have it write."""
        return read_json(path) if (path := self._path("generation_config.json")).exists() else {}

    def _path(self, file: str) -> Path:
        """Find one of its small files, which is the adapter's if that has one."""
        adapter = self.adapter_files()
        return adapter / file if adapter and (adapter / file).exists() else self.files() / file

    def files(self) -> Path:
        """Its folder on this machine, which may be a worker with another hub cache."""
        return self._here().folder

    def adapter_files(self) -> Path | None:
        return self._here().adapter

    def _here(self) -> "Checkpoint":
        is_here = self.folder.is_dir() and (self.adapter is None or self.adapter.is_dir())
        if is_here or not (self.revision or self.adapter or Path(self.name).exists()):
            return self
        here = locate(
            f"{self.name.partition('@')[0]}@{self.revision}" if self.revision else self.name
        )
        if here.fingerprint != self.fingerprint:
            raise UserError(f"A worker has other weights for {self.name}. Clear its hub cache.")
        return here

    @property
    def spec(self) -> dict[str, Any]:
        """What a run records of the model."""
        keys = ("name", "revision", "fingerprint", "n_layers", "d_model")
        checked = {MERGE_CHECKED: True} if self.adapter else {}
        return {key: getattr(self, key) for key in keys} | checked

    @property
    def defines(self) -> dict[str, str]:
        return {f"model:{self.name}": self.fingerprint}

    def site(self, where: int | str) -> Site:
        """Find the site of a depth, a hook or a component. Each residual stream has one name."""
        if isinstance(where, str):
            if depth := re.fullmatch(r"embedding|residual:([0-9]+)", where):
                return self.site(int(depth[1] or 0))
            for pattern, part in _COMPONENTS.items():
                if block := re.fullmatch(pattern, where):
                    return self.site(Site(int(block[1]), part).name)
            site = Site.of(where)
            if site.head is not None and site.head >= self.require_heads():
                raise UserError(f"There is no {where}: the heads run from 0 to {self.heads - 1}.")
            if site.block is None:
                return site.in_model_of(self.n_layers)
            if site.block >= self.n_layers:
                raise UserError(
                    f"{self.name} has no site {where}: its blocks are 0 to {self.n_layers - 1}."
                )
            after = {Part.INPUT: 0, "hook_in": 0, Part.OUTPUT: 1, "hook_out": 1}.get(site.part)
            return site if after is None else self.site(site.block + after)
        if not 0 <= where <= self.n_layers:
            raise UserError(f"{self.name} has no depth {where}. Choose from 0 to {self.n_layers}.")
        return Site(where - 1, Part.OUTPUT) if where == self.n_layers else Site(where, Part.INPUT)

    def sites(self, depths: Sequence[int], names: Sequence[str]) -> list[Site]:
        """Each site once. The name mlp stands for every block's neurons."""
        neurons = [Site(block, Part.NEURONS) for block in range(self.n_layers)]
        names = [listed for name in names for listed in expanded(name, self.n_layers, self.heads)]
        named = [
            site for name in names for site in (neurons if name == "mlp" else [self.site(name)])
        ]
        return list(dict.fromkeys([*map(self.site, depths), *named]))


@cache
def _sizes_when_built(folder: Path) -> dict[str, int]:
    """The size of each weight of the model that a folder's config describes."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        config = AutoConfig.from_pretrained(folder).get_text_config()
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    return {name: weight.numel() for name, weight in model.named_parameters()}


def canonical(name: str) -> str:
    """A hub name as it is, and a folder or a checkpoint's file as an absolute path."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() or (path.suffix and path.is_file()) else name


def context_of(name: str) -> int:
    """How many tokens a model reads at most, by its config alone. A bare tokenizer has none."""
    path = fetch(name, "tokenizer.json", "config.json") / "config.json"
    try:
        config = read_json(path)
    except (OSError, ValueError):
        return UNLIMITED
    config = config.get("text_config") or config
    return next((config[key] for key in _SIZES["context"] if key in config), UNLIMITED)


def locate(name: str) -> Checkpoint:
    name = canonical(name)
    lent = LENT.get(name)
    folder = lent.folder if lent else fetch_model(name)
    weights = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not (weights or lent) or not (folder / "config.json").exists():
        raise UserError(f"{name} lacks config.json or weights. Name a saved Hugging Face model.")
    try:
        config = read_json(folder / "config.json")
    except ValueError as error:
        raise UserError(f"The config.json of {name} is damaged. Save the model again.") from error

    adapter, method = None if lent else fetch_adapter(name), quantisation.method_of(config)
    if not all(config.keys() & keys for keys in _SIZES.values()):
        config = _completed(name, folder)
    sizes = {
        size: next(config[key] for key in keys if key in config) for size, keys in _SIZES.items()
    }
    if adapter:
        if read_json(adapter / ADAPTER_CONFIG).get("layer_replication"):
            raise UserError(
                f"The adapter of {name} repeats blocks, and so cannot be merged into the model "
                "that it names. Load it with peft, and give that object as `model` in Python."
            )
        sizes["vocabulary"] = _adapted_vocabulary(name, adapter, sizes["vocabulary"])
    files = [
        folder / "config.json",
        *weights,
        *sorted(adapter.glob("adapter_*") if adapter else ()),
    ]
    digests = [] if lent else [remembered_digest(file) for file in files if file.is_file()]
    if method:  # results from before its weights were dequantised must not be reused
        digests.append("dequantised")
    if adapter:  # nor must those from before its merge was checked
        digests.append(MERGE_CHECKED)
    return Checkpoint(
        name,
        folder,
        revision=None if lent or Path(name).exists() else (adapter or folder).name,
        fingerprint=lent.fingerprint if lent else json_digest(digests),
        adapter=adapter,
        quantisation=method,
        **sizes,
        names_bos=config.get("bos_token_id", 0) is not None,  # if absent, the family has a default
        heads=next((config[key] for key in _HEADS if config.get(key)), 0),
    )


def _adapted_vocabulary(name: str, adapter: Path, rows: int) -> int:
    """Count the tokens of a model with an adapter, whose base has this many."""
    rows = vocabulary_of(adapter) or rows
    if (path := adapter / "tokenizer.json").exists() and (
        size := special_tokens.vocabulary_size(path)
    ) > rows:
        raise UserError(
            f"The tokenizer of the adapter {name} has {size:,} tokens, but only {rows:,} have "
            "embeddings. Save the adapter with save_embedding_layers=True."
        )
    return rows


def _completed(name: str, folder: Path) -> dict[str, Any]:
    """The sizes as transformers reads them, for a config that nests, renames or omits some."""
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    except Exception as error:  # its checks of a config raise types of their own
        cause = str(error).splitlines()[0]
        raise UserError(f"transformers cannot read the config of {name}: {cause}") from error
    wanted = ["bos_token_id", *_HEADS, *(key for keys in _SIZES.values() for key in keys)]
    found = {key: getattr(config, key) for key in wanted if hasattr(config, key)}
    found.setdefault("max_seq_len", UNLIMITED)
    if lacking := [keys for keys in _SIZES.values() if not found.keys() & keys]:
        keys = lacking[0]
        raise UserError(f"The config of {name} has no {keys[0]}. Name a causal language model.")
    return found
