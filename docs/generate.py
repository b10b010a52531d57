"""Write the reference pages from the SQL comments, the commands' help and the docstrings."""

import tempfile
from collections import Counter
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
EVERYWHERE = ("--store", "--format", "--scheduler", "--dry-run")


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
    plumbing = [v for v in catalog.views().values() if v.name.endswith(("_runs", "_attempts"))]
    with tempfile.TemporaryDirectory() as empty:
        for view in (view for view in catalog.views().values() if view not in plumbing):
            columns = residb.open(empty).describe(view.name)["column"]
            others = [name for name in columns if name not in (*view.key, *view.columns)]
            yield f"\n## {view.name}\n\n{view.summary}\n"
            yield f"Key: `{', '.join(view.key)}`.\n"
            for meaning in dict.fromkeys(view.columns.values()):
                names = [f"`{name}`" for name, text in view.columns.items() if text == meaning]
                yield f"- {', '.join(names)}: {meaning}"
            if others:
                yield f"- Also `{', '.join(others)}`."
    yield "\n## Views that the others are built from\n"
    yield "These say which runs the views above show. `residb describe` gives their columns.\n"
    yield ", ".join(f"`{view.name}`" for view in plumbing)


def commands_page() -> Iterator[str]:
    commands = dict(_commands(command_line(), "residb"))
    uses = Counter(flag for command in commands.values() for flag in _flags(command).items())
    # Where one flag has several meanings, the commonest is the shared one.
    shared = {name: text for (name, text), count in reversed(uses.most_common()) if count > 1}
    yield NOTICE
    yield "# Commands\n"
    yield (
        "Every command takes `--store DIR` (by default `$RESIDB_STORE`, then `./residb-store`). "
        "Those that print rows take `--format table|csv|exact-csv|json|parquet` and `--out FILE`. "
        "Those that compute take `--dry-run` and `--scheduler ADDRESS` "
        "([large jobs](large-jobs.md)). "
        "Each is a method of `residb.open(path)`, with its flags as keywords."
    )
    for title, command in commands.items():
        text, flags = cleandoc(command.help).partition("\nArgs:")[0], _flags(command)
        yield f"\n## {title}\n\n{text.strip()}\n"
        yield from (f"- `{name}`: {own}" for name, own in flags.items() if shared.get(name) != own)
        if names := [f"`{name}`" for name, own in flags.items() if shared.get(name) == own]:
            yield f"\n[Shared flags](#shared-flags): {', '.join(names)}."
    yield "\n## Shared flags\n"
    yield from (f"- `{name}`: {text}" for name, text in sorted(shared.items()))


def _commands(parent: App, prefix: str) -> Iterator[tuple[str, App]]:
    for name in sorted(name for name in parent if not name.startswith("-")):
        yield f"{prefix} {name}", parent[name]
        yield from _commands(parent[name], f"{prefix} {name}")


def _flags(command: App) -> dict[str, str]:
    """The help of each flag that not every command has."""
    if not command.default_command:
        return {}
    flags = {}
    for argument in command.assemble_argument_collection(parse_docstring=True):
        text, default = " ".join(str(argument.parameter.help).split()), argument.field_info.default
        if argument.show and argument.name not in EVERYWHERE and "standard output" not in text:
            is_plain = type(default) in (int, float, str)
            flags[argument.name] = f"{text} Default: `{default}`." if is_plain else text
    return flags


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
    own["hook"] = Store("unused").hook
    listed = {f"store.{name}": method for name, method in own.items()}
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
