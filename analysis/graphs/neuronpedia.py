"""Write an attribution graph as the JSON that Neuronpedia's graph viewer reads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from analysis.graphs.pruning import EDGE_SHARE, NODE_SHARE, Graph
from store.files import json_digest

_TYPES = {
    "embedding": "embedding",
    "neuron": "cross layer transcoder",
    "latent": "cross layer transcoder",
    "error": "mlp reconstruction error",
    "bias": "bias",
    "output": "logit",
}
"""The viewer's word for each kind of node. It has one word for every kind of unit."""


def for_neuronpedia(
    graph: Graph, model: str, prompt: str, tokens: Sequence[str], labels: Mapping[str, str]
) -> dict[str, Any]:
    """Lay a graph out by Neuronpedia's schema.

    Args:
        graph: The graph.
        model: The model's name.
        prompt: The prompt as it was typed.
        tokens: The text of each token that the model read, any BOS token included.
        labels: The text to show for each output, by its name.
    """
    first = min(0, *graph.nodes["position"])
    nodes, ids = [], {}
    for node in graph.node_rows().to_dicts():
        kind, column, unit = node["kind"], node["position"] - first, node["unit"]
        layer = {"embedding": "E", "bias": "E", "output": node["depth"] and node["depth"] + 1}
        stem = f"{node['level'] if kind != 'bias' else 'B'}_{kind if unit is None else unit}"
        ids[node["node"]] = f"{stem}_{column}"
        nodes.append(
            {
                "node_id": ids[node["node"]],
                "jsNodeId": f"{stem}-{column}",
                "feature": unit,
                "layer": str(layer.get(kind, node["depth"])),
                "ctx_idx": column,
                "feature_type": _TYPES[kind],
                "clerp": labels.get(node["component"], node["component"]),
                "influence": None if kind == "output" else node["cumulative"],
                "activation": node["activation"],
            }
        )
    rows, sources = np.nonzero(graph.weights)
    edges = sources.tolist(), graph.targets[rows].tolist(), graph.weights[rows, sources].tolist()
    scan = PurePath(model).name
    metadata: dict[str, Any] = {
        "slug": f"{re.sub('[^a-z0-9]+', '-', scan.lower())}-{json_digest([prompt, nodes])[:8]}",
        "scan": scan,
        "prompt": prompt,
        "prompt_tokens": [*tokens],
        "info": {"generator": {"name": "residb"}},
    }
    if graph.whole:
        metadata["node_threshold"] = NODE_SHARE
        metadata["pruning_settings"] = {"node_threshold": NODE_SHARE, "edge_threshold": EDGE_SHARE}
    return {
        "metadata": metadata,
        "qParams": {
            "pinnedIds": [],
            "supernodes": [],
            "linkType": "both",
            "clickedId": "",
            "sg_pos": "",
        },
        "nodes": nodes,
        "links": [
            {"source": ids[source], "target": ids[target], "weight": weight}
            for source, target, weight in zip(*edges, strict=True)
        ],
    }
