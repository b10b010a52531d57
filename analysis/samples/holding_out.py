"""Decide which documents may score something that was fitted or chosen on other documents.

Nothing is scored on a text that it was made from, or on a copy of one. Either those texts are left
out, or the documents fall into folds and each is scored by a fit that lacks its fold. Every
function here works on the numbers of `copies_of`, or on groups that hold them.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from analysis.samples.copies import Texts, copies_of
from analysis.samples.split_column import sides_of
from ingest.activations.sequences import at_most, list_sequences
from store.folder import Folder
from store.queries import tables_behind
from store.run import Run

log = logging.getLogger("residb")

FOLDS = 5
"""The number of folds in which a label's probe or eraser is cross-fitted."""
FITTED = "fitted_documents"
"""The table in which a run lists the documents that it was trained or chosen on."""


@dataclass(frozen=True)
class Training:
    """The texts on which a run was fitted, or from whose results a query chose some names."""

    run: str
    is_choice: bool
    texts: Texts = field(compare=False)


def training_of(store: Folder, run: Run | None) -> tuple[Training, ...]:
    """Find what a trained subspace, a mean, or a feature's probe or eraser was fitted on.

    An SAE and a pair code have seen no label or answer, and so may be scored on any text.
    """
    if run is None:
        return ()
    if run.paths(FITTED):
        documents = run.read(FITTED)["document"]
    elif run.kind in ("probe", "erasure"):
        rows = store.get(run.inputs["sample"]).scan("rows").filter(split="train")
        documents = rows.select("document").unique().collect()["document"]
    else:
        return ()
    own = Training(run.id, False, Texts.of(corpus_of(store, run), documents))
    return (own, *borrowed_by(store, run))


def borrowed_by(store: Folder, run: Run) -> tuple[Training, ...]:
    """Find the texts that a run rests on beside its own, as `borrowed_rows` has listed them."""
    parts = run.read("borrowed_documents").partition_by("source", "is_choice", as_dict=True)
    return tuple(
        Training(source, is_choice, Texts.of(corpus_of(store, store.get(source)), rows["document"]))
        for (source, is_choice), rows in parts.items()
    )


def borrowed_rows(trainings: Iterable[Training]) -> pl.DataFrame:
    """List texts for the table `borrowed_documents`. Their runs must be among the inputs."""
    rows = [
        (training.run, training.is_choice, document)
        for training in dict.fromkeys(trainings)
        for document in training.texts.rows["document"].unique().sort()
    ]
    return pl.DataFrame(rows, {"source": str, "is_choice": bool, "document": int}, orient="row")


def choices_behind(store: Folder, corpus: Run | None, query: str) -> tuple[Training, ...]:
    """Find the texts whose stored results decide which names a query returns."""
    choices = []
    for run, tables in tables_behind(
        store, query, corpus.corpus if corpus else None, "component"
    ).items():
        if run.kind != "sae":  # its tables only list latents
            documents = pl.concat(_documents_behind(store, run, table) for table in tables)
            choices.append(Training(run.id, True, Texts.of(corpus_of(store, run), documents)))
    return tuple(choices)


def _documents_behind(store: Folder, run: Run, table: str) -> pl.Series:
    """List the documents that a stored table's figures rest on, or if in doubt all of them."""
    inputs = [store.get(name) for name in run.inputs.values()]
    rankings = [(other, FITTED) for other in inputs if other.kind == "ranking"]
    samples = [(other, "rows") for other in inputs if other.kind == "sample"]
    records = [(run, table), (run, FITTED), *rankings, (run, "task_clusters")]
    for owner, name in (*records, (run, "read_sequences"), *samples):
        if owner.paths(name) and "document" in owner.scan(name).collect_schema():
            return owner.scan(name).select("document").unique().collect()["document"]
    sequences = list_sequences(corpus_of(store, run), run.spec.get("split", "all"))
    if "split" in run.spec and not run.spec["sql"]:
        sequences = at_most(sequences, run.spec["tokens"], run.spec["seed"])
    return sequences["document"]


def corpus_of(store: Folder, run: Run) -> Run:
    """Find the corpus that a run read, even if its name has since come to mean another."""
    return next(
        other
        for other in store.lineage(run.id)
        if other.kind == "ingest" and other.corpus == run.corpus
    )


def unseen(scored: Texts, trainings: Iterable[Training]) -> pl.Series:
    """Say for each row of `scored` whether it is neither a training text nor a copy of one."""
    ours, *others = copies_of([scored, *(training.texts for training in trainings)])
    return ~ours.is_in(pl.concat(others).implode())


def folds_of(groups: np.ndarray, folds: int, strata: np.ndarray | None = None) -> np.ndarray:
    """Deal whole groups into folds, in the order of their hashes, and return each row's fold."""
    from analysis.methods.folds import stratified_folds

    numbers = np.unique(groups, return_inverse=True)[1]
    return stratified_folds(numbers, np.zeros_like(numbers) if strata is None else strata, folds)


def shared_folds(scored: Texts, fitted: Texts) -> pl.Series:
    """Give each row of `fitted` the fold of its copy in `scored`, or null if it has none there.

    The rows of `scored` need a column `fold`. A text whose copies lie in several folds gets −1, and
    nothing may be fitted on it.
    """
    ours, theirs = copies_of([scored, fitted])
    fold = pl.when(pl.n_unique("fold") == 1).then(pl.first("fold")).otherwise(-1)
    folds = scored.rows.select("fold", copies=ours).group_by("copies").agg(fold=fold)
    return theirs.replace_strict(
        folds["copies"], folds["fold"], default=None, return_dtype=pl.Int64
    )


def held_out_share(groups: pl.Series, share: float, least: int) -> pl.Series:
    """Say for each row whether it is held out, taking whole groups in the order of their hashes.

    A group that would take the share far past its aim is passed over, unless it is needed in order
    to have `least` groups.
    """
    chosen, total, wanted = list[int](), 0, share * len(groups)
    for group, size in groups.value_counts().sort(groups.name).rows():
        if total + size / 2 <= wanted or (len(chosen) < least and size <= wanted):
            chosen.append(group)
            total += size
    return groups.is_in(pl.Series(chosen, dtype=groups.dtype).implode())


def sides_by_column(
    values: pl.Series, column: str, chosen: Mapping[str, Sequence[str]] | None = None
) -> pl.Series:
    """Read a split column's values as train, test or null. `chosen` is as in `sides_of`."""
    values = values.str.strip_chars()
    sides = sides_of(values.drop_nulls().unique().sort().to_list(), column, chosen)
    return values.replace_strict(sides, default=None, return_dtype=pl.String)


def without_relatives(rows: pl.DataFrame, keys: Sequence[str], what: str) -> pl.DataFrame:
    """Drop the rows whose `side` is test and that share one of the keys with a training row.

    `what` names the keys for the warning, as in "text or group".
    """
    training = rows.filter(side="train")
    is_shared = pl.any_horizontal(pl.col(key).is_in(training[key].implode()) for key in keys)
    kept = rows.filter(pl.col("side").ne_missing("test") | ~is_shared)
    if lost := len(rows) - len(kept):
        log.warning(
            "%d of %d rows are test rows whose %s is trained on, and are left out.",
            *(lost, len(rows), what),
        )
    return kept
