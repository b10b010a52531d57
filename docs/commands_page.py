"""The reference page of the commands, from their help."""

from collections import Counter
from collections.abc import Iterator
from inspect import cleandoc

from cyclopts import App

from analysis.experiment.console import command_line

EVERYWHERE = ("--store", "--format", "--scheduler", "--dry-run")
GROUPS = {
    "Model": ("--corpus", "--model", "--device", "--dtype", "--bos"),
    "Document": ("--split", "--tokens", "--sql", "--seed", "--group-by"),
    "Edit": (
        *("--ablate", "--to", "--noise", "--keep", "--add", "--norms", "--erase"),
        *("--knockout", "--keys", "--each", "--name"),
    ),
    "Feature": ("--top", "--spread", "--bigram", "--trigram", "--feature", "--supported"),
    "File": ("--encoding", "--input-format", "--no-header", "--skip-lines", "--sheet", "--quotes"),
}
"""Shared flags that go together. A command that has all of a group's names only the group."""


def commands_page() -> Iterator[str]:
    commands = dict(_commands(command_line(), "residb"))
    uses = Counter(flag for command in commands.values() for flag in _flags(command).items())
    # Where one flag has several meanings, the commonest is the shared one.
    shared = {name: text for (name, text), count in reversed(uses.most_common()) if count > 1}
    yield "# Commands\n"
    yield (
        "Every command takes `--store DIR` (by default `$RESIDB_STORE`, then `./residb-store`). "
        "Those that print rows take `--format table|csv|exact-csv|json|parquet` and `--out FILE`. "
        "Those that compute take `--dry-run` and `--scheduler ADDRESS` "
        "([large jobs](large-jobs.md)). A name in capitals is an argument with no flag."
    )
    first_use: dict[tuple[str, str], str] = {}
    for title, command in commands.items():
        text, flags = cleandoc(command.help).partition("\nArgs:")[0], _flags(command)
        yield f"\n## {title}\n\n{text.strip()}\n"
        for name, own in flags.items():
            if shared.get(name) != own:
                first = first_use.setdefault((name, own), title.removeprefix("residb "))
                link = f"As in [{first}](#residb-{first.replace(' ', '-')})."
                yield f"- `{name}`: {own if title == f'residb {first}' else link}"
        if names := [name for name, own in flags.items() if shared.get(name) == own]:
            yield f"\nAlso {_in_groups(names)}."
    yield "\n## Shared flags"
    grouped = {name for group in GROUPS.values() for name in group}
    for title, names in (GROUPS | {"Other": sorted(shared.keys() - grouped)}).items():
        yield f"\n### {title} flags\n"
        yield from (f"- `{name}`: {shared[name]}" for name in names)


def _in_groups(names: list[str]) -> str:
    """List shared flags as links, with each whole group in place of its members."""
    whole = [title for title, group in GROUPS.items() if set(group) <= set(names)]
    links = [f"[{title.lower()} flags](#{title.lower()}-flags)" for title in whole]
    for name in names:
        title = next((title for title, group in GROUPS.items() if name in group), "Other")
        if title not in whole:
            links.append(f"[`{name}`](#{title.lower()}-flags)")
    return ", ".join(links)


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
            name = argument.name
            if argument.index is not None:
                name = name.removeprefix("--").upper()
            is_plain = type(default) in (int, float, str)
            flags[name] = f"{text} Default: `{default}`." if is_plain else text
    return flags
