"""`look` in a terminal and in a browser, and what it refuses."""

import json
import subprocess
import sys

import pytest

import residb
from analysis.look import reading
from tests.residb.test_commands import NASTY, Tags

PROMPT = " the big cat sat on the"
VIEWS = ("next", "tokens", "lens", "attention", "units", "parts", "graph", "text")


@pytest.fixture
def look(cli, tiny, tmp_path):
    return lambda *words: cli("look", *words, "--model", tiny["neox"], "--store", tmp_path / "none")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([""], "empty"),
        ([" cat" * 129], "at most 128"),
        ([" cat" * 120, "--show", "text"], "40 to generate"),
        ([PROMPT, "--ablate", "mlp:0", "--at", "6"], "no position 6"),
        ([PROMPT, "--ablate", "mlp:0", "--at", "-7"], "no position -7"),
        ([PROMPT, "--ablate", "mlp:0", "--at", "subject"], "no span 'subject'"),
        ([PROMPT, "--ablate", "mlp:0", "--counterfactual", " a dog"], "cannot be paired"),
        ([PROMPT, "--show", "parts", "--counterfactual", " a dog"], "cannot be paired"),
        ([PROMPT, "--ablate", "mlp:0", "--to", "counterfactual"], "--counterfactual"),
        ([PROMPT, "--ablate", "mlp:0", "--to", "mean"], "mean over one prompt"),
        ([PROMPT, "--add", "label:mood@1"], "residb"),
        ([PROMPT, "--erase", "label:mood@1"], "residb"),
        ([PROMPT, "--show", "units", "--sae", "mine"], "SAE"),
        ([PROMPT, "--show", "lens", "--lens", "tuned"], "residb usage lens"),
        ([PROMPT, "--add", "neuron:0.1", "--norms", "1,2"], "one condition"),
        ([PROMPT, "--show", "attention", "--of", "mlp:0"], "no attention"),
        ([PROMPT, "--foil", " a"], "--answer"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_mistake_gets_one_line(look, tmp_path, words, cause):
    status, out, errors = look(*words)
    assert (status, out, errors.count("residb: ")) == (2, "", 1)
    assert cause in errors.splitlines()[-1].removeprefix("residb: ")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("view", VIEWS)
def test_a_terminal_gets_a_picture_in_which_text_stays_text(look, view, monkeypatch):
    words = ["[red]" + NASTY[1] + " cat", "--show", view, "--ablate", "mlp:0", "--new-tokens", 3]
    status, plain, errors = look(*words)
    assert status == 0
    assert "set to zero" in errors
    assert plain.startswith("Under: ablate mlp:0 to zero")
    assert all(line.isprintable() for line in plain.splitlines())
    assert json.loads(look(*words, "--format", "json")[1])
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLORTERM", "truecolor")
    is_shaded = "\x1b[38;2;0;0;0;48;2;" in look(*words)[1]
    assert is_shaded == (view in ("tokens", "lens", "attention", "parts"))


def test_the_page_draws_every_view_offline(tiny, tmp_path, browser):
    seen = residb.open(tmp_path).look(
        NASTY[0] + PROMPT, model=tiny["neox"], ablate="mlp:0", out=(path := tmp_path / "page.html")
    )
    assert not [tag for tag, attributes in Tags(path.read_text()).seen if "src" in attributes]
    assert [tag for tag, _ in Tags(seen._repr_html_()).seen] == ["iframe"]
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request))
    page.goto(path.as_uri())
    assert [own.get_attribute("id") for own in page.locator("section").all()] == [*VIEWS]
    assert page.locator("h1").text_content() == NASTY[0] + PROMPT
    assert page.locator("#tokens .tokens").first.text_content() == NASTY[0] + PROMPT
    shown = page.locator("#next tr:nth-child(2) td:nth-child(2)").text_content()
    assert float(shown) == pytest.approx(seen.next()["prob"][0], rel=0.01)
    page.click("#attention [data-component='head:2.1']")
    shown = page.locator(".pattern tr:last-child td").last.get_attribute("title").split()[-1]
    assert float(shown) == pytest.approx(seen.attention("head:2.1")["weight"][-1], abs=0.01)
    assert not faults


def test_shrunken_patterns_are_the_mean_weights_between_stretches(tiny, tmp_path):
    prompt = residb.open(tmp_path).look(" the cat sat on it we ran by", model=tiny["neox"]).prompt
    heads = reading.named_heads(prompt, [])
    expected = reading.patterns(prompt, heads).reshape(6, 4, 2, 4, 2).sum(4).mean(2)
    assert reading.patterns(prompt, heads, side=4) == pytest.approx(expected, abs=1e-6)


def test_a_model_loads_without_the_libraries_that_it_has_no_use_for(tiny, tmp_path):
    script = f"""if True:
        import sys, residb
        residb.open({str(tmp_path)!r}).look(" a", model={tiny["neox"]!r}).next()
        assert not {{"datasets", "pandas", "pytest", "altair"}} & sys.modules.keys()
        from transformer_lens import patching, utilities
        assert patching.make_df_from_ranges([2], ["layer"]).shape == (2, 1)
        import datasets
        rows = datasets.Dataset.from_dict({{"text": [" a"], "other": [1]}})
        assert isinstance(rows, utilities.tokenize_utils.Dataset)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
