"""Add a feature's direction where the feature is absent, and watch its target (thesis 4.2)."""

from functools import partial

from analysis.accessibility.options import WINDOW
from analysis.usage.groundwork import list_features, prepare
from analysis.usage.options import VECTORS, AdditionOptions
from ingest.corrections import LOG_PROBABILITIES
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

SWEEP = (0.25, 0.5, 0.75, 1, 1.5, 2, 3)

ADDITION = Kind(
    "addition",
    (LOG_PROBABILITIES,),
    latest_by=("site", "negatives", "targets"),  # unlike --norm flags can mean the same norm
    row_keys=("norm", "sweep"),
)


def addition(store: Folder, options: AdditionOptions) -> Run:
    ground = prepare(store, options)
    spec = ground.spec | {
        "norm": sorted({float(norm) for norm in options.norm}),
        "sweep": options.sweep,
        "vectors": [kind for kind in VECTORS if kind in options.vectors],
        "randoms": options.randoms,
    }

    def build(work: Work) -> None:
        from analysis.usage.adding import add_to_windows, median_norm

        median = work.facts["median_norm"] = median_norm(store, ground.probes)
        scales = SWEEP if options.sweep else (1,)
        norms = sorted(set(options.norm)) or [float(f"{median * s:.3g}") for s in scales]
        work.map("addition", partial(add_to_windows, ground, options, norms), ground.usable)
        list_features(work, "addition", ground.targets, spec)

    lengths = len(SWEEP) if options.sweep else max(1, len(options.norm))
    conditions = 1 + lengths * (len(options.vectors) + options.randoms)
    windows, layers = len(ground.usable) * options.windows, ground.subject.checkpoint.n_layers
    cost = ground.subject.cost(windows * (WINDOW + conditions), layers, windows * conditions)
    return ensure(store, ADDITION, spec, ground.inputs, build, cost=cost)
