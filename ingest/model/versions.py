"""Which weights a loaded model has: a checkpoint's own, fresh ones, or its own with noise."""

from dataclasses import dataclass

from ingest.model.checkpoint import Checkpoint


@dataclass(frozen=True)
class Weights:
    """All that tells one loaded model from another, apart from its devices and its precision."""

    checkpoint: Checkpoint
    seed: int | None = None
    """If it is set, the weights are random, or with `changes` are changed at random."""
    changes: tuple[tuple[str, float], ...] | None = None
    """For each parameter by name, the Frobenius norm of the noise that is added to it."""
