"""Every command but those under `residb usage` and `residb sae`, in the order of the help."""

from analysis.accessibility.options import ProbeOptions
from analysis.charts.options import ChartOptions, ReportOptions
from analysis.commands import Command
from analysis.geometry import options as geometry
from ingest import options as corpus
from ingest.games import options as games
from residb import options as own
from store.options import DescribeOptions, NoOptions, RemoveOptions

CORPUS = (
    Command(
        "demo",
        "residb.demo:demo",
        own.DemoOptions,
        """Run the whole pipeline, small, and write a report.

        Example: `residb demo pile/00.jsonl.zst`""",
        "file",
    ),
    Command(
        "ingest",
        "ingest.corpus:ingest",
        corpus.IngestOptions,
        """Tokenize documents or games into a corpus.

        Example: `residb ingest pile/ --cut head`""",
    ),
    Command(
        "count",
        "ingest.counts:count_corpus",
        corpus.CorpusOptions,
        """Count unigrams, bigrams and trigrams, and fit a power law to each.

        Example: `residb count`""",
    ),
    Command(
        "define",
        "ingest.definitions:define",
        corpus.DefineOptions,
        """Define a feature by the positions where it is present.

        Example: `residb define open --sql "FROM positions WHERE previous_text = ' ('"`""",
    ),
    Command(
        "games",
        "ingest.games.transcripts:write_random_games",
        games.RandomGamesOptions,
        """Write random legal games of Othello, one a line.

        Example: `residb games --count 10000 --out games.txt`""",
        "file",
    ),
    Command(
        "train",
        "ingest.games.train:train",
        games.TrainOptions,
        """Train a small GPT on a corpus of games, and check its moves.

        Example: `residb train othello-gpt --layers 3 --width 128`""",
    ),
    Command(
        "legal",
        "ingest.games.legal:legal",
        games.LegalOptions,
        """Measure how often a game model's likeliest move is legal.

        Example: `residb legal --model othello-gpt`""",
    ),
)

STUDY = (
    Command(
        "advantage",
        "analysis.geometry.advantage:advantage",
        geometry.AdvantageOptions,
        """Measure what each bigram tells of the next token, and find its consequents.

        Without a choice of bigrams, it takes the top 1,980.
        Example: `residb advantage --top 1980`""",
    ),
    Command(
        "probe",
        "analysis.accessibility.probe:probe",
        ProbeOptions,
        """Capture activations, then fit and score a linear probe for each feature.

        Without a choice of features, it takes the top 100 bigrams, or a game's board.
        Example: `residb probe --top 600 --depths 1,2 --negatives mined --controls all`""",
    ),
    Command(
        "superposition",
        "residb.answers:superposition",
        own.SuperpositionOptions,
        """Show how many features are read out, against the dimension d and the controls.

        Example: `residb superposition --threshold 0.95 --min-positives 20`""",
        "query",
    ),
    Command(
        "geometry",
        "analysis.geometry.layout:geometry",
        geometry.GeometryOptions,
        """Compute cosines and dimensionalities for the widest set of probes at each site.

        Example: `residb geometry --depth 1 --negatives matched`""",
    ),
    Command(
        "simulate",
        "analysis.geometry.simulations:simulate",
        geometry.SimulateOptions,
        """Simulate how random directions concentrate, pack and bind.

        Example: `residb simulate`""",
    ),
    Command(
        "similar",
        "analysis.geometry.similar:similar",
        geometry.SimilarOptions,
        """Find the bigrams, probes or SAE latents nearest to a feature, by cosine.

        Example: `residb similar " to" " a"`""",
        "query",
    ),
    Command(
        "examples",
        "analysis.accessibility.examples:examples",
        geometry.ExamplesOptions,
        """Show a probe's hits and errors, or the nearest activations, in their text.

        Example: `residb examples " to" " a" --depth 1`""",
        "query",
    ),
)

RESULTS = (
    Command(
        "sql",
        "residb.answers:sql",
        own.SqlOptions,
        """Answer a query over the store's views.

        Example: `residb sql "SELECT a_text, b_text, count FROM bigrams ORDER BY rank LIMIT 5"`""",
        "query",
    ),
    Command(
        "views",
        "store.reference:list_views",
        NoOptions,
        """List the views.

        Example: `residb views`""",
        "query",
    ),
    Command(
        "describe",
        "store.reference:describe_view",
        DescribeOptions,
        """Explain a view's columns.

        Example: `residb describe probe_scores`""",
        "query",
    ),
    Command(
        "chart",
        "analysis.charts.drawing:chart",
        ChartOptions,
        """Draw a view, or a query of your own.

        Example: `residb chart rank_performance --out figure.pdf`""",
        "file",
    ),
    Command(
        "report",
        "analysis.charts.report:write_report",
        ReportOptions,
        """Write one HTML page with every result and a bigram explorer. It works offline.

        Example: `residb report --out report.html`""",
        "file",
    ),
    Command(
        "export",
        "residb.ways_out:export",
        own.ExportOptions,
        """Save the directions or activations that a query selects, as one matrix.

        Example: `residb export "FROM directions WHERE depth = 1" --out probes.safetensors`""",
        "file",
    ),
)

UPKEEP = (
    Command(
        "info",
        "residb.answers:info",
        NoOptions,
        """Show what the store holds, and what to run next.

        Example: `residb info`""",
        "query",
    ),
    Command(
        "runs",
        "residb.answers:runs",
        NoOptions,
        """List the runs, with their inputs and sizes.

        Example: `residb runs`""",
        "query",
    ),
    Command(
        "rm",
        "store.upkeep:remove",
        RemoveOptions,
        """Remove runs. It asks before removing others that stand on them.

        Example: `residb rm 547eac66bd0fae46`""",
        "query",
    ),
    Command(
        "gc",
        "store.upkeep:collect_garbage",
        NoOptions,
        """Clear what killed runs left. They then start afresh instead of resuming.

        Example: `residb gc`""",
        "query",
    ),
    Command(
        "verify",
        "store.upkeep:verify",
        NoOptions,
        """List missing, truncated and altered files. The exit status is 1 if there are any.

        To mend a run, remove it with `residb rm` and repeat its command.
        Example: `residb verify`""",
        "check",
    ),
)

COMMANDS = (*CORPUS, *STUDY, *RESULTS, *UPKEEP)
