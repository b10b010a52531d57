"""Keyword arguments as an options dataclass."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields
from functools import cache
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import TypeAdapter, ValidationError

from analysis.interventions.requests import positions_in_words
from store.errors import UserError, unknown
from store.flags import Commas, Signed, split_at_commas
from store.spellings import usual_spelling

T = TypeVar("T")
_JOINED = ("model", "test_on", "text_column")
"""Options that are one string, of which a list is written with commas."""


def options_from(kind: type[T], keywords: Mapping[str, Any]) -> T:
    """Where a list is expected, any iterable, a single item or a string with commas will do."""
    declared, values = {field.name: field for field in fields(kind)}, {}  # type: ignore[arg-type]
    hints = get_type_hints(kind)
    for typed, value in keywords.items():
        if (name := usual_spelling(typed, declared)) not in declared:
            raise unknown("option", name, declared)
        if name in values:
            raise UserError(f"The option {name} is given twice, in two spellings. Keep one.")
        shaped = _shaped(name, _plain(value), hints[name], name != typed)
        if any(
            note in (Commas, Signed) for note in getattr(declared[name].type, "__metadata__", ())
        ):
            shaped = tuple(piece for item in shaped for piece in _as_a_flag(hints[name], item))
        values[name] = _validated(name, shaped, hints[name])
    for name, field in declared.items():
        if field.default is field.default_factory is MISSING and name not in values:
            raise UserError(f"The option {name} is needed.")
    return kind(**values)


def _shaped(name: str, value: Any, hint: Any, is_respelled: bool) -> Any:
    """A list where the option takes one, and otherwise a single value."""
    container, is_several = get_origin(hint), isinstance(value, tuple)
    if container in (list, tuple):
        if is_several and get_origin(get_args(hint)[0]) is tuple:  # a list of n-grams
            is_several = not (value and isinstance(value[0], str))
        return container(value if is_several else [value])
    if is_several and is_respelled and len(value) == 1:
        return value[0]
    if name in ("at", "keys") and hint == str | None and value is not None:
        return positions_in_words(value)
    if is_several and name in _JOINED and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return value


def _as_a_flag(hint: Any, item: Any) -> tuple:
    """Read a string as the shell's flag would. One that it cannot read is left to be refused."""
    with suppress(ValueError):
        if isinstance(item, str):
            return split_at_commas(hint, [item])
    return (item,)


def _validated(name: str, value: Any, hint: Any) -> Any:
    """The value in the hinted type, as a flag would give it: 2e6 is an int, and "5" is not."""
    origins: list[Any] = [get_origin(part) for part in (hint, *get_args(hint))]
    if Literal in origins and isinstance(value, str):
        return value  # the options check their own choices, and suggest the nearest
    try:
        return _adapter(hint).validate_python(value, strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        expected = fault["msg"].removeprefix("Input should be ")
        raise UserError(
            f"The option {name} takes {expected}, not {_brief(fault['input'])}."
        ) from error


_adapter = cache(TypeAdapter)


def _brief(value: Any) -> str:
    said = " ".join(repr(value).split())
    return said if len(said) <= 60 else f"{said[:60]}..."


def _plain(value: Any) -> Any:
    """NumPy's numbers, paths and ranges as what JSON knows, so that equal specs hash alike."""
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Real):
        is_whole = isinstance(value, Integral) or (
            float(value).is_integer() and abs(float(value)) < 2**63
        )
        return int(value) if is_whole else float(value)  # type: ignore[call-overload]
    return (
        tuple(map(_plain, value)) if isinstance(value, Iterable) and not callable(value) else value
    )
