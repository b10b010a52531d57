"""The command that probes bigrams and other features."""

from analysis.directions.feature_probes import probe
from analysis.directions.options import ProbeOptions
from analysis.experiment.declaration import Experiment

PROBE_EXPERIMENT = Experiment(
    "probe",
    """Capture activations, then fit and score a linear probe for each feature.

    Without a choice of features, it takes the top 100 bigrams, or a game's board.
    Example: `residb probe --top 600 --depths 1,2 --negatives mined --controls all`""",
    ProbeOptions,
    probe,
    charts=("probe_depth", "rank_performance", "controls", "superposition", "score_frequency"),
)
