"""Keyword arguments as an options dataclass."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from store.errors import UserError, unknown

T = TypeVar("T")


def options_from(kind: type[T], keywords: Mapping[str, Any]) -> T:
    """Where a list is expected, any iterable or a single item will do."""
    hints = {name: hint for name, hint in get_type_hints(kind).items() if name != "_"}
    values = {}
    for name, value in keywords.items():
        if name not in hints:
            raise unknown("option", name, hints)
        value, container = _plain(value), get_origin(hints[name])
        if container in (list, tuple):
            single = not isinstance(value, tuple)
            if get_origin(get_args(hints[name])[0]) is tuple:  # a list of n-grams
                single = bool(value) and isinstance(value[0], str)
            value = container([value] if single else value)
        values[name] = value
    for field in fields(kind):  # type: ignore[arg-type]
        if field.default is field.default_factory is MISSING and field.name not in values:
            raise UserError(f"The option {field.name} is needed.")
    return kind(**values)


def _plain(value: Any) -> Any:
    """NumPy's numbers, paths and ranges as what JSON knows, so that equal specs hash alike."""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return tuple(map(_plain, value)) if isinstance(value, Iterable) else value
