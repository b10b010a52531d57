"""What a plugin imports to declare an experiment, to edit and to measure.

These names stay as they are. `residb.engine` has those that need torch.
"""

from analysis.experiment.declaration import Command, Experiment
from analysis.experiment.figure import figure
from analysis.interventions.conditions import conditions_of
from analysis.interventions.finding import editable, edits_of, find_interventions, inputs_of
from analysis.interventions.measuring import INTACT, measure
from analysis.interventions.metrics import find_metrics, prompts_for
from analysis.interventions.options import EditOptions, MetricOptions
from analysis.tasks.options import TaskOptions
from analysis.tasks.task import find_task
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
    "INTACT",
    "Command",
    "CorpusOptions",
    "Correction",
    "EditOptions",
    "Experiment",
    "FeatureOptions",
    "Folder",
    "Kind",
    "MetricOptions",
    "ModelOptions",
    "Run",
    "Shard",
    "TaskOptions",
    "UserError",
    "Work",
    "conditions_of",
    "editable",
    "edits_of",
    "ensure",
    "figure",
    "find_corpus",
    "find_corpus_and_model",
    "find_interventions",
    "find_metrics",
    "find_task",
    "inputs_of",
    "measure",
    "prompts_for",
    "read_sequences",
    "select_features",
]
