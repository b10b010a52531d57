"""Write `residb/methods.pyi`: the signatures of the commands' methods, for editors and mypy."""

import textwrap
from collections.abc import Iterator
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from analysis.experiment.declaration import Command
from analysis.experiment.registry import entries
from residb.methods import method_commands, python_name, signature_of
from store.spellings import SPELLINGS, usual_spelling

HEAD = """# Written by `make docs` from the options' dataclasses.
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, Literal, overload

import polars as pl

from analysis.interventions.requests import Request
from analysis.look.seen import Seen

_Text = str | PathLike[str]
"""
RETURNS = {"look": "Seen"} | {
    "chart": "Any",
    "hook": "tuple[str, Callable[..., Any]]",
    "demo": "pl.DataFrame",
}


def _accepted(hint: Any) -> str:
    """A field's type, widened to what `options_from` takes: a path, or one item for a list."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " | ".join(map(_accepted, parts))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, parts))}]"
    if origin is tuple and parts[-1] is not ...:
        return f"Iterable[{_accepted(parts[0])}]"
    if origin in (list, tuple):
        return f"{_accepted(parts[0])} | Iterable[{_accepted(parts[0])}]"
    return {str: "_Text", NoneType: "None"}.get(hint) or getattr(hint, "__name__", "Any")


def _method(name: str, command: Command, first: str = "") -> str:
    words, starred = ["self", *filter(None, [first])], False
    for p in signature_of(command).parameters.values():
        if p.kind == Parameter.KEYWORD_ONLY and not starred:
            words.append("*")
        starred = starred or p.kind != Parameter.POSITIONAL_OR_KEYWORD
        if p.name == "sources":  # frames too
            p = p.replace(annotation=Any)
        default = "" if p.default is p.empty else " = ..."
        accepted = _accepted(p.annotation)
        if p.name in ("model", "test_on"):
            accepted += " | Iterable[_Text]"
        if p.kind == p.VAR_POSITIONAL:
            words.append(f"*{p.name}: {accepted} | Iterable[{accepted}]")
        else:
            words.append(f"{p.name}: {accepted}{default}")
    options = signature_of(command).parameters
    for alias in (name for names in SPELLINGS for name in names if name not in options):
        if usual := options.get(usual_spelling(alias, options)):
            words.append(f"{alias}: {_accepted(usual.annotation)} = ...")
    returns = RETURNS.get(command.name, "None" if command.gives == "file" else "pl.DataFrame")
    listed = textwrap.fill(
        ", ".join(words),
        100,
        initial_indent=" " * 8,
        subsequent_indent=" " * 8,
        break_on_hyphens=False,
    )
    summary = command.help.splitlines()[0]
    return f'    def {name}(\n{listed}\n    ) -> {returns}:\n        """{summary}"""'


def stub() -> Iterator[str]:
    yield HEAD
    methods = []
    for name, load in method_commands().items():
        command, inside = load(), f"{name} "
        members = {
            n.removeprefix(inside): e.load() for n, e in entries().items() if n.startswith(inside)
        }
        if not members:
            if name != "sql":  # `Store` has its own
                methods.append(_method(name, command))
            continue
        methods.append(f"    {name}: _{name.title()}")
        yield f"class _{name.title()}:"
        yield from (_method(python_name(word), member) for word, member in members.items())
        calls = {f"name: Literal[{word!r}], /": member for word, member in members.items()}
        for first, member in (calls | ({"": command} if command.run else {})).items():
            yield f"    @overload\n{_method('__call__', member, first)}"
        yield ""
    yield from ("class Methods:", *methods)
