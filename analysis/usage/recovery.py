"""Erase a feature at one depth. Can it be read out again further on (thesis 4.3)?"""

from functools import partial

from analysis.accessibility.options import WINDOW
from analysis.selection import find_subject
from analysis.usage.erasure import fit_erasers
from analysis.usage.groundwork import list_features
from analysis.usage.options import RecoveryOptions
from store.errors import UserError
from store.folder import Folder
from store.kinds import Kind
from store.run import Run
from store.work import Work, ensure

GROUP = 25
"""Features that share one pass over the natural sample."""

RECOVERY = Kind("recovery", latest_by=("site",))


def recovery(store: Folder, options: RecoveryOptions) -> Run:
    layers = find_subject(store, options)[1].checkpoint.n_layers
    if options.depth >= layers:
        raise UserError(f"No block follows depth {options.depth}. Choose from 0 to {layers - 1}.")
    erasures = fit_erasers(store.for_support(), options, [options.depth])
    ((site, erasers),) = erasures.runs.items()
    natural = erasures.natural_sample(store, options.tokens, options.seed)
    last = min(layers, site.depth + (options.later or layers))

    def build(work: Work) -> None:
        from analysis.usage.recovering import recover

        usable = erasures.usable
        groups = [usable[start : start + GROUP] for start in range(0, len(usable), GROUP)]
        work.map("recovery", partial(recover, erasures, natural, last, options), groups)
        list_features(work, "recovery", erasures.features, {"site": site.name, "depth": site.depth})

    spec, inputs = {"site": site.name, "last": last}, {"erasers": erasers, "natural": natural}
    start, stop = natural.facts["natural"]["test"]
    windows = (WINDOW if options.context == "window" else 300) * (options.retrain_rows + 500)
    tokens = len(erasures.usable) * (stop - start + windows)
    cost = erasures.subject.cost(tokens, site.depth / 2 + 2 * (last - site.depth))
    return ensure(store, RECOVERY, spec, inputs, build, cost=cost)
