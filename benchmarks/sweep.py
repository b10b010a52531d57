"""A sweep of 30 additions, against one TransformerLens `run_with_hooks` for each."""

import time

import torch
from common import LLAMA, report, require

from ingest.model.checkpoint import DEFAULT_MODEL, locate
from ingest.model.interventions import add, sweep
from ingest.model.language_model import Model, last_positions
from ingest.model.options import ModelOptions

CONDITIONS, WINDOWS, TARGET = 30, 50, 12


def compare(name: str) -> None:
    torch.manual_seed(0)
    model = Model(locate(name), ModelOptions(device="cpu"))
    site, final = model.checkpoint.site(2).name, model.final_site
    tokens = torch.randint(1000, 5000, (WINDOWS, 22))
    edits = [add(site, torch.randn(model.checkpoint.d_model) / 3) for _ in range(CONDITIONS)]
    model.predict(tokens)  # warm up

    start = time.perf_counter()
    swept = sweep(model, tokens, [[edit] for edit in edits], [final], last_positions(tokens))
    ours = list(model.each_log_probs([found[final] for found in swept]))
    middle = time.perf_counter()
    plain = []
    with torch.no_grad():
        for edit in edits:
            hooks = [(site, lambda x, hook, edit=edit: edit(x))]
            plain.append(
                model.bridge.run_with_hooks(tokens, fwd_hooks=hooks)[:, -1].log_softmax(-1)
            )
    end = time.perf_counter()

    gap = (torch.stack(ours).exp() - torch.stack(plain).exp()).abs().max().item()
    require(gap < 0.01, note := f"probabilities differ by at most {gap:.1g}")
    report(f"sweep, {name}", middle - start, end - middle, TARGET, note)


if __name__ == "__main__":
    for name in (DEFAULT_MODEL, LLAMA):
        compare(name)
