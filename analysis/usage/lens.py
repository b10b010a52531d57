"""Set a feature's component where it is absent, and follow its target by lens (thesis 4.4)."""

from functools import partial

import polars as pl

from analysis.accessibility.options import WINDOW
from analysis.accessibility.sets import probing_sets
from analysis.directions import read_directions
from analysis.methods.neighbours import unit
from analysis.usage.groundwork import Groundwork, held_out_windows, list_features, prepare
from analysis.usage.options import LensOptions
from analysis.usage.stored_lens import load_lens, stored_lens
from ingest.corrections import LOG_PROBABILITIES
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

LENS = Kind("lens", (LOG_PROBABILITIES,), latest_by=("site", "negatives", "targets", "level"))


def lens(store: Folder, options: LensOptions) -> Run:
    ground = prepare(store, options, roles=("2-negative", "positive"))
    tuned = stored_lens(store, ground.corpus, ground.subject, options)
    spec = ground.spec | {"level": options.level}

    def build(work: Work) -> None:
        work.map("trajectories", partial(_follow, ground, tuned, options), ground.usable)
        list_features(work, "lens", ground.targets, spec)

    windows, layers = len(ground.usable) * options.windows, ground.subject.checkpoint.n_layers
    cost = ground.subject.cost(2 * windows * WINDOW, layers, 3 * windows * (layers + 1))
    inputs = ground.inputs | {"lens": tuned}
    return ensure(store, LENS, spec, inputs, build, cost=cost)


def _follow(
    ground: Groundwork, tuned: Run, options: LensOptions, shard: Shard, feature: dict
) -> None:
    import torch

    from analysis.accessibility.sources import Captured
    from analysis.usage.passes import sweep_rows
    from ingest.interventions import Edit, set_component

    model, site = ground.subject.load(), ground.site.name
    read = load_lens(tuned, model)
    direction = unit(read_directions(ground.probes, [feature["feature"]])[1][0])
    train = probing_sets(ground.probe_sample, [feature["probe_slot"]])[0]["train"]
    components = Captured(ground.capture, site).take(train.of("positive")) @ direction
    level = float(components.max() if options.level == "max" else components.mean())
    edit = set_component(site, torch.tensor(direction), level)

    sites = [model.checkpoint.site(depth) for depth in range(model.checkpoint.n_layers + 1)]
    groups: dict[str, dict[str, list[Edit]]] = {
        "positive": {"positive": []},
        "2-negative": {"2-negative": [], "intervened": [edit]},
    }
    results = []
    for role, conditions in groups.items():
        rows = held_out_windows(ground.windows, feature["slot"], role, options.windows)
        swept = sweep_rows(
            model, ground.corpus, rows, [*conditions.values()], [s.name for s in sites]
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
