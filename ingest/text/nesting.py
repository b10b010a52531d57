"""Find a record's cells by name, however deep they lie in its objects and lists."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ingest.text.cells import as_records


def column(record: dict[str, Any], name: str) -> str | None:
    """The record's key for a column name, whatever its letter case and padding."""
    if name in record:
        return name
    return next((key for key in record if key.strip().lower() == name.strip().lower()), None)


def cell_of(record: dict[str, Any], name: str | None) -> Any:
    """The record's value in a column, or None."""
    return record.get(column(record, name) or name) if name else None


def lifted(record: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The record, with each nested value that a name such as `fact.prompt` means as a column."""
    for name in names:
        if "." in name and column(record, name) is None:
            with suppress(LookupError):
                value, rest = _taken(record, name.split("."))
                record = rest | {name: value}
    return record


def _taken(outer: Any, path: list[str]) -> tuple[Any, Any]:
    """The value at a path, and a copy of what held it without it."""
    outer = _parsed(outer)
    if isinstance(outer, list) and path[0].isdigit():
        return (
            _taken(outer[int(path[0])], path[1:])[0] if path[1:] else outer[int(path[0])]
        ), outer
    if isinstance(outer, list):
        pairs = [_taken(item, path) for item in outer]
        return [value for value, _ in pairs], [rest for _, rest in pairs]
    if outer is None:
        return None, None
    if not isinstance(outer, dict) or (key := column(outer, path[0])) is None:
        raise KeyError(path[0])
    if not path[1:]:
        return outer[key], {name: value for name, value in outer.items() if name != key}
    value, rest = _taken(outer[key], path[1:])
    return value, outer | {key: rest}


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """List the plain values and lists inside a record, each with the name that `lifted` takes.

    >>> dict(leaves({"a": {"b": 1}, "c": [{"d": 2}, {"d": 3}]}))
    {'a.b': 1, 'c.d': [2, 3]}
    """
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        keys = dict.fromkeys(key for item in value for key in item)
        value = {key: [item.get(key) for item in value] for key in keys}
    if isinstance(value, dict) and (value or not name):
        for key, inner in value.items():
            yield from leaves(inner, f"{name}.{key}" if name else key)
    else:
        yield name, value


def inner_records(record: dict[str, Any], path: list[str]) -> Iterator[dict[str, Any]]:
    """List the records at a path of lists, each with the plain values of the objects around it.

    An outer value whose name is taken again further in is named as in `outer.number`. A plain item
    of a list becomes a record with a `text`.

    Raises:
        ValueError: If the path leads to nothing.
    """
    if not path:
        yield record
        return
    if (key := column(record, path[0])) is None:
        raise ValueError(f"it has no {path[0]!r} for --records, only {', '.join(record)}")
    plain = {k: v for k, v in record.items() if k != key and not isinstance(v, list | dict)}
    items = _parsed(record[key])
    for item in items if isinstance(items, list) else [] if items is None else [items]:
        for inner in inner_records(item if isinstance(item, dict) else {"text": item}, path[1:]):
            outer = {}
            for name, value in plain.items():
                while name in inner or name in outer:
                    name = f"outer.{name}"
                outer[name] = value
            yield inner | outer


def _parsed(cell: Any) -> Any:
    """A cell's objects, which a CSV file holds as text."""
    return (isinstance(cell, str) and cell.startswith(("[", "{")) and as_records(cell)) or cell
