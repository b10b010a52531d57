"""Documents keep their origin, their fields and their words."""

import json
import shutil

import datasets
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import residb
from tests.conftest import labelled_rows

TREEBANK = """# newdoc id = first
# sent_id = 1
1\twe\t_\tPRON\t_\t_\t0\tnsubj\t_\t_
2-3\tcan't\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No
2\tca\t_\tAUX\t_\t_\t0\taux\t_\t_
3\tn't\t_\tPART\t_\t_\t0\tadvmod\t_\t_
3.1\tgo\t_\tVERB\t_\t_\t_\t_\t_\t_
4\t,\t_\tPUNCT\t_\t_\t0\tpunct\t_\t_
5\tcafé\t_\tNOUN\t_\t_\t0\troot\t_\t_

# sent_id = 2
1-2\tdu\t_\t_\t_\t_\t_\t_\t_\t_
1\tde\t_\tADP\t_\t_\t0\tcase\t_\t_
2\tle\t_\tDET\t_\t_\t0\tdet\t_\t_
3\tcat\t_\tNOUN\t_\t_\t0\troot\t_\t_"""


@pytest.fixture
def ingest(tmp_path, tiny):
    def run(source, content=None, **options):
        if content is not None:
            (source := tmp_path / source).write_text(content)
        store = residb.open(tmp_path / "store")
        store.ingest(source, model=tiny["neox"], corpus="c", **options)
        return store

    return run


def words_with_their_prefixes(store, label):
    """Each word's label, and the text up to and including the token that carries it."""
    spelling = dict(store.sql("SELECT token, bytes FROM tokens").rows())
    rows = store.sql(
        f"SELECT labels ->> '{label}', tokens[:position + 1] FROM words w "
        "JOIN sequences USING (sequence) ORDER BY w.document, word"
    ).rows()
    return [(value, b"".join(map(spelling.get, ids)).decode()) for value, ids in rows]


def test_a_position_leads_back_to_its_file_and_record(ingest, tmp_path):
    for folder, body in (("a", "x,the cat\ny,\n\n,\nbad\nz,a dog\n"), ("b", "w,we sat\n")):
        (tmp_path / "in" / folder).mkdir(parents=True)
        (tmp_path / "in" / folder / "data.csv").write_text("tag,text\n" + body)
    store = ingest(tmp_path / "in", skip_bad=True)
    found = store.sql(
        "SELECT source, record, fields FROM positions JOIN documents USING (corpus, document) "
        "WHERE text IN (' dog', ' sat') ORDER BY ALL"
    )
    assert found.rows() == [("a/data.csv", 4, '{"tag": "z"}'), ("b/data.csv", 0, '{"tag": "w"}')]


def test_conllu_words_sit_at_their_last_token(ingest, caplog):
    store = ingest("a.conllu", TREEBANK.replace("\n", "\r\n"))
    assert words_with_their_prefixes(store, "upos") == [
        ("PRON", "we"),
        ("AUX", "we can"),  # its last letter is in the token "an"
        ("PART", "we can't"),
        ("PUNCT", "we can't,"),
        ("NOUN", "we can't, café"),
        ("NOUN", "du cat"),
    ]
    assert "2 words get no label" in caplog.text
    fields = store.sql("SELECT fields FROM documents WHERE record = 1").item()
    assert json.loads(fields) == {"newdoc_id": "first", "sent_id": "2"}
    with pytest.raises(residb.UserError, match="line 11: its sentence is not CoNLL-U"):
        ingest("b.conllu", TREEBANK.replace("3\tcat\t_", "3 cat"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_lists_as_long_as_the_words_label_them(ingest, name):
    def saved(tags):
        frame = pd.DataFrame({"tokens": [["we", "sat"], ["a", "zebra", "ran"]], "tags": tags})
        return frame.to_csv() if name == "a.csv" else frame.to_json(orient="records", lines=True)

    store = ingest(name, saved([["P", "V"], ["D", None, "V"]]), words_column="tokens", length=99)
    expected = [("P", "we"), ("V", "we sat"), ("D", "a"), (None, "a zebra"), ("V", "a zebra ran")]
    assert words_with_their_prefixes(store, "tags") == expected
    with pytest.raises(residb.UserError, match=r"line [23]: it has 3 words, and 2 items of 'tags'"):
        ingest(name, saved([["P", "V"], ["D", "V"]]), words_column="tokens")


def test_frames_and_data_sets_are_sources(ingest):
    columns = {"text": ["the cat", "a dog", "we sat"], "y": [1, 0, 1]}
    query = (
        "SELECT record, fields, tokens FROM documents JOIN sequences USING (document) ORDER BY 1"
    )
    reordered = datasets.Dataset.from_dict({k: v[::-1] for k, v in columns.items()}).select(
        [2, 1, 0]
    )
    sources = [pl.DataFrame(columns), pl.LazyFrame(columns), pd.DataFrame(columns), reordered]
    first, *others = (ingest(source).sql(query) for source in sources)
    assert first["fields"].to_list() == ['{"y": 1}', '{"y": 0}', '{"y": 1}']
    assert all(first.equals(other) for other in others)
    runs = len(ingest(reordered).runs())
    store = ingest(datasets.DatasetDict(train=reordered, test=reordered))
    assert set(store.sql("FROM documents")["source"]) == {"train.arrow", "test.arrow"}
    assert len(store.runs()) == runs + 1 <= 4
    store.ingest(*[{"train": frame} for frame in sources], corpus="c")
    assert len(store.sql("FROM documents")) == 12
    with pytest.raises(residb.UserError, match="This int cannot be ingested"):
        ingest(5)


def test_a_corpus_without_fields_keeps_its_results_when_it_gets_them(ingest, tmp_path):
    rows = labelled_rows().select("animal", text=pl.col("words").list.join(" "))
    store = ingest("a.csv", rows.write_csv())
    counts, (corpus,) = store.count(), store.folder.current("ingest")
    manifest = json.loads((corpus.folder / "manifest.json").read_text())
    manifest["files"] = {k: v for k, v in manifest["files"].items() if "documents/" not in k}
    (corpus.folder / "manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(corpus.folder / "documents")

    assert store.sql("SELECT count(*), count(fields) FROM documents").row(0) == (200, 0)
    with pytest.raises(residb.UserError, match="Repeat the `residb ingest`"):
        store.probe_labels("animal")
    ingest(tmp_path / "a.csv")
    assert store.runs()["kind", "shown"].rows() == [
        (k, True) for k in ("ingest", "count", "documents")
    ]
    assert_frame_equal(store.count(), counts)
    assert store.probe_labels("animal", depths=0)["accuracy"].item() == 1
