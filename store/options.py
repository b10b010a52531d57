"""The options of the commands that only need the store."""

from dataclasses import KW_ONLY, dataclass

from store.errors import UserError


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True, kw_only=True)
class Support:
    """The variables that views read."""

    min_positives: int = 10
    """Test positives that a feature needs for its score to count."""
    min_documents: int = 3
    """Documents that those must come from."""

    @property
    def settings(self) -> dict[str, int]:
        return {"min_positives": self.min_positives, "min_documents": self.min_documents}


@dataclass(frozen=True)
class RemoveOptions:
    runs: tuple[str, ...]
    """Ids from `residb runs`."""
    _: KW_ONLY
    yes: bool = False
    """Also remove the runs that stand on them, without asking."""

    def __post_init__(self) -> None:
        if not self.runs:
            raise UserError("Name a run. `residb runs` lists them.")


@dataclass(frozen=True)
class DescribeOptions:
    view: str
    """The view's name."""
