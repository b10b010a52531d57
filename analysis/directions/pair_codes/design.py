"""Choose the contexts, the reference tokens, and an unattested pair beside each bigram."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from analysis.directions.pair_codes.options import CodeOptions
from ingest.activations.sequences import list_sequences
from ingest.features.selection import select_features
from ingest.text.corpus import read_sequences
from ingest.text.vocabulary import detokenizer
from store.database import connect
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

DEFAULT_TOP = 100
COMMON_TOKENS = 1000

PAIR_DESIGN = Kind("pair_design", options=CodeOptions)


def design(store: Folder, corpus: Run, options: CodeOptions) -> Run:
    """A run with the tables `pair_references` and `chosen_pairs`. It needs no model."""
    names = [name.replace("pair:", "bigram:") for name in options.feature]
    contexts = _contexts(corpus, options)
    references = _references(store, corpus, options)
    selection = select_features(store, corpus, replace(options, feature=names), DEFAULT_TOP)
    if others := selection.features.filter(pl.col("kind") != "bigram")["text"].to_list():
        raise UserError(f"{others[0]!r} is no bigram, so it has no pair code. Leave it out.")
    bigrams, counts = selection.features.select("a", "b").rows(), selection.inputs["counts"]

    def build(work: Work) -> None:
        rows = [("context", item, tokens) for item, tokens in enumerate(contexts)]
        rows += [(role, i, [t]) for role, ids in references.items() for i, t in enumerate(ids)]
        listed = pl.DataFrame(rows, ["role", "item", "tokens"], orient="row")
        work.once("references", lambda shard: shard.table("pair_references", listed))
        pairs = _with_partners(corpus, counts, bigrams, references, options.seed)
        work.once("pairs", lambda shard: shard.table("chosen_pairs", pairs))

    spec = PAIR_DESIGN.spec(options, bigrams=bigrams)
    return ensure(store, PAIR_DESIGN, spec, {"corpus": corpus, "counts": counts}, build)


def reference_tokens(run: Run, role: str) -> np.ndarray:
    """[item, token] of a design: its contexts, or with one column its first or second tokens."""
    return np.array(run.read("pair_references").filter(role=role).sort("item")["tokens"].to_list())


def _contexts(corpus: Run, options: CodeOptions) -> list[list[int]]:
    """Each from another training document."""
    rng, length = np.random.default_rng([options.seed, 0]), options.context_tokens
    long = list_sequences(corpus, "train").filter(pl.col("length") >= length)
    long = long[rng.permutation(len(long))].unique("document", keep="first", maintain_order=True)
    if len(long) < options.contexts:
        raise UserError(
            f"Only {len(long)} training documents have {length} tokens, and {options.contexts} "
            "contexts are asked for. Lower --contexts or --context-tokens, or ingest more text."
        )
    tokens = read_sequences(corpus, chosen := long["sequence"][: options.contexts])
    return [
        tokens[s][rng.integers(len(tokens[s]) - length + 1) :][:length].tolist() for s in chosen
    ]


def _references(store: Folder, corpus: Run, options: CodeOptions) -> dict[str, list[int]]:
    """Distinct tokens, drawn by how often they stand first, or second, in a training bigram."""
    with connect(store, corpus) as database:
        counted = database.query("training_tokens").pl()
    rng, drawn = np.random.default_rng([options.seed, 1]), {}
    for role in ("first", "second"):
        weights = counted[role].to_numpy()
        if (distinct := np.count_nonzero(weights)) < options.references:
            raise UserError(
                f"The training text has only {distinct} distinct {role} tokens, and "
                f"--references is {options.references}. Lower it, or ingest more text."
            )
        chosen = rng.choice(counted["token"], options.references, False, weights / weights.sum())
        drawn[role] = chosen.tolist()
    return drawn


def _with_partners(
    corpus: Run, counts: Run, bigrams: list[tuple], references: dict[str, list[int]], seed: int
) -> pl.DataFrame:
    """The bigrams, then for each a pair that never occurs, if possible with the same first token
    and the second token of another of them."""
    rng = np.random.default_rng([seed, 2])
    ranked = counts.scan("unigram_counts").filter(pl.col("rank") <= COMMON_TOKENS).sort("rank")
    common = ranked.collect()["token"].to_list()
    seconds = np.array([b for _, b in bigrams])
    usable = pl.Series(
        [*common, *references["second"], *np.ravel(bigrams)], dtype=pl.Int32
    ).implode()
    seen = (
        counts.scan("bigram_counts")
        .filter(pl.col("a").is_in(usable), pl.col("b").is_in(usable))
        .collect()
    )
    taken = {*seen.select("a", "b").rows(), *bigrams}

    def candidates(a: int, b: int) -> Iterator[tuple[int, int]]:
        yield from ((a, int(other)) for other in rng.permutation(seconds))
        yield from product([a], [*references["second"], *common])
        yield from product(common, [b])
        yield from product(common, common)

    rows: list[tuple] = [(a, b, None) for a, b in bigrams]
    for a, b in bigrams:
        if partner := next((pair for pair in candidates(a, b) if pair not in taken), None):
            taken.add(partner)
            rows.append((*partner, f"pair:{a},{b}"))
    if lacking := 2 * len(bigrams) - len(rows):
        log.warning("So few pairs never occur that %d bigrams have none beside them.", lacking)
    spell = detokenizer(corpus.read("tokens"))
    pairs = pl.DataFrame(rows, {"a": pl.Int32, "b": pl.Int32, "beside": pl.String}, orient="row")
    return pairs.join(seen, ["a", "b"], "left", maintain_order="left").with_columns(
        pl.col("count").fill_null(0),
        feature=pl.format("pair:{},{}", "a", "b"),
        text=pl.Series([spell(row[:2]) for row in rows]),
    )
