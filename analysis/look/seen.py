"""What `look` returns: a prompt under its edits, with a method for each view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from analysis.circuits.options import PatchOptions
from analysis.experiment.declaration import Command
from analysis.interventions.requests import At, positions_in_words
from analysis.look import reading
from analysis.look.edited_prompt import EditedPrompt
from analysis.look.options import LookOptions, Method
from ingest.model.in_memory import LENT, lending_again
from ingest.model.options import ModelOptions
from ingest.model.torch_state import ONE_COMMAND, plain_torch
from ingest.text.options import PromptOptions
from store.errors import UserError, require_at_least
from store.execution import stop_dry_run
from store.export import write_file
from store.folder import Folder
from store.options import inherited

if TYPE_CHECKING:
    from torch import Tensor


class Seen:
    """One prompt under its edits. Each view is computed when you ask for it, and gives a frame.

    A notebook shows all the views as a page. An argument that you leave out is that of `look`.
    """

    def __init__(self, store: Folder, options: LookOptions) -> None:
        self.prompt, self.options = EditedPrompt(store, options), options
        self._lent = LENT.get(self.prompt.config.checkpoint.name)

    def next(self, k: int | None = None) -> pl.DataFrame:
        """List the likeliest next tokens: rank, token, text, prob and intact_prob."""
        with self.running():
            return reading.next_tokens(self.prompt, self._k(k, 10))

    def tokens(self, *signals: str) -> pl.DataFrame:
        """Give each token's position, text, loss and entropy, and the value of each signal."""
        with self.running():
            return reading.token_values(
                self.prompt, ["loss", "entropy", *self._of("tokens", signals)]
            )

    def lens(self, k: int | None = None, *, lens: str | None = None) -> pl.DataFrame:
        """Read the next token at every depth: depth, position, rank, token, text and prob."""
        with self.running():
            return reading.lens(self.prompt, self._k(k, 5), lens or self.options.lens)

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
        at = options.at if at is None and not options.has_edit_flags else at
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

    def rows(self) -> pl.DataFrame:
        """Give the view that `show` names."""
        return getattr(self, self.options.show)()

    def page(self) -> str:
        """Draw all the views as one HTML page, which needs no network."""
        from analysis.look.page import page_of

        with self.running():
            return page_of(self)

    def picture(self) -> Any:
        """Draw the view that `show` names for a terminal, as something that rich can print."""
        from analysis.look.terminal import picture_of

        return picture_of(self)

    def __repr__(self) -> str:
        return f"<{self.options.prompt[:60]!r} as {self.prompt.config.checkpoint.name} sees it>"

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0"'
        return f'<iframe title="residb look" {frame} srcdoc="{escape(self.page())}"></iframe>'

    @contextmanager
    def running(self) -> Iterator[None]:
        """Set torch and the model up as they are while a command runs."""
        name = self.prompt.config.checkpoint.name
        lent = None if name in LENT else self._lent
        with ONE_COMMAND, plain_torch(), lending_again(name, lent) if lent else nullcontext():
            yield

    def _k(self, k: int | None, default: int) -> int:
        require_at_least(1, k=k)
        return k or self.options.k or default

    def _of(self, view: str, names: tuple) -> list[str]:
        """Take the names that a method was given, or else those of --of if they are this view's."""
        given = [own for name in names for own in ([name] if isinstance(name, str) else name)]
        if not all(isinstance(name, str) for name in given):
            raise UserError(f"{view} takes names, each as a string.")
        shown = self.options.show if self.options.show in _NAMING else "tokens"
        return given or (self.options.of if view == shown else [])


_NAMING = ("tokens", "attention", "units", "parts")


def look(store: Folder, options: LookOptions) -> Seen:
    seen = Seen(store, options)
    config = seen.prompt.config
    stop_dry_run(store, "look", config.cost(len(seen.prompt.tokens), config.checkpoint.n_layers))
    if options.out:
        write_file(Path(options.out).expanduser(), seen.page().encode())
    return seen


def preset(store: Folder, prompt: str, options: Any, **more: Any) -> Seen:
    """Look at a prompt for another command, with those of its options that say how to read it."""
    shared = inherited(options, ModelOptions)
    shared |= inherited(options, PromptOptions) if isinstance(options, PromptOptions) else {}
    return look(store, LookOptions(prompt, **shared, **more))


LOOK_COMMAND = Command(
    "look",
    """Look at one prompt under any edits: what comes next, and how the model gets there.

    next lists the likeliest tokens, with the edits and without. tokens gives each token's loss and
    any signals, and lens the prediction at each depth. attention shows where heads look, and units
    which neurons fire. parts patches each head, MLP and token, and text lets the model write.
    `--out page.html` draws them all. It stores nothing, and gives no verdict.

    Example: `residb look "The capital of France is" --show lens`

    Example: `residb look "When Anna and Paul left, Paul gave a book to" --ablate mlp:3 --at -1`""",
    LookOptions,
    look,
)
