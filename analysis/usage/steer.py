"""What follows a prompt, with and without an edit of a feature or a signal."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from analysis.experiment.declaration import Command
from analysis.usage.options import SteerOptions
from analysis.usage.steering_edits import Addition, edit_of
from ingest.model.engine.passages import Passages
from ingest.text.corpus import find_model_for_text, typed_tokens
from ingest.text.vocabulary import Vocabulary, detokenizer
from store.execution import stop_dry_run
from store.folder import Folder

if TYPE_CHECKING:
    from torch import Tensor

    from ingest.model.engine.edits import Edit
    from ingest.model.language_model import Model


def steer(store: Folder, options: SteerOptions) -> pl.DataFrame:
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    count = options.generate or 0
    prompt = typed_tokens(vocabulary, model_config, options.prompt, options, count)
    edit, norm = edit_of(store, corpus, model_config, vocabulary, options), options.norm
    layers = model_config.checkpoint.n_layers
    stop_dry_run(
        store, "steer", model_config.cost(2 * (len(prompt) + count), layers, 2 + 2 * count)
    )
    model = model_config.load()
    if isinstance(edit, Addition):
        norm = edit.readable_norm() if norm is None else norm
        edit = edit.of_length(norm)
    compare = _continuations if options.generate else _next_tokens
    rows = compare(model, vocabulary, prompt, edit, options)
    return rows if norm is None else rows.with_columns(norm=pl.lit(norm, pl.Float64))


def _next_tokens(
    model: "Model", vocabulary: Vocabulary, prompt: list[int], edit: "Edit", options: SteerOptions
) -> pl.DataFrame:
    from ingest.model.engine.readouts import of_log_probs

    readout = of_log_probs(model, lambda logprobs: logprobs[:, : vocabulary.size])
    (predictions,) = model.collect(Passages.of([prompt]), [[], [edit]], [readout])
    texts, columns = dict(vocabulary.table().select("token", "text").iter_rows()), {}
    for name, (logprobs,) in zip(("before", "after"), predictions, strict=True):
        best, ids = logprobs.topk(min(options.k, vocabulary.size))
        columns[f"{name}_token"] = ids.tolist()
        columns[f"{name}_text"] = [texts.get(token) for token in ids.tolist()]
        columns[f"{name}_probability"] = best.exp().tolist()
    return pl.DataFrame(columns).with_row_index("rank", offset=1)


def _continuations(
    model: "Model", vocabulary: Vocabulary, prompt: list[int], edit: "Edit", options: SteerOptions
) -> pl.DataFrame:
    from ingest.model.engine.generation import generate

    table = vocabulary.table()
    ids, stops = table["token"].to_numpy(), model.checkpoint.end_tokens

    def continued(edits: list["Edit"]) -> list[int]:
        rng = np.random.default_rng(options.seed)

        def choose(logprobs: "Tensor") -> int:
            """Gumbel's trick, by which the two texts stay together until the edit parts them."""
            noise = options.temperature * rng.gumbel(size=len(ids))
            return int(ids[np.argmax(logprobs.cpu().numpy()[ids] + noise)])

        return generate(model, prompt, edits, options.generate or 0, choose, stops)

    texts = [*map(detokenizer(table), (continued([]), continued([edit])))]
    return pl.DataFrame({"edit": ["without", "with"], "continuation": texts})


STEER_COMMAND = Command(
    "usage steer",
    """Show the next tokens of a prompt, or continue it, with and without an edit.

    The edit adds the direction of a stored feature or of any signal, sets it, or erases it.

    Example: `residb usage steer "We met at the" --bigram " in" " the"`

    Example: `residb usage steer "I think" --feature vector:mine.npy@3 --norm 8 --generate 30`""",
    SteerOptions,
    steer,
)
