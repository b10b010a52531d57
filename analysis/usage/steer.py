"""What follows a prompt, with and without an edit of a feature or a signal."""

from dataclasses import replace

import numpy as np
import polars as pl

from analysis.experiment.declaration import Command
from analysis.interventions.edits import Addition, Edit
from analysis.interventions.measuring import INTACT, Condition, measured
from analysis.interventions.metrics import NEXT_TOKEN
from analysis.tasks.documents import Tokens
from analysis.usage.options import SteerOptions
from analysis.usage.steering_edits import edit_of, with_readable_norm
from ingest.activations.positions import LAST, REPLY
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_model_for_text, typed_tokens
from ingest.text.vocabulary import Vocabulary, detokenizer
from store.execution import stop_dry_run
from store.folder import Folder


def steer(store: Folder, options: SteerOptions) -> pl.DataFrame:
    corpus, model_config, vocabulary = find_model_for_text(store, options)
    count = options.generate or 0
    prompt = typed_tokens(vocabulary, model_config, options.prompt, options, count)
    edit = edit_of(store, corpus, model_config, vocabulary, options)
    layers = model_config.checkpoint.n_layers
    stop_dry_run(
        store, "steer", model_config.cost(2 * (len(prompt) + count), layers, 2 + 2 * count)
    )
    edit = with_readable_norm(store, corpus, model_config, edit)
    compare = _continuations if options.generate else _next_tokens
    rows = compare(model_config, vocabulary, prompt, edit, options)
    return rows.with_columns(
        norm=pl.lit(edit.norm if isinstance(edit, Addition) else None, pl.Float64)
    )


def _next_tokens(
    config: ModelConfig,
    vocabulary: Vocabulary,
    prompt: list[int],
    edit: Edit,
    options: SteerOptions,
) -> pl.DataFrame:
    conditions = [INTACT, Condition("edited", (edit,))]
    (predictions,) = measured(config, Tokens.typed(prompt), conditions, [NEXT_TOKEN])
    texts, columns = dict(vocabulary.table().select("token", "text").iter_rows()), {}
    for name, (logprobs,) in zip(("before", "after"), predictions, strict=True):
        ids = np.argsort(-logprobs[: vocabulary.size], kind="stable")[: options.k]
        columns[f"{name}_token"] = ids.tolist()
        columns[f"{name}_text"] = [texts.get(token) for token in ids.tolist()]
        columns[f"{name}_probability"] = np.exp(logprobs[ids]).tolist()
    return pl.DataFrame(columns).with_row_index("rank", offset=1)


def _continuations(
    config: ModelConfig,
    vocabulary: Vocabulary,
    prompt: list[int],
    edit: Edit,
    options: SteerOptions,
) -> pl.DataFrame:
    from analysis.interventions.applying import engine_edits
    from ingest.model.engine.generation import generate
    from ingest.model.engine.sampling import Sampling

    table, stops = vocabulary.table(), config.checkpoint.end_tokens
    sampling = Sampling(
        options.generate or 0,
        table["token"].to_numpy(),
        stops,
        1,
        options.temperature,
        options.seed,
    )
    typed, onward = Tokens.typed(prompt), replace(edit, at=REPLY) if edit.at == LAST else edit
    conditions = [[], engine_edits(config, typed, [onward])]
    written = dict(generate(config.load(), typed.passages, conditions, sampling))
    texts = [detokenizer(table)(written[line].tokens) for line in sorted(written)]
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
