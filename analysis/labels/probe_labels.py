"""Probe a label at every site: one run for each site and each number of units."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.dictionary.stored import find_sae_for
from analysis.directions.stored_probes import LABEL_PREFIX
from analysis.experiment.controls import chosen_controls
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.labels.latents import PooledLatents, pooled_latents
from analysis.methods.geometry import median_norm
from analysis.samples.labelled.dataset import Dataset, read_dataset, with_default_groups
from analysis.samples.labelled.options import CONTROLS, LabelOptions
from analysis.signals.signal import Units
from ingest.activations.capture import stored_activations
from ingest.activations.pooling import OUTLIER, Pooled, pooled
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus, find_corpus_and_model, find_model
from ingest.text.retokenizing import corpus_for, for_each_model
from ingest.text.vocabulary import detokenizer
from store.errors import UserError, unknown
from store.files import json_digest
from store.folder import Folder
from store.kinds import Correction, Kind
from store.progress import Progress
from store.run import Run
from store.vectors import vector_column
from store.work import Shard, Work, ensure

if TYPE_CHECKING:
    import torch

    from analysis.labels.cross_validation import Metrics, Predictions
    from analysis.methods.probes import Probe, ProbeMethod

BEFORE, AFTER = 12, 4
"""Tokens around a labelled position in its passage."""

LABELS = Kind(
    "labels",
    (
        Correction(
            "the penalty was too strong where all of a class's documents fell in one inner fold",
            lambda spec: spec["task"] == "classes" and spec["method"] == "linear",
        ),
        Correction(
            "rank scores were too low and intervals too narrow, and copies could cross folds"
        ),
        Correction("near copies and templates could cross folds, and outliers swamped means"),
    ),
    options=LabelOptions,
    saved_if_set=("drop_outliers", "train_values", "test_values", "decimal", "at"),
    unsaved=("depths", "sites", "sae", "sparse", "drop_rare", "merge_spellings"),
    latest_by=("label", "site", "pool", "method", "k", "test_on"),
    row_keys=("seeds", "controls"),
)


@dataclass(frozen=True)
class _Study:
    """What the runs of one command share."""

    options: LabelOptions
    dataset: Dataset
    model_facts: dict[str, Any]
    vectors: dict[str, list[Pooled]]
    """By control, none or random-weights: one for each of the data set's sources."""
    model_free: dict[tuple[str, int], "Metrics"] = field(default_factory=dict)
    """The scores of the controls that need no site, by control and seed, once they are known."""

    latents: list[PooledLatents] = field(default_factory=list)
    """For each source, if this study is of an SAE's latents."""

    def x(self, control: str, site: Site) -> Any:
        if self.latents:
            from scipy.sparse import vstack

            return vstack([part.matrix() for part in self.latents], format="csr")
        return np.concatenate([part.at(site.name) for part in self.vectors[control]])

    @property
    def device(self) -> "torch.device":
        from ingest.model.device import find_device

        return find_device(self.options.device)

    def usable(self, x: np.ndarray) -> np.ndarray | None:
        """[row]: those that may be fitted on, if not all."""
        if not self.options.drop_outliers or self.latents:
            return None
        norms, y = np.linalg.norm(x, axis=1), self.dataset.y
        usual = norms <= OUTLIER * (np.median(norms[self.dataset.trainable]) or np.inf)
        if self.dataset.target.classes:  # a class that is mostly outliers is told by being so
            usual |= (np.bincount(y, usual) < np.bincount(y) / 2)[y]
        return usual

    @cached_property
    def passages(self) -> pl.Series:
        from analysis.labels.cross_validation import tokens_of

        source = self.dataset.sources[0]
        spell, tokens = detokenizer(source.corpus.read("tokens")), tokens_of(self.dataset)
        if source.of_documents:
            return pl.Series([spell(own.tolist()) for own in tokens])
        return pl.Series(
            f"{spell(own[max(0, at - BEFORE) : at])}[{spell(own[at : at + 1])}]"
            f"{spell(own[at + 1 : at + 1 + AFTER])}"
            for own, at in zip(tokens, self.dataset.rows["position"], strict=True)
        )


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
            options, sae=None, sites=(sae.run.spec["site"],), sparse=options.sparse or (1, 16)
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
    controls = chosen_controls(options.controls, CONTROLS)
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
                dataset.of_source(n),
                config,
                names,
                options.pool,
                bool(options.drop_outliers),
            )
            for n, source in enumerate(dataset.sources)
        ]
        for control, config in configs.items()
    }
    study = _Study(options, dataset, model_config.checkpoint.facts, vectors)
    sizes: list[int | None] = [*sorted(set(options.sparse))] or [None]
    jobs = [(study, site, k) for site in sites for k in sizes]
    if sae:
        (site,), how = sites, (options.pool, bool(options.drop_outliers))
        latents = [
            pooled_latents(
                store, source, dataset.of_source(n), model_config, Units(site, sae), *how
            )
            for n, source in enumerate(dataset.sources)
        ]
        trained_only = tuple(name for name in controls if name != "random-weights")
        of_latents = replace(
            study, options=replace(options, controls=trained_only), latents=latents
        )
        width = stored_activations(vectors["none"][0].run, site.name).width
        jobs = [(study, site, None), *(job for job in jobs if (job[2] or 0) <= width)]
        jobs += [(of_latents, site, k) for k in sizes]
    runs = [_run(store, *job) for job in Progress(jobs, "probe-labels", unit="probe")]
    return summary(store, *runs)


