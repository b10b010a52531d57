"""Find what the files of a package declare, so that adding a file is all that it takes."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TypeVar

T = TypeVar("T")


def declared_in(package: str, kind: type[T]) -> list[T]:
    """The instances of `kind` at the top level of the package's modules, each once."""
    names = [module.name for module in iter_modules(import_module(package).__path__)]
    values = [v for name in names for v in vars(import_module(f"{package}.{name}")).values()]
    return list({id(value): value for value in values if isinstance(value, kind)}.values())
