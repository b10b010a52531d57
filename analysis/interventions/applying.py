"""Turn a condition's edits into the engine's edits, in a way that ignores their order.

At one site, ablations come first, then erasures, then additions, and then a user's functions.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from analysis.interventions.edges import edge_edits
from analysis.interventions.edits import Ablation, Addition, Erasure, Knockout, NamedEdit, UserEdit
from analysis.interventions.erasing import erasing
from analysis.interventions.graph import Graph
from analysis.interventions.knockout import knockout_edits
from analysis.interventions.setting import Goal, Target, setting
from analysis.interventions.user_edits import user_edit
from analysis.tasks.documents import Documents
from ingest.activations.positions import Positions
from ingest.model.config import ModelConfig
from ingest.model.engine import batches
from ingest.model.engine import edits as engine
from ingest.model.sites import Site
from store.errors import UserError

T = TypeVar("T")


def engine_edits(
    config: ModelConfig, documents: Documents, edits: Sequence[NamedEdit]
) -> list[engine.Edit]:
    """Build the list of engine edits that makes all these edits together in these documents.

    All the ablations that meet at a position of a site become one engine edit, and so do all the
    erasures. Ablations of edges need two kinds: those that change what a receiver reads come before
    all others, and those that record what a sender writes come after them.
    """
    assert not any(edit.is_cross_fitted for edit in edits), "see by_fold"
    targets: dict[Site, list[tuple[Positions, Target]]] = defaultdict(list)
    erasures: dict[Site, list[tuple[Positions, Erasure]]] = defaultdict(list)
    receiving, additions, later, noting = (list[engine.Edit]() for _ in range(4))
    for edit in edits:
        where = documents.where(edit.at)
        if isinstance(edit, Ablation):
            goal = Goal.of_ablation(edit, documents)
            for signal in edit.nodes:
                targets[signal.site.all_heads].append((edit.at, (signal, goal)))
            if edit.has_edges:
                graph = Graph.of(config)
                model = config.load()
                receivers, senders = edge_edits(model, graph, edit.edge_mask(graph), goal, where)
                receiving = receiving + receivers
                noting = noting + senders
        elif isinstance(edit, Erasure):
            erasures[edit.site].append((edit.at, edit))
        elif isinstance(edit, Addition):
            assert edit.norm is not None
            additions += [
                engine.add(s, edit.norm * torch.tensor(v), where) for s, v in edit.vectors
            ]
        elif isinstance(edit, Knockout):
            later += knockout_edits(config.load(), documents, edit)
        elif isinstance(edit, UserEdit):
            later.append(user_edit(documents, edit))
        else:
            later += edit.engine_edits(config.load(), documents)
    ablating = [
        _ablating(config, site, together, where)
        for site, placed in targets.items()
        for together, where in _by_overlap(documents, placed)
    ]
    erased = [
        engine.Edit(site, erasing(together), where, is_pointwise=True)
        for site, placed in erasures.items()
        for together, where in _by_overlap(documents, placed)
    ]
    return [*receiving, *ablating, *erased, *additions, *later, *noting]


def _ablating(
    config: ModelConfig, site: Site, targets: list[Target], where: batches.Mask
) -> engine.Edit:
    """Make the one engine edit that sets all these signals of a site at these positions."""
    distinct = {(signal.name, signal in goal.ablation.turned) for signal, goal in targets}
    if len(distinct) < len(targets):
        raise UserError(f"A part at {site.name} is ablated twice at the same positions. Keep one.")
    change = setting(targets, config.widths([site.name])[site.name], config.checkpoint.heads)
    goals = {goal for _, goal in targets}
    earlier = tuple({site for signal, _ in targets for site in signal.units.earlier_sites})
    other = (site, *earlier) if any(goal.ablation.reads_counterfactual for goal in goals) else ()
    partners = tuple(goal.partners for goal in goals if goal.partners)
    return engine.Edit(
        site, change, where, other, is_pointwise=True, partners=partners, read_sites=earlier
    )


def _by_overlap(
    documents: Documents, placed: Sequence[tuple[Positions, T]]
) -> Iterator[tuple[list[T], batches.Mask]]:
    """Divide the positions by which of the items apply there.

    Args:
        documents: The texts that the positions lie in.
        placed: Items, such as ablations, each with the positions at which it applies.

    Yields:
        Each combination of items that occurs, with the mask of the positions that have exactly
        those items.
    """
    places = [*dict.fromkeys(at for at, _ in placed)]
    masks = [*map(documents.where, places)]
    if len(places) == 1:
        yield [item for _, item in placed], masks[0]
        return
    batch = batches.Batch(documents.passages, np.arange(len(documents.passages)), bos=-1)
    patterns = np.unique(np.stack([batch.mask(where)[batch.real] for where in masks], 1), axis=0)
    for pattern in patterns[patterns.any(1)]:
        items = [item for at, item in placed if pattern[places.index(at)]]
        yield items, partial(_exactly, masks, pattern)


def _exactly(masks: list[batches.Mask], pattern: np.ndarray, batch: batches.Batch) -> np.ndarray:
    """Choose the positions that lie in the masks for which `pattern` is true, and in no other."""
    return np.all(
        [batch.mask(where) == is_inside for where, is_inside in zip(masks, pattern, strict=True)], 0
    )
