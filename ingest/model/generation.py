"""Continue a prompt a token at a time, under edits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from ingest.model.interventions import Edit, hooks_of
from ingest.model.language_model import ActivationReader, Model, last_positions


def generate(
    model: Model, prompt: list[int], edits: Sequence[Edit], count: int, choose: Callable
) -> list[int]:
    """`choose` picks each token from the log-probabilities [vocabulary].

    An edit of the last position is made at the prompt's last token, and at every new one.
    """
    tokens = torch.tensor([prompt])
    tokens, _ = model.prepend_bos(tokens, last_positions(tokens))
    onward = [
        replace(edit, last_only=False, first=tokens.shape[1] - 1) if edit.last_only else edit
        for edit in edits
    ]
    fast = model.stepper.knows([edit.site for edit in edits])
    steps = _reusing_keys_and_values if fast else _from_the_start

    def pick(final: Tensor) -> Tensor:
        return tokens.new_tensor([[choose(model.log_probs(final)[0])]])

    return [int(token) for token in islice(steps(model, tokens, onward, pick), count)]


def _reusing_keys_and_values(
    model: Model, tokens: Tensor, edits: list[Edit], pick: Callable
) -> Iterator[Tensor]:
    cache: dict[int, tuple[Tensor, Tensor]] = {}
    while True:
        with model.hooked(hooks_of(edits)):
            x = model.stepper.embed(tokens, cache[0][0].shape[2] if cache else None)
            for index in range(model.checkpoint.n_layers):
                x, (k, v) = model.stepper.block(index, x, past := cache.get(index))
                if past:
                    k, v = torch.cat([past[0], k], dim=2), torch.cat([past[1], v], dim=2)
                cache[index] = k, v
        tokens, edits = pick(x[:, -1]), [replace(edit, first=0) for edit in edits]
        yield tokens


def _from_the_start(
    model: Model, tokens: Tensor, edits: list[Edit], pick: Callable
) -> Iterator[Tensor]:
    while True:
        reader = ActivationReader([model.final_site], last_positions(tokens), {})
        with model.until_read(reader, hooks_of(edits)):
            model.bridge(tokens)
        tokens = torch.cat([tokens, pick(reader.found[model.final_site])], dim=1)
        yield tokens[:, -1:]
