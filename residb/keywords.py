"""Keyword arguments as an options dataclass."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from numbers import Integral, Real
from os import PathLike, fspath
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from store.errors import UserError, unknown
from store.spellings import usual_spelling

T = TypeVar("T")


def options_from(kind: type[T], keywords: Mapping[str, Any]) -> T:
    """Where a list is expected, any iterable or a single item will do."""
    hints = {name: hint for name, hint in get_type_hints(kind).items() if name != "_"}
    values = {}
    for typed, value in keywords.items():
        if (name := usual_spelling(typed, hints)) not in hints:
            raise unknown("option", name, hints)
        if name in values:
            raise UserError(f"The option {name} is given twice, in two spellings. Keep one.")
        value, container = _plain(value), get_origin(hints[name])
        if name != typed and container not in (list, tuple) and isinstance(value, tuple):
            value = value[0] if len(value) == 1 else value
        if name in ("model", "test_on", "text_column") and isinstance(value, tuple):
            value = ",".join(value)
        if container in (list, tuple):
            single = not isinstance(value, tuple)
            if get_origin(get_args(hints[name])[0]) is tuple:  # a list of n-grams
                single = bool(value) and isinstance(value[0], str)
            value = container([value] if single else value)
        values[name] = _fitted(name, value, hints[name])
    for field in fields(kind):  # type: ignore[arg-type]
        if field.default is field.default_factory is MISSING and field.name not in values:
            raise UserError(f"The option {field.name} is needed.")
    return kind(**values)


def _fitted(name: str, value: Any, hint: Any) -> Any:
    """The value in the hinted type, as a flag would give it: 2e6 is an int, and "5" is not."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return value if type(value) in parts else _fitted(name, value, parts[0])
    if origin in (list, tuple) and isinstance(value, list | tuple):
        if origin is list or parts[-1] is ... or len(value) == len(parts):
            return origin(_fitted(name, item, parts[0]) for item in value)
    elif hint in (int, float) and type(value) in (int, float):
        if hint is float or value % 1 == 0:
            return hint(value)
    elif type(value) is hint or origin is Literal:  # the options check their own choices
        return value
    wanted = getattr(hint, "__name__", hint) if origin is None else hint
    raise UserError(f"The option {name} takes {wanted}, not {value!r}.")


def _plain(value: Any) -> Any:
    """NumPy's numbers, paths and ranges as what JSON knows, so that equal specs hash alike."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return tuple(map(_plain, value)) if isinstance(value, Iterable) else value
