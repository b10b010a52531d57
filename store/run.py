"""A finished run: its manifest and the files that it wrote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from store import catalog
from store.errors import UserError
from store.files import json_digest, read_json

MANIFEST = "manifest.json"
CHOSEN = "chosen_at.json"
_INSIDE = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


@dataclass(frozen=True)
class Run:
    """An immutable result. Its id is the hash of its kind, its spec and its inputs."""

    folder: Path
    id: str
    kind: str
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

    @classmethod
    def load(cls, folder: Path) -> "Run":
        try:
            manifest = read_json(folder / MANIFEST)
            keys = "kind spec inputs defines pins facts files versions created_at"
            fields = {key: manifest[key] for key in keys.split()}
            if not all(map(_INSIDE.fullmatch, fields["files"])):
                raise ValueError("it names a file outside the run")
            chosen = folder / CHOSEN
            chosen_at = read_json(chosen) if chosen.exists() else fields["created_at"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"The manifest of run {folder.name} cannot be read ({error}). "
                f"Run `residb rm {folder.name}`, and repeat the command that made it."
            ) from error
        return cls(folder, folder.name, chosen_at=chosen_at, **fields)

    @property
    def is_authentic(self) -> bool:
        """Whether its id is still the hash of what its manifest says."""
        return self.id == json_digest({"kind": self.kind, "spec": self.spec, "inputs": self.inputs})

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

    def has_vectors(self, table: str) -> bool:
        return any(name.startswith(f"{table}.lance/") for name in self.files)


def settings_digests(runs: Sequence[Run]) -> dict[str, str]:
    """For each run, a hash of its own and its inputs' specs, without what only names rows."""
    digests: dict[str, str] = {}
    for run in sorted(runs, key=lambda run: run.created_at):
        apart = ["features", "bigrams", "sites"] + ["norm", "sweep"] * (run.kind == "addition")
        spec = {key: value for key, value in run.spec.items() if key not in apart}
        inputs = {digests[source] for source in run.inputs.values() if source in digests}
        if run.kind == "probe" and run.spec["negatives"] == "mined":
            inputs.add(run.inputs["sample"])  # they are mined from all its features' rows
        if run.kind != "define":
            digests[run.id] = json_digest([run.kind, spec, sorted(inputs)])
    return {run.id: digests.get(run.id, "") for run in runs}
