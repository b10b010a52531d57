"""The commands that bring text and games into a store, and define features on them."""

import re
from dataclasses import replace

from analysis.experiment.declaration import Command, Experiment
from ingest.features.definitions import define
from ingest.features.options import DefineOptions
from ingest.games.corpus import ingest_games
from ingest.games.legal import legal
from ingest.games.options import LegalOptions, RandomGamesOptions, TrainOptions
from ingest.games.train import train
from ingest.games.transcripts import write_random_games
from ingest.text.counts import count_corpus
from ingest.text.ingestion import ingest_text
from ingest.text.options import IngestOptions
from residb.frames import as_files
from store.errors import UserError
from store.folder import Folder
from store.options import CorpusOptions
from store.queries import select
from store.run import Run


def ingest(store: Folder, options: IngestOptions) -> Run | list[Run]:
    if options.sql:
        if options.sources:
            raise UserError("Give files or --sql, one of the two.")
        rows = select(store, options.sql)
        if not re.search(r"(?i)\border\s+by\b", options.sql):  # or it could differ from run to run
            rows = rows.sort(name for name, kind in rows.schema.items() if not kind.is_nested())
        with as_files([{"query": rows}], {}) as (path,):
            return ingest(store, replace(options, sql=None, sources=(str(path),)))
    return ingest_games(store, options) if options.game else ingest_text(store, options)


INGEST_EXPERIMENT = Experiment(
    "ingest",
    """Tokenize documents or games into a corpus.

    Example: `residb ingest pile/ --cut head`

    Example: `residb ingest --sql "SELECT text, condition FROM generations" --corpus written`""",
    IngestOptions,
    ingest,
)


COUNT_EXPERIMENT = Experiment(
    "count",
    """Count unigrams, bigrams and trigrams, and fit a power law to each.

    Example: `residb count`""",
    CorpusOptions,
    count_corpus,
)


DEFINE_EXPERIMENT = Experiment(
    "define",
    """Define a feature by the positions where it is present.

    Example: `residb define open --sql "FROM positions WHERE previous_text = ' ('"`""",
    DefineOptions,
    define,
)


GAMES_COMMAND = Command(
    "games",
    """Write random legal games of Othello, one a line.

    Example: `residb games --count 10000 --out games.txt`""",
    RandomGamesOptions,
    write_random_games,
    gives="file",
)


TRAIN_EXPERIMENT = Experiment(
    "train",
    """Train a small GPT on a corpus of games, and check its moves.

    Example: `residb train othello-gpt --layers 3 --width 128`""",
    TrainOptions,
    train,
)


LEGAL_EXPERIMENT = Experiment(
    "legal",
    """Measure how often a game model's likeliest move is legal.

    Example: `residb legal --model othello-gpt`""",
    LegalOptions,
    legal,
)
