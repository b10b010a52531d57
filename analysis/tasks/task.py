"""A task's prompts as a command finds them: those that can be scored, in their groups."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from analysis.tasks.options import TaskOptions
from ingest.features.labels import document_column
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus_and_model
from ingest.text.documents import text_hash
from ingest.text.kinship import kinship
from ingest.text.splits import split_of
from store.errors import UserError
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")

SHARD_PROMPTS = 256


@dataclass(frozen=True)
class Task:
    corpus: Run
    model_config: ModelConfig
    rows: pl.DataFrame
    """Those of `task_items`, with their `sequence`, `split`, `cluster` and any `group`. The rows of
    a cluster follow each other."""

    @property
    def has_counterfactuals(self) -> bool:
        return bool(self.corpus.spec.get("counterfactual"))

    @property
    def has_prompts(self) -> bool:
        return not self.corpus.spec.get("no_prompt")

    @property
    def tokens(self) -> int:
        """About as many as a pass over it reads."""
        members = pl.concat_list("answers", "foils").list.eval(pl.element().list.len() - 1)
        return int(
            self.rows.select((pl.col("prompt").list.len() + members.list.sum()).sum()).item()
        )

    @property
    def differing_share(self) -> float:
        """Of its tokens, about how many come from the first that a counterfactual changes on."""
        if not self.has_counterfactuals:
            return 1
        pairs = self.rows["prompt", "counterfactual"].head(100).rows()
        same = [np.cumprod([a == b for a, b in zip(*pair, strict=False)]).mean() for pair in pairs]
        return 1 - float(np.mean(same))

    def require_counterfactuals(self) -> None:
        if not self.has_counterfactuals:
            raise UserError(
                f"Corpus {self.corpus.corpus!r} has no counterfactuals. Ingest it with "
                "--counterfactual COLUMN."
            )

    def aligned(self) -> "Task":
        """Only the prompts that have as many tokens as their counterfactuals. Counts the others."""
        self.require_counterfactuals()
        kept = self.rows.filter(pl.col("prompt").list.len() == pl.col("counterfactual").list.len())
        if kept.is_empty():
            raise UserError(
                "No prompt has as many tokens as its counterfactual, so none can be patched. The "
                "view task_prompts has their tokens."
            )
        if len(kept) < len(self.rows):
            log.warning(
                "%d of %d prompts differ in length from their counterfactuals, and are left out. "
                "The column patch_reason of the view task_prompts marks them.",
                *(len(self.rows) - len(kept), len(self.rows)),
            )
        return replace(self, rows=kept)

    def shards(self, prompts: int = 0) -> list[pl.DataFrame]:
        """Of about so many rows. None divides a cluster."""
        first = pl.int_range(pl.len()).alias("first")
        shard = pl.col("first").min().over("cluster") // (prompts or SHARD_PROMPTS)
        numbered = self.rows.with_columns(first).with_columns(first=shard)
        return numbered.partition_by("first", include_key=False)

    def unbatched(self) -> "Task":
        """Without its rows, for a worker that gets one shard of them."""
        return replace(self, rows=self.rows.clear())


def find_task(store: Folder, options: TaskOptions) -> Task:
    corpus, model_config = find_corpus_and_model(store, options)
    if not corpus.spec.get("answer"):
        raise UserError(
            f"Corpus {corpus.corpus!r} is no task: its documents have no answers. Ingest it with "
            "--answer COLUMN."
        )
    items, documents = corpus.scan("task_items").drop("given").collect(), corpus.read("documents")
    if (rows := items.filter(pl.col("reason").is_null()).drop("reason")).is_empty():
        raise UserError(f"No prompt can be scored. Of the first, {items['reason'][0]}.")
    if len(rows) < len(items):
        log.warning(
            "%d of %d prompts are left out. The view task_prompts says why.",
            *(len(items) - len(rows), len(items)),
        )
    sequences = corpus.scan("sequences").select("document", "sequence").collect()
    rows = rows.join(sequences, "document").join(
        documents["document", "split", "text_hash"], "document"
    )
    rows = _with_clusters(store, corpus, rows.sort("document"), kinship(corpus, documents), options)
    if corpus.spec.get("no_prompt"):
        rows = rows.with_columns(prompt=pl.lit([_start_token(model_config)], pl.List(pl.Int32)))
    _require_room(rows, model_config)
    return Task(corpus, model_config, rows)


def _with_clusters(
    store: Folder, corpus: Run, rows: pl.DataFrame, kin: pl.DataFrame, options: TaskOptions
) -> pl.DataFrame:
    from analysis.methods.components import least_linked

    links = [
        rows.select("text_hash", link="text_hash"),
        rows.join(kin, "document")["text_hash", "link"],
    ]
    rows = rows.with_columns(group=pl.lit(None, pl.String))
    if options.group_by:
        values = document_column(store, corpus, options.group_by).rename({"value": "group"})
        rows = rows.drop("group").join(values, "document", "left", maintain_order="left")
        named = rows.drop_nulls("group")
        links.append(
            named.select(
                "text_hash", link=pl.Series(map(text_hash, named["group"]), dtype=pl.UInt64)
            )
        )
    pairs = pl.concat(links)
    least = least_linked(pairs["text_hash"].to_numpy(), pairs["link"].to_numpy())
    rows = rows.with_columns(cluster=least[: len(rows)]).sort("cluster", "text_hash", "document")
    rows = rows.with_columns(pl.col("split").first().over("cluster"))
    if options.group_by:
        splits = {name: split_of(np.array([*name.encode()])) for name in rows["group"].drop_nulls()}
        by_group = (
            pl.col("group")
            .min()
            .over("cluster")
            .replace_strict(splits, default=None, return_dtype=pl.String)
        )
        rows = rows.with_columns(split=pl.coalesce(by_group, "split"))
    first = pl.col("document").min().over("cluster")
    return rows.with_columns(cluster=first).sort("cluster", "document").drop("text_hash")


def _start_token(model_config: ModelConfig) -> int:
    """What a whole sentence is read after: the BOS token, or the end token of a model with none."""
    checkpoint = model_config.checkpoint
    candidates: list[Any] = [
        checkpoint.added_bos,
        checkpoint.configured_bos,
        *sorted(checkpoint.end_tokens),
    ]
    if (token := next((token for token in candidates if token is not None), None)) is None:
        raise UserError(f"{checkpoint.name} has no token to start a sentence with. Give prompts.")
    return token


def _require_room(rows: pl.DataFrame, model_config: ModelConfig) -> None:
    members = pl.concat_list("answers", "foils").list.eval(pl.element().list.len()).list.max()
    prompt = pl.max_horizontal(pl.col("prompt", "counterfactual").list.len())
    longest = rows.select("document", tokens=prompt + members - 1 + model_config.bos).sort("tokens")
    (document, tokens), checkpoint = longest.row(-1), model_config.checkpoint
    if tokens > checkpoint.context:
        raise UserError(
            f"{checkpoint.name} reads at most {checkpoint.context} tokens, and document {document} "
            f"has {tokens} with its answer. Shorten it, or remove it from the file."
        )
