"""The `residb` command."""

from collections.abc import Sequence

from analysis import console
from analysis.dictionary import commands as sae
from analysis.usage.cli import app as usage
from residb.commands import COMMANDS


def _version() -> str:
    from importlib.metadata import version  # a tenth of the time of `--help`

    return version("residb")


app = console.group("residb", "A feature store for language-model interpretability.", COMMANDS)
app.version = _version
app.command(usage)
app.command(console.group("sae", sae.HELP, sae.COMMANDS))


def main(arguments: Sequence[str] | None = None) -> None:
    console.main(app, arguments)
