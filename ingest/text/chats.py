"""Conversations, in OpenAI's or ShareGPT's layout, as text or through a model's chat template."""

import json
from functools import cache
from typing import Any

from ingest.model.checkpoint import fetch
from store.errors import UserError

Turns = list[dict[str, str]]
"""Each has a `role` and a `content`."""

_ROLES = {"human": "user", "gpt": "assistant"}


def turns_of(value: Any) -> Turns | None:
    """A cell's turns, or None if it is no conversation. A CSV cell holds them as JSON."""
    if isinstance(value, str) and value.startswith("[{"):
        try:
            value = json.loads(value)
        except ValueError:
            return None
    if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
        return None
    turns = []
    for turn in value:
        role = turn.get("role") or turn.get("from") or turn.get("speaker")
        said = [turn[key] for key in ("content", "value", "text") if key in turn]
        if not isinstance(role, str) or not (said or "tool_calls" in turn):
            return None
        content = next(filter(None, said), "")
        if isinstance(content, list):  # parts, of which images and the like have no text
            texts = (part.get("text") if isinstance(part, dict) else part for part in content)
            content = "\n".join(text for text in texts if isinstance(text, str))
        if not isinstance(content, str):
            return None
        turns.append({"role": _ROLES.get(role, role), "content": content})
    return turns


def as_text(turns: Turns) -> str:
    return "\n".join(turn["content"] for turn in turns if turn["content"])


@cache
def chat_tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(fetch(model, "*.json", "*.jinja"))
    if not tokenizer.chat_template:
        raise UserError(f"{model} has no chat template. Leave out --chat-template.")
    return tokenizer


def templated(turns: Turns, model: str) -> list[int]:
    """The ids that the model sees for a conversation, special tokens included."""
    from jinja2 import TemplateError

    try:
        return chat_tokenizer(model).apply_chat_template(turns, return_dict=False)
    except TemplateError as error:
        raise ValueError(f"the chat template refuses it ({error})") from error
