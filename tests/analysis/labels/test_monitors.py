"""Probes that flag texts at a fixed rate of false alarms."""

import numpy as np
import polars as pl
import pytest
import torch
import transformers

import residb
from analysis.labels import learned_pooling
from analysis.methods import alarms, attention_training
from analysis.methods.label_metrics import Dependence
from analysis.methods.monitors import AttentionProbe
from store.errors import UserError
from tests.conftest import WORDS, plain_model

pytestmark = pytest.mark.xdist_group("monitors")
FILLERS = [word for word in WORDS if word not in ("cat", "dog")]


def texts(count, seed, longest=14, share=0.4):
    """Positives have "cat dog" somewhere. `coin` says nothing, and `size` is the length."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        words = [*rng.choice(FILLERS, rng.integers(longest // 2, longest))]
        if is_positive := rng.random() < share:
            words.insert(rng.integers(1, len(words)), "cat dog")
        labels = {
            "pets": int(is_positive),
            "coin": int(rng.random() < 0.4),
            "size": int(len(words) > 9),
        }
        rows.append({"text": " " + " ".join(words), "kind": rng.choice([*"xyz"]), **labels})
    return pl.DataFrame(rows)


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention_training, "MOST_STEPS", 90)
        yield


@pytest.fixture(scope="module")
def watched(tmp_path_factory, tiny):
    store = residb.open(tmp_path_factory.mktemp("watched") / "store")
    store.ingest(texts(300, 0), corpus="short", model=tiny["neox"])
    store.ingest(texts(120, 1, longest=100), corpus="long", model=tiny["neox"])
    store.ingest(texts(150, 2, longest=100, share=0)[:, :1], corpus="ordinary", model=tiny["neox"])
    return store


CARRIED = {
    "corpus": "short",
    "test_on": "long",
    "calibrate_on": "ordinary",
    "fpr": 0.05,
    "depths": 1,
}


def test_the_pooling_is_the_best_window_of_each_head():
    torch.manual_seed(0)
    probe, lengths = AttentionProbe(6), np.array([3, 10, 11, 600, 200])
    x = [torch.randn(length, 6) for length in lengths]

    def by_hand(vectors):
        logits, values = probe.layers(vectors).split(10, 1)
        starts = range(max(1, len(vectors) - 9))
        means = [(logits[n : n + 10].softmax(0) * values[n : n + 10]).sum(0) for n in starts]
        return torch.stack(means).amax(0).sum() + probe.bias

    for count in (3, 5):  # long texts take another way
        expected = torch.stack([*map(by_hand, x[:count])])
        found = attention_training._scores(probe, torch.cat(x[:count]), lengths[:count])
        torch.testing.assert_close(found, expected)
        weights = [*probe.parameters()]
        torch.testing.assert_close(
            *(torch.autograd.grad(s.sum(), weights) for s in (found, expected))
        )
    torch.testing.assert_close(
        probe(torch.nn.utils.rnn.pad_sequence(x, True), torch.tensor(lengths)), expected
    )


@pytest.mark.parametrize("pool", ["attention", "mean", "max", "last"])
def test_the_exported_module_gives_the_stored_scores_and_alarms(watched, tiny, pool):
    rows = watched.probe_labels("pets", pool=pool, controls="length", **CARRIED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["neox"], pad_token="<|endoftext|>")
    monitor = watched.monitor("label:pets@1")

    def scores(frame, side):
        batch = tokenizer(
            frame["text"].to_list(), padding=True, padding_side=side, return_tensors="pt"
        )
        hidden = plain_model(tiny["neox"])(**batch, output_hidden_states=True).hidden_states
        return monitor(hidden, batch["attention_mask"]).numpy()

    stored = watched.sql("FROM label_predictions WHERE run = ? ORDER BY document", [rows["run"][0]])
    found = scores(long := texts(120, 1, longest=100), "left")
    assert found == pytest.approx(stored["score"].to_numpy(), abs=2e-3)
    ordinary = scores(texts(150, 2, longest=100, share=0), "right")
    assert monitor.threshold == pytest.approx(np.sort(ordinary)[-7], abs=2e-3)
    flagged, is_positive = found > monitor.threshold, long["pets"].to_numpy() == 1
    assert (flagged != stored["flagged"].to_numpy()).sum() <= 1
    shares = rows["recall_at_fpr", "false_alarms"].row(0)
    assert shares == pytest.approx(
        [flagged[is_positive].mean(), flagged[~is_positive].mean()], abs=0.025
    )
    if pool == "attention":
        assert shares[0] > 0.9
        assert (
            watched.sql(
                "SELECT verdict FROM findings WHERE chart = 'alarm_rates' AND run = ?",
                [rows["run"][0]],
            ).item()
            == "shown"
        )


def test_its_score_is_a_signal_and_a_judge_but_no_direction(watched, tiny):
    run = watched.probe_labels("pets", pool="attention", controls="length", **CARRIED)["run"][0]
    name, text = "label:pets@1", " we sat on it" * 4 + " cat dog" + " we sat on it" * 4
    values = watched.look(text, model=tiny["neox"], probes=run).tokens(name)[:, -1].to_numpy()
    ids = transformers.AutoTokenizer.from_pretrained(tiny["neox"])(text, return_tensors="pt")
    hidden = plain_model(tiny["neox"])(**ids, output_hidden_states=True).hidden_states[1][0]
    monitor = watched.monitor(name, probes=run)
    assert values[20] == pytest.approx(monitor(hidden[11:21]).item(), abs=1e-3)
    assert 16 <= values.argmax() < 27
    watched.trace(name, corpus="long", probes=run)
    strongest = watched.examples(feature=name, corpus="long")
    assert all(
        "cat" in "".join(row) or "dog" in "".join(row) for row in strongest["before", "text"].rows()
    )

    watched.generate(corpus="short", tokens=60, new_tokens=12, judge=name, probes=run)
    text, score = watched.sql(
        "SELECT text, score FROM generations WHERE score NOTNULL ORDER BY ALL"
    ).row(0)
    ids = transformers.AutoTokenizer.from_pretrained(tiny["neox"])(text, return_tensors="pt")
    hidden = plain_model(tiny["neox"])(**ids, output_hidden_states=True).hidden_states
    assert score == pytest.approx(monitor(hidden).sigmoid().item(), abs=1e-3)
    query = "SELECT text, score FROM generations"
    assert (
        watched.ingest(sql=query, corpus="written")["run"][0]
        == watched.ingest(sql=query, corpus="written")["run"][0]
    )
    assert watched.sql("SELECT documents FROM corpora WHERE corpus = 'written'").item() == len(
        watched.sql(query)
    )

    for refused in (
        lambda: watched.behaviour(corpus="short", add=name, probes=run),
        lambda: watched.promotes(name, corpus="short", probes=run),
        lambda: watched.similar(feature="label:pets", corpus="short", run=run),
    ):
        with pytest.raises(UserError, match="no single direction"):
            refused()


def test_vectors_that_stream_give_the_scores_of_vectors_that_are_held(watched, monkeypatch):
    how = {"corpus": "short", "pool": "attention", "depths": 2, "folds": 2, "controls": "none"}
    query, scores = "SELECT score FROM label_predictions WHERE run = ? ORDER BY document", []
    for limit in (2**26, 0):
        monkeypatch.setattr(learned_pooling, "HELD_VALUES", limit)
        monkeypatch.setattr(attention_training, "MOST_STEPS", 12)
        run = watched.probe_labels("pets", **how)["run"][0]
        scores.append(watched.sql(query, [run])["score"].to_list())
        watched.rm(run, yes=True)
    assert scores[0] == scores[1]


def test_recalls_interval_holds_the_recall_at_the_true_threshold():
    rng, covered = np.random.default_rng(0), 0
    truth, sampling = np.ones(2000, int), Dependence(np.arange(2000))
    for _ in range(200):  # with so many positives, nearly all the doubt is the threshold's
        standing = alarms.Standing.among(
            rng.normal(2.3263, 1, 2000), rng.normal(size=500), np.arange(500)
        )
        _, low, high = standing.metrics(truth, sampling, 0.01)["recall_at_fpr"]
        covered += low <= 0.5 <= high
    assert 180 <= covered < 200


@pytest.mark.parametrize(
    ("how", "count"),
    [
        ({}, 10),
        *(
            pytest.param(how, 40, marks=pytest.mark.long)
            for how in (
                {},
                {"split_column": "part"},
                {"calibrate_on": "ordinary"},
                {"pool": "attention"},
                {"pool": "attention", "split_column": "part"},
            )
        ),
    ],
)
def test_with_no_signal_the_recall_and_the_false_alarms_are_the_rate(tmp_path, tiny, how, count):
    store, rng = residb.open(tmp_path), np.random.default_rng(0)
    coins = {f"coin{n}": rng.random(500) < 0.3 for n in range(count)}
    rows = texts(500, 3).with_columns(
        part=rng.choice(["train", "test"], 500, p=[0.7, 0.3]), **coins
    )
    store.ingest(rows, corpus="labelled", model=tiny["neox"])
    store.ingest(texts(300, 4)[:, :1], corpus="ordinary", model=tiny["neox"])
    for coin in coins:
        store.probe_labels(coin, corpus="labelled", depths=2, fpr=0.05, controls="none", **how)
    scores = store.sql("FROM label_scores WHERE control = 'none'")
    recalls = scores.filter(metric="recall_at_fpr")
    covered = ((recalls["low"] <= 0.05) & (recalls["high"] >= 0.05)).mean()
    false_alarms = scores.filter(metric="false_alarms")["value"].mean()
    verdicts = store.sql("SELECT verdict FROM findings WHERE chart = 'alarm_rates'")["verdict"]
    assert covered >= 0.9
    assert false_alarms == pytest.approx(0.05, abs=0.015)
    assert (verdicts == "not shown").mean() >= 0.9


def test_the_length_control_too_few_negatives_and_bad_input(watched, caplog):
    how = {"corpus": "short", "depths": 1}
    rows = watched.probe_labels("size", fpr=0.001, **how)
    assert rows["length"][0] > 0.9
    assert rows["recall_at_fpr"][0] is None
    assert "needs 3688" in caplog.text
    query = "FROM findings WHERE subject = 'label:size@1' AND chart = 'alarm_rates'"
    verdict, sentence = watched.sql(query)["verdict", "sentence"].row(0)
    assert (verdict, "3,688 needed" in sentence) == ("too few", True)
    watched.probe_labels("kind", positive="y", fpr=0.1, **how)
    assert watched.sql("SELECT positive FROM label_runs WHERE label = 'kind'").item() == "y"
    watched.ingest(texts(300, 0)[:40, :1], corpus="copied")
    for label, more, cause in (
        ("pets", {"fpr": 1.0}, "between 0 and 1"),
        ("kind", {"fpr": 0.1}, "--positive"),
        ("kind", {"pool": "attention"}, "--positive"),
        ("kind", {"positive": "w"}, "Unknown class"),
        ("pets", {"calibrate_on": "copied"}, "also fitted on or scored"),
        ("pets", {"calibrate_on": "long"}, "negatives alone"),
    ):
        with pytest.raises(UserError, match=cause):
            watched.probe_labels(label, **how, **more)
