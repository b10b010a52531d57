"""A record's texts with their spans, from --template or --spans, as the model reads them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ingest.text import spans
from ingest.text.chats import Turns, as_text, turn_spans
from ingest.text.nesting import cell_of
from ingest.text.options import IngestOptions
from ingest.text.spans import Span


@dataclass(frozen=True)
class Marked:
    """A text or a conversation. The spans of a conversation count in its `as_text`."""

    text: str
    turns: Turns | None = None
    spans: Sequence[Span] = field(default_factory=list)

    def within(self, rendering: str, places: Sequence[Span]) -> list[Span]:
        """Its spans in a rendering of it, in which its turns lie at `places`."""
        turns = self.turns or [{"role": "user", "content": self.text}]
        moved, starts = [], {place.name: place.start for place in places}
        for turn in turn_spans(turns, as_text, self.text):
            shift = starts.get(turn.name, -len(rendering)) - turn.start
            for name, start, stop in self.spans:
                start, stop = max(start, turn.start), min(stop, turn.stop)
                if (
                    start < stop
                    and rendering[start + shift : stop + shift] == self.text[start:stop]
                ):
                    moved.append(Span(name, start + shift, stop + shift))
        return moved


def from_template(record: dict[str, Any], template: str, options: IngestOptions) -> Marked:
    """The spans take the names of the fields of --template, in order."""
    cells = {name: _words_of(record, name, options) for name in spans.template_fields(template)}
    text, found = spans.filled(template, cells, spans.template_fields(options.template))
    return Marked(text, None, found)


def with_named_spans(
    record: dict[str, Any], marked: Marked, columns: dict[str, str], options: IngestOptions
) -> Marked:
    """Add the span that each column holds the words of. `columns` go by their spans' names."""
    words = {name: _words_of(record, column, options) for name, column in columns.items()}
    found = spans.located(marked.text, words)
    for name in words.keys() - {span.name for span in found}:
        if not options.skip_bad:
            raise ValueError(
                f"its {columns[name]} {words[name]!r} is not in its text, as whole words of its own"
            )
    if len({span.name for span in found}) < len(found):
        raise ValueError("a repeat of one span takes the name of another column")
    others = [
        span
        for span in marked.spans
        if span.name not in words
        and all(span.stop <= stretch.start or stretch.stop <= span.start for stretch in found)
        and span.name not in {stretch.name for stretch in found}
    ]
    return Marked(marked.text, marked.turns, [*others, *found])


def _words_of(record: dict[str, Any], column: str, options: IngestOptions) -> str:
    """Under --skip-bad an empty cell is allowed, and its row then lacks that span."""
    value = cell_of(record, column)
    text = (
        value if isinstance(value, str) else "" if value is None else json.dumps(value, default=str)
    )
    if not (text.strip() or options.skip_bad):
        raise ValueError(f"its span {column!r} is empty")
    return text
