"""How far the weights of each head and MLP moved, relative to their size."""

from collections.abc import Iterable, Iterator

import polars as pl
import torch
from torch import Tensor

from ingest.model.language_model import Model
from ingest.model.sites import Part, Site
from ingest.model.weight_changes import difference


@torch.no_grad()
def weight_changes(model: Model, other: Model) -> pl.DataFrame:
    """Give the component, kind, depth and `change` of each part of two models of one shape."""
    rows = [
        (name, kind, depth, _relative(zip(ours, theirs, strict=True)))
        for (name, kind, depth, ours), (*_, theirs) in zip(
            _parts(model), _parts(other), strict=True
        )
    ]
    return pl.DataFrame(
        rows, {"component": str, "kind": str, "depth": int, "change": float}, orient="row"
    )


def _relative(pairs: Iterable[tuple[Tensor, Tensor]]) -> float | None:
    norms = [(difference(w, other).norm().item(), w.float().norm().item()) for w, other in pairs]
    moved, size = torch.tensor(norms, dtype=torch.float64).norm(dim=0).tolist()
    return moved / size if size else None


def _parts(model: Model) -> Iterator[tuple[str, str, int | None, list[Tensor]]]:
    """Yield each part's name, kind, depth and matrices. Heads need the fast path."""
    bridge = model.bridge
    yield "embedding", "embedding", 0, [bridge.W_E]
    for depth, block in enumerate(bridge.blocks):
        if model.stepper.usable:
            output = model.writing.output_weights(Site(depth, Part.HEADS)).chunk(model.heads)
            inputs = [
                part.original_component.weight
                for part in (block.attn.q, block.attn.k, block.attn.v)
            ]
            for head, written in enumerate(output):
                # Several heads may share one key and value.
                shares = (matrix.split(len(written)) for matrix in inputs)
                read = [own[head * len(own) // model.heads] for own in shares]
                yield f"head:{depth}.{head}", "head", depth, [*read, written]
        for kind, part in (("attention", "attn"), ("mlp", "mlp")):
            module = block._modules.get(part)
            if module is not None and not (kind == "attention" and model.stepper.usable):
                weights = torch.nn.Module.named_parameters(module)
                yield f"{kind}:{depth}", kind, depth, [w for _, w in weights if w.dim() > 1]
    yield "unembedding", "unembedding", None, [model.unembedding.matrix.weight]
