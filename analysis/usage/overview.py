"""Run a small version of every usage experiment, and set the results beside the thesis's."""

import logging

import polars as pl

from analysis.experiment.declaration import Command
from analysis.experiment.registry import experiments
from analysis.experiment.summaries import summary
from analysis.usage.options import UsageOptions
from store.errors import UserError
from store.folder import Folder

log = logging.getLogger("residb")


def run_all(store: Folder, options: UsageOptions) -> pl.DataFrame:
    """Run a small version of each experiment, and set its figures beside the thesis's."""
    chosen = [e for e in experiments() if e.name.startswith("usage ") and e.small is not None]
    given = {key: value for key, value in vars(options).items() if value is not None}
    named = options.bigram or options.trigram or options.feature or options.supported
    runs, failures = [], {}
    for experiment in chosen:
        small = {
            key: value
            for key, value in (experiment.small or {}).items()
            if key != "top" or not named
        }
        settings = small | given
        if hasattr(experiment.options, "depths"):
            settings["depths"] = (settings.pop("depth"),)
        try:
            runs.append(experiment.start(store, experiment.options(**settings)))
        except UserError as error:  # one experiment's lack of rows need not stop the others
            failures[experiment.name] = error
    if not runs:
        raise next(iter(failures.values()))
    for name, failure in failures.items():
        log.warning("%s did not run. %s", name, failure)
    charts = [
        c if isinstance(c, str) else c.name
        for e in chosen
        if e.name not in failures
        for c in e.charts
    ]
    log.info("Draw a result with `residb chart NAME --out FILE`: %s", ", ".join(charts))
    return summary(store, *runs, name="usage")


USAGE_COMMAND = Command(
    "usage",
    """Does the model use the directions that probes find? Causal experiments.

    With no sub-command, a small version of each one runs.

    Example: `python -m analysis.usage --top 10`""",
    UsageOptions,
    run_all,
)
