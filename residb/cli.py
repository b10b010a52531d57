"""The `residb` command."""

from analysis.experiment.console import main

__all__ = ["main"]