def _corpora_and_model(store: Folder, options: LabelOptions) -> tuple[list[Run], ModelConfig]:
    corpus, model_config = find_corpus_and_model(store, options)
    if not options.test_on:
        return [corpus], model_config
    test = find_corpus(store, options.test_on)
    find_model(store, test, model_config.checkpoint.name)
    return [corpus, test], model_config


def _sites(model_config: ModelConfig, options: LabelOptions) -> list[Site]:
    checkpoint = model_config.checkpoint
    depths = [int(depth) for depth in options.depths if depth != "all"]
    if "all" in options.depths or not (options.depths or options.sites):
        depths += range(checkpoint.n_layers + 1)
    sites = sorted(checkpoint.sites(depths, options.sites), key=lambda s: (s.depth, s.name))
    model_config.check([checkpoint.site(name) for name in options.sites if name != "mlp"])
    if any(s.is_residual for s in sites) and max(options.sparse, default=0) > checkpoint.d_model:
        raise UserError(f"The residual stream has {checkpoint.d_model} units. Lower --sparse.")
    return sites


def _run(store: Folder, study: _Study, site: Site, k: int | None) -> Run:
    options, dataset = study.options, study.dataset
    rows = dataset.rows.select("source", "sequence", "position", "value", "group", "side")
    spec = LABELS.spec(
        options,
        site=site.name,
        depth=site.depth,
        k=k,
        task="classes" if dataset.target.classes else "number",
        classes=dataset.target.classes,
        rows=json_digest(rows.write_csv()),
    )
    # The corpus that is trained on comes first, which makes it the run's own.
    inputs = {
        f"{control} {n}": part.run
        for control, own in study.vectors.items()
        for n, part in enumerate(own)
    }
    if study.latents:
        name = study.latents[0].run.spec["sae"]
        spec |= {"site": f"latents:{name}", "dictionary": name}
        inputs = {f"none {n}": part.run for n, part in enumerate(study.latents)}
    inputs |= {f"documents {n}": source.documents for n, source in enumerate(dataset.sources)}

    def build(work: Work) -> None:
        width = stored_activations(study.vectors["none"][0].run, site.name).width
        if k and k > width and not study.latents:
            raise UserError(f"{site.name} has {width} units. Lower --sparse.")
        work.map("scores", partial(_score, study, site, k), options.seeds)
        work.facts |= {"features": []} | study.model_facts
        if not study.latents:  # a probe of latents has no direction in the model
            work.facts |= work.map("direction", partial(_direction, study, site), [k])[0]

    return ensure(store, LABELS, spec, inputs, build)


def _method(options: LabelOptions, k: int | None) -> "ProbeMethod":
    from analysis.methods.probe_methods.sparse import sparse
    from analysis.methods.probes import probe_methods

    method = probe_methods()[options.method]
    return sparse(method, k) if k else method


