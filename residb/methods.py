"""Give `Store` a method for each command, with the command's options as its signature.

`methods.pyi`, which `make docs` writes from the same signatures, shows them to type checkers.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import MISSING, Field, fields
from functools import cache
from inspect import Parameter, Signature, cleandoc
from typing import Any, get_args, get_origin, get_type_hints

import docstring_parser

from analysis.experiment.declaration import Command
from analysis.experiment.registry import entries
from analysis.experiment.spelling import python_name
from analysis.look.steer import hook
from analysis.usage.options import HookOptions
from ingest.model.in_memory import NAMED, is_model, lending
from ingest.model.options import ModelOptions
from ingest.model.torch_state import ONE_COMMAND, plain_torch
from ingest.text.corpus import find_corpus
from residb.frames import as_files
from residb.keywords import options_from
from store.errors import UserError, unknown
from store.folder import Folder

_POSITIONAL_OUT = {"games", "report", "export"}


def _hook_command() -> Command:
    """A method of `Store` that the command line has no use for."""
    about = "A stored direction or eraser as an item of TransformerLens's `fwd_hooks`."
    return Command("hook", about, HookOptions, hook)


def signature_of(command: Command) -> Signature:
    """Arguments stay positional, a list of them as `*args`, and flags become keywords."""
    hints = get_type_hints(command.options)

    def parameter(field: Field) -> Parameter:
        kind: Any = Parameter.KEYWORD_ONLY
        default = field.default if field.default_factory is MISSING else field.default_factory()
        hint = hints[field.name]
        if not field.kw_only and get_origin(hint) is tuple:
            return Parameter(field.name, Parameter.VAR_POSITIONAL, annotation=get_args(hint)[0])
        if not field.kw_only or (field.name == "out" and command.name in _POSITIONAL_OUT):
            kind = Parameter.POSITIONAL_OR_KEYWORD
        if default is MISSING or (command.name, field.name) == ("export", "query"):
            default = Parameter.empty
        return Parameter(field.name, kind, default=default, annotation=hint)

    parameters = sorted(map(parameter, fields(command.options)), key=lambda p: p.kind)
    return Signature(parameters)


def as_function(command: Command, folder: Folder) -> Callable[..., Any]:
    """The command on this store. A group of commands has its members as attributes."""
    signature = signature_of(command)
    inside = f"{command.name} "
    members = {n.removeprefix(inside): e for n, e in entries().items() if n.startswith(inside)}

    def function(*arguments: Any, **keywords: Any) -> Any:
        if members and arguments and (word := arguments[0]) != "all":
            if word not in members:
                raise unknown("command", word, members)
            return getattr(function, python_name(word))(*arguments[1:], **keywords)
        if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
            arguments = tuple(_spread(arguments, command.name == "ingest"))
        given = signature.bind_partial(*(() if members else arguments)).arguments
        if twice := given.keys() & keywords.keys():
            raise TypeError(f"{function.__name__}() got multiple values for {min(twice)!r}")
        if "versus_model" in given:
            keywords["versus_model"] = given.pop("versus_model")
        with (
            as_files(given.get("sources", ()), keywords) as sources,
            _with_models_named(command, folder, keywords) as keywords,
        ):
            given |= {"sources": sources} if sources else {}
            return command.answer(folder, options_from(command.options, given | keywords))

    function.__name__ = function.__qualname__ = python_name(command.name.split()[-1])
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__doc__ = "\n\n".join(
        filter(None, [cleandoc(command.help), _described(command.options)])
    )
    for word, entry in members.items():
        setattr(function, python_name(word), as_function(entry.load(), folder))
    return function


@contextmanager
def _with_models_named(command: Command, folder: Folder, keywords: dict) -> Iterator[dict]:
    """For the block, each model in memory has a name, which takes its place in the keywords."""
    typed = {
        key: given if isinstance(given, list | tuple) else [given]
        for key in ("model", "versus_model")
        if (given := keywords.get(key)) is not None
    }
    takes_models = issubclass(command.options, ModelOptions)

    def object_of(model: Any) -> Any:
        return NAMED.get(model, model) if takes_models and isinstance(model, str) else model

    if not any(is_model(object_of(model)) for listed in typed.values() for model in listed):
        yield keywords
        return
    if keywords.get("scheduler"):
        raise UserError("A cluster cannot see a model in memory. Save it, and give its folder.")

    def corpus_tokenizer() -> str:
        if not (keywords.get("corpus") or folder.current("ingest")):
            raise UserError("This model names no tokenizer. Set its `name_or_path` to one's name.")
        is_task = getattr(command.options, "needs_task", False)
        return find_corpus(folder, keywords.get("corpus"), is_task).spec["model"]

    from ingest.model.loading import unload

    with ONE_COMMAND, ExitStack() as stack, plain_torch():
        stack.callback(unload)  # the user may go on training the weights that it shares

        def name_of(model: Any) -> Any:
            is_lent = is_model(object_of(model))
            name = (
                stack.enter_context(lending(object_of(model), corpus_tokenizer))
                if is_lent
                else model
            )
            # A model that has been trained since is no longer the one that its old name stands for.
            return model if isinstance(model, str) else name

        names = {key: [*map(name_of, listed)] for key, listed in typed.items()}
        yield keywords | {key: listed if listed[1:] else listed[0] for key, listed in names.items()}


def _spread(arguments: tuple, may_be_data: bool) -> Iterator[Any]:
    """A list in place of several arguments stands for its items."""
    for argument in arguments:
        is_list = isinstance(argument, list | tuple) or (
            not may_be_data and isinstance(argument, Iterable) and not isinstance(argument, str)
        )
        yield from argument if is_list else [argument]


def _described(options: type) -> str:
    """The docstring under each field, as an Args section."""
    found = {
        p.arg_name: p.description
        for base in reversed(options.__mro__[:-1])
        for p in _documented(base)
    }
    lines = [f"    {name}: {' '.join((text or '').split())}" for name, text in found.items()]
    return "\n".join(["Args:", *lines]) if lines else ""


@cache
def _documented(base: type) -> list[Any]:
    return docstring_parser.parse_from_object(base).params


class _Method:
    """Imports its command on first use, so that opening a store imports no charting."""

    def __init__(self, load: Callable[[], Command]) -> None:
        self.load = load

    def __get__(self, store: Any, _owner: type) -> Any:
        return self if store is None else as_function(self.load(), store.folder)


class Methods:
    """A method for each command, plugins' included."""


def method_commands() -> dict[str, Callable[[], Command]]:
    """What each method runs. `steer` is also a method of its own, and `hook` is only that."""
    loaders = {python_name(name): e.load for name, e in entries().items() if " " not in name}
    return loaders | {"steer": entries()["usage steer"].load, "hook": _hook_command}


for _name, _load in method_commands().items():
    setattr(Methods, _name, _Method(_load))
