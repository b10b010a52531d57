"""The documents that a command measures: a task's prompts or plain texts, in their groups."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.samples.copies import Texts
from analysis.samples.holding_out import FITTED, Training, unseen
from analysis.tasks.grouping import with_clusters
from analysis.tasks.noise import Noise
from analysis.tasks.options import TaskOptions
from ingest.activations.positions import ALL, Positions, without_lacking
from ingest.activations.sequences import choose_sequences, digest_of
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus_and_model
from ingest.text.second_model import find_pair, require_known_tokens, require_same_shape
from ingest.text.typed_prompt import TypedPrompt
from store.errors import UserError
from store.folder import Folder
from store.progress import say_once
from store.run import Run

if TYPE_CHECKING:
    from store.work import Shard

log = logging.getLogger("residb")

SHARD_PROMPTS, SHARD_TOKENS = 256, 32_768
"""The most prompts in a shard, and the most tokens."""
MOST_ANSWER_TOKENS = 4096
"""The most tokens that one prompt's answers and foils may have, not counting the last of each. The
model reads them all in one passage."""
COMPARED_BY = ("bos", "dtype", "group_by", "sequences")
"""The keys of a task's spec in which runs must agree, for their rows to stand in one view."""
VERSUS = "versus_model"
_IDS = pl.List(pl.Int32)


