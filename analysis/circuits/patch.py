"""Patch each part of the model in turn, and check any estimate against exact patching."""

import logging
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.circuits.options import KINDS, PatchOptions
from analysis.circuits.parts import MANY, find_parts
from analysis.dictionary.stored import StoredSae, find_sae_for
from analysis.experiment.declaration import Experiment
from analysis.experiment.summaries import summary
from analysis.tasks.task import SHARD_PROMPTS, Task, find_task
from ingest.text.retokenizing import for_each_model
from store.cost import Cost
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

if TYPE_CHECKING:
    from analysis.circuits.sweeps import Sweep

log = logging.getLogger("residb")

SHARD_EFFECTS = 2**24
"""Prompts times places times parts."""
EXACT_SHARD_PROMPTS = 64
_OF_MANY = ("neuron", "latent")

PATCH = Kind("patch", options=PatchOptions, latest_by=("direction",), overlapping=False)


@for_each_model
def patch(store: Folder, options: PatchOptions) -> pl.DataFrame:
    task = find_task(store, options)
    saes = [find_sae_for(store, name, task.model_config) for name in sorted(set(options.sae))]
    if "heads" in options.over:
        task.model_config.checkpoint.require_heads()
    if options.direction == "restore" or options.method == "integrated":
        task.require_counterfactuals()
    if options.by and not task.has_prompts:
        raise UserError(
            "Whole sentences have no prompt whose positions could be counted. Leave out --by."
        )
    if task.has_counterfactuals and options.method != "direct":
        task = task.aligned()
    estimate = "integrated" if task.has_counterfactuals else "attribution"
    by_method: dict[str, list[str]] = {}
    for kind in (kind for kind in KINDS if kind in options.over):
        by_method.setdefault(options.method or (estimate if kind in MANY else "exact"), []).append(
            kind
        )
    runs = []
    for method, over in by_method.items():
        used = saes if "latents" in over else []
        chosen: dict[str, Any] = {"method": method, "sae": tuple(sae.name for sae in used)}
        runs.append(_run(store, task, replace(options, over=tuple(over), **chosen), used))
    for reason in {run.facts["reason"] for run in runs} - {None}:
        log.warning("Shares are null, since %s.", reason)
    table = summary(store, *runs)
    return table.select(column for column in table if column.count() or column.name == "share")


def _run(store: Folder, task: Task, options: PatchOptions, saes: list[StoredSae]) -> Run:
    config = task.model_config
    longest = int(task.rows.select(pl.col("prompt").list.len().max()).item())
    has_tails = task.tokens > task.rows["prompt"].list.len().sum()
    places = [*range(1 - has_tails, longest + 1)] if options.by else [None]

    def build(work: Work) -> None:
        from analysis.circuits.sweeps import Sweep, means_of_parts

        parts = find_parts(config, options.over, saes)
        needs_means = not task.has_counterfactuals and options.method != "direct"
        sweep = Sweep(
            task.unbatched(),
            str(options.method),
            "prompt" if options.direction == "corrupt" else "counterfactual",
            options.steps,
            parts,
            places,
            means_of_parts(task, parts) if needs_means else None,
        )
        _sweep_and_check(work, task, sweep, options)
        work.facts |= config.checkpoint.facts

    # An option that the method does not use makes no other run.
    unused = {"steps": None} if options.method != "integrated" else {}
    spec = PATCH.spec(options, **config.spec, **unused)
    inputs = {"corpus": task.corpus} | {f"source {sae.run.id}": sae.run for sae in saes}
    cost = partial(_cost, task, options, saes, len(places))
    return ensure(store, PATCH, spec, inputs, build, config.checkpoint.defines, cost)


