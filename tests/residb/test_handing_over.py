"""A store knows its commands, writes them as a script, and gives its tables for a paper."""

import re
import runpy
import shlex
import subprocess
from html import unescape

import numpy as np
import pytest
from markdown import markdown
from polars.testing import assert_frame_equal

import residb
from analysis.experiment.console import command_line, respelled
from analysis.experiment.registry import entries
from analysis.experiment.spelling import Call
from tests.conftest import TASK, plain_model, task_rows

ODD = [
    ["probe", "--bigram", " to", "-", "--bigram", "'", '"$x', "--no-bos", "--depths", "1-3"],
    ["behaviour", "--add", "label:a@1", "--norms", "-8,4.5", "--at=-2", "--name", "it's `mine`!"],
    ["behaviour", "--ablate", "head:1.0", "--ablate", "mlp:1", "--to", "-1.5", "--each"],
    ["trace", "--sql", "-- why\nFROM positions WHERE text = ' a'", "loss", "entropy"],
    ["steering", "--neutral", "pile", "--", "-odd"],
    ["examples", "--at", "3", "4"],
]
EXAMPLES = [
    shlex.split(line)
    for entry in entries().values()
    for line in re.findall(r"Example: `residb (.*)`", entry.help)
]


def parsed(words):
    """The name and the options of the command that these words ask for."""
    words = respelled(words)
    name = " ".join(words[:2]) if " ".join(words[:2]) in entries() else words[0]
    arguments = command_line(words).parse_args(words, exit_on_error=False)[1].arguments
    return name, arguments.get("options") or entries()[name].load().options()


def words_of(script):
    """Have a real shell run a script, and return the words of each of its residb commands."""
    listing = "residb() { printf '%s\\036' \"$@\"; printf '\\035'; }\n"
    said = subprocess.run(
        ["sh", "-c", listing + script], capture_output=True, text=True, check=True
    )
    return [line.split("\x1e")[:-1] for line in said.stdout.split("\x1d")[:-1]]


def test_every_line_that_is_recorded_asks_for_the_same_again():
    asked = [*map(parsed, ODD + EXAMPLES)]
    lines = [Call.of(name, options).line(type(options)) for name, options in asked]
    assert [*map(parsed, words_of("\n".join(lines)))] == asked


@pytest.fixture
def handed(tmp_path, tiny, monkeypatch):
    """A study from Python with relative paths, whose later steps read what came before."""
    monkeypatch.chdir(tmp_path)
    task_rows(50).write_csv("it's a task.csv")
    np.save("mine.npy", np.random.default_rng(0).standard_normal(48))
    store = residb.open("first")
    store.ingest("it's a task.csv", **TASK, corpus="task", model=tiny["neox"])
    probing = {"depths": 2, "folds": 2, "controls": "baseline"}
    store.probe_labels("animal", **probing)
    store.behaviour(edits=[residb.ablate("label:animal@2", to="zero", at=-1)], randoms=3)
    store.probe_labels("animal", **probing, seeds=1)
    store.behaviour(add="vector:mine.npy@1", norms=-2, randoms=3, device="cpu")
    with pytest.raises(residb.UserError):
        store.probe(top=2, depths=99)
    store.probe_labels("animal", **probing)
    return store


def same_findings(first, second):
    rows = first.sql("FROM findings")
    assert len(rows) == 5
    assert_frame_equal(rows, second.sql("FROM findings"))


def test_a_shell_script_gives_the_same_findings_in_an_empty_store(handed, cli, tmp_path, tiny):
    assert cli("runs", "--store", "first", "--out", "study.sh") == (0, "", "")
    script = (tmp_path / "study.sh").read_text()
    assert script.count(tiny["neox"]) == 1
    assert f"cd {tmp_path}" in script
    assert "--device" not in script
    lines = words_of(script)
    assert [line[0] for line in lines] == [
        "ingest",
        *["probe-labels", "behaviour"] * 2,
        "probe-labels",
    ]
    for line in lines:
        assert cli(*line, "--store", "second")[0] == 0
    same_findings(handed, residb.open("second"))
    commands = handed.sql("FROM runs WHERE kind = 'behaviour' ORDER BY created_at")["command"]
    assert commands[0] == "residb behaviour --ablate label:animal@2 --to zero --at=-1 --randoms 3"


