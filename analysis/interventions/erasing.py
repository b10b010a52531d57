"""Apply several erasers of one site at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from analysis.interventions.edits import Erasure
from analysis.interventions.setting import orthonormal
from ingest.model.engine.edits import Change
from ingest.model.engine.windows import Cells


def erasing(erasures: Sequence[Erasure]) -> Change:
    """Make one change after which none of a site's erasers finds anything left to erase.

    The result does not depend on their order. For erasers that were fitted on the same rows, it is
    LEACE of all their labels together.
    """
    ordered = sorted(erasures, key=lambda erasure: erasure.name)
    factors = [erasure.factors for erasure in ordered]
    left = np.concatenate([factor["left"] for factor in factors], axis=1)
    right = np.concatenate([factor["right"] for factor in factors])
    offset = np.concatenate([factor["right"] @ factor["bias"] for factor in factors])
    if len(ordered) > 1:
        left = left @ np.linalg.pinv(right @ left, 1e-6)
    if turned := [erasure.turned for erasure in ordered if erasure.turned is not None]:
        left = orthonormal(np.concatenate(turned)).T @ (orthonormal(left.T) @ left)
    left, right, offset = (array.astype(np.float32) for array in (left, right, offset))

    def change(x: Tensor, cells: Cells) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return (
                x - (x @ cells.constant(right).T - cells.constant(offset)) @ cells.constant(left).T
            )

    return change
