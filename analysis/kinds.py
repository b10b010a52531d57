"""Make every kind of run known, so that a store can tell which of its runs are outdated."""

from importlib import import_module

MODULES = (
    "analysis.dictionary.score",
    "analysis.geometry.layout",
    "analysis.geometry.simulations",
    "analysis.usage.addition",
    "analysis.usage.lens",
    "analysis.usage.loss",
    "analysis.usage.recovery",
)


def declare_all() -> None:
    for name in MODULES:
        import_module(name)
