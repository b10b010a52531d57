"""Coverage and reconstruction of SAEs and their baselines: a run for each, on one sample."""

import logging
from functools import partial
from statistics import median

from analysis.dictionary.options import BASELINES, ScoreOptions, SiteOptions, TrainOptions
from analysis.dictionary.stored import (
    Dictionary,
    StoredSae,
    all_saes,
    find_sae,
    in_run,
    require_same_bos,
)
from analysis.dictionary.train import train
from analysis.directions.feature_probes import probes_for
from analysis.experiment.controls import chosen_controls
from analysis.experiment.declaration import Command, Experiment
from analysis.samples.sample import natural_sample
from ingest.activations.capture import capture
from ingest.features.selection import Selection, select_features
from ingest.games.legal import legal
from ingest.games.options import LegalOptions
from ingest.games.othello import MOVES
from ingest.model.config import ModelConfig
from ingest.model.options import ModelOptions
from ingest.model.sites import Part, Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Correction, Kind
from store.options import inherited
from store.queries import select
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

DEFAULT_TOP, DEFAULT_TOKENS, DEFAULT_GAMES = 600, 400_000, 1000

COVERAGE = Kind(
    "coverage",
    (Correction("its `reference` scores left out position 0 and the eleventh setting"),),
    options=ScoreOptions,
    unsaved=(SiteOptions, "sae", "probes", "controls", "tokens", "variant", "seed"),
    once_borrowed=("weights", "legal"),
    latest_by=("site", "feature_set"),
    overlapping=False,
    subjects=lambda spec: {spec["dictionary"]: None},
)


