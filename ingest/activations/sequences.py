"""Choose whole sequences for a model pass, cut them into shards, and list their positions."""

import re
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ingest.activations.options import SequenceOptions
from ingest.text.corpus import find_model, read_sequences
from ingest.text.splits import require_splits
from store.database import Database
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Correction
from store.queries import select
from store.run import Run

SHARD_TOKENS = 32_768
WIDE_FROM, WIDE_SHARDS = 2048, 8
_OF_CONDITIONS = {"condition", "control", "draw", "edit", "norm", "noise", "change", "in_sample"}
_OF_CONDITIONS |= {"behaviour_summary", "training_curves", "versus_model"}
_ONLY_SEQUENCES = re.compile(r"(?i)\s*select\s+(distinct\s+)?(sequence|document)\s+from")
IGNORED_POSITIONS = Correction(
    "the positions that --sql named were ignored",
    lambda spec: bool(spec["sql"]) and not _ONLY_SEQUENCES.match(spec["sql"]),
)


def choose_sequences(store: Folder, corpus: Run, options: SequenceOptions) -> pl.DataFrame:
    """Rows of `list_sequences`. A higher `tokens` only adds to the sequences of a lower one.

    If the query names only some of their positions, those are listed in a column `asked`.
    """
    chosen = list_sequences(corpus, options.split)
    if options.sql:
        keys = (["sequence", "position"], ["sequence"], ["document"])
        prepare = partial(_with_intact_scores, store, corpus, options)
        asked = whole_numbers(store, corpus, options.sql, *keys, prepare=prepare)
        if "position" in asked:
            require_inside(corpus, asked)
            listed = asked.group_by("sequence").agg(asked=pl.col("position").sort())
            chosen = chosen.join(listed, "sequence", maintain_order="left")
            whole = (chosen["asked"].list.len() == chosen["length"]).all()
            chosen = chosen.drop("asked") if whole else chosen
        else:
            chosen = chosen.join(asked, on=asked.columns, how="semi", maintain_order="left")
    chosen = chosen.filter(pl.col("length") > 0)
    if chosen.is_empty():
        raise UserError(f"The query names no sequence of --split {options.split}. Loosen either.")
    return at_most(chosen, options.tokens, options.seed)


def _with_intact_scores(
    store: Folder, corpus: Run, options: SequenceOptions, database: Database
) -> None:
    """Let `FROM behaviour_scores WHERE correct` mean the prompts that the intact model gets right.

    Otherwise it would also return those that are correct under some edit, or as a counterfactual.
    """
    words = set(re.findall(r"\w+", str(options.sql).lower()))
    if "behaviour_scores" in words and not words & _OF_CONDITIONS:
        model = None if "model" in words else find_model(store, corpus, options.model).name
        database.stand_in("behaviour_scores", "intact_scores", own_model=model)


def list_sequences(corpus: Run, split: str = "all") -> pl.DataFrame:
    """sequence, document, split and length, in the corpus's order."""
    listed = corpus.scan("sequences")
    if split != "all":
        require_splits(corpus, split)
        listed = listed.filter(split=split)
    length = pl.col("tokens").list.len().cast(pl.Int64)
    listed = listed.select("sequence", "document", "split", length=length)
    return listed.collect(engine="streaming").sort("sequence")


def at_most(sequences: pl.DataFrame, tokens: int | None, seed: int) -> pl.DataFrame:
    """A random choice of sequences that ends as soon as it has so many tokens."""
    if tokens is None:
        return sequences
    shuffled = sequences[np.random.default_rng(seed).permutation(len(sequences))]
    return shuffled.filter(pl.col("length").cum_sum() - pl.col("length") < tokens).sort("sequence")


def whole_numbers(
    store: Folder, corpus: Run, query: str, *choices: list[str], **how: Any
) -> pl.DataFrame:
    """The distinct rows of a user's query, in the first set of columns that it has.

    `how` has further arguments of `select`.
    """
    known = [name for names in choices for name in names]
    found = select(store, query, corpus=corpus.corpus, columns=list(dict.fromkeys(known)), **how)
    if "position" in found and "sequence" not in found:
        raise UserError("The query returns position without sequence. Select both, or neither.")
    for names in (names for names in choices if set(names) <= set(found.columns)):
        if not all(
            found[name].dtype.is_integer() and not found[name].has_nulls() for name in names
        ):
            raise UserError(f"The query's {' and '.join(names)} must be integers, with no null.")
        return found.select(pl.col(names).cast(pl.Int64, strict=False)).unique().sort(names)
    wanted = ", or ".join(" and ".join(names) for names in choices)
    raise UserError(f"The query must return {wanted}, as the view `positions` does.")


def require_inside(corpus: Run, asked: pl.DataFrame) -> None:
    inside = pl.col("position").is_between(0, pl.col("length") - 1).fill_null(False)
    strays = asked.join(list_sequences(corpus), "sequence", "left").filter(~inside)
    if len(strays):
        raise UserError(
            f"The query names sequence {strays['sequence'][0]}, position {strays['position'][0]}, "
            "which the corpus does not have. Both count from 0; see the view `positions`."
        )


def choice_of(sequences: pl.DataFrame) -> dict[str, str]:
    """What a spec records of `choose_sequences`."""
    some = {"positions": json_digest(sequences["asked"].to_list())} if "asked" in sequences else {}
    return {"sequences": digest_of(sequences)} | some


def digest_of(sequences: pl.DataFrame) -> str:
    """For a spec, since the same query may choose other sequences once the views change."""
    return json_digest(sequences["sequence"].to_list())


def in_shards(sequences: pl.DataFrame, width: int = 0, least_tokens: int = 0) -> list[pl.DataFrame]:
    """For a model of this width. A wide one runs on a GPU, which a short shard would leave idle."""
    tokens = SHARD_TOKENS * (WIDE_SHARDS if width >= WIDE_FROM else 1)
    shard = (pl.col("length").cum_sum() - 1) // max(tokens, least_tokens)
    return sequences.with_columns(shard=shard).partition_by("shard", include_key=False)


def every_position(corpus: Run, sequences: pl.DataFrame) -> pl.DataFrame:
    """Rows for the shared pass, each with its `token` and the tokens `previous` and `next`.

    `asked` says whether it is among the positions that `choose_sequences` listed, if it did.
    """
    tokens = read_sequences(corpus, sequences["sequence"])
    rows = sequences.drop("asked", strict=False)
    rows = rows.with_columns(position=pl.int_ranges("length")).explode("position")
    asked = np.ones(len(rows), bool)
    if "asked" in sequences:
        starts = (sequences["length"].cum_sum() - sequences["length"]).to_numpy()
        named = (
            starts.repeat(sequences["asked"].list.len()) + sequences["asked"].explode().to_numpy()
        )
        asked = np.isin(np.arange(len(rows)), named)
    rows = rows.with_columns(token=np.concatenate([tokens[s] for s in sequences["sequence"]]))
    return rows.with_columns(
        asked=asked,
        previous=pl.when(pl.col("position") > 0).then(pl.col("token").shift(1)),
        next=pl.when(pl.col("position") < pl.col("length") - 1).then(pl.col("token").shift(-1)),
    )
