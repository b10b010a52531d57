"""Lay out a circuit in layers, from the embedding at the bottom up to the logits.

All lengths are pixels. A layout is as large as its labels need, and is never scaled down.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from math import floor
from typing import Any

import numpy as np
import polars as pl

from analysis.charts.theme import PALETTE

_PANEL = ("corpus", "model", "metric", "circuit")
_AXIS_WIDTH, _MARGIN = 48, 5
"""The room for the blocks' numbers on the left, and that above and below the drawing."""
_LETTER_WIDTH, _LINE_HEIGHT = 5.8, 15
_ROW_WIDTH, _GAP = 266, 4
"""A circuit of nodes is set in rows this wide, which fit a phone, with this gap between boxes."""
_PORTS = {"query": -10, "key": 0, "value": 10}
"""Where the edges into each of a head's inputs end, from the middle of its box."""
_POINTS_ON_A_CURVE = 10
_MARKS = dict.fromkeys(("kind", "label", "works"), pl.String) | dict.fromkeys(
    ("x", "x2", "y", "y2", "middle", "level_y", "strength", "rank", "step", "shade"), pl.Float64
)


def _layer(name: str) -> float:
    """An MLP lies above its block's heads."""
    kind, _, place = name.partition(":")
    if not place:
        return -1 if name == "embedding" else np.inf
    return int(place.partition(".")[0]) + (0.5 if kind == "mlp" else 0)


def _layers(parts: pl.DataFrame) -> dict[str, float]:
    """Give each node its layer. A latent's name does not say where it lies."""
    depths = dict(parts.drop_nulls("depth")["source", "depth"].rows())
    names = ["embedding", *parts["source"], *parts["target"].drop_nulls(), "logits"]
    return {name: depths[name] if name in depths else _layer(name) for name in names}


def _label(name: str, score: float | None = None) -> str:
    short = re.sub(r"^(latent:).*\.|^(error):.*", r"\1\2", name)
    label = short.replace("mlp:", "MLP ").replace(":", " ")
    return label if score is None else f"{label} ({score:.2f})".replace("-", "−")


def _width(label: str) -> float:
    """The width of a box that holds this label, and a head's three inputs."""
    return max(_LETTER_WIDTH * len(label) + 10, 32)


def _graph(parts: pl.DataFrame) -> Any:
    """The parts of one circuit as a graph whose nodes of one layer share a rank."""
    from pygraphviz import AGraph

    graph = AGraph(directed=True, strict=False, rankdir="BT", nodesep=0.14, ranksep=0.26)
    graph.node_attr.update(shape="box", style="rounded", fontsize=10, fixedsize=True)
    scores = dict(parts.filter(pl.col("target").is_null())["source", "score"].rows())
    names = _layers(parts)
    with_inputs = set(parts.filter(pl.col("input") != "residual")["target"])
    for name in names:
        label = _label(name, scores.get(name))
        lines = 2 if name in with_inputs else 1
        graph.add_node(
            name, label=label, width=_width(label) / 72, height=lines * _LINE_HEIGHT / 72
        )
    layers = sorted({*names.values()})
    for layer in layers:
        graph.add_node(f"layer {layer}", style="invis", width=0, height=0, label="")
        graph.add_subgraph(
            [f"layer {layer}", *(n for n in names if names[n] == layer)], rank="same"
        )
    for lower, upper in pairwise(layers):
        graph.add_edge(f"layer {lower}", f"layer {upper}", style="invis")
    strongest = parts.drop_nulls("target")["score"].abs().max() or 1
    for edge in parts.drop_nulls("target").to_dicts():
        graph.add_edge(
            edge["source"],
            edge["target"],
            str(edge["rank"]),
            penwidth=round(0.5 + 6 * abs(edge["score"]) / strongest, 2),
            color=PALETTE[0 if edge["for_answer"] else 1],
            headlabel="" if edge["input"] == "residual" else edge["input"][0],
            tooltip=f"estimated effect {edge['score']:.3g}",
        )
    return graph


def as_dot(parts: pl.DataFrame) -> str:
    """A graph in Graphviz's language for each circuit among rows of `circuit_parts`."""
    return "".join(_graph(circuit).string() for circuit in parts.partition_by(_PANEL))


