"""Patch each part of the model in turn, and check any estimate against exact patching."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from analysis.circuits.options import PatchOptions
from analysis.circuits.parts import MANY, Parts, find_parts
from analysis.circuits.path_ends import into_in_words
from analysis.circuits.places import Place, find_places
from analysis.circuits.subjects import Subject, require_fit, require_plain_residual, subjects_of
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.interventions.edits import Ablation, NamedEdit, in_words
from analysis.interventions.finding import (
    defines_of,
    editable,
    find_interventions,
    inputs_of,
    nonce_for,
    resolved,
    with_noise,
    with_noise_scale,
)
from analysis.interventions.graph import Graph
from analysis.interventions.means import require_several_prompts, sample_of
from analysis.interventions.measuring import Condition, with_means
from analysis.interventions.metrics import Metric, find_metrics
from analysis.interventions.paths import receivers_after
from analysis.signals.signal import Signal
from analysis.tasks.task import COMPARED_BY, VERSUS, Task, find_task
from ingest.activations.options import SequenceOptions
from ingest.model.corrections import OUTPUT_NORMS, ROUNDING
from ingest.model.sites import Part
from ingest.text.retokenizing import for_each_model
from store.cost import Cost
from store.errors import UserError
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind, Spec
from store.run import Run
from store.work import Work, ensure

log = logging.getLogger("residb")


def _may_have_leaked(spec: Spec) -> bool:
    """Whether a sweep named parts, used means, or counted the answers that beat their foils."""
    is_named = any(not isinstance(item, str) for item in spec["over"]) or spec.get("receivers")
    has_others = any(
        spec.get(key) for key in ("counterfactual", "counterfactual_template", "noise")
    )
    is_counted = spec.get("metric") in ("accuracy", "flipped")
    return bool(is_named or spec.get("given") or is_counted or not has_others)


def _cells(spec: Spec) -> dict[tuple, Any]:
    """The kinds and names of a run's parts at each of its places, with what they stand for."""
    parts = [(item, None) if isinstance(item, str) else item for item in spec["over"]]
    other = spec[VERSUS]["name"] if VERSUS in spec else (spec.get("noise") or [[None]])[0][0]
    return {
        (name, place, other): (meaning, positions)
        for name, meaning in parts
        for place, positions in spec.get("places", ())
    }


PATCH = Kind(
    "patch",
    (
        ROUNDING,
        Correction(
            "intervals ignored skew, templates and near copies, and a gap could be too small"
        ),
        Correction(
            "a trained subspace was also scored on its training prompts",
            lambda spec: "das:" in str(spec.get("over")),
        ),
        Correction(
            "probes and queried parts were scored on the prompts that chose them, means held the "
            "answers' tokens, and accuracy set the sum of the answers against one foil",
            _may_have_leaked,
        ),
        OUTPUT_NORMS,
    ),
    options=PatchOptions,
    unsaved=(SequenceOptions, "at", "into"),
    latest_by=("direction", "method", "metric", "receivers", "given", "window", "by"),
    subjects=_cells,
    row_keys=("over", "sae", "places", "noise", VERSUS, RESOLVED),
    overlapping=False,
    shown_if_alike_in=COMPARED_BY,
)


@for_each_model
def patch(store: Folder, options: PatchOptions) -> pl.DataFrame:
    """Run the command `residb patch`, which makes a run for each metric and each method."""
    task = find_task(store, options)
    task.require_answers()
    task = with_noise(store, task, options.requests, options.seed)
    metrics = find_metrics(store, task, options.metric)
    given = _given(store, task, options)
    whole, task = task, editable(task, given)
    if options.direction == "restore" or options.method == "integrated":
        task.require_counterfactuals()
    is_patched = task.has_counterfactuals and options.method != "direct"
    if is_patched:
        task.require_patchable()
        task = task.having([], is_paired=True)
    elif options.method != "direct":
        require_several_prompts(task)
    sweeps = []
    for subject in subjects_of(store, whole, options):
        require_plain_residual(subject, given)
        unseen = task.unseen_by(subject.trainings)
        for metric in metrics:
            require_fit(subject.method, subject.kinds, subject.named, metric, options)
            is_aligned = is_patched and (options.method == "integrated" or "text" in metric.needs)
            scored = unseen.aligned() if is_aligned else unseen
            scored, places = find_places(store, scored, options.at, options.by, is_patched)
            rules = resolved(whole, [scored], [subject, *given])
            sweeps.append((scored, options, subject, metric, places, given, rules))
    runs = [_run(store, *sweep) for sweep in sweeps]
    for reason in {run.facts["reason"] for run in runs} - {None}:
        log.warning("Shares are null, since %s.", reason)
    if given and is_patched:
        log.info(
            "Shares are of the gap that is left in the edited model, which is the column `gap`. "
            "To see what the edit changes, compare `effect` with that of a sweep without it."
        )
    return summary(store, *runs)


def _given(store: Folder, task: Task, options: PatchOptions) -> tuple[NamedEdit, ...]:
    """Resolve the edits under which the whole sweep runs, and refuse those that it cannot make."""
    interventions = find_interventions(store, task, options.requests, options.probes)
    if len(interventions) > 1 or any(
        intervention.swept and len(intervention.norms) != 1 for intervention in interventions
    ):
        raise UserError(
            "A sweep runs in one edited model. Give an addition one norm, and no `each`."
        )
    edits = next(
        (intervention.at_norm(*intervention.norms[:1]) for intervention in interventions), ()
    )
    if options.direction == "restore" and any(edit.reads_counterfactual for edit in edits):
        raise UserError("--direction restore runs the counterfactual. Ablate --to mean or zero.")
    parts = {signal.site.part for edit in edits for signal in getattr(edit, "signals", ())}
    is_plain = all(isinstance(e, Ablation) and not e.has_edges for e in edits)
    if options.through and not (is_plain and parts <= {Part.HEADS, Part.ATTENTION}):
        raise UserError(
            "--through mlps computes the MLPs anew, so only heads can be ablated with it."
        )
    return edits


