"""Continue a corpus of prompts: intact, under edits, and under their random controls."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.generation.judging import find_judge, judged
from analysis.generation.options import GenerateOptions
from analysis.generation.prompts import instructed, ready_to_continue, require_room
from analysis.generation.writing import INSTRUCTED, Continuations
from analysis.interventions.conditions import conditions_of, count_conditions, unedited
from analysis.interventions.edits import Erasure, NamedEdit
from analysis.interventions.finding import (
    Intervention,
    by_documents,
    edits_of,
    find_interventions,
    inputs_of,
    nonce_for,
    resolved,
)
from analysis.interventions.measuring import INTACT
from analysis.interventions.requests import Request
from analysis.tasks.options import TaskOptions
from analysis.tasks.task import COMPARED_BY, Task, find_task
from ingest.activations.positions import ALL, REPLY
from ingest.model.checkpoint import Checkpoint
from ingest.model.engine.batches import Batch
from ingest.text.retokenizing import for_each_model
from store.errors import UserError
from store.folder import Folder
from store.kinds import RESOLVED, Correction, Kind
from store.work import Work, ensure

log = logging.getLogger("residb")

GENERATION = Kind(
    "generation",
    (
        Correction(
            "probes and queried parts edited the prompts that chose them, and means held the "
            "answers' tokens",
            lambda spec: bool(spec["interventions"]),
        ),
        Correction("a text could run past its end token, and a prompt could lose a character"),
    ),
    options=GenerateOptions,
    unsaved=(TaskOptions, "judge", "versus_prompt"),
    saved_if_set=("top_p",),
    latest_by=(),
    subjects=lambda spec: {words: edits for (words, edits), _ in spec["interventions"]},
    overlapping=False,
    shown_if_alike_in=(
        *COMPARED_BY,
        "new_tokens",
        "samples",
        "temperature",
        "top_p",
        "seed",
        "end_tokens",
    ),
    row_keys=("interventions", "instruction", RESOLVED),
)
SHARD_TEXTS = 512


@for_each_model
def generate(store: Folder, options: GenerateOptions) -> pl.DataFrame:
    task = ready_to_continue(find_task(store, options), options.new_tokens)
    judge = (
        None if options.judge is None else find_judge(store, task, options.judge, options.probes)
    )
    interventions = _interventions(store, task, options)
    by_task, edits = by_documents(task, interventions), edits_of(interventions)
    if judge and any(judge.name in edit.names for edit in edits):
        raise UserError(
            f"{judge.name} would judge its own edit. Judge with "
            "a classifier, or with a probe that was fitted on other texts."
        )
    rules = resolved(task, [scored for scored, _ in by_task], edits)
    config = task.model_config
    if by_task:  # a prompt that no condition may edit is not continued at all
        wanted = pl.concat(scored.rows["sequence"] for scored, _ in by_task)
        task = replace(task, rows=task.rows.filter(pl.col("sequence").is_in(wanted.implode())))
    sampling = {
        key: getattr(options, key) for key in ("new_tokens", "samples", "temperature", "seed")
    }
    sampling |= {"top_p": options.top_p} if options.top_p < 1 else {}
    rules = {**rules, "end_tokens": (ends := config.checkpoint.end_tokens)}
    _say_if_sampled_otherwise(config.checkpoint, options)
    instruction = options.versus_prompt and f"asked: {options.versus_prompt.strip()}"
    if options.versus_prompt:
        require_room(asked := instructed(task, options.versus_prompt), options.new_tokens)
        task = replace(task, rows=task.rows.with_columns(asked.rows["prompt"].alias(INSTRUCTED)))
    per_prompt = options.samples * (
        1 + bool(instruction) + count_conditions(interventions, options.randoms)
    )

    def build(work: Work) -> None:
        if judge:
            judge.try_out()
        names = [name for name in (INTACT.name, instruction) if name]
        parts, listed = [], [unedited(name, [task.spec, sampling, ends]) for name in names]
        for scored, alike in by_task:
            conditions, named = conditions_of(work, scored, alike, options.randoms, options.seed)
            parts.append((scored.rows["sequence"], [c for c in conditions if c.control != "refit"]))
            listed.append(named)
        writing = Continuations(task.unbatched(), parts, instruction, **sampling)
        work.map("generate", writing.write, task.shards(max(1, SHARD_TEXTS // per_prompt)))
        work.once(
            "conditions", lambda shard: shard.table("generation_conditions", pl.concat(listed))
        )
        work.once("clusters", task.write_clusters)
        work.facts |= config.checkpoint.facts

    written = len(task.rows) * per_prompt * options.new_tokens
    cost = config.cost(
        2 * (per_prompt * task.tokens + written), config.checkpoint.n_layers, 2 * written
    )
    spec = GENERATION.spec(
        options,
        **task.spec,
        **nonce_for(edits, []),
        interventions=[[one.spec, one.norms] for one in interventions],
        instruction=instruction,
        randoms=options.randoms if edits else 0,
        seed=options.seed,
        **{RESOLVED: rules},
    )
    inputs = inputs_of(task, edits)
    runs = [ensure(store, GENERATION, spec, inputs, build, config.checkpoint.defines, cost)]
    if judge:
        runs.append(judged(store, runs[0], judge))
    return summary(store, *runs)


def _say_if_sampled_otherwise(checkpoint: Checkpoint, options: GenerateOptions) -> None:
    """Name the model's own settings for writing that differ from those that are used."""
    theirs = checkpoint.generation_config
    ours: dict[str, float] = {"repetition_penalty": 1, "no_repeat_ngram_size": 0, "num_beams": 1}
    if theirs.get("do_sample"):
        theirs = {"temperature": 1.0} | theirs
        ours |= {"temperature": options.temperature, "top_p": options.top_p, "top_k": 0, "min_p": 0}
    if differing := [f"{k} {theirs[k]}" for k in ours if theirs.get(k) not in (None, ours[k])]:
        log.warning(
            "%s comes with %s, which residb does not apply. See --temperature and --top-p.",
            *(checkpoint.name, ", ".join(differing)),
        )


