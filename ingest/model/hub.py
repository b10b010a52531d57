"""Get a model's files from the Hugging Face hub, one by one and by name, as transformers does.

No listing of the repository is asked for, since mirrors and offline caches may have none.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from ingest.model import small_gpts
from store.errors import UserError
from store.files import read_json

DEFAULT_MODEL = "EleutherAI/pythia-70m-deduped"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
ABOUT_TOKENS = ("generation_config.json", *TOKENIZER_FILES)
"""Optional files that say where a text starts and ends. An adapter may bring its own."""
_WEIGHTS_OR_INDEX = [file + ending for file in WEIGHT_FILES for ending in ("", ".index.json")]
_CONFIGS = ("config.json", ADAPTER_CONFIG)
IN_MEMORY = re.compile(r"\+[0-9a-f]{8}$")
"""The ending of the name that a model in memory has in a store. No name on the hub has a plus."""


def no_longer_in_memory(name: str) -> UserError:
    return UserError(
        f"{name} was a model in memory, and this process does not hold those weights. Give that "
        "object as `model` in Python, or save it and name its folder."
    )


def fetch(name: str, needed: str, *optional: str) -> Path:
    """The folder of a model that is on disk, or on the hub as `repo[@revision]`.

    For an adapter that lacks the needed file, it is the folder of the model that was adapted.

    Args:
        name: The model's folder, or its name on the hub.
        needed: A file that the hub must give.
        optional: Files that are downloaded too, if the repository has them.
    """
    if folder := _nanogpt(name):
        size = read_json(folder / "config.json")["vocab_size"]
        is_text = needed in TOKENIZER_FILES and size in small_gpts.GPT2_VOCABULARIES
        return fetch(small_gpts.GPT2_TOKENIZER, needed, *optional) if is_text else folder
    if not _has(name, needed) and (adapter := fetch_adapter(name)):
        return fetch(base_of(adapter), needed, *optional)
    if Path(name).is_dir():
        return Path(name)
    folder = _download(name, needed, True)
    assert folder is not None
    for file in optional:
        _download(_pinned(name, folder), file, False)
    return folder


def fetch_model(name: str) -> Path:
    """As `fetch`, for the config, the tokenizer and the weights, which may be in several files."""
    if (adapter := fetch_adapter(name)) and not any(_has(name, file) for file in _WEIGHTS_OR_INDEX):
        if fetch_adapter(base := base_of(adapter)):
            raise UserError(
                f"The adapter {name} was trained on {base}, which has an adapter of its own. Merge "
                "that one with peft, and name the result as base_model_name_or_path."
            )
        return fetch_model(base)
    folder = fetch(name, "config.json", *ABOUT_TOKENS)
    pinned = name if Path(name).exists() else _pinned(name, folder)
    config = {}
    with suppress(OSError, ValueError):  # `locate` says what is wrong with a config
        config = read_json(folder / "config.json")
    if small_gpts.is_transformer_lens(config):
        small_gpts.require_mingpt(name, config)
        if not _has(pinned, small_gpts.MINGPT_FILE):
            raise UserError(f"{name} lacks its weights, {small_gpts.MINGPT_FILE}.")
        return small_gpts.as_gpt2(folder / small_gpts.MINGPT_FILE, config)
    if Path(name).exists():
        return folder
    for weights in WEIGHT_FILES:
        if _download(pinned, weights, False):
            return folder
        if _download(pinned, index := f"{weights}.index.json", False):
            for part in sorted(set(read_json(folder / index)["weight_map"].values())):
                _download(pinned, part, True)
            return folder
    _download(pinned, WEIGHT_FILES[0], True)  # so that the error names the cause
    return folder


def fetch_adapter(name: str) -> Path | None:
    """The folder of a model's PEFT adapter, if it has one."""
    if not _has(name, ADAPTER_CONFIG):
        return None
    folder = Path(name) if Path(name).is_dir() else _download(name, ADAPTER_CONFIG, False)
    assert folder is not None
    pinned = name if Path(name).is_dir() else _pinned(name, folder)
    if not any(_has(pinned, file) for file in ADAPTER_FILES):
        raise UserError(f"{name} has an {ADAPTER_CONFIG}, but lacks {ADAPTER_FILES[0]}.")
    for file in ABOUT_TOKENS:
        _has(pinned, file)
    return folder


