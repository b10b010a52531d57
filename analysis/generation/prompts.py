"""The texts that are continued: a corpus's prompts, perhaps after an instruction."""

from dataclasses import replace

import polars as pl

from analysis.tasks.task import Task
from ingest.text.chats import turn_endings
from ingest.text.spans import TURNS
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError


def ready_to_continue(task: Task, new_tokens: int) -> Task:
    """The same documents, where each conversation ends where the assistant is to write."""
    corpus = task.corpus
    if not task.has_prompts:
        raise UserError("Whole sentences have no prompt to continue. Ingest them as a text.")
    documents = corpus.read("documents").join(task.rows, "document", "semi")
    cut = [
        *documents.filter("cut")["document"],
        *task.rows.filter(pl.col("document").is_duplicated())["document"],
    ]
    if cut and not task.has_answers:
        raise UserError(
            f"Document {min(cut)} is longer than a sequence, so its end is not there to continue. "
            "Ingest with a higher --length, or choose shorter documents with --sql."
        )
    if corpus.spec.get("chat_template") and not task.has_answers:
        task = _with_replies_opened(task)
    require_room(task, new_tokens)
    return task


def require_room(task: Task, new_tokens: int) -> None:
    checkpoint = task.model_config.checkpoint
    lengths = task.rows.select("document", tokens=pl.col("prompt").list.len())
    document, tokens = lengths.sort("tokens").row(-1)
    room = checkpoint.context + 1 - tokens - task.model_config.bos
    if room < new_tokens:
        advice = f"Lower --new-tokens to {room}, or shorten" if room > 0 else "Shorten"
        raise UserError(
            f"{checkpoint.name} reads at most {checkpoint.context} tokens, and document {document} "
            f"has {tokens}, which leaves no room for {new_tokens} more. {advice} the prompt."
        )


def _last_turns(task: Task, names: tuple[str, ...]) -> dict[int, tuple[str, int, int]]:
    """By document: the name, start and stop of the last of its turns that have these names."""
    spans = task.corpus.read("spans").filter(pl.col("span").is_in(names), side="prompt")
    rows = spans.sort("start")["document", "span", "start", "stop"].rows()
    return {document: (name, start, stop) for document, name, start, stop in rows}


def _with_replies_opened(task: Task) -> Task:
    """After a user's turn a reply is opened, and a last turn of the assistant's is continued."""
    model = task.corpus.spec["model"]
    endings, turns, prompts = turn_endings(model), _last_turns(task, tuple(TURNS)), []
    for document, tokens in task.rows["document", "prompt"].rows():
        name, _, stop = turns.get(document, ("", 0, 0))
        # A turn's closing may merge with its last characters, or follow some white space.
        is_last = len(tokens) - stop <= len(endings.closing) + 2
        if name == "reply" and is_last:
            prompts.append(tokens[:stop])
        elif name == "user" and is_last:
            prompts.append(tokens[:stop] + endings.before_reply)
        else:
            raise UserError(
                f"Conversation {document} ends in neither the user's words nor the assistant's, so "
                "it has no place to go on from. Add a turn, or leave it out with --sql."
            )
    return _with_prompts(task, prompts)


def instructed(task: Task, instruction: str) -> Task:
    """The same documents, with an instruction on a line of its own before the prompt's words."""
    vocabulary = Vocabulary(task.corpus.spec["model"])
    is_chat = task.corpus.spec.get("chat_template")
    (added,), prompts = vocabulary.encode([f"{instruction.strip()}\n"]), []
    turns = _last_turns(task, ("user",)) if is_chat else {}
    for document, tokens in task.rows["document", "prompt"].rows():
        start = int(tokens[0] == task.model_config.checkpoint.added_bos)
        start = turns[document][1] if document in turns else start
        prompts.append(tokens[:start] + added + tokens[start:])
    return _with_prompts(task, prompts)


def _with_prompts(task: Task, prompts: list[list[int]]) -> Task:
    column = pl.Series("prompt", prompts, task.rows["prompt"].dtype)
    return replace(task, rows=task.rows.with_columns(column))
