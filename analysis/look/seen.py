"""What `look` returns: the views of a prompt, which can also be drawn."""

import json
from html import escape
from pathlib import Path
from typing import Any

from analysis.experiment.declaration import Command
from analysis.look.options import LookOptions
from analysis.look.views import Views
from ingest.model.options import ModelOptions, VersusOptions
from ingest.text.options import PromptOptions
from store.execution import stop_dry_run
from store.export import write_file
from store.folder import Folder
from store.options import inherited


class Seen(Views):
    """One prompt under its edits. Each view is computed when you ask for it, and gives a frame.

    A notebook shows all the views as a page. An argument that you leave out is that of `look`.
    """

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


def look(store: Folder, options: LookOptions) -> Seen:
    seen = Seen(store, options)
    config = seen.prompt.config
    stop_dry_run(store, "look", config.cost(len(seen.prompt.tokens), config.checkpoint.n_layers))
    if options.out and options.out.lower().endswith(".json"):
        with seen.running():
            graph = json.dumps(seen.prompt_graph().for_neuronpedia())
        write_file(Path(options.out).expanduser(), graph.encode())
    elif options.out:
        write_file(Path(options.out).expanduser(), seen.page().encode())
    return seen


def preset(store: Folder, prompt: str, options: Any, **more: Any) -> Seen:
    """Look at a prompt for another command, with those of its options that say how to read it."""
    shared = inherited(options, ModelOptions)
    shared |= inherited(options, PromptOptions) if isinstance(options, PromptOptions) else {}
    shared |= inherited(options, VersusOptions) if isinstance(options, VersusOptions) else {}
    return look(store, LookOptions(prompt, **shared, **more))


LOOK_COMMAND = Command(
    "look",
    """Look at one prompt under any edits: what comes next, and how the model gets there.

    next lists the likeliest tokens, with the edits and without. tokens gives each token's loss and
    any signals, and lens the prediction at each depth. attention shows where heads look, and units
    which neurons fire. parts patches each head, MLP and token, graph shows how neurons or latents
    feed each other, and text lets the model write. `--out page.html` draws them all. It stores
    nothing, and gives no verdict.

    Example: `residb look "The capital of France is" --show lens`

    Example: `residb look "When Anna and Paul left, Paul gave a book to" --ablate mlp:3 --at -1`""",
    LookOptions,
    look,
)