def base_of(adapter: Path) -> str:
    """The name of the model that an adapter was trained on, at the revision that it names."""
    config = read_json(adapter / ADAPTER_CONFIG)
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not base or Path(base).resolve() == adapter.resolve():
        raise UserError(f"Give {adapter / ADAPTER_CONFIG} its base_model_name_or_path.")
    return f"{base}@{revision}" if revision and not Path(base).is_dir() else base


def _has(name: str, file: str) -> bool:
    """Whether a folder or a repository has a file. That of a repository is then downloaded."""
    return Path(name, file).exists() if Path(name).exists() else bool(_download(name, file, False))


def _nanogpt(name: str) -> Path | None:
    """Convert a checkpoint of nanoGPT's, if the name is one, or a folder with only that model."""
    path = Path(name)
    if path.is_dir() and not (path / "config.json").exists():
        path /= small_gpts.NANOGPT_FILE
    if not path.is_file():
        return None
    if path.suffix != ".pt":
        raise UserError(f"{name} is a file. Name a model's folder, or a .pt checkpoint of nanoGPT.")
    return small_gpts.as_gpt2(path)


def _pinned(name: str, folder: Path) -> str:
    """The model at the commit that this folder of the cache holds."""
    return f"{name.partition('@')[0]}@{folder.name}"


@cache
def _download(name: str, file: str, is_needed: bool) -> Path | None:
    """The folder that holds the file, or None if the hub gives no such file and none is needed."""
    from huggingface_hub import hf_hub_download

    from store.progress import Progress

    if IN_MEMORY.search(name):
        raise no_longer_in_memory(name)
    repository, _, revision = name.partition("@")
    try:
        path = hf_hub_download(repository, file, revision=revision or None, tqdm_class=Progress)
    except Exception as error:  # each of the hub's transports raises types of its own
        if not is_needed and _is_absent(error, repository, revision or None, file):
            return None
        raise download_failure(f"{file} of the model {repository!r}", error) from error
    return Path(path).parent


def _is_absent(error: Exception, repository: str, revision: str | None, file: str) -> bool:
    """Decide whether a failed download means that the repository has no such file.

    If the hub cannot be reached, or wants a login for a model that is in the cache, the cache is
    taken to be whole. An answer such as 503 says nothing about the file.
    """
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    if isinstance(error, HFValidationError):
        return False
    if try_to_load_from_cache(repository, file, revision=revision) is not None:
        return True  # the cache notes the files that a commit lacks
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    status = getattr(response, "status_code", None)
    if status in (401, 403):
        cached = (
            try_to_load_from_cache(repository, config, revision=revision) for config in _CONFIGS
        )
        return any(isinstance(path, str) for path in cached)
    return isinstance(error, EntryNotFoundError) and status in (None, 404)


def download_failure(what: str, error: Exception) -> UserError:
    """The error for a failed download, with its cause and the way on."""
    from huggingface_hub.errors import GatedRepoError

    cause = error.__cause__ or error
    if isinstance(error, GatedRepoError) or isinstance(cause, GatedRepoError):
        return UserError(
            f"{what} is gated. Accept its terms on its page of the Hugging Face hub, and log in "
            "with `hf auth login` or the variable HF_TOKEN."
        )
    if isinstance(error, OSError) and error.errno:
        return UserError(
            f"{what} cannot be saved: {error.strerror}. Check the free space and the permissions "
            "of the hub's cache, or move that with the variable HF_HOME."
        )
    said = (str(cause).strip() or type(cause).__name__).splitlines()[0][:200]
    return UserError(
        f"{what} is neither in a folder nor to be had from the Hugging Face hub ({said}). Check "
        "the name and the connection, and for a private repository log in with `hf auth login`."
    )