def _score(study: _Study, site: Site, k: int | None, shard: Shard, seed: int) -> None:
    from analysis.labels import cross_validation as cv

    dataset, controls, method = study.dataset, study.options.controls, _method(study.options, k)

    def predict(control: str, labels: list[np.ndarray]) -> list["Predictions"]:
        x = study.x(control, site)
        scorer = cv.probe_scorer(dataset, seed, x, method, study.usable(x), study.device)
        return cv.cross_validate(dataset, seed, labels, scorer)

    labels = {"none": dataset.y}
    if "shuffled" in controls:
        labels["shuffled"] = cv.shuffled_labels(dataset, seed)
    predictions = dict(zip(labels, predict("none", list(labels.values())), strict=True))
    scores = {control: made.metrics(dataset.target) for control, made in predictions.items()}
    rows = _prediction_rows(study, predictions["none"])
    shard.table("label_predictions", rows.with_columns(seed=seed))
    sampling = predictions["none"].sampling
    del predictions  # with many classes, their scores are large
    if "random-weights" in controls:
        scores["random-weights"] = predict("random-weights", [dataset.y])[0].metrics(dataset.target)
    for control, measure in (("baseline", cv.baseline_metrics), ("tokens", cv.token_metrics)):
        if control in controls:
            if (control, seed) not in study.model_free:
                study.model_free[control, seed] = measure(dataset, seed)
            scores[control] = study.model_free[control, seed]
    shard.table("label_scores", cv.score_rows(scores, sampling).with_columns(seed=seed))
    if k:
        probe = _fit_to_all(study, study.x("none", site), k, seed)
        weights = probe.w[probe.units].reshape(k, -1)
        classes = dataset.target.classes if probe.w.ndim == 2 else [None]
        units = {"unit": np.repeat(probe.units, len(classes)), "class": list(classes) * k}  # type: ignore[arg-type]
        shard.table(
            "label_units", pl.DataFrame(units).with_columns(weight=weights.ravel(), seed=seed)
        )


def _prediction_rows(study: _Study, predictions: "Predictions") -> pl.DataFrame:
    rows, target, scores = (
        study.dataset.rows[predictions.rows],
        study.dataset.target,
        predictions.scores,
    )
    return rows.select(
        "document",
        "sequence",
        "position",
        fold=pl.Series(predictions.folds, dtype=pl.Int32),
        truth="value",
        predicted=target.decode(predictions.predicted(target)),
        score=scores.max(axis=1) if scores.ndim == 2 else scores,
        passage=study.passages.gather(predictions.rows),
    ).sort("sequence", "position")


def _fit_to_all(study: _Study, x: np.ndarray, k: int | None, seed: int) -> "Probe":
    fitted, usable = study.dataset.trainable, study.usable(x)
    chosen = np.flatnonzero(fitted if usable is None else fitted & usable)
    rows = study.dataset.training_set(seed, x, chosen, study.device)
    return _method(study.options, k).fit(rows)


def _direction(study: _Study, site: Site, shard: Shard, k: int | None) -> dict[str, Any]:
    """Store the probe of all rows but separate test ones. Returns facts for its users."""
    x, name = study.x("none", site), f"{LABEL_PREFIX}{study.options.label}"
    probe = _fit_to_all(study, x, k, 0)
    features = (
        [f"{name}={own}" for own in study.dataset.target.classes] if probe.w.ndim == 2 else [name]
    )
    columns = {
        "feature": features,
        "kind": [_method(study.options, k).name] * len(features),
        "bias": np.array(probe.b, dtype=float, ndmin=1),
        "vector": vector_column(np.ascontiguousarray(np.atleast_2d(probe.w.T))),
    }
    shard.vectors("directions", pa.table(columns))
    return {"features": features, "median_norm": median_norm(x[study.dataset.trainable])}


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    """The depth alone names a site of the residual stream."""
    return rows.drop("site") if rows["site"].str.contains("hook_resid_p").all() else rows


PROBE_LABELS_EXPERIMENT = Experiment(
    "probe-labels",
    """Probe a label of the documents or their words at every depth, beside its controls.

    Scores come from cross-validation by document. The views label_scores and label_predictions
    have every metric and every row. `gain` is the lead over the strongest control. --model takes
    several.

    Example: `residb probe-labels target --controls all`""",
    LabelOptions,
    probe_labels,
    table=_table,
    charts=("label_depth", "label_confusion", "label_fit", "label_sparsity", "label_transfer"),
)
