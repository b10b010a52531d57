"""Documents as the engine reads them: their passages, and their positions as its masks."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from analysis.tasks.task import Task
from analysis.tasks.trees import tree_of
from ingest.activations.passages import passages_of
from ingest.activations.positions import Positions
from ingest.model.engine import batches
from ingest.model.engine.passages import Passages
from store.run import Run

if TYPE_CHECKING:
    from ingest.model.engine.edits import Condition

Role = Literal["prompt", "counterfactual"]


class Documents:
    """Passages to edit and to measure.

    Attributes:
        rows: One for each result: for each passage, or for each row of the passages.
        passages: What the model reads.
        sequences: The number in the corpus of each passage's sequence.
    """

    rows: pl.DataFrame
    role: Role = "prompt"

    def __init__(self, rows: pl.DataFrame, passages: Passages, sequences: np.ndarray) -> None:
        self.rows, self.passages, self.sequences = rows, passages, sequences
        self._masks: dict[Positions, batches.Positions] = {}

    def where(self, at: Positions) -> batches.Positions:
        """The engine's mask for these positions."""
        if at not in self._masks:
            self._masks[at] = at.rule or batches.chosen(self.token_mask(at))
        return self._masks[at]

    def partners(self, at: Positions) -> batches.Partners | None:
        """Which of the counterfactual's positions each takes from, if not the usual one."""
        return None

    def token_mask(self, at: Positions, role: Role | None = None) -> np.ndarray:
        """[token]: the positions, beside the tokens of the passages."""
        if at.rule:
            return self.whole_batch.mask(at.rule)[self.whole_batch.real]
        placed = self._placed(at, role or self.role)
        mask = np.zeros(len(self.passages.tokens), bool)
        mask[placed["index"]] = True
        return mask

    @cached_property
    def whole_batch(self) -> batches.Batch:
        """All the passages at once, with no BOS token, for questions about their masks."""
        return batches.Batch(self.passages, np.arange(len(self.passages)), None)

    def _placed(self, at: Positions, role: Role) -> pl.DataFrame:
        """A row for each position, with its stretch and its `index` among the passages' tokens."""
        assert at.stretches is not None
        stretches, passages = at.stretches, self.passages
        if role == "counterfactual" and "other_start" in stretches:
            swapped = {"start": "other_start", "stop": "other_stop"}
            stretches = stretches.rename(swapped | {new: old for old, new in swapped.items()})
        own = {"sequence": self.sequences, "first": passages.starts, "length": passages.lengths}
        found = stretches.drop_nulls("start").join(pl.DataFrame(own), "sequence")
        found = found.with_columns(position=pl.int_ranges("start", "stop")).explode("position")
        found = found.filter(pl.col("position") < pl.col("length"))
        return found.with_columns(index=pl.col("first") + pl.col("position"))


class Tokens(Documents):
    """Positions of a corpus, each with its own result. `targets` [row] are the tokens to score."""

    def __init__(self, rows: pl.DataFrame, passages: Passages, targets: np.ndarray) -> None:
        sequences = np.zeros(len(passages), np.int64)
        if "sequence" in rows:
            sequences[passages.row_passages] = rows["sequence"]
        super().__init__(rows, passages, sequences)
        self.targets = targets

    @classmethod
    def typed(cls, prompt: list[int]) -> "Tokens":
        """The last position of one text that is in no corpus."""
        return cls(pl.DataFrame({"sequence": [0]}), Passages.of([prompt]), np.zeros(1, np.int64))

    @classmethod
    def of(cls, corpus: Run, rows: pl.DataFrame, target: int | None = None) -> "Tokens":
        """Read these rows of a corpus. Without a `target`, each row's token `next` is scored."""
        targets = rows["next"].to_numpy() if target is None else np.full(len(rows), target)
        return cls(rows, passages_of(corpus, rows), targets)


class Prompts(Documents):
    """Rows of a task, with one result for each.

    Args:
        task: The task, whose own rows are not used.
        rows: Those to read.
        role: Which of the two texts of a row is read and edited.
        is_paired: Whether the other text is read too, for edits to take activations from.
        with_text: Whether results are needed at every position of the prompts.
    """

    def __init__(
        self,
        task: Task,
        rows: pl.DataFrame,
        role: Role = "prompt",
        is_paired: bool = False,
        with_text: bool = False,
    ) -> None:
        self.task, self.role, self.with_text = task, role, with_text
        self.trees = [tree_of(*sides) for sides in rows["answers", "foils"].rows()]
        super().__init__(rows, self._passages(rows[role].to_list()), rows["sequence"].to_numpy())
        self._partners: dict[Positions, batches.Partners | None] = {}
        if task.noise and role == "counterfactual":
            mask, model = self.token_mask(task.noise.at), task.model_config.load()
            self.passages = task.noise.added_to(self.passages, mask, model)
        self.other: Prompts | None = None
        if is_paired:
            self.other = Prompts(task, rows, _other(role), with_text=with_text)
            self.passages = replace(self.passages, counterfactuals=self.other.passages)

    def _passages(self, prompts: list[list[int]]) -> Passages:
        texts, positions, reach = [], [], []
        for prompt, tree in zip(prompts, self.trees, strict=True):
            texts.append(prompt + tree.tokens)
            positions.append(np.arange(0 if self.with_text else len(prompt) - 1, len(texts[-1])))
            reach += [len(texts[-1])] * (len(prompt) - 1) + [len(prompt) + end for end in tree.ends]
        numbers = np.arange(len(texts)).repeat([*map(len, positions)])
        passages = Passages.of(texts, (numbers, np.concatenate(positions)))
        return replace(
            passages, reach=np.array(reach), prompt_lengths=np.array([*map(len, prompts)])
        )

    def read_under(self, edits: "Condition", other_edits: "Condition") -> None:
        """From now on, read the prompts and their other texts under these edits too."""
        other = self.passages.counterfactuals
        other = other and replace(other, edits=[*other.edits, *other_edits])
        own = [*self.passages.edits, *edits]
        self.passages = replace(self.passages, edits=own, counterfactuals=other)

    def _placed(self, at: Positions, role: Role) -> pl.DataFrame:
        return super()._placed(at, "prompt" if self.task.noise else role)

    def partners(self, at: Positions) -> batches.Partners | None:
        """A span's tokens are paired from its end. Any that are left take the other's first."""
        if self.task.noise or not at.items:
            return None
        if at not in self._partners:
            from_end = pl.col("other_stop") - (pl.col("stop") - pl.col("position"))
            # Where two items overlap, the narrower one comes last, and so decides.
            placed = self._placed(at, self.role).drop_nulls("other_start")
            placed = placed.sort(pl.col("start") - pl.col("stop"), "item")
            positions = np.zeros(len(self.passages.tokens), np.int64)
            positions[placed["index"]] = placed.select(from_end.clip("other_start")).to_series()
            self._partners[at] = lambda batch: (
                batch.padded(positions) + (batch.counterfactual or batch).offsets[:, None]
            )
        return self._partners[at]


def _other(role: Role) -> Role:
    return "counterfactual" if role == "prompt" else "prompt"
