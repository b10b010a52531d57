"""Training a subspace at each of 24 sites, against a plain loop with the same steps, and pyvene."""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from common import report, require, sized, timed
from torch.nn.utils.rnn import pad_sequence

import residb
from analysis.interchange.das import trained_bases
from analysis.interchange.options import InterchangeOptions
from analysis.interchange.places import SwapPlace, find_places
from analysis.tasks.task import find_task
from ingest.model.engine.training import Schedule

MODEL, TEMPLATE = "EleutherAI/pythia-70m", "{prefix} {gap} the {np1} {verb}"
SCHEDULE = Schedule(sized(100, 3), batch=4, rate=5e-3, seed=0)


class Plain:
    """Hugging Face with a hook. It unembeds only the last position, and stops the counterfactual's
    pass at the depth that is needed."""

    def __init__(self, rows) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
        self.model.eval().requires_grad_(False)
        self.rows = rows

    def batch(self, place: SwapPlace, members: np.ndarray) -> tuple[torch.Tensor, ...]:
        """The prompts and counterfactuals after a BOS token, the columns to swap, the last columns,
        the answers and the foils."""
        rows = self.rows[members].join(place.at.stretches, "sequence", maintain_order="left")
        texts = (
            pad_sequence([torch.tensor([0, *ids]) for ids in rows[side]], batch_first=True)
            for side in ("prompt", "counterfactual")
        )
        columns = (rows[name].to_torch() for name in ("stop", "other_stop"))
        ends = (torch.tensor(rows[side].to_list()).flatten() for side in ("answers", "foils"))
        return *texts, *columns, rows["prompt"].list.len().to_torch().long(), *ends

    def logits(self, place: SwapPlace, batch: tuple, unit: torch.Tensor) -> torch.Tensor:
        prompts, others, own, partner, last, _, _ = batch
        body, lines, seen = self.model.gpt_neox, torch.arange(len(prompts)), []
        block = body.layers[place.component.site.depth - 1]

        def stop(_, __, x):
            seen.append(x[lines, partner])
            raise StopIteration

        def swap(_, __, x):
            moved = ((seen[0] - x[lines, own]) @ unit)[:, None] * unit
            return x.index_put((lines, own), moved, accumulate=True)

        with block.register_forward_hook(stop), torch.no_grad():
            try:  # noqa: SIM105
                body(others, use_cache=False)
            except StopIteration:
                pass
        with block.register_forward_hook(swap):
            final = body(prompts, use_cache=False).last_hidden_state[lines, last]
        return self.model.get_output_embeddings()(final)

    def train(self, place: SwapPlace) -> torch.Tensor:
        row = torch.tensor(place.random_basis(1, SCHEDULE.seed, "start")[0], requires_grad=True)
        descend(
            [row], lambda members: self.loss(place, self.batch(place, members), row), len(self.rows)
        )
        return (row / row.norm()).detach()

    def loss(self, place: SwapPlace, batch: tuple, row: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(
            self.logits(place, batch, row / row.norm()), batch[-1]
        )

    def effect(self, place: SwapPlace, unit: torch.Tensor) -> float:
        """On the margin of the first prompts."""
        batch = self.batch(place, np.arange(16))
        moved = self.logits(place, batch, unit) - self.logits(place, batch, 0 * unit)
        return (moved[range(16), batch[-2]] - moved[range(16), batch[-1]]).mean().item()

    def train_with_pyvene(self, place: SwapPlace) -> None:
        import pyvene

        swap = pyvene.LowRankRotatedSpaceIntervention(embed_dim=place.width, low_rank_dimension=1)
        where = {"layer": place.component.site.depth - 1, "component": "block_output"}
        swapped = pyvene.IntervenableModel(where | {"intervention": swap}, self.model)

        def loss(members: np.ndarray) -> torch.Tensor:
            prompts, others, own, partner, last, _, foils = self.batch(place, members)
            columns = {"sources->base": ([partner[:, None].tolist()], [own[:, None].tolist()])}
            _, output = swapped({"input_ids": prompts}, [{"input_ids": others}], columns)
            return torch.nn.functional.cross_entropy(output.logits[range(len(last)), last], foils)

        descend([*swap.parameters()], loss, len(self.rows))


def descend(parameters: list, loss, prompts: int) -> None:
    optimiser = torch.optim.Adam(parameters)
    for step, members in enumerate(SCHEDULE.batches(prompts)):
        optimiser.zero_grad()
        loss(members).backward()
        optimiser.param_groups[0]["lr"] = SCHEDULE.rate_at(step)
        optimiser.step()


if __name__ == "__main__":
    require(sys.argv[1:], "name the CSV file of CausalGym's task filler_gap_obj.")
    with tempfile.TemporaryDirectory() as scratch:
        store, other = residb.open(Path(scratch, "store")), TEMPLATE.replace("gap", "other_gap")
        texts = {"template": TEMPLATE, "counterfactual_template": other}
        store.ingest(sys.argv[1], model=MODEL, answer="answer", foil="foil", **texts)
        task = find_task(store.folder, options := InterchangeOptions(bos=True))
        places, plain = (
            find_places(store.folder, task, options.depths, options.over, options.at),
            Plain(task.rows),
        )
        places = places[:: sized(1, 7)]
        task.model_config.load()
        found, ours = timed(lambda: trained_bases(task, places, 1, SCHEDULE))
        expected, baseline = timed(lambda: [*map(plain.train, places)])
        gap = max(
            abs(plain.effect(place, torch.tensor(basis[0])) - plain.effect(place, unit))
            for place, basis, unit in zip(places, found, expected, strict=True)
        )
        require(gap < 0.1, note := f"the effects on the margin differ by at most {gap:.1g}")
        report(f"{len(places)} sites for {SCHEDULE.steps} steps", ours, baseline, 4, note)
        if find_spec("pyvene"):
            some = places[2::8]
            _, taken = timed(lambda: [*map(plain.train_with_pyvene, some)])
            scaled = taken * len(places) / len(some)
            report("the same against pyvene", ours, scaled, None, f"timed on {len(some)} sites")
