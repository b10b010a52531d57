"""Keyword arguments as an options dataclass."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from store.errors import unknown

T = TypeVar("T")


def options_from(kind: type[T], keywords: Mapping[str, Any]) -> T:
    """Where a list is expected, any iterable or a single item will do."""
    hints = get_type_hints(kind)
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
