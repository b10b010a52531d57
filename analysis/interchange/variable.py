"""The variable that a prompt and its counterfactual differ in, and arbitrary answers for it."""

from dataclasses import replace

import numpy as np
import polars as pl

from analysis.samples.labelled.lookup import find_label
from analysis.tasks.task import Task
from ingest.features.labels import label_values
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder

MOST_CLASSES = 100
COMMON_WORDS = 2000
"""Unrelated answers are drawn from so many of the vocabulary's first words."""


def with_label(store: Folder, task: Task, label: str, probes: str | None) -> Task:
    """Give each prompt its `class`, from a column or from the query that a probe was given."""
    corpus, options = find_label(store, task.corpus, label, probes)
    query = options.sql if corpus.id == task.corpus.id else None
    values = label_values(store, task.corpus, label, query, {})
    if not values.of_documents:
        raise UserError(f"{label!r} labels words. Name a column with one class for each prompt.")
    classes = values.rows.select("document", pl.col("value").str.strip_chars().alias("class"))
    rows = task.rows.join(classes, "document", "left", maintain_order="left")
    if lost := rows["class"].null_count():
        raise UserError(f"{lost} prompts have no {label!r}. Fill it in, or choose others by --sql.")
    if not 2 <= (count := rows["class"].n_unique()) <= MOST_CLASSES:
        raise UserError(f"A variable needs 2 to {MOST_CLASSES} classes, and {label!r} has {count}.")
    if shared := (_class_of_counterfactuals(rows) == rows["class"]).sum():
        raise UserError(
            f"{shared} prompts share their {label!r} with their counterfactuals, so no swap could "
            "change it. Name the column in which the two differ."
        )
    return replace(task, rows=rows)


def _class_of_counterfactuals(rows: pl.DataFrame) -> pl.Series:
    """Find each counterfactual's class, or null if nothing says what it is.

    It is the class of the prompt with the same text, or else of the prompts that the foil answers.
    """

    def looked_up(key_column: str, other: str) -> pl.Expr:
        known = rows.group_by(key=_as_text(key_column)).agg(pl.col("class").unique())
        known = known.filter(pl.col("class").list.len() == 1).explode("class")
        return _as_text(other).replace_strict(
            dict(known.rows()), default=None, return_dtype=pl.String
        )

    sources = looked_up("prompt", "counterfactual"), looked_up("answers", "foils")
    return rows.select(pl.coalesce(*sources)).to_series()


def _as_text(column: str) -> pl.Expr:
    """Spell a column of token ids, or of lists of them, as texts that can serve as keys."""
    return pl.struct(ids=column).struct.json_encode()


def _keys(rows: pl.DataFrame) -> list[pl.Series]:
    """Give the prompts' classes and their counterfactuals', or with no label their answers."""
    if "class" not in rows:
        return rows.select(prompt=_as_text("answers"), other=_as_text("foils")).get_columns()
    other, classes = _class_of_counterfactuals(rows), rows["class"].unique().sort().to_list()
    if len(classes) == 2:
        other = rows["class"].replace_strict(classes, classes[::-1])
    if other.has_nulls():  # nothing says which class it has, so its foil stands for that
        other = other.fill_null(rows.select(_as_text("foils")).to_series())
    return [rows["class"], other]


def with_arbitrary_answers(training: Task, test: Task, seed: int, draw: int) -> list[Task]:
    """Return both tasks, with each class's answers replaced by one token that the task lacks.

    The tokens of the training prompts follow from those prompts alone.
    """
    unused = iter(_unrelated_tokens(training, np.random.default_rng([seed, draw])))
    tokens, tasks = dict[str, int](), []
    for task in (training, test):
        keys = _keys(task.rows)
        for key in sorted({*keys[0], *keys[1]} - tokens.keys()):
            if (token := next(unused, None)) is None:
                raise UserError("The task has too many distinct answers. Name a label.")
            tokens[key] = token
        answers, foils = (
            pl.Series([[[tokens[key]]] for key in side], dtype=task.rows["answers"].dtype)
            for side in keys
        )
        tasks.append(replace(task, rows=task.rows.with_columns(answers=answers, foils=foils)))
    return tasks


def _unrelated_tokens(task: Task, rng: np.random.Generator) -> list[int]:
    """List the tokens that the task lacks in a random order, with the common words first."""
    vocabulary, rows = Vocabulary(task.corpus.spec["model"]), task.rows
    used = {*rows["prompt"].explode(), *rows["counterfactual"].explode()}
    used |= {*pl.concat([rows["answers"], rows["foils"]]).explode().explode()}
    table = vocabulary.table().filter(~pl.col("token").is_in([*used, *vocabulary.special_tokens]))
    words = table.filter(pl.col("text").str.contains("^ [a-z]{3,}$")).head(COMMON_WORDS)
    others = table.join(words, "token", "anti", maintain_order="left")
    return [token for part in (words, others) for token in rng.permutation(part["token"]).tolist()]
