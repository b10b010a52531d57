"""Greedy generation on SmolLM2-135M, against the batched `generate` of transformers."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
import transformers
from common import LLAMA, report, require, sized, timed

import residb
from ingest.model.engine.generation import generate
from ingest.model.engine.sampling import Sampling
from residb.engine import Passages, add
from residb.plugins import TaskOptions, find_task

NEW_TOKENS, DEPTH, NORM = sized(40, 5), 10, 20
PROMPTS = [
    "The harbour was quiet until",
    "To bake a loaf of bread, you first need to",
    "In 1912, the town council decided that the old bridge",
    "My neighbour keeps bees, and",
    "The main difference between a river and a canal is",
    "She opened the letter and read:",
    "A good map shows",
    "When the train finally left the station, the two brothers",
]


def plain_texts(model, tokenizer, vector: torch.Tensor | None) -> list[list[int]]:
    def hook(_, inputs):
        return inputs if vector is None else (inputs[0] + vector, *inputs[1:])

    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    with model.model.layers[DEPTH].register_forward_pre_hook(hook):
        ids = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)
    return [
        [token for token in row if token] for row in ids[:, batch["input_ids"].shape[1] :].tolist()
    ]


if __name__ == "__main__":
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLAMA, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    plain = transformers.AutoModelForCausalLM.from_pretrained(LLAMA, dtype="float32").eval()
    vectors = NORM * torch.nn.functional.normalize(
        torch.randn(6, plain.config.hidden_size, generator=torch.manual_seed(0))
    )
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        store = residb.open(Path(scratch, "store"))
        store.ingest(pl.DataFrame({"text": PROMPTS}), model=LLAMA)
        store.generate(new_tokens=2)
        plain.generate(torch.tensor([[5]]), max_new_tokens=2, pad_token_id=0)
        model = find_task(store.folder, TaskOptions()).model_config.load()
        passages = Passages.of(tokenizer(PROMPTS)["input_ids"])
        sampling = Sampling(NEW_TOKENS, np.arange(len(tokenizer)), [0])
        for name, added, target in (("one condition", [None], 1), ("six conditions", vectors, 1.5)):
            site = model.checkpoint.site(DEPTH)
            conditions = [
                [] if v is None else [add(site, v, lambda batch: batch.real)] for v in added
            ]
            written, ours = timed(lambda c=conditions: dict(generate(model, passages, c, sampling)))
            expected, baseline = timed(
                lambda a=added: [plain_texts(plain, tokenizer, v) for v in a]
            )
            same = [
                text.tokens == expected[line.condition][line.passage]
                for line, text in written.items()
            ]
            require(np.mean(same) > 0.9, note := f"{sum(same)} of {len(same)} texts are the same")
            report(f"generation, {name}", ours, baseline, target, note)
        edit = residb.add(vectors[0], f"residual:{DEPTH}", norm=NORM)
        _, whole = timed(lambda: store.generate(edits=edit, new_tokens=NEW_TOKENS))
        note = "it also writes the intact texts, and scores all under the intact model"
        report("the whole command, against those six calls", whole, baseline, None, note)
