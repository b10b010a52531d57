"""Spans: named stretches of a text, such as its subject, first in characters and then in tokens."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import accumulate, groupby
from string import Formatter
from typing import NamedTuple

from store.errors import UserError

TURNS = ("system", "user", "reply")
"""The spans of a conversation."""
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
"""Scripts that put no spaces between words. Each of their characters counts as a word."""
_LETTER = rf"[^\W{UNSPACED}]"
WORD = re.compile(rf"{_LETTER}+|\S")
"""A word, or one mark."""
_POSITION = re.compile(r"all|last|start|after-.*|.*\.(first|last)|.*,.*")


class Span(NamedTuple):
    """A stretch of characters. `stop` is exclusive."""

    name: str
    start: int
    stop: int


class TokenSpan(NamedTuple):
    """A row of the table `spans`, without its document and side."""

    span: str
    start: int
    stop: int
    text: str
    first_character: int
    kind: str
    """named, between or turn."""


def require_span_name(name: str) -> None:
    """Refuse a name that --at would read as something else."""
    if _POSITION.fullmatch(name):
        raise UserError(f"A span cannot be named {name!r}, as that names a position. Rename it.")


@cache
def template_parts(template: str) -> list[tuple[str, str | None]]:
    r"""Each stretch of plain text, with the field that follows it. \n and \t are understood.

    >>> template_parts(r"Q: {input}\nA:")
    [('Q: ', 'input'), ('\nA:', None)]
    """
    try:
        parts = list(Formatter().parse(template.replace("\\n", "\n").replace("\\t", "\t")))
    except ValueError as error:
        raise UserError(f"The template is malformed ({error}). Double a plain brace.") from error
    if not any(field for _, field, _, _ in parts):
        raise UserError(f"The template {template!r} names no column. Write one as {{name}}.")
    if any(field == "" or form or conversion for _, field, form, conversion in parts):
        raise UserError("A template's braces hold a column's name, and nothing else.")
    return [(text, field) for text, field, _, _ in parts]


def template_fields(template: str | None) -> list[str]:
    """The columns that a template names, in order."""
    return [field for _, field in template_parts(template) if field] if template else []


def filled(template: str, cells: Mapping[str, str], names: Sequence[str]) -> tuple[str, list[Span]]:
    """A template's text, and a span for each field that is not empty, under these names."""
    text, spans, unused = "", [], iter(_numbered(names))
    for plain, field in template_parts(template):
        text += plain
        if field:
            spans.append(Span(next(unused), len(text), len(text) + len(cells[field])))
            text += cells[field]
    return text, [span for span in spans if text[span.start : span.stop].strip()]


def _numbered(names: Sequence[str]) -> list[str]:
    """A name that comes again becomes s2, s3 and so on."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}{seen[name]}")
    return numbered


def located(text: str, words: Mapping[str, str]) -> list[Span]:
    """Each occurrence of each name's words. Where two overlap, the longer one counts."""
    spans: list[Span] = []
    for name, value in sorted(words.items(), key=lambda pair: -len(pair[1].strip())):
        if not (value := value.strip()):
            continue
        before = f"(?<!{_LETTER})" if re.match(_LETTER, value) else ""
        after = f"(?!{_LETTER})" if re.match(_LETTER, value[-1]) else ""
        places = [match.span() for match in re.finditer(before + re.escape(value) + after, text)]
        free = [(a, b) for a, b in places if all(b <= s.start or s.stop <= a for s in spans)]
        names = _numbered([name] * len(free))
        spans += [Span(name, *place) for name, place in zip(names, free, strict=True)]
    return sorted(spans, key=lambda span: span.start)


