"""Which column of a file holds its text or tokens, judged from its first records."""

import logging
import re
from collections import Counter
from collections.abc import Container
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ingest.text.cells import as_list
from ingest.text.chats import turns_of
from ingest.text.nesting import cell_of, column, leaves, lifted
from ingest.text.options import IngestOptions
from ingest.text.records import format_of, read_records
from ingest.text.spans import template_fields
from ingest.text.words import WORDS
from store.errors import UserError
from store.progress import say_once

log = logging.getLogger("residb")

SAMPLE_RECORDS = 200
MASK = "attention_mask"
_ABOUT_THE_TEXT = re.compile(
    r"(.*[^a-z])?(u?u?id|ids|guid|idx|index|key|hash|md5|sha\d*|url|path|file(name)?|version|date"
    r"|time(stamp)?|label|class|category|target|split|lang(uage)?|source|subset|meta(data)?)|"
    r"|unnamed.*|docid"
)
_BESIDE_THE_TEXT = re.compile(
    r"(.*[^a-z])?(author|writer|creator|speaker|user(name)?|owner|artist|editor|publisher|annotator"
    r"|by|topic|genre|domain|subject|tag|type|country|city|location|license|email|gender)s?(_name)?"
)
"""Such a column may hold phrases, but is no text unless --text-column says so."""
_TEXT_NAMES = {"content", "contents", "body", "document", "sentence", "prompt", "review"}
_CODE = re.compile(r"[\w.:/+-]*\d[\w.:/+-]*|true|false", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Choice:
    name: str | None
    """None if the file has no record to judge by."""
    guessed: bool = False
    """Whether it was picked from several columns, with no flag and no column named text."""
    word_labels: tuple[str, ...] = ()
    """With --words-column, the columns of lists that label the words."""
    others: tuple[str, ...] = ()
    """Further columns of text, each of which gives a document of its own."""
    request: str | None = None
    """With --reply, the column of the request. The other names are then those of the replies."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.name or "text", *self.others


def choose_column(path: Path, options: IngestOptions, special_tokens: Container[int]) -> Choice:
    """The column that the flags name, or the only one that can be the text. Otherwise an error."""
    choice = _choose_text(path, options, special_tokens)
    if not options.reply:
        return choice
    if choice.others or (options.answer and options.reply[1:]):
        raise UserError("--reply takes one --text-column, and a task takes one --reply.")
    first, *others = options.reply
    return Choice(first, choice.guessed, others=tuple(others), request=choice.name)


def _choose_text(path: Path, options: IngestOptions, special_tokens: Container[int]) -> Choice:
    records = _sample(path, options)
    columns = _columns_of(records)
    listed = ", ".join(map(repr, _with_nested_names(records)))
    delimited = format_of(path, options) in ("csv", "tsv", "xlsx") and not options.no_header
    header = ""
    if format_of(path, options) == "json" and not options.records:
        header = " If the records lie in another list, name that with --records."
    if delimited:
        header = " Its first line was taken for the header; see --no-header and --skip-lines."
        if all(" " not in str(v) for values in columns.values() for v in values):
            header += " If it has a word on each line, pass --input-format conll."
    flags = {"--tokens-column": options.tokens_column, "--words-column": options.words_column}
    flag, asked = next((f for f in flags.items() if f[1]), ("--text-column", options.text_column))
    if not columns:
        return Choice(asked)
    for task_flag, wanted in options.flagged_columns:
        if column(columns, wanted) is None:
            raise UserError(
                f"{path} has no column {wanted!r}. Give {task_flag} one of {listed}.{header}"
            )
    _refuse_unnamed_choices(records, options)
    if options.template:
        return Choice(None)
    if options.no_prompt:
        return Choice(column(columns, str(options.answer)))
    if not asked:
        taken = {column(columns, name) for _, name in options.flagged_columns}
        columns = {name: values for name, values in columns.items() if name not in taken}
    if asked:
        several = flag == "--text-column" and column(columns, asked) is None
        parts = [part.strip() for part in asked.split(",")] if several else [asked]
        if absent := [part for part in parts if column(columns, part) is None]:
            missing = absent[0]
            raise UserError(
                f"{path} has no column {missing!r}. Give {flag} one of {listed}.{header}"
            )
        name, *others = dict.fromkeys(str(column(columns, part)) for part in parts)
        if others and options.answer:
            raise UserError(
                "A task has one --text-column. Name another prompt as --counterfactual."
            )
        if options.words_column:
            return Choice(name, word_labels=_word_labels(columns, name))
        if options.tokens_column and not column(columns, MASK) and options.pad_token is None:
            _refuse_padding(path, columns[name], special_tokens)
        return Choice(name, others=tuple(others))

    chats = [name for name, values in columns.items() if any(map(turns_of, values))]
    plain = None if options.chat_template or "text.1" in columns else column(columns, "text")
    if plain and not (chats and not any(columns[plain])):
        return Choice(plain, guessed=plain in chats)
    rivals = chats or [name for name, values in columns.items() if _may_be_text(name, values)]
    if len(rivals) == 1 and (chats or _is_text(rivals[0], columns[rivals[0]], delimited)):
        if len(columns) > 1 and not chats and rivals[0].strip().lower() not in _TEXT_NAMES:
            say_once(f"No column is named text, so {rivals[0]!r} is read. See --text-column.")
        if delimited and len(columns) == 1 and rivals[0].strip().lower() not in _TEXT_NAMES:
            log.warning(
                "Line 1 of %s, %r, is taken for the header. See --no-header.", path, rivals[0]
            )
        return Choice(rivals[0], guessed=bool(chats) or len(columns) > 1)
    raise UserError(
        f"{path} has no column that is clearly its text, among {listed}. "
        f"Choose one with --text-column, --words-column or --tokens-column.{header}"
    )


def _refuse_unnamed_choices(records: list[dict[str, Any]], options: IngestOptions) -> None:
    """Stop if each answer is a digit or a letter that could count among the row's other cells."""
    is_settled = options.choices or options.answer_as or options.answer_ids or options.foil
    if not options.answer or is_settled:
        return
    records = [record for record in records if cell_of(record, options.answer) not in (None, "")]
    answers = [
        str(cell_of(record, options.answer)).strip(" ()").removesuffix(".0") for record in records
    ]
    are_letters = all(re.fullmatch("[A-Ja-j]", answer) for answer in answers)
    if not answers or not (are_letters or all(re.fullmatch("[0-9]", answer) for answer in answers)):
        return
    places = [
        ord(answer.upper()) - ord("A") + 1 if are_letters else int(answer) for answer in answers
    ]
    names, first = dict[str, None](), int(0 not in places)
    for record, place in zip(records, places, strict=True):
        spare = _spare_cells(record, options, are_letters)
        if len(spare) < max(2, place + 1 - first):
            return
        names |= dict.fromkeys(spare)
    raise UserError(
        f"The answers could be places among other cells, of {', '.join(map(repr, names))}. Name "
        "the choices with --choices, or give --answer-as text to score the answers as they stand."
    )


def _spare_cells(record: dict[str, Any], options: IngestOptions, is_lettered: bool) -> list[str]:
    """Name the column of each value that could be a choice, once for each item of a list.

    A letter is rightly scored as it stands if the prompt lists the choices, so those do not count.
    """
    texts = [*options.text_columns, *template_fields(options.template) * is_lettered]
    shown = " ".join(str(cell_of(record, name) or "") for name in texts) * is_lettered
    taken = {column(record, str(name)) for name in (*texts, options.answer, options.counterfactual)}
    return [
        name
        for name, value in leaves({key: record[key] for key in record if key not in taken})
        if isinstance(value, list) or not _describes(name)
        for item in as_list(value) or [value]
        if item not in (None, "") and str(item) not in shown
    ]


def _sample(path: Path, options: IngestOptions) -> list[dict[str, Any]]:
    """Read the first sound records."""
    with closing(read_records(path, options)) as records:  # type: ignore[type-var]
        return [
            {
                key: value[:5000] if isinstance(value, str) and not value.startswith("[") else value
                for key, value in lifted(record, options.named_columns).items()
                if key != WORDS
            }
            for _, record in islice(records, SAMPLE_RECORDS)
            if isinstance(record, dict)
        ]


def _columns_of(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Gather the values of each column, with nulls left out."""
    names = dict.fromkeys(key for record in records for key in record)
    return {
        name: [record[name] for record in records if record.get(name) is not None] for name in names
    }


def _with_nested_names(records: list[dict[str, Any]]) -> list[str]:
    flat = ({k: "" if turns_of(v) else v for k, v in record.items()} for record in records)
    return [*dict.fromkeys(name for record in flat for name, _ in leaves(record))]


def _describes(name: str) -> bool:
    """Whether a name is that of an id, a label or the like."""
    return bool(_ABOUT_THE_TEXT.fullmatch(_words_of(name)))


def _words_of(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).strip().lower()


def _may_be_text(name: str, values: list[Any]) -> bool:
    """Ruled out are numbers, codes, and single words under a name such as `id` or `label`."""
    if any(isinstance(value, list) for value in values):
        return True
    if any(isinstance(value, dict | bytes) for value in values) or not any(values):
        return not _describes(name) and not any(isinstance(v, int | float) for v in values)
    texts = [value.strip() for value in values if isinstance(value, str) and value.strip()]
    if _describes(name):
        return any(len(text.split()) > 2 for text in texts)
    return name.strip().lower() in _TEXT_NAMES or not all(map(_CODE.fullmatch, texts))


def _is_text(name: str, values: list[Any], delimited: bool) -> bool:
    # A header such as "id|text" is several columns, and one such as "It rained." is a document.
    is_name = re.fullmatch(r"\w+( \w+){0,2}", name.strip()) or not delimited
    about = _describes(name) or _BESIDE_THE_TEXT.fullmatch(_words_of(name))
    return bool(is_name) and not about and any(isinstance(v, str) for v in values)


def _word_labels(columns: dict[str, list[Any]], words: str) -> tuple[str, ...]:
    """The other columns of lists, but for one whose lengths plainly have nothing to do with it."""
    lengths = {
        name: [len(items) for items in map(as_list, values) if items is not None]
        for name, values in columns.items()
    }
    usual = Counter(lengths.pop(words))
    labels = []
    for name, sizes in lengths.items():
        if len(sizes) >= 5 and (usual & Counter(sizes)).total() <= len(sizes) / 2:
            log.warning("The lists of %r are not as long as the words, so they label none.", name)
        elif sizes:
            labels.append(name)
    return tuple(labels)


def _refuse_padding(path: Path, values: list[Any], special_tokens: Container[int]) -> None:
    """Padding shows as a special token that many lists repeat at their start or end."""
    lists = [ids for ids in map(as_list, values) if ids and len(ids) > 2]
    ends = [
        end
        for ids in lists
        for end, neighbour in (ids[:2], ids[:-3:-1])
        if type(end) is int and end == neighbour and end in special_tokens
    ]
    if len(ends) > len(lists) / 5:
        raise UserError(
            f"{path} seems padded with token {ends[0]}, and has no {MASK}. "
            f"Pass --pad-token {ends[0]} to drop the padding, or --pad-token -1 to keep every id."
        )
