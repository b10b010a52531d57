"""The options of making games, training a model on them, and checking its moves."""

from dataclasses import dataclass
from typing import Literal

from ingest.model.options import ModelOptions
from store.errors import UserError, require_at_least, require_choices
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
    mlp_width: int | None = None
    """Neurons in a block. By default four times --width."""
    epochs: int = 1
    """Passes over the training games."""
    games: int | None = None
    """Train on this many new random games of Othello, made as they are needed, instead of the
    corpus's training games. The corpus still gives the validation and test games."""
    targets: Literal["played", "legal"] = "played"
    """What the model learns to predict: the move played, or, in Othello, every legal move with
    equal probability. For random games both have the same optimum, and legal is less noisy."""
    turn_heads: bool = False
    """In Othello, start half of the attention heads on each player's moves, which they are slow to
    find. They are trained like any other weight."""
    optimizer: Literal["muon", "adam"] = "muon"
    """That of the blocks' matrices. Adam trains the other weights."""
    rate: float | None = None
    """Peak learning rate of the blocks' matrices. By default 0.02 for Muon and 0.003 for Adam."""
    batch: int = 64
    """Games in a step."""
    seed: int = 0
    """Seed of the first weights and of the games' order."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Precision of the matrix products in training. The weights stay in float32."""
    device: str | None = None
    """Torch device. By default, the best one present."""

    def __post_init__(self) -> None:
        sizes = ("layers", "width", "heads", "epochs", "batch")
        require_at_least(1, **{name: getattr(self, name) for name in sizes})
        require_at_least(0, seed=self.seed)
        require_at_least(1, games=self.games, mlp_width=self.mlp_width)
        require_at_least(1e-9, rate=self.rate)
        require_choices(self)
        if self.games and self.epochs > 1:
            raise UserError("--games makes new games for every step. Leave out --epochs.")
        if self.turn_heads and self.width < 8:
            raise UserError("--turn-heads needs a --width of 8 or more.")
        if self.width % self.heads:
            raise UserError(f"--width must be a multiple of --heads, which is {self.heads}.")


@dataclass(frozen=True, kw_only=True)
class LegalOptions(ModelOptions):
    games: int | None = None
    """Most test games. By default 1,000 of Othello or 50 of chess."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, games=self.games)
