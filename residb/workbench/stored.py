"""What the pages read from the store. Each panel is a query or a command, and says which."""

import re
from collections.abc import Iterator
from inspect import cleandoc
from pathlib import PurePath
from typing import Any, Literal

import polars as pl

from analysis.dictionary.stored import all_saes
from analysis.experiment.registry import entries
from ingest.model.checkpoint import canonical
from ingest.text.corpus import find_corpus, read_sequences
from ingest.text.vocabulary import detokenizer
from residb.demo import example_task, kept_input
from residb.sample_task import agreement_task
from residb.workbench.lines import lines_of, options_of
from residb.workbench.tables import table_of
from store import catalog
from store.errors import UserError
from store.escaping import printable
from store.folder import Folder
from store.queries import select

PROMPTS_ON_A_PAGE, PREVIEW_TOKENS = 10, 40
Topic = Literal["examples", "habits", "statistics", "effects", "findings"]
_TITLES = {
    "habits": "Its usual attention, as a share",
    "statistics": "Its usual values",
    "effects": "Its effect on each task",
    "findings": "Findings",
}


def panel(store: Folder, file: str, **params: str) -> dict[str, Any]:
    """Answer a file of `sql/queries`, with the command that does the same."""
    query = cleandoc(catalog.without_comments(catalog.text(f"queries/{file}")))
    rows = select(store, query, params or None) if store.runs() else pl.DataFrame()
    lines = lines_of_query(store, query, params)
    return {"table": table_of(rows), "lines": lines, "frame": rows}


def lines_of_query(store: Folder, query: str, params: dict[str, str]) -> dict[str, str]:
    pairs = [f"{name}={value}" for name, value in params.items()]
    shell = lines_of(store, "sql", options_of("sql", {"query": query, "param": pairs}))["shell"]
    arguments = ", ".join(map(repr, filter(None, (query, params))))
    return {"shell": shell, "python": f"residb.open({str(store.path)!r}).sql({arguments})"}


def about_part(store: Folder, model: str, name: str, topic: Topic) -> Iterator[dict[str, Any]]:
    """Yield the panels with what the store knows of a head, an MLP or a unit on one topic."""
    if topic != "examples":
        answer = panel(store, f"part_{topic}", model=model, name=name)
        if len(answer.pop("frame")):
            yield answer | {"title": _TITLES[topic]}
        return
    corpora = panel(store, "part_corpora", model=model, name=name)["frame"]
    for (corpus,) in corpora.rows():
        options = options_of("examples", {"feature": name, "corpus": corpus, "model": model})
        rows = entries()["examples"].load().answer(store, options)
        yield {
            "title": f"Its strongest examples in {printable(corpus)}",
            "examples": [
                row | {key: printable(row[key]) for key in ("before", "text", "after")}
                for row in rows.with_columns(corpus=pl.lit(corpus)).to_dicts()
            ],
            "lines": lines_of(store, "examples", options),
        }


def corpora(store: Folder) -> list[dict[str, Any]]:
    """List each corpus of text by its `name`, and say whether it `isTask`."""
    return [
        {"name": run.corpus, "isTask": bool(run.spec.get("answer")), "size": run.facts["sequences"]}
        for run in store.current("ingest")
        if not run.spec.get("game")
    ]


def dictionary_sets(store: Folder, model: str) -> list[tuple[str, str]]:
    """List what a graph may be over: each of the model's dictionaries, and sets of them.

    A set has the latest transcoder, or the latest SAE, of each site. Each item is a label, and the
    names with commas.
    """
    saes = [sae for sae in all_saes(store) if sae.run.model == canonical(model)]
    sets = []
    for label, transcodes in (("transcoders", True), ("SAEs", False)):
        latest = {sae.sites.writes: sae.name for sae in saes if sae.transcodes == transcodes}
        if len(latest) > 1:
            sets.append((f"{len(latest)} {label}", ",".join(latest.values())))
    return [*sets, *((sae.name, sae.name) for sae in saes)]


def prompts(store: Folder, corpus: str, page: int) -> list[dict[str, Any]]:
    """List a page of a corpus: a task's prompts whole, and otherwise the start of each sequence."""
    run, first = find_corpus(store, corpus), page * PROMPTS_ON_A_PAGE
    if run.spec.get("answer"):
        params = {"corpus": corpus, "first": first, "most": PROMPTS_ON_A_PAGE}
        rows = select(store, catalog.text("queries/listed_prompts"), params)
        flags = {flag: run.spec.get(flag) or None for flag in ("chat_template", "special_tokens")}
        return [row | flags for row in rows.to_dicts()]
    spell = detokenizer(run.read("tokens"))
    sequences = read_sequences(run, pl.Series(range(first, first + PROMPTS_ON_A_PAGE)))
    return [
        {"corpus": corpus, "sequence": number, "prompt": spell(ids[:PREVIEW_TOKENS].tolist())}
        for number, ids in sorted(sequences.items())
    ]


def passage(store: Folder, corpus: str, sequence: int, position: int | None) -> dict[str, Any]:
    """Give a sequence's text up to a position, as the fields of the page of a prompt.

    `corpus` may be spelled as the report prints it.
    """
    names = {printable(item["name"]): item["name"] for item in corpora(store)}
    run = find_corpus(store, names.get(corpus, corpus))
    ids = read_sequences(run, pl.Series([sequence])).get(sequence, pl.Series().to_numpy())
    text = detokenizer(run.read("tokens"))(
        ids[: None if position is None else position + 1].tolist()
    )
    is_special = run.spec.get("chat_template") or run.spec.get("special_tokens")
    return {"prompt": text, "special_tokens": bool(is_special) or None}


def first_example(store: Folder) -> dict[str, Any]:
    """Choose what the page opens on: a prompt of the store's first task, or else one of our own."""
    for corpus in corpora(store):
        if corpus["isTask"] and (listed := prompts(store, corpus["name"], 0)):
            return listed[0]
    return agreement_task(2).select("prompt", "answer", "foil", "counterfactual").row(1, named=True)


def task_to_ingest(store: Folder, name: str, content: bytes) -> dict[str, Any]:
    """Save a file of prompts beside the store, or else our example, and give `ingest`'s options."""
    if not name:
        return example_task(store)
    file = PurePath(PurePath(name).name)
    if file.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError("The page takes a .csv or .jsonl file. For others, use `residb ingest`.")
    if file.stem in (corpus["name"] for corpus in corpora(store)):
        raise UserError(f"The store has a corpus {file.stem!r} already. Rename the file.")
    first_line = content.partition(b"\n")[0]
    optional = [
        c for c in ("foil", "counterfactual") if re.search(rf"\b{c}\b".encode(), first_line)
    ]
    columns = {column: column for column in ("answer", *optional)} | {"text_column": "prompt"}
    return {"sources": [kept_input(store, file.name, content)], "corpus": file.stem, **columns}
