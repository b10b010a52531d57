"""Score a task by a corpus's trigram counts: how much of it is only n-gram statistics?"""

from collections import defaultdict

import numpy as np
import polars as pl

from analysis.behaviour.scoring import Plan, score_rows
from analysis.interventions.measuring import write_effects
from analysis.interventions.metrics import SCORES, all_scores
from store.run import Run
from store.work import Shard

DISCOUNT = 0.75
"""Taken from each count and given to the shorter context (Ney, Essen and Kneser, 1994)."""


def score_by_counts(counts: Run, plan: Plan, shard: Shard, rows: pl.DataFrame) -> None:
    """Trigrams are interpolated with bigrams, and those with unigram counts plus one."""
    wanted: dict[tuple[int, ...], list[tuple[tuple[int, int, int], int]]] = defaultdict(list)
    for line, (prompt, *sides) in enumerate(rows["prompt", "answers", "foils"].rows()):
        for side, members in enumerate(sides):
            for member, ids in enumerate(members):
                for size, token in enumerate(ids):
                    wanted[tuple([*prompt, *ids[:size]][-2:])].append(((line, side, member), token))
    last = list({context[-1] for context in wanted})
    bigrams = _followers(counts.scan("bigram_counts").filter(pl.col("a").is_in(last)), ["a"], "b")
    pairs = pl.LazyFrame(
        [c for c in wanted if len(c) == 2], {"a": pl.Int32, "b": pl.Int32}, orient="row"
    )
    trigrams = _followers(counts.scan("trigram_counts").join(pairs, ["a", "b"]), ["a", "b"], "c")
    seen, unigrams = counts.read("unigram_counts"), np.ones(len(plan.task.corpus.read("tokens")))
    unigrams[seen["token"]] += seen["count"].to_numpy()
    unigrams /= unigrams.sum()

    logprobs: dict[tuple[int, int, int], float] = defaultdict(float)
    missed = set()
    for context, steps in wanted.items():
        chances = _mixed(_mixed(unigrams, bigrams.get(context[-1:])), trigrams.get(context))
        likeliest = chances.argmax()
        for slot, token in steps:
            logprobs[slot] += np.log(chances[token])
            missed |= {slot} if token != likeliest else set()
    shape = len(rows), 2, 1 + max(member for *_, member in logprobs)
    members, is_greedy = np.full(shape, -np.inf), np.zeros(shape, bool)
    for slot, logprob in logprobs.items():
        members[slot], is_greedy[slot] = logprob, slot not in missed
    write_effects(shard, score_rows(plan, _measured(plan, rows, members, is_greedy)))


def _measured(
    plan: Plan, rows: pl.DataFrame, members: np.ndarray, is_greedy: np.ndarray
) -> pl.DataFrame:
    """As rows of `measure`, for the metrics that need only the answers' probabilities."""
    import torch

    from analysis.interventions.answers import Scores

    scores = Scores.of(torch.tensor(members), torch.tensor(is_greedy), plan.task.has_foils)
    columns = dict(zip(SCORES.columns, all_scores(scores).T.numpy(), strict=True))
    columns |= {m.name: m.of_scores(scores).numpy() for m in plan.metrics if m.of_scores}
    labels = {"condition": pl.lit("intact"), "control": pl.lit("trigram-counts"), "draw": pl.lit(0)}
    return rows.select("document", **labels).hstack(pl.DataFrame(columns))


def _followers(counts: pl.LazyFrame, context: list[str], token: str) -> dict[tuple, pl.DataFrame]:
    named = counts.select(*context, "count", token=token).collect()
    return named.partition_by(context, as_dict=True)


def _mixed(shorter: np.ndarray, followers: pl.DataFrame | None) -> np.ndarray:
    if followers is None:
        return shorter
    counts = followers["count"].to_numpy()
    chances = shorter * (DISCOUNT * len(counts) / counts.sum())
    chances[followers["token"].to_numpy()] += (counts - DISCOUNT) / counts.sum()
    return chances
