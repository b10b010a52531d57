"""The options of reading files, and of making a corpus from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

from ingest.text.spans import require_span_name, template_fields
from store.errors import UserError, require_at_least, require_choices
from store.flags import Commas, Query, TokenText
from store.options import JobOptions


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    encoding: str = "utf-8"
    """Encoding of text, JSON and CSV files."""
    input_format: (
        Literal[
            "jsonl", "json", "csv", "tsv", "xlsx", "parquet", "arrow", "conllu", "conll", "text"
        ]
        | None
    ) = None
    """The files' format, where their endings do not say it. conll has a word and its tags on each
    line."""
    no_header: bool = False
    """The first row of a CSV or TSV file is data. Its columns are then named 1, 2, ..."""
    skip_lines: int = 0
    """Lines to pass over at the top of a table, such as a title. Where flags name columns, the
    header is found without this."""
    sheet: str | None = None
    """The sheet of a workbook, if several could be meant."""
    records: str | None = None
    """The list that holds the records, in nested data, such as items.conditions. Each record also
    gets the plain values of the objects around it."""
    quotes: Literal["csv", "text"] | None = None
    """csv: quote marks enclose fields. text: they are characters like any other. By default csv,
    but a TSV file in which that would join rows is refused."""

    @property
    def needed_columns(self) -> list[str]:
        """Those that a table's header must have."""
        return []

    @property
    def text_columns(self) -> list[str]:
        """Those that hold one text for each record."""
        return []


@dataclass(frozen=True)
class _Sources:
    sources: tuple[str, ...] = ()
    """Files, folders or globs: JSON Lines, JSON, CSV, TSV, Excel, Parquet, Arrow, CoNLL or
    text."""


