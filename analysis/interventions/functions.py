"""Call a user's own function, and say what was expected if it does not fit."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from store.errors import UserError
from store.files import json_digest

if TYPE_CHECKING:
    from torch import Tensor


def describe_function(function: Callable) -> dict[str, str]:
    """Return a user's function's name, its source, and a digest of what it computes.

    The digest covers its code and the values that are bound to it. A lambda is named by its digest,
    so that two of them are never taken for one.
    """
    if not callable(function):
        raise UserError(f"A function was expected, not {type(function).__name__}.")
    inner = getattr(function, "func", function)
    try:
        source = textwrap.dedent(inspect.getsource(inner))
    except (OSError, TypeError):  # it was typed at a prompt, or is no Python function
        source = repr(function)
    parts: list[Any] = [getattr(function, key, None) for key in ("args", "keywords")]
    if inspect.isfunction(inner):
        bound = inspect.getclosurevars(inner)
        numbers = {k: v for k, v in bound.globals.items() if isinstance(v, int | float | str)}
        constants = {
            k: v for k, v in bound.nonlocals.items() if not isinstance(v, list | dict | set)
        }
        parts += [
            _compiled(inner.__code__),
            inner.__defaults__,
            inner.__kwdefaults__,
            numbers,
            constants,
        ]
    else:
        parts.append(source)
    digest = json_digest(re.sub(" at 0x[0-9a-f]+", "", repr(parts)))
    name = getattr(inner, "__name__", type(inner).__name__)
    name = f"lambda_{digest[:6]}" if name == "<lambda>" else name
    return {"name": name, "source": source, "digest": digest}


def _compiled(code: CodeType) -> list:
    """List what a function's code does, without the file and the line that it stands in."""
    constants = [
        _compiled(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def parameters_of(
    function: Callable, who: str, offered: Sequence[str], positional: int = 0
) -> set[str]:
    """Find which of the offered keywords a user's function takes, and refuse any other need.

    Args:
        function: The user's function or torch module.
        who: What to call it in an error message.
        offered: The keywords that residb can pass to it.
        positional: The number of arguments that residb passes before those.
    """
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # torch's built-in functions have none
        return set()
    wanted = set(offered) & set([*signature.parameters][positional:])
    try:
        signature.bind(*[None] * positional, **dict.fromkeys(wanted))
    except TypeError as error:
        first = "the activations, and then " if positional else ""
        raise UserError(f"{who} must take {first}only {' or '.join(offered)}: {error}.") from error
    return wanted


def as_tensor(result: Any, like: Tensor, who: str, expected: str) -> Tensor:
    """Check what a user's function returned, and move it to the device and type of `like`.

    It must have the shape of `like`. `who` names the function in the error message, and `expected`
    describes that shape.
    """
    import torch

    if isinstance(result, np.ndarray) and result.dtype.kind in "fiub":
        result = torch.tensor(result)
    if not isinstance(result, torch.Tensor) or result.shape != like.shape or result.is_complex():
        found = (
            f"shape {tuple(result.shape)}" if hasattr(result, "shape") else type(result).__name__
        )
        raise UserError(f"{who} must return a tensor with {expected}, and it returned {found}.")
    return result.to(like)
