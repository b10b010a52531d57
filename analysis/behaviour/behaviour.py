"""Measure a corpus: intact, on its counterfactuals, and under edits and their controls."""

from functools import partial
from typing import Any

import polars as pl

from analysis.behaviour.options import CONTROLS, BehaviourOptions
from analysis.behaviour.scoring import Plan, score_shard, score_untrained
from analysis.behaviour.trigram_model import score_by_counts
from analysis.experiment.controls import chosen_controls
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.interventions.conditions import conditions_of, count_conditions, unedited
from analysis.interventions.finding import (
    by_documents,
    defines_of,
    edits_of,
    find_interventions,
    inputs_of,
    nonce_for,
    resolved,
    with_noise,
    with_noise_scale,
)
from analysis.interventions.metrics import find_metrics
from analysis.interventions.options import warn_of_few_randoms
from analysis.tasks.task import COMPARED_BY, VERSUS, find_task
from ingest.activations.options import SequenceOptions
from ingest.model.corrections import ROUNDING
from ingest.text.corpus import find_corpus
from ingest.text.counts import count
from ingest.text.retokenizing import corpus_for, for_each_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind, Spec
from store.work import Work, ensure


def _conditions(spec: Spec) -> dict[tuple, Any]:
    """The edited conditions and noisy counterfactuals of a run, with the controls from counts."""
    noise, versus = spec.get("noise") or [[None]], spec.get(VERSUS)
    other = versus["name"] if versus else noise[0][0]
    named = {
        (words, other if "counterfactual" in str(edits) else None): edits
        for (words, edits), _ in spec.get("interventions", ())
    }
    if other:
        named["counterfactual", other] = versus or noise
    if counts := spec.get(RESOLVED, {}).get("counts"):
        named["trigram-counts", None] = counts
    return named


BEHAVIOUR = Kind(
    "behaviour",
    (
        ROUNDING,
        Correction(
            "edits were made one after another, erasers saw the prompts that they scored, and "
            "intervals ignored templates, near copies and the spread between random edits"
        ),
        Correction(
            "probes and queried parts were scored on the prompts that chose them, means held the "
            "answers' tokens, and accuracy set the sum of the answers against one foil"
        ),
    ),
    options=BehaviourOptions,
    unsaved=(SequenceOptions, "counts"),
    latest_by=(),
    subjects=_conditions,
    row_keys=("interventions", "metrics", "controls", "noise", VERSUS, RESOLVED),
    overlapping=False,
    shown_if_alike_in=COMPARED_BY,
)


@for_each_model
def behaviour(store: Folder, options: BehaviourOptions) -> pl.DataFrame:
    requests = options.requests
    task = with_noise(store, find_task(store, options), requests, options.seed)
    config, metrics = task.model_config, find_metrics(store, task, options.metric)
    interventions = find_interventions(store, task, requests, options.probes, options.name)
    by_task, edits = by_documents(task, interventions), edits_of(interventions)
    paired = task.having([], is_paired=True) if task.has_counterfactuals else None
    if [metric.name for metric in metrics] == ["kl"] and not (edits or paired):
        raise UserError(
            "kl compares a model under an edit with the same model intact. Add an edit or "
            "--versus-model, or choose another --metric."
        )
    rules = resolved(task, [scored for scored, _ in by_task], edits)
    inputs, controls = inputs_of(task, edits), chosen_controls(options.controls, CONTROLS)
    warn_of_few_randoms(options.randoms)
    if options.counts:
        if not any(metric.of_scores for metric in metrics):
            raise UserError("--counts scores a task's answers. Add a metric such as margin.")
        counted = corpus_for(store, find_corpus(store, options.counts), config.checkpoint.name)
        inputs["counts"] = count(store, counted)
        rules["counts"] = inputs["counts"].id

    def build(work: Work) -> None:
        ready = with_noise_scale(task, work)
        parts, listed = [], [unedited("intact", task.spec_of_prompts)]
        if paired:
            listed.append(unedited("counterfactual", task.spec, task.noise_words, task.versus_name))
        for scored, alike in by_task:
            conditions, named = conditions_of(work, scored, alike, options.randoms, options.seed)
            parts.append((scored.rows["sequence"], conditions))
            listed.append(named)
        plan = Plan(ready.unbatched(), parts, paired.rows["sequence"] if paired else None, metrics)
        work.map("behaviour", partial(score_shard, plan), shards := task.shards())
        if controls:
            work.map("untrained", partial(score_untrained, plan), shards)
        if options.counts:
            work.map("counts", partial(score_by_counts, inputs["counts"], plan), shards)
        work.once(
            "conditions", lambda shard: shard.table("behaviour_conditions", pl.concat(listed))
        )
        work.once("clusters", task.write_clusters)
        work.facts |= config.checkpoint.facts
        randoms = [
            condition.edits[0]
            for _, conditions in parts
            for condition in conditions
            if condition.control == "random"
        ]
        work.facts["randoms"] = [edit.names for edit in randoms[: options.randoms]]

    passes = 1 + task.has_counterfactuals + len(controls)
    passes += count_conditions(interventions, options.randoms)
    predicted = len(task.rows) if task.has_answers else task.tokens
    cost = config.cost(task.tokens * passes, config.checkpoint.n_layers, predicted * passes)
    spec = BEHAVIOUR.spec(
        options,
        **task.spec,
        **nonce_for(edits, metrics),
        interventions=[[one.spec, one.norms] for one in interventions],
        metrics=[metric.spec for metric in metrics],
        controls=controls,
        seed=options.seed,
        **({RESOLVED: rules} if rules else {}),
    )
    run = ensure(store, BEHAVIOUR, spec, inputs, build, defines_of(task, metrics), cost)
    return summary(store, run)


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    """The margin stands once: under its own name, or as the value beside other metrics."""
    repeated = ["metric", "value"] if (rows["metric"] == "margin").all() else ["margin"]
    return rows.drop(repeated)


BEHAVIOUR_EXPERIMENT = Experiment(
    "behaviour",
    """Measure what the model does on a task or on any text, and what an edit does to that.

    A prompt's margin is log P(answer) − log P(foil). All that one command names is edited together,
    and stands beside random edits. `excess` is how far it stands out among those. The view
    behaviour_scores has every document. --model takes several.

    Example: `residb behaviour --ablate head:9.9,head:9.6`

    Example: `residb behaviour --add probe:label:number@3 --norms -8,-4,4,8 --metric margin,kl`""",
    BehaviourOptions,
    behaviour,
    table=_table,
    charts=("behaviour", "behaviour_norm", "knockout_blocks", "training_curves"),
)
