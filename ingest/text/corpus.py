"""Find a stored corpus and the model that goes with it, and read its sequences."""

from dataclasses import replace

import numpy as np
import polars as pl

from ingest.model.checkpoint import Checkpoint, canonical, locate
from ingest.model.config import ModelConfig
from ingest.model.hub import DEFAULT_MODEL, no_longer_in_memory
from ingest.model.in_memory import LENT, was_in_memory
from ingest.model.options import ModelOptions
from ingest.text.alphabets import ALPHABETS
from ingest.text.vocabulary import Vocabulary
from store.errors import UserError, unknown
from store.folder import Folder
from store.options import inherited
from store.progress import say_once
from store.run import Run


def find_corpus(store: Folder, name: str | None, task: bool = False) -> Run:
    """The one named, or the only one; or else the only one that is, or is not, a `task`."""
    corpora = {str(run.corpus): run for run in store.current("ingest")}
    if not corpora:
        raise UserError(
            f"The store at {store.path} has no corpus. "
            "Type `residb ingest SOURCE` to add one, or `residb demo` to try everything."
        )
    if name is None:  # one that was tokenized again for another model is never the default
        corpora = {
            key: run for key, run in corpora.items() if "original" not in run.spec
        } or corpora
    if name is None and len(corpora) > 1:
        fitting = [key for key, run in corpora.items() if bool(run.spec.get("answer")) == task]
        if len(fitting) == 1:
            say_once(f"This reads the corpus {fitting[0]!r}. --corpus names another.")
            return corpora[fitting[0]]
        raise UserError(f"The store has several corpora. Choose --corpus {' or '.join(corpora)}.")
    if name is not None and name not in corpora:
        raise unknown("corpus", name, corpora)
    return corpora[name or next(iter(corpora))]


def find_games(store: Folder, name: str | None) -> Run:
    corpus = find_corpus(store, name)
    if not corpus.spec.get("game"):
        raise UserError(f"Corpus {corpus.corpus!r} holds no games. Ingest some with --game.")
    return corpus


def find_model(store: Folder, corpus: Run, name: str | None) -> Checkpoint:
    """The model named, or the only one that this corpus has met, if it fits the corpus."""
    game = corpus.spec.get("game")
    if name is None:
        used = {run.model for run in store.current() if run.corpus == corpus.corpus and run.model}
        used = {name for name in used if not was_in_memory(name)}
        if game and not used:
            raise UserError(f"Name a model of {game} with --model. `residb train` makes one.")
        name = _only(used if game else used | {corpus.spec["model"]})
    name = canonical(name)
    if was_in_memory(name):
        return _remembered(store, corpus, name)
    if not game and Vocabulary(name).fingerprint != corpus.spec["tokenizer"]:
        raise UserError(
            f"{name} has another tokenizer than {corpus.spec['model']}, for which corpus "
            f"{corpus.corpus!r} was tokenized. Ingest it again with --model and a new --corpus."
        )
    checkpoint = locate(name)
    if name in LENT and not game and checkpoint.vocabulary < Vocabulary(name).size:
        raise UserError(
            f"{name} has fewer tokens than corpus {corpus.corpus!r}. Ingest it for that model."
        )
    if game and checkpoint.vocabulary != len(ALPHABETS[game]):
        raise UserError(
            f"{name} has {checkpoint.vocabulary} tokens, and a model of {game} has "
            f"{len(ALPHABETS[game])}. Name another, or make one with `residb train`."
        )
    if corpus.facts["longest"] > checkpoint.context:
        raise UserError(
            f"{name} reads at most {checkpoint.context} tokens, and corpus {corpus.corpus!r} has "
            f"sequences of {corpus.facts['longest']}. Ingest it with a lower --length."
        )
    return checkpoint


def _remembered(store: Folder, corpus: Run, name: str) -> Checkpoint:
    """Describe a model that was in memory, so that its results can be read. It cannot be loaded."""
    specs = [run.spec.get("model") for run in store.current() if run.corpus == corpus.corpus]
    spec = next((spec for spec in specs if isinstance(spec, dict) and spec["name"] == name), None)
    if spec is None or corpus.spec.get("game"):
        raise no_longer_in_memory(name)
    return replace(locate(corpus.spec["model"]), **spec)


def default_model(store: Folder) -> str:
    texts = [run for run in store.current("ingest") if not run.spec.get("game")]
    texts = [run for run in texts if "original" not in run.spec]
    return _only({run.spec["model"] for run in texts} or {canonical(DEFAULT_MODEL)})


def _only(models: set[str]) -> str:
    if len(models) > 1:
        raise UserError(
            f"The store has several models. Choose --model {' or '.join(sorted(models))}."
        )
    return next(iter(models))


def read_sequences(corpus: Run, sequences: pl.Series) -> dict[int, np.ndarray]:
    """The tokens of these sequences."""
    wanted = pl.col("sequence").is_between(sequences.min(), sequences.max())  # type: ignore[arg-type]
    frame = corpus.scan("sequences").filter(wanted & pl.col("sequence").is_in(sequences.implode()))
    found = frame.select("sequence", "tokens").collect()
    return {s: t.to_numpy() for s, t in zip(found["sequence"], found["tokens"], strict=True)}


def find_corpus_and_model(store: Folder, options: ModelOptions) -> tuple[Run, ModelConfig]:
    corpus = find_corpus(store, options.corpus, options.needs_task)
    return corpus, _configured(find_model(store, corpus, options.model), options)


def find_model_for_text(
    store: Folder, options: ModelOptions
) -> tuple[Run | None, ModelConfig, Vocabulary]:
    """For text that the user types, which needs no corpus. One comes along if it fits the model."""
    corpora = store.current("ingest")
    if options.model and not options.corpus:
        texts = [run for run in corpora if not run.spec.get("game")]
        if texts or not corpora:
            fingerprint = Vocabulary(canonical(options.model)).fingerprint
            corpora = [run for run in texts if run.spec["tokenizer"] == fingerprint]
    if options.corpus or len(corpora) == 1:
        corpus = find_corpus(store, options.corpus or corpora[0].corpus)
        checkpoint = find_model(store, corpus, options.model)
        return corpus, _configured(checkpoint, options), Vocabulary(corpus.spec["model"])
    checkpoint = locate(options.model or default_model(store))
    return None, _configured(checkpoint, options), Vocabulary(checkpoint.name)


def _configured(checkpoint: Checkpoint, options: ModelOptions) -> ModelConfig:
    bos = checkpoint.added_bos is not None if options.bos is None else options.bos
    if bos and options.bos is None:
        say_once(
            f"A BOS token comes first, as the tokenizer of {checkpoint.name} has it. "
            "--no-bos leaves it out."
        )
    settled = replace(ModelOptions(**inherited(options, ModelOptions)), bos=bos)
    model_config = ModelConfig(checkpoint, settled)
    model_config.check()
    return model_config
