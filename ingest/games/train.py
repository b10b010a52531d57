"""Train a small GPT on games, and save it as a Hugging Face folder."""

import shutil
from pathlib import Path

from ingest.games.legal import legal
from ingest.games.options import LegalOptions, TrainOptions
from ingest.text.corpus import find_games
from ingest.text.splits import require_splits
from store.cost import Cost, Timing
from store.errors import UserError
from store.execution import DryRunError
from store.files import atomic_write, file_digest
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

FILES = ("config.json", "model.safetensors")

TRAIN = Kind(
    "train",
    options=TrainOptions,
    unsaved=("folder", "device"),
    saved_if_set=("mlp_width", "games", "targets", "turn_heads", "optimizer", "rate", "dtype"),
)


def train(store: Folder, options: TrainOptions) -> Run:
    """Returns the run that checks the new model's moves."""
    corpus, target = find_games(store, options.corpus), Path(options.folder).expanduser()
    require_splits(corpus, "train", "test")
    for_othello = options.games or options.targets == "legal" or options.turn_heads
    if for_othello and corpus.spec["game"] != "othello":
        raise UserError(
            "--games, --targets legal and --turn-heads are for Othello. Leave them out."
        )

    def build(work: Work) -> None:
        from ingest.games.gpt import fit_gpt

        _refuse_overwrite(target, {})
        fit_gpt(work, corpus, options)

    spec = TRAIN.spec(options)
    tokens = round(0.8 * corpus.facts["tokens"]) * options.epochs
    tokens = options.games * corpus.facts["longest"] if options.games else tokens
    weights = 12 * options.layers * options.width**2

    def timing() -> Timing:
        from ingest.model.speed import timing_on

        return timing_on(options.device, 10 * weights * tokens, options.dtype == "bfloat16", False)

    cost = Cost(tokens, 20 * weights, timing=timing)
    run = ensure(store, TRAIN, spec, {"corpus": corpus}, build, cost=cost)
    _refuse_overwrite(target, {name: run.files[name][1] for name in FILES})
    if store.is_dry_run:
        raise DryRunError({"next_run": "no heavy step is missing"})
    for name in FILES:
        with atomic_write(target / name) as temporary:
            shutil.copyfile(run.folder / name, temporary)
    checks = LegalOptions(corpus=corpus.corpus, model=str(target), device=options.device)
    return legal(store, checks)


def _refuse_overwrite(target: Path, digests: dict[str, str]) -> None:
    """Refuse a folder that holds another model."""
    taken = [name for name in FILES if (target / name).exists()]
    if target.is_file() or any(file_digest(target / name) != digests.get(name) for name in taken):
        raise UserError(f"{target} already holds something else. Name a new folder.")
