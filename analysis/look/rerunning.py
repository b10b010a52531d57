"""The views that run a prompt many times: its answer's scores, its parts, and what it writes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.circuits.options import PatchOptions
from analysis.circuits.parts import Parts, find_parts
from analysis.circuits.path_ends import find_over
from analysis.circuits.places import Place, changeable
from analysis.circuits.subjects import require_fit
from analysis.circuits.sweeps import Sweep
from analysis.dictionary.stored import find_sae_for
from analysis.interventions.applying import engine_edits
from analysis.interventions.measuring import INTACT, Condition, measure
from analysis.interventions.metrics import find_metrics, prompts_for
from analysis.look.edited_prompt import EditedPrompt
from analysis.look.reading import next_tokens
from analysis.signals.signal import Embedding
from analysis.tasks.documents import Documents
from analysis.tasks.task import Task
from ingest.activations.positions import ALL, Positions, find_positions
from ingest.model.engine.generation import generate
from ingest.model.engine.passages import Passages
from ingest.model.engine.sampling import Sampling
from ingest.text.typed_prompt import TypedPrompt
from store.errors import UserError


def with_answer(prompt: EditedPrompt) -> Task:
    """Give the task the intact model's likeliest token as its answer, unless it has one."""
    if prompt.task.has_answers:
        return prompt.ready
    answers = [next_tokens(prompt, 1, is_edited=False)["token"].to_list()]
    typed = TypedPrompt.of(replace(prompt.typed.item, answers=answers), prompt.typed.beside)
    rows = prompt.task.rows.with_columns(typed.rows["answers"])
    return replace(prompt.ready, corpus=typed, rows=rows)


def scores(prompt: EditedPrompt, asked: Sequence) -> pl.DataFrame:
    """Measure the answer with some metrics, intact and under the edits."""
    task = with_answer(prompt)
    metrics = find_metrics(prompt.store, task, asked)
    is_paired = any(edit.reads_counterfactual for edit in prompt.edits)
    prompts = prompts_for(task, task.rows, metrics, is_paired=is_paired)
    rows = measure(prompt.config, prompts, _conditions(prompt), metrics, ["document"])
    if task.versus:
        other = prompts_for(task, task.rows, metrics, "counterfactual")
        condition = Condition(f"in {task.versus_name}")
        rows = rows.vstack(measure(task.versus, other, [condition], metrics, ["document"]))
    return rows.drop("control", "draw", "document")


def parts(prompt: EditedPrompt, options: PatchOptions) -> pl.DataFrame:
    """Patch each part in turn, under the edits. Without a counterfactual, each is set to zero.

    The kind of part `embedding` gives a row for each of the prompt's tokens.
    """
    task, method, config = with_answer(prompt), options.method or "exact", prompt.config
    metric, *others = find_metrics(prompt.store, task, options.metric)
    if others:
        raise UserError("The effects of parts are in one metric. Name one.")
    names = [name for name in options.names if name != "embedding"]
    named = find_over(prompt.store, task, names, options.probes)
    require_fit(method, options.kinds, named, metric, options)
    is_patched = task.has_counterfactuals and method != "direct"
    at = find_positions(prompt.store, task.corpus, options.at or "all")
    if task.versus and method == "direct":
        raise UserError("A direct effect is of one model. Choose another method.")
    if is_patched or method == "integrated":
        prompt.require_partners(ALL if method == "integrated" or "text" in metric.needs else at)
    sweep = Sweep(task, metric, method, (), (), steps=options.steps, given=prompt.edits, to="zero")
    saes = [find_sae_for(prompt.store, name, config) for name in options.sae]
    tables = []
    if listed := [*find_parts(config, options.kinds, saes), *map(Parts.of, named)]:
        place = Place(changeable(None, True) if is_patched and at == ALL else at)
        whole = replace(sweep, parts=listed, places=[place])
        ((_, effects, _),) = whole.effects(task.rows)
        tables.append(whole.components.select("component", effect=effects.ravel()))
    if "embedding" in options.names and method != "direct":
        length = len(prompt.tokens)
        chosen = Documents(task.rows, Passages.of([prompt.tokens]), np.zeros(1, int)).token_mask(at)
        positions = np.flatnonzero(chosen)
        places = [Place(_alone(at, int(position), length, is_patched)) for position in positions]
        embedding = Parts.of(Embedding("embedding", config.checkpoint.site(0)))
        ((_, effects, _),) = replace(sweep, parts=[embedding], places=places).effects(task.rows)
        rows = {"component": "embedding", "position": positions, "effect": effects.ravel()}
        tables.append(pl.DataFrame(rows))
    empty = pl.DataFrame(schema={"component": str, "position": int, "effect": float})
    return pl.concat([empty, *tables], how="diagonal_relaxed")


def _alone(at: Positions, position: int, length: int, is_patched: bool) -> Positions:
    """Narrow some positions to one of them, which keeps its partner in the counterfactual."""
    if at.stretches is None:
        return changeable(length - position, is_patched)
    holding = at.stretches.filter(pl.col("start") <= position, pl.col("stop") > position)
    partner = (pl.col("other_stop") - pl.col("stop") + position).clip("other_start")
    ends: dict = {
        "start": position,
        "stop": position + 1,
        "other_start": partner,
        "other_stop": partner + 1,
    }
    return replace(at, words=str(position), stretches=holding.with_columns(**ends))


def texts(prompt: EditedPrompt, new_tokens: int, temperature: float, seed: int) -> pl.DataFrame:
    """Continue the prompt, intact and under the edits, with the same random numbers."""
    if any(edit.reads_counterfactual for edit in prompt.edits):
        raise UserError("New tokens have no counterfactual. To see a text, ablate --to zero.")
    prompt.require_room(new_tokens)
    config, vocabulary, conditions = prompt.config, prompt.vocabulary, _conditions(prompt)
    documents = Documents(prompt.task.rows, Passages.of([prompt.tokens]), np.zeros(1, int))
    edits = [engine_edits(config, documents, condition.edits) for condition in conditions]
    allowed, stops = np.fromiter(vocabulary.ids.values(), int), config.checkpoint.end_tokens
    sampling = Sampling(new_tokens, allowed, stops, 1, temperature, seed)
    written = sorted(generate(prompt.model, documents.passages, edits, sampling))
    spelled = [b"".join(vocabulary.spellings(text.tokens)) for _, text in written]
    rows = pl.DataFrame(
        {
            "condition": [condition.name for condition in conditions],
            "text": [raw.decode(errors="backslashreplace") for raw in spelled],
        }
    )
    if (other := prompt.versus) is None:
        return rows
    theirs = texts(other, new_tokens, temperature, seed)
    return rows.vstack(theirs.with_columns(condition=pl.lit(f"in {prompt.task.versus_name}")))


def _conditions(prompt: EditedPrompt) -> list[Condition]:
    return [INTACT, Condition(prompt.condition, prompt.edits)] if prompt.edits else [INTACT]
