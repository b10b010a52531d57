"""Every attention head's habits on a corpus."""

from functools import partial

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.signals.options import HeadsOptions
from ingest.activations.passages import passages_of
from ingest.activations.positions import of_items, span_names
from ingest.activations.sequences import choice_of, choose_sequences, every_position, in_shards
from ingest.model.config import ModelConfig
from ingest.model.corrections import SINKS
from ingest.model.sites import Part, Site
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

MEASURES = (
    "positions",
    "with_copy",
    "first",
    "previous",
    "duplicate",
    "induction",
    "entropy",
    "sink",
)

HEADS = Kind("heads", (SINKS,), options=HeadsOptions, latest_by=(), overlapping=False)


def heads(store: Folder, options: HeadsOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    checkpoint = model_config.checkpoint
    checkpoint.require_heads()
    sequences = choose_sequences(store, corpus, options).filter(pl.col("length") > 1)
    if "asked" in sequences:
        sequences = sequences.filter(pl.col("asked").list.max() > 0)
    if sequences.is_empty():
        raise UserError("No sequence has a position after the first. Ingest longer texts.")

    def build(work: Work) -> None:
        work.map(
            "heads",
            partial(_measure, corpus, model_config, spans),
            in_shards(sequences, model_config.checkpoint.d_model),
        )

    spans = span_names(corpus)
    of_spans = {"spans": spans} if spans else {}
    spec = HEADS.spec(options, **model_config.spec, **choice_of(sequences), **of_spans)
    cost = model_config.cost(int(sequences["length"].sum()), 1.5 * checkpoint.n_layers)
    return ensure(store, HEADS, spec, {"corpus": corpus}, build, checkpoint.defines, cost)


def _measure(
    corpus: Run, model_config: ModelConfig, spans: list[str], shard: Shard, sequences: pl.DataFrame
) -> None:
    from analysis.signals.patterns import between_spans, habits
    from ingest.model.language_model import UNEDITED

    model = model_config.load()
    rows = every_position(corpus, sequences).filter("asked", pl.col("position") > 0)
    blocks = [b for b in range(model.checkpoint.n_layers) if model.has(Site(b, Part.PATTERN))]
    if not blocks:
        raise UserError(f"{model.checkpoint.name} has no attention patterns that residb can read.")
    passages, readouts = passages_of(corpus, rows), [*map(habits, blocks)]
    if spans:
        items = [*(f"{span}.last" for span in spans), "last"]
        tokens = pl.DataFrame({"sequence": np.unique(rows["sequence"]), "length": passages.lengths})
        tokens = tokens.select("sequence", position=pl.int_ranges("length")).explode("position")
        queries, of_keys = _masks(corpus, rows, items), _masks(corpus, tokens, spans)
        readouts += [between_spans(block, queries, of_keys) for block in blocks]
    results = model.collect(passages, UNEDITED, readouts)
    if spans:
        weights = np.stack([sums[0].numpy() for sums in results[len(blocks) :]])
        block, head, item, span = np.indices(weights.shape).reshape(4, -1)
        between = {
            "depth": np.array(blocks)[block],
            "head": head,
            "source": np.array(items)[item],
            "span": np.array(spans)[span],
            "source_order": item,
            "span_order": span,
            "weight": weights.ravel(),
            "documents": queries.sum(0)[item],
        }
        shard.table("span_attention_sums", pl.DataFrame(between))
    keys = {
        "sequence": sequences["sequence"].to_numpy().repeat(model.heads),
        "head": np.tile(np.arange(model.heads), len(sequences)),
    }
    tables = [
        pl.DataFrame(sums[0].flatten(0, 1).numpy(), MEASURES, orient="row").with_columns(
            **keys, depth=block
        )
        for block, sums in zip(blocks, results, strict=False)
    ]
    shard.table("head_sums", pl.concat(tables))


def _masks(corpus: Run, tokens: pl.DataFrame, items: list[str]) -> np.ndarray:
    """[token, item]: whether each item of --at has each `sequence` and `position`."""
    places = tokens.select(pl.col("sequence", "position").cast(pl.Int64))
    masks = []
    for at in of_items(corpus, items).each():
        inside = at.tokens().with_columns(inside=True)
        masks.append(places.join(inside, places.columns, "left", maintain_order="left")["inside"])
    return np.stack([mask.fill_null(False).to_numpy() for mask in masks], axis=1)


HEADS_EXPERIMENT = Experiment(
    "heads",
    """Measure every attention head's habits: which look back one token, or at repeated text?

    It prints the five strongest heads of each habit. The view head_statistics has them all. If
    the corpus has spans, `residb chart attention_spans` shows which of them each head attends to.

    Example: `residb heads --tokens 20000`""",
    HeadsOptions,
    heads,
    all_rows="head_statistics",
    charts=("head_habits", "attention_spans"),
)
