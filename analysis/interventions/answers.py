"""Score a batch of prompts from one pass: their answers, their foils and their own text.

A prompt has two *sides*, which are its list of answers and its list of foils. A *member* is one
text of such a list, and a *step* is one token of a member.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from analysis.tasks.documents import Prompts
from ingest.model.engine.readouts import MOST_LOGITS, Reading, divergence
from ingest.model.network import Network

FEW_MEMBERS = 16
"""If no side has more members than this, and each is one token, a margin is computed from those
tokens' logits alone."""


@dataclass(frozen=True)
class Steps:
    """The tokens of all the answers and foils of a batch, in the order of their rows."""

    rows: np.ndarray
    """[step]: the row of the batch that predicts the token."""
    tokens: np.ndarray
    """[step]: the token's id."""
    slots: np.ndarray
    """[step]: the index of the token's member in the flattened array `present`."""
    present: np.ndarray
    """[line, side, member]: whether there is such a member. Answers are side 0, and foils 1."""


@dataclass(frozen=True)
class Scores:
    """The log-probabilities from which a task's metrics are computed. Each is [copy, prompt]."""

    answer: Tensor
    """log P(answer). The probability of a list is the sum of its members' probabilities."""
    foil: Tensor
    """log P(foil), summed likewise, or −∞ if there are no foils."""
    lead: Tensor
    """The log-probability of the likeliest single answer, less that of the likeliest foil."""
    is_greedy: Tensor
    """Whether greedy decoding gives an answer."""
    has_foils: bool

    @classmethod
    def of(cls, members: Tensor, is_greedy: Tensor, has_foils: bool) -> "Scores":
        """Score the answers from each one's log-probability and whether greedy decoding gives it.

        Both arrays are [..., side, member], where the two sides are the answers and the foils.
        """
        answers, foils = members.unbind(-2)
        foil = foils.logsumexp(-1) if has_foils else foils[..., 0]
        lead = answers.amax(-1) - foils.amax(-1)
        return cls(answers.logsumexp(-1), foil, lead, is_greedy[..., 0, :].any(-1), has_foils)

    @property
    def margin(self) -> Tensor:
        """log P(answer) − log P(foil), or log P(answer) if the task has no foils."""
        return self.answer - self.foil if self.has_foils else self.answer

    @property
    def is_correct(self) -> Tensor:
        """Whether an answer beats every foil or, with no foils, is what greedy decoding gives."""
        return self.lead > 0 if self.has_foils else self.is_greedy


