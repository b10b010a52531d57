"""Measure a task's margin: intact, on its counterfactuals, and under an edit and its controls."""

from functools import partial

import polars as pl

from analysis.behaviour.intervention import Intervention, find_intervention
from analysis.behaviour.options import CONTROLS, BehaviourOptions
from analysis.behaviour.trigram_model import score_by_counts
from analysis.experiment.controls import chosen_controls
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.tasks.task import Task, find_task
from ingest.text.corpus import find_corpus
from ingest.text.counts import count
from ingest.text.retokenizing import corpus_for, for_each_model
from store.files import json_digest
from store.folder import Folder
from store.kinds import Kind
from store.work import Work, ensure

NORM_SHARES = (-0.5, -0.25, 0.25, 0.5)

BEHAVIOUR = Kind(
    "behaviour",
    options=BehaviourOptions,
    unsaved=("probes", "counts"),
    latest_by=(),
    overlapping=False,
)


@for_each_model
def behaviour(store: Folder, options: BehaviourOptions) -> pl.DataFrame:
    task = find_task(store, options)
    config = task.model_config
    if options.to == "counterfactual":
        task.aligned()
    intervention = find_intervention(store, task, options)
    inputs = {"corpus": task.corpus} | intervention.inputs
    if options.counts:
        counted = corpus_for(store, find_corpus(store, options.counts), config.checkpoint.name)
        inputs["counts"] = count(store, counted)
    controls, norms = chosen_controls(options.controls, CONTROLS), sorted(set(options.norms))

    def build(work: Work) -> None:
        from analysis.behaviour.scoring import (
            Plan,
            means_of,
            median_norm,
            score_shard,
            score_untrained,
        )

        draws = intervention.draws(task, options.randoms, options.seed) if intervention else []
        means = {}
        if intervention.ablated and intervention.to == "mean":
            signals = list(dict.fromkeys(signal for draw in draws for signal in draw.ablated))
            means = dict(zip(signals, means_of(task, intervention, signals), strict=True))
        lengths: list[float | None] = [*norms] or [None]
        if intervention.added and not norms:
            median = work.once("norm", lambda _: median_norm(task, intervention.added[0]))
            lengths = [float(f"{share * median:.2g}") for share in NORM_SHARES]
        plan, shards = Plan(task.unbatched(), intervention, draws, means, lengths), task.shards()
        work.map("behaviour", partial(score_shard, plan), shards)
        if controls:
            work.map("untrained", partial(score_untrained, task.unbatched()), shards)
        if options.counts:
            vocabulary = len(task.corpus.read("tokens"))
            work.map("counts", partial(score_by_counts, inputs["counts"], vocabulary), shards)
        listed = _conditions(task, intervention, lengths, options)
        work.once("conditions", lambda shard: shard.table("behaviour_conditions", listed))
        work.once("clusters", lambda shard: shard.table("task_clusters", task.rows))
        work.facts |= config.checkpoint.facts
        work.facts["randoms"] = [[signal.name for signal in draw.ablated] for draw in draws[1:]]

    edits = bool(intervention) * (1 + options.randoms) * (len(norms) or (4 if options.add else 1))
    passes = 1 + task.has_counterfactuals + len(controls) + edits
    cost = config.cost(task.tokens * passes, config.checkpoint.n_layers, len(task.rows) * passes)
    spec = BEHAVIOUR.spec(
        options, **config.spec, **intervention.spec, norms=norms, controls=controls
    )
    return summary(
        store, ensure(store, BEHAVIOUR, spec, inputs, build, config.checkpoint.defines, cost)
    )


def _conditions(
    task: Task, intervention: Intervention, norms: list[float | None], options: BehaviourOptions
) -> pl.DataFrame:
    """Rows of `behaviour_conditions`. Runs that agree in a `definition` measured the same thing."""
    reading = [task.model_config.spec, options.group_by]
    plain = ["intact", *["counterfactual"] * task.has_counterfactuals]
    rows: list[tuple] = [(name, None, None, json_digest(reading)) for name in plain]
    if intervention:
        definition = json_digest([*reading, intervention.spec])
        rows += [(intervention.in_words(n), intervention.in_words(), n, definition) for n in norms]
    schema = {"condition": str, "edit": str, "norm": float, "definition": str}
    return pl.DataFrame(rows, schema, orient="row")


BEHAVIOUR_EXPERIMENT = Experiment(
    "behaviour",
    """Measure what the model does on a task, and what an edit does to that.

    A prompt's margin is log P(answer) − log P(foil). All that one command names is edited together,
    and stands beside random edits. The view behaviour_scores has every prompt. --model takes
    several.

    Example: `residb behaviour --ablate head:9.9,head:9.6`

    Example: `residb behaviour --add probe:label:number@3 --norms -8,-4,4,8`""",
    BehaviourOptions,
    behaviour,
    charts=("behaviour", "behaviour_norm", "training_curves"),
)
