"""The other spellings of an option, which every command accepts and no help shows."""

from collections.abc import Container

SPELLINGS = (
    ("depths", "depth"),
    ("sites", "site"),
    ("seeds", "seed"),
    ("norms", "norm"),
    ("feature", "signal"),
)
"""An option is named in the plural where it takes a list."""


def usual_spelling(typed: str, options: Container[str]) -> str:
    """The name under which a command with these options knows one that the user typed.

    >>> usual_spelling("depth", ["depths"]), usual_spelling("depths", ["depth"])
    ('depths', 'depth')
    """
    if typed in options:
        return typed
    others = (name for names in SPELLINGS if typed in names for name in names)
    return next((name for name in others if name in options), typed)
