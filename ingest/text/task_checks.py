"""Stop the ingest of a task whose file could be read in two ways, until a flag says which."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from ingest.text.answers import is_whole_float
from ingest.text.chats import turns_of
from ingest.text.options import IngestOptions
from ingest.text.tasks import Item
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError

log = logging.getLogger("residb")

_WORD_START = re.compile(r"[-(\[$]?\w")


def count_doubts(items: Sequence[Item], vocabulary: Vocabulary, options: IngestOptions) -> Counter:
    """How many of the rows give each cause for doubt."""
    counts: Counter[str] = Counter()
    for item in items:
        texts = [*item.prompts, *(a for a in (*item.answers, *item.foils) if isinstance(a, str))]
        counts["joined"] += _lacks_a_space(item, options)
        counts["doubled"] += _has_two_spaces(item)
        counts["no_break"] += any("\N{NO-BREAK SPACE}" in text for text in texts)
        counts["whole_floats"] += bool(item.answers) and all(map(is_whole_float, item.answers))
        counts["answered"] += bool(item.answers)
        counts["spelling"] += any(map(vocabulary.spells_special_token, texts))
    return counts


def _lacks_a_space(item: Item, options: IngestOptions) -> bool:
    """Whether the answer starts with a word or a number where a space may be missing."""
    prompt, answer = item.prompt, item.answers[0] if item.answers else ""
    if options.chat_template:
        last_turn = (turns_of(prompt) or [{}])[-1]
        prompt = last_turn["content"] if last_turn.get("role") == "assistant" else ""
    if not (isinstance(answer, str) and _WORD_START.match(answer) and prompt[-1:].strip()):
        return False
    if prompt[-1].isalnum():
        return answer[0].isalnum()
    return not _takes_no_space(prompt)


def _takes_no_space(prompt: str) -> bool:
    """Whether the prompt itself shows that no space follows the mark that it ends in."""
    before, mark, kind = prompt[:-1], prompt[-1], unicodedata.category(prompt[-1])
    opens = kind in ("Ps", "Pi", "Sc") or (mark in "\"'`" and not before[-1:].strip())
    ends_a_sum = kind == "Sm" and before[-1:].isdigit()
    uses = re.findall(rf"{re.escape(mark)}(.)", before, re.DOTALL) if kind != "Po" else []
    return opens or (all(map(str.isalnum, uses)) if uses else ends_a_sum)


def _has_two_spaces(item: Item) -> bool:
    """Whether the prompt ends in one space, and the answer starts with another."""
    answer = item.answers[0] if item.answers else ""
    ends_in_one = item.prompt.endswith(" ") and bool(item.prompt[-2:].strip())
    return ends_in_one and isinstance(answer, str) and answer.startswith(" ")


def require_no_doubt(counts: Mapping[str, int], options: IngestOptions) -> None:
    """`counts` are those of `count_doubts`, over the whole task."""
    rows = counts["answered"]
    if counts["spelling"] and options.special_tokens is None:
        raise UserError(
            f"{counts['spelling']:,} rows spell special tokens of the model. Give --special-tokens "
            "to read them as those tokens, or --no-special-tokens to read them as plain text."
        )
    if counts["spelling"] and options.chat_template and not options.special_tokens:
        raise UserError(
            "Inside a chat template, a spelled special token cannot be kept as plain text. Give "
            "--special-tokens, or remove those rows."
        )
    if options.separator is None and 2 * counts["joined"] > rows:
        raise UserError(
            f"In {counts['joined']:,} rows the answer would follow the prompt with no space. "
            'Give --separator " " to put one between, or --separator "" for none.'
        )
    if options.separator is None and counts["doubled"]:
        raise UserError(
            f"In {counts['doubled']:,} rows the prompt ends in a space and the answer starts with "
            'one. Remove one of them, or give --separator "" to score both.'
        )
    if options.whole_numbers is None and 0 < rows == counts["whole_floats"]:
        raise UserError(
            "Every answer is a whole number that ends in .0, as a table of floats saves it. Give "
            "--whole-numbers to drop that ending, or --no-whole-numbers to score it."
        )
    if counts["no_break"]:
        log.warning(
            "%d rows have no-break spaces, which the model does not read as spaces.",
            counts["no_break"],
        )
