"""Bigram advantage (thesis 3.3.5) and consequent sets (4.2.1)."""

from functools import partial

import polars as pl

from analysis.samples.options import AdvantageOptions
from ingest.features.selection import select_features
from ingest.model.config import ModelConfig
from ingest.model.corrections import LOG_PROBABILITIES, ROUNDING
from ingest.text.corpus import find_corpus_and_model
from store.database import connect
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

DEFAULT_TOP = 1980
BATCH = 256

ADVANTAGE = Kind(
    "advantage",
    (LOG_PROBABILITIES, ROUNDING),
    options=AdvantageOptions,
    latest_by=(),
    row_keys=("bigrams",),
)


def advantage(store: Folder, options: AdvantageOptions) -> Run:
    corpus, model_config = find_corpus_and_model(store, options)
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    counts = selection.inputs["counts"]
    pairs = selection.features.select("a", "b")
    seen = pairs.join(counts.scan("bigram_counts").collect(), on=["a", "b"], how="semi")
    if len(seen) < len(pairs):
        odd = selection.features.join(seen, on=["a", "b"], how="anti")["text"][0]
        raise UserError(f"{odd!r} is no bigram of this corpus, so it has no advantage.")
    return _advantage(store, corpus, counts, model_config, pairs, options)


def advantage_for(
    store: Folder,
    corpus: Run,
    counts: Run,
    model_config: ModelConfig,
    pairs: pl.DataFrame,
    named: str | None = None,
) -> Run:
    """The advantages that another command reads: the run `named`, or else the default ones."""
    if named is None:
        return _advantage(
            store.for_support(), corpus, counts, model_config, pairs, AdvantageOptions()
        )
    run = store.get(named)
    alike = run.kind == ADVANTAGE.name and model_config.spec.items() <= run.spec.items()
    if (
        not alike
        or run.corpus != corpus.corpus
        or set(pairs.rows()) - {*map(tuple, run.spec["bigrams"])}
    ):
        raise UserError(
            f"Run {named} has no advantages of all these bigrams, for this corpus, model, --dtype "
            "and --bos. Name another, or leave out --advantage."
        )
    return run


def _advantage(
    store: Folder,
    corpus: Run,
    counts: Run,
    model_config: ModelConfig,
    pairs: pl.DataFrame,
    options: AdvantageOptions,
) -> Run:
    """The run for bigrams given as columns `a` and `b`."""
    gamma, k = options.gamma, options.k

    def from_counts(shard: Shard) -> None:
        with connect(store, counts) as database:
            database.connection.register("wanted", pairs)
            shard.table("advantages", database.query("empirical_advantage"))

    def build(work: Work) -> None:
        job = partial(_from_model, model_config, len(corpus.read("tokens")), gamma, k)
        work.map("model", job, list(pairs.iter_slices(BATCH)))
        work.once("counts", from_counts)

    spec = ADVANTAGE.spec(options, **model_config.spec, bigrams=pairs.rows(), gamma=float(gamma))
    defines = model_config.checkpoint.defines
    return ensure(store, ADVANTAGE, spec, {"counts": counts}, build, defines)


def _from_model(
    model_config: ModelConfig,
    vocabulary: int,
    gamma: float,
    k: int,
    shard: Shard,
    pairs: pl.DataFrame,
) -> None:
    from ingest.model.engine.passages import Passages
    from ingest.model.engine.readouts import of_log_probs
    from ingest.model.language_model import UNEDITED

    model, tokens = model_config.load(), pairs.to_numpy()
    readouts = [of_log_probs(model, lambda logprobs: logprobs)]
    # In float64, because the divergence is a sum of 50,000 terms of both signs.
    both, second = (
        model.collect(Passages.of(texts), UNEDITED, readouts)[0][0].double()
        for texts in (tokens, tokens[:, 1:])
    )
    ratio = both - second
    divergence = (both.exp() * ratio).sum(dim=1)
    shard.table(
        "advantages", pairs.with_columns(method=pl.lit("model"), unweighted=divergence.numpy())
    )

    logprobs, likeliest = both[:, :vocabulary].topk(min(k, vocabulary))
    ratios = ratio.gather(1, likeliest)
    line, place = (ratios > gamma).nonzero(as_tuple=True)
    found = {"c": likeliest, "logprob": logprobs, "log_ratio": ratios}
    columns = {name: values[line, place].numpy() for name, values in found.items()}
    shard.table("consequents", pairs[line.numpy()].with_columns(**columns, rank=place.numpy() + 1))