def changed(text: str, other: str) -> tuple[list[Span], list[Span]]:
    """In each text, the span from the first word that differs to the last.

    Where one text only lacks words, both spans also take in a word beside them.
    """
    matches = [*WORD.finditer(text)], [*WORD.finditer(other)]
    ours, theirs = ([match[0] for match in side] for side in matches)
    if ours == theirs or not (ours and theirs):
        return [], []
    shorter = min(len(ours), len(theirs))
    head = _shared_start(ours, theirs)
    tail = min(_shared_start(ours[::-1], theirs[::-1]), shorter - head)
    if head + tail == shorter:
        head, tail = (head, tail - 1) if tail else (head - 1, tail)
    first, second = (
        [Span("changed", side[head].start(), side[len(side) - tail - 1].end())] for side in matches
    )
    return first, second


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))


def aligned(text: str, spans: Sequence[Span], other: str) -> list[Span]:
    """The spans of a text, in another text that has the same words around them.

    A span is left out if the words do not tell where it starts and stops.
    """
    words, matches = [*WORD.finditer(text)], [*WORD.finditer(other)]
    ours, theirs = [word[0] for word in words], [match[0] for match in matches]
    owners = [next((s.name for s in spans if s.start < w.end() <= s.stop), None) for w in words]
    # Only the words outside spans are anchors, since a name may occur elsewhere in the other text.
    anchors = [word if owner is None else None for word, owner in zip(ours, owners, strict=True)]
    is_parallel = len(ours) == len(theirs) and all(
        anchor in (None, word) for anchor, word in zip(anchors, theirs, strict=True)
    )
    other_owners = owners
    if not is_parallel:
        other_owners = [None] * len(theirs)
        for kind, a, b, c, d in SequenceMatcher(None, anchors, theirs, False).get_opcodes():
            if kind == "replace":
                other_owners[c:d] = _owners_in_gap(ours[a:b], owners[a:b], theirs[c:d])
    found = []
    for span in spans:
        owned = [m for m, owner in zip(matches, other_owners, strict=True) if owner == span.name]
        if owned:
            found.append(Span(span.name, owned[0].start(), owned[-1].end()))
    return found


def _owners_in_gap(
    ours: list[str], owners: list[str | None], theirs: list[str]
) -> list[str | None]:
    """The span of each of their words, between two anchors. Unchanged spans are peeled off."""
    sizes = [len([*run]) for _, run in groupby(owners)]
    if len(sizes) <= 1:
        return (owners[:1] or [None]) * len(theirs)
    first, last = sizes[0], sizes[-1]
    if ours[:first] == theirs[:first]:
        return owners[:first] + _owners_in_gap(ours[first:], owners[first:], theirs[first:])
    if ours[-last:] == theirs[-last:]:
        return _owners_in_gap(ours[:-last], owners[:-last], theirs[:-last]) + owners[-last:]
    return owners if len(ours) == len(theirs) else [None] * len(theirs)


def in_tokens(
    text: str, ends: Sequence[int], named: Sequence[Span], turns: Sequence[Span] = ()
) -> list[TokenSpan]:
    """The spans in tokens, with those that lie between them.

    Args:
        text: The text that the spans are of.
        ends: The character after each token. A token belongs to the span that holds its last one.
        named: Spans that do not overlap.
        turns: Those of a conversation. They count as the named ones if there are no others.
    """
    lasts = [end - 1 for end in accumulate(ends, max)]

    def placed(spans: Sequence[Span], kind: str) -> list[TokenSpan]:
        rows = [
            TokenSpan(name, bisect_left(lasts, a), bisect_left(lasts, b), text[a:b], a, kind)
            for name, a, b in sorted(spans, key=lambda span: span.start)
        ]
        return [row for row in rows if row.start < row.stop]

    parts = placed(named or turns, "named")
    if not parts:
        return []
    names = ["start", *(f"after-{part.span}" for part in parts)]
    starts = [0, *(part.first_character + len(part.text) for part in parts)]
    stops = [*(part.first_character for part in parts), len(text)]
    between = placed([*map(Span, names, starts, stops)], "between")
    return sorted(parts + between, key=lambda row: row.start) + placed(
        turns if named else (), "turn"
    )
