"""A sweep of 30 additions, against one TransformerLens `run_with_hooks` for each."""

import time

import torch
from common import LLAMA, report, require, sized

from ingest.model.checkpoint import locate
from ingest.model.engine.edits import add
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import of_log_probs
from ingest.model.hub import DEFAULT_MODEL
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions

CONDITIONS, WINDOWS, TARGET = sized(30, 3), sized(50, 4), 12


def compare(name: str) -> None:
    torch.manual_seed(0)
    model = Model(locate(name), ModelOptions(device="cpu"))
    site = model.checkpoint.site(2).name
    tokens = torch.randint(*sized((1000, 5000), (1, 200)), (WINDOWS, 22))
    edits = [add(site, torch.randn(model.checkpoint.d_model) / 3) for _ in range(CONDITIONS)]
    model.site_widths([site])  # warm up

    start = time.perf_counter()
    readouts = [of_log_probs(model, lambda logprobs: logprobs)]
    conditions = [[edit] for edit in edits]
    ((batch, (ours,)),) = model.run(Passages.of(tokens.numpy()), conditions, readouts)
    middle = time.perf_counter()
    plain = []
    with torch.no_grad():
        for edit in edits:
            hooks = [(site, lambda x, hook, edit=edit: edit(x))]
            plain.append(
                model.bridge.run_with_hooks(tokens, fwd_hooks=hooks)[:, -1].log_softmax(-1)
            )
    end = time.perf_counter()

    gap = (ours.exp() - torch.stack(plain)[:, batch.rows].exp()).abs().max().item()
    require(gap < 0.01, note := f"probabilities differ by at most {gap:.1g}")
    report(f"sweep, {name}", middle - start, end - middle, TARGET, note)


if __name__ == "__main__":
    for name in (DEFAULT_MODEL, LLAMA):
        compare(name)
