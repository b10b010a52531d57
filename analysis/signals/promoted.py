"""The tokens that a direction of the residual raises and lowers."""

from typing import TYPE_CHECKING

import polars as pl

from ingest.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.language_model import Model

LONG = 1000
"""A length at which the final norm's epsilon makes no difference."""


def promoted_by(model: "Model", vocabulary: Vocabulary, written: "Tensor", k: int) -> pl.DataFrame:
    """Give the model's own logits, less their mean, for a final residual along a direction.

    The lowered tokens are the likeliest under the opposite direction, with their sign turned.
    """
    import torch

    written = LONG * torch.nn.functional.normalize(written, dim=0, eps=1e-30)
    columns = {}
    for side, sign in (("raised", 1), ("lowered", -1)):
        logits = model.unembedding(sign * written)[: vocabulary.size]
        values, ids = (logits - logits.mean()).topk(k)
        columns[f"{side}_token"] = ids.tolist()
        columns[f"{side}_text"] = vocabulary.texts(pl.Series(ids.tolist())).to_list()
        columns[f"{side}_logit"] = (sign * values).tolist()
    return pl.DataFrame(columns).with_row_index("rank", offset=1)
