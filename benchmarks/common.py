"""What the benchmarks share: timing, peak memory, the form of a result, and input."""

import contextlib
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import residb
from analysis.experiment.console import main
from analysis.samples.sample import natural_sample
from ingest.activations.capture import capture
from ingest.features.options import FeatureOptions
from ingest.features.selection import select_features
from ingest.model.device import find_device
from ingest.model.hub import DEFAULT_MODEL
from ingest.model.options import ModelOptions
from ingest.text.corpus import find_corpus_and_model
from residb.api import Store
from store.run import Run

RSS_UNIT = 1 if sys.platform == "darwin" else 1024
LLAMA = "HuggingFaceTB/SmolLM2-135M"
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A process's peak memory starts at its parent's, so a small one stands between."""


def sized(full: Any, tiny: Any) -> Any:
    """Choose a size. The tests set TINY=1, and run each script on tiny models for its checks."""
    return tiny if os.environ.get("TINY") else full


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    """CLOCK=cpu in the environment counts processor time, for a machine with other jobs."""
    clock = time.process_time if os.environ.get("CLOCK") == "cpu" else time.perf_counter
    started = clock()
    return job(), clock() - started


VOCABULARY = sized(50_304, 320)
"""The rows that a model needs for the default model's tokenizer."""


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def command(*arguments: object) -> tuple[float, int]:
    """The seconds and peak bytes of a `residb` command in a process of its own."""
    if sized(False, True):
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            return timed(lambda: main([*map(str, arguments)]))[1], peak_bytes()
    line = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "residb", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    require(done.returncode == 0, done.stderr)
    seconds, peak = done.stdout.split()[-2:]
    return float(seconds), int(peak) * RSS_UNIT


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise SystemExit(f"The benchmark is void: {complaint}")


def report(name: str, ours: float, baseline: float, target: float | None, note: str) -> None:
    """`target` is the speed to reach, as a multiple of the baseline's."""
    ratio = baseline / ours
    verdict = f" (target {target:g}x: {'met' if ratio >= target else 'NOT MET'})" if target else ""
    print(f"{name}: {ours:.3g} s against {baseline:.3g} s, {ratio:.2f}x{verdict}; {note}")


@contextmanager
def ingested(**options: Any) -> Iterator[Store]:
    """A temporary store with the text that the script's arguments name."""
    require(sys.argv[1:], f"name about 3.5M tokens of text, as in `python {sys.argv[0]} pile/`.")
    with tempfile.TemporaryDirectory() as folder:
        store = residb.open(Path(folder, "store"))
        store.ingest(*sys.argv[1:], cut="head", **options)
        yield store


def natural_rows(store: Store, tokens: int, top: int = 1) -> Run:
    """A sample of whole sequences, with up to so many tokens from each split."""
    corpus, _ = find_corpus_and_model(store.folder, ModelOptions())
    selection = select_features(store.folder, corpus, FeatureOptions(), top)
    return natural_sample(store.folder, selection, tokens, 0)


def captured(store: Store, sample: Run, depths: list[int], **options: Any) -> Run:
    corpus, model_config = find_corpus_and_model(store.folder, ModelOptions(**options))
    sites = [model_config.checkpoint.site(depth) for depth in depths]
    return capture(store.folder, corpus, sample, model_config, sites, "float16")


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Torch emulates them otherwise, which is slow."""
    return any(has for name, has in torch.cpu.get_capabilities().items() if name.endswith("bf16"))


def zipf_ids(rng: np.random.Generator, shape: tuple[int, int], vocabulary: int) -> np.ndarray:
    """Independent ids from 0, with a probability of about 1 / (id + 1)."""
    return (vocabulary ** rng.random(shape)).astype(np.int32) - 1


def plain_model(name: str, blocks: int | None = None, dtype: str = "float32") -> Any:
    """What a careful user would run: Hugging Face with fused attention, cut to so many blocks."""
    import transformers

    model = transformers.AutoModel.from_pretrained(name, dtype=dtype, attn_implementation="sdpa")
    model.layers = model.layers[:blocks]
    return model.eval().requires_grad_(False)


def padded(sequences: list[np.ndarray], tokens: int = 1280) -> list[torch.Tensor]:
    """Batches of similar length, longest first, each padded on the right."""
    waiting, batches = sorted(sequences, key=len, reverse=True), []
    while waiting:
        size = max(1, tokens // len(waiting[0]))
        batches.append(pad_sequence([torch.tensor(own).long() for own in waiting[:size]], True))
        del waiting[:size]
    return batches


def save_llama(folder: Path, dtype: str = "float32", **shape: int) -> str:
    """A Llama of this shape with random weights, and the default model's tokenizer."""
    import transformers

    transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    config = transformers.LlamaConfig(**{"vocab_size": VOCABULARY, "bos_token_id": 0} | shape)
    torch.manual_seed(0)
    with torch.device(find_device(None)):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    return str(folder)


def overhead(name: str, ours: float, baseline: float, limit: float, note: str) -> None:
    """As `report`, for a job that may take up to `limit` times the baseline's time."""
    verdict = "met" if ours <= limit * baseline else "NOT MET"
    ratio = f"{ours / baseline:.2f} times the time (at most {limit:g}: {verdict})"
    print(f"{name}: {ours:.3g} s against {baseline:.3g} s, {ratio}; {note}")
