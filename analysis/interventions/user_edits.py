"""A user's function of activations as an edit of the engine."""

from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from analysis.interventions.edits import UserEdit
from analysis.interventions.functions import as_tensor
from analysis.tasks.documents import Documents
from ingest.model.engine.edits import Edit
from ingest.model.engine.windows import Cells, Window


def user_edit(documents: Documents, edit: UserEdit) -> Edit:
    """Wrap a user's function as an edit of the engine.

    The function gets copies of the activations, so it may work in place. It never sees padding.
    """
    site = edit.signal.site
    where = documents.where(edit.at)
    partners = documents.partners(edit.at)
    who = f"The edit's function {edit.described['name']}"

    documents_of = dict(documents.rows["sequence", "document"].rows()) if edit.takes_rows else {}

    def rows_of(window: Window, lines: np.ndarray, columns: np.ndarray) -> pl.DataFrame:
        """Say which token of which document each of these cells of a window is."""
        batch, batch_lines = window.batch, window.lines[lines]
        sequences = documents.sequences[batch.members[batch_lines]]
        positions = window.of(batch.steps)[lines, columns] - batch.offsets[batch_lines]
        numbers = [documents_of[sequence] for sequence in sequences.tolist()]
        return pl.DataFrame({"document": numbers, "sequence": sequences, "position": positions})

    def call(x: Tensor, given: dict[str, Any]) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            result = edit.function(x.clone(), **given)
        return as_tensor(result, x, who, f"the shape of its input, {tuple(x.shape)}")

    def change(x: Tensor, cells: Cells) -> Tensor:
        window = cells.window
        batch = cells.window.batch
        edited = x.clone()
        other = cells.counterfactual(site, x.shape[-1], partners) if edit.takes_other else None
        parts: list[tuple] = []
        if edit.is_whole:
            lengths = (batch.prompt_lengths + batch.offsets)[window.lines]
            if batch.room:  # in a generation, it gets the whole text so far
                lengths = window.real.sum(1)
            parts = [
                (np.full(length, line), np.arange(length)) for line, length in enumerate(lengths)
            ]
        elif (chosen := window.of(batch.mask(where)) & window.real).any():
            parts = [np.nonzero(chosen)]
        for lines, columns in parts:
            index = window.put(lines), window.put(columns)
            given: dict[str, Any] = {} if other is None else {"other": other[index]}
            if edit.takes_rows:
                given["rows"] = rows_of(window, lines, columns)
            edited[index] = call(x[index], given)
        if edit.turned is None:
            return edited
        return x + (edited - x).norm(dim=-1, keepdim=True) * cells.constant(edit.turned).to(x)

    return Edit(
        site,
        change,
        where,
        (site,) if edit.takes_other else (),
        is_pointwise=not edit.is_whole,
        partners=(partners,) if partners else (),
    )
