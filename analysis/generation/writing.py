"""Continue one shard of prompts under each condition, as rows of `generations`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.interventions.measuring import (
    INTACT,
    Condition,
    Scored,
    by_conditions,
    by_fold,
    measured,
)
from analysis.interventions.metrics import TOKEN_LOSS
from analysis.tasks.documents import Documents, Tokens
from analysis.tasks.task import Task
from ingest.model.engine.passages import Passages
from ingest.text.vocabulary import Vocabulary, detokenizer
from store.progress import Progress
from store.work import Shard

INSTRUCTED = "instructed"
"""The column of a task's rows that has each prompt after the instruction."""
_COLUMNS = {"document": int, "condition": str, "control": str, "draw": int, "sample": int}


@dataclass(frozen=True)
class Continuations:
    task: Task
    edited: Scored
    instruction: str | None
    """The name of the condition that reads the column `INSTRUCTED`, if there is one."""
    new_tokens: int
    samples: int
    temperature: float
    seed: int
    top_p: float = 1

    def write(self, shard: Shard, rows: pl.DataFrame) -> None:
        table = Vocabulary(self.task.corpus.spec["model"]).table()
        parts = [
            self._continued(alike.filter(mask), "prompt", of_fold, table)
            for alike, conditions in by_conditions(rows, self.edited)
            for mask, of_fold in by_fold(alike, [INTACT, *conditions])
        ]
        if self.instruction:
            parts.append(self._continued(rows, INSTRUCTED, [Condition(self.instruction)], table))
        written = pl.concat(parts).sort(*_COLUMNS)
        texts, spelled = written["ids"].to_list(), detokenizer(table)
        prompts = dict(rows["document", "prompt"].rows())
        pairs = [(prompts[document], ids) for document, ids in written["document", "ids"].rows()]
        written = written.with_columns(
            text=pl.Series([*map(spelled, texts)], dtype=pl.String),
            tokens=pl.col("ids").list.len(),
            logprob=pl.Series(self._logprobs(pairs), dtype=pl.Float64),
            repetition=pl.Series([*map(repetition, texts)], dtype=pl.Float64),
        )
        shard.table("generations", written)
        read = {"document": [*prompts], "prompt": [*map(spelled, prompts.values())]}
        shard.table("generation_prompts", pl.DataFrame(read))

    def _continued(
        self, rows: pl.DataFrame, column: str, conditions: Sequence[Condition], table: pl.DataFrame
    ) -> pl.DataFrame:
        from analysis.interventions.applying import engine_edits
        from ingest.model.engine.generation import generate
        from ingest.model.engine.sampling import Sampling

        config, passages = self.task.model_config, Passages.of(rows[column].to_list())
        documents = Documents(rows, passages, rows["sequence"].to_numpy())
        edits = [engine_edits(config, documents, condition.edits) for condition in conditions]
        sampling = Sampling(
            self.new_tokens,
            table["token"].to_numpy(),
            config.checkpoint.end_tokens,
            self.samples,
            self.temperature,
            self.seed,
            self.top_p,
        )
        lines, listed = generate(config.load(), passages, edits, sampling), []
        total = len(rows) * len(conditions) * self.samples
        for line, text in Progress(lines, "writing", total, unit="text"):
            made, document = conditions[line.condition], rows["document"][line.passage]
            listed.append(
                (document, made.name, made.control, made.draw, line.sample, text.tokens, text.ended)
            )
        schema = _COLUMNS | {"ids": pl.List(pl.Int32), "ended": bool}
        return pl.DataFrame(listed, schema, orient="row")  # type: ignore[arg-type]

    def _logprobs(self, pairs: list[tuple[list[int], list[int]]]) -> list[float | None]:
        """For each prompt and its continuation, the mean log-probability of the continuation's
        tokens under the intact model. Texts that are alike are read once."""
        keys = [(tuple(prompt), tuple(ids)) for prompt, ids in pairs]
        if not (distinct := [*dict.fromkeys(key for key in keys if key[1])]):
            return [None] * len(keys)
        owners = np.arange(len(distinct)).repeat([len(ids) for _, ids in distinct])
        positions = np.concatenate([len(p) - 1 + np.arange(len(ids)) for p, ids in distinct])
        passages = Passages.of(
            [(*prompt, *ids[:-1]) for prompt, ids in distinct], (owners, positions)
        )
        targets = np.concatenate([ids for _, ids in distinct])
        tokens = Tokens(pl.DataFrame({"position": positions}), passages, targets)
        ((losses,),) = measured(self.task.model_config, tokens, [Condition("intact")], [TOKEN_LOSS])
        means = dict(zip(distinct, -np.bincount(owners, losses) / np.bincount(owners), strict=True))
        return [means.get(key) for key in keys]


def repetition(ids: Sequence[int]) -> float | None:
    """The share of a text's trigrams of tokens that came earlier in it.

    >>> repetition([1, 2, 3, 1, 2, 3]), repetition([1, 2])
    (0.25, None)
    """
    trigrams = [*zip(ids, ids[1:], ids[2:], strict=False)]
    return 1 - len(set(trigrams)) / len(trigrams) if trigrams else None
