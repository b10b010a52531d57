"""A game's tokens and boards, as the readers of Othello and chess give them."""

from dataclasses import dataclass

import numpy as np

PIECES = {
    "othello": ["mine", "yours"],
    "chess": [
        f"{colour}_{piece}"
        for colour in ("white", "black")
        for piece in ("pawn", "knight", "bishop", "rook", "queen", "king")
    ],
}


@dataclass(frozen=True)
class Game:
    tokens: np.ndarray
    positions: np.ndarray
    """The positions that have a board."""
    boards: np.ndarray
    """Bitboards [position, piece]."""


@dataclass(frozen=True)
class Fault:
    """Why a game cannot be read. The text starts with its place in the file."""

    text: str