class Predictions:
    """What the model predicts for a batch of prompts, under one or more conditions.

    Each quantity is computed when a metric first asks for it, and is then kept for the other
    metrics.
    """

    def __init__(self, prompts: Prompts, reading: Reading) -> None:
        self.model, self.prompts, self.reading = reading.network, prompts, reading
        self.batch = reading.batch
        self.final = reading.at(self.model.final)
        positions = self.batch.passages.row_positions[self.batch.rows]
        self._past_last = positions - (self.batch.prompt_lengths[self.batch.row_lines] - 1)
        self.last_rows = np.flatnonzero(self._past_last == 0)
        """[line]: the row of each prompt's last token."""

    @classmethod
    def of(cls, prompts: Prompts, reading: Reading) -> "Predictions":
        """Return the predictions of a reading, which all of its metrics share."""
        key = cls, torch.is_grad_enabled()
        if key not in reading.notes:
            # A copy has no notes, so the two do not keep each other's tensors alive.
            reading.notes[key] = cls(prompts, reading.without_notes())
        return reading.notes[key]

    @cached_property
    def steps(self) -> Steps:
        """The tokens of the batch's answers and foils, with the rows that predict them."""
        trees = [self.prompts.trees[member] for member in self.batch.members]
        lines = np.arange(len(trees)).repeat([len(tree.steps) for tree in trees])
        nodes, tokens, sides, members = np.concatenate([tree.steps for tree in trees]).T
        present = np.zeros((len(trees), 2, members.max() + 1), bool)
        present[lines, sides, members] = True
        slots = np.ravel_multi_index((lines, sides, members), present.shape)
        return Steps(nodes + self.last_rows[lines], tokens, slots, present)

    @cached_property
    def members(self) -> tuple[Tensor, Tensor]:
        """The log-probability of each answer and foil, and whether greedy decoding gives it.

        Both are [copy, line, side, member].
        """
        steps, put = self.steps, self.reading.put
        logprobs, missed = [], []
        for rows in self._in_chunks(np.flatnonzero(self._past_last >= 0)):
            in_batch = slice(*steps.rows.searchsorted([rows[0], rows[-1] + 1]))
            index = put(rows.searchsorted(steps.rows[in_batch]))
            tokens = put(steps.tokens[in_batch])
            logits = self.model.unembedding(self.final[:, put(rows)])
            logprobs.append(logits.log_softmax(-1)[:, index, tokens])
            missed.append(logits.detach().argmax(-1)[:, index] != tokens)
        misses = self._by_member(torch.cat(missed, 1).float())
        return self._by_member(torch.cat(logprobs, 1)), misses == 0

    @cached_property
    def scores(self) -> Scores:
        return Scores.of(*self.members, self.prompts.task.has_foils)

    @cached_property
    def contest(self) -> Scores:
        """Scores that are good only for comparing answers with foils.

        If every member is one token, the softmax's divisor cancels in such a comparison. It is then
        not computed, so all of a prompt's scores are off by the same term.
        """
        steps, put = self.steps, self.reading.put
        is_simple = self._past_last.max() == 0 and steps.present.shape[2] <= FEW_MEMBERS
        if "members" in vars(self) or not (is_simple and self.prompts.task.has_foils):
            return self.scores
        logits = self.model.unembedding.of_tokens(self.final[:, put(steps.rows)], put(steps.tokens))
        members = self._by_member(logits)
        return Scores.of(members, torch.zeros_like(members, dtype=torch.bool), True)

    @property
    def loss(self) -> Tensor:
        """[copy, line]: the mean loss of each prompt's own tokens, from the second on."""
        batch = self.batch
        rows = np.flatnonzero(self._past_last < 0)
        following = np.zeros(len(batch.rows), np.int64)
        following[rows] = batch.tokens[batch.row_lines[rows], batch.row_columns[rows] + 1]
        losses = []
        for part in self._in_chunks(rows):
            targets = self.reading.put(following[part])[None, :, None].expand(
                len(self.final), -1, 1
            )
            losses.append(-self.logprobs(part).gather(2, targets)[..., 0])
        return self._mean_by_line(losses, rows)

    @property
    def kl(self) -> Tensor:
        """[copy, line]: KL(intact ‖ edited) at a prompt's last token, or its mean over a text."""
        is_task = self.prompts.task.has_answers
        rows = self.last_rows if is_task else np.arange(len(self.batch.rows))
        divergences = []
        for part in self._in_chunks(rows):
            divergences.append(divergence(self.intact_logprobs(part), self.logprobs(part)))
        return self._mean_by_line(divergences, rows)

    def logprobs(self, rows: np.ndarray) -> Tensor:
        """Compute the next-token log-probabilities [copy, row, vocabulary] at some of the rows."""
        return self.model.unembedding(self.final[:, self.reading.put(rows)]).log_softmax(-1)

    def intact_logprobs(self, rows: np.ndarray) -> Tensor:
        """Compute the unedited prompt's log-probabilities [row, vocabulary] at some of the rows.

        They are the prompt's even if the text that is being run is its counterfactual.
        """
        final = self._intact_final[self.reading.put(rows)]
        return self._intact_model.unembedding(final).log_softmax(-1)

    @cached_property
    def _intact_model(self) -> Network:
        task = self.prompts.task
        return task.model_config.load() if task.versus else self.model

    @cached_property
    def _intact_final(self) -> Tensor:
        cells, final = self.reading.cells, self._intact_model.final
        x = cells.intact(final) if self.prompts.role == "prompt" else cells.counterfactual(final)
        return x[cells.window.rows].detach()

    def _in_chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Split rows into chunks whose logits fit within `MOST_LOGITS`."""
        size = max(1, MOST_LOGITS // self.model.checkpoint.vocabulary // len(self.final))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _mean_by_line(self, parts: list[Tensor], rows: np.ndarray) -> Tensor:
        """Average chunks of values [copy, row] within each line, giving [copy, line]."""
        lines = self.batch.row_lines[rows]
        counts = np.bincount(lines, minlength=len(self.batch)).clip(1).astype(np.float32)
        sums = self.final.new_zeros(len(self.final), len(self.batch))
        if parts:
            sums = sums.index_add(1, self.reading.put(lines), torch.cat(parts, 1))
        return sums / self.reading.put(counts)

    def _by_member(self, values: Tensor) -> Tensor:
        """Sum [copy, step] into [copy, line, side, member], with −∞ where there is no member."""
        steps, put = self.steps, self.reading.put
        absent = put(np.where(steps.present.ravel(), 0, -np.inf).astype(np.float32))
        summed = absent.expand(len(values), -1).index_add(1, put(steps.slots), values)
        return summed.unflatten(1, steps.present.shape)
