"""What `steering` chooses among, and the neutral text on which it measures the cost."""

from dataclasses import replace
from functools import partial

import polars as pl

from analysis.signals.finding import check_widths, find_signals, with_choices, with_directions
from analysis.signals.names import has_place
from analysis.signals.signal import Scalar
from analysis.tasks.options import TaskOptions
from analysis.tasks.task import Task, find_task
from ingest.activations.positions import is_query
from store.errors import UserError
from store.folder import Folder

TEXT_TOKENS = 32
"""The neutral tokens are the starts of many documents, each of this length."""


def at_each_depth(store: Folder, task: Task, typed: str, probes: str | None) -> list[Scalar]:
    """The directions that a name stands for. One without a depth gets each depth that has it."""
    config, signals, refusals = task.model_config, [], []
    if is_query(typed) or has_place(typed):
        resolve = partial(find_signals, store, task.corpus, config, probes=probes)
        signals = sorted(
            with_choices(store, task.corpus, [typed], resolve), key=lambda s: s.site.depth
        )
    else:
        for depth in range(config.checkpoint.n_layers + 1):
            try:
                signals += find_signals(store, task.corpus, config, [typed], probes, depth)
            except UserError as refusal:
                refusals.append(refusal)
        if not signals:
            raise refusals[len(refusals) // 2]
    directions = with_directions([*dict.fromkeys(signals)])
    check_widths(config, directions)
    if len({signal.site.depth for signal in directions}) < len(directions):
        raise UserError("Steering takes one direction for each depth. Name one.")
    return directions


def neutral_texts(
    store: Folder, task: Task, corpus: str, tokens: int, seed: int
) -> tuple[Task, Task]:
    """Take about `tokens` from the starts of documents to choose on, and as many to report on."""
    config, wanted = task.model_config, -(-tokens // TEXT_TOKENS)
    chosen = TaskOptions(
        corpus=corpus,
        model=config.checkpoint.name,
        bos=config.bos,
        device=config.options.device,
        dtype=config.options.dtype,
        tokens=max(100_000, 200 * tokens),
        seed=seed,
    )
    neutral = find_task(store, chosen)
    if neutral.has_answers:
        raise UserError(f"{corpus!r} is a task. Give --neutral a corpus of ordinary text.")
    starts = neutral.rows.sort("turn", "sequence").unique(
        "cluster", keep="first", maintain_order=True
    )
    starts = starts.with_columns(pl.col("prompt").list.head(TEXT_TOKENS))
    if len(starts) < 2:
        raise UserError("The neutral text needs two different documents or more. Add some.")
    choosing, reporting = (replace(neutral, rows=starts[side::2].head(wanted)) for side in (0, 1))
    return choosing, reporting
