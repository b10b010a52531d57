"""The rows of the table `behaviour_scores`, for the model and its controls alike."""

import numpy as np
import polars as pl


def score_rows(
    documents: pl.Series, condition: str, control: str, draw: int, values: np.ndarray
) -> pl.DataFrame:
    """`values` is [prompt, 3]: log P(answer), log P(foil) or −∞, and whether an answer is
    greedy."""
    answer, foil, greedy = (pl.Series(column) for column in values.T)
    has_foil = foil.is_finite()
    margin = pl.when(has_foil).then(answer - foil).otherwise(answer)
    return documents.to_frame().with_columns(
        condition=pl.lit(condition),
        control=pl.lit(control),
        draw=draw,
        answer_logprob=answer,
        foil_logprob=pl.when(has_foil).then(foil),
        margin=margin,
        correct=pl.when(has_foil).then(margin > 0).otherwise(greedy > 0),
    )
