"""The next tokens after a prompt, before and after adding or erasing a stored feature."""

import logging
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

import polars as pl

from analysis.accessibility.directions import read_directions
from analysis.accessibility.stored_probes import (
    describe,
    kind_with,
    label_of,
    median_norm,
    model_flags,
    probed_in,
    refuse_label_without_class,
    sparse_first,
)
from analysis.experiment.declaration import Command
from analysis.methods.neighbours import unit
from analysis.usage.erasure import load_eraser
from analysis.usage.options import EditOptions, SteerOptions
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus_and_model
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run

if TYPE_CHECKING:
    from ingest.model.interventions import Edit

log = logging.getLogger("residb")


def steer(store: Folder, options: SteerOptions) -> pl.DataFrame:
    import torch

    from ingest.model.interventions import sweep
    from ingest.model.language_model import last_positions

    corpus, model_config = find_corpus_and_model(store, options)
    vocabulary = Vocabulary(corpus.spec["model"])
    tokens = torch.tensor(vocabulary.encode([options.prompt]))
    if not tokens.numel():
        raise UserError("The prompt is empty. Give some text.")
    edit = _edit(store, corpus, model_config, options)

    model = model_config.load()
    swept = sweep(model, tokens, [[], [edit]], [model.final_site], last_positions(tokens))
    texts = dict(corpus.read("tokens").select("token", "text").iter_rows())
    columns = {}
    for name, found in zip(("before", "after"), swept, strict=True):
        logprobs = model.log_probs(found[model.final_site])[0, : vocabulary.size]
        best, ids = logprobs.topk(min(options.k, vocabulary.size))
        columns[f"{name}_token"] = ids.tolist()
        columns[f"{name}_text"] = [texts.get(token) for token in ids.tolist()]
        columns[f"{name}_probability"] = best.exp().tolist()
    return pl.DataFrame(columns).with_row_index("rank", offset=1)


def hook(store: Folder, options: EditOptions) -> tuple[str, Callable]:
    edit = _edit(store, *find_corpus_and_model(store, options), options)
    return edit.site, lambda activation, hook=None: edit(activation)


def _edit(store: Folder, corpus: Run, model_config: ModelConfig, options: EditOptions) -> "Edit":
    import torch

    from analysis.methods.erasers import in_float32
    from ingest.model.interventions import add, erase

    ids = map(Vocabulary(corpus.spec["model"]).token, options.bigram or ())
    feature = options.feature or "bigram:{},{}".format(*ids)
    site = model_config.checkpoint.site(options.depth).name
    run = _stored(store, corpus, model_config, options, feature)
    log.info("Using run %s: %s", run.id, "an eraser" if options.erase else describe(run))
    if options.erase:
        eraser = load_eraser(run, feature)
        return erase(site, lambda x: in_float32(eraser, x.device)(x))
    norm = median_norm(store, run) if options.norm is None else options.norm
    direction = torch.tensor(unit(read_directions(run, [feature])[1][0]))
    return add(site, norm * direction, last_only=not options.everywhere)


def _stored(
    store: Folder, corpus: Run, model_config: ModelConfig, options: EditOptions, feature: str
) -> Run:
    """The run named, or the latest, that has the feature's probe or eraser for these options."""
    kind = "erasure" if options.erase else kind_with(feature)
    if options.erase and kind_with(feature) == "labels":
        raise UserError("A label has a direction to add, but no eraser. Leave out --erase.")
    place = (
        kind,
        corpus.corpus,
        model_config.checkpoint.name,
        model_config.checkpoint.site(options.depth).name,
    )
    fitting = [
        run
        for run in ([store.get(options.run)] if options.run else store.current(kind))
        if (run.kind, run.corpus, run.model, run.spec.get("site")) == place
        and run.spec.get("control", "none") == "none"
        and store.get(run.inputs.get("capture") or run.inputs["none 0"]).spec["bos"] == options.bos
    ]
    for run in reversed(sparse_first(fitting)):
        if feature in (run.read("erasers")["feature"] if options.erase else probed_in(run)):
            return run
    refuse_label_without_class(fitting, feature)
    command = {
        "erasure": ["usage", "erasure", "--feature", feature, "--depth"],
        "probe": ["probe", "--feature", feature, "--depths"],
        "labels": ["probe-labels", label_of(feature), "--depths"],
    }[kind]
    command += [str(options.depth), *model_flags(options)]
    raise UserError(
        f"{f'Run {options.run}' if options.run else 'The store'} has no "
        f"{'eraser' if options.erase else 'probe'} for {feature} at depth {options.depth} "
        f"{'with' if options.bos else 'without'} --bos. "
        + ("Leave out --run." if options.run else f"Run `{shlex.join(['residb', *command])}`.")
    )


STEER_COMMAND = Command(
    "usage steer",
    """Show the likeliest next tokens of a prompt, before and after editing a stored feature.

    Example: `residb usage steer "We met at the" --bigram " in" " the"`""",
    SteerOptions,
    steer,
)
