"""Score generated texts with a classifier, a label's probe, or a user's function."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from analysis.interventions.functions import describe_function
from analysis.signals.monitors import find_monitor, is_label_probe
from analysis.signals.names import parse
from analysis.tasks.task import Task
from ingest.model.classifier import Classifier
from ingest.model.config import ModelConfig
from ingest.model.engine.passages import Passages
from ingest.model.sites import Site
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run
from store.work import NONCE, Shard, Work, ensure

JUDGEMENT = Kind(
    "judgement",
    (
        Correction(
            "padding, a missing tokenizer or a lost adapter could change a classifier's scores, "
            "and a reward model's were squashed",
            lambda spec: "digest" in spec,
        ),
    ),
    latest_by=(),
    subjects=lambda _: {},
    shown_if_alike_in=("judge", "digest", "function"),
)
SHARD_TEXTS = 4096


@dataclass(frozen=True)
class Judge:
    name: str
    spec: dict[str, Any]
    score: Callable[[list[str]], Any]
    """From texts to one number for each."""

    def try_out(self) -> None:
        """Let a classifier show that it works, before time is spent on writing texts for it."""
        if "digest" in self.spec:
            self.score(["It was a fine day.", "No."])


def find_judge(store: Folder, task: Task, asked: str | Callable, probes: str | None) -> Judge:
    config = task.model_config
    if isinstance(asked, str) and is_label_probe(asked):
        monitor, run, site = find_monitor(store, config, task.corpus, asked, probes)
        score = partial(
            _by_probe, config, Vocabulary(task.corpus.spec["model"]), monitor.probe, site
        )
        return Judge(parse(asked).text, {"digest": run.id}, score)
    if isinstance(asked, str):
        classifier = Classifier.named(asked)
        score = partial(classifier.scores, device_names=config.options.device)
        return Judge(classifier.name, {"digest": classifier.digest}, score)
    described = describe_function(asked)
    return Judge(described["name"], {"function": described, NONCE: uuid.uuid4().hex}, asked)


def _by_probe(
    config: ModelConfig, vocabulary: Vocabulary, probe: Any, site: Site, texts: list[str]
) -> Any:
    """Give the probability of a probe's positive class, as the intact model reads each text."""
    from ingest.model.engine.readouts import Readout

    model, passages = config.load(), Passages.at_every_position(vocabulary.encode(texts))
    lengths, positions = passages.lengths, passages.row_positions
    probe.to(model.device)

    def reduce(reading: Any) -> Any:
        batch, (x,) = reading.batch, reading.at(site)
        padded = x.new_zeros(*batch.tokens.shape, x.shape[1])
        padded[reading.put(batch.row_lines), reading.put(positions[batch.rows])] = x
        return probe(padded, reading.put(lengths[batch.members])).sigmoid()[None]

    return model.collect(passages, [[]], [Readout([site], reduce, "passage")])[0][0]


def judged(store: Folder, written: Run, judge: Judge) -> Run:
    """A run with the score of each distinct text. One of only white space gets none."""
    texts = written.read("generations")["text"].unique().sort()
    texts = texts.filter(texts.str.strip_chars() != "")

    def build(work: Work) -> None:
        shards = [texts[start : start + SHARD_TEXTS] for start in range(0, len(texts), SHARD_TEXTS)]
        work.map("judge", partial(_score, judge, written.id), shards)

    return ensure(store, JUDGEMENT, judge.spec | {"judge": judge.name}, {"texts": written}, build)


def _score(judge: Judge, written: str, shard: Shard, texts: pl.Series) -> None:
    result = judge.score(texts.to_list())
    try:
        scores = np.array(result.tolist() if hasattr(result, "tolist") else result, np.float64)
    except (TypeError, ValueError):
        scores = np.empty(0)
    if scores.shape != (len(texts),) or not np.isfinite(scores).all():
        raise UserError(
            f"The judge {judge.name} must return one finite number for each of its {len(texts)} "
            "texts."
        )
    rows = pl.DataFrame({"text": texts, "score": scores})
    shard.table("judgements", rows.with_columns(written=pl.lit(written), judge=pl.lit(judge.name)))
