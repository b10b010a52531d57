"""A model's tokenizer: text to ids, and ids to exact bytes."""

import codecs
import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

import polars as pl
from tokenizers import Encoding, Tokenizer, models

from ingest.model.checkpoint import canonical
from ingest.model.hub import fetch
from ingest.model.in_memory import LENT
from ingest.model.special_tokens import read_tokenizer
from ingest.text.alphabets import ALPHABETS, PREFIX
from store.errors import UserError
from store.files import json_digest

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
"""Byte-level vocabularies write printable bytes as themselves, and the rest from U+0100 on."""


class Vocabulary:
    def __init__(self, model: str) -> None:
        self.name = model = canonical(LENT[model].tokenizer) if model in LENT else model
        self.tokenizer = _of_game(model) if model.startswith(PREFIX) else _of_model(model)
        # So that "<|endoftext|>" inside a document is spelled out like any other text.
        self.tokenizer.encode_special_tokens = True
        self.ids: dict[str, int] = _ids(self.tokenizer)
        self.size = _size(self.tokenizer)

    def __reduce__(self) -> tuple:
        """A worker loads its own, since a pickled tokenizer forgets `encode_special_tokens`."""
        return _on_worker, (self.name, self.fingerprint)

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self.tokenizer)

    @cached_property
    def special_tokens(self) -> set[int]:
        added = self.tokenizer.get_added_tokens_decoder()
        return {number for number, token in added.items() if token.special}

    def encode(self, texts: list[str], special: bool = False) -> list[list[int]]:
        """With `special`, a special token's spelling is that token, and otherwise plain text."""
        encodings = self._reader(special).encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encodings(self, texts: list[str], special: bool) -> list[Encoding]:
        """As `encode`, with the characters that each token covers."""
        return self._reader(special).encode_batch(texts, add_special_tokens=False)

    def token_ends(self, text: str, special: bool = False) -> list[int]:
        """The character after each token."""
        return [end for _, end in self.encodings([text], special)[0].offsets]

    def spells_special_token(self, text: str) -> bool:
        return bool(self._special_spellings.search(text))

    @cached_property
    def _special_spellings(self) -> re.Pattern:
        spellings = (self.tokenizer.id_to_token(token) or "" for token in self.special_tokens)
        return re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def _reader(self, special: bool) -> Tokenizer:
        return _with_special_tokens(self.tokenizer) if special else self.tokenizer

    def token_starts(self, texts: list[str]) -> list[list[int]]:
        """For each text, the character at which each of its tokens starts."""
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        return [[start for start, _ in encoding.offsets] for encoding in encodings]

    def token(self, text: str) -> int:
        """The id of the token that is spelled exactly so. SentencePiece would add a space."""
        ids, spelled = self.encode([text])[0], self._by_bytes.get(text.encode(errors="replace"), [])
        if len(ids) == 1 and ids[0] in spelled:
            return ids[0]
        if spelled:
            return spelled[0]
        if len(ids) == 1 and text.encode() != self._spelled[ids[0]].removeprefix(b" "):
            return ids[0]  # the tokenizer normalises it, as by lowering its case
        pieces = ", ".join(f"{self.tokenizer.decode([i])!r} ({i})" for i in ids) or "nothing"
        bare = text.strip()
        guesses = (f" {bare}", bare, f" {bare.lower()}", text.replace("\\n", "\n"))
        single = [guess for guess in guesses if bare and guess.encode() in self._by_bytes]
        hint = "one of the pieces"
        if single:  # $'\n' is how a shell spells a newline
            hint = repr(single[0]) if single[0].isprintable() else f"${single[0]!r}"
        raise UserError(
            f"{text!r} is not one token: it tokenizes to {pieces}. Try {hint}, or give token ids."
        )

    def check(self, token: int) -> int:
        if not 0 <= token < self.size:
            raise UserError(f"{token} is no token id. The ids run from 0 to {self.size - 1}.")
        return token

    @cached_property
    def _by_bytes(self) -> dict[bytes, list[int]]:
        """Tokens by their bytes. A fallback such as <0x73> comes after the piece s."""
        found: dict[bytes, list[int]] = {}
        for _, token in sorted(
            (piece.startswith("<0x"), token) for piece, token in self.ids.items()
        ):
            found.setdefault(self._spelled[token], []).append(token)
        return found

    @cached_property
    def _spelled(self) -> dict[int, bytes]:
        return dict(zip(self.ids.values(), self.spellings(self.ids.values()), strict=True))

    def spellings(self, tokens: Iterable[int]) -> list[bytes]:
        """Give each token's bytes. An id that the tokenizer lacks has none."""
        added = self.tokenizer.get_added_tokens_decoder()
        byte_level = _is_byte_level(self.tokenizer)

        def spell(token: int) -> bytes:
            piece = self.tokenizer.id_to_token(token) or ""
            if byte_level and token not in added:
                return bytes(_BYTE_OF[character] for character in piece)
            if len(piece) == 6 and piece.startswith("<0x"):
                return bytes.fromhex(piece[3:5])
            return piece.replace("▁", " ").encode()

        return [*map(spell, tokens)]

    def texts(self, tokens: pl.Series) -> pl.Series:
        """Give each token's text as `table` has it, without spelling the whole vocabulary."""
        distinct = tokens.unique()
        texts = [raw.decode(errors="backslashreplace") for raw in self.spellings(distinct)]
        return tokens.replace_strict(distinct, texts, return_dtype=pl.String).alias("text")

    def table(self) -> pl.DataFrame:
        """Each token's bytes, and its text with any partial character as `\\xNN`."""
        spelled = self._spelled
        texts = [raw.decode(errors="backslashreplace") for raw in spelled.values()]
        columns = {"token": list(spelled), "text": texts, "bytes": list(spelled.values())}
        return pl.DataFrame(columns).sort("token")


