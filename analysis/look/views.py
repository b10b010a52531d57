"""The views of one prompt, each as a method that gives a frame."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import TYPE_CHECKING, Self

import polars as pl

from analysis.circuits.options import PatchOptions
from analysis.interventions.requests import At, positions_in_words
from analysis.look import reading
from analysis.look.edited_prompt import EditedPrompt
from analysis.look.options import LookOptions, Method
from ingest.model.in_memory import LENT, lending_again
from ingest.model.torch_state import ONE_COMMAND, plain_torch
from ingest.text.second_model import shared_tokens
from store.errors import UserError, require_at_least
from store.folder import Folder

if TYPE_CHECKING:
    from torch import Tensor

    from analysis.look.graph import PromptGraph

Saes = str | Iterable[str] | None


class Views:
    """One prompt under its edits. Each view is computed when it is asked for."""

    def __init__(self, store: Folder, options: LookOptions) -> None:
        self.prompt, self.options = EditedPrompt(store, options), options
        names = self.prompt.config.checkpoint.name, self.prompt.task.versus_name
        self._graphs: dict[tuple, PromptGraph] = {}
        self._lent = {name: LENT[name] for name in names if name in LENT}

    def next(self, k: int | None = None) -> pl.DataFrame:
        """List the likeliest next tokens: rank, token, text, prob and intact_prob."""
        with self.running():
            return reading.next_tokens(self.prompt, self._k(k, 10))

    def tokens(self, *signals: str) -> pl.DataFrame:
        """Give each token's position, text, loss and entropy, and the value of each signal."""
        with self.running():
            usual = ["loss", "entropy", *(["kl"] if self._has_kl else [])]
            return reading.token_values(self.prompt, [*usual, *self._of("tokens", signals)])

    def lens(self, k: int | None = None, *, lens: str | None = None) -> pl.DataFrame:
        """Read the next token at every depth: depth, position, rank, token, text and prob."""
        with self.running():
            tuned, other = lens or self.options.lens, self.prompt.versus
            rows = reading.lens(self.prompt, self._k(k, 5), tuned)
            if other is None or tuned:
                return rows
            theirs = reading.lens(other, self._k(k, 5), None)
        renamed = {name: f"versus_{name}" for name in ("token", "text", "prob")}
        keys = ["depth", "position", "rank"]
        return rows.join(theirs.rename(renamed), keys, "full", coalesce=True).sort(keys)

    def attention(self, *heads: str) -> pl.DataFrame:
        """List where these heads look, or all heads: component, position, key and weight."""
        with self.running():
            return reading.attention(self.prompt, self._of("attention", heads))

    def units(self, *blocks: str, k: int | None = None, sae: str | None = None) -> pl.DataFrame:
        """List the neurons or latents that fire most: position, rank, component and value."""
        saes = sae.split(",") if sae else self.options.sae
        with self.running():
            units = reading.named_units(self.prompt, self._of("units", blocks), saes)
            return reading.strongest_units(self.prompt, units, self._k(k, 5))

    def parts(self, *over: str, at: At = None, method: Method | None = None) -> pl.DataFrame:
        """Patch each head, MLP and input token in turn: component, position and effect."""
        from analysis.look.rerunning import parts

        options, names = self.options, self._of("parts", over) or ["heads", "mlps", "embedding"]
        other = self.prompt.typed.item.counterfactual
        is_unaligned = other is not None and len(other) != len(self.prompt.tokens)
        if at is None and (is_unaligned or not options.has_edit_flags):
            at = options.at
        asked = PatchOptions(
            over=names,
            at=None if at is None else positions_in_words(at),
            method=method or options.method,
            sae=options.sae if "latents" in ",".join(names).split(",") else (),
            metric=options.metric,
            probes=options.probes,
        )
        with self.running():
            return parts(self.prompt, asked)

    def graph(
        self, sae: Saes = None, prune: bool | None = None, *, k: int | None = None
    ) -> pl.DataFrame:
        """List the attribution graph's edges: source, target, the position of each, and weight."""
        return self.prompt_graph(sae, prune, k).graph.edge_rows()

    def graph_nodes(
        self, sae: Saes = None, prune: bool | None = None, *, k: int | None = None
    ) -> pl.DataFrame:
        """List its nodes by influence, and for some the estimated and exact effects of ablation."""
        with self.running():
            return self.prompt_graph(sae, prune, k).nodes

    def graph_check(
        self, sae: Saes = None, prune: bool | None = None, *, k: int | None = None
    ) -> pl.DataFrame:
        """Sum it up in one row: nodes, edges, covered, from_tokens, checked and correlation."""
        with self.running():
            return pl.DataFrame([self.prompt_graph(sae, prune, k).summary])

    def prompt_graph(
        self, sae: Saes = None, prune: bool | None = None, k: int | None = None
    ) -> "PromptGraph":
        """Compute the graph behind those three frames, unless it was the last one asked for."""
        from analysis.look.graph import USUAL_UNITS, PromptGraph

        require_at_least(1, k=k)
        options = self.options
        saes = sae.split(",") if isinstance(sae, str) else options.sae if sae is None else [*sae]
        most = k or (options.k if options.show == "graph" else None) or USUAL_UNITS
        key = tuple(saes), most if (options.prune if prune is None else prune) else None
        if key not in self._graphs:
            self._graphs.clear()
            with self.running():
                self._graphs[key] = PromptGraph(self.prompt, *key)
        return self._graphs[key]

    def text(self, new_tokens: int | None = None) -> pl.DataFrame:
        """Continue the prompt without the edits and with them: condition and text."""
        from analysis.look.rerunning import texts

        require_at_least(1, new_tokens=new_tokens)
        options, count = self.options, new_tokens or self.options.new_tokens
        with self.running():
            return texts(self.prompt, count, options.temperature, options.seed)

    def scores(self, *metrics: str | Callable) -> pl.DataFrame:
        """Score the answer without the edits and with them: condition, and each metric."""
        from analysis.look.rerunning import scores

        with self.running():
            return scores(self.prompt, metrics or self.options.metric)

    def activations(self, site: int | str) -> "Tensor":
        """Read a tensor [position, width] on the host, such as that of residual:5 or head:9.9."""
        with self.running():
            return reading.activations(self.prompt, site)

    def under(self, options: LookOptions) -> Self:
        """Share this prompt's passes with options that differ only in their view."""
        other = copy(self)
        other.options = options
        return other

    def rows(self) -> pl.DataFrame:
        """Give the view that `show` names."""
        return getattr(self, self.options.show)()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Set torch and the model up as they are while a command runs."""
        with ONE_COMMAND, plain_torch(), ExitStack() as stack:
            for name in self._lent.keys() - LENT.keys():
                stack.enter_context(lending_again(name, self._lent[name]))
            yield

    @property
    def _has_kl(self) -> bool:
        other, ours = self.prompt.task.versus, self.prompt.config.checkpoint
        return bool(other and shared_tokens(ours, other.checkpoint) == shared_tokens(ours, ours))

    def _k(self, k: int | None, default: int) -> int:
        require_at_least(1, k=k)
        return k or (None if self.options.show == "graph" else self.options.k) or default

    def _of(self, view: str, names: tuple) -> list[str]:
        """Take the names that a method was given, or else those of --of if they are this view's."""
        given = [item for name in names for item in ([name] if isinstance(name, str) else name)]
        if not all(isinstance(name, str) for name in given):
            raise UserError(f"{view} takes names, each as a string.")
        shown = self.options.show if self.options.show in _NAMING else "tokens"
        return given or (self.options.of if view == shown else [])


_NAMING = ("tokens", "attention", "units", "parts")
