"""Turn --top, --bigram, --feature and the like into a list of features."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ingest.features.definitions import define_trigram, find_definitions
from ingest.features.options import FeatureOptions
from ingest.text.counts import count
from ingest.text.vocabulary import Vocabulary, detokenizer
from store.database import connect
from store.errors import UserError, unknown
from store.folder import Folder
from store.run import Run

SCHEMA = pl.Schema(
    {"feature": pl.String, "kind": pl.String, "a": pl.Int32, "b": pl.Int32, "text": pl.String}
)


@dataclass(frozen=True)
class Selection:
    features: pl.DataFrame
    """With the columns of `SCHEMA`. Only a bigram has `a` and `b`."""
    inputs: dict[str, Run]
    """The corpus, its counts, and the runs that define the other features."""
    label: str
    """The options that chose them, in a few words."""

    @property
    def boards(self) -> bool:
        return self.features["kind"][0] == "board"

    @property
    def names(self) -> list[str]:
        return self.features["feature"].to_list()


def select_features(store: Folder, corpus: Run, options: FeatureOptions, top: int) -> Selection:
    """The features that the options name, or else a game's board or the `top` bigrams."""
    if corpus.spec.get("game") and (boards := _board_properties(corpus, options)):
        return boards
    vocabulary = Vocabulary(corpus.spec["model"])
    ngrams = [tuple(map(vocabulary.token, texts)) for texts in [*options.bigram, *options.trigram]]
    names = []
    for name in options.feature:
        if re.fullmatch(r"bigram:\d+,\d+|trigram:\d+,\d+,\d+", name):
            ngrams.append(tuple(vocabulary.check(int(i)) for i in re.findall(r"\d+", name)))
        else:
            names.append(name)
    defined = find_definitions(store, corpus, names)

    counts = count(store, corpus)
    common: list[tuple[int, ...]] = []
    if options.supported:
        with connect(store, counts) as database:
            common = database.query("supported_bigrams").fetchall()[: options.top]
    elif options.top or not (ngrams or names):
        ranked = counts.scan("bigram_counts").filter(pl.col("rank") <= (options.top or top))
        common = ranked.sort("rank").select("a", "b").collect().rows()
    if options.spread and options.spread < len(common):
        common = [common[round(i)] for i in np.linspace(0, len(common) - 1, options.spread)]
    ngrams = common + ngrams
    if not ngrams and not names:
        raise UserError(f"Corpus {corpus.corpus!r} holds no such bigram. Ingest more text.")

    inputs = {"corpus": corpus, "counts": counts}
    spell = detokenizer(corpus.read("tokens"))
    rows: list[tuple[Any, ...]] = []
    for ids in ngrams:
        text = spell(ids)
        if len(ids) == 2:
            rows.append((f"bigram:{ids[0]},{ids[1]}", "bigram", *ids, text))
        else:
            run = define_trigram(store, corpus, ids)
            inputs[run.spec["name"]] = run
            rows.append((run.spec["name"], "trigram", None, None, text))
    for run, features in defined:
        inputs[f"defined:{run.spec['name']}"] = run
        rows += [(feature, run.spec["kind"], None, None, feature) for feature in features]
    frame = pl.DataFrame(rows, SCHEMA, orient="row")
    words = [f"{'supported' if options.supported else 'top'} {len(common)}"] if common else []
    words += [f"spread over {options.top or top}"] if common and options.spread else []
    words += [row[0] for row in rows[len(common) : len(ngrams)]] + names
    unique = frame.unique("feature", keep="first", maintain_order=True)
    return Selection(unique, inputs, ", ".join(words))


def _board_properties(corpus: Run, options: FeatureOptions) -> Selection | None:
    """`board`, which is the default, means all of them."""
    properties = corpus.read("board_names")["property"].to_list()
    others = options.top or options.supported or options.bigram or options.trigram
    asked = options.feature or ([] if others else ["board"])
    named = [name for name in asked if re.fullmatch(r"board|[a-z]\d:.*", name)]
    if not named:
        return None
    if others or named != asked:
        raise UserError("Board properties cannot share a run with other features. Ask twice.")
    if absent := set(named) - {"board", *properties}:
        name = min(absent)
        raise unknown("board property", name, properties)
    chosen = [name for name in properties if name in named or "board" in named]
    frame = pl.DataFrame(
        [(name, "board", None, None, name) for name in chosen], SCHEMA, orient="row"
    )
    label = "board" if chosen == properties else ", ".join(chosen)
    return Selection(frame, {"corpus": corpus}, label)
