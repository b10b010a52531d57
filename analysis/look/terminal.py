"""Draw a view of `look` for a terminal. Without colours, the same figures still stand there."""

from collections.abc import Callable
from typing import Any

import polars as pl
from rich.console import Group
from rich.table import Table
from rich.text import Text

from analysis.look.views import Views
from analysis.look.wording import about_parts
from store.escaping import printable, visible
from store.tables_for_people import table_text

BLUE, ORANGE = (0, 114, 178), (213, 94, 0)
LENS_COLUMNS = 8
"""The most depths that the lens shows side by side."""
MOST_LISTED = 12
"""The most parts that are listed, and the most heads that get a line for each position."""


def picture_of(seen: Views) -> Any:
    draw: dict[str, Callable] = {
        "next": _next,
        "tokens": _tokens,
        "lens": _lens,
        "attention": _attention,
    }
    draw |= {"units": _units, "parts": _parts, "graph": _graph, "text": _text}
    parts = draw[seen.options.show](seen, seen.rows())
    if seen.prompt.edits:
        parts.insert(0, Text(f"Under: {printable(seen.prompt.condition)}", "bold"))
    return Group(*parts)


def _next(seen: Views, rows: pl.DataFrame) -> list:
    shown = rows if seen.prompt.edits else rows.drop("intact_prob")
    header, *lines = table_text(shown).splitlines()
    bars = [
        Text(f"{line}  ").append("█" * round(30 * p), _hex(BLUE))
        for line, p in zip(lines, rows["prob"], strict=True)
    ]
    wanted = seen.options.answer or seen.options.metric
    return [Text(header), *bars, *([Text(), _plain(seen.scores())] if wanted else [])]


def _tokens(seen: Views, rows: pl.DataFrame) -> list:
    named = rows.columns[5:] or ["loss"]
    lines = [_shaded(seen, rows[name], f"{printable(name)}: ") for name in named[:MOST_LISTED]]
    return [*lines, Text(), _plain(rows)]


