"""The options of the commands that only need the store."""

from dataclasses import KW_ONLY, dataclass

from store.errors import UserError


@dataclass(frozen=True)
class NoOptions:
    pass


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
