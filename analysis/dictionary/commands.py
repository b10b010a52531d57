"""The commands under `residb sae`."""

from analysis.commands import Command
from analysis.dictionary import options

HELP = """Train, import and export sparse autoencoders, and judge them against known features.

Example: `residb sae score --top 600 --depth 2`
"""

COMMANDS = (
    Command(
        "train",
        "analysis.dictionary.train:train",
        options.TrainOptions,
        """Train SAEs on one stream of activations, at depth 2 unless told otherwise.

        Example: `residb sae train --architecture standard --sparsity 0.05,0.1 --anneal both`
        """,
    ),
    Command(
        "import",
        "analysis.dictionary.exchange:import_sae",
        options.ImportOptions,
        """Bring in a SAELens or sparsify SAE, and measure it on the corpus.

        Example: `residb sae import EleutherAI/sae-pythia-70m-deduped-32k/layers.1`
        """,
    ),
    Command(
        "export",
        "analysis.dictionary.exchange:export_sae",
        options.ExportOptions,
        """Write an SAE as a SAELens folder.

        Example: `residb sae export topk-3fa2c1-0 my-sae`
        """,
        "query",
    ),
    Command(
        "score",
        "analysis.dictionary.score:score",
        options.ScoreOptions,
        """Measure how well SAEs and their baselines cover and reconstruct a set of features.

        Without a choice of features, it takes a game's board, or the top 600 bigrams.
        Example: `residb sae score --top 600 --depth 2`
        """,
    ),
)