def _lens(seen: Views, rows: pl.DataFrame) -> list:
    """A row for each position, and a column for each of some evenly spaced depths."""
    if "versus_prob" in rows:
        theirs = rows.select("depth", "position", "rank", text="versus_text", prob="versus_prob")
        heading = Text(f"In {printable(str(seen.prompt.task.versus_name))}:", "bold")
        ours = rows.select(theirs.columns)
        return [_lens(seen, ours.drop_nulls())[0], heading, *_lens(seen, theirs.drop_nulls())]
    depths = rows["depth"].unique().sort().to_list()
    step = -(-(len(depths) - 1) // LENS_COLUMNS) or 1
    depths = depths[::-step][::-1]
    grid = _grid("after", *(f"depth {depths[0]}", *map(str, depths[1:])))
    firsts = rows.filter(pl.col("depth").is_in(depths), rank=1).sort("position", "depth")
    for label, (_, at_position) in zip(
        _labels(seen), firsts.group_by("position", maintain_order=True), strict=True
    ):
        grid.add_row(
            label, *(Text(visible(t), _shade(p)) for t, p in at_position["text", "prob"].rows())
        )
    return [grid, Text("Each cell is the likeliest next token there. Darker is likelier.", "dim")]


def _attention(seen: Views, rows: pl.DataFrame) -> list:
    """For a few heads, where each position looks. For many, only where the last one does."""
    labels, last = _labels(seen), len(seen.prompt.tokens) - 1
    is_brief = rows["component"].n_unique() > MOST_LISTED
    if is_brief:
        rows = rows.filter(position=last)
    grid = _grid("head", "from", "looks most at")
    for (head, position), weights in rows.group_by("component", "position", maintain_order=True):
        cells = [
            Text(f"{labels[key].plain.strip() if key >= 0 else 'BOS'} {weight:.2f}", _shade(weight))
            for key, weight in weights.sort("weight", descending=True)[:3, ["key", "weight"]].rows()
        ]
        grid.add_row(head, labels[position], Text("  ").join(cells))
    note = "This shows the last position. Name some heads with --of to see every position."
    return [grid, *[Text(note, "dim")] * is_brief]


def _units(seen: Views, rows: pl.DataFrame) -> list:
    grid, labels = _grid("token", "units that fire most"), _labels(seen)
    for (position,), at_position in rows.group_by("position", maintain_order=True):
        listed = (
            f"{printable(name)} {value:.3g}"
            for name, value in at_position["component", "value"].rows()
        )
        grid.add_row(labels[position], Text("  ".join(listed)))
    return [grid]


def _parts(seen: Views, rows: pl.DataFrame) -> list:
    inputs = dict(rows.drop_nulls("position")["position", "effect"].rows())
    effects = pl.Series([inputs.get(n) for n in range(len(seen.prompt.tokens))], dtype=pl.Float64)
    strongest = rows.sort(pl.col("effect").abs(), descending=True, maintain_order=True)[
        :MOST_LISTED
    ]
    texts = dict(enumerate(seen.prompt.texts(seen.prompt.tokens)["text"]))
    named = strongest.with_columns(text=pl.col("position").replace_strict(texts, default=None))
    listed = named.select(
        "component",
        position=pl.col("position").cast(str).fill_null(""),
        text=pl.col("text").fill_null(""),
        effect="effect",
    )
    more = f"These are the {len(listed)} strongest of {len(rows)}. --format table lists all."
    with seen.running():
        about = about_parts(seen.prompt, seen.options.method)
    return [
        Text(printable(about)),
        *([_shaded(seen, effects, "")] if inputs else []),
        _plain(listed),
        *[Text(more, "dim")] * (len(rows) > len(listed)),
    ]


def _graph(seen: Views, edges: pl.DataFrame) -> list:
    """The outputs and the strongest nodes, each with the largest edge into it but the bias's."""
    graph, labels = seen.prompt_graph(), _labels(seen)
    with seen.running():
        nodes, about = graph.nodes, graph.about

    def named(component: str, position: int) -> Text:
        name = (
            visible(graph.labels[component]) if component in graph.labels else printable(component)
        )
        return Text(f"{name} at {labels[position].plain.strip() if position >= 0 else 'BOS'}")

    from_nodes = edges.filter(pl.col("source") != "bias")
    largest = from_nodes.unique(["target", "target_position"], keep="first")
    shown = nodes.head(len(graph.labels) + 2 * MOST_LISTED).join(
        largest,
        left_on=["component", "position"],
        right_on=["target", "target_position"],
        how="left",
        maintain_order="left",
    )
    grid = _grid("node", "influence", "activation", "largest edge from", "weight")
    for row in shown.to_dicts():
        figures = [
            f"{row[key]:.3g}" if row[key] else "" for key in ("influence", "activation", "weight")
        ]
        source = named(row["source"], row["source_position"]) if row["source"] else ""
        grid.add_row(named(row["component"], row["position"]), *figures[:2], source, figures[2])
    more = "--format table lists all the edges, and --out page.html draws them."
    return [Text(about), grid, Text(more, "dim")]


def _text(_: Views, rows: pl.DataFrame) -> list:
    return [
        Text(f"{printable(name)}:\n", "dim").append(
            "\n".join(map(printable, text.split("\n"))), "not dim"
        )
        for name, text in rows.rows()
    ]


def _plain(rows: pl.DataFrame) -> Text:
    return Text(table_text(rows).rstrip("\n"), no_wrap=True, overflow="ignore")


def _grid(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False, padding=(0, 1, 0, 0))


def _labels(seen: Views) -> list[Text]:
    texts = seen.prompt.texts(seen.prompt.tokens)["text"]
    return [Text(f"{position:>2} {visible(text)}") for position, text in enumerate(texts)]


def _shaded(seen: Views, values: pl.Series, label: str) -> Text:
    """The prompt, with each token on orange for a value above 0, and on blue for one below."""
    # Position 0 is often an outlier, and would wash out the rest.
    scale = max(values[len(values) > 2 :].fill_null(0).abs()) or 1
    line = Text(label)
    for piece, value in zip(seen.prompt.pieces, values, strict=True):
        share = abs(value or 0) / scale
        line.append(printable(piece), _shade(share, ORANGE if (value or 0) > 0 else BLUE))
    return line


def _shade(share: float, colour: tuple[int, ...] = BLUE) -> str:
    mixed = tuple(round(255 - min(share, 1) * (255 - channel)) for channel in colour)
    return f"{'#ffffff' if share > 0.7 else '#000000'} on {_hex(mixed)}"


def _hex(colour: tuple[int, ...]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)
