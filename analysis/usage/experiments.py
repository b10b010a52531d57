"""The list of usage experiments, from which the commands and their Python twins are made."""

import logging
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from analysis.usage import options as kinds
from store.errors import unknown

if TYPE_CHECKING:
    import polars as pl

    from store.folder import Folder
    from store.run import Run

log = logging.getLogger("residb")


@dataclass(frozen=True)
class Experiment:
    """`analysis.usage.<name>` holds a function of that name, from store and options to a run."""

    name: str
    options: type
    help: str
    charts: tuple[str, ...]
    small: dict[str, Any] = field(default_factory=dict)
    """Its options when all experiments run together."""

    def start(self, store: "Folder", options: Any) -> "Run":
        run = getattr(import_module(f"analysis.usage.{self.name}"), self.name)(store, options)
        if skipped := run.read("usage_features")["reason"].count():
            log.info("%s leaves out %d; the view usage_features says why.", self.name, skipped)
        return run

    def run(self, store: "Folder", options: Any) -> "pl.DataFrame":
        from analysis.summaries import summary

        return summary(store, self.start(store, options))


EXPERIMENTS = (
    Experiment(
        "addition",
        kinds.AdditionOptions,
        """Add a feature's direction where it is absent. Does what follows it get likelier?

        For a bigram (a, b), the vector is added at the end of windows that end in b but not in
        (a, b), and compared with adding nothing and with adding random vectors.

        Example: `residb usage addition --top 30 --depth 2`
        """,
        ("addition", "addition_gain"),
        {"windows": 100},
    ),
)


def find(name: str) -> Experiment:
    by_name = {experiment.name: experiment for experiment in EXPERIMENTS}
    if name not in by_name:
        raise unknown("experiment", name, by_name)
    return by_name[name]


def run_all(store: "Folder", options: kinds.UsageOptions) -> "pl.DataFrame":
    """Run a small version of each experiment, and set its figures beside the thesis's."""
    from analysis.summaries import summary

    runs = [e.start(store, e.options(**vars(options), **e.small)) for e in EXPERIMENTS]
    charts = ", ".join(chart for experiment in EXPERIMENTS for chart in experiment.charts)
    log.info("Draw a result with `residb chart NAME --out FILE`. The names: %s", charts)
    return summary(store, *runs, name="usage")
