"""A label's stored probe as a torch module: for a signal, a judge, or a user's own serving code."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Self

from analysis.directions.stored import read_directions
from analysis.directions.stored_probes import LABEL_PREFIX, LEARNED_FILE, find_for_model
from analysis.samples.labelled.options import USUAL_RATE
from analysis.signals.names import parse
from analysis.signals.signal import Signal
from ingest.activations.pooling import OUTLIER
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from store.errors import UserError
from store.folder import Folder
from store.kinds import RESOLVED
from store.run import Run

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch
    from torch import Tensor

    from analysis.methods.monitors import AttentionProbe, Monitor
    from ingest.model.engine.readouts import Reading
    from ingest.model.language_model import Model


@dataclass(frozen=True)
class LearnedProbe(Signal):
    """A probe that has learned its pooling. Its value is that of the ten tokens up to there."""

    kind, reads_earlier_tokens = "monitor", True

    @property
    def numbers(self) -> list:
        return [self.source and self.source.id]

    @classmethod
    def measure(
        cls, signals: "Sequence[Self]", model: "Model", reading: "Reading", following: "Tensor"
    ) -> "Tensor":
        import torch

        site, window = signals[0].site, reading.cells.window
        (x,) = reading.everywhere(site.all_heads)
        if site.head is not None:
            x = x.unflatten(2, (model.heads, -1))[:, :, site.head]
        # A BOS token is no position, so each line moves left by its offset.
        offsets = reading.put(reading.batch.offsets[window.lines])
        columns = (torch.arange(x.shape[1], device=x.device) + offsets[:, None]) % x.shape[1]
        x, (lines, at) = x.gather(1, columns[..., None].expand_as(x)), window.rows
        probes = (_on_device(signal.source, x.device) for signal in signals)
        return torch.stack([probe.of_windows(x)[lines, at - offsets[lines]] for probe in probes], 1)


def _learned(run: Run) -> "AttentionProbe":
    from safetensors.torch import load_file

    from analysis.methods.monitors import AttentionProbe

    saved = load_file(run.folder / LEARNED_FILE)
    probe = AttentionProbe(len(saved["centre"]))
    probe.load_state_dict(saved)
    return probe.requires_grad_(False)


@lru_cache(maxsize=64)
def _on_device(run: Run, device: "torch.device") -> "AttentionProbe":
    return _learned(run).to(device)


def is_label_probe(typed: str) -> bool:
    return typed.removeprefix("probe:").startswith(LABEL_PREFIX)


def find_monitor(
    store: Folder, config: ModelConfig, corpus: Run | None, typed: str, probes: str | None
) -> tuple["Monitor", Run, Site]:
    """Load the probe of two classes that a name such as label:harmful@12 stands for."""
    import torch

    from analysis.methods.monitors import Monitor, PooledProbe

    if not is_label_probe(typed):
        raise UserError(f"A monitor is a label's probe, as in label:NAME@DEPTH, and not {typed!r}.")
    name = parse(typed)
    site = config.checkpoint.site(name.where)  # type: ignore[arg-type]
    run = find_for_model(store, config, corpus, name.what, site, probes, or_learned=True)
    if len(run.spec["classes"]) != 2:
        raise UserError(f"{typed} is no probe of two classes. Probe it again with --positive.")
    if "learned" in run.facts:
        probe: torch.nn.Module = _learned(run)
    else:
        rows, (vector,) = read_directions(run, [name.what])
        outlier = OUTLIER if run.spec.get("drop_outliers") else None
        probe = PooledProbe(torch.tensor(vector), rows["bias"][0], run.spec["pool"], outlier)
    depth = site.depth if site.is_residual and site.depth < config.checkpoint.n_layers else None
    rate = run.spec.get(RESOLVED, {}).get("fpr", USUAL_RATE)
    monitor = Monitor(probe, run.facts.get("threshold"), rate, depth, config.bos)
    return monitor.requires_grad_(False).eval(), run, site
