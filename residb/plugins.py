"""What a plugin imports to declare an experiment. These names stay as they are."""

from analysis.experiment.declaration import Command, Experiment
from analysis.experiment.figure import figure
from ingest.features.options import FeatureOptions
from ingest.features.selection import select_features
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus, find_corpus_and_model, read_sequences
from store.errors import UserError
from store.folder import Folder
from store.kinds import Correction, Kind
from store.options import CorpusOptions
from store.run import Run
from store.work import Shard, Work, ensure

__all__ = [
    "Command",
    "CorpusOptions",
    "Correction",
    "Experiment",
    "FeatureOptions",
    "Folder",
    "Kind",
    "ModelOptions",
    "Run",
    "Shard",
    "UserError",
    "Work",
    "ensure",
    "figure",
    "find_corpus",
    "find_corpus_and_model",
    "read_sequences",
    "select_features",
]
