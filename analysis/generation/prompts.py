"""The texts that are continued: a corpus's prompts, perhaps after an instruction."""

import json
from dataclasses import replace

import polars as pl

from analysis.tasks.task import Task
from ingest.text.chats import Turns, to_continue, turns_of
from ingest.text.retokenizing import options_of
from ingest.text.tasks import Item, tokenize_items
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


def instructed(task: Task, instruction: str) -> Task:
    """The same documents, with an instruction on a line of its own before the prompt's words."""
    line, spec = f"{instruction.strip()}\n", task.corpus.spec
    vocabulary = Vocabulary(spec["model"])
    if task.has_answers:
        return _with_prompts(task, _task_prompts_after(task, line, vocabulary))
    if spec.get("chat_template"):
        return _with_replies_opened(task, line)
    bos, prompts = task.model_config.checkpoint.added_bos, []
    for tokens in task.rows["prompt"].to_list():
        start = int(tokens[0] == bos)
        text = vocabulary.tokenizer.decode(tokens[start:], skip_special_tokens=False)
        is_special = not vocabulary.special_tokens.isdisjoint(tokens[start:])
        prompts.append(tokens[:start] + vocabulary.encode([line + text], is_special)[0])
    return _with_prompts(task, prompts)


def _with_replies_opened(task: Task, line: str = "") -> Task:
    """Render each conversation anew, up to where the assistant writes, and after any `line`."""
    if not task.corpus.paths("conversations"):
        raise UserError(f"Corpus {task.corpus.corpus!r} lacks its turns. Repeat its ingest.")
    stored = task.corpus.read("conversations")
    rows, prompts = task.rows.select("document").join(stored, "document", maintain_order="left"), []
    for document, turns, tools in rows.select("document", "turns", "tools").rows():
        turns = _after(line, json.loads(turns))
        if turns[-1]["role"] == "system":
            raise UserError(
                f"Conversation {document} ends in neither the user's words nor the assistant's, so "
                "it has no place to go on from. Add a turn, or leave it out with --sql."
            )
        try:
            prompts.append(to_continue(turns, task.corpus.spec["model"], json.loads(tools)))
        except ValueError as problem:
            raise UserError(f"Conversation {document} cannot go on: {problem}.") from problem
    return _with_prompts(task, prompts)


def _task_prompts_after(task: Task, line: str, vocabulary: Vocabulary) -> list[list[int]]:
    """Tokenize a task's prompts as its ingest did, but after this line."""
    given, items = dict(task.corpus.read("task_items")["document", "given"].rows()), []
    options = options_of(task.corpus)
    for document in task.rows["document"]:
        item = Item(**json.loads(given[document]))
        if options.chat_template and (turns := turns_of(item.prompt)):
            text = json.dumps(_after(line, turns))
        else:  # a BOS token that the file spells out stays first
            first = task.model_config.checkpoint.added_bos
            bos = "" if first is None else vocabulary.tokenizer.id_to_token(first) or ""
            start = len(bos) * item.prompt.startswith(bos)
            text = item.prompt[:start] + line + item.prompt[start:]
        items.append(Item(text, None, item.answers, item.foils))
    return [item.prompt for item in tokenize_items(items, vocabulary, options)]


def _after(line: str, turns: Turns) -> Turns:
    """Put a line before the words of the user's last turn, or else of the first turn."""
    last = max((n for n, turn in enumerate(turns) if turn["role"] == "user"), default=0)
    return [t | {"content": line + t["content"]} if n == last else t for n, t in enumerate(turns)]


def _with_prompts(task: Task, prompts: list[list[int]]) -> Task:
    column = pl.Series("prompt", prompts, task.rows["prompt"].dtype)
    return replace(task, rows=task.rows.with_columns(column))
