"""Where subspaces are swapped: in which components, and at which items of --at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.interventions.names import find_names
from analysis.signals.signal import Signal, in_all_heads
from analysis.tasks.task import Task
from ingest.activations.positions import Positions, of_items, span_names
from store.errors import UserError
from store.folder import Folder


@dataclass(frozen=True)
class SwapPlace:
    """A component and some positions, at which one subspace is found and swapped."""

    component: Signal
    at: Positions
    width: int
    """The length of the component's vectors. For a head, it is that of this head alone."""
    heads: int
    """The number of heads in a block of the model."""

    @property
    def name(self) -> str:
        """The name that every command knows its trained subspace by, such as das:gap.last@3."""
        return f"das:{self.at.words}@{self.component.name.removeprefix('residual:')}"

    def name_for(self, method: str, label: str | None) -> str:
        """Name the subspace that a method finds here, as in class-mean:number:last@3."""
        return self.name if method == "das" else f"class-{method}:{label}:{self.name[4:]}"

    def widened(self, basis: np.ndarray) -> np.ndarray:
        """Pad a head's rows [rank, width] with zeros, to the width of all its block's heads."""
        return in_all_heads(self.component.site, basis, self.heads)

    def random_basis(self, rank: int, seed: int, purpose: str) -> np.ndarray:
        """Draw orthonormal rows [rank, width], which do not depend on what else is swapped."""
        rng = np.random.default_rng([seed, *f"{purpose} {self.name}".encode()])
        return np.linalg.qr(rng.standard_normal((self.width, rank)))[0].T.astype(np.float32)


def find_places(
    store: Folder, task: Task, depths: Sequence[int], over: Sequence[str], at: str | None
) -> list[SwapPlace]:
    """List each component at each item of `at`, from the shallowest component on.

    Args:
        store: The store, in which names are looked up.
        task: The prompts, whose spans `at` names.
        depths: The depths of the residual. If there are none, and `over` is empty, all from 1 on.
        over: The names of heads, MLPs or attention layers.
        at: Items such as gap.last, with commas between them. By default, each span's last token.
    """
    config, checkpoint = task.model_config, task.model_config.checkpoint
    depths = depths or (() if over else range(1, checkpoint.n_layers + 1))
    components = find_names(store, task, [*(f"residual:{depth}" for depth in depths), *over])
    for component in components:
        if component.kind not in ("residual", "head", "mlp", "attention"):
            raise UserError(f"--over takes heads, MLPs and attention layers, not {component.name}.")
    components.sort(key=lambda component: component.site.depth)
    widths = config.widths([component.site.name for component in components])
    if len(set(widths.values())) > 1:
        raise UserError("This model's heads have another width than its residual. Swap them apart.")
    typed = [item.strip() for item in (at or "").split(",") if item.strip()]
    items = of_items(task.corpus, [*dict.fromkeys(typed)] or _usual_items(task)).each()
    places = []
    for component in components:
        width = widths[component.site.name]
        width //= 1 if component.site.head is None else checkpoint.heads
        places += [SwapPlace(component, item, width, checkpoint.heads) for item in items]
    return places


def _usual_items(task: Task) -> list[str]:
    """List the last token of each span, and that of the prompt if no span ends there."""
    items = [f"{span}.last" for span in span_names(task.corpus, ["named"])]
    stretches = of_items(task.corpus, [*items, "last"]).stretches
    assert stretches is not None
    of_spans = stretches.filter(pl.col("item") != "last")
    uncovered = stretches.filter(item="last").join(of_spans, ["sequence", "start"], "anti")
    return [*items, "last"] if len(uncovered) else items
