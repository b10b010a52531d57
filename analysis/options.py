"""Options that several experiments share."""

from dataclasses import dataclass, field

from store.errors import require_at_least


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    top: int | None = None
    """Take this many of the most frequent bigrams."""
    bigram: list[tuple[str, str]] = field(default_factory=list)
    """A bigram, as the texts of its two tokens. May be repeated."""
    trigram: list[tuple[str, str, str]] = field(default_factory=list)
    """A trigram, as the texts of its three tokens. May be repeated."""
    feature: list[str] = field(default_factory=list)
    """A name given to `residb define`, or token ids as bigram:281,247. May be repeated."""
    supported: bool = False
    """Take every bigram with 10 test positives from 3 documents."""

    def __post_init__(self) -> None:
        require_at_least(1, top=self.top)