def score(store: Folder, options: ScoreOptions) -> list[Run]:
    shared = inherited(options, ModelOptions)
    corpus, model_config = find_corpus_and_model(store, options)
    game = corpus.spec.get("game")
    require_splits(corpus, "train", "validation", "test")
    saes = _stored_saes(store, model_config, options)
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    games = DEFAULT_GAMES * (corpus.facts["tokens"] // corpus.facts["sequences"])
    tokens = options.tokens or (games if game else DEFAULT_TOKENS)
    sample = natural_sample(store, selection, tokens, options.seed, with_first=bool(game))
    if saes and not options.sae:
        log.info("Scoring the stored SAEs: %s", ", ".join(sae.name for sae in saes))
    depths = () if options.depth is None else (options.depth,)
    saes = saes or in_run(train(store, TrainOptions(**shared, depths=depths, site=options.site)))
    site = saes[0].sites.reads
    checks = {"legal": _check_play(store, corpus, options)} if game else {}

    wanted = chosen_controls(options.controls, BASELINES)
    block = max(0, site.blocks_needed - 1)
    neurons = model_config.checkpoint.site(Site(block, Part.NEURONS).name)
    sites = [site, neurons] if "neurons" in wanted else [site]
    captured = capture(store, corpus, sample, model_config, sites, "float16")
    dictionaries = [Dictionary(sae.name, "sae", captured, site.name, sae) for sae in saes]
    for name in wanted:
        read, where = captured, neurons if name == "neurons" else site
        weights: StoredSae | Run | None = None
        if name == "random-weights":
            untrained = ModelConfig(model_config.checkpoint, model_config.options, options.seed)
            read = capture(store, corpus, sample, untrained, [site], "float16")
            recipe = _baseline_recipe(saes if options.sae else [], site, shared)
            weights = in_run(train(store, recipe, options.seed))[0]
        elif name == "probes":
            weights = _probes(store, model_config, site, selection, options)
        dictionaries.append(Dictionary(name, name, read, where.name, weights))

    settings = {"site": site.name, "depth": site.depth, "feature_set": selection.label}
    # Runs with one value of this key can be compared. Store format 1 fixes the key's name.
    settings["trial"] = json_digest([sample.id, model_config.spec])

    def score_one(dictionary: Dictionary) -> Run:
        inputs = {"sample": sample, "capture": dictionary.capture} | checks
        if weights := dictionary.weights:
            inputs["weights"] = weights.run if isinstance(weights, StoredSae) else weights
        spec = COVERAGE.spec(options, **settings, dictionary=dictionary.name, kind=dictionary.kind)
        build = partial(_count, sample, dictionary, spec, options.device)
        return ensure(store, COVERAGE, spec, inputs, build)

    return [score_one(dictionary) for dictionary in dictionaries]


def _check_play(store: Folder, corpus: Run, options: ScoreOptions) -> Run:
    """Check the model's moves, and warn of what skews a game's scores."""
    run = legal(store.for_support(), LegalOptions(**inherited(options, ModelOptions)))
    rate, weak = select(store, "SELECT legal_rate, weak FROM legal_moves", runs=[run]).row(0)
    if weak:
        log.warning("This is a weak model: only %.0f%% of its moves are legal.", 100 * rate)
    if corpus.spec["game"] == "othello" and corpus.facts["longest"] == MOVES:
        log.warning("No model is trained on what follows move 60. --length 59 leaves it out.")
    if options.variant == "reference" and not corpus.spec["reference_labels"]:
        log.warning("The reference also labels boards its own way; see --reference-labels.")
    return run


def _count(sample: Run, dictionary: Dictionary, spec: dict, device: str | None, work: Work) -> None:
    from analysis.dictionary.latent_counts import count_latents

    work.once("count", partial(count_latents, sample, dictionary, spec, device))


def _stored_saes(
    store: Folder, model_config: ModelConfig, options: ScoreOptions
) -> list[StoredSae]:
    """The SAEs named; or all at the site, or at the only site that has any."""
    checkpoint = model_config.checkpoint
    site = None if options.where is None else checkpoint.site(options.where).name

    def fits(sae: StoredSae) -> bool:
        return sae.run.model == checkpoint.name and site in (None, sae.sites.reads.name)

    saes = [find_sae(store, name) for name in dict.fromkeys(options.sae)]
    if unfit := [sae for sae in saes if not fits(sae)]:
        sae = unfit[0]
        raise UserError(
            f"{sae.name} reads {sae.sites.reads.name} of {sae.run.model}. "
            "Name that model, and leave out --depth and --site."
        )
    saes = saes or [sae for sae in all_saes(store) if fits(sae) and (site or not sae.transcodes)]
    for sae in saes:
        require_same_bos(sae, model_config)
    if len(sites := sorted({sae.sites.reads.name for sae in saes})) > 1:
        raise UserError(f"The SAEs read several sites. Choose --site {' or '.join(sites)}.")
    return saes


def _baseline_recipe(saes: list[StoredSae], site: Site, shared: dict) -> TrainOptions:
    """A top-k SAE as large and as long trained as the largest named one, at their median L0.

    With none named it is the default SAE, so that what else the store holds cannot change it.
    """
    if not saes:
        return TrainOptions(**shared, site=site.name)
    rows = [sae.row for sae in saes]
    tokens = max((row["tokens"] for row in rows if row["tokens"]), default=TrainOptions.tokens)
    return TrainOptions(
        **shared,
        site=site.name,
        latents=max(row["latents"] for row in rows),
        sparsity=(max(1, round(median(row["l0"] for row in rows))),),
        tokens=tokens,
        batch=min(TrainOptions.batch, tokens // 20),
    )


def _probes(
    store: Folder,
    model_config: ModelConfig,
    site: Site,
    selection: Selection,
    options: ScoreOptions,
) -> Run:
    """A board property is common, so it needs no mining, and has rows to spare."""
    find = partial(
        probes_for, store, model_config, site, selection, options.probes, seed=options.seed
    )
    if selection.boards:
        return find(positives=4000, pool_tokens=0, test_tokens=60_000)
    return find(negatives="mined")


SCORE_EXPERIMENT = Experiment(
    "sae score",
    """Measure how well SAEs and their baselines cover and reconstruct a set of features.

    Without a choice of features, it takes a game's board, or the top 600 bigrams.
    Example: `residb sae score --top 600 --depth 2`""",
    ScoreOptions,
    score,
    charts=("coverage", "reconstruction", "board", "coverage_frequency"),
)


SAE_COMMANDS = Command(
    "sae",
    """Train, import and export sparse autoencoders, and score them against known features.

    Example: `residb sae score --top 600 --depth 2`""",
)
