"""Edits as a user asks for them, by a flag or by a function of `residb`. Nothing is looked up yet.

Wherever these functions take names, they take a list, a string with commas, or a query that returns
`component`. `at` takes what --at does.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Integral, Real
from typing import Any, Literal

from store.errors import UserError

NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?"
"""The pattern of the numbers that --to takes."""
OWN = "own"
"""The norm that adds a vector at its own length."""
Names = str | Iterable[str]
At = str | int | Iterable[str | int] | None


@dataclass(frozen=True, eq=False)
class Request:
    """An edit as the user asked for it, before its names are resolved."""

    kind: Literal["ablate", "keep", "erase", "add", "knockout", "edit", "noise"]
    names: tuple[str, ...]
    at: Any = None
    """The positions, which become a string as --at takes it."""
    to: str | None = None
    """By default the mean, where there are several prompts to take one over."""
    norms: tuple[float | str, ...] = ()
    keys: str = ""
    vectors: Any = None
    """A user's own array, which is added or ablated at the sites that `names` name."""
    function: Callable | None = None
    is_whole: bool = False
    """Whether `function` gets all of one prompt's positions at a time."""
    is_each: bool = False
    """Whether each name gets a condition of its own."""

    def __post_init__(self) -> None:
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise UserError(f"{self.kind} takes one or more names, each as a string.")
        if self.at is not None:
            object.__setattr__(self, "at", positions_in_words(self.at))

    def as_call(self) -> dict[str, Any]:
        """Name the function of `residb` that gives this request, with its arguments."""
        first, keywords = self.names, {"at": self.at, "to": self.to, "function": self.function}
        keywords |= {"norm": self.norms or None, "keys": self.keys or None}
        keywords["whole"] = self.is_whole or None
        if self.vectors is not None:
            first, keywords["site"] = self.vectors, self.names
        given = {key: value for key, value in keywords.items() if value is not None}
        return {"function": self.kind, "first": first, "keywords": given, "each": self.is_each}


def ablate(
    names: Any, site: Names | None = None, *, to: str | float | None = None, at: At = None
) -> Request:
    """Set components, signals, subspaces or edges to `to`: mean, zero, counterfactual or a number.

    With mean:CORPUS, the mean is that of another corpus.
    In place of names it takes a vector, or a matrix whose rows span a subspace, with its `site`.
    By default `to` is the mean. In `look` it is the counterfactual if there is one, or else zero.
    """
    return Request(
        "ablate", at=at, to=None if to is None else setting_of(to), **_named_or_given(names, site)
    )


def keep(names: Names, *, to: str | float | None = None, at: At = None) -> Request:
    """Ablate all the heads and MLPs but these, or all the edges but these."""
    return Request("keep", _listed(names), at, None if to is None else setting_of(to))


def add(
    direction: Any,
    site: Names | None = None,
    *,
    norm: float | str | Iterable[float | str] = (),
    at: At = None,
) -> Request:
    """Add a named direction, or your own vector at a `site` such as residual:5.

    It gets the length `norm`, or each of several in turn. By default those are a quarter and a half
    of the site's median norm, each way. With "own", a vector is added as it is.
    """
    is_list = (
        isinstance(norm, Iterable) and getattr(norm, "ndim", 1) != 0 and not isinstance(norm, str)
    )
    norms: list[Any] = [*norm] if is_list else [norm]  # type: ignore[misc]
    norms = [item.item() if hasattr(item, "item") else item for item in norms]
    if norms == [OWN]:
        return Request("add", at=at, norms=(OWN,), **_named_or_given(direction, site))
    if not all(isinstance(item, Real) and isfinite(item) for item in norms):
        raise UserError(f"A norm is a finite number, or several, or {OWN} alone, not {norm!r}.")
    lengths = tuple(sorted({float(item) for item in norms}))
    return Request("add", at=at, norms=lengths, **_named_or_given(direction, site))


def erase(names: Names, *, at: At = None) -> Request:
    """Remove what a linear probe could read of a label, as in label:number@3, with LEACE."""
    return Request("erase", _listed(names), at)


def knockout(heads: Names, keys: At, *, at: At = None) -> Request:
    """In these heads, bar the positions `at` from attending to the positions `keys`."""
    return Request("knockout", _listed(heads), at, keys=positions_in_words(keys))


def noise(span: str) -> Request:
    """Make each counterfactual the prompt itself, with Gaussian noise on a span's embeddings."""
    return Request("noise", _listed(span))


def edit(site: Names, function: Callable, *, at: At = None, whole: bool = False) -> Request:
    """Change a component's activations with a function of your own.

    It gets `x` [token, width] for the chosen tokens of many prompts, in no promised order, and
    returns that shape. A parameter `rows` gets a frame with each token's document, sequence and
    position, and a parameter `other` gets the counterfactual's activations. With `whole`, it gets
    one prompt's [position, width] and may mix positions, of which those of `at` are then taken.
    """
    return Request("edit", _listed(site), at, function=function, is_whole=whole)


def each(request: Request) -> Request:
    """Make one condition for each of an edit's names, in place of editing all together."""
    if not isinstance(request, Request):
        raise UserError('each takes an edit, as in residb.each(residb.ablate("head:9.*")).')
    return replace(request, is_each=True)


def positions_in_words(positions: Any) -> str:
    """Spell positions as --at takes them. In Python they may also be numbers, or a list."""
    items = _listed(positions)
    if not all(isinstance(item, str | Integral) and not isinstance(item, bool) for item in items):
        raise UserError(f"Positions are names such as 'last', or numbers, not {positions!r}.")
    return ",".join(map(str, items))


def setting_of(to: str | float) -> str:
    """Check a value of --to, and spell it in one way, so that 1 and 1.0 give the same run."""
    if to in ("mean", "zero", "counterfactual") or re.fullmatch("(?s)mean:.+", str(to)):
        return str(to)
    if not re.fullmatch(NUMBER, str(to)):
        raise UserError(
            f"--to takes mean, mean:CORPUS, zero, counterfactual or a number, not {to!r}."
        )
    return f"{float(to):z.15g}"


def _listed(names: Any) -> tuple:
    """Turn one name, or any iterable of names, into a tuple."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def _named_or_given(what: Any, site: Names | None) -> dict[str, Any]:
    """Give the fields of a `Request` for names, or for a user's array and its site."""
    from analysis.signals.vector_files import checked_vectors

    if site is not None:
        if isinstance(what, str):
            raise UserError(f"The name {what} says where it is. Leave out the site.")
        return {"names": _listed(site), "vectors": checked_vectors(what, "The array")}
    if hasattr(what, "__array__") and not all(isinstance(item, str) for item in what):
        raise UserError('An array needs its site, as in residb.add(array, "residual:5").')
    return {"names": _listed(what)}
