"""Read Othello transcripts such as f5d6c3, and write random games."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from xopen import xopen

from ingest.games import othello
from ingest.games.game import Fault, Game
from ingest.games.options import RandomGamesOptions
from ingest.text.alphabets import SQUARES
from store.errors import UserError
from store.files import atomic_write
from store.progress import Progress

BATCH = 8192
MAX_LINE = 10_000
_INDEX = {name: index for index, name in enumerate(SQUARES)}


def read_transcripts(file: IO[str], parity: bool) -> Iterator[Game | Fault]:
    games = enumerate(_lines(file), 1)
    while batch := list(islice(games, BATCH)):
        written = [re.findall("..?", text)[: othello.MOVES + 1] for _, (_, text) in batch]
        moves = np.full((len(batch), othello.MOVES + 1), othello.NO_MOVE)
        for line, names in zip(moves, written, strict=True):
            line[: len(names)] = [_INDEX.get(name, _INDEX["d4"]) for name in names]  # never legal
        played = othello.replay(moves, parity)
        for row, ((game, (place, _)), names) in enumerate(zip(batch, written, strict=True)):
            if played.allowed[row].all():
                tokens = othello.TOKEN_OF[moves[row, : len(names)]]
                yield Game(tokens, np.arange(len(names)), played.boards[row, : len(names)])
            else:
                name = names[move := played.allowed[row].argmin()]
                why = "is illegal" if name in _INDEX else "is no square (passes are not written)"
                yield Fault(f"game {game} (line {place}), move {move + 1}: {name!r} {why}")


def _lines(file: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise UserError(f"Line {number} of {file.name} is far too long. Put one game a line.")
        if text := "".join(line.lower().split()):
            yield number, text


def write_random_games(_: object, options: RandomGamesOptions) -> None:
    path, count = Path(options.out).expanduser(), options.count
    rng, names = np.random.default_rng(options.seed), np.array([*SQUARES, ""])
    form = {".gz": "gz", ".xz": "xz", ".zst": "zst", ".bz2": "bz2"}.get(path.suffix.lower())
    with atomic_write(path) as temporary, xopen(temporary, "wt", threads=0, format=form) as file:
        for first in Progress(range(0, count, BATCH), "games"):
            moves = othello.random_games(min(BATCH, count - first), rng)
            file.writelines("".join(game) + "\n" for game in names[moves].tolist())
