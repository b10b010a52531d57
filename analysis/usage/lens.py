"""Clamp a feature's direction on, and track its next token with a tuned lens (thesis 4.4)."""

from dataclasses import replace
from functools import partial

import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.methods.neighbours import unit
from analysis.samples.options import WINDOW
from analysis.usage.direction_windows import prepare_any
from analysis.usage.lens_training import lens_depths, load_lens, stored_lens
from analysis.usage.options import LensOptions
from analysis.usage.preparation import InterventionSetup, list_features
from ingest.activations.passages import passages_of
from ingest.model.corrections import LOG_PROBABILITIES, ROUNDING
from ingest.model.sites import Site
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

LENS = Kind(
    "lens",
    (LOG_PROBABILITIES, ROUNDING),
    options=LensOptions,
    unsaved=("probes", "advantage", "lens", "lens_tokens", "lens_steps"),
    saved_if_set=("later",),
    once_borrowed=("probes", "advantage"),
    latest_by=("site", "negatives", "targets", "level"),
)


def lens(store: Folder, options: LensOptions) -> Run:
    setup = prepare_any(store, options, roles=("2-negative", "positive"))
    options = replace(options, depth=setup.site.depth)
    tuned = stored_lens(store, setup.corpus, setup.model_config, options)
    spec = LENS.spec(options, **setup.spec)

    def build(work: Work) -> None:
        work.map("trajectories", partial(_follow, setup, tuned, options), setup.usable)
        list_features(work, "lens", setup.targets, spec)

    windows, layers = len(setup.usable) * options.windows, setup.model_config.checkpoint.n_layers
    cost = setup.model_config.cost(2 * windows * WINDOW, layers, 3 * windows * (layers + 1))
    inputs = setup.inputs | {"lens": tuned}
    return ensure(store, LENS, spec, inputs, build, cost=cost)


def _follow(
    setup: InterventionSetup, tuned: Run, options: LensOptions, shard: Shard, feature: dict
) -> None:
    import torch

    from ingest.model.engine.edits import Edit, set_component
    from ingest.model.engine.readouts import Reading, Readout

    model = setup.model_config.load()
    read, direction = load_lens(tuned, model), unit(setup.direction(feature))
    components = setup.training_positives(feature) @ direction
    level = float(components.max() if options.level == "max" else components.mean())
    edit = set_component(setup.site, torch.tensor(direction), level)

    def of_target(site: Site) -> Readout:
        """[row]: its log-probability by the lens, or at the last depth by the model."""

        def reduce(reading: Reading) -> torch.Tensor:
            x = reading.at(site)
            logits = model.unembedding(x) if site == model.final else read(x, site.depth)
            return logits.log_softmax(-1)[..., feature["target"]]

        return Readout([site], reduce)

    layers = model.checkpoint.n_layers
    sites = [model.checkpoint.site(depth) for depth in [*lens_depths(options, layers), layers]]
    groups: dict[str, dict[str, list[Edit]]] = {
        "positive": {"positive": []},
        "2-negative": {"2-negative": [], "intervened": [edit]},
    }
    results = []
    for role, conditions in groups.items():
        rows = setup.test_windows(feature, role, options.windows)
        passages, places = passages_of(setup.corpus, rows), rows.select("sequence", "position")
        by_site = model.collect(passages, [*conditions.values()], [*map(of_target, sites)])
        results += [
            places.with_columns(
                logprob=x[number].numpy(), condition=pl.lit(name), read_depth=site.depth
            )
            for number, name in enumerate(conditions)
            for site, x in zip(sites, by_site, strict=True)
        ]
    shard.table("trajectories", pl.concat(results).with_columns(feature=pl.lit(feature["feature"])))


LENS_EXPERIMENT = Experiment(
    "usage lens",
    """Switch a feature on where it is absent. Do early predictions become those of positives?

    A tuned lens reads a next-token prediction from every depth. The feature's component is
    set in 2-negatives, and the effect ratio is the share of their gap to the positives that
    this closes.

    Example: `residb usage lens --top 49 --depth 2`""",
    LensOptions,
    lens,
    charts=("lens_quality", "lens_trajectories", "lens_ratio"),
    small={"top": 30, "windows": 40, "lens_tokens": 30000, "lens_steps": 40},
)
