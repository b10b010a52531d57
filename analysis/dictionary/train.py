"""Train SAEs, several at once, on one stream of activations."""

from functools import partial
from itertools import product

from analysis.dictionary.options import SPARSITY, TrainOptions
from analysis.dictionary.stored import SAE
from analysis.selection import find_subject
from ingest.capture import Subject
from ingest.checkpoint import Site
from ingest.splits import require_splits
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.work import Work, ensure

DEFAULT_DEPTH = 2
SHARD_POSITIONS = 131_072
"""Activations are shuffled within a shard."""


def train(store: Folder, options: TrainOptions, random_seed: int | None = None) -> Run:
    corpus, real = find_subject(store, options)
    subject = Subject(real.checkpoint, real.options, random_seed)
    default = min(DEFAULT_DEPTH, subject.checkpoint.n_layers)
    site = subject.checkpoint.site(default if options.where is None else options.where)
    require_splits(corpus, "train", "test")
    sparsities = sorted(set(map(float, options.sparsity or [SPARSITY[options.architecture]])))
    annealing = {"no": [False], "yes": [True], "both": [False, True]}[options.anneal]
    keys = ("architecture", "latents", "tokens", "batch", "rate")
    spec = subject.spec | {key: getattr(options, key) for key in keys}
    spec |= {"site": site.name, "each": [*product(sparsities, annealing, sorted({*options.seeds}))]}
    build = partial(_train, corpus, subject, site, options, spec["each"])
    width, defines = subject.checkpoint.d_model, subject.checkpoint.defines
    weights = 2 * len(spec["each"]) * width * (options.latents or 8 * width)
    # A block has 12 d² weights, and training takes three times the work of a forward pass.
    cost = subject.cost(options.tokens, site.depth + weights / (4 * width**2), size=30 * weights)
    return ensure(store, SAE, spec, {"corpus": corpus}, build, defines, cost=cost)


def _train(
    corpus: Run, subject: Subject, site: Site, options: TrainOptions, each: list, work: Work
) -> None:
    import torch

    from analysis.dictionary.keeping import keep
    from analysis.dictionary.stream import activations, training_parts
    from analysis.methods.sae_training import Recipe, Trainer
    from ingest.training import train_in_shards

    model = subject.load()
    width, steps = model.site_widths([site.name])[site.name], options.tokens // options.batch
    recipes = [Recipe(options.architecture, options.latents or 8 * width, *own) for own in each]
    if options.architecture == "topk" and recipes[-1].sparsity > recipes[-1].latents:
        raise UserError(f"k cannot exceed the {recipes[-1].latents} latents. Lower --sparsity.")
    trainers = [Trainer(recipe, width, steps, options.rate).to(model.device) for recipe in recipes]
    stride = max(1, SHARD_POSITIONS // options.batch)
    sizes = [min(stride, steps - first) * options.batch for first in range(0, steps, stride)]
    parts = training_parts(corpus, sizes)

    def one(index: int) -> None:
        x = torch.cat(list(activations(model, corpus, parts[index], site.name)))
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(index))
        for rows in order[: sizes[index]].split(options.batch):
            for trainer in trainers:
                trainer.update(x[rows])
        if not all(trainer.sae.W_enc.isfinite().all() for trainer in trainers):
            raise UserError("Training gave weights that are not finite. Lower --rate.")

    optimisers = [trainer.optimiser for trainer in trainers]
    train_in_shards(work, torch.nn.ModuleList(trainers), optimisers, one, range(len(sizes)))
    shared = {"source": None, "made_for": None, "tokens": steps * options.batch}
    notes = [
        shared | {"sparsity": r.sparsity, "annealed": r.anneal, "seed": r.seed} for r in recipes
    ]
    keep(work, corpus, subject, site, [trainer.result() for trainer in trainers], notes)
