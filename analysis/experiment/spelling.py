"""A command with its options, as a record that can be stored, and as a line of shell or Python."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, fields
from keyword import iskeyword
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from ingest.model.hub import IN_MEMORY
from store.flags import Commas, Signed

_UNRECORDED = ("scheduler", "dry_run")
_SECRETS = re.compile(
    r"hf_[A-Za-z0-9]{20,}|(?<=://)[^/\s@]+(?=@)|(?<=[?&])[\w-]*(?i:token|key|sig)[\w-]*=[^&\s]+"
)
"""A token of the Hugging Face hub, and a login or a key inside an address."""
_FRAME = re.compile(r"[/\\]residb-[^/\\]+[/\\]frame[/\\]")
_EDITS = ("ablate", "keep", "erase", "add", "knockout", "noise", "edit")


def python_name(word: str) -> str:
    """Spell a word of a command as the name of its method."""
    return f"{word}_" if iskeyword(word) else word.replace("-", "_")


@dataclass(frozen=True)
class Verbatim:
    """A value that goes into a line as it is, such as a script's variable."""

    shell: str
    python: str

    def __repr__(self) -> str:
        return self.python


@dataclass(frozen=True)
class Call:
    """A command as someone asked for it, in values that JSON can hold."""

    name: str
    options: Mapping[str, Any]
    """Those that are not at their defaults. Of `edits`, it has what no flags can spell."""
    lacks: tuple[str, ...] = ()
    """What cannot be written down, in words, such as "a model in memory"."""

    @classmethod
    def of(cls, name: str, options: Any) -> "Call":
        """Describe a dataclass of options, without its secrets and the address of any cluster."""
        options = getattr(options, "with_edits_as_flags", lambda: options)()
        lacks: dict[str, None] = {}

        def plain(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [*map(plain, value)]
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            if hasattr(value, "as_call"):
                return plain(value.as_call())
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            if missing := _unwritable(value):
                lacks[missing] = None
                return f"<{missing}>"
            if isinstance(value, str) and _SECRETS.search(value):
                lacks["a token or a password"] = None
                return _SECRETS.sub("<secret>", value)
            return value

        given = {
            field.name: plain(value)
            for field in fields(options)
            if field.name not in _UNRECORDED
            and (value := getattr(options, field.name)) != _default(field)
        }
        return cls(name, given, tuple(lacks))

    @property
    def names_relative_paths(self) -> bool:
        """Whether it names a file or a folder by a path from the present folder."""
        texts = [text for text in _texts(self.options) if text.isprintable()]
        paths = [path for text in texts for path in (text, *re.split("[,@:]", text))]
        paths += [
            path
            for source in self.options.get("sources", ())
            for path in glob.glob(source, recursive=True)
        ]
        return any(not os.path.isabs(path) and os.path.exists(path) for path in paths)

    def line(self, options: type) -> str:
        """Spell it for a shell, or for Python if no flags can make its edits."""
        return self.python(options) if "edits" in self.options else self.shell(options)

    def shell(self, options: type) -> str:
        """Spell it as a command line, given the dataclass of the command's options."""
        arguments, flags, hints = list[Any](), list[str](), get_type_hints(options)
        for field, value in self._given(options):
            flag = "--" + field.name.replace("_", "-")
            items = value if isinstance(value, list) else [value]
            if not field.kw_only:
                arguments += items
            elif isinstance(value, bool):
                flags.append(flag if value else f"--no-{flag[2:]}")
            elif any(note in (Commas, Signed) for note in getattr(field.type, "__metadata__", ())):
                flags.append(_flag(flag, [",".join(map(str, items))]))
            elif isinstance(value, list) and _is_one_tuple(hints[field.name]):
                flags.append(_flag(flag, items))
            else:
                flags += [_flag(flag, item if isinstance(item, list) else [item]) for item in items]
        words = [*map(_word, arguments)]
        is_like_a_flag = any(str(argument).startswith("-") for argument in arguments)
        ordered = [*flags, "--", *words] if is_like_a_flag else [*words, *flags]
        return " ".join(["residb", *map(_word, self.name.split()), *ordered])

    def python(self, options: type) -> str:
        """Spell it as a call of a method of `store`."""
        arguments = []
        for field, value in self._given(options):
            if field.name == "edits":
                arguments.append(f"edits=[{', '.join(map(_edit, value))}]")
            elif field.kw_only:
                arguments.append(f"{field.name}={value!r}")
            else:
                arguments += map(repr, value if isinstance(value, list) else [value])
        return f"store.{'.'.join(map(python_name, self.name.split()))}({', '.join(arguments)})"

    def _given(self, options: type) -> list[tuple[Field, Any]]:
        """Pair the fields with their values, the arguments first. Unknown options are refused."""
        declared = sorted(fields(options), key=lambda field: field.kw_only is True)
        if unknown := self.options.keys() - {field.name for field in declared}:
            raise KeyError(min(unknown))
        return [
            (field, self.options[field.name]) for field in declared if field.name in self.options
        ]


def _default(field: Field) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _unwritable(value: Any) -> str | None:
    """Say what a value is, if no line could give it again."""
    if callable(value):
        return f"the function {getattr(value, '__name__', type(value).__name__)}"
    if hasattr(value, "__array__"):
        return "an array in memory"
    if not isinstance(value, str | int | float | None):
        return f"a value of the type {type(value).__name__}"
    if isinstance(value, str) and IN_MEMORY.search(value):
        return "a model in memory"
    return "a frame in memory" if isinstance(value, str) and _FRAME.search(value) else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _is_one_tuple(hint: Any) -> bool:
    """Whether a flag takes several words at once, as --at SEQUENCE POSITION does."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return any(get_origin(part) is tuple and ... not in get_args(part) for part in options)


def _word(value: Any) -> str:
    """Quote a value for a shell. SQL with single quotes reads better inside double ones."""
    if isinstance(value, Verbatim):
        return value.shell
    text = str(value)
    return f'"{text}"' if "'" in text and not {*text} & {*'"$`\\!'} else shlex.quote(text)


def _flag(flag: str, values: list) -> str:
    joint = "=" if len(values) == 1 and str(values[0]).startswith("-") else " "
    return flag + joint + " ".join(map(_word, values))


def _edit(edit: Mapping[str, Any]) -> str:
    """Spell what `Request.as_call` gave. A record from someone else's store stays data."""
    names = [edit["function"], *edit["keywords"]]
    if not all(name.isidentifier() for name in names) or names[0] not in _EDITS:
        raise KeyError(names[0])
    keywords = "".join(f", {key}={value!r}" for key, value in edit["keywords"].items())
    call = f"residb.{edit['function']}({edit['first']!r}{keywords})"
    return f"residb.each({call})" if edit["each"] else call
