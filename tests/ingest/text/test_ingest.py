import csv
import gzip
import io
import json
import lzma
from collections import Counter

import numpy as np
import polars as pl
import pytest
import transformers
from backports import zstd

import residb
from ingest.text import documents, records, tokenization
from ingest.text.nesting import column
from ingest.text.options import ReadingOptions
from ingest.text.records import read_records
from tests.conftest import make_texts, write_jsonl

TEXTS = [*make_texts(5), 'a "quoted", line\nand ünï©ode 😀', "<|endoftext|> stays text"]
LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()


def as_csv(delimiter=",", header="text"):
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter)
    writer.writerows([["id", header], *enumerate(TEXTS)])
    return buffer.getvalue().encode()


def columnar(method):
    getattr(pl.DataFrame({"text": TEXTS}), method)(buffer := io.BytesIO())
    return buffer.getvalue()


def long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


FILES = {
    "plain.jsonl": LINES,
    "bom-crlf-blank.jsonl": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n").rstrip(),
    "upper.JSONL": LINES.replace(b'"text"', b'"Text"'),
    "a.jsonl.gz": gzip.compress(LINES),
    "a.jsonl.xz": lzma.compress(LINES),
    "frames.jsonl.zst": zstd.compress(LINES[:100]) + zstd.compress(LINES[100:]),
    "long window.jsonl.zst": long_window(LINES),
    "array.json": json.dumps([{"text": text} for text in TEXTS], indent=2).encode(),
    "lines.json": LINES,
    "a.csv": as_csv(),
    "a.jl": LINES,
    "strings.json": json.dumps(TEXTS).encode(),
    "wrapped.json": json.dumps({"name": "set one", "rows": [{"text": t} for t in TEXTS]}).encode(),
    "pandas.json": json.dumps({"text": dict(enumerate(TEXTS))}).encode(),
    "excel.csv": b"sep=|\r\n" + as_csv("|"),
    "sentence.csv": as_csv(header="sentence"),
    "a.tsv": as_csv("\t", " TEXT"),
    "a.parquet": columnar("write_parquet"),
    "file.arrow": columnar("write_ipc"),
    "stream.arrow": columnar("write_ipc_stream"),
}


@pytest.fixture
def ingested(tmp_path, tiny):
    """Ingest files into a new store, and return the store."""

    def run(files, **options):
        for name, content in files.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(content)
        store = residb.open(tmp_path / "store")
        store.ingest(tmp_path / "in", model=tiny["neox"], **options)
        return store

    return run


def tokens_by_document(store):
    query = "SELECT flatten(list(tokens ORDER BY sequence)) FROM sequences GROUP BY document"
    return store.sql(query + " ORDER BY document").to_series().to_list()


def expected_tokens(tiny, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["neox"])
    return tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_tokenizers_tokens(ingested, tiny, name):
    found = tokens_by_document(ingested({name: FILES[name]}, length=16))
    assert found == expected_tokens(tiny, TEXTS)
    assert 0 not in found[-1]


def test_a_folder_of_text_files_has_one_document_each(ingested, tiny):
    files = {
        f"sub/{i}.txt": text.replace("\n", "\r\n").encode("utf-16") for i, text in enumerate(TEXTS)
    }
    store = ingested(files | {"README.md": b"not data"}, encoding="utf-16")
    assert tokens_by_document(store) == expected_tokens(tiny, TEXTS)


def test_token_bytes_spell_the_text(ingested):
    store = ingested({"a.jsonl": LINES})
    spelling = dict(store.sql("SELECT token, bytes FROM tokens").rows())
    assert [b"".join(map(spelling.get, d)).decode() for d in tokens_by_document(store)] == TEXTS


def test_head_keeps_the_start_of_long_enough_documents(ingested, tiny):
    store = ingested({"a.jsonl": LINES}, cut="head", length=50, min_length=50)
    expected = [ids[:50] for ids in expected_tokens(tiny, TEXTS) if len(ids) >= 50]
    assert 0 < len(expected) < len(TEXTS)
    assert tokens_by_document(store) == expected
    assert store.sql("SELECT skipped_short FROM corpora").item() == len(TEXTS) - len(expected)


