"""Conversations, in OpenAI's or ShareGPT's layout, as text or through a model's chat template."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from ingest.model.hub import TOKENIZER_FILES, fetch
from ingest.text.cells import as_records
from ingest.text.spans import Span
from store.errors import UserError

Turns = list[dict[str, Any]]
"""Each has a `role` and a `content`, and perhaps more for a template, such as `tool_calls`."""

TODAY = datetime(2024, 7, 26)
"""What a template gets for the date, so that a corpus is the same on any day. It is the one that
Llama 3's templates fall back on."""
_FILES = (*TOKENIZER_FILES, "config.json", "chat_template.jinja", "chat_template.json")
_ROLE_KEYS, _CONTENT_KEYS = ("role", "from", "speaker"), ("content", "value", "text")
_SPANS = {"system": "system", "user": "user", "assistant": "reply"}
_ANSWER, _WORDS = "\ue000", "\ue001"
"""Private characters, which stand in for an answer or a turn to show where a template puts it."""
_ROLES = {"human": "user", "gpt": "assistant"}


def turns_of(value: Any) -> Turns | None:
    """A cell's turns, or None if it is no conversation. A CSV cell holds them as text."""
    if isinstance(value, str) and value.startswith("[{"):
        value = as_records(value)
    if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
        return None
    turns = []
    for turn in value:
        role = turn.get("role") or turn.get("from") or turn.get("speaker")
        said = [turn[key] for key in _CONTENT_KEYS if key in turn]
        if not isinstance(role, str) or not (said or "tool_calls" in turn):
            return None
        content = next(filter(None, said), "")
        if isinstance(content, list):  # parts, of which images and the like have no text
            texts = (part.get("text") if isinstance(part, dict) else part for part in content)
            content = "\n".join(text for text in texts if isinstance(text, str))
        if not isinstance(content, str):
            return None
        rest = {key: turn[key] for key in turn if key not in (*_ROLE_KEYS, *_CONTENT_KEYS)}
        turns.append({"role": _ROLES.get(role, role), "content": content} | _for_templates(rest))
    return turns


def _for_templates(value: Any, key: str = "") -> Any:
    """Without the nulls that Parquet fills in, and with tools and arguments read from JSON."""
    if isinstance(value, str) and key in ("arguments", "tool_calls", "tools"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        kept = {k: v for k, v in value.items() if v is not None and (k, v) != ("tool_calls", [])}
        return {k: _for_templates(v, k) for k, v in kept.items()}
    return [*map(_for_templates, value)] if isinstance(value, list) else value


def as_text(turns: Turns) -> str:
    """What is said, with any reasoning before it and any calls of tools after it."""
    parts = (
        turn.get(key) for turn in turns for key in ("reasoning_content", "content", "tool_calls")
    )
    return "\n".join(
        part if isinstance(part, str) else json.dumps(part, ensure_ascii=False, default=str)
        for part in parts
        if part
    )


def chat_tokenizer(model: str) -> Any:
    """Load a model's tokenizer once, and again if its files change, as a template may."""
    paths = [os.path.join(model, file) for file in _FILES] if os.path.isdir(model) else []
    return _loaded(
        model, tuple(os.stat(path).st_ctime_ns for path in paths if os.path.exists(path))
    )


@lru_cache(maxsize=8)
def _loaded(model: str, _stamps: tuple[int, ...]) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(fetch(model, *_FILES))
    if not tokenizer.chat_template:
        raise UserError(f"{model} has no chat template. Leave out --chat-template.")
    return tokenizer


def _with_fixed_date(template: str) -> str:
    """Transformers lets no function into a template, so a macro takes the place of its clock."""
    if "strftime_now" not in template:
        return template
    fields = {f"%{code}": TODAY.strftime(f"%{code}") for code in "aAbBcdHIjmMpSxXyY"}
    fields |= {"%-d": str(TODAY.day), "%e": str(TODAY.day), "%-m": str(TODAY.month)}
    filled = "".join(f" | replace('{code}', '{text}')" for code, text in fields.items())
    return f"{{% macro strftime_now(form) %}}{{{{ form{filled} }}}}{{% endmacro %}}\n{template}"


def templated(turns: Turns, model: str, tools: Any = None, reply: bool = False) -> list[int]:
    """The ids that the model sees for a conversation, special tokens included."""
    text = rendered(turns, model, tools, reply)
    return chat_tokenizer(model)(text, add_special_tokens=False)["input_ids"]


def rendered(turns: Turns, model: str, tools: Any = None, reply: bool = False) -> str:
    """A conversation in the model's format. With `reply`, it ends where an answer is to begin."""
    from jinja2 import TemplateError

    tokenizer, listed = chat_tokenizer(model), _for_templates(tools, "tools")
    listed = listed if isinstance(listed, list) and listed else None
    try:
        return tokenizer.apply_chat_template(
            turns,
            tools=listed,
            chat_template=_with_fixed_date(tokenizer.get_chat_template(tools=listed)),
            add_generation_prompt=reply,
            tokenize=False,
        )
    except (TemplateError, TypeError) as error:
        raise ValueError(f"the chat template refuses it ({error})") from error


def before_answer(turns: Turns, model: str, tools: Any = None) -> str:
    """A conversation up to where the template's own finished reply would go on with an answer.

    That may lie past the start of a generation: after a channel's name, or an empty thought. If the
    last turn is already the assistant's, the answer continues it.
    """
    if turns[-1]["role"] == "assistant":
        marked = [*turns[:-1], turns[-1] | {"content": turns[-1]["content"] + _ANSWER}]
    else:
        marked = [*turns, {"role": "assistant", "content": _ANSWER}]
    before, mark, _ = rendered(marked, model, tools).rpartition(_ANSWER)
    if not mark:
        raise ValueError("the chat template leaves out the words of a reply")
    return before


def turn_spans(turns: Turns, render: Callable[[Turns], str], text: str) -> list[Span]:
    """Where the last system turn, user's turn and reply have their own words in `text`.

    `text` is `render(turns)`. A turn is found by rendering it again with a mark for its words.
    """
    last = {turn["role"]: n for n, turn in enumerate(turns) if turn["content"].strip()}
    spans = []
    for role, number in last.items():
        if role not in _SPANS:
            continue
        marked = [*turns[:number], turns[number] | {"content": _WORDS}, *turns[number + 1 :]]
        before, mark, after = render(marked).partition(_WORDS)
        words = turns[number]["content"].strip()
        start = text.find(words, len(before.rstrip()))
        if start < 0 and text.endswith(after):  # the template dropped a part, such as a thought
            words = text[len(before) : len(text) - len(after)].strip()
            start = text.find(words, len(before))
        if mark and words and start >= 0:
            spans.append(Span(_SPANS[role], start, start + len(words)))
    return sorted(spans, key=lambda span: span.start)


def to_continue(turns: Turns, model: str, tools: Any = None) -> list[int]:
    """Give the ids of a conversation up to where the assistant writes next.

    After another's turn a reply is opened. A last turn of the assistant's is left unfinished.
    """
    if turns[-1]["role"] == "assistant":
        text = before_answer(turns, model, tools)
        return chat_tokenizer(model)(text, add_special_tokens=False)["input_ids"]
    return templated(turns, model, tools, reply=True)
