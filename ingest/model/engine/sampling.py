"""Choose each line's next token on the device, with random numbers that belong to its prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ingest.model.network import Network

_WORD = 2**32 - 1


@dataclass(frozen=True)
class Sampling:
    """How many continuations to write, how long they may be, and how their tokens are chosen."""

    new_tokens: int
    tokens: np.ndarray
    """The ids that may be chosen. A model often has more rows than its tokenizer has tokens."""
    stops: Sequence[int] = ()
    """The tokens that end a text."""
    samples: int = 1
    """The number of continuations of each prompt under each condition."""
    temperature: float = 0
    """The softmax's temperature. At 0, the likeliest token is taken."""
    seed: int = 0
    top_p: float = 1
    """Only the likeliest tokens that together have this much probability may be sampled."""


class Sampler:
    """Samples tokens by adding Gumbel noise to the logits and taking the largest.

    A step's noise depends only on the prompt, the sample's number and the seed. So two conditions
    write the same text until an edit changes which token wins.
    """

    def __init__(
        self,
        network: Network,
        sampling: Sampling,
        prompts: Sequence[np.ndarray],
        samples: np.ndarray,
    ) -> None:
        self.temperature, self.top_p, self.put = sampling.temperature, sampling.top_p, network.put
        barred = np.full(network.checkpoint.vocabulary, -np.inf, np.float32)
        barred[sampling.tokens[sampling.tokens < len(barred)]] = 0
        self.barred = self.put(barred)
        self.keys = np.stack(
            [
                np.random.default_rng([sampling.seed, sample, len(prompt), *prompt]).integers(
                    _WORD, size=sampling.new_tokens
                )
                for prompt, sample in zip(prompts, samples, strict=True)
            ]
        )
        """[line, step]"""
        self.mixed_ids = _mixed(self.put(np.arange(len(barred))))

    def choose(self, logits: Tensor, lines: np.ndarray, step: int) -> Tensor:
        """Choose the next token [line] of some lines, from their logits [line, vocabulary]."""
        scores = logits + self.barred
        if self.temperature:
            if self.top_p < 1:
                scores = _nucleus(scores, self.temperature, self.top_p)
            keys, shared = np.unique(self.keys[lines, step], return_inverse=True)
            bits = _mixed(self.mixed_ids ^ self.put(keys)[:, None]) >> 9
            uniform = (bits.float() + 0.5) / 2**23
            scores = scores - self.temperature * (-uniform.log()).log()[self.put(shared)]
        return scores.argmax(1)


def _nucleus(scores: Tensor, temperature: float, top_p: float) -> Tensor:
    """Bar each token whose likelier rivals together have a probability of `top_p` or more."""
    ordered = scores.sort(1, descending=True).values
    shares = (ordered / temperature).softmax(1)
    kept = (shares.cumsum(1) - shares < top_p).sum(1, keepdim=True)
    return scores.masked_fill(scores < ordered.gather(1, kept - 1), -np.inf)


def _mixed(x: Tensor) -> Tensor:
    """Hash 32-bit integers. Unlike torch's generators, this gives the same on every device."""
    for _ in range(2):
        x = (x ^ (x >> 16)) * 73_244_475 & _WORD
    return x ^ (x >> 16)
