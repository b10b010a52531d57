"""A finished run: its manifest and the files that it wrote."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from store import catalog
from store.errors import damaged
from store.files import json_digest, read_json

MANIFEST = "manifest.json"
CHOSEN = "chosen_at.json"
SUPPORTING = "supporting"
OWN_TABLE, OWN_TABLE_FILE = "own_table", "rows.parquet"
"""The kind of run that keeps a user's table, and its file."""
_INSIDE = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


@dataclass(frozen=True)
class Run:
    """An immutable result. Its id is the hash of its kind, version, spec and inputs."""

    folder: Path
    id: str
    kind: str
    version: int
    """That of its kind when it was made."""
    spec: dict[str, Any]
    inputs: dict[str, str]
    """The runs that it read, by role."""
    defines: dict[str, str]
    """Names such as `corpus:pile` that it gives a meaning, each with that meaning's digest."""
    pins: dict[str, str]
    """Its own `defines` and those of every run that it stands on."""
    facts: dict[str, Any]
    """What it learned on the way, such as the number of tokens."""
    files: dict[str, tuple[int, str]]
    """Size and digest of each file."""
    versions: dict[str, str]
    """Of the libraries that made it."""
    created_at: str
    chosen_at: str
    """When it was made, or when a repeated command last made it the latest."""
    supporting: bool
    """True while it has only been made on the way to another result, and never been asked for."""

    def __hash__(self) -> int:
        return hash((self.folder, self.created_at))

    @classmethod
    def load(cls, folder: Path) -> "Run":
        try:
            status = (folder / MANIFEST).stat()
            fields = _manifest(folder, (status.st_ino, status.st_size, status.st_ctime_ns))
            chosen = folder / CHOSEN
            chosen_at = read_json(chosen) if chosen.exists() else fields["created_at"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged(folder.name, f"its manifest cannot be read ({error})") from error
        supporting = (folder / SUPPORTING).exists()
        return cls(folder, folder.name, chosen_at=chosen_at, supporting=supporting, **fields)

    @property
    def precedence(self) -> tuple[bool, str, str]:
        """Where runs overlap, the one that sorts last by this is the latest."""
        return not self.supporting, self.chosen_at, self.id

    @property
    def is_authentic(self) -> bool:
        """Whether its id is still the hash of what its manifest says."""
        return self.id == run_id(self.kind, self.version, self.spec, self.inputs)

    @property
    def corpus(self) -> str | None:
        return self._pinned("corpus:")

    @property
    def model(self) -> str | None:
        return self._pinned("model:")

    def _pinned(self, prefix: str) -> str | None:
        return next((n.removeprefix(prefix) for n in self.pins if n.startswith(prefix)), None)

    def paths(self, table: str) -> list[Path]:
        """The table's Parquet files. They come from the manifest, so a lost one is an error."""
        return [self.folder / name for name in sorted(self.files) if name.startswith(f"{table}/")]

    def scan(self, table: str) -> pl.LazyFrame:
        if paths := self.paths(table):
            return pl.scan_parquet(paths, glob=False).drop("run")
        return pl.DataFrame(catalog.schema(table).empty_table()).lazy().drop("run")

    def read(self, table: str) -> pl.DataFrame:
        return self.scan(table).collect()

    def vector_files(self, table: str) -> dict[Path, int]:
        """The data files of a Lance table, with their sizes."""
        inside = (name for name in self.files if name.startswith(f"{table}.lance/data/"))
        return {self.folder / name: self.files[name][0] for name in inside}


@lru_cache(maxsize=4096)
def _manifest(folder: Path, _stamp: tuple) -> dict[str, Any]:
    """Every query lists all runs, so a manifest is parsed once for as long as its file stays."""
    manifest = read_json(folder / MANIFEST)
    keys = "kind spec inputs defines pins facts files versions created_at"
    fields = {key: manifest[key] for key in keys.split()}
    if not all(map(_INSIDE.fullmatch, fields["files"])):
        raise ValueError("it names a file outside the run")
    return fields | {"version": int(manifest.get("version", 1))}


def run_id(kind: str, version: int, spec: Any, inputs: dict[str, str]) -> str:
    """Version 1 stays out of the hash, since store format 1 began without versions."""
    identity = {"kind": kind, "spec": spec, "inputs": inputs}
    return json_digest(identity if version == 1 else identity | {"version": version})
