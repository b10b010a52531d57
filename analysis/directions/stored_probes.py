"""Find probes that are already in the store."""

import logging
import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from analysis.directions.search_options import ProbeChoice, TargetOptions
from analysis.methods.geometry import median_norm
from ingest.activations.capture import stored_activations
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus, find_model
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError, unknown
from store.folder import Folder
from store.history import History
from store.run import Run

log = logging.getLogger("residb")

LABEL_PREFIX, PAIR_PREFIX = "label:", "pair:"
LEARNED_FILE = "attention.safetensors"
"""The weights of a probe that has learned its pooling."""
NORM_ROWS = 20_000


def model_flags(options: Any) -> list[str]:
    """The user's choice of corpus, model and BOS, to repeat in a command that we advise."""
    given = {"--corpus": options.corpus, "--model": options.model}
    flags = [word for pair in given.items() if pair[1] for word in pair]
    return flags + {True: ["--bos"], False: ["--no-bos"], None: []}[getattr(options, "bos", None)]


def _advice(choice: ProbeChoice, feature: str | None) -> str:
    """How to make the probes that the choice asks for."""
    if choice.run:
        return "Leave out --run, or name another from `residb runs`."
    given = {"--feature": feature, "--depths": choice.depth, "--sites": choice.site}
    given |= {"--negatives": choice.negatives, "--context": choice.context}
    command = ["probe"]
    if feature and feature.startswith(LABEL_PREFIX):
        command = ["probe-labels", label_of(feature)]
        given = {"--depths": choice.depth, "--sites": choice.site}
    if kind_with(feature) == "pairs":
        command, given = ["pairs"], {"--feature": feature, "--depths": choice.depth}
    flags = [str(word) for pair in given.items() if pair[1] is not None for word in pair]
    return f"Run `{shlex.join(['residb', *command, *flags, *model_flags(choice)])}`."


def matching_runs(store: Folder, choice: ProbeChoice, kind: str) -> list[Run]:
    """The runs of real probes of features or of labels that fit the choice. Oldest first."""
    corpus = find_corpus(store, choice.corpus)
    checkpoint = find_model(store, corpus, choice.model)
    where = choice.site or choice.depth
    site = None if where is None else checkpoint.site(where).name
    wanted = {"site": site, "negatives": choice.negatives, "context": choice.context}
    return [
        run
        for run in store.current(kind)
        if (run.corpus, run.model) == (corpus.corpus, checkpoint.name)
        and run.spec.get("control", "none") == "none"
        and all(value in (None, run.spec.get(key)) for key, value in wanted.items())
        and (choice.run is None or run.id == store.get(choice.run).id)
    ]


def kind_with(feature: str | None) -> str:
    """The kind of run that holds a feature's direction."""
    return {"label": "labels", "pair": "pairs"}.get(
        feature.partition(":")[0] if feature and ":" in feature else "", "probe"
    )


def label_of(feature: str) -> str:
    """The label in a direction's name, label:LABEL or label:LABEL=CLASS."""
    return feature.removeprefix(LABEL_PREFIX).partition("=")[0]


def probed_in(run: Run) -> list[str]:
    return run.read("fits")["feature"].to_list() if run.kind == "probe" else run.facts["features"]


def sparse_first(runs: list[Run]) -> list[Run]:
    """So that a sparse probe is taken for a label's direction only if there is no other."""
    return sorted(runs, key=lambda run: run.spec.get("k") is None)


def no_direction(name: str) -> UserError:
    return UserError(
        f"{name} has learned its pooling, and so has no single direction. For one, probe it with "
        "--pool mean."
    )


def refuse_label_without_class(runs: list[Run], feature: str) -> None:
    for run in reversed(runs):
        if run.facts.get("learned") == feature:
            raise no_direction(feature)
        if run.kind == "labels" and label_of(feature) == run.spec["label"]:
            raise unknown("direction", feature, run.facts["features"])


def find_probes(store: Folder, choice: ProbeChoice, feature: str | None = None) -> list[Run]:
    """Those that fit the choice and have the feature, if one is named. There must be some."""
    fitting = matching_runs(store, choice, kind_with(feature))
    if runs := [run for run in fitting if feature is None or feature in probed_in(run)]:
        return sparse_first(runs)
    refuse_label_without_class(fitting, feature or "")
    what = f"probe for {feature}" if feature else "probes"
    raise UserError(f"The store has no such {what}. {_advice(choice, feature)}")


