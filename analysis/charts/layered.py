"""Lay out a circuit in layers with Graphviz, from the embedding at the bottom up to the logits."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from analysis.charts.theme import PALETTE

WIDTH, HEIGHT = 520, 520
_PANEL = ("corpus", "model", "metric", "circuit")
_AXIS_WIDTH, _BOX_HEIGHT, _LETTER_WIDTH = 52, 15, 5.6
"""In pixels: the room for the blocks' numbers, a node's height, and a letter of its label."""
_POINTS_ON_A_CURVE = 10


def _layer(name: str) -> float:
    """An MLP lies above its block's heads."""
    kind, _, place = name.partition(":")
    if not place:
        return -1 if name == "embedding" else np.inf
    return int(place.partition(".")[0]) + (0.5 if kind == "mlp" else 0)


def _graph(parts: pl.DataFrame) -> Any:
    """The parts of one circuit as a graph whose nodes of one layer share a rank."""
    from pygraphviz import AGraph

    graph = AGraph(directed=True, strict=False, rankdir="BT", nodesep=0.16, ranksep=0.3)
    graph.node_attr.update(shape="box", style="rounded", fontsize=10, height=0.21, fixedsize=True)
    scores = dict(parts.filter(pl.col("target").is_null())["source", "score"].rows())
    names = dict.fromkeys(["embedding", *parts["source"], *parts["target"].drop_nulls(), "logits"])
    for name in names:
        label = name.replace("head:", "").replace("mlp:", "MLP ")
        label += f" ({scores[name]:.2f})".replace("-", "−") if name in scores else ""
        graph.add_node(name, label=label, width=(_LETTER_WIDTH * len(label) + 10) / 72)
    layers = sorted({*map(_layer, names)})
    for layer in layers:
        graph.add_node(f"layer {layer}", style="invis", width=0, label="")
        graph.add_subgraph(
            [f"layer {layer}", *(n for n in names if _layer(n) == layer)], rank="same"
        )
    for lower, upper in pairwise(layers):
        graph.add_edge(f"layer {lower}", f"layer {upper}", style="invis")
    strongest = parts["score"].abs().max() or 1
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
    return "".join(_graph(own).string() for own in parts.partition_by(_PANEL))


def laid_out(parts: pl.DataFrame) -> pl.DataFrame:
    """A row for each node, block, input's letter and point of an edge, with x and y from 0 to 1."""
    rows = [
        {key: own[key][0] for key in _PANEL} | mark
        for own in parts.partition_by(_PANEL)
        for mark in _marks(own)
    ]
    numbers = dict.fromkeys(("strength", "rank", "step", "shade"), pl.Float64)
    absent = dict.fromkeys([*numbers, "works"])
    return pl.DataFrame(
        [absent | row for row in rows], schema_overrides=numbers, infer_schema_length=None
    )


def _marks(parts: pl.DataFrame) -> Iterator[dict[str, Any]]:
    graph = _graph(parts)
    graph.graph_attr["splines"], graph.edge_attr["dir"] = "spline", "none"
    graph.layout("dot")
    *_, width, height = map(float, graph.graph_attr["bb"].split(","))
    room = np.array([WIDTH - _AXIS_WIDTH, HEIGHT - 10])
    scale = np.minimum(room / [width, height], [1.5, 2.2])
    origin = np.array([_AXIS_WIDTH, 5]) + (room - scale * [width, height]) / 2

    def placed(points: str) -> np.ndarray:
        pairs = np.array([point.split(",") for point in points.split()], float)
        return (origin + pairs * scale) / [WIDTH, HEIGHT]

    def works(part: dict[str, Any]) -> str:
        return "for the answer" if part["for_answer"] else "against it"

    nodes = {part["source"]: part for part in parts.to_dicts() if part["target"] is None}
    strongest = max((abs(part["score"]) for part in nodes.values()), default=0) or 1
    blocks: dict[int, float] = {}
    for node in (node for node in graph.nodes() if not node.startswith("layer")):
        (x, y), part = placed(node.attr["pos"])[0], nodes.get(node)
        half = 36 * float(node.attr["width"]) * min(scale[0], 1) / WIDTH, _BOX_HEIGHT / HEIGHT / 2
        box = {"x": x - half[0], "x2": x + half[0], "y": y - half[1], "y2": y + half[1]}
        shading = (
            {"works": works(part), "shade": 0.08 + 0.5 * abs(part["score"]) / strongest}
            if part
            else {}
        )
        yield (
            {"kind": "node", "label": node.attr["label"], "middle": x, "level_y": y} | box | shading
        )
        if 0 <= (layer := _layer(node)) < np.inf:
            blocks[int(layer)] = min(blocks.get(int(layer), 1), y - 1.5 * half[1])
    for block, y in blocks.items():
        yield {"kind": "block", "label": f"block {block}", "x": 0.0, "x2": 1.0, "y": y}
    for part in parts.drop_nulls("target").to_dicts():
        edge = graph.get_edge(part["source"], part["target"], str(part["rank"]))
        points = _on_curve(placed(edge.attr["pos"]))
        about = {
            "kind": "edge",
            "rank": part["rank"],
            "works": works(part),
            "strength": abs(part["score"]),
        }
        yield from (about | {"step": n, "x": x, "y": y} for n, (x, y) in enumerate(points))
        if letter := edge.attr["headlabel"]:
            away = np.linalg.norm((points - points[-1]) * [WIDTH, HEIGHT], axis=1)
            x, y = points[np.abs(away - 10).argmin()]
            yield {"kind": "input", "label": letter, "x": x + 5 / WIDTH, "y": y}


def _on_curve(controls: np.ndarray) -> np.ndarray:
    """Points along Graphviz's chain of cubic Bézier curves."""
    t = np.linspace(0, 1, _POINTS_ON_A_CURVE + 1)[1:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    pieces = [weights @ controls[start : start + 4] for start in range(0, len(controls) - 1, 3)]
    return np.concatenate([controls[:1], *pieces])
