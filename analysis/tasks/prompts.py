"""Prompts with their answers as trees for the engine, and their margins as its readouts.

A prompt is the trunk, and its answers and foils branch from it, sharing the tokens that they start
with. So the model reads each prompt once, however many answers there are.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ingest.model.engine.batches import Batch
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import MOST_LOGITS, Reading, Readout
from ingest.model.language_model import Model

Role = Literal["prompt", "counterfactual"]


@dataclass(frozen=True)
class _Tree:
    tokens: list[int]
    reach: list[int]
    rows: list[int]
    """The positions from which some answer's next token is predicted."""
    steps: np.ndarray
    """[step, 4]: for each token of each answer, its row, the token, its side and its member."""


def _tree(length: int, sides: tuple[list[list[int]], list[list[int]]]) -> _Tree:
    """What follows a prompt of this length."""
    members = [(side, n, ids) for side, listed in enumerate(sides) for n, ids in enumerate(listed)]
    # In sorted order, a node comes straight before all those that continue it.
    nodes = sorted({tuple(ids[:size]) for *_, ids in members for size in range(len(ids))})
    row_of = {node: row for row, node in enumerate(nodes)}
    last = {node[:size]: row for row, node in enumerate(nodes) for size in range(len(node) + 1)}
    steps = [
        (row_of[tuple(ids[:size])], token, side, member)
        for side, member, ids in members
        for size, token in enumerate(ids)
    ]
    reach = [length + last[node] for node in nodes]
    rows = [*range(length - 1, length - 1 + len(nodes))]
    tokens = [node[-1] for node in nodes[1:]]
    return _Tree(tokens, reach[:1] * (length - 1) + reach, rows, np.array(sorted(steps)))


@dataclass(frozen=True)
class Steps:
    """The tokens of all the answers and foils of a batch, in the order of their rows."""

    rows: np.ndarray
    tokens: np.ndarray
    slots: np.ndarray
    """[step]: the index of its member in `present`, flattened."""
    present: np.ndarray
    """[line, side, member]: whether there is such a member. Answers are side 0, and foils 1."""


class Prompts:
    """Rows of a task. With `patched`, edits may take activations from the other role's prompts."""

    def __init__(self, rows: pl.DataFrame, role: Role = "prompt", patched: bool = False) -> None:
        prompts, sides = rows[role].to_list(), rows["answers", "foils"].rows()
        self.trees = [_tree(len(p), pair) for p, pair in zip(prompts, sides, strict=True)]
        self.has_foils = bool(sides[0][1])
        counts = [len(tree.rows) for tree in self.trees]
        asked = np.arange(len(counts)).repeat(counts), np.concatenate([t.rows for t in self.trees])
        self.passages = replace(
            Passages.of(self._whole(prompts), asked),
            counterfactuals=Prompts(
                rows, "counterfactual" if role == "prompt" else "prompt"
            ).passages
            if patched
            else None,
            reach=np.concatenate([tree.reach for tree in self.trees]),
            prompt_lengths=np.array([*map(len, prompts)]),
        )

    def _whole(self, prompts: list[list[int]]) -> list[list[int]]:
        return [prompt + tree.tokens for prompt, tree in zip(prompts, self.trees, strict=True)]

    def steps(self, batch: Batch) -> Steps:
        trees = [self.trees[member] for member in batch.members]
        lines = np.arange(len(trees)).repeat([len(tree.steps) for tree in trees])
        rows, tokens, sides, members = np.concatenate([tree.steps for tree in trees]).T
        present = np.zeros((len(trees), 2, members.max() + 1), bool)
        present[lines, sides, members] = True
        slots = np.ravel_multi_index((lines, sides, members), present.shape)
        return Steps(rows + batch.row_lines.searchsorted(lines), tokens, slots, present)

    def member_logprobs(self, model: Model, reading: Reading) -> tuple[Tensor, Tensor]:
        """[copy, line, side, member]: log P of each answer and foil, and if it is the greedy
        one."""
        steps, final = self.steps(reading.batch), reading.at(model.final)
        size = max(1, MOST_LOGITS // model.checkpoint.vocabulary // len(final))
        logprobs, missed = [], []
        for start in range(0, final.shape[1], size):
            part = slice(*steps.rows.searchsorted([start, start + size]))
            rows, tokens = reading.put(steps.rows[part] - start), reading.put(steps.tokens[part])
            logits = model.unembedding(final[:, start : start + size])
            logprobs.append(logits.log_softmax(-1)[:, rows, tokens])
            missed.append(logits.detach().argmax(-1)[:, rows] != tokens)
        misses = _by_member(reading, steps, torch.cat(missed, 1).float())
        return _by_member(reading, steps, torch.cat(logprobs, 1)), misses == 0

    def scores(self, model: Model) -> Readout:
        """[passage, 3]: log P(answer), log P(foil), and whether greedy decoding gives an answer."""

        def reduce(reading: Reading) -> Tensor:
            logprobs, greedy = self.member_logprobs(model, reading)
            return torch.cat([logprobs.logsumexp(-1), greedy[:, :, :1].any(-1)], dim=-1)

        return Readout([model.final], reduce, per="passage")

    def margins(self, model: Model) -> Readout:
        """[passage]: log P(answer) − log P(foil), or with no foil log P(answer)."""

        def reduce(reading: Reading) -> Tensor:
            if self.has_foils and len(reading.batch.rows) == len(reading.batch):
                # All members are single tokens, so the softmax's divisor cancels.
                steps = self.steps(reading.batch)
                final = reading.at(model.final)[:, reading.put(steps.rows)]
                logits = model.unembedding.of_tokens(final, reading.put(steps.tokens))
                members = _by_member(reading, steps, logits)
            else:
                members = self.member_logprobs(model, reading)[0]
            answers = members[:, :, 0].logsumexp(-1)
            return answers - members[:, :, 1].logsumexp(-1) if self.has_foils else answers

        return Readout([model.final], reduce, per="passage")

    def gaps(self, model: Model, is_edited: bool) -> Readout:
        """[passage]: the counterfactual's margin less the prompt's, both with no edit.

        It adds no pass to a run that reads the counterfactual's activations in every cell.
        """
        margins, final = self.margins(model), model.final

        def reduce(reading: Reading) -> Tensor:
            def margin(x: Tensor) -> Tensor:
                rows = x[reading.cells.window.rows][None]
                return margins.reduce(replace(reading, at_rows={final: rows}))

            own = margin(reading.cells.intact(final)) if is_edited else margins.reduce(reading)
            other = margin(reading.cells.counterfactual(final))
            return (other - own).expand(len(reading.conditions), -1)

        intact = [final] * is_edited
        return Readout(
            [final], reduce, "passage", counterfactual_sites=[final], intact_sites=intact
        )


def _by_member(reading: Reading, steps: Steps, values: Tensor) -> Tensor:
    """Sum [copy, step] into [copy, line, side, member], with −∞ where there is no member."""
    absent = reading.put(np.where(steps.present.ravel(), 0, -np.inf).astype(np.float32))
    summed = absent.expand(len(values), -1).index_add(1, reading.put(steps.slots), values)
    return summed.unflatten(1, steps.present.shape)