def _run(
    store: Folder,
    task: Task,
    options: PatchOptions,
    subject: Subject,
    metric: Metric,
    places: Sequence[Place],
    given: tuple[NamedEdit, ...],
    rules: dict,
) -> Run:
    """Run one sweep and its check, or find the stored run that has done so.

    `rules` is what `resolved` says of it.
    """
    config, receivers = task.model_config, subject.receivers
    into = into_in_words(task, receivers) if receivers else None

    def build(work: Work) -> None:
        from analysis.circuits.summing import sweep_and_check
        from analysis.circuits.sweeps import Sweep

        ready = with_noise_scale(task, work)
        parts = [*find_parts(config, subject.kinds, subject.saes), *map(Parts.of, subject.named)]
        if receivers:
            parts = [
                family
                for family in parts
                if receivers_after(Graph.of(config), family.site, receivers)
            ]
            if not parts:
                raise UserError(f"Nothing in --over comes before {into}. Name later receivers.")
        sweep = Sweep(
            ready.unbatched(),
            metric,
            subject.method,
            parts,
            places,
            role="prompt" if options.direction == "corrupt" else "counterfactual",
            steps=options.steps,
            given=with_means([Condition("given", given)], sample_of(task), config)[0].edits,
            blocks=options.window,
            receivers=receivers,
            through_mlps=bool(options.through),
        )
        sweep_and_check(work, ready, sweep.with_means(ready), options.check, options.seed)
        work.once("clusters", task.write_clusters)
        work.facts |= config.checkpoint.facts

    spec = PATCH.spec(
        options,
        **task.spec,
        **nonce_for(given, [metric]),
        method=subject.method,
        over=[*subject.kinds, *([signal.name, signal.meaning] for signal in subject.named)],
        sae=[sae.name for sae in subject.saes],
        steps=options.steps if subject.method == "integrated" else None,
        seed=options.seed,
        metric=metric.name,
        function=metric.function,
        places=[place.at.spec for place in places],
        receivers=into and (f"{into} through mlps" if options.through else into),
        given=in_words(given) or None,
        edits=[edit.spec for edit in given],
    )
    if rules:
        spec[RESOLVED] = rules
    for receiver in receivers:
        if isinstance(receiver, Signal):
            spec["subspace"] = receiver.meaning
    inputs = inputs_of(task, given) | {f"source {run.id}": run for run in subject.sources}
    cost = partial(_cost, task, options, subject, len(places))
    return ensure(store, PATCH, spec, inputs, build, defines_of(task, [metric]), cost)


def _cost(task: Task, options: PatchOptions, subject: Subject, places: int) -> Cost:
    """Estimate the work of a sweep, and warn if it patches every neuron or latent exactly."""
    config, checkpoint = task.model_config, task.model_config.checkpoint
    per_block = {
        "attention": 1,
        "mlps": 1,
        "residual": 1,
        "neurons": 4 * checkpoint.d_model,
        "latents": 0,
    }
    parts = (
        sum(per_block.get(kind, checkpoint.heads) for kind in subject.kinds) * checkpoint.n_layers
    )
    parts += len(subject.named) + sum(sae.latents for sae in subject.saes)
    # An edited pass starts halfway up on average, and at the first token that differs.
    patches = {"exact": parts * max(1, places / 4), "direct": 0}.get(
        subject.method, 2 * options.check
    )
    gradients = {"attribution": 2, "relevance": 2, "integrated": 2 * options.steps}
    passes = 4 + (patches / 2 + gradients.get(subject.method, 0)) * task.differing_share
    cost = config.cost(task.tokens * passes, checkpoint.n_layers, size=60 * parts * places)
    if subject.method == "exact" and set(subject.kinds) & set(MANY):
        log.warning(
            "An exact sweep runs the task once for each of about %s parts, which is %s tokens. "
            "--method integrated estimates them all from a few passes, and checks the strongest.",
            *(f"{parts:,}", f"{cost.tokens:,}"),
        )
    return cost


def _table(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop("metric") if (rows["metric"] == "margin").all() else rows


PATCH_EXPERIMENT = Experiment(
    "patch",
    """Find the heads, MLPs, neurons or latents that carry a task, by patching each in turn.

    It prints the 20 strongest of each method. `share` is the part of the gap between prompt and
    counterfactual that one of them carries. Beside an estimate stand the exact effect and the
    correlation of the two. With --ablate, the whole sweep runs in that ablated model. The views
    patch_effects and patch_documents have all the effects.

    Example: `residb patch --over heads,mlps`

    Example: `residb patch --over residual --by span`

    Example: `residb patch --over heads --into head:9.9.q,head:9.6.q --through mlps`

    Example: `residb patch --into das:last@5 --at last`""",
    PatchOptions,
    patch,
    table=_table,
    all_rows="patch_effects",
    charts=(
        "patch_heads",
        "patch_strongest",
        "patch_senders",
        "patch_positions",
        "patch_spans",
        "patch_check",
    ),
)
