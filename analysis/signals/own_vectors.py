"""A user's own vectors: those in a file, and those that `store.put` or `mean` has named."""

from pathlib import Path

import numpy as np
import xxhash

from analysis.signals import mean_vectors
from analysis.signals.vector_files import read_vector
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Shard, ensure

OWN_VECTORS = Kind("own_vectors", latest_by=("name",), subjects=lambda _: {})
_FILE = "vectors.safetensors"


def digest_of(vectors: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(f"{vectors.shape}".encode() + vectors.tobytes())


def put_vectors(store: Folder, name: str, vectors: np.ndarray, depth: int | None) -> Run:
    """Keep a vector or a matrix, in place of any of this name and depth.

    Without a depth, it takes the place of those at all depths.
    """
    from safetensors.numpy import save

    def write(shard: Shard) -> None:
        shard.file(_FILE, save({"vectors": np.ascontiguousarray(vectors)}))

    if depth is None:  # so that the results of the old vectors leave the views
        for kept in _kept(store, name).keys() - {None}:
            put_vectors(store, name, vectors, kept)
    spec = {"name": name, "depth": depth, "digest": digest_of(vectors)}
    defines = {f"vector:{name}@{depth}": digest_of(vectors)}
    run = ensure(store, OWN_VECTORS, spec, {}, lambda work: work.once("vectors", write), defines)
    if _kept(store, name).get(depth) != run:  # a mean has had the name since
        store.put_first(run)
    return run


def _kept(store: Folder, name: str) -> dict[int | None, Run]:
    """The runs that keep vectors of this name, by depth."""
    kept: dict[int | None, Run] = {}
    for run in store.current(OWN_VECTORS.name, *mean_vectors.KINDS):
        if run.spec["name"] == name and run.kind == OWN_VECTORS.name:
            kept[run.spec["depth"]] = run
        elif run.spec["name"] == name and run.spec["depths"]:
            kept = dict.fromkeys(run.spec["depths"], run)
    return kept


def take_name(store: Folder, run: Run) -> None:
    """Make the name of a mean stand for that run again, if another has had it since."""
    if run.spec["depths"] and {*_kept(store, run.spec["name"]).values()} != {run}:
        store.put_first(run)


def find_vectors(store: Folder, name: str, depth: int) -> tuple[np.ndarray, Run | None]:
    """What `vector:NAME@DEPTH` means, and the run that keeps it unless it is a file.

    A name that was kept once serves at any depth. One that was kept for several has each one's own.
    """
    from safetensors.numpy import load_file

    if not (kept := _kept(store, name)):
        if not Path(name).suffix:
            raise UserError(
                f"The store has no vector {name!r}. Make one with `residb mean` or `store.put`, or "
                "name a file."
            )
        return read_vector(name), None
    fitting = [run for kept_at, run in kept.items() if kept_at in (depth, None) or len(kept) == 1]
    if not (run := max(fitting, key=lambda run: run.precedence, default=None)):
        depths = sorted(kept_at for kept_at in kept if kept_at is not None)
        raise UserError(f"The vector {name!r} is kept for depths {depths}, and not for {depth}.")
    if run.kind in mean_vectors.KINDS:
        return mean_vectors.at_depth(run, depth)[0], run
    return load_file(run.folder / _FILE)["vectors"], run
