"""The reference page of the views and their charts, from the comments of the SQL files."""

import tempfile
from collections.abc import Iterator

import residb
from analysis.charts.drawing import figures
from store import catalog

SECTIONS = {
    "Texts and tasks": (("text", "features"), "`ingest`, `count` and `define`"),
    "Labels": (("labels",), "`probe-labels`"),
    "Behaviours": (("behaviour",), "`behaviour`"),
    "Patching and circuits": (("circuits",), "`patch` and `circuit`"),
    "Subspaces": (("interchange",), "`interchange`"),
    "Generation and steering": (("generation",), "`generate` and `steering`"),
    "Signals": (("signals",), "`trace`, `top`, `heads` and `explain`"),
    "Runs, models and vectors": (("store",), "every command"),
    "SAEs and games": (("dictionary", "games"), "`sae`, `train` and `legal`"),
    "Probes of features": (("accessibility",), "`probe`"),
    "Geometry": (("geometry",), "`advantage`, `geometry` and `simulate`"),
    "Pair codes": (("pairs",), "`pairs` and `usage pairs`"),
    "Usage": (("usage",), "the sub-commands of `usage`"),
}
"""For each heading, its folders of `sql/views` and the commands that fill their views."""
BUILDING_BLOCKS = (
    "ablation_draws",
    "behaviour_measurements",
    "latent_scores",
    "named_directions",
    "pair_references",
    "pair_removals",
    "signal_meanings",
    "traced_signals",
)
"""The views that only feed others, beside those whose names end in _runs or _attempts."""
CHART_POINTS = (
    *("addition_sweep", "binding", "cosine_histogram", "dimensionality_stability"),
    *("erasure_curve", "random_cosines", "random_maxima", "rank_frequency"),
    *("rank_performance", "score_by_frequency", "signal_histogram"),
)
"""The views that only hold the points of a chart."""
IN_BRIEF = (
    *("advantage_agreement", "close_directions", "cosine_tail", "coverage_correlations"),
    *("dimensionality_correlations", "dimensionality_reliability", "lens_quality"),
    *("loss_correlations", "pair_correlations", "power_law", "probe_fits", "probing_sets"),
    *("training_losses", "usage_features"),
)
"""The side results of the thesis's and the paper's methods, which get only their summaries."""
EVERYWHERE = ("run", "corpus", "model")


def views_page() -> Iterator[str]:
    yield "# Views and charts\n"
    yield (
        "Each view is given with its key, which is the columns that tell its rows apart, and with "
        "the charts that draw it. A column is explained once in a section, or else among the "
        "[shared columns](#shared-columns). The columns `run`, `corpus` and `model` are not "
        "listed. Where a view has the last two, they are part of its key. `residb describe VIEW` "
        "explains every column of any view, and `residb chart --list` gives each chart's question "
        "and the command that it needs."
    )
    views = catalog.views().values()
    plumbing = [
        v for v in views if v.name.endswith(("_runs", "_attempts")) or v.name in BUILDING_BLOCKS
    ]
    with tempfile.TemporaryDirectory() as empty:
        store = residb.open(empty)
        for title, (areas, commands) in SECTIONS.items():
            yield f"\n## {title}\n\nThese views are filled by {commands}."
            explained = set(catalog.shared_columns().items())
            for view in views:
                if view.area in areas and view not in plumbing and view.name not in CHART_POINTS:
                    yield from _view(view, store.describe(view.name)["column"].to_list(), explained)
    yield "\n## Shared columns\n"
    yield from _explanations(catalog.shared_columns())
    yield "\n## Views that only hold a chart's points\n"
    yield from (f"- `{name}`: {_charts(name)}" for name in CHART_POINTS)
    yield "\n## Views that the others are built from\n"
    yield ", ".join(f"`{view.name}`" for view in plumbing)


def _view(view: catalog.View, columns: list[str], explained: set[tuple[str, str]]) -> Iterator[str]:
    """Describe a view, and add its columns' meanings to those that need no repeating."""
    if view.name in IN_BRIEF:
        yield f"\n### {view.name}\n\n{view.summary}"
        return
    meanings = catalog.meanings(view.name)
    new = {name: meanings[name] for name in view.columns if (name, meanings[name]) not in explained}
    explained.update(new.items())
    key = [name for name in view.key if name not in EVERYWHERE]
    others = [name for name in columns if name not in (*view.key, *new, *EVERYWHERE)]
    sentences = [view.summary]
    if key:
        sentences.append(f"Key: `{', '.join(key)}`.")
    if others:
        sentences.append(f"Also `{', '.join(others)}`.")
    if charts := _charts(view.name):
        sentences.append(f"Charts: {charts}.")
    yield f"\n### {view.name}\n\n{' '.join(sentences)}\n"
    yield from _explanations(new)


def _charts(view: str) -> str:
    return ", ".join(f"`{figure.name}`" for figure in figures() if figure.view == view)


def _explanations(meanings: dict[str, str]) -> Iterator[str]:
    for meaning in dict.fromkeys(meanings.values()):
        names = [f"`{name}`" for name, text in meanings.items() if text == meaning]
        yield f"- {', '.join(names)}: {meaning}"
