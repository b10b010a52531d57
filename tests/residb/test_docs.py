import re
import runpy
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

import residb
from analysis.experiment.console import command_line
from tests.conftest import WORDS, labelled_rows, make_texts, save_model, task_rows

app = command_line()
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "name", ["docs/commands.md", "docs/python-reference.md", "docs/views.md", "residb/methods.pyi"]
)
def test_the_reference_is_current(name):
    render = runpy.run_path(str(ROOT / "docs/generate.py"))["render"]
    assert (ROOT / name).read_text(encoding="utf-8") == render(name), "run `make docs`"


def test_every_command_has_a_python_twin_and_an_example(tmp_path):
    for name in (name for name in app if not name.startswith("-")):
        assert callable(getattr(residb.open(tmp_path), name.replace("-", "_")))
        assert "Example: `" in app[name].help


def commands_of(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    blocks = "".join(re.findall(r"(?s)```(?:sh|console)\n(.*?)```", text))
    lines = re.findall(
        r"(?m)^(?:\$ )?(residb|python -m analysis.usage)(?= |$)((?:[^\n\"]|\"[^\"]*\")*)$", blocks
    )
    lines += re.findall(r"Example: `(residb) (.+)`", text)
    return [
        (["usage"] if head != "residb" else []) + shlex.split(rest, comments=True)
        for head, rest in lines
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page_parse_and_its_links_lead_somewhere(page):
    for arguments in commands_of(page):
        assert arguments[0] in app, arguments
        assert app.parse_args(arguments, exit_on_error=False, print_error=False)
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def test_the_queries_of_the_manual_have_answers(study, arcade, labelled, tasked):
    queries = re.findall(r"(?s)```sql\n(.*?)```", "".join(p.read_text("utf-8") for p in PAGES))
    assert len(queries) >= 15
    for query in queries:
        assert any(len(store.sql(query)) for store in (study, arcade, labelled, tasked)), query
    for arguments in (a for page in PAGES for a in commands_of(page) if a[0] == "sql"):
        if "--file" not in arguments:
            assert study.sql(arguments[1]).width, arguments


def test_the_german_neurons_page_runs(cli, tmp_path, monkeypatch):
    """On two made-up languages, and a neuron that the tests' model has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RESIDB_STORE", raising=False)
    words = [*WORDS, "und"]
    model, texts = save_model(tmp_path / "model", "neox", words), make_texts(24)
    texts[::2] = [text.replace(" the", " und") for text in texts[::2]]
    (tmp_path / "pile").mkdir()
    rows = pl.DataFrame({"text": texts}).with_columns(
        meta=pl.struct(pile_set_name=pl.lit("EuroParl"))
    )
    rows.write_ndjson("pile/00.jsonl")
    swaps = {"EleutherAI/pythia-70m": model, "256": "64", "neuron:3.669": "neuron:1.3"}
    swaps["$(cat docs/languages.sql)"] = (ROOT / "docs/languages.sql").read_text("utf-8")
    commands = commands_of(ROOT / "docs/german-neuron.md")
    assert len(commands) == 9
    for arguments in commands:
        status, out, errors = cli(*(swaps.get(word, word) for word in arguments))
        assert (status, len(out.splitlines()) > 1) == (0, True), (arguments, errors)
    assert "text/German" in out


def test_the_agreement_page_runs(cli, tiny, tmp_path, monkeypatch):
    """On the tests' task, whose animal stands for the subject's number."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RESIDB_STORE", raising=False)
    names = {"prompt": "clean_prefix", "other": "patch_prefix", "answer": "clean_answer"}
    rows = task_rows().rename(names | {"foil": "patch_answer"})
    rows.with_columns(case=pl.col("animal") + "_any").write_ndjson("agreement.jsonl")
    commands = commands_of(ROOT / "docs/agreement.md")
    assert len(commands) < 10
    for arguments in commands:
        own = ["--model", tiny["neox"]] * (arguments[0] == "ingest")
        shallower = [re.sub("@[0-9]", "@2", word).replace("3-5", "2") for word in arguments]
        own += {"interchange": ["--steps", 2], "circuit": ["--sizes", 9]}.get(arguments[0], [])
        status, _, errors = cli(*shallower, *own)
        assert status == 0, (arguments, errors)
    erased = residb.open().sql("FROM behaviour_summary WHERE condition LIKE 'erase%'")
    assert set(erased["control"]) == {"none", "random"}


def test_the_readme_and_the_tutorial_run(cli, tiny, shard, tmp_path, monkeypatch):
    """On the tests' own model and text, with fewer features."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RESIDB_STORE", raising=False)
    (tmp_path / "pile").mkdir()
    shutil.copy(shard, tmp_path / "pile")
    reviews = labelled_rows().select(prompt=pl.col("words").list.join(" "), target="animal")
    reviews.write_csv("reviews.csv")
    task_rows().rename({"other": "counterfactual"}).write_csv("task.csv")
    for page in (ROOT / "README.md", ROOT / "docs/tutorial.md"):
        for arguments in commands_of(page):
            if arguments[0] == "ingest":  # each part of a page starts with an empty store
                shutil.rmtree("residb-store", ignore_errors=True)
            own = ["--model", tiny["neox"], "--length", 64] if arguments[0] == "ingest" else []
            own += ["--model", tiny["neox"]] * (arguments[0] == "look")
            own += ["--target", " the", "--windows", 10] * (arguments[0] == "usage")
            swaps = {"30": "12", "600": "12", "head:5.5": "head:1.0"}
            swaps |= {"The pilot near the car": "The pilotz near the car"}  # equally long here too
            smaller = [swaps.get(word, word) for word in arguments]
            if arguments[0] != "report":
                status, _, errors = cli(*smaller, *own)
                assert status == 0, (arguments, errors)
    (example,) = re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))
    exec(example, found := {})
    assert found["top"].shape == (5, 48)
    assert not found["steered"].equal(found["plain"])


def test_the_python_guide_runs(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task_rows(8).rename({"other": "counterfactual"}).write_csv("task.csv")
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"))
    exec("\n".join(examples).replace("openai-community/gpt2", tiny["gpt2"]), found := {})
    assert found["compared"].filter(condition="intact")["margin"].n_unique() == 2
    conditions = set(found["store"].sql("FROM behaviour_summary")["condition"])
    assert {"both", "edit mlp:0 with halfway at animal"} <= conditions
