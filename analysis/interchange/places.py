"""Where subspaces are swapped: in which components, and at which items of --at."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.interchange.options import InterchangeOptions
from analysis.interventions.names import find_names
from analysis.signals.signal import Signal, in_all_heads
from analysis.tasks.task import Task
from ingest.activations.positions import Positions, of_items, span_names
from store.errors import UserError
from store.folder import Folder


@dataclass(frozen=True)
class Place:
    component: Signal
    at: Positions
    width: int
    """That of the component's vectors. For a head, it is that head's alone."""
    heads: int

    @property
    def name(self) -> str:
        """That of its trained subspace in every command, such as das:gap.last@3."""
        return f"das:{self.at.words}@{self.component.name.removeprefix('residual:')}"

    def name_for(self, method: str, label: str | None) -> str:
        """Name the subspace that a method finds here, as in class-mean:number:last@3."""
        return self.name if method == "das" else f"class-{method}:{label}:{self.name[4:]}"

    def widened(self, basis: np.ndarray) -> np.ndarray:
        """[rank, width] in the coordinates of the whole site, which a head shares with others."""
        return in_all_heads(self.component.site, basis, self.heads)

    def random_basis(self, rank: int, seed: int, purpose: str) -> np.ndarray:
        """Orthonormal rows [rank, width], which do not depend on what else is swapped."""
        rng = np.random.default_rng([seed, *f"{purpose} {self.name}".encode()])
        return np.linalg.qr(rng.standard_normal((self.width, rank)))[0].T.astype(np.float32)


def find_places(store: Folder, task: Task, options: InterchangeOptions) -> list[Place]:
    config, checkpoint = task.model_config, task.model_config.checkpoint
    depths = options.depths or (() if options.over else range(1, checkpoint.n_layers + 1))
    names = [*(f"residual:{depth}" for depth in depths), *options.over]
    components = find_names(store, task, names)
    for component in components:
        if component.kind not in ("residual", "head", "mlp", "attention"):
            raise UserError(f"--over takes heads, MLPs and attention layers, not {component.name}.")
    components.sort(key=lambda component: component.site.depth)
    widths = config.widths([component.site.name for component in components])
    if len(set(widths.values())) > 1:
        raise UserError("This model's heads have another width than its residual. Swap them apart.")
    typed = [item.strip() for item in (options.at or "").split(",") if item.strip()]
    items = of_items(task.corpus, [*dict.fromkeys(typed)] or _usual_items(task)).each()
    places = []
    for component in components:
        width = widths[component.site.name]
        width //= 1 if component.site.head is None else checkpoint.heads
        if options.rank > width:
            raise UserError(f"{component.name} has {width} dimensions. Lower --rank to that.")
        places += [Place(component, at, width, checkpoint.heads) for at in items]
    return places


def _usual_items(task: Task) -> list[str]:
    """Each span's last token, and the prompt's if no span ends there."""
    items = [f"{span}.last" for span in span_names(task.corpus, ["named"])]
    stretches = of_items(task.corpus, [*items, "last"]).stretches
    assert stretches is not None
    of_spans = stretches.filter(pl.col("item") != "last")
    uncovered = stretches.filter(item="last").join(of_spans, ["sequence", "start"], "anti")
    return [*items, "last"] if len(uncovered) else items
