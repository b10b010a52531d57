"""The options that choose among stored probes, and name one feature of theirs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from store.errors import UserError, require_at_least, require_choices
from store.flags import TokenText


@dataclass(frozen=True, kw_only=True)
class ProbeChoice:
    """Which stored probes are meant. Whatever is left out may be anything."""

    corpus: str | None = None
    """Name of the corpus. It may be left out when the store has one."""
    model: str | None = None
    """Hub name or folder. It may be left out when the store has one."""
    depth: int | None = None
    """Depth of the probes."""
    site: str | None = None
    """TransformerLens hook name of the probes, instead of a depth."""
    negatives: Literal["matched", "half-adversarial", "mined"] | None = None
    """The probes' kind of negatives."""
    context: Literal["document", "window"] | None = None
    """The probes' context."""
    run: str | None = None
    """The id of one run of probes."""

    def __post_init__(self) -> None:
        require_choices(self)
        if self.depth is not None and self.site:
            raise UserError("Give --depth or --site, not both.")


@dataclass(frozen=True)
class _Texts:
    texts: Annotated[tuple[str, ...], TokenText] = ()
    """The bigram's two tokens."""


@dataclass(frozen=True, kw_only=True)
class TargetOptions(ProbeChoice, _Texts):
    ids: tuple[int, int] | None = None
    """The bigram as two token ids, instead of two texts."""
    feature: str | None = None
    """A probed feature by name, instead of a bigram. `examples` also takes any signal."""
    k: int = 20
    """How many rows of each type to give."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, k=self.k)
