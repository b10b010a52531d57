"""A model that a notebook holds. It is known by a hash of its weights, and is never altered."""

import copy
import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import xxhash

from ingest.model.hub import IN_MEMORY, TOKENIZER_FILES, fetch
from store.errors import UserError
from store.files import json_digest, read_json

if TYPE_CHECKING:
    from ingest.model.adapters import Unmerged

log = logging.getLogger("residb")


@dataclass(frozen=True)
class Lent:
    """A model in memory, with the files that describe it."""

    folder: Path
    """It has the model's config and tokenizer, and no weights. It goes when this object does."""
    weights: str
    """The digest of its weights when it was lent."""
    fingerprint: str
    tokenizer: str
    """The hub name or folder that the tokenizer comes from."""
    model: Any
    """A transformers model with any adapter merged. It may share its weights with the user's."""
    unmerged: "Unmerged | None"
    """What the user's model predicts with its adapter, if it has one."""

    def __post_init__(self) -> None:
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


LENT: dict[str, Lent] = {}
"""By the name that each has in the store, such as gpt2+1a2b3c4d."""


NAMED: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""The user's models that have had those names, for as long as the user keeps them."""
SAME_NATS = 1e-4
"""By how much two models on the same weights may differ, which is only by rounding."""


def is_model(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "modules")


def was_in_memory(name: str) -> bool:
    """Whether a name is that of a model in memory which this command has not been given."""
    return bool(IN_MEMORY.search(name)) and name not in LENT and not Path(name).is_dir()


@contextmanager
def lending(model: Any, corpus_tokenizer: Callable[[], str]) -> Iterator[str]:
    """For the block, the model has a name. One that came with no tokenizer gets the corpus's."""
    given, model = model, getattr(model, "_orig_mod", model)  # what `torch.compile` wraps
    if not hasattr(model, "generation_config"):
        raise UserError(
            f"model takes a causal model of transformers, not a {type(model).__name__}."
        )
    _warn_of_hooks(model)
    (plain, unmerged), source = _without_adapters(model), getattr(model, "name_or_path", "")
    weights = _weights_digest(plain)
    _require_plain(plain)
    tokenizer = source if source and _has_tokenizer(source) else corpus_tokenizer()
    folder = Path(tempfile.mkdtemp(prefix="residb-"))
    copy.deepcopy(plain.config).to_json_file(folder / "config.json")
    plain.generation_config.to_json_file(folder / "generation_config.json")
    for path in map(fetch(tokenizer, *TOKENIZER_FILES).joinpath, TOKENIZER_FILES):
        if path.exists():
            shutil.copy(path, folder)
    fingerprint = json_digest([read_json(folder / "config.json"), weights])
    name = f"{PurePath(source).name or plain.config.model_type}+{fingerprint[:8]}"
    NAMED[name] = given
    with _listed(name, Lent(folder, weights, fingerprint, tokenizer, plain, unmerged)):
        yield name


@contextmanager
def lending_again(name: str, lent: Lent) -> Iterator[None]:
    """Use a model again after its command has ended, if its weights are as they were."""
    if _weights_digest(lent.model) != lent.weights:
        raise UserError(f"The weights of {name} have changed since. Repeat the command.")
    with _listed(name, lent):
        yield


@contextmanager
def _listed(name: str, lent: Lent) -> Iterator[None]:
    is_outermost = name not in LENT
    LENT.setdefault(name, lent)
    try:
        yield
    finally:
        if is_outermost:
            LENT.pop(name, None)


def _require_plain(model: Any) -> None:
    """Refuse a model that computes anything else than its weights and its config describe.

    residb runs a model that is rebuilt from those two, and knows it by them alone. So a replaced
    activation, a patched `forward` or a changed constant would otherwise be ignored.
    """
    from accelerate import dispatch_model, init_empty_weights

    from ingest.model.agreement import nats_apart, trial_logprobs

    with init_empty_weights():
        twin = type(model)(copy.deepcopy(model.config))
    theirs, ours = (
        {name: type(m) for name, m in version.named_modules()} for version in (model, twin)
    )
    odd = sorted(name for name in theirs | ours if theirs.get(name) is not ours.get(name))
    cause = f"The module {odd[0]} is not the one that the model's config describes" if odd else None
    if not odd:
        twin.load_state_dict(model.state_dict(), assign=True)
        buffers = dict(model.named_buffers())
        for name, buffer in twin.named_buffers():
            buffer.data = buffer.to(buffers.get(name, buffer))
        if len({*getattr(model, "hf_device_map", {}).values()}) > 1:
            twin = dispatch_model(twin, model.hf_device_map)
        if (nats := nats_apart(trial_logprobs(model), trial_logprobs(twin))) > SAME_NATS:
            cause = (
                f"This model predicts {nats:.2g} nats apart from the one that its weights and its "
                "config describe, so its code or a constant has been changed"
            )
    if cause:
        raise UserError(f"{cause}. Give a plain model, and make your change with `residb.edit`.")


def _has_tokenizer(source: str) -> bool:
    with suppress(UserError):
        return (fetch(source, "tokenizer.json") / "tokenizer.json").exists()
    return False


def _warn_of_hooks(model: Any) -> None:
    from ingest.model.agreement import is_users

    hooks = [
        h
        for m in model.modules()
        for hooks in (m._forward_hooks, m._forward_pre_hooks)
        for h in hooks.values()
    ]
    if any(map(is_users, hooks)):
        log.warning(
            "Only the model's weights are used, and not its hooks. `residb.edit` makes edits."
        )


def _without_adapters(model: Any) -> tuple[Any, "Unmerged | None"]:
    """Copy a PEFT model with its adapters merged. Only the layers that they change are copied."""
    from ingest.model.adapters import merged

    layers = [module for module in model.modules() if hasattr(module, "get_base_layer")]
    if not (layers or hasattr(model, "peft_config")):
        return model, None
    changed = {id(weight) for layer in layers for weight in layer.parameters()}
    shared = {id(weight): weight for weight in model.parameters() if id(weight) not in changed}
    # Views of the weights, since peft switches their gradients on and off.
    duplicate = copy.deepcopy(model, {key: _alias(weight) for key, weight in shared.items()})
    if hasattr(duplicate, "unload") and all(layer.disable_adapters for layer in layers):
        return duplicate.unload(), None
    return merged(duplicate, "this model")


def _alias(weight: Any) -> Any:
    return type(weight)(weight.detach(), weight.requires_grad)


def _weights_digest(model: Any) -> str:
    import torch

    digest = xxhash.xxh3_128()
    for name, weight in model.state_dict().items():
        if weight.is_meta or not (
            (weight.is_floating_point() and weight.element_size() > 1) or weight.dtype == torch.bool
        ):
            raise UserError(
                f"The weight {name} is quantised or offloaded. Give the model's name instead."
            )
        digest.update(f"{name} {weight.dtype} {tuple(weight.shape)}".encode())
        digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
