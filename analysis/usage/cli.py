"""The command that is both `python -m analysis.usage` and `residb usage`."""

from analysis.console import group
from analysis.usage.experiments import ALL, EXPERIMENTS, STEER

app = group("usage", ALL.help, [*EXPERIMENTS, STEER], default=ALL)
