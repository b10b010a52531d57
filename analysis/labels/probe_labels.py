"""Probe a label at every site: one run for each site and each number of units."""

import logging
from dataclasses import replace

import polars as pl

from analysis.dictionary.stored import find_sae_for
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.labels.latents import pooled_latents
from analysis.labels.site_runs import site_run
from analysis.labels.study import Study
from analysis.samples.labelled.dataset import (
    Dataset,
    read_dataset,
    with_calibration,
    with_default_groups,
)
from analysis.samples.labelled.options import LabelOptions
from analysis.signals.units import Units
from ingest.activations.capture import stored_activations
from ingest.activations.pooling import pooled
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus, find_corpus_and_model, find_model
from ingest.text.retokenizing import corpus_for, for_each_model
from store.errors import UserError, unknown
from store.flags import in_range
from store.folder import Folder
from store.progress import Progress
from store.run import Run

log = logging.getLogger("residb")

FEW_CLASSES, MOST_SCORES_ON_A_CPU = 100, 5_000_000


@for_each_model
def probe_labels(store: Folder, options: LabelOptions) -> pl.DataFrame:
    if not options.test_on:
        return _probe_label(store, options)
    pairs = _transfers(store, options)
    tables = [_probe_label(store, replace(options, corpus=a, test_on=b)) for a, b in pairs]
    if len(tables) == 1:
        return tables[0]
    named = [
        table.select(pl.lit(a).alias("corpus"), pl.lit(b, pl.String).alias("test_corpus"), pl.all())
        for (a, b), table in zip(pairs, tables, strict=True)
    ]
    return pl.concat(named, how="diagonal_relaxed")


def _transfers(store: Folder, options: LabelOptions) -> list[tuple[str | None, str | None]]:
    """Each corpus to fit on, with the one to score, or with None for its own folds."""
    corpora = [run.corpus for run in store.current("ingest") if "original" not in run.spec]
    corpora = [name for name in corpora if name != options.calibrate_on]
    typed = str(options.test_on)
    tests = [typed] if typed in corpora else list(dict.fromkeys(map(str.strip, typed.split(","))))
    tested = [find_corpus(store, name) for name in tests]
    others = [name for name in corpora if name not in tests]
    name = options.corpus or (others[0] if len(others) == 1 else None)
    trained = tested if not (name or others) else [find_corpus(store, name)]
    if trained == tested and len(tested) == 1:
        raise UserError("--test-on names the corpus that is trained on. Name another.")
    fitted, scored = (
        [corpus_for(store, c, options.model).corpus for c in part] for part in (trained, tested)
    )
    return [(a, None if a == b else b) for a in fitted for b in scored]


def _probe_label(store: Folder, options: LabelOptions) -> pl.DataFrame:
    from analysis.methods.probes import FEATURE_METHOD, probe_methods

    if options.method not in (known := probe_methods().keys() - {FEATURE_METHOD}):
        raise unknown("method", options.method, known)
    corpora, model_config = _corpora_and_model(store, options)
    sae = find_sae_for(store, options.sae, model_config) if options.sae else None
    if sae:
        options = replace(
            options, sae=None, sites=(sae.sites.reads.name,), sparse=options.sparse or (1, 16)
        )
        if max(options.sparse) > sae.latents:
            raise UserError(f"{sae.name} has {sae.latents} latents. Lower --sparse.")
    sites = _sites(model_config, replace(options, sparse=()) if sae else options)
    options = with_default_groups(store, corpora[0], options)
    dataset = read_dataset(store, corpora, options)
    if options.pool != "last" and not dataset.sources[0].of_documents:
        raise UserError(
            f"{options.label!r} labels positions, so there is nothing to pool. Leave out --pool."
        )
    _require_feasible(dataset, options)
    if options.calibrate_on:
        ordinary = corpus_for(
            store, find_corpus(store, options.calibrate_on), model_config.checkpoint.name
        )
        find_model(store, ordinary, model_config.checkpoint.name)
        dataset = with_calibration(store, dataset, ordinary, options)
    controls = options.chosen_controls()
    options = replace(options, controls=controls, seeds=tuple(sorted(set(options.seeds))))
    if options.drop_outliers is None:
        is_fragile = options.pool != "last" or options.method != "linear"
        options = replace(options, drop_outliers=is_fragile)

    configs = {"none": model_config}
    if "random-weights" in controls:
        configs["random-weights"] = model_config.untrained()
    names = [site.name for site in sites]
    vectors = {
        control: [
            pooled(
                store,
                source,
                rows,
                config,
                names,
                options.pool,
                bool(options.drop_outliers),
            )
            for source, rows in dataset.read
        ]
        for control, config in configs.items()
    }
    study = Study(options, dataset, model_config.checkpoint.facts, vectors)
    sizes: list[int | None] = [*sorted(set(options.sparse))] or [None]
    jobs = [(study, site, k) for site in sites for k in sizes]
    if sae:
        (site,), how = sites, (options.pool, bool(options.drop_outliers))
        latents = [
            pooled_latents(store, source, rows, model_config, Units.latents(sae), *how)
            for source, rows in dataset.read
        ]
        trained_only = tuple(name for name in controls if name != "random-weights")
        of_latents = replace(
            study, options=replace(options, controls=trained_only), latents=latents
        )
        width = stored_activations(vectors["none"][0].run, site.name).width
        jobs = [(study, site, None), *(job for job in jobs if (job[2] or 0) <= width)]
        jobs += [(of_latents, site, k) for k in sizes]
    store = store.warning_once()
    runs = [site_run(store, *job) for job in Progress(jobs, "probe-labels", unit="probe")]
    table = summary(store, *runs)
    if options.is_monitor:
        _warn_of_few_negatives(runs[0], options.rate)
    return table


