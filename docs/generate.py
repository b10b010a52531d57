"""Write the reference pages from the SQL comments, the commands' help and the docstrings."""

import tempfile
from collections.abc import Iterator
from inspect import Signature, cleandoc, signature
from pathlib import Path

from cyclopts import App

import residb
from analysis.charts.drawing import figures
from analysis.experiment.console import command_line
from docs.stubs import stub
from residb.api import Store
from store import catalog

NOTICE = "<!-- Written by `make docs`. -->\n"
EDITS = ("ablate", "keep", "add", "erase", "knockout", "noise", "edit", "each")
SHARED_FLAGS = ("--store", "--format", "--scheduler", "--dry-run")


def row(*cells: object) -> str:
    return "| " + " | ".join(" ".join(str(c).split()).replace("|", "\\|") for c in cells) + " |"


def views_page() -> Iterator[str]:
    yield NOTICE
    yield "# Views and charts\n"
    yield "`residb views`, `residb describe VIEW` and `residb chart --list` print the same.\n"
    yield "## Charts\n"
    yield from (row("Chart", "View", "Needs", "Question"), row(*["---"] * 4))
    for figure in figures():
        yield row(f"`{figure.name}`", f"`{figure.view}`", f"`{figure.command}`", figure.question)
    yield "\n## Columns that many views have\n"
    yield from (row("Column", "Meaning"), row("---", "---"))
    yield from (row(f"`{name}`", text) for name, text in catalog.shared_columns().items())
    with tempfile.TemporaryDirectory() as empty:
        for view in catalog.views().values():
            columns = residb.open(empty).describe(view.name)["column"]
            yield f"\n## {view.name}\n\n{view.summary}\n"
            yield f"Key: `{', '.join(view.key)}`. Columns: `{', '.join(columns)}`.\n"
            for meaning in dict.fromkeys(view.columns.values()):
                names = [f"`{name}`" for name, text in view.columns.items() if text == meaning]
                yield f"- {', '.join(names)}: {meaning}"


def commands_page() -> Iterator[str]:
    yield NOTICE
    yield "# Commands\n"
    yield (
        "Every command takes `--store DIR` (by default `$RESIDB_STORE`, then `./residb-store`). "
        "Those that print rows take `--format table|csv|exact-csv|json|parquet` and `--out FILE`. "
        "Those that compute take `--dry-run` and `--scheduler ADDRESS` "
        "([large jobs](large-jobs.md)). "
        "Each is a method of `residb.open(path)`, with its flags as keywords."
    )
    yield from _commands(command_line(), "residb")


def _commands(parent: App, prefix: str) -> Iterator[str]:
    for name in sorted(name for name in parent if not name.startswith("-")):
        command = parent[name]
        text = cleandoc(command.help).partition("\nArgs:")[0]
        yield f"\n## {prefix} {name}\n\n{text.strip()}\n"
        described = command.assemble_argument_collection
        for argument in described(parse_docstring=True) if command.default_command else ():
            shared = argument.name in SHARED_FLAGS or "instead of standard output" in str(
                argument.parameter.help
            )
            if argument.show and not shared:
                default = argument.field_info.default
                plain = type(default) in (int, float, str)
                suffix = f" Default: `{default}`." if plain else ""
                yield f"- `{argument.name}`: {' '.join(argument.parameter.help.split())}{suffix}"
        yield from _commands(command, f"{prefix} {name}")


def python_page() -> Iterator[str]:
    yield NOTICE
    yield "# Python reference\n"
    yield f"`residb.open(path)` gives a `Store`. {residb.open.__doc__}\n"
    yield (
        "Each [command](commands.md) is a method with a real signature, which `help()`, editors "
        "and type checkers see: `store.probe(top=600, depths=[1, 2])`. Where a flag takes a list, "
        "any iterable, a single item or a string with commas will do. Sub-commands are written as "
        "`store.usage.addition(...)` and `store.sae.train(...)`, and `sae import` is "
        "`store.sae.import_(...)`. `store.chart(...)` returns the Altair object. "
        "[The guide](python.md) has examples. These methods and functions are Python's own:"
    )
    own = {name: method for name, method in vars(Store).items() if not name.startswith("_")}
    listed = {f"store.{name}": method for name, method in (own | {"hook": Store.hook}).items()}
    listed |= {f"residb.{name}": getattr(residb, name) for name in EDITS}
    for name, method in listed.items():
        parameters = [p for p in signature(method).parameters.values() if p.name != "self"]
        bare = Signature([p.replace(annotation=p.empty) for p in parameters])
        text = cleandoc(method.__doc__).partition("\nArgs:")[0].strip()
        yield f"\n## {name}\n\n`{name}{bare}`\n\n{text}"


PAGES = {
    "docs/python-reference.md": python_page,
    "docs/views.md": views_page,
    "docs/commands.md": commands_page,
    "residb/methods.pyi": stub,
}


def render(name: str) -> str:
    return "\n".join(PAGES[name]()).replace("\n\n\n", "\n\n").rstrip() + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (Path(__file__).parents[1] / page).write_text(render(page), encoding="utf-8")
