"""Each bigram's own code at each depth, beside unattested pairs and random weights."""

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.directions.pair_codes.codes import pair_pass, read_codes
from analysis.directions.pair_codes.design import design
from analysis.directions.pair_codes.options import CodeOptions, PairOptions
from analysis.methods.geometry import dimensionality, effective_rank, random_directions
from analysis.samples.advantage import advantage_for
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus_and_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.options import inherited
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work, ensure

RELIABLE = 0.8
LARGER_THAN = 0.95
"""A distinct code is reliable, and longer than this share of the unattested pairs' codes."""

PAIRS = Kind("pairs", latest_by=("site", "control"), overlapping=False)


def pairs(store: Folder, options: PairOptions) -> list[Run]:
    """A run for each depth and control."""
    corpus, model_config = find_corpus_and_model(store, options)
    checkpoint = model_config.checkpoint
    sites = checkpoint.sites(sorted(options.depths), ())
    if options.context_tokens > (room := checkpoint.context - 2 - model_config.bos):
        raise UserError(f"{checkpoint.name} leaves room for --context-tokens {room} at most.")
    chosen = design(store, corpus, options)
    configs = {"none": model_config}
    if set(options.controls) - {"none"}:
        configs["random-weights"] = model_config.untrained()
    depths, counts = [site.depth for site in sites], store.get(chosen.inputs["counts"])
    bigrams = chosen.read("chosen_pairs").filter(pl.col("beside").is_null()).select("a", "b")
    runs, advantage = [], None
    for control, config in configs.items():
        coded = pair_pass(store, chosen, config, depths)
        advantage = advantage or advantage_for(store, corpus, counts, model_config, bigrams)
        inputs = {"pass": coded, "design": chosen, "advantage": advantage}
        runs += [_at_site(store, inputs, site, control) for site in sites]
    return runs


def codes_for(store: Folder, options: CodeOptions, depth: int, named: str | None = None) -> Run:
    """The codes that another command reads: the run `named`, or else those of these options."""
    if named is None:
        at_one_depth = PairOptions(**inherited(options, CodeOptions), depths=(depth,), controls=())
        return pairs(store.for_support(), at_one_depth)[0]
    run, (corpus, model_config) = store.get(named), find_corpus_and_model(store, options)
    if (run.kind, run.corpus, run.spec.get("depth")) != (
        PAIRS.name,
        corpus.corpus,
        depth,
    ) or not model_config.spec.items() <= store.get(run.inputs["pass"]).spec.items():
        raise UserError(
            f"Run {named} has no pair codes at depth {depth}, for this corpus, model, --dtype and "
            "--bos. Name another, or leave out --pairs."
        )
    return run


def _at_site(store: Folder, inputs: dict[str, Run], site: Site, control: str) -> Run:
    def build(work: Work) -> None:
        facts = inputs["pass"].facts["depths"][str(site.depth)]
        codes, reliability = read_codes(inputs["pass"], site.depth)
        rows = (
            inputs["design"]
            .read("chosen_pairs")
            .with_columns(reliability, norm=np.linalg.norm(codes, axis=1))
        )
        usual = (
            pl.col("norm").filter(pl.col("beside").is_not_null()).quantile(LARGER_THAN, "linear")
        )
        distinct = (pl.col("reliability") >= RELIABLE) & (pl.col("norm") > usual)
        rows = rows.with_columns(is_distinct=distinct.fill_null(False))
        asked = rows["beside"].is_null()

        def write(shard: Shard) -> None:
            shard.table("pair_codes", rows)
            shard.table("pair_variance", pl.DataFrame([facts["shares"]]))
            shard.table("pair_layouts", _layouts(rows, codes))
            if control == "none":
                listed = rows.filter(asked).select(
                    "feature", "a", "b", kind=pl.lit("pair"), bias=0.0
                )
                vectors = vector_column(codes[asked.to_numpy()])
                shard.vectors(
                    "directions",
                    pa.table(listed.to_dict(as_series=False)).append_column("vector", vectors),
                )

        work.once("codes", write)
        work.facts |= {
            "median_norm": facts["median_norm"],
            "features": rows.filter(asked)["feature"].to_list(),
        }

    spec = {"site": site.name, "depth": site.depth, "control": control}
    return ensure(store, PAIRS, spec, inputs, build)


def _layouts(rows: pl.DataFrame, codes: np.ndarray) -> pl.DataFrame:
    """How sets of codes fill the space, beside as many random directions as there are bigrams."""
    attested, nonzero = rows["count"].to_numpy() > 0, rows["norm"].to_numpy() > 0
    sets = {
        "attested": codes[attested & nonzero],
        "distinct": codes[attested & rows["is_distinct"].to_numpy()],
        "unattested": codes[~attested & nonzero],
        "random directions": random_directions(
            np.random.default_rng(0), attested.sum(), codes.shape[1]
        ),
    }
    found: list[tuple] = []
    for name, w in sets.items():
        if len(w) > 1:
            dimensionalities = dimensionality(w)
            cosine = np.sqrt(max(0, (1 / dimensionalities).mean() - 1) / (len(w) - 1))
            found.append(
                (name, len(w), effective_rank(w), float(cosine), float(np.median(dimensionalities)))
            )
    schema = {"codes": str, "directions": int} | dict.fromkeys(
        ("effective_rank", "rms_cosine", "dimensionality"), float
    )
    return pl.DataFrame(found, schema, orient="row")
