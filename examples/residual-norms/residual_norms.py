"""A residb plugin: how long is the residual stream at each depth, at position 0 and after it?"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from residb.plugins import (
    Experiment,
    Folder,
    Kind,
    ModelOptions,
    Run,
    Shard,
    Work,
    ensure,
    figure,
    find_corpus_and_model,
)


@dataclass(frozen=True, kw_only=True)
class NormOptions(ModelOptions):
    sequences: int = 20
    """How many of the corpus's first sequences to read."""


KIND = Kind("norms", options=NormOptions, latest_by=())

TABLE = "CREATE TABLE residual_norms (sequence INT8, position INT, depth INT, norm DOUBLE)"
VIEW = """
-- The median norm of the residual stream at one depth.
-- Key: corpus, model, depth, first
-- first: Whether the row is of position 0, or of all later ones.
-- median_norm, positions: The median, and the positions behind it.
WITH latest AS (FROM stored.residual_norms QUALIFY is_latest(precedence, corpus, model))
SELECT run, corpus, model, depth, position = 0 AS first, median(norm) AS median_norm,
    count(*) AS positions
FROM latest GROUP BY ALL ORDER BY ALL
"""


def norms(store: Folder, options: NormOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)

    def build(work: Work) -> None:
        chosen = corpus.scan("sequences").head(options.sequences).collect()
        work.map(
            "norms", partial(_measure, model_config), chosen.select("sequence", "tokens").rows()
        )

    spec = KIND.spec(options, **model_config.spec)
    return ensure(store, KIND, spec, {"corpus": corpus}, build, model_config.checkpoint.defines)


def _measure(model_config: Any, shard: Shard, row: tuple[int, list[int]]) -> None:
    import torch  # here, so that help, SQL and finished runs need not wait for it

    (sequence, tokens), model = row, model_config.load()
    sites = [model.checkpoint.site(depth) for depth in range(model.checkpoint.n_layers + 1)]
    position = torch.arange(len(tokens))
    found = model.read(torch.tensor([tokens]), [s.name for s in sites], (0 * position, position))
    parts = [
        pl.DataFrame({"norm": found[site.name].norm(dim=1).cpu().numpy()})
        .with_row_index("position")
        .with_columns(sequence=sequence, depth=site.depth)
        for site in sites
    ]
    shard.table("residual_norms", pl.concat(parts))


@figure(
    "norms",
    command="residb norms",
    panels=("corpus", "model"),
    answer="FROM norms WHERE NOT first",
    says="After position 0, the median norm at depth {depth} is {median_norm} (n = {positions}).",
)
def norm_by_depth(base: Any) -> Any:
    """How does the residual stream grow with depth?"""
    return base.mark_line(point=True).encode(x="depth:O", y="median_norm:Q", color="first:N")


NORMS = Experiment(
    "norms",
    """Measure the norm of the residual stream at each depth.

    Example: `residb norms --sequences 50`""",
    NormOptions,
    norms,
    tables=TABLE,
    views={"norms": VIEW},
    charts=(norm_by_depth,),
)