@dataclass(frozen=True)
class Task:
    """The documents that a command measures, with the model that reads them.

    A corpus without answers counts as a task too. Its texts are then the prompts.
    """

    corpus: Run
    model_config: ModelConfig
    rows: pl.DataFrame
    """A row for each sequence, with the columns of the table `task_items` and those that
    `with_clusters` adds. The rows of a cluster follow each other."""
    spec: dict[str, Any]
    """The task's part of a run's id. Runs that agree in it read the same documents in the same
    way."""
    noise: Noise | None = None
    """If it is set, each counterfactual is the prompt itself with this noise."""
    is_in_sample: bool = False
    """Whether what is measured was chosen on these same documents. It then gets no interval."""
    versus: ModelConfig | None = None
    """If it is set, each counterfactual is the prompt itself as this other model reads it."""

    @property
    def is_typed(self) -> bool:
        """Whether it is one typed prompt, which is in no store and gets no verdict."""
        return isinstance(self.corpus, TypedPrompt)

    @property
    def stored_corpus(self) -> Run | None:
        """The corpus whose probes and results its names mean first."""
        return self.corpus.beside if isinstance(self.corpus, TypedPrompt) else self.corpus

    @property
    def texts(self) -> Texts:
        return Texts(self.corpus, self.rows)

    @property
    def noise_words(self) -> str | None:
        """The span of --noise, if there is one."""
        return self.noise.at.words if self.noise else None

    @property
    def versus_name(self) -> str | None:
        return self.versus.checkpoint.name if self.versus else None

    @property
    def is_own_counterfactual(self) -> bool:
        """Whether each counterfactual has the prompt's own tokens, and so its own positions."""
        return bool(self.noise or self.versus)

    @property
    def spec_of_prompts(self) -> dict[str, Any]:
        """The spec without what only changes the counterfactuals."""
        return {key: value for key, value in self.spec.items() if key not in ("noise", VERSUS)}

    def reader_of(self, role: str) -> ModelConfig:
        """Give the model that reads the prompts, or the counterfactuals."""
        return self.versus if self.versus and role != "prompt" else self.model_config

    @property
    def has_answers(self) -> bool:
        return bool(self.corpus.spec.get("answer"))

    @property
    def has_foils(self) -> bool:
        return bool(self.corpus.spec.get("foil") or self.corpus.spec.get("choices"))

    @property
    def has_counterfactuals(self) -> bool:
        spec = self.corpus.spec
        is_given = spec.get("counterfactual") or spec.get("counterfactual_template")
        return bool(is_given or self.is_own_counterfactual)

    @property
    def has_prompts(self) -> bool:
        """False if the answers and foils are whole sentences, as with --no-prompt."""
        return not self.corpus.spec.get("no_prompt")

    @property
    def tokens(self) -> int:
        """The number of tokens that one pass over the task reads, roughly."""
        return int(self.rows.select((pl.col("prompt").list.len() + _answer_tokens()).sum()).item())

    @property
    def differing_share(self) -> float:
        """Estimate the share of the tokens that a patch must recompute, for the cost of a run.

        Those are the first token that the counterfactual changes, and all later ones.
        """
        if self.is_own_counterfactual or not self.has_counterfactuals:
            return 1
        pairs = self.rows["prompt", "counterfactual"].head(100).rows()
        same = [np.cumprod([a == b for a, b in zip(*pair, strict=False)]).mean() for pair in pairs]
        return 1 - float(np.mean(same))

    def require_answers(self) -> None:
        if not self.has_answers:
            raise UserError(
                f"Corpus {self.corpus.corpus!r} is no task: its documents have no answers. Ingest "
                "it with --answer COLUMN."
            )

    def require_counterfactuals(self) -> None:
        if not self.has_counterfactuals:
            raise UserError(
                f"Corpus {self.corpus.corpus!r} has no counterfactuals. Ingest it with "
                "--counterfactual COLUMN."
            )

    def with_noise(self, noise: Noise) -> "Task":
        """Make each document its own noisy counterfactual, if it has the noise's span."""
        return replace(self, rows=self.rows.with_columns(counterfactual="prompt"), noise=noise)

    def with_versus(self, name: str | None) -> "Task":
        """Make each document its own counterfactual in the model of this name, if there is one."""
        if name is None:
            return self
        ours, theirs = find_pair(self.model_config, name)
        rows = self.rows.with_columns(counterfactual="prompt")
        require_room(rows, theirs)
        members = pl.concat_list("answers", "foils").list.eval(pl.element().list.max())
        highest = rows.select(pl.concat_list("prompt", members).list.max().max()).item()
        require_known_tokens(ours.checkpoint, theirs.checkpoint, highest)
        spec = self.spec | {VERSUS: theirs.checkpoint.spec}
        return replace(self, model_config=ours, versus=theirs, rows=rows, spec=spec)

    def require_patchable(self) -> None:
        """Refuse to take activations from a model of another shape."""
        if self.versus:
            require_same_shape(self.model_config.checkpoint, self.versus.checkpoint)

    def having(self, positions: Iterable[Positions], is_paired: bool = False) -> "Task":
        """Keep the documents that have all these positions, and warn of how many are left out.

        With `is_paired`, each position must also have a partner in the counterfactual.
        """
        rows = self.rows
        if is_paired:
            self.require_counterfactuals()
        if is_paired and self.noise:
            rows = without_lacking(rows, self.noise.at)
        for at in dict.fromkeys(positions):
            rows = without_lacking(rows, at, is_paired and not self.is_own_counterfactual)
            if is_paired and at.needs_equal_lengths:
                rows = _of_equal_lengths(rows)
        return replace(self, rows=rows)

    def unseen_by(self, trainings: Sequence[Training]) -> "Task":
        """Keep the documents that may score whatever was fitted or chosen on these texts.

        If a choice leaves none, all are kept, and the task is marked as in sample.
        """
        task = self
        for is_choice in (False, True):
            if not (relevant := [*dict.fromkeys(t for t in trainings if t.is_choice == is_choice)]):
                continue
            rows = task.rows.filter(unseen(task.texts, relevant))
            runs = "run " + ", ".join(sorted(training.run for training in relevant))
            cause = (
                f"a query chose by the results of {runs}" if is_choice else f"{runs} was trained"
            )
            if rows.is_empty() and not is_choice:
                raise UserError(f"{cause.capitalize()} on all these prompts. Choose others.")
            if rows.is_empty():
                say_once(
                    f"There is no interval and no verdict, since {cause} on all these prompts. "
                    "Repeat that run on some of them, with --sql, and the others will be scored."
                )
                return replace(task, is_in_sample=True)
            if lost := len(task.rows) - len(rows):
                say_once(f"{lost} prompts are left out, since {cause} on them.")
            task = replace(task, rows=rows)
        return task

    def aligned(self) -> "Task":
        """Keep the prompts that are as long as their counterfactuals, and warn of the rest."""
        self.require_patchable()
        return self.having([ALL], is_paired=True)

    def shards(self, prompts: int = 0) -> list[pl.DataFrame]:
        """Cut the task into shards of about so many prompts, keeping each cluster in one shard."""
        load = (pl.col("prompt").list.len() / SHARD_TOKENS).clip(1 / (prompts or SHARD_PROMPTS))
        numbered = self.rows.with_columns(shard=load.cum_sum() - load + 1e-9)
        numbered = numbered.with_columns(pl.col("shard").min().over("cluster").floor())
        return numbered.partition_by("shard", include_key=False)

    def unbatched(self) -> "Task":
        """Return the task without its rows, to send to a worker that gets one shard of them."""
        return replace(self, rows=self.rows.clear())

    def write_clusters(self, shard: "Shard") -> None:
        """Store which cluster, group and template each document is in.

        Documents that together chose what is measured are one cluster, and so give no interval.
        """
        rows = self.rows.unique("document", maintain_order=True)
        shard.table(
            "task_clusters",
            rows.with_columns(cluster=pl.min("cluster")) if self.is_in_sample else rows,
        )

    def write_as_training(self, shard: "Shard") -> None:
        """Record that the run is trained or chosen on these documents."""
        shard.table(FITTED, self.rows.select("document").unique(maintain_order=True))


