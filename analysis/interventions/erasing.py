"""Apply several erasers of one site at once. Each passage gets those fitted without it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from analysis.interventions.edits import Erasure
from analysis.interventions.setting import orthonormal
from ingest.model.engine.edits import Change
from ingest.model.engine.windows import Cells


def erasing(erasures: Sequence[Erasure], sequences: np.ndarray) -> Change:
    """Make one change after which none of the erasers finds anything left to erase.

    The result does not depend on their order. For erasers that were fitted on the same rows, it is
    LEACE of all their labels together.

    Args:
        erasures: The erasures of one site.
        sequences: Each passage's number in the corpus, by which its fold is looked up.
    """
    ordered = sorted(erasures, key=lambda erasure: erasure.name)
    folds = [[e.folds[s] if e.folds else 0 for e in ordered] for s in sequences.tolist()]
    distinct, fold_of_passage = np.unique(folds, axis=0, return_inverse=True)
    joint = [_joint(ordered, own) for own in distinct]
    rights, offsets, lefts = (
        np.stack(part).astype(np.float32) for part in zip(*joint, strict=True)
    )

    def change(x: Tensor, cells: Cells) -> Tensor:
        own = slice(0, 1) if len(joint) == 1 else cells.for_each_line(fold_of_passage)[:, 0]
        right, offset, left = (cells.constant(part)[own] for part in (rights, offsets, lefts))
        with torch.autocast(x.device.type, enabled=False):
            return x - (x @ right.mT - offset[:, None]) @ left.mT

    return change


def _joint(erasures: Sequence[Erasure], folds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Combine one fold's eraser from each erasure into a single projection.

    Returns:
        The arrays right [rank, width], offset [rank] and left [width, rank], with which x becomes x
        − (x rightᵀ − offset) leftᵀ.
    """
    factors = [[part[fold] for part in e.factors] for e, fold in zip(erasures, folds, strict=True)]
    left = np.concatenate([own for own, _, _ in factors], axis=1)
    right = np.concatenate([own for _, own, _ in factors])
    if len(erasures) > 1:
        left = left @ np.linalg.pinv(right @ left, 1e-6)
    if turned := [erasure.turned for erasure in erasures if erasure.turned is not None]:
        left = orthonormal(np.concatenate(turned)).T @ (orthonormal(left.T) @ left)
    return right, np.concatenate([own @ bias for _, own, bias in factors]), left
