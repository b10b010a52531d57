"""The command that measures the bigrams' advantage."""

from analysis.experiment.declaration import Experiment
from analysis.samples.advantage import advantage
from analysis.samples.options import AdvantageOptions

ADVANTAGE_EXPERIMENT = Experiment(
    "advantage",
    """Measure what each bigram tells of the next token, and find its consequents.

    Without a choice of bigrams, it takes the top 1,980.
    Example: `residb advantage --top 1980`""",
    AdvantageOptions,
    advantage,
)
