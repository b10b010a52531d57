"""Metrics: a number for each document or position, by name or as a user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from analysis.interventions.functions import as_tensor, describe_function, parameters_of
from analysis.tasks.documents import Prompts, Tokens
from analysis.tasks.task import Task
from ingest.text.second_model import require_finite_kl
from store.errors import UserError, unknown
from store.folder import Folder
from store.queries import select

if TYPE_CHECKING:
    from torch import Tensor

    from analysis.interventions.answers import Predictions, Scores
    from ingest.model.engine.readouts import Reading, Readout
    from ingest.model.language_model import Model


@dataclass(frozen=True)
class Metric:
    """A quantity that is read from the model's predictions for each document or position."""

    name: str
    reader: Callable[[Model, Any], Readout]
    """Takes the model and the documents, and returns the readout that computes the metric."""
    columns: tuple[str, ...] = ()
    """The names of its values, if each result has several."""
    of_scores: Callable[[Scores], Tensor] | None = None
    """Computes the metric from `Scores` alone, if that is possible. A model of trigram counts is
    scored through this."""
    needs: frozenset[str] = frozenset()
    """What the metric needs: any of answers, foils, intact (the unedited prediction) and text (a
    prediction at every position)."""
    smooth_twin: str | None = None
    """If it has no gradient, the name of a metric that has one and would do."""
    function: dict[str, str] | None = None
    """If the metric is a user's function, its name and source code, which the run records."""

    @property
    def spec(self) -> Any:
        """The metric's part of a run's id."""
        return self.function or self.name

    def readout(self, model: Model, documents: Any) -> Readout:
        """Build the engine's readout of this metric for these documents."""
        return self.reader(model, documents)

    def require_gradient(self, method: str, at_intact: bool) -> None:
        """Refuse a method of estimation if this metric has no gradient for it.

        `at_intact` says that the method takes its gradient at the intact model.
        """
        if self.name == "kl" and at_intact:  # the intact model is its minimum
            advice = "--method integrated, or --metric logprob"
        elif self.smooth_twin:
            advice = f"--metric {self.smooth_twin}"
        else:
            return
        raise UserError(f"{self.name} has no gradient for --method {method}. Use {advice}.")


def _of_prompts(
    value: Callable[[Predictions], Tensor], needs: frozenset[str], model: Model, prompts: Prompts
) -> Readout:
    """Build a readout that gives one value for each prompt, from the batch's `Predictions`."""
    from analysis.interventions.answers import Predictions
    from ingest.model.engine.readouts import Readout

    def reduce(reading: Reading) -> Tensor:
        return value(Predictions.of(prompts, reading))

    readout = Readout([model.final], reduce, "passage")
    if "intact" not in needs:
        return readout
    run = "intact_sites" if prompts.role == "prompt" else "counterfactual_sites"
    checkpoint = prompts.task.model_config.checkpoint
    return replace(readout, **{run: [checkpoint.site(checkpoint.n_layers)]})  # type: ignore[arg-type]


def _metric(name: str, value: Callable[[Predictions], Tensor], *needs: str, **more: Any) -> Metric:
    """Declare a metric that is a function of `Predictions`."""
    reader = partial(_of_prompts, value, frozenset(needs))
    return Metric(name, reader, needs=frozenset(needs), **more)


def _of_scores(name: str, value: Callable[[Scores], Tensor], *needs: str, **more: Any) -> Metric:
    """Declare a metric that is a function of the log-probabilities of answers and foils."""
    return _metric(name, lambda p: value(p.scores), "answers", *needs, of_scores=value, **more)


def _of_contest(name: str, value: Callable[[Scores], Tensor], *needs: str, **more: Any) -> Metric:
    """Declare a metric that only compares answers with foils, and so may skip the softmax."""
    return _metric(name, lambda p: value(p.contest), "answers", *needs, of_scores=value, **more)


MARGIN = _of_contest("margin", lambda s: s.margin)
FOIL_LOSS = _of_scores("foil loss", lambda s: -s.foil, "foils")
"""−log P(foil), which is the loss that `interchange` trains a subspace to lower."""
NAMED = {
    metric.name: metric
    for metric in (
        MARGIN,
        _of_scores("logprob", lambda s: s.answer),
        _of_scores("prob", lambda s: s.answer.exp()),
        _of_scores("prob-diff", lambda s: s.answer.exp() - s.foil.exp(), "foils"),
        _of_contest("accuracy", lambda s: s.is_correct.float(), smooth_twin="margin"),
        _of_contest("flipped", lambda s: (s.lead < 0).float(), "foils", smooth_twin="margin"),
        _metric("kl", lambda p: p.kl, "intact"),
        _metric("loss", lambda p: p.loss, "text"),
    )
}


def all_scores(scores: Scores) -> Tensor:
    """Stack the four columns of `SCORES` as [copy, prompt, 4]."""
    import torch

    return torch.stack([scores.answer, scores.foil, scores.margin, scores.is_correct.float()], -1)


