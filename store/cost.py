"""The estimate of a run's tokens, disk space and time."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """How long a run's floating-point work takes where it will be done."""

    seconds: float
    place: str = "this machine's CPU"
    workers: int = 1
    """How many devices share the work, each with its own copy of the model."""


@dataclass(frozen=True)
class Cost:
    """What a run is expected to take."""

    tokens: int
    bytes: float = 0
    flops: float = 0
    seconds: float = 0
    """Beside the floating-point work."""
    timing: Callable[[], Timing] | None = None
    """Measures the device. Without it, `flops` are done on the CPU."""
