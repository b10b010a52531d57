"""The options of making games, training a model on them, and checking its moves."""

from dataclasses import dataclass

from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least
from store.options import CorpusOptions


@dataclass(frozen=True, kw_only=True)
class RandomGamesOptions:
    out: str
    """The file to write. It is compressed if it ends in .gz, .xz or .zst."""
    count: int = 10_000
    """How many games. The first ones are the same whatever the count."""
    seed: int = 0
    """Seed of the moves."""

    def __post_init__(self) -> None:
        require_at_least(1, count=self.count)
        require_at_least(0, seed=self.seed)


@dataclass(frozen=True)
class _Folder:
    folder: str
    """A new folder for the model, to name with --model afterwards."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(CorpusOptions, _Folder):
    layers: int = 3
    """Transformer blocks."""
    width: int = 128
    """Dimension of the residual stream."""
    heads: int = 8
    """Attention heads in a block."""
    epochs: int = 1
    """Passes over the training games."""
    batch: int = 64
    """Games in a step."""
    seed: int = 0
    """Seed of the first weights and of the games' order."""
    device: str | None = None
    """Torch device. By default, the best one present."""

    def __post_init__(self) -> None:
        sizes = ("layers", "width", "heads", "epochs", "batch")
        require_at_least(1, **{name: getattr(self, name) for name in sizes})
        require_at_least(0, seed=self.seed)
        if self.width % self.heads:
            raise UserError(f"--width must be a multiple of --heads, which is {self.heads}.")


@dataclass(frozen=True, kw_only=True)
class LegalOptions(ModelOptions):
    games: int | None = None
    """Most test games. By default 1,000 of Othello or 50 of chess."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, games=self.games)
