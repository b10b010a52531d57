"""Which column, which rows and which files become a corpus."""

import json
import os
import shutil

import pytest
import transformers

import residb

TWO = ["one red cat", "two big dogs"]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path, tiny):
    """Ingest one file, and return its documents as text."""

    def run(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_text(content)
        store = residb.open(tmp_path / "store")
        run.summary = store.ingest(
            tmp_path / name, **{"model": tiny["neox"], "corpus": "c"} | options
        )
        run.ids = store.sql("SELECT tokens FROM sequences ORDER BY sequence")["tokens"].to_list()
        return transformers.AutoTokenizer.from_pretrained(tiny["neox"]).batch_decode(run.ids)

    return run


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        (
            "a.jsonl",
            lines({"id": "x", "body": None}, *({"id": "y", "body": t} for t in TWO)),
            "body",
        ),
        ("a.jsonl", lines(*({"docId": "a b", "url": "x.org", "said": t} for t in TWO)), "said"),
        ("a.csv", f",label,said\n0,good,{TWO[0]}\n1,bad,{TWO[1]}\n", "said"),
        ("a.csv", f"\n\nn,Text,\n1,{TWO[0]},,\n,,\nn,Text,\n2,{TWO[1]},\n", "Text"),
    ],
)
def test_the_only_column_that_can_be_the_text_is_taken_and_named(read, name, content, column):
    assert read(name, content) == TWO
    assert read.summary["text_column"].item() == column


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines({"id": "conv one"})),
        ("a.jsonl", lines({"name": "r1", "n": 3})),
        ("a.jsonl", lines({"title": "A title", "paragraphs": TWO})),
        ("a.jsonl", lines({"source": "web", "input_ids": [5, 6]})),
        ("a.jsonl", lines({"origin": "the web", "input_ids": [5, 6]})),
        ("a.jsonl", lines({"title": "A title", "body": None})),
        ("a.csv", f"source,target\n{TWO[0]},{TWO[1]}\n"),
        ("a.csv", f"My texts,,\nid,text,n\n1,{TWO[0]},5\n"),
        ("a.csv", f"text,text\n{TWO[0]},{TWO[1]}\n"),
        (
            "a.json",
            json.dumps({"name": "my set", "train": [{"text": "a"}], "test": [{"text": "b"}]}),
        ),
    ],
)
def test_an_ambiguous_text_column_is_never_guessed(read, name, content):
    with pytest.raises(residb.UserError, match=r"among '.*--text-column"):
        read(name, content)


def test_a_file_without_a_header_or_with_a_title(read, caplog):
    headless = "It has no header.\n" + "\n".join(TWO)
    with pytest.raises(residb.UserError, match=r"'It has no header\.'.*--no-header"):
        read("a.csv", headless)
    assert read("a.csv", no_header=True) == ["It has no header.", *TWO]
    assert read("a.csv", "\n".join(TWO)) == TWO[1:]
    assert "'one red cat', is taken for the header" in caplog.text
    with pytest.raises(residb.UserError, match="--skip-lines"):
        read("a.csv", f"My texts\n\nid,text\n1,{TWO[0]}\n2,{TWO[1]}\n")
    assert read("a.csv", skip_lines=1) == TWO


@pytest.mark.parametrize("texts", [['"one', "two", 'three"', "four"], ['"No," we said.', "two"]])
def test_quote_marks_never_merge_the_rows_of_a_tsv(read, texts):
    content = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    with pytest.raises(residb.UserError, match=r"line 2.*--quotes text"):
        read("a.tsv", content, skip_bad=True)
    assert read("a.tsv", quotes="text") == texts


CHATS = [
    {
        "id": "c1",
        "messages": [
            {"role": "user", "content": TWO[0]},
            {"role": "assistant", "content": [{"type": "text", "text": TWO[1]}]},
        ],
    },
    {"conversations": [{"from": "human", "value": TWO[0]}, {"from": "gpt", "value": TWO[1]}]},
]


@pytest.mark.parametrize("chat", CHATS)
def test_a_conversation_is_its_turns_or_the_chat_template(read, chat, tiny, tmp_path):
    assert read("a.jsonl", lines(chat)) == read("a.json", json.dumps(chat)) == ["\n".join(TWO)]
    identity = "SELECT text_hash FROM stored.documents"
    as_text = residb.open(tmp_path / "store").sql(identity)
    with pytest.raises(residb.UserError, match="no chat template"):
        read("a.jsonl", chat_template=True)
    model = shutil.copytree(tiny["neox"], tmp_path / "model")
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}"
    (model / "chat_template.jinja").write_text(template)
    expected = f"user:{TWO[0]}<|endoftext|>assistant:{TWO[1]}<|endoftext|>"
    assert read("a.jsonl", chat_template=True, model=model) == [expected]
    assert read.ids[0].count(0) == 2
    assert residb.open(tmp_path / "store").sql(identity).equals(as_text)


def test_padding_is_not_text_on_either_side(read):
    ids, masks = [[0, 0, 5, 0], [5, 6, 0, 0], [0, 0, 0, 0]], [[0, 0, 1, 1], [1, 1, 0, 0], [0] * 4]
    masked = ({"ids": i, "attention_mask": m} for i, m in zip(ids, masks, strict=True))
    read("a.jsonl", lines(*masked), tokens_column="ids")
    assert read.ids == [[5, 0], [5, 6]]
    with pytest.raises(residb.UserError, match="--pad-token 0"):
        read("b.jsonl", lines(*({"ids": i} for i in ids)), tokens_column="ids")
    for pad, expected in ((0, [[5], [5, 6]]), (-1, ids)):
        read("b.jsonl", tokens_column="ids", pad_token=pad)
        assert read.ids == expected


def test_a_folder_names_what_it_passes_over_and_never_reads_a_store(read, tmp_path, caplog):
    for name, content in {"dataset_info.json": "{}", "state.json": "{}", "notes.md": "x"}.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "a.jsonl").write_text(lines(*({"text": text} for text in TWO)))
    assert read(".") == read(".") == read("**/*.jsonl") == TWO
    assert all(name in caplog.text for name in ("Passed over 4", "notes.md", "state.json"))
    for inside in ("store", "store/residb.json", "store/runs/*/*.json"):
        with pytest.raises(residb.UserError, match="never a source"):
            read(inside)


def test_a_refusal_names_the_real_cause(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, content, options, cause in [
        ("pipe", None, {}, "is a pipe"),
        (
            "a.jsonl",
            lines({"text": "a"}),
            {"text_column": "txet", "skip_bad": True},
            "no column 'txet'",
        ),
        ("b.jsonl", "{oops\n", {"skip_bad": True}, "line 1: it is not JSON"),
        ("c.jsonl", lines({"text": ""}), {}, "1 empty records"),
        ("a.jsonl", None, {"min_length": 9}, "--min-length"),
        ("a.xlsx", "PK", {}, "is no .xlsx workbook"),
        ("a.pgn", "1. e4 *", {}, "--game chess"),
        ("part-00", lines({"text": TWO[0]}), {}, "--input-format jsonl"),
    ]:
        with pytest.raises(residb.UserError, match=cause):
            read(name, content, **options)
    assert read("part-00", input_format="jsonl") == TWO[:1]
