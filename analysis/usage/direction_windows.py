"""Prepare addition and the lens for any direction, which is present where its value is above 0."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from analysis.methods.geometry import median_norm
from analysis.samples.options import WINDOW
from analysis.signals.finding import check_widths, find_signals, inputs_of, spec_of, with_directions
from analysis.signals.signal import Scalar
from analysis.usage.options import TargetedOptions
from analysis.usage.preparation import MIN_WINDOWS, InterventionSetup, directions_in, prepare
from ingest.activations.passages import passages_of
from ingest.activations.sequences import at_most, every_position, list_sequences
from ingest.model.config import ModelConfig
from ingest.text.corpus import find_corpus_and_model
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.vectors import VectorTable, vector_column
from store.work import Shard, Work, ensure

CANDIDATES, SEARCHED_TOKENS, POSITIVES = 3000, 300_000, 200
"""Windows that are read of each split, the text that they are drawn from, and those kept."""

DIRECTION_WINDOWS = Kind("direction_windows", row_keys=("signals",))


@dataclass(frozen=True)
class DirectionSetup(InterventionSetup):
    signals: dict[str, Scalar]

    def test_windows(self, feature: dict, role: str, limit: int) -> pl.DataFrame:
        rows = self.inputs["windows"].read("direction_windows")
        return rows.filter(feature=feature["feature"], split="test", role=role).head(limit)

    def direction(self, feature: dict) -> np.ndarray:
        return self.signals[feature["feature"]].direction(self._positives.width)

    def training_positives(self, feature: dict) -> np.ndarray:
        names = self._positives.read(vectors=False)["feature"].to_numpy(zero_copy_only=False)
        return self._positives.take(np.flatnonzero(names == feature["feature"]))

    def median_norm(self, store: Folder) -> float:
        return self.inputs["windows"].facts["median_norm"]

    @property
    def _positives(self) -> VectorTable:
        return VectorTable(self.inputs["windows"].folder, "positives")


def prepare_any(
    store: Folder, options: TargetedOptions, roles: tuple[str, ...] = ("2-negative",)
) -> InterventionSetup:
    """For the features or the directions that the options name."""
    if not (names := directions_in(store, options)):
        return prepare(store, options, roles)
    corpus, model_config = find_corpus_and_model(store, options)
    typed = [name.text for name in names]
    signals = with_directions(find_signals(store, corpus, model_config, typed, options.probes))
    check_widths(model_config, signals)
    if len(sites := {signal.site for signal in signals}) > 1:
        raise UserError("These directions lie at several sites. Ask once for each.")
    (site,) = sites
    fixed = Vocabulary(corpus.spec["model"]).token(options.target) if options.target else None

    def build(work: Work) -> None:
        work.facts |= work.once(
            "windows", partial(_choose, corpus, model_config, signals, options.seed)
        )

    spec = spec_of(model_config, signals) | {"seed": options.seed}
    cost = model_config.cost(2 * CANDIDATES * WINDOW, site.blocks_needed)
    defines = model_config.checkpoint.defines
    run = ensure(store, DIRECTION_WINDOWS, spec, inputs_of(corpus, signals), build, defines, cost)
    windows = run.read("direction_windows")
    rows = [_target(windows.filter(feature=s.name), s.name, roles, fixed) for s in signals]
    schema = {"feature": str, "text": str, "a": int, "b": int, "target": int, "reason": str}
    targets = pl.DataFrame(rows, schema, orient="row")
    if targets["reason"].is_not_null().all():
        raise UserError(f"{rows[0][0]} has {rows[0][-1]}. Ingest more text, or name another.")
    settled = {"site": site.name, "depth": site.depth, "negatives": "inactive", "target": fixed}
    settled["targets"] = f"token {fixed}" if options.target else "empirical"
    by_name = {signal.name: signal for signal in signals}
    return DirectionSetup(corpus, model_config, site, targets, {"windows": run}, settled, by_name)


def _target(windows: pl.DataFrame, name: str, roles: tuple[str, ...], fixed: int | None) -> tuple:
    """The token whose share of the next tokens rises most, from negatives to training positives."""
    weight = (2 * (pl.col("role") == "positive").cast(int) - 1) / pl.len().over("role")
    training = windows.filter(split="train").with_columns(weight=weight).drop_nulls("next")
    rises = training.group_by("next").agg(pl.sum("weight")).sort("weight", "next")
    target, reason = rises["next"].last() if fixed is None else fixed, None
    needed = [*(("test", role) for role in roles), ("train", "positive")]
    for split, role in needed:
        if (count := len(windows.filter(split=split, role=role))) < MIN_WINDOWS:
            side = "above" if role == "positive" else "at or below"
            reason = f"{count} {split} windows {side} 0, and {MIN_WINDOWS} are needed"
    return (
        name,
        name,
        None,
        None,
        target,
        reason or (None if target is not None else "no next token"),
    )


def _choose(
    corpus: Run, model_config: ModelConfig, signals: list[Scalar], seed: int, shard: Shard
) -> dict[str, float]:
    """Keep the strongest windows as positives, and those at or below 0 in a random order."""
    from analysis.signals.values import signal_values
    from ingest.model.engine.readouts import activation
    from ingest.model.language_model import UNEDITED

    parts = []
    for split in ("train", "test"):
        sequences = at_most(list_sequences(corpus, split), SEARCHED_TOKENS, seed)
        rows = every_position(corpus, sequences).filter(pl.col("position") > 0)
        parts.append(rows[np.random.default_rng(seed).permutation(len(rows))[:CANDIDATES]])
    rows = pl.concat(parts).with_columns(start=(pl.col("position") + 1 - WINDOW).clip(0))
    model = model_config.load()
    readouts = [signal_values(model, signals, np.zeros(len(rows))), activation(signals[0].site)]
    (values,), (x,) = model.collect(passages_of(corpus, rows), UNEDITED, readouts)
    chosen = []
    for signal, value in zip(signals, values.T.numpy(), strict=True):
        valued = rows.with_row_index().with_columns(value=value, feature=pl.lit(signal.name))
        strongest = valued.filter(pl.col("value") > 0).sort("value", descending=True)
        positives = strongest.filter(pl.int_range(pl.len()).over("split") < POSITIVES)
        negatives = valued.filter(pl.col("value") <= 0)
        chosen += [positives.with_columns(role=pl.lit("positive"))]
        chosen += [negatives.with_columns(role=pl.lit("2-negative"))]
        index = positives.filter(split="train")["index"].to_numpy()
        vectors = vector_column(x.numpy()[index])
        shard.vectors(
            "positives", pa.table({"feature": [signal.name] * len(index), "vector": vectors})
        )
    shard.table("direction_windows", pl.concat(chosen))
    return {"median_norm": median_norm(x[: len(parts[0])].numpy())}
