"""Margins and edits by plain Hugging Face with hooks: one prompt and one answer at a time."""

from contextlib import ExitStack
from functools import cache

import torch

from tests.conftest import plain_model
from tests.ingest.model.test_families import blocks_of

PROJECTIONS = ("attention.dense", "attn.c_proj", "self_attn.o_proj", "self_attn.dense")
PROJECTIONS += ("attn.out_proj", "linear_attn.out_proj", "conv.out_proj", "self_attn.out_proj")
DOWN = ("mlp.dense_4h_to_h", "mlp.c_proj", "mlp.down_proj", "mlp.fc2", "mlp.fc_out")
DOWN += ("feed_forward.w2",)


class Oracle:
    def __init__(self, folder, bos=False):
        self.model, self.start = plain_model(folder), [0] * bos
        self._module, self._seen = cache(self._module), {}
        self.heads = self.model.config.get_text_config().num_attention_heads

    def _module(self, name):
        """The module that a name's site lies at, and whether at its input."""
        kind, _, place = name.partition(":")
        number = int(place.partition(".")[0])
        blocks = blocks_of(self.model)
        if kind == "residual":
            return blocks[min(number, 2)], number < 3
        modules = dict(blocks[number].named_modules())
        is_gemma = "post_feedforward_layernorm" in modules
        names = {
            "head": PROJECTIONS,
            "neuron": DOWN,
            "attention": ("post_attention_layernorm",) if is_gemma else PROJECTIONS,
            "mlp": ("post_feedforward_layernorm",) if is_gemma else DOWN,
        }[kind]
        return next(modules[name] for name in names if name in modules), kind in ("head", "neuron")

    def mask(self, name, width):
        """[width]: the coordinates of its site that a name stands for."""
        kind, index = name.partition(":")[0], int(name.partition(".")[2] or 0)
        size = {"head": width // self.heads, "neuron": 1}.get(kind, width)
        return torch.arange(width) // size == index

    def logprobs(self, ids, edits=()):
        """`edits` pairs names with functions of their site's activations [position, width]."""
        with ExitStack() as stack:
            for name, change in edits:
                module, at_input = self._module(name)
                if at_input:
                    handle = module.register_forward_pre_hook(
                        lambda _, x, f=change: (f(x[0][0])[None], *x[1:])
                    )
                else:
                    handle = module.register_forward_hook(lambda _, __, x, f=change: f(x[0])[None])
                stack.enter_context(handle)
            return self.model(torch.tensor([self.start + ids])).logits[0].log_softmax(-1)

    def activations(self, ids, name):
        if (key := (*ids, name)) not in self._seen:
            self.logprobs(ids, [(name, lambda x: self._seen.setdefault(key, x))])
        return self._seen[key]

    def side(self, prompt, members, edits_for):
        totals = []
        for ids in members:
            logprobs = self.logprobs(prompt + ids[:-1], edits_for(ids[:-1]))
            totals.append(logprobs[-len(ids) :].gather(1, torch.tensor(ids)[:, None]).sum())
        return torch.stack(totals).logsumexp(0)

    def margin(self, row, edits_for=lambda _: (), role="prompt"):
        """`edits_for` gets the tokens that follow the prompt."""
        answer = self.side(row[role], row["answers"], edits_for)
        return answer - self.side(row[role], row["foils"], edits_for) if row["foils"] else answer

    def patching(self, name, donor, position=None):
        def edits_for(tail):
            other = self.activations(donor + tail, name)
            mask = self.mask(name, other.shape[1]).expand_as(other)
            if position is not None:
                mask = mask & (torch.arange(len(other)) == len(self.start) + position)[:, None]
            return [(name, lambda x: torch.where(mask, other, x))]

        return edits_for

    def estimate(self, row, name, steps=None):
        """Attribution, or with `steps` its integrated form."""

        def at(share):
            scale = torch.zeros((), requires_grad=True)

            def edits_for(tail):
                own, other = (row[role] + tail for role in ("prompt", "counterfactual"))
                moved = self.activations(other, name) - self.activations(own, name)
                moved = moved * self.mask(name, moved.shape[1])
                embedded = self.activations(other, "residual:0")
                return [
                    ("residual:0", lambda x: x.lerp(embedded, share)),
                    (name, lambda x: x + scale * moved),
                ]

            self.margin(row, edits_for).backward()
            return scale.grad.item()

        shares = [(step + 0.5) / steps for step in range(steps)] if steps else [0.0]
        return sum(map(at, shares)) / len(shares)


def prompts_of(store):
    return store.sql("FROM task_prompts WHERE reason ISNULL ORDER BY document").to_dicts()
