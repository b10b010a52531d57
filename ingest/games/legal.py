"""How often a game model's likeliest move is legal, on test games."""

from functools import partial

import numpy as np
import polars as pl

from ingest.games import othello
from ingest.games.options import LegalOptions
from ingest.model.config import ModelConfig
from ingest.model.corrections import LOG_PROBABILITIES, ROUNDING
from ingest.text.alphabets import ALPHABETS
from ingest.text.corpus import find_games, find_model, read_sequences
from ingest.text.splits import shuffled
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, Work, ensure

GAMES = {"othello": 1000, "chess": 50}
SHARD_GAMES = 200
LONGEST_MOVE = len("exd8=Q+ ")

LEGAL = Kind("legal", (LOG_PROBABILITIES, ROUNDING), options=LegalOptions, latest_by=())


def legal(store: Folder, options: LegalOptions) -> Run:
    corpus = find_games(store, options.corpus)
    model_config = ModelConfig(find_model(store, corpus, options.model), options)
    game = corpus.spec["game"]
    games = options.games or GAMES[game]
    if options.bos:
        raise UserError("A game is read from its first move, with no BOS token. Leave out --bos.")

    def build(work: Work) -> None:
        sequences = shuffled(corpus, "test", 0).head(games)
        shards = list(sequences.iter_slices(SHARD_GAMES))
        work.map("legal", partial(_check, corpus, model_config), shards)

    spec = LEGAL.spec(options, **model_config.spec, games=games)
    defines = model_config.checkpoint.defines
    return ensure(store, LEGAL, spec, {"corpus": corpus}, build, defines)


def _check(corpus: Run, model_config: ModelConfig, shard: Shard, part: pl.DataFrame) -> None:
    games = read_sequences(corpus, part["sequence"])
    if corpus.spec["game"] == "othello":
        rows = _othello_moves(model_config, games)
    else:
        boards = corpus.scan("boards").filter(pl.col("sequence").is_in(list(games)), piece=0)
        rows = _chess_moves(
            model_config, games, boards.select("sequence", "position").collect().rows()
        )
    frame = pl.DataFrame(rows, ["sequence", "position", "move", "legal"], orient="row")
    shard.table("predicted_moves", frame)


def _likeliest(
    model_config: ModelConfig, lines: list[np.ndarray], places: np.ndarray
) -> np.ndarray:
    """The likeliest token after each place [2, place]: a line's index and a position in it."""
    from ingest.model.engine.passages import Passages
    from ingest.model.engine.readouts import of_log_probs
    from ingest.model.language_model import UNEDITED

    model, passages = model_config.load(), Passages.of(lines, (places[0], places[1]))
    likeliest = of_log_probs(model, lambda logprobs: logprobs.argmax(-1))
    return model.collect(passages, UNEDITED, [likeliest])[0][0].numpy()


def _othello_moves(model_config: ModelConfig, games: dict[int, np.ndarray]) -> list[tuple]:
    """At every position at which the game is not over."""
    moves = np.full((len(games), othello.MOVES), othello.NO_MOVE)
    for line, tokens in zip(moves, games.values(), strict=True):
        line[: len(tokens)] = othello.SQUARE_OF[tokens]
    options = othello.replay(moves).legal * (moves != othello.NO_MOVE)
    line, position = places = np.argwhere(options).T
    chosen = _likeliest(model_config, list(games.values()), places)
    allowed = othello.bit(othello.SQUARE_OF[chosen]) & options[line, position] > 0
    columns = (
        np.array(list(games))[line],
        position,
        np.take(ALPHABETS["othello"], chosen),
        allowed,
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _chess_moves(
    model_config: ModelConfig, games: dict[int, np.ndarray], places: list[tuple[int, int]]
) -> list[tuple]:
    """White's moves, spelled out a character at a time, wherever there is a board and room."""
    from ingest.games.pgn import is_legal

    alphabet, rows = ALPHABETS["chess"], []
    places = [
        place for place in places if place[1] + LONGEST_MOVE <= model_config.checkpoint.context
    ]
    places.sort(key=lambda place: place[::-1])
    for start in range(0, len(places), 64):
        batch = places[start : start + 64]
        lines = [games[sequence][: position + 1] for sequence, position in batch]
        for _ in range(LONGEST_MOVE):
            ends = np.array([range(len(lines)), [len(line) - 1 for line in lines]])
            lines = [*map(np.append, lines, _likeliest(model_config, lines, ends))]
        for (sequence, position), line in zip(batch, lines, strict=True):
            text = "".join(alphabet[token] for token in line)
            move = text[position + 1 :].partition(" ")[0]
            rows.append((sequence, position, move, is_legal(text[: position + 1], move)))
    return rows
