"""The next tokens after a prompt, before and after adding or erasing a stored feature."""

from collections.abc import Callable

import polars as pl
import torch

from analysis.directions import read_directions
from analysis.geometry.options import ProbeChoice
from analysis.methods.erasers import in_float32
from analysis.methods.neighbours import unit
from analysis.selection import find_subject
from analysis.stored_probes import find_probe
from analysis.usage.adding import median_norm
from analysis.usage.erasing import load_eraser
from analysis.usage.options import EditOptions, SteerOptions
from ingest.capture import Subject
from ingest.interventions import Edit, add, erase, sweep
from ingest.model import last_places
from ingest.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run


def steer(store: Folder, options: SteerOptions) -> pl.DataFrame:
    corpus, subject = find_subject(store, options)
    vocabulary = Vocabulary(corpus.spec["model"])
    tokens = torch.tensor(vocabulary.encode([options.prompt]))
    if not tokens.numel():
        raise UserError("The prompt is empty. Give some text.")
    edit = _edit(store, corpus, subject, options)

    model = subject.load()
    swept = sweep(model, tokens, [[], [edit]], [model.final_site], last_places(tokens))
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
    edit = _edit(store, *find_subject(store, options), options)
    return edit.site, lambda activation, hook=None: edit(activation)


def _edit(store: Folder, corpus: Run, subject: Subject, options: EditOptions) -> Edit:
    ids = map(Vocabulary(corpus.spec["model"]).token, options.bigram or ())
    feature = options.feature or "bigram:{},{}".format(*ids)
    site, model = subject.checkpoint.site(options.depth).name, subject.checkpoint.name
    if options.erase:
        for run in reversed(store.current("erasure")):
            here = (run.corpus, run.model, run.spec["site"]) == (corpus.corpus, model, site)
            if here and feature in run.read("erasers")["feature"]:
                eraser = load_eraser(run, feature)
                return erase(site, lambda x, e=eraser: in_float32(e, x.device)(x))  # type: ignore[misc]
        raise UserError(
            f"The store has no eraser for {feature} at depth {options.depth}. "
            f"Run `residb usage erasure --feature {feature} --depth {options.depth}`."
        )
    probes = find_probe(store, ProbeChoice(corpus=corpus.corpus, model=model, site=site), feature)
    norm = median_norm(store, probes) if options.norm is None else options.norm
    direction = torch.tensor(unit(read_directions(probes, [feature])[1][0]))
    return add(site, norm * direction, last_only=not options.everywhere)
