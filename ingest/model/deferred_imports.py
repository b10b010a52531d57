"""Import a library without the slow ones that it needs only for functions that we never call."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def deferring(*names: str, hidden: str) -> Iterator[None]:
    """For the block, importing one of these modules gives a placeholder, unless it is loaded.

    A placeholder imports the real module once something from it is called or tested against, so
    the library's functions all still work. The module `hidden` seems not to be installed.
    """
    placeholders = {name: _Module(name) for name in names if name not in sys.modules}
    sys.modules.update(placeholders)
    is_hidden = sys.modules.setdefault(hidden, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        _withdraw()
        if is_hidden:
            del sys.modules[hidden]


def _withdraw() -> None:
    for name in [name for name, module in [*sys.modules.items()] if type(module) is _Module]:
        del sys.modules[name]


class _Module(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__spec__, self.__path__ = ModuleSpec(name, None), []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = _Member(name, (), {"__module__": self.__name__})
        return member if sys.modules.get(self.__name__) is self else member.real()


class _Member(type):
    """Stands for a class or a function, and may be written in an annotation."""

    def real(cls) -> Any:
        _withdraw()
        return getattr(import_module(cls.__module__), cls.__name__)

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls.real()(*arguments, **keywords)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real())
