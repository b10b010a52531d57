"""Spell out the stars and ranges in the name of a component, a unit or a direction."""

import re
from collections.abc import Callable

from store.errors import UserError

_SEVERAL = r"\*|all|[0-9]{1,9}(?:-[0-9]{1,9})?"
_BLOCKS = re.compile(
    rf"(head|neuron|attention|mlp|residual):({_SEVERAL})(?:\.({_SEVERAL}))?(\.[qkv])?"
)
_DEPTHS = re.compile(rf"(?s)(.+)@({_SEVERAL})")


def expanded(
    typed: str, blocks: int, heads: int, neurons: Callable[[int], int] | None = None
) -> list[str]:
    """List the names that one with a range or a star stands for, in a model of this size.

    `neurons` gives a block's number of neurons. Without it, their stars and ranges stay.

    >>> expanded("head:1-2.*", 4, 2)
    ['head:1.0', 'head:1.1', 'head:2.0', 'head:2.1']
    >>> expanded("label:number@all", 1, 2)
    ['label:number@0', 'label:number@1']
    """
    if matched := _DEPTHS.fullmatch(typed):
        return [f"{matched[1]}@{depth}" for depth in _numbers(matched[2], blocks + 1, typed)]
    if not (matched := _BLOCKS.fullmatch(typed)):
        return [typed]
    kind, places, index, ending = matched.groups("")
    names = []
    for block in _numbers(places, blocks + 1 if kind == "residual" else blocks, typed):
        count = heads if kind == "head" else 0
        if kind == "neuron" and neurons and index and not index.isdigit():
            count = neurons(block)
        indices = _numbers(index, count, typed) if index and count else [index]
        names += [f"{kind}:{block}{'.' if index else ''}{number}{ending}" for number in indices]
    return names


def _numbers(text: str, count: int, typed: str) -> range:
    if text in ("*", "all"):
        return range(count)
    first, dash, last = text.partition("-")
    if dash and not int(first) <= int(last) < count:
        raise UserError(f"The range {text} in {typed} must rise, and lie within 0 to {count - 1}.")
    return range(int(first), int(last or first) + 1)