def test_a_python_script_does_too_from_another_folder_and_on_another_model(
    handed, tmp_path, tiny, monkeypatch
):
    edits = [residb.ablate("mlp:0", at="last"), residb.ablate("mlp:1", to="zero")]
    handed.runs(out=(script := tmp_path / "study.py"))
    handed.behaviour(edits=edits, randoms=0)
    handed.runs(out=(longer := tmp_path / "longer.py"))
    assert "residb.ablate(['mlp:0'], at='last')" in handed.runs()["command"][-1]
    longer.write_text(longer.read_text().replace(tiny["neox"], tiny["gpt2"]))
    for path in (script, longer):
        monkeypatch.chdir(tiny["neox"])
        monkeypatch.setenv("RESIDB_STORE", str(path.with_suffix("")))
        runpy.run_path(path)
    assert_frame_equal(
        handed.sql("FROM findings WHERE subject NOT LIKE '%mlp%'").drop("rank", "run"),
        residb.open(tmp_path / "study").sql("FROM findings").drop("rank", "run"),
    )
    other = residb.open(tmp_path / "longer").sql("FROM findings")
    assert (set(other["model"]), len(other)) == ({tiny["gpt2"]}, 6)


def test_only_a_path_ties_a_command_to_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").touch()
    lines = ["ingest *.csv", "behaviour --add vector:a.csv@1", "behaviour --ablate head:*.*"]
    calls = [Call.of(*parsed(line.split())) for line in lines]
    assert [call.names_relative_paths for call in calls] == [True, True, False]


def test_what_cannot_be_written_is_named_and_no_secret_is_kept(tmp_path, tiny, caplog):
    store, token = residb.open(tmp_path / "store"), "hf_" + "a1" * 17
    store.ingest(task_rows(6), **TASK, model=tiny["neox"])
    store.put("mine", np.ones(48))
    store.behaviour(model=plain_model(tiny["neox"]))
    store.behaviour(edits=[residb.edit("mlp:0", unchanged)], randoms=0, model=tiny["neox"])
    store.runs(out=tmp_path / "study.sh")
    script = (tmp_path / "study.sh").read_text()
    assert words_of(script) == []
    for lacking in ("a frame in memory", "store.put('mine')", "a model in memory", "unchanged"):
        assert lacking in script
    assert "4 steps cannot be written down" in caplog.text
    source = f"https://me:pw@example.org/a.csv?token=abc&x={token}"
    call = Call.of(*parsed(["ingest", source, "--scheduler", "tcp://10.0.0.1:8786"]))
    assert not re.search(f"pw|abc|{token}|10.0.0.1", str(vars(call)))
    assert call.lacks == ("a token or a password",)


def unchanged(x):
    return x


def test_a_record_from_someone_else_runs_nothing_of_theirs(handed, tmp_path):
    for path in (tmp_path / "first").glob("runs/*/commands.json"):
        text = path.read_text().replace("animal", r"a$(touch pwned)\ntouch pwned")
        path.write_text(text.replace('"randoms"', '"randoms; touch pwned"'))
    handed.runs(out=tmp_path / "study.sh")
    assert len(words_of((tmp_path / "study.sh").read_text())) == 4
    assert not (tmp_path / "pwned").exists()


def test_a_table_ends_with_its_findings_and_says_what_it_left_out(handed, cli):
    status, out, _ = cli("patch", "--over", "residual", "--by", "position", "--store", "first")
    total = handed.sql("SELECT count(*) FROM patch_effects").item()
    table, closing = out.split("\n\n")
    assert (status, len(table.splitlines())) == (0, 21)
    assert closing.startswith(f"These are 20 of {total} rows. The view patch_effects")
    first = handed.sql("FROM findings WHERE chart = 'patch_positions' AND rank = 1")["sentence"]
    assert first.item() in " ".join(closing.split())
    assert "probe" not in closing
    as_csv = cli(
        "patch", "--over", "residual", "--by", "position", "--store", "first", "--format", "csv"
    )
    assert len(as_csv[1].splitlines()) == 21


def test_tables_for_a_paper_join_intervals_and_keep_text_as_text(counted, cli, tmp_path):
    query = r"""SELECT '[a] 5% & b_c \x <i>|*y*' AS name,
        -0.5 AS gain, -0.75 AS gain_low, 0.25 AS gain_high,
        1 AS low, 2 AS high, NULL AS other"""
    run = ["sql", query.replace("5 AS", "5::DOUBLE AS"), "--store", counted.folder.path]
    assert cli(*run, "--out", tmp_path / "table.tex")[0] == 0
    assert (tmp_path / "table.tex").read_text().splitlines() == [
        r"\begin{tabular}{lrrl}",
        r"\toprule",
        r"name & gain & interval & other \\",
        r"\midrule",
        r"{}[a] 5\% \& b\_c \textbackslash{}x \textless{}i\textgreater{}\textbar{}*y* & "
        r"$-$0.5 [$-$0.75, 0.25] & {}[1, 2] &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    page = markdown(cli(*run, "--format", "markdown")[1], extensions=["tables"])
    assert [*map(unescape, re.findall("<td[^>]*>([^<]*)</td>", page))] == [
        r"[a] 5% & b_c \x <i>|*y*",
        "-0.5 [-0.75, 0.25]",
        "[1, 2]",
        "",
    ]


def test_a_chart_takes_a_title(counted):
    assert counted.chart("rank_frequency", title="Figure 1").to_dict()["title"] == "Figure 1"
