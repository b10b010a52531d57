"""The places at which a sweep patches, one after another: everywhere, a position or a span."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from analysis.tasks.documents import Role
from analysis.tasks.task import Task
from ingest.activations.positions import ALL, Positions, find_positions, of_items, span_names
from ingest.model.engine import batches
from store.errors import UserError
from store.folder import Folder
from store.progress import say_once


@dataclass(frozen=True)
class Place:
    """The positions that one step of a sweep patches together."""

    at: Positions
    from_end: int | None = None
    """With --by position, the distance from the prompt's end. 1 is its last token, and 0 stands for
    all the tokens of its answers."""
    span: str | None = None
    """The item or items of --at that it stands for, such as subject.last."""

    @property
    def mean_at(self) -> Positions:
        """The positions over which a mean is taken, for a task that has no counterfactuals."""
        return self.at if self.span else ALL

    def is_in(self, rows: pl.DataFrame, role: Role, is_paired: bool) -> np.ndarray:
        """Return a mask [row] of the prompts that have this place."""
        is_long_enough = rows[role].list.len() >= (self.from_end or 0)
        return (is_long_enough & ~self.at.lacking(rows["document"], is_paired)).to_numpy()


def _changeable(from_end: int | None, is_patched: bool, batch: batches.Batch) -> np.ndarray:
    mask = batch.mask(batches.differing) if is_patched else batch.positions >= 0
    distances = (batch.prompt_lengths[:, None] - batch.positions).clip(0)
    return mask if from_end is None else mask & (distances == from_end)


def changeable(from_end: int | None, is_patched: bool) -> Positions:
    """Choose the positions at which a patch can change anything.

    Args:
        from_end: Keep only the position at this distance from the prompt's end, or all if it is
            None.
        is_patched: Whether values come from the counterfactual, and not from means. The tokens
            before the first that it changes are then left out.
    """
    words = f"{'all' if from_end is None else from_end}, {'patched' if is_patched else 'ablated'}"
    return Positions(words, partial(_changeable, from_end, is_patched), needs_equal_lengths=True)


def find_places(
    store: Folder, task: Task, typed: str | None, by: str | None, is_patched: bool
) -> tuple[Task, list[Place]]:
    """Work out a sweep's places from --at, which is `typed`, and --by.

    Returns:
        The task without the prompts that cannot be patched there, and the places.
    """
    at = find_positions(store, task.corpus, typed or "all")
    if by == "span":
        items = at.items or [at.words] if typed else span_names(task.corpus)
        if not items or items == ["all"]:
            raise UserError(
                "--by span needs spans. Ingest with --spans or --template, or give --at last."
            )
        places = [Place(item, span=item.words) for item in of_items(task.corpus, items).each()]
        return task, _that_occur(task, places, is_patched and not task.is_own_counterfactual)
    task = task.having([at], is_patched)
    if at != ALL:
        return task, [Place(at, span=at.words)]
    if not by:
        return task, [Place(changeable(None, is_patched))]
    if not task.has_prompts:
        raise UserError(
            "Whole sentences have no prompt whose positions could be counted. Leave out --by."
        )
    lengths = task.rows["prompt"].list.len()
    nearest = 0 if task.tokens > lengths.sum() else 1
    distances = range(nearest, 1 + max(lengths))
    return task, [Place(changeable(distance, is_patched), distance) for distance in distances]


def _that_occur(task: Task, places: list[Place], is_paired: bool) -> list[Place]:
    """Keep the places that some prompt has, and warn of how many prompts lack each."""
    counts = {place: place.is_in(task.rows, "prompt", is_paired).sum() for place in places}
    if not any(counts.values()):
        raise UserError("No prompt has these spans in both of its texts. See the view spans.")
    if lacking := [
        f"{len(task.rows) - n} lack {p.span}" for p, n in counts.items() if n < len(task.rows)
    ]:
        say_once(f"Of {len(task.rows)} prompts, {', '.join(lacking)}. They are left out there.")
    return [place for place in places if counts[place]]
