"""From a command's interventions to its conditions, with their controls and their means."""

from collections.abc import Sequence

import polars as pl

from analysis.interventions.finding import Intervention, nonce_for
from analysis.interventions.lengths import BOTH_WAYS
from analysis.interventions.means import sample_of
from analysis.interventions.measuring import Condition, with_means
from analysis.tasks.task import Task
from ingest.activations.sequences import digest_of
from store.files import json_digest
from store.work import Work

LISTED = {
    "condition": str,
    "edit": str,
    "norm": float,
    "definition": str,
    "noise": str,
    "in_sample": bool,
    "versus_model": str,
}
"""The columns that describe a condition. Runs that agree in `definition` measured the same
thing."""


def conditions_of(
    work: Work, task: Task, interventions: Sequence[Intervention], randoms: int, seed: int
) -> tuple[list[Condition], pl.DataFrame]:
    """Expand interventions into conditions that are ready to be measured.

    Args:
        work: The run being built. It saves any median norm that has to be measured.
        task: The documents, from which means and default norms are taken.
        interventions: The edits that the user asked for.
        randoms: The most random controls that each edited condition gets.
        seed: The seed of those controls.

    Returns:
        A condition for each intervention at each of its norms, each followed by its controls, and a
        frame that describes the edited conditions with the columns of `LISTED`.
    """
    config, conditions, rows = task.model_config, [], []
    documents = json_digest([digest_of(task.rows), task.is_in_sample])
    for number, intervention in enumerate(interventions):
        is_paired = intervention.reads_counterfactual
        noise, versus = (task.noise_words, task.versus_name) if is_paired else (None, None)
        reading = task.spec if is_paired else task.spec_of_prompts
        definition = json_digest(
            [reading, intervention.spec, documents, nonce_for(intervention.edits, [])]
        )
        for name, norm, edits in intervention.at_each_norm(
            task, work, f"norm-{documents}-{number}"
        ):
            conditions += Condition(name, edits).with_controls(randoms, seed, config)
            rows.append(
                (name, intervention.words, norm, definition, noise, task.is_in_sample, versus)
            )
    if conditions:
        conditions = with_means(conditions, sample_of(task), config)
    return conditions, pl.DataFrame(rows, LISTED, orient="row")


def unedited(
    name: str, definition: object, noise: str | None = None, versus: str | None = None
) -> pl.DataFrame:
    """Describe a condition that edits no activation, as one row with the columns of `LISTED`."""
    return pl.DataFrame(
        [(name, None, None, json_digest(definition), noise, False, versus)], LISTED, orient="row"
    )


def count_conditions(interventions: Sequence[Intervention], randoms: int) -> int:
    """Estimate how many conditions `conditions_of` will give, for the cost of a run."""
    lengths = (
        len(intervention.norms or BOTH_WAYS) if intervention.swept else 1
        for intervention in interventions
    )
    return sum(lengths) * (1 + randoms)
