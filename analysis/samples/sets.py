"""Read a sample back: each feature's probing sets, and the labels of a range of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from ingest.text.splits import SPLITS
from store.run import Run

ROLES = ("1-negative", "2-negative", "positive", "twin", "unrelated")


@dataclass(frozen=True)
class ProbingSet:
    """One feature's rows in one split. Within a role, any first n are a random sample."""

    rows: np.ndarray
    roles: np.ndarray
    documents: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        return self.roles == "positive"

    def __getitem__(self, index: np.ndarray) -> "ProbingSet":
        return ProbingSet(self.rows[index], self.roles[index], self.documents[index])

    def of(self, role: str) -> np.ndarray:
        return self.rows[self.roles == role]


def probed_features(sample: Run) -> pl.DataFrame:
    """The features that have enough rows."""
    return sample.read("features").filter(pl.col("reason").is_null())


def probing_sets(sample: Run, slots: Sequence[int]) -> list[dict[str, ProbingSet]]:
    """For each of these features, its set in each split."""
    wanted = pl.col("slot").is_between(min(slots), max(slots)) & pl.col("slot").is_in(slots)
    members = (
        sample.scan("probing_rows")
        .filter(wanted)
        .cast({"role": pl.Enum(ROLES), "split": pl.Enum(SPLITS)})
        .sort("role", "turn")
        .collect()
    )
    members = members.with_columns(_documents(sample).gather(members["row"]))
    parts = members.partition_by("slot", "split", as_dict=True)
    shared_names = np.array(ROLES, dtype=object)  # a text of its own for each row would be large

    def one(slot: int, split: str) -> ProbingSet:
        part = parts.get((slot, split), members.clear())
        roles = shared_names[part["role"].to_physical().to_numpy()]
        return ProbingSet(part["row"].to_numpy(), roles, part["document"].to_numpy())

    return [{split: one(slot, split) for split in SPLITS} for slot in slots]


@lru_cache(maxsize=1)
def _documents(sample: Run) -> pl.Series:
    """Each row's document. Experiments ask for one feature at a time, so the last is kept."""
    return sample.scan("rows").select("document").collect()["document"]


def labels(sample: Run, slots: Sequence[int], start: int, stop: int) -> pl.LazyFrame:
    """The positives among a range of rows: `row`, and the feature's index in `slots`."""
    index = pl.LazyFrame({"slot": slots}, {"slot": pl.Int32}).with_row_index("index")
    inside = sample.scan("labels").filter(pl.col("row").is_between(start, stop, closed="left"))
    return inside.join(index, on="slot").select(pl.col("index").cast(pl.Int64), "row")


def positives_in(
    sample: Run, slots: Sequence[int], start: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the positives in a matrix [feature, row] of `count` rows from `start`."""
    found = labels(sample, slots, start, start + count).collect()
    return found["index"].to_numpy(writable=True), found["row"].to_numpy() - start


def documents_in(sample: Run, start: int, count: int) -> np.ndarray:
    inside = pl.col("row").is_between(start, start + count, closed="left")
    return sample.scan("rows").filter(inside).select("document").collect()["document"].to_numpy()


def natural_rows(sample: Run, split: str) -> pl.DataFrame:
    start, stop = sample.facts["natural"][split]
    inside = pl.col("row").is_between(start, stop, closed="left")
    return sample.scan("rows").filter(inside).collect()


def presence(sample: Run, features: list[dict], rows: pl.DataFrame) -> np.ndarray:
    """[feature, row]: whether each feature is present at each of these consecutive rows."""
    present = np.zeros((len(features), len(rows)), dtype=bool)
    present[positives_in(sample, [f["slot"] for f in features], rows["row"][0], len(rows))] = True
    return present


def numbered_rows(sample: Run, numbers: np.ndarray) -> pl.DataFrame:
    """These rows of a sample, in this order."""
    wanted = pl.LazyFrame({"row": numbers})
    return wanted.join(sample.scan("rows"), on="row", maintain_order="left").collect()
