"""A signal's name, and what it stands for in a store and a model."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from analysis.accessibility.directions import read_directions
from analysis.accessibility.stored_probes import describe, find_for_model
from analysis.dictionary.stored import StoredSae, find_sae_for
from analysis.signals.vector_files import read_vector
from ingest.model.checkpoint import Checkpoint
from ingest.model.config import ModelConfig
from ingest.model.sites import Site, is_residual, neurons_of
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.run import Run

log = logging.getLogger("residb")

FORMS = (
    "loss, entropy, neuron:BLOCK.INDEX, latent:SAE.INDEX, probe:FEATURE@DEPTH, vector:FILE@DEPTH, "
    "unit:INDEX@DEPTH and pair:A,B@DEPTH"
)
_INDEX, _WHERE = r"(?P<index>[0-9]{1,9})", r"@(?P<where>[0-9]{1,9}|[a-z_]+[\w.]*)"
_PATTERNS = {
    "loss": "loss",
    "entropy": "entropy",
    "neuron": rf"neuron:(?P<block>[0-9]{{1,9}})\.{_INDEX}",
    "latent": rf"latent:(?P<what>.+)\.{_INDEX}",
    "probe": rf"probe:(?P<what>.+){_WHERE}",
    "pair": rf"(?P<what>pair:[0-9]+,[0-9]+){_WHERE}",
    "vector": rf"vector:(?P<what>.+){_WHERE}",
    "unit": rf"unit:{_INDEX}{_WHERE}",
}


@dataclass(frozen=True)
class Signal:
    name: str
    kind: str
    site: Site
    """Where it is read. For the loss and the entropy, that is the final residual."""
    index: int | None = None
    """Of a coordinate of the site, or of a latent of `sae`."""
    sae: StoredSae | None = None
    vector: np.ndarray | None = field(default=None, compare=False)
    """With `bias`, what the activation is multiplied by."""
    bias: float = 0
    source: Run | None = None
    """The run that its SAE or direction comes from."""

    @property
    def has_direction(self) -> bool:
        return self.index is not None or self.vector is not None

    @property
    def meaning(self) -> str:
        """A digest that changes when the name comes to stand for something else."""
        numbers = None if self.vector is None else self.vector.tolist()
        sae = self.sae and [self.sae.run.id, self.sae.name]
        return json_digest([self.kind, self.site.name, self.index, sae, numbers, self.bias])


def parse(name: str) -> tuple[str, dict[str, str]]:
    """A name's kind and its parts.

    >>> parse("probe:bigram:281,247@2")
    ('probe', {'what': 'bigram:281,247', 'where': '2'})
    """
    for kind, pattern in _PATTERNS.items():
        if found := re.fullmatch(pattern, name, re.DOTALL):
            return kind, found.groupdict()
    raise UserError(f"{name!r} names no signal. The forms are {FORMS}.")


def unit_name(site: Site, dictionary: str | None, index: int) -> str:
    """The signal that is one coordinate of a site, or one latent of an SAE."""
    if dictionary:
        return f"latent:{dictionary}.{index}"
    if site.name == neurons_of(site.depth):
        return f"neuron:{site.depth}.{index}"
    return f"unit:{index}@{site.depth if is_residual(site.name) else site.name}"


def site_of(parts: dict[str, str], checkpoint: Checkpoint) -> Site:
    """Where the parts of a name say that it is read, unless it is a latent's."""
    if "block" in parts:
        return checkpoint.site(neurons_of(int(parts["block"])))
    where = parts.get("where", str(checkpoint.n_layers))
    return checkpoint.site(int(where) if where.isdigit() else where)


def find_signals(
    store: Folder,
    corpus: Run | None,
    model_config: ModelConfig,
    names: Sequence[str],
    probes: str | None = None,
) -> list[Signal]:
    """What each name means, without repeats. `probes` names the run that has the probes."""
    find_sae = cache(lambda name: find_sae_for(store, name, model_config))

    def find(name: str, kind: str, parts: dict[str, str]) -> Signal:
        index = int(parts["index"]) if "index" in parts else None
        if kind == "latent":
            sae = find_sae(parts["what"])
            _require_unit(name, index, sae.latents, sae.name)
            site = model_config.checkpoint.site(sae.run.spec["site"])
            return Signal(name, kind, site, index, sae, source=sae.run)
        site = site_of(parts, model_config.checkpoint)
        if kind == "vector":
            return Signal(name, kind, site, vector=read_vector(parts["what"]))
        if kind in ("probe", "pair"):
            run = find_for_model(store, model_config, corpus, parts["what"], site, probes)
            log.info("%s is that of run %s, on %s: %s", name, run.id, run.corpus, describe(run))
            rows, vectors = read_directions(run, [parts["what"]])
            return Signal(
                name, kind, site, vector=vectors[0], bias=rows["bias"][0] or 0, source=run
            )
        return Signal(name, kind, site, index)

    parsed = {name: parse(name) for name in names}
    return [find(name, *own) for name, own in parsed.items()]


def check_widths(model_config: ModelConfig, signals: Sequence[Signal]) -> None:
    """Refuse a unit or a vector that does not fit its site. This may load the model."""
    widths = model_config.widths([signal.site.name for signal in signals])
    for signal in signals:
        width = widths[signal.site.name]
        if signal.sae is None:
            _require_unit(signal.name, signal.index, width, signal.site.name)
        if signal.vector is not None and len(signal.vector) != width:
            raise UserError(
                f"{signal.name} has {len(signal.vector)} numbers, and the model has {width} at "
                f"{signal.site.name}. Give a vector of that model and site."
            )


def _require_unit(name: str, index: int | None, count: int, owner: str) -> None:
    if index is not None and index >= count:
        raise UserError(f"There is no {name}: the units of {owner} run from 0 to {count - 1}.")


def require_directions(signals: Sequence[Signal]) -> None:
    for signal in signals:
        if not signal.has_direction:
            raise UserError(
                f"{signal.name} has no direction to edit. Name a neuron, latent, probe or vector."
            )
        if not re.match(r"blocks\.|(hook_)?(pos_)?embed", signal.site.name):
            raise UserError(
                f"residb edits nothing after the last block, where {signal.name} is. Name a depth, "
                "or a site inside a block."
            )
        if signal.vector is not None and not np.linalg.norm(signal.vector):
            raise UserError(f"{signal.name} is all zeros, and so has no direction to edit.")


def spec_of(model_config: ModelConfig, signals: Sequence[Signal]) -> dict[str, Any]:
    return model_config.spec | {"signals": {signal.name: signal.meaning for signal in signals}}


def inputs_of(corpus: Run, signals: Sequence[Signal]) -> dict[str, Run]:
    """The corpus comes first, which makes it the run's own."""
    return {"corpus": corpus} | {f"source {s.source.id}": s.source for s in signals if s.source}


def described(model_config: ModelConfig, signals: Sequence[Signal]) -> pl.DataFrame:
    """A row for each. Runs that agree in a signal's `definition` measured the same thing."""
    rows = [
        (s.name, s.kind, s.site.name, s.site.depth, json_digest([s.meaning, model_config.spec]))
        for s in signals
    ]
    return pl.DataFrame(rows, ["signal", "kind", "site", "depth", "definition"], orient="row")
