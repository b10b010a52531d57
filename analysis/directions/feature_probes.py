"""Probing from end to end: sample, capture, then one run of probes for each site and control."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from analysis.directions.options import CONTROLS, ProbeOptions
from analysis.experiment.controls import chosen_controls
from analysis.samples.options import SampleOptions
from analysis.samples.sample import Swaps, sample
from ingest.activations.capture import capture
from ingest.activations.embeddings import embed
from ingest.features.selection import Selection, select_features
from ingest.model.config import ModelConfig
from ingest.model.corrections import FIRST_RESIDUALS
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from store.cost import Cost, Timing
from store.errors import UserError
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import Work, ensure

if TYPE_CHECKING:
    from analysis.samples.sources import Source

log = logging.getLogger("residb")

DEFAULT_TOP = 100
FIT_FLOPS = 3e6
"""As much matrix work as a fit takes time, for each coordinate. Fits are bound by memory."""

PROBE = Kind(
    "probe",
    (Correction("F1 intervals were too narrow with few documents"), FIRST_RESIDUALS),
    options=ProbeOptions,
    unsaved=(
        SampleOptions,
        "depths",
        "sites",
        "controls",
        "neighbours",
        "theta",
        "storage",
        "mine",
    ),
    latest_by=("site", "context", "negatives", "control"),
    # Negatives are mined from the rows of all the sample's features.
    depends_on_all_rows=lambda spec: ["sample"] if spec["negatives"] == "mined" else [],
)


@dataclass(frozen=True)
class _Study:
    store: Folder
    options: ProbeOptions
    corpus: Run
    model_config: ModelConfig
    sample: Run
    capture: Run


def probe(store: Folder, options: ProbeOptions) -> list[Run]:
    """Fit and score probes. Returns a run for each site, then one for each control."""
    corpus, model_config = find_corpus_and_model(store, options)
    checkpoint = model_config.checkpoint
    depths = options.depths or (() if options.sites else (1, min(2, checkpoint.n_layers)))
    sites = sorted(checkpoint.sites(depths, options.sites), key=lambda s: (s.depth, s.name))
    model_config.check(sites)
    require_splits(corpus, "train", "test")
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    swaps = None
    if options.negatives == "half-adversarial":
        swaps = Swaps(embed(store, corpus, model_config), options.neighbours, options.theta)
    rows = sample(store, selection, options, options.resolved_context, swaps)
    captured = capture(store, corpus, rows, model_config, sites, options.storage)

    if skipped := rows.read("features")["reason"].count():
        log.warning("Features with too few rows: %d. The view skipped_features says why.", skipped)
    study = _Study(store, options, corpus, model_config, rows, captured)
    runs = [_probes(study, site, "none", options.negatives) for site in sites]
    if options.negatives == "mined":
        fits = pl.concat(run.read("fits") for run in runs)
        if unchanged := fits.filter(mined=0)["feature"].n_unique():
            log.warning(
                "Features for which mining found no new negative, and whose mined probe is "
                "therefore the matched one: %d. Raise --pool-tokens or --mine.",
                unchanged,
            )
    controlled = next((site for site in sites if site != checkpoint.site(0)), sites[0])
    controls = chosen_controls(options.controls, CONTROLS)
    return runs + [_probes(study, controlled, control, options.negatives) for control in controls]


def probes_for(
    store: Folder,
    model_config: ModelConfig,
    site: Site,
    selection: Selection,
    named: str | None,
    **settings: Any,
) -> Run:
    """The probes that another command reads: the run `named`, or else those of these settings.

    No other stored run stands in, since its seed, sizes or features would change the numbers.
    """
    corpus = selection.inputs["corpus"]

    def fits(run: Run) -> bool:
        if run.kind != PROBE.name or (run.spec["site"], run.spec["control"]) != (site.name, "none"):
            return False
        rows, captured = (store.get(run.inputs[role]) for role in ("sample", "capture"))
        return (
            rows.inputs["corpus"] == corpus.id
            and model_config.spec.items() <= captured.spec.items()
            and set(selection.names) <= set(rows.spec["features"])
        )

    if named:
        if not fits(run := store.get(named)):
            raise UserError(
                f"Run {named} has no probes of all these features at {site.name}, for this corpus, "
                "model, --dtype and --bos. Name another, or leave out --probes."
            )
        return run
    new: dict[str, Any] = vars(model_config.options) | settings
    wanted = ProbeOptions(**new, feature=selection.names, sites=(site.name,))
    run = probe(store.for_support(), wanted)[0]
    for other in [r for r in store.current(PROBE.name) if fits(r) and not r.supporting][-1:]:
        if other.id != run.id:
            log.info("This uses probes of its own. --probes %s would use yours.", other.id)
    return run


def _probes(study: _Study, site: Site, control: str, negatives: str) -> Run:
    options = study.options
    settings = {
        "site": site.name,
        "depth": site.depth,
        "context": options.resolved_context,
        "negatives": negatives,
        "control": control,
    }
    spec = PROBE.spec(options, **settings)
    inputs = {"sample": study.sample, "capture": study.capture}
    if control == "random-weights":
        untrained = study.model_config.untrained(options.seed)
        inputs["control"] = capture(
            study.store, study.corpus, study.sample, untrained, [site], options.storage
        )
    if negatives == "mined":
        spec["mine"] = options.mine
        inputs["matched"] = _probes(study, site, control, "matched")

    def build(work: Work) -> None:
        from analysis.directions.fitting import Recipe, fit_and_score

        source = _source(study, site, control, inputs)
        device, shuffled = options.device, control == "shuffled"
        matched = inputs.get("matched")
        recipe = Recipe(study.sample, source, device, options.seed, shuffled, options.mine, matched)
        fit_and_score(work, recipe)
        row = pl.DataFrame([settings | {"sample": study.sample.id, "width": source.width}])
        work.once("settings", lambda shard: shard.table("probe_settings", row))

    features, width = len(study.sample.spec["features"]), study.model_config.checkpoint.d_model
    rows = study.sample.facts["rows"]
    if negatives != "mined":
        rows -= study.sample.facts["training_rows"]

    def timing() -> Timing:
        from ingest.model.speed import timing_on

        return timing_on(options.device, (4 * rows + FIT_FLOPS) * features * width)

    cost = Cost(rows, 4 * features * width, timing=timing)
    return ensure(study.store, PROBE, spec, inputs, build, cost=cost)


def _source(study: _Study, site: Site, control: str, inputs: dict[str, Run]) -> "Source":
    from analysis.samples.sources import Captured, Lookup, Source, additive_code

    real = Captured(study.capture, site.name)
    source: Source
    if control == "random-weights":
        source = Captured(inputs["control"], site.name)
    elif control == "additive":
        tokens = len(study.corpus.read("tokens"))
        source = additive_code(study.sample, tokens, real.width, study.options.seed)
    elif control == "depth-0":
        parts = study.model_config.load().first_residuals(study.corpus.facts["longest"])
        tables = zip(("b", "offset"), parts, strict=True)
        source = Lookup(study.sample, {key: table for key, table in tables if table is not None})
    else:
        return real
    # The L2 penalty depends on the scale of the vectors, so a control gets the real site's.
    rows = study.sample.facts["training_rows"]
    source.scale = real.spread(rows) / source.spread(rows)
    return source
