"""The one exception that stands for a user's mistake."""

import math
from collections.abc import Iterable
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin


class UserError(Exception):
    """A mistake that the user can mend. The message is one line: the cause, then the fix."""


def in_words(error: Exception) -> str:
    """Give the line that a user reads, in the shell and in the workbench alike."""
    advice = ". Check the path, its permissions and the free space, then repeat."
    return f"{error}{advice if isinstance(error, OSError) else ''}"


def unknown(what: str, name: str, known: Iterable[str], listed_as: str = "Known") -> UserError:
    """The error for a name that is not one of `known`, with the likeliest candidates."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=3):
        return UserError(f"Unknown {what} {name!r}. Did you mean {' or '.join(close)}?")
    choices = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return UserError(f"Unknown {what} {name!r}. {listed_as}: {choices or 'none'}.")


def damaged(run_id: str, fault: str) -> UserError:
    return UserError(
        f"Run {run_id} is damaged: {fault}. `residb verify` lists all faults. Remove the run with "
        f"`residb rm {run_id}`, and repeat the command that made it."
    )


def require_at_least(minimum: float, **options: float | None) -> None:
    """Refuse any option that is set and lies below `minimum`."""
    for name, value in options.items():
        if value is not None and not value >= minimum:
            raise UserError(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")


def require_at_most(maximum: int, **options: float | None) -> None:
    """Refuse any option that is set and lies above `maximum`."""
    for name, value in options.items():
        if value is not None and value > maximum:
            raise UserError(
                f"--{name.replace('_', '-')} must be at most {maximum:,}, not {value:,}."
            )


def require_choices(options: Any) -> None:
    """Refuse a value that its dataclass field's `Literal` type, perhaps optional, does not list."""
    for field in fields(options):
        value = getattr(options, field.name)
        for kind in (field.type, *get_args(field.type)):
            if get_origin(kind) is Literal and value not in (None, *get_args(kind)):
                raise unknown(field.name, str(value), get_args(kind))


def require_storable_numbers(options: Any) -> None:
    """Refuse NaN, infinity, and whole numbers too large for the tables that take them."""
    for field in fields(options):
        value, flag = getattr(options, field.name), f"--{field.name.replace('_', '-')}"
        for number in value if isinstance(value, tuple | list) else [value]:
            if isinstance(number, float) and not math.isfinite(number):
                raise UserError(f"{flag} must be a finite number, not {number}.")
            limit = 2**31 if "seed" in field.name else 2**53
            if isinstance(number, int) and abs(number) >= limit:
                raise UserError(f"{flag} must be below {limit:,}, not {number}.")
