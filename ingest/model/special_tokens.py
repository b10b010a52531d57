"""Read from a tokenizer's files which tokens start and end a text, without loading transformers."""

from functools import lru_cache
from pathlib import Path

from tokenizers import Tokenizer

from store.errors import UserError
from store.files import read_json, remembered_digest


def added_bos(path: Path) -> int | None:
    """Find the token that a tokenizer.json puts before a text, if any."""
    encoding = read_tokenizer(path).encode("a")
    added = encoding.special_tokens_mask
    return encoding.ids[0] if added[:1] == [1] and 0 in added else None


def end_token(path: Path) -> list[int]:
    """Find the end token that the files beside a tokenizer.json name. The list may be empty."""
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        if (beside := path.with_name(name)).exists() and (
            text := read_json(beside).get("eos_token")
        ):
            spelled = text["content"] if isinstance(text, dict) else text
            token = read_tokenizer(path).token_to_id(spelled) if path.exists() else None
            return [] if token is None else [token]
    return []


def vocabulary_size(path: Path) -> int:
    return read_tokenizer(path).get_vocab_size()


def read_tokenizer(path: Path) -> Tokenizer:
    """Read a tokenizer.json. It neither pads nor cuts, and all callers share it."""
    return _read(path, remembered_digest(path))


@lru_cache(maxsize=4)
def _read(path: Path, _digest: str) -> Tokenizer:
    """Most commands need the tokenizer several times, and a large one takes a second to read."""
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing more specific
        raise UserError(f"{path} cannot be read ({error}). Save the model again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
