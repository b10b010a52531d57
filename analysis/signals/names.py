"""The one grammar that names a signal or a component, in every command."""

import re
from collections.abc import Container
from dataclasses import dataclass
from difflib import get_close_matches

from store.errors import UserError

_BLOCK, _INDEX = r"(?P<block>[0-9]{1,9})", r"(?P<index>[0-9]{1,9})"
_WHERE = r"@(?P<where>[0-9]{1,9}|[a-z_]+[\w.]*|[a-z]+:[0-9.*]+)"
_SWAPPED_AT = r"@([0-9]{1,9}|[a-z]+:[0-9.]+)"
_GRAMMAR = {
    "loss": ("loss", "loss"),
    "entropy": ("entropy", "entropy"),
    "kl": ("kl", "kl"),
    "logit": ("logit:TOKEN_ID", rf"logit:{_INDEX}"),
    "neuron": ("neuron:BLOCK.INDEX", rf"neuron:{_BLOCK}\.{_INDEX}"),
    "latent": ("latent:SAE.INDEX", rf"latent:(?P<what>.+)\.{_INDEX}"),
    "probe": ("probe:FEATURE@DEPTH", rf"probe:(?P<what>.+){_WHERE}"),
    "vector": ("vector:FILE@DEPTH", rf"vector:(?P<what>.+){_WHERE}"),
    "unit": ("unit:INDEX@DEPTH", rf"unit:{_INDEX}{_WHERE}"),
    "pair": ("pair:A,B@DEPTH", rf"(?P<what>pair:[0-9]+,[0-9]+){_WHERE}"),
    "head": ("head:BLOCK.INDEX", rf"head:{_BLOCK}\.{_INDEX}"),
    "query": ("head:BLOCK.INDEX.q", rf"head:{_BLOCK}\.{_INDEX}\.q"),
    "key": ("head:BLOCK.INDEX.k", rf"head:{_BLOCK}\.{_INDEX}\.k"),
    "value": ("head:BLOCK.INDEX.v", rf"head:{_BLOCK}\.{_INDEX}\.v"),
    "das": ("das:SPAN@DEPTH", rf"das:(?P<what>.+){_SWAPPED_AT}"),
    "class-mean": ("class-mean:LABEL:SPAN@DEPTH", rf"class-mean:(?P<what>.+){_SWAPPED_AT}"),
    "class-probe": ("class-probe:LABEL:SPAN@DEPTH", rf"class-probe:(?P<what>.+){_SWAPPED_AT}"),
    "embedding": ("embedding", "embedding"),
    "attention": ("attention:BLOCK", rf"attention:{_BLOCK}"),
    "mlp": ("mlp:BLOCK", rf"mlp:{_BLOCK}"),
    "residual": ("residual:DEPTH", r"residual:(?P<where>[0-9]{1,9})"),
    "error": ("error:SAE", r"error:(?P<what>.+)"),
}
"""Each kind's form for people, and its pattern."""
_NAMED = [kind for kind, (form, _) in _GRAMMAR.items() if form.startswith(kind)]
"""The kinds that a name may start with."""
_PROBED = ("label", "bigram", "trigram")
"""Kinds of feature whose name may stand for its probe."""


@dataclass(frozen=True)
class Name:
    text: str
    """In the spelling that the views use."""
    kind: str
    what: str = ""
    """The SAE, feature or file."""
    block: int | None = None
    index: int | None = None
    where: int | str | None = None
    """A depth, or a hook name."""


def parse(typed: str, depth: int | None = None, saes: Container[str] = ()) -> Name:
    """A name, in any spelling. `depth` completes one that lacks its own.

    >>> parse("label:number@3").text, parse("label:number", depth=2).text
    ('probe:label:number@3', 'probe:label:number@2')
    >>> parse("topk/900", saes=["topk"]).text, parse("head:5.1").index
    ('latent:topk.900', 1)
    """
    sae, _, latent = typed.rpartition("/")
    kind = typed.partition(":")[0]
    spellings = [f"latent:{sae}.{latent}" if sae in saes else typed]
    if is_edge(typed):
        raise UserError(f"{typed} is an edge, which can only be ablated, kept or patched.")
    if typed == "bias":
        raise UserError("bias stands for all of a model's biases in a graph, and is no one part.")
    if kind in _PROBED or (kind not in _NAMED and (":" not in typed or "/" in typed)):
        spellings.append(f"probe:{typed}")
    if depth is not None:
        spellings += [f"{text}@{depth}" for text in spellings]
    for text in spellings:
        for own_kind, (_, pattern) in _GRAMMAR.items():
            if matched := re.fullmatch(pattern, text, re.DOTALL):
                return _name(text, own_kind, matched.groupdict())
    if kind in _NAMED or kind in _PROBED:
        form = _GRAMMAR[kind][0] if kind in _NAMED else f"{typed}@DEPTH"
        raise UserError(f"{typed!r} names no signal. Write it as {form}.")
    if re.fullmatch(r"[0-9]+\.[0-9]+", typed):
        raise UserError(f"{typed!r} names no signal. Write head:{typed}, or neuron:{typed}.")
    forms = ", ".join(form for form, _ in _GRAMMAR.values())
    guess = "".join(f" Did you mean {near}?" for near in get_close_matches(kind, _NAMED, n=1))
    raise UserError(f"{typed!r} names no signal.{guess} The forms are {forms}, label:LABEL@DEPTH.")


def _name(text: str, kind: str, parts: dict[str, str]) -> Name:
    numbers = {key: int(value) for key, value in parts.items() if key != "what" and value.isdigit()}
    return Name(text, kind, **parts | numbers)  # type: ignore[arg-type]


def has_place(typed: str) -> bool:
    """Whether a name says where it lies, or needs a depth to complete it.

    >>> has_place("neuron:2.*"), has_place("label:mood@3-8"), has_place("label:mood")
    (True, True, False)
    """
    form = _GRAMMAR.get(typed.partition(":")[0], ("@",))[0]
    return "@" in typed or (":" in typed and "@" not in form)


def is_feature(typed: str, saes: Container[str] = ()) -> bool:
    """Whether a name is that of a set of positions, such as a bigram, and not of a direction."""
    kind = typed.partition(":")[0] if ":" in typed else None
    placed = re.search(f"{_WHERE}$", typed) and kind in _PROBED
    return not (kind in (*_NAMED, "label") or placed or typed.rpartition("/")[0] in saes)


def split_names(text: str) -> list[str]:
    """The names in a list with commas. Those inside a bigram's ids do not count.

    >>> split_names("head:9.9, pair:3,4@2,mlp:1")
    ['head:9.9', 'pair:3,4@2', 'mlp:1']
    """
    names: list[str] = []
    for piece in re.split(r",(?![0-9]+(?:[,@]|$))", text):
        if names and names[-1].lstrip().startswith("vector:") and "@" not in names[-1]:
            names[-1] += f",{piece}"  # the comma is part of a file's name
        else:
            names.append(piece)
    return [name.strip() for name in names if name.strip()]


def is_edge(typed: str) -> bool:
    return "->" in typed and typed.startswith(
        ("embedding", "head:", "mlp:", "attention:", "logits")
    )
