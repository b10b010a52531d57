"""Find probes that are already in the store."""

import shlex
from typing import Any

import numpy as np

from analysis.accessibility.search_options import ProbeChoice, TargetOptions
from ingest.activations.capture import stored_activations
from ingest.text.corpus import find_corpus, find_model
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run

NORM_ROWS = 20_000


def model_flags(options: Any) -> list[str]:
    """The user's choice of corpus, model and BOS, to repeat in a command that we advise."""
    given = {"--corpus": options.corpus, "--model": options.model}
    flags = [word for pair in given.items() if pair[1] for word in pair]
    return flags + ["--bos"] * getattr(options, "bos", False)


def _advice(choice: ProbeChoice, feature: str | None) -> str:
    """How to make the probes that the choice asks for."""
    if choice.run:
        return "Leave out --run, or name another from `residb runs`."
    given = {"--feature": feature, "--depths": choice.depth, "--sites": choice.site}
    given |= {"--negatives": choice.negatives, "--context": choice.context}
    flags = [str(word) for pair in given.items() if pair[1] is not None for word in pair]
    return f"Run `{shlex.join(['residb', 'probe', *flags, *model_flags(choice)])}`."


def find_probes(store: Folder, choice: ProbeChoice, feature: str | None = None) -> list[Run]:
    """The runs of real probes that fit the choice and have the feature, if any. Oldest first."""
    corpus = find_corpus(store, choice.corpus)
    checkpoint = find_model(store, corpus, choice.model)
    where = choice.site or choice.depth
    wanted = {
        "site": None if where is None else checkpoint.site(where).name,
        "negatives": choice.negatives,
        "context": choice.context,
        "control": "none",
    }
    runs = [
        run
        for run in store.current("probe")
        if (run.corpus, run.model) == (corpus.corpus, checkpoint.name)
        and all(value in (None, run.spec[key]) for key, value in wanted.items())
    ]
    if choice.run:
        runs = [run for run in runs if run.id == store.get(choice.run).id]
    runs = [run for run in runs if feature is None or feature in run.read("fits")["feature"]]
    if not runs:
        what = f"probe for {feature}" if feature else f"probes of {checkpoint.name}"
        raise UserError(f"The store has no such {what}. {_advice(choice, feature)}")
    return runs


def find_probe(store: Folder, choice: ProbeChoice, feature: str, widest: bool = False) -> Run:
    """The latest run that fits the choice and has a probe for the feature, or the widest such."""
    runs = find_probes(store, choice, feature)
    return (by_width(runs) if widest else runs)[-1]


def by_width(runs: list[Run]) -> list[Run]:
    """In the order of how many probes they hold, and of time among equals. Supporting runs lead."""
    return sorted(runs, key=lambda r: (not r.supporting, r.read("spectra")["features"].item()))


def named_bigram(corpus: Run, options: TargetOptions) -> tuple[int, int]:
    """The bigram that two texts or `--ids` name."""
    vocabulary, texts = Vocabulary(corpus.spec["model"]), options.texts
    if options.ids and not options.texts and not options.feature:
        return vocabulary.check(options.ids[0]), vocabulary.check(options.ids[1])
    if len(texts) != 2 or options.ids or options.feature:
        raise UserError('Name one bigram, as two texts such as " to" " a" or as --ids 281 247.')
    return vocabulary.token(texts[0]), vocabulary.token(texts[1])


def named_feature(corpus: Run, options: TargetOptions) -> str:
    if options.feature and not options.texts and not options.ids:
        return options.feature
    return "bigram:{},{}".format(*named_bigram(corpus, options))


def describe(run: Run) -> str:
    return "{site}, {negatives} negatives, {context} context".format(**run.spec)


def median_norm(store: Folder, probes: Run) -> float:
    """Of the residual stream at the probes' site, in ordinary training text, position 0 aside."""
    sample, capture = (store.get(probes.inputs[role]) for role in ("sample", "capture"))
    stop = sample.facts["natural"]["train"][1] or sample.facts["training_rows"]
    rows = np.unique(np.linspace(0, stop - 1, NORM_ROWS).astype(np.int64))
    vectors = stored_activations(capture, probes.spec["site"]).take(rows).astype(np.float32)
    return float(np.median(np.linalg.norm(vectors, axis=1)))
