"""Clamp a feature's direction on, and track its next token with a tuned lens (thesis 4.4)."""

from functools import partial

import polars as pl

from analysis.accessibility.directions import read_directions
from analysis.accessibility.options import WINDOW
from analysis.accessibility.sets import probing_sets
from analysis.experiment.declaration import Experiment
from analysis.methods.neighbours import unit
from analysis.usage.lens_training import lens_depths, load_lens, stored_lens
from analysis.usage.options import LensOptions
from analysis.usage.preparation import InterventionSetup, held_out_windows, list_features, prepare
from ingest.model.corrections import LOG_PROBABILITIES
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

LENS = Kind(
    "lens",
    (LOG_PROBABILITIES,),
    options=LensOptions,
    unsaved=("probes", "advantage", "lens", "lens_tokens", "lens_steps"),
    saved_if_set=("later",),
    once_borrowed=("probes", "advantage"),
    latest_by=("site", "negatives", "targets", "level"),
)


def lens(store: Folder, options: LensOptions) -> Run:
    setup = prepare(store, options, roles=("2-negative", "positive"))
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

    from analysis.accessibility.sources import Captured
    from analysis.usage.passes import sweep_rows
    from ingest.model.interventions import Edit, set_component

    model, site = setup.model_config.load(), setup.site.name
    read = load_lens(tuned, model)
    direction = unit(read_directions(setup.probes, [feature["feature"]])[1][0])
    train = probing_sets(setup.probe_sample, [feature["probe_slot"]])[0]["train"]
    components = Captured(setup.capture, site).take(train.of("positive")) @ direction
    level = float(components.max() if options.level == "max" else components.mean())
    edit = set_component(site, torch.tensor(direction), level)

    layers = model.checkpoint.n_layers
    sites = [model.checkpoint.site(depth) for depth in [*lens_depths(options, layers), layers]]
    groups: dict[str, dict[str, list[Edit]]] = {
        "positive": {"positive": []},
        "2-negative": {"2-negative": [], "intervened": [edit]},
    }
    results = []
    for role, conditions in groups.items():
        rows = held_out_windows(setup.windows, feature["slot"], role, options.windows)
        swept = sweep_rows(
            model, setup.corpus, rows, [*conditions.values()], [s.name for s in sites]
        )
        for condition, found in zip(conditions, swept, strict=True):
            for at in sites:
                hidden = found[at.name]
                final = at.name == model.final_site
                logprobs = (
                    model.log_probs(hidden) if final else read(hidden, at.depth).log_softmax(-1)
                )
                own = rows.select(
                    "sequence", "position", logprob=logprobs[:, feature["target"]].cpu().numpy()
                )
                results.append(own.with_columns(condition=pl.lit(condition), read_depth=at.depth))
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
