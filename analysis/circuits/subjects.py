"""Divide what --over names among runs of `patch`, each with a method that suits its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from analysis.circuits.options import PatchOptions
from analysis.circuits.parts import MANY
from analysis.circuits.path_ends import find_into, find_over
from analysis.dictionary.stored import StoredSae, find_sae_for
from analysis.interventions.edits import Ablation, Addition, NamedEdit
from analysis.interventions.metrics import Metric
from analysis.interventions.paths import Receiver, SubspaceEdge
from analysis.samples.holding_out import Training, choices_behind
from analysis.signals.signal import Signal
from analysis.tasks.task import Task
from ingest.activations.positions import is_query
from ingest.model.sites import Part
from store.errors import UserError
from store.folder import Folder
from store.run import Run

_FROM_ONE_GRADIENT = {"neurons": "attribution", "latents": "relevance"}
"""The default estimates for when the prompts cannot be interpolated. Each is the one that agreed
best with exact patching."""
_WRITTEN = (Part.HEADS, Part.ATTENTION, Part.NEURONS, Part.MLP, Part.INPUT, Part.OUTPUT)
"""The sites whose activations reach the residual by a linear map."""


@dataclass(frozen=True)
class Subject:
    """The parts that one run patches, and the method that it uses for them all."""

    method: str
    kinds: Sequence[str]
    saes: Sequence[StoredSae]
    named: Sequence[Signal]
    receivers: tuple[Receiver, ...] = ()
    """What the patched parts may reach. It is empty if they reach everything."""
    choices: tuple[Training, ...] = ()
    """The texts on which a query chose the receivers."""

    @property
    def signals(self) -> list[Signal]:
        return [part for part in (*self.named, *self.receivers) if isinstance(part, Signal)]

    @property
    def sources(self) -> list[Run]:
        """The stored runs that its SAEs, directions and subspaces come from."""
        return [*(sae.run for sae in self.saes), *(s.source for s in self.signals if s.source)]

    @property
    def trainings(self) -> tuple[Training, ...]:
        return (
            *self.choices,
            *(training for signal in self.signals for training in signal.trainings),
        )

    @property
    def is_cross_fitted(self) -> bool:
        return any(signal.is_cross_fitted for signal in self.signals)


def require_plain_residual(subject: Subject, given: Sequence[NamedEdit]) -> None:
    """Refuse to follow paths through a residual stream that the given edits change."""
    has_paths = subject.receivers or any(
        isinstance(signal, SubspaceEdge) for signal in subject.named
    )
    if has_paths and any(isinstance(e, Ablation | Addition) and e.is_on_residual for e in given):
        raise UserError(
            "--into follows the residual's own paths, as an edge from a subspace does. Ablate "
            "only heads or MLPs with it."
        )


def subjects_of(store: Folder, task: Task, options: PatchOptions) -> list[Subject]:
    """Choose a method for each kind of part in --over, and group the kinds by their method.

    Named parts share a run only if the same prompts may score them.
    """
    config = task.model_config
    by_method = dict[str, list[str]]()
    is_alignable = task.has_counterfactuals and not (options.at or options.by == "span")
    for kind in options.kinds:
        if options.method or options.into or kind not in MANY:
            method: str = options.method or "exact"
        else:
            method = "integrated" if is_alignable else _FROM_ONE_GRADIENT[kind]
        by_method.setdefault(method, []).append(kind)
    if "heads" in options.kinds:
        config.checkpoint.require_heads()
    saes = [find_sae_for(store, name, config) for name in sorted(set(options.sae))]
    subjects = [
        Subject(m, kinds, saes if "latents" in kinds else [], ()) for m, kinds in by_method.items()
    ]
    alike: dict[tuple, list[Signal]] = {}
    for signal in find_over(store, task, options.names, options.probes):
        alike.setdefault((frozenset(signal.trainings), signal.is_cross_fitted), []).append(signal)
    subjects += [Subject(options.method or "exact", (), (), named) for named in alike.values()]
    receivers = find_into(store, task, options.into, options.probes)
    queries = filter(is_query, options.into)
    choices = tuple(
        choice for query in queries for choice in choices_behind(store, task.corpus, query)
    )
    return [replace(subject, receivers=receivers, choices=choices) for subject in subjects]


def require_fit(
    method: str,
    kinds: Sequence[str],
    named: Sequence[Signal],
    metric: Metric,
    options: PatchOptions,
) -> None:
    """Refuse a method that does not work with this metric, or with these parts."""
    if method == "direct" and metric.name != "margin":
        raise UserError("Direct effects add up to the margin alone. Leave out --metric.")
    if method not in ("exact", "direct"):
        metric.require_gradient(method, method != "integrated" and options.direction == "corrupt")
    has_edges = any(signal.kind == "edge" for signal in named)
    if method != "exact" and has_edges:
        raise UserError("Named edges are patched exactly. `residb circuit` estimates them all.")
    is_written = not has_edges and all(signal.site.part in _WRITTEN for signal in named)
    is_written &= not {"queries", "keys", "values"} & {*kinds}
    if (options.into or method == "direct") and not is_written:
        raise UserError("--into and --method direct take parts that write to the residual.")
