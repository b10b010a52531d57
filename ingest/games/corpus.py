"""Files of games as a corpus: a sequence for each game, and its boards."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from ingest.games.game import PIECES, Fault, Game
from ingest.games.transcripts import read_transcripts
from ingest.text.alphabets import PREFIX, SQUARES
from ingest.text.files import find_files, open_text
from ingest.text.ingestion import store_corpus
from ingest.text.options import IngestOptions
from ingest.text.splits import split_of
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.work import Shard, Work

SHARD_GAMES = 20_000
FORMATS = {"othello": {".txt"}, "chess": {".pgn"}}


def ingest_games(store: Folder, options: IngestOptions) -> Run:
    paths = find_files(options.sources, FORMATS[str(options.game)])
    vocabulary = Vocabulary(f"{PREFIX}{options.game}")
    return store_corpus(store, options, paths, vocabulary, partial(_write_games, paths, options))


def _write_games(paths: list[Path], options: IngestOptions, work: Work) -> None:
    skipped: Counter[str] = Counter(empty=0, bad=0, short=0)
    stream = (pair for path in paths for pair in _read(path, options, skipped))
    games = enumerate(islice(stream, options.max_documents))
    shards = iter(lambda: list(islice(games, SHARD_GAMES)), [])
    lengths = work.map("games", partial(_write, options), shards)
    if not lengths:
        raise UserError(f"The sources hold no game of {options.game}. Name other files.")
    sequences, tokens, _ = np.sum(lengths, axis=0).tolist()
    work.facts |= {"documents": sequences, "sequences": sequences, "tokens": tokens}
    work.facts |= {f"skipped_{reason}": count for reason, count in skipped.items()}
    work.facts["longest"] = max(longest for *_, longest in lengths)
    names = [
        (piece, square, f"{SQUARES[square]}:{name}")
        for piece, name in enumerate(PIECES[str(options.game)])
        for square in range(len(SQUARES))
    ]
    table = pl.DataFrame(names, ["piece", "square", "property"], orient="row")
    work.once("properties", lambda shard: shard.table("board_names", table))


def _read(path: Path, options: IngestOptions, skipped: Counter[str]) -> Iterator[tuple[str, Game]]:
    read = read_transcripts
    if options.game == "chess":
        from ingest.games.pgn import read_pgn as read  # type: ignore[assignment]
    with open_text(path, options.encoding) as file:
        for game in read(file, options.reference_labels):
            if isinstance(game, Fault):
                if not options.skip_bad:
                    raise UserError(f"{path}, {game.text}. Mend it, or pass --skip-bad.")
                skipped["bad"] += 1
            elif len(game.tokens) < options.min_length:
                skipped["short" if len(game.tokens) else "empty"] += 1
            else:
                yield path.name, game


def _write(
    options: IngestOptions, shard: Shard, batch: list[tuple[int, tuple[str, Game]]]
) -> tuple[int, int, int]:
    numbers = [number for number, _ in batch]
    sources, games = zip(*(pair for _, pair in batch), strict=True)
    tokens = pl.Series([game.tokens[: options.longest] for game in games], dtype=pl.List(pl.Int32))
    columns = {"sequence": numbers, "document": numbers, "source": sources, "tokens": tokens}
    columns["split"] = [split_of(game.tokens) for game in games]
    shard.table("sequences", pl.DataFrame(columns).with_columns(start=0, subset=None))

    boards = np.concatenate([game.boards for game in games])
    pieces = boards.shape[1]
    places = {
        "sequence": np.repeat(numbers, [game.boards.size for game in games]),
        "position": np.concatenate([game.positions for game in games]).repeat(pieces),
        "piece": np.tile(np.arange(pieces), len(boards)),
        "squares": boards.ravel(),
    }
    shard.table("boards", pl.DataFrame(places).filter(pl.col("position") < options.longest))
    lengths = [min(len(game.tokens), options.longest) for game in games]
    return len(games), sum(lengths), max(lengths)