def _answer_tokens() -> pl.Expr:
    """Count in each row the tokens of the answers and foils that the model must read."""
    return pl.concat_list("answers", "foils").list.eval(pl.element().list.len() - 1).list.sum()


def _of_equal_lengths(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows whose prompt and counterfactual have equally many tokens."""
    kept = rows.filter(pl.col("prompt").list.len() == pl.col("counterfactual").list.len())
    if kept.is_empty():
        raise UserError(
            "No prompt has as many tokens as its counterfactual, so none can be patched at all "
            "positions. Name a span, or last, with --at."
        )
    if len(kept) < len(rows):
        say_once(
            f"{len(rows) - len(kept)} of {len(rows)} prompts differ in length from their "
            "counterfactuals, and are left out. With --at a span or last, none would be."
        )
    return kept


def find_task(store: Folder, options: TaskOptions) -> Task:
    """Read the documents that the options choose, and join them into clusters.

    Prompts that cannot be scored are left out with a warning. A document that is too long for the
    model is refused.
    """
    corpus, model_config = find_corpus_and_model(store, options)
    chosen = choose_sequences(store, corpus, options)
    if "asked" in chosen:
        raise UserError(
            "--sql chooses documents here. To choose positions, give the query to --at."
        )
    rows = chosen.select("sequence", "document")
    if corpus.spec.get("answer"):
        rows = _scored_items(corpus, rows)
    else:
        tokens = corpus.scan("sequences").select("sequence", prompt="tokens")
        rows = tokens.join(rows.lazy(), "sequence").collect()
        nothing = pl.lit([], pl.List(_IDS))
        rows = rows.with_columns(counterfactual=pl.lit(None, _IDS), answers=nothing, foils=nothing)
    rows, group_by = with_clusters(store, corpus, rows, options.group_by)
    if corpus.spec.get("no_prompt"):
        rows = rows.with_columns(prompt=pl.lit([_start_token(model_config)], _IDS))
    require_room(rows, model_config)
    spec = model_config.spec | {"group_by": group_by, "sequences": digest_of(chosen)}
    return Task(corpus, model_config, rows, spec).with_versus(getattr(options, VERSUS, None))


def _scored_items(corpus: Run, chosen: pl.DataFrame) -> pl.DataFrame:
    """Read the prompts, answers and foils of the chosen documents that can be scored."""
    items = corpus.scan("task_items").drop("given").collect().join(chosen, "document")
    if (rows := items.filter(pl.col("reason").is_null()).drop("reason")).is_empty():
        raise UserError(f"No prompt can be scored. Of the first, {items['reason'][0]}.")
    if len(rows) < len(items):
        log.warning(
            "%d of %d prompts are left out. The view task_prompts says why.",
            *(len(items) - len(rows), len(items)),
        )
    return rows


def _start_token(model_config: ModelConfig) -> int:
    """Choose the token after which a whole sentence is read: the BOS token, or an end token."""
    checkpoint = model_config.checkpoint
    candidates = [checkpoint.added_bos, checkpoint.configured_bos, *checkpoint.end_tokens]
    if (token := next((token for token in candidates if token is not None), None)) is None:
        raise UserError(f"{checkpoint.name} has no token to start a sentence with. Give prompts.")
    return token


def require_room(rows: pl.DataFrame, model_config: ModelConfig) -> None:
    """Refuse a prompt that is too long for the model, or whose answers have too many tokens."""
    members = pl.concat_list("answers", "foils").list.eval(pl.element().list.len()).list.max()
    prompt = pl.max_horizontal(pl.col("prompt", "counterfactual").list.len())
    needed = prompt + members.fill_null(1) - 1 + model_config.bos
    document, tokens = rows.select("document", tokens=needed).sort("tokens").row(-1)
    if tokens > (checkpoint := model_config.checkpoint).context:
        raise UserError(
            f"{checkpoint.name} reads at most {checkpoint.context} tokens, and document {document} "
            f"needs {tokens}. Shorten it, or remove it from the file."
        )
    document, tokens = rows.select("document", tokens=_answer_tokens()).sort("tokens").row(-1)
    if tokens > MOST_ANSWER_TOKENS:
        raise UserError(
            f"The answers and foils of document {document} have {tokens:,} tokens before their "
            f"last ones, and {MOST_ANSWER_TOKENS:,} is the limit. Give it fewer."
        )
