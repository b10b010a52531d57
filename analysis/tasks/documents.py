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
    from ingest.model.engine.edits import EditList

Role = Literal["prompt", "counterfactual"]
"""Which of a row's two texts is run and edited."""


class Documents:
    """Texts to edit and to measure, which can turn a user's positions into the engine's masks.

    Attributes:
        rows: A row for each result, which is either for each passage or for each position that is
            read.
        passages: What the model reads.
        sequences: Each passage's sequence number in the corpus.
    """

    rows: pl.DataFrame
    role: Role = "prompt"

    def __init__(self, rows: pl.DataFrame, passages: Passages, sequences: np.ndarray) -> None:
        self.rows, self.passages, self.sequences = rows, passages, sequences
        self._masks: dict[Positions, batches.Mask] = {}

    def part(self, mask: np.ndarray) -> "Documents":
        """Keep the rows of a mask [row], which must have all of a passage's rows or none."""
        raise NotImplementedError

    def where(self, at: Positions) -> batches.Mask:
        """Return the function that gives the engine a mask of these positions in any batch."""
        if at not in self._masks:
            self._masks[at] = at.rule or batches.chosen(self.token_mask(at))
        return self._masks[at]

    def partners(self, at: Positions) -> batches.Partners | None:
        """Say how these positions are paired with the counterfactual's.

        None stands for the default, which pairs positions by their distance from the end.
        """
        return None

    def token_mask(self, at: Positions, role: Role | None = None) -> np.ndarray:
        """Return a mask [token] of these positions, which lines up with `passages.tokens`."""
        if at.rule:
            return self.whole_batch.mask(at.rule)[self.whole_batch.real]
        placed = self._placed(at, role or self.role)
        mask = np.zeros(len(self.passages.tokens), bool)
        mask[placed["index"]] = True
        return mask

    @cached_property
    def whole_batch(self) -> batches.Batch:
        """All the passages as one batch with no BOS token, which serves only to look at masks."""
        return batches.Batch(self.passages, np.arange(len(self.passages)), None)

    def _placed(self, at: Positions, role: Role) -> pl.DataFrame:
        """List each position of `at` with its stretch, and its `index` in `passages.tokens`."""
        assert at.stretches is not None
        stretches, passages = at.stretches, self.passages
        if role == "counterfactual" and "other_start" in stretches:
            swapped = {"start": "other_start", "stop": "other_stop"}
            stretches = stretches.rename(swapped | {new: old for old, new in swapped.items()})
        passage_rows = {
            "sequence": self.sequences,
            "first": passages.starts,
            "length": passages.lengths,
        }
        found = stretches.drop_nulls("start").join(pl.DataFrame(passage_rows), "sequence")
        found = found.with_columns(position=pl.int_ranges("start", "stop")).explode("position")
        found = found.filter(pl.col("position") < pl.col("length"))
        return found.with_columns(index=pl.col("first") + pl.col("position"))


class Tokens(Documents):
    """Single positions of a corpus, each of which gets its own result.

    `targets` [row] has the token whose probability is scored at each position.
    """

    def __init__(
        self, rows: pl.DataFrame, passages: Passages, targets: np.ndarray, corpus: Run | None = None
    ) -> None:
        sequences = np.zeros(len(passages), np.int64)
        if "sequence" in rows:
            sequences[passages.row_passages] = rows["sequence"]
        super().__init__(rows, passages, sequences)
        self.targets, self.corpus = targets, corpus

    def part(self, mask: np.ndarray) -> "Tokens":
        assert self.corpus is not None
        rows = self.rows.filter(mask)
        return Tokens(rows, passages_of(self.corpus, rows), self.targets[mask], self.corpus)

    @classmethod
    def of(cls, corpus: Run, rows: pl.DataFrame, target: int | None = None) -> "Tokens":
        """Read these rows of a corpus. Without a `target`, each row's token `next` is scored."""
        targets = rows["next"].to_numpy() if target is None else np.full(len(rows), target)
        return cls(rows, passages_of(corpus, rows), targets, corpus)


class Prompts(Documents):
    """Some rows of a task, each of which gets one result.

    Args:
        task: The task that they come from. Its own `rows` are not used.
        rows: The rows to read.
        role: Which of a row's two texts is run and edited.
        is_paired: Whether the other text is run too, so that edits can take activations from it.
        with_text: Whether predictions are needed at every position of the prompts, and not only
            from the last on.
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
        self.config = task.reader_of(role)
        """The model that reads these texts."""
        if task.versus:
            self.passages = replace(self.passages, reader=self.config)
        self._partners: dict[Positions, batches.Partners | None] = {}
        if task.noise and role == "counterfactual":
            mask = self.token_mask(task.noise.at)
            model = task.model_config.load()
            self.passages = task.noise.added_to(self.passages, mask, model)
        self.other: Prompts | None = None
        if is_paired:
            self.other = Prompts(task, rows, _other(role), with_text=with_text)
            self.passages = replace(self.passages, counterfactuals=self.other.passages)

    def part(self, mask: np.ndarray) -> "Prompts":
        is_paired = self.other is not None
        return Prompts(self.task, self.rows.filter(mask), self.role, is_paired, self.with_text)

    def _passages(self, prompts: list[list[int]]) -> Passages:
        """Make each prompt a tree whose branches are its answers and foils."""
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

    def read_under(self, edits: "EditList", other_edits: "EditList") -> None:
        """Add edits that will be made under every condition, even the intact one.

        `edits` apply to the texts that are run, and `other_edits` to the texts that they take
        activations from.
        """
        other = self.passages.counterfactuals
        other = other and replace(other, edits=[*other.edits, *other_edits])
        joined = [*self.passages.edits, *edits]
        self.passages = replace(self.passages, edits=joined, counterfactuals=other)

    def _placed(self, at: Positions, role: Role) -> pl.DataFrame:
        return super()._placed(at, "prompt" if self.task.is_own_counterfactual else role)

    def partners(self, at: Positions) -> batches.Partners | None:
        """Pair a span's tokens with those of the counterfactual's span, counting from the end.

        If the prompt's span is the longer, its extra tokens all take the other span's first token.
        """
        if self.task.is_own_counterfactual or not at.items:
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
