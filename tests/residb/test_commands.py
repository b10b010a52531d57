import csv
import io
import json
import re
import shlex
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pytest

import residb
from analysis.directions import feature_probes as probe
from tests.conftest import plain_model, save_model, snapshot, write_jsonl

NASTY = ["</script><img src=x>", "\x00\x1b[31m\x0c\ufffe", '"it\'s"', "=1+1", "a,b\nc"]
NASTY_SQL = "SELECT unnest([{}]) AS text, unnest(range(5)) AS n".format(
    ", ".join(" || ".join(f"chr({ord(c)})" for c in text) for text in NASTY)
)


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.seen = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.seen.append((tag, dict(attrs)))


MISTAKES = [
    (["ingest", "missing.jsonl"], "missing.jsonl"),
    (["probe", "--model", "no such/model/at all"], "no such/model"),
    (["probe", "--depths", "1,4"], "no depth 4"),
    (["probe", "--depths", "one"], "--depths"),
    (["probe", "--top", "2", "--sites", "blocks.0.mlp.hook_pots"], "blocks.0.mlp.hook_post"),
    (["probe", "--top", "2", "--sites", "blocks.0.attn.hook_pattern"], "no vector"),
    (["probe", "--top", "2", "--device", "abacus"], "--device cpu"),
    (["probe", "--top", "0"], "--top must be at least 1"),
    (["probe", "--corpus", "word"], "Did you mean words"),
    (["probe", "--feature", "bigram:1,2"], "too small"),
    (["probe", "--feature", "nothing"], "Unknown feature"),
    (["similar", " catdog", " a"], "' cat'"),
    (["similar", "--ids", "1", "99999"], "99999 is no token id"),
    (["similar", " of", " a", "--by", "direction"], "residb probe"),
    (["usage", "addition", "--depth", "9"], "no depth 9"),
    (["sql", "SELEC 1"], "syntax error"),
    (["sql", "FROM bigramz"], "Did you mean bigrams"),
    (["sql", "SELECT cont FROM bigrams"], "Did you mean count"),
    (["sql", "--file", "missing.sql"], "missing.sql"),
    (["sql", "FROM stored.bigrams"], "Write FROM bigrams"),
    (["sql", "FROM bigram_counts"], "Write FROM stored.bigram_counts"),
    (["probe", "--out", "x.xlsx"], "cannot be saved as .xlsx"),
    (["probe", "--seed", "9" * 20], "--seed must be below"),
    (["export", "SELECT NULL AS vector", "--out", "x.npy"], "list of numbers"),
    (["export", "SELECT [1, NULL] AS vector", "--out", "x.npy"], "list of numbers"),
    (["sql", "SELECT $wanted"], "parameter"),
    (["rm", "../.."], "Unknown run"),
    (["sae", "train", "--sparsity", "0.5"], "whole number"),
    (["sae", "train", "--latents", "4", "--sparsity", "5"], "cannot exceed"),
    (["sae", "export", "nothing", "folder"], "Unknown SAE"),
    (["trace", "neuron:2"], "neuron:BLOCK.INDEX"),
    (["trace", "neuron:1.64"], "from 0 to 63"),
    (["trace", "neuron:3.0"], "blocks are 0 to 2"),
    (["trace", "unit:48@1"], "from 0 to 47"),
    (["trace", "latent:none.1"], "Unknown SAE"),
    (["trace", "probe:bigram:1,2@1"], "residb probe"),
    (["trace", "loss", "--text", ""], "empty"),
    (["trace", "loss", "--text", " cat" * 129], "at most 128"),
    (["trace", "loss", "--out", "page.html"], "needs --text"),
    (["trace", "loss", "--sql", "SELECT 1 AS x"], "must return sequence"),
    (["trace", "loss", "--sql", "SELECT -1 AS sequence"], "no sequence"),
    (["examples", "--feature", "neuron:1.64"], "from 0 to 63"),
    (["usage", "steer", " a", "--feature", "neuron:0.0", "--depth", "1"], "Leave out --depth"),
    (["top"], "--site"),
    (["top", "--site", "blocks.0.mlp.hook_pots"], "hook_post"),
    (["capture", "--depths", "1", "--sql", "SELECT 0 AS sequence, 64 AS position"], "position 64"),
    (["explain", "loss", "--tokens", "10"], "Raise --tokens"),
    (["usage", "ablation", "loss"], "no direction"),
    (["usage", "ablation", "neuron:0.0", "--to", "nan"], "mean, zero or a number"),
    (["usage", "steer", " a", "--feature", "neuron:0.0", "--generate", "128"], "at most 128"),
    (["pairs"], "distinct first tokens"),
    (["pairs", "--references", "4", "--contexts", "1"], "--contexts must be at least 2"),
    (["pairs", "--references", "4", "--contexts", "999"], "training documents"),
    (["pairs", "--references", "4", "--context-tokens", "127"], "126 at most"),
    (["train", "folder"], "holds no games"),
    (["chart", "rank_frequency"], "--out"),
    (["export", "FROM bigrams", "--out", "x.npy"], "Select vector"),
    (["sql", "FROM runs", "--run", "nope"], "Unknown run"),
    (["define", "x", "--sql", "SELECT 1"], "sequence and position"),
    (["chart", "rank_performance", "--out", "c.png"], "residb probe"),
    (["chart", "rank_frequency", "--out", "c.docx"], ".png"),
    (["chart", "--sql", "FROM runs", "--x", "kind", "--y", "byte", "--out", "c.png"], "bytes"),
]


