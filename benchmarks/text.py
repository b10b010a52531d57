"""Ingest against the tokenizer's batch encoding, counts against `Counter`, and start-up times."""

import subprocess
import sys
import tempfile
from collections import Counter
from itertools import chain

from common import command, report, require, sized, timed

import residb
from ingest.model.hub import DEFAULT_MODEL
from ingest.text.columns import Choice
from ingest.text.documents import DocumentReader
from ingest.text.files import find_files
from ingest.text.options import IngestOptions
from ingest.text.records import FORMATS
from ingest.text.vocabulary import Vocabulary
from residb.api import Store
from store.database import connect

REPEATS = sized(5, 1)


def compare_ingest(store: Store, sources: list[str]) -> None:
    vocabulary = Vocabulary(DEFAULT_MODEL)
    texts = [
        document.content
        for path in find_files(sources, FORMATS)
        for document in DocumentReader(IngestOptions(), vocabulary).read(path, Choice("text"))
    ]
    encode = vocabulary.tokenizer.encode_batch
    plain, baseline = timed(lambda: [e.ids for e in encode(texts, add_special_tokens=False)])
    _, ours = timed(lambda: store.ingest(*sources))
    stored = store.sql("SELECT unnest(tokens) AS id FROM (FROM sequences ORDER BY sequence)")["id"]
    require(stored.to_list() == list(chain(*plain)), "the tokens differ.")
    report("ingest", ours, baseline, 0.9, f"the same {len(stored):,} tokens")


def compare_counts(store: Store) -> None:
    sequences = store.sql("SELECT tokens FROM sequences")["tokens"].to_list()

    def ranked(n: int) -> list:
        counts: Counter = Counter()
        for tokens in sequences:
            counts.update(zip(*(tokens[i:] for i in range(n)), strict=False))
        return counts.most_common()

    plain, baseline = timed(lambda: [ranked(2), ranked(3)])
    _, ours = timed(store.count)
    for expected, query in zip(plain, ("b, count FROM bi", "b, c, count FROM tri"), strict=True):
        found = {row[:-1]: row[-1] for row in store.sql(f"SELECT a, {query}grams").iter_rows()}
        require(found == dict(expected), "the counts differ.")
    report("counts", ours, baseline, 4.5, f"the same {sum(map(len, plain)):,} bigrams and trigrams")
    with connect(store.folder) as database:
        queries = [database.query(f"count_{name}", total=1) for name in ("bigrams", "trigrams")]
        _, bare = timed(lambda: [query.max("rank").fetchall() for query in queries])
        report("DuckDB's grouping and ranking alone", bare, baseline, None, "nothing is written")


def time_start(store: Store) -> None:
    query = ["sql", "FROM bigrams WHERE rank <= 5", "--store", store.folder.path]
    for arguments, target in ((["--help"], 0.3), (query, 1.5)):
        seconds = min(command(*arguments)[0] for _ in range(REPEATS))
        print(f"residb {arguments[0]}: {seconds:.2f} s, {seconds / target:.2f} of {target} s")
    empty = [sys.executable, "-c", "import cyclopts; cyclopts.App(help='Nothing.')(['--help'])"]
    runs = (
        timed(lambda: subprocess.run(empty, check=True, capture_output=True))
        for _ in range(REPEATS)
    )
    print(f"The help of an empty cyclopts program: {min(seconds for _, seconds in runs):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare_ingest(store := residb.open(folder), sys.argv[1:])
        compare_counts(store)
        time_start(store)