SCORES = replace(
    _of_scores("scores", all_scores),
    columns=("answer_logprob", "foil_logprob", "task_margin", "correct"),
)
"""The values that are stored for every prompt of a task, whichever metrics were asked for."""


def _token_loss(model: Model, tokens: Tokens) -> Readout:
    from ingest.model.engine.readouts import loss

    return loss(model, tokens.targets)


def _target_and_rank(model: Model, tokens: Tokens) -> Readout:
    import torch

    from ingest.model.engine.readouts import of_log_probs

    def of_target(logprobs: Tensor) -> Tensor:
        target = logprobs[:, int(tokens.targets[0]), None]
        return torch.cat([target, 1 + (logprobs > target).sum(1, keepdim=True)], dim=1)

    return of_log_probs(model, of_target)


TOKEN_LOSS = Metric("loss", _token_loss)
"""For `Tokens`: the loss on each row's target."""
TARGET = Metric("target", _target_and_rank, ("logprob", "rank"))
"""For `Tokens` that all have one target: its log-probability and its rank."""


def find_metrics(store: Folder, task: Task, asked: Sequence[str | Callable]) -> list[Metric]:
    """Look up the metrics of --metric. The default is the margin, or for a text the loss."""
    metrics: dict[str, Metric] = {}
    for item in asked or ["margin" if task.has_answers else "loss"]:
        if isinstance(item, str) and item not in NAMED:
            raise unknown("metric", item, NAMED)
        metric = NAMED[item] if isinstance(item, str) else _of_function(store, task, item)
        if "answers" in metric.needs:
            task.require_answers()
        if metric.name == "kl" and task.versus:
            require_finite_kl(task.model_config.checkpoint, task.versus.checkpoint)
        if "foils" in metric.needs and not task.has_foils:
            raise UserError(f"{metric.name} needs foils. Ingest with --foil, or use --metric prob.")
        if "text" in metric.needs and not task.has_prompts:
            raise UserError("Whole sentences have no prompt to take a loss of. Use logprob.")
        if metrics.setdefault(metric.name, metric) is not metric:
            raise UserError(f"Two metrics are named {metric.name}. Rename one.")
    return [*metrics.values()]


def prompts_for(
    task: Task,
    rows: pl.DataFrame,
    metrics: Sequence[Metric],
    role: Any = "prompt",
    is_paired: bool = False,
) -> Prompts:
    """Prepare some rows of a task for the model, so that these metrics can be read from them.

    A metric may need predictions inside the prompt, or a run of the other text. The arguments
    `role` and `is_paired` are those of `Prompts`.
    """
    needs = {need for metric in metrics for need in metric.needs}
    averages_kl = not task.has_answers and any(metric.name == "kl" for metric in metrics)
    with_text = "text" in needs or averages_kl
    if "intact" in needs and role != "prompt":
        is_paired = True
    return Prompts(task, rows, role, is_paired, with_text)


def _of_function(store: Folder, task: Task, function: Callable) -> Metric:
    """Make a metric of a user's function, which goes by the function's name."""
    described = describe_function(function)
    name = described["name"]
    if name in NAMED or name in SCORES.columns:
        raise UserError(f"{name} is a metric of residb's own. Give the function another name.")
    wanted = parameters_of(function, f"The metric {name}", ("logprobs", "intact", "rows"))
    columns = _columns(store, task) if "rows" in wanted else None
    needs = ["intact"] if "intact" in wanted else []
    return _metric(
        name, partial(_call, function, name, wanted, columns), *needs, function=described
    )


def _columns(store: Folder, task: Task) -> pl.DataFrame:
    """Read the columns that the task's file has beside the text, with a column `document`."""
    import json

    if task.is_typed:
        return task.rows.select("document")
    rows = select(store, "SELECT document, fields FROM documents", corpus=task.corpus.corpus)
    fields = [json.loads(given or "{}") | {"document": number} for number, given in rows.rows()]
    return pl.DataFrame(fields, infer_schema_length=None, strict=False)


def _call(
    function: Callable, name: str, wanted: set[str], columns: pl.DataFrame | None, seen: Predictions
) -> Tensor:
    """Call a user's metric on each copy's predictions at the last token, giving [copy, line]."""
    import torch

    given: dict[str, Any] = {}
    if "intact" in wanted:
        given["intact"] = seen.intact_logprobs(seen.last_rows)
    if columns is not None:
        documents = seen.prompts.rows["document"].gather(seen.batch.members).to_frame()
        given["rows"] = documents.join(columns, "document", "left", maintain_order="left")
    values = []
    for copy in range(len(seen.final)):
        final = seen.final[copy, seen.reading.put(seen.last_rows)]
        if "logprobs" in wanted:
            given["logprobs"] = seen.model.unembedding(final).log_softmax(-1)
        expected = f"one number for each prompt, of shape ({len(final)},)"
        values.append(as_tensor(function(**given), final[:, 0], f"The metric {name}", expected))
        if final.requires_grad and not values[-1].requires_grad:
            raise UserError(f"The metric {name} has no gradient. Use --method exact, or margin.")
    return torch.stack(values)
