"""Coverage and reconstruction of SAEs and their baselines: a run for each, on one sample."""

import logging
from dataclasses import dataclass
from functools import partial
from statistics import median

from analysis.accessibility.probe import probes_for
from analysis.accessibility.sample import natural_sample
from analysis.dictionary.options import BASELINES, ScoreOptions, SiteOptions, TrainOptions
from analysis.dictionary.stored import Stored, all_saes, find_sae, in_run
from analysis.dictionary.train import train
from analysis.selection import Selection, find_subject, part, select_features
from ingest.capture import Subject, capture
from ingest.checkpoint import Site
from ingest.games.legal import legal
from ingest.games.options import LegalOptions
from ingest.games.othello import MOVES
from ingest.options import ModelOptions
from ingest.splits import require_splits
from store.database import select
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")

DEFAULT_TOP, DEFAULT_TOKENS, DEFAULT_GAMES = 600, 400_000, 1000

COVERAGE = Kind("coverage", latest_by=("site", "feature_set"), overlapping=False)


@dataclass(frozen=True)
class Entrant:
    """Something with latents."""

    name: str
    kind: str
    """sae, or one of the baselines."""
    capture: Run
    site: str
    """Where it reads."""
    weights: Stored | Run | None = None


def score(store: Folder, options: ScoreOptions) -> list[Run]:
    shared = part(options, ModelOptions)
    corpus, subject = find_subject(store, options)
    game = corpus.spec.get("game")
    require_splits(corpus, "train", "validation", "test")
    saes = _stored_saes(store, subject, options)
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    games = DEFAULT_GAMES * (corpus.facts["tokens"] // corpus.facts["sequences"])
    tokens = options.tokens or (games if game else DEFAULT_TOKENS)
    sample = natural_sample(store, selection, tokens, options.seed)
    if saes and not options.sae:
        log.info("Scoring the stored SAEs: %s", ", ".join(sae.name for sae in saes))
    saes = saes or in_run(train(store, TrainOptions(**part(options, SiteOptions))))
    site = subject.checkpoint.site(saes[0].run.spec["site"])
    checks = {"legal": _check_play(store, corpus, options)} if game else {}

    wanted = [name for name in BASELINES if name in options.baselines]
    block = max(0, site.depth - (site == subject.checkpoint.site(site.depth)))
    neurons = subject.checkpoint.site(f"blocks.{block}.mlp.hook_post")
    sites = [site, neurons] if "neurons" in wanted else [site]
    captured = capture(store, corpus, sample, subject, sites, "float16")
    entrants = [Entrant(sae.name, "sae", captured, site.name, sae) for sae in saes]
    for name in wanted:
        read, where = captured, neurons if name == "neurons" else site
        weights: Stored | Run | None = None
        if name == "random-weights":
            untrained = Subject(subject.checkpoint, subject.options, options.seed)
            read = capture(store, corpus, sample, untrained, [site], "float16")
            recipe = _baseline_recipe(saes if options.sae else [], site, shared)
            weights = in_run(train(store, recipe, options.seed))[0]
        elif name == "probes":
            weights = _probes(store, subject, site, selection, options)
        entrants.append(Entrant(name, name, read, where.name, weights))

    settings = {"site": site.name, "depth": site.depth, "feature_set": selection.label}
    settings["trial"] = json_digest([sample.id, subject.spec])

    def judged(entrant: Entrant) -> Run:
        inputs = {"sample": sample, "capture": entrant.capture} | checks
        if weights := entrant.weights:
            inputs["weights"] = weights.run if isinstance(weights, Stored) else weights
        spec = settings | {"dictionary": entrant.name, "kind": entrant.kind}
        build = partial(_judge, sample, entrant, spec, options.device)
        return ensure(store, COVERAGE, spec, inputs, build)

    return [judged(entrant) for entrant in entrants]


def _check_play(store: Folder, corpus: Run, options: ScoreOptions) -> Run:
    """Check the model's moves, and warn of what skews a game's scores."""
    run = legal(store.for_support(), LegalOptions(**part(options, ModelOptions)))
    rate, weak = select(store, "SELECT legal_rate, weak FROM legal_moves", runs=[run]).row(0)
    if weak:
        log.warning("This is a weak model: only %.0f%% of its moves are legal.", 100 * rate)
    if corpus.spec["game"] == "othello" and corpus.facts["longest"] == MOVES:
        log.warning("No model is trained on what follows move 60. --length 59 leaves it out.")
    if options.variant == "reference" and not corpus.spec["reference_labels"]:
        log.warning("The reference also labels boards its own way; see --reference-labels.")
    return run


def _judge(sample: Run, entrant: Entrant, spec: dict, device: str | None, work: Work) -> None:
    from analysis.dictionary.judging import judge

    work.once("judge", partial(judge, sample, entrant, spec, device))


def _stored_saes(store: Folder, subject: Subject, options: ScoreOptions) -> list[Stored]:
    """The SAEs named; or all at the site, or at the only site that has any."""
    checkpoint = subject.checkpoint
    site = None if options.where is None else checkpoint.site(options.where).name

    def fits(sae: Stored) -> bool:
        return sae.run.model == checkpoint.name and site in (None, sae.run.spec["site"])

    saes = [find_sae(store, name) for name in dict.fromkeys(options.sae)]
    for sae in (sae for sae in saes if not fits(sae)):
        raise UserError(
            f"{sae.name} reads {sae.run.spec['site']} of {sae.run.model}. "
            "Name that model, and leave out --depth and --site."
        )
    saes = saes or [sae for sae in all_saes(store) if fits(sae)]
    for sae in (sae for sae in saes if sae.run.spec["bos"] != options.bos):
        raise UserError(
            f"{sae.name} was stored {'with' + 'out' * options.bos} --bos. "
            "Score it the same way, or choose others with --sae."
        )
    if len(sites := sorted({sae.run.spec["site"] for sae in saes})) > 1:
        raise UserError(f"The SAEs read several sites. Choose --site {' or '.join(sites)}.")
    return saes


def _baseline_recipe(saes: list[Stored], site: Site, shared: dict) -> TrainOptions:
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
    store: Folder, subject: Subject, site: Site, selection: Selection, options: ScoreOptions
) -> Run:
    """A board property is common, so it needs no mining, and has rows to spare."""
    find = partial(probes_for, store, subject, site, selection, options.probes, seed=options.seed)
    if selection.boards:
        return find(positives=4000, pool_tokens=0, test_tokens=60_000)
    return find(negatives="mined")
