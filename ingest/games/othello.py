"""The rules of Othello on bitboards, for many games at once."""

from dataclasses import dataclass

import numpy as np

from ingest.text.alphabets import ALPHABETS, SQUARES

MOVES = 60
NO_MOVE = -1
"""Fills a game that has ended. Every other move is a square's index."""

SQUARE_OF = np.array([NO_MOVE, *map(SQUARES.index, ALPHABETS["othello"][1:])])
"""By token."""
TOKEN_OF = np.zeros(64, dtype=np.int32)
TOKEN_OF[SQUARE_OF[1:]] = np.arange(1, MOVES + 1)

_NOT_A, _NOT_H, _ALL = map(np.uint64, (0xFEFEFEFEFEFEFEFE, 0x7F7F7F7F7F7F7F7F, 2**64 - 1))
# Each direction is a shift, and a mask that keeps a ray from wrapping round the board's edge.
_RAYS = [(1, _NOT_A), (9, _NOT_A), (-7, _NOT_A), (-1, _NOT_H), (-9, _NOT_H), (7, _NOT_H)]
_RAYS += [(8, _ALL), (-8, _ALL)]


def bit(squares: np.ndarray) -> np.ndarray:
    """The bitboard of each square, and an empty one for `NO_MOVE`."""
    return (squares >= 0).astype(np.uint64) << np.maximum(squares, 0).astype(np.uint64)


def _ray(origin: np.ndarray, through: np.ndarray, shift: int, mask: np.uint64) -> tuple:
    """The unbroken runs of `through` that start next to `origin`, and the squares just past."""

    def step(x: np.ndarray) -> np.ndarray:
        return (x << np.uint64(shift) if shift > 0 else x >> np.uint64(-shift)) & mask

    run = step(origin) & through
    for _ in range(5):
        run |= step(run) & through
    return run, step(run) & ~through


@dataclass(frozen=True)
class Boards:
    """One board for each game. `mine` are the discs of the player whose turn it is."""

    mine: np.ndarray
    yours: np.ndarray
    black_to_move: np.ndarray

    @classmethod
    def start(cls, games: int) -> "Boards":
        black, white = (
            np.full(games, sum(1 << SQUARES.index(name) for name in names), dtype=np.uint64)
            for names in (("d5", "e4"), ("d4", "e5"))
        )
        return cls(black, white, np.ones(games, dtype=bool))

    def legal(self) -> np.ndarray:
        ends = [_ray(self.mine, self.yours, *ray)[1] for ray in _RAYS]
        return np.bitwise_or.reduce(ends) & ~self.mine

    def play(self, move: np.ndarray) -> "Boards":
        """The boards after these moves, as bitboards. An empty one is a pass."""
        taken = move.copy()
        for ray in _RAYS:
            run, end = _ray(move, self.yours, *ray)
            taken |= run * (end & self.mine > 0)
        return Boards(self.yours & ~taken, self.mine | taken, ~self.black_to_move)

    def after_passes(self) -> tuple["Boards", np.ndarray]:
        """Hand the turn back where only the other player can move. Gives the legal moves too."""
        legal = self.legal()
        stuck = np.flatnonzero(legal == 0)
        legal[stuck] = Boards(self.yours[stuck], self.mine[stuck], stuck).legal()
        passes = np.zeros(len(legal), dtype=bool)
        passes[stuck] = legal[stuck] > 0
        mine, yours = np.where(passes, [self.yours, self.mine], [self.mine, self.yours])
        return Boards(mine, yours, self.black_to_move ^ passes), legal


@dataclass(frozen=True)
class Replay:
    boards: np.ndarray
    """[game, move, 2]: mine and yours after each move."""
    legal: np.ndarray
    """[game, move]: the moves that may follow it."""
    allowed: np.ndarray
    """[game, move]: whether the move itself was legal. What follows an illegal one is void."""


def replay(moves: np.ndarray, parity: bool = False) -> Replay:
    """Play moves [game, move]. With `parity`, mine is White after even moves, passes or not."""
    boards, legal = Boards.start(len(moves)).after_passes()
    seen, following, allowed = [], [], []
    for number, squares in enumerate(moves.T):
        allowed.append((squares == NO_MOVE) | (bit(squares) & legal > 0))
        boards, legal = boards.play(bit(squares)).after_passes()
        swap = parity & (boards.black_to_move == (number % 2 == 0))
        seen.append(np.where(swap, [boards.yours, boards.mine], [boards.mine, boards.yours]).T)
        following.append(legal)
    return Replay(np.stack(seen, 1), np.stack(following, 1), np.stack(allowed, 1))


def random_games(games: int, rng: np.random.Generator) -> np.ndarray:
    """Moves [game, move], each drawn evenly from the legal ones."""
    draws = rng.random((games, MOVES))
    moves = np.empty((games, MOVES), dtype=np.int64)
    boards, legal = Boards.start(games).after_passes()
    for number in range(MOVES):
        skip = (draws[:, number] * np.bitwise_count(legal)).astype(int)
        for skipped in range(skip.max()):
            legal &= legal - (skip > skipped)  # clears the lowest bit
        move = legal & -legal
        moves[:, number] = np.where(move > 0, np.bitwise_count(move - 1).astype(int), NO_MOVE)
        boards, legal = boards.play(move).after_passes()
    return moves
