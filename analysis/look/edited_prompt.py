"""One typed prompt with its edits resolved, and the passes of the model that its views share."""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.interventions.edits import NamedEdit, in_words
from analysis.interventions.finding import Intervention, find_interventions, with_noise
from analysis.interventions.lengths import BOTH_WAYS, median_norm_at, rounded
from analysis.interventions.means import sample_of
from analysis.interventions.measuring import Condition, with_means
from analysis.interventions.requests import Request
from analysis.look.options import LookOptions
from analysis.tasks.documents import Prompts
from analysis.tasks.task import Task, require_room
from ingest.activations.positions import REPLY, Positions
from ingest.model.engine.passages import Passages
from ingest.model.sites import Part, Site
from ingest.text.corpus import find_model_for_text
from ingest.text.second_model import has_tokenizer
from ingest.text.typed_prompt import TypedPrompt, read_prompt
from ingest.text.vocabulary import Vocabulary, split_text
from store.errors import UserError
from store.escaping import printable, visible
from store.folder import Folder
from store.progress import say_once

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.readouts import Reading, Readout
    from ingest.model.language_model import Model

log = logging.getLogger("residb")

MOST_KEPT = 2**26
"""The most activations that one pass keeps for later views, which is a quarter of a gigabyte."""


class EditedPrompt:
    """A typed prompt as a task of one document.

    Attributes:
        task: The task, whose answers may be empty.
        tokens: The prompt's ids, without any BOS token that the model gets first.
        edits: All that the options ask for, which are made together.
        condition: Those edits in words, or intact if there are none.
    """

    def __init__(self, store: Folder, options: LookOptions) -> None:
        self.store, self.options = store, options
        corpus, self.config, self.vocabulary = find_model_for_text(store, options)
        texts = options.prompt, options.counterfactual, options.answer, options.foil
        self.typed = TypedPrompt.of(read_prompt(self.vocabulary, options, *texts), corpus)
        self.tokens = self.typed.item.prompt
        self.require_room(0)
        task = Task(self.typed, self.config, self.typed.rows, {})
        require_room(task.rows, self.config)
        task = task.with_versus(options.versus_model)
        self.config = task.model_config
        requests = (options if options.has_edit_flags else replace(options, at=None)).requests
        if options.at and not options.has_edit_flags and options.show != "parts":
            raise UserError("--at goes with a flag that edits, or with --show parts.")
        self.task = with_noise(store, task, requests, options.seed)
        requests = [*map(self._with_setting, requests)]
        found = find_interventions(store, self.task, requests, options.probes, None, [REPLY])
        if len(found) > 1 or any(len(edit.norms) > 1 for edit in found):
            raise UserError(
                "`look` shows one condition at a time. Give one norm and no `each`, or try them "
                "all on a task with `behaviour`."
            )
        self._intervention = found[0] if found else Intervention(())
        for edit in self._intervention.edits:
            if edit.reads_counterfactual:
                self.require_partners(edit.at)
        self._readings: dict[bool, Reading] = {}

    @property
    def model(self) -> "Model":
        return self.config.load()

    @cached_property
    def edits(self) -> tuple[NamedEdit, ...]:
        intervention = self._intervention
        if any(getattr(edit, "over", None) for edit in intervention.edits):
            whole = [Condition("", intervention.edits)]
            (edited,) = with_means(whole, sample_of(self.task), self.config)
            intervention = replace(intervention, edits=edited.edits)
        if intervention.norms or not intervention.swept:
            return intervention.at_norm(*intervention.norms)
        # The first token that a model reads has far larger activations than the rest.
        rows = np.arange(not self.config.bos and len(self.tokens) > 1, len(self.tokens))
        site = intervention.swept[0].vectors[0][0]
        median = median_norm_at(self.model, Passages.of([self.tokens], (0 * rows, rows)), site)
        norm = rounded(median, BOTH_WAYS)[-1]
        log.info("The added vector has a norm of %g, half this prompt's median there.", norm)
        return intervention.at_norm(norm)

    @cached_property
    def versus(self) -> "EditedPrompt | None":
        """The same tokens in the model of --versus-model, with no edit."""
        if (config := self.task.versus) is None:
            return None
        other = copy(self)
        other.config, other.edits, other._readings, other.versus = config, (), {}, None
        if has_tokenizer(config.checkpoint):  # it may have more tokens
            other.vocabulary = Vocabulary(config.checkpoint.name)
        other.task = other.ready = replace(self.task, model_config=config, versus=None)
        return other

    @property
    def condition(self) -> str:
        return self.options.name or in_words(self.edits) or "intact"

    @cached_property
    def ready(self) -> Task:
        """The task with the scale of any noise, which takes the model to measure."""
        if (noise := self.task.noise) is None:
            return self.task
        scaled = replace(noise, scale=noise.scale_on(self.model, self.task.rows))
        return replace(self.task, noise=scaled)

    def require_room(self, more: int) -> None:
        """Refuse the prompt if the model cannot read it with so many tokens after it."""
        checkpoint, length = self.config.checkpoint, len(self.tokens)
        longest = max(length + more, len(self.typed.item.counterfactual or ()))
        if longest > (room := checkpoint.context - self.config.bos):
            raise UserError(
                f"{checkpoint.name} reads at most {room} tokens, and the text has {longest - more}"
                + (f", with {more} to generate. Shorten either." if more else ". Shorten it.")
            )

    def require_partners(self, at: Positions) -> None:
        """Refuse positions that cannot be paired with those of the counterfactual."""
        if not self.task.has_counterfactuals:
            raise UserError("The edit reads the counterfactual. Give one with --counterfactual.")
        self.task.require_patchable()
        other = len(self.task.rows["counterfactual"].item())
        is_own = self.task.is_own_counterfactual
        is_lacking = not is_own and at.lacking(self.task.rows["document"], True).any()
        if is_lacking or (at.needs_equal_lengths and other != len(self.tokens)):
            raise UserError(
                f"The prompt has {len(self.tokens)} tokens and its counterfactual has {other}, so "
                f"they cannot be paired at {at.words}. Make them equally long, or give --at last, "
                "--at changed or numbers from the end."
            )

    @cached_property
    def pieces(self) -> list[str]:
        """Each token's share of the text. A split character goes to the token that completes it."""
        return split_text(self.vocabulary.spellings(self.tokens))

    @property
    def for_pictures(self) -> dict[str, Any]:
        """The prompt as `pictures.js` takes it: each token as a label, and as a piece of text."""
        return {
            "versus": self.task.versus_name and printable(PurePath(self.task.versus_name).name),
            "tokens": [*map(visible, self.texts(self.tokens)["text"])],
            "pieces": ["\n".join(map(printable, piece.split("\n"))) for piece in self.pieces],
        }

    def texts(self, tokens: Sequence[int] | np.ndarray) -> dict[str, pl.Series]:
        """Make the columns `token` and `text` for some ids."""
        ids = pl.Series("token", tokens, pl.Int64)
        return {"token": ids, "text": self.vocabulary.texts(ids)}

    def results(self, readouts: Sequence["Readout"], is_edited: bool = True) -> list[np.ndarray]:
        """Compute readouts at every position, as [position, ...] on the host.

        The model runs only if an earlier pass has not kept the activations that they read.
        """
        import torch

        from ingest.model.device import download

        is_edited &= bool(self.edits)
        sites = {site.all_heads for readout in readouts for site in readout.sites}
        reading = self._readings.get(is_edited)
        needs_more = any(readout.counterfactual_sites or readout.cell_sites for readout in readouts)
        if reading and sites <= reading.at_rows.keys() and not needs_more:
            with torch.no_grad():
                found = [readout.reduce(reading) for readout in readouts]
        else:
            found = self._run(readouts, sites, is_edited)
        return [result[0].numpy() for result in download(found)]

    def read_ahead(self, sites: Sequence[Site]) -> None:
        """Read in one pass what several views will need, if it is small enough to keep."""
        if self._size(sites) <= MOST_KEPT:
            self._run([], {*sites}, bool(self.edits))

    def _run(
        self, readouts: Sequence["Readout"], sites: set[Site], is_edited: bool
    ) -> list["Tensor"]:
        from analysis.interventions.applying import engine_edits
        from ingest.model.engine.readouts import Readout

        model, edits = self.model, self.edits if is_edited else ()
        rows = self.task.rows.with_columns(pl.col("answers", "foils").list.head(0))
        is_paired = any(edit.reads_counterfactual for edit in edits)
        is_paired |= any(readout.counterfactual_sites for readout in readouts)
        prompts = Prompts(self.ready, rows, is_paired=is_paired, with_text=True)
        kept = [*sites] if self._size(sites) <= MOST_KEPT else [*sites & {model.final}]
        seen: list[Reading] = []

        def keep(reading: "Reading") -> "Tensor":
            seen.append(replace(reading, at_rows={site: reading.at_rows[site] for site in kept}))
            return reading.put(np.zeros((1, 1)))

        condition = engine_edits(self.config, prompts, edits)
        keeping = Readout(kept, keep, "batch")
        ((_, results),) = model.run(prompts.passages, [condition], [*readouts, keeping])
        if earlier := self._readings.get(is_edited):
            seen[0].at_rows |= earlier.at_rows
        self._readings[is_edited] = seen[0]
        return results[:-1]

    def _size(self, sites: Sequence[Site] | set[Site]) -> int:
        checkpoint, length = self.config.checkpoint, len(self.tokens)
        return length * sum(
            checkpoint.heads * length
            if site.part == Part.PATTERN
            else site.usual_width(checkpoint.d_model)
            for site in sites
        )

    def _with_setting(self, request: Request) -> Request:
        """Say what an ablation sets its parts to, if the user has not."""
        if request.to == "mean":
            raise UserError(
                "A mean over one prompt is that prompt's own value. Ablate --to zero, or give a "
                "--counterfactual."
            )
        if request.kind not in ("ablate", "keep") or request.to:
            return request
        to = "counterfactual" if self.task.has_counterfactuals else "zero"
        say_once(
            f"Ablated parts are set to {'the ' * (to != 'zero')}{to}. --to names another value."
        )
        return replace(request, to=to)
