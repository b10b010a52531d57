"""A prompt's pruned graph over GPT-2's neurons, against one plain backward pass for each node."""

import tempfile
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
import torch
import transformers
from common import command, report, require, sized, timed

import residb

MODEL, UNITS, LONG_TOKENS, BUDGET = "openai-community/gpt2", sized(2000, 30), sized(200, 20), 4e9
PROMPT = "When the friends had walked all day, they saw that the tower in the"[: sized(None, 9)]


def plain_edges(model: Any, ids: list[int], nodes: pl.DataFrame) -> dict[tuple, torch.Tensor]:
    """Give each node its edges [block, position, neuron] from all neurons."""
    neurons, leaves = [], []

    def constant_scale(norm: Any, inputs: tuple, _: Any) -> torch.Tensor:
        x = inputs[0] - inputs[0].mean(-1, keepdim=True)
        scale = (x.square().mean(-1, keepdim=True) + norm.eps).rsqrt().detach()
        return x * scale * norm.weight + norm.bias

    def cut(_: Any, inputs: tuple, output: torch.Tensor) -> torch.Tensor:
        neurons.append(inputs[0] * (output / inputs[0]).detach())
        leaves.append(output.detach().requires_grad_())
        return leaves[-1]

    norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
    hooks = [norm.register_forward_hook(constant_scale) for norm in norms]
    hooks += [block.mlp.act.register_forward_hook(cut) for block in model.transformer.h]
    softmax = torch.nn.functional.softmax
    with patch("torch.nn.functional.softmax", lambda *x, **more: softmax(*x, **more).detach()):
        logits = model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1]
    for hook in hooks:
        hook.remove()
    edges = {}
    for name, position, depth in nodes["component", "position", "depth"].rows():
        index = int(name.replace(":", ".").rpartition(".")[2])
        is_logit = name.startswith("logit")
        target = logits[index] - logits.mean() if is_logit else neurons[depth][0, position, index]
        gradients = torch.autograd.grad(target, leaves[:depth], retain_graph=True)
        weights = torch.cat(gradients) * torch.cat(leaves[:depth]).detach()
        edges[name, position] = weights if len(edges) < 20 else None
    return edges


def main(folder: str) -> None:
    store = residb.open(folder)
    store.look("a b", model=MODEL, device="cpu").graph(k=5)
    seen = store.look(PROMPT, model=MODEL, device="cpu")
    edges, ours = timed(lambda: seen.graph(k=UNITS))
    nodes = seen.graph_nodes(k=UNITS).filter(pl.col("kind").is_in(["neuron", "output"]))
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager")
    model, tokens = model.eval().requires_grad_(False), seen.prompt.tokens
    plain, baseline = timed(lambda: plain_edges(model, tokens, nodes.filter(pl.col("depth") > 0)))
    pairs = []
    for source, position, *target, weight in edges.filter(
        pl.col("source").str.starts_with("neuron")
    ).rows():
        if (weights := plain[*target]) is not None:
            block, index = map(int, source.removeprefix("neuron:").split("."))
            pairs.append((weight, weights[block, position, index].item()))
    require(pairs and np.allclose(*zip(*pairs, strict=True), 1e-2, 1e-3), "the edges differ.")
    note = f"{len(tokens)} tokens, {len(nodes):,} units and outputs, {len(edges):,} edges"
    report("graph", ours, baseline, 3, note)
    every = seen.prompt_graph(k=UNITS).graph
    computed = every.nodes[every.targets].filter(pl.col("depth") > 0)
    _, baseline = timed(lambda: plain_edges(model, tokens, computed))
    report("the same, against a pass for each unit before pruning", ours, baseline, None, note)

    words = (PROMPT.split() * LONG_TOKENS)[: LONG_TOKENS * len(PROMPT.split()) // len(tokens) + 1]
    how = ["--model", MODEL, "--device", "cpu", "--store", folder, "--k", UNITS]
    seconds, peak = command("look", text := " ".join(words), "--show", "graph", *how)
    length = len(store.look(text, model=MODEL).prompt.tokens)
    verdict = "met" if peak < BUDGET else "NOT MET"
    print(f"graph of {length} tokens: {peak / 1e9:.2f} GB (under 4: {verdict}), {seconds:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
