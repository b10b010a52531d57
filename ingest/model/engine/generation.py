"""Continue a prompt a token at a time, under edits."""

from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ingest.model.attention import KeysValues
from ingest.model.engine.batches import Batch, last, last_onward
from ingest.model.engine.edits import Condition
from ingest.model.engine.passages import Passages
from ingest.model.engine.passes import Pass
from ingest.model.engine.readouts import activation
from ingest.model.engine.windows import Cells, Window
from ingest.model.network import Network


def generate(
    network: Network,
    prompt: list[int],
    edits: Condition,
    count: int,
    choose: Callable[[Tensor], int],
    stops: Container[int] = (),
) -> list[int]:
    """Up to `count` tokens. It ends before any token in `stops`.

    `choose` picks each token from the log-probabilities [vocabulary]. An edit of the last position
    is made at the prompt's last token, and at every new one.
    """
    onward = [replace(edit, where=last_onward) if edit.where is last else edit for edit in edits]
    fast = network.stepper.knows([edit.site for edit in edits])
    fast &= all(edit.is_pointwise for edit in edits)
    tokens, past, constants = list(prompt), dict[int, KeysValues](), dict[int, tuple]()
    while len(tokens) < len(prompt) + count:
        passages = replace(Passages.of([tokens]), prompt_lengths=np.array([len(prompt)]))
        batch = Batch(passages, np.arange(1), network.bos)
        window = Window.ends(batch, network.device, (batch.lengths - 1) * bool(past))
        one = Pass(network, Cells(window, constants), {0: onward}, [activation(network.final)])
        ids, newest = window.put(window.of(batch.tokens)), dict[int, KeysValues]()
        if fast:
            blocks = range(network.checkpoint.n_layers)
            one.step(network.embed(ids, window.layout), blocks, past, keys_values=newest)
        else:
            one.through_bridge(ids)
        for block, (keys, values) in newest.items():
            if block in past:
                keys, values = map(_joined, past[block], (keys, values))
            past[block] = keys, values
        if (token := choose(network.log_probs(one.results()[0][0])[0])) in stops:
            break
        tokens.append(token)
    return tokens[len(prompt) :]


def _joined(earlier: Tensor, later: Tensor) -> Tensor:
    return torch.cat([earlier, later], dim=2)
