"""Join a task's documents into clusters that are independent, and hold some clusters out.

A cluster is what the manual calls a group. It stays together in every split, and counts as one term
of an interval.
"""

import logging

import numpy as np
import polars as pl
import xxhash

from analysis.samples.groups import EACH_ALONE, default_grouping, near_copy_links, templates_of
from analysis.samples.labelled.split_column import sides_of
from analysis.tasks.options import HeldOutOptions
from ingest.features.labels import document_column
from ingest.text.documents import text_hash
from ingest.text.kinship import kinship
from store.errors import UserError
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")

LEAST_CLUSTERS = 3
ENOUGH_CLUSTERS = 10
"""With fewer groups than this, even a large effect may have an interval that includes 0."""


def with_clusters(
    store: Folder, corpus: Run, rows: pl.DataFrame, group_by: str | None
) -> tuple[pl.DataFrame, str | None]:
    """The rows in the order of their clusters, and the column that they were grouped by.

    They gain these columns:
        copies: The same for copies, near copies and mutual counterfactuals.
        cluster: The same for those, and for the documents of a group. It is the first document's
            number.
        turn: A hash of the cluster's texts, which orders the clusters whatever the file's order.
        group, template: The document's values in those columns of its file.
    """
    from analysis.methods.components import least_linked

    documents = corpus.read("documents")
    templates = templates_of(store, corpus) if len(documents) else None
    group_by = None if group_by == EACH_ALONE else group_by or default_grouping(templates)
    groups = document_column(store, corpus, group_by) if group_by else None
    rows = rows.join(documents["document", "text_hash"], "document", "left")
    rows = rows.with_columns(pl.coalesce("text_hash", pl.col("document").cast(pl.UInt64)))
    for name, values in (("group", groups), ("template", templates)):
        known = dict(values.rows()) if values is not None else {}
        rows = rows.with_columns(pl.Series(name, map(known.get, rows["document"]), pl.String))

    def joined(links: list[pl.DataFrame]) -> np.ndarray:
        pairs = pl.concat([rows.select("text_hash", link="text_hash"), *links])
        return least_linked(pairs["text_hash"].to_numpy(), pairs["link"].to_numpy())[: len(rows)]

    kin = [kinship(corpus, documents), near_copy_links([corpus], [rows["document"]])]
    links = [rows.join(own, "document")["text_hash", "link"] for own in kin]
    grouped = rows.drop_nulls("group")
    by_group = grouped.select(
        "text_hash", link=pl.Series(map(text_hash, grouped["group"]), dtype=pl.UInt64)
    )
    rows = rows.with_columns(copies=joined(links), turn=joined([*links, by_group]))
    rows = rows.with_columns(
        cluster=pl.col("document").min().over("turn"),
        turn=pl.Series(map(_mixed, rows["turn"]), dtype=pl.UInt64),
    )
    return rows.sort("cluster", "document", "sequence"), group_by


def _mixed(least_hash: int) -> int:
    """Hash a cluster's least text hash again.

    The least of many hashes tends to be small, so without this step large clusters would come
    first.
    """
    return xxhash.xxh3_64_intdigest(least_hash.to_bytes(8, "little"))


def folds_of(rows: pl.DataFrame, folds: int) -> np.ndarray:
    """Deal the clusters into folds of about equal size, and return each row's fold."""
    from analysis.methods.folds import stratified_folds

    clusters = np.unique(rows["turn"].to_numpy(), return_inverse=True)[1]
    return stratified_folds(clusters, np.zeros(len(rows), np.int64), folds)


def held_out(
    store: Folder, corpus: Run, rows: pl.DataFrame, options: HeldOutOptions
) -> list[pl.DataFrame]:
    """Divide a task's rows into those to fit or choose on, and those to score.

    No text or copy of it is on both sides. The split follows the column `options.split_column` if
    there is one, and otherwise about a fifth of the rows is held out. `options.group_by` says
    whether the user asked for groups, which must then not cross that column's split either.
    """
    if options.split_column:
        sides = _by_column(store, corpus, rows, options)
    else:
        sizes = rows.group_by("turn").len().sort("turn")
        chosen = list[int]()
        total = 0
        # A cluster that would take the share far past its aim is passed over.
        for turn, size in sizes.rows():
            is_wanted = total + size / 2 <= options.held_out * len(rows)
            if is_wanted or (len(chosen) < LEAST_CLUSTERS and size <= options.held_out * len(rows)):
                chosen.append(turn)
                total += size
        is_held = pl.col("turn").is_in(pl.Series(chosen, dtype=pl.UInt64).implode())
        sides = [rows.filter(~is_held), rows.filter(is_held)]
    counts = [side["cluster"].n_unique() for side in sides]
    if min(counts) < LEAST_CLUSTERS:
        raise UserError(
            f"There are too few prompts to hold some out, or too few groups of them: {counts[0]} "
            f"groups would be trained on and {counts[1]} scored, and each side needs "
            f"{LEAST_CLUSTERS}. Add prompts, or loosen any --group-by."
        )
    if counts[1] < ENOUGH_CLUSTERS:
        advice = "" if options.split_column else ", or raise --held-out"
        log.warning(
            "The %d held-out prompts are only %d groups, so the intervals will be very wide. Add "
            "groups%s.",
            *(len(sides[1]), counts[1], advice),
        )
    return sides


def _by_column(
    store: Folder, corpus: Run, rows: pl.DataFrame, options: HeldOutOptions
) -> list[pl.DataFrame]:
    """Split the rows as a column says, and drop the test rows that have a relative in training."""
    assert options.split_column
    values = document_column(store, corpus, options.split_column)
    values = values.with_columns(pl.col("value").str.strip_chars()).drop_nulls()
    sides = sides_of(values["value"].unique().sort().to_list(), options.split_column)
    values = values.with_columns(pl.col("value").replace_strict(sides, default=None))
    training, test = (
        rows.join(values.filter(value=side), "document", "semi", maintain_order="left")
        for side in ("train", "test")
    )
    key = "cluster" if options.group_by else "copies"
    unseen = test.join(training, key, "anti", maintain_order="left")
    if len(unseen) < len(test):
        lost = len(test) - len(unseen)
        log.warning("%d test prompts have a copy or a group in training, and are left out.", lost)
    return [training, unseen]