def test_shards_change_nothing(counted, shard, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(tokenization, "SHARD_CHARACTERS", 5000)
    store = residb.open(tmp_path / "store")
    store.ingest(shard, model=tiny["neox"], length=64)
    assert len(store.folder.runs()[0].paths("sequences")) > 5
    query = "FROM sequences ORDER BY sequence"
    assert store.sql(query).equals(counted.sql(query))
    assert set(store.sql(query)["subset"]) == {"set0", "set1"}


def test_ready_made_ids_are_kept(ingested):
    store = ingested({"a.jsonl": b'{"ids": [5, 6, 7]}\n{"ids": []}\n'}, tokens_column="ids")
    assert tokens_by_document(store) == [[5, 6, 7]]


BAD = [
    ("a.jsonl", LINES + b"{oops\n", {}, r"a\.jsonl, line 8: it is not JSON"),
    ("a.jsonl", LINES + b'{"text": 5}\n', {}, "line 8: its text is of type int"),
    ("a.jsonl", LINES + b'{"body": "x"}\n', {}, "line 8: it has no 'text'"),
    ("a.jsonl", LINES + b'{"text": "\\ud800"}\n', {}, "line 8: .*surrogate"),
    ("a.jsonl", b'{"title": "x", "body": "y"}\n', {}, "'title', 'body'.*--text-column"),
    ("a.jsonl", b'{"ids": [1, 9999]}\n', {"tokens_column": "ids"}, "line 1: token id 9999"),
    ("a.jsonl", b'{"ids": [1, -1]}\n', {"tokens_column": "ids"}, "token id -1"),
    ("a.jsonl", b'{"ids": [1.5]}\n', {"tokens_column": "ids"}, "not a list of ids"),
    ("a.jsonl", b"", {}, "no document"),
    ("a.jsonl.zst", zstd.compress(LINES)[:-20], {}, "truncated"),
    ("a.jsonl.gz", gzip.compress(LINES)[:-20], {}, "truncated"),
    ("a.jsonl.xz", lzma.compress(LINES)[:-20], {}, "truncated"),
    ("a.jsonl.zst", LINES, {}, "damaged"),
    ("a.parquet", FILES["a.parquet"][:-20], {}, "truncated"),
    ("a.csv", b"text,id\nx,1\ny,2,3\n", {}, "line 3: it has 3 fields"),
    ("a.csv", b"id|text\n1|x\n", {}, r"'id\|text'"),
    ("a.txt", "é".encode("latin-1"), {}, "--encoding"),
]


@pytest.mark.parametrize(("name", "content", "options", "message"), BAD, ids=[b[3] for b in BAD])
def test_bad_input_is_named_and_leaves_nothing(ingested, tmp_path, name, content, options, message):
    with pytest.raises(residb.UserError, match=message):
        ingested({name: content}, **options)
    assert not (tmp_path / "store").exists()


def test_a_document_past_the_limit_is_refused(ingested, monkeypatch):
    for module in (records, documents):
        monkeypatch.setattr(module, "MAX_CHARACTERS", 100)
    with pytest.raises(residb.UserError, match="over 100 characters"):
        ingested({"a.txt": b"x" * 1000})


def test_skipped_records_are_counted(ingested):
    extra = b'{oops\n{"text": ""}\n{"text": null}\n'
    store = ingested({"a.jsonl": LINES + extra}, skip_bad=True)
    found = store.sql("SELECT documents, skipped_bad, skipped_empty FROM corpora").row(0)
    assert found == (len(TEXTS), 1, 2)


def test_no_document_or_copy_lies_in_two_splits(tmp_path, tiny):
    store = residb.open(tmp_path / "store")
    store.ingest(
        write_jsonl(tmp_path / "twice.jsonl", make_texts(100) * 2), model=tiny["neox"], length=16
    )
    splits = store.sql("SELECT list(DISTINCT split) FROM sequences GROUP BY document % 100")
    assert {tuple(s) for s in splits.to_series()} == {("train",), ("validation",), ("test",)}


@pytest.mark.parametrize("seed", range(3))
def test_counts_equal_a_counter(ingested, seed):
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(0, 6, rng.integers(1, 12)).tolist() for _ in range(80)]
    lines = "\n".join(json.dumps({"ids": ids}) for ids in sequences)
    store = ingested({"a.jsonl": lines.encode()}, tokens_column="ids", length=5)
    store.count()
    pieces = [ids[i : i + 5] for ids in sequences for i in range(0, len(ids), 5)]
    for n, view, key in (
        (1, "unigrams", "token"),
        (2, "bigrams", "a, b"),
        (3, "trigrams", "a, b, c"),
    ):
        counter = Counter(tuple(p[i : i + n]) for p in pieces for i in range(len(p) - n + 1))
        ordered = sorted(counter.items(), key=lambda item: (-item[1], item[0]))
        expected = [(*k, c, c / counter.total(), r) for r, (k, c) in enumerate(ordered, 1)]
        assert (
            store.sql(f"SELECT {key}, count, frequency, rank FROM {view} ORDER BY rank").rows()
            == expected
        )


def test_the_power_law_fit_recovers_a_planted_exponent(ingested):
    ids = [token for token in range(1, 200) for _ in range(round(20_000 / token**1.3))]
    store = ingested({"a.jsonl": json.dumps({"ids": ids}).encode()}, tokens_column="ids")
    assert store.count().filter(ngram="unigram")["alpha"].item() == pytest.approx(1.3, abs=0.01)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id;Text\r\n  \r\n1;" a, b; c"\r\n'),
        ("a.csv", "id\ttext\n1\t a, b; c"),
        ("a.txt", " a, b; c"),
        ("a.txt", " a, b; c\r\n\r\n"),
    ],
)
def test_delimiters_and_last_line_ends_change_nothing(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    ((_, record),) = read_records(tmp_path / name, ReadingOptions())
    assert record[column(record, "text")] == " a, b; c"
