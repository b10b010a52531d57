"""Train SAEs, several at once, on one stream of activations."""

from dataclasses import replace
from functools import partial
from itertools import product

from analysis.dictionary.options import SPARSITY, TrainOptions
from analysis.dictionary.stored import SAE
from analysis.experiment.declaration import Experiment
from ingest.model.config import ModelConfig
from ingest.model.sites import Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.work import Work, ensure

DEFAULT_DEPTH = 2
SHARD_POSITIONS = 131_072
"""Activations are shuffled within a shard."""


def train(store: Folder, options: TrainOptions, random_seed: int | None = None) -> Run:
    corpus, real = find_corpus_and_model(store, options)
    model_config = ModelConfig(real.checkpoint, real.options, random_seed)
    default = min(DEFAULT_DEPTH, model_config.checkpoint.n_layers)
    site = model_config.checkpoint.site(default if options.where is None else options.where)
    require_splits(corpus, "train", "test")
    sparsities = sorted(set(map(float, options.sparsity or [SPARSITY[options.architecture]])))
    annealing = {"no": [False], "yes": [True], "both": [False, True]}[options.anneal]
    each = [*product(sparsities, annealing, sorted({*options.seeds}))]
    spec = SAE.spec(options, **model_config.spec, site=site.name, each=each)
    build = partial(_train, corpus, model_config, site, options, spec["each"])
    width, defines = model_config.checkpoint.d_model, model_config.checkpoint.defines
    weights = 2 * len(spec["each"]) * width * (options.latents or 8 * width)
    training = 6 * weights * options.tokens  # three times the work of a forward pass
    cost = model_config.cost(
        options.tokens, site.depth, size=30 * weights, flops=training, shared=False
    )
    return ensure(store, SAE, spec, {"corpus": corpus}, build, defines, cost=cost)


def _train(
    corpus: Run,
    model_config: ModelConfig,
    site: Site,
    options: TrainOptions,
    each: list,
    work: Work,
) -> None:
    import torch

    from analysis.dictionary.saving import save_saes
    from analysis.dictionary.stream import activations, outlier_norm, training_parts
    from analysis.methods.sae_training import Recipe, Trainer
    from ingest.model.training import train_in_shards

    model = model_config.load()
    width, steps = model.site_widths([site.name])[site.name], options.tokens // options.batch
    recipes = [Recipe(options.architecture, options.latents or 8 * width, *part) for part in each]
    if options.architecture == "topk" and recipes[-1].sparsity > recipes[-1].latents:
        raise UserError(f"k cannot exceed the {recipes[-1].latents} latents. Lower --sparsity.")
    trainers = [Trainer(recipe, width, steps, options.rate, model.device) for recipe in recipes]
    stride = max(1, SHARD_POSITIONS // options.batch)
    sizes = [min(stride, steps - first) * options.batch for first in range(0, steps, stride)]
    parts = training_parts(corpus, sizes)
    most_norm = work.once("norm", lambda _: outlier_norm(model, corpus, site.name, "train"))

    def one(index: int) -> None:
        x = torch.cat(list(activations(model, corpus, parts[index], site.name)))
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(index))
        order = order[(x.norm(dim=1) <= most_norm).cpu()[order]]
        # The first few rows are taken twice, to make up for the outliers.
        for rows in model.put(order[torch.arange(sizes[index]) % len(order)]).split(options.batch):
            batch = x[rows]
            for trainer in trainers:
                trainer.update(batch)
        if not all(trainer.sae.W_enc.isfinite().all() for trainer in trainers):
            raise UserError("Training gave weights that are not finite. Lower --rate.")

    optimisers = [trainer.optimiser for trainer in trainers]
    train_in_shards(work, torch.nn.ModuleList(trainers), optimisers, one, range(len(sizes)))
    shared = {"source": None, "made_for": None, "tokens": steps * options.batch}
    notes = [
        shared | {"sparsity": r.sparsity, "annealed": r.anneal, "seed": r.seed} for r in recipes
    ]
    saes = [trainer.result() for trainer in trainers]
    for sae in saes:
        sae.shape = replace(sae.shape, most_norm=most_norm)
    save_saes(work, corpus, model_config, site, saes, notes)


TRAIN_EXPERIMENT = Experiment(
    "sae train",
    """Train SAEs on one stream of activations, at depth 2 unless told otherwise.

    Example: `residb sae train --architecture standard --sparsity 0.05,0.1 --anneal both`""",
    TrainOptions,
    train,
)
