"""The command that measures pair codes."""

from analysis.directions.pair_codes.options import PairOptions
from analysis.directions.pair_codes.runs import pairs
from analysis.experiment.declaration import Experiment

PAIRS_EXPERIMENT = Experiment(
    "pairs",
    """Does the model have a feature for the bigram itself? Measure each pair's own code.

    The code is the part of the residual that neither token explains alone. It is 0 for any additive
    code. Beside each bigram stands a pair that never occurs.

    Example: `residb pairs --top 300 --depths 1,2,3`""",
    PairOptions,
    pairs,
    charts=("pair_variance", "pair_norms", "pair_correlations", "pair_superposition"),
)
