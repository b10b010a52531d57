"""The games that a model is trained on, and the legal moves at each of their positions."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ingest.games import othello
from ingest.games.options import TrainOptions
from ingest.text.corpus import read_sequences
from ingest.text.splits import shuffled
from store.run import Run

_OWN_STREAM = 2**31
"""Above every seed that `residb games` takes, so that no game of a corpus is made again."""


def training_games(
    corpus: Run, options: TrainOptions
) -> tuple[int, Callable[[int, int], list[np.ndarray]]]:
    """How many games there are, and a function from (first, count) to those games' tokens."""

    def generate(first: int, count: int) -> list[np.ndarray]:
        rng = np.random.default_rng([_OWN_STREAM, options.seed, first])
        games = othello.random_games(count, rng)[:, : corpus.facts["longest"]]
        return [othello.TOKEN_OF[moves[moves != othello.NO_MOVE]] for moves in games]

    if options.games:
        return options.games, generate
    epochs = (shuffled(corpus, "train", [options.seed, n]) for n in range(options.epochs))
    order = pl.concat(epochs)["sequence"]

    def read(first: int, count: int) -> list[np.ndarray]:
        games = read_sequences(corpus, order[first : first + count])
        return [games[sequence] for sequence in order[first : first + count]]

    return len(order), read


def legal_next_moves(games: list[np.ndarray]) -> np.ndarray:
    """[game, position, token]: whether that Othello token may follow. None may after the end."""
    moves = np.full((len(games), othello.MOVES), othello.NO_MOVE)
    for line, tokens in zip(moves, games, strict=True):
        line[: len(tokens)] = othello.SQUARE_OF[tokens]
    legal = othello.replay(moves).legal * (moves != othello.NO_MOVE)
    return legal[..., None] & othello.bit(othello.SQUARE_OF) > 0
