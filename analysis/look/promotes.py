"""Read a direction, or a text's residual at each depth, as tokens: the logit lens."""

import polars as pl

from analysis.experiment.declaration import Command
from analysis.look import reading
from analysis.look.seen import preset
from analysis.signals.finding import check_widths, find_signals, with_directions
from analysis.signals.options import PromotesOptions
from analysis.signals.promoted import promoted_by
from analysis.signals.signal import Scalar
from analysis.signals.trained_subspaces import axes_of, by_axis
from ingest.model.config import ModelConfig
from ingest.model.sites import Part
from ingest.text.corpus import find_model_for_text
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.execution import stop_dry_run
from store.folder import Folder

_WRITING = (Part.INPUT, Part.OUTPUT, Part.ATTENTION, Part.MLP, Part.HEADS, Part.NEURONS)


def promotes(store: Folder, options: PromotesOptions) -> pl.DataFrame:
    if options.text is not None:
        return _by_depth(store, options)
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    k = min(options.k, vocabulary.size)
    signals = find_signals(store, corpus, model_config, [str(options.signal)], options.probes)
    if len(signals) > 1:
        raise UserError(f"{options.signal} names {len(signals)} signals. Name one.")
    (signal,), axes = signals, with_directions(axes_of(signals[0]))
    if signal.site.part not in _WRITING:
        raise UserError(f"Nothing at {signal.site.name} is written to the residual. Name a neuron.")
    check_widths(model_config, signals)
    stop_dry_run(store, "promotes", model_config.cost(0, 0, 1))
    return by_axis([_of_direction(model_config, vocabulary, axis, k) for axis in axes])


def _of_direction(
    model_config: ModelConfig, vocabulary: Vocabulary, signal: Scalar, k: int
) -> pl.DataFrame:
    import torch

    model, site = model_config.load(), signal.site
    vector = model.put(torch.tensor(signal.direction(model_config.widths([site.name])[site.name])))
    written = model.writing.direction(site, vector)
    return promoted_by(model, vocabulary, written, k)


def _by_depth(store: Folder, options: PromotesOptions) -> pl.DataFrame:
    """Give the view lens of `look`, at the last position."""
    prompt = preset(store, str(options.text), options).prompt
    rows = reading.lens(prompt, options.k, None, is_last_only=True)
    return rows.drop("position").rename({"prob": "probability"})


PROMOTES_COMMAND = Command(
    "promotes",
    """Show the tokens that a direction raises and lowers, or a text's next tokens at each depth.

    Both read the residual straight through the final norm and the unembedding, so they leave out
    what later blocks make of it. A raised token's logit is the one that the model would give it,
    less the mean, if the direction were its whole final residual. The lowered tokens are those
    of the opposite direction, with the sign turned.

    Example: `residb promotes neuron:5.100`

    Example: `residb promotes --text "The capital of France is" --k 3`""",
    PromotesOptions,
    promotes,
)
