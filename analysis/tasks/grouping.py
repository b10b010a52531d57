"""Join a task's documents into clusters that are independent, and hold some clusters out.

A cluster is what the manual calls a group. It stays together in every split, and counts as one term
of an interval.
"""

import logging

import numpy as np
import polars as pl
import xxhash

from analysis.samples import holding_out
from analysis.samples.copies import Texts, copies_of
from analysis.samples.groups import EACH_ALONE, default_grouping, templates_of
from analysis.tasks.options import HeldOutOptions
from ingest.features.labels import document_column
from ingest.text.documents import text_hash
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
        fold: The cluster's fold, for whatever is cross-fitted.
        group, template: The document's values in those columns of its file.
    """
    from analysis.methods.components import least_linked

    templates = templates_of(store, corpus) if corpus.paths("documents") else None
    group_by = group_by or corpus.spec.get("group_by")
    group_by = None if group_by == EACH_ALONE else group_by or default_grouping(templates)
    groups = document_column(store, corpus, group_by) if group_by else None
    for name, values in (("group", groups), ("template", templates)):
        known = dict(values.rows()) if values is not None else {}
        rows = rows.with_columns(pl.Series(name, map(known.get, rows["document"]), pl.String))

    (copies,) = copies_of([Texts(corpus, rows)])
    links = [
        copy if name is None else text_hash(name)
        for copy, name in zip(copies, rows["group"], strict=True)
    ]
    rows = rows.with_columns(
        copies=copies, turn=least_linked(copies.to_numpy(), np.array(links, np.uint64))
    )
    rows = rows.with_columns(
        cluster=pl.col("document").min().over("turn"),
        turn=pl.Series(map(_mixed, rows["turn"]), dtype=pl.UInt64),
    )
    rows = rows.with_columns(fold=holding_out.folds_of(rows["turn"].to_numpy(), holding_out.FOLDS))
    return rows.sort("cluster", "document", "sequence"), group_by


def _mixed(least_hash: int) -> int:
    """Hash a cluster's least text hash again.

    The least of many hashes tends to be small, so without this step large clusters would come
    first.
    """
    return xxhash.xxh3_64_intdigest(least_hash.to_bytes(8, "little"))


def held_out(
    store: Folder, corpus: Run, rows: pl.DataFrame, options: HeldOutOptions
) -> list[pl.DataFrame]:
    """Divide a task's rows into those to fit or choose on, and those to score.

    No text or copy of it is on both sides. The split follows the column `options.split_column` if
    there is one, and otherwise about a fifth of the rows is held out. `options.group_by` says
    whether the user asked for groups, which must then not cross that column's split either.
    """
    if options.split_column:
        values = document_column(store, corpus, options.split_column)
        values = values.select(
            "document", side=holding_out.sides_by_column(values["value"], options.split_column)
        )
        rows = rows.join(values, "document", "left", maintain_order="left")
        key = "cluster" if options.group_by or corpus.spec.get("group_by") else "copies"
        rows = holding_out.without_relatives(rows, [key], "text or group")
        sides = [rows.filter(side=side).drop("side") for side in ("train", "test")]
    else:
        is_held = holding_out.held_out_share(rows["turn"], options.held_out, LEAST_CLUSTERS)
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
