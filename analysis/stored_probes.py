"""Find probes that are already in the store."""

from analysis.geometry.options import ProbeChoice, TargetOptions
from ingest.corpus import find_corpus, find_model
from ingest.vocabulary import Vocabulary
from store.errors import UserError
from store.folder import Folder
from store.run import Run


def find_probes(store: Folder, choice: ProbeChoice) -> list[Run]:
    """The runs of real probes that fit the choice, oldest first."""
    corpus = find_corpus(store, choice.corpus)
    checkpoint = find_model(store, corpus, choice.model)
    where = choice.site or choice.depth
    wanted = {
        "site": None if where is None else checkpoint.site(where).name,
        "negatives": choice.negatives,
        "context": choice.context,
        "control": "none",
    }
    runs = [
        run
        for run in store.current("probe")
        if (run.corpus, run.model) == (corpus.corpus, checkpoint.name)
        and all(value in (None, run.spec[key]) for key, value in wanted.items())
    ]
    if choice.run:
        runs = [run for run in runs if run.id == store.get(choice.run).id]
    if not runs:
        raise UserError(f"The store has no such probes of {checkpoint.name}. Run `residb probe`.")
    return runs


def find_probe(store: Folder, choice: ProbeChoice, feature: str, widest: bool = False) -> Run:
    """The latest run that fits the choice and has a probe for the feature, or the widest such."""
    runs = find_probes(store, choice)
    for run in reversed(by_width(runs) if widest else runs):
        if feature in run.read("fits")["feature"]:
            return run
    raise UserError(
        f"The store has no such probe for {feature}. Run `residb probe --feature {feature}`."
    )


def by_width(runs: list[Run]) -> list[Run]:
    """In the order of how many probes they hold, and of time among equals."""
    return sorted(runs, key=lambda run: run.read("spectra")["features"].item())


def named_bigram(corpus: Run, options: TargetOptions) -> tuple[int, int]:
    """The bigram that two texts or `--ids` name."""
    vocabulary, texts = Vocabulary(corpus.spec["model"]), options.texts
    if options.ids and not options.texts and not options.feature:
        return vocabulary.check(options.ids[0]), vocabulary.check(options.ids[1])
    if len(texts) != 2 or options.ids or options.feature:
        raise UserError('Name one bigram, as two texts such as " to" " a" or as --ids 281 247.')
    return vocabulary.token(texts[0]), vocabulary.token(texts[1])


def named_feature(corpus: Run, options: TargetOptions) -> str:
    if options.feature and not options.texts and not options.ids:
        return options.feature
    return "bigram:{},{}".format(*named_bigram(corpus, options))


def describe(run: Run) -> str:
    return "{site}, {negatives} negatives, {context} context".format(**run.spec)
