"""Train SAEs or transcoders, several at once, on one stream of activations."""

from dataclasses import replace
from functools import partial
from itertools import chain, product

from analysis.dictionary.options import SPARSITY, TrainOptions
from analysis.dictionary.stored import SAE, Sites, sites_spec
from analysis.experiment.declaration import Experiment
from ingest.model.checkpoint import Checkpoint
from ingest.model.config import ModelConfig
from ingest.model.sites import Part, Site
from ingest.text.corpus import find_corpus_and_model
from ingest.text.splits import require_splits
from store.errors import UserError
from store.folder import Folder
from store.run import Run
from store.work import Work, ensure

DEFAULT_DEPTH = 2
SHARD_POSITIONS = 131_072
"""Activations are shuffled within a shard. With over two sites, a shard has fewer positions."""


def train(store: Folder, options: TrainOptions, random_seed: int | None = None) -> Run:
    corpus, real = find_corpus_and_model(store, options)
    model_config = ModelConfig(real.checkpoint, real.options, random_seed)
    places = _places(model_config.checkpoint, options)
    require_splits(corpus, "train", "test")
    sparsities = sorted(set(map(float, options.sparsity or [SPARSITY[options.architecture]])))
    annealing = {"no": [False], "yes": [True], "both": [False, True]}[options.anneal]
    each = [*product(sparsities, annealing, sorted({*options.seeds}))]
    spec = SAE.spec(options, **model_config.spec, **sites_spec(places), each=each)
    build = partial(_train, corpus, model_config, places, options, spec["each"])
    width, defines = model_config.checkpoint.d_model, model_config.checkpoint.defines
    weights = 2 * len(places) * len(each) * width * (options.latents or 8 * width)
    # An SAE's step is three times the work of its forward pass. A transcoder's is mostly sparse.
    training = (2 if options.transcode else 6) * weights * options.tokens
    blocks = places[-1].writes.blocks_needed
    cost = model_config.cost(
        options.tokens, blocks, size=30 * weights, flops=training, shared=False
    )
    return ensure(store, SAE, spec, {"corpus": corpus}, build, defines, cost=cost)


def _places(checkpoint: Checkpoint, options: TrainOptions) -> list[Sites]:
    """List the sites that get dictionaries, in the order of the pass."""
    depths = sorted(set(options.depths))
    if options.transcode:
        parts = Part.NORMED_MLP_INPUT, Part.MLP
        return [
            Sites(*(checkpoint.site(Site(block, part).name) for part in parts))
            for block in depths or range(checkpoint.n_layers)
        ]
    wheres: list = depths or [options.site or min(DEFAULT_DEPTH, checkpoint.n_layers)]
    return [Sites(site, site) for site in map(checkpoint.site, wheres)]


def _train(
    corpus: Run,
    model_config: ModelConfig,
    places: list[Sites],
    options: TrainOptions,
    each: list,
    work: Work,
) -> None:
    import torch

    from analysis.dictionary.saving import save_saes
    from analysis.dictionary.stream import activations, outlier_norms, training_parts
    from analysis.methods.sae_training import Recipe, Trainer
    from analysis.methods.transcoder_training import TranscoderTrainer
    from ingest.model.training import train_in_shards

    model, sites = model_config.load(), [*dict.fromkeys(chain(*places))]
    width = model.site_widths([site.name for site in sites])[sites[0].name]
    steps = options.tokens // options.batch
    recipes = [Recipe(options.architecture, options.latents or 8 * width, *part) for part in each]
    if options.architecture == "topk" and recipes[-1].sparsity > recipes[-1].latents:
        raise UserError(f"k cannot exceed the {recipes[-1].latents} latents. Lower --sparsity.")
    kind = TranscoderTrainer if options.transcode else Trainer
    trainers = {
        place: [kind(recipe, width, steps, options.rate, model.device) for recipe in recipes]
        for place in places
    }
    stride = max(1, SHARD_POSITIONS // options.batch * 2 // max(2, len(sites)))
    sizes = [min(stride, steps - first) * options.batch for first in range(0, steps, stride)]
    parts, written = training_parts(corpus, sizes), [place.writes for place in places]
    measured = work.once("norms", lambda _: outlier_norms(model, corpus, written, "train"))
    most_norms = dict(zip(places, measured, strict=True))
    every = torch.nn.ModuleList(chain(*trainers.values()))

    def one(index: int) -> None:
        batches = [*activations(model, corpus, parts[index], sites)]
        for place in places:
            streams = [torch.cat([x.pop(site) for x in batches]) for site in dict.fromkeys(place)]
            order = torch.randperm(len(streams[0]), generator=torch.Generator().manual_seed(index))
            order = order[(streams[-1].norm(dim=1) <= most_norms[place]).cpu()[order]]
            # The first few rows are taken twice, to make up for the outliers.
            order = model.put(order[torch.arange(sizes[index]) % len(order)])
            for rows in order.split(options.batch):
                batch = [x[rows] for x in streams]
                for trainer in trainers[place]:
                    trainer.update(*batch)
        if not torch.stack([weight.isfinite().all() for weight in every.parameters()]).all():
            raise UserError("Training gave weights that are not finite. Lower --rate.")

    optimisers = [trainer.optimiser for place in places for trainer in trainers[place]]
    train_in_shards(work, every, optimisers, one, range(len(sizes)))
    shared = {"source": None, "made_for": None, "tokens": steps * options.batch}
    notes = [
        shared | {"sparsity": r.sparsity, "annealed": r.anneal, "seed": r.seed} for r in recipes
    ]
    saes = [trainer.result() for place in places for trainer in trainers[place]]
    owners = [place for place in places for _ in recipes]
    for sae, place in zip(saes, owners, strict=True):
        if not options.transcode:  # a transcoder cannot tell an outlier from its input
            sae.shape = replace(sae.shape, most_norm=most_norms[place])
    save_saes(work, corpus, model_config, saes, owners, notes * len(places))


TRAIN_EXPERIMENT = Experiment(
    "sae train",
    """Train SAEs or transcoders on one stream of activations.

    Example: `residb sae train --architecture standard --sparsity 0.05,0.1 --anneal both`

    Example: `residb sae train --transcode --depths 0-2`""",
    TrainOptions,
    train,
)