@pytest.mark.parametrize(
    ("arguments", "cause"), MISTAKES, ids=[" ".join(m[0])[:70] for m in MISTAKES]
)
def test_a_mistake_gets_one_line_and_changes_nothing(cli, store, arguments, cause):
    before = snapshot(store.folder.path)
    status, out, err = cli(*arguments, "--store", store.folder.path)
    assert (status, out) == (2, "")
    assert err.count("residb: ") == 1
    assert cause in err.splitlines()[-1]
    assert snapshot(store.folder.path) == before


FEATURE = ["--bigram", " the", " the"]
ADVISED = [
    ["usage", "steer", " a cat", *FEATURE, "--depth", "3"],
    ["usage", "steer", " a cat", *FEATURE, "--depth", "1", "--bos"],
    ["usage", "steer", " a cat", *FEATURE, "--erase"],
    ["similar", " the", " the", "--by", "direction", "--site", "blocks.0.mlp.hook_post"],
    ["examples", " the", " the", "--depth", "0", "--negatives", "mined", "--context", "window"],
    ["examples", "--feature", "neuron:0.1"],
    ["geometry", "--depth", "3"],
    ["superposition"],
    ["chart", "advantage", "--out", "c.json"],
]


@pytest.mark.parametrize("arguments", ADVISED, ids=" ".join)
def test_the_command_that_a_message_gives_mends_the_mistake(cli, store, arguments, monkeypatch):
    monkeypatch.chdir(store.folder.path.parent)
    monkeypatch.setenv("RESIDB_STORE", str(store.folder.path))
    monkeypatch.setattr(probe, "DEFAULT_TOP", 3)
    status, _, err = cli(*arguments)
    assert status == 2
    assert cli(*shlex.split(re.findall("`residb (.*?)`", err)[0]))[0] == 0
    assert cli(*arguments)[0] == 0


def test_a_query_file_takes_the_encoding_that_its_error_names(cli, counted, tmp_path):
    (tmp_path / "q.sql").write_text("SELECT 'é' AS e", encoding="utf-16")
    line = ("sql", "--file", tmp_path / "q.sql", "--store", counted.folder.path)
    assert "--encoding" in cli(*line)[2]
    assert cli(*line, "--encoding", "utf-16")[1].split() == ["e", "é"]


def test_a_wrong_tokenizer_is_refused(cli, store, tmp_path):
    other = save_model(tmp_path / "other", "neox", words=["quite", "different"])
    status, _, err = cli("probe", "--model", other, "--store", store.folder.path)
    assert (status, "another tokenizer" in err) == (2, True)


def test_a_corpus_too_small_leaves_the_store_as_it_was(cli, tiny, tmp_path):
    store = residb.open(tmp_path / "store")
    store.ingest(write_jsonl(tmp_path / "a.jsonl", [" the cat sat"]), model=tiny["neox"])
    before = snapshot(store.folder.path)
    for command in ("probe", "usage"):
        status, _, err = cli(command, "--store", store.folder.path)
        assert (status, "too small" in err) == (2, True)
        assert snapshot(store.folder.path) == before


