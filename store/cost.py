"""The estimate of a run's tokens, disk space and time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    """What a run is expected to take."""

    tokens: int
    bytes: float = 0
    flops: float = 0
    seconds: float = 0
    """Beside the floating-point work."""
