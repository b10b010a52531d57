"""Path patching on GPT-2, against two whole runs of Hugging Face for each sender."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import torch
import transformers
from common import report, require, sized, timed
from patching import GPT2, TASK

import residb

PROMPTS, WIDTH = sized(16, 2), sized(64, 2)
RECEIVERS = [(9, 9), (9, 6), (10, 0)]
SENDERS = [(0, 1), (3, 0), (5, 5), (7, 3), (7, 9), (8, 6), (8, 10), (9, 7)]
"""The baseline takes as long for any sender, so it is timed on these alone."""


class Plain:
    def __init__(self, rows: pl.DataFrame) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()
        self.blocks = self.model.transformer.h
        self.prompts, others, self.answers, self.foils = (
            torch.tensor(rows[name].to_list()).flatten(1)
            for name in ("prompt", "counterfactual", "answers", "foils")
        )
        self.other, _ = self.recorded(others)
        self.intact, self.intact_margin = self.recorded(self.prompts)

    def run(self, tokens: torch.Tensor, change) -> float:
        """The mean margin. `change` gets a part's kind, its block and its activations."""
        with ExitStack() as stack:
            for n, block in enumerate(self.blocks):
                for hook in (
                    block.attn.c_proj.register_forward_pre_hook(
                        lambda _, x, n=n: change("z", n, x[0])
                    ),
                    block.mlp.register_forward_hook(lambda _, __, x, n=n: change("mlp", n, x)),
                    block.attn.c_attn.register_forward_hook(
                        lambda _, __, x, n=n: change("qkv", n, x)
                    ),
                ):
                    stack.enter_context(hook)
            logits = self.model(tokens, use_cache=False, logits_to_keep=1).logits[:, -1]
        return (logits.gather(1, self.answers) - logits.gather(1, self.foils)).mean().item()

    def recorded(self, tokens: torch.Tensor) -> tuple[dict, float]:
        seen = {}
        return seen, self.run(tokens, lambda kind, n, x: seen.setdefault((kind, n), x))

    def effect(self, sender: tuple[int, int], through_mlps: bool) -> float:
        queries = {}

        def freezing(kind: str, n: int, x: torch.Tensor) -> torch.Tensor:
            if kind == "qkv":
                return queries.setdefault(n, x)
            if kind == "z":
                return with_heads(self.intact[kind, n], self.other[kind, n], [sender], n)
            return x if through_mlps else self.intact[kind, n]

        def receiving(kind: str, n: int, x: torch.Tensor) -> torch.Tensor:
            return with_heads(x, queries[n], RECEIVERS, n) if kind == "qkv" else x

        self.run(self.prompts, freezing)
        return self.run(self.prompts, receiving) - self.intact_margin


def with_heads(x: torch.Tensor, other: torch.Tensor, heads: list, block: int) -> torch.Tensor:
    chosen = torch.tensor([head for own, head in heads if own == block], dtype=torch.long)
    return torch.where(torch.isin(torch.arange(x.shape[-1]) // WIDTH, chosen), other, x)


def compare(store: residb.Store, plain: Plain, through: str | None, target: float) -> None:
    into = [f"head:{block}.{head}.q" for block, head in RECEIVERS]
    table, ours = timed(lambda: store.patch(corpus="few", over="heads", into=into, through=through))
    found = dict(store.sql("FROM patch_effects", run=table["run"][0])["component", "effect"].rows())
    expected, taken = timed(lambda: [plain.effect(sender, bool(through)) for sender in SENDERS])
    gap = max(
        abs(found[f"head:{b}.{h}"] - own) for (b, h), own in zip(SENDERS, expected, strict=True)
    )
    require(gap < 1e-3, note := f"{len(found)} senders, and the effects differ by {gap:.1g}")
    name = "all heads into three queries" + (", through MLPs" if through else "")
    report(name, ours, taken * len(found) / len(SENDERS), target, note)


if __name__ == "__main__":
    require(sys.argv[1:], "name a CSV file with the columns prompt, answer, foil, counterfactual.")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        store, rows = residb.open(Path(scratch, "store")), pl.read_csv(sys.argv[1])
        store.ingest(rows, corpus="all", **TASK)
        lengths = store.sql("FROM task_prompts ORDER BY document")["prompt"].list.len()
        store.ingest(rows.filter(lengths == lengths.median()).head(PROMPTS), corpus="few", **TASK)
        store.patch(corpus="few", over="head:11.0", into="logits")
        plain = Plain(store.sql("FROM task_prompts WHERE corpus = 'few'"))
        compare(store, plain, None, 15)
        compare(store, plain, "mlps", 6)