def test_usage_on_an_empty_store_says_what_to_type(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "analysis.usage", "--store", tmp_path],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "residb ingest" in done.stderr


def test_help_and_sql_import_no_torch(counted):
    script = (
        "import sys; from residb.cli import main; main(['--help']);"
        "assert not {'duckdb', 'polars'} & sys.modules.keys();"
        f"main(['sql', 'FROM bigrams', '--store', {str(counted.folder.path)!r}]);"
        "assert not {'torch', 'altair', 'scipy'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_text_stays_text_in_every_output(cli, counted, tmp_path):
    def output(*flags):
        return cli("sql", NASTY_SQL, "--store", counted.folder.path, *flags)[1]

    assert [row["text"] for row in json.loads(output("--format", "json"))] == NASTY
    output("--out", tmp_path / "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet")["text"].to_list() == NASTY
    assert [line.isprintable() for line in output().splitlines()] == [True] * 6
    cells = [row["text"] for row in csv.DictReader(io.StringIO(output("--format", "csv")))]
    assert cells == [NASTY[0], "\\x00\\x1b[31m\\x0c\ufffe", NASTY[2], "'=1+1", NASTY[4]]


def test_lists_sums_and_bytes_reach_every_format(cli, counted):
    query = "SELECT [1, 2] AS list, sum(2) AS total, 1.5 AS half, 'a'::BLOB AS raw"
    outputs = [
        cli("sql", query, "--store", counted.folder.path, "--format", f)[1] for f in ("json", "csv")
    ]
    assert json.loads(outputs[0]) == [{"list": [1, 2], "total": 2, "half": 1.5, "raw": "61"}]
    assert outputs[1].splitlines()[1] == '"[1, 2]",2,1.5,61'


@pytest.mark.parametrize(
    ("suffix", "start"),
    [
        ("png", b"\x89PNG"),
        ("pdf", b"%PDF"),
        ("svg", b"<svg"),
        ("json", b"{"),
        ("html", b"<!DOCTYPE"),
    ],
)
def test_charts_export_offline_with_any_tokens(counted, tmp_path, suffix, start):
    counted.chart(sql=NASTY_SQL, x="n", y="text", out=(path := tmp_path / f"chart.{suffix}"))
    assert path.read_bytes().startswith(start)
    if suffix in ("html", "svg"):
        assert not [tag for tag, attributes in Tags(path.read_text()).seen if "src" in attributes]


def test_a_chart_never_mixes_two_corpora(store, shard):
    store.ingest(shard, corpus="short", cut="head", length=8)
    store.count(corpus="short")
    (rows,) = store.chart("rank_frequency").to_dict()["datasets"].values()
    assert {(row["corpus"], row["panel"]) for row in rows} == {("words",) * 2, ("short",) * 2}


def test_a_second_model_makes_the_default_ambiguous(store, tiny):
    store.advantage(top=2, model=tiny["gpt2"])
    with pytest.raises(residb.UserError, match="Choose --model"):
        store.advantage(top=2)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "head"])
def test_a_damaged_model_is_refused(store, tmp_path, name):
    folder = Path(save_model(tmp_path / "model", "neox"))
    if name == "head":
        plain_model(folder).gpt_neox.save_pretrained(folder)
    else:
        (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(residb.UserError, match="lacks weights" if name == "head" else "model"):
        store.advantage(top=2, model=folder)


def test_the_d_plus_1_line_is_drawn_only_if_the_curve_gets_there(store):
    def edges(**chosen):
        (rows,) = (
            store.chart("rank_performance", min_positives=1, min_documents=1, **chosen)
            .to_dict()["datasets"]
            .values()
        )
        return {row["rank"] for row in rows if row["edge"]}

    store.probe(top=60, depths=[0, 1], positives=10, pool_tokens=0, validation_tokens=0)
    store.probe(top=5, depths=2, positives=10, pool_tokens=0, validation_tokens=0)
    assert [edges(depth=depth) for depth in (0, 1, 2)] == [{49}, {49}, set()]


def test_intervals_and_nested_bytes_reach_json(cli, counted):
    query = "SELECT INTERVAL 2 SECOND AS wait, ['a'::BLOB] AS raw, 'nan'::DOUBLE AS gap"
    out = cli("sql", query, "--store", counted.folder.path, "--format", "json")[1]
    assert json.loads(out) == [{"wait": "00:00:02", "raw": ["61"], "gap": None}]
