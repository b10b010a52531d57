"""The names that a Hugging Face data set gives to its numbered classes, in an Arrow schema."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

KEY = b"huggingface"

ClassNames = dict[str, list[str]]
"""By column. A nested column is written as outer.inner."""


def class_names(schema: pa.Schema) -> ClassNames:
    with suppress(KeyError, TypeError, ValueError):
        return dict(_of_features(json.loads((schema.metadata or {})[KEY])["info"]["features"]))
    return {}


def _of_features(feature: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):  # a list column, as older versions wrote it
        yield from _of_features(feature[0], path)
    elif not isinstance(feature, dict):
        return
    elif feature.get("_type") == "ClassLabel":
        yield ".".join(path), [str(name) for name in feature["names"]]
    elif isinstance(feature.get("_type"), str):
        yield from _of_features(feature.get("feature"), path)
    else:
        for name, inner in feature.items():
            yield from _of_features(inner, (*path, name))


def as_metadata(names: ClassNames) -> dict[bytes, str] | None:
    """The least metadata from which `class_names` reads these again."""
    features = {
        column: {"_type": "ClassLabel", "names": classes} for column, classes in names.items()
    }
    return {KEY: json.dumps({"info": {"features": features}})} if names else None