def _cost(task: Task, options: PatchOptions, saes: list[StoredSae], places: int) -> Cost:
    config, checkpoint = task.model_config, task.model_config.checkpoint
    per_block = {"heads": checkpoint.heads, "neurons": 4 * checkpoint.d_model, "latents": 0}
    parts = sum(per_block.get(kind, 1) for kind in options.over) * checkpoint.n_layers
    parts += sum(sae.latents for sae in saes)
    # An edited pass starts halfway up on average, and at the first token that differs.
    edited = (parts * max(1, places / 4) if options.method == "exact" else 2 * options.check) / 2
    gradients = {"attribution": 2, "integrated": 2 * options.steps}.get(str(options.method), 0)
    passes = 4 + (edited * (options.method != "direct") + gradients) * task.differing_share
    cost = config.cost(task.tokens * passes, checkpoint.n_layers, size=60 * parts * places)
    if options.method == "exact" and set(options.over) & set(MANY):
        log.warning(
            "An exact sweep runs the task once for each of about %s parts, which is %s tokens. "
            "--method integrated estimates them all from a few passes, and checks the strongest.",
            *(f"{parts:,}", f"{cost.tokens:,}"),
        )
    return cost


def _sweep_and_check(work: Work, task: Task, sweep: "Sweep", options: PatchOptions) -> None:
    from analysis.circuits.sweeps import check_shard, summarised, sweep_shard

    components, places = sweep.components, pl.Series("from_end", sweep.places, pl.Int64)
    listed = places.to_frame().join(components, how="cross", maintain_order="left_right")
    cells = np.indices((len(places), len(components))).reshape(2, -1).T
    is_many = listed["kind"].is_in(_OF_MANY).to_numpy()
    most = EXACT_SHARD_PROMPTS if sweep.method == "exact" else SHARD_PROMPTS
    shards = task.shards(int(np.clip(SHARD_EFFECTS // len(listed), 1, most)))
    files = work.map("patch", partial(sweep_shard, sweep, cells[~is_many]), shards)
    effects = listed.hstack(summarised((work.scratch / name for name in files), sweep.is_patched))
    tables = [effects.with_columns(method=pl.lit(sweep.method), checked=pl.lit(None, pl.String))]

    candidates = np.flatnonzero(is_many) if sweep.method == "exact" else np.arange(len(listed))
    chosen, why = _to_check(effects["effect"].to_numpy(), candidates, options.check, options.seed)
    if len(chosen) and sweep.method != "direct":
        job = partial(check_shard, sweep, cells[chosen], cells[chosen[is_many[chosen]]])
        files = work.map("check", job, task.shards(EXACT_SHARD_PROMPTS))
        exact = summarised((work.scratch / name for name in files), sweep.is_patched)
        if sweep.method != "exact":
            tables.append(
                listed[chosen]
                .hstack(exact)
                .with_columns(method=pl.lit("exact"), checked=pl.Series(why))
            )
    elif len(many := np.flatnonzero(is_many)) and sweep.method == "direct":
        chosen = _to_check(effects["effect"].to_numpy(), many, options.check, options.seed)[0]
        work.map("strongest", partial(sweep_shard, sweep, cells[chosen]), shards)
    work.once("effects", lambda shard: shard.table("patch_effects", pl.concat(tables)))
    work.facts["reason"] = effects["reason"].drop_nulls().first()


def _to_check(
    effects: np.ndarray, candidates: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, list[str]]:
    """The strongest, and as many others at random. Those with no effect at all come last."""
    strongest, rest = np.split(
        candidates[np.argsort(-np.abs(effects[candidates]), kind="stable")], [count]
    )
    rest = np.random.default_rng(seed).permutation(rest)
    randoms = rest[np.argsort(effects[rest] == 0, kind="stable")][:count]
    return np.concatenate([strongest, randoms]), ["strongest"] * len(strongest) + ["random"] * len(
        randoms
    )


PATCH_EXPERIMENT = Experiment(
    "patch",
    """Find the heads, MLPs, neurons or latents that carry a task, by patching each in turn.

    It prints the 20 strongest of each method. `share` is the part of the gap between prompt and
    counterfactual that one of them carries. Beside an estimate stand the exact effect and the
    correlation of the two. The views patch_effects and patch_documents have all of them.

    Example: `residb patch --over heads,mlps`

    Example: `residb patch --over residual --by position`""",
    PatchOptions,
    patch,
    charts=("patch_heads", "patch_strongest", "patch_positions", "patch_check"),
)