def _warn_of_few_negatives(run: Run, rate: float) -> None:
    from analysis.methods.alarms import needed_negatives

    if (count := run.read("label_scores")["negatives"][0]) < needed_negatives(rate):
        log.warning(
            "The threshold rests on %d independent negatives, and a rate of %g needs %d. Add some "
            "with --calibrate-on CORPUS, or raise --fpr.",
            *(count, rate, needed_negatives(rate)),
        )


def _require_feasible(dataset: Dataset, options: LabelOptions) -> None:
    """Each step of a multinomial fit scores every row for every class."""
    from ingest.model.device import find_device

    rows, classes = len(dataset.y), len(dataset.target.classes or ())
    is_slow = classes > FEW_CLASSES and rows * classes > MOST_SCORES_ON_A_CPU
    if is_slow and options.method == "linear" and find_device(options.device).type == "cpu":
        raise UserError(
            f"On a CPU, a probe of {classes:,} classes takes up to "
            f"{MOST_SCORES_ON_A_CPU // classes:,} rows, and there are {rows:,}. Use fewer of "
            "either, --method mean-difference, or a GPU."
        )


def _corpora_and_model(store: Folder, options: LabelOptions) -> tuple[list[Run], ModelConfig]:
    names = {run.corpus for run in store.current("ingest") if "original" not in run.spec}
    if not options.corpus and len(others := names - {options.calibrate_on}) == 1:
        options = replace(options, corpus=others.pop())
    corpus, model_config = find_corpus_and_model(store, options)
    if not options.test_on:
        return [corpus], model_config
    test = find_corpus(store, options.test_on)
    find_model(store, test, model_config.checkpoint.name)
    return [corpus, test], model_config


def _sites(model_config: ModelConfig, options: LabelOptions) -> list[Site]:
    checkpoint = model_config.checkpoint
    listed = [str(depth) for depth in options.depths if depth != "all"]
    depths = [depth for text in listed for depth in in_range(text) or [int(text)]]
    if "all" in options.depths or not (options.depths or options.sites):
        depths += range(checkpoint.n_layers + 1)
    sites = sorted(checkpoint.sites(depths, options.sites), key=lambda s: (s.depth, s.name))
    model_config.check(checkpoint.sites((), [name for name in options.sites if name != "mlp"]))
    if any(s.is_residual for s in sites) and max(options.sparse, default=0) > checkpoint.d_model:
        raise UserError(f"The residual stream has {checkpoint.d_model} units. Lower --sparse.")
    return sites


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    """The depth alone names a site of the residual stream."""
    return rows.drop("site") if rows["site"].str.contains("hook_resid_p").all() else rows


PROBE_LABELS_EXPERIMENT = Experiment(
    "probe-labels",
    """Probe a label of the documents or their words at every depth, beside its controls.

    Scores come from cross-validation by document. The views label_scores and label_predictions
    have every metric and every row. `gain` is the lead over the strongest control. --model takes
    several.

    Example: `residb probe-labels target --controls all`

    Example: `residb probe-labels target --pool attention --depths 3 --calibrate-on pile`""",
    LabelOptions,
    probe_labels,
    table=_table,
    charts=(
        *("label_depth", "label_confusion", "label_fit", "label_sparsity", "label_transfer"),
        *("alarm_rates", "alarm_transfer", "score_by_length"),
    ),
)
