"""The options of reading files, and of making a corpus from them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from store.errors import UserError, require_at_least, require_choices
from store.flags import TokenText
from store.options import JobOptions


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    encoding: str = "utf-8"
    """Encoding of text, JSON and CSV files."""
    input_format: (
        Literal["jsonl", "json", "csv", "tsv", "parquet", "arrow", "conllu", "conll", "text"] | None
    ) = None
    """The files' format, where their endings do not say it. conll has a word and its tags on each
    line."""
    no_header: bool = False
    """The first row of a CSV or TSV file is data. Its columns are then named 1, 2, ..."""
    skip_lines: int = 0
    """Lines to pass over at the top of a CSV or TSV file, such as a title."""
    quotes: Literal["csv", "text"] | None = None
    """csv: quote marks enclose fields. text: they are characters like any other. By default csv,
    but a TSV file in which that would join rows is refused."""


@dataclass(frozen=True)
class _Sources:
    sources: tuple[str, ...] = ()
    """Files, folders or globs: JSON Lines, JSON, CSV, TSV, Parquet, Arrow, CoNLL or text."""


@dataclass(frozen=True, kw_only=True)
class IngestOptions(JobOptions, ReadingOptions, _Sources):
    corpus: str | None = None
    """Name of the corpus. By default, that of the source's file or folder."""
    model: str | None = None
    """Hub name or folder of the model whose tokenizer is used."""
    length: int | None = None
    """Most tokens in a sequence. By default 600, or 256 for chess."""
    cut: Literal["chunks", "head"] = "chunks"
    """chunks splits a document into sequences and drops nothing; head keeps the first.
    A game always keeps its head."""
    min_length: int = 1
    """Leave out sequences with fewer tokens."""
    max_documents: int | None = None
    """Stop after this many documents."""
    text_column: str | None = None
    """Column that holds the text or the conversation. By default `text`, or the only one that
    can. A nested one is written as outer.inner. With several, as good,bad, a record gives a
    document for each, and the label `column` says which."""
    chat_template: bool = False
    """Read conversations through the model's chat template. A plain text is a user's turn."""
    tokens_column: str | None = None
    """Column that holds lists of token ids. Those outside `attention_mask` are dropped."""
    words_column: str | None = None
    """Column that holds lists of words. Other lists that are as long label them."""
    pad_token: int | None = None
    """With --tokens-column, an id to drop from both ends of each list. -1 drops none."""
    answer: str | None = None
    """Column that holds each prompt's right answer, or a list of them. It makes the corpus a
    task."""
    foil: str | None = None
    """Column that holds the wrong answer to compare with, or a list of them."""
    counterfactual: str | None = None
    """Column that holds another prompt, which patching takes activations from."""
    answer_ids: bool = False
    """Answers and foils are token ids."""
    no_prompt: bool = False
    """Answers and foils are whole sentences, each read after the BOS token."""
    separator: Annotated[str | None, TokenText] = None
    """What goes between a prompt and its answer, such as " " or ""."""
    game: Literal["othello", "chess"] | None = None
    """Read games: Othello as one a line (f5d6c3...), chess as PGN. Each gives one sequence."""
    reference_labels: bool = False
    """Label boards as the paper's code does: in Othello, mine goes by the parity of the move; in
    chess, a piece on a starting square of its kind counts as absent."""
    skip_bad: bool = False
    """Count malformed records and go on, instead of stopping at the first."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_at_least(2, length=self.length)
        require_at_least(1, min_length=self.min_length, max_documents=self.max_documents)
        if self.min_length > self.longest:
            raise UserError("--min-length is above --length, so nothing would be kept. Lower it.")
        if sum(map(bool, (self.text_column, self.tokens_column, self.words_column, self.game))) > 1:
            raise UserError(
                "Give only one of --text-column, --tokens-column, --words-column and --game."
            )
        if self.pad_token is not None and not self.tokens_column:
            raise UserError("--pad-token goes with --tokens-column.")
        if self.chat_template and (self.tokens_column or self.words_column or self.game):
            raise UserError("--chat-template is for texts and conversations. Leave it out.")
        self._check_task()
        if self.reference_labels and not self.game:
            raise UserError("--reference-labels is for boards. Add --game, or leave it out.")
        if self.game and self.model:
            raise UserError("A game has its own tokens. Name the --model in later commands.")

    def _check_task(self) -> None:
        if not self.answer and (
            self.task_columns or self.answer_ids or self.no_prompt or self.separator is not None
        ):
            raise UserError("A task needs --answer, beside its other flags.")
        if self.answer and (self.tokens_column or self.words_column or self.game):
            raise UserError("A task's prompts are texts. Name their column with --text-column.")
        with_prompt = self.text_column or self.counterfactual or self.chat_template
        if self.no_prompt and (with_prompt or self.answer_ids or self.separator is not None):
            raise UserError("--no-prompt takes only --answer and --foil. Leave out the others.")

    @property
    def task_columns(self) -> dict[str, str]:
        """By flag."""
        named = {"answer": self.answer, "foil": self.foil, "counterfactual": self.counterfactual}
        return {f"--{flag}": name for flag, name in named.items() if name}

    @property
    def named_columns(self) -> list[str]:
        """All that the flags may name."""
        texts = [self.text_column, *map(str.strip, (self.text_column or "").split(","))]
        names = [*texts, self.tokens_column, self.words_column, *self.task_columns.values()]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def longest(self) -> int:
        return self.length or (256 if self.game == "chess" else 600)


@dataclass(frozen=True, kw_only=True)
class PromptOptions:
    """How a text that the user types is read."""

    chat_template: bool = False
    """Make the text a user's turn in the model's chat format, and begin the reply after it."""
    special_tokens: bool = False
    """Read spellings such as <|im_start|> in the text as the special tokens that they name."""