def laid_out(parts: pl.DataFrame) -> pl.DataFrame:
    """Give a row for each node, block, input's letter and point of an edge.

    x and y run from 0 to 1 across a chart of `chart_width` by `chart_height` pixels, which is the
    size of the largest circuit.
    """
    panels = []
    for circuit in parts.partition_by(_PANEL):
        marks = _node_marks(circuit) if circuit["target"].is_null().all() else _edge_marks(circuit)
        drawn = pl.DataFrame([*marks], _MARKS)
        panels.append(circuit.select(_PANEL).head(1).join(drawn, how="cross"))
    rows = pl.concat(panels)
    right, top = (pl.max_horizontal(axis, f"{axis}2").max() for axis in "xy")
    width, height = rows.select(
        x=(right + _AXIS_WIDTH + 1).ceil(), y=(top + 2 * _MARGIN).ceil()
    ).row(0)
    rows = rows.with_columns(
        (pl.col("x", "x2", "middle") + _AXIS_WIDTH) / width,
        (pl.col("y", "y2", "level_y") + _MARGIN) / height,
        chart_width=width,
        chart_height=height,
    )
    is_block = pl.col("kind") == "block"
    return rows.with_columns(
        x=pl.when(is_block).then(0.0).otherwise("x"), x2=pl.when(is_block).then(1.0).otherwise("x2")
    )


def _works(part: dict[str, Any]) -> str:
    return "for the answer" if part["for_answer"] else "against it"


def _box(label: str, middle: float, bottom: float, lines: int = 1) -> dict[str, Any]:
    """The mark of a node, whose label is on the top one of its lines."""
    half, top = _width(label) / 2, bottom + lines * _LINE_HEIGHT
    sides = {"x": middle - half, "x2": middle + half, "y": bottom, "y2": top}
    return {
        "kind": "node",
        "label": label,
        "middle": middle,
        "level_y": top - _LINE_HEIGHT / 2,
    } | sides


def _node_marks(parts: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Set each block's nodes in rows, the strongest first, and shade them by their effects."""
    strongest = max(abs(score) for score in parts["score"]) or 1
    by_block: dict[int, list[dict[str, Any]]] = {}
    layers = _layers(parts)
    for part in parts.sort("rank").to_dicts():
        by_block.setdefault(floor(layers[part["source"]]), []).append(part)
    bottom = 0.0
    for block, nodes in sorted(by_block.items()):
        if block >= 0:
            yield {"kind": "block", "label": f"block {block}", "y": bottom - _GAP}
        left = 0.0
        for node in nodes:
            label = _label(node["source"], node["score"])
            if left + _width(label) > _ROW_WIDTH:
                left, bottom = 0, bottom + _LINE_HEIGHT + _GAP
            shading = {"works": _works(node), "shade": 0.08 + 0.5 * abs(node["score"]) / strongest}
            yield _box(label, left + _width(label) / 2, bottom) | shading
            left += _width(label) + _GAP
        bottom += _LINE_HEIGHT + 2 * _GAP


def _edge_marks(parts: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Place the nodes and route the edges with Graphviz. A head shows each input that is used."""
    graph = _graph(parts)
    graph.graph_attr["splines"], graph.edge_attr["dir"] = "spline", "none"
    graph.layout("dot")
    boxes, floors, layers = {}, dict[int, float](), _layers(parts)
    for node in (node for node in graph.nodes() if not node.startswith("layer")):
        ((x, y),) = _points(node.attr["pos"])
        lines = round(float(node.attr["height"]) * 72 / _LINE_HEIGHT)
        boxes[node] = _box(node.attr["label"], x, y - lines * _LINE_HEIGHT / 2, lines)
        if 0 <= (layer := layers[node]) < np.inf:
            floors[int(layer)] = min(floors.get(int(layer), np.inf), boxes[node]["y"] - _GAP)
    yield from boxes.values()
    yield from ({"kind": "block", "label": f"block {n}", "y": y} for n, y in floors.items())
    letters = {}
    for part in parts.drop_nulls("target").to_dicts():
        edge = graph.get_edge(part["source"], part["target"], str(part["rank"]))
        controls = _points(edge.attr["pos"])
        if part["input"] in _PORTS:
            box = boxes[part["target"]]
            x, y = box["middle"] + _PORTS[part["input"]], box["y"]
            controls[-2:] = (x, y - _LINE_HEIGHT), (x, y)
            letters[x, y + _LINE_HEIGHT / 2] = part["input"][0]
        about = {"rank": part["rank"], "works": _works(part), "strength": abs(part["score"])}
        for step, (x, y) in enumerate(_on_curve(controls)):
            yield about | {"kind": "edge", "step": step, "x": x, "y": y}
    for (x, y), letter in letters.items():
        yield {"kind": "input", "label": letter, "x": x, "y": y}


def _points(text: str) -> np.ndarray:
    """Read Graphviz's list of points as [point, 2]."""
    return np.array([point.split(",") for point in text.split()], float)


def _on_curve(controls: np.ndarray) -> np.ndarray:
    """Points along Graphviz's chain of cubic Bézier curves."""
    t = np.linspace(0, 1, _POINTS_ON_A_CURVE + 1)[1:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    pieces = [weights @ controls[start : start + 4] for start in range(0, len(controls) - 1, 3)]
    return np.concatenate([controls[:1], *pieces])
