"""`usage steer` and `Store.hook`, which name one edit of `look` by flags of their own."""

import logging
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from analysis.directions.stored_probes import typical_norm
from analysis.experiment.declaration import Command
from analysis.interventions import requests
from analysis.interventions.edits import Addition
from analysis.interventions.lengths import median_norm_at
from analysis.look import reading
from analysis.look.edited_prompt import EditedPrompt
from analysis.look.seen import preset
from analysis.signals.finding import find_signals, sae_names, with_directions
from analysis.signals.names import parse
from analysis.tasks.documents import Prompts
from analysis.usage.options import HookOptions, SteerOptions
from ingest.activations.passages import passages_of
from ingest.activations.sequences import at_most, every_position, list_sequences
from ingest.text.corpus import find_model_for_text
from store.errors import UserError
from store.folder import Folder

log = logging.getLogger("residb")

NORM_TOKENS = 2000


def steer(store: Folder, options: SteerOptions) -> pl.DataFrame:
    edits = (_request(store, options, "reply"),)
    writing = {"temperature": options.temperature, "seed": options.seed}
    seen = preset(store, options.prompt, options, edits=edits, probes=options.run, **writing)
    if options.generate:
        texts = seen.text(options.generate)["text"]
        rows = pl.DataFrame({"edit": ["without", "with"], "continuation": texts})
    else:
        sides = [
            reading.next_tokens(seen.prompt, options.k, is_edited)
            .select("token", "text", probability="prob")
            .select(pl.all().name.prefix(side))
            for side, is_edited in (("before_", False), ("after_", True))
        ]
        rows = sides[0].hstack(sides[1]).with_row_index("rank", offset=1)
    return rows.with_columns(norm=pl.lit(getattr(seen.prompt.edits[0], "norm", None), pl.Float64))


def hook(store: Folder, options: HookOptions) -> tuple[str, Callable]:
    from analysis.interventions.applying import engine_edits

    request = _request(store, options, "last")
    needs_norm = request.kind == "add" and not request.norms
    edits = (replace(request, norms=(1,)) if needs_norm else request,)
    prompt = preset(store, "1", options, edits=edits, probes=options.run).prompt
    (edit,) = prompt.edits
    if needs_norm and isinstance(edit, Addition):
        edit = replace(edit, norm=_median_norm(prompt, edit))
    (change,) = engine_edits(prompt.config, Prompts(prompt.task, prompt.task.rows), [edit])
    if change.read_sites:
        raise UserError(
            "A transcoder's latent is read at one site and set at another, so one hook cannot set "
            "it. Add its direction, or ablate it with `look` or `behaviour`."
        )
    return change.site.name, lambda activation, hook=None: change(activation)


def _request(store: Folder, options: HookOptions, at: str) -> requests.Request:
    """Spell the edit as `look` takes it. `at` has its positions, unless it is made everywhere."""
    corpus, config, vocabulary = find_model_for_text(store, options)
    typed = options.feature or ""
    if options.bigram:
        typed = "bigram:{},{}".format(*map(vocabulary.token, options.bigram))
    name = parse(typed, options.depth, sae_names(store))
    if options.erase and name.kind != "probe":
        raise UserError(f"{typed} has no eraser. Leave out --erase, or try --to 0.")
    if options.erase:
        return requests.erase(name.text, at="all")
    (signal,) = with_directions(find_signals(store, corpus, config, [name.text], options.run))
    if options.depth not in (HookOptions.depth, signal.site.depth):
        raise UserError(f"{name.text} is at depth {signal.site.depth}. Leave out --depth.")
    at = "all" if options.everywhere else at
    if options.to is not None:
        return requests.ablate(name.text, to=options.to, at=at)
    return requests.add(name.text, norm=() if options.norm is None else options.norm, at=at)


def _median_norm(prompt: EditedPrompt, edit: Addition) -> float:
    """That of the activations at its site, in training text, position 0 aside."""
    (signal,), corpus = edit.signals, prompt.task.stored_corpus
    if signal.source and signal.kind in ("probe", "pair"):
        return typical_norm(prompt.store, signal.source)
    if corpus is None:
        raise UserError("Give --norm or --to, or name a --corpus to take the median norm from.")
    sequences = list_sequences(corpus, "train").filter(pl.col("length") > 1)
    rows = every_position(corpus, at_most(sequences, NORM_TOKENS, 0)).filter(pl.col("position") > 0)
    norm = median_norm_at(prompt.model, passages_of(corpus, rows), signal.site)
    log.info("The added vector has the median norm at %s, which is %.3g.", signal.site.name, norm)
    return norm


STEER_COMMAND = Command(
    "usage steer",
    """Show the next tokens of a prompt, or continue it, with and without an edit.

    The edit adds the direction of a stored feature or of any signal, sets it, or erases it.
    `residb look` takes any edits, and has more views.

    Example: `residb usage steer "We met at the" --bigram " in" " the"`

    Example: `residb usage steer "I think" --feature vector:mine.npy@3 --norm 8 --generate 30`""",
    SteerOptions,
    steer,
)
