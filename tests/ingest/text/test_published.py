"""Data sets in the shapes in which they are published."""

import gzip
import json

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import residb
from ingest.text import conll, documents, records
from ingest.text.cells import as_list
from tests.conftest import WORDS

SENTENCES = [[("we", "O"), ("#", "O"), ("sat", "B-X")], [("#red", "B-X"), ("1", "O")]] * 3
TEXTS = ["we # sat", "#red 1"] * 3


@pytest.fixture
def ingest(tmp_path, tiny):
    def run(source, content=None, **options):
        if content is not None:
            (source := tmp_path / source).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        store = residb.open(tmp_path / "store")
        store.ingest(source, model=tiny["neox"], corpus="c", **options)
        return store

    return run


def texts_of(store):
    query = """SELECT string_agg(text, '' ORDER BY position) FROM positions
        GROUP BY sequence ORDER BY sequence"""
    return store.sql(query).to_series().to_list()


def columns(form, top="", between="\n"):
    return between.join(
        top
        + "".join(form.format(n=n, word=word, tag=tag) for n, (word, tag) in enumerate(words, 1))
        for words in SENTENCES
    )


@pytest.mark.parametrize(
    "content",
    [
        columns("{word}\t{tag}\n"),
        columns("{word}\t{tag}\r\n", between="\t\r\n"),
        "-DOCSTART- -X- -X- O\n\n" + columns("{word} NN I-NP {tag}\n"),
        columns("{word} _ _ {tag}\n", top="# id 7 domain=en\n"),
        columns("{n}\t{word}\t{tag}\n", top="#\thttp://a.org\t[2009]\tx\n# text = a\n"),
    ],
)
def test_a_word_on_each_line_gives_sentences_with_labelled_words(ingest, content):
    store = ingest("a.conll", content)
    assert texts_of(store) == TEXTS
    found = store.sql("SELECT text, labels ->> 'tag' FROM words ORDER BY document, word")
    assert found.rows() == [pair for words in SENTENCES for pair in words]
    with pytest.raises(residb.UserError, match="--input-format conll"):
        ingest("train.txt", content)


TREEBANK = "1\tcats\tcat\tNOUN\t_\tCase=Nom|Number=Plur\t2\tnsubj\t_\t_\n"
TREEBANK += "2\tsat\tsit\tVERB\t_\t_\t0\troot\t_\t_\n"
LABELS = (
    "SELECT labels ->> 'Number', labels ->> 'lemma', labels ->> 'head' FROM words ORDER BY word"
)


@pytest.mark.parametrize("name", ["a.conllu", "a.conll"])
def test_a_treebanks_features_lemmas_and_heads_are_labels(ingest, name):
    assert ingest(name, TREEBANK).sql(LABELS).rows() == [("Plur", "cat", "2"), (None, "sit", "0")]


