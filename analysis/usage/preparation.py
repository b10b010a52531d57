"""Prepare addition and the lens: find the probes, the test windows and the tokens to watch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from analysis.directions.feature_probes import probes_for
from analysis.directions.stored import read_directions
from analysis.directions.stored_probes import typical_norm
from analysis.samples.advantage import advantage_for
from analysis.samples.options import SampleOptions
from analysis.samples.sample import sample
from analysis.samples.sets import probing_sets
from analysis.signals.finding import sae_names
from analysis.signals.names import Name, is_feature, parse
from analysis.usage.options import TargetedOptions, UsageOptions
from ingest.features.selection import select_features
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from ingest.text.vocabulary import Vocabulary
from store.database import connect
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.work import Work

DEFAULT_TOP = 30
MIN_WINDOWS = 5


@dataclass(frozen=True)
class InterventionSetup(ABC):
    """Some directions at one site, each with its test windows and the token to watch."""

    corpus: Run
    model_config: ModelConfig
    site: Site
    targets: pl.DataFrame
    """Each one's `feature`, `target`, and any `reason` to skip it."""
    inputs: dict[str, Run]
    spec: dict[str, object]
    """The options that it has resolved, such as the depth into a site."""

    @property
    def usable(self) -> list[dict]:
        return self.targets.filter(pl.col("reason").is_null()).to_dicts()

    @abstractmethod
    def test_windows(self, feature: dict, role: str, limit: int) -> pl.DataFrame:
        """Rows for `passages_of`. The role positive has the feature, and 2-negative lacks it."""

    @abstractmethod
    def direction(self, feature: dict) -> np.ndarray: ...

    @abstractmethod
    def training_positives(self, feature: dict) -> np.ndarray:
        """Their activations [row, width]."""

    @abstractmethod
    def median_norm(self, store: Folder) -> float: ...


@dataclass(frozen=True)
class FeatureSetup(InterventionSetup):
    """For features that have probes. `targets` has their `slot` in the windows, and
    `probe_slot`."""

    probe_sample: Run
    capture: Run

    @property
    def probes(self) -> Run:
        return self.inputs["probes"]

    def test_windows(self, feature: dict, role: str, limit: int) -> pl.DataFrame:
        return held_out_windows(self.inputs["windows"], feature["slot"], role, limit)

    def direction(self, feature: dict) -> np.ndarray:
        return read_directions(self.probes, [feature["feature"]])[1][0]

    def training_positives(self, feature: dict) -> np.ndarray:
        from analysis.samples.sources import Captured

        train = probing_sets(self.probe_sample, [feature["probe_slot"]])[0]["train"]
        return Captured(self.capture, self.site.name).take(train.of("positive"))

    def median_norm(self, store: Folder) -> float:
        return typical_norm(store, self.probes)


def directions_in(store: Folder, options: UsageOptions) -> list[Name]:
    """The names in --feature, if they are directions and not sets of positions."""
    saes = sae_names(store) if options.feature else set()
    typed = [name for name in options.feature if not is_feature(name, saes)]
    others = options.top or options.bigram or options.trigram or options.supported
    if typed and (others or len(typed) < len(options.feature)):
        raise UserError(f"{typed[0]} is a direction, and shares no run with features. Ask twice.")
    return list(dict.fromkeys(parse(name, options.depth, saes) for name in typed))


def prepare(
    store: Folder, options: TargetedOptions, roles: tuple[str, ...] = ("2-negative",)
) -> FeatureSetup:
    """Find or make everything, for features with test windows of all these roles.

    The cheap steps come first, so that a mistake costs nothing.
    """
    corpus, model_config = find_corpus_and_model(store, options)
    site = model_config.checkpoint.site(options.depth)
    fixed = Vocabulary(corpus.spec["model"]).token(options.target) if options.target else None
    require_splits(corpus, "train", "test")
    for named in filter(None, (options.probes, options.advantage)):
        store.require(named)
    selection = select_features(store, corpus, options, DEFAULT_TOP)
    sizes = SampleOptions(
        heldout=max(MIN_WINDOWS, (options.windows + 1) // 2),
        test_tokens=1,
        validation_tokens=0,
        pool_tokens=0,
        seed=options.seed,
    )
    inputs = {"windows": sample(store, selection, sizes, "window")}
    kind = "given" if options.target else options.targets
    if kind == "consequent" and len(pairs := selection.features.select("a", "b").drop_nulls()):
        counts = selection.inputs["counts"]
        inputs["advantage"] = advantage_for(
            store, corpus, counts, model_config, pairs, options.advantage
        )
    with connect(store, *inputs.values()) as database:
        database.set({"roles": list(roles), "min_windows": MIN_WINDOWS})
        targets = database.query("targets", kind=kind, given=fixed).pl()
    if targets["reason"].is_not_null().all():
        raise UserError(
            f"No feature can be used: {targets['text'][0]!r} has {targets['reason'][0]}. "
            "Raise --top, ingest more text, or choose other --targets or a --target."
        )

    settings = {"negatives": options.negatives, "seed": options.seed}
    probes = probes_for(store, model_config, site, selection, options.probes, **settings)
    inputs["probes"] = probes
    probe_sample, capture = (store.get(probes.inputs[role]) for role in ("sample", "capture"))
    probed = probe_sample.read("features").select("feature", probe_slot="slot", why="reason")
    targets = targets.join(probed, on="feature", maintain_order="left")
    targets = targets.with_columns(reason=pl.coalesce("reason", "why")).drop("why")
    spec = {"site": site.name, "depth": site.depth, "negatives": probes.spec["negatives"]}
    spec |= {"target": fixed, "targets": f"token {fixed}" if options.target else kind}
    return FeatureSetup(corpus, model_config, site, targets, inputs, spec, probe_sample, capture)


def list_features(work: Work, experiment: str, features: pl.DataFrame, spec: dict) -> None:
    """Record which features took part, and why the others did not."""
    keys = {"site", "depth", "negatives", "targets", "target"} - set(features.columns)
    shared = {key: pl.lit(spec.get(key)) for key in keys}
    listed = features.with_columns(**shared, experiment=pl.lit(experiment))
    work.once("features", lambda shard: shard.table("usage_features", listed))


def held_out_windows(windows: Run, slot: int, role: str, limit: int) -> pl.DataFrame:
    """A feature's test rows of one role."""
    members = windows.scan("probing_rows").filter(slot=slot, split="test", role=role)
    chosen = members.filter(pl.col("turn") <= limit).sort("turn").collect()["row"]
    first, rows = _test_rows(windows)
    return rows[chosen - first]


@lru_cache(maxsize=1)
def _test_rows(sample: Run) -> tuple[int, pl.DataFrame]:
    """The number of a sample's first test row, and all rows from there on."""
    first = sample.facts["natural"]["test"][0]
    return first, sample.scan("rows").filter(pl.col("row") >= first).collect()


def feature_rng(seed: int, feature: str) -> np.random.Generator:
    """A generator that depends on the feature's name, not on which others are in the run."""
    return np.random.default_rng([seed, *feature.encode()])
