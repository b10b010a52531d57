"""What one command edits, and the random edits that stand beside it. It needs no model yet."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from analysis.behaviour.options import BehaviourOptions
from analysis.directions.stored_probes import LABEL_PREFIX, find_for_model
from analysis.interventions.label_eraser import label_eraser
from analysis.methods.geometry import random_directions
from analysis.signals.finding import (
    check_widths,
    find_signals,
    require_editable,
    site_of,
    with_directions,
)
from analysis.signals.names import parse, split_names
from analysis.signals.signal import Head, Latent, Scalar, Signal, Unit, unit_name
from analysis.tasks.task import Task
from ingest.activations.sequences import require_inside, whole_numbers
from ingest.model.sites import Site
from store.errors import UserError
from store.files import json_digest
from store.folder import Folder
from store.run import Run


@dataclass(frozen=True)
class Erased:
    name: str
    site: Site
    run: Run
    feature: str


@dataclass(frozen=True)
class Draw:
    """The edit itself, or one random control of it."""

    ablated: list[Signal]
    instead: dict[Signal, np.ndarray]
    """For an ablated signal that has no others of its kind: a unit vector to move along."""
    added: list[np.ndarray]
    """Unit vectors."""
    noise: list[np.ndarray | None]
    """For each eraser, a seed of the directions that it moves along instead of its own."""


@dataclass(frozen=True)
class Intervention:
    ablated: list[Signal]
    to: str
    added: list[Scalar]
    erased: list[Erased]
    at: str
    positions: pl.DataFrame | None
    """sequence and position, if a query chose them."""

    def __bool__(self) -> bool:
        return bool(self.ablated or self.added or self.erased)

    @property
    def spec(self) -> dict[str, Any]:
        return {
            "ablate": {signal.name: signal.meaning for signal in self.ablated},
            "to": self.to,
            "add": {signal.name: signal.meaning for signal in self.added},
            "erase": {erased.name: erased.run.id for erased in self.erased},
            "at": self.at,
            "positions": None
            if self.positions is None
            else json_digest(self.positions.write_csv()),
        }

    @property
    def inputs(self) -> dict[str, Run]:
        runs = [s.source for s in (*self.ablated, *self.added)] + [e.run for e in self.erased]
        return {f"source {run.id}": run for run in runs if run}

    def in_words(self, norm: float | None = None) -> str:
        def listed(named: Any) -> str:
            return ", ".join(item.name for item in named)

        length = "" if norm is None else f" with norm {norm:g}"
        parts = [f"ablate {listed(self.ablated)} to {self.to}"] * bool(self.ablated)
        parts += [f"erase {listed(self.erased)}"] * bool(self.erased)
        parts += [f"add {listed(self.added)}{length}"] * bool(self.added)
        place = {"all": "", "last": " at last"}.get(self.at, f" at ({' '.join(self.at.split())})")
        return " and ".join(parts) + place

    def draws(self, task: Task, randoms: int, seed: int) -> list[Draw]:
        """The edit, and then its controls."""
        config = task.model_config
        widths = config.widths([signal.site.name for signal in (*self.ablated, *self.added)])
        vectors = [signal.direction(widths[signal.site.name]) for signal in self.added]
        real = Draw(
            self.ablated, {}, [v / np.linalg.norm(v) for v in vectors], [None] * len(self.erased)
        )
        rng = np.random.default_rng([seed, int(json_digest(self.spec["ablate"]), 16)])
        peers = _peers(self.ablated, config.checkpoint.heads, widths, randoms, rng)

        def width_of(signal: Signal) -> int:
            return widths[signal.site.name] // (
                config.checkpoint.heads if isinstance(signal, Head) else 1
            )

        controls = [
            Draw(
                [peers[signal][number] if signal in peers else signal for signal in self.ablated],
                {
                    s: random_directions(rng, 1, width_of(s))[0]
                    for s in self.ablated
                    if s not in peers
                },
                [random_directions(rng, 1, len(vector))[0] for vector in vectors],
                [rng.integers(2**31, size=1) for _ in self.erased],
            )
            for number in range(randoms)
        ]
        return [real, *controls]


def _peers(
    signals: list[Signal], heads: int, widths: dict[str, int], draws: int, rng: np.random.Generator
) -> dict[Signal, list[Signal]]:
    """For each head, neuron or latent, another of its block or SAE for each draw.

    None of them is among those named, and none comes twice until all have had their turn.
    """
    families: dict[tuple, list[Any]] = {}
    for signal in signals:
        if isinstance(signal, Head | Unit | Latent):
            key = type(signal), signal.site.all_heads, getattr(signal, "sae", None)
            families.setdefault(key, []).append(signal)
    peers = {}
    for (kind, site, sae), members in families.items():
        count = heads if kind is Head else sae.latents if sae else widths[site.name]
        named = [member.site.head if kind is Head else member.index for member in members]
        others = rng.permutation(np.setdiff1d(np.arange(count), named))
        if len(others) >= len(members):
            indices = np.resize(others, (draws, len(members))).T.tolist()
            for member, drawn in zip(members, indices, strict=True):
                peers[member] = [
                    Head.at(site.block, index)
                    if kind is Head
                    else replace(member, name=unit_name(site, sae and sae.name, index), index=index)
                    for index in drawn
                ]
    return peers


def find_intervention(store: Folder, task: Task, options: BehaviourOptions) -> Intervention:
    corpus, config = task.corpus, task.model_config

    def signals(typed: list[str]) -> list[Signal]:
        names = [name for text in typed for name in split_names(text)]
        found = find_signals(store, corpus, config, names, options.probes)
        return sorted(found, key=lambda signal: signal.name)

    ablated, added = signals(options.ablate), with_directions(signals(options.add))
    require_editable(ablated)
    positions = None
    if options.at != "all" and not task.has_prompts:
        raise UserError("Whole sentences have no prompt for --at to choose from. Leave it out.")
    if options.at not in ("all", "last"):
        if len(options.at.split()) == 1:
            raise UserError(f"--at takes all, last or a query, not {options.at!r}.")
        positions = whole_numbers(store, corpus, options.at, ["sequence", "position"])
        require_inside(corpus, positions)
        if positions.is_empty():
            raise UserError("The query of --at names no position. Loosen it.")
    check_widths(config, [*ablated, *added])
    erased = [_erased(store, task, name) for text in options.erase for name in split_names(text)]
    named = options.to in ("mean", "zero", "counterfactual")
    to = str(options.to) if named else f"{float(options.to):z.15g}"
    return Intervention(ablated, to, added, erased, options.at, positions)


def _erased(store: Folder, task: Task, typed: str) -> Erased:
    name, config = parse(typed), task.model_config
    if name.kind != "probe":
        raise UserError(f"--erase takes a label, as label:NAME@DEPTH. For {typed}, use --ablate.")
    site, short = site_of(name, config.checkpoint), name.text.removeprefix("probe:")
    if name.what.startswith(LABEL_PREFIX):
        eraser = label_eraser(store.for_support(), task.corpus, config, name.what, site)
        return Erased(short, site, eraser.run, eraser.feature)
    run = find_for_model(store, config, task.corpus, name.what, site, None, eraser=True)
    return Erased(short, site, run, name.what)
