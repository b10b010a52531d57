"""Find what a label's name means in a command that has no --sql of its own to define it."""

from dataclasses import replace

from analysis.samples.labelled.dataset import Dataset, read_dataset
from analysis.samples.labelled.options import LabelOptions
from ingest.features.labels import has_label
from ingest.text.corpus import find_corpus
from store.errors import UserError
from store.folder import Folder
from store.run import Run


def find_label(
    store: Folder, corpus: Run, label: str, probes: str | None
) -> tuple[Run, LabelOptions]:
    """Find the corpus that has a label, and the options that read it.

    The label is a column of this corpus, or else the query or column that a probe of that name was
    fitted on. Only its definition comes from the probe, and none of the probe's settings. If there
    are several definitions, `probes` must name the run of one.
    """
    runs = [store.get(probes)] if probes else store.current("labels")
    runs = [run for run in runs if run.kind == "labels" and run.spec["label"] == label]
    is_column = not (probes and runs) and has_label(store, corpus, label)
    of_corpus = [run for run in runs if run.corpus == corpus.corpus]
    runs = [run for run in of_corpus if run.spec["sql"]] if is_column else of_corpus or runs
    definitions = {(run.corpus, run.spec["sql"]): run for run in runs}
    if len(definitions) + is_column > 1:
        named = " or ".join(run.id for run in definitions.values())
        raise UserError(
            f"The label {label!r} has several definitions. Choose one by the run that probed it, "
            f"as with --probes {named}."
        )
    options = LabelOptions(label, drop_rare=True, merge_spellings=True)
    for run in definitions.values():
        corpus = find_corpus(store, run.corpus)
        sql, task, decimal = map(run.spec.get, ("sql", "task", "decimal"))
        options = replace(options, sql=sql, task=task, decimal=decimal)
    return corpus, replace(options, group_by=corpus.spec.get("group_by"))


def labelled_rows(store: Folder, corpus: Run, label: str, probes: str | None) -> Dataset:
    """Read the rows that have the label which `find_label` finds."""
    corpus, options = find_label(store, corpus, label, probes)
    try:
        return read_dataset(store, [corpus], options)
    except UserError as error:
        if "--task" not in str(error):
            raise
        advice = "Give that flag to `probe-labels`, and name its run here with --probes."
        raise UserError(f"{error} {advice}") from error
