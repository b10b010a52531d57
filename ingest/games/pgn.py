"""Chess games from PGN. No other module knows python-chess, which is an optional extra."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ingest.games.game import Fault, Game
from ingest.text.alphabets import ALPHABETS
from ingest.text.records import MAX_CHARACTERS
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
_MOVE = r"[NBKRQ]?[a-h]?[1-8]?[-x]?[a-h][1-8](?:=?[NBRQnbrq])?|[O0]-[O0](?:-[O0])?|--|Z0"
_WORD = re.compile(rf"({_MOVE})?(?:e\.?p\.?|T?N|\$\d+|[^\w\u2654-\u265f])*")
"""A move, with any marks of check and judgement. A figurine is no such mark: it names a piece."""
_RESULTS = ("*", "1-0", "0-1", "1/2-1/2", "1/2", "½-½")
_TAG = re.compile(r'\[\s*(\w+)\s+"')


def _game_texts(file: IO[str]) -> Iterator[str]:
    """Each game's lines. python-chess would end a game at any blank line, so those are dropped."""
    lines: list[str] = []
    tags: set[str] = set()
    has_moves = ended = in_comment = after_blank = False
    for line in iter(lambda: file.readline(MAX_CHARACTERS), ""):
        line = line.lstrip("\ufeff").strip()  # files joined by `cat` keep their byte-order marks
        if not line:
            after_blank = True
            continue
        tag = None if in_comment else _TAG.match(line)
        bare = "{" + line if in_comment else line
        words = _NO_MOVES.sub(" ", bare).split()
        if tag:
            starts_game = has_moves or tag[1] in tags
        else:
            from_the_start = re.match(r"1[. ](?!\s*\.)" if tags else r"1[. ](?!\s*\.)|[a-hN]", line)
            starts_game = bool(words and (ended or (has_moves and after_blank and from_the_start)))
        if starts_game and not in_comment:
            yield "\n".join(lines)
            lines, tags, has_moves, ended = [], set(), False, False
        lines.append(line)
        if tag:
            tags.add(tag[1])
        else:
            comments = re.findall(r"\{[^}]*\}?|;.*|^%.*", bare)
            in_comment = bool(comments) and comments[-1][0] == "{" and comments[-1][-1] != "}"
        has_moves, after_blank = has_moves or bool(words), False
        ended = words[-1] in _RESULTS if words else ended
    if has_moves or tags:
        yield "\n".join(lines)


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
        self.text += " " if board.move_stack else ""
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
    for number, text in enumerate(_game_texts(file), 1):
        game: Any = chess.pgn.read_game(io.StringIO(text), Visitor=_MainLine)
        if fault := game.unusual or _stray(text) or game.fault:
            yield Fault(f"game {number}: {fault}")
            continue
        text = game.text if game.stops else ""
        tokens = np.array([*map(ALPHABETS["chess"].index, text)], np.int32)
        boards = np.array(game.boards[:BOARDS], dtype=np.uint64).reshape(-1, len(hidden))
        yield Game(tokens, np.array(game.stops[:BOARDS], dtype=int), boards & ~hidden)


def _stray(text: str) -> str | None:
    """python-chess passes over what it cannot read, which would shift or drop moves unseen."""
    plies, depth, ended = 0, 0, False
    for word in re.findall(r"\d+\.+|[()]|[^\s()]+", _NO_MOVES.sub(" ", text)):
        where = f"at move {plies // 2 + 1}, {word[:20]!r}"
        if ended:
            return f"{where} follows the result; start each game on a new line"
        if word in "()":
            depth = max(0, depth + (1 if word == "(" else -1))
        elif depth:
            continue
        elif word in _RESULTS:
            ended = True
        elif re.fullmatch(r"\d+\.*", word):
            if int(word.rstrip(".")) != plies // 2 + 1:
                return f"{where} is out of turn"
        elif not (found := _WORD.fullmatch(word)):
            return f"{where} is no move"
        elif found[1]:
            plies += 1
    return "a variation is never closed" if depth else None


def is_legal(prefix: str, move: str) -> bool:
    """Whether a move, as written, may follow a legal game such as `;1.e4 e5 2.`."""
    board = chess.Board()
    for san in re.sub(r";|\d+\.", " ", prefix).split():
        board.push_san(san)
    try:
        return bool(board.parse_san(move))
    except ValueError:
        return False