@dataclass(frozen=True, kw_only=True)
class IngestOptions(JobOptions, ReadingOptions, _Sources):
    corpus: str | None = None
    """Name of the corpus. By default, that of the source's file or folder."""
    sql: Query = None
    """Take the rows of this query as the documents, in place of files."""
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
    can. A nested one is written as outer.inner, and a field of a list's objects as list.field.
    With several, as good,bad, a record gives a document for each, and the label `column` says
    which."""
    reply: Annotated[tuple[str, ...], Commas] = ()
    """Column that holds the assistant's reply to the text, which makes the two a conversation. With
    several, a record gives a document for each."""
    template: Annotated[str | None, TokenText] = None
    """Build the text from columns instead, as in "Q: {question}\\nA:". Each field is a span."""
    spans: Annotated[tuple[str, ...], Commas] = ()
    """Columns that each hold some whole words of the text, which become a span of that name. With
    subject:other, the column `other` holds that span of the counterfactual."""
    chat_template: bool = False
    """Read conversations through the model's chat template. A plain text is a user's turn."""
    special_tokens: Annotated[bool | None, Parameter(negative="--no-special-tokens")] = None
    """Read spellings such as <|im_start|> as the special tokens that they name, or as plain text.
    By default they are plain text, but a task that has any needs one of the two flags."""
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
    choices: Annotated[tuple[str, ...], Commas] = ()
    """Columns that hold the choices, or one that holds lists of them. --answer then names the right
    one, and the others are the foils."""
    answer_as: Literal["text", "letter", "index", "number", "label"] | None = None
    """How an answer names its choice, if the file leaves that open. An index counts from 0, and a
    number from 1. A label is one that the row itself lists for its choices."""
    score_letters: bool = False
    """Score the choices' letters, A, B and so on, in place of their texts."""
    whole_numbers: Annotated[bool | None, Parameter(negative="--no-whole-numbers")] = None
    """Read an answer such as 5.0 as 5, or as it stands."""
    counterfactual: str | None = None
    """Column that holds another prompt, which patching takes activations from."""
    counterfactual_template: Annotated[str | None, TokenText] = None
    """Build that prompt from columns instead. Its fields match those of --template in order."""
    answer_ids: bool = False
    """Answers and foils are token ids."""
    no_prompt: bool = False
    """Answers and foils are whole sentences, each read after the BOS token."""
    separator: Annotated[str | None, TokenText] = None
    """What goes between a prompt and its answer, such as " " or "". Its words belong to the
    prompt."""
    group_by: str | None = None
    """Treat the documents that share this column's value as one group in every later command,
    unless that has a --group-by of its own."""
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
        is_built = self.template or self.tokens_column or self.words_column or self.no_prompt
        if self.reply and (is_built or self.game or self.counterfactual):
            raise UserError("--reply follows a plain --text-column, without a counterfactual.")
        if self.score_letters and not self.choices:
            raise UserError("--score-letters needs --choices, to know how many there are.")
        self._check_task()
        self._check_spans()
        if self.reference_labels and not self.game:
            raise UserError("--reference-labels is for boards. Add --game, or leave it out.")
        if self.game and self.group_by:
            raise UserError("Games have no columns to group by. Leave out --group-by.")
        if self.game and self.model:
            raise UserError("A game has its own tokens. Name the --model in later commands.")

    def _check_task(self) -> None:
        of_tasks = (self.foil, self.choices, self.answer_as, self.answer_ids, self.no_prompt)
        has_other = self.counterfactual or self.counterfactual_template
        is_set = self.separator is not None or self.whole_numbers is not None
        if not self.answer and (any(of_tasks) or has_other or is_set):
            raise UserError("A task needs --answer, beside its other flags.")
        if self.answer and (self.tokens_column or self.words_column or self.game):
            raise UserError("A task's prompts are texts. Name their column with --text-column.")
        with_prompt = self.text_column or self.template or self.spans or self.chat_template
        if self.no_prompt and (
            with_prompt or has_other or self.answer_ids or self.separator is not None
        ):
            raise UserError("--no-prompt takes only --answer and --foil. Leave out the others.")
        if self.choices and (self.foil or self.answer_ids):
            raise UserError(
                "--choices gives the foils, as texts. Leave out --foil and --answer-ids."
            )

    def _check_spans(self) -> None:
        fields, others = map(template_fields, (self.template, self.counterfactual_template))
        for name in (*fields, *self.span_columns):
            require_span_name(name)
        if (self.template or self.spans) and (self.tokens_column or self.words_column or self.game):
            raise UserError("Spans are of texts. Leave out --template and --spans.")
        if self.template and (self.text_column or self.spans):
            raise UserError(
                "--template gives the text and its spans. Leave out --text-column and --spans."
            )
        if self.counterfactual_template and self.counterfactual:
            raise UserError("Give --counterfactual or --counterfactual-template, not both.")
        if self.counterfactual_template and len(others) != len(fields):
            raise UserError(
                f"--counterfactual-template has {len(others)} fields, and --template has "
                f"{len(fields)}. They match in order, so give both as many."
            )
        if self.counterfactual_span_columns and not self.counterfactual:
            raise UserError("A span such as subject:other goes with --counterfactual.")

    @property
    def span_columns(self) -> dict[str, str]:
        """The column of each span of --spans, by the span's name."""
        return {name: name for name, _, _ in (span.partition(":") for span in self.spans)}

    @property
    def counterfactual_span_columns(self) -> dict[str, str]:
        """Likewise, where --spans names one for the counterfactual."""
        return {name: other for name, _, other in (s.partition(":") for s in self.spans) if other}

    @property
    def flagged_columns(self) -> list[tuple[str, str]]:
        """Each column that a flag names beside the text's, with that flag."""
        named: dict[str, Iterable[str | None]] = {
            "--answer": [self.answer],
            "--reply": self.reply,
            "--foil": [self.foil],
            "--choices": self.choices,
            "--group-by": [] if self.group_by in ("document", "source") else [self.group_by],
            "--counterfactual": [self.counterfactual],
            "--template": template_fields(self.template),
            "--counterfactual-template": template_fields(self.counterfactual_template),
            "--spans": [*self.span_columns, *self.counterfactual_span_columns.values()],
        }
        return [(flag, name) for flag, names in named.items() for name in names if name]

    @property
    def text_columns(self) -> list[str]:
        is_listed = self.tokens_column or self.words_column or self.template
        return [] if is_listed else [*map(str.strip, (self.text_column or "text").split(","))]

    @property
    def needed_columns(self) -> list[str]:
        texts = [*map(str.strip, (self.text_column or "").split(","))]
        names = [*texts, self.tokens_column, self.words_column]
        return [*dict.fromkeys(filter(None, [*names, *(name for _, name in self.flagged_columns)]))]

    @property
    def named_columns(self) -> list[str]:
        """All that the flags may name. A column's own name may hold a comma."""
        return [*dict.fromkeys(filter(None, [self.text_column, *self.needed_columns]))]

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
