"""What Othello and chess have in common: an alphabet, pieces, and games with their boards."""

from dataclasses import dataclass

import numpy as np

SQUARES = [f"{file}{rank}" for rank in "12345678" for file in "abcdefgh"]
"""Square i is bit i of a bitboard."""

ALPHABETS = {
    "othello": ["<pad>", *(name for name in SQUARES if name not in ("d4", "e4", "d5", "e5"))],
    "chess": list(" #+-.0123456789;=BKNOQRabcdefghx"),
}
"""The token ids of the published OthelloGPT and ChessGPT."""

PIECES = {
    "othello": ["mine", "yours"],
    "chess": [
        f"{colour}_{piece}"
        for colour in ("white", "black")
        for piece in ("pawn", "knight", "bishop", "rook", "queen", "king")
    ],
}

PREFIX = "game:"
"""`game:othello` stands for a game's alphabet wherever a model's tokenizer would."""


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
