"""Stop the ingest of a task whose file could be read in two ways, until a flag says which."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ingest.text.answers import is_whole_float
from ingest.text.chats import turns_of
from ingest.text.options import IngestOptions
from ingest.text.tasks import Item
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError

_BEFORE_A_SPACE = ":;,.?!"


def count_doubts(items: Sequence[Item], vocabulary: Vocabulary, options: IngestOptions) -> Counter:
    """How many of the rows give each cause for doubt."""
    counts: Counter[str] = Counter()
    for item in items:
        texts = [*item.prompts, *(a for a in (*item.answers, *item.foils) if isinstance(a, str))]
        counts["joined"] += _lacks_a_space(item, options)
        counts["whole_floats"] += bool(item.answers) and all(map(is_whole_float, item.answers))
        counts["answered"] += bool(item.answers)
        counts["spelling"] += any(map(vocabulary.spells_special_token, texts))
    return counts


def _lacks_a_space(item: Item, options: IngestOptions) -> bool:
    """Whether the answer starts with a letter or a digit where a space usually comes."""
    prompt, answer = item.prompt, item.answers[0] if item.answers else ""
    if options.chat_template:
        last_turn = (turns_of(prompt) or [{}])[-1]
        prompt = last_turn["content"] if last_turn.get("role") == "assistant" else ""
    if not (isinstance(answer, str) and answer[:1].isalnum() and prompt[-1:].strip()):
        return False
    mark = prompt[-1]
    return mark.isalnum() or mark in _BEFORE_A_SPACE or (mark in "=>" and f" {mark}" in prompt)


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
    if options.whole_numbers is None and 0 < rows == counts["whole_floats"]:
        raise UserError(
            "Every answer is a whole number that ends in .0, as a table of floats saves it. Give "
            "--whole-numbers to drop that ending, or --no-whole-numbers to score it."
        )