def test_a_treebank_of_an_earlier_release_gets_them_and_keeps_its_results(ingest, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(conll, "TREEBANK_LABELS", ("upos",))
        store = ingest("a.conllu", TREEBANK)
    counts, path = store.count(), store.folder.current("ingest")[0].folder / "manifest.json"
    path.write_text(path.read_text().replace("word_features", "other"))
    with pytest.raises(residb.UserError, match="Repeat its `residb ingest`"):
        store.probe_labels("lemma")
    store = ingest("a.conllu", TREEBANK)
    assert store.sql(LABELS).rows() == [("Plur", "cat", "2"), (None, "sit", "0")]
    assert len(store.sql("FROM documents")) == 1
    assert store.runs()["shown"].all()
    assert_frame_equal(store.count(), counts)


def test_the_texts_of_a_record_are_labelled_by_column_and_stay_together(ingest):
    rng = np.random.default_rng(0)
    starts = [" ".join(rng.choice(WORDS, 5)) for _ in range(30)]
    rows = [{"pair": {"good": f"{s} cat", "n": n}, "bad": f"{s} dog"} for n, s in enumerate(starts)]
    store = ingest("a.json", json.dumps(rows), text_column=["pair.good", "bad"])
    assert texts_of(store) == [f"{start} {end}" for start in starts for end in ("cat", "dog")]
    fields = store.sql("SELECT fields FROM documents WHERE document = 3").item()
    assert json.loads(fields) == {"pair": {"n": 1}, "column": "bad"}
    assert store.probe_labels("column", depths=0)["accuracy"].item() == 1
    sides = (
        "SELECT DISTINCT record, split, fold FROM documents JOIN label_predictions USING (document)"
    )
    assert len(store.sql(sides)) == 30
    with pytest.raises(residb.UserError, match=r"no column 'pair.god'.*'pair.good', 'pair.n'"):
        ingest("a.json", json.dumps(rows), text_column="pair.god,bad")


def test_a_tasks_columns_may_be_nested(ingest):
    row = {"edit": {"prompt": "we sat", "new": {"str": " cat"}}, "choices": [" cat", " dog"]}
    store = ingest(
        "a.jsonl",
        json.dumps(row),
        text_column="edit.prompt",
        answer="edit.new.str",
        foil="choices.1",
    )
    ids = dict(store.sql("SELECT text, token FROM tokens").rows())
    assert store.sql("SELECT answers, foils FROM task_prompts").row(0) == (
        [[ids[" cat"]]],
        [[ids[" dog"]]],
    )


@pytest.mark.parametrize(
    "items",
    [
        ["it's", 'a "b"', "[", "x' 'y", "\\", "é"] * 9,
        [3, -1, 200] * 20,
        [0.5, 1.0, 1e-9],
        [True, False],
        [],
    ],
)
def test_a_list_is_read_however_it_was_printed(items):
    array = np.array(items)
    for text in (
        json.dumps(items),
        str(items),
        str(array),
        str(array.astype(object)),
        str([*array]),
    ):
        assert as_list(text) == items
    assert as_list("[A]") is as_list("['a' b]") is None


def test_pandas_lists_and_chats_in_a_csv_file(ingest):
    frame = pd.DataFrame({"tokens": [np.array(["we", "sat"])], "tags": [np.array([0, 1])]})
    store = ingest("a.csv", frame.to_csv(), words_column="tokens")
    assert store.sql("SELECT text, labels ->> 'tags' FROM words ORDER BY word").rows() == [
        ("we", "0"),
        ("sat", "1"),
    ]
    with pytest.raises(residb.UserError, match=r"NumPy shortened.*Parquet"):
        ingest("a.csv", pd.DataFrame({"ids": [np.ones(2000, int)]}).to_csv(), tokens_column="ids")
    turns = [{"role": "user", "content": "it's"}, {"role": "assistant", "content": "red"}]
    chats = pd.DataFrame({"messages": [turns, np.array(turns * 3)]}).to_csv()
    assert texts_of(ingest("a.csv", chats)) == ["it's\nred", "\n".join(["it's\nred"] * 3)]


def test_spaces_after_commas_and_a_row_of_totals(ingest):
    store = ingest("a.csv", 'id, text, n\n1, "we sat, one", 2\n2, Total, 3\n3, a cat, 4\n')
    assert texts_of(store) == ["we sat, one", "Total", "a cat"]
    content = "text,n\nwe sat,2\na cat,3\nTotal,5\n,\n"
    with pytest.raises(residb.UserError, match=r"line 4.*totals.*--skip-bad"):
        ingest("a.csv", content)
    assert texts_of(ingest("a.csv", content, skip_bad=True)) == ["we sat", "a cat"]


@pytest.mark.parametrize(
    ("decimal", "spelled"),
    [("comma", ["1", "1,5", "-2,25", "1.200,5"]), ("point", ["1", "1.5", "-2.25", "1,200.5"])],
)
def test_a_number_with_commas_needs_its_decimal_mark_named(ingest, decimal, spelled):
    store = ingest(pl.DataFrame({"text": WORDS, "score": spelled * 5}))
    with pytest.raises(residb.UserError, match=r"--decimal comma.*--decimal point"):
        store.probe_labels("score")
    with pytest.raises(residb.UserError, match="has no decimal"):
        store.probe_labels("score", decimal="comma" if decimal == "point" else "point")
    store.probe_labels("score", depths=0, decimal=decimal)
    truth = store.sql("SELECT truth::DOUBLE FROM label_predictions ORDER BY document LIMIT 4")
    assert truth.to_series().to_list() == [1, 1.5, -2.25, 1200.5]


@pytest.mark.parametrize("name", ["author", "userName", "written_by"])
def test_a_column_like_author_is_never_taken_for_the_text(ingest, name):
    with pytest.raises(residb.UserError, match="--text-column"):
        ingest(pl.DataFrame({name: ["the big red cat", "a dog"], "n": [1, 2]}))


def test_a_streaming_data_set_stops_at_max_documents(ingest):
    def endless():
        for number in range(10**9):
            assert number < 50
            yield {"text": "we sat" * (number % 2)}

    stream = datasets.IterableDataset.from_generator(endless)
    assert texts_of(ingest({"train": stream, "test": stream}, max_documents=7)) == ["we sat"] * 7


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conllu", TREEBANK * 30),
        ("a.conll", "a O\n" * 300),
        ("a.jsonl", json.dumps({"text": "a" * 2000})),
        ("a.json", json.dumps([{"text": "a", "note": "a" * 2000}])),
        ("b.json", '{"text": "a"}\n' + json.dumps({"text": "a" * 2000})),
        ("a.csv", "text\n" + "a," * 2000),
        ("b.csv", 'text\n"' + "a\n" * 2000),
        ("a.txt", "a" * 2000),
    ],
    ids=lambda value: value[:8],
)
def test_a_record_past_the_limit_is_refused_by_its_files_name(ingest, monkeypatch, name, content):
    for module in (records, documents):
        monkeypatch.setattr(module, "MAX_CHARACTERS", 1000)
    with pytest.raises(residb.UserError, match=rf"{name}\.gz.* over .*1,000 characters"):
        ingest(f"{name}.gz", gzip.compress(content.encode()))
