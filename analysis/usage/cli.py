"""The command that is both `python -m analysis.usage` and `residb usage`."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Annotated, Any

from analysis.console import TABLE, Flags, Rows, StorePath, new_app
from analysis.options import TokenText
from analysis.usage.experiments import EXPERIMENTS, Experiment, run_all
from analysis.usage.options import SteerOptions, UsageOptions

app = new_app(
    "usage",
    "Does the model use the directions that probes find? Causal experiments.\n\n"
    "With no sub-command, a small version of each one runs.\n\n"
    "Example: `python -m analysis.usage --top 10`",
)


def _command(kind: type, run: Callable, text: str | None = None) -> Callable:
    def command(*, options: Any = kind(), store: StorePath = None, output: Rows = TABLE) -> None:
        from store.folder import Folder

        output.show(run(Folder(store), options))

    command.__annotations__["options"] = Annotated[kind, Flags]
    command.__doc__ = text and cleandoc(text)
    return command


def _add(experiment: Experiment) -> None:
    app.command(_command(experiment.options, experiment.run, experiment.help), name=experiment.name)


@app.command
def steer(
    prompt: Annotated[str, TokenText],
    /,
    *,
    options: Annotated[SteerOptions, Flags] = SteerOptions(),
    store: StorePath = None,
    output: Rows = TABLE,
) -> None:
    """Show the likeliest next tokens of a prompt, before and after editing a stored feature.

    Example: `residb usage steer "We met at the" --bigram " in" " the"`

    Args:
        prompt: The text that the model reads.
    """
    from analysis.usage.steer import steer
    from store.folder import Folder

    output.show(steer(Folder(store), prompt, options))


app.default(_command(UsageOptions, run_all))
for _experiment in EXPERIMENTS:
    _add(_experiment)