@lru_cache(maxsize=2)
def _on_worker(name: str, fingerprint: str) -> Vocabulary:
    if (vocabulary := Vocabulary(name)).fingerprint != fingerprint:
        raise UserError(
            f"A worker has another tokenizer for {name} than this machine. Give them the same "
            "files, or name a revision as repo@revision."
        )
    return vocabulary


def _of_model(model: str) -> Tokenizer:
    path = fetch(model, "tokenizer.json") / "tokenizer.json"
    if not path.exists():
        raise UserError(f"{model} has no tokenizer.json. Save a fast tokenizer beside it.")
    return read_tokenizer(path)


@lru_cache(maxsize=2)
def _with_special_tokens(tokenizer: Tokenizer) -> Tokenizer:
    return Tokenizer.from_str(tokenizer.to_str())


@lru_cache(maxsize=4)
def _ids(tokenizer: Tokenizer) -> dict[str, int]:
    return tokenizer.get_vocab()


@lru_cache(maxsize=4)
def _size(tokenizer: Tokenizer) -> int:
    return max(_ids(tokenizer).values()) + 1


@lru_cache(maxsize=4)
def _fingerprint(tokenizer: Tokenizer) -> str:
    return json_digest([_ids(tokenizer), json.loads(tokenizer.to_str())["model"].get("merges")])


def _is_byte_level(tokenizer: Tokenizer) -> bool:
    return "ByteLevel" in repr(tokenizer.decoder)


def _of_game(name: str) -> Tokenizer:
    alphabet = ALPHABETS[name.removeprefix(PREFIX)]
    tokenizer = Tokenizer(models.BPE({text: i for i, text in enumerate(alphabet)}, []))
    tokenizer.add_tokens(alphabet)
    return tokenizer


def detokenizer(tokens: pl.DataFrame) -> Callable[[Iterable[int]], str]:
    """From a table of tokens, a function from ids to text, which joins split characters."""
    spelling = dict(tokens.select("token", "bytes").iter_rows())
    return lambda ids: b"".join(spelling[i] for i in ids).decode(errors="backslashreplace")


def split_text(tokens: Iterable[bytes]) -> list[str]:
    """Each token's share of their text. A split character goes to the token that completes it.

    >>> split_text([b"caf", b"\\xc3", b"\\xa9"])
    ['caf', '', 'é']
    """
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    return [decoder.decode(token) for token in tokens]