def _interventions(store: Folder, task: Task, options: GenerateOptions) -> list[Intervention]:
    """As in `behaviour`, but an edit that names no positions reaches the new tokens too."""
    requests = [replace(request, at=request.at or "all") for request in options.requests]
    for request in requests:
        _require_no_counterfactual(request)
        if "reply" in str(request.at).replace(" ", "").split(",") and request.at != "reply":
            raise UserError("`reply` holds the last token and the new ones. Give it alone.")
    found = find_interventions(store, task, requests, options.probes, options.name, [REPLY])
    if any(edit.reads_counterfactual for edit in edits_of(found)):
        raise UserError(_NO_COUNTERFACTUAL)
    return [
        replace(intervention, edits=_reaching_new_tokens(intervention.edits))
        for intervention in found
    ]


_NO_COUNTERFACTUAL = (
    "New tokens have no counterfactual, so `generate` takes no edit that reads one. Ablate to mean "
    "or zero, or measure the edit with `residb behaviour`."
)


def _require_no_counterfactual(request: Request) -> None:
    if request.kind == "noise" or request.to == "counterfactual":
        raise UserError(_NO_COUNTERFACTUAL)


def _past_bos(batch: Batch) -> np.ndarray:
    return batch.positions >= 0


def _reaching_new_tokens(edits: Sequence[NamedEdit]) -> tuple[NamedEdit, ...]:
    """Elsewhere, an erasure at all positions stops at the prompt's end."""
    return tuple(
        replace(edit, at=replace(ALL, rule=_past_bos))
        if isinstance(edit, Erasure) and edit.at == ALL
        else edit
        for edit in edits
    )


GENERATE_EXPERIMENT = Experiment(
    "generate",
    """Continue each prompt or conversation: intact, under an edit, and under random edits.

    The view generations has the texts. For each condition, it prints the judge's score, how likely
    the intact model finds the text, and how much the text repeats itself. The scores of a
    classifier are model-labelled.

    Example: `residb generate --add label:mood@3 --norms 8 --samples 4 --temperature 0.8`""",
    GenerateOptions,
    generate,
    all_rows="generation_summary",
    charts=("generation",),
)
