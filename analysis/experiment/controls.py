"""Read --controls, which every command that has controls takes in the same way."""

from collections.abc import Sequence

from store.errors import unknown


def chosen_controls(typed: Sequence[str], offered: Sequence[str]) -> tuple[str, ...]:
    """Those of `offered` that were asked for, in its order.

    >>> chosen_controls(["all"], ["shuffled", "tokens"]), chosen_controls(["none"], ["shuffled"])
    (('shuffled', 'tokens'), ())
    """
    if unoffered := set(typed) - {*offered, "all", "none"}:
        name = min(unoffered)
        raise unknown("control", name, [*offered, "all", "none"])
    return tuple(name for name in offered if name in typed or "all" in typed)
