"""The list of usage experiments, from which the commands and their Python twins are made."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from analysis.commands import Command
from analysis.usage import options as kinds
from store.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from store.folder import Folder

log = logging.getLogger("residb")


@dataclass(frozen=True, kw_only=True)
class Experiment(Command):
    charts: tuple[str, ...]
    small: dict[str, Any] = field(default_factory=dict)
    """Its options when all experiments run together."""


EXPERIMENTS = (
    Experiment(
        "addition",
        "analysis.usage.addition:addition",
        kinds.AdditionOptions,
        """Add a feature's direction where it is absent. Does what follows it get likelier?

        For a bigram (a, b), the vector is added at the end of windows that end in b but not in
        (a, b), and compared with adding nothing and with adding random vectors.

        Example: `residb usage addition --top 30 --depth 2`
        """,
        charts=("addition", "addition_gain"),
        small={"top": 30, "windows": 60},
    ),
    Experiment(
        "erasure",
        "analysis.usage.erasure:erasure",
        kinds.ErasureOptions,
        """Remove what a linear probe could see of a feature. What does a new probe still find?

        A LEACE eraser is fitted and stored. A probe is then retrained on erased rows of other
        documents, and scored on erased rows of yet others. A perfect eraser leaves it nothing.

        Example: `residb usage erasure --top 3 --depth 2 --curve --positives 5000`
        """,
        charts=("erasure",),
        small={"top": 4, "positives": 300, "curve": True},
    ),
    Experiment(
        "recovery",
        "analysis.usage.recovery:recovery",
        kinds.RecoveryOptions,
        """Erase a feature at one depth. Do later blocks make it readable again?

        Probes are retrained at each later depth and inside the next MLP: with no erasure, with
        erasure, and with attention also replaced by its mean, so that no position sees another.

        Example: `residb usage recovery --top 632 --spread 50 --depth 3`
        """,
        charts=("recovery", "recovery_rank", "recovery_mlp"),
        small={"top": 4, "positives": 300, "tokens": 15_000, "later": 2},
    ),
    Experiment(
        "lens",
        "analysis.usage.lens:lens",
        kinds.LensOptions,
        """Switch a feature on where it is absent. Do early predictions become those of positives?

        A tuned lens reads a next-token prediction from every depth. The feature's component is
        set in 2-negatives, and the effect ratio is the share of their gap to the positives that
        this closes.

        Example: `residb usage lens --top 49 --depth 2`
        """,
        charts=("lens_quality", "lens_trajectories", "lens_ratio"),
        small={"top": 30, "windows": 40, "lens_tokens": 30_000, "lens_steps": 40},
    ),
    Experiment(
        "loss",
        "analysis.usage.loss:loss",
        kinds.LossOptions,
        """Erase a feature everywhere. How much worse does the model predict test text?

        The change is paired on the same sequences, split into the feature's own positions and
        the rest, and set beside that of a random edit of the same size.

        Example: `residb usage loss --top 30 --depths 1,2,3`
        """,
        charts=("loss", "loss_depth"),
        small={"top": 4, "positives": 300, "tokens": 5_000},
    ),
)

STEER = Command(
    "steer",
    "analysis.usage.steer:steer",
    kinds.SteerOptions,
    """Show the likeliest next tokens of a prompt, before and after editing a stored feature.

    Example: `residb usage steer "We met at the" --bigram " in" " the"`
    """,
    "query",
)

ALL = Command(
    "all",
    "analysis.usage.experiments:run_all",
    kinds.UsageOptions,
    """Does the model use the directions that probes find? Causal experiments.

    With no sub-command, a small version of each one runs.

    Example: `python -m analysis.usage --top 10`
    """,
)


def run_all(store: "Folder", options: kinds.UsageOptions) -> "pl.DataFrame":
    """Run a small version of each experiment, and set its figures beside the thesis's."""
    from analysis.summaries import summary

    given = {key: value for key, value in vars(options).items() if value is not None}
    named = options.bigram or options.trigram or options.feature or options.supported
    runs, failures = [], {}
    for experiment in EXPERIMENTS:
        small = {key: value for key, value in experiment.small.items() if key != "top" or not named}
        try:
            runs.append(experiment.start(store, experiment.options(**small | given)))
        except UserError as error:  # one experiment's lack of rows need not stop the others
            failures[experiment.name] = error
    if not runs:
        raise next(iter(failures.values()))
    for name, failure in failures.items():
        log.warning("%s did not run. %s", name, failure)
    charts = [chart for e in EXPERIMENTS if e.name not in failures for chart in e.charts]
    log.info("Draw a result with `residb chart NAME --out FILE`: %s", ", ".join(charts))
    return summary(store, *runs, name="usage")