def find_probe(store: Folder, choice: ProbeChoice, feature: str, widest: bool = False) -> Run:
    """The latest run that fits the choice and has a probe for the feature, or the widest such."""
    runs = find_probes(store, choice, feature)
    return _taken(by_probe_count(runs) if widest and runs[0].kind == "probe" else runs, feature)


def _taken(candidates: list[Run], feature: str) -> Run:
    """The last of them. Where another would have been a different direction, it says so."""
    run = candidates[-1]
    rivals = [other for other in candidates[:-1] if not other.supporting]
    if rivals:
        log.warning(
            "%d runs have a direction for %s. This uses that of run %s, on %s: %s. "
            "Another is run %s, on %s: %s. Name the run to choose.",
            *(len(rivals) + 1, feature, run.id, run.corpus, describe(run)),
            *(rivals[-1].id, rivals[-1].corpus, describe(rivals[-1])),
        )
    return run


def find_for_model(
    store: Folder,
    model_config: ModelConfig,
    corpus: Run | None,
    feature: str,
    site: Site,
    named: str | None,
    eraser: bool = False,
    or_learned: bool = False,
) -> Run:
    """The run `named`, or else the latest, with a feature's direction or eraser for this model.

    One of this corpus is preferred, but a direction is the model's, and serves on any text. With
    `or_learned`, a probe that has learned its pooling will do, though it has no direction.
    """
    kind, options = "erasure" if eraser else kind_with(feature), model_config.options
    specs = History(store.runs()).specs
    what = {"erasure": "eraser", "pairs": "code"}.get(kind, "probe")
    runs = [
        run
        for run in ([store.get(named)] if named else store.current(kind))
        if (run.kind, run.spec.get("site")) == (kind, site.name)
        and run.spec.get("control", "none") == "none"
    ]
    having = [
        r
        for r in runs
        if feature in (r.read("erasers")["feature"] if eraser else probed_in(r))
        or (or_learned and r.facts.get("learned") == feature)
    ]
    of_model = [
        run for run in having if model_config.checkpoint.defines.items() <= run.pins.items()
    ]
    if fitting := sparse_first(
        [run for run in of_model if specs[run.id]["bos"] == model_config.bos]
    ):
        fitting.sort(key=lambda run: corpus is not None and run.corpus == corpus.corpus)
        return _taken(fitting, feature)
    if not having:
        refuse_label_without_class(runs, feature)
    where = ["--depths", str(site.depth)] if site.is_residual else ["--sites", site.name]
    command = {
        "erasure": ["usage", "erasure", "--feature", feature, "--depth", str(site.depth)],
        "probe": ["probe", "--feature", feature, *where],
        "labels": ["probe-labels", label_of(feature), *where],
        "pairs": ["pairs", "--feature", feature, "--depths", str(site.depth)],
    }[kind]
    if model_config.bos == (model_config.checkpoint.added_bos is not None):
        options = replace(options, bos=None)
    raise UserError(
        f"{f'Run {named}' if named else 'The store'} has no {what} for {feature} at "
        f"{f'depth {site.depth}' if site.is_residual else site.name} "
        f"{'with' if model_config.bos else 'without'} --bos"
        + (
            f", but only one of another model, {having[-1].model}. "
            if having and not of_model
            else ". "
        )
        + (
            "Name another."
            if named
            else f"Run `residb {shlex.join(command + model_flags(options))}`."
        )
    )


def by_probe_count(runs: list[Run]) -> list[Run]:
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
    if run.kind == "pairs":
        return "{site}, pair codes".format(**run.spec)
    if run.kind == "erasure":
        return "{site}, an eraser".format(**run.spec)
    if run.kind == "labels":
        return "{site}, {method}, {pool} pooling".format(**run.spec) + (
            f", {run.spec['k']} units" if run.spec["k"] else ""
        )
    return "{site}, {negatives} negatives, {context} context".format(**run.spec)


def typical_norm(store: Folder, probes: Run) -> float:
    """The median norm at the probes' site, in ordinary training text, position 0 aside.

    For a label or for pair codes, it is that of the vectors that they were made from.
    """
    if probes.kind != "probe":
        return probes.facts["median_norm"]
    sample, capture = (store.get(probes.inputs[role]) for role in ("sample", "capture"))
    stop = sample.facts["natural"]["train"][1] or sample.facts["training_rows"]
    rows = np.unique(np.linspace(0, stop - 1, NORM_ROWS).astype(np.int64))
    return median_norm(stored_activations(capture, probes.spec["site"]).take(rows))
