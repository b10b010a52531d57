"""Chess games from PGN. No other module knows python-chess, which is an optional extra."""

import re
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

import numpy as np

from ingest.games.game import ALPHABETS, Fault, Game
from ingest.records import MAX_CHARACTERS
from store.errors import UserError

try:
    import chess
    import chess.pgn
except ImportError as error:
    raise UserError(
        "Chess needs python-chess, which is under the GPL and so optional. Run `pip install chess`."
    ) from error

BOARDS = 20
"""A game has a board at its first so many full stops, where White is to move."""

_NO_MOVES = re.compile(r"(?m)^\s*[\[%].*$|\{[^}]*\}?|;.*")
_WORD = re.compile(
    r"([NBKRQ]?[a-h]?[1-8]?[-x]?[a-h][1-8](=?[NBRQnbrq])?|O-O(-O)?|0-0(-0)?|--|e\.p\.)?"
    r"[+#]*[?!]*(\$\d+)*"
)
_RESULTS = ("*", "1-0", "0-1", "1/2-1/2", "½-½")


class _Recorder:
    """A file that keeps the lines of the game being read."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.lines: list[str] = []

    def readline(self) -> str:
        self.lines.append(self.file.readline(MAX_CHARACTERS))
        return self.lines[-1]


class _MainLine(chess.pgn.BaseVisitor):
    """Writes a game as the models read it, such as `;1.e4 e5 2.Nf3`, up to its first fault."""

    def __init__(self) -> None:
        self.text = ";"
        self.stops: list[int] = []
        self.boards: list[list[int]] = []
        self.fault: str | None = None
        self.unusual: str | None = None
        self.pending = "the set-up"

    def begin_variation(self) -> Any:
        return chess.pgn.SKIP

    def begin_parse_san(self, board: chess.Board, san: str) -> None:
        self.pending = f"move {board.fullmove_number}{'.' if board.turn else '...'}{san}"

    def handle_error(self, _: Exception) -> None:
        self.fault = self.fault or f"{self.pending} is illegal"

    def visit_move(self, board: chess.Board, move: chess.Move) -> None:
        if not board.move_stack and (type(board) is not chess.Board or board != chess.Board()):
            self.unusual = "it is a variant, or starts from a set-up position"
        if not move:
            self.handle_error(ValueError())
        self.text += " " * bool(board.move_stack)
        if board.turn == chess.WHITE:
            self.text += f"{board.fullmove_number}."
            self.stops.append(len(self.text) - 1)
            self.boards.append(_bitboards(board))
        self.text += board.san(move)

    def result(self) -> "_MainLine":
        return self


def _bitboards(board: chess.Board) -> list[int]:
    return [board.pieces_mask(piece, side) for side in chess.COLORS for piece in chess.PIECE_TYPES]


def read_pgn(file: IO[str], hide_start: bool) -> Iterator[Game | Fault]:
    """With `hide_start`, a piece on a starting square of its kind counts as absent."""
    hidden = np.array(_bitboards(chess.Board()), dtype=np.uint64) * hide_start
    for number in count(1):
        recorder: Any = _Recorder(file)
        if (game := chess.pgn.read_game(recorder, Visitor=_MainLine)) is None:
            return
        if fault := game.unusual or _stray("".join(recorder.lines)) or game.fault:
            yield Fault(f"game {number}: {fault}")
            continue
        tokens = np.array([*map(ALPHABETS["chess"].index, game.text * bool(game.stops))], np.int32)
        boards = np.array(game.boards[:BOARDS], dtype=np.uint64).reshape(-1, len(hidden))
        yield Game(tokens, np.array(game.stops[:BOARDS], dtype=int), boards & ~hidden)


def _stray(text: str) -> str | None:
    """python-chess passes over what it cannot read, which would shift or drop moves unseen."""
    plies, depth, ended = 0, 0, False
    for word in re.findall(r"\d+\.+|[()]|[^\s()]+", _NO_MOVES.sub(" ", text)):
        where = f"at move {plies // 2 + 1}, {word[:20]!r}"
        if ended:
            return f"{where} follows the result; put a blank line between games"
        if word in "()":
            depth += 1 if word == "(" else -1
        elif word in _RESULTS:
            ended = depth == 0
        elif re.fullmatch(r"\d*\.+", word):
            if depth == 0 and int(word.rstrip(".") or plies // 2 + 1) != plies // 2 + 1:
                return f"{where} is out of turn; a blank line goes between games, and nowhere else"
        elif not (found := _WORD.fullmatch(word)):
            return f"{where} is no move"
        elif depth == 0 and found[1] not in (None, "e.p."):
            plies += 1
    return None


def is_legal(prefix: str, move: str) -> bool:
    """Whether a move, as written, may follow a legal game such as `;1.e4 e5 2.`."""
    board = chess.Board()
    for san in re.sub(r";|\d+\.", " ", prefix).split():
        board.push_san(san)
    try:
        return bool(board.parse_san(move))
    except ValueError:
        return False
